"""Penalized fits beside rows that are far out in several columns, and so tie their slopes together."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.views import View
from slopewise.linalg import Array, lower_pairs
from slopewise.objectives.curvature import centred
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.proximal import MOST_DOUBTING, NOISE, STALLED, Stop, Tracker, has_room_for_whole
from slopewise.solvers.within_signs import StiffRoot

# The scaled length from which a row is kept out of X'WX, and the most values that such rows may take.
_FAR, _MOST_APART = 1e5, 20_000_000
# How far a parameter may move before the near rows are measured again, and the most steps until they are.
# In a heavy tail, some of them bend quite differently after a far smaller move.
_STALE, _STALE_STEPS = 0.03, 8
# Curvature too slight to hide anything.
_SLIGHT = 1e-6
# Steps at one alpha after which far rows are taken out of the Hessian, and the most steps from then on.
_MOST_STEPS_TOGETHER, _MOST_STEPS_APART = 60, 500
# The most of the objective that may be lost to the rounding of slopes that a far row ties.
_TIED = 1e-7
# Past the first scaled value, far rows are kept apart from the start. Past the second that would not help.
_TYING, _BEYOND_DIGITS = 1e7, 1e17


class FarRowTracker(Tracker):
    """Beside far rows, an answer stands only if the gradient, or a Hessian that keeps them apart, agrees."""

    def __init__(self, objective: Likelihood, start: Array, unit: Array, l1_ratio: float, n_far: int) -> None:
        super().__init__(objective, start, unit, l1_ratio, rough=False)
        has_room = has_room_for_whole(objective) and SplitHessian.has_room(objective, n_far)
        split = SplitHessian(objective, n_far) if has_room else None
        height = split.heights.max() if split else np.inf
        self.split = split if height < _BEYOND_DIGITS else None
        self.starts_apart = objective.loss.is_quadratic or height > _TYING

    def _descend(self, penalty: ElasticNet, guess: Array, tolerance: float) -> Stop:
        if self.split and self.starts_apart:
            return self._descend_apart(self.split, penalty, tolerance)
        self.most_steps = _MOST_STEPS_TOGETHER if self.split else self.most_steps
        stop = super()._descend(penalty, guess, tolerance)
        point, x = self.evaluate(stop.parameters), stop.parameters.ravel()
        slack = STALLED * (point.value + penalty.value(x))
        is_sure = stop.converged and bool(penalty.excess(x, point.gradient.ravel()).max() ** 2 <= slack)
        if is_sure:
            return stop
        if self.split is None:
            # The last step was never tried, and may have thrown a far row to the wrong side.
            return Stop(self.point.parameters, False, stop.steps)
        self.starts_apart, last = True, self._descend_apart(self.split, penalty, tolerance)
        return replace(last, steps=stop.steps + last.steps)

    def _descend_apart(self, model: SplitHessian, penalty: ElasticNet, tolerance: float) -> Stop:
        least_value, idle_steps, steps = np.inf, 0, 0
        while (steps := steps + 1) <= _MOST_STEPS_APART:
            centre, gradient = self.point.parameters.ravel(), self.point.gradient
            # Softmax's classes sum to no pull, but for rounding that far rows magnify.
            gradient = centred(gradient).ravel()
            value = self.point.value + penalty.value(centre)
            model.measure(self.point.parameters, _STALE if steps % _STALE_STEPS else 0.0)
            with np.errstate(all="ignore"):
                target, pull = model.minimize(centre, gradient, penalty)
                target = self._recentred(target, penalty)
                step, rounding = target - centre, model.rounding(target)
                gain = abs(gradient @ step + penalty.change(centre, target) + 0.5 * model.bend(step))
            if not gain < 1e10 * value:
                break
            is_level = pull + model.hidden_pull(step) < np.sqrt(NOISE * value)
            is_near = is_level and gain + rounding < _TIED * value
            is_done = is_near and gain <= max(tolerance, NOISE) * value + rounding
            if (reach := model.reach(step)) < 1:
                target = centre + reach * step
            slope = gradient @ (target - centre) + penalty.change(centre, target)
            noise = 1e-13 * value + min(model.weights @ model.blurs, 1e-3 * value)
            if (moved := self._search_line(target, slope, noise, penalty)) is not None:
                self.point = moved
            idle_steps = idle_steps + 1 if value >= least_value * (1 - 1e-13) else 0
            least_value = min(value, least_value)
            if is_done or moved is None or idle_steps > MOST_DOUBTING:
                return Stop(self.point.parameters, bool(is_near), steps)
        return Stop(self.point.parameters, False, steps)


class SplitHessian:
    """The near rows' Hessian, beside far rows that are kept as rows. In one X'WX they would hide the rest."""

    def __init__(self, objective: Likelihood, n_far: int) -> None:
        engine, scaling = objective.engine, objective.basis.scaling
        self.objective, self.measured_at = objective, np.full(1, np.inf)
        near = View(engine, partial(_rows_that_are, False, scaling), engine.n_rows - n_far, engine.width)
        self.near = replace(objective, engine=near)
        far = View(engine, partial(_rows_that_are, True, scaling), n_far, engine.width)
        self.far = scaling.prepare(MemoryEngine.gathering(far).rows)
        self.scaled = scaling.pull(self.far.x.to_array())
        self.heights = np.abs(self.scaled).max(axis=1)
        self.weights = self.far.weigh(np.ones(n_far)) / objective.total_weight
        # Scores as those of classes, of which a logistic model has two.
        n_scores = objective.loss.n_scores
        self.classes = np.eye(n_scores) if n_scores > 1 else np.array([[0.0], [1.0]])

    @staticmethod
    def count(objective: Likelihood) -> int:
        """Of the far rows."""
        is_far = partial(_is_far, objective.basis.scaling)
        return objective.engine.sum(lambda block: int(is_far(block).sum()))

    @staticmethod
    def has_room(objective: Likelihood, n_far: int) -> bool:
        n_values = n_far * objective.loss.n_scores**3 * objective.engine.width
        return n_far < objective.engine.n_rows and n_values <= _MOST_APART

    def measure(self, parameters: Array, stale: float) -> None:
        objective, loss = self.objective, self.objective.loss
        if np.abs(parameters - self.measured_at).max() >= (np.inf if loss.is_quadratic else stale):
            self.matrix = self.near.with_hessian(parameters)[1]
            self.measured_at, (n_scores, size) = parameters, parameters.shape
            if n_scores > 1:
                # Nothing else would stop rounding from moving all classes together.
                shared = np.diag(1e-5 * self.matrix.diagonal().reshape(-1, size).min(axis=0))
                self.matrix += np.tile(shared, (n_scores, n_scores))
        scores = self.classes @ self.far.scores(objective.basis.expand(parameters))
        self.lags = scores.max(axis=0) - scores
        # How far rounding may move each far row's scores.
        self.blurs = 4e-16 * np.abs(self.scaled) @ np.abs(parameters).max(axis=0)
        self.chances = np.exp(-self.lags) / np.exp(-self.lags).sum(axis=0)
        first, second = lower_pairs(len(scores), -1)
        bends = self.weights * (
            np.ones((1, 1)) if loss.is_quadratic else self.chances[first] * self.chances[second]
        )
        # A row for each pair of classes between which a far row bends.
        pairs, rows = np.nonzero(bends * self.heights**2 > _SLIGHT)
        contrasts = (self.classes[first] - self.classes[second])[pairs] * np.sqrt(bends[pairs, rows, None])
        self.rows = (contrasts[..., None] * self.scaled[rows, None]).reshape(len(rows), parameters.size)

    def times(self, step: Array) -> Array:
        return np.asarray(self.matrix @ step + self.rows @ step @ self.rows)

    def bend(self, step: Array) -> float:
        return float(step @ self.matrix @ step + np.square(self.rows @ step).sum())

    def minimize(self, centre: Array, gradient: Array, penalty: ElasticNet) -> tuple[Array, float]:
        """By active sets, since no one parameter can leave a tie. Also gives the most pull that is left."""
        ridge = penalty.l2 + 1e-12 * self.matrix.diagonal() + 1e-30
        x, signs, slope = centre.copy(), np.sign(penalty.l1 * centre), gradient + penalty.l2 * centre
        last = np.empty(0)
        for _ in range(50):
            is_free, before = (signs != 0) | (penalty.l1 == 0), x.copy()
            if is_free.any():
                root = StiffRoot(self.matrix, ridge, self.rows, is_free)
                is_bent = root.head_for_minimum(slope + penalty.l1 * signs, x, signs)
                slope = slope + self.times(x - before) + penalty.l2 * (x - before)
                signs[x == 0] = 0.0
                if is_bent:
                    continue
                # Steps too small for x to take still change the far rows' pull on those held at zero.
                for _ in range(3):
                    step = root.newton_step(slope + penalty.l1 * np.sign(x))
                    slope = slope + self.times(step) + ridge * step
            entering = (signs == 0) & (np.abs(slope) > (1 + 1e-9) * penalty.l1) & (penalty.l1 > 0)
            if not entering.any() or np.array_equal(signs, last):
                return x, float(ElasticNet(penalty.l1, 0 * x).excess(x, slope).max())
            last, signs[entering] = signs.copy(), -np.sign(slope[entering])
        return x, np.inf

    def rounding(self, x: Array) -> float:
        """What the last digits of parameters that are tied can cost."""
        return float(np.square(2e-16 * np.abs(self.rows) @ np.abs(x)).sum())

    def hidden_pull(self, step: Array) -> float:
        """The pull behind far rows whose chances the step takes below zero, to first order.

        They are on their way to certainty, and their curvature hides what will be gained once it is gone.
        """
        if self.objective.loss.is_quadratic:
            return 0.0
        moves = self._moves(step)
        chances = self.chances * (1 + moves - np.sum(self.chances * moves, axis=0) - self.blurs)
        return float(np.max(-chances * self.weights * self.heights, initial=0))

    def reach(self, step: Array) -> float:
        """The share of a step after which a far row that is now certain would start to pull."""
        moves, room = self._moves(step), self.lags - np.log(self.heights)
        is_met = (room > 5) & (moves > room) & self.objective.loss.classifies
        return float((room[is_met] / moves[is_met]).min(initial=1.0))

    def _moves(self, step: Array) -> Array:
        """Of the far rows' scores, against that of the likeliest class."""
        moves = self.classes @ step.reshape(-1, self.scaled.shape[1]) @ self.scaled.T
        return np.asarray(moves - moves[self.lags.argmin(axis=0), np.arange(len(self.scaled))])


def _is_far(scaling: Scaling, block: Block) -> Array:
    of_squares = np.zeros((1, scaling.width))
    of_squares[0, scaling.kept] = (_FAR * scaling.scale) ** -2
    with np.errstate(over="ignore"):
        return np.asarray(scaling.prepare(block).x.squared().times(of_squares)[0] > 1)


def _rows_that_are(far: bool, scaling: Scaling, block: Block) -> Block:
    return block.take(np.flatnonzero(_is_far(scaling, block) == far), block.first_row)
