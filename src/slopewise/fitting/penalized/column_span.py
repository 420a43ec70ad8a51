"""A penalty that is too weak to hold nearly dependent columns apart, as raw powers of one column are.

X'X blurs such columns. Their triangular factor does not, and gives components on which the loss is plain.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slopewise.design.basis import Scaling, Whitening
from slopewise.engines.threads import single_threaded_blas
from slopewise.fitting.problem import Problem
from slopewise.fitting.smooth import solve, solve_on_exact_hessian
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.grams import all_grams
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.active_set import least_with_l1
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.newton import Solution
from slopewise.solvers.proximal import Stop
from slopewise.stats.collinearity import DOUBLE_ROUNDING, noise_of, scaled_gram

_MOST_COLUMNS = 2500
# With fewer rows than columns, the rows' own span is far cheaper. Up to this width that does not matter.
_MOST_WIDE_COLUMNS = 500
# Coefficients cannot express a combination of columns that is a smaller share of their size than this.
_FINEST = 2e-15
# X'X keeps under six digits of one that is a smaller share than this.
_FAINT = 1e-5
# The share of the objective that may be left to gain, or be owed to that limit.
_SLIGHT = 1e-7
_MOST_STEPS = 100
# A loss that is a smaller share than this of the one its sums were taken at keeps too few digits.
_CANCELLED = 1e-6


@dataclass
class ColumnSpan:
    problem: Problem
    scaling: Scaling
    # The mean of x x' on the scaled columns, if it is at hand.
    gram: Array | None = None

    def is_needed(self, ridge: Array, most_inflation: float) -> bool:
        """Whether the ridge leaves the columns' variances inflated by more than this in all."""
        engine, classifies = self.problem.engine, self.problem.loss.classifies
        if engine.width > min(_MOST_COLUMNS, max(engine.n_rows, 0 if classifies else _MOST_WIDE_COLUMNS)):
            return False
        folding, slopes = self.scaling.folding, self._slopes
        # The ridge alone sets a bound, which spares most fits a pass.
        if np.sum(folding[slopes] / np.maximum(ridge[slopes], 1e-100)) < most_inflation:
            return False
        ridged = Full(self._gram + np.diag(ridge), exact=True)
        return ridged.singular or bool(ridged.inverse().variances() @ folding > most_inflation)

    @cached_property
    def has_faint_direction(self) -> bool:
        """Whether some columns are nearly dependent. Those that are exactly so hide nothing from X'X."""
        sizes = self.problem.moments.size[self.scaling.kept] / self.scaling.scale
        spreads = np.linalg.svd(self._triangle / sizes[self._slopes], compute_uv=False)
        return bool(np.any((spreads > 2 * DOUBLE_ROUNDING) & (spreads < _FAINT)))

    def solve_ridge(self, ridge: Array) -> Solution:
        """It has not converged if the answer lies beyond the columns' own digits."""
        problem, scaling, slopes = self.problem, self.scaling, self._slopes
        floor, own_ridge = np.maximum(self._floor - ridge[slopes], 0.0), np.zeros(scaling.size)
        orthogonal, triangle = self._factors(ridge[slopes] + floor)
        # Along these axes both the ridge and X'X are diagonal, and they add up to 1.
        _, roots, axes = np.linalg.svd(orthogonal[: len(slopes)])
        basis, own_ridge[slopes] = self._basis(triangle, axes), np.maximum(roots, 1e-16) ** 2
        objective = problem.likelihood(basis, own_ridge)
        if problem.loss.n_scores == 1:
            # Each pass works out the components, so their X'WX adds little.
            found = solve_on_exact_hessian(problem, objective, problem.start(basis))
        else:
            found = solve(problem, objective)
        parameters = basis.as_scaled(found.parameters)
        is_held_back = np.sum(floor * parameters[:, slopes] ** 2) > _SLIGHT * found.point.value
        return Solution(parameters, "blurred" if is_held_back else found.status, found.steps, found.point)

    def solve_lasso(self, start: Array, l1: Array, l2: Array) -> Stop:
        """Proximal Newton steps, with the loss taken on the components and the penalty on the columns."""
        (on_rows, triangle), objective = self._on_components, self._summed
        slopes, of_score = self._slopes, np.eye(self.scaling.size)
        of_score[np.ix_(slopes, slopes)] = triangle
        to_components = np.kron(np.eye(len(start)), of_score)
        floor = np.zeros(start.shape)
        floor[:, slopes] = self._floor
        penalty, x = ElasticNet(np.tile(l1, len(start)), (l2 + floor).ravel()), start.ravel()
        ridge_rows = np.diag(np.sqrt(penalty.l2))

        def components(x: Array) -> Array:
            return np.asarray((to_components @ x).reshape(start.shape))

        def cost(x: Array) -> float:
            return objective.evaluate(components(x)).value + penalty.value(x)

        steps, gain, value = 0, np.inf, 0.0
        while gain > 1e-11 * value and (steps := steps + 1) <= _MOST_STEPS:
            point, hessian = _with_hessian(objective, components(x))
            if (
                isinstance(objective, Quadratic)
                and point.value + penalty.value(x) < _CANCELLED * objective.value
            ):
                point = on_rows.evaluate(point.parameters)
                objective = replace(
                    objective, centre=point.parameters, value=point.value, gradient=point.gradient
                )
            value = point.value + penalty.value(x)
            # A little damping makes the Hessian invertible, and is gone at the minimum.
            lower = np.linalg.cholesky(hessian + 1e-11 * np.eye(len(x)))
            rows = np.vstack([lower.T @ to_components, ridge_rows])
            residuals = np.append(np.linalg.solve(lower, point.gradient.ravel()), ridge_rows @ x)
            target, has_ended = least_with_l1(rows, residuals, x, penalty.l1, 1e-12 * value)
            move = rows @ (target - x)
            gain = abs((residuals + move / 2) @ move + penalty.l1 @ (np.abs(target) - np.abs(x)))
            trials = (target + (1 - 0.3**shrinks) * (x - target) for shrinks in range(12))
            better = next((trial for trial in trials if cost(trial) < value), None)
            if better is None:
                break
            x = better
        # Residuals that are only the target's rounding leave nothing to gain.
        rounding = (1e-14 * self.problem.moments.target_size) ** 2
        is_near = has_ended and gain + floor.ravel() @ x**2 < _SLIGHT * value + rounding
        return Stop(x.reshape(start.shape), bool(is_near), steps)

    @cached_property
    def _on_components(self) -> tuple[Likelihood, Array]:
        """The loss on uncorrelated components, and the triangle that takes slopes to theirs."""
        triangle = self._factors(self._floor)[1]
        return self.problem.likelihood(self._basis(triangle, np.eye(len(triangle)))), triangle

    @cached_property
    def _summed(self) -> Likelihood | Quadratic:
        """That loss, from sums over the rows if it is quadratic."""
        objective, start = self._on_components[0], self.problem.start(self.scaling)
        return Quadratic.of(objective, start) if self.problem.loss.is_quadratic else objective

    @cached_property
    def _floor(self) -> Array:
        """A ridge that keeps the slopes within what coefficients can express."""
        noise = noise_of(self.scaling, self.problem.moments, np.asarray(_FINEST))
        return np.asarray(noise[self._slopes] ** 2)

    @property
    def _slopes(self) -> Array:
        return np.flatnonzero(self.scaling.kept > 0)

    @cached_property
    def _gram(self) -> Array:
        if self.gram is not None:
            return self.gram
        return scaled_gram(self.problem.engine, self.scaling, self.problem.moments.total_weight).matrix

    @cached_property
    def _triangle(self) -> Array:
        from slopewise.stats.triangle import triangle_of

        # That import may have loaded SciPy's own BLAS.
        with single_threaded_blas():
            whole = triangle_of(
                self.problem.engine, self.scaling, self._gram, self.problem.moments.total_weight
            )
        return np.asarray(whole[np.ix_(self._slopes, self._slopes)])

    def _factors(self, ridge: Array) -> tuple[Array, Array]:
        """The QR factors of the ridge's roots above the columns."""
        return np.linalg.qr(np.vstack([np.diag(np.sqrt(ridge)), self._triangle]))

    def _basis(self, triangle: Array, axes: Array) -> Whitening:
        """The components that this triangle makes uncorrelated, turned to these axes."""
        combinations = np.zeros((len(axes), self.scaling.size))
        combinations[:, self._slopes] = np.linalg.solve(triangle, axes.T).T
        return Whitening(self.scaling.shifting(self.problem.moments.can_shift), self._slopes, combinations)


def _with_hessian(objective: Likelihood | Quadratic, parameters: Array) -> tuple[Point, Array]:
    if isinstance(objective, Quadratic):
        return objective.evaluate(parameters), objective.matrix
    point, grams = objective.measure(parameters, all_grams)
    return point, objective.assemble(grams)
