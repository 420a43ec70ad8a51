"""Parquet and Arrow files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import InputError
from slopewise.table.extensions import unwrapped
from slopewise.table.frames import from_frame
from slopewise.table.names import listed
from slopewise.table.series import SeriesTable
from slopewise.table.spelling import Rules

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff"


def is_columnar(head: bytes, tail: bytes) -> bool:
    """By a file's first eight bytes and its last four. A text file could start with PAR1 too."""
    return head.startswith((_PARQUET + b"\x15", _ARROW_FILE, _ARROW_STREAM)) or head[:4] == tail == _PARQUET


def read_columnar(
    source: Path | bytes, rules: Rules, head: bytes = _PARQUET, rows: slice = slice(None)
) -> SeriesTable:
    is_parquet = head.startswith(_PARQUET)
    try:
        frame = _scan_parquet(source)[rows].collect() if is_parquet else _read_arrow(source, head)[rows]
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
        scan = _scan_parquet(path)
        return scan.select(pl.len()).collect().item(), len(scan.collect_schema())
    except pl.exceptions.PolarsError:
        return None  # Reading it will say what is wrong.


def _scan_parquet(source: Path | bytes) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)


def _read_arrow(source: Path | bytes, head: bytes) -> pl.DataFrame:
    try:
        if head.startswith(_ARROW_STREAM):
            return pl.read_ipc_stream(source)
        return pl.scan_ipc(source, glob=False).collect()
    except pl.exceptions.ComputeError as error:
        # polars refuses the code -1, which pandas leaves under a missing category.
        if "dictionary key" not in str(error):
            raise
    if not find_spec("pyarrow"):
        raise InputError(
            "This Arrow file has missing categories as pandas saves them; install pyarrow to read it."
        )
    import pyarrow as pa

    try:
        table = pa.Table.from_batches(_batches(source, head))
        table.validate(full=True)
    except (pa.ArrowException, TypeError) as error:  # pandas raises the latter on categories of intervals.
        raise OSError(error) from error
    return pl.DataFrame(table)


def _batches(source: Path | bytes, head: bytes, names: list[str] | None = None) -> Iterator[Any]:
    """The rows through pyarrow, with at least the named columns."""
    import pyarrow as pa
    from pyarrow import ipc, parquet

    with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as file:
        if head.startswith(_PARQUET):
            yield from parquet.ParquetFile(file).iter_batches(columns=names)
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
