"""A second look at a fit of classes, where a few rows lie very far from the rest.

Such a row sets its column's scale, on which the other rows are too close together to be seen to overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import Engine
from slopewise.engines.views import View
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.newton import Plan, Solution, minimize
from slopewise.stats.moments import counts_and_logs, measure
from slopewise.stats.separation import find_separation

# How far a value may lie, in typical distances from its column's middle, given how many are off the middle.
Limit = Callable[[Array], Array | float]

_FAR = 1e5
_ROWS_FOR_MEDIANS = 2000
# A column is looked at closely if most of a few small groups of rows show under this share of its spread.
_NARROW, _GROUPS, _VALUES_PER_GROUP = 1 / 30, 8, 8


def solve_despite_far_rows(problem: Problem, like: Scaling) -> tuple[Likelihood, Solution] | None:
    """The maximum on `like`'s columns, if the near rows alone have one. More rows cannot take it away."""
    if (found := _near_problem(problem, like, lambda _: _FAR)) is None:
        return None
    near, scaling = found
    inner, whole, start = near.likelihood(scaling), problem.likelihood(scaling), near.start(scaling)

    def is_separated(parameters: Array) -> bool:
        return find_separation(inner, parameters, problem.term_names(), problem.categories) is not None

    first = minimize(inner, start, Plan(), is_separated)
    if first.status != "converged":
        return None
    if whole.evaluate(first.parameters).value * whole.total_weight <= (
        first.point.value * inner.total_weight * (1 + 1e-12)
    ):
        start = first.parameters
    else:
        # Some far row opposes the others, and steps that are tiny to them are long to it.
        reach = np.maximum(problem.moments.spread[like.kept] / scaling.scale, 1.0)
        start = minimize(whole, start, Plan(reach=reach, bisections=25)).parameters
    solution = minimize(whole, start, Plan(most_steps=10))
    return (whole, solution) if solution.status == "converged" else None


def without_outweighing_rows(problem: Problem, like: Scaling) -> tuple[Problem, Scaling] | None:
    """Without the rows that outweigh all the rest of a column."""
    return _near_problem(problem, like, _outweighing)


def near_scaling(problem: Problem) -> Scaling | None:
    """The near rows' scaling of all the problem's columns, if far rows set the spread of some."""
    if not _seems_outweighed(problem) or (rows := _near_rows(problem, _outweighing)) is None:
        return None
    near, whole = measure(rows, problem.loss), problem.moments
    # A column that only far rows vary keeps the spread of all rows, and so the shift that goes with it.
    varies = (near.spread > 0) & (whole.spread > 0)
    shift = np.where(varies, *(0.0 if part.shift is None else part.shift for part in (near, whole)))
    spread = np.where(varies, near.spread, whole.spread)
    return replace(near, spread=spread, shift=shift if shift.any() else None).scaling(problem.intercept)


def _outweighing(count: Array) -> Array:
    return 10 * np.sqrt(count)


def _seems_outweighed(problem: Problem) -> bool:
    engine, moments = problem.engine, problem.moments
    wanted = _GROUPS * _VALUES_PER_GROUP
    wanted = max(
        wanted, min(wanted * engine.width * engine.n_rows // max(engine.n_stored, 1), engine.n_rows // 8)
    )
    some = _spaced_rows(engine, wanted).shifted(moments.shift)
    members = np.arange(some.n_rows) % _GROUPS == np.arange(_GROUPS)[:, None]
    means, squares = some.sums_and_squares(members / np.maximum(members.sum(axis=1, keepdims=True), 1))
    variances = squares - means**2
    varies = variances > 1e-12 * squares
    n_narrow = np.sum(varies & (variances < (_NARROW * moments.spread) ** 2), axis=0)
    return bool(np.any(2 * n_narrow > np.maximum(varies.sum(axis=0), _GROUPS / 2)))


def _near_problem(problem: Problem, like: Scaling, most: Limit) -> tuple[Problem, Scaling] | None:
    """With the near rows' own scaling of the same columns. None if they lack a column or a class."""
    if (rows := _near_rows(problem, most)) is None:
        return None
    near = replace(problem, engine=rows, first_pass=None)
    scaling, shares = near.moments.scaling(problem.intercept), near.moments.target_mean
    if not (np.isin(like.kept, scaling.kept).all() and 0 < shares.min() <= shares.max() < 1):
        return None
    return near, scaling.keeping(np.searchsorted(scaling.kept, like.kept)).absorbing(like.absorbed)


def _near_rows(problem: Problem, most: Limit) -> Engine | None:
    """None if that is all of them, or none."""
    engine, are_copies = problem.engine, problem.n_observations > problem.engine.n_rows
    some = _spaced_rows(engine, _ROWS_FOR_MEDIANS)
    # That of a sparse column is zero.
    middle = np.zeros(engine.width)
    middle[some.dense_at] = np.median(some.dense, axis=0)
    # The typical distance is their geometric mean, on all rows, since a sample would miss a rare column.
    counts, logs = engine.sum(partial(_log_distances, middle, are_copies))
    counts = np.maximum(counts, 1)
    limits = np.maximum(most(counts) * np.exp(logs / counts), 1e-150)
    limits[0] = np.inf
    cut = partial(_within, middle, limits[None] ** -2)
    n_near = engine.sum(lambda block: cut(block).x.n_rows)
    return View(engine, cut, n_near, engine.width) if 0 < n_near < engine.n_rows else None


def _spaced_rows(engine: Engine, count: int) -> Matrix:
    return Matrix.stack(engine.sum(partial(_every, engine.n_rows // count + 1)))


def _every(step: int, block: Block) -> list[Matrix]:
    return [block.x.take(np.arange(0, block.x.n_rows, step))]


def _log_distances(middle: Array, are_copies: bool, block: Block) -> Array:
    """For each column, how many values are not at its middle, and the sum of their distances' logs."""
    distances, given = block.x.shifted(middle).mapped(np.abs), block.given_weights
    copies = given[None] if are_copies and given is not None else np.ones((1, block.x.n_rows))
    return counts_and_logs(distances, copies)


def _within(middle: Array, of_squares: Array, block: Block) -> Block:
    with np.errstate(over="ignore"):
        is_near = block.x.shifted(middle).squared().times(of_squares)[0] <= 1
    return block if is_near.all() else block.take(np.flatnonzero(is_near), block.first_row)
