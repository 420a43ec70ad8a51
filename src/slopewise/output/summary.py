"""What a fit has to say, in the order a reader needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from slopewise.findings import counted, listing
from slopewise.model.effects import MarginalEffects
from slopewise.model.figures import coefficient_table
from slopewise.model.record import Record
from slopewise.output.descent import descent_lines
from slopewise.output.layout import Grid, Section, number, p_value
from slopewise.output.penalty import penalty_parts, penalty_phrase
from slopewise.output.shortlist import shortlist
from slopewise.stats.metrics import Quality
from slopewise.stats.significance import Test

_MOST_ROWS = 80
_MOST_CONFUSION_CLASSES = 12
_HEADERS = {"low": "95% low", "high": "95% high", "odds_ratio": "odds ratio", "delta_aic": "Δaic"}
_FIGURE_NAMES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "accuracy": "accuracy",
    "baseline_accuracy": "majority-class baseline",
    "log_loss": "log loss",
    "auc": "AUC",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "brier": "Brier score",
}
_LIKELIHOOD_NAMES = {
    "adj_r2": "adjusted R²",
    "sigma": "residual SD",
    "loglik": "log-likelihood",
    "penalized_loglik": "penalized log-likelihood",
    "deviance": "deviance",
    "aic": "AIC",
    "bic": "BIC",
}


def summary(record: Record) -> list[Section]:
    sections = [
        Section(None, [headline(record), rows_line(record), *reading_line(record.reading)]),
        Section("Training", descent_lines(record)),
        *([] if record.hidden else [coefficients_section(record)]),
        Section("Penalty", penalty_parts(record)),
        tests_section(record),
        *quality_sections(record, qualities_of(record)),
        Section("Findings", [f"- {finding.message}" for finding in record.findings]),
    ]
    return [section for section in sections if section.parts]


def headline(record: Record) -> str:
    target, classes = record.target, record.target.class_names()
    subject = target.name
    if target.proportions:
        subject = f"the proportion {target.name}"
    elif record.model == "logistic":
        subject += f" = {classes[1]} (against {classes[0]})"
    elif record.model == "softmax":
        subject += f" ({listing(classes)})"
    kind = "network for" if record.hidden else "regression of"
    return f"{record.model.capitalize()} {kind} {subject}, {_method(record)}"


def _method(record: Record) -> str:
    phrases = []
    if record.descent is not None:
        phrases.append("by gradient descent" + " (Adam)" * (record.descent.solver == "adam"))
    if record.penalty is not None:
        phrases.append(penalty_phrase(record.penalty, record.selection))
    if phrases:
        return " ".join(phrases)
    if record.method == "firth":
        return "by Firth's penalized likelihood"
    return "by least squares" if record.loss.is_quadratic else "by maximum likelihood"


def reading_line(note: str | None) -> list[str]:
    return [f"Reading: {note}"] if note else []


def rows_line(record: Record) -> str:
    line = f"{record.n_used:,} of {counted(record.n_rows, 'row')} used"
    if record.training.total_weight != record.n_used:
        line += f", with a total weight of {number(record.training.total_weight)}"
    if (held := record.held_out) is None:
        return line
    # A table of counts has cases of one row on both sides.
    is_by_case = record.n_used + held.n_rows > record.n_rows
    return line + f"; {f'{number(held.total_weight)} cases' if is_by_case else f'{held.n_rows:,}'} held out"


def coefficients_section(record: Record, *, wide: bool = False) -> Section:
    """A `wide` table has room for the odds ratios' own intervals."""
    table, notes = coefficient_table(record), []
    hidden = {"odds_ratio_low", "odds_ratio_high"}
    if wide and "odds_ratio_low" in table:
        table["its 95% interval"] = [
            "" if None in ends else " to ".join(number(end, 3) for end in ends)
            for ends in zip(table["odds_ratio_low"], table["odds_ratio_high"], strict=True)
        ]
    if "p_lr" in table:
        profiled = [value is not None for value in table["p_lr"]]
        table["p"] = [None if done else p for done, p in zip(profiled, table["p"], strict=True)]
        hidden |= {"z"} | (set() if any(p is not None for p in table["p"]) else {"p"})
        notes.append("p_lr and its interval come from the penalized likelihood's profile.")
        if any(done and end is None for done, end in zip(profiled, table["low"], strict=True)):
            notes.append("A blank interval would have taken too long to find, and Wald's would mislead.")
    table = {name: cells for name, cells in table.items() if name not in hidden}
    table["coef"] = ["left out" if value is None else value for value in table["coef"]]
    if len(table["term"]) > _MOST_ROWS:
        rows = shortlist(record, _MOST_ROWS // 2)
        notes.append(
            f"These are {len(rows)} of {len(table['term']):,}, chosen by strength, with plain terms before "
            "levels; --json or coefficients() has all."
        )
        table = {name: [cells[row] for row in rows] for name, cells in table.items()}
    baselines = [factor.baseline_name for factor in record.recipe.factors() if factor.baseline_name]
    if record.base_class is not None:
        baselines.insert(0, f"{record.target.name}={record.base_class}")
    if baselines:
        notes.append(f"Measured against {listing(list(dict.fromkeys(baselines)), 10)}.")
    return Section("Coefficients", [_grid_of(table), *notes, *coefficient_notes(record)])


def coefficient_notes(record: Record) -> list[str]:
    """What any table of coefficients must say of its units and errors."""
    notes = []
    dates = [source.name for source in record.recipe.sources if source.type.kind == "date"]
    if record.target.type.kind == "date" and record.target.classes is None:
        dates.insert(0, f"{record.target.name} and its predictions")
    if dates:
        notes.append(f"Dates count days since 1970-01-01: {listing(dates)}.")
    if record.inference is not None and record.inference.robust:
        notes.append(f"Standard errors are robust ({record.inference.robust.upper()}).")
    return notes


def tests_section(record: Record) -> Section:
    if (inference := record.inference) is None:
        return Section("Tests", [])
    tests = [("all terms", inference.null_test), *inference.joint_tests.items()]
    rows = [_test_row(name, test) for name, test in tests if test and (test.df > 1 or name == "all terms")]
    return Section("Tests", [Grid(["", "test", "statistic", "df", "p"], rows[:_MOST_ROWS], 2)] * bool(rows))


def _test_row(name: str, test: Test) -> list[str]:
    df = number(test.df) + ("" if test.df_residual is None else f", {number(test.df_residual)}")
    return [name, test.name, number(test.statistic), df, p_value(test.p)]


def qualities_of(record: Record) -> dict[str, Quality]:
    """The figures of each set of rows that the fit has scored."""
    found = {"training": record.training}
    if (cv := record.selection) is not None:
        found[f"{cv.folds}-fold CV"] = replace(record.training, figures=cv.figures, confusion=None)
    return found | ({"held out": record.held_out} if record.held_out else {})


def quality_sections(record: Record, qualities: Mapping[str, Quality]) -> list[Section]:
    """The figures of each set of rows side by side, then the confusion matrix of the last that has one."""
    likelihood = likelihood_line(record) if "training" in qualities else []
    sections = [Section("Fit", [quality_grid(qualities), *likelihood])]
    classes = record.target.class_names()
    matrices = {name: quality.confusion for name, quality in qualities.items() if quality.confusion}
    if matrices and len(classes) <= _MOST_CONFUSION_CLASSES:
        name, counts = matrices.popitem()
        rows = [
            [label, *(number(round(n, 9)) for n in row)] for label, row in zip(classes, counts, strict=True)
        ]
        grid = Grid(["actual \\ predicted", *classes], rows)
        sections.append(Section(f"Confusion matrix ({name})", [grid]))
    return sections


def quality_grid(qualities: Mapping[str, Quality]) -> Grid:
    rows = [
        [label, *(number(quality.figures.get(name)) for quality in qualities.values())]
        for name, label in _FIGURE_NAMES.items()
        if any(name in quality.figures for quality in qualities.values())
    ]
    return Grid(["", *qualities], rows)


def likelihood_line(record: Record) -> list[str]:
    figures = record.figures
    said = [f"{name} {number(figures[key], 6)}" for key, name in _LIKELIHOOD_NAMES.items() if key in figures]
    return [", ".join(said)] if said else []


def effects_section(effects: MarginalEffects) -> Section:
    grids = [_grid_of(effects.table)] if effects.table["term"] else []
    return Section("Average marginal effects", [*grids, *filter(None, [effects.note])])


def comparison_section(rows: list[dict[str, Any]]) -> Section:
    table = {name: [row[name] for row in rows] for name in rows[0]}
    best = min(rows, key=lambda row: row["aic"])["model"]
    notes = [f"{best} has the lowest AIC."]
    if not any(table["test"]):
        table = {name: cells for name, cells in table.items() if any(cell is not None for cell in cells)}
        notes.append("Going by their terms, no model is a special case of another, so there is no test.")
    for name in "loglik", "aic", "bic", "delta_aic":
        table[name] = [f"{value:,.2f}" for value in table[name]]
    return Section(None, [_grid_of(table), *notes])


def _grid_of(table: Mapping[str, Sequence[Any]]) -> Grid:
    """Columns of text, figures and p-values, each set in its usual way."""
    columns = [
        [
            cell if isinstance(cell, str) else (p_value if name in ("p", "p_lr") else number)(cell)
            for cell in cells
        ]
        for name, cells in table.items()
    ]
    n_labels = sum(name in ("class", "term", "model") for name in table)
    header = [_HEADERS.get(name, name) for name in table]
    return Grid(header, [list(row) for row in zip(*columns, strict=True)], n_labels)
