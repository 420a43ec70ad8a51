"""A column of text reduced to its distinct cells, so that each spelling is examined once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.forks import require_polars
from slopewise.table.names import quoted

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


def factorize(series: pl.Series) -> tuple[NDArray[np.int32], pl.Series]:
    """Codes into the sorted distinct strings of a series, with -1 for null."""
    require_polars()
    distinct = series.unique().drop_nulls().sort()
    codes = series.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
    return codes.to_numpy(), distinct


def matching(text: pl.Series, pattern: str) -> Mask:
    """Which strings contain the pattern."""
    return text.str.contains(pattern).fill_null(False).to_numpy()


@dataclass
class Cells:
    """Row i holds `text[codes[i]]`, or nothing where its code is -1."""

    name: str
    text: pl.Series
    codes: NDArray[np.int32]
    place: Callable[[int], str]
    # What the summary should say about how the cells were read.
    remarks: list[str] = field(default_factory=list)
    # What must be compared across the parts of a table; see `Table.clues`.
    clues: set[str] = field(default_factory=set)

    def only(self, kept: Mask) -> Cells:
        """The same column with all other cells missing."""
        if kept.all():
            return self
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
        return replace(self, text=self.text.filter(kept), codes=renumbered[self.codes])

    def spread(self, values: Floats) -> Floats:
        """A value for each row, from a value for each distinct cell."""
        return np.append(values, np.nan)[self.codes]

    def rows(self, chosen: Mask) -> int:
        """How many rows hold one of the chosen cells."""
        return int(np.count_nonzero(np.append(chosen, False)[self.codes]))

    def example(self, chosen: Mask) -> str:
        """The first row that holds one of the chosen cells."""
        row = int(np.argmax(np.append(chosen, False)[self.codes]))
        cell = quoted(self.text[int(self.codes[row])])
        return f"{quoted(self.name)} has {cell} on {self.place(row)}"

    def fault(self, chosen: Mask, problem: str) -> InputError:
        return InputError(f"Column {self.example(chosen)}, {problem}.")
