"""The ridge fit, by the method that suits the table's shape."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.engines.memory import MemoryEngine
from slopewise.fitting.penalized.column_span import ColumnSpan
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.shortfalls import unfinished
from slopewise.fitting.smooth import (
    CHEAP_HESSIAN,
    LARGEST_MATRIX,
    gap_plan,
    sample_for,
    score_unit,
    solve,
    solve_on_exact_hessian,
    solve_without_matrix,
)
from slopewise.linalg import Array
from slopewise.model.record import Penalty
from slopewise.objectives.curvature import centred
from slopewise.objectives.few_rows import (
    FEW_ROWS,
    FewRows,
    RoughSpan,
    RowSpan,
    has_few_rows,
    is_dense_in_memory,
    is_too_weak,
    weakness,
)
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.newton import Plan, Solution, minimize

# The third argument is where the last method stopped. Some find a start of their own.
Method = Callable[[Problem, Likelihood, Array], Solution]

# Past this many terms, a ridge does without a Hessian that would be larger than the data.
_FEW_TERMS = 1000
# Up to this many parameters, a Hessian costs too little to be worth avoiding.
_FEW_PARAMETERS = 120
# Past this C on scaled columns few rows keep any curvature, and on those even plain columns are correlated.
_WEAK = 100
# A total variance inflation at which steps on X'WX gain too few digits.
_BLURRED = 1e10
# Rows from which the columns' correlations are judged.
_PROBED_ROWS = 48
# Multiply-adds for each stored value up to which an absorbed Hessian costs only a few passes.
_MOST_ABSORBED_WORK, _ABSORBED_PASSES = 300, 5.0


def penalty_scales(problem: Problem, scaling: Scaling, standardize: bool) -> Array:
    """What turns each parameter into the coefficient that the penalty sees. The intercept is free."""
    spread = problem.moments.spread[scaling.kept]
    unit = np.where(spread > 0, spread, scaling.scale) if standardize else 1.0
    return np.asarray(np.where(scaling.kept > 0, unit / scaling.scale, 0.0))


def fit_ridge(problem: Problem, penalty: Penalty) -> Estimate:
    scaling = problem.scaling()
    ridge = penalty.alpha * penalty_scales(problem, scaling, penalty.standardize) ** 2
    objective = problem.likelihood(scaling, ridge)
    solution = _solve_ridge(problem, objective)
    coef = centred(scaling.to_user(solution.parameters))
    return Estimate(
        coef, "penalized", solution.converged, solution.steps, unfinished(solution), penalty=penalty
    )


def _solve_ridge(problem: Problem, objective: Likelihood) -> Solution:
    start = problem.start(objective.basis)
    for method in _methods(problem, objective):
        if (solution := method(problem, objective, start)).converged:
            break
        start = solution.parameters
    return solution


def _methods(problem: Problem, objective: Likelihood) -> Iterator[Method]:
    """The methods to try in turn: the fastest first, and the surest last."""
    engine, width = objective.engine, objective.basis.scaling.width
    by_rows = has_few_rows(objective) and objective.loss.n_scores == 1
    span, ridge = ColumnSpan(problem, objective.basis.scaling), objective.ridge
    assert ridge is not None
    is_blurred = cache(partial(span.is_needed, ridge, _BLURRED))
    # Where another method waits, conjugate gradients that need more steps than this are crawling.
    most_steps = (4 if objective.loss.is_quadratic else 25) if by_rows else None
    if (levels := cheaply_absorbed(problem)) is not None:
        yield partial(_absorbing, levels=levels)
    if _may_need_large_matrix(objective):
        # A matrix costs a product for every twelve of its columns.
        yield partial(_without_matrix, most_steps=12, most_products=min(engine.n_rows, width) / 12)
        yield _by_rows if engine.n_rows < width else solve_on_exact_hessian
    if _is_strong_for_its_size(objective):
        yield partial(_without_matrix, most_steps=6, exactly=True)
    is_plain = _needs_only_diagonal(objective)
    if _gains_from_span(objective, is_plain):
        yield partial(_from_rough_span, most_steps=most_steps)
    else:
        if is_plain:
            yield partial(_without_matrix, most_steps=12)
        if not (by_rows and _is_faster_by_rows(objective)):
            is_wide = objective.is_too_wide or width**2 > max(engine.n_stored, _FEW_TERMS**2)
            if is_wide:
                yield partial(_without_matrix, most_steps=most_steps)
            elif objective.loss.is_quadratic:
                # Its own Hessian shows at once whether to ask.
                yield partial(solve_on_exact_hessian, stop_if_drifting=lambda _: is_blurred())
            elif not is_blurred():
                yield _with_matrix
    if is_blurred():
        yield lambda *_: span.solve_ridge(ridge)
    if by_rows:
        yield _in_row_span if is_too_weak(objective) else _by_rows


def cheaply_absorbed(problem: Problem) -> Array | None:
    """The columns of a large category, unless the other columns are too many to factor often."""
    if (levels := problem.levels_to_absorb()) is None:
        return None
    engine = problem.engine
    work = engine.width * (engine.width - len(levels)) ** 2 + engine.n_stored**2 / engine.n_rows
    return levels if work < _MOST_ABSORBED_WORK * engine.n_stored else None


def _may_need_large_matrix(objective: Likelihood) -> bool:
    """Whether a linear ridge is too large to start with a matrix, though correlated columns repay one."""
    engine = objective.engine
    if not (objective.loss.is_quadratic and is_dense_in_memory(engine)) or has_few_rows(objective):
        return False
    is_wide = objective.is_too_wide or engine.width > engine.n_rows
    return (
        is_wide
        and FEW_ROWS < min(engine.n_rows, engine.width) <= LARGEST_MATRIX
        and not is_too_weak(objective)
    )


def _is_strong_for_its_size(objective: Likelihood) -> bool:
    """Whether a linear ridge's conjugate gradients reach the last digit before a matrix could be formed."""
    engine, ridge = objective.engine, objective.ridge
    assert ridge is not None
    size = min(engine.n_rows, objective.basis.size)
    if (
        size < FEW_ROWS
        or objective.is_too_wide
        or not (objective.loss.is_quadratic and is_dense_in_memory(engine))
    ):
        return False
    # They take about ten products for each unit of the condition number's root, and the matrix one for
    # every twelve of its columns. Few directions have more than nine times a column's variance.
    return bool(10 * np.sqrt(1 + 9 / max(np.median(ridge), 1e-100)) < size / 12)


