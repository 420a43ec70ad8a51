"""Mean negative log-likelihood of a linear predictor, with an optional ridge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, damped_inverse_root
from slopewise.losses import Loss
from slopewise.namespaces import namespace_of
from slopewise.objectives.curvature import ByClass, Curvature, Diagonal, Full

Detail = Literal["exact", "estimate"] | None
# Sums over a block from which a Hessian is put together, given the rows' means.
Grams = Callable[[Loss, Block, Array], tuple[Any, ...]]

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
    # Whether an estimate of the curvature may leave rows out.
    thins: bool = True

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        n_scores = self.loss.n_scores
        wanted = all_grams if detail == "exact" else self._estimator() if detail else None
        elsewhere = self.sample if detail == "estimate" else None
        point, grams = self.measure(parameters, None if elsewhere else wanted)
        if elsewhere is not None:
            grams = replace(self, engine=elsewhere).measure(parameters, wanted)[1]
        if wanted is all_grams or (wanted is not None and wanted is not diagonals and n_scores == 1):
            point.curvature = Full(self.assemble(grams), n_scores, exact=detail == "exact")
        elif wanted is diagonals:
            point.curvature = self.diagonal(*grams)
        elif wanted is not None:
            point.curvature = ByClass(list(in_order(self._class_root, grams, self.engine.threads)))
        return point

    def measure(self, parameters: Array, wanted: Grams | None) -> tuple[Point, Any]:
        """One pass: the point, and the sums that are `wanted` there."""
        sums = partial(_sums, self.loss, self.basis, self.basis.expand(parameters), wanted)
        value, gradient, grams = self.engine.sum_on_device(sums)
        point = Point(parameters, value / self.total_weight, self.basis.pull(gradient) / self.total_weight)
        if self.ridge is not None:
            point.value += 0.5 * float(np.vdot(self.ridge * parameters, parameters))
            point.gradient += self.ridge * parameters
        return point, grams

    @property
    def is_too_wide(self) -> bool:
        """Whether even one matrix for each class is too much. X'WX spans all columns, kept or not."""
        width = self.engine.width
        return width > MOST_MATRIX_TERMS + 1 or self.loss.n_scores * width**2 > 4 * MOST_MATRIX_TERMS**2

    @property
    def least_precision(self) -> type:
        """Folded centring subtracts large sums, which single precision survives only near zero."""
        scaling = self.basis.scaling
        near_zero = np.abs(scaling.centre / scaling.scale).max() < 12
        return np.float32 if near_zero and np.abs(np.log10(scaling.scale)).max() < 10 else np.float64

    def _estimator(self) -> Grams:
        """The best estimate of the Hessian that is worth its cost at this size."""
        size, n_scores = self.basis.size, self.loss.n_scores
        if self.is_too_wide:
            return diagonals
        if size * n_scores <= MOST_FULL_PARAMETERS and self.sample is not None:
            return all_grams
        # At least enough rows to see every direction, and as many as a third of a pass pays for.
        share = max(
            _ROWS_PER_TERM * max(size, 200) / (self.sample or self.engine).n_rows, 8 / size / n_scores
        )
        return partial(thinned_grams, share if self.thins else 1.0, self.least_precision)

    def diagonal(self, sums: Array, squares: Array) -> Diagonal:
        scaling = self.basis.scaling
        centred = squares[:, scaling.kept] - 2 * scaling.centre * sums[:, scaling.kept]
        diagonal = (centred + scaling.centre**2 * sums[:, :1]) / scaling.scale**2 / self.total_weight
        return Diagonal(np.maximum(diagonal, 1e-12) + (0 if self.ridge is None else self.ridge))

    def _class_root(self, gram: Array) -> Array:
        return damped_inverse_root(self._with_ridge(self.pulled(gram)))[0]

    def assemble(self, grams: tuple[Array, ...]) -> Array:
        size, n_scores = self.basis.size, self.loss.n_scores
        if n_scores == 1:
            return self._with_ridge(self.pulled(grams[0]))
        # Each row of softmax's Hessian sums to zero, so the pairs give the diagonal blocks as well.
        hessian = np.zeros((n_scores, size, n_scores, size))
        for first, second, gram in zip(*np.tril_indices(n_scores, -1), grams, strict=True):
            pair = self.pulled(gram)
            hessian[first, :, second] = hessian[second, :, first] = -pair
            hessian[first, :, first] += pair
            hessian[second, :, second] += pair
        return self._with_ridge(hessian.reshape(n_scores * size, -1))

    def pulled(self, gram: Array) -> Array:
        return pull_gram(self.basis, gram) / self.total_weight

    def _with_ridge(self, matrix: Array) -> Array:
        if self.ridge is not None:
            matrix.flat[:: len(matrix) + 1] += np.tile(self.ridge, len(matrix) // len(self.ridge))
        return matrix


def row_curvature(loss: Loss, block: Block, mean: Array) -> Array:
    """Each row's weight in each score's own X'WX."""
    curvature = loss.curvature(mean)
    return block.weigh(namespace_of(mean).ones_like(mean) if curvature is None else curvature)


def _sums(
    loss: Loss, basis: Basis, coef: Array, grams: Grams | None, block: Block
) -> tuple[float, Array, Any]:
    """One fused pass: the block is read from memory once, and from cache after that."""
    block = basis.prepare(block)
    if loss.n_scores == 1 and (block.x.compiled or block.x.is_large_sparse):
        total, gradient, mean = block.x.sweep(loss, block.y, block.weights, block.offset, coef)
    else:
        value, mean = loss.value_and_mean(block.scores(coef), block.y)
        total = block.total(value)
        gradient = block.x.transpose_times(block.weigh(mean - loss.observed(block.y)))
    return total, gradient, grams and grams(loss, block, mean)


def all_grams(loss: Loss, block: Block, mean: Array) -> tuple[Array, ...]:
    if loss.n_scores > 1:
        return tuple(block.x.gram(block.weigh(pair)) for _, _, pair in loss.couplings(mean))
    curvature = loss.curvature(mean)
    return (block.x.gram(block.weights if curvature is None else block.weigh(curvature[0, :])),)


def diagonals(loss: Loss, block: Block, mean: Array) -> tuple[Array, ...]:
    return block.x.sums_and_squares(row_curvature(loss, block, mean))


def thinned_grams(share: float, dtype: type, loss: Loss, block: Block, mean: Array) -> tuple[Array, ...]:
    """Each score's X'WX from about `share` of the rows, drawn in proportion to their curvature."""
    curvatures = row_curvature(loss, block, mean)
    # A device can afford all rows, and so can a sparse part, whose rare columns would be missed.
    if share >= 1 or block.x.sparse is not None or not isinstance(mean, np.ndarray):
        return tuple(block.x.gram(curvatures[score, :]) for score in range(loss.n_scores))
    if block.x.compiled and len(curvatures) == 1 and curvatures.max() < 3 * curvatures.mean():
        # Where all rows matter about equally, a run of them does as well as a draw, and is read faster.
        run = slice(int(share * block.x.n_rows) + 1)
        return (block.x.take(run).gram(curvatures[0, run] * (block.x.n_rows / run.stop), dtype),)
    draws = np.random.default_rng([1, block.first_row]).random(block.x.n_rows)
    grams = []
    for curvature in curvatures:
        # A row at or above this curvature is always drawn; a lesser one stands in for those passed over.
        certain = curvature.mean() / share
        grams.append(block.x.gram(np.maximum(curvature, certain) * (curvature > draws * certain), dtype))
    return tuple(grams)
