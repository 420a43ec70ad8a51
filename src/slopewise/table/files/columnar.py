"""Parquet and Arrow files."""

from __future__ import annotations

import re
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import InputError
from slopewise.table.extensions import disguised, unwrapped
from slopewise.table.frames import MOST_DIGITS, ODD_OFFSET, from_frame, polars_readable
from slopewise.table.names import listed
from slopewise.table.series import SeriesTable
from slopewise.table.spelling.rules import Rules

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff"
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)


def is_columnar(head: bytes, tail: bytes) -> bool:
    """By a file's first eight bytes and its last four. A text file could start with PAR1 too."""
    return head.startswith((_PARQUET + b"\x15", _ARROW_FILE, _ARROW_STREAM)) or head[:4] == tail == _PARQUET


def read_columnar(
    source: Path | bytes, rules: Rules, head: bytes = _PARQUET, rows: slice = slice(None)
) -> SeriesTable:
    is_parquet, has_pyarrow = head.startswith(_PARQUET), find_spec("pyarrow") is not None
    if has_pyarrow and not is_parquet:
        source = disguised(source if isinstance(source, bytes) else source.read_bytes())
    try:
        frame = (_by_pyarrow if _is_for_pyarrow(source, head) else _by_polars)(source, head, rows)
    except _UNREADABLE as error:
        fix = "" if has_pyarrow else " If it is sound, install pyarrow, which reads more types of column."
        kind = "Parquet" if is_parquet else "Arrow"
        raise InputError(
            f"The {kind} file is damaged, cut short or has repeated column names.{fix}"
        ) from error
    # polars forgets the order of any categorical that it did not write itself.
    categories = {
        name: dtype
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.Categorical | pl.Extension)
    }
    if categories and has_pyarrow:
        for name, order in _orders(source, head, categories).items():
            column = unwrapped(frame[name].alias(""))
            others = sorted(set(column.unique().drop_nulls()) - set(order))
            frame = frame.with_columns(column.cast(pl.Enum([*order, *others])).alias(name))
    table = from_frame(frame, rules)
    if categories and not has_pyarrow:
        table.remark(f"the levels of {listed(list(categories))} sorted (install pyarrow to keep any order)")
    return table


def parquet_shape(path: Path) -> tuple[int, int] | None:
    try:
        if _is_for_pyarrow(path, _PARQUET):
            details = _open(path, _PARQUET).metadata
            return details.num_rows, details.num_columns
        scan = _scan_parquet(path)
        return scan.select(pl.len()).collect().item(), len(scan.collect_schema())
    except _UNREADABLE:
        return None  # Reading it will say what is wrong.


def _scan_parquet(source: Path | bytes) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)


def _by_polars(source: Path | bytes, head: bytes, rows: slice) -> pl.DataFrame:
    if head.startswith(_PARQUET):
        return _scan_parquet(source)[rows].collect()
    if head.startswith(_ARROW_STREAM):
        return pl.read_ipc_stream(source)
    return pl.scan_ipc(source, glob=False).collect()


def _is_for_pyarrow(source: Path | bytes, head: bytes) -> bool:
    """polars panics at some types, and refuses the Arrow files in which pandas saves missing categories.

    It keeps ordinary Parquet, of which it can read a part without decoding the rows before it.
    """
    if not find_spec("pyarrow") or (head.startswith(_PARQUET) and _is_ordinary(source)):
        return False
    import pyarrow as pa

    try:
        _open(source, head)
    except (pa.ArrowException, OSError, ValueError):
        return False  # Such as polars' own 128-bit integers.
    return True


def _is_ordinary(parquet: Path | bytes) -> bool:
    """Whether no column needs `polars_readable`, told without the time that importing pyarrow takes."""
    # polars would panic on parsing a zone such as +05:30, so the schema is first searched for one.
    schema = b64decode(pl.read_parquet_metadata(parquet).get("ARROW:schema", ""))
    if re.search(rf"\0{ODD_OFFSET}\0".encode(), schema):
        return False
    types = _scan_parquet(parquet).collect_schema().dtypes()
    return not any(isinstance(kind, pl.Decimal) and kind.precision > MOST_DIGITS for kind in types)


def _open(source: Path | bytes, head: bytes) -> Any:
    import pyarrow as pa
    from pyarrow import ipc, parquet

    file = pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source))
    if head.startswith(_PARQUET):
        return parquet.ParquetFile(file)
    return ipc.open_file(file) if head.startswith(_ARROW_FILE) else ipc.open_stream(file)


def _by_pyarrow(source: Path | bytes, head: bytes, rows: slice) -> pl.DataFrame:
    import pyarrow as pa

    try:
        if not (batches := list(_batches(source, head, rows=rows))):
            return pl.DataFrame()
        table = pa.Table.from_batches(batches)
        table.validate(full=True)
        names = table.column_names
        for at, column in enumerate(table.columns):
            if (readable := polars_readable(column)) is not column:
                table = table.set_column(at, names[at], readable)
        # polars would give a blank name one of its own.
        frame = pl.DataFrame(table.rename_columns([str(at) for at in range(len(names))]))
        frame.columns = names
        return frame
    except pa.ArrowException as error:
        raise OSError(error) from error


def _batches(
    source: Path | bytes, head: bytes, names: list[str] | None = None, rows: slice = slice(None)
) -> Iterator[Any]:
    """The rows through pyarrow, with at least the named columns. Only Parquet is cut to `rows`."""
    reader = _open(source, head)
    if not head.startswith(_PARQUET):
        is_file = head.startswith(_ARROW_FILE)
        yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        return
    start, stop, _ = rows.indices(reader.metadata.num_rows)
    ends = [0, *accumulate(reader.metadata.row_group(g).num_rows for g in range(reader.num_row_groups))]
    first = bisect_right(ends, start) - 1
    at = ends[first]
    for batch in reader.iter_batches(row_groups=range(first, reader.num_row_groups), columns=names):
        if at + len(batch) > start:
            yield batch[max(start - at, 0) : stop - at]
        if (at := at + len(batch)) >= stop:
            break


def _orders(source: Path | bytes, head: bytes, types: Mapping[str, pl.DataType]) -> dict[str, list[str]]:
    """The levels of those columns that are ordered. The first rows carry them all."""
    import pyarrow as pa

    try:
        first = next(_batches(source, head, list(types)))
    except (pa.ArrowException, OSError, StopIteration):
        # The file has no rows, or is of a kind that only polars reads.
        return {}
    orders = {}
    for name, dtype in types.items():
        if getattr(first[name].type, "ordered", False):
            levels = pl.Series(first[name].dictionary)
            levels = levels.ext.to(dtype) if isinstance(dtype, pl.Extension) else levels
            orders[name] = unwrapped(levels).drop_nulls().unique(maintain_order=True).to_list()
    return orders
