"""pandas, polars and Arrow tables. Neither pandas nor pyarrow is imported here, or needed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.base import CellType, Column, Label, Table
from slopewise.table.kinds import category_column
from slopewise.table.series import SeriesTable, series_of
from slopewise.table.spelling import Rules


def from_frame(
    frame: Any, *, na: Sequence[str] = (), decimal: str | None = None, dates: str | None = None
) -> Table:
    """Wrap a pandas, polars or Arrow table, sharing its floats where it can."""
    rules = Rules.from_options(na, decimal, dates)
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
    return from_polars(frame, rules)


def from_polars(frame: pl.DataFrame, rules: Rules) -> SeriesTable:
    """Wrap a polars frame."""
    return SeriesTable(frame.columns, frame.height, rules, frame.get_columns())


def _native(value: object) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


class _ForeignTable(SeriesTable):
    """Converts a column only when it is asked for, and keeps what polars would lose of a categorical."""

    def _categories(self, name: str) -> tuple[NDArray[Any], list[object], bool] | None:
        """A categorical's codes, its levels and whether they are ordered."""
        raise NotImplementedError

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        if (stored is None or stored.kind == "text") and (found := self._categories(name)):
            codes, given, ordered = found
            levels = [x if isinstance(x, Label) else str(x) for x in map(_native, given)]
            return category_column(name, codes, levels, ordered=ordered, na=self.rules.na)
        return super().column(name, stored, as_category=as_category)


class _PandasTable(_ForeignTable):
    def __init__(self, frame: Any, rules: Rules) -> None:
        self._frame = frame
        # The column that was converted last, which is about to be typed.
        self._factorized: dict[str, tuple[NDArray[Any], pl.Series]] = {}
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
            values = source.to_numpy(np.float32 if source.dtype == np.float32 else np.float64)
            return self._finished(Column(name, stored or CellType("number"), values), stored)
        return super().column(name, stored, as_category=as_category)

    def _categories(self, name: str) -> tuple[NDArray[Any], list[object], bool] | None:
        source = self._source(name)
        if source.dtype.name != "category":
            return None
        return source.array.codes, source.array.categories.tolist(), source.array.ordered

    def series(self, name: str) -> pl.Series:
        source = self._source(name)
        kind = source.dtype.kind
        if kind == "c":
            raise InputError(f"Column {name!r} holds complex numbers; keep its real part or leave it out.")
        if kind in "iufb":
            # Nullable types name the NumPy type that they wrap.
            plain = getattr(source.dtype, "numpy_dtype", None) or getattr(
                source.dtype, "subtype", source.dtype
            )
            values = pl.Series(source.to_numpy(plain, na_value=plain.type(0)))
            return values.scatter(np.flatnonzero(source.isna()), None)
        if kind in "Mm":
            return pl.Series(source.to_numpy(f"{kind}8[us]"))
        try:
            codes, distinct = source.factorize()
        except (TypeError, NotImplementedError):  # Lists and dictionaries cannot be hashed.
            return pl.Series([[]] * self.n_rows)
        places = np.where(codes < 0, len(distinct), codes)
        values = series_of([*map(_native, distinct.tolist()), None])
        self._factorized = {name: (places, values)}
        return values.gather(places)

    def _distinct(self, name: str) -> tuple[NDArray[Any] | None, pl.Series]:
        return self._factorized.pop(name, None) or super()._distinct(name)


class _ArrowTable(_ForeignTable):
    def __init__(self, table: Any, rules: Rules) -> None:
        super().__init__(table.column_names, table.num_rows, rules)
        self._table = table

    def _categories(self, name: str) -> tuple[NDArray[Any], list[object], bool] | None:
        source = self._table.column(self._positions[name])
        if not hasattr(source.type, "ordered"):
            return None
        joined = source.unify_dictionaries().combine_chunks()
        codes = joined.indices.cast("int32").fill_null(-1).to_numpy()
        return codes, joined.dictionary.to_pylist(), source.type.ordered

    def series(self, name: str) -> pl.Series:
        return pl.Series(self._table.column(self._positions[name]))
