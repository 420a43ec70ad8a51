"""A small likelihood on its scaled rows written out, since there each NumPy call costs more than its sums."""

from __future__ import annotations

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Detail, Likelihood, Point

# Rows times parameters. Past this, the copies cost more than the calls.
_MOST_VALUES = 60_000


def written_out(likelihood: Likelihood) -> WrittenOut | None:
    """None unless it is small."""
    engine, n_parameters = likelihood.engine, likelihood.basis.size * likelihood.loss.n_scores
    if type(engine) is MemoryEngine and engine.n_rows * max(n_parameters, engine.width) <= _MOST_VALUES:
        return WrittenOut(likelihood, engine.rows)
    return None


class WrittenOut:
    """Any curvature that is asked for is exact."""

    def __init__(self, likelihood: Likelihood, rows: Block) -> None:
        self.likelihood, self.rows, basis = likelihood, rows, likelihood.basis
        self.columns = np.ascontiguousarray(basis.pull(basis.prepare(rows).x.to_array()).T)
        self.shares = rows.weigh(np.full(len(rows.y), 1 / likelihood.total_weight))
        self.weighted, self.observed = self.columns * self.shares, likelihood.loss.observed(rows.y)

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point, mean = self._point_and_mean(parameters)
        if detail:
            point.curvature = Full(self._hessian(mean), len(mean), exact=True)
        return point

    def with_hessian(self, parameters: Array) -> tuple[Point, Array]:
        point, mean = self._point_and_mean(parameters)
        return point, self._hessian(mean)

    def _point_and_mean(self, parameters: Array) -> tuple[Point, Array]:
        scores = parameters @ self.columns
        if self.rows.offset is not None:
            scores += self.rows.offset
        values, mean = self.likelihood.loss.value_and_mean(scores, self.rows.y)
        gradient = (mean - self.observed) @ self.weighted.T
        return self.likelihood.point(parameters, float(values @ self.shares), gradient), mean

    def _hessian(self, mean: Array) -> Array:
        if len(mean) == 1:
            curvature = self.likelihood.loss.curvature(mean)
            weighted = self.weighted if curvature is None else self.weighted * curvature
            return self.likelihood.with_ridge(weighted @ self.columns.T)
        spread = ((mean * np.sqrt(self.shares))[:, None] * self.columns).reshape(-1, mean.shape[1])
        return self.likelihood.from_couplings((spread @ spread.T).reshape((len(mean), len(self.columns)) * 2))
