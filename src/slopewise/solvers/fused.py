"""A compiled pass over a large block, for a linear or logistic model. It reads each row from memory once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.objectives.cost import Cost
from slopewise.solvers.compiled import add_product, compiled, dot, sources_digest, to_residuals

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


class FusedCost(Cost):
    @classmethod
    def of(cls, cost: Cost) -> FusedCost:
        return cls(*(getattr(cost, field.name) for field in fields(cost)))

    def _sums(self, layers: list[Array], with_gradient: bool, block: Block) -> tuple[Any, ...]:
        x, n_rows = block.x, len(block.y)
        if x.sparse is not None or not x.dense.flags.c_contiguous or x.dense.dtype.char not in "fd":
            return super()._sums(layers, with_gradient, block)
        coef, gradient = layers[0][0], np.zeros((1, x.width))
        scores = np.full(n_rows, coef[0]) if block.offset is None else block.offset[0] + coef[0]
        y, weights = (
            np.ascontiguousarray(block.y, np.float64),
            np.ascontiguousarray(block.weigh(np.ones(n_rows))),
        )
        value = _kernel(self.loss.name)(x.dense, y, weights, coef[1:], scores, gradient[0, 1:])
        gradient[0, 0] = scores.sum()
        return value, gradient


@cache
def _kernel(model: str) -> Callable[..., float]:
    is_linear, sources = model == "linear", sources_digest()

    def fused_sums(x: Array, y: Array, weights: Array, coef: Array, scores: Array, gradient: Array) -> float:
        """Return the total loss. `scores` come in as the intercept, and leave as the residuals."""
        _ = sources
        values, ahead, row_bytes = np.empty(len(y)), np.intp(x.ctypes.data) + _BYTES_AHEAD, x.strides[0]
        for start in range(0, len(y), _PIECE):
            rows = slice(start, start + _PIECE)
            piece, score = x[rows], scores[rows]
            for row in range(len(piece)):
                for byte in range(0, row_bytes, _CACHE_LINE):
                    _prefetch(ahead + (start + row) * row_bytes + byte)
                score[row] += dot(piece[row], coef)
            to_residuals(is_linear, score, y[rows], weights[rows], values[rows])
            add_product(score, piece, gradient)
        return dot(values, weights)

    return compiled(fused_sums, f"fused_sums_of_{model}")
