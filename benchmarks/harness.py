"""What a race is, and how a timed one is run."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import Row, duration
from benchmarks.timing import MAX_SECONDS, Entrant, floor_of, measure
from benchmarks.tuning import MAX_GAP, Gap, tune

# A peer is abandoned once it is clearly behind the best so far. The extra seconds cover a cold start.
BEHIND_FACTOR, BEHIND_SECONDS = 1.3, 0.5


@dataclass(frozen=True)
class Race:
    name: str
    work: str
    run: Callable[[float, bool], Row]  # (scale, only_ours)


@dataclass(frozen=True)
class Contest:
    """List the likely winners first among `peers`: they set the time limit for the rest.

    `judge` gets our answer and returns the function that gives any answer's relative gap to the optimum.
    """

    ours: Entrant
    peers: Sequence[Entrant]
    judge: Callable[[Any], Gap]
    most_seconds: float = MAX_SECONDS
    notes: Sequence[str] = ()
    # A large array to find the machine's floor for, and whether the fit's standard errors need its X'X.
    floor: Any = None
    needs_gram: bool = True


def agreement(ours: Any) -> Gap:
    """A judge for work that has no optimum: the peer must give our figures."""
    return lambda answer: float(np.max(np.abs(np.subtract(answer, ours))))


Setup = Callable[[float, Path], Contest]  # (scale, a temporary folder)


def timed(name: str, work: str, target: float) -> Callable[[Setup], Race]:
    """Turn a setup function into a race that we must win by a factor of `target`."""
    return lambda setup: Race(name, work, partial(_run, setup, target))


def _run(setup: Setup, target: float, scale: float, only_ours: bool) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        contest = setup(scale, Path(folder))
        try:
            ours, answer = measure(contest.ours, final=True)
        except (TimeoutError, ChildProcessError):
            return Row("failed", f"{target:g}x", met=False)
        gap = contest.judge(answer)
        row = Row(duration(ours), f"{target:g}x", gap=gap(answer), notes=list(contest.notes))
        if contest.floor is not None:
            seconds, cause = floor_of(contest.floor, contest.needs_gram)
            row.floor = f"{duration(seconds)} ({cause})"
        _progress(f"slopewise: {row.ours}, gap {row.gap:.0e}")

        best = float("inf")
        for peer in () if only_ours else contest.peers:
            limit = min(best * BEHIND_FACTOR + BEHIND_SECONDS, contest.most_seconds)
            seconds, outcome = _outcome(peer, gap, limit, best)
            row.notes.append(f"{peer.name}: {outcome}")
            _progress(row.notes[-1])
            if seconds is not None and seconds < best:
                best, row.peer = seconds, f"{peer.name}, {duration(seconds)}"
        if row.peer:
            # A peer keeps its best of several processes, spread over minutes, so we get a second one.
            ours = min(ours, measure(contest.ours, final=True)[0])
            row.ours, row.speedup = duration(ours), best / ours
            row.ratio, row.met = f"{row.speedup:.2f}x", row.speedup >= target
        if not row.gap <= MAX_GAP:
            row.met = False
        return row


def _outcome(peer: Entrant, gap: Gap, limit: float, to_beat: float) -> tuple[float | None, str]:
    """The peer's time, if it has one that counts, and how it fared in words."""
    try:
        trial = tune(peer, gap, limit, to_beat)
    except TimeoutError:
        return None, f"slower than {duration(limit)}"
    except ChildProcessError as error:
        return None, f"failed ({error})"
    if not trial.accurate:
        return None, f"stops {trial.gap:.0e} above the optimum ({trial.settings})"
    if trial.gap < -MAX_GAP / 10:
        raise RuntimeError(f"{peer.name} ends {-trial.gap:.0e} below the supposed optimum")
    return trial.seconds, f"{duration(trial.seconds)} ({trial.settings})"


def _progress(line: str) -> None:
    print(f"  {line}", file=sys.stderr)
