"""Time one entrant at one setting."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from signal import SIGALRM, raise_signal
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.isolation import deadline, in_child

CORES = len(os.sched_getaffinity(0))
MAX_SECONDS = 900.0


class Threads(NamedTuple):
    """The two pools are sized apart: they compete for cores, and a peer often does best with one idle."""

    blas: int
    openmp: int


_COUNTS = sorted({1, CORES, max(CORES // 2, 1)}, reverse=True)
THREAD_CHOICES = tuple(Threads(*pair) for pair in product(_COUNTS, repeat=2))


@dataclass(frozen=True)
class Entrant:
    """`fit(tol)` is timed; `answer` turns its result into what the race judges, and is not.

    `tol` is where the search for the loosest sufficient tolerance starts; None if there is none to tune.
    """

    name: str
    fit: Callable[[float | None], Any]
    answer: Callable[[Any], Any]
    tol: float | None = None
    threads: Sequence[Threads] = THREAD_CHOICES
    # Of a peer in another process, which times itself and answers with `own_seconds`: its time to start.
    startup: float = 0.0


def measure(
    entrant: Entrant,
    tol: float | None = None,
    threads: Threads | None = None,
    limit: float = MAX_SECONDS,
    *,
    final: bool = False,
) -> tuple[float, Any]:
    """Return the best time and the answer, or raise TimeoutError once a run exceeds `limit` seconds.

    A final timing is the best of at least three runs. The first warms up, and the rest last a second or more.
    """
    min_runs, min_seconds = (3, 1.0) if final else (1, 0.15)

    def repeat() -> tuple[float, Any]:
        warnings.simplefilter("ignore")  # the judge decides who converged
        if threads:
            threadpool_limits(threads._asdict())
            # For entrants that start a command.
            os.environ.update(OPENBLAS_NUM_THREADS=str(threads.blas), OMP_NUM_THREADS=str(threads.openmp))
        times: list[float] = []
        spent = 0.0
        while len(times) < min_runs or spent < min_seconds:
            result = None  # free the last result off the clock
            with deadline(limit + entrant.startup):
                start = time.perf_counter()
                result = entrant.fit(tol)
                times.append(getattr(result, "own_seconds", time.perf_counter() - start))
                if len(times) > 1:
                    spent += time.perf_counter() - start
                elif not final:
                    spent = times[0]
                if times[-1] > limit:
                    raise_signal(SIGALRM)
        return min(times), entrant.answer(result)

    return in_child(repeat)


def floor_of(X: Any, needs_gram: bool) -> tuple[float, str]:
    """The least time that a fit of X can take on all cores, and what sets it.

    That is one reading of X or, for a fit that needs X'X, its multiply-adds at BLAS's best speed.
    """

    def seconds(product: Callable[[], Any]) -> float:
        return measure(Entrant("floor", lambda _: product(), lambda _: None), final=True)[0]

    ones, square = np.ones(X.shape[1], X.dtype), np.ones((2000, 2000))
    floors = [(seconds(lambda: X @ ones), "read")]
    if needs_gram:
        floors.append((seconds(lambda: square @ square) / 2000**3 * X.size * (X.shape[1] + 1) / 2, "X'X"))
    return max(floors)
