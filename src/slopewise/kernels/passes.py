"""The compiled passes over a block. Each reads it from memory once, a tile at a time.

Coefficients and sums have the ones first, then the dense columns, then the sparse ones. Workspace is made
inside the compiled code, where no other thread has to wait for it.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import numpy as np

from slopewise.kernels import vector_math as xp
from slopewise.kernels.compiling import allocating_helper, compiled, helper, read_only, sources_digest
from slopewise.kernels.sparse import Sparse, add_gradient, add_gram, add_powers, add_scores, entries_of
from slopewise.kernels.tiles import (
    Dense,
    add_dots,
    add_gradient_in_place,
    add_lower_gram,
    add_powers_in_place,
    add_scores_in_place,
    copy_numbers,
    divided,
    in_groups,
    load,
    load_row,
    located,
    new_tile,
    one_or_pairs,
    scratch,
    write_products,
)
from slopewise.kernels.vector_math import STRICT
from slopewise.kernels.vectors import GROUP
from slopewise.linalg import Array
from slopewise.losses import Loss, Softmax

_SOURCES = (
    "losses",
    *(f"kernels.{name}" for name in ("vector_math", "vectors", "tiles", "sparse", "compiling")),
)
_NO_ROW, _NO_ROWS = read_only(np.zeros(0)), read_only(np.zeros((1, 0)))


def _given(values: Array | None, otherwise: Array) -> Array:
    return otherwise if values is None else read_only(np.ascontiguousarray(values, np.float64))


def sweep(
    loss: Loss,
    dense: Array,
    sparse: Any,
    y: Array,
    weights: Array | None,
    offset: Array | None,
    coef: Array,
    wanted: Collection[str],
) -> tuple[float, Array, Array, Array]:
    """The total loss, its "gradient", the rows' "means", and the "grams" of the score or of each pair.

    Those that are not `wanted` are left empty. Grams need the gradient.
    """
    (n_scores, width), n_grams = coef.shape, max(len(coef) * (len(coef) - 1) // 2, 1)
    gradient = np.empty((n_scores * ("gradient" in wanted), width))
    means = np.empty((n_scores * ("means" in wanted), len(y)))
    grams = np.empty((n_grams * ("grams" in wanted), width, width))
    target = read_only(np.ascontiguousarray(y, np.intp if n_scores > 1 else np.float64))
    given = target, _given(weights, _NO_ROW), _given(offset, _NO_ROWS), _given(coef, _NO_ROWS)
    total = _sweeper(type(loss))(located(dense), entries_of(sparse), *given, means, gradient, grams)
    return total, gradient, means, grams


@cache
def _sweeper(loss: type[Loss]) -> Callable[..., float]:
    terms, is_softmax, sources = xp.compiled_terms(loss), loss is Softmax, sources_digest(*_SOURCES)
    curvature, is_quadratic = xp.inlined(loss.curvature), loss.is_quadratic

    def sweep_tiles(
        x: Dense,
        sparse: Sparse,
        y: Array,
        weights: Array,
        offset: Array,
        whole_coef: Array,
        means: Array,
        whole_gradient: Array,
        grams: Array,
    ) -> float:
        _ = sources
        n_scores, height = len(whole_coef), one_or_pairs(len(whole_coef))
        dense, in_place, pair = divided(x, n_scores == 1 and not len(grams))
        split, end = 1 + dense[2], 1 + x[2]
        tile = new_tile(dense[2], len(grams) > 0 or x[2] + 4 * n_scores <= 256)
        length, pairs = tile.shape[1], scratch(n_scores, 2 * sparse[3])
        coef, gradient = scratch(height, split), scratch(height, in_groups(split))
        for k in range(n_scores):
            copy_numbers(whole_coef[k], 0, 1, coef[k], 0, 1, split)
            copy_numbers(whole_coef[k], split, 1, pair[0], 0, 1, end - split)
            copy_numbers(whole_coef[k], end, 1, pairs[k], 0, 2, sparse[3])
        weighted, of_dense = _gram_space(grams, split, tile)
        scores, rows, classes = scratch(height, length), scratch(3, length), np.empty(length, np.intp)
        weight, totals, mean = rows[0], rows[1], rows[2]
        for start in range(0, len(y), length):
            count = load(dense, start, tile)
            load_row(weights, start, count, weight)
            write_products(coef, tile, scores)
            if pair.size:
                add_scores_in_place(in_place, start, count, pair, scores)
            for k in range(n_scores):
                score = scores[k]
                if offset.size:
                    for row in range(count):
                        score[row] += offset[k, start + row]
                if pairs.size:
                    add_scores(sparse, start, count, pairs[k], score)
            # The scores become the weighted residuals.
            target = y[start:]
            if is_softmax:
                for row in range(length):
                    classes[row] = target[row] if row < count else 0
                values, chances = terms(xp, scores[:n_scores], classes)
                for row in range(count):
                    totals[row] += weight[row] * values[row]
                for k in range(n_scores):
                    score, chance = scores[k], chances[k]
                    for row in range(count):
                        score[row] = chance[row] * weight[row]
                    if len(means):
                        copy_numbers(chance, 0, 1, means[k], start, 1, count)
                for row in range(count):
                    scores[classes[row], row] = (chances[classes[row], row] - 1.0) * weight[row]
            else:
                score = scores[0]
                for row in range(count):
                    value, mean[row] = terms(xp, score[row], target[row])
                    totals[row] += weight[row] * value
                    score[row] = (mean[row] - target[row]) * weight[row]
                if len(means):
                    copy_numbers(mean, 0, 1, means[0], start, 1, count)
            if not len(whole_gradient):
                continue
            for k in range(n_scores):
                for row in range(count, length):
                    scores[k, row] = 0.0
                if pairs.size:
                    add_gradient(sparse, start, count, scores[k], pairs[k])
            add_dots(scores, tile, gradient)
            if pair.size:
                add_gradient_in_place(in_place, start, count, scores, pair)

            first, second = 1, 0
            for at in range(len(grams)):
                if is_softmax:
                    one, other = chances[first], chances[second]
                    for row in range(count):
                        weighted[GROUP, row] = weight[row] * one[row] * other[row]
                    first, second = (first + 1, 0) if second + 1 == first else (first, second + 1)
                elif is_quadratic:
                    for row in range(count):
                        weighted[GROUP, row] = weight[row]
                else:
                    for row in range(count):
                        weighted[GROUP, row] = weight[row] * curvature(mean[row])
                _add_gram(dense, sparse, start, count, tile, weighted, of_dense, grams, at)
        for k in range(len(whole_gradient)):
            copy_numbers(gradient[k], 0, 1, whole_gradient[k], 0, 1, split)
            copy_numbers(pair[1], 0, 1, whole_gradient[k], split, 1, end - split)
            copy_numbers(pairs[k], 1, 2, whole_gradient[k], end, 1, sparse[3])
        _complete(split, of_dense, grams)
        total = 0.0
        for row in range(length):
            total += totals[row]
        return total

    return compiled(sweep_tiles, f"sweep_of_{loss.name}", **STRICT)


def sums_and_squares(dense: Array, sparse: Any, weights: Array | None) -> Array:
    """Each column's weighted sum and sum of squares, of shape (2, rows of weights, columns)."""
    rows, entries = _given(weights, _NO_ROWS), entries_of(sparse)
    whole = np.empty((2, len(rows), 1 + dense.shape[1] + entries[3]))
    _summer()(located(dense), entries, rows, whole)
    return whole


