"""Two products of a large CSR matrix, compiled, which each read it once where SciPy would twice.

A column's two numbers lie side by side, so that the second is in cache when the first has been read.
Unsigned indices spare Numba its test for negative ones.
"""

from functools import partial

import numpy as np

from slopewise.kernels.compiling import compiled
from slopewise.linalg import Array

_compiled = partial(compiled, error_model="numpy", fastmath={"contract", "reassoc"})


@_compiled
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
    # A few rows at a time, so that the way back need not wait for each row's exponential.
    for first in range(0, len(y), 8):
        last = min(first + 8, len(y))
        for row in range(first, last):
            score = rows[0, row]
            for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                score += data[at] * pairs[two * np.uint64(indices[at])]
            rows[0, row] = score
            rows[1, row] = weights[row] * ((1 / (1 + np.exp(-score)) if logistic else score) - y[row])
        for row in range(first, last):
            residual = rows[1, row]
            for cell in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                pairs[two * np.uint64(indices[cell]) + one] += residual * data[cell]


@_compiled
def sums_and_squares(pointers: Array, indices: Array, data: Array, weights: Array, pairs: Array) -> None:
    """pairs[0::2] += X.T @ weights, and pairs[1::2] += (X * X).T @ weights."""
    one, two = np.uint64(1), np.uint64(2)
    for row in range(len(weights)):
        weight = weights[row]
        for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            place, value = two * np.uint64(indices[at]), weight * data[at]
            pairs[place] += value
            pairs[place + one] += value * data[at]
