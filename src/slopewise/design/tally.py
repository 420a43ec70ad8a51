"""A column's values with their weights. Condensed, the tallies of a table's parts add up to the whole's."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from slopewise.linalg import Array
from slopewise.table.base import Column
from slopewise.table.distinct import distinct
from slopewise.table.parts.shards import join_columns


@dataclass(frozen=True)
class Tally:
    column: Column
    weights: Array | None = None
    # How many rows each value stands for, if it is condensed.
    repeats: Array | None = None
    # Past this many different numbers, only the least, the greatest and a fraction are kept.
    most: int | None = None

    @property
    def n_rows(self) -> int:
        return len(self.column.values) if self.repeats is None else int(self.repeats.sum())

    def condensed(self) -> Tally:
        values, codes = distinct(self.column.values)
        weights, repeats = (
            np.bincount(codes, part, len(values)).astype(np.float64) for part in (self.weights, self.repeats)
        )
        values, weights, repeats = (part[repeats > 0] for part in (values, weights, repeats))
        if self.most is not None and len(values) > self.most:
            kept = np.unique([*range(self.most), np.argmax(values != np.rint(values)), len(values) - 1])
            repeats[0] += repeats.sum() - repeats[kept].sum()
            values, weights, repeats = values[kept], weights[kept], repeats[kept]
        return Tally(replace(self.column, values=values), weights, repeats, self.most)

    def __add__(self, other: Tally) -> Tally:
        weights, repeats = np.hstack([np.array([part.weights, part.repeats]) for part in (self, other)])
        return Tally(join_columns([self.column, other.column]), weights, repeats, self.most).condensed()
