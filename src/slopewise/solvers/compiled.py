"""Many small steps of descent in one compiled call, on the same formulas as the NumPy path.

A batch has one row for each column, the ones first, so that every inner loop runs along the batch.
"""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numba.extending import register_jitable

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.threads import in_order
from slopewise.kernels import vector_math as xp
from slopewise.kernels.compiling import compiled, sources_digest
from slopewise.kernels.vector_math import STRICT, inlined
from slopewise.linalg import Array
from slopewise.losses import Loss, Softmax
from slopewise.objectives.cost import Cost
from slopewise.predictors.network import silu, silu_slope
from slopewise.solvers.updates import Rule, adam_corrections, adam_step, momentum_step

# Up to this many values, the loop keeps its own scaled copies of the table.
_MOST_COPIED = 5_000_000
_COST_BATCH = 256

# Columns, targets, weights and offsets, each as (batches, ..., rows of a batch).
Batches = tuple[Array, ...]

for _shared in silu, silu_slope, momentum_step, adam_corrections, adam_step:
    inlined(_shared)


def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


# A sum vectorises only if it may be reordered.
register_jitable(fastmath={"contract", "reassoc"})(_dot)


@inlined
def _add_product(weights: Array, inputs: Array, scores: Array) -> None:
    """scores += weights @ inputs, four rows at a time. A call to BLAS would cost more than the arithmetic."""
    odd = len(weights) % 4
    for row in range(odd):
        weight, values = weights[row], inputs[row]
        for place in range(len(scores)):
            scores[place] += weight * values[place]
    for row in range(odd, len(weights), 4):
        a, b, c, d = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        p, q, r, s = inputs[row], inputs[row + 1], inputs[row + 2], inputs[row + 3]
        for place in range(len(scores)):
            scores[place] += a * p[place] + b * q[place] + c * r[place] + d * s[place]


@inlined
def _activate(scores: Array, outputs: Array, slopes: Array) -> None:
    for unit in range(len(scores)):
        score, output, slope = scores[unit], outputs[unit + 1], slopes[unit]
        for place in range(len(score)):
            value, gate = silu(xp, score[place])
            output[place], slope[place] = value, silu_slope(value, gate)


@inlined
def _update(rule: Rule, count: int, gradient: Array, state: Array) -> None:
    parameters, velocity, square = state[0], state[1], state[2]
    if rule.adam:
        corrections = adam_corrections(rule, count)
        for at in range(len(gradient)):
            step, velocity[at], square[at] = adam_step(
                xp, rule, corrections, gradient[at], velocity[at], square[at]
            )
            parameters[at] -= step
    else:
        for at in range(len(gradient)):
            step, velocity[at] = momentum_step(rule, gradient[at], velocity[at])
            parameters[at] -= step


@cache
def _stepper(loss: type[Loss], has_hidden: bool) -> Callable[..., None]:
    """The loop for one kind of model. Numba drops the branches for the others, and compiles sooner."""
    terms, is_softmax = xp.compiled_terms(loss), loss is Softmax
    uses_blas = has_hidden or is_softmax
    sources = sources_digest("losses", "kernels.vector_math", "predictors.network", "solvers.updates")

    def take_steps(
        x: Array,
        y: Array,
        weights: Array,
        offset: Array,
        units: Array,
        ridge: Array,
        free: Array,
        rule: Rule,
        state: Array,
        count: int,
        n_steps: int,
        costs: Array,
    ) -> None:
        """Go round the batches, the first axis of the data. Record each cost, and step after the first
        `n_steps`. `weights` and `ridge` carry all constant factors. `state` changes in place."""
        _ = sources
        n_rows, last = x.shape[2], len(units) - 1
        parameters, gradient, values = state[0], np.empty(state.shape[1]), np.empty(n_rows)
        layers, gradients = [], []
        # Each layer's scores become its residuals on the way back.
        inputs, scores, slopes = [], [], []
        start, width = 0, x.shape[1]
        for size in units:
            layers.append(parameters[start : start + size * width].reshape(size, width))
            gradients.append(gradient[start : start + size * width].reshape(size, width))
            inputs.append(np.ones((width, n_rows)))
            scores.append(np.empty((size, n_rows)))
            slopes.append(np.empty((size, n_rows)))
            start, width = start + size * width, size + 1
        top = scores[last]

        for step in range(len(costs)):
            batch = step % len(x)
            inputs[0], target, weight = x[batch], y[batch], weights[batch]
            for depth in range(last + 1):
                if units[depth] == 1:
                    scores[depth].fill(0.0)
                    _add_product(layers[depth][0], inputs[depth], scores[depth][0])
                elif uses_blas:
                    np.dot(layers[depth], inputs[depth], scores[depth])
                if has_hidden:  # noqa: SIM102
                    if depth < last:
                        _activate(scores[depth], inputs[depth + 1], slopes[depth])
            for unit in range(offset.shape[1]):
                for place in range(n_rows):
                    top[unit, place] += offset[batch, unit, place]

            if is_softmax:
                values, means = terms(xp, top, target)
                for unit in range(len(top)):
                    for place in range(n_rows):
                        top[unit, place] = (means[unit, place] - (target[place] == unit)) * weight[place]
            else:
                score = top[0]
                for place in range(n_rows):
                    values[place], mean = terms(xp, score[place], target[place])
                    score[place] = (mean - target[place]) * weight[place]

            costs[step] = _dot(values, weight)
            for at in range(len(ridge)):
                costs[step] += 0.5 * ridge[at] * parameters[at] ** 2
            if step >= n_steps:
                continue

            for depth in range(last, -1, -1):
                if units[depth] == 1:
                    residuals, below, out = scores[depth][0], inputs[depth], gradients[depth][0]
                    for row in range(len(out)):
                        out[row] = _dot(residuals, below[row])
                elif uses_blas:
                    np.dot(scores[depth], inputs[depth].T, gradients[depth])
                if has_hidden:  # noqa: SIM102
                    if depth > 0:
                        pulled = np.dot(layers[depth].T, scores[depth])
                        earlier, slope = scores[depth - 1], slopes[depth - 1]
                        for unit in range(len(earlier)):
                            for place in range(n_rows):
                                earlier[unit, place] = pulled[unit + 1, place] * slope[unit, place]

            for at in range(len(ridge)):
                gradient[at] += ridge[at] * parameters[at]
            for at in range(len(free)):
                gradient[at] *= free[at]
            _update(rule, count + step + 1, gradient, state)

    return compiled(take_steps, f"steps_of_{loss.name}_{'network' if has_hidden else 'regression'}", **STRICT)


