"""Deciding whether data is read whole, in pieces from disk, or by a cluster."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slopewise.engines.threads import available_threads
from slopewise.errors import InputError
from slopewise.options import Options
from slopewise.table.atomic import expanded
from slopewise.table.forks import require_polars
from slopewise.table.parts.folders import list_files, root_of
from slopewise.table.parts.pieces import File, Partition
from slopewise.table.sources import is_names

if TYPE_CHECKING:
    from slopewise.engines.stores import Store

# Reading and fitting a table takes about three times its size.
_DEFAULT_SHARE = 0.25
_PIECE_BYTES = 2**25
# A piece takes several times its size while it is parsed.
_PIECES_IN_MEMORY = 7
_SURELY_SMALL = 2**23


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def available_memory() -> int:
    import psutil

    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return int(min(psutil.virtual_memory().available, int(text) if text.isdigit() else float("inf")))


@contextmanager
def open_pieces(data: Any, y: Any, options: Options, expected: Sequence[str] = ()) -> Iterator[Store | None]:
    """A store of pieces, or None for data that is simply read whole."""
    paths = list_files(data) if isinstance(data, str | os.PathLike) else None
    if paths is None and not is_dask(data):
        if options.scheduler is not None:
            raise InputError("A scheduler needs files that its workers can read, or a Dask frame or array.")
        yield None
        return
    if paths:
        require_polars()
    reading = options.reading()
    root = root_of(data) if paths else Path()
    files = [File.of(path, root, reading, expected) for path in paths or ()]
    is_file = bool(paths) and expanded(data).is_file()
    alone = is_file and options.scheduler is None
    if alone and options.memory is None and files[0].stamp[0] < _SURELY_SMALL:
        yield None
        return
    memory = options.memory or int(available_memory() * _DEFAULT_SHARE)
    fits = sum(file.table_bytes for file in files) <= memory
    if alone and fits:
        yield None
        return
    piece_bytes = min(_PIECE_BYTES, max(memory // (2 * _PIECES_IN_MEMORY), 1))
    pieces = [piece for file in files for piece in file.split(piece_bytes)]
    uncut = {piece.table_bytes: piece.name for piece in pieces if isinstance(piece, File)}
    largest = max([piece_bytes, *uncut])
    if options.scheduler is None and largest > memory:
        raise InputError(
            f"{uncut[largest]} needs about {largest / 1e6:,.1f} MB, more than the {memory / 1e6:,.1f} MB "
            "allowed, and only plain CSV and Parquet can be read in parts; "
            "save it as one of those, or raise --memory."
        )
    beside = {"y": y, "weights": options.weights, "offset": options.offset}
    beside = {name: values for name, values in beside.items() if values is not None and not is_names(values)}
    if files and beside:
        raise InputError(
            f"With a table that is read in parts, {next(iter(beside))} must be one of its columns."
        )
    threads = options.threads or available_threads()
    with ExitStack() as stack:
        if files and options.scheduler is None:
            from slopewise.engines.spill import Spill
            from slopewise.engines.stores import LocalStore

            threads = min(threads, max(memory // (_PIECES_IN_MEMORY * largest), 1))
            spill = None if fits else stack.enter_context(closing(Spill()))
            yield LocalStore(pieces, files, threads, memory // 4, spill)
        else:
            from slopewise.engines import cluster

            client = stack.enter_context(cluster.connected(options.scheduler))
            make = partial(Partition.of, reading)
            tasks = cluster.as_tasks(pieces) if files else cluster.partition_tasks(make, data, beside)
            yield cluster.ClusterStore(tasks, client, threads, memory // 4)
