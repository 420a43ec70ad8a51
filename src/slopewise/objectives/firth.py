"""Firth's penalized logistic likelihood, whose maximum is finite even when classes are separated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.linalg import Array, Covariance, damped_inverse_root, inverse_root, lower_pairs
from slopewise.losses import Logistic
from slopewise.objectives.curvature import Full, Hessian
from slopewise.objectives.likelihood import Detail, Likelihood, Point
from slopewise.objectives.repeats import without_repeats
from slopewise.objectives.written_out import WrittenOut, written_out

# The true Hessian saves most steps while it takes no more work than this, on a copy of so many values.
_MOST_HESSIAN_WORK, _MOST_COPIED = 1e8, 2_000_000
_MOST_GATHERED = 250_000
# An inverse root of X'WX with entries beyond this has lost half of its digits.
_MOST_UNREFINED = 1e4
# A row whose penalty adds less than this share to its curvature is not worth summing for that.
_LEAST_BEND = 0.02


@dataclass(frozen=True)
class Firth:
    """The mean loss less half the log determinant of X'WX, over the number of observations."""

    likelihood: Likelihood
    n: float

    @staticmethod
    def of(likelihood: Likelihood, n: float) -> Firth:
        """With equal rows merged, if that is less work. A few rows are first brought into memory."""
        engine = likelihood.engine
        if type(engine) is not MemoryEngine and engine.n_rows * engine.width <= _MOST_GATHERED:
            likelihood = replace(likelihood, engine=MemoryEngine.gathering(engine))
        return min(
            Firth(likelihood, n), Firth(without_repeats(likelihood), n), key=lambda firth: firth.search_work
        )

    @property
    def is_small(self) -> bool:
        """Whether the true Hessian is within reach. It is with few rows that the penalty bends the most."""
        return self._rows is not None

    @property
    def work(self) -> float:
        """About what one evaluation costs, in multiply-adds, of which 1e10 take a second."""
        return self._works[self.is_small]

    @property
    def search_work(self) -> float:
        """What compares whole searches, since dearer evaluations make for fewer."""
        return min(self._works)

    def evaluate(self, parameters: Array, detail: Detail = None, along: Array | None = None) -> Point:
        """The gradient and curvature are taken `along` these directions, if any are given."""
        rows, basis = self._rows, self.likelihood.basis
        if rows is None:
            point, information = self.likelihood.with_hessian(parameters)
        else:
            point, mean = rows.point_and_mean(parameters)
            information = rows.hessian(mean)
        root = inverse_root(information)
        if root is None or not (largest := np.abs(root).max()) < 1e100:
            return Point(parameters, np.inf, _along(along, point.gradient))
        if largest > _MOST_UNREFINED:
            # What rounding left in the factor shows in the whitened columns, and is factored out in turn.
            root = root @ damped_inverse_root(self._summed(_whitened_gram, parameters, root))[0]
        value = point.value + float(np.log(root.diagonal()).sum()) / self.n
        if rows is None:
            pull, bend = self._summed(_pull_and_bend, parameters, root)
            gradient = point.gradient + basis.pull(pull) / self.n
            estimate = information + pull_gram(basis, bend) / self.n
            curvature: Hessian = Full(_along(along, _along(along, estimate).T), exact=False)
        else:
            whitened = root.T @ rows.columns
            leverage = rows.shares * Logistic.curvature(mean[0]) * np.einsum("ij,ij->j", whitened, whitened)
            gradient = point.gradient + rows.columns @ (leverage * (mean[0] - 0.5)) / self.n
            curvature = _TrueHessian(partial(self._matrices, rows, mean[0], whitened, leverage, along))
        return Point(parameters, value, _along(along, gradient), curvature)

    def _summed(self, sums: Callable[..., Any], parameters: Array, root: Array) -> Any:
        likelihood, basis = self.likelihood, self.likelihood.basis
        whitening = basis.expand(root.T) / np.sqrt(likelihood.total_weight)
        return likelihood.engine.sum(partial(sums, basis, basis.expand(parameters), whitening))

    @cached_property
    def _rows(self) -> WrittenOut | None:
        return written_out(self.likelihood, _MOST_COPIED) if self._works[1] <= _MOST_HESSIAN_WORK else None

    @cached_property
    def _works(self) -> tuple[float, float]:
        """With an estimate of the Hessian, and with the true one."""
        engine, size = self.likelihood.engine, self.likelihood.basis.size
        return (
            1e7 + 5 * size**3 + 300 * engine.n_rows + 2.5 * engine.n_stored * (size + 20),
            2e6 + 30 * size**3 + 1000 * engine.n_rows + min(_skew_work(engine.n_rows, size)),
        )

    def _matrices(
        self, rows: WrittenOut, mean: Array, whitened: Array, leverage: Array, along: Array | None
    ) -> tuple[Array, Array]:
        """X'WX, and the whole Hessian."""
        columns = rows.columns if along is None else along @ rows.columns
        weights = rows.shares * (curvature := Logistic.curvature(mean))
        skewed = columns * (weights * (1 - 2 * mean))
        by_rows, by_columns = _skew_work(*whitened.shape[::-1])
        if by_rows < by_columns:
            hat = whitened.T @ whitened
            skew = skewed @ np.square(hat, out=hat) @ skewed.T
        else:
            # Each pair of columns is taken once, and stands for both of its orders.
            first, second = lower_pairs(len(whitened))
            third = np.hstack([skewed * row @ whitened[: at + 1].T for at, row in enumerate(whitened)])
            skew = third * (1 + (first != second)) @ third.T
        information = columns * weights @ columns.T
        bend = columns * (leverage * (3 * curvature - 0.5)) @ columns.T
        return information, information + (bend + skew / 2) / self.n


