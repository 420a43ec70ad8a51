"""Least squares from sums over the rows. They are taken once, and serve every alpha and every fold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.losses import Squared
from slopewise.objectives.likelihood import Likelihood, Point

# r'Wr, X'Wr and X'WX, for the residuals r at some parameters.
Sums = tuple[float, Array, Array]


@dataclass(frozen=True)
class Quadratic:
    """Half the mean squared error, from its value, gradient and Hessian at `centre`."""

    centre: Array
    value: float
    gradient: Array
    matrix: Array

    @classmethod
    def from_sums(cls, basis: Basis, centre: Array, sums: Sums) -> Quadratic:
        squares, cross, gram = sums
        total = gram[0, 0]
        return cls(centre, squares / total / 2, basis.pull(cross) / total, pull_gram(basis, gram) / total)

    @classmethod
    def of(cls, objective: Likelihood, centre: Array) -> Quadratic:
        basis, coef = objective.basis, objective.basis.expand(centre)
        return cls.from_sums(basis, centre, objective.engine.sum(lambda b: sums_of(basis.prepare(b), coef)))

    def evaluate(self, parameters: Array) -> Point:
        step = parameters - self.centre
        gradient = self.gradient + step @ self.matrix
        return Point(parameters, self.value + float(np.vdot(step, gradient + self.gradient)) / 2, gradient)

    def hides(self, parameters: Array, value: float) -> bool:
        """Whether slopes this large magnify the matrix's rounding until it blurs an objective of `value`."""
        rounding = 1e-16 * float(self.matrix.diagonal() @ (parameters - self.centre.ravel()) ** 2)
        return not rounding <= 1e-5 * value + 1e-12 * self.value


def sums_of(block: Block, coef: Array) -> Sums:
    if block.x.has_compiled_gram():
        half, cross, _, grams = block.sweep(Squared(), coef, "gradient", "grams")
        return 2 * half, cross, grams[0]
    residuals = block.scores(coef) - block.y
    cross = block.x.transpose_times(block.weigh(residuals))
    return block.total(np.square(residuals[0])), cross, block.x.gram(block.weights)
