"""The path of a lasso or elastic net, solved on the columns likely to matter and confirmed on all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.views import View, rows_of
from slopewise.linalg import Array
from slopewise.objectives.hessians import has_room_for_blocks, is_mostly_zero
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.column_model import suits_columns
from slopewise.solvers.proximal import Stop, Tracker, is_rough
from slopewise.solvers.tied_slopes import FarRowTracker, SplitHessian

# With no more columns than this, screening them costs more than it saves.
FEW_COLUMNS = 300
# Alphas within this factor share a working set, and one pass confirms them all.
_RUN = 0.7
_LEAST_CANDIDATES, _MANY_ENTERING = 50, 700
_LONG_PATH = 30
_COLUMNS_PER_LEAD_IN = 430
# Each alpha on the way to a single one is this share of the last.
_LEAD_IN = 0.3


class _Answer(NamedTuple):
    alpha: float
    parameters: Array
    entry: Array


def tracker_for(
    objective: Likelihood | Quadratic,
    start: Array,
    unit: Array,
    l1_ratio: float,
    tolerance: float,
    may_tie: bool,
    n_alphas: int,
) -> Tracker:
    """`may_tie` says that far rows may tie slopes together, in the scaling of the near ones."""
    if may_tie and isinstance(objective, Likelihood) and (n_far := SplitHessian.count(objective)):
        return FarRowTracker(objective, start, unit, l1_ratio, n_far)
    if isinstance(objective, Likelihood) and objective.loss.is_quadratic and has_room_for_blocks(objective):
        objective = Quadratic.of(objective, start)
    return Tracker(
        objective, start, unit, l1_ratio, rough=is_rough(tolerance), is_path=n_alphas >= _LONG_PATH
    )


def screened_path(
    objective: Likelihood,
    start: Array,
    unit: Array,
    l1_ratio: float,
    alphas: Sequence[float],
    tolerance: float,
    may_tie: bool,
) -> Iterator[Stop]:
    """The answer at each alpha, from the largest down."""
    track = partial(
        tracker_for, l1_ratio=l1_ratio, tolerance=tolerance, may_tie=may_tie, n_alphas=len(alphas)
    )
    parameters, entry = start, _entry_alphas(objective.evaluate(start).gradient, unit * l1_ratio)
    queue = _with_lead_in(alphas, float(entry[unit > 0].max(initial=0)), tolerance)
    unscreened = _is_better_whole(objective, len(queue) - len(alphas)) or (
        not is_rough(tolerance) and _is_crowded(objective, entry, alphas[0])
    )
    if unscreened:
        queue = [(alpha, tolerance, True) for alpha in alphas]
    spent, failed = 0, np.zeros(0, dtype=np.intp)
    trail: list[_Answer] = []
    while queue:
        run = [item for item in queue[:16] if item[0] >= _RUN * queue[0][0]]
        places = np.union1d(_working_set(parameters, entry, run[-1][0], trail), failed)
        if unscreened or 2 * len(places) > objective.engine.width:
            tracker = track(objective, parameters, unit)
            for alpha, its_tolerance, wanted in queue:
                stop = tracker.solve(alpha, its_tolerance)
                yield from [stop] * wanted
            return
        part = _WorkingSet(objective, places)
        # A set that must grow is solved again, which to the last digits costs more than screening saves.
        if not is_rough(tolerance) and part.is_heavy:
            unscreened = True
            continue
        tracker = track(part.objective, parameters[:, places], unit[places])
        tracker.trail = [(answer.alpha, answer.parameters[:, places].ravel()) for answer in trail]
        stops = [tracker.solve(alpha, its_tolerance) for alpha, its_tolerance, _ in run]
        for (alpha, _, wanted), stop, gradient in zip(run, stops, part.gradients(stops), strict=True):
            parameters, entry = np.zeros_like(start), _entry_alphas(gradient, unit * l1_ratio)
            parameters[:, places] = stop.parameters
            spent += stop.steps
            # An alpha on the way is only a start for the next, so it may lack a few columns.
            if wanted and np.delete(entry, places).max(initial=0) > alpha * (1 + 1e-10):
                # The set only grows until this alpha is passed, so the search ends.
                failed = places if len(failed) else places[entry[places] >= alpha * (1 - 1e-3)]
                # A trend could rank the missing columns below others each time.
                failed = np.union1d(failed, np.flatnonzero(entry > alpha)) if len(trail) == 2 else failed
                break
            queue.pop(0)
            failed = failed[:0]
            trail = [*trail[-1:], _Answer(alpha, parameters, entry)] if wanted else []
            if wanted:
                yield Stop(parameters, stop.converged, spent)
                spent = 0


def _entry_alphas(gradient: Array, l1: Array) -> Array:
    """The alpha below which each column cannot stay at zero. That of the intercept is infinite."""
    return np.asarray(np.divide(np.abs(gradient).max(axis=0), l1, out=np.full(len(l1), np.inf), where=l1 > 0))


def _with_lead_in(alphas: Sequence[float], last: float, tolerance: float) -> list[tuple[float, float, bool]]:
    """Each alpha, its tolerance and whether it was asked for. A long jump would let in too many columns."""
    queue = []
    for alpha in alphas:
        for _ in range(20):
            if alpha >= (last := _LEAD_IN * last):
                break
            queue.append((last, 1e-4, False))
        queue.append((alpha, tolerance, True))
        last = min(alpha, 2 * last)
    return queue


def _is_better_whole(objective: Likelihood, n_lead_ins: int) -> bool:
    """Whether a tall table's whole Hessian costs less than working sets would."""
    engine = objective.engine
    if not has_room_for_blocks(objective):
        return False
    if is_mostly_zero(objective):
        # A pass spends its time on each row's loss, which confirming a working set would take again.
        return engine.n_stored > engine.width**2
    return engine.n_rows > 2 * engine.width and engine.width < _COLUMNS_PER_LEAD_IN * n_lead_ins


