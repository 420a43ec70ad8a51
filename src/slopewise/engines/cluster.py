"""Parts that stay on Dask's workers. Only functions with their coefficients go out, and sums come back."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from slopewise import progress
from slopewise.engines.base import Result, add
from slopewise.engines.stores import Merge, Store, merging_some, unless_empty
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import InputError
from slopewise.table.names import printable

try:
    import dask
    import distributed
except ImportError:
    raise InputError(
        "A cluster needs Dask; install slopewise with its extra: pip install '.[dask]'."
    ) from None

_FAN_IN = 16
CONNECT_SECONDS = 10
_dask: Any = dask
_distributed: Any = distributed
_delayed = _dask.delayed


@dataclass(frozen=True)
class ClusterStore(Store):
    """Every part is a task's result, never scattered data, so Dask rebuilds what a lost worker held."""

    parts: Sequence[Any]
    # None leaves the choice to Dask: the current client, or else threads.
    client: Any
    threads: int
    room: int

    def __len__(self) -> int:
        return len(self.parts)

    def map(self, function: Callable[..., Any], *extras: Sequence[Any]) -> Store:
        progress.report(f"the workers are preparing {len(self):,} parts")
        with _explained():
            return replace(self, parts=_dask.persist(*self._tasks(function, extras), scheduler=self.client))

    def sum(self, function: Callable[..., Any], *extras: Sequence[Any], merge: Merge = add) -> Any:
        # The shape of the tree follows from the number of parts alone, so the sum never varies.
        tasks, join = self._tasks(function, extras), _delayed(partial(_merged, merge), name="merge")
        while len(tasks) > 1:
            tasks = [join(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return self._computed(tasks[0])

    def each(self, function: Callable[[Any], Result]) -> Iterator[Result | None]:
        return map(self._computed, self._tasks(function, ()))

    def _tasks(self, function: Callable[..., Any], extras: Sequence[Sequence[Any]]) -> list[Any]:
        task = _delayed(partial(_run, function), name="slopewise")
        return [task(*arguments) for arguments in zip(self.parts, *extras, strict=True)]

    def _computed(self, task: Any) -> Any:
        with _explained():
            return task.compute(scheduler=self.client, optimize_graph=False)


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    with single_threaded_blas():
        return unless_empty(function, *arguments)


def _merged(merge: Merge, *results: Any) -> Any:
    return reduce(partial(merging_some, merge), results)


def as_tasks(pieces: Sequence[Any]) -> list[Any]:
    return [_delayed(partial(_reachable, piece), name="piece")() for piece in pieces]


def _reachable(piece: Any) -> Any:
    file = getattr(piece, "file", piece)
    try:
        file.check()
    except InputError:
        raise InputError(
            f"A worker does not find {printable(str(file.path))} as it is here; every worker must see the "
            "same unchanged files at the same path, as on a shared disk."
        ) from None
    return piece


def partition_tasks(make: Callable[..., Any], data: Any, beside: Mapping[str, Any]) -> list[Any]:
    """A task for each partition, which calls `make(number, partition, **its rows of each of beside)`."""
    if _is_array(data):
        if data.ndim not in (1, 2):
            raise InputError(f"The data must have rows and columns, not the shape {data.shape}.")
        data = data[:, None] if data.ndim == 1 else data.rechunk({1: -1})
    parts = {name: _partitions(_aligned(values, data, name)) for name, values in beside.items()}
    rows = _partitions(data)
    for name, theirs in parts.items():
        if len(theirs) != len(rows):
            raise InputError(
                f"X has {len(rows):,} partitions but {name} has {len(theirs):,}; they must match."
            )
    task = _delayed(make, name="partition")
    return [task(at + 1, part, **{name: parts[name][at] for name in parts}) for at, part in enumerate(rows)]


def _aligned(values: Any, data: Any, name: str) -> Any:
    import dask.array

    library: Any = dask.array
    # NaN, which is unequal to itself, is how Dask marks a length that it does not know.
    known = _is_array(data) and data.shape[0] == data.shape[0]
    if not _dask.is_dask_collection(values):
        if not known:
            raise InputError(
                f"Beside this Dask collection, {name} must be a column's name or a Dask collection."
            )
        values = library.asarray(values)
    if _is_array(values) and known and values.shape[0] == values.shape[0]:
        if values.shape[0] != data.shape[0]:
            raise InputError(
                f"X has {data.shape[0]:,} rows but {name} has {values.shape[0]:,}; they must match."
            )
        return values.rechunk((data.chunks[0], *[-1] * (values.ndim - 1)))
    return values


def _is_array(collection: Any) -> bool:
    return hasattr(collection, "chunks")


def _partitions(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return list(parts.ravel() if _is_array(collection) else parts)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        client = _distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {printable(address)}; check the address, or start one."
        ) from None
    with _no_logged_tracebacks(), client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The scheduler at {printable(address)} has no workers; start some with `dask worker`."
            ) from None
        yield client


@contextmanager
def _no_logged_tracebacks() -> Iterator[None]:
    """Our own client logs one for a lost scheduler, which `_explained` tells in a sentence."""

    def is_plain(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_plain)
    try:
        yield
    finally:
        logger.removeFilter(is_plain)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise InputError("Workers keep dying on one part of the table; give them more memory.") from None
    except (CancelledError, asyncio.CancelledError, _distributed.comm.CommClosedError):
        raise InputError("The connection to the Dask scheduler was lost; check that it is running.") from None
