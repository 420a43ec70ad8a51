"""The whole of a fit: options, rows, design, solver, record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.choosing import possible_category
from slopewise.design.recipe import Recipe
from slopewise.design.target import Target
from slopewise.engines.opening import open_pieces
from slopewise.engines.threads import fitting_arithmetic
from slopewise.engines.views import View
from slopewise.errors import InputError
from slopewise.findings import Finding, counted
from slopewise.fitting.exact.maximum import fit_exact
from slopewise.fitting.inference import Assessment
from slopewise.fitting.preparing.inputs import gather_inputs
from slopewise.fitting.preparing.labelled import Labelled, Prepared, label_rows, prepare
from slopewise.fitting.preparing.splitting import held_out_counts
from slopewise.fitting.problem import Estimate, Problem
from slopewise.model.aliases import undetermined_rows
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.model.selection import Selection
from slopewise.options import Options
from slopewise.stats.metrics import measure_quality
from slopewise.stats.moments import Moments, measure
from slopewise.table.parts.shards import join_shards


@dataclass(frozen=True)
class Fit:
    """A record beside the rows that it came from, which reports and marginal effects draw on."""

    record: Record
    # None for a table that was too large to keep.
    training: Labelled | None = None
    testing: Labelled | None = None
    fingerprint: list[bytes] | None = None

    def has_changed_rows(self) -> bool:
        return self.training is not None and self.training.inputs.fingerprint() != self.fingerprint

    def rows(self) -> dict[str, NewRows]:
        """The "training" rows and any "held out" ones: the whole table, with all others weighing zero."""
        parts = {}
        for name, part in ("training", self.training), ("held out", self.testing):
            if part is not None:
                inputs = part.inputs
                weights = np.zeros(inputs.table.n_rows)
                weights[slice(None) if part.rows is None else part.rows] = (
                    1 if part.weights is None else part.weights
                )
                given = {"weights": weights, "offset": None if inputs.offsets is None else inputs.offsets.T}
                parts[name] = replace(NewRows.open(self.record, inputs.table, given), known=inputs.target)
        return parts


def fit_table(data: Any, y: Any, options: Options) -> Fit:
    if options.device not in ("cpu", "auto"):
        from slopewise.fitting.on_device import device_for

        # An absent GPU is reported before a large file is read.
        device_for(options)
    with open_pieces(data, y, options) as pieces:
        if pieces is not None:
            from slopewise.fitting.preparing.parts import read_parts
            from slopewise.fitting.preparing.streaming import prepare_parts

            parts, whole, roles, y_name = read_parts(pieces, options)
            if (shards := parts.at_hand()) is None:
                return Fit(fit_prepared(prepare_parts(parts, whole, roles, y_name, options), options))
            data = join_shards([part.shard for part in shards], whole.outline)
    training, testing = label_rows(gather_inputs(data, y, options), options), None
    if options.test_size is not None:
        training, testing = training.split(
            held_out_counts(options.test_size, training.class_sizes()), options.seed
        )
    record = fit_prepared(prepare(training, testing, options), options, training)
    return Fit(record, training, testing, training.inputs.fingerprint())


def fit_prepared(prepared: Prepared, options: Options, training: Labelled | None = None) -> Record:
    problem, target = prepared.problem, prepared.target
    table = None if training is None else (training, prepared.recipe)
    if options.device != "cpu":
        from slopewise.fitting.on_device import on_device

        problem = on_device(problem, options)
    with fitting_arithmetic():
        estimate, selection = estimate_and_validate(problem, options, strata_names(target), table)
        if estimate.method == "mle" and problem.loss.n_scores > 1:
            estimate.coef = estimate.coef - estimate.coef[target.base]
        layers = [*estimate.hidden, estimate.coef]
        quality_on = partial(measure_quality, loss=problem.loss, layers=layers, centred=problem.intercept)
        quality = quality_on(problem.engine)
        held_out = None if prepared.held_out is None else quality_on(prepared.held_out)
        assessment = Assessment(problem, estimate, prepared, quality, options.robust, selection)
        moments = problem.moments if options.class_weight is None else _moments_as_given(problem)
        record = Record(
            model=prepared.model,
            method=estimate.method,
            target=target,
            recipe=prepared.recipe,
            intercept=problem.intercept,
            coef=estimate.coef,
            hidden=estimate.hidden,
            left_out=estimate.left_out,
            aliases=assessment.aliases,
            penalty=estimate.penalty,
            descent=estimate.descent,
            selection=selection,
            converged=estimate.converged,
            steps=estimate.steps,
            n_rows=prepared.n_rows,
            n_used=problem.engine.n_rows,
            rows_digest=prepared.digest,
            term_mean=moments.mean,
            term_spread=moments.spread,
            figures=assessment.figures(),
            inference=assessment.inference(),
            training=quality,
            held_out=held_out,
            findings=estimate.findings + assessment.findings() + prepared.findings,
            reading=prepared.reading,
        )
        record.findings.extend(_later_findings(record, prepared, options))
        return record


def _later_findings(record: Record, prepared: Prepared, options: Options) -> Iterator[Finding]:
    """Those about the table that depend on how the fit came out."""
    names = record.recipe.term_names() if record.left_out else []
    left_out = {names[place] for place in record.left_out}
    yield from possible_category([name for name in prepared.possible_codes if name not in left_out])
    if unscored := prepared.n_held - (record.held_out.n_rows if record.held_out else 0):
        message = f"{counted(unscored, 'held-out row')} had a level that no training row has, "
        yield Finding("rows_unscored", [], message + "and could not be scored.")
    if prepared.held_out is not None:
        yield from undetermined_rows(record, prepared.held_out, "held-out row")
    if options.class_weight is not None:
        message = "The classes were reweighted, so the probabilities and marginal effects are not the data's "
        yield Finding("class_weighted", [], message + "own rates; for those, leave out --class-weight.")


def _moments_as_given(problem: Problem) -> Moments:
    """Class weights shape the fit, but are no part of a column's own mean and spread."""
    rows = problem.engine
    return measure(
        View(rows, lambda b: replace(b, weights=b.given_weights), rows.n_rows, rows.width), problem.loss
    )


