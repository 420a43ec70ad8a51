"""The table behind every file and frame: polars series, typed when asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.base import CellType, Column, Label, Table, beyond_floats
from slopewise.table.forks import require_polars
from slopewise.table.names import check_width, is_index_name, quoted, unique_names
from slopewise.table.spelling.cells import Cells, factorize
from slopewise.table.spelling.dates import (
    could_be_months,
    days_of_digits,
    placeholder_in,
    quick_dates,
    without_marked_days,
)
from slopewise.table.spelling.kinds import category_column, quick_text, tidied, type_cells
from slopewise.table.spelling.numerals import quick_numbers
from slopewise.table.spelling.rules import CODES, Rules

# A categorical's codes (-1 where missing), its levels, and whether they are ordered.
Categories = tuple[NDArray[Any], Sequence[Label], bool]

_TICKS_PER_DAY = {"d": 1, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def series_of(objects: Sequence[object]) -> pl.Series:
    """Python objects, None where missing, as numbers or booleans if they all are, and otherwise as text."""
    types = set(map(type, objects)) - {type(None)}
    if types == {bool}:
        return pl.Series(objects, dtype=pl.Boolean)
    if types <= {int, float} and not any(type(x) is int and abs(x) >= 2**53 for x in objects):
        return pl.Series(objects, dtype=pl.Int64 if types == {int} else pl.Float64)
    return pl.Series([None if x is None else str(x) for x in objects], dtype=pl.String)


def nested_cells(name: str) -> InputError:
    return InputError(f"Column {quoted(name)} holds lists, records or bytes; leave it out with --drop.")


def in_days(series: pl.Series) -> pl.Series:
    """Durations, or dates and times counted from 1970."""
    per_day = _TICKS_PER_DAY[getattr(series.dtype, "time_unit", "d")]
    return pl.Series(
        series.name, series.to_physical().cast(pl.Float64).to_numpy() / per_day, nan_to_null=True
    )


def as_text(series: pl.Series) -> pl.Series:
    """Values as a person would write them: 2, not 2.0."""
    series = in_days(series) if series.dtype == pl.Duration else series
    if series.dtype.is_float():
        return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        return pl.Series(series.name, [None if x is None else str(x) for x in series.to_list()], pl.String)
    return series.cast(pl.String)


class SeriesTable(Table):
    """Columns held as polars series. Subclasses may fetch them on demand."""

    # Whether the source has no types, so that a column of strings may stand for numbers.
    is_text = False

    def __init__(
        self, labels: Sequence[str], n_rows: int, rules: Rules, held: Sequence[pl.Series] = ()
    ) -> None:
        check_width(len(labels))
        self.names = unique_names(labels)
        self.n_rows = n_rows
        self.rules, self.shown = rules, None if rules.separator is None else rules.shown
        self.index_names = tuple(
            name
            for position, (name, label) in enumerate(zip(self.names, labels, strict=True))
            if is_index_name(label) and (label or position == 0)
        )
        self._positions = {name: position for position, name in enumerate(self.names)}
        # A Series' methods would take a name such as ^a$ for a pattern.
        self._held = [series.alias(str(place)) for place, series in enumerate(held)]
        self._remarks: list[str] = []
        self._clues: dict[str, frozenset[str]] = {}
        self.repeats: dict[str, list[str]] = {}
        for name, label in zip(self.names, labels, strict=True):
            if label and name != label:
                if not self.repeats:
                    self.remark(f"repeated column names numbered, as in {quoted(name)}")
                self.repeats.setdefault(label, []).append(name)

    def remark(self, *remarks: str) -> None:
        """Add to the line that says how the table was read."""
        self._remarks += [remark for remark in dict.fromkeys(remarks) if remark not in self._remarks]
        self.note = "; ".join(self._remarks) or None

    def clues(self, name: str) -> frozenset[str]:
        return self._clues.get(name, frozenset())

    def series(self, name: str) -> pl.Series:
        """A column in the source's own type."""
        return self._held[self._positions[name]]

    def written(self, names: Sequence[str]) -> list[pl.Series]:
        """Columns exactly as the source has them."""
        return [self.series(name) for name in names]

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        if (stored is None or stored.kind == "text") and (found := self._categories(name)):
            codes, levels, ordered = found
            if len(levels) and all(str(level).isdigit() for level in levels):
                self._clues[name] = frozenset([CODES])
            return category_column(name, codes, levels, ordered=ordered, na=self.rules.marked_levels)
        return self._typed(name, stored, as_category)

    def _categories(self, name: str) -> Categories | None:
        series = self.series(name)
        if not isinstance(series.dtype, pl.Enum | pl.Categorical):
            return None
        require_polars()
        ordered = isinstance(series.dtype, pl.Enum)
        if not ordered:
            series = series.cast(pl.Enum(series.unique().drop_nulls().cast(pl.String)))
        assert isinstance(series.dtype, pl.Enum)
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return codes, series.dtype.categories.to_list(), ordered

    def _typed(self, name: str, stored: CellType | None, as_category: bool) -> Column:
        quick = self._quickly(name, self.series(name), stored, as_category)
        return quick or self._from_text(name, self.written([name])[0], stored, as_category)

    def _quickly(
        self, name: str, series: pl.Series, stored: CellType | None, as_category: bool
    ) -> Column | None:
        """None if the cells need a closer look."""
        kind = stored.kind if stored else None
        if series.dtype == pl.String:
            if stored and kind == "text":
                return quick_text(name, series, self.rules, stored)
            require_polars()
            if kind in (None, "date") and not self.rules.na:
                series = series if (times := quick_dates(series)) is None else times
        dtype = series.dtype
        if dtype.is_nested() or dtype == pl.Binary:
            raise nested_cells(name)
        if dtype in (pl.Date, pl.Datetime) and kind in (None, "date"):
            days = in_days(series).to_numpy()
            return self._finished(Column(name, stored or self.rules.for_dates(), days), stored)
        if dtype == pl.Boolean and kind in (None, "boolean", "number"):
            return Column(name, stored or CellType("boolean"), series.cast(pl.Float64).to_numpy())
        if kind in (None, "number") and (found := self._numbers(series, stored)):
            values, decimal = found
            if not (as_category and stored is None and beyond_floats(values)):
                return self._finished(Column(name, stored or CellType("number", decimal), values), stored)
        return None

    def _numbers(self, series: pl.Series, stored: CellType | None) -> tuple[NDArray[Any], str | None] | None:
        dtype = series.dtype
        if dtype == pl.String:
            return quick_numbers(series, self.rules, stored)
        if isinstance(dtype, pl.Duration):
            return in_days(series).to_numpy(), None
        if dtype.is_numeric() or dtype == pl.Null:
            return (series if dtype in (pl.Float32, pl.Float64) else series.cast(pl.Float64)).to_numpy(), None
        return None

    def _from_text(
        self,
        name: str,
        written: pl.Series,
        stored: CellType | None,
        as_category: bool,
        places: NDArray[Any] | None = None,
    ) -> Column:
        """With `places`, row i holds `written[places[i]]`."""
        codes, distinct = factorize(as_text(written))
        codes = codes if places is None else codes.take(places)
        cells = Cells(name, tidied(distinct), codes, self.place)
        # Numbers that we spelled ourselves owe nothing to the user's decimal mark.
        rules = replace(self.rules, decimal=".") if written.dtype.is_numeric() else self.rules
        column = type_cells(cells, rules, stored, as_category)
        self.remark(*cells.remarks)
        self._clues[name] = frozenset(cells.clues)
        return self._finished(column, stored)

    def _finished(self, column: Column, stored: CellType | None) -> Column:
        """Take out the user's markers, and mention what else numbers could have meant."""
        if column.type.kind == "date":
            dates = without_marked_days(column.values, self.rules.na, self.rules.for_dates(column.type))
            if empty := placeholder_in(dates):
                self.remark(f"{empty} in {quoted(column.name)} as a date (--na {empty} makes it missing)")
            return replace(column, values=dates)
        if column.type.kind != "number":
            return column
        if column.type.decimal == "," and self.rules.shown != ".":
            self.remark("decimal commas")
        if self.rules.na:
            column = replace(column, values=self.rules.without_markers(column.values))
        if stored and stored.percent and len(beyond := np.flatnonzero(np.abs(column.values) > 1)):
            row = int(beyond[0])
            if "%" not in (cell := as_text(self.written([column.name])[0][row : row + 1])[0]):
                raise InputError(
                    f"Column {quoted(column.name)} has {quoted(cell)} on {self.place(row)}, but the model "
                    "was fitted on percentages; write 45% as 45% or 0.45."
                )
        if stored is None and (days := days_of_digits(column.values)) is not None:
            if self.rules.dates == "ymd":
                return self._finished(Column(column.name, self.rules.for_dates(), days), stored)
            self.remark(f"{quoted(column.name)} as numbers (--dates ymd reads it as dates)")
        elif stored is None and could_be_months(column.values):
            self.remark(f"{quoted(column.name)} as numbers (for months, write 07.2023 as 07/2023)")
        return column


class KeyedTable(SeriesTable):
    """A table after some columns that are the same in every row. Its last column stays the usual target."""

    def __init__(self, table: SeriesTable, keys: Mapping[str, str | None]) -> None:
        keys = {name: value for name, value in keys.items() if name not in table.names}
        held = [pl.repeat(value, table.n_rows, dtype=pl.String, eager=True) for value in keys.values()]
        super().__init__([*keys, *table.names], table.n_rows, table.rules, held)
        self._table, self._keys = table, keys
        self.named, self.index_names, self.is_text = table.named, table.index_names, table.is_text
        self.doubts, self.repeats = table.doubts, table.repeats
        self.remark(*table._remarks)

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        if name in self._keys:
            return super().column(name, stored, as_category=as_category)
        column = self._table.column(name, stored, as_category=as_category)
        self.remark(*self._table._remarks)
        self._clues[name] = self._table.clues(name)
        return column

    def written(self, names: Sequence[str]) -> list[pl.Series]:
        own = iter(self._table.written([name for name in names if name not in self._keys]))
        return [self.series(name) if name in self._keys else next(own) for name in names]

    def place(self, row: int) -> str:
        return self._table.place(row)
