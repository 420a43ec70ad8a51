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
from slopewise.engines.views import rows_of
from slopewise.linalg import Array, Covariance, damped_inverse_root, lower_pairs, root_of
from slopewise.losses import Loss
from slopewise.objectives.absorbed import Absorbed
from slopewise.objectives.curvature import Hessian
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Likelihood
from slopewise.stats.collinearity import DOUBLE_ROUNDING

# A direction is taken to rest on exact rows alone where the others hold less than this share of it.
_LEAST_SHARE = 1e-6
# A row is far where one less its leverage is below this, since that difference may have few true digits.
_LEAST_SPARE = 1e-3
# Each gains as many digits as the inverse information has.
_MOST_REFINEMENTS = 40

# From each block: their places among all rows, and the rows.
Far = list[tuple[Array, Block]]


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
        return Covariance(root @ root_of(meat), np.zeros(len(root))), far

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

    def moves_without(self, far: Far, bread: Covariance, free: Array) -> tuple[list[int], Array] | None:
        """The places of the far rows whose leverage is not 1, and as columns their Newton steps if left out.

        Each step lies along the ways in which its row pulls the coefficients. It is found from the other
        rows' slope and curvature along those, on the raw columns, so nothing cancels however far the row is.
        `bread` and the steps are in the user's units. None means that rounding error hides a step.
        """
        engine, loss = self.objective.engine, self.objective.loss
        places, rows = np.concatenate([at for at, _ in far]), Block.stack([some for _, some in far])
        entries, totals, logs = engine.sum(_column_sizes)
        # The commonest leverage of 1 needs no search: the row has a column to itself.
        has_own = rows.x.mapped(np.abs).times(1.0 * (entries == 1))[0] > 0
        if not len(chosen := np.flatnonzero(~has_own)):
            return [], np.empty((len(bread.own), 0))
        places, ways, last = places[chosen], _ways(loss, self.coef, free, bread, rows.take(chosen)), np.inf
        for _ in range(_MOST_REFINEMENTS):
            along = partial(_along, loss, self.coef, self.is_maximum, places, ways)
            pulls, bends, gradients, sizes = engine.sum(along)
            spares = np.einsum("iaa->ia", bends)
            # The others then depend on a way no more than their own digits do, or a square underflows.
            is_flat = spares <= DOUBLE_ROUNDING**2 * sizes + 1e-310
            if np.all(is_flat | (last - spares < 1e-8 * spares + 1e-15 * np.sqrt(spares) * np.sqrt(sizes))):
                break
            # A way's own rounding error can bend the others more than the way does, until it is taken out.
            ways, last = ways - _times(bread, gradients) + bends @ ways, spares
        else:
            return None
        is_real = ~is_flat.all(axis=1)
        # A way through a column with other far values may look flat only because those hide its near ones.
        is_wild = totals > 1e6 * entries * np.exp(logs / np.maximum(entries, 1))
        may_hide = np.abs(ways) @ np.tile(totals * is_wild, len(self.coef))[0] > 1e-3
        if np.any(np.where(is_real[:, None], spares < 1e-24 * sizes, may_hide)):
            return None
        unit = np.sqrt(spares[is_real])[:, :, None]
        steps = np.linalg.solve(bends[is_real] / unit / unit.mT, pulls[is_real, :, None] / unit) / unit
        return places[is_real].tolist(), (steps * ways[is_real]).sum(axis=1).T


def _column_sizes(block: Block) -> tuple[Array, ...]:
    """Each column's number of entries, and the sums of their sizes and of the logs of those."""
    sizes, ones = block.x.shifted().mapped(np.abs), np.ones((1, len(block.y)))
    parts = sizes.mapped(np.sign), sizes, sizes.mapped(lambda values: np.log(values + (values == 0)))
    return tuple(part.transpose_times(ones) for part in parts)


def _times(covariance: Covariance, rows: Array) -> Array:
    flat = rows.reshape(-1, rows.shape[-1])
    return np.reshape(flat @ covariance.shared @ covariance.shared.T + flat * covariance.own**2, rows.shape)


def _mean(loss: Loss, coef: Array, block: Block) -> Array:
    return loss.mean(block.with_x(block.x.shifted()).scores(coef))


def _curvature(loss: Loss, mean: Array) -> Array:
    """The second derivatives. Softmax's diagonal comes from the rest, as 1 - p may have few digits."""
    curvature = loss.second_derivatives(mean)
    if loss.n_scores > 1:
        diagonal = np.einsum("kkn->kn", curvature)
        diagonal[:] = 0.0
        diagonal -= curvature.sum(axis=1)
    return curvature


def _ways(loss: Loss, coef: Array, free: Array, bread: Covariance, far: Block) -> Array:
    """As rows x free scores x coefficients. Each way has an information of 1, and a leverage of its own."""
    x = np.einsum("as,ij->iasj", np.eye(len(coef))[free], far.x.to_array()).reshape(len(far.y), len(free), -1)
    ways = _times(bread, x)
    values, vectors = np.linalg.eigh(ways @ x.mT)
    ways = (vectors / np.sqrt(np.abs(values))[:, None]).mT @ ways
    scores = ways @ x.mT
    curvature = far.weigh(_curvature(loss, _mean(loss, coef, far)))[np.ix_(free, free)]
    return np.asarray(np.linalg.eigh(scores @ curvature.transpose(2, 0, 1) @ scores.mT)[1].mT @ ways)


def _along(loss: Loss, coef: Array, is_maximum: bool, places: Array, ways: Array, block: Block) -> Any:
    """Along each far row's ways: its own slope, and the other rows' curvature, X'WX and squared terms."""
    flat, sums = ways.reshape(-1, block.x.width), (0.0,) * 4
    for piece in block.split(max(1_000_000 // len(flat), 64)):
        x, mean, shape = piece.x.shifted(), _mean(loss, coef, piece), (*ways.shape[:2], len(coef), -1)
        moves, terms = x.times(flat).reshape(shape), x.mapped(np.abs).times(np.abs(flat)).reshape(shape)
        at = np.arange(rows_of(piece).start, rows_of(piece).stop)
        is_own, far = (places[:, None] == at)[:, None, None], np.flatnonzero(np.isin(at, places))
        residuals = piece.weigh(mean - loss.observed(piece.y))
        own = np.einsum("iasn,sn->ia", (moves * is_own)[..., far], residuals[:, far])
        # Another far row's terms cancel, and what rounding leaves of them would outweigh all near rows.
        counts = ~is_own[..., far] & (np.abs(moves[..., far]) > DOUBLE_ROUNDING * terms[..., far])
        moves[..., far] *= counts
        terms[..., far] *= counts
        bent = np.einsum("stn,iatn->iasn", piece.weigh(_curvature(loss, mean)), moves)
        more = (
            -np.einsum("iasn,sn->ia", moves, residuals) if is_maximum else own,
            np.einsum("iasn,ibsn->iab", moves, bent),
            x.transpose_times(bent.reshape(len(flat), -1)).reshape(ways.shape),
            np.einsum("iasn,sn->ia", terms**2, row_curvature(loss, piece, mean)),
        )
        sums = add(sums, more)
    return sums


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
            x, mean = self.basis.prepare(piece).x, _mean(self.loss, self.coef, piece)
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
        x, mean = scaling.prepare(block).x, _mean(self.loss, self.coef, block)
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
    curvature = _curvature(loss, mean).transpose(2, 0, 1)
    leverage = curvature[:, free][:, :, free] @ forms
    return np.asarray(np.eye(len(free)) - each[:, None, None] * leverage)
