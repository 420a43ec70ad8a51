"""Some rows or columns of another engine, cut from each block as a pass reaches it."""

from __future__ import annotations

from collections.abc import Callable

from slopewise.design.block import Block
from slopewise.engines.base import Engine, Result, add


class View(Engine):
    def __init__(self, source: Engine, cut: Callable[[Block], Block], n_rows: int, width: int) -> None:
        self.source, self.cut = source, cut
        self.n_rows, self.width, self.threads = n_rows, width, source.threads
        self.n_stored = source.n_stored * n_rows * width // (source.n_rows * source.width)

    def sum(
        self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result] = add
    ) -> Result:
        def of_cut(block: Block) -> tuple[Result, ...]:
            block = self.cut(block)
            return (function(block),) if block.x.n_rows else ()

        def merge_any(first: tuple[Result, ...], second: tuple[Result, ...]) -> tuple[Result, ...]:
            return (merge(first[0], second[0]),) if first and second else first or second

        return self.source.sum(of_cut, merge_any)[0]


def rows_of(block: Block) -> slice:
    """Where a block lies among all rows."""
    return slice(block.first_row, block.first_row + block.x.n_rows)
