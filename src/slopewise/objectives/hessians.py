"""As much of a likelihood's Hessian as is worth having, as blocks along its diagonal."""

from __future__ import annotations

from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.linalg import Array
from slopewise.objectives.few_rows import is_dense_in_memory
from slopewise.objectives.grams import diagonals, thinned_grams
from slopewise.objectives.likelihood import Likelihood

MOST_COUPLED = 400
MOST_BLOCK_TERMS = 2500


def is_mostly_zero(objective: Likelihood) -> bool:
    engine = objective.engine
    return 4 * engine.n_stored < engine.n_rows * (engine.width - 1)


def has_room_for_blocks(objective: Likelihood, overlapping: bool = False) -> bool:
    """Sparse columns seldom overlap, so their diagonal says most, and their X'WX costs many passes."""
    engine, n_scores = objective.engine, objective.loss.n_scores
    # Dense columns do overlap, so their X'WX is worth as much room as they take themselves.
    if is_dense_in_memory(engine) and engine.width**2 * n_scores <= 2 * engine.n_stored:
        return True
    most = MOST_BLOCK_TERMS // 4 if is_mostly_zero(objective) and not overlapping else MOST_BLOCK_TERMS
    return engine.width**2 * max(n_scores / 3, 1) <= most**2


def hessian_blocks(
    objective: Likelihood, parameters: Array, share: float, rough: bool, overlapping: bool = False
) -> Array:
    """One block over everything, one for each class, or one for each parameter.

    A class's block is measured on about `share` of the rows, and if `rough` in single precision.
    `overlapping` says that the usual blocks have proved too little.
    """
    if not has_room_for_blocks(objective, overlapping):
        return _diagonal(objective, parameters).reshape(-1, 1, 1)
    size = parameters.size
    is_cheap = size <= MOST_COUPLED and objective.engine.n_rows * size**2 < 2e9
    if len(parameters) > 1 and (is_cheap or overlapping):
        return objective.with_hessian(parameters)[1][None]
    wanted = partial(thinned_grams, share, objective.least_precision if rough else np.float64)
    scaling, grams = objective.basis.scaling, objective.measure(parameters, wanted)[1]
    blocks = np.empty((len(grams), scaling.size, scaling.size), grams[0].dtype)
    for gram, block in zip(grams, blocks, strict=True):
        _scale_into(block, gram, scaling, objective.total_weight)
    sampled = np.einsum("bjj->bj", blocks)
    # Scaled columns bend about alike, unless the sample has missed a rare one's rows or met too many.
    if share < 1 and np.any(sampled.max(axis=1) > 10 * sampled.min(axis=1)):
        exact = _diagonal(objective, parameters)
        shrinks = np.sqrt(exact / np.maximum(sampled, exact))
        blocks *= shrinks[:, None] * shrinks[..., None]
        sampled[:] = exact
    return blocks


def _diagonal(objective: Likelihood, parameters: Array) -> Array:
    return objective.diagonal(*objective.measure(parameters, diagonals)[1]).diagonal


def _scale_into(block: Array, gram: Array, scaling: Scaling, total_weight: float) -> None:
    """`Likelihood.pulled` without its temporaries, which cost as much as the X'WX of a wide table."""
    half = gram[0, scaling.kept] - gram[0, 0] * scaling.centre / 2
    sides = np.array([scaling.centre, half], dtype=block.dtype)
    np.matmul(-sides.T, sides[::-1].copy(), out=block)
    block += gram if scaling.size == scaling.width else gram[np.ix_(scaling.kept, scaling.kept)]
    inverse = (1 / scaling.scale / np.sqrt(total_weight)).astype(block.dtype)
    block *= inverse
    block *= inverse[:, None]
