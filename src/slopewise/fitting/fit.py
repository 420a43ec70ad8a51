"""The whole of a fit: options, rows, design, solver, record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise.design.recipe import Recipe
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import InputError
from slopewise.findings import Finding, counted
from slopewise.fitting.exact import fit_exact
from slopewise.fitting.inference import Assessment
from slopewise.fitting.inputs import gather_inputs
from slopewise.fitting.preparing import Labelled, label_rows, learn_recipe, pose_problem
from slopewise.fitting.problem import Estimate, Problem
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.model.selection import Selection
from slopewise.options import Options
from slopewise.stats.metrics import measure_quality

if TYPE_CHECKING:
    from slopewise.fitting.folds import Refill


@dataclass(frozen=True)
class Fit:
    """A record beside the rows that it came from, which reports and marginal effects draw on."""

    record: Record
    training: Labelled
    testing: Labelled | None

    def rows(self) -> dict[str, NewRows]:
        """The "training" rows and any "held out" ones: the whole table, with all others weighing zero."""
        inputs, parts = self.training.inputs, {}
        for name, part in ("training", self.training), ("held out", self.testing):
            if part is not None:
                weights = np.zeros(inputs.table.n_rows)
                weights[slice(None) if part.rows is None else part.rows] = (
                    1 if part.weights is None else part.weights
                )
                given = {"weights": weights, "offset": None if inputs.offsets is None else inputs.offsets.T}
                parts[name] = replace(NewRows.open(self.record, inputs.table, given), known=inputs.target)
        return parts


def fit_table(data: Any, y: Any, options: Options) -> Fit:
    inputs = gather_inputs(data, y, options)
    training, testing = label_rows(inputs, options), None
    if options.test_size is not None:
        training, testing = training.split(options.test_size, options.seed)
    recipe, recipe_findings = learn_recipe(training, options)
    problem = pose_problem(training, recipe, options)
    with single_threaded_blas():
        refill = refill_for(training, recipe, options)
        estimate, selection = estimate_and_validate(problem, options, strata_names(training), refill)
        if estimate.method == "mle" and problem.loss.n_scores > 1:
            estimate.coef = estimate.coef - estimate.coef[training.target.base]
        layers = [*estimate.hidden, estimate.coef]
        quality = measure_quality(problem.engine, problem.loss, layers, centred=problem.intercept)
        assessment = Assessment(
            problem,
            estimate,
            recipe,
            training.target,
            quality,
            training.counts,
            training.is_likelihood(options),
            options.robust,
        )
        findings = estimate.findings + assessment.findings() + training.findings + recipe_findings
        held_out = None
        if testing is not None:
            if (block := testing.scorable(recipe)) is not None:
                engine = MemoryEngine(block, options.threads)
                held_out = measure_quality(engine, problem.loss, layers, centred=problem.intercept)
            if unscored := len(testing.y) - (held_out.n_rows if held_out else 0):
                message = f"{counted(unscored, 'held-out row')} had a level that no training row has, "
                findings.append(Finding("rows_unscored", [], message + "and could not be scored."))
        record = Record(
            model=training.model,
            method=estimate.method,
            target=training.target,
            recipe=recipe,
            intercept=problem.intercept,
            coef=estimate.coef,
            hidden=estimate.hidden,
            left_out=estimate.left_out,
            penalty=estimate.penalty,
            descent=estimate.descent,
            selection=selection,
            converged=estimate.converged,
            steps=estimate.steps,
            n_rows=inputs.table.n_rows,
            n_used=len(training.y),
            rows_digest=training.digest(),
            term_mean=problem.moments.mean,
            term_spread=problem.moments.spread,
            figures=assessment.figures(),
            inference=assessment.inference(),
            training=quality,
            held_out=held_out,
            findings=findings,
            reading=inputs.table.note,
        )
    return Fit(record, training, testing)


def estimate_and_validate(
    problem: Problem, options: Options, classes: Sequence[str], refill: Refill | None = None
) -> tuple[Estimate, Selection | None]:
    """The fit, cross-validated if the options ask for it. The estimators enter here."""
    if options.alpha and (options.firth or options.robust):
        raise InputError("A penalized fit takes neither firth nor robust; leave out alpha to use them.")
    if options.l1_ratio and not options.alpha:
        raise InputError("l1_ratio does nothing without a penalty; give alpha a number, or cv to choose it.")
    if options.alpha != "cv" and not options.folds:
        return estimate_coefficients(problem, options), None
    if options.alpha == "cv" and options.descends:
        raise InputError("alpha cv needs the exact solver; for descent or a network, give alpha and --folds.")
    from slopewise.fitting.folds import Folds
    from slopewise.fitting.validation import choose_alpha, validate

    folds = Folds.deal(problem, options, classes, refill)
    if options.alpha == "cv":
        return choose_alpha(folds, options, classes)
    estimate = estimate_coefficients(problem, options)
    selection, findings = validate(folds, options, estimate_coefficients)
    estimate.findings += findings if estimate.method in ("mle", "descent") or options.alpha else []
    return estimate, selection


def strata_names(training: Labelled) -> list[str]:
    return [] if training.target.proportions else training.target.class_names()


def refill_for(training: Labelled, recipe: Recipe, options: Options) -> Refill | None:
    if not (recipe.fill and training.inputs.missing):
        return None
    from slopewise.fitting.folds import refilled

    return partial(refilled, training, recipe, options)


def estimate_coefficients(problem: Problem, options: Options) -> Estimate:
    """Choose the solver."""
    if options.firth and problem.loss.name != "logistic":
        raise InputError(f"Firth's estimate is for logistic models, and this one is {problem.loss.name}.")
    if options.descends:
        from slopewise.fitting.descent import fit_by_descent

        return fit_by_descent(problem, options)
    if options.alpha:
        from slopewise.fitting.penalized import fit_penalized

        return fit_penalized(problem, options)
    return fit_exact(problem, options.firth)
