"""Likelihood-ratio tests and profile intervals for Firth's estimate, where Wald's mislead."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.firth import Firth
from slopewise.objectives.likelihood import Detail, Point
from slopewise.solvers.newton import Plan, minimize

Result = TypeVar("Result")

# The normal quantile of a 95% interval.
_QUANTILE = 1.959963984540054
# Multiply-adds that take about a second, and the evaluations that such a turn allows however long they take.
_TURN, _EVALUATIONS_PER_TURN = 1e10, 20


class _OutOfTurnsError(Exception):
    pass


@dataclass(frozen=True)
class _Restricted:
    """The objective along some directions only. The penalty stays that of the whole model."""

    evaluate_whole: Callable[[Array], Point]
    origin: Array
    directions: Array

    def whole(self, parameters: Array) -> Array:
        return np.asarray(self.origin + parameters @ self.directions)

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point = self.evaluate_whole(self.whole(parameters))
        curvature = None
        if isinstance(point.curvature, Full):
            matrix = self.directions @ point.curvature.matrix @ self.directions.T
            curvature = Full(matrix, exact=point.curvature.exact)
        return Point(parameters, point.value, point.gradient @ self.directions.T, curvature)


class Profile:
    def __init__(self, objective: Firth, parameters: Array) -> None:
        self.objective, self.best = objective, objective.evaluate(parameters)
        assert isinstance(self.best.curvature, Full)
        self.root = self.best.curvature.root
        basis = objective.likelihood.basis
        # Row j gives coefficient j, in the user's units, from the parameters.
        self.readers = basis.to_user(np.eye(basis.size)).T
        # With many rows in play the objective is near enough to convex for one start.
        self.is_rugged = objective.work < 5e6 and objective.n * self.best.value < 20
        # Work is counted, not timed, so that results repeat.
        self.turns_each = min(objective.work / _TURN, 1 / _EVALUATIONS_PER_TURN)
        self.turns, self._limit = 0.0, np.inf

    def within(self, turns: float, work: Callable[[], Result]) -> Result | None:
        """None if it would take more."""
        self._limit = self.turns + turns
        try:
            return work()
        except _OutOfTurnsError:
            return None

    def _evaluate(self, parameters: Array) -> Point:
        if self.turns >= self._limit:
            raise _OutOfTurnsError
        self.turns += self.turns_each
        return self.objective.evaluate(parameters)

    def ratio_statistic(self, columns: Array) -> float:
        """Twice the penalized log-likelihood lost by holding these coefficients at zero."""
        return self._hold(columns, np.zeros(len(columns)), self.best.parameters, 0.0)[0]

    def interval(self, column: int, se: float) -> tuple[float, float]:
        return self._bound(column, -_QUANTILE * se), self._bound(column, _QUANTILE * se)

    def _bound(self, column: int, distance: float) -> float:
        """Secant steps on the root of the statistic, which is nearly linear, kept inside a bracket."""
        estimate, start = float(self.readers[column] @ self.best.parameters[0]), self.best.parameters
        inside, outside, multiple, last = 0.0, np.inf, 1.0, (0.0, 0.0)
        for _ in range(30):
            held = np.array([estimate + multiple * distance])
            statistic, fitted = self._hold(np.array([column]), held, start, (_QUANTILE - 1e-5) ** 2)
            height = np.sqrt(statistic)
            if abs(height - _QUANTILE) < 1e-5:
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

    def _hold(self, columns: Array, values: Array, start: Array, enough: float) -> tuple[float, Array]:
        """The least statistic with these coefficients held, or the first below `enough`, and where."""
        # In coordinates where the curvature is the identity, the shortest move is the best first guess.
        readers = self.readers[columns] @ self.root
        lengths = np.linalg.norm(readers, axis=1)
        left, singular, right = np.linalg.svd(readers / lengths[:, None])
        directions = right[len(columns) :] @ self.root.T

        def from_near(point: Array) -> _Restricted:
            missing = (values - self.readers[columns] @ point[0]) / lengths
            origin = point + self.root @ (right[: len(columns)].T @ (missing @ left / singular))
            return _Restricted(self._evaluate, origin, directions)

        # Where classes are separated the likelihood is a long valley that points away from zero, and far
        # from the estimate a guess can saturate every row, as the smallest parameters cannot.
        nearest = from_near(start)
        smallest = nearest.whole(np.linalg.lstsq(directions.T, -nearest.origin[0])[0][None, :])
        starts = [nearest, from_near(smallest)]
        for point in start, self.best.parameters:
            now = float(self.readers[columns[0]] @ point[0])
            if len(columns) == 1 and now * values[0] > 0:
                starts.insert(-1, from_near(point * values[0] / now))
        zero, found = np.zeros((1, len(directions))), (np.inf, start)
        for restricted in starts:
            solution = minimize(
                restricted, zero, firth_plan(self.objective, 1e-4 / np.sqrt(self.objective.n))
            )
            statistic = max(2 * self.objective.n * (solution.point.value - self.best.value), 0.0)
            if statistic < found[0]:
                found = statistic, restricted.whole(solution.parameters)
            if found[0] <= enough or (solution.status == "converged" and not self.is_rugged):
                break
        return found


def firth_plan(objective: Firth, tolerance: float) -> Plan:
    """`tolerance` is on the parameters."""
    if objective.is_small:
        return Plan(0, tolerance, most_steps=100, longest_step=5.0)
    return firth_plan_by_value(tolerance)


def firth_plan_by_value(tolerance: float) -> Plan:
    """It needs neither the true Hessian nor parameters of like size."""
    return Plan(None, gap_tolerance=max(tolerance**2, 1e-19), most_steps=300, longest_step=5.0)
