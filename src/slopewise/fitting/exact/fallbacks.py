"""The search for a maximum of the likelihood, and what takes its place when none exists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.engines.memory import MemoryEngine
from slopewise.findings import Finding, listing
from slopewise.fitting.exact.firth import fit_firth
from slopewise.fitting.far_rows import solve_despite_far_rows, stretched_terms
from slopewise.fitting.penalized.ridge import fit_ridge
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.shortfalls import no_errors, unfinished
from slopewise.fitting.smooth import has_room_for_hessian, solve
from slopewise.linalg import Array
from slopewise.model.record import Penalty
from slopewise.objectives.curvature import Full, Hessian
from slopewise.objectives.likelihood import MOST_MATRIX_TERMS, Likelihood
from slopewise.options import DEFAULT_FOLDS
from slopewise.solvers.newton import Solution
from slopewise.stats.separation import (
    Separation,
    lowest_as_a_class,
    separation_by_one_column,
)

# Firth's estimate takes two X'WX and every row's leverage at each step.
MOST_FIRTH_TERMS = 1000
_MOST_FIRTH_WORK = 5e10
# The weak ridge has alpha = this / rows: a prior with an SD of about 3 on each scaled coefficient.
_WEAK_RIDGE = 0.1


def ridge_if_plainly_separated(problem: Problem, scaling: Scaling) -> Estimate | None:
    """A ridge keeps every column, so where it is the fallback, looking for redundant ones would be wasted."""
    if not (problem.loss.classifies and _is_beyond_firth(problem)):
        return None
    objective = problem.likelihood(scaling)
    separation = _separation_at_a_glance(problem, objective)
    return None if separation is None else _fit_separated(problem, objective, separation)


def maximize_or_fall_back(problem: Problem, objective: Likelihood, gram: Full | None) -> Estimate:
    """`ridge_if_plainly_separated` comes first."""
    if not problem.loss.classifies:
        return _fit_amounts(problem, objective, gram)
    if not _is_beyond_firth(problem) and (separation := _separation_at_a_glance(problem, objective)):
        return _fit_separated(problem, objective, separation)
    drift = _Drift(problem, objective)
    solution = solve(problem, objective, gram, drift.is_explained)
    if drift.separation is None and solution.is_blurred() and drift.despite_far_rows:
        return _estimate_beside_far_rows(problem, *drift.despite_far_rows)
    # Among so many terms, it is the fit's end that shows a separation.
    is_unsettled = not solution.converged and objective.basis.size > MOST_FIRTH_TERMS
    if drift.separation is None and (is_unsettled or not has_room_for_hessian(objective)):
        drift.is_explained(solution.parameters)
    if drift.separation is not None:
        return _fit_separated(problem, objective, drift.separation)
    if solution.converged:
        return _estimate(objective, solution)
    reason = "The coefficients keep growing, as they do when classes are separated, so no maximum was found"
    return weak_ridge(problem, "separation", [], reason)


def _fit_amounts(problem: Problem, objective: Likelihood, gram: Full | None) -> Estimate:
    solution, lowest = solve(problem, objective, gram), problem.loss.lowest
    if solution.converged or np.isinf(lowest):
        return _estimate(objective, solution)
    separation = problem.separation(lowest_as_a_class(objective), solution.parameters)
    if separation is None:
        return _estimate(objective, solution)
    reason = (
        f"Rows whose target is {lowest:g} are set apart by {listing(separation.terms)}, "
        "so no maximum-likelihood estimate exists"
    )
    return weak_ridge(problem, "separation", separation.terms, reason)


@dataclass
class _Drift:
    """Why a fit of classes does not settle. A far row is ruled out first, since that costs far less."""

    problem: Problem
    objective: Likelihood
    separation: Separation | None = None

    @cached_property
    def despite_far_rows(self) -> tuple[Likelihood, Solution] | None:
        if not has_room_for_hessian(self.objective):
            return None
        return solve_despite_far_rows(self.problem, self.objective.basis.scaling)

    def is_explained(self, parameters: Array) -> bool:
        if self.despite_far_rows is not None:
            return self.despite_far_rows[1].converged
        self.separation = self.problem.separation(self.objective, parameters)
        return self.separation is not None


def _is_beyond_firth(problem: Problem) -> bool:
    """Whichever columns prove to be redundant."""
    most_levels = max((len(category.columns) for category in problem.categories.values()), default=0)
    return problem.loss.name != "logistic" or most_levels > MOST_FIRTH_TERMS


def _separation_at_a_glance(problem: Problem, objective: Likelihood) -> Separation | None:
    """Levels that lack a class are the usual cause, and a large model does well to look first."""
    if objective.basis.size * problem.loss.n_scores <= 300 and has_room_for_hessian(objective):
        return None
    return separation_by_one_column(objective, problem.term_names(), problem.categories)


def _estimate_beside_far_rows(problem: Problem, objective: Likelihood, solution: Solution) -> Estimate:
    estimate = _estimate(objective, solution, stretched_terms(problem, objective.basis.scaling))
    if estimate.converged and estimate.hessian is None:
        estimate.findings.append(no_errors())
    return estimate


def _estimate(objective: Likelihood, solution: Solution, far: Sequence[str] = ()) -> Estimate:
    coef, curvature = objective.basis.to_user(solution.parameters), solution.point.curvature
    findings = unfinished(solution, far)
    estimate = Estimate(coef, "mle", solution.converged, solution.steps, findings, likelihood=objective)
    if isinstance(curvature, Hessian) and curvature.exact:
        estimate.hessian, estimate.parameters = curvature, solution.parameters
    elif not has_room_for_hessian(objective):
        estimate.is_rank_known = objective.engine.width <= MOST_MATRIX_TERMS
        unknown = " or AIC, and redundant columns are not named" * (not estimate.is_rank_known)
        message = (
            f"With more than {MOST_MATRIX_TERMS:,} coefficients there are no standard errors{unknown}, "
            "unless most are the levels of one category and no column nearly repeats others; --alpha cv "
            "would likely predict better."
        )
        estimate.findings.append(Finding("too_many_columns", [], message))
    return estimate


def _fit_separated(problem: Problem, objective: Likelihood, separation: Separation) -> Estimate:
    terms, leaks, engine = separation.terms, separation.leaks, problem.engine
    if leaks:
        reason = (
            f"{listing(leaks)} {'alone predicts' if len(leaks) == 1 else 'each predict'} the target "
            "perfectly, which may be a leak (drop any column that is not known before the outcome), and "
        )
    else:
        verb = "separates" if len(terms) == 1 else "together separate" if separation.jointly else "separate"
        reason = f"{listing(terms)} {verb} the classes in some or all rows, so "
    reason += "no maximum-likelihood estimate exists"
    size = objective.basis.size
    in_reach = size <= MOST_FIRTH_TERMS and engine.n_stored * size <= _MOST_FIRTH_WORK
    if problem.loss.name == "logistic" and in_reach and (estimate := fit_firth(problem, objective)).converged:
        message = (
            f"{reason}; this is Firth's finite estimate, and Wald tests of these terms mislead, "
            "so go by p_lr and its interval where they are shown."
        )
        estimate.findings.insert(0, Finding("separation", terms, message))
        return estimate
    return weak_ridge(problem, "separation", terms, reason)


def _has_folds(problem: Problem) -> bool:
    """Whether the rows are in memory, and enough of each class for cross-validation."""
    shares = problem.moments.target_mean
    rarest = min(shares.min(), 1 - shares.max()) if problem.loss.classifies else 1.0
    return (
        isinstance(problem.engine, MemoryEngine) and round(rarest * problem.n_observations) >= DEFAULT_FOLDS
    )


def weak_ridge(problem: Problem, kind: str, terms: list[str], reason: str) -> Estimate:
    alpha = _WEAK_RIDGE / problem.n_observations
    estimate = fit_ridge(problem, Penalty(alpha))
    message = f"{reason}; this fit uses a weak ridge (alpha = {alpha:.3g}) and has no p-values, and --alpha "
    message += "cv would choose the penalty that predicts best." if _has_folds(problem) else "sets another."
    estimate.findings.insert(0, Finding(kind, terms, message))
    return estimate
