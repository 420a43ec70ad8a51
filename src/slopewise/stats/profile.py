"""Likelihood-ratio tests and profile intervals for Firth's estimate, where Wald's mislead."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.firth import Firth
from slopewise.objectives.likelihood import Detail, Point
from slopewise.solvers.newton import Plan, minimize

# The normal quantile of a 95% interval.
_QUANTILE = 1.959963984540054


@dataclass(frozen=True)
class _Restricted:
    """The objective along some directions only. The penalty stays that of the whole model."""

    objective: Firth
    origin: Array
    directions: Array

    def whole(self, parameters: Array) -> Array:
        return np.asarray(self.origin + parameters @ self.directions)

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point = self.objective.evaluate(self.whole(parameters))
        curvature = None
        if isinstance(point.curvature, Full):
            curvature = Full(self.directions @ point.curvature.matrix @ self.directions.T, exact=False)
        return Point(parameters, point.value, point.gradient @ self.directions.T, curvature)


class Profile:
    def __init__(self, objective: Firth, parameters: Array) -> None:
        self.objective, self.best = objective, objective.evaluate(parameters)
        assert isinstance(self.best.curvature, Full)
        self.root = self.best.curvature.root
        basis = objective.likelihood.basis
        # Row j gives coefficient j, in the user's units, from the parameters.
        self.readers = basis.to_user(np.eye(basis.size)).T

    def ratio_statistic(self, columns: Array) -> float:
        """Twice the penalized log-likelihood lost by holding these coefficients at zero."""
        return self._hold(columns, np.zeros(len(columns)), self.best.parameters)[0]

    def interval(self, column: int, se: float) -> tuple[float, float]:
        return self._bound(column, -_QUANTILE * se), self._bound(column, _QUANTILE * se)

    def _bound(self, column: int, distance: float) -> float:
        """Secant steps on the root of the statistic, which is nearly linear, kept inside a bracket."""
        estimate, start = float(self.readers[column] @ self.best.parameters[0]), self.best.parameters
        inside, outside, multiple, last = 0.0, np.inf, 1.0, (0.0, 0.0)
        for _ in range(60):
            held = np.array([estimate + multiple * distance])
            statistic, fitted = self._hold(np.array([column]), held, start)
            height = np.sqrt(statistic)
            if abs(height - _QUANTILE) < 1e-6:
                return float(held[0])
            inside, outside = (multiple, outside) if height < _QUANTILE else (inside, multiple)
            guess = np.inf
            if np.isfinite(height) and height != last[1]:
                guess = multiple + (_QUANTILE - height) * (multiple - last[0]) / (height - last[1])
                start, last = fitted, (multiple, height)
            limit = min(outside, 3 * multiple)
            multiple = guess if inside < guess < limit else (inside + limit) / 2
        return np.nan

    def _hold(self, columns: Array, values: Array, start: Array) -> tuple[float, Array]:
        # In coordinates where the curvature is the identity, the shortest move is the best first guess.
        readers = self.readers[columns] @ self.root
        lengths = np.linalg.norm(readers, axis=1)
        left, singular, right = np.linalg.svd(readers / lengths[:, None])
        missing = (values - self.readers[columns] @ start[0]) / lengths
        origin = start + self.root @ (right[: len(columns)].T @ (missing @ left / singular))
        restricted = _Restricted(self.objective, origin, right[len(columns) :] @ self.root.T)
        guess = np.zeros((1, len(restricted.directions)))
        # Far from the estimate that guess can saturate every row; the smallest parameters cannot.
        smallest = np.linalg.lstsq(restricted.directions.T, -origin[0])[0][None, :]
        if len(restricted.directions) and restricted.evaluate(guess).value > self.best.value + 0.1:
            guess = min(guess, smallest, key=lambda parameters: restricted.evaluate(parameters).value)
        total = self.objective.likelihood.total_weight
        plan = Plan(None, gap_tolerance=max(1e-8 / (total * abs(self.best.value) + 1e-300), 1e-15))
        solution = minimize(restricted, guess, plan)
        return max(2 * total * (solution.point.value - self.best.value), 0.0), restricted.whole(
            solution.parameters
        )
