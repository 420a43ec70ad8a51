"""The closed list of transforms. An expression is data, so neither a formula nor a file can run code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from slopewise.linalg import Array

# Each NumPy ufunc knows how many arguments it takes.
FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.absolute,
    "sin": np.sin,
    "cos": np.cos,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    **_COMPARISONS,
}
_OPERATIONS = FUNCTIONS | OPERATORS


class Call(msgspec.Struct, frozen=True):
    operation: str
    arguments: list[str | float | Call]

    def __post_init__(self) -> None:
        if self.operation not in _OPERATIONS or len(self.arguments) != _OPERATIONS[self.operation].nin:
            raise ValueError(f"no transform {self.operation!r} takes {len(self.arguments)} arguments")


# Text names a column.
Expression = str | float | Call


def is_comparison(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.operation in _COMPARISONS


def columns_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from columns_in(argument)


def evaluate(expression: Expression, column: Callable[[str], Array]) -> Any:
    """Where a transform has no value, the result is not finite."""
    if isinstance(expression, str):
        return column(expression)
    if not isinstance(expression, Call):
        return np.float64(expression)
    arguments = [evaluate(argument, column) for argument in expression.arguments]
    with np.errstate(all="ignore"):
        # A column of single precision holds 0.1 as 0.10000000149, which must not pass for more than 0.1.
        is_single = is_comparison(expression) and any(part.dtype == np.float32 for part in arguments)
        arguments = [part.astype(np.float32 if is_single else np.float64) for part in arguments]
        result = _OPERATIONS[expression.operation](*arguments)
    # A comparison would turn NaN into false.
    for argument in arguments:
        result = np.where(np.isnan(argument), np.nan, result)
    return result
