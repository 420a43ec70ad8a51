"""Paths and conjugate gradients spend their time on the rows, so they read a copy of half the size."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.linalg import Array
from slopewise.objectives.few_rows import is_dense_in_memory
from slopewise.objectives.grams import Grams
from slopewise.objectives.likelihood import Likelihood, Point

# Fewer values are read from cache anyway, and a copy of more would be felt.
_WORTH_COPYING = range(1_000_000, 50_000_000)
# With scaled coefficients up to this length, rounding moves the objective by under 1e-8.
_LONGEST = 50.0


def rounded_rows(objective: Likelihood, n_blocks: int | None = None) -> MemoryEngine | None:
    """By default the copy has the same blocks."""
    engine = objective.engine
    if not (
        is_dense_in_memory(engine)
        and engine.n_stored in _WORTH_COPYING
        and isinstance(objective.basis, Scaling)
        and objective.basis.shift is None
        and objective.least_precision is np.float32
    ):
        return None
    rounded = copy(engine)
    if n_blocks is not None:
        rounded.blocks = engine.rows.split(-(-engine.n_rows // n_blocks))
    rounded.blocks = rounded.sum(_rounded)
    return rounded


def in_single_precision(objective: Likelihood) -> Likelihood:
    engine = objective.engine
    # Half the bytes a row, so about half the blocks, in an even number.
    n_blocks = 2 * -(-len(engine.blocks) // 4) if isinstance(engine, MemoryEngine) else None
    if (rows := rounded_rows(objective, n_blocks)) is None:
        return objective
    rounded = replace(objective, engine=rows)
    return _Guarded(engine, objective.loss, objective.basis, objective.total_weight, rounded=rounded)


@dataclass(frozen=True, kw_only=True)
class _Guarded(Likelihood):
    rounded: Likelihood

    def measure(self, parameters: Array, wanted: Grams | None) -> tuple[Point, Any]:
        if np.linalg.norm(parameters) < _LONGEST:
            return self.rounded.measure(parameters, wanted)
        return super().measure(parameters, wanted)


class _Rounded(Matrix):
    def shifted(self, shift: Array | None = None) -> Matrix:
        return self

    def times(self, coef: Array) -> Array:
        return np.asarray(coef[:, 1:].astype(np.float32) @ self.dense.T + coef[:, :1])

    def transpose_times(self, residuals: Array) -> Array:
        return np.column_stack([residuals.sum(axis=1), residuals.astype(np.float32) @ self.dense])


def _rounded(block: Block) -> list[Block]:
    dense = block.x.dense.astype(np.float32, copy=False)
    return [block.with_x(Matrix(dense, compiled=True) if block.x.compiled else _Rounded(dense))]
