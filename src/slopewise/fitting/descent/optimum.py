"""How far above the optimum a run of descent ended, at a small part of the run's own price."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.fitting.problem import Problem
from slopewise.fitting.smooth import has_room_for_hessian, sample_for
from slopewise.linalg import Array
from slopewise.objectives.curvature import centred
from slopewise.objectives.likelihood import Detail, Likelihood, Point
from slopewise.solvers.newton import Plan, minimize
from slopewise.stats.metrics import measure_quality
from slopewise.stats.separation import Separation

# Multiply-adds in a Hessian that takes about a millisecond.
_CHEAP_HESSIAN = 3e7


@dataclass(frozen=True)
class Optimum:
    """Figures are mean losses. `gap` counts the penalty and `loss` does not."""

    gap: float
    loss: float
    # If not, the search was cut short and the true gap is larger.
    reached: bool = True
    separation: Separation | None = None


@dataclass(frozen=True)
class _Remembering:
    """Saves a solver the pass over the rows for a point that is already known."""

    objective: Likelihood
    known: Point

    def evaluate(self, parameters: Array, detail: Detail = None) -> Point:
        return (
            self.known if parameters is self.known.parameters else self.objective.evaluate(parameters, detail)
        )


def can_afford_exact(problem: Problem, epochs: int) -> bool:
    size, n_scores = problem.engine.width * problem.loss.n_scores, problem.loss.n_scores
    return (problem.engine.n_stored * n_scores + size**2) * size < _CHEAP_HESSIAN or 5 * size <= epochs


def _splits_classes(problem: Problem, coef: Array) -> bool:
    return measure_quality(problem.engine, problem.loss, [coef]).figures.get("accuracy") == 1


def find_optimum(problem: Problem, ridge: Array | None, coef: Array, epochs: int) -> Optimum:
    """`ridge` holds the penalty on each raw column."""
    scaling, waste = problem.moments.scaling(problem.intercept), 0.0
    baseline = problem.null_loss / problem.moments.total_weight
    # What all classes share, and what a constant column adds, changes no fit, but is penalized.
    unshared = centred(coef)
    if ridge is not None:
        idle = coef.copy()
        idle[:, scaling.kept] -= unshared[:, scaling.kept]
        waste, ridge = 0.5 * float(np.vdot(ridge * idle, idle)), ridge[scaling.kept] / scaling.scale**2
    if not scaling.size:
        return Optimum(waste, baseline)
    objective = problem.likelihood(scaling, ridge, sample_for(problem, scaling))
    exact = can_afford_exact(problem, epochs) and has_room_for_hessian(objective)
    parameters = unshared[:, scaling.kept] * scaling.scale
    if problem.intercept:
        parameters[:, 0] = unshared @ problem.moments.mean
    here = objective.evaluate(parameters, "exact" if exact else "estimate")
    assert here.curvature is not None
    with np.errstate(all="ignore"):
        # What a Newton step promises, which near the optimum is the gap without its rounding error.
        promised = 0.5 * float(np.vdot(here.gradient, here.curvature.solve(here.gradient)))
    found: list[Separation] = []

    def is_separated(parameters: Array) -> bool:
        if problem.loss.classifies and ridge is None:
            found.extend(filter(None, [problem.separation(objective, parameters)]))
        return bool(found)

    # Far uphill, the best constant is the better start.
    start = parameters if here.value <= baseline else problem.start(scaling)
    if exact:
        # Redundant columns would keep the steps from ever shrinking, so they are few.
        plan = Plan(step_tolerance=1e-6 * baseline**0.5, most_steps=3 if problem.loss.is_quadratic else 20)
        solution = minimize(_Remembering(objective, here), start, plan, is_separated)
    else:
        # Two digits of the gap will do.
        tolerance = 0.05 * min(promised / max(here.value, 1e-300), 0.2)
        plan = Plan(None, gap_tolerance=max(tolerance, 1e-14), most_steps=min(4 + epochs // 10, 30))
        if promised < 2e-3 * min(here.value, baseline) and objective.sample is not None:
            plan = Plan(None, gap_tolerance=np.inf)
        solution = minimize(_Remembering(objective, here), start, plan)
        # Among many terms the search is cheap only where the fit itself already splits the classes.
        if solution.point.value < 0.05 * baseline and (
            coef.size <= 100 or _splits_classes(problem, scaling.to_user(solution.parameters))
        ):
            is_separated(solution.parameters)
    end = solution.point
    rest = 0.5 * float(np.vdot(end.gradient, end.parameters - solution.parameters))
    least = max(end.value - rest, 0.0)
    gap = here.value - least
    if gap < 1e-9 * baseline and not found:
        gap = min(promised, 1e-9 * baseline)
    shrinkage = 0.0 if ridge is None else 0.5 * float(np.vdot(ridge * end.parameters, end.parameters))
    # Redundant columns keep the solver from calling its answer unique, but the cost is as low as it gets.
    reached = solution.converged or float(np.abs(end.gradient).max()) ** 2 < 1e-16 * baseline
    return Optimum(max(gap, 0.0) + waste, least - shrinkage, reached, found[0] if found else None)
