"""Takes epochs of steps, in NumPy or in the compiled loop.

The two round differently, so the choice follows from the job's size alone, never from what is cached.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from slopewise import progress
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.device import DeviceEngine
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import in_order
from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.objectives.cost import Cost
from slopewise.solvers.updates import Rule, adam_corrections, adam_step, momentum_step

if TYPE_CHECKING:
    from slopewise.solvers.compiled import Batches, CompiledLoop

# Work is counted in NumPy steps on a handful of rows. These many multiply-adds take as long as one.
_PRODUCTS_PER_UNIT = 4000
# A run of known length is compiled if it is more work than this, and any other once it has done ten times it.
_SHORT_RUN = 12_000
# So is any run in many batches over a table of many values.
_MANY_BATCHES, _MANY_VALUES = 50, 500_000
# Past this many multiply-adds a step, NumPy's cost per call no longer matters.
_LARGE_STEP = 400_000
# Multiply-adds in one compiled call. Python sees Ctrl-C only between calls.
_PRODUCTS_PER_CALL = 30_000_000
# Values gathered from shuffled rows at a time, few enough to stay in cache.
_GATHERED = 200_000
_PARTS_AHEAD = 16


def _is_long(engine: Engine, epochs: int) -> bool:
    """Whether the rows are too many for the cache, and are read often enough to repay a compiler."""
    if isinstance(engine, DeviceEngine):
        return False
    return engine.n_stored > 10 * _LARGE_STEP and engine.n_stored * epochs > 500_000_000


class Epochs:
    """`state` holds the parameters, their velocity and Adam's mean square."""

    def __init__(
        self, cost: Cost, start: Array, rule: Rule, batch_size: int | None, epochs: int | None, seed: int
    ) -> None:
        engine = cost.engine
        if not batch_size and not cost.hidden and cost.loss.n_scores == 1 and _is_long(engine, epochs or 0):
            cost = replace(cost, fused=True)
        self.cost, self.rule, self.planned = cost, rule, epochs
        self.batch_size = batch_size or engine.n_rows
        self.n_batches = -(-engine.n_rows // self.batch_size)
        if self.n_batches > 1 and not isinstance(engine, MemoryEngine):
            raise InputError("Mini-batches need every row in memory; leave out batch_size.")
        self.state = np.vstack([start, np.zeros((2, len(start)))])
        self.steps = 0
        self._random = np.random.default_rng([seed, 1])
        self._gradient: Array | None = None

        self._products = self.batch_size * cost.size
        depth = len(cost.shapes)
        self._work = 3 * depth - 2 + (self.n_batches > 1) + self._products / _PRODUCTS_PER_UNIT / depth**3
        # The compiled loop writes sparse columns out, which pays only if they are few.
        dense_enough = engine.width <= 200 + 10 * engine.n_stored / engine.n_rows
        # How many steps NumPy takes before the compiled loop takes over.
        self._numpy_steps = sys.maxsize
        on_cpu = isinstance(engine, MemoryEngine) and not isinstance(engine, DeviceEngine)
        if on_cpu and dense_enough and self._products <= _LARGE_STEP * depth**2:
            is_large = self.n_batches >= _MANY_BATCHES and engine.n_stored >= _MANY_VALUES
            if is_large or (epochs or 0) * self.n_batches * self._work > _SHORT_RUN:
                self._numpy_steps = 0
            elif epochs is None:
                self._numpy_steps = int(10 * _SHORT_RUN / self._work)

    @property
    def is_compiled(self) -> bool:
        return self.steps >= self._numpy_steps

    def rewind(self, state: Array, steps: int) -> None:
        self.state, self.steps, self._gradient = state.copy(), steps, None

    def advance(self, most: int) -> Array:
        """Take between one and `most` epochs, as many as keep Ctrl-C prompt. Return the cost after each."""
        if self.n_batches > 1:
            self._shuffled_epoch()
            value = self._loop.value if self.is_compiled else self.cost.value
            return np.array([value(self.state[0])])
        if self.is_compiled:
            count = min(most, _PRODUCTS_PER_CALL // (self._products + 1000))
            return self._compiled_steps(self._loop.all_rows, count, count + 1)[1:]
        if self._gradient is None:
            self._gradient = self.cost.evaluate(self.state[0])[1]
        costs = np.empty(min(most, 1 + int(200 / self._work), self._numpy_steps - self.steps))
        for epoch in range(len(costs)):
            self._step(self._gradient)
            costs[epoch], self._gradient = self.cost.evaluate(self.state[0])
        return costs

    @property
    def _rows(self) -> Block:
        assert isinstance(self.cost.engine, MemoryEngine)
        return self.cost.engine.rows

    def _parts(self, order: Array, size: int) -> list[Array]:
        """Runs of whole batches. A last, short batch is a part of its own."""
        most = min(_GATHERED // self.cost.engine.width, _PRODUCTS_PER_CALL // self.cost.size)
        starts = range(0, len(order), size * max(most // size, 1))
        cuts = sorted({*starts, len(order) - len(order) % size, len(order)})
        return [order[start:stop] for start, stop in pairwise(cuts)]

    def _shuffled_epoch(self) -> None:
        engine, size = self.cost.engine, self.batch_size
        parts = self._parts(self._random.permutation(engine.n_rows), size)
        if isinstance(engine, DeviceEngine):
            with engine.watching_memory():
                self._step_through(engine.device_rows, parts)
            return
        if not self.is_compiled:
            self._step_through(self._rows, parts)
            return
        gather = partial(self._loop.gathered, size)
        # Gathering rows costs more than stepping, and unlike stepping it can be shared among threads.
        for first in range(0, len(parts), _PARTS_AHEAD):
            for batches in in_order(gather, parts[first : first + _PARTS_AHEAD], engine.threads):
                self._compiled_steps(batches, len(batches[0]), len(batches[0]))

    def _step_through(self, rows: Block, parts: list[Array]) -> None:
        for part in parts:
            for batch in rows.take(part).split(self.batch_size):
                self._step(self.cost.evaluate(self.state[0], batch)[1])

    def _step(self, gradient: Array) -> None:
        state, rule = self.state, self.rule
        self.steps += 1
        if rule.adam:
            corrections = adam_corrections(rule, self.steps)
            step, state[1], state[2] = adam_step(np, rule, corrections, gradient, state[1], state[2])
        else:
            step, state[1] = momentum_step(rule, gradient, state[1])
        state[0] -= step

    @cached_property
    def _loop(self) -> CompiledLoop:
        progress.report("loading the compiled loop")
        from slopewise.solvers.compiled import CompiledLoop

        return CompiledLoop(self.cost, self._rows, self._parts)

    def _compiled_steps(self, batches: Batches, n_steps: int, n_costs: int) -> Array:
        costs = self._loop.run(batches, self.rule, self.state, self.steps, n_steps, n_costs)
        self.steps += n_steps
        return costs
