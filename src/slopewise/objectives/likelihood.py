"""Mean negative log-likelihood of a linear predictor, with an optional ridge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, lower_pairs
from slopewise.losses import Loss
from slopewise.namespaces import namespace_of
from slopewise.objectives.absorbed import Absorbed, grams_beside_levels
from slopewise.objectives.curvature import ByClass, Curvature, Diagonal, Full, Hessian
from slopewise.objectives.grams import Grams, all_grams, diagonals, thinned, thinned_grams

Detail = Literal["exact", "estimate"] | None

# Past these sizes a Hessian over all classes, or one for each class, costs more than it saves.
MOST_FULL_PARAMETERS = 600
MOST_MATRIX_TERMS = 4000
# Rows drawn for each term when a class's Hessian is estimated. A lone score with no ridge to even it out,
# and all of its digits to gain, repays more.
_ROWS_PER_TERM, _ROWS_PER_FREE_TERM = 12, 50
_SHORT_ROW = 40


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
        if detail is None:
            return self.measure(parameters, None)[0]
        wanted, curvature_from = self._way_to_curvature(exact=detail == "exact")
        elsewhere = self.sample if detail == "estimate" else None
        point, sums = self.measure(parameters, None if elsewhere else wanted)
        if elsewhere is not None:
            sums = replace(self, engine=elsewhere).measure(parameters, wanted)[1]
        point.curvature = curvature_from(sums)
        return point

    def with_hessian(self, parameters: Array) -> tuple[Point, Array]:
        """The point and its exact Hessian, which is not factored."""
        point, grams = self.measure(parameters, all_grams)
        return point, self.assemble(grams)

    def estimate_sums(self, parameters: Array) -> tuple[Point, Any]:
        """The point, and the costly part of an estimate of the curvature there, which serves any ridge."""
        return self.measure(parameters, self._way_to_curvature(exact=False)[0])

    def estimate_from(self, sums: Any) -> Curvature:
        return self._way_to_curvature(exact=False)[1](sums)

    def measure(self, parameters: Array, wanted: Grams | None) -> tuple[Point, Any]:
        """One pass: the point, and the sums that are `wanted` there."""
        # Least squares takes its gradients for the sake of the last digits.
        basis = self.basis if wanted or self.loss.is_quadratic else self.basis.for_gradients
        sums = partial(_sums, self.loss, basis, basis.expand(parameters), wanted)
        value, gradient, grams = self.engine.sum_on_device(sums)
        total = self.total_weight
        return self.point(parameters, value / total, basis.pull(gradient) / total), grams

    def point(self, parameters: Array, mean_loss: float, gradient: Array) -> Point:
        """With the ridge added."""
        if self.ridge is None:
            return Point(parameters, mean_loss, gradient)
        pull = self.ridge * parameters
        return Point(parameters, mean_loss + 0.5 * float(np.vdot(pull, parameters)), gradient + pull)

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

    def _way_to_curvature(self, exact: bool) -> tuple[Grams, Callable[[Any], Curvature]]:
        """The sums to take, and what to make of them. An estimate is the best that is worth its cost."""
        scaling, n_scores, threads = self.basis.scaling, self.loss.n_scores, self.engine.threads
        if scaling.absorbed is not None:
            return partial(grams_beside_levels, scaling), partial(self._by_score, self._absorbed)
        if self.is_too_wide and not exact:
            return diagonals, lambda sums: self.diagonal(*sums)
        is_small = scaling.size * n_scores <= MOST_FULL_PARAMETERS
        if exact or (is_small and (self.sample is not None or self._is_cheaper_whole)):
            return all_grams, lambda grams: Full(self.assemble(grams), n_scores, exact=exact, threads=threads)
        return partial(thinned_grams, self._share, self.least_precision), partial(self._by_score, self._rough)

    @property
    def _is_cheaper_whole(self) -> bool:
        """A compiled pass forms the X'WX of short rows in less time than drawing some of them takes."""
        engine = self.engine
        return (
            engine.is_compiled and self.loss.n_scores == 1 and engine.n_stored <= _SHORT_ROW * engine.n_rows
        )

    def _by_score(self, hessian_from: Callable[[int, Array], Hessian], grams: Sequence[Array]) -> Curvature:
        """The threads share either the classes, or the factoring of a lone score."""
        if len(grams) == 1:
            return hessian_from(self.engine.threads, grams[0])
        return ByClass(list(in_order(partial(hessian_from, 1), grams, self.engine.threads)))

    def _absorbed(self, threads: int, gram_columns: Array) -> Absorbed:
        return Absorbed(self.basis.scaling, gram_columns / self.total_weight, threads, self.ridge)

    def _rough(self, threads: int, gram: Array) -> Full:
        return Full(self.with_ridge(self.pulled(gram)), exact=False, threads=threads)

    @property
    def _share(self) -> float:
        """At least enough rows to see every direction, and as many as a third of a pass pays for."""
        size, n_rows = self.basis.size, (self.sample or self.engine).n_rows
        per_term = _ROWS_PER_FREE_TERM if self.ridge is None and self.loss.n_scores == 1 else _ROWS_PER_TERM
        share = max(per_term * max(size, 200) / n_rows, min(8 / size / self.loss.n_scores, 0.25))
        return min(share, 1.0) if self.thins else 1.0

    @property
    def estimate_cost(self) -> float:
        """About how many passes an estimate of the curvature takes. The constants are nanoseconds."""
        engine, size, n_scores = self.engine, self.basis.size, self.loss.n_scores
        n_rows, per_row = (self.sample or engine).n_rows, engine.n_stored / engine.n_rows
        share = self._share if 2 * per_row > size else 1.0
        one = n_rows * (8 + share * per_row * (2 + per_row / 130 if 2 * per_row > size else 8)) + size**3 / 20
        return n_scores * one / (engine.n_stored + 10 * engine.n_rows * n_scores)

    def rough_gram(self) -> Array:
        """An estimate of the mean of x x' over the rows."""
        sums = partial(_plain_gram, self.basis, self._share, self.least_precision)
        return self.pulled((self.sample or self.engine).sum_on_device(sums))

    def diagonal(self, sums: Array, squares: Array) -> Diagonal:
        scaling = self.basis.scaling
        centred = squares[:, scaling.kept] - 2 * scaling.centre * sums[:, scaling.kept]
        diagonal = (centred + scaling.centre**2 * sums[:, :1]) / scaling.scale**2 / self.total_weight
        return Diagonal(np.maximum(diagonal, 1e-12) + (0 if self.ridge is None else self.ridge))

    def assemble(self, grams: Sequence[Array] | Array) -> Array:
        size, n_scores = self.basis.size, self.loss.n_scores
        if n_scores == 1:
            return self.with_ridge(self.pulled(grams[0]))
        first, second = lower_pairs(n_scores, -1)
        couplings = np.empty((n_scores, size, n_scores, size))
        couplings[first, :, second] = couplings[second, :, first] = self.pulled(np.asarray(grams))
        return self.from_couplings(couplings)

    def from_couplings(self, blocks: Array) -> Array:
        """Softmax's Hessian, in place of the X'WX of each pair of classes. Each row of blocks sums to 0."""
        own = np.einsum("aiaj->aij", blocks)
        own[:] = 0.0
        np.negative(blocks, out=blocks)
        own -= blocks.sum(axis=2)
        return self.with_ridge(blocks.reshape(blocks.shape[0] * blocks.shape[1], -1))

    def pulled(self, gram: Array) -> Array:
        pulled = pull_gram(self.basis, gram)
        pulled /= self.total_weight
        return pulled

    def with_ridge(self, matrix: Array) -> Array:
        if self.ridge is not None:
            np.einsum("ii->i", matrix).reshape(-1, len(self.ridge))[:] += self.ridge
        return matrix


def _sums(
    loss: Loss, basis: Basis, coef: Array, grams: Grams | None, block: Block
) -> tuple[float, Array, Any]:
    """One fused pass: the block is read from memory once, and from cache after that."""
    block = basis.prepare(block)
    if block.x.compiled:
        if grams is all_grams and block.x.has_compiled_gram():
            total, gradient, _, sums = block.sweep(loss, coef, "gradient", "grams")
            return total, gradient, sums
        wanted = ("gradient", "means") if grams else ("gradient",)
        total, gradient, mean, _ = block.sweep(loss, coef, *wanted)
    else:
        value, mean = loss.value_and_mean(block.scores(coef), block.y)
        total = block.total(value)
        gradient = block.x.transpose_times(block.weigh(mean - loss.observed(block.y)))
    return total, gradient, grams and grams(loss, block, mean)


def _plain_gram(basis: Basis, share: float, dtype: type, block: Block) -> Array:
    block = basis.prepare(block)
    xp = namespace_of(block.y)
    ones = xp.ones((1, block.x.n_rows), dtype=xp.float64, device=block.y.device)
    return thinned(share, dtype, block, block.weigh(ones))[0]
