"""The parts of a table that is not in this process's memory, and the engine that sums over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from slopewise import progress
from slopewise.design.block import Block
from slopewise.engines.base import Engine, Result, add
from slopewise.engines.spill import Spill
from slopewise.engines.threads import in_order
from slopewise.table.parts.pieces import File

_LEAST_COMPILED_VALUES = 20_000_000

Merge = Callable[[Any, Any], Any]


def merging_some(merge: Merge, first: Any, second: Any) -> Any:
    """Merge results of which either may be None, as that of a part with no rows is."""
    return second if first is None else first if second is None else merge(first, second)


def unless_empty(function: Callable[..., Any], part: Any, *extras: Any) -> Any:
    return None if part is None else function(part, *extras)


class Store(ABC):
    """An ordered list of parts. A part may be None, which no function is shown."""

    threads: int
    # The most that a sample of the rows may take in this process, in bytes.
    room: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def map(self, function: Callable[..., Any], *extras: Sequence[Any]) -> Store:
        """A store of each part's result, kept where the parts are. Each of `extras` has an item a part."""

    @abstractmethod
    def sum(self, function: Callable[..., Any], *extras: Sequence[Any], merge: Merge = add) -> Any:
        """The results, merged in order."""

    @abstractmethod
    def each(self, function: Callable[[Any], Result]) -> Iterator[Result | None]:
        """The results one at a time."""

    def at_hand(self) -> list[Any] | None:
        """The parts, if they are all in this process's memory."""
        return None


@dataclass(frozen=True)
class LocalStore(Store):
    # The parts or, once `spilled`, their places in the spill.
    parts: Sequence[Any]
    files: Sequence[File]
    threads: int
    room: int
    # Where results are kept. With none they stay in memory.
    spill: Spill | None = None
    spilled: bool = False

    def __len__(self) -> int:
        return len(self.parts)

    def map(self, function: Callable[..., Any], *extras: Sequence[Any]) -> Store:
        spill = self.spill

        def kept(*arguments: Any) -> Any:
            result = function(*arguments)
            return result if spill is None or result is None else spill.save(result)

        return replace(self, parts=list(self._results(kept, extras)), spilled=spill is not None)

    def sum(self, function: Callable[..., Any], *extras: Sequence[Any], merge: Merge = add) -> Any:
        return reduce(partial(merging_some, merge), self._results(function, extras))

    def each(self, function: Callable[[Any], Result]) -> Iterator[Result | None]:
        return replace(self, threads=1)._results(function, ())

    def at_hand(self) -> list[Any] | None:
        return None if self.spill else [part for part in self.parts if part is not None]

    def _results(self, function: Callable[..., Any], extras: Sequence[Sequence[Any]]) -> Iterator[Any]:
        def result(index: int) -> Any:
            part = self.parts[index]
            if self.spill is not None and self.spilled and part is not None:
                part = self.spill.load(part)
            return unless_empty(function, part, *(extra[index] for extra in extras))

        values = in_order(result, range(len(self)), self.threads)
        try:
            for done, value in enumerate(values, 1):
                if not self.spilled:
                    progress.report(f"reading part {done:,} of {len(self):,}")
                yield value
        finally:
            # After an error or Ctrl-C, the parts that are queued must not be worked through.
            if isinstance(values, Generator):
                values.close()
        for file in self.files:
            file.check()


class StoreEngine(Engine):
    """Each part is a block of rows."""

    def __init__(self, store: Store) -> None:
        self.store, self.threads, self.room, self.passes = store, store.threads, store.room, 0
        sizes = store.sum(lambda block: [(block.x.n_rows, block.x.n_stored, block.x.width)]) or []
        self.n_rows, self.n_stored = (sum(size[place] for size in sizes) for place in (0, 1))
        self.width = sizes[0][2] if sizes else 0
        # As for one array, the whole table's size decides whether the compiler is worth loading.
        self.is_compiled = self.n_stored >= _LEAST_COMPILED_VALUES

    def sum(
        self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result] = add
    ) -> Result:
        self.passes += 1
        progress.report(f"pass {self.passes} over {self.n_rows:,} rows")
        result: Result = self.store.sum(partial(_over_blocks, function, merge, self.is_compiled), merge=merge)
        return result

    def __getstate__(self) -> dict[str, Any]:
        # A function sent to a worker may belong to an objective, whose rows must not travel with it.
        return {**vars(self), "store": None}


def _over_blocks(function: Callable[[Block], Result], merge: Merge, compiled: bool, part: Block) -> Result:
    if compiled:
        part = part.with_x(part.x.with_compiled_passes())
    return reduce(merge, map(function, part.split()))
