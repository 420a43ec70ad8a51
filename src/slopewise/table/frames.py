"""pandas, polars and Arrow tables. Neither pandas nor pyarrow is needed but for its own tables."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.arrays import plain_value
from slopewise.table.base import CellType, Column, Label
from slopewise.table.extensions import unwrapped
from slopewise.table.names import quoted
from slopewise.table.series import Categories, SeriesTable, series_of
from slopewise.table.spelling.rules import DEFAULT_RULES, Rules

# Kinds of dtype: numbers, booleans, times and durations.
_NOT_OBJECTS = "iufcbMm"
# What polars lacks: offsets from UTC other than whole hours from -12:00 to +14:00, and longer decimals.
ODD_OFFSET = r"(?!(?:.0\d|.1[0-2]|\+1[34]):?00)[-+]\d[:\d]{1,4}"
MOST_DIGITS = 38


def from_frame(frame: Any, rules: Rules = DEFAULT_RULES) -> SeriesTable:
    """Wrap a pandas, polars or Arrow table, sharing its floats where it can."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(frame, pandas.DataFrame):
        return _PandasTable(frame, rules)
    if arrow and isinstance(frame, arrow.Table | arrow.RecordBatch):
        return _ArrowTable(arrow.table(frame), rules)
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    elif not isinstance(frame, pl.DataFrame):
        if not hasattr(frame, "__arrow_c_stream__"):
            raise InputError(f"Expected a pandas, polars or Arrow table, not {type(frame).__name__}.")
        frame = pl.DataFrame(frame)
    return SeriesTable(frame.columns, frame.height, rules, list(map(unwrapped, frame.get_columns())))


def _levels(given: list[object]) -> list[Label]:
    return [level if isinstance(level, Label) else str(level) for level in map(plain_value, given)]


def polars_readable(column: Any) -> Any:
    """An Arrow column in a type that polars has."""
    import pyarrow as pa

    if pa.types.is_run_end_encoded(column.type):
        from pyarrow import compute

        column = compute.run_end_decode(column)
    if pa.types.is_timestamp(kind := column.type) and re.match(ODD_OFFSET, kind.tz or ""):
        return column.cast(pa.timestamp(kind.unit, "UTC"))
    if not pa.types.is_decimal256(kind):
        return column
    try:
        return column.cast(pa.decimal128(MOST_DIGITS, min(kind.scale, MOST_DIGITS)))
    except pa.ArrowInvalid:
        return column.cast(pa.string()).cast(pa.float64())


