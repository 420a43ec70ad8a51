"""Proximal Newton steps from one alpha to the next, on a Hessian that is kept for as long as it serves.

The Hessian only steers: values and gradients are always those of all rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.hessians import MOST_COUPLED_IN_NEED, has_room_for_blocks, hessian_blocks, is_sparse
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.objectives.written_out import written_out
from slopewise.solvers.column_model import ColumnModel, suits_columns
from slopewise.solvers.local_model import ElasticNet, LocalModel, nearly_repeat
from slopewise.solvers.signs import MOST_SIGNS, SignGuesser

_MOST_STEPS = 3000
# Sweeps over the columns that crawl on and gain less than this share of the objective have stalled.
_STALLED, _STALLED_GAP = 1e-9, 1e-4
# Multiply-adds below which a new Hessian at every step is the cheapest way.
_CHEAP_HESSIAN = 2e6
_ROWS_PER_TERM = 40
_MOST_PAIRS = 20
# With fewer columns than this, X'WX is no faster in single precision.
_LEAST_ROUNDED = 200
# Steps at one alpha after which the Hessian's blocks have proved too little. A tight tolerance gets more.
_MOST_BLOCK_STEPS = 100
# Each step is solved to within this share of its gain.
_SHARE = 1e-2
# After a step that gains the first share of the objective, the Hessian is measured again at the first step
# that gains less than the second.
_FAR, _NEAR = 0.1, 0.01


@dataclass(frozen=True)
class Stop:
    """The answer at one alpha."""

    parameters: Array
    converged: bool = True
    steps: int = 1


class Tracker:
    """Follows the minimum as alpha changes.

    `unit` turns parameters into what the penalty sees. `rough` allows a Hessian in single precision.
    """

    def __init__(
        self, objective: Likelihood | Quadratic, start: Array, unit: Array, l1_ratio: float, rough: bool
    ) -> None:
        self.objective, self.shape = objective, start.shape
        flat = np.tile(unit, len(start))
        self.l1, self.l2 = l1_ratio * flat, (1 - l1_ratio) * flat**2
        self.is_cheap, self.small, self.share = False, None, 1.0
        if isinstance(objective, Likelihood) and objective.engine.n_rows * start.size**2 < _CHEAP_HESSIAN:
            self.is_cheap, self.small = True, written_out(objective)
        self.evaluate = (self.small or objective).evaluate
        self.point = self.evaluate(start)
        self.trail: list[tuple[float, Array]] = []
        self.pairs: list[tuple[Array, Array]] = []
        self.rows_per_term = _ROWS_PER_TERM if len(start) == 1 else _ROWS_PER_TERM // 3
        is_tall = isinstance(objective, Quadratic) or objective.engine.n_rows > 4 * start.shape[1]
        # Well-conditioned columns can be summed in single precision even if the sweeps need double.
        is_large = isinstance(objective, Likelihood) and is_tall and start.shape[1] > _LEAST_ROUNDED
        self.precision = np.float32 if rough else np.float64
        self.rough, self.overlapping, self.strictness = rough or is_large, False, 1.0
        self.model: LocalModel | ColumnModel
        if not self._take_columns():
            first_block = self._measure().blocks[0, : start.shape[1], : start.shape[1]]
            # Along nearly equal columns each sweep gains too little to notice, however much is left.
            if self.rough and nearly_repeat(first_block, jointly=is_tall):
                self.rough, self.strictness = False, 1e-8 if rough else 1.0
                self._measure()
        self.signs = None
        if isinstance(objective, Quadratic) and start.size <= MOST_SIGNS:
            self.signs = SignGuesser(objective, self.l1 > 0)

    def solve(self, alpha: float, tolerance: float) -> Stop:
        """Stop when the objective is within `tolerance` of its minimum, relatively."""
        penalty = ElasticNet(alpha * self.l1, alpha * self.l2)
        # A ridge near rounding error would leave the equations of repeated columns singular.
        is_firm = self.l1.any() or penalty.l2[self.l2 > 0].min(initial=1.0) > 1e-8
        if (
            self.signs is not None
            and is_firm
            and (point := self.signs.minimum(penalty, self.point.parameters))
        ):
            self.point, self.trail = point, [*self.trail[-1:], (alpha, point.parameters.ravel())]
            return Stop(point.parameters)
        guess, last_gain, is_far = self._extrapolate(alpha), np.inf, False
        # A quadratic is its own model, so nothing is gained by stopping short to look at it again.
        share = 0.0 if isinstance(self.objective, Quadratic) else _SHARE
        for steps in range(1, _MOST_STEPS + 1):
            centre, gradient = self.point.parameters.ravel(), self.point.gradient.ravel()
            value = abs(self.point.value) + penalty.value(centre)
            enough = max(tolerance * self.trust * value, 1e-300)
            if self.strictness < 1 and not self.model.is_whole:
                # Between nearly equal columns, most of what is left lies across the classes' blocks.
                enough *= 1e-5
            inner = 0.02 * enough * self.strictness, share * self.strictness
            target = self.model.minimize(centre, gradient, penalty, guess, *inner)
            target = self._recentred(target, penalty)
            step = target - centre
            slope = float(gradient @ step) + penalty.change(centre, target)
            gain = abs(slope + 0.5 * self.model.bend(step))
            # Rounding keeps the gains of an ill-conditioned fit from shrinking any further.
            is_noise = self.model.is_whole and last_gain / 2 < gain < 1e-11 * max(value, self.noise)
            converged, last_gain = bool(gain <= enough or is_noise), gain
            if isinstance(self.model, ColumnModel) and self.model.crawls and gain < _STALLED * value:
                # What is left lies along directions so flat that only the whole Hessian would follow them.
                if self._take_whole_hessian():
                    continue
                # The gradient must bear that out. This is its term of the duality gap.
                converged |= bool(penalty.excess(centre, gradient) @ np.abs(target) < _STALLED_GAP * value)
            if converged:
                break
            moved = self._search_line(target, slope, value, penalty)
            if moved is not None:
                arrived = is_far and gain < _NEAR * value
                is_far = not arrived and (is_far or gain > _FAR * value)
                self._move(moved, struggling=steps % 12 == 0, arrived=arrived)
            elif steps == 1 or self.pairs or self.share < 1:
                # The Hessian may be old, or its sample too small.
                self.pairs.clear()
                self.rows_per_term *= 4
                self._measure()
            else:
                target = centre
                break
            if steps == _MOST_BLOCK_STEPS * (1 if tolerance > 1e-8 else 4):
                self._take_whole_hessian()
            guess = self.point.parameters.ravel()
        self.trail = [*self.trail[-1:], (alpha, target)]
        return Stop(target.reshape(self.shape), converged, steps)

    def _take_columns(self) -> bool:
        """Says if they were taken."""
        if not (isinstance(self.objective, Likelihood) and suits_columns(self.objective)):
            return False
        model = ColumnModel(self.objective)
        model.measure(self.point.parameters)
        self.model, self.trust, self.noise = model, 0.1, 0.0
        if model.columns.has_twins:
            self._take_whole_hessian()
        return True

    def _take_whole_hessian(self) -> bool:
        """Sparse columns that nearly repeat need it, as do nearly separated classes. Says if it was taken."""
        objective = self.objective
        if isinstance(objective, Quadratic) or self.model.is_whole:
            return False
        is_small = self.shape[0] == 1 or self.point.parameters.size <= MOST_COUPLED_IN_NEED
        if not (is_small and has_room_for_blocks(objective, overlapping=True)):
            return False
        self.overlapping, self.rough, self.strictness = True, False, 1e-8
        self.pairs.clear()
        self._measure()
        return True

    def _extrapolate(self, alpha: float) -> Array:
        """Between changes of its zeros, the lasso's path is nearly straight."""
        if len(self.trail) < 2 or self.trail[0][0] == self.trail[1][0]:
            return self.point.parameters.ravel()
        (before, earlier), (last, latest) = self.trail
        guess = latest + (latest - earlier) * min((alpha - last) / (last - before), 2.0)
        return np.where(guess * latest > 0, guess, 0.0)

    def _recentred(self, x: Array, penalty: ElasticNet) -> Array:
        """Moving all classes together changes no probability, so move them to where the penalty is least."""
        n_classes, size = self.shape
        if n_classes == 1:
            return x
        classes, l1, l2 = x.reshape(self.shape), penalty.l1[:size], penalty.l2[:size]
        # The best shift is the median of the values and of the minima of the parabolas between them.
        pulls = np.arange(-n_classes, n_classes + 1, 2)[:, None] * l1 / np.maximum(l2, 1e-100)
        points = np.concatenate([classes, (pulls + (l2 > 0) * classes.sum(axis=0)) / n_classes])
        points.sort(axis=0)
        return np.asarray((classes - points[n_classes]).ravel())

    def _search_line(self, target: Array, slope: float, value: float, penalty: ElasticNet) -> Point | None:
        centre, length = self.point.parameters.ravel(), 1.0
        while length > 1e-18:
            trial = self.evaluate(target.reshape(self.shape))
            rise = trial.value - self.point.value + penalty.change(centre, target)
            # A quadratic is its own model, and its value is a difference that rounding can swamp.
            if isinstance(self.objective, Quadratic) or rise <= 1e-4 * length * min(slope, 0) + 1e-13 * value:
                return trial
            target, length = centre + 0.3 * (target - centre), 0.3 * length
        return None

    def _move(self, moved: Point, struggling: bool, arrived: bool) -> None:
        pair = (
            (moved.parameters - self.point.parameters).ravel(),
            (moved.gradient - self.point.gradient).ravel(),
        )
        self.point = moved
        if isinstance(self.objective, Quadratic):
            return
        if isinstance(self.model, ColumnModel):
            if not self.objective.loss.is_quadratic:
                self.model.measure(moved.parameters)
            return
        self.pairs.append(pair)
        # Rare flags and heavy tails fool a sample, which shows as slow progress.
        resample = struggling and (self.share < 1 or self.rough)
        if resample:
            self.rows_per_term, self.rough = 4 * self.rows_per_term, self.rough and self.share < 1
        if arrived and self.model.is_whole:
            self.pairs.clear()
            self._measure()
        elif resample or len(self.pairs) >= self.patience:
            self.pairs = self.pairs[len(self.pairs) - self.patience // 4 :]
            self._measure()
        else:
            self.model.learn(*pair)

    def _measure(self) -> LocalModel:
        """A new model of blocks, in place of whichever there was."""
        objective = self.objective
        if isinstance(objective, Quadratic):
            self.model, self.trust, self.noise = (
                LocalModel(objective.matrix[None].copy()),
                0.1,
                objective.value,
            )
            return self.model
        engine, size = objective.engine, self.shape[1]
        takes_all = is_sparse(objective) or self.is_cheap
        self.share = 1 if takes_all else min(self.rows_per_term * max(size, 100) / engine.n_rows, 1)
        if self.small:
            blocks = self.small.hessian_at(self.point.parameters)[None]
        else:
            rough = self.rough and not self.is_cheap
            blocks = hessian_blocks(objective, self.point.parameters, self.share, rough, self.overlapping)
        self.model = LocalModel(blocks.astype(np.promote_types(blocks.dtype, self.precision), copy=False))
        n_blocks, block_size, _ = self.model.blocks.shape
        self.patience = 1 if self.is_cheap and n_blocks == 1 else _MOST_PAIRS
        # The less of the Hessian the model holds, the further it can understate what is left to gain.
        self.trust, self.noise = 1.0 if n_blocks == 1 else 0.1 if block_size > 1 else 0.003, 0.0
        for pair in self.pairs:
            self.model.learn(*pair)
        return self.model
