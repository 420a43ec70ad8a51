"""A few hundred rows at a time, copied into the nearest cache as float64 with one row for each column.

After the copy every loop runs along the rows, whatever the table's order, precision or width.
"""

import numpy as np

from slopewise.kernels.compiling import allocating_helper, helper
from slopewise.kernels.vectors import (
    GROUP,
    SIDE,
    STRETCH,
    add_run_dots,
    add_tall_dots,
    copy_square,
    dots_adder,
    prefetch,
    products_writer,
    run_adder,
    write_turned,
)
from slopewise.linalg import Array

_CACHE_LINE = 64
_LEAST_IN_PLACE = 24
_add_dots_of_one, _add_dots_of_two, _add_dots_of_group = map(dots_adder, (1, 2, GROUP))
_write_products_of_one, _write_products_of_two, _write_products_of_group = map(products_writer, (1, 2, GROUP))
_add_runs, _add_runs_and_squares = run_adder(1), run_adder(2)


# An array's address, shape, strides and item size. Given the array itself, Numba would compile anew for
# each order and precision; given a named tuple, it would take longer to find the code than to run it.
Dense = tuple[int, ...]


def located(values: Array) -> Dense:
    """The caller keeps `values` alive. They are floats, and adjacent along one of the axes."""
    assert values.dtype in (np.float32, np.float64) and (values.itemsize in values.strides or not values.size)
    return values.ctypes.data, *values.shape, *values.strides, values.itemsize


