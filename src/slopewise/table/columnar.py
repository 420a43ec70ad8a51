"""Parquet and Arrow files."""

from __future__ import annotations

import json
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
from slopewise.table.extensions import unwrapped
from slopewise.table.frames import from_frame, polars_readable
from slopewise.table.names import listed
from slopewise.table.series import SeriesTable
from slopewise.table.spelling import Rules

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff"
# What polars says of sound files that only pyarrow reads, and what they hold.
_BEYOND_POLARS = {
    "dictionary key": "missing categories as pandas saves them",
    "time zone": "times with an offset such as +05:30",
    "Int256|precision must be": "decimals of more than 128 bits",
    "not yet implemented": "a rare type of column, such as a run-end-encoded one",
}
# Such an offset, as an Arrow schema stores it.
_ODD_OFFSET = re.compile(rb"\x06\0\0\0[-+][0-9]{2}:[1-5][0-9]\0")


def is_columnar(head: bytes, tail: bytes) -> bool:
    """By a file's first eight bytes and its last four. A text file could start with PAR1 too."""
    return head.startswith((_PARQUET + b"\x15", _ARROW_FILE, _ARROW_STREAM)) or head[:4] == tail == _PARQUET


def read_columnar(
    source: Path | bytes, rules: Rules, head: bytes = _PARQUET, rows: slice = slice(None)
) -> SeriesTable:
    is_parquet = head.startswith(_PARQUET)
    try:
        frame = _read(source, head, rows)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        kind = "Parquet" if is_parquet else "Arrow"
        raise InputError(f"The {kind} file is damaged, cut short or has repeated column names.") from error
    # polars forgets the order of any categorical that it did not write itself.
    categories = {
        name: dtype
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.Categorical | pl.Extension)
    }
    if categories and find_spec("pyarrow"):
        for name, order in _orders(source, head, categories).items():
            column = unwrapped(frame[name].alias(""))
            others = sorted(set(column.unique().drop_nulls()) - set(order))
            frame = frame.with_columns(column.cast(pl.Enum([*order, *others])).alias(name))
        categories = {}
    table = from_frame(frame, rules)
    if categories and is_parquet and (lost := _ordered_by_pandas(source, list(categories))):
        table.remark(f"the levels of {listed(lost)} sorted (install pyarrow to keep their own order)")
    return table


def parquet_shape(path: Path) -> tuple[int, int] | None:
    try:
        if not _has_odd_offset(path, _PARQUET):
            scan = _scan_parquet(path)
            return scan.select(pl.len()).collect().item(), len(scan.collect_schema())
        from pyarrow import parquet

        details = parquet.read_metadata(path)
        return details.num_rows, details.num_columns
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ImportError, ValueError):
        return None  # Reading it will say what is wrong.


def _scan_parquet(source: Path | bytes) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)


def _has_odd_offset(source: Path | bytes, head: bytes) -> bool:
    """polars would panic at one, which prints to standard error even if it is caught."""
    if head.startswith(_PARQUET):
        try:
            schema = b64decode(pl.read_parquet_metadata(source).get("ARROW:schema", ""))
        except ValueError:
            return False
    elif isinstance(source, bytes):
        schema = source[: 2**16]
    else:
        with source.open("rb") as file:
            schema = file.read(2**16)
    return _ODD_OFFSET.search(schema) is not None


def _read(source: Path | bytes, head: bytes, rows: slice) -> pl.DataFrame:
    try:
        if _has_odd_offset(source, head):
            raise pl.exceptions.ComputeError("time zone")
        if head.startswith(_PARQUET):
            return _scan_parquet(source)[rows].collect()
        if head.startswith(_ARROW_STREAM):
            return pl.read_ipc_stream(source)
        return pl.scan_ipc(source, glob=False).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        if not (causes := [cause for said, cause in _BEYOND_POLARS.items() if re.search(said, str(error))]):
            raise
    if not find_spec("pyarrow"):
        raise InputError(f"This file has {causes[0]}; install pyarrow to read it.")
    import pyarrow as pa

    try:
        if not (batches := list(_batches(source, head, rows=rows))):
            return pl.DataFrame()
        table = pa.Table.from_batches(batches)
        table.validate(full=True)
        for at, column in enumerate(table.columns):
            if (readable := polars_readable(column)) is not column:
                table = table.set_column(at, table.column_names[at], readable)
    except (pa.ArrowException, TypeError) as error:  # pandas raises the latter on categories of intervals.
        raise OSError(error) from error
    return pl.DataFrame(table)


def _batches(
    source: Path | bytes, head: bytes, names: list[str] | None = None, rows: slice = slice(None)
) -> Iterator[Any]:
    """The rows through pyarrow, with at least the named columns. Only Parquet is cut to `rows`."""
    import pyarrow as pa
    from pyarrow import ipc, parquet

    with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as file:
        if head.startswith(_PARQUET):
            reader = parquet.ParquetFile(file)
            start, stop, _ = rows.indices(reader.metadata.num_rows)
            ends = [
                0,
                *accumulate(reader.metadata.row_group(g).num_rows for g in range(reader.num_row_groups)),
            ]
            first = bisect_right(ends, start) - 1
            at = ends[first]
            for batch in reader.iter_batches(row_groups=range(first, reader.num_row_groups), columns=names):
                if at + len(batch) > start:
                    yield batch[max(start - at, 0) : stop - at]
                if (at := at + len(batch)) >= stop:
                    break
        elif head.startswith(_ARROW_FILE):
            reader = ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from ipc.open_stream(file)


def _orders(source: Path | bytes, head: bytes, types: Mapping[str, pl.DataType]) -> dict[str, list[str]]:
    """The levels of those columns that are ordered. The first rows carry them all."""
    import pyarrow as pa

    try:
        first = next(_batches(source, head, list(types)))
    except (pa.ArrowException, OSError, StopIteration, TypeError):
        # The file has no rows, or is of a kind that only polars reads.
        return {}
    orders = {}
    for name, dtype in types.items():
        if getattr(first[name].type, "ordered", False):
            levels = pl.Series(first[name].dictionary)
            # pyarrow knows pandas' types only once pandas has told it of them.
            levels = levels.ext.storage().ext.to(dtype) if isinstance(dtype, pl.Extension) else levels
            orders[name] = unwrapped(levels).drop_nulls().unique(maintain_order=True).to_list()
    return orders


def _ordered_by_pandas(source: Path | bytes, names: list[str]) -> list[str]:
    try:
        columns = json.loads(pl.read_parquet_metadata(source)["pandas"])["columns"]
        return [c["name"] for c in columns if c["name"] in names and (c["metadata"] or {}).get("ordered")]
    except (KeyError, TypeError, ValueError):
        return []
