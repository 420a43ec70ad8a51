"""Coordinate descent straight on the columns, where the Hessian would be far larger than they are."""

from collections.abc import Callable
from functools import cache

import numpy as np

from slopewise.kernels.compiling import compiled, helper
from slopewise.linalg import Array

# The pointers, rows and values of a CSC matrix, with unsigned indices. Full columns of softmax need no rows.
Columns = tuple[Array, Array, Array]
_ONE, _TWO = np.uint64(1), np.uint64(2)


@helper
def _weighted_product(columns: Columns, j: int, weight: Array, moves: Array) -> float:
    """Two sums in their own order. Left free, LLVM gathers vectors, which takes a third longer."""
    pointers, rows, values = columns
    at, stop, even, odd = pointers[j], pointers[j + 1], 0.0, 0.0
    while at + _ONE < stop:
        even += values[at] * weight[rows[at]] * moves[rows[at]]
        odd += values[at + _ONE] * weight[rows[at + _ONE]] * moves[rows[at + _ONE]]
        at += _TWO
    return even + odd + (values[at] * weight[rows[at]] * moves[rows[at]] if at < stop else 0.0)


def _sweep_columns(
    columns: Columns,
    weights: Array,
    chances: Array,
    places: Array,
    given: Array,
    x: Array,
    moves: Array,
    order: Array,
) -> float:
    """Minimize in each parameter at `places`, in this `order`, and return the gain.

    `x` and `moves` change in place. `x` and `given` have a row for each place. The latter holds its gradient
    before any move, its curvature, its two penalties, and its column's mean and sum under the curvature.
    The columns are taken less those means, which holds if all are one score's and the intercept comes first.
    """
    pointers, rows, values = columns
    gain, is_coupled, common = 0.0, len(chances) > 1, moves[-1]
    # Subtracting the means from every row waits until the end. `level` is the intercept's slope without it.
    shift = level = 0.0
    for nth in order:
        k, j = divmod(places[nth], len(pointers) - 1)
        base, diagonal, l1, l2, mean, total = given[nth]
        slope = 0.0
        weight, own = weights[k], moves[k]
        column = values[pointers[j] : pointers[j + 1]]
        # Without its rows to look up, a loop runs on vectors.
        is_full = is_coupled and len(column) == len(own)
        if is_full:
            for row in range(len(own)):
                slope += column[row] * weight[row] * (own[row] - common[row])
        elif is_coupled:
            for at in range(pointers[j], pointers[j + 1]):
                slope += values[at] * weight[rows[at]] * (own[rows[at]] - common[rows[at]])
        else:
            slope = _weighted_product(columns, j, weight, own)
        level = level if j else slope
        pull = diagonal * x[nth] - (base + slope - mean * level)
        new = np.sign(pull) * max(abs(pull) - l1, 0.0) / (diagonal + l2)
        step, x[nth] = new - x[nth], new
        if step != 0.0:
            gain += 0.5 * (diagonal + l2) * step * step
            shift, level = shift - step * mean, level + step * total
            if is_full:
                chance = chances[k]
                for row in range(len(own)):
                    own[row] += step * column[row]
                    common[row] += step * column[row] * chance[row]
                continue
            for at in range(pointers[j], pointers[j + 1]):
                own[rows[at]] += step * values[at]
            if is_coupled:
                for at in range(pointers[j], pointers[j + 1]):
                    common[rows[at]] += step * values[at] * chances[k, rows[at]]
    if shift:
        moves[k] += shift
        if is_coupled:
            common += shift * chances[k]
    return gain


@cache
def column_sweeper() -> Callable[..., float]:
    return compiled(_sweep_columns, fastmath={"contract", "reassoc"})
