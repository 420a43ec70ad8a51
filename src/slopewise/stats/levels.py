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
# Terms times the square of the redundant ones, which is what naming those costs.
_MOST_NAMING_WORK = 2e9


def levels_to_absorb(engine: Engine, moments: Moments, categories: Iterable[Array]) -> Array | None:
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
        columns = _longest_run(engine.sum(_nearest_companions, np.maximum))
    fits = engine.width * (engine.width - len(columns)) <= MOST_MATRIX_TERMS**2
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
    engine: Engine, gram: Absorbed, moments: Moments, rounding: Array
) -> tuple[Absorbed, list[Dependence]] | None:
    """The mean of x x' without the columns that earlier ones determine, as a zip code's levels do a state's.

    X'X only suggests them. None if the rows do not bear that out, or the rest are not well conditioned.
    """
    scaling = gram.scaling
    if is_well_conditioned(gram, scaling, moments, rounding):
        return gram, []
    flat = gram.flat_directions()
    if not 0 < len(flat) ** 2 * scaling.size <= _MOST_NAMING_WORK:
        return None
    places, weights = _by_last_column(flat)
    kept = np.delete(np.arange(scaling.size), places)
    gram = gram.keeping(kept)
    if not is_well_conditioned(gram, gram.scaling, moments, rounding):
        return None
    across, among = engine.sum(partial(residual_sums, scaling, scaling.expand(weights)))
    across = gram.scaling.pull(across) / moments.total_weight
    step = gram.solve(across)
    weights[:, kept] -= step
    squares = among.diagonal() / moments.total_weight - np.einsum("ij,ij->i", step, across)
    errors = np.abs(weights) @ noise_of(scaling, moments, rounding)
    is_later = np.arange(scaling.size) > places[:, None]
    if np.any(squares > errors**2) or np.any(is_later & (np.abs(weights) > 1e-9 + errors[:, None])):
        return None
    found = zip(places.tolist(), -weights, errors, strict=True)
    return gram, [dependence_of(scaling, moments, *each) for each in found]


def _by_last_column(directions: Array) -> tuple[Array, Array]:
    """Recombine them so that each ends in a 1, at a place where the others are 0. The places rise."""
    places, end = np.zeros(len(directions), np.intp), directions.shape[1]
    for row in reversed(range(len(directions))):
        left = np.abs(directions[: row + 1, :end])
        end = places[row] = np.flatnonzero(left.max(axis=0) > 1e-7 * left.max())[-1]
        pivot = int(left[:, end].argmax())
        last = directions[pivot] / directions[pivot, end]
        directions[pivot] = directions[row]
        directions -= np.outer(directions[:, end], last)
        directions[row] = last
    return places, directions
