"""Sandwich errors: the inverse information, around the sum of each observation's squared gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.basis import Basis, Scaling, pull_gram
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.linalg import Array, Covariance, damped_inverse_root, root_of
from slopewise.losses import Loss
from slopewise.objectives.absorbed import Absorbed
from slopewise.objectives.curvature import Hessian
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Likelihood

# A direction is taken to rest on exact rows alone where the others hold less than this share of it.
_LEAST_SHARE = 1e-6
# One less a leverage keeps too few digits below this.
_LEAST_SPARE = 1e-9


@dataclass(frozen=True)
class Sandwich:
    """Rows that are fitted exactly, as the only one of its level is, have no residual to go by.

    The directions that only they reach get the average of the others, not zero.
    """

    objective: Likelihood
    coef: Array
    kind: str
    # The given weights are copies of rows, of which there are `n` in all.
    counts: bool
    n: float
    # A residual within this is none.
    rounding: float

    def around(self, bread: Covariance, hessian: Hessian, free: Array) -> Covariance:
        """In the objective's basis. `free` are the scores that have coefficients."""
        leverages = bread if self.kind == "hc3" else None
        rows = _Rows(
            self.objective.loss, self.objective.basis, self.coef, free, self.counts, self.rounding, leverages
        )
        if isinstance(hessian, Absorbed):
            covariance, far = self._beside_levels(bread, rows, hessian)
        else:
            covariance, far = self._whole(bread.shared, rows)
        if far:
            # As columns of their own, since in the meat they would swamp the other rows.
            moves, partner = self._moves_without(Block.stack(far), bread), covariance.partner
            partner = None if partner is None else np.hstack([partner, moves])
            covariance = Covariance(np.hstack([covariance.shared, moves]), covariance.own, partner)
        return covariance.scaled(np.sqrt(self.n / (self.n - len(bread.own))) if self.kind == "hc1" else 1.0)

    def _moves_without(self, far: Block, bread: Covariance) -> Array:
        """As columns, how far a linear model's coefficients move without each of these rows.

        Both its residual and one less its leverage are sums over the other rows, where nothing cancels.
        """
        basis = self.objective.basis
        rows = basis.pull(basis.prepare(far).x.to_array())
        ways = rows @ bread.shared @ bread.shared.T + rows * bread.own**2
        pulls, squares = self.objective.engine.sum(partial(_of_others, basis, self.coef, basis.expand(ways)))
        is_real = far.weigh(squares) > 1e-20
        return np.asarray(ways.T * is_real * pulls / np.where(is_real, squares, 1.0))

    def _whole(self, root: Array, rows: _Rows) -> tuple[Covariance, list[Block]]:
        engine, basis = self.objective.engine, self.objective.basis
        meat, far = engine.sum(rows.meat)
        meat = root.T @ meat @ root
        gram: Any = engine.sum(rows.gram_of_exact) if len(self.coef) == 1 else 0.0
        if np.any(gram) and (shares := root.T @ pull_gram(basis, gram) @ root).trace() >= 0.5:
            values, vectors = np.linalg.eigh(shares)
            unknown = vectors[:, values > 1 - _LEAST_SHARE]
            meat += meat.trace() / max(len(root) - unknown.shape[1], 1) * unknown @ unknown.T
        return Covariance(root @ root_of(meat), np.zeros(len(root))), far

    def _beside_levels(
        self, bread: Covariance, rows: _Rows, hessian: Absorbed
    ) -> tuple[Covariance, list[Block]]:
        """(S S' + D) M (S S' + D), where the levels' block of the meat M is diagonal too."""
        engine, total, scaling = self.objective.engine, self.objective.total_weight, hessian.scaling
        of_meat, of_inexact, far = engine.sum(partial(rows.beside_levels, scaling))
        meat, shared, squares = Absorbed(scaling, of_meat, engine.threads), bread.shared, bread.own**2
        pulled, variances = meat.times(shared), np.zeros(scaling.size)
        variances[meat.levels] = squares[meat.levels] * meat.diagonal
        core = shared.T @ pulled
        partner = shared @ core + 2 * squares[:, None] * pulled

        lone, unknown = _only_exact(hessian, Absorbed(scaling, of_inexact / total, engine.threads))
        average = (core.trace() + variances.sum()) / max(scaling.size - len(lone) - unknown.shape[1], 1)
        variances[lone] += average
        unknown *= np.sqrt(average / total)
        own = np.sqrt(squares * variances)
        return Covariance(np.hstack([shared, unknown]), own, np.hstack([partner, unknown])), far


