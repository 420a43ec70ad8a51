"""Newton steps by conjugate gradients, for so many columns that no matrix over them would fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.objectives.curvature import Diagonal
from slopewise.objectives.hessians import hessian_diagonal
from slopewise.objectives.likelihood import Detail, Likelihood, Point

_MOST_PRODUCTS = 250


@dataclass
class MatrixFree:
    """A likelihood whose every point can give its own Newton step, to within `gap_tolerance` at the end."""

    likelihood: Likelihood
    gap_tolerance: float

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point = self.likelihood.evaluate(parameters)
        point.curvature = _Implicit(self.likelihood, parameters, abs(point.value), self.gap_tolerance)
        return point


class _Implicit:
    """The Hessian as its product with a vector, which takes one pass."""

    exact = True

    def __init__(self, likelihood: Likelihood, parameters: Array, value: float, gap_tolerance: float) -> None:
        self.likelihood, self.parameters, self.value, self.enough = (
            likelihood,
            parameters,
            value,
            gap_tolerance,
        )
        self.coef = likelihood.basis.expand(parameters)
        # The fitted means of each block, by its first row.
        self.means: dict[int, Array] = {}

    def solve(self, gradient: Array) -> Array:
        likelihood = self.likelihood
        ridge = 0.0 if likelihood.ridge is None else likelihood.ridge
        diagonal = Diagonal(hessian_diagonal(likelihood, self.parameters))
        step, residual = np.zeros_like(gradient), gradient
        direction = diagonal.solve(residual)
        size = first = float(np.vdot(residual, direction))
        # Far from the minimum a rough step is as good as an exact one.
        wanted = max(first * min(0.03, np.sqrt(first / (self.value or 1.0))), 0.01 * self.enough * self.value)
        for _ in range(_MOST_PRODUCTS if first > 0 else 0):
            sums = likelihood.engine.sum(partial(self._product, likelihood.basis.expand(direction)))
            product = likelihood.basis.pull(sums) / likelihood.total_weight + ridge * direction
            if (bend := float(np.vdot(direction, product))) <= 0:
                return step if step.any() else direction
            step += size / bend * direction
            residual = residual - size / bend * product
            preconditioned = diagonal.solve(residual)
            size, last = float(np.vdot(residual, preconditioned)), size
            if size <= wanted:
                break
            direction = preconditioned + size / last * direction
        return step

    def _product(self, direction: Array, block: Block) -> Array:
        loss, block = self.likelihood.loss, self.likelihood.basis.prepare(block)
        change = block.x.times(direction)
        if loss.name != "linear":
            if block.first_row not in self.means:
                self.means[block.first_row] = loss.mean(block.scores(self.coef))
            mean = self.means[block.first_row]
            change -= (mean * change).sum(axis=0)
            change *= mean
        return block.x.transpose_times(block.weigh(change))
