"""Firth's penalized logistic likelihood, whose maximum is finite even when classes are separated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.losses import Logistic
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Detail, Likelihood, Point
from slopewise.objectives.repeats import without_repeats
from slopewise.objectives.written_out import WrittenOut, written_out

# Multiply-adds that the true Hessian may take. It costs terms cubed for each row.
_MOST_HESSIAN_WORK = 5e7
# A row whose penalty adds less than this share to its curvature is not worth summing for that.
_LEAST_BEND = 0.02


@dataclass(frozen=True)
class Firth:
    """The mean loss less half the log determinant of X'WX, over the number of observations."""

    likelihood: Likelihood
    n: float

    @staticmethod
    def of(likelihood: Likelihood, n: float) -> Firth:
        """With equal rows merged, if that is less work."""
        return min(Firth(likelihood, n), Firth(without_repeats(likelihood), n), key=lambda firth: firth.work)

    @property
    def is_small(self) -> bool:
        """Whether the true Hessian is within reach. It is with few rows that the penalty bends the most."""
        return self.likelihood.engine.n_rows * self.likelihood.basis.size**3 <= _MOST_HESSIAN_WORK

    @property
    def work(self) -> float:
        """About what one evaluation costs, in multiply-adds, of which 1e10 take a second."""
        engine, size = self.likelihood.engine, self.likelihood.basis.size
        if self.is_small:
            return 3e6 + (20 + engine.n_rows) * size**3
        return 1e7 + 5 * size**3 + 2.5 * engine.n_stored * (size + 20)

    @cached_property
    def _written(self) -> WrittenOut | None:
        return written_out(self.likelihood) if self.is_small else None

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        basis, engine, written = self.likelihood.basis, self.likelihood.engine, self._written
        point = (written or self.likelihood).evaluate(parameters, "exact")
        information, total = point.curvature, self.likelihood.total_weight
        assert isinstance(information, Full)
        if information.singular or not np.abs(information.root).max() < 1e100:
            return Point(parameters, np.inf, point.gradient)
        root = information.root.T / np.sqrt(total)
        if written:
            rows = _Projected(root @ written.columns, parameters @ written.columns, written.rows)
            gradient = rows.leverage * (rows.mean - 0.5) @ written.columns.T
        else:
            given = basis, basis.expand(parameters), basis.expand(root)
            gradient, bend = engine.sum(partial(_adjustment, *given, not self.is_small))
            gradient = basis.pull(gradient)

        def hessian() -> Array:
            if not self.is_small:
                return np.asarray(information.matrix + pull_gram(basis, bend) / self.n)
            # The objective is not convex everywhere, so a step goes downhill only if negative curvature is
            # turned over.
            second, third = rows.bends(are_all=True) if written else engine.sum(partial(_bends, *given))
            values, vectors = np.linalg.eigh((second + third @ third.T / 2) * total / self.n)
            back = information.matrix @ information.root @ vectors
            return np.asarray(back * np.maximum(np.abs(1 + values), 1e-3) @ back.T)

        value = point.value + float(np.log(information.root.diagonal()).sum()) / self.n
        curvature = Deferred(hessian, exact=self.is_small)
        return Point(parameters, value, point.gradient + gradient / self.n, curvature)


class Deferred(Full):
    """Formed and factored when first read, which that of a rejected step never is."""

    def __init__(self, form: Callable[[], Array], *, exact: bool) -> None:
        self.form, self.exact = form, exact

    def __getattr__(self, name: str) -> Any:
        super().__init__(self.form(), exact=self.exact)
        return self.__getattribute__(name)


class _Projected:
    """Rows in coordinates where X'WX is the identity."""

    def __init__(self, columns: Array, products: Array, block: Block) -> None:
        scores = products if block.offset is None else products + block.offset
        self.columns, self.mean = columns, Logistic().mean(scores)
        self.weights = block.weigh(Logistic.curvature(self.mean))
        self.leverage = self.weights * np.einsum("ij,ij->j", columns, columns)

    def bends(self, *, are_all: bool) -> tuple[Array, Array]:
        """The two parts of the penalty's Hessian."""
        columns, (size, n_rows) = self.columns, self.columns.shape
        second = (columns * (self.leverage * (3 * Logistic.curvature(self.mean) - 0.5))) @ columns.T
        skewed = columns * (1 - 2 * self.mean)
        if are_all and n_rows < 15 * size:
            # Pairs of so few rows cost less than triples of columns.
            rooted = columns * np.sqrt(self.weights)
            return second + skewed @ np.square(rooted.T @ rooted) @ skewed.T / 2, second[:, :0]
        skewed *= self.weights
        third = np.empty((size, size, size))
        for at, column in enumerate(columns):
            third[: at + 1, at, at:] = skewed[: at + 1] * column @ columns[at:].T
        return second, third.take(_in_order(size))


@lru_cache(1)
def _in_order(size: int) -> Array:
    """For each triple of columns, the place of the one that has them in rising order."""
    return np.tensordot([size**2, size, 1], np.sort(np.indices((size,) * 3), axis=0), 1).reshape(size, -1)


def _bends(basis: Basis, coef: Array, root: Array, block: Block) -> tuple[Array, Array]:
    block = basis.prepare(block)
    return _Projected(block.x.times(root), block.x.times(coef), block).bends(are_all=False)


def _adjustment(basis: Basis, coef: Array, root: Array, steers: bool, block: Block) -> tuple[Array, Any]:
    """The penalty's gradient and, if asked for, an X'WX to steer by in place of its Hessian."""
    block, loss = basis.prepare(block), Logistic()
    mean = loss.mean(scores := block.scores(coef))
    curvature = loss.curvature(mean)[0]
    weights = block.weigh(curvature)
    leverage = weights * block.x.squared_scores(root)
    gradient = block.x.transpose_times(leverage * (mean - 0.5))
    if not steers:
        return gradient, None
    # The penalty pulls each row's score to zero, as its leverage in even odds would. The secant of that
    # pull, unlike its slope, lasts far into the tails, and so keeps a rare level from being thrown there.
    secant = leverage * np.maximum(np.abs(mean[0] - 0.5) / (np.abs(scores[0]) + 1e-9), curvature)
    return gradient, block.x.gram(np.where(secant > _LEAST_BEND * weights, secant, 0.0))
