"""A fit by gradient descent, with or without hidden layers."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.fitting.descent.diagnosis import Diagnosis
from slopewise.fitting.descent.start import safe_step, starting_point, target_unit, usual_epochs
from slopewise.fitting.descent.watching import watcher_for
from slopewise.fitting.problem import Estimate, Problem
from slopewise.linalg import Array
from slopewise.model.descent import Descent
from slopewise.model.record import Penalty
from slopewise.objectives.cost import Cost
from slopewise.options import Options
from slopewise.solvers.descent import Plateau, descend
from slopewise.solvers.epochs import Epochs
from slopewise.solvers.updates import Rule

_MOST_WEIGHTS = 10_000_000
# A network's inputs are scaled in proportion to their range: the most even to an SD of 1, none to less
# than one over this.
_MOST_SPREADS = 8


def fit_by_descent(problem: Problem, options: Options) -> Estimate:
    _refuse_what_cannot_descend(options)
    penalty = Penalty(options.alpha, standardize=options.standardize) if options.alpha else None
    cost = pose_cost(problem, tuple(options.hidden or ()), penalty)
    batch_size, planned = _schedule(problem, options)
    solver = options.descent_solver
    adam = solver == "adam"
    rule = Rule(adam, 0.0, 0.9 * adam if options.momentum is None else options.momentum)
    rule = rule._replace(lr=options.lr or safe_step(problem, cost, rule, batch_size))
    start = starting_point(problem, cost, options.init, options.seed)

    epochs = Epochs(cost, start, rule, batch_size, planned, options.seed)
    # Hidden units can learn a constant even where the output has no bias.
    judged = replace(problem, intercept=True) if cost.hidden and not problem.intercept else problem
    baseline = cost.loss.cost_factor * judged.null_loss / cost.total_weight / cost.unit**2
    plateau = Plateau(baseline, 1e-4 if problem.loss.is_quadratic else 5e-3, epochs.n_batches)
    run = descend(epochs, plateau, watcher_for(problem, cost, options, planned))

    converged, findings = Diagnosis(judged, cost, rule, batch_size, plateau, run).verdict()
    *hidden, coef = cost.to_user(run.parameters)
    descent = Descent(solver, rule.lr, run.history * cost.unit**2, batch_size, rule.momentum)
    return Estimate(
        coef, "descent", converged, run.steps, findings, penalty=penalty, hidden=hidden, descent=descent
    )


def _refuse_what_cannot_descend(options: Options) -> None:
    asked = {"an L1 penalty (l1_ratio)": options.l1_ratio, "firth": options.firth, "robust": options.robust}
    for name in filter(asked.get, asked):
        raise InputError(
            f"Gradient descent cannot be used with {name}; leave out either that or the options of descent "
            "(solver, hidden, lr, epochs and the like)."
        )


def _schedule(problem: Problem, options: Options) -> tuple[int | None, int | None]:
    """The batch size and the epochs. None means all rows, and a run that stops by itself."""
    n_rows, batch_size, epochs = problem.engine.n_rows, options.batch_size, options.epochs
    if options.hidden and batch_size is None and isinstance(problem.engine, MemoryEngine):
        # Batches of equal size: a last one of a few rows would end each epoch on a jolt.
        n_batches = math.ceil(n_rows / min(max(n_rows // 64, 64), 256))
        batch_size = math.ceil(n_rows / n_batches)
    if batch_size is not None and batch_size >= n_rows:
        batch_size = None
    if epochs is None and not options.hidden:
        epochs = usual_epochs(batch_size)
    return batch_size, epochs


def _ranges(block: Block) -> list[Array]:
    """Without the rows that a fold holds out, which weigh nothing."""
    if block.weights is None or block.weights.all():
        return [block.x.ranges()]
    return [block.x.take(np.flatnonzero(block.weights)).ranges()] if block.weights.any() else []


def pose_cost(problem: Problem, hidden: tuple[int, ...], penalty: Penalty | None) -> Cost:
    moments, width = problem.moments, problem.engine.width
    cost = Cost(problem.engine, problem.loss, moments.total_weight, hidden, problem.intercept)
    scale = np.ones(width)
    if hidden:
        if math.prod(max(cost.shapes, key=math.prod)) > _MOST_WEIGHTS:
            raise InputError(f"A layer can have up to {_MOST_WEIGHTS:,} weights; make hidden narrower.")
        varying, centre = moments.scaling(True), moments.mean.copy()
        centre[varying.kept], scale[varying.kept] = varying.centre, varying.scale
        # By its SD alone, a column that is rarely anything but zero would dwarf the others when it is.
        ranges = np.vstack(problem.engine.sum(_ranges))
        spreads = np.clip(np.ptp(ranges, axis=0) / 2 / scale, 1, _MOST_SPREADS)
        varies = moments.spread > 0
        scale[varies] *= spreads[varies] / spreads[varies].min(initial=_MOST_SPREADS)
        # A constant column is switched off. Its gradient is rounding error, which Adam would follow.
        scale[1:][~varies[1:]] = np.inf
        scaling = Scaling(width, np.arange(width), centre, scale, varying.shift)
        cost = replace(cost, scaling=scaling, unit=target_unit(problem))
    if penalty is None:
        return cost
    ridge = np.full(cost.size, penalty.alpha)
    layers = cost.layers(ridge)
    seen = np.where(moments.spread > 0, moments.spread, moments.size) if penalty.standardize else 1.0
    layers[0] *= (seen / scale) ** 2
    for layer in layers:
        layer[:, 0] = 0.0
    return replace(cost, ridge=ridge)
