"""The plain sentences that open the page."""

from __future__ import annotations

import math

import numpy as np

from slopewise.design.recipe import input_names
from slopewise.findings import counted, listing
from slopewise.model.figures import coefficient_figures
from slopewise.model.record import Record
from slopewise.output.layout import number
from slopewise.output.plots.classes import event
from slopewise.output.plots.influence import influence, is_flag, parts_overlap
from slopewise.output.plots.subject import NoSuchPlot, Subject, rows_phrase
from slopewise.output.summary import headline, reading_line, rows_line
from slopewise.stats.metrics import Quality

_TOO_FEW_TO_SPLIT = 20


def what_was_fitted(record: Record) -> str:
    names = record.active_inputs()
    inputs = f"It reads {listing(names, 10 if len(names) <= 10 else 4)}" if names else "It has no inputs"
    inputs += ", and adds an offset" * bool(record.recipe.offsets or record.recipe.offsets_given)
    return " ".join([f"{headline(record)}. {inputs}. {rows_line(record)}.", *reading_line(record.reading)])


def how_good(subject: Subject) -> str:
    record, qualities = subject.record, subject.qualities
    sentences = [
        f"On the {rows_phrase(name, quality.n_rows)}, {_quality_words(record, quality)}."
        for name, quality in qualities.items()
    ]
    if record.selection is not None:
        name, label = ("accuracy", "accuracy") if record.loss.classifies else ("r2", "R²")
        if (figure := record.selection.figures.get(name)) is not None:
            sentences.append(
                f"In {record.selection.folds}-fold cross-validation, {label} is {number(figure, 3)}."
            )
    elif len(qualities) == 1 and record.n_used < _TOO_FEW_TO_SPLIT:
        sentences.append("So few rows say little about how it would do on new ones.")
    elif len(qualities) == 1:
        sentences.append(
            "No rows were held out, so it may do worse on new ones; --test-size 0.2 checks that."
        )
    return " ".join(sentences)


def what_matters(subject: Subject) -> str | None:
    record = subject.record
    kinds = {finding.kind for finding in record.findings}
    if "diverged" in kinds:
        return "Training diverged, so this model says nothing about which inputs matter."
    if kinds & {"no_signal", "all_zero"}:
        if record.penalty is not None or record.hidden:
            cause = "its training" if record.penalty is None else "its penalty"
            return f"This model has learned little. The cause may be {cause}, so inputs may still matter."
        return "Taken together, the inputs do no better than chance."
    if parts_overlap(record) and not subject.rows:
        return None
    try:
        inputs, sizes = influence(subject)
    except NoSuchPlot:
        return None
    if not sizes.any() or sizes.max() < 1e-9 * (not record.loss.is_quadratic):
        return "No input moves the predictions." if len(sizes) else None
    order = np.argsort(-sizes, kind="stable")[:3]
    names = [inputs[place] for place in order if sizes[place] > 0.01 * sizes.max()]
    sentences = []
    if len(names) > 1 and sizes[order[len(names) - 1]] > 0.9 * sizes.max():
        sentences.append(f"The predictions move most, and about equally, with {listing(names)}.")
    elif len(sizes) > 1:
        then = f", then with {listing(names[1:])}" if names[1:] else ""
        sentences.append(f"The predictions move most with {names[0]}{then}.")
    if not record.converged:
        weights = "weights" if record.hidden else "coefficients"
        sentences.append(f"The fit has not converged, so its {weights} are not final.")
    elif not record.hidden and record.model in ("linear", "logistic"):
        sentences += _reading_of(subject, inputs[order[0]])
    return " ".join(sentences) or None


def _quality_words(record: Record, quality: Quality) -> str:
    figures = quality.figures
    if not record.loss.classifies:
        unit = " days" if record.target.type.kind == "date" else ""
        error = f"is off by {number(figures['mae'], 3)}{unit} on average"
        if "r2" not in figures:
            return f"it {error}"
        if figures["r2"] <= 0:
            return f"it {error}, which is {'worse' if figures['r2'] < -0.01 else 'no better'} than a constant"
        about = "" if record.intercept else " about zero"
        share = _percent(figures["r2"])
        return f"it explains {share} of the variation in {record.target.name}{about} and {error}"
    words = f"it is right {_percent(figures['accuracy'])} of the time"
    words += f" (always guessing the commonest class: {_percent(figures['baseline_accuracy'])})"
    return words + (f", with an AUC of {figures['auc']:.3f}" if "auc" in figures else "")


def _percent(share: float) -> str:
    return "over 99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}".replace(".0%", "%")


def _reading_of(subject: Subject, strongest: str) -> list[str]:
    """One coefficient in words, unless another term or the offset would move with it."""
    record = subject.record
    reading = ((e, at) for e, at in record.recipe.places() if strongest in (e.name, *input_names([e])))
    effect, places = next(reading)
    factor, others = effect.factors[0], [other for other in record.recipe.effects if other is not effect]
    read_elsewhere = record.recipe.offset_columns().union(input_names(others))
    if len(effect.factors) > 1 or read_elsewhere.intersection(input_names([effect])):
        return []
    place = places[int(np.argmax(np.abs(record.coef[0, places] * record.term_spread[places])))]
    if any(place in alias.places for alias in record.aliases):
        return []
    step = 1.0
    if factor.levels is not None:
        if factor.baseline_name is None:
            return []
        change = f"{record.recipe.term_names()[place]} in place of {factor.baseline_name}"
    else:
        # A round step near the column's spread keeps an odds ratio from reading 1.000.
        step = 1.0 if is_flag(record)[place] else 10.0 ** round(math.log10(record.term_spread[place]))
        dated = any(
            source.name == factor.value and source.type.kind == "date" for source in record.recipe.sources
        )
        amount = counted(step, "day") if dated and step >= 1 else f"{step:,g}" + " days" * dated
        change = f"a rise of {amount} in {factor.name}"
    figures = coefficient_figures(record)
    ends = np.array([figures[name][0, place] * step for name in ("coef", "low", "high") if name in figures])
    if record.model == "linear":
        result = f"changes the predicted {record.target.name} by"
    else:
        result = f"multiplies the odds of {event(subject)} by"
        with np.errstate(over="ignore"):
            ends = np.exp(ends)
    if not np.isfinite(ends).all():
        return []
    estimate, *interval = (number(end, 3) for end in ends)
    sentence = f"With the other inputs the same, {change}" if others else f"In this model, {change}"
    sentence += f" {result} {estimate}" + (f" (95% interval {' to '.join(interval)})" if interval else "")
    caveat = "describes these rows" if record.penalty is None else "depends on the penalty"
    return [f"{sentence}.", f"That {caveat}, and need not be cause and effect."]
