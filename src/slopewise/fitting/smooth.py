"""Newton's method set up for the size of the problem, and the ridge fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.findings import Finding
from slopewise.fitting.problem import Estimate, Problem
from slopewise.linalg import Array
from slopewise.model.record import Penalty
from slopewise.objectives.likelihood import MOST_FULL_PARAMETERS, MOST_MATRIX_TERMS, Likelihood
from slopewise.solvers.newton import Plan, Solution, minimize
from slopewise.stats.sampling import draw_sample

# Multiply-adds below which an exact Hessian, or a pass, costs too little to be worth saving.
_CHEAP_HESSIAN = 3e8
_CHEAP_PASS = 5e6


def sample_for(problem: Problem, scaling: Scaling) -> MemoryEngine | None:
    if problem.loss.name == "linear":
        return None
    return draw_sample(problem.engine, problem.loss, problem.moments, scaling)


def has_room_for_hessian(objective: Likelihood) -> bool:
    return objective.basis.size * objective.loss.n_scores <= MOST_MATRIX_TERMS


def solve(
    problem: Problem, objective: Likelihood, stop_if_drifting: Callable[[Array], bool] | None = None
) -> Solution:
    """Without a penalty, the last step is taken on the exact Hessian wherever there is room for one."""
    engine, n_scores, start = problem.engine, problem.loss.n_scores, problem.start(objective.basis)
    pass_cost = engine.n_stored * n_scores
    # How many passes an exact Hessian is worth, as it runs at the speed of a matrix product.
    worth = 1 + engine.n_stored / engine.n_rows * n_scores / 20
    hessian_cost = 20 * worth * pass_cost + start.size**3
    quadratic = problem.loss.name == "linear"
    if objective.sample is not None:
        # A touch of ridge, because a sample can be separated where the data is not.
        ridge = np.full(objective.basis.size, 0.01 / objective.sample.n_rows)
        ridge = ridge if objective.ridge is None else ridge + objective.ridge
        small = replace(objective, engine=objective.sample, ridge=ridge, sample=None)
        first = Plan(
            0 if start.size <= MOST_FULL_PARAMETERS // 4 else None, 3e-2, gap_tolerance=1e-4, most_steps=30
        )
        start = minimize(small, start, first).parameters
    elif has_room_for_hessian(objective) and (hessian_cost < _CHEAP_HESSIAN or quadratic):
        return minimize(objective, start, Plan(step_tolerance=1e-8 * _unit(problem)), stop_if_drifting)
    if objective.ridge is None and has_room_for_hessian(objective):
        plan = Plan(int(min(8 + 3 * worth, 60)), 2e-6, _reach(objective, objective.sample or engine))
    else:
        rough = objective.ridge is not None and pass_cost > _CHEAP_PASS
        plan = Plan(None, gap_tolerance=2e-7 if rough else 1e-16, most_steps=2000)
    return minimize(objective, start, plan, stop_if_drifting)


def _unit(problem: Problem) -> float:
    """The size of a score. Only a linear model's has units."""
    if problem.loss.name != "linear":
        return 1.0
    return float(problem.engine.sum(lambda block: float(np.abs(block.y).max()), max)) or 1.0


def _reach(objective: Likelihood, engine: Engine) -> Array | float:
    """How many times further than a normal column each one moves the scores of its outermost rows."""
    scaling = objective.basis
    if not isinstance(scaling, Scaling):
        return 100.0
    ranges = engine.sum(lambda block: [scaling.prepare(block).x.ranges()])
    return np.asarray(np.maximum(np.abs(scaling.pull(np.vstack(ranges))).max(axis=0) / 4, 1.0))


def penalty_scales(problem: Problem, scaling: Scaling, standardize: bool) -> Array:
    """What turns each parameter into the coefficient that the penalty sees. The intercept is free."""
    spread = problem.moments.spread[scaling.kept]
    unit = np.where(spread > 0, spread, scaling.scale) if standardize else 1.0
    return np.asarray(np.where(scaling.kept > 0, unit / scaling.scale, 0.0))


def fit_ridge(problem: Problem, penalty: Penalty) -> Estimate:
    scaling = problem.moments.scaling(problem.intercept)
    ridge = penalty.alpha * penalty_scales(problem, scaling, penalty.standardize) ** 2
    solution = solve(problem, problem.likelihood(scaling, ridge, sample_for(problem, scaling)))
    coef = scaling.to_user(solution.parameters)
    if len(coef) > 1:
        coef -= coef.mean(axis=0)
    converged = solution.status == "converged"
    return Estimate(coef, "penalized", converged, solution.steps, unfinished(solution), penalty=penalty)


def unfinished(solution: Solution) -> list[Finding]:
    if solution.status == "converged":
        return []
    message = (
        f"The fit stopped after {solution.steps} steps, short of the optimum, so its coefficients are "
        "approximate; a larger --alpha or fewer columns would help."
    )
    return [Finding("not_converged", [], message)]
