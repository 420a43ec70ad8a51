"""Whatever a user passes as data, as a table and as columns beside it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.table import arrays
from slopewise.table.atomic import expanded
from slopewise.table.base import CellType, Column, Table, beyond_floats
from slopewise.table.names import folded, quoted
from slopewise.table.spelling.rules import DEFAULT_RULES, Rules


def open_table(
    data: Any, reading: Mapping[str, Any], expected: Sequence[str] = (), *, has_names: bool = True
) -> Table:
    """`expected` holds a fitted model's columns. With several, a flat list is one row, not one column.

    `has_names` is false if they were only numbered for want of names.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        from slopewise.table.files.opening import read_table

        table = read_table(data, **reading, expected=expected)
        table.source = None if os.fspath(data) == "-" else os.path.realpath(expanded(data))
        return table
    if hasattr(type(data), "npartitions") and not hasattr(type(data), "chunks"):
        raise InputError(
            "This needs all rows in memory; call .compute() on the Dask frame, or on a sample of it."
        )
    rules = Rules.from_options(**reading) if reading else DEFAULT_RULES
    if _is_series(data) and str(data.dtype).startswith("Struct"):
        data = data.struct.unnest()
    elif _is_series(data) and data.name not in (None, "") and list(expected) in ([], [data.name]):
        data = data.to_frame()
    elif expected and (has_names or _is_series(data)):
        data = _by_own_names(data, expected)
    if _is_frame(data):
        from slopewise.table.frames import from_frame

        return from_frame(data, rules)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in {name: 0 for row in data for name in row}}
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if arrays.is_sparse(data) and data.ndim == 2:
        return arrays.table_of_array(data, rules)
    if _is_columns(data):
        if all(isinstance(column, Mapping) for column in data.values()):
            rows = {row: 0 for column in data.values() for row in column}
            data = {name: [column.get(row) for row in rows] for name, column in data.items()}
        return arrays.table_of_columns(data, rules)
    array = arrays.to_array(data, "X")
    if array.ndim > 2 or (array.ndim == 0 and (array.dtype.kind == "O" or not expected)):
        raise InputError(
            "The data must be a path, a table, or an array of rows and columns, "
            f"not {f'an array of shape {array.shape}' if array.ndim else type(data).__name__}."
        )
    if array.ndim < 2:
        array = array.reshape((1, -1) if len(expected) > 1 else (-1, 1))
    return arrays.table_of_array(array, rules)


def _by_own_names(data: Any, expected: Sequence[str]) -> Any:
    """Rows that name any of the expected columns, as dictionaries."""
    is_many = type(data) in (list, tuple) and len(data) > 0
    rows = data if is_many else [data]
    if len(expected) == 1 and _is_series(data) and expected[0] not in getattr(data, "index", ()):
        return data  # A column, whose index labels its rows.
    names = _names_in(rows[0])
    # A named tuple has _1 for a second name that Python does not allow, such as one with a space.
    if lost := [name for at, name in enumerate(names) if name == f"_{at}"]:
        first = int(names[0] == "Index")  # As pandas' `itertuples` has it.
        kept = {folded(name): at for at, name in enumerate(names[first:]) if name not in lost}
        places = {folded(name): at for at, name in enumerate(expected)}
        if len(names) - first == len(expected) and kept.items() <= places.items():
            return [row[first:] for row in rows]
    elif not names or set(map(folded, names)).isdisjoint(map(folded, expected)):
        return data
    named = [dict(zip(_names_in(row) or names, row, strict=False)) for row in rows]
    if any(len(cells) != len(row) for cells, row in zip(named, rows, strict=True)):
        raise InputError("Each value in these rows needs a name of its own; rename those that repeat.")
    return named


def _names_in(row: Any) -> list[str]:
    """Of a named tuple, a database's row or a row of a pandas frame."""
    if _is_frame(row) or isinstance(row, Mapping):
        return []
    names = getattr(type(row), "_fields", None) or (row.keys() if hasattr(type(row), "keys") else ())
    return [] if type(names).__name__ == "RangeIndex" else list(map(str, names))


