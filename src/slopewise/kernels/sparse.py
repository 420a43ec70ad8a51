"""The sparse part of a tile's rows, read in place from a CSR matrix.

A column's two numbers lie side by side in `pairs`, so that the second is in cache when the first has
been read. Unsigned indices spare Numba its test for negative ones.
"""

from typing import Any

import numpy as np

from slopewise.kernels.compiling import helper, read_only
from slopewise.linalg import Array

_ONE, _TWO = np.uint64(1), np.uint64(2)


# The row pointers, the column indices, the values, and the number of columns.
Sparse = tuple[Array, Array, Array, int]
_NO_INDICES = read_only(np.zeros(0, np.uint32))
_NO_ENTRIES = _NO_INDICES, _NO_INDICES, read_only(np.zeros(0)), 0


def entries_of(matrix: Any) -> Sparse:
    if matrix is None:
        return _NO_ENTRIES
    kind = np.promote_types(matrix.indptr.dtype, matrix.indices.dtype)
    pointers, indices = (
        read_only(np.ascontiguousarray(part, kind).view(f"u{kind.itemsize}"))
        for part in (matrix.indptr, matrix.indices)
    )
    return pointers, indices, read_only(np.ascontiguousarray(matrix.data)), matrix.shape[1]


@helper
def add_scores(x: Sparse, start: int, count: int, pairs: Array, scores: Array) -> None:
    """scores += X @ pairs[0::2]"""
    pointers, indices, data, _ = x
    for row in range(count):
        at, stop = np.uint64(pointers[start + row]), np.uint64(pointers[start + row + 1])
        # Two sums run twice as fast as one.
        even, odd = scores[row], 0.0
        while at + _ONE < stop:
            even += data[at] * pairs[_TWO * indices[at]]
            odd += data[at + _ONE] * pairs[_TWO * indices[at + _ONE]]
            at += _TWO
        scores[row] = even + odd + (data[at] * pairs[_TWO * indices[at]] if at < stop else 0.0)


@helper
def add_gradient(x: Sparse, start: int, count: int, residuals: Array, pairs: Array) -> None:
    """pairs[1::2] += X.T @ residuals"""
    pointers, indices, data, _ = x
    for row in range(count):
        residual = residuals[row]
        for at in range(np.uint64(pointers[start + row]), np.uint64(pointers[start + row + 1])):
            pairs[_TWO * indices[at] + _ONE] += residual * data[at]


@helper
def add_powers(x: Sparse, start: int, count: int, weights: Array, pairs: Array) -> None:
    """pairs[0::2] += X.T @ weights, and pairs[1::2] += (X * X).T @ weights."""
    pointers, indices, data, _ = x
    for row in range(count):
        weight = weights[row]
        for at in range(np.uint64(pointers[start + row]), np.uint64(pointers[start + row + 1])):
            place, value = _TWO * indices[at], weight * data[at]
            pairs[place] += value
            pairs[place + _ONE] += value * data[at]


@helper
def add_gram(x: Sparse, start: int, count: int, tile: Array, weights: Array, gram: Array) -> None:
    """The sparse columns' rows of X'WX: against the tile's columns, then each pair of entries once."""
    pointers, indices, data, n_columns = x
    n_dense = np.uint64(gram.shape[1] - n_columns)
    for row in range(count):
        first = np.uint64(pointers[start + row])
        for at in range(first, np.uint64(pointers[start + row + 1])):
            own, value = indices[at], weights[row] * data[at]
            for column in range(n_dense):
                gram[own, column] += value * tile[column, row]
            for other in range(first, at + _ONE):
                gram[own, n_dense + indices[other]] += value * data[other]
