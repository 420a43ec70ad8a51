"""A ridge that is too weak to hold nearly dependent columns apart, as raw powers of one column are.

X'X blurs such columns. Their triangular factor does not, and gives a basis in which it and the ridge are
both diagonal.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slopewise.design.basis import Scaling, Whitening
from slopewise.engines.threads import single_threaded_blas
from slopewise.fitting.problem import Problem
from slopewise.fitting.smooth import solve, solve_on_exact_hessian
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.solvers.newton import Solution
from slopewise.stats.collinearity import noise_of, scaled_gram

_MOST_COLUMNS = 2500
# With fewer rows than columns, the rows' own span is far cheaper. Up to this width that does not matter.
_MOST_WIDE_COLUMNS = 500
# Coefficients cannot express a combination of columns that is a smaller share of their size than this.
_FINEST = 2e-15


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

    def solve(self, ridge: Array) -> Solution:
        """It has not converged if the answer lies beyond the columns' own digits."""
        problem, scaling, slopes = self.problem, self.scaling, self._slopes
        floor = np.maximum(noise_of(scaling, problem.moments, np.asarray(_FINEST)) ** 2 - ridge, 0.0)[slopes]
        combinations, own_ridge = np.zeros((len(slopes), scaling.size)), np.zeros(scaling.size)
        combinations[:, slopes], own_ridge[slopes] = self._components(ridge[slopes] + floor)
        basis = Whitening(scaling.shifting(problem.moments.can_shift), slopes, combinations)
        objective = problem.likelihood(basis, own_ridge)
        if problem.loss.n_scores == 1:
            # Each pass works out the components, so their X'WX adds little.
            found = solve_on_exact_hessian(problem, objective, problem.start(basis))
        else:
            found = solve(problem, objective)
        parameters = basis.as_scaled(found.parameters)
        is_held_back = np.sum(floor * parameters[:, slopes] ** 2) > 1e-7 * found.point.value
        return Solution(parameters, "blurred" if is_held_back else found.status, found.steps, found.point)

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

    def _components(self, ridge: Array) -> tuple[Array, Array]:
        """Each as a combination of the scaled columns, and the ridge on it. With its variance, that is 1."""
        orthogonal, triangle = np.linalg.qr(np.vstack([np.diag(np.sqrt(ridge)), self._triangle]))
        _, roots, axes = np.linalg.svd(orthogonal[: len(ridge)])
        return np.linalg.solve(triangle, axes.T).T, np.maximum(roots, 1e-16) ** 2