def _is_crowded(objective: Likelihood, entry: Array, alpha: float) -> bool:
    """Whether a sparse table's working sets would end up heavy, and so are not worth starting on."""
    # About as many columns will be in use as would enter at once, but no more than there are rows.
    n_used = min(int(np.count_nonzero(entry > alpha)), objective.engine.n_rows)
    if n_used <= _MANY_ENTERING or not (is_mostly_zero(objective) and suits_columns(objective)):
        return False
    return _WorkingSet(objective, np.sort(np.argsort(-entry)[:n_used])).is_heavy


def _working_set(parameters: Array, entry: Array, alpha: float, trail: Sequence[_Answer]) -> Array:
    """The columns in use, and those nearest to entering."""
    in_use = parameters.any(axis=0) | np.isinf(entry)
    n_used = int(np.count_nonzero(in_use))
    if len(trail) == 2 and trail[0].alpha > trail[1].alpha:
        # Where the gradient is heading tells twice as well which columns will enter as where it is.
        before, last = trail
        with np.errstate(invalid="ignore"):
            trend = (last.entry - before.entry) * (last.alpha - alpha) / (before.alpha - last.alpha)
        entry = last.entry + np.maximum(trend, last.entry * (alpha / last.alpha - 1))
        due = min(len(entry) // 50, 100) + int(1.5 * np.count_nonzero((entry > alpha) & ~in_use))
        # Correlated columns all head in together, though few enter, and a large set ends the screening.
        due = min(due, 5 * n_used, len(entry) // 8)
    else:
        due = int(np.count_nonzero((entry > 0.9 * alpha) & ~in_use))
        due = min(due, n_used // 2 if n_used < 1000 else n_used)
    size = min(n_used + _LEAST_CANDIDATES + due, len(entry))
    return np.argpartition(np.where(in_use, -np.inf, -entry), size - 1)[:size]


class _WorkingSet:
    """The likelihood of some parameters alone. Rows in memory have those columns gathered once."""

    def __init__(self, whole: Likelihood, places: Array) -> None:
        self.whole, engine, scaling = whole, whole.engine, whole.basis.scaling.keeping(places)
        self.columns = scaling.kept[scaling.kept > 0]
        width = 1 + len(self.columns)
        shift = None if scaling.shift is None else scaling.shift[np.append(0, self.columns)]
        self.scaling = Scaling(
            width, np.arange(width - len(places), width), scaling.centre, scaling.scale, shift
        )
        self.engine: View | MemoryEngine = View(engine, self._cut, engine.n_rows, width)
        if isinstance(engine, MemoryEngine):
            self.engine = MemoryEngine.gathering(self.engine)
        self.objective = replace(whole, engine=self.engine, basis=self.scaling)

    @property
    def is_heavy(self) -> bool:
        """Whether sweeps over these sparse columns cost nearly as much as sweeps over all."""
        is_large = is_mostly_zero(self.whole) and 5 * self.engine.n_stored > self.whole.engine.n_stored
        return is_large and suits_columns(self.objective)

    def gradients(self, stops: Sequence[Stop]) -> Array:
        """The gradient in every parameter at each of the stops, from one pass."""
        whole, loss = self.whole, self.whole.loss
        coefs = [self.scaling.expand(stop.parameters) for stop in stops]

        def sums(block: Block) -> Array:
            gathered = self.engine.rows if isinstance(self.engine, MemoryEngine) else None
            part = self.scaling.prepare(
                self._cut(block) if gathered is None else gathered.take(rows_of(block))
            )
            residuals = np.vstack([loss.mean(part.scores(coef)) - loss.observed(block.y) for coef in coefs])
            return whole.basis.prepare(block).x.transpose_times(block.weigh(residuals))

        gradients = whole.basis.pull(whole.engine.sum(sums)) / whole.total_weight
        return gradients.reshape(len(stops), loss.n_scores, -1)

    def _cut(self, block: Block) -> Block:
        return block.with_x(block.x.columns(self.columns))
