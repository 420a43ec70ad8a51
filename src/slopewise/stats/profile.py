"""Likelihood-ratio tests and profile intervals for Firth's estimate, where Wald's mislead."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.curvature import Hessian
from slopewise.objectives.firth import Firth
from slopewise.objectives.likelihood import Detail, Point
from slopewise.solvers.newton import Plan, minimize

Result = TypeVar("Result")
# The root of the statistic, the parameters, and whether they settled.
_Fit = tuple[float, Array, bool]

# The normal quantile of a 95% interval, and how near to it an end must come.
_QUANTILE, _CLOSE = 1.959963984540054, 1e-5
_STATISTIC_ERROR = 1e-8
_SCATTERED_STARTS = 3
# Multiply-adds that take about a second, and the evaluations that such a turn allows however long they take.
_TURN, _EVALUATIONS_PER_TURN = 1e10, 20


def firth_plan(tolerance: float = 1e-18) -> Plan:
    """Judged by value, relatively, as parameters can be far too large for their steps to get small."""
    return Plan(None, gap_tolerance=tolerance, most_steps=300, longest_step=5.0)


class _OutOfTurnsError(Exception):
    pass


@dataclass(frozen=True)
class _Restricted:
    """The objective along some directions only. The penalty stays that of the whole model."""

    evaluate_whole: Callable[[Array, Array], Point]
    origin: Array
    directions: Array

    def whole(self, parameters: Array) -> Array:
        return np.asarray(self.origin + parameters @ self.directions)

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point = self.evaluate_whole(self.whole(parameters), self.directions)
        return Point(parameters, point.value, point.gradient, point.curvature)


class Profile:
    def __init__(self, objective: Firth, parameters: Array) -> None:
        self.objective, self.best = objective, objective.evaluate(parameters)
        assert isinstance(self.best.curvature, Hessian)
        self.root = self.best.curvature.inverse().shared
        basis = objective.likelihood.basis
        # Row j gives coefficient j, in the user's units, from the parameters.
        self.readers = basis.to_user(np.eye(basis.size)).T
        # With many rows in play the objective is near enough to convex for one start.
        self.is_rugged = objective.work < 5e6 and objective.n * self.best.value < 20
        self.plan = firth_plan(_STATISTIC_ERROR / max(objective.n * self.best.value, 1))
        # Work is counted, not timed, so that results repeat.
        self.turns_each = min(objective.work / _TURN, 1 / _EVALUATIONS_PER_TURN)
        self.turns, self._limit = 0.0, np.inf
        # The parameters at each end found. One can lie in a valley that another term's search would miss.
        self._ends = [self.best.parameters]

    def within(self, turns: float, work: Callable[[], Result]) -> Result | None:
        """None if it would take more."""
        self._limit = self.turns + turns
        try:
            return work()
        except _OutOfTurnsError:
            return None

    def _evaluate(self, parameters: Array, along: Array) -> Point:
        if self.turns >= self._limit:
            raise _OutOfTurnsError
        self.turns += self.turns_each
        return self.objective.evaluate(parameters, along=along)

    def ratio_statistic(self, columns: Array) -> float:
        """Twice the penalized log-likelihood lost by holding these coefficients at zero."""
        fits = self._held(columns, np.zeros(len(columns)), self.best.parameters)
        return _least(fits, 0.0, self.is_rugged)[0] ** 2

    def interval(self, column: int, se: float) -> tuple[float, float]:
        return self._bound(column, -_QUANTILE * se), self._bound(column, _QUANTILE * se)

    def outreached(self, low: Array, high: Array) -> Array:
        """The columns whose intervals leave out a point that is an end of another's."""
        seen, slack = np.vstack(self._ends) @ self.readers.T, 1e-3 * (high - low)
        return np.flatnonzero((seen.min(axis=0) < low - slack) | (seen.max(axis=0) > high + slack))

    def _bound(self, column: int, distance: float) -> float:
        """Secant steps on the root of the statistic, which is nearly linear, kept inside a bracket."""
        seen = np.vstack(self._ends) @ self.readers[column]
        estimate, reaches = seen[0], (seen - seen[0]) / distance
        start = self._ends[reaches.argmax() if reaches.max() > 1 else 0]
        inside, outside, multiple, last = 0.0, np.inf, max(reaches.max(), 1.0), (0.0, 0.0)
        for _ in range(30):
            held = np.array([estimate + multiple * distance])
            fits = self._held(np.array([column]), held, start)
            height, fitted = _least(fits, _QUANTILE - _CLOSE, is_thorough=False)
            # Other starts are tried only where this one would end the search.
            if self.is_rugged and (abs(height - _QUANTILE) < _CLOSE or multiple - inside < 0.02 * inside):
                other = _least(fits, _QUANTILE - 2 * _CLOSE, is_thorough=True)
                if other[0] < height - _CLOSE:
                    (height, fitted), outside, last = other, np.inf, (0.0, 0.0)
            if abs(height - _QUANTILE) < _CLOSE:
                self._ends += [fitted] * self.is_rugged
                return float(held[0])
            if height < _QUANTILE:
                inside, start = multiple, fitted
                # An end that was found from a poorer start may be no end at all.
                outside = (
                    np.inf if outside - inside < 0.02 * inside and height < _QUANTILE - 0.05 else outside
                )
            else:
                outside = multiple
            guess = np.inf
            if np.isfinite(height) and height != last[1]:
                guess = multiple + (_QUANTILE - height) * (multiple - last[0]) / (height - last[1])
                last = multiple, height
            limit = min(outside, 3 * multiple)
            multiple = guess if inside < guess < limit else (inside + limit) / 2
        return float(estimate + outside * distance) if np.isfinite(outside) else np.nan

    def _held(self, columns: Array, values: Array, start: Array) -> Iterator[_Fit]:
        """Fits with these coefficients held, each from another start."""
        # In coordinates where the curvature is the identity, the shortest move is the best first guess.
        readers = self.readers[columns] @ self.root
        lengths = np.linalg.norm(readers, axis=1)
        left, singular, right = np.linalg.svd(readers / lengths[:, None])
        directions = right[len(columns) :] @ self.root.T

        def fit_near(point: Array) -> _Fit:
            missing = (values - self.readers[columns] @ point[0]) / lengths
            origin = point + self.root @ (right[: len(columns)].T @ (missing @ left / singular))
            restricted = _Restricted(self._evaluate, origin, directions)
            solution = minimize(restricted, np.zeros((1, len(directions))), self.plan)
            height = math.sqrt(max(2 * self.objective.n * (solution.point.value - self.best.value), 0.0))
            return height, restricted.whole(solution.parameters), solution.converged

        yield (first := fit_near(start))
        # Where classes are separated the likelihood is a long valley that points away from zero.
        for point in start, self.best.parameters:
            now = float(self.readers[columns[0]] @ point[0])
            if len(columns) == 1 and now * values[0] > 0:
                yield fit_near(point * values[0] / now)
        # Far from the estimate a guess can saturate every row, as the smallest parameters cannot.
        yield fit_near(first[1] + np.linalg.lstsq(directions.T, -first[1][0])[0] @ directions)
        if self.is_rugged:
            for factors in np.random.default_rng(0).uniform(-1, 2, (_SCATTERED_STARTS, start.size)):
                yield fit_near(first[1] * factors)


def _least(fits: Iterator[_Fit], enough: float, is_thorough: bool) -> tuple[float, Array]:
    """The least height, or the first below `enough`, and where. Unless thorough, one that settles will do."""
    found = np.inf, np.empty(0)
    for height, parameters, converged in fits:
        found = (height, parameters) if height < found[0] else found
        if found[0] <= enough or (converged and not is_thorough):
            break
    return found