def _of_others(basis: Basis, coef: Array, ways: Array, block: Block) -> Array:
    """For each far row, the sums over the others of its pull on them times their residuals, and squared."""
    pulls = basis.prepare(block).x.times(ways)
    weighted = block.weigh(pulls)
    # A far row's pull on itself is its leverage, which is all but 1.
    weighted = weighted * (np.abs(weighted) < 0.5)
    errors = block.with_x(block.x.shifted()).scores(coef)[0] - block.y
    return np.array([weighted @ errors, np.einsum("ij,ij->i", weighted, pulls)])


def _only_exact(hessian: Absorbed, inexact: Absorbed) -> tuple[Array, Array]:
    """The levels that only exact rows reach, and as columns the other such directions, whitened."""
    is_lone = inexact.diagonal < _LEAST_SHARE * hessian.diagonal
    lone, flat = hessian.levels[is_lone], inexact.flat_directions().T
    if not flat.size:
        return lone, flat
    flat[lone] = hessian.means[is_lone] @ -flat[hessian.others]
    flat = flat @ damped_inverse_root(flat.T @ hessian.times(flat))[0]
    values, vectors = np.linalg.eigh(flat.T @ inexact.times(flat))
    return lone, flat @ vectors[:, values < _LEAST_SHARE]


@dataclass(frozen=True)
class _Rows:
    """The sums over a block. With `leverages`, each observation's residual is as if it were left out.

    That is out of reach for a linear model's far rows, whose leverage is all but 1, so those are handed back.
    """

    loss: Loss
    basis: Basis
    coef: Array
    free: Array
    counts: bool
    rounding: float
    # The inverse information.
    leverages: Covariance | None

    def meat(self, block: Block) -> tuple[Array, list[Block]]:
        far: list[Block] = []
        n_free, x = len(self.free), block.x
        meat = np.zeros((n_free * self.basis.size,) * 2)
        # Sparse rows written out would cost the square of their width each.
        stays_sparse = x.sparse is not None and (n_free == 1 or 4 * x.n_stored < x.n_rows * x.width)
        per_row = n_free**2 if stays_sparse else len(meat) * (n_free if self.leverages else 1)
        # A large meat needs many rows at a time, or adding to it would cost more than their products.
        for piece in block.split(max(min(max(500_000, len(meat) ** 2), 4_000_000) // per_row, 64)):
            x = self.basis.prepare(piece).x
            rows = None if stays_sparse else self.basis.pull(x.to_array())
            for residual in self._residuals(piece, self._mean(piece), x, rows, far):
                if rows is None:
                    grams = _of_pairs(partial(_squared_gram, self.basis, x), residual.T)
                    meat += grams.transpose(0, 2, 1, 3).reshape(meat.shape)
                else:
                    gradients = (residual[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
                    meat += gradients.T @ gradients
        return meat, far

    def gram_of_exact(self, block: Block) -> Any:
        mean = self._mean(block)
        if not (is_exact := np.abs(mean[0] - block.y) <= self.rounding).any():
            return 0.0
        return self.basis.prepare(block).x.gram(row_curvature(self.loss, block, mean)[0] * is_exact)

    def beside_levels(self, scaling: Scaling, block: Block) -> tuple[Array, Array, list[Block]]:
        """The columns that are not absorbed: of the meat, and of X'WX over the rows that are not exact."""
        x, mean = scaling.prepare(block).x, self._mean(block)
        far: list[Block] = []
        squares = np.sum([each[:, 0] ** 2 for each in self._residuals(block, mean, x, None, far)], axis=0)
        inexact = row_curvature(self.loss, block, mean)[0] * (np.abs(mean[0] - block.y) > self.rounding)
        others = scaling.not_absorbed
        return x.gram_columns(squares, others), x.gram_columns(inexact, others), far

    def _mean(self, block: Block) -> Array:
        return self.loss.mean(block.with_x(block.x.shifted()).scores(self.coef))

    def _inexact(self, block: Block) -> list[Block]:
        sizes = block.x.shifted().mapped(np.abs).times(np.abs(self.coef))[0] + np.abs(block.y)
        errors = np.abs(self._mean(block)[0] - block.y)
        rows = np.flatnonzero(errors > np.maximum(self.rounding, 1e-13 * sizes))
        return [block.take(rows)] if len(rows) else []

    def _residuals(
        self, block: Block, mean: Array, x: Matrix, rows: Array | None, far: list[Block]
    ) -> Iterator[Array]:
        """For each outcome that a row stands for, as rows x free scores. `rows` are `x` in the basis."""
        ones = np.ones(len(block.y))
        copies = block.given_weights if self.counts and block.given_weights is not None else ones
        each = block.weigh(ones) / copies
        outcomes = [(self.loss.observed(block.y), copies)]
        if self.counts and self.loss.name == "logistic":
            # A proportion stands for that many successes and failures.
            outcomes = [(np.ones_like(mean), copies * block.y), (np.zeros_like(mean), copies * (1 - block.y))]
        spare = None
        if self.leverages is not None:
            forms = _forms(self.basis, x, rows, self.leverages)
            spare = _one_less_leverage(self.loss, mean, self.free, forms, each)
            is_whole = np.abs(np.linalg.det(spare)) < _LEAST_SPARE
            # At a leverage of 1 the residual is only rounding error, which must not be magnified.
            spare[is_whole] = np.eye(len(self.free))
            if self.loss.is_quadratic and is_whole.any():
                far += self._inexact(block.take(np.flatnonzero(is_whole)))
        for observed, repeats in outcomes:
            residual = ((mean - observed)[self.free] * each * np.sqrt(repeats)).T
            yield residual if spare is None else np.linalg.solve(spare, residual[:, :, None])[:, :, 0]


def _of_pairs(square: Callable[[Array], Array], items: Sequence[Array] | Array) -> Array:
    """The product of each pair of items, from a function that can only square: 2ab = (a + b)² - a² - b²."""
    squares = [square(item) for item in items]
    products = np.empty((len(items), len(items), *squares[0].shape))
    for a, item in enumerate(items):
        products[a, a] = squares[a]
        for b in range(a):
            products[a, b] = products[b, a] = (square(item + items[b]) - squares[a] - squares[b]) / 2
    return products


def _squared_gram(basis: Basis, x: Matrix, residuals: Array) -> Array:
    return pull_gram(basis, x.gram(residuals**2))


def _forms(basis: Basis, x: Matrix, rows: Array | None, inverse: Covariance) -> Array:
    """X (X'WX)^-1 X' for each row: a number for one score, a small matrix for softmax."""
    parts = np.split(inverse.shared, len(inverse.shared) // basis.size)
    if rows is None:
        of_level = x.squared().times(basis.expand(inverse.own[None]) ** 2)[0] if inverse.own.any() else 0.0
        forms = _of_pairs(x.squared_scores, [basis.expand(part.T) for part in parts]) + of_level
        return forms.transpose(2, 0, 1)
    projected = np.stack([rows @ part for part in parts], axis=1)
    return np.asarray(projected @ projected.transpose(0, 2, 1))


def _one_less_leverage(loss: Loss, mean: Array, free: Array, forms: Array, each: Array) -> Array:
    curvature = loss.second_derivatives(mean).transpose(2, 0, 1)
    leverage = curvature[:, free][:, :, free] @ forms
    return np.asarray(np.eye(len(free)) - each[:, None, None] * leverage)
