"""Firth's penalized logistic likelihood, whose maximum is finite even when classes are separated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.losses import Logistic
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Detail, Likelihood, Point


@dataclass(frozen=True)
class Firth:
    """The likelihood less half the log determinant of X'WX, over the total weight."""

    likelihood: Likelihood

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        basis, total = self.likelihood.basis, self.likelihood.total_weight
        point = self.likelihood.evaluate(parameters, "exact")
        information = point.curvature
        assert isinstance(information, Full)
        if information.singular:
            return Point(parameters, np.inf, point.gradient)
        root = basis.expand(information.root.T / np.sqrt(total))
        sums = partial(_adjustment, basis, basis.expand(parameters), root)
        gradient, gram = self.likelihood.engine.sum(sums)
        value = point.value + float(np.log(information.root.diagonal()).sum()) / total
        # The curvature of the data with Firth's pseudo-rows added. The true Hessian would cost p^3 a row.
        curvature = Full(information.matrix + pull_gram(basis, gram) / total, exact=False)
        return Point(parameters, value, point.gradient + basis.pull(gradient) / total, curvature)


def _adjustment(basis: Basis, coef: Array, root: Array, block: Block) -> tuple[Array, Array]:
    block, loss = basis.prepare(block), Logistic()
    mean = loss.mean(block.scores(coef))
    curvature = loss.curvature(mean)
    projected = block.x.times(root)
    leverage = block.weigh(curvature) * np.einsum("ij,ij->j", projected, projected)
    return block.x.transpose_times(leverage * (mean - 0.5)), block.x.gram((leverage * curvature)[0])
