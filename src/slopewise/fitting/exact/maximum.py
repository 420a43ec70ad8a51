"""The maximum-likelihood fit: which columns can have a coefficient, and which solver finds them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slopewise.design.basis import Basis, Scaling
from slopewise.engines.base import Engine
from slopewise.errors import InputError
from slopewise.findings import Finding, listing
from slopewise.fitting.exact.fallbacks import (
    MOST_FIRTH_TERMS,
    maximize_or_fall_back,
    ridge_if_plainly_separated,
    weak_ridge,
)
from slopewise.fitting.exact.firth import fit_firth
from slopewise.fitting.exact.left_out import explain
from slopewise.fitting.problem import TOO_SMALL, Estimate, Problem
from slopewise.fitting.smooth import sample_for
from slopewise.losses import Squared
from slopewise.objectives.absorbed import Absorbed
from slopewise.objectives.curvature import Curvature, Full, Hessian
from slopewise.objectives.likelihood import MOST_MATRIX_TERMS, Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.least_squares import least_squares
from slopewise.stats import collinearity
from slopewise.stats.collinearity import Dependence
from slopewise.stats.levels import without_redundant
from slopewise.stats.sampling import quarter_of


def fit_exact(problem: Problem, firth: bool) -> Estimate:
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
        estimate = weak_ridge(problem, "too_many_columns", [], reason)
    elif not firth and (ridge := ridge_if_plainly_separated(problem, scaling)) is not None:
        estimate = ridge
    elif not firth and (absorbing := _fit_absorbing(problem, scaling)) is not None:
        estimate = absorbing
    elif problem.loss.is_quadratic and scaling.width <= MOST_MATRIX_TERMS:
        estimate = _fit_linear(problem, scaling)
    else:
        estimate = _fit_iteratively(problem, scaling, firth)
    if constant:
        names = np.array(problem.term_names(), dtype=object)[constant].tolist()
        verb = "is" if len(names) == 1 else "are"
        sizes = problem.moments.size[constant]
        or_tiny = " or too near 0 to square" * bool(np.any((sizes > 0) & (sizes < TOO_SMALL)))
        message = f"{listing(names)} {verb} the same in every row used{or_tiny}, and so {verb} left out."
        estimate.findings.append(Finding("constant", names, message))
        estimate.left_out = sorted(estimate.left_out + constant)
    return estimate


def _fit_absorbing(problem: Problem, scaling: Scaling) -> Estimate | None:
    """None unless one category has many levels, and no column is only nearly redundant."""
    engine, moments, rounding = problem.engine, problem.moments, problem.rounding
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
        return _leaving_out(problem, dependences, maximize_or_fall_back(problem, objective, None))
    if dependences:
        point = objective.evaluate(problem.start(gram.scaling))
    return _leaving_out(problem, dependences, _least_squares(objective, point, gram))


def _independent(
    problem: Problem, scaling: Scaling, gram: Full
) -> tuple[Basis, Full | None, list[Dependence]]:
    return collinearity.independent_basis(problem.engine, scaling, gram, problem.moments, problem.rounding)


def _leaving_out(problem: Problem, dependences: list[Dependence], estimate: Estimate) -> Estimate:
    """With the redundant columns named. A penalized fallback has kept them."""
    if dependences and estimate.penalty is None:
        estimate.combinations = {dependence.column: dependence.combination for dependence in dependences}
        estimate.left_out = list(estimate.combinations)
        estimate.findings += explain(dependences, problem.term_names(), problem.categories)
    return estimate


def _least_squares(objective: Likelihood, start: Point, gram: Curvature | None) -> Estimate:
    assert isinstance(gram, Hessian)
    coef = least_squares(objective, replace(start, curvature=gram))
    return Estimate(coef, "mle", likelihood=objective, hessian=gram)


def _fit_linear(problem: Problem, scaling: Scaling) -> Estimate:
    objective = problem.likelihood(scaling)
    if (sums := problem.known_products(scaling)) is None:
        point = objective.evaluate(problem.start(scaling), "exact")
    else:
        known = Quadratic.from_sums(scaling, problem.start(scaling), sums)
        point = Point(known.centre, known.value, known.gradient, Full(known.matrix, exact=True))
    assert isinstance(point.curvature, Full)
    basis, gram, dependences = _independent(problem, scaling, point.curvature)
    if basis is not scaling:
        objective = problem.likelihood(basis)
        point = objective.evaluate(problem.start(basis), None if gram else "exact")
    return _leaving_out(problem, dependences, _least_squares(objective, point, point.curvature or gram))


def _fit_iteratively(problem: Problem, scaling: Scaling, firth: bool) -> Estimate:
    sample = sample_for(problem, scaling)
    basis: Basis = scaling
    dependences: list[Dependence] = []
    gram = None
    if scaling.width <= MOST_MATRIX_TERMS and (gram := _clearing_gram(problem, scaling, sample)) is None:
        whole = _gram(problem.engine, scaling, problem.moments.total_weight)
        basis, gram, dependences = _independent(problem, scaling, whole)
    objective = problem.likelihood(basis, sample=sample)
    if firth and basis.size > MOST_FIRTH_TERMS:
        raise InputError(f"Firth's estimate takes up to {MOST_FIRTH_TERMS:,} terms; use --alpha instead.")
    estimate = fit_firth(problem, objective) if firth else maximize_or_fall_back(problem, objective, gram)
    return _leaving_out(problem, dependences, estimate)


def _gram(engine: Engine, scaling: Scaling, total_weight: float) -> Full:
    return Full(collinearity.scaled_gram(engine, scaling, total_weight), exact=True, threads=engine.threads)


def _clearing_gram(problem: Problem, scaling: Scaling, sample: Engine | None) -> Full | None:
    """That of some of the rows, if their columns are independent, since then so are those of all rows."""
    moments, some, share = problem.moments, sample, 1.0
    if some is None and problem.engine.n_rows > 100 * scaling.size:
        some, share = quarter_of(problem.engine), 0.25
    if some is None:
        return None
    gram = _gram(some, scaling, share * moments.total_weight)
    return gram if collinearity.is_well_conditioned(gram, scaling, moments, problem.rounding) else None