def _needs_only_diagonal(objective: Likelihood) -> bool:
    """Whether a classifier's columns are many and all but uncorrelated, so that a matrix would add little."""
    engine, scaling = objective.engine, objective.basis.scaling
    if objective.loss.is_quadratic or objective.is_too_wide or type(engine) is not MemoryEngine:
        return False
    is_many = scaling.size * objective.loss.n_scores > _FEW_PARAMETERS and 3 * scaling.size > engine.n_rows
    # Shifting copies the rows at every pass, and here the passes are many.
    if not is_many or scaling.shift is not None or weakness(objective) > _WEAK * engine.n_rows * scaling.size:
        return False
    rows = scaling.rows(engine.rows.x.take(np.arange(0, engine.n_rows, -(-engine.n_rows // _PROBED_ROWS))))
    products = rows @ rows.T
    np.fill_diagonal(products, 0)
    # The mean square of two rows' inner product is the sum of the squares of all correlations.
    return bool(np.mean(products**2) < 2 * scaling.size)


def _gains_from_span(objective: Likelihood, is_plain: bool) -> bool:
    """Whether a classifier's many steps are better taken on the rows' principal components."""
    n_rows, size, n_scores = objective.engine.n_rows, objective.basis.size, objective.loss.n_scores
    if objective.loss.is_quadratic or not has_few_rows(objective) or is_too_weak(objective):
        return False
    # Finding those takes time in the cube of the rows.
    if n_scores > 1 and not is_plain:
        # Softmax has no matrix over the rows, and its other choice is one over the columns for each class.
        most_rows = FEW_ROWS if weakness(objective) > _WEAK * n_rows**2 else 3 * FEW_ROWS
        return n_rows <= min(size - 2, most_rows) and size * n_scores > _FEW_PARAMETERS
    is_cheap = n_rows <= FEW_ROWS and n_rows**2 < 40 * size * n_scores
    # A strong ridge takes few steps anyway.
    return is_cheap and size > max(3 * n_rows, _FEW_TERMS // 2) and weakness(objective) > 100 * n_rows


def _is_faster_by_rows(objective: Likelihood) -> bool:
    engine = objective.engine
    if is_too_weak(objective):
        return engine.n_rows * engine.n_stored < CHEAP_HESSIAN
    # On a large and nearly square table, a classifier's several factorings cost more than iterating.
    is_square = engine.n_rows > max(0.75 * engine.width, FEW_ROWS)
    return objective.basis.size > _FEW_TERMS // 4 and (objective.loss.is_quadratic or not is_square)


def _absorbing(problem: Problem, objective: Likelihood, start: Array, levels: Array) -> Solution:
    plain = objective.basis.scaling
    scaling = plain.absorbing(levels)
    plan = Plan(0, 1e-6 * score_unit(problem), ridge=objective.ridge, most_steps=50)
    if problem.loss.is_quadratic:
        plan = replace(plan, is_quadratic=True)
    elif problem.loss.n_scores > 1:
        # A Hessian for each class is only an estimate.
        plan = replace(gap_plan(objective), estimate_cost=_ABSORBED_PASSES)
    else:
        heights = np.where(problem.moments.is_flag[scaling.kept], 1 / scaling.scale, 1.0)
        plan = replace(plan, reach=heights, longest_step=2.0)
    solution = minimize(replace(objective, basis=scaling), start, plan)
    return replace(solution, parameters=plain.recentred(solution.parameters, scaling))


def _with_matrix(problem: Problem, objective: Likelihood, _: Array) -> Solution:
    return solve(problem, replace(objective, sample=sample_for(problem, objective.basis.scaling)))


def _without_matrix(
    _: Problem,
    objective: Likelihood,
    start: Array,
    most_steps: int | None,
    exactly: bool = False,
    most_products: float = np.inf,
) -> Solution:
    plan = gap_plan(objective, exactly)
    return solve_without_matrix(
        objective, start, replace(plan, most_steps=most_steps or plan.most_steps), most_products
    )


def _from_rough_span(problem: Problem, objective: Likelihood, _: Array, most_steps: int | None) -> Solution:
    """The answer on the rows' principal components, which the columns themselves must still judge."""
    span = RoughSpan(objective)
    smaller = replace(problem, engine=span.likelihood.engine, first_pass=None)
    start = span.widened(_solve_ridge(smaller, span.likelihood).parameters)
    return _without_matrix(problem, objective, start, most_steps)


def _by_rows(_: Problem, objective: Likelihood, start: Array) -> Solution:
    plan = gap_plan(objective)
    plan = replace(
        plan,
        is_quadratic=objective.loss.is_quadratic,
        # On its own Hessian a quadratic's step says what is left, and needs no proof.
        ridge=None if objective.loss.is_quadratic else plan.ridge,
        estimate_cost=objective.engine.n_rows**2 / objective.basis.size / 60,
        refresh_at=(1, 2, 3, 5, *plan.refresh_at[2:]),
    )
    return minimize(FewRows(objective), start, plan)


def _in_row_span(problem: Problem, objective: Likelihood, _: Array) -> Solution:
    span = RowSpan(objective)
    solution = solve_on_exact_hessian(problem, span.likelihood, problem.start(span.likelihood.basis))
    status = solution.status if span.is_complete else "stalled"
    return replace(solution, parameters=span.widened(solution.parameters), status=status)