@cache
def _summer() -> Callable[..., None]:
    sources = sources_digest(*_SOURCES)

    def sum_tiles(x: Dense, sparse: Sparse, weights: Array, whole: Array) -> None:
        _ = sources
        dense, in_place, pair = divided(x, len(weights) == 1)
        split, end, height = 1 + dense[2], 1 + x[2], one_or_pairs(len(weights))
        tile, pairs = new_tile(dense[2], dense[2] <= 256), scratch(len(weights), 2 * sparse[3])
        weight = scratch(height, tile.shape[1])
        sums, squares = scratch(height, in_groups(split)), scratch(height, in_groups(split))
        for start in range(0, dense[1], tile.shape[1]):
            count = load(dense, start, tile)
            for k in range(len(weights)):
                load_row(weights[k], start, count, weight[k])
                if pairs.size:
                    add_powers(sparse, start, count, weight[k], pairs[k])
            if pair.size:
                add_powers_in_place(in_place, start, count, weight, pair)
            add_dots(weight, tile, sums)
            for column in range(1, split):
                for row in range(count):
                    tile[column, row] *= tile[column, row]
            add_dots(weight, tile, squares)
        for power in range(2):
            for k in range(len(weights)):
                copy_numbers((squares if power else sums)[k], 0, 1, whole[power, k], 0, 1, split)
                copy_numbers(pair[power], 0, 1, whole[power, k], split, 1, end - split)
                copy_numbers(pairs[k], power, 2, whole[power, k], end, 1, sparse[3])

    return compiled(sum_tiles, **STRICT)