def estimate_and_validate(
    problem: Problem, options: Options, classes: Sequence[str], table: tuple[Labelled, Recipe] | None = None
) -> tuple[Estimate, Selection | None]:
    """The fit, cross-validated if the options ask for it. The estimators enter here."""
    if options.alpha and (options.firth or options.robust):
        raise InputError("A penalized fit takes neither firth nor robust; leave out alpha to use them.")
    if options.l1_ratio and not options.alpha:
        raise InputError("l1_ratio does nothing without a penalty; give alpha a number, or cv to choose it.")
    if not options.hidden:
        problem.require_room()
    if options.alpha != "cv" and not options.folds:
        return estimate_coefficients(problem, options), None
    if options.alpha == "cv" and options.descends:
        raise InputError("alpha cv needs the exact solver; for descent or a network, give alpha and --folds.")
    from slopewise.fitting.selection.folds import Folds
    from slopewise.fitting.selection.validation import choose_alpha, validate

    folds = Folds.deal(problem, options, classes, table)
    if options.alpha == "cv":
        return choose_alpha(folds, options, classes)
    estimate = estimate_coefficients(problem, options)
    if estimate.was_interrupted:
        return estimate, None
    selection, findings = validate(folds, options, estimate_coefficients)
    estimate.findings += findings if estimate.method in ("mle", "descent") or options.alpha else []
    return estimate, selection


def strata_names(target: Target) -> list[str]:
    return [] if target.proportions else target.class_names()


def estimate_coefficients(problem: Problem, options: Options) -> Estimate:
    """Choose the solver."""
    if options.firth and problem.loss.name != "logistic":
        raise InputError(f"Firth's estimate is for logistic models, and this one is {problem.loss.name}.")
    if options.descends:
        from slopewise.fitting.descent.training import fit_by_descent

        return fit_by_descent(problem, options)
    if options.alpha:
        from slopewise.fitting.penalized.course import fit_penalized

        return fit_penalized(problem, options)
    return fit_exact(problem, options.firth)
