"""A second look at a fit, where a few rows lie very far from the rest.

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
from slopewise.objectives.curvature import Full, centred
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.newton import Plan, Solution, minimize
from slopewise.stats.moments import counts_and_logs, measure
from slopewise.stats.sampling import spaced

# How far a value may lie, in typical distances from its column's middle, given how many are off the middle.
Limit = Callable[[Array], Array | float]

_FAR = 1e5
# Beyond the first, a row's distance moves the maximum only in its seventh digit. Newton copes with both.
_FAR_ENOUGH, _FURTHEST = 3e8, 1e10
_ROWS_FOR_MEDIANS = 2000
# A column is looked at closely if most of a few small groups of rows show under this share of its spread.
_NARROW, _GROUPS, _VALUES_PER_GROUP = 1 / 30, 8, 8
# A column is stretched if its spread is this many typical distances.
_STRETCHED = 1e3


def solve_despite_far_rows(problem: Problem, like: Scaling) -> tuple[Likelihood, Solution] | None:
    """The search for a maximum on `like`'s columns, if the near rows have one: more rows cannot remove it."""
    middle, limits = _limits(problem, lambda _: _FAR)
    if (found := _near_problem(problem, like, middle, limits)) is None:
        return None
    near, scaling = found
    inner, whole, start = near.likelihood(scaling), problem.likelihood(scaling), near.start(scaling)

    def is_separated(parameters: Array) -> bool:
        return problem.separation(inner, parameters) is not None

    first = minimize(inner, start, Plan(), is_separated)
    if not first.converged:
        return None
    if whole.evaluate(first.parameters).value * whole.total_weight <= (
        first.point.value * inner.total_weight * (1 + 1e-12)
    ):
        return whole, minimize(whole, first.parameters, Plan(most_steps=10))
    # Some far row opposes the others, and steps that are tiny to them are long to it.
    engine, reach = problem.engine, np.maximum(problem.moments.spread[like.kept] / scaling.scale, 1.0)
    if (shrink := _FURTHEST / reach.max() / np.sqrt(engine.n_rows)) >= 1:
        return whole, _until_balanced(whole, start, reach)
    # It may tie slopes together to more digits than Newton's steps have. Drawn in, it asks for fewer.
    drawn_in = View(engine, partial(_drawn_in, middle, limits, shrink), engine.n_rows, engine.width)
    nearer = _until_balanced(replace(whole, engine=drawn_in), start, np.minimum(reach, _FURTHEST))
    tries = []
    # A slope that a drawn-in row holds near zero is far too steep for the true row, so it restarts at zero.
    for begin in (start, np.where(abs(nearer.parameters) < 1e-6, 0, nearer.parameters)):
        tries.append(last := _solve(whole, begin, reach))
        if last.converged and abs(centred(last.parameters - nearer.parameters)).max() < 3e-7:
            return whole, last
    if (point := whole.evaluate(nearer.parameters)).value <= nearer.point.value * (1 + 1e-9):
        return whole, replace(nearer, point=point)
    return whole, replace(min(tries, key=lambda one: one.point.value), status="stalled")


def _solve(objective: Likelihood, start: Array, reach: Array) -> Solution:
    rough = minimize(objective, start, Plan(reach=reach, bisections=25))
    return minimize(objective, rough.parameters, Plan(most_steps=10))


def _until_balanced(objective: Likelihood, start: Array, reach: Array) -> Solution:
    """A far row that has all but stopped pulling still bends, so tiny steps do not prove a maximum."""
    for _ in range(5):
        solution = _solve(objective, start, reach)
        start, hessian = solution.parameters, solution.point.curvature
        rounding = 1e-14 * abs(hessian.matrix).max() if isinstance(hessian, Full) else np.inf
        if abs(objective.evaluate(start).gradient).max() < 1e-5 + rounding:
            return solution
    return replace(solution, status="stalled")


def _drawn_in(middle: Array, limits: Array, shrink: float, block: Block) -> Block:
    """Each row's far values shrink by one factor, so that it opposes the same directions as before."""
    x = block.x.shifted(middle)
    distances = _FAR * np.sqrt(x.squared().times(limits[None] ** -2)[0])
    factors = np.maximum(shrink, _FAR_ENOUGH / np.maximum(distances, _FAR_ENOUGH))
    x.dense *= np.where(np.abs(x.dense) > limits[x.dense_at], factors[:, None], 1)
    if x.sparse is not None:
        x.sparse, cells = x.sparse.copy(), x.sparse.tocoo()
        x.sparse.data *= np.where(np.abs(cells.data) > limits[x.sparse_at][cells.col], factors[cells.row], 1)
    return block.with_x(x.shifted(-middle))


def without_outweighing_rows(problem: Problem, like: Scaling) -> tuple[Problem, Scaling] | None:
    """Without the rows that outweigh all the rest of a column."""
    return _near_problem(problem, like, *_limits(problem, _outweighing))


