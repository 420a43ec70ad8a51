"""A long path spends its time reading the rows, so it reads a copy of half the size where that is safe."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.linalg import Array
from slopewise.objectives.likelihood import Grams, Likelihood, Point

# Fewer values are read from cache anyway, and a copy of more would be felt.
_WORTH_COPYING = range(1_000_000, 50_000_000)
# With scaled coefficients up to this length, rounding moves the objective by under 1e-8.
_LONGEST = 50.0


def in_single_precision(objective: Likelihood) -> Likelihood:
    engine = objective.engine
    if not (
        isinstance(engine, MemoryEngine)
        and engine.rows.x.sparse is None
        and engine.n_stored in _WORTH_COPYING
        and objective.basis.scaling.shift is None
        and objective.least_precision is np.float32
    ):
        return objective
    copy = MemoryEngine(engine.rows, engine.threads)
    # Half the bytes a row, so about half the blocks, in an even number.
    n_blocks = 2 * -(-len(engine.blocks) // 4)
    copy.blocks = engine.rows.split(-(-engine.n_rows // n_blocks))
    copy.blocks = copy.sum(_rounded)
    rounded = replace(objective, engine=copy)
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
    return [block.with_x(_Rounded(block.x.dense.astype(np.float32, copy=False)))]
