"""Rows that are all in memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from slopewise import progress
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import Engine, Result, add
from slopewise.engines.threads import available_threads, merged, single_threaded_blas
from slopewise.linalg import Array

# The most values of which a solver makes a copy to go faster.
MOST_COPIED = 25_000_000


class MemoryEngine(Engine):
    def __init__(self, rows: Block, threads: int | None = None, n_scores: int = 1) -> None:
        self.rows = rows
        self.blocks = rows.split(n_scores=n_scores)
        self.n_rows, self.width, self.n_stored = rows.x.n_rows, rows.x.width, rows.x.n_stored
        self.threads = threads or available_threads()
        self.passes, self.is_compiled = 0, rows.x.compiled

    @classmethod
    def gathering(cls, source: Engine, n_scores: int = 1) -> MemoryEngine:
        """A copy of another's rows. It takes twice its room while the blocks are joined."""
        return cls(Block.stack(source.sum(lambda block: [block])), source.threads, n_scores)

    def sum(
        self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result] = add
    ) -> Result:
        self.passes += 1
        if len(self.blocks) == 1:
            return function(self.blocks[0])
        progress.report(f"pass {self.passes} over {self.n_rows:,} rows")
        return merged(function, self.blocks, merge, self.threads)


def map_rows(
    function: Callable[[Block], list[Array]],
    x: Matrix,
    offset: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Join what `function` gives for each block of rows that have no target."""
    rows = Block(x, np.empty(x.n_rows, np.bool_), offset=offset)
    if x.n_rows == 1 and x.width <= 1000:
        # Holding BLAS to one thread would take longer than the row does.
        return np.concatenate(function(rows), axis=-1)
    with single_threaded_blas():
        return np.concatenate(MemoryEngine(rows, threads).sum(function), axis=-1)
