"""A whole CSV file, or text like it, as a table."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.table.base import CellType, Doubt
from slopewise.table.names import numbered_names
from slopewise.table.series import SeriesTable
from slopewise.table.spelling.rules import PADDING
from slopewise.table.text.decoding import Data
from slopewise.table.text.footer import NOTES_BELOW, end_of_rows
from slopewise.table.text.layout import Layout
from slopewise.table.text.parsing import REPEATS, Rows
from slopewise.table.text.totals import Totals, seems_totals, take

# Up to this size, parsing every column again as text costs less than doing so for a few, one at a time.
_FEW_CELLS = 5_000_000


def _is_empty(column: pl.Series) -> bool:
    return column.dtype == pl.String and not column.str.strip_chars(PADDING).str.len_bytes().sum()


def column_names(layout: Layout) -> list[str]:
    labels = layout.header or numbered_names(layout.width)
    # Some programs put every name in single quotes.
    if all(len(label) > 2 and label[0] == label[-1] == "'" for label in labels if label):
        labels = [label[1:-1] for label in labels]
    return [unicodedata.normalize("NFC", " ".join(label.split())) for label in labels]


def _fields_in_use(labels: list[str], rows: Rows, layout: Layout, expected: Sequence[str]) -> list[int]:
    """All but the empty ones that have no name or, with no header, that come last."""

    def is_empty(field: int) -> bool:
        return field not in layout.filled and _is_empty(rows.columns[field])

    fields = [i for i, label in enumerate(labels) if label or not is_empty(i)]
    if layout.header is None:
        while len(fields) > 1 and labels[fields[-1]] not in expected and is_empty(fields[-1]):
            fields.pop()
    return fields


class TextTable(SeriesTable):
    """Rows of text. `expected`, the columns that a model wants, is empty when fitting."""

    is_text = True

    def __init__(self, data: Data, layout: Layout, path: Path | None, expected: Sequence[str]) -> None:
        stop, footnotes, like_rows = end_of_rows(data, layout)
        # Predictions must line up with the rows they are for, even with those in which everything is missing.
        self._rows = rows = Rows(data, layout, stop, path, keep_empty=bool(expected))
        self._unit = "row" if layout.sheet else "line"
        self._text: dict[int, pl.Series] = {}
        summing = np.flatnonzero(np.isin(rows.lines, layout.summing)).tolist() if layout.summing else []
        self.totals = Totals.among(rows.columns, rows.after_gaps(), summing)
        self.has_footnotes = NOTES_BELOW in footnotes
        labels = column_names(layout)
        self._fields = _fields_in_use(labels, rows, layout, expected)
        super().__init__([labels[i] for i in self._fields], len(self.totals.kept), layout.rules)
        self.named = layout.header is not None
        self.n_trailing = 0 if self.named else layout.width - len(self._fields)
        # A row takes up memory only once it is written.
        self._floats = np.empty((sum(column.dtype != pl.String for column in rows.columns), self.n_rows))
        self._row_of: dict[str, int] = {}
        self.remark(*layout.remarks, *rows.remarks, *footnotes)
        skipped = [*{REPEATS}.intersection(rows.remarks), *(footnotes if like_rows else ())]
        if len(self._fields) < layout.width:
            self.remark("skipped empty columns")
        if totals := self.totals.skipped:
            lines = ", ".join(map(str, rows.lines[totals[:5]])) + ", ..." * (len(totals) > 5)
            skipped.append(f"skipped the totals on {self._unit}{'s' * (len(totals) > 1)} {lines}")
        self.doubts = (*layout.doubts, *map(Doubt, skipped))
        self.remark(*(doubt.remark for doubt in self.doubts))
        if doubtful := self.totals.doubtful:
            self.remark(f"kept totals that do not add up, as on {self._unit} {rows.lines[doubtful[0]]}")

    def place(self, row: int) -> str:
        return f"{self._unit} {self._rows.lines[self.totals.kept[row]]}"

    def may_be_totals(self, row: int) -> bool:
        """Whether a row could sum up more rows than this table holds."""
        return seems_totals([self._without_totals(column) for column in self._rows.columns], row)

    def _without_totals(self, column: pl.Series) -> pl.Series:
        return take(column, self.totals.kept)

    def series(self, name: str) -> pl.Series:
        return self._without_totals(self._rows.columns[self._fields[self._positions[name]]])

    def written(self, names: Sequence[str]) -> list[pl.Series]:
        fields = [self._fields[self._positions[name]] for name in names]
        if unread := [i for i in fields if i not in self._text]:
            floats = any(self._rows.columns[i].dtype != pl.String for i in unread)
            if floats and self.n_rows * len(self._fields) <= _FEW_CELLS:
                unread = self._fields
            self._text.update(zip(unread, self._rows.text(unread), strict=True))
        return [self._without_totals(self._text[i]) for i in fields]

    def _numbers(self, series: pl.Series, stored: CellType | None) -> tuple[NDArray[Any], str | None] | None:
        if series.dtype == pl.String:
            return super()._numbers(series, stored)
        # What was parsed as 1.234 may mean 1234 to a model that was fitted on the other decimal mark.
        if stored and self.rules.overturns(stored.decimal):
            return None
        return self._joined(series), "," if self.rules.comma_is_decimal else None

    def _joined(self, series: pl.Series) -> NDArray[Any]:
        """A column's chunks as the next row of one array, which a fit can then take whole as its matrix."""
        if series.name not in self._row_of:
            self._floats[len(self._row_of)] = series.to_numpy()
            self._row_of[series.name] = len(self._row_of)
        values: NDArray[Any] = self._floats[self._row_of[series.name]]
        values.flags.writeable = False
        return values
