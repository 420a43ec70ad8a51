"""The compiled passes over a block. Each reads it from memory once, a tile at a time.

Coefficients and sums have the ones first, then the dense columns, then the sparse ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from slopewise.kernels import vector_math as xp
from slopewise.kernels.compiling import compiled, helper, read_only, sources_digest
from slopewise.kernels.sparse import Sparse, add_gradient, add_gram, add_powers, add_scores, entries_of
from slopewise.kernels.tiles import (
    Dense,
    add_dots,
    add_gradient_in_place,
    add_lower_gram,
    add_powers_in_place,
    add_scores_in_place,
    divided,
    in_groups,
    load,
    load_row,
    located,
    new_tile,
    one_or_groups,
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
_NO_GRAMS = np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0, 0))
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
    with_grams: bool,
) -> tuple[float, Array, Array, Array | None]:
    """The total loss, its gradient, the rows' means, and if asked the X'WX of the score or of each pair."""
    n_scores, entries, height = len(coef), entries_of(sparse), one_or_groups(len(coef))
    copied, in_place, pair = divided(dense, n_scores == 1 and not with_grams)
    split, end = 1 + copied[2], 1 + dense.shape[1]
    tile = new_tile(copied[2], long=with_grams or dense.shape[1] <= 256)
    slopes, gradient = np.zeros((height, split)), np.zeros((height, in_groups(split)))
    pairs, means = np.zeros((n_scores, 2 * entries[3])), np.empty((n_scores, len(y)))
    slopes[:n_scores], pair[0, : end - split], pairs[:, 0::2] = (
        coef[:, :split],
        coef[0, split:end],
        coef[:, end:],
    )
    target = read_only(np.ascontiguousarray(y, np.intp if n_scores > 1 else np.float64))
    n_grams = max(n_scores * (n_scores - 1) // 2, 1)
    space = _gram_space(n_grams, split, entries, tile) if with_grams else _NO_GRAMS
    given = target, _given(weights, _NO_ROW), _given(offset, _NO_ROWS), slopes, pair, pairs
    total = _sweeper(type(loss))(
        copied, in_place, entries, *given, tile, scratch(height, tile.shape[1]), gradient, means, space
    )
    whole = np.empty(coef.shape)
    whole[:, :split], whole[:, split:end], whole[:, end:] = (
        gradient[:n_scores, :split],
        pair[1, : end - split],
        pairs[:, 1::2],
    )
    return total, whole, means, _whole_grams(split, *space[1:]) if with_grams else None


@cache
def _sweeper(loss: type[Loss]) -> Callable[..., float]:
    terms, is_softmax, sources = xp.compiled_terms(loss), loss is Softmax, sources_digest(*_SOURCES)
    curvature, is_quadratic = xp.inlined(loss.curvature), loss.is_quadratic

    def sweep_tiles(
        dense: Dense,
        in_place: Dense,
        sparse: Sparse,
        y: Array,
        weights: Array,
        offset: Array,
        coef: Array,
        pair: Array,
        pairs: Array,
        tile: Array,
        scores: Array,
        gradient: Array,
        means: Array,
        gram_space: tuple[Array, Array, Array],
    ) -> float:
        _ = sources
        length, n_scores = tile.shape[1], len(means)
        weighted, of_dense, of_sparse = gram_space
        weight, totals, classes = np.empty(length), np.zeros(length), np.zeros(length, np.intp)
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
                for row in range(count):
                    classes[row] = target[row]
                values, chances = terms(xp, scores[:n_scores], classes)
                for row in range(count):
                    totals[row] += weight[row] * values[row]
                for k in range(n_scores):
                    score, chance, mean = scores[k], chances[k], means[k, start:]
                    for row in range(count):
                        mean[row] = chance[row]
                        score[row] = (chance[row] - (classes[row] == k)) * weight[row]
            else:
                score, mean = scores[0], means[0, start:]
                for row in range(count):
                    value, mean[row] = terms(xp, score[row], target[row])
                    totals[row] += weight[row] * value
                    score[row] = (mean[row] - target[row]) * weight[row]
            for k in range(n_scores):
                for row in range(count, length):
                    scores[k, row] = 0.0
                if pairs.size:
                    add_gradient(sparse, start, count, scores[k], pairs[k])
            add_dots(scores, tile, gradient)
            if pair.size:
                add_gradient_in_place(in_place, start, count, scores, pair)

            first, second = 1, 0
            for at in range(len(of_dense)):
                if is_softmax:
                    one, other = means[first, start:], means[second, start:]
                    for row in range(count):
                        weighted[GROUP, row] = weight[row] * one[row] * other[row]
                    first, second = (first + 1, 0) if second + 1 == first else (first, second + 1)
                elif is_quadratic:
                    for row in range(count):
                        weighted[GROUP, row] = weight[row]
                else:
                    for row in range(count):
                        weighted[GROUP, row] = weight[row] * curvature(mean[row])
                _add_gram(dense, sparse, start, count, tile, weighted, of_dense, of_sparse, at)
        total = 0.0
        for row in range(length):
            total += totals[row]
        return total

    return compiled(sweep_tiles, f"sweep_of_{loss.name}", **STRICT)


def sums_and_squares(dense: Array, sparse: Any, weights: Array | None) -> Array:
    """Each column's weighted sum and sum of squares, of shape (2, rows of weights, columns)."""
    rows, entries = _given(weights, _NO_ROWS), entries_of(sparse)
    copied, in_place, pair = divided(dense, len(rows) == 1)
    split, end = 1 + copied[2], 1 + dense.shape[1]
    tile, height = new_tile(copied[2], long=copied[2] <= 256), one_or_groups(len(rows))
    sums, pairs = np.zeros((2, height, in_groups(split))), np.zeros((len(rows), 2 * entries[3]))
    _summer()(copied, in_place, entries, rows, tile, scratch(height, tile.shape[1]), sums, pair, pairs)
    whole = np.empty((2, len(rows), end + entries[3]))
    whole[..., :split], whole[..., split:end] = sums[:, : len(rows), :split], pair[:, None, : end - split]
    whole[..., end:] = pairs[:, 0::2], pairs[:, 1::2]
    return whole


