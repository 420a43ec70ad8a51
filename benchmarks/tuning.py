"""Find a peer's best settings: its fastest thread counts and its loosest sufficient tolerance."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.timing import Entrant, Threads, measure

MAX_GAP = 1e-6
LOOSEST, TIGHTEST = 1e4, 1e-14
CLOSE = 1.25  # within this factor, one run does not settle which setting is faster
LONG_SECONDS = 20.0  # warming up gains nothing on a run this long, so it is not repeated

Gap = Callable[[Any], float]


class Trial(NamedTuple):
    seconds: float
    gap: float
    tol: float | None
    threads: Threads

    @property
    def accurate(self) -> bool:
        return self.gap <= MAX_GAP

    @property
    def settings(self) -> str:
        tol = "" if self.tol is None else f"tol {self.tol:.0e}, "
        return f"{tol}threads: {self.threads.blas} BLAS, {self.threads.openmp} OpenMP"


def tune(peer: Entrant, gap: Gap, limit: float, to_beat: float) -> Trial:
    """Return the peer's fastest accurate trial, or its tightest one if none is accurate.

    Raise TimeoutError if it cannot finish in `limit` seconds. One that takes twice `to_beat` is not replayed.
    """

    def attempt(tol: float | None, threads: Threads, final: bool = False) -> Trial:
        seconds, answer = measure(peer, tol, threads, limit * (CLOSE if final else 1), final=final)
        return Trial(seconds, gap(answer), tol, threads)

    def by_speed(tol: float | None, choices: list[Threads]) -> list[Trial]:
        trials = []
        for threads in choices:
            with contextlib.suppress(TimeoutError):
                trials.append(attempt(tol, threads))
        return sorted(trials, key=_rank)

    # Threads are ranked at the starting tolerance, where runs are short; close calls are replayed below.
    probes = by_speed(peer.tol, list(peer.threads))
    if not probes:
        raise TimeoutError
    best, *others = probes
    close = [probe.threads for probe in others if probe.seconds < CLOSE * best.seconds]
    if peer.tol is not None:
        best = _loosest(best, lambda tol: attempt(tol, probes[0].threads))
    if not best.accurate or best.seconds > min(LONG_SECONDS, 2 * to_beat):
        return best
    best = min([best, *by_speed(best.tol, close)], key=_rank)
    with contextlib.suppress(TimeoutError):
        best = min(best, attempt(best.tol, best.threads, final=True), key=_rank)
    return best


def _rank(trial: Trial) -> tuple[bool, float]:
    return not trial.accurate, trial.seconds


def _loosest(trial: Trial, attempt: Callable[[float], Trial]) -> Trial:
    """Step by decades to the last accurate tolerance, then try half a decade looser."""
    if trial.accurate:
        while trial.tol < LOOSEST and (looser := attempt(trial.tol * 10)).accurate:
            trial = looser
    while not trial.accurate:
        if trial.tol <= TIGHTEST:
            return trial
        trial = attempt(trial.tol / 10)
    between = attempt(trial.tol * math.sqrt(10))
    return between if between.accurate else trial
