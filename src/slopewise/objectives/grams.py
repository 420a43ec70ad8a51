"""Sums over a block from which a Hessian is put together, given the rows' means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.linalg import Array, lower_pairs
from slopewise.losses import Loss
from slopewise.namespaces import namespace_of

Grams = Callable[[Loss, Block, Array], Any]

# Weights held at one time for softmax's pairs of classes.
_MOST_PAIR_WEIGHTS = 1_000_000
# The least curvature to steer by, for each unit of a row's squared residual.
_LEAST_BEND = 0.2


def row_curvature(loss: Loss, block: Block, mean: Array) -> Array:
    """Each row's weight in each score's own X'WX."""
    curvature = loss.curvature(mean)
    return block.weigh(namespace_of(mean).ones_like(mean) if curvature is None else curvature)


def steering_curvature(loss: Loss, block: Block, mean: Array) -> Array:
    """`row_curvature`, but more where softmax gives a row's own class next to no chance.

    Such a row pulls hard and hardly bends, so it would throw a rare level far into the loss's flat tail.
    """
    curvature = row_curvature(loss, block, mean)
    if loss.n_scores == 1:
        return curvature
    least = block.weigh(_LEAST_BEND * (mean - loss.observed(block.y)) ** 2)
    return namespace_of(mean).maximum(curvature, least)  # type: ignore[no-any-return]


def all_grams(loss: Loss, block: Block, mean: Array) -> Array:
    """The X'WX of a single score, or one for each pair of softmax's classes."""
    if loss.n_scores == 1:
        curvature = loss.curvature(mean)
        return block.x.gram(block.weights if curvature is None else block.weigh(curvature[0, :]))[None]
    if not isinstance(mean, np.ndarray):
        return np.array([block.x.gram(block.weigh(pair)) for _, _, pair in loss.couplings(mean)])
    first, second = lower_pairs(loss.n_scores, -1)
    weighted, step = block.weigh(mean), max(_MOST_PAIR_WEIGHTS // len(first), 2048)
    pieces = (slice(start, start + step) for start in range(0, block.x.n_rows, step))
    return np.asarray(
        sum(block.x.take(rows).grams(weighted[first, rows] * mean[second, rows]) for rows in pieces)
    )


def diagonals(loss: Loss, block: Block, mean: Array) -> tuple[Array, ...]:
    return block.x.sums_and_squares(row_curvature(loss, block, mean))


def thinned_grams(share: float, dtype: type, loss: Loss, block: Block, mean: Array) -> tuple[Array, ...]:
    """Each score's X'WX from about `share` of the rows, drawn in proportion to their curvature."""
    return thinned(share, dtype, block, steering_curvature(loss, block, mean))


def thinned(share: float, dtype: type, block: Block, weights: Array) -> tuple[Array, ...]:
    x = block.x
    # A device can afford all rows, and so can a sparse part, whose rare columns would be missed.
    if x.sparse is not None:
        return tuple(x.grams(weights))
    if share >= 1 or not isinstance(weights, np.ndarray):
        return tuple(x.gram(weights[score, :], dtype) for score in range(weights.shape[0]))
    draws = np.random.default_rng([1, block.first_row]).random(x.n_rows)
    grams = []
    for row in weights:
        # A row at or above this weight is always drawn; a lesser one stands in for those passed over.
        certain = row.mean() / share
        drawn = np.flatnonzero(row > draws * certain)
        grams.append(x.take(drawn).gram(np.maximum(row[drawn], certain), dtype))
    return tuple(grams)