@helper
def in_groups(count: int) -> int:
    return -(-count // GROUP) * GROUP


@helper
def one_or_pairs(count: int) -> int:
    return 1 if count == 1 else count + count % 2


@allocating_helper
def scratch(height: int, length: int) -> Array:
    """Zeros that start on a cache line, since vectors that straddle two load at half the speed."""
    space = np.empty(height * length + SIDE)
    for place in range(len(space)):
        space[place] = 0.0
    start = (SIDE - np.intp(space.ctypes.data) // 8 % SIDE) % SIDE
    return space[start : start + height * length].reshape((height, length))


@helper
def copy_numbers(source: Array, start: int, step: int, target: Array, at: int, leap: int, count: int) -> None:
    """target[at::leap][:count] = source[start::step][:count], which would take a second to compile."""
    for place in range(count):
        target[np.uint64(at + leap * place)] = source[np.uint64(start + step * place)]


@allocating_helper
def divided(x: Dense, is_one_product: bool) -> tuple[Dense, Dense, Array]:
    """The columns to copy into tiles, those to read in place, and two rows for the numbers of the latter.

    One of the two has all columns. A single product with long rows is not worth the copy.
    """
    origin, n_rows, n_columns, row_step, column_step, item_size = x
    n_in_place = n_columns * (is_one_product and n_columns >= _LEAST_IN_PLACE and column_step == item_size)
    return (
        (origin, n_rows, n_columns - n_in_place, row_step, column_step, item_size),
        (origin, n_rows, n_in_place, row_step, column_step, item_size),
        scratch(2, -(-n_in_place // SIDE) * SIDE),
    )


@allocating_helper
def new_tile(n_columns: int, long: bool) -> Array:
    """The ones, then room for the columns in whole squares."""
    # An odd number of cache lines in a row keeps the rows from competing for the same places in the cache.
    tile = scratch(GROUP + -(-n_columns // SIDE) * SIDE, STRETCH * (11 if long else 3))
    for row in range(tile.shape[1]):
        tile[0, row] = 1.0
    return tile


@helper
def load(x: Dense, start: int, tile: Array) -> int:
    """Copy the rows from `start` on, and return how many. The rest of the tile keeps earlier rows."""
    origin, n_rows, n_columns, row_step, column_step, item_size = x
    count = min(tile.shape[1], n_rows - start)
    first = origin + start * row_step
    if column_step == item_size:
        for row in range(0, count, SIDE):
            write_turned(_runs(x, start + row, start + count), tile, row)
        return count
    for column in range(0, n_columns, SIDE):
        left = n_columns - column
        # The next columns of these rows, or else the first columns of the next.
        ahead = first + ((column + SIDE) * column_step if left > SIDE else count * item_size)
        for row in range(0, count, SIDE):
            for run in range(min(left - SIDE if left > SIDE else n_columns, SIDE)):
                prefetch(ahead + run * column_step + row * item_size)
            address = first + column * column_step + row * item_size
            copy_square((address, column_step, left, count - row, item_size), tile, 1 + column, row)
    return count


@helper
def _runs(x: Dense, row: int, stop: int) -> tuple[int, ...]:
    origin, _, n_columns, row_step, _, item_size = x
    return origin + row * row_step, row_step, stop - row, n_columns, item_size


@helper
def add_scores_in_place(x: Dense, start: int, count: int, pair: Array, scores: Array) -> None:
    """scores[0] += X @ pair[0]"""
    for row in range(0, count, SIDE):
        add_run_dots(_runs(x, start + row, start + count), pair, scores, row)


@helper
def add_gradient_in_place(x: Dense, start: int, count: int, residuals: Array, pair: Array) -> None:
    """pair[1] += residuals[0] @ X"""
    for row in range(0, count, SIDE):
        _add_runs(_runs(x, start + row, start + count), residuals, row, pair)


@helper
def add_powers_in_place(x: Dense, start: int, count: int, weights: Array, pair: Array) -> None:
    """pair += weights[0] @ X, weights[0] @ X**2"""
    for row in range(0, count, SIDE):
        _add_runs_and_squares(_runs(x, start + row, start + count), weights, row, pair)


@helper
def load_row(values: Array, start: int, count: int, row: Array) -> None:
    """`count` values from `start` on, or ones if there are no values, and then zeros."""
    if len(values):
        for place in range(count):
            row[place] = values[np.uint64(start + place)]
    else:
        for place in range(count):
            row[place] = 1.0
    for place in range(count, len(row)):
        row[place] = 0.0


@helper
def write_products(coef: Array, tile: Array, scores: Array) -> None:
    """scores = coef @ tile, for one row of coefficients or an even number."""
    for top in range(0, len(coef), GROUP):
        if len(coef) == 1:
            _write_products_of_one(coef, tile, scores, top)
        elif len(coef) - top == 2:
            _write_products_of_two(coef, tile, scores, top)
        else:
            _write_products_of_group(coef, tile, scores, top)


@helper
def add_dots(rows: Array, tile: Array, sums: Array) -> None:
    """sums += rows @ tile.T, as far as `sums` reaches, for one row or an even number."""
    for top in range(0, len(sums), GROUP):
        for left in range(0, sums.shape[1], GROUP):
            if len(sums) == 1:
                _add_dots_of_one(rows, top, tile, sums, top, left)
            elif len(sums) - top == 2:
                _add_dots_of_two(rows, top, tile, sums, top, left)
            else:
                _add_dots_of_group(rows, top, tile, sums, top, left)


@helper
def add_lower_gram(tile: Array, weighted: Array, gram: Array, x: Dense, start: int, count: int) -> None:
    """gram += tile * weighted[GROUP] @ tile.T, up to the diagonal. The rest of `weighted` is workspace.

    Memory would stand idle meanwhile, so `count` rows of `x` from `start` on are fetched bit by bit.
    """
    n_groups, run, byte = gram.shape[1] // GROUP, 0, 0
    # Few columns leave too little time to gain anything.
    lines = 3 * count * x[2] * x[5] // _CACHE_LINE // (2 * n_groups**2) + 1 if n_groups > 3 else 0
    for left in range(0, gram.shape[1], GROUP):
        for column in range(GROUP):
            source = np.uint64(left + column)
            for row in range(tile.shape[1]):
                weighted[column, row] = weighted[GROUP, row] * tile[source, row]
        top = left
        while top <= x[2]:
            run, byte = _fetch(x, start, count, run, byte, lines)
            top += add_tall_dots(tile, top, weighted, gram, left)


@helper
def _fetch(x: Dense, start: int, count: int, run: int, byte: int, lines: int) -> tuple[int, int]:
    """Ask for some cache lines of `count` rows, from this byte of this row or column on. Returns the next."""
    origin, _, n_columns, row_step, column_step, item_size = x
    by_rows = column_step == item_size
    n_runs, step, length = (count, row_step, n_columns) if by_rows else (n_columns, column_step, count)
    for _ in range(lines):
        if run < n_runs:
            prefetch(origin + start * row_step + run * step + byte)
            byte += _CACHE_LINE
            if byte >= length * item_size:
                run, byte = run + 1, 0
    return run, byte
