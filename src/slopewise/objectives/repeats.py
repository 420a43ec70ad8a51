"""Rows that repeat, as those of a few categories do, merged for a job that takes hundreds of passes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.views import rows_of
from slopewise.linalg import Array
from slopewise.objectives.likelihood import Likelihood

# On fewer rows, a pass spends its time in the interpreter.
_LEAST_ROWS = 500
# The largest share of the rows that may be left, for a copy of them to be worth making.
_MOST_LEFT = 0.4


def without_repeats(objective: Likelihood) -> Likelihood:
    """The same objective, with one row for all that are equal, which has their total weight."""
    engine, scaling = objective.engine, objective.basis.scaling
    if type(engine) is not MemoryEngine or engine.n_rows < _LEAST_ROWS:
        return objective
    rng = np.random.default_rng(0)
    blend = scaling.expand(rng.uniform(1, 2, (1, scaling.size)))
    # With enough repeats to merge, so many rows hold a dozen equal pairs on average. Most tables show none.
    drawn = engine.rows.take(rng.choice(engine.n_rows, int(4 * engine.n_rows**0.5), replace=False))
    if len(np.unique(_keys(blend, drawn))) == len(drawn.y):
        return objective
    _, firsts, kinds = np.unique(
        np.concatenate(engine.sum(partial(_keys, blend))), return_index=True, return_inverse=True
    )
    if len(firsts) > _MOST_LEFT * engine.n_rows:
        return objective
    merged = engine.rows.take(firsts)
    if engine.sum(partial(_count_unlike, merged, kinds)):
        return objective
    weights = np.bincount(kinds, engine.rows.weigh(np.ones(engine.n_rows)))
    merged = replace(merged, weights=weights, given_weights=None).take(np.flatnonzero(weights))
    return replace(objective, engine=MemoryEngine(merged, engine.threads, objective.loss.n_scores))


def _keys(blend: Array, block: Block) -> list[Array]:
    """Numbers that differ for nearly all rows that do."""
    keys = block.x.shifted().times(blend)[0] + np.pi * block.y
    return [
        keys if block.offset is None else keys + np.exp(np.linspace(1, 2, len(block.offset))) @ block.offset
    ]


def _count_unlike(merged: Block, kinds: Array, block: Block) -> int:
    """Of the values that are not those of the row that stands for theirs."""
    other = merged.take(kinds[rows_of(block)])
    pairs = zip(*((rows.x.dense, rows.x.sparse, rows.y, rows.offset) for rows in (block, other)), strict=True)
    return sum(int((ours != theirs).sum()) for ours, theirs in pairs if ours is not None)
