"""A ridge's Newton steps from a matrix over the rows, where those are fewer than the columns."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, cholesky_solver
from slopewise.losses import Loss
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Detail, Likelihood, Point

# A matrix over this many rows is factored in the time of a few passes.
FEW_ROWS = 600
_MOST_ROWS = 3000
_MOST_VALUES = 30_000_000
# Woodbury's identity subtracts, and loses as many digits as the ridge is weaker than the data.
_MOST_CONDITION = 1e11


def is_dense_in_memory(engine: Engine) -> TypeGuard[MemoryEngine]:
    return type(engine) is MemoryEngine and engine.rows.x.sparse is None


def can_hold_rows(objective: Likelihood) -> bool:
    """Whether there is room for a scaled copy of the rows, and for a matrix over them."""
    engine = objective.engine
    return engine.n_rows <= _MOST_ROWS and engine.n_stored <= _MOST_VALUES and is_dense_in_memory(engine)


def has_few_rows(objective: Likelihood) -> bool:
    return objective.engine.n_rows <= objective.engine.width and can_hold_rows(objective)


def weakness(objective: Likelihood) -> float:
    """The columns' total variance, in units in which the ridge is 1 on each."""
    assert objective.ridge is not None
    ridge = objective.ridge[objective.basis.scaling.kept > 0]
    return float(np.sum(1 / np.maximum(ridge, 1e-100)))


def is_too_weak(objective: Likelihood) -> bool:
    """Whether the ridge needs `RowSpan` rather than the rows' inner products."""
    return weakness(objective) >= _MOST_CONDITION


def _scaled_rows(likelihood: Likelihood) -> tuple[Array, Array]:
    """The rows in units in which the ridge is 1 on every column, and what turns those into parameters."""
    engine, scaling, ridge = likelihood.engine, likelihood.basis.scaling, likelihood.ridge
    assert isinstance(engine, MemoryEngine) and ridge is not None
    slopes = slice(int(scaling.has_intercept), None)
    unit = 1 / np.sqrt(np.maximum(ridge[slopes], 1e-200))
    dense, columns = scaling.prepare(engine.rows).x.dense, scaling.kept[slopes] - 1
    rows = (dense if len(columns) == dense.shape[1] else dense[:, columns]) - scaling.centre[slopes]
    rows *= unit / scaling.scale[slopes]
    return rows, unit


def _inner_products(rows: Array, threads: int) -> Array:
    products, other = in_order(lambda half: half @ half.T, np.array_split(rows, 2, axis=1), threads)
    products += other
    return np.asarray(products)


def _on_components(whole: Likelihood, components: Array, ridge: Array) -> Likelihood:
    """The same loss on other columns, which are already scaled."""
    assert isinstance(whole.engine, MemoryEngine)
    rows = whole.engine.rows.with_x(Matrix.of(components))
    engine = MemoryEngine(rows, whole.engine.threads, whole.loss.n_scores)
    kept = np.arange(1 - whole.basis.scaling.has_intercept, engine.width)
    basis = Scaling(engine.width, kept, np.zeros(len(kept)), np.ones(len(kept)))
    return replace(whole, engine=engine, basis=basis, ridge=np.append(0.0, ridge)[kept])


class RoughSpan:
    """`RowSpan` from the rows' inner products. It is several times as fast, but blurs small components."""

    is_complete = True

    def __init__(self, whole: Likelihood) -> None:
        self.first_slope = int(whole.basis.scaling.has_intercept)
        self.rows, self.unit = _scaled_rows(whole)
        assert isinstance(whole.engine, MemoryEngine)
        # Weighted, since a far-out row that weighs nothing would hide the other components.
        roots = np.sqrt(whole.engine.rows.weigh(np.ones(len(self.rows))) / whole.total_weight)[:, None]
        self.rows *= roots
        variances, vectors = np.linalg.eigh(_inner_products(self.rows, whole.engine.threads))
        real = variances > 1e-14 * variances[-1]
        variances, vectors = variances[real], vectors[:, real]
        components = np.divide(vectors, roots, out=np.zeros_like(vectors), where=roots > 0)
        self.likelihood = _on_components(whole, components, 1 / variances)
        # How much of each weighted row a component's slope stands for.
        self.amounts = (vectors / variances).T

    def widened(self, parameters: Array) -> Array:
        intercepts, slopes = np.hsplit(parameters, [self.first_slope])
        return np.hstack([intercepts, slopes @ self.amounts @ self.rows * self.unit])


