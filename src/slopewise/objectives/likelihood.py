"""Mean negative log-likelihood of a linear predictor, with an optional ridge."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, damped_inverse_root
from slopewise.losses import Loss
from slopewise.objectives.curvature import ByClass, Curvature, Diagonal, Full

Detail = Literal["exact", "estimate"] | None

# Past these sizes a Hessian over all classes, or one for each class, costs more than it saves.
MOST_FULL_PARAMETERS = 600
MOST_MATRIX_TERMS = 4000
# Rows drawn for each term when a class's Hessian is estimated.
_ROWS_PER_TERM = 12


@dataclass(slots=True)
class Point:
    parameters: Array
    value: float
    gradient: Array
    curvature: Curvature | None = None


class Objective(Protocol):
    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        """The value and gradient on all rows, with as much curvature as `detail` asks for."""


@dataclass(frozen=True)
class Likelihood:
    """Parameters have the shape (scores, basis.size)."""

    engine: Engine
    loss: Loss
    basis: Basis
    total_weight: float
    # The penalty is sum(ridge * parameters**2) / 2.
    ridge: Array | None = None
    # A weighted sample that stands in for all rows when curvature is only estimated.
    sample: Engine | None = None

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        coef = self.basis.expand(parameters)
        sums = partial(_sums, self.loss, self.basis, coef, detail == "exact")
        value, gradient, grams = self.engine.sum(sums)
        point = Point(parameters, value / self.total_weight, self.basis.pull(gradient) / self.total_weight)
        if self.ridge is not None:
            point.value += 0.5 * float(np.vdot(self.ridge * parameters, parameters))
            point.gradient += self.ridge * parameters
        if detail == "exact":
            point.curvature = Full(self._assemble(grams), self.loss.n_scores, exact=True)
        elif detail == "estimate":
            point.curvature = self._estimate_curvature(coef)
        return point

    def _estimate_curvature(self, coef: Array) -> Curvature:
        engine, size, n_scores = self.sample or self.engine, self.basis.size, self.loss.n_scores
        if size * n_scores <= MOST_FULL_PARAMETERS and self.sample is not None:
            grams = engine.sum(partial(_sums, self.loss, self.basis, coef, True))[2]
            return Full(self._assemble(grams), n_scores, exact=False)
        scaling = self.basis.scaling
        if size > MOST_MATRIX_TERMS or n_scores * size**2 > 4 * MOST_MATRIX_TERMS**2:
            sums, squares = engine.sum(partial(_diagonal_sums, self.loss, self.basis, coef))
            centred = squares[:, scaling.kept] - 2 * scaling.centre * sums[:, scaling.kept]
            diagonal = (centred + scaling.centre**2 * sums[:, :1]) / scaling.scale**2 / self.total_weight
            return Diagonal(np.maximum(diagonal, 1e-12) + (0 if self.ridge is None else self.ridge))
        share = _ROWS_PER_TERM * max(size, 200) / engine.n_rows
        # Folded centring subtracts large sums, which single precision survives only near zero.
        near_zero = np.abs(scaling.centre / scaling.scale).max() < 10
        moderate = np.abs(np.log10(scaling.scale)).max() < 10
        dtype = np.float32 if share < 1 and near_zero and moderate else np.float64
        grams = engine.sum(partial(_thinned_grams, self.loss, self.basis, coef, share, dtype))
        return ByClass(list(in_order(self._class_root, grams, engine.threads)))

    def _class_root(self, gram: Array) -> Array:
        return damped_inverse_root(self._with_ridge(self._pulled(gram)))[0]

    def _assemble(self, grams: tuple[Array, ...]) -> Array:
        size, n_scores = self.basis.size, self.loss.n_scores
        if n_scores == 1:
            return self._with_ridge(self._pulled(grams[0]))
        # Each row of softmax's Hessian sums to zero, so the pairs give the diagonal blocks as well.
        hessian = np.zeros((n_scores, size, n_scores, size))
        for first, second, gram in zip(*np.tril_indices(n_scores, -1), grams, strict=True):
            pair = self._pulled(gram)
            hessian[first, :, second] = hessian[second, :, first] = -pair
            hessian[first, :, first] += pair
            hessian[second, :, second] += pair
        return self._with_ridge(hessian.reshape(n_scores * size, -1))

    def _pulled(self, gram: Array) -> Array:
        return pull_gram(self.basis, gram) / self.total_weight

    def _with_ridge(self, matrix: Array) -> Array:
        if self.ridge is not None:
            matrix.flat[:: len(matrix) + 1] += np.tile(self.ridge, len(matrix) // len(self.ridge))
        return matrix


def row_curvature(loss: Loss, block: Block, mean: Array) -> Array:
    """Each row's weight in each score's own X'WX."""
    curvature = loss.curvature(mean)
    return block.weigh(np.ones_like(mean) if curvature is None else curvature)


def _sums(loss: Loss, basis: Basis, coef: Array, hessian: bool, block: Block) -> tuple[float, Array, Any]:
    """One fused pass: the block is read from memory once, and from cache after that."""
    block = basis.prepare(block)
    value, mean = loss.value_and_mean(block.scores(coef), block.y)
    gradient = block.x.transpose_times(block.weigh(mean - loss.observed(block.y)))
    grams = None
    if hessian and loss.n_scores > 1:
        grams = tuple(block.x.gram(block.weigh(pair)) for _, _, pair in loss.couplings(mean))
    elif hessian:
        curvature = loss.curvature(mean)
        grams = (block.x.gram(block.weights if curvature is None else block.weigh(curvature[0])),)
    return block.total(value), gradient, grams


def _diagonal_sums(loss: Loss, basis: Basis, coef: Array, block: Block) -> tuple[Array, Array]:
    block = basis.prepare(block)
    curvature = row_curvature(loss, block, loss.mean(block.scores(coef)))
    return block.x.transpose_times(curvature), block.x.squared().transpose_times(curvature)


def _thinned_grams(
    loss: Loss, basis: Basis, coef: Array, share: float, dtype: type, block: Block
) -> tuple[Array, ...]:
    """Each score's X'WX from about `share` of the rows, drawn in proportion to their curvature."""
    block = basis.prepare(block)
    curvatures = row_curvature(loss, block, loss.mean(block.scores(coef)))
    if share >= 1:
        return tuple(block.x.gram(curvature) for curvature in curvatures)
    draws = np.random.default_rng(block.first_row).random(block.x.n_rows)
    grams = []
    for curvature in curvatures:
        # A row at or above this curvature is always drawn; a lesser one stands in for those passed over.
        certain = curvature.mean() / share
        rows = np.flatnonzero(curvature > draws * certain)
        grams.append(block.x.take(rows).gram(np.maximum(curvature[rows], certain), dtype))
    return tuple(grams)
