"""What every source of rows offers: named columns, typed on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.distinct import distinct

Label = str | int | float | bool
# The decimal mark of a column whose files disagree, so that only its own cells can settle one.
BOTH_MARKS = ".,"


class Doubt(NamedTuple):
    """Lines that were left out, though they could be rows."""

    remark: str
    # A line taken for column names, the one kind that an option settles.
    is_header: bool = False


@dataclass(frozen=True)
class CellType:
    """How a column's cells were read. A model stores it, so that new rows are read the same way."""

    kind: Literal["number", "boolean", "date", "text"]
    # Of numbers written with a decimal comma or with thousands separators: it settles a later 1.234 or 1,234.
    decimal: str | None = None
    # Of dates such as 01/02/2024: "dmy", "mdy" or "ymd".
    date_order: str | None = None
    # That order was not the user's, so it says nothing of 01.02.2024.
    order_is_inferred: bool = False
    # Of dates such as 5 Mar 55: the first of the hundred years that two digits stand for.
    first_year: int | None = None
    # Of text in which NA is a place (Namibia, North America) and not a gap.
    na_is_level: bool = False
    # Of numbers written as percentages, none beyond 100%: a later bare 45 could be 45% or 4500%.
    percent: bool = False
    # Of numbers that a program would not write so, such as $12, (12) or 45%. It changes no value.
    formatted: bool = field(default=False, compare=False)
    # The sign that amounts were written with, which those of new rows must not contradict.
    currency: str | None = field(default=None, compare=False)

    def marks_as_levels(self) -> frozenset[str]:
        """The usual marks of a missing value that are levels of this text."""
        return frozenset(["NA"] * self.na_is_level)


@dataclass(frozen=True)
class TextWithMarks(CellType):
    """For new rows, where a model has learned such a level as N/A from a categorical."""

    marks: frozenset[str] = frozenset()

    def marks_as_levels(self) -> frozenset[str]:
        return self.marks


@dataclass(frozen=True)
class Column:
    """One typed column.

    Numbers, booleans (0 and 1) and dates (days since 1970-01-01) are floats with NaN where missing.
    Text is int32 codes into `levels`, with -1 where missing. Every level occurs, and levels are sorted
    unless the source is an ordered categorical.
    """

    name: str
    type: CellType
    values: NDArray[Any]
    levels: tuple[Label, ...] = ()
    # Of an ordered categorical: all of its levels, even those that only other parts of the table use.
    order: tuple[Label, ...] = ()

    @cached_property
    def is_complete(self) -> bool:
        """Whether no value is missing or infinite."""
        return bool((self.values >= 0 if self.type.kind == "text" else np.isfinite(self.values)).all())

    def mark_complete(self) -> None:
        """Spare `is_complete` its sweep, where the reader knows the answer."""
        vars(self)["is_complete"] = True

    @cached_property
    def coded(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Of numbers: the different values, rising, and each row's place among them, -1 where missing."""
        if self.is_complete:
            return distinct(self.values)
        present, codes = ~np.isnan(self.values), np.full(len(self.values), -1)
        values, codes[present] = distinct(self.values[present])
        return values, codes


def beyond_floats(values: NDArray[Any]) -> bool:
    """Whether two whole numbers as large as these could have become the same float."""
    return bool((np.abs(values[np.isfinite(values)]) >= 2**53).any())


class Table(ABC):
    """Rows from a file, frame or array. A column that nobody asks for is never typed, so never at fault."""

    names: list[str]
    n_rows: int
    # False for arrays and for files without a header, whose columns are called x1, x2, ...
    named: bool = True
    # Columns that only number the rows, such as the unnamed index that pandas and R write.
    index_names: tuple[str, ...] = ()
    # For each name that the source repeats, what the later columns are called here.
    repeats: Mapping[str, Sequence[str]] = MappingProxyType({})
    # Of a file without a header: the empty columns at the end that were left out.
    n_trailing: int = 0
    # One line on anything unusual in how a file was read.
    note: str | None = None
    # Which of the file's several tables this is, where the user did not say.
    chosen: str | None = None
    # Their remarks are part of the note.
    doubts: tuple[Doubt, ...] = ()
    # The decimal mark that the first rows of a text file show.
    shown: str | None = None
    # The file that it was read from, which no output may replace.
    source: str | None = None
    # The target, where the format itself sets it apart from the columns.
    labels: NDArray[Any] | None = None

    @abstractmethod
    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        """Type a column by its own cells, or as a model `stored` it.

        With `as_category`, a mix of numbers and words is text instead of an error.
        """

    def clues(self, name: str) -> frozenset[str]:
        """Of a column once typed: its unit, or the few words that say what NA means in it."""
        return frozenset()

    def echo(self) -> Table:
        """The columns to repeat beside predictions."""
        return self

    @contextmanager
    def naming_the_choice(self) -> Iterator[None]:
        """A cover sheet fails in many ways, none of which shows that another sheet was meant."""
        try:
            yield
        except InputError as error:
            if self.chosen is None:
                raise
            raise InputError(f"{error} This is {self.chosen}.") from None

    def place(self, row: int) -> str:
        """Where a row, counted from 0, stands in its source: "row 5", or "line 7" of a text file."""
        return f"row {row + 1}"
