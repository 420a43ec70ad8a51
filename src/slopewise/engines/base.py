"""The seam between the solvers and the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from slopewise.design.block import Block

Result = TypeVar("Result")


def add(first: Any, second: Any) -> Any:
    """Merge two results: tuples part by part, lists by joining, and all else by `+`."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return None if first is None else first + second


class Engine(ABC):
    n_rows: int
    # The design's columns, with the column of ones.
    width: int
    # The values stored, which is what one pass costs.
    n_stored: int
    threads: int
    # The most that a sample of the rows may take, in bytes.
    room: float = float("inf")
    is_on_device = False
    is_compiled = False

    @abstractmethod
    def sum(
        self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result] = add
    ) -> Result:
        """One pass: apply `function` to every block and merge the results in the blocks' order."""

    def sum_on_device(self, function: Callable[[Block], Result]) -> Result:
        """`sum`, on a GPU if the engine has one, so `function` must keep to what a `DeviceBlock` offers."""
        return self.sum(function)
