"""Passes over the rows of a dense block that read each row from memory once, on the losses' own source."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from slopewise.kernels import vector_math as xp
from slopewise.kernels.compiling import compiled, read_only, sources_digest
from slopewise.kernels.vector_math import STRICT, inlined
from slopewise.linalg import Array
from slopewise.losses import LOSSES, Loss, sigmoid_and_normalizer, softmax_and_log_normalizer

inlined(sigmoid_and_normalizer)
inlined(softmax_and_log_normalizer)
for _loss in LOSSES.values():
    inlined(_loss.terms)

SOURCES = "losses", "kernels.vector_math", "kernels.rows"
# Rows taken together: enough to vectorise the loss, few enough to be read again from the nearest cache.
_PIECE = 64
_BYTES_AHEAD, _CACHE_LINE = 16_384, 64


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    whole, pointer = ir.IntType(32), builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, whole, whole, whole])
    # To be read, kept in every level of cache, and data rather than code.
    flags = whole(0), whole(3), whole(1)
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind), [pointer, *flags])


# Keeps memory busy while the loss is worked out. It is only a hint, so an address past the end is harmless.
_prefetch = intrinsic(lambda _, address: (types.void(types.intp), _emit_prefetch))


@inlined
def _fetch_ahead(x: Array, row: int) -> None:
    start = np.intp(x.ctypes.data) + _BYTES_AHEAD + row * x.strides[0]
    for byte in range(0, x.strides[0], _CACHE_LINE):
        _prefetch(start + byte)


def dot(first: Array, second: Array) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


# A sum vectorises only if it may be reordered.
register_jitable(fastmath={"contract", "reassoc"})(dot)


@inlined
def add_product(weights: Array, inputs: Array, scores: Array) -> None:
    """scores += weights @ inputs, four rows at a time. A call to BLAS would cost more than the arithmetic."""
    odd = len(weights) % 4
    for row in range(odd):
        weight, values = weights[row], inputs[row]
        for place in range(len(scores)):
            scores[place] += weight * values[place]
    for row in range(odd, len(weights), 4):
        a, b, c, d = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        p, q, r, s = inputs[row], inputs[row + 1], inputs[row + 2], inputs[row + 3]
        for place in range(len(scores)):
            scores[place] += a * p[place] + b * q[place] + c * r[place] + d * s[place]


def sweep(
    loss: Loss, dense: Array, y: Array, weights: Array | None, offset: Array | None, coef: Array
) -> tuple[float, Array, Array]:
    """For a loss with one score: its total, its gradient, and the rows' means."""
    gradient = np.zeros_like(coef)
    means = np.full((1, len(y)), coef[0, 0]) if offset is None else offset + coef[0, 0]
    weights = np.ones(len(y)) if weights is None else weights
    given = (read_only(np.ascontiguousarray(part, np.float64)) for part in (y, weights, coef[0, 1:]))
    value, gradient[0, 0] = _sweeper(type(loss))(read_only(dense), *given, means[0], gradient[0, 1:])
    return value, gradient, means


@cache
def _sweeper(loss: type[Loss]) -> Callable[..., tuple[float, float]]:
    terms, sources = loss.terms, sources_digest(*SOURCES)

    def sweep_rows(
        x: Array, y: Array, weights: Array, coef: Array, scores: Array, gradient: Array
    ) -> tuple[float, float]:
        """Return the total loss and residual. `scores` come in as the intercept, and leave as the means."""
        _ = sources
        values, residuals, ones = np.empty(_PIECE), np.empty(_PIECE), np.ones(_PIECE)
        total_value = total_residual = 0.0
        for start in range(0, len(y), _PIECE):
            rows = slice(start, start + _PIECE)
            piece, score, target, weight = x[rows], scores[rows], y[rows], weights[rows]
            for row in range(len(piece)):
                _fetch_ahead(x, start + row)
                score[row] += dot(piece[row], coef)
            for row in range(len(piece)):
                values[row], score[row] = terms(xp, score[row], target[row])
            for row in range(len(piece)):
                residuals[row] = (score[row] - target[row]) * weight[row]
            add_product(residuals[: len(piece)], piece, gradient)
            total_value += dot(weight, values)
            total_residual += dot(residuals[: len(piece)], ones)
        return total_value, total_residual

    return compiled(sweep_rows, f"sweep_of_{loss.name}", **STRICT)


def sums_and_squares(dense: Array, weights: Array) -> Array:
    """Each column's weighted sum and sum of squares, the ones first."""
    totals = np.zeros((2, 1 + dense.shape[1]))
    totals[:, 0] = weights.sum()
    _add_powers(read_only(dense), read_only(np.ascontiguousarray(weights)), totals[0, 1:], totals[1, 1:])
    return totals


@partial(compiled, fastmath=STRICT["fastmath"])
def _add_powers(x: Array, weights: Array, sums: Array, squares: Array) -> None:
    for row in range(len(x)):
        _fetch_ahead(x, row)
        weight, values = weights[row], x[row]
        for column in range(len(sums)):
            weighted = weight * values[column]
            sums[column] += weighted
            squares[column] += weighted * values[column]
