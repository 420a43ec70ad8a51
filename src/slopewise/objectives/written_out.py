"""A small likelihood on its scaled rows written out, since there each NumPy call costs more than its sums."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.linalg import Array, lower_pairs
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Detail, Likelihood, Point

# Rows times parameters. Past this, the copies cost more than the calls.
_MOST_VALUES = 60_000
# Several points are taken at once: as many as the cache holds, or else a few to share each read of the
# columns' products, within a limit.
_CACHED_VALUES, _FEW_POINTS, _MOST_AT_ONCE = 30_000, 16, 1_000_000


def written_out(likelihood: Likelihood, most_values: float = _MOST_VALUES) -> WrittenOut | None:
    """None unless it is small."""
    engine, n_parameters = likelihood.engine, likelihood.basis.size * likelihood.loss.n_scores
    if type(engine) is MemoryEngine and engine.n_rows * max(n_parameters, engine.width) <= most_values:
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
        point, mean = self.point_and_mean(parameters)
        if detail:
            point.curvature = Full(self.hessian(mean), len(mean), exact=True)
        return point

    def with_hessian(self, parameters: Array) -> tuple[Point, Array]:
        point, mean = self.point_and_mean(parameters)
        return point, self.hessian(mean)

    def at_many(self, points: Array) -> tuple[Array, Array, Array]:
        """The values, gradients and Hessians at rows of flat parameters, without any ridge."""
        each = len(self.shares) * self.likelihood.loss.n_scores**2
        step = max(_CACHED_VALUES // each, min(_FEW_POINTS, _MOST_AT_ONCE // each), 1)
        pieces = [self._at_some(points[start : start + step]) for start in range(0, len(points), step)]
        values, gradients, hessians = map(np.concatenate, zip(*pieces, strict=True))
        return values, gradients, hessians

    def _at_some(self, points: Array) -> tuple[Array, Array, Array]:
        """To the loss they are one point, on as many copies of the rows."""
        loss, (count, width), (size, n_rows) = self.likelihood.loss, points.shape, self.columns.shape
        scores = points.reshape(count, -1, size).transpose(1, 0, 2) @ self.columns
        if self.rows.offset is not None:
            scores += self.rows.offset[:, None]
        values, mean = loss.value_and_mean(scores.reshape(len(scores), -1), np.tile(self.rows.y, count))
        gradients = (mean.reshape(scores.shape) - self.observed[:, None]) @ self.weighted.T
        products, places = self._products
        sums = (loss.second_derivatives(mean).reshape(-1, n_rows) @ products.T)[:, places]
        hessians = sums.reshape(len(mean), len(mean), count, size, size).transpose(2, 0, 3, 1, 4)
        return (
            values.reshape(count, -1) @ self.shares,
            gradients.transpose(1, 0, 2).reshape(count, width),
            hessians.reshape(count, width, width),
        )

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        """Each pair of columns' weighted product, and the pair that each cell of X'WX takes."""
        first, second = lower_pairs(size := len(self.columns), 0)
        places = np.empty((size, size), np.intp)
        places[first, second] = places[second, first] = np.arange(len(first))
        return self.weighted[first] * self.columns[second], places

    def point_and_mean(self, parameters: Array) -> tuple[Point, Array]:
        scores = parameters @ self.columns
        if self.rows.offset is not None:
            scores += self.rows.offset
        values, mean = self.likelihood.loss.value_and_mean(scores, self.rows.y)
        gradient = (mean - self.observed) @ self.weighted.T
        return self.likelihood.point(parameters, float(values @ self.shares), gradient), mean

    def hessian(self, mean: Array) -> Array:
        if len(mean) == 1:
            curvature = self.likelihood.loss.curvature(mean)
            weighted = self.weighted if curvature is None else self.weighted * curvature
            return self.likelihood.with_ridge(weighted @ self.columns.T)
        spread = ((mean * np.sqrt(self.shares))[:, None] * self.columns).reshape(-1, mean.shape[1])
        return self.likelihood.from_couplings((spread @ spread.T).reshape((len(mean), len(self.columns)) * 2))