@cache
def _summer() -> Callable[..., None]:
    sources = sources_digest(*_SOURCES)

    def sum_tiles(
        dense: Dense,
        in_place: Dense,
        sparse: Sparse,
        weights: Array,
        tile: Array,
        weight: Array,
        sums: Array,
        pair: Array,
        pairs: Array,
    ) -> None:
        _ = sources
        for start in range(0, dense[1], tile.shape[1]):
            count = load(dense, start, tile)
            for k in range(len(weights)):
                load_row(weights[k], start, count, weight[k])
                if pairs.size:
                    add_powers(sparse, start, count, weight[k], pairs[k])
            if pair.size:
                add_powers_in_place(in_place, start, count, weight, pair)
            add_dots(weight, tile, sums[0])
            for column in range(1, 1 + dense[2]):
                for row in range(count):
                    tile[column, row] *= tile[column, row]
            add_dots(weight, tile, sums[1])

    return compiled(sum_tiles, **STRICT)


def grams(dense: Array, sparse: Any, weights: Array | None) -> Array:
    """X'WX for each row of weights."""
    rows, entries, split = _given(weights, _NO_ROWS), entries_of(sparse), 1 + dense.shape[1]
    tile = new_tile(dense.shape[1], long=True)
    space = _gram_space(len(rows), split, entries, tile)
    _gram_taker()(located(dense), entries, rows, tile, *space)
    return _whole_grams(split, *space[1:])


@cache
def _gram_taker() -> Callable[..., None]:
    sources = sources_digest(*_SOURCES)

    def gram_tiles(
        dense: Dense,
        sparse: Sparse,
        weights: Array,
        tile: Array,
        weighted: Array,
        of_dense: Array,
        of_sparse: Array,
    ) -> None:
        _ = sources
        for start in range(0, dense[1], tile.shape[1]):
            count = load(dense, start, tile)
            for k in range(len(weights)):
                load_row(weights[k], start, count, weighted[GROUP])
                _add_gram(dense, sparse, start, count, tile, weighted, of_dense, of_sparse, k)

    return compiled(gram_tiles, **STRICT)


def _gram_space(count: int, split: int, sparse: Sparse, tile: Array) -> tuple[Array, Array, Array]:
    """Workspace whose last row takes the weights, and the sums for the dense rows of X'WX and the sparse."""
    of_dense = np.zeros((count, split + GROUP - 1, in_groups(split)))
    return scratch(GROUP + 1, tile.shape[1]), of_dense, np.zeros((count, sparse[3], split + sparse[3]))


@helper
def _add_gram(
    dense: Dense,
    sparse: Sparse,
    start: int,
    count: int,
    tile: Array,
    weighted: Array,
    of_dense: Array,
    of_sparse: Array,
    k: int,
) -> None:
    for row in range(count, tile.shape[1]):
        weighted[GROUP, row] = 0.0
    n_next = min(dense[1] - start - count, count) if k == 0 else 0
    add_lower_gram(tile, weighted, of_dense[k], dense, start + count, n_next)
    if of_sparse.size:
        add_gram(sparse, start, count, tile, weighted[GROUP], of_sparse[k])


def _whole_grams(split: int, of_dense: Array, of_sparse: Array) -> Array:
    grams = np.empty((len(of_dense), of_sparse.shape[2], of_sparse.shape[2]))
    _mirror(split, of_dense, of_sparse, grams)
    return grams


@compiled
def _mirror(split: int, of_dense: Array, of_sparse: Array, grams: Array) -> None:
    """A pair of sparse entries was summed on either side of the diagonal, as their row ordered them."""
    width = grams.shape[1]
    for k in range(len(grams)):
        # A few columns at a time, so that their mirror images stay in cache.
        for left in range(0, width, 16):
            for i in range(left, width):
                for j in range(left, min(left + 16, i + 1)):
                    value = of_dense[k, i, j] if i < split else of_sparse[k, i - split, j]
                    if split <= j < i:
                        value += of_sparse[k, j - split, i]
                    grams[k, i, j] = grams[k, j, i] = value
