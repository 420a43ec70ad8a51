"""A small lasso whose loss is taken on uncorrelated components, and its penalty on the columns.

Lawson and Hanson's active sets solve each step from a QR factor. That is slow, but never forms X'X.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from slopewise.linalg import Array, factor_of
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.proximal import is_rough

_MOST_STEPS = 100
# Past this many columns they enter together, since each turn costs a QR.
_FEW = 20
# A loss that is a smaller share than this of the one its sums were taken at keeps too few digits.
_CANCELLED = 1e-6
# A rough path keeps its Hessian until the loss is this share of what it was, or a step's gain is no less
# than this share of the last one's.
_STALE, _SLOW = 0.9, 0.05


@dataclass(frozen=True)
class Reached:
    x: Array
    value: float
    # What the last step promised.
    gain: float
    steps: int


class ComponentLasso:
    """Proximal Newton steps. `to_components` takes one score's parameters to those of `rows`."""

    def __init__(self, rows: Likelihood, to_components: Array, start: Array) -> None:
        self.rows, self.shape = rows, start.shape
        self.to_components = np.kron(np.eye(len(start)), to_components)
        self.x, centre = start.ravel(), start @ to_components.T
        self.loss = Quadratic.of(rows, centre) if rows.loss.is_quadratic else rows
        self._measure(centre)

    def solve(self, penalty: ElasticNet, tolerance: float) -> Reached:
        """From where the last solve ended."""
        ridge_rows = np.diag(np.sqrt(penalty.l2))
        steps, gain = 0, np.inf
        while steps < _MOST_STEPS:
            x, steps, value = self.x, steps + 1, self._value(penalty)
            rows = np.vstack([self.root, ridge_rows])
            pull = solve_triangular(self.lower, self.point.gradient.ravel(), lower=True)
            residuals = np.append(pull, ridge_rows @ x)
            target, has_ended = least_with_l1(rows, residuals, x, penalty.l1, 1e-12 * value)
            move, last_gain = rows @ (target - x), gain
            gain = abs((residuals + move / 2) @ move + penalty.l1 @ (np.abs(target) - np.abs(x)))
            is_done = gain <= max(tolerance / 100, 1e-11) * value
            has_moved = self._search_line(target, penalty, value)
            if is_done or (self.is_fresh and not has_moved):
                break
            is_slow = gain > _SLOW * last_gain or self.point.value < _STALE * self.measured_value
            if not self.is_fresh and (is_slow or not (is_rough(tolerance) and has_moved)):
                self._measure(self.point.parameters)
        return Reached(self.x, value, gain if has_ended else np.inf, steps)

    def _measure(self, parameters: Array) -> None:
        if isinstance(self.loss, Quadratic):
            self.point, hessian = self.loss.evaluate(parameters), self.loss.matrix
        else:
            self.point, hessian = self.loss.with_hessian(parameters)
        # A little damping makes the Hessian invertible, and is gone at the minimum.
        self.lower = np.linalg.cholesky(hessian + 1e-11 * max(hessian.max(), 1) * np.eye(len(hessian)))
        self.root = self.lower.T @ self.to_components
        self.is_fresh, self.measured_value = True, self.point.value

    def _value(self, penalty: ElasticNet) -> float:
        loss, cost = self.loss, penalty.value(self.x)
        if isinstance(loss, Quadratic) and self.point.value + cost < _CANCELLED * loss.value:
            self.point = point = self.rows.evaluate(self.point.parameters)
            self.loss = replace(loss, centre=point.parameters, value=point.value, gradient=point.gradient)
        return self.point.value + cost

    def _search_line(self, target: Array, penalty: ElasticNet, value: float) -> bool:
        for shrinks in range(12):
            x = target + (1 - 0.3**shrinks) * (self.x - target)
            point: Point = self.loss.evaluate((self.to_components @ x).reshape(self.shape))
            if point.value + penalty.value(x) < value:
                self.x, self.point, self.is_fresh = x, point, isinstance(self.loss, Quadratic)
                return True
        return False


def least_with_l1(
    rows: Array, residuals: Array, start: Array, l1: Array, enough: float
) -> tuple[Array, bool]:
    """Minimize |residuals + rows @ (x - start)|² / 2 + l1 @ |x|, until no column would gain `enough`.

    The rows must have full column rank. The flag says whether the search ended.
    """
    x, signs, is_refused = start.copy(), np.sign(start) * (l1 > 0), np.zeros(len(start), dtype=bool)
    together, size = len(x) > _FEW, len(x)
    # The free columns come first in the triangle, and the residuals last.
    order = np.argsort((signs == 0) & (l1 > 0), kind="stable")
    triangle = factor_of(np.column_stack([rows[:, order], residuals]))[:size]
    for _ in range(50 + 10 * size):
        is_held = ((signs == 0) & (l1 > 0))[order]
        moved, n_free = np.argsort(is_held, kind="stable"), size - np.count_nonzero(is_held)
        if (first := np.flatnonzero(moved != np.arange(size)).min(initial=size)) < size:
            order, triangle[:, :size] = order[moved], triangle[:, moved]
            triangle[first:, first:] = factor_of(triangle[first:, first:])
        free, upper, left = order[:n_free], triangle[:n_free, :n_free], triangle[:, size]
        way = -left[:n_free] - solve_triangular(upper, (l1 * signs)[free], trans="T")
        step = solve_triangular(upper, way)
        (crossing,) = np.nonzero(signs[free] * (x[free] + step) < 0)
        room = -x[free[crossing]] / step[crossing]
        length = room.min(initial=1.0)
        x[free] += length * step
        left[:n_free] += length * way
        if together and length == 0:
            signs[free[crossing[room == 0]]] = 0.0
            # But for rounding, one of those that entered would stay.
            together = bool(signs[x == 0].any())
            continue
        if len(crossing):
            gone = free[crossing[room.argmin()]]
            # Only rounding sends a column back as soon as it has entered.
            x[gone], signs[gone], is_refused[gone] = 0.0, 0.0, length == 0
            continue
        held, columns = order[n_free:], triangle[:, n_free:size]
        slope, bends = left @ columns, np.sum(columns[n_free:] ** 2, axis=0) + 1e-300
        # The twin of a free column is pulled just as hard as it is held, and rounding must not let it in.
        gains = np.maximum(np.abs(slope) - (1 + 1e-8) * l1[held], 0) ** 2 * ~is_refused[held] / bends / 2
        if gains.max(initial=0.0) <= max(enough, 0.0):
            return x, True
        entering = gains > enough if together else gains.argmax()
        signs[held[entering]] = -np.sign(slope[entering])
    return x, False
