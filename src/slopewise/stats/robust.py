"""Sandwich errors: the inverse information, around the sum of each observation's squared gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.basis import Basis, Scaling, pull_gram
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import add
from slopewise.linalg import Array, Covariance, damped_inverse_root, lower_pairs, root_of
from slopewise.losses import Loss
from slopewise.objectives.absorbed import Absorbed
from slopewise.objectives.curvature import Hessian
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Likelihood
from slopewise.stats.far_steps import Far, fitted_mean

# A direction is taken to rest on exact rows alone where the others hold less than this share of it.
_LEAST_SHARE = 1e-6
# A row is far where one less its leverage is below this, since that difference may have few true digits.
_LEAST_SPARE = 1e-3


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
    # The rows' gradients add up to zero, as they do not at Firth's estimate.
    is_maximum: bool

    def around(
        self, bread: Covariance, hessian: Hessian, free: Array, apart: Sequence[int] = ()
    ) -> tuple[Covariance, Far]:
        """In the objective's basis, and HC3's far rows. `free` are the scores that have coefficients.

        Far rows are taken to have a leverage of 1, but those at the places `apart` add nothing.
        """
        loss, basis, leverages = (
            self.objective.loss,
            self.objective.basis,
            bread if self.kind == "hc3" else None,
        )
        rows = _Rows(
            loss, basis, self.coef, free, self.counts, self.rounding, self.is_maximum, leverages, apart
        )
        if isinstance(hessian, Absorbed):
            covariance, far = self._beside_levels(bread, rows, hessian)
        else:
            covariance, far = self._whole(bread.shared, rows)
        return covariance.scaled(
            np.sqrt(self.n / (self.n - len(bread.own))) if self.kind == "hc1" else 1.0
        ), far

    def _whole(self, root: Array, rows: _Rows) -> tuple[Covariance, Far]:
        grams, gram, far = self.objective.engine.sum(rows.whole)
        meat = _products(pull_gram(rows.basis, grams)).transpose(0, 2, 1, 3).reshape(len(root), -1)
        meat = root.T @ meat @ root
        if np.any(gram) and (shares := root.T @ pull_gram(rows.basis, gram) @ root).trace() >= 0.5:
            values, vectors = np.linalg.eigh(shares)
            unknown = vectors[:, values > 1 - _LEAST_SHARE]
            meat += meat.trace() / max(len(root) - unknown.shape[1], 1) * unknown @ unknown.T
        return Covariance.of_root(root @ root_of(meat)), far

    def _beside_levels(self, bread: Covariance, rows: _Rows, hessian: Absorbed) -> tuple[Covariance, Far]:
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
    """The sums over a block. With `leverages`, each observation's residual is as if it were left out."""

    loss: Loss
    basis: Basis
    coef: Array
    free: Array
    counts: bool
    rounding: float
    is_maximum: bool
    # The inverse information.
    leverages: Covariance | None
    apart: Sequence[int]

    def whole(self, block: Block) -> Any:
        """The meat of each of `_pair_sums` of the scores, X'WX over the exact rows, and the far rows."""
        sums: Any = 0.0, 0.0, []
        for piece in block.split(max(2_000_000 // len(self.free) ** 2, 64)):
            x, mean = self.basis.prepare(piece).x, fitted_mean(self.loss, self.coef, piece)
            residuals, is_exact, far = self._residuals(piece, mean, x)
            weights = np.zeros((math.comb(len(self.free) + 1, 2), x.n_rows))
            for each in residuals:
                for row, pair in zip(weights, _pair_sums(each.T.copy()), strict=True):
                    row += pair * pair
            exact = row_curvature(self.loss, piece, mean)[0] * is_exact * (len(self.coef) == 1)
            sums = add(sums, (x.grams(weights), x.gram(exact) if exact.any() else 0.0, far))
        return sums

    def beside_levels(self, scaling: Scaling, block: Block) -> tuple[Array, Array, Far]:
        """The columns that are not absorbed: of the meat, and of X'WX over the rows that are not exact."""
        x, mean = scaling.prepare(block).x, fitted_mean(self.loss, self.coef, block)
        residuals, is_exact, far = self._residuals(block, mean, x)
        squares = np.sum([each[:, 0] ** 2 for each in residuals], axis=0)
        inexact, others = row_curvature(self.loss, block, mean)[0] * ~is_exact, scaling.not_absorbed
        return x.gram_columns(squares, others), x.gram_columns(inexact, others), far

    def _residuals(self, block: Block, mean: Array, x: Matrix) -> tuple[list[Array], Array, Far]:
        """Rows x free scores for each outcome that a row stands for; which rows are exact; the far ones."""
        ones = np.ones(len(block.y))
        copies = block.given_weights if self.counts and block.given_weights is not None else ones
        each = block.weigh(ones) / copies
        outcomes = [(self.loss.observed(block.y), copies)]
        if self.counts and self.loss.name == "logistic":
            # A proportion stands for that many successes and failures.
            outcomes = [(np.ones_like(mean), copies * block.y), (np.zeros_like(mean), copies * (1 - block.y))]
        residuals = [((mean - seen)[self.free] * each * np.sqrt(repeats)).T for seen, repeats in outcomes]
        is_exact = np.abs(mean[0] - block.y) <= self.rounding
        if self.leverages is None:
            return residuals, is_exact, []
        forms = _forms(self.basis, x, self.leverages)
        spare = _one_less_leverage(self.loss, mean, self.free, forms, each)
        far = np.flatnonzero(np.linalg.det(spare) < _LEAST_SPARE)
        far = far[np.linalg.eigvals(spare[far]).real.min(axis=1) < _LEAST_SPARE]
        apart = far[np.isin(block.first_row + far, self.apart)]
        # At a leverage of 1 a maximum's residual is only rounding error, which must not be magnified.
        spare[far] = np.eye(len(self.free))
        is_exact[far] |= self.is_maximum
        is_exact[apart] = False
        for residual in residuals:
            residual[apart] = 0.0
        residuals = [np.linalg.solve(spare, residual[:, :, None])[:, :, 0] for residual in residuals]
        return residuals, is_exact, [(block.first_row + far, block.take(far))] if len(far) else []


def _pair_sums(items: Sequence[Array] | Array) -> Iterator[Array]:
    """The sum of each pair of items, in the order of `lower_pairs`. An item paired with itself is alone."""
    return (item + items[b] if b < a else item for a, item in enumerate(items) for b in range(a + 1))


def _products(squares: Array) -> Array:
    """Those of each pair of items, from the squares of their `_pair_sums`: 2ab = (a + b)² - a² - b²."""
    first, second = lower_pairs(size := math.isqrt(2 * len(squares)))
    own, products = squares[first == second], np.empty((size, size, *squares.shape[1:]))
    products[first, second] = products[second, first] = (squares - own[first] - own[second]) / 2
    products[range(size), range(size)] = own
    return products


def _forms(basis: Basis, x: Matrix, inverse: Covariance) -> Array:
    """X (X'WX)^-1 X' for each row: a number for one score, a small matrix for softmax."""
    parts = np.split(inverse.shared, len(inverse.shared) // basis.size)
    # Sparse rows written out would cost the square of their width each.
    if x.sparse is not None and (len(parts) == 1 or 4 * x.n_stored < x.n_rows * x.width):
        of_level = x.squared().times(basis.expand(inverse.own[None]) ** 2)[0] if inverse.own.any() else 0.0
        squares = [x.squared_scores(coef) for coef in _pair_sums([basis.expand(part.T) for part in parts])]
        return np.asarray(_products(np.array(squares)) + of_level).transpose(2, 0, 1)
    forms, size = np.empty((x.n_rows, len(parts), len(parts))), len(inverse.shared)
    step = max(min(max(500_000, size**2), 4_000_000) // (size * len(parts)), 64)
    projected = np.zeros((min(step, x.n_rows), len(parts), size))
    for start in range(0, x.n_rows, step):
        rows = basis.pull(x.take(slice(start, start + step)).to_array())
        some = projected[: len(rows)]
        for score, part in enumerate(parts):
            # Softmax's root is upper triangular.
            np.matmul(rows, part[:, score * basis.size :], out=some[:, score, score * basis.size :])
        forms[start : start + step] = some @ some.mT
    return forms


def _one_less_leverage(loss: Loss, mean: Array, free: Array, forms: Array, each: Array) -> Array:
    curvature = loss.second_derivatives(mean).transpose(2, 0, 1)
    leverage = curvature[:, free][:, :, free] @ forms
    return np.asarray(np.eye(len(free)) - each[:, None, None] * leverage)
