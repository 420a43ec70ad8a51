"""The maximum-likelihood fit, and what takes its place when none exists."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from slopewise.design.basis import Basis, Scaling
from slopewise.engines.base import Engine
from slopewise.errors import InputError
from slopewise.findings import Finding, listing
from slopewise.fitting.far_rows import is_blurred, solve_despite_far_rows
from slopewise.fitting.firth import fit_firth
from slopewise.fitting.left_out import explain
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.ridge import fit_ridge
from slopewise.fitting.smooth import has_room_for_hessian, sample_for, solve, unfinished
from slopewise.linalg import Array
from slopewise.losses import Squared
from slopewise.model.record import Penalty
from slopewise.objectives.absorbed import Absorbed
from slopewise.objectives.curvature import Curvature, Full, Hessian
from slopewise.objectives.likelihood import MOST_MATRIX_TERMS, Likelihood, Point
from slopewise.solvers.least_squares import least_squares
from slopewise.stats import collinearity
from slopewise.stats.collinearity import Dependence
from slopewise.stats.levels import without_redundant
from slopewise.stats.sampling import quarter_of
from slopewise.stats.separation import Separation, find_separation, separation_by_one_column

# Firth's estimate takes two X'WX and every row's leverage at each step.
_MOST_FIRTH_TERMS = 1000
_MOST_FIRTH_WORK = 5e10
# The weak ridge has alpha = this / rows: a prior with an SD of about 3 on each scaled coefficient.
_WEAK_RIDGE = 0.1


def fit_exact(problem: Problem, firth: bool = False) -> Estimate:
    scaling = problem.scaling()
    constant = (
        np.setdiff1d(np.arange(1, scaling.width), scaling.kept).tolist()
        if (scaling.size + (not problem.intercept) < scaling.width)
        else []
    )
    # With a handful of rows and one term too many, naming the redundant column says more.
    if scaling.size > problem.engine.n_rows + (problem.engine.n_rows < 5):
        if firth:
            raise InputError("Firth's estimate needs more rows than terms; use --alpha cv instead.")
        reason = (
            f"There are more terms ({scaling.size:,}) than rows ({problem.engine.n_rows:,}), so no single "
            "answer exists"
        )
        estimate = _weak_ridge(problem, "too_many_columns", [], reason)
    elif not firth and (absorbing := _fit_absorbing(problem, scaling)) is not None:
        estimate = absorbing
    elif problem.loss.is_quadratic and scaling.width <= MOST_MATRIX_TERMS:
        estimate = _fit_linear(problem, scaling)
    else:
        estimate = _fit_iteratively(problem, scaling, firth)
    if constant:
        names = np.array(problem.term_names(), dtype=object)[constant].tolist()
        verb = "is" if len(names) == 1 else "are"
        message = f"{listing(names)} {verb} the same in every row used, and so {verb} left out."
        estimate.findings.append(Finding("constant", names, message))
        estimate.left_out = sorted(estimate.left_out + constant)
    return estimate


def _fit_absorbing(problem: Problem, scaling: Scaling) -> Estimate | None:
    """None unless one category has many levels, and no column is only nearly redundant."""
    engine, moments, rounding = problem.engine, problem.moments, np.asarray(problem.rounding)
    if problem.loss.n_scores > 1 or (columns := problem.levels_to_absorb()) is None:
        return None
    # Folding the centre of such a column as a year would cost the digits that its square needs.
    scaling = scaling.shifting(moments.can_shift) if scaling.folding.max() > 100 else scaling
    objective = problem.likelihood(scaling.absorbing(columns))
    # The Hessian of squared errors is the mean of x x'.
    point = replace(objective, loss=Squared()).evaluate(problem.start(scaling), "exact")
    assert isinstance(point.curvature, Absorbed)
    if (found := without_redundant(engine, point.curvature, moments, rounding)) is None:
        return None
    gram, dependences = found
    objective = problem.likelihood(gram.scaling)
    if not problem.loss.is_quadratic:
        return _leaving_out(problem, dependences, _fit_or_fall_back(problem, objective, None))
    if dependences:
        point = objective.evaluate(problem.start(gram.scaling))
    return _leaving_out(problem, dependences, _least_squares(objective, point, gram))


def _independent(
    problem: Problem, scaling: Scaling, gram: Full
) -> tuple[Basis, Full | None, list[Dependence]]:
    rounding = np.asarray(problem.rounding)
    return collinearity.independent_basis(problem.engine, scaling, gram, problem.moments, rounding)


def _leaving_out(problem: Problem, dependences: list[Dependence], estimate: Estimate) -> Estimate:
    """With the redundant columns named. A penalized fallback has kept them."""
    if dependences and estimate.penalty is None:
        estimate.left_out = [dependence.column for dependence in dependences]
        estimate.findings += explain(dependences, problem.term_names(), problem.categories)
    return estimate


def _least_squares(objective: Likelihood, start: Point, gram: Curvature | None) -> Estimate:
    assert isinstance(gram, Hessian)
    coef = least_squares(objective, replace(start, curvature=gram))
    return Estimate(coef, "mle", likelihood=objective, hessian=gram)


def _fit_linear(problem: Problem, scaling: Scaling) -> Estimate:
    objective = problem.likelihood(scaling)
    point = objective.evaluate(problem.start(scaling), "exact")
    assert isinstance(point.curvature, Full)
    basis, gram, dependences = _independent(problem, scaling, point.curvature)
    if basis is not scaling:
        objective = problem.likelihood(basis)
        point = objective.evaluate(problem.start(basis), None if gram else "exact")
    return _leaving_out(problem, dependences, _least_squares(objective, point, point.curvature or gram))


def _fit_iteratively(problem: Problem, scaling: Scaling, firth: bool) -> Estimate:
    # Softmax falls back to a ridge on every column, so looking for redundant ones would be wasted.
    if problem.loss.n_scores > 1 and (found := _separation_at_a_glance(problem, problem.likelihood(scaling))):
        return _fit_separated(problem, problem.likelihood(scaling), found[0])
    sample = sample_for(problem, scaling)
    basis: Basis = scaling
    dependences: list[Dependence] = []
    gram = None
    if scaling.width <= MOST_MATRIX_TERMS and (gram := _clearing_gram(problem, scaling, sample)) is None:
        whole = collinearity.scaled_gram(problem.engine, scaling, problem.moments.total_weight)
        basis, gram, dependences = _independent(problem, scaling, whole)
    objective = problem.likelihood(basis, sample=sample)
    if firth and basis.size > _MOST_FIRTH_TERMS:
        raise InputError(f"Firth's estimate takes up to {_MOST_FIRTH_TERMS:,} terms; use --alpha instead.")
    estimate = fit_firth(problem, objective) if firth else _fit_or_fall_back(problem, objective, gram)
    return _leaving_out(problem, dependences, estimate)


def _clearing_gram(problem: Problem, scaling: Scaling, sample: Engine | None) -> Full | None:
    """That of some of the rows, if their columns are independent, since then so are those of all rows."""
    moments, some, share = problem.moments, sample, 1.0
    if some is None and problem.engine.n_rows > 100 * scaling.size:
        some, share = quarter_of(problem.engine), 0.25
    if some is None:
        return None
    gram = collinearity.scaled_gram(some, scaling, share * moments.total_weight)
    return (
        gram
        if collinearity.is_well_conditioned(gram, scaling, moments, np.asarray(problem.rounding))
        else None
    )


def _separation_at_a_glance(problem: Problem, objective: Likelihood) -> list[Separation]:
    """Levels that lack a class are the usual cause, and a large model does well to look first."""
    is_large = objective.basis.size * problem.loss.n_scores > 300 or not has_room_for_hessian(objective)
    if not (problem.loss.classifies and is_large):
        return []
    return list(filter(None, [separation_by_one_column(objective, problem.term_names(), problem.categories)]))


def _fit_or_fall_back(problem: Problem, objective: Likelihood, gram: Full | None) -> Estimate:
    found = _separation_at_a_glance(problem, objective) if problem.loss.n_scores == 1 else []

    def is_separated(parameters: Array) -> bool:
        names = problem.term_names()
        found.extend(filter(None, [find_separation(objective, parameters, names, problem.categories)]))
        return bool(found)

    is_classifier, has_hessian = problem.loss.classifies, has_room_for_hessian(objective)
    # A far row makes a fit drift too, and is ruled out first, since that costs far less.
    despite_far_rows = cache(
        lambda: (
            solve_despite_far_rows(problem, objective.basis.scaling)
            if is_classifier and has_hessian
            else None
        )
    )

    def should_stop(parameters: Array) -> bool:
        return bool(despite_far_rows()) or is_separated(parameters)

    if not found:
        solution = solve(problem, objective, gram, should_stop if is_classifier else None)
        if not found and is_blurred(solution) and (second := despite_far_rows()):
            objective, solution = second
        # Among so many terms, it is the fit's end that shows a separation.
        is_unsettled = solution.status != "converged" and objective.basis.size > _MOST_FIRTH_TERMS
        if not found and is_classifier and (is_unsettled or not has_hessian):
            is_separated(solution.parameters)
    if found:
        return _fit_separated(problem, objective, found[0])
    curvature = solution.point.curvature
    estimate = Estimate(objective.basis.to_user(solution.parameters), "mle", steps=solution.steps)
    estimate.converged, estimate.findings = solution.status == "converged", unfinished(solution)
    if not estimate.converged and is_classifier:
        reason = (
            "The coefficients keep growing, as they do when classes are separated, so no maximum was found"
        )
        return _weak_ridge(problem, "separation", [], reason)
    estimate.likelihood = objective
    if isinstance(curvature, Hessian) and curvature.exact:
        estimate.hessian = curvature
    elif not has_hessian:
        message = (
            f"With more than {MOST_MATRIX_TERMS:,} coefficients there are no standard errors, and redundant "
            "columns are not named, unless most are the levels of one category and no column nearly repeats "
            "others; --alpha cv would likely predict better."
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
    in_reach = size <= _MOST_FIRTH_TERMS and engine.n_stored * size <= _MOST_FIRTH_WORK
    if problem.loss.name == "logistic" and in_reach and (estimate := fit_firth(problem, objective)).converged:
        message = (
            f"{reason}; this is Firth's finite estimate, and Wald tests of these terms mislead, "
            "so go by p_lr and its interval where they are shown."
        )
        estimate.findings.insert(0, Finding("separation", terms, message))
        return estimate
    return _weak_ridge(problem, "separation", terms, reason)


def _weak_ridge(problem: Problem, kind: str, terms: list[str], reason: str) -> Estimate:
    alpha = _WEAK_RIDGE / problem.n_observations
    estimate = fit_ridge(problem, Penalty(alpha))
    message = (
        f"{reason}; this fit uses a weak ridge (alpha = {alpha:.3g}) and has no p-values, "
        "and --alpha cv would choose the penalty that predicts best."
    )
    estimate.findings.insert(0, Finding(kind, terms, message))
    return estimate
