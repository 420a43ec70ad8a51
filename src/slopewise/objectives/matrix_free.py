"""Newton steps by conjugate gradients, for so many columns that no matrix over them would fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.namespaces import namespace_of
from slopewise.objectives.curvature import Curvature
from slopewise.objectives.grams import diagonals, row_curvature
from slopewise.objectives.heavy_rows import HeavyRows
from slopewise.objectives.hessians import is_mostly_zero
from slopewise.objectives.likelihood import Detail, Likelihood, Point
from slopewise.objectives.single import rounded_rows

_MOST_PRODUCTS = 250
_ROUGHEST = 0.03
# Products for one step, past which a sparse classifier takes its heavy rows exactly, and then twice as many.
_CRAWLS, _CRAWLS_OF_SMALL = (8, 60, 240), (30, 60, 240)
# With fewer values than this, the calls that heavy rows need cost as much as several products.
_SMALL_TABLE = 200_000


@dataclass
class MatrixFree:
    """A likelihood whose every point can give its own Newton step."""

    likelihood: Likelihood
    gap_tolerance: float
    # Where another method waits, steps take only one product each once these are spent.
    products_left: float = np.inf
    n_crawls: int = 0

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        if detail is None and self.likelihood.loss.is_quadratic:
            return self.likelihood.evaluate(parameters)
        point, (sums, squares, by_row) = self.likelihood.measure(parameters, _what_products_need)
        point.curvature = _Products(self, abs(point.value), sums, squares, dict(by_row))
        return point

    def with_products(self, parameters: Array) -> tuple[Point, Callable[[Array], Array]]:
        """The point, and the product of the Hessian there with a direction."""
        point = self.evaluate(parameters, "exact")
        assert isinstance(point.curvature, _Products)
        return point, point.curvature.times

    @cached_property
    def engine(self) -> Engine:
        """What the products read. They only steer, so rounded rows will do."""
        return rounded_rows(self.likelihood) or self.likelihood.engine


@dataclass(frozen=True)
class DiagonalOnly:
    """A likelihood that estimates its Hessian by the diagonal, whatever its size."""

    likelihood: Likelihood

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        point, sums = self.likelihood.measure(parameters, diagonals if detail else None)
        point.curvature = sums and self.likelihood.diagonal(*sums)
        return point


def _what_products_need(loss: Loss, block: Block, mean: Array) -> tuple[Any, ...]:
    kept = mean if loss.n_scores > 1 else row_curvature(loss, block, mean)
    return *diagonals(loss, block, mean), [(block.first_row, kept)]


@dataclass
class _Products:
    """The Hessian as its product with a vector, which takes one pass."""

    objective: MatrixFree
    # The objective, which for a quadratic follows the steps.
    value: float
    sums: Array
    squares: Array
    # For each block, by its first row: the rows' curvatures, or softmax's probabilities.
    by_row: dict[int, Array]
    exact = True

    def solve(self, gradient: Array) -> Array:
        likelihood, n_crawls = self.objective.likelihood, self.objective.n_crawls
        if n_crawls:
            preconditioner: Curvature = HeavyRows(
                likelihood, self.sums, self.squares, self._curvatures, 2 ** (n_crawls - 1)
            )
        else:
            preconditioner = likelihood.diagonal(self.sums, self.squares)
        step, residual = np.zeros_like(gradient), gradient
        direction = preconditioner.solve(residual)
        size = first = float(np.vdot(residual, direction))
        is_quadratic = likelihood.loss.is_quadratic
        is_sparse_here = is_mostly_zero(likelihood) and not likelihood.engine.is_on_device
        crawls = _CRAWLS_OF_SMALL if likelihood.engine.n_stored < _SMALL_TABLE else _CRAWLS
        may_switch = is_sparse_here and not is_quadratic and n_crawls < len(crawls)
        # Far from the minimum, a rough step is as good as an exact one, unless the Hessian is constant.
        rough = 0.0 if is_quadratic else first * min(_ROUGHEST, np.sqrt(max(first, 0) / (self.value or 1.0)))
        # Starting afresh forgets every direction so far. A quadratic gains only if its rows were rounded.
        most = _MOST_PRODUCTS * (10 if is_quadratic and is_sparse_here else 1)
        most = int(min(most, max(self.objective.products_left, 1)))
        for n_products in range(most if first > 0 else 0):
            if may_switch and n_products == crawls[n_crawls]:
                self.objective.n_crawls += 1
                return step + self.solve(residual)
            product = self.times(direction)
            if (bend := float(np.vdot(direction, product))) <= 0:
                return step if step.any() else direction
            step += size / bend * direction
            if is_quadratic:
                self.value = max(self.value - size / bend * size / 2, 1e-8 * self.value)
            residual = residual - size / bend * product
            preconditioned = preconditioner.solve(residual)
            size, last = float(np.vdot(residual, preconditioned)), size
            if size <= min(
                max(rough, 1e-12 * first, 0.1 * self.objective.gap_tolerance * self.value), 0.1 * first
            ):
                break
            direction = preconditioned + size / last * direction
        return step

    def times(self, direction: Array) -> Array:
        likelihood = self.objective.likelihood
        self.objective.products_left -= 1
        sums = self.objective.engine.sum_on_device(
            partial(self._of_block, likelihood.basis.expand(direction))
        )
        product = likelihood.basis.pull(sums) / likelihood.total_weight
        return product if likelihood.ridge is None else product + likelihood.ridge * direction

    def _curvatures(self, block: Block) -> Array:
        kept = self.by_row[block.first_row]
        return kept if len(kept) == 1 else row_curvature(self.objective.likelihood.loss, block, kept)

    def _of_block(self, coef: Array, block: Block) -> Array:
        kept, x = self.by_row[block.first_row], self.objective.likelihood.basis.prepare(block).x
        if len(coef) == 1:
            return x.gram_times(kept[0, :], coef)
        change = x.times(coef)
        change -= namespace_of(change).sum(kept * change, axis=0)
        return x.transpose_times(block.weigh(change * kept))