class CompiledLoop:
    """Lays out a cost's rows for the loop, and calls it. `cut` splits rows into runs of whole batches."""

    def __init__(self, cost: Cost, rows: Block, cut: Callable[[Array, int], list[Array]]) -> None:
        self._cost, self._rows, self._cut = cost, rows, cut
        self._take_steps = _stepper(type(cost.loss), bool(cost.hidden))
        self._copy = self._written_out(rows) if rows.x.n_rows * rows.x.width <= _MOST_COPIED else None
        # Which parameters may move, and the ridge. An empty array changes nothing.
        free = np.empty(0)
        if not cost.intercept:
            free = np.ones(cost.size)
            cost.layers(free)[-1][:, 0] = 0.0
        ridge = np.empty(0) if cost.ridge is None else cost.loss.cost_factor * cost.ridge
        self._constants = np.array([units for units, _ in cost.shapes]), ridge, free

    def run(
        self, batches: Batches, rule: Rule, state: Array, count: int, n_steps: int, n_costs: int
    ) -> Array:
        costs = np.empty(n_costs)
        self._take_steps(*batches, *self._constants, rule, state, count, n_steps, costs)
        return costs

    def value(self, parameters: Array) -> float:
        if self._copy is None:
            return self._cost.value(parameters)

        def total(batches: Batches) -> float:
            costs = self.run(batches, Rule(False, 0.0, 0.0), parameters[None], 0, 0, len(batches[0]))
            return float(costs.sum() * batches[0].shape[2])

        return sum(in_order(total, self._in_turn, self._cost.engine.threads)) / self._rows.x.n_rows

    def gathered(self, size: int, part: Array) -> Batches:
        rows = self._written_out(self._rows.take(part)) if self._copy is None else self._copy.take(part)
        return self._laid_out(rows, min(size, len(part)))

    @cached_property
    def all_rows(self) -> Batches:
        return self._laid_out(self._copy or self._written_out(self._rows), self._rows.x.n_rows)

    @cached_property
    def _in_turn(self) -> list[Batches]:
        parts = self._cut(np.arange(self._rows.x.n_rows), _COST_BATCH)
        return [self.gathered(_COST_BATCH, part) for part in parts]

    def _written_out(self, rows: Block) -> Block:
        """The rows as descent sees them: scaled, dense, and with the column of ones stored."""
        scaling = self._cost.scaling
        x = rows.x.to_array() if scaling is None else scaling.rows(rows.x)
        return self._cost.in_units(rows).with_x(Matrix(x))

    def _laid_out(self, rows: Block, size: int) -> Batches:
        cost, x, count = self._cost, rows.x.dense, len(rows.y) // size
        weights = rows.weigh(
            np.full(len(x), cost.loss.cost_factor * cost.engine.n_rows / cost.total_weight / size)
        )
        offset = np.empty((0, len(x))) if rows.offset is None else rows.offset
        y = rows.y.astype(np.intp if cost.loss.n_scores > 1 else np.float64)
        return (
            x.reshape(count, size, -1).transpose(0, 2, 1).copy(),
            y.reshape(count, size),
            weights.reshape(count, size),
            offset.reshape(len(offset), count, size).transpose(1, 0, 2).astype(np.float64, order="C"),
        )