def near_scaling(problem: Problem, may_tie: bool) -> Scaling | None:
    """The near rows' scaling of all the problem's columns, if far rows set the spread of some.

    Unless they `may_tie` slopes together, they harm only a fit of classes.
    """
    if not (may_tie and seems_stretched(problem)) and not (
        problem.loss.classifies and _seems_outweighed(problem)
    ):
        return None
    if (rows := _near_rows(problem.engine, *_limits(problem, _outweighing))) is None:
        return None
    near, whole = measure(rows, problem.loss), problem.moments
    # A column that only far rows vary keeps the spread of all rows, and so the shift that goes with it.
    varies = (near.spread > 0) & (whole.spread > 0)
    shift = np.where(varies, *(0.0 if part.shift is None else part.shift for part in (near, whole)))
    spread = np.where(varies, near.spread, whole.spread)
    return replace(near, spread=spread, shift=shift if shift.any() else None).scaling(problem.intercept)


def stretched_terms(problem: Problem, near: Scaling) -> list[str]:
    """Those whose spread far values have set, going by the near rows' scaling."""
    names = problem.term_names()
    return [names[at] for at in near.kept[problem.moments.spread[near.kept] > _STRETCHED * near.scale]]


def _outweighing(count: Array) -> Array:
    return 10 * np.sqrt(count)


def has_large_columns(problem: Problem) -> bool:
    """Without several, an unscaled penalty is little weaker than a scaled one."""
    return bool(np.count_nonzero(problem.moments.spread > _STRETCHED) > 1)


def seems_stretched(problem: Problem) -> bool:
    """Whether far values, even in many rows, set the spread of several columns, and so may tie them."""
    if not has_large_columns(problem):
        return False
    some = _few_rows(problem.engine)
    distances = some.shifted(_middle(some)).mapped(np.abs)
    counts, logs = counts_and_logs(distances, np.ones((1, some.n_rows)))
    typical = np.exp(logs / np.maximum(counts, 1))
    return bool(np.count_nonzero(problem.moments.spread > _STRETCHED * typical) > 1)


def _few_rows(engine: Engine) -> Matrix:
    wanted = _GROUPS * _VALUES_PER_GROUP
    for_sparse = min(wanted * engine.width * engine.n_rows // max(engine.n_stored, 1), engine.n_rows // 8)
    return _spaced_rows(engine, max(wanted, for_sparse))


def _seems_outweighed(problem: Problem) -> bool:
    moments = problem.moments
    some = _few_rows(problem.engine).shifted(moments.shift)
    members = np.arange(some.n_rows) % _GROUPS == np.arange(_GROUPS)[:, None]
    means, squares = some.sums_and_squares(members / np.maximum(members.sum(axis=1, keepdims=True), 1))
    variances = squares - means**2
    varies = variances > 1e-12 * squares
    n_narrow = np.sum(varies & (variances < (_NARROW * moments.spread) ** 2), axis=0)
    return bool(np.any(2 * n_narrow > np.maximum(varies.sum(axis=0), _GROUPS / 2)))


def _near_problem(
    problem: Problem, like: Scaling, middle: Array, limits: Array
) -> tuple[Problem, Scaling] | None:
    """With the near rows' own scaling of the same columns. None if they lack a column or a class."""
    if (rows := _near_rows(problem.engine, middle, limits)) is None:
        return None
    near = replace(problem, engine=rows, first_pass=None)
    scaling, shares = near.moments.scaling(problem.intercept), near.moments.target_mean
    if not (np.isin(like.kept, scaling.kept).all() and 0 < shares.min() <= shares.max() < 1):
        return None
    return near, scaling.keeping(np.searchsorted(scaling.kept, like.kept)).absorbing(like.absorbed)


def _limits(problem: Problem, most: Limit) -> tuple[Array, Array]:
    """Each column's middle, and how far from it a near row may lie."""
    engine, are_copies = problem.engine, problem.n_observations > problem.engine.n_rows
    middle = _middle(_spaced_rows(engine, _ROWS_FOR_MEDIANS))
    # The typical distance is their geometric mean, on all rows, since a sample would miss a rare column.
    counts, logs = engine.sum(partial(_log_distances, middle, are_copies))
    counts = np.maximum(counts, 1)
    limits = np.maximum(most(counts) * np.exp(logs / counts), 1e-150)
    limits[0] = np.inf
    return middle, limits


def _middle(some: Matrix) -> Array:
    """That of a sparse column is zero."""
    middle = np.zeros(some.width)
    middle[some.dense_at] = np.median(some.dense, axis=0)
    return middle


def _near_rows(engine: Engine, middle: Array, limits: Array) -> Engine | None:
    """None if that is all of them, or none."""
    cut = partial(_within, middle, limits[None] ** -2)
    n_near = engine.sum(lambda block: cut(block).x.n_rows)
    return View(engine, cut, n_near, engine.width) if 0 < n_near < engine.n_rows else None


def _spaced_rows(engine: Engine, count: int) -> Matrix:
    return Matrix.stack(spaced(engine, engine.n_rows // count + 1).sum(lambda block: [block.x]))


def _log_distances(middle: Array, are_copies: bool, block: Block) -> Array:
    """For each column, how many values are not at its middle, and the sum of their distances' logs."""
    distances, given = block.x.shifted(middle).mapped(np.abs), block.given_weights
    copies = given[None] if are_copies and given is not None else np.ones((1, block.x.n_rows))
    return counts_and_logs(distances, copies)


def _within(middle: Array, of_squares: Array, block: Block) -> Block:
    with np.errstate(over="ignore"):
        is_near = block.x.shifted(middle).squared().times(of_squares)[0] <= 1
    return block if is_near.all() else block.take(np.flatnonzero(is_near), block.first_row)
