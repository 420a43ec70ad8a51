"""X'WX for each way in which columns are stored. Weights are never negative."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from slopewise.linalg import Array, lower_pairs


def dense_gram(dense: Array, weights: Array | None, dtype: type) -> Array:
    """X'WX, the ones included."""
    n_rows, n_columns = dense.shape
    gram: Array = np.empty((1 + n_columns, 1 + n_columns), dtype)
    inner, edge = gram[1:, 1:], gram[0, 1:]
    roots = np.ones(n_rows, dtype) if weights is None else np.sqrt(weights, dtype=dtype)
    # The scaled copy is made a piece at a time, to stay in cache.
    step = max(4096, 100_000 // max(n_columns, 1))
    for start in range(0, max(n_rows, 1), step):
        root, piece = roots[start : start + step], dense[start : start + step]
        piece = (
            piece.astype(dtype, copy=False)
            if weights is None
            else np.multiply(piece, root[:, None], dtype=dtype)
        )
        if start == 0:
            np.matmul(piece.T, piece, out=inner)
            np.matmul(root, piece, out=edge)
        else:
            inner += piece.T @ piece
            edge += root @ piece
    gram[0, 0], gram[1:, 0] = n_rows if weights is None else weights.sum(), edge
    return gram


def many_dense_grams(dense: Array, weights: Array) -> Array:
    """X'WX, the ones included, for each row of weights.

    The products of each pair of columns are formed once, and one matrix product weighs them in every way.
    """
    n_rows, width = len(dense), 1 + dense.shape[1]
    lower = lower_pairs(width)
    step = min(max(200_000 // len(lower[0]), 256), n_rows)
    columns, products = np.ones((width, step)), np.empty((len(lower[0]), step))
    sums = np.zeros((len(weights), len(products)))
    for start in range(0, n_rows, step):
        some = weights[:, start : start + step]
        own, pairs = columns[:, : some.shape[1]], products[:, : some.shape[1]]
        own[1:] = dense[start : start + step].T
        for column in range(width):
            first = column * (column + 1) // 2
            np.multiply(own[: column + 1], own[column], out=pairs[first : first + column + 1])
        sums += some @ pairs.T
    grams = np.empty((len(weights), width, width))
    grams[:, lower[0], lower[1]] = grams[:, lower[1], lower[0]] = sums
    return grams


def sparse_cross(first: Any, weights: Array, second: Any) -> Array:
    """A'WB of two CSR matrices."""
    columns = first.T.tocsr(copy=True)
    columns.data *= weights.take(columns.indices)
    return np.asarray((columns @ second).toarray())


def sparse_forms(sparse: Any, matrix: Array) -> Array:
    """x' M x for each row x of a CSR matrix with few entries a row, where M is symmetric."""
    counts, forms = np.diff(sparse.indptr), np.zeros(sparse.shape[0])
    earlier: list[tuple[Array, Array]] = []
    for nth in range(counts.max(initial=0)):
        at = sparse.indptr[:-1] + nth
        columns = sparse.indices.take(at, mode="clip").astype(np.intp)
        values = sparse.data.take(at, mode="clip") * (nth < counts)
        starts, sums = columns * len(matrix), matrix.diagonal().take(columns) * values
        for other_columns, doubled in earlier:
            sums += matrix.take(starts + other_columns) * doubled
        forms += sums * values
        earlier.append((columns, 2 * values))
    return forms


def category_grams(sparse: Any, widths: Sequence[int], weights: Array) -> Array:
    """Their part of X'WX is a weighted count for each pair of levels, for each row of weights."""
    spans = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
    grams = np.zeros((len(weights), spans[-1].stop, spans[-1].stop))
    earlier: list[tuple[slice, int, Array]] = []
    for at, (span, width) in enumerate(zip(spans, widths, strict=True)):
        # The baseline level, which has no column, gets the code after the last.
        own, size = slice(at, None, len(widths)), width + 1
        codes = np.where(sparse.data[own], sparse.indices[own] - span.start, np.intp(width))
        for other_span, other_size, others in earlier:
            cells = codes * other_size + others
            for gram, row in zip(grams, weights, strict=True):
                counts = np.bincount(cells, row, size * other_size).reshape(size, other_size)[:-1, :-1]
                gram[span, other_span], gram[other_span, span] = counts, counts.T
        for gram, row in zip(grams, weights, strict=True):
            np.fill_diagonal(gram[span, span], np.bincount(codes, row, size)[:-1])
        earlier.append((span, size, codes))
    return grams
