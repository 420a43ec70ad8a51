"""A block of rows: all that a pass over the data sees at one time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.design.matrix import Matrix, Rows
from slopewise.linalg import Array
from slopewise.losses import Loss

# Below this many values in a pass, handing half of it to another thread costs more than it saves.
_LEAST_SHARED_WORK = 600_000
_CACHED_VALUES = 100_000


@dataclass(slots=True)
class Block:
    x: Matrix
    y: Array
    # What the fit weighs rows by: the given weights times the class weights. None means all ones.
    weights: Array | None = None
    given_weights: Array | None = None
    # Added to the scores, and in their shape.
    offset: Array | None = None
    # The block's place among all rows, which seeds whatever is drawn from it.
    first_row: int = 0

    def scores(self, coef: Array) -> Array:
        scores = self.x.times(coef)
        if self.offset is not None:
            scores += self.offset
        return scores

    def sweep(self, loss: Loss, coef: Array, *wanted: str) -> tuple[float, Array, Array, Array]:
        return self.x.sweep(loss, self.y, self.weights, self.offset, coef, wanted)

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def total(self, values: Array) -> float:
        """The weighted sum of one value a row."""
        return float(values.sum() if self.weights is None else values @ self.weights)

    def with_x(self, x: Matrix) -> Block:
        if x is self.x:
            return self
        return type(self)(x, self.y, self.weights, self.given_weights, self.offset, self.first_row)

    def take(self, rows: Rows, first_row: int = 0) -> Block:
        y, weights, given, offset = (None if part is None else part[..., rows] for part in self._parts())
        assert y is not None
        return Block(self.x.take(rows), y, weights, given, offset, first_row)

    def split(self, n_rows: int | None = None, n_scores: int = 1) -> list[Block]:
        """Views of consecutive rows. Their size follows from the data's shape alone, never the machine."""
        n_rows = n_rows or _rows_per_block(self.x, n_scores)
        if self.x.n_rows <= n_rows:
            return [self]
        starts = range(0, self.x.n_rows, n_rows)
        return [self.take(slice(start, start + n_rows), self.first_row + start) for start in starts]

    def in_cache(self) -> list[Block]:
        """Pieces so small that copies of their dense columns stay in cache."""
        return self.split(max(_CACHED_VALUES // max(self.x.dense.shape[1], 1), 64))

    @staticmethod
    def stack(blocks: Sequence[Block]) -> Block:
        y, weights, given, offset = (
            None if parts[0] is None else np.concatenate(parts, axis=-1)
            for parts in zip(*(block._parts() for block in blocks), strict=True)
        )
        assert y is not None
        return Block(Matrix.stack([block.x for block in blocks]), y, weights, given, offset)

    def _parts(self) -> tuple[Array | None, ...]:
        return self.y, self.weights, self.given_weights, self.offset


def _rows_per_block(x: Matrix, n_scores: int) -> int:
    """Enough rows to hide Python's cost per call, few enough to be read again from cache."""
    per_row = max(x.n_stored // max(x.n_rows, 1), 1)
    # A compiled pass keeps its own few rows in cache, so its blocks can be larger.
    room = 2 if x.compiled else 1
    # A wide block needs more rows than that, or merging its X'WX would cost more than computing it.
    most = max(room * 800_000 // per_row, min(4096, 4_000_000 // per_row), 16)
    most = min(most, max(room**2 * 100_000 // n_scores, 4 * x.width, 1024))
    # And a sparse one needs many values for each column, or merging its X'r would.
    most = max(min(most, room * 32_768), min(32 * x.width // per_row, 65_536))
    n_blocks = -(-x.n_rows // most)
    if n_blocks > 1 or x.n_rows * (per_row + 10 * n_scores) > _LEAST_SHARED_WORK:
        n_blocks += n_blocks % 2
    return max(-(-x.n_rows // max(n_blocks, 1)), 1)
