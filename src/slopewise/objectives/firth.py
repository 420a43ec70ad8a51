"""Firth's penalized logistic likelihood, whose maximum is finite even when classes are separated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.losses import Logistic
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Detail, Likelihood, Point
from slopewise.objectives.repeats import without_repeats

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

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        basis, total = self.likelihood.basis, self.likelihood.total_weight
        point = self.likelihood.evaluate(parameters, "exact")
        information = point.curvature
        assert isinstance(information, Full)
        if information.singular or not np.abs(information.root).max() < 1e100:
            return Point(parameters, np.inf, point.gradient)
        root = information.root / np.sqrt(total)
        sums = partial(_adjustment, basis, basis.expand(parameters), basis.expand(root.T), self.is_small)
        gradient, bend, third = self.likelihood.engine.sum(sums)
        value = point.value + float(np.log(information.root.diagonal()).sum()) / self.n
        gradient = point.gradient + basis.pull(gradient) / self.n
        if not self.is_small:
            estimate = information.matrix + pull_gram(basis, bend) / self.n
            return Point(parameters, value, gradient, Full(estimate, exact=False))
        # In coordinates where X'WX is the identity. The objective is not convex everywhere, so a step goes
        # downhill only if negative curvature is turned over.
        values, vectors = np.linalg.eigh(np.eye(len(root)) + (bend + third @ third.T / 2) * total / self.n)
        back = information.matrix @ information.root @ vectors
        hessian = back * np.maximum(np.abs(values), 1e-3) @ back.T
        return Point(parameters, value, gradient, Full(hessian, exact=True))


def _adjustment(basis: Basis, coef: Array, root: Array, exact: bool, block: Block) -> tuple[Array, Any, Any]:
    """The penalty's gradient and, if `exact`, the two parts of its Hessian, or else an X'WX to steer by."""
    block, loss = basis.prepare(block), Logistic()
    mean = loss.mean(scores := block.scores(coef))
    curvature = loss.curvature(mean)[0]
    weights = block.weigh(curvature)
    projected = block.x.times(root) if exact else None
    squares = (
        block.x.squared_scores(root) if projected is None else np.einsum("ij,ij->j", projected, projected)
    )
    leverage = weights * squares
    gradient = block.x.transpose_times(leverage * (mean - 0.5))
    if projected is None:
        # The penalty pulls each row's score to zero, as its leverage in even odds would. The secant of that
        # pull, unlike its slope, lasts far into the tails, and so keeps a rare level from being thrown there.
        secant = leverage * np.maximum(np.abs(mean[0] - 0.5) / (np.abs(scores[0]) + 1e-9), curvature)
        return gradient, block.x.gram(np.where(secant > _LEAST_BEND * weights, secant, 0.0)), None
    skewed = projected * (weights * (1 - 2 * mean[0]))
    # Each pair of columns is taken once, and stands for both of its orders.
    halves = [skewed * row @ projected[: at + 1].T for at, row in enumerate(projected)]
    for half in halves:
        half[:, :-1] *= np.sqrt(2)
    third = np.hstack(halves)
    return gradient, (projected * (leverage * (3 * curvature - 0.5))) @ projected.T, third
