"""HC3's far rows, whose leverage is so near 1 that their steps must come from the other rows."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import add
from slopewise.engines.views import rows_of
from slopewise.linalg import Array, Covariance
from slopewise.losses import Loss
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Likelihood
from slopewise.stats.collinearity import DOUBLE_ROUNDING
from slopewise.stats.metrics import block_scores
from slopewise.stats.moments import counts_and_logs

# Each gains as many digits as the inverse information has.
_MOST_REFINEMENTS = 40

# From each block: their places among all rows, and the rows.
Far = list[tuple[Array, Block]]


def steps_without(
    far: Far, objective: Likelihood, coef: Array, bread: Covariance, free: Array, is_maximum: bool
) -> tuple[list[int], Array] | None:
    """The places of the far rows whose leverage is not 1, and as columns their Newton steps if left out.

    Each step lies along the ways in which its row pulls the coefficients. It is found from the other
    rows' slope and curvature along those, on the raw columns, so nothing cancels however far the row is.
    `bread` and the steps are in the user's units. None means that rounding error hides a step.
    """
    engine, loss = objective.engine, objective.loss
    places, rows = np.concatenate([at for at, _ in far]), Block.stack([some for _, some in far])
    entries, totals, logs = engine.sum(_column_sizes)
    is_fitted = bread.variances().reshape(coef.shape)[free[0]] > 0
    if not len(chosen := np.flatnonzero(~_have_own_columns(rows.x, entries[0], is_fitted))):
        return [], np.empty((len(bread.own), 0))
    places, ways, last = places[chosen], _ways(loss, coef, free, bread, rows.take(chosen)), np.inf
    for _ in range(_MOST_REFINEMENTS):
        along = partial(_along, loss, coef, is_maximum, places, ways)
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
    may_hide = np.abs(ways) @ np.tile(totals * is_wild, len(coef))[0] > 1e-3
    if np.any(np.where(is_real[:, None], spares < 1e-24 * sizes, may_hide)):
        return None
    unit = np.sqrt(spares[is_real])[:, :, None]
    steps = np.linalg.solve(bends[is_real] / unit / unit.mT, pulls[is_real, :, None] / unit) / unit
    return places[is_real].tolist(), (steps * ways[is_real]).sum(axis=1).T


def _have_own_columns(far: Matrix, entries: Array, is_fitted: Array) -> Array:
    """Which rows are among some k that have k columns to themselves, as the two of a level with a slope are.

    Their leverage is 1 whatever their values, which spares each a search over all rows.
    """
    pattern = far.mapped(lambda values: 1.0 * (values != 0))
    is_alone: Array = pattern.times(1.0 * (entries[None] == 1))[0] > 0
    is_own = is_fitted & (pattern.transpose_times(np.ones((1, far.n_rows)))[0] == entries)
    if not np.any(is_own[1:] & (entries[1:] > 1)):
        return is_alone
    from scipy.sparse import csgraph, csr_array, hstack

    own = pattern.columns(1 + np.flatnonzero(is_own[1:]))
    links = hstack([csr_array(part) for part in (own.dense, own.sparse) if part is not None], format="csr")
    links.eliminate_zeros()
    # Each column is matched to a row. A row can be spared if it has none, or a spare one can take its place.
    row_of, is_spare = csgraph.maximum_bipartite_matching(links), np.ones(far.n_rows, dtype=bool)
    is_spare[row_of] = False
    while not is_spare[freed := row_of[is_spare @ links > 0]].all():
        is_spare[freed] = True
    return is_alone | ~is_spare


def _column_sizes(block: Block) -> tuple[Array, ...]:
    """Each column's number of entries, and the sums of their sizes and of the logs of those."""
    sizes, ones = block.x.shifted().mapped(np.abs), np.ones((1, len(block.y)))
    counts, logs = counts_and_logs(sizes, ones)[:, None]
    return counts, sizes.transpose_times(ones), logs


def _times(covariance: Covariance, rows: Array) -> Array:
    """As one product, however many axes the rows have."""
    return covariance.times(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape)


def fitted_mean(loss: Loss, coef: Array, block: Block) -> Array:
    return loss.mean(block_scores([coef], block))


def _ways(loss: Loss, coef: Array, free: Array, bread: Covariance, far: Block) -> Array:
    """As rows x free scores x coefficients. Each way has an information of 1, and a leverage of its own."""
    x = np.einsum("as,ij->iasj", np.eye(len(coef))[free], far.x.to_array()).reshape(len(far.y), len(free), -1)
    ways = _times(bread, x)
    values, vectors = np.linalg.eigh(ways @ x.mT)
    ways = (vectors / np.sqrt(np.abs(values))[:, None]).mT @ ways
    scores = ways @ x.mT
    curvature = far.weigh(loss.second_derivatives(fitted_mean(loss, coef, far)))[np.ix_(free, free)]
    return np.asarray(np.linalg.eigh(scores @ curvature.transpose(2, 0, 1) @ scores.mT)[1].mT @ ways)


def _along(loss: Loss, coef: Array, is_maximum: bool, places: Array, ways: Array, block: Block) -> Any:
    """Along each far row's ways: its own slope, and the other rows' curvature, X'WX and squared terms."""
    flat, sums = ways.reshape(-1, block.x.width), (0.0,) * 4
    for piece in block.split(max(1_000_000 // len(flat), 64)):
        x, mean, shape = piece.x.shifted(), fitted_mean(loss, coef, piece), (*ways.shape[:2], len(coef), -1)
        moves, terms = x.times(flat).reshape(shape), x.mapped(np.abs).times(np.abs(flat)).reshape(shape)
        at = np.arange(rows_of(piece).start, rows_of(piece).stop)
        is_own, far = (places[:, None] == at)[:, None, None], np.flatnonzero(np.isin(at, places))
        residuals = piece.weigh(mean - loss.observed(piece.y))
        own = np.einsum("iasn,sn->ia", (moves * is_own)[..., far], residuals[:, far])
        # Another far row's terms cancel, and what rounding leaves of them would outweigh all near rows.
        counts = ~is_own[..., far] & (np.abs(moves[..., far]) > DOUBLE_ROUNDING * terms[..., far])
        moves[..., far] *= counts
        terms[..., far] *= counts
        bent = np.einsum("stn,iatn->iasn", piece.weigh(loss.second_derivatives(mean)), moves)
        more = (
            -np.einsum("iasn,sn->ia", moves, residuals) if is_maximum else own,
            np.einsum("iasn,ibsn->iab", moves, bent),
            x.transpose_times(bent.reshape(len(flat), -1)).reshape(ways.shape),
            np.einsum("iasn,sn->ia", terms**2, row_curvature(loss, piece, mean)),
        )
        sums = add(sums, more)
    return sums
