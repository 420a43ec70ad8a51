"""Arrays, tensors, sparse matrices and plain Python values as tables."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise.errors import InputError
from slopewise.table.base import CellType, Column, Table, beyond_floats
from slopewise.table.forks import require_polars
from slopewise.table.names import numbered_names
from slopewise.table.spelling.rules import DEFAULT_RULES, PADDING, Rules

if TYPE_CHECKING:
    from slopewise.table.series import SeriesTable

NUMBER = CellType("number")
_TIMES, _FRACTIONS = (np.datetime64, np.timedelta64), (float, Decimal)


class ArrayTable(Table):
    """A 2-D array of numbers, or a SciPy sparse matrix, which a fit reads in place."""

    named = False

    def __init__(self, values: Any) -> None:
        self.values = values
        self.n_rows, width = values.shape
        self.names = numbered_names(width)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        if is_sparse(self.values):
            raise InputError("A sparse matrix is used whole; choose and prepare its columns beforehand.")
        values = self.values[:, self._places[name]]
        if stored is not None and stored.kind in ("text", "date"):
            return table_of_columns({name: values}).column(name, stored)
        if as_category and stored is None and _has_long_integers(values):
            return table_of_columns({name: values}).column(name, as_category=True)
        return number_column(name, values)


def _has_long_integers(values: Any) -> bool:
    return values.dtype.kind in "iu" and beyond_floats(values)


def number_column(name: str, values: Any) -> Column:
    kind = CellType("boolean") if values.dtype.kind == "b" else NUMBER
    return Column(
        name, kind, values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
    )


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def to_array(data: Any, role: str) -> Any:
    """Numbers stay as they are; anything else keeps its Python values."""
    if hasattr(data, "detach"):
        if "sparse" in str(getattr(data, "layout", "")):
            raise InputError(f"{role} is a sparse tensor; pass its to_dense(), or a SciPy sparse matrix.")
        # Rows are checked and encoded on the host, wherever they are then fitted.
        data = data.detach().cpu()
        # NumPy has no bfloat16.
        data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64 if data.dtype.kind in "biuf" else object), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(
            f"The rows of {role} differ in length; give each the same number of values."
        ) from None
    if array.dtype.kind == "c":
        raise InputError(f"{role} holds complex numbers, which cannot be fitted.")
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def table_of_array(array: Any, rules: Rules) -> Table:
    if is_sparse(array):
        refuse_dates(rules)
        if rules.na:
            if np.isnan(rules.without_markers(np.zeros(1))[0]):
                raise InputError("In a sparse matrix, 0 cannot mark a missing value; pass a dense array.")
            array = array.tocsr(copy=True)
            array.data = rules.without_markers(array.data)
        return ArrayTable(array)
    # Markers become NaN, which takes floats.
    if array.dtype.kind in "biuf" and not (rules.na and _has_long_integers(array)):
        numbers = rules.without_markers(array)
        if rules.dates != "ymd" or not any(map(_could_be_dates, numbers.T)):
            return ArrayTable(numbers)
    table = table_of_columns(dict(zip(numbered_names(array.shape[1]), array.T, strict=True)), rules)
    table.named = False
    return table


def _could_be_dates(values: Any) -> bool:
    from slopewise.table.spelling.dates import days_of_digits

    return days_of_digits(values.astype(np.float64)) is not None


def refuse_dates(rules: Rules) -> None:
    if rules.dates == "ymd":
        raise InputError("Sparse data holds only numbers; turn its dates into days and leave out --dates.")


def table_of_columns(columns: Mapping[Any, Any], rules: Rules = DEFAULT_RULES) -> SeriesTable:
    from slopewise.table.frames import ColumnsTable, from_frame

    sources = [
        _series(str(name), values)
        if (frame := own_frame(values, str(name) or "y")) is None
        else from_frame(frame)
        for name, values in columns.items()
    ]
    return ColumnsTable(list(map(str, columns)), sources, rules)


def own_frame(values: Any, name: str) -> Any:
    """A pandas, polars or Arrow column as a frame of its library. None for what NumPy holds without loss."""
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if polars and isinstance(values, polars.Series):
        return values.to_frame(name)
    if arrow and isinstance(values, (arrow.Array, arrow.ChunkedArray)):
        return arrow.table({name: values})
    if pandas and isinstance(getattr(values, "dtype", None), pandas.api.extensions.ExtensionDtype):
        return pandas.DataFrame({name: values}, copy=False)
    return None


def integer_labels(column: Column, values: Any) -> Column:
    """A column of numbers again, from the `values` it was read from, with no two whole numbers merged."""
    series = table_of_columns({"y": values}).series("y")
    if not series.dtype.is_integer():
        return column
    series = series.clone().scatter(np.flatnonzero(np.isnan(column.values)), None)
    codes = series.rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1
    return Column(column.name, CellType("text"), codes, tuple(series.drop_nulls().unique().sort()))


def label_column(name: str, values: Any, rules: Rules) -> Column:
    """A column given on its own. Its text is kept as it is, so that predictions compare equal to it,
    unless the user has said how numbers or dates are written and it holds them.
    """
    import polars as pl

    from slopewise.table.series import SeriesTable

    def typed(series: pl.Series, as_category: bool = False) -> Column:
        return SeriesTable([name], len(series), rules, [series]).column(name, as_category=as_category)

    series = _series(name, values)
    if series.dtype == pl.String:
        require_polars()
    if series.dtype == pl.String and rules.na:
        # One marker among numbers has made text of them all.
        marked = series.str.strip_chars(PADDING).is_in(rules.na).fill_null(False).to_numpy()
        series = _series(name, np.where(marked, None, values))
    if series.dtype != pl.String:
        return typed(series)
    described = {
        "number": rules.decimal and series.str.contains(",").any(),
        "date": rules.dates or rules.first_year,
    }
    if any(described.values()) and described.get((column := typed(series, True)).type.kind):
        return column
    return typed(series.replace("", None).cast(pl.Categorical))


def _series(name: str, values: Any) -> Any:
    import polars as pl

    array = np.atleast_1d(to_array(values, name))
    if array.ndim > 1:
        raise InputError(f"{name} must hold one value for each row, not an array of shape {array.shape}.")
    if (kind := array.dtype.kind) in "Mm":
        return pl.Series(array.astype(f"{kind}8[us]"))
    if kind != "O":
        return pl.Series(array.astype(str) if kind == "S" else array)
    cells = [plain_value(value) for value in array.tolist()]
    types = {type(cell) for cell in cells} - {type(None)}
    if len(types) <= 1:
        # polars' whole numbers end at 128 bits, and its records need text for keys.
        with suppress(OverflowError, TypeError):
            return pl.Series(cells)
    convert = float if types <= {int, float, bool} else str
    return pl.Series([None if cell is None else convert(cell) for cell in cells])


def plain_value(value: Any) -> Any:
    """Python's own type in place of NumPy's, and None for every kind of missing value."""
    if isinstance(value, np.generic):
        # Nanoseconds would come out as a bare number.
        is_time = isinstance(value, _TIMES)
        value = (value.astype(f"{value.dtype.kind}8[us]") if is_time else value).item()
    elif type(value) is Fraction:
        value = float(value)
    missing = type(value).__name__ in ("NAType", "NaTType") or (
        isinstance(value, _FRACTIONS) and value != value
    )
    return None if missing else value
