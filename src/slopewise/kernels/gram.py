"""X'WX for tall, narrow blocks, compiled.

BLAS needs a scaled copy of the block first, and reaches a third of its speed on so few columns. This
scales a few rows at a time into the first-level cache, and multiplies them there in 8 x 8 tiles.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from slopewise.kernels.compiling import compiled, read_only
from slopewise.linalg import Array

_SIDE = 8
_CACHED_VALUES = 4096


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(_: Any, rows: Any, gram: Any, n_rows: Any, top: Any, left: Any) -> Any:
    """gram[top:top+8, left:left+8] += rows[:n_rows, top:top+8].T @ rows[:n_rows, left:left+8]

    Written on vectors of eight, which LLVM maps to whatever the processor has. From plain loops it keeps
    the sums in memory instead of registers.
    """

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        rows, gram = (context.make_array(signature.args[i])(context, code, arguments[i]) for i in (0, 1))
        n_rows, top, left = arguments[2:]
        width = code.extract_value(rows.shape, 1)
        vector, lanes = ir.VectorType(ir.DoubleType(), _SIDE), ir.VectorType(ir.IntType(32), _SIDE)
        multiply_add = cgutils.get_or_insert_function(
            code.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_SIDE}f64"
        )

        def at(array: Any, row: Any, column: Any, kind: Any) -> Any:
            place = code.gep(array.data, [code.add(code.mul(row, width), column)])
            return code.bitcast(place, kind.as_pointer())

        downs = [code.add(top, top.type(step)) for step in range(_SIDE)]
        targets = [at(gram, down, left, vector) for down in downs]
        sums = [cgutils.alloca_once_value(code, vector(None)) for _ in downs]
        with cgutils.for_range(code, n_rows) as loop:
            across = code.load(at(rows, loop.index, left, vector), align=8)
            for down, total in zip(downs, sums, strict=True):
                value = code.load(at(rows, loop.index, down, ir.DoubleType()))
                first = code.insert_element(vector(None), value, ir.IntType(32)(0))
                everywhere = code.shuffle_vector(first, first, lanes(None))
                code.store(code.call(multiply_add, [everywhere, across, code.load(total)]), total)
        for target, total in zip(targets, sums, strict=True):
            code.store(code.fadd(code.load(target, align=8), code.load(total)), target, align=8)

    return numba.void(rows, gram, numba.intp, numba.intp, numba.intp), generate


@compiled
def _accumulate(dense: Array, roots: Array, rows: Array, gram: Array) -> None:
    n_rows, n_columns = dense.shape
    filled = 0
    for row in range(n_rows):
        root = roots[row]
        if root != 0.0:
            for column in range(n_columns):
                rows[filled, column] = dense[row, column] * root
            rows[filled, n_columns] = root
            filled += 1
        if filled == len(rows) or row == n_rows - 1:
            for top in range(0, len(gram), _SIDE):
                for left in range(0, top + 1, _SIDE):
                    _add_tile(rows, gram, filled, top, left)
            filled = 0


def compiled_gram(dense: Array, roots: Array) -> tuple[Array, Array]:
    """X'WX and X'w, where `roots` holds the root of each weight. Rows that weigh nothing are not read."""
    n_columns = dense.shape[1]
    width = (n_columns // _SIDE + 1) * _SIDE
    height = max(_CACHED_VALUES // width, 32)
    # Vectors that straddle cache lines load at half the speed.
    space = np.zeros(height * width + _SIDE)
    start = -space.ctypes.data // 8 % _SIDE
    rows, gram = space[start : start + height * width].reshape(height, width), np.zeros((width, width))
    _accumulate(read_only(dense), roots, rows, gram)
    lower = np.tril(gram[:n_columns, :n_columns])
    return lower + np.tril(lower, -1).T, gram[n_columns, :n_columns]
