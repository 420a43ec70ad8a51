"""Proximal Newton steps from one alpha to the next, on a Hessian that is kept for as long as it serves.

The Hessian only steers: values and gradients are always those of all rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.hessians import MOST_BLOCK_TERMS, has_room_for_blocks
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.column_model import ColumnModel, suits_columns
from slopewise.solvers.kept_hessian import KeptHessian
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.signs import MOST_SIGNS, SignGuesser

# Where the whole Hessian has fallen short at one alpha, many steps would not help at a smaller one.
_MOST_STEPS, _MOST_STEPS_IN_VAIN = 3000, 30
# Sweeps over the columns that crawl on and gain less than this share of the objective have stalled.
STALLED, _STALLED_GAP = 1e-9, 1e-4
# The duality gap that sweeps over the columns must reach, as a share of the objective.
_GAP = 9e-7
# After this many steps that lower neither the objective nor the promised gain, rounding is taken to be why.
# Far from the minimum it takes ten times as many, since giving up there leaves no answer.
_MOST_IDLE = 20
# Steps at one alpha after which the Hessian's blocks have proved too little. A tight tolerance gets more.
_MOST_BLOCK_STEPS = 100
# The whole Hessian of this many parameters pays for itself by saving one step.
_WHOLE_STEP = 600
# On a path with a ridge it must save more, as its factor does not last from one alpha to the next. The long
# way to the first alpha says little about the rest.
_RIDGE_STEPS, _FIRST_RIDGE_STEPS = 4, 30
# Gains below this share of the objective that no longer shrink are rounding.
NOISE = 1e-11
# Where only the gradient doubts an answer, it stands once this many more steps on the whole Hessian gain
# nothing.
MOST_DOUBTING = 60
# Each step is solved to within this share of its gain.
_SHARE = 1e-2
# After a step that gains the first share of the objective, the Hessian is measured again at the first step
# that gains less than the second.
_FAR, _NEAR = 0.1, 0.01


def is_rough(tolerance: float) -> bool:
    """Whether it asks for the objective to about 1e-6, as along a large path, and not to rounding."""
    return tolerance > 1e-8


@dataclass(frozen=True)
class Stop:
    """The answer at one alpha."""

    parameters: Array
    converged: bool = True
    steps: int = 1


class Tracker:
    """Follows the minimum as alpha changes.

    `unit` turns parameters into what the penalty sees. `rough` allows a Hessian in single precision.
    `is_path` says that many alphas will follow closely on each other.
    """

    def __init__(
        self,
        objective: Likelihood | Quadratic,
        start: Array,
        unit: Array,
        l1_ratio: float,
        rough: bool,
        is_path: bool = False,
    ) -> None:
        self.objective, self.shape = objective, start.shape
        flat = np.tile(unit, len(start))
        self.l1, self.l2 = l1_ratio * flat, (1 - l1_ratio) * flat**2
        self.trail: list[tuple[float, Array]] = []
        self.model: KeptHessian | ColumnModel
        self.evaluate, self.most_steps = objective.evaluate, _MOST_STEPS
        if isinstance(objective, Likelihood) and suits_columns(objective, is_path and rough):
            self.point = self.evaluate(start)
            self._take_columns(objective)
        else:
            self.model = KeptHessian(objective, start, rough=rough)
            if self.model.cheap:
                self.evaluate = self.model.evaluate
            self.point = self.evaluate(start)
        self.signs = None
        if isinstance(objective, Quadratic) and start.size <= MOST_SIGNS:
            self.signs = SignGuesser(objective, self.l1 > 0)

    def solve(self, alpha: float, tolerance: float) -> Stop:
        """Stop when the objective is within `tolerance` of its minimum, relatively."""
        penalty, model = ElasticNet(alpha * self.l1, alpha * self.l2), self.model
        # A path gains from the classes' own blocks only while sweeps on them are quick.
        crawls = isinstance(model, KeptHessian) and model.has_crawled and not model.is_whole
        if crawls and isinstance(self.objective, Likelihood) and suits_columns(self.objective):
            self._take_columns(self.objective)
        # A ridge near rounding error would leave the equations of repeated columns singular.
        is_firm = self.l1.any() or penalty.l2[self.l2 > 0].min(initial=1.0) > 1e-8
        if (
            self.signs is not None
            and is_firm
            and (point := self.signs.minimum(penalty, self.point.parameters))
        ):
            self.point, self.trail = point, [*self.trail[-1:], (alpha, point.parameters.ravel())]
            return Stop(point.parameters)
        stop = self._descend(penalty, self._extrapolate(alpha), tolerance)
        is_in_vain = self.model.is_whole and not stop.converged and stop.steps >= _MOST_STEPS_IN_VAIN
        self.most_steps = _MOST_STEPS_IN_VAIN if is_in_vain else _MOST_STEPS
        self.trail = [*self.trail[-1:], (alpha, stop.parameters.ravel())]
        return stop

    def _descend(self, penalty: ElasticNet, guess: Array, tolerance: float) -> Stop:
        # A quadratic is its own model, so nothing is gained by stopping short to look at it again.
        share, noise = (0.0, self.objective.value) if isinstance(self.objective, Quadratic) else (_SHARE, 0.0)
        last_gain = least_gain = least_value = doubted = doubted_at = np.inf
        is_far, idle_steps, patience = False, 0, (guess.size / _WHOLE_STEP) ** 2
        if is_rough(tolerance) and self.l2.any():
            patience += _RIDGE_STEPS if self.trail else _FIRST_RIDGE_STEPS
        for steps in range(1, self.most_steps + 1):
            model, centre, gradient = self.model, self.point.parameters.ravel(), self.point.gradient.ravel()
            value = abs(self.point.value) + penalty.value(centre)
            enough = max(tolerance * model.trust * value, 1e-300)
            if model.strictness < 1 and not model.is_whole:
                # Between nearly equal columns, most of what is left lies across the classes' blocks.
                enough *= 1e-5
            inner = 0.02 * enough, share
            target = self._recentred(model.minimize(centre, gradient, penalty, guess, *inner), penalty)
            if isinstance(self.objective, Quadratic) and self.objective.hides(target, value):
                # Further steps would follow that rounding, to a loss below zero and on to overflow.
                return Stop(self.point.parameters, False, steps)
            step = target - centre
            slope = float(gradient @ step) + penalty.change(centre, target)
            gain = abs(slope + 0.5 * model.bend(step))
            # Rounding keeps the gains of an ill-conditioned fit from shrinking any further.
            is_noise = model.is_whole and last_gain / 2 < gain < max(NOISE * value, 1e-14 * noise)
            converged, last_gain = bool(gain <= enough or is_noise), gain
            is_near = gain < STALLED * value
            if converged and isinstance(model, ColumnModel):
                converged = model.confirms(target, gradient, penalty, max(tolerance, _GAP) * value)
            if isinstance(model, ColumnModel) and model.crawls and is_near:
                # What is left lies along directions so flat that only the whole Hessian would follow them.
                if self._take_whole_hessian():
                    continue
                # The gradient must bear that out. This is its term of the duality gap.
                converged |= bool(penalty.excess(centre, gradient) @ np.abs(target) < _STALLED_GAP * value)
            idle_steps = idle_steps + 1 if gain >= 0.999 * least_gain and value >= least_value else 0
            least_gain, least_value = min(gain, least_gain), min(value, least_value)
            has_true_hessian = model.is_whole or isinstance(model, ColumnModel)
            if has_true_hessian and idle_steps >= _MOST_IDLE * (1 if is_near else 10):
                return Stop(target.reshape(self.shape), is_near, steps)
            slack = max(tolerance, NOISE) * value
            if converged and self._is_level(penalty, target, slack):
                break
            if converged and value < doubted - slack:
                doubted, doubted_at = value, steps
            if steps > doubted_at + MOST_DOUBTING and value >= doubted - slack:
                if not self._take_whole_hessian():
                    return Stop(self.point.parameters, model.is_whole, steps)
                doubted_at = steps
                continue
            if (moved := self._search_line(target, slope, 1e-13 * value, penalty)) is not None:
                arrived = is_far and gain < _NEAR * value
                is_far = not arrived and (is_far or gain > _FAR * value)
                model.follow(self.point, moved, struggling=steps % 12 == 0, arrived=arrived)
                self.point = moved
            elif not model.renew(self.point.parameters, is_inherited=steps == 1):
                return Stop(self.point.parameters, converged, steps)
            # Where a class's own block makes sweeps crawl, steps crawl too for want of the rest.
            crawls = isinstance(model, KeptHessian) and model.has_crawled and steps > patience
            if crawls or steps == _MOST_BLOCK_STEPS * (1 if is_rough(tolerance) else 4):
                self._take_whole_hessian()
            guess = self.point.parameters.ravel()
        return Stop(target.reshape(self.shape), converged, steps)

    def _is_level(self, penalty: ElasticNet, target: Array, most_gain: float) -> bool:
        """Whether no one parameter would gain more, were its column to bend no more than a scaled one can.

        A far row bends it much more, and so hides the gain, but only until a few steps have made it certain.
        """
        if isinstance(self.objective, Quadratic) or not self.objective.loss.classifies:
            return True
        return bool(penalty.excess(target, self.point.gradient.ravel()).max() ** 2 <= most_gain)

    def _take_columns(self, objective: Likelihood) -> None:
        self.model = ColumnModel(objective, self.point.parameters)
        if self.model.columns.has_twins:
            self._take_whole_hessian()

    def _take_whole_hessian(self) -> bool:
        """Sparse columns that nearly repeat need it, as do nearly separated classes. Says if it was taken."""
        objective = self.objective
        if isinstance(objective, Quadratic) or self.model.is_whole:
            return False
        if not has_room_for_whole(objective):
            return False
        self.model = KeptHessian(objective, self.point.parameters, rough=False, overlapping=True)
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

    def _search_line(self, target: Array, slope: float, noise: float, penalty: ElasticNet) -> Point | None:
        centre, length = self.point.parameters.ravel(), 1.0
        while length > 1e-18:
            trial = self.evaluate(target.reshape(self.shape))
            rise = trial.value - self.point.value + penalty.change(centre, target)
            # A quadratic is its own model, and its value is a difference that rounding can swamp.
            if isinstance(self.objective, Quadratic) or rise <= 1e-4 * length * min(slope, 0) + noise:
                return trial
            target, length = centre + 0.3 * (target - centre), 0.3 * length
        return None


def has_room_for_whole(objective: Likelihood) -> bool:
    n_scores = objective.loss.n_scores
    is_small = n_scores == 1 or n_scores * objective.basis.size <= MOST_BLOCK_TERMS
    return is_small and has_room_for_blocks(objective, overlapping=True)
