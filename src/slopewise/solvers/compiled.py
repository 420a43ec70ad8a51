"""Many small steps of descent in one compiled call, on the same formulas as the NumPy path.

A batch has one row for each column, the ones first, so that every inner loop runs along the batch.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import register_jitable

from slopewise.kernels import vector_math as xp
from slopewise.kernels.compiling import compiled, sources_digest
from slopewise.kernels.vector_math import STRICT, inlined
from slopewise.linalg import Array
from slopewise.losses import Loss, Softmax
from slopewise.predictors.network import silu, silu_slope
from slopewise.solvers.updates import Rule, adam_corrections, adam_step, momentum_step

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
def stepper(loss: type[Loss], has_hidden: bool) -> Callable[..., None]:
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
