"""The array namespace of the compiled loop, with an exp and a log that LLVM can vectorise.

The C library's take one number at a time, and would be most of a step. These are right to a few units
in the last place: exp between -700 and 700, and log from 1.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from slopewise.kernels.compiling import Function
from slopewise.losses import Loss, sigmoid_and_normalizer, softmax_and_log_normalizer

# Reordering sums would undo the exact range reductions below, so only fused multiply-adds are allowed.
STRICT: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a number to a whole one, which then sits in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_MOST_EXPONENT = 700.0
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(23, 0, -2))

abs = np.abs
sqrt = np.sqrt


def inlined(function: Function) -> Function:
    """Let compiled code call a plain function, in line so that the loop around it vectorises."""
    register_jitable(forceinline=True, **STRICT)(function)
    return function


inlined(sigmoid_and_normalizer)
inlined(softmax_and_log_normalizer)


@cache
def compiled_terms(loss: type[Loss]) -> Callable[..., Any]:
    """The loss's own source, for compiled code to call with this module as its namespace."""
    return inlined(loss.terms)


def _bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


_bits = intrinsic(lambda _, value: (types.int64(types.float64), _bitcast))
_from_bits = intrinsic(lambda _, bits: (types.float64(types.int64), _bitcast))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """The highest power first, and an even number of them. In pairs, fewer steps wait for each other."""
    square, total = x * x, coefficients[0] * x + coefficients[1]
    for at in range(2, len(coefficients) - 2, 2):
        total = total * square + (coefficients[at] * x + coefficients[at + 1])
    return (total * x + coefficients[-2]) * x + coefficients[-1]


def _exp(x: float) -> float:
    """2**k * exp(r), where |r| <= ln(2) / 2."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    k = shifted - _ROUNDER
    power = _from_bits((_bits(shifted) + 1023) << 52)
    value: float = power * _polynomial(_EXP_SERIES, x - k * _LN2_HIGH - k * _LN2_LOW)
    return 0.0 if x < -_MOST_EXPONENT else math.inf if x > _MOST_EXPONENT else value


def _log(x: float) -> float:
    """k ln(2) + 2 atanh((m - 1) / (m + 1)), where x = m * 2**k and m is within sqrt(2) of 1."""
    k = (_bits(x) - _ROOT_HALF_BITS) >> 52
    m = _from_bits(_bits(x) - (k << 52))
    ratio = (m - 1.0) / (m + 1.0)
    return float(np.int32(k) * math.log(2) + ratio * _polynomial(_ATANH_SERIES, ratio * ratio))


def _elementwise(of_number: Callable[[float], float]) -> Any:
    """A function, for compiled code only, of one number or of each in a contiguous array."""
    inlined(of_number)

    def function(x: Any) -> Any:
        raise NotImplementedError("only compiled code can call this")

    def of_array(x: Any) -> Any:
        result = np.empty(x.shape)
        source, target = x.reshape(-1), result.reshape(-1)
        for place in range(source.size):
            target[place] = of_number(source[place])
        return result

    @overload(function, strict=False, jit_options={"forceinline": True, **STRICT})  # type: ignore[untyped-decorator]
    def choose(x: Any) -> Any:
        return of_array if isinstance(x, types.Array) else of_number

    return function


exp, log = _elementwise(_exp), _elementwise(_log)


@inlined
def maximum(first: float, second: float) -> float:
    return first if first > second else second


@inlined
def max(values: Any, axis: int) -> Any:
    """Like the two below, this works down the classes: `axis` is always 0."""
    top = values[0].copy()
    for row in range(1, len(values)):
        for place in range(len(top)):
            top[place] = maximum(top[place], values[row, place])
    return top


@inlined
def sum(values: Any, axis: int) -> Any:
    total = values[0].copy()
    for row in range(1, len(values)):
        for place in range(len(total)):
            total[place] += values[row, place]
    return total


@inlined
def take_along_axis(values: Any, rows: Any, axis: int) -> Any:
    taken = np.empty(rows.shape)
    for place in range(rows.shape[1]):
        taken[0, place] = values[rows[0, place], place]
    return taken
