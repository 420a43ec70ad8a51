"""Where descent starts, and how long a step is safe."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.basis import pull_gram
from slopewise.design.block import Block
from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.objectives.cost import Cost
from slopewise.solvers.updates import Rule
from slopewise.stats.sampling import squared_lengths
from slopewise.table.arrays import to_array

_MOST_GRAM_TERMS = 300
_NETWORK_ADAM_STEP = 0.03


def usual_epochs(batch_size: int | None) -> int:
    return 1000 if batch_size is None else 100


def target_unit(problem: Problem) -> float:
    """The typical error of a linear model with no columns. Other scores have no units."""
    if not problem.loss.is_quadratic:
        return 1.0
    return math.sqrt(2 * problem.null_loss / problem.moments.total_weight) or 1.0


def starting_point(problem: Problem, cost: Cost, init: Any, seed: int) -> Array:
    parameters, random = np.zeros(cost.size), np.random.default_rng(seed)
    layers = cost.layers(parameters)
    if cost.hidden:
        if init not in (None, "random"):
            raise InputError("A network must start at random, or its units would stay alike; leave out init.")
        assert cost.scaling is not None
        parameters[:] = random.uniform(-1, 1, cost.size)
        # First scores with an SD of 1 or more reach SiLU's bend; smaller ones stall on a straight line.
        spread = problem.moments.spread[1:] / cost.scaling.scale[1:]
        layers[0][:, 1:] *= (spread > 0) * math.sqrt(3 / (spread @ spread or 1.0))
        layers[0] *= 1 + 1.5 / problem.engine.width
        for layer in layers[1:]:
            # Glorot's range keeps the spread of the scores about the same from layer to layer.
            layer *= math.sqrt(6 / (sum(layer.shape) - 1))
        layers[-1][:, 0] = problem.start(problem.moments.scaling(True))[:, 0] / cost.unit
    elif isinstance(init, tuple):
        layers[0][:] = _given_start(init, layers[0].shape, problem.intercept)
        if not cost.value(parameters) < 1e200:
            raise InputError(
                "The weights in init are so large that the cost overflows; start nearer to zero."
            )
    elif init == "random":
        layers[0][:] = random.uniform(-1, 1, layers[0].shape) / math.sqrt(max(problem.engine.width - 1, 1))
        layers[0][:, 0] *= problem.intercept
    return parameters


def _given_start(init: tuple[Any, Any], shape: tuple[int, ...], has_intercept: bool) -> Array:
    n_scores, n_terms = shape[0], shape[1] - 1
    wanted = f"{counted(n_terms, 'coefficient')} and one intercept"
    if n_scores > 1:
        wanted = f"a row of {counted(n_terms, 'coefficient')} and an intercept for each of {n_scores} classes"
    refusal = InputError(f"init must be a pair (coef, intercept) of finite numbers, with {wanted}.")
    try:
        coef, intercept = (to_array(part, "init").astype(np.float64) for part in init)
    except (ValueError, TypeError, RuntimeError):
        raise refusal from None
    if n_scores == 1 and coef.shape == (n_terms, 1):
        coef = coef.T
    coef = np.atleast_2d(coef)
    if coef.shape != (n_scores, n_terms) or intercept.size not in (1, n_scores):
        raise refusal
    start = np.column_stack([np.broadcast_to(intercept.ravel(), n_scores), coef])
    if not np.isfinite(start).all():
        raise refusal
    if start[:, 0].any() and not has_intercept:
        raise InputError("This model has no intercept, so the intercept in init must be 0.")
    return start


def safe_step(problem: Problem, cost: Cost, rule: Rule, batch_size: int | None, quick: bool = False) -> float:
    """A step size that cannot diverge. `quick` reads no rows, and gives a smaller one.

    For gd it is one over the cost's greatest curvature: half of what a linear model can bear.
    """
    in_batches = batch_size is not None
    if rule.adam and cost.hidden:
        # Every weight moves by about the step, so a unit with many inputs needs a smaller one.
        return _rounded_down(_NETWORK_ADAM_STEP * min(1, 4 / math.sqrt(max(n for _, n in cost.shapes))))
    sizes = problem.moments.size[int(not problem.intercept) :]
    total = float(problem.engine.width if cost.hidden else sizes @ sizes)
    spread = total if quick else _greatest_spread(cost)
    if rule.adam:
        step = (0.01 if in_batches else 0.1) * target_unit(problem)
        if problem.loss.is_quadratic and problem.intercept:
            # Adam moves by about one step at a time however far it has to go, and the mean may be far.
            n_steps = usual_epochs(batch_size) * -(-cost.engine.n_rows // (batch_size or cost.engine.n_rows))
            step = max(step, 10 * abs(problem.moments.target_mean[0] - problem.mean_offset[0]) / n_steps)
        return _rounded_down(step / math.sqrt(spread or 1.0))
    if in_batches:
        # One batch can be steeper than all rows together, by its share of the longest row.
        longest = 10 * total if quick else cost.engine.sum(partial(_longest_row, cost), max)
        spread += longest * (1 if quick else cost.engine.n_rows / cost.total_weight) / (batch_size or 1)
    # A network's curvature grows with its weights, and batches are noisy, so both get a margin.
    curvature = problem.steepest * spread * (4 if cost.hidden or in_batches else 1)
    curvature += 0 if cost.ridge is None else cost.ridge.max()
    damping = 1 - rule.momentum if in_batches or cost.hidden else 1
    return _rounded_down(damping / (cost.loss.cost_factor * curvature or 1.0))


def _greatest_spread(cost: Cost) -> float:
    """The greatest eigenvalue of X'WX / n, for the columns as descent sees them."""
    engine, scaling = cost.engine, cost.scaling
    shift = None if scaling is None else scaling.shift
    used = np.arange(engine.width) >= (not cost.intercept and not cost.hidden)
    if engine.width <= _MOST_GRAM_TERMS:
        gram = engine.sum_on_device(lambda block: block.x.shifted(shift).gram(block.weights))
        gram = gram if scaling is None else pull_gram(scaling, gram)
        return float(np.linalg.eigvalsh(gram * np.outer(used, used) / cost.total_weight)[-1])
    vector = np.random.default_rng(0).standard_normal((1, engine.width)) * used
    for _ in range(20):
        vector /= np.linalg.norm(vector) or 1.0
        coef = vector if scaling is None else scaling.expand(vector)
        vector = engine.sum_on_device(partial(_gram_times, shift, coef)) / cost.total_weight
        vector = (vector if scaling is None else scaling.pull(vector)) * used
    return float(np.linalg.norm(vector))


def _gram_times(shift: Array | None, coef: Array, block: Block) -> Array:
    x = block.x.shifted(shift)
    return x.transpose_times(block.weigh(x.times(coef)))


def _longest_row(cost: Cost, block: Block) -> float:
    """The greatest weighted sum of a row's squares."""
    if cost.scaling is not None:
        return float(block.weigh(squared_lengths(cost.scaling, block)).max())
    counts = np.ones((1, block.x.width))
    counts[0, 0] = cost.intercept
    return float(block.weigh(block.x.shifted().squared().times(counts)).max())


def _rounded_down(step: float) -> float:
    """To two digits, so that the step that is printed is the step that was taken."""
    digits, exponent = f"{step:.12e}".split("e")
    return float(f"{digits[:3]}e{exponent}")