class RowSpan:
    """The same problem on the rows' principal components, among which a ridge's slopes always lie."""

    def __init__(self, whole: Likelihood) -> None:
        engine, self.first_slope = whole.engine, int(whole.basis.scaling.has_intercept)
        assert isinstance(engine, MemoryEngine)
        rows, unit = _scaled_rows(whole)
        shares = engine.rows.weigh(np.ones((1, len(rows)))) / whole.total_weight
        # What rounding left of the means would be a component that repeats the intercept.
        means = shares[0] @ rows * self.first_slope
        rows -= means
        # With the largest columns first, the factorization keeps the digits of the small ones.
        order = np.argsort(-np.einsum("ij,ij->j", rows, rows))
        axes, spreads, _ = np.linalg.svd(rows.T[order] * np.sqrt(shares), full_matrices=False)
        real = spreads > 1e-15 * spreads[0]
        # Whether components too small to tell from rounding are also too small to matter beside the ridge.
        self.is_complete = bool(spreads[0] < 1e15 or np.count_nonzero(~real) <= self.first_slope)
        axes, spreads = axes[np.argsort(order)][:, real] / spreads[real], spreads[real]
        self.likelihood = _on_components(whole, rows @ axes, spreads**-2.0)
        self.axes, self.means = axes.T * unit, means @ axes

    def widened(self, parameters: Array) -> Array:
        """As parameters of the whole problem."""
        intercepts, slopes = np.hsplit(parameters, [self.first_slope])
        return np.hstack([intercepts - (slopes @ self.means)[:, None], slopes @ self.axes])


class FewRows:
    """Keeps the scaled rows and their inner products."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.first_slope = likelihood, int(likelihood.basis.scaling.has_intercept)
        self.rows, self.unit = _scaled_rows(likelihood)
        self.products = _inner_products(self.rows, likelihood.engine.threads)

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point, weights = self.likelihood.measure(parameters, _row_weights if detail else None)
        if detail:
            point.curvature = _Woodbury(self, np.concatenate(weights) / self.likelihood.total_weight)
        return point


def _row_weights(loss: Loss, block: Block, mean: Array) -> list[Array]:
    return [row_curvature(loss, block, mean)[0]]


class _Woodbury:
    """(I + A'A)^-1 = I - A'(I + AA')^-1 A, for the rows A times the roots of their weights."""

    def __init__(self, objective: FewRows, weights: Array) -> None:
        self.objective, self.roots = objective, np.sqrt(weights)
        # A classifier's is kept over several steps, so L-BFGS may correct it.
        self.exact = objective.likelihood.loss.is_quadratic
        matrix = objective.products * self.roots
        matrix *= self.roots[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        self.inverse_times = cholesky_solver(matrix)
        # The intercept has no ridge, so it is eliminated first.
        self.of_ones = self.inverse_times(self.roots)

    def solve(self, gradient: Array) -> Array:
        rows, unit, first = self.objective.rows, self.objective.unit, self.objective.first_slope
        step, scaled = np.empty_like(gradient), gradient[0, first:] * unit
        amounts = self.inverse_times(self.roots * (rows @ scaled))
        if first:
            step[0, 0] = (gradient[0, 0] - self.roots @ amounts) / (self.roots @ self.of_ones)
            amounts += step[0, 0] * self.of_ones
        step[0, first:] = (scaled - (self.roots * amounts) @ rows) * unit
        return step
