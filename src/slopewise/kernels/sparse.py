"""Two products of a large CSR matrix, compiled, which each read it once where SciPy would twice.

A column's two numbers lie side by side, so that the second is in cache when the first has been read.
Unsigned indices spare Numba its test for negative ones.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from slopewise.kernels import vector_math as xp
from slopewise.kernels.compiling import compiled, sources_digest
from slopewise.kernels.rows import SOURCES
from slopewise.linalg import Array
from slopewise.losses import Loss

_compiled = partial(compiled, error_model="numpy", fastmath={"contract", "reassoc"})
# Rows taken together, so that the way back need not wait for each row's exponential.
_PIECE = 8


@cache
def sparse_sweeper(loss: type[Loss]) -> Callable[..., float]:
    terms, sources = loss.terms, sources_digest(*SOURCES)

    def sweep_rows(
        pointers: Array, indices: Array, data: Array, y: Array, weights: Array, rows: Array, pairs: Array
    ) -> float:
        """Return the total loss at the scores rows[0] + X @ pairs[0::2], and add X'r to pairs[1::2].

        `rows` leave as the means and the weighted residuals r.
        """
        _ = sources
        one, two, total = np.uint64(1), np.uint64(2), 0.0
        for first in range(0, len(y), _PIECE):
            last = min(first + _PIECE, len(y))
            for row in range(first, last):
                score = rows[0, row]
                for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                    score += data[at] * pairs[two * np.uint64(indices[at])]
                value, rows[0, row] = terms(xp, score, y[row])
                rows[1, row] = weights[row] * (rows[0, row] - y[row])
                total += weights[row] * value
            for row in range(first, last):
                residual = rows[1, row]
                for cell in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                    pairs[two * np.uint64(indices[cell]) + one] += residual * data[cell]
        return total

    return _compiled(sweep_rows, f"sparse_sweep_of_{loss.name}")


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
