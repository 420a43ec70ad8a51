"""A weighted sample of the rows, to steer a large fit."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.views import View
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.stats.moments import Moments, measure

_ROWS_PER_PARAMETER = 200


def draw_sample(engine: Engine, loss: Loss, moments: Moments, scaling: Scaling) -> MemoryEngine | None:
    """Return None where the rows are too few to gain from a sample.

    Rare classes are drawn more often. If the sample then misjudges a column, as rare flags and heavy
    tails make it do, it is drawn again in favour of the rows that lie far out.
    """
    wanted = max(_ROWS_PER_PARAMETER * scaling.size * max(loss.n_scores // 2, 1), 5000)
    if engine.n_rows < 4 * wanted:
        return None
    wanted = max(wanted, min(engine.n_rows // 50, 4 * wanted))
    wanted = int(min(wanted, engine.room / (32 * engine.n_stored / engine.n_rows + 64)))
    if wanted < 20 * scaling.size:
        return None

    def draw(by_distance: bool) -> MemoryEngine:
        function = partial(_draw, loss, moments, scaling if by_distance else None, wanted)
        return MemoryEngine(Block.stack(engine.sum(function)), engine.threads, loss.n_scores)

    # A plain draw misjudges a rare flag for sure.
    if np.any(moments.is_flag & (moments.mean * wanted < 30)):
        return draw(by_distance=True)
    sample = draw(by_distance=False)
    varying = moments.spread > 0
    ratio = measure(sample, loss).spread[varying] / moments.spread[varying]
    return sample if np.all(np.abs(ratio - 1) < 0.15) else draw(by_distance=True)


def quarter_of(engine: Engine) -> Engine | None:
    """The first quarter of each block, where the rest can be passed over for nothing."""
    if type(engine) is not MemoryEngine or len(engine.blocks) == 1:
        return None
    return View(engine, _first_quarter, engine.n_rows // 4, engine.width)


def spaced(engine: Engine, step: int) -> Engine:
    """One row in every `step` of each block."""
    return View(engine, partial(_every, step), engine.n_rows // step, engine.width)


def _every(step: int, block: Block) -> Block:
    return block.take(np.arange(0, block.x.n_rows, step))


def _first_quarter(block: Block) -> Block:
    return block.take(slice(-(-block.x.n_rows // 4)), block.first_row)


def _draw(loss: Loss, moments: Moments, scaling: Scaling | None, wanted: int, block: Block) -> list[Block]:
    share = moments.target_mean
    # Each row's importance averages 1.
    if loss.n_scores > 1:
        importance = (1 / (len(share) * share))[block.y]
    else:
        importance = block.y * (0.5 / share[0] - 0.5 / (1 - share[0])) + 0.5 / (1 - share[0])
    if scaling is not None:
        importance = importance + squared_lengths(scaling, block) / scaling.size
    chance = block.weigh(importance) * (wanted / moments.total_weight)
    rows = np.flatnonzero(np.random.default_rng(block.first_row).random(len(chance), np.float32) < chance)
    drawn = block.take(rows)
    return [replace(drawn, weights=drawn.weigh(1 / np.minimum(chance[rows], 1.0)))]


def squared_lengths(scaling: Scaling, block: Block) -> Array:
    """Each row's squared length in scaled coordinates."""
    of_squares, of_values = np.zeros((2, 1, scaling.width))
    of_squares[0, scaling.kept] = scaling.scale**-2
    of_values[0, scaling.kept] = -2 * scaling.centre / scaling.scale**2
    of_values[0, 0] = np.square(scaling.centre / scaling.scale).sum()
    pieces = (scaling.prepare(piece).x for piece in block.in_cache())
    return np.concatenate([x.squared().times(of_squares)[0] + x.times(of_values)[0] for x in pieces])
