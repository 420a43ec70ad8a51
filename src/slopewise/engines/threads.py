"""Our own threads, with BLAS held to one, so that results do not depend on how many there are."""

from __future__ import annotations

import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from slopewise import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """`map` on threads. NumPy releases the interpreter lock while it computes."""
    if threads == 1 or len(items) < 2:
        return map(function, items)
    return _pool(threads, os.getpid()).map(function, items)


def merged(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
    threads: int,
) -> Result:
    """`reduce` over `in_order`, but the caller works too, and no thread is woken for each item."""
    waiting, lock = deque(enumerate(items)), threading.Lock()
    finished: dict[int, Result] = {}
    total: list[Result] = []
    n_merged = 0

    def work() -> None:
        nonlocal n_merged
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    place, item = waiting.popleft()
                finished[place] = function(item)
                with lock:
                    while n_merged in finished:
                        result = finished.pop(n_merged)
                        total[:] = [merge(total[0], result) if total else result]
                        n_merged += 1
        finally:
            # After an error or Ctrl-C, the others stop too.
            with lock:
                waiting.clear()

    helpers = [_pool(threads, os.getpid()).submit(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return total[0]


def side_by_side(jobs: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """Long jobs. After an error or Ctrl-C, those under way end at their next report of progress."""
    abandoned = threading.Event()

    def run(job: Callable[[], Result]) -> list[Result]:
        with progress.ending_when(abandoned):
            return [job()]

    try:
        return merged(run, jobs, operator.add, threads)
    finally:
        abandoned.set()


class _Pool(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Result], /, *args: Any, **options: Any) -> Future[Result]:
        """Python closes pools once the main thread ends, though a fit may go on in another."""
        try:
            return super().submit(function, *args, **options)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
        done: Future[Result] = Future()
        done.set_result(function(*args, **options))
        return done


@cache
def _pool(threads: int, process: int) -> _Pool:
    """Kept per process, because a forked child inherits a pool but not its threads."""
    return _Pool(threads, thread_name_prefix="slopewise")


@cache
def _blas(scipy_loaded: bool) -> Any:
    """Looked up again once SciPy has loaded its own copy of BLAS."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


_lock = threading.Lock()
_holders = 0
_threads_before: dict[str, tuple[Any, int]] = {}


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so concurrent fits share it and the last to leave lifts it.

    Entering it again takes in any copy of BLAS that has been loaded since.
    """
    global _holders
    with _lock:
        # threadpoolctl's own `limit` first describes every library, which a small fit would feel.
        for blas in _blas("scipy.linalg" in sys.modules):
            if blas.filepath not in _threads_before:
                _threads_before[blas.filepath] = blas, blas.num_threads
                _set_threads(blas, 1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            while _threads_before and not _holders:
                _set_threads(*_threads_before.popitem()[1])


@contextmanager
def fitting_arithmetic() -> Iterator[None]:
    """One result on any number of threads. A chance may round to zero, whatever the caller's `np.seterr`."""
    with single_threaded_blas(), np.errstate(under="ignore"):
        yield


def _set_threads(blas: Any, count: int) -> None:
    """threadpoolctl heeds only the first thread to set OpenBLAS's count, until that claim is cleared."""
    clear = getattr(blas, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    blas.set_num_threads(count)
    clear(force=True)
