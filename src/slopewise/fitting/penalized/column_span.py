"""A penalty that is too weak to hold nearly dependent columns apart, as raw powers of one column are.

X'X blurs such columns. Their triangular factor does not, and gives components on which the loss is plain.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.memory import MOST_COPIED, MemoryEngine
from slopewise.engines.threads import single_threaded_blas
from slopewise.engines.views import View
from slopewise.fitting.penalized.ridge_path import ridge_path
from slopewise.fitting.problem import Problem
from slopewise.fitting.smooth import sample_for, solve
from slopewise.linalg import Array, factor_of
from slopewise.objectives.curvature import Full
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.newton import Solution
from slopewise.solvers.proximal import Stop
from slopewise.stats.collinearity import DOUBLE_ROUNDING, HARMLESS_INFLATION, noise_of, scaled_gram
from slopewise.stats.sampling import spaced

_MOST_COLUMNS = 2500
# With fewer rows than columns, the rows' own span is far cheaper. Up to this width that does not matter.
_MOST_WIDE_COLUMNS = 600
# Coefficients cannot express a combination of columns that is a smaller share of their size than this.
_FINEST = 2e-15
# X'X keeps under six digits of one that is a smaller share than this.
_FAINT = 1e-5
# The share of the objective that may be left to gain, or be owed to that limit.
_SLIGHT = 1e-7
# The rows for each column that are tried first, as they clear most tables.
_PROBED_ROWS = 4
# Components found for one ridge keep the digits of another that is this many powers of ten stronger.
_DECADES = 12


class _Components(NamedTuple):
    """The same rows, with the hard columns replaced by combinations of them, which come last."""

    problem: Problem
    scaling: Scaling
    # The place that each parameter had before, and the combinations.
    order: Array
    combinations: Array

    def widened(self, parameters: Array) -> Array:
        plain, turned = np.hsplit(parameters, [len(self.order) - len(self.combinations)])
        return np.hstack([plain, turned @ self.combinations])[:, np.argsort(self.order)]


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

        def is_inflated(gram: Array) -> bool:
            ridged = Full(gram + np.diag(ridge), exact=True)
            return ridged.singular or bool(ridged.inverse().variances() @ folding > most_inflation)

        # More rows can only lessen the inflation.
        return (self._of_few_rows is None or is_inflated(self._of_few_rows)) and is_inflated(self._gram)

    @cached_property
    def has_faint_direction(self) -> bool:
        """Whether some columns are nearly dependent. Those that are exactly so hide nothing from X'X."""
        sizes = self.problem.moments.size[self.scaling.kept] / self.scaling.scale
        spreads = np.linalg.svd((self._triangle / sizes)[:, self._slopes], compute_uv=False)
        return bool(np.any((spreads > 2 * DOUBLE_ROUNDING) & (spreads < _FAINT)))

    def solve_ridge(self, ridge: Array) -> Solution:
        """It has not converged if the answer lies beyond the columns' own digits."""
        floor = self._floor_under(ridge)
        components, own_ridge = self._for_ridge(ridge + floor)
        problem, scaling = components.problem, components.scaling
        found = solve(problem, problem.likelihood(scaling, own_ridge, sample_for(problem, scaling)))
        parameters, value = components.widened(found.parameters), found.point.value
        lost = np.sum(floor * parameters**2)
        if np.any(self._floor > ridge):
            # The components were rounded too, so the columns themselves must bear the value out.
            on_columns = self.problem.likelihood(self.scaling, ridge + floor).evaluate(parameters)
            lost += abs(on_columns.value - value) / 10
        is_held_back = lost > _SLIGHT * value + self.problem.moments.least_loss
        return replace(found, parameters=parameters, status="blurred" if is_held_back else found.status)

    def ridge_stops(
        self, start: Array, unit: Array, alphas: Sequence[float], tolerance: float
    ) -> Iterator[Stop]:
        """`start` has no slopes, and `unit` turns parameters into what the penalty sees."""
        for _, group in groupby(alphas, lambda alpha: np.log10(alphas[0] / alpha) // _DECADES):
            run = list(group)
            if self._floor_under(run[-1] * unit**2).any():
                # The floor does not grow with alpha, so each needs components of its own.
                for alpha in run:
                    found = self.solve_ridge(alpha * unit**2)
                    yield Stop(found.parameters, found.converged, found.steps)
            else:
                components, ridge = self._for_ridge(run[-1] * unit**2)
                rows = components.problem.likelihood(components.scaling)
                loss = Quadratic.of(rows, start) if rows.loss.is_quadratic else rows
                for stop in ridge_path(loss, start, np.sqrt(ridge / run[-1]), run, tolerance, False):
                    yield replace(stop, parameters=components.widened(stop.parameters))

    def lasso_stops(self, start: Array, penalties: Sequence[ElasticNet], tolerance: float) -> Iterator[Stop]:
        """Each penalty is that of one score's parameters."""
        from slopewise.solvers.active_set import ComponentLasso

        hard, floor = self._hard(self._floor), np.tile(self._floor, len(start))
        triangle = factor_of(self._stacked(self._floor, hard))
        components = self._components(hard, np.linalg.inv(triangle).T)
        to_components = np.eye(self.scaling.size)
        to_components[np.ix_(hard, hard)] = triangle
        rows = components.problem.likelihood(components.scaling)
        lasso = ComponentLasso(rows, to_components[components.order], start)
        for penalty in penalties:
            l1, l2 = np.tile([penalty.l1, penalty.l2], len(start))
            end = lasso.solve(ElasticNet(l1, l2 + floor), tolerance)
            is_near = end.gain + floor @ end.x**2 < _SLIGHT * end.value + self.problem.moments.least_loss
            yield Stop(end.x.reshape(start.shape), bool(is_near), end.steps)

    def _for_ridge(self, ridge: Array) -> tuple[_Components, Array]:
        """The components, and the ridge on them."""
        hard = self._hard(ridge)
        orthogonal, triangle = np.linalg.qr(self._stacked(ridge, hard))
        # Along these axes both the ridge and X'X are diagonal, and they add up to 1.
        _, roots, axes = np.linalg.svd(orthogonal[: len(hard)])
        components = self._components(hard, np.linalg.solve(triangle, axes.T).T)
        return components, np.append(np.delete(ridge, hard), np.maximum(roots, 1e-16) ** 2)

    def _hard(self, ridge: Array) -> Array:
        """The places of the columns that take part in a faint direction."""
        inflation = self._variances(ridge) * self.scaling.folding[self._slopes]
        return np.asarray(self._slopes[inflation >= min(HARMLESS_INFLATION, inflation.max())])

    def _floor_under(self, ridge: Array) -> Array:
        """What must be added to the ridge. It is nothing where that could make no difference."""
        floor = np.maximum(self._floor - ridge, 0.0)
        matters = floor.any() and self._variances(ridge + floor) @ floor[self._slopes] > _SLIGHT
        return np.asarray(floor * matters)

    def _variances(self, ridge: Array) -> Array:
        triangle = factor_of(self._stacked(ridge, self._slopes))
        return np.asarray(np.square(np.linalg.inv(triangle)).sum(axis=1))

    def _stacked(self, ridge: Array, places: Array) -> Array:
        """The ridge's roots above the columns at these places."""
        return np.vstack([np.diag(np.sqrt(ridge[places])), self._triangle[:, places]])

    def _components(self, hard: Array, combinations: Array) -> _Components:
        problem, source, size = self.problem, self.problem.engine, self.scaling.size
        scaling, plain = self.scaling.shifting(problem.moments.can_shift), np.delete(np.arange(size), hard)
        coef = np.zeros((len(hard), size))
        coef[:, hard] = combinations
        columns = scaling.kept[np.intersect1d(plain, self._slopes)]
        width = 1 + len(self._slopes)
        engine: Engine = View(
            source, partial(_turned, scaling, columns, scaling.expand(coef)), source.n_rows, width
        )
        # Sparse columns could fill far more memory than they do now.
        has_room = source.n_rows * len(hard) <= 2 * source.n_stored <= 2 * MOST_COPIED
        if isinstance(source, MemoryEngine) and has_room:
            engine = MemoryEngine.gathering(engine, problem.loss.n_scores)
        centre, scale = np.zeros(size), np.ones(size)
        centre[: len(plain)], scale[: len(plain)] = scaling.centre[plain], scaling.scale[plain]
        return _Components(
            replace(problem, engine=engine, categories={}, first_pass=None),
            Scaling(width, np.arange(width - size, width), centre, scale),
            np.append(plain, hard),
            combinations,
        )

    @cached_property
    def _floor(self) -> Array:
        """A ridge that keeps the slopes within what coefficients can express."""
        noise = noise_of(self.scaling, self.problem.moments, _FINEST)
        return np.asarray(noise**2 * (self.scaling.kept > 0))

    @property
    def _slopes(self) -> Array:
        return np.flatnonzero(self.scaling.kept > 0)

    @cached_property
    def _gram(self) -> Array:
        if self.gram is not None:
            return self.gram
        return scaled_gram(self.problem.engine, self.scaling, self.problem.moments.total_weight)

    @cached_property
    def _of_few_rows(self) -> Array | None:
        """Their part of that mean, unless the whole costs little more."""
        engine = self.problem.engine
        step = engine.n_rows // max(_PROBED_ROWS * engine.width, 500)
        if self.gram is not None or step < 4:
            return None
        return scaled_gram(spaced(engine, step), self.scaling, self.problem.moments.total_weight)

    @cached_property
    def _triangle(self) -> Array:
        """Without the intercept's row."""
        from slopewise.stats.triangle import triangle_of

        # That import may have loaded SciPy's own BLAS.
        with single_threaded_blas():
            whole = triangle_of(
                self.problem.engine, self.scaling, self._gram, self.problem.moments.total_weight
            )
        return np.asarray(whole[self._slopes])


def _turned(scaling: Scaling, columns: Array, coef: Array, block: Block) -> Block:
    x = scaling.prepare(block).x
    return block.with_x(x.columns(columns).with_columns(x.times(coef).T))
