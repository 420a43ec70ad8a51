"""Two products of a large CSR matrix, compiled, which each read it once where SciPy would twice.

A column's two numbers lie side by side, so that the second is in cache when the first has been read.
Unsigned indices spare Numba its test for negative ones.
"""

import numba
import numpy as np

from slopewise.linalg import Array

_compiled = numba.njit(nogil=True, cache=True, fastmath={"contract", "reassoc"})


@_compiled  # type: ignore[untyped-decorator]
def there_and_back(
    pointers: Array,
    indices: Array,
    data: Array,
    y: Array,
    weights: Array,
    logistic: bool,
    rows: Array,
    pairs: Array,
) -> None:
    """scores += X @ pairs[0::2], then pairs[1::2] += X.T @ residuals, the two kept in `rows`."""
    one, two = np.uint64(1), np.uint64(2)
    for row in range(len(y)):
        start, stop, score = np.uint64(pointers[row]), np.uint64(pointers[row + 1]), rows[0, row]
        for at in range(start, stop):
            score += data[at] * pairs[two * np.uint64(indices[at])]
        residual = weights[row] * ((1 / (1 + np.exp(-score)) if logistic else score) - y[row])
        rows[0, row], rows[1, row] = score, residual
        if residual != 0:
            for at in range(start, stop):
                pairs[two * np.uint64(indices[at]) + one] += residual * data[at]


@_compiled  # type: ignore[untyped-decorator]
def sums_and_squares(pointers: Array, indices: Array, data: Array, weights: Array, pairs: Array) -> None:
    """pairs[0::2] += X.T @ weights, and pairs[1::2] += (X * X).T @ weights."""
    one, two = np.uint64(1), np.uint64(2)
    for row in range(len(weights)):
        weight = weights[row]
        for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            place, value = two * np.uint64(indices[at]), weight * data[at]
            pairs[place] += value
            pairs[place + one] += value * data[at]
