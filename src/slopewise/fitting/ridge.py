"""The ridge fit, by the method that suits the table's shape."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.smooth import (
    CHEAP_HESSIAN,
    gap_plan,
    sample_for,
    score_unit,
    solve,
    solve_without_matrix,
    unfinished,
)
from slopewise.linalg import Array
from slopewise.model.record import Penalty
from slopewise.objectives.few_rows import (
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

# Past this many terms, a ridge does without a Hessian that would be larger than the data.
_FEW_TERMS = 1000
# A matrix over this many rows is factored in the time of a few passes.
_FEW_ROWS = 600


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
    coef = scaling.to_user(solution.parameters)
    if len(coef) > 1:
        coef -= coef.mean(axis=0)
    converged = solution.status == "converged"
    return Estimate(coef, "penalized", converged, solution.steps, unfinished(solution), penalty=penalty)


def _solve_ridge(problem: Problem, objective: Likelihood) -> Solution:
    scaling, engine = objective.basis.scaling, problem.engine
    start, plan = problem.start(scaling), gap_plan(objective)
    if _is_strong_for_its_size(objective):
        brief = replace(gap_plan(objective, exactly=True), most_steps=6)
        if (solution := solve_without_matrix(objective, start, brief)).status == "converged":
            return solution
    few_rows = has_few_rows(objective) and problem.loss.n_scores == 1
    if starts_near := _gains_from_span(objective):
        start = _start_from_span(problem, objective)
    elif few_rows and is_too_weak(objective):
        if engine.n_rows * engine.n_stored < CHEAP_HESSIAN:
            return _solve_in_row_span(problem, objective)
    elif few_rows and _is_faster_by_rows(objective):
        return _solve_by_rows(objective, start)
    if starts_near or objective.is_too_wide or scaling.width**2 > max(engine.n_stored, _FEW_TERMS**2):
        # Conjugate gradients that need more steps than this are crawling.
        brief = replace(plan, most_steps=4 if problem.loss.is_quadratic else 25)
        first = solve_without_matrix(objective, start, brief if few_rows else plan)
    else:
        first = solve(problem, replace(objective, sample=sample_for(problem, scaling)))
    if first.status == "converged" or not few_rows:
        return first
    if is_too_weak(objective):
        return _solve_in_row_span(problem, objective)
    return _solve_by_rows(objective, first.parameters)


def _gains_from_span(objective: Likelihood) -> bool:
    """Whether a classifier's many steps are better taken on as few columns as there are rows."""
    n_rows, size, loss = objective.engine.n_rows, objective.basis.size, objective.loss
    # Finding those columns takes time in the cube of the rows.
    is_cheap = n_rows <= _FEW_ROWS and n_rows**2 < 40 * size * loss.n_scores
    if loss.is_quadratic or not is_cheap or size <= max(3 * n_rows, _FEW_TERMS // 2):
        return False
    # A strong ridge takes few steps anyway.
    return has_few_rows(objective) and weakness(objective) > 100 * n_rows and not is_too_weak(objective)


def _start_from_span(problem: Problem, objective: Likelihood) -> Array:
    """The answer on the rows' principal components, which the columns themselves must still judge."""
    span = RoughSpan(objective)
    smaller = replace(problem, engine=span.likelihood.engine, sums=None)
    return span.widened(_solve_ridge(smaller, span.likelihood).parameters)


def _is_strong_for_its_size(objective: Likelihood) -> bool:
    """Whether a linear ridge's conjugate gradients reach the last digit before a matrix could be formed."""
    engine, ridge = objective.engine, objective.ridge
    assert ridge is not None
    size = min(engine.n_rows, objective.basis.size)
    if (
        size < _FEW_ROWS
        or objective.is_too_wide
        or not (objective.loss.is_quadratic and is_dense_in_memory(engine))
    ):
        return False
    # They take about ten products for each unit of the condition number's root, and the matrix one for
    # every twelve of its columns. Few directions have more than nine times a column's variance.
    return bool(10 * np.sqrt(1 + 9 / max(np.median(ridge), 1e-100)) < size / 12)


def _is_faster_by_rows(objective: Likelihood) -> bool:
    """On a large and nearly square table, a classifier's several factorings cost more than iterating."""
    engine = objective.engine
    is_square = engine.n_rows > max(0.75 * engine.width, _FEW_ROWS)
    return objective.basis.size > _FEW_TERMS // 4 and (objective.loss.is_quadratic or not is_square)


def _solve_by_rows(objective: Likelihood, start: Array) -> Solution:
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


def _solve_in_row_span(problem: Problem, objective: Likelihood) -> Solution:
    span = RowSpan(objective)
    small, is_quadratic = span.likelihood, problem.loss.is_quadratic
    plan = Plan(step_tolerance=1e-8 * score_unit(problem), ridge=small.ridge, is_quadratic=is_quadratic)
    solution = minimize(small, problem.start(small.basis), plan)
    status = solution.status if span.is_complete else "stalled"
    return replace(solution, parameters=span.widened(solution.parameters), status=status)