def _arrow_series(name: str, column: Any) -> pl.Series:
    try:
        return unwrapped(pl.Series(polars_readable(column)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, NotImplementedError):
        raise InputError(
            f"Column {quoted(name)} has the Arrow type {quoted(str(column.type))}, which cannot be read; "
            "cast it, or leave it out with --drop."
        ) from None


def _arrow_categories(name: str, column: Any) -> Categories | None:
    """Keeps the order of a categorical, which polars would lose."""
    if not hasattr(column.type, "ordered"):
        return None
    joined = column.unify_dictionaries().combine_chunks()
    codes = joined.indices.cast("int32").fill_null(-1).to_numpy()
    return codes, _levels(_arrow_series(name, joined.dictionary).to_list()), column.type.ordered


def _is_arrow_backed(source: Any) -> bool:
    return hasattr(source.dtype, "pyarrow_dtype")


def _factorized(source: Any) -> tuple[pl.Series, NDArray[Any]]:
    """The different values in a pandas column of objects, and each row's place among them."""
    try:
        codes, distinct = source.factorize()
    except (TypeError, NotImplementedError):  # Lists and dictionaries cannot be hashed.
        return pl.Series([[]]), np.zeros(len(source), np.intp)
    cells, places = [*map(plain_value, distinct.tolist()), None], np.where(codes < 0, len(distinct), codes)
    types = set(map(type, cells)) - {type(None)}
    if types and all(issubclass(kind, timedelta) for kind in types):
        return pl.Series(cells, dtype=pl.Duration("us")), places
    if {bool} < types <= {bool, int, float}:
        cells = [int(cell) if type(cell) is bool else cell for cell in cells]
    return series_of(cells), places


class _PandasTable(SeriesTable):
    """Converts a column only when it is asked for."""

    def __init__(self, frame: Any, rules: Rules) -> None:
        # A model reads its table again for plots, by when the caller may have sorted or rescaled the frame.
        self._frame = frame.copy(deep=False)
        self._labels = frame.columns.tolist()
        super().__init__([str(label) for label in self._labels], len(frame), rules)
        self._by_label = frame.columns.is_unique and all(isinstance(label, str) for label in self._labels)

    def _source(self, name: str) -> Any:
        position = self._positions[name]
        # Looking up a label takes half the time of iloc.
        return self._frame[self._labels[position]] if self._by_label else self._frame.iloc[:, position]

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        source = self._source(name)
        numeric = isinstance(source.dtype, np.dtype) and source.dtype.kind in "iuf"
        if numeric and not as_category and (stored is None or stored.kind == "number"):
            values = source.to_numpy(np.float32 if source.dtype.type is np.float32 else np.float64)
            return self._finished(Column(name, stored or CellType("number"), values), stored)
        return super().column(name, stored, as_category=as_category)

    def _typed(self, name: str, stored: CellType | None, as_category: bool) -> Column:
        source = self._source(name)
        if source.dtype.kind in _NOT_OBJECTS or _is_arrow_backed(source):
            return super()._typed(name, stored, as_category)
        distinct, places = _factorized(source)
        quick = self._quickly(name, distinct.gather(places), stored, as_category)
        return quick or self._from_text(name, distinct, stored, as_category, places)

    def _categories(self, name: str) -> Categories | None:
        source = self._source(name)
        if _is_arrow_backed(source):
            return _arrow_categories(name, source.array.__arrow_array__())
        if source.dtype.name != "category":
            return None
        return source.array.codes, _levels(source.array.categories.tolist()), source.array.ordered

    def series(self, name: str) -> pl.Series:
        source = self._source(name)
        if _is_arrow_backed(source):
            return _arrow_series(name, source.array.__arrow_array__())
        kind = source.dtype.kind
        if kind not in _NOT_OBJECTS:
            distinct, places = _factorized(source)
            return distinct.gather(places)
        if kind == "c":
            raise InputError(f"Column {name!r} holds complex numbers; keep its real part or leave it out.")
        if kind in "iufb":
            # Nullable types name the NumPy type that they wrap.
            plain = getattr(source.dtype, "numpy_dtype", None) or getattr(
                source.dtype, "subtype", source.dtype
            )
            values = pl.Series(source.to_numpy(plain, na_value=plain.type(0)))
            return values.scatter(np.flatnonzero(source.isna()), None)
        return pl.Series(source.to_numpy(f"{kind}8[us]"))


class _ArrowTable(SeriesTable):
    def __init__(self, table: Any, rules: Rules) -> None:
        super().__init__(table.column_names, table.num_rows, rules)
        self._table = table

    def _categories(self, name: str) -> Categories | None:
        return _arrow_categories(name, self._table.column(self._positions[name]))

    def series(self, name: str) -> pl.Series:
        return _arrow_series(name, self._table.column(self._positions[name]))


class ColumnsTable(SeriesTable):
    """Columns given one by one: each a series, or a table of one column."""

    def __init__(
        self, labels: Sequence[str], sources: Sequence[pl.Series | SeriesTable], rules: Rules
    ) -> None:
        lengths = {len(source) if isinstance(source, pl.Series) else source.n_rows for source in sources}
        if len(lengths) > 1:
            raise InputError("The columns differ in length; give each the same number of values.")
        super().__init__(labels, max(lengths, default=0), rules)
        self._sources = dict(zip(self.names, sources, strict=True))

    def _categories(self, name: str) -> Categories | None:
        source = self._sources[name]
        return (
            super()._categories(name)
            if isinstance(source, pl.Series)
            else source._categories(source.names[0])
        )

    def series(self, name: str) -> pl.Series:
        source = self._sources[name]
        return source if isinstance(source, pl.Series) else source.series(source.names[0])
