"""A category with so many levels that a fit absorbs them, and the columns that are redundant beside it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.linalg import Array
from slopewise.objectives.absorbed import Absorbed
from slopewise.objectives.likelihood import MOST_MATRIX_TERMS
from slopewise.stats.collinearity import Dependence, dependence_of, is_well_conditioned, noise_of
from slopewise.stats.moments import Moments, residual_sums

_LEAST_LEVELS = 200
# Naming them takes time in the cube of their number.
_MOST_REDUNDANT = 1000


def levels_to_absorb(
    engine: Engine, moments: Moments, categories: Iterable[Array], n_scores: int
) -> Array | None:
    """The columns of the largest category, if it is worth absorbing. In a sparse matrix it is looked for."""
    # A device's blocks have a dense column for every level.
    if engine.width <= _LEAST_LEVELS or engine.is_on_device:
        return None
    is_level = moments.is_flag & ~moments.can_shift
    least = max(_LEAST_LEVELS, engine.width / 3)
    if np.count_nonzero(is_level) < least:
        return None
    columns = max(categories, key=len, default=None)
    if columns is None:
        # The shares of a category's levels add up to 1 at most, which those of words do not.
        shares, run = np.cumsum(np.where(is_level | (moments.size == 0), moments.mean, 2.0)), int(least)
        if np.min(shares[run:] - shares[:-run]) > 1 + 1e-6:
            return None
        columns = _longest_run(engine.sum(_nearest_companions, np.maximum))
    fits = n_scores * engine.width * (engine.width - len(columns)) <= MOST_MATRIX_TERMS**2
    return columns if fits and np.count_nonzero(is_level[columns]) >= least else None


def _nearest_companions(block: Block) -> Array:
    """For each column, the last earlier one that shares a row with it. One that is no flag names itself."""
    x = block.x
    nearest, at = np.arange(x.width), np.arange(x.width)[x.sparse_at]
    rows = x.sparse.sorted_indices() if not x.sparse.has_sorted_indices else x.sparse
    columns = at[rows.indices]
    before = np.append(0, columns)
    before[rows.indptr] = 0
    nearest[at] = 0
    np.maximum.at(nearest, columns, np.where(rows.data == 1, before[:-1], columns))
    return nearest


def _longest_run(nearest: Array) -> Array:
    """Of flags of which no row has two."""
    barriers = np.maximum.accumulate(nearest)
    last = int(np.argmax(np.arange(len(nearest)) - barriers))
    return np.arange(barriers[last] + 1, last + 1)


def without_redundant(
    engine: Engine, gram: Absorbed, moments: Moments, rounding: Array | float
) -> tuple[Absorbed, list[Dependence]] | None:
    """The mean of x x' without the columns that earlier ones determine, as a zip code's levels do a state's.

    X'X only suggests them. None if the rows do not bear that out, or the rest are not well conditioned.
    """
    scaling = gram.scaling
    if is_well_conditioned(gram, scaling, moments, rounding):
        return gram, []
    flat = gram.flat_directions()
    if not 0 < len(flat) <= _MOST_REDUNDANT or len(places := _last_places(flat)) < len(flat):
        return None
    kept = np.delete(np.arange(scaling.size), places)
    gram = gram.keeping(kept)
    weights = np.linalg.solve(flat[:, places], flat)
    errors = np.abs(weights) @ noise_of(scaling, moments, rounding)
    uses_later = np.any(
        (np.arange(scaling.size) > places[:, None]) & (np.abs(weights) > 1e-9 + errors[:, None])
    )
    if uses_later or not is_well_conditioned(gram, gram.scaling, moments, rounding):
        return None
    # A residual beyond its error shows in any blend of them, so a few blends test them all.
    rng = np.random.default_rng(0)
    blends = rng.uniform(1, 2, (4, len(flat))) * rng.choice([-1, 1], (4, len(flat))) / errors @ weights
    across, among = engine.sum(partial(residual_sums, scaling, scaling.expand(blends)))
    across = gram.scaling.pull(across) / moments.total_weight
    # The kept columns make up for what X'X left wrong in the weights.
    left = among.diagonal() / moments.total_weight - np.einsum("ij,ij->i", gram.solve(across), across)
    # The weights came from X'X, whose rounding the kept columns' inflation magnifies.
    found = zip(places.tolist(), -weights, errors + 1e-15 * gram.inverse().variances().max(), strict=True)
    return None if left.max() > 1 else (gram, [dependence_of(scaling, moments, *each) for each in found])


def _last_places(directions: Array) -> Array:
    """The rising places of the columns that add to the span of those after them."""
    span, end = np.zeros((len(directions), len(directions))), directions.shape[1]
    places: list[int] = []
    while end and len(places) < len(directions):
        start, known = max(end - 16, 0), span[: len(places)]
        left = directions[:, start:end].T
        # Twice, since rounding leaves a little of the span.
        for _ in range(2):
            left = left - left @ known.T @ known
        lengths, end = np.linalg.norm(left, axis=1), start
        if len(new := np.flatnonzero(lengths > 1e-7)):
            span[len(places)], end = left[new[-1]] / lengths[new[-1]], start + new[-1]
            places.append(end)
    return np.array(places[::-1], dtype=np.intp)
