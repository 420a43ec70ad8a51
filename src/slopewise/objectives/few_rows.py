"""A ridge's Newton steps from a matrix over the rows, where those are fewer than the columns."""

from __future__ import annotations

from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, solve_by_cholesky
from slopewise.losses import Loss
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Detail, Likelihood, Point

_MOST_ROWS = 3000
_MOST_VALUES = 30_000_000
# Woodbury's identity subtracts, and loses as many digits as the ridge is weaker than the data.
_MOST_CONDITION = 1e11


def has_few_rows(objective: Likelihood) -> bool:
    engine, ridge = objective.engine, objective.ridge
    return bool(
        type(engine) is MemoryEngine
        and engine.rows.x.sparse is None
        and objective.loss.n_scores == 1
        and engine.n_rows <= min(_MOST_ROWS, 0.75 * engine.width)
        and engine.n_stored <= _MOST_VALUES
        and ridge is not None
        and np.sum(1 / np.maximum(ridge[objective.basis.scaling.kept > 0], 1e-100)) < _MOST_CONDITION
    )


class FewRows:
    """Keeps the scaled rows, in units in which the ridge is 1 on every column, and their inner products."""

    def __init__(self, likelihood: Likelihood) -> None:
        engine, scaling, ridge = likelihood.engine, likelihood.basis.scaling, likelihood.ridge
        assert isinstance(engine, MemoryEngine) and ridge is not None
        self.likelihood, self.first_slope = likelihood, int(scaling.has_intercept)
        slopes = slice(self.first_slope, None)
        self.unit = 1 / np.sqrt(ridge[slopes])
        dense, columns = scaling.prepare(engine.rows).x.dense, scaling.kept[slopes] - 1
        self.rows = (dense if len(columns) == dense.shape[1] else dense[:, columns]) - scaling.centre[slopes]
        self.rows *= self.unit / scaling.scale[slopes]
        halves = np.array_split(self.rows, 2, axis=1)
        self.products, other = in_order(lambda half: half @ half.T, halves, engine.threads)
        self.products += other

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point, weights = self.likelihood.measure(parameters, _row_weights if detail else None)
        if detail:
            point.curvature = _Woodbury(self, np.concatenate(weights) / self.likelihood.total_weight)
        return point


def _row_weights(loss: Loss, block: Block, mean: Array) -> list[Array]:
    return [row_curvature(loss, block, mean)[0]]


class _Woodbury:
    """(I + A'A)^-1 = I - A'(I + AA')^-1 A, for the rows A times the roots of their weights."""

    # L-BFGS may correct it, for it is kept over several steps.
    exact = False

    def __init__(self, objective: FewRows, weights: Array) -> None:
        self.objective, self.roots = objective, np.sqrt(weights)
        matrix = objective.products * self.roots
        matrix *= self.roots[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        self.inverse_times = partial(solve_by_cholesky, np.linalg.cholesky(matrix))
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