def grams(dense: Array, sparse: Any, weights: Array | None) -> Array:
    """X'WX for each row of weights."""
    rows, entries = _given(weights, _NO_ROWS), entries_of(sparse)
    width = 1 + dense.shape[1] + entries[3]
    whole = np.empty((len(rows), width, width))
    _gram_taker()(located(dense), entries, rows, whole)
    return whole


@cache
def _gram_taker() -> Callable[..., None]:
    sources = sources_digest(*_SOURCES)

    def gram_tiles(dense: Dense, sparse: Sparse, weights: Array, grams: Array) -> None:
        _ = sources
        tile = new_tile(dense[2], len(grams) > 0)
        weighted, of_dense = _gram_space(grams, 1 + dense[2], tile)
        for start in range(0, dense[1], tile.shape[1]):
            count = load(dense, start, tile)
            for k in range(len(weights)):
                load_row(weights[k], start, count, weighted[GROUP])
                _add_gram(dense, sparse, start, count, tile, weighted, of_dense, grams, k)
        _complete(1 + dense[2], of_dense, grams)

    return compiled(gram_tiles, **STRICT)


@allocating_helper
def _gram_space(grams: Array, split: int, tile: Array) -> tuple[Array, Array]:
    """Workspace whose last row takes the weights, and the sums for the dense rows of each X'WX, stacked.

    The sparse rows are summed in `grams` itself, so this clears them.
    """
    for k in range(len(grams)):
        for i in range(split, grams.shape[1]):
            for j in range(grams.shape[1]):
                grams[k, i, j] = 0.0
    return scratch(GROUP + 1, tile.shape[1]), scratch(len(grams) * (split + GROUP), in_groups(split))


@helper
def _add_gram(
    dense: Dense,
    sparse: Sparse,
    start: int,
    count: int,
    tile: Array,
    weighted: Array,
    of_dense: Array,
    grams: Array,
    k: int,
) -> None:
    for row in range(count, tile.shape[1]):
        weighted[GROUP, row] = 0.0
    n_next, split = min(dense[1] - start - count, count) if k == 0 else 0, 1 + dense[2]
    add_lower_gram(tile, weighted, of_dense[k * (split + GROUP) :], dense, start + count, n_next)
    if sparse[3]:
        add_gram(sparse, start, count, tile, weighted[GROUP], grams[k][split:])


@helper
def _complete(split: int, of_dense: Array, grams: Array) -> None:
    """A pair of sparse entries was summed on either side of the diagonal, as their row ordered them."""
    width = grams.shape[1]
    for k in range(len(grams)):
        # A few columns at a time, so that their mirror images stay in cache.
        for left in range(0, width, 16):
            for i in range(left, width):
                for j in range(left, min(left + 16, i + 1)):
                    value = of_dense[k * (split + GROUP) + i, j] if i < split else grams[k, i, j]
                    if split <= j < i:
                        value += grams[k, j, i]
                    grams[k, i, j] = grams[k, j, i] = value