def target_column(y: Any, n_rows: int, rules: Rules = DEFAULT_RULES, *, as_category: bool = False) -> Column:
    """A y given beside the data: flat, a single column, or one-hot. With `as_category`, classes."""
    name = str(y.name) if _is_series(y) and y.name not in (None, "") else "y"
    labels = None
    if _is_categorical(y) and (frame := arrays.own_frame(y, name)) is not None:
        y = frame
    if _is_frame(y):
        table = open_table(y, asdict(rules))
        if len(table.names) == 1:
            return _of_length(table.column(table.names[0], as_category=as_category), n_rows)
        labels = tuple(table.names)
    array = arrays.to_array(y.toarray() if arrays.is_sparse(y) else y, "y")
    if array.ndim == 2 and array.shape[1] > 1:
        if (
            array.dtype.kind not in "biuf"
            or not np.all((array == 0) | (array == 1))
            or np.any(array.sum(1) != 1)
        ):
            raise InputError("y has several columns but is not one-hot; fit one target at a time.")
        used, codes = np.unique(array.argmax(axis=1), return_inverse=True)
        levels = tuple(labels[place] if labels else place for place in used.tolist())
        return _of_length(Column(name, CellType("text"), codes.astype(np.int32), levels), n_rows)
    column = _flat_column(name, array, rules)
    if as_category and column.type.kind == "number" and beyond_floats(column.values):
        column = arrays.integer_labels(column, y if array.ndim == 1 else array[:, 0])
    return _of_length(column, n_rows)


def number_columns(name: str, values: Any, n_rows: int, rules: Rules = DEFAULT_RULES) -> list[Column]:
    """Weights or offsets given as values: one column, or several side by side."""
    array = arrays.to_array(values, name)
    parts = list(array.T) if array.ndim == 2 else [array]
    return [_of_length(_flat_column(name, part, rules), n_rows) for part in parts]


def is_names(given: Any) -> bool:
    """Whether weights or offsets are given as column names, not as values."""
    items = [given] if isinstance(given, str) else given
    return isinstance(items, list | tuple) and bool(items) and all(isinstance(item, str) for item in items)


def check_indexes(data: Any, **beside: Any) -> None:
    """Rows are paired by position, which any two pandas objects may contradict."""
    columns = data.items() if _is_columns(data) else ()
    given = {"X": data} | {f"X[{key!r}]": part for key, part in columns if hasattr(part, "iloc")} | beside
    seen: dict[str, Any] = {}
    for name, values in given.items():
        if (ours := _pandas_index(values)) is None or any(map(ours.equals, seen.values())):
            continue
        for other, theirs in seen.items():
            # Labels of another set contradict only X's own, and not if either is a fresh 0, 1, 2, ...
            is_strict = other == "X" and not any(np.array_equal(i, np.arange(len(i))) for i in (ours, theirs))
            if len(ours) == len(theirs) and (is_strict or theirs.to_flat_index().isin(ours).all()):
                raise InputError(
                    f"{other} and {name} have different or differently ordered pandas indexes; align them "
                    f"with {name}.loc[{other}.index], or pass {name}.to_numpy() to pair the rows by position."
                )
        seen[name] = ours


def check_target_apart(y: Any, features: Collection[str]) -> None:
    """Refuse a series or one-column frame that has the name of a feature."""
    if _is_frame(y):
        name, *others = open_table(y, {}).names
        # pandas and polars number the columns of every frame that is made from an array.
        if others or name.removeprefix("column_").isdecimal():
            return
    else:
        name = getattr(y, "name", "")
    if name and name in features:
        raise InputError(f"X still holds the target {quoted(name)}; drop it, or pass target= alone.")


def _flat_column(name: str, array: Any, rules: Rules) -> Column:
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim != 1:
        raise InputError(f"{name} must hold one value for each row, not an array of shape {array.shape}.")
    if array.dtype.kind in "biuf" and rules.dates != "ymd":
        return arrays.number_column(name, rules.without_markers(array))
    return arrays.label_column(name, array, rules)


def _of_length(column: Column, n_rows: int) -> Column:
    if len(column.values) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows but {column.name} has {len(column.values):,}; they must match."
        )
    return column


def _pandas_index(data: Any) -> Any:
    return data.index if hasattr(type(data), "iloc") else None


def _is_columns(data: Any) -> bool:
    """SciPy's DOK matrices are dictionaries too."""
    return isinstance(data, Mapping) and not arrays.is_sparse(data)


def _is_categorical(values: Any) -> bool:
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    return not isinstance(dtype, np.dtype) and str(dtype).startswith(("category", "Enum", "dictionary"))


def _is_frame(data: Any) -> bool:
    return any(hasattr(type(data), mark) for mark in ("columns", "collect_schema"))


def _is_series(data: Any) -> bool:
    return hasattr(type(data), "to_frame") and not _is_frame(data)