class _TrueHessian(Hessian):
    """Formed only when a step is taken from its point, which many trial points never see."""

    exact, singular = True, False

    def __init__(self, matrices: Callable[[], tuple[Array, Array]]) -> None:
        self._matrices = matrices

    @cached_property
    def _root(self) -> Array:
        information, hessian = self._matrices()
        if (root := inverse_root(hessian)) is not None:
            return root
        # The objective is not convex everywhere, and a step goes downhill only if negative curvature is
        # turned over. That is done in coordinates where X'WX is the identity.
        root = damped_inverse_root(information)[0]
        values, vectors = np.linalg.eigh(root.T @ hessian @ root)
        return np.asarray(root @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-3)))

    def solve(self, gradient: Array) -> Array:
        return np.asarray(gradient @ self._root @ self._root.T)

    def inverse(self) -> Covariance:
        return Covariance.of_root(self._root)


def _along(directions: Array | None, rows: Array) -> Array:
    return rows if directions is None else rows @ directions.T


def _skew_work(n_rows: int, size: int) -> tuple[float, float]:
    """Of the Hessian's costly part, from each pair of rows or from each pair of columns."""
    return n_rows**2 * (10 + size), 5e4 * size + n_rows * size**2 * (10 + size / 3)


def _whitened_gram(basis: Basis, coef: Array, root: Array, block: Block) -> Array:
    block, loss = basis.prepare(block), Logistic()
    weighted = block.x.times(root) * np.sqrt(block.weigh(loss.curvature(loss.mean(block.scores(coef)))))
    return np.asarray(weighted @ weighted.T)


def _pull_and_bend(basis: Basis, coef: Array, root: Array, block: Block) -> tuple[Array, Array]:
    """The penalty's gradient, and an X'WX to steer by."""
    block, loss = basis.prepare(block), Logistic()
    mean = loss.mean(scores := block.scores(coef))
    curvature = loss.curvature(mean)[0]
    weights = block.weigh(curvature)
    leverage = weights * block.x.squared_scores(root)
    # The penalty pulls each row's score to zero, as its leverage in even odds would. The secant of that
    # pull, unlike its slope, lasts far into the tails, and so keeps a rare level from being thrown there.
    secant = leverage * np.maximum(np.abs(mean[0] - 0.5) / (np.abs(scores[0]) + 1e-9), curvature)
    bend = block.x.gram(np.where(secant > _LEAST_BEND * weights, secant, 0.0))
    return block.x.transpose_times(leverage * (mean - 0.5)), bend
