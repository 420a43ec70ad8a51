"""slopewise predict, evaluate and compare"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from slopewise.cli.flags import (
    Command,
    effects_flag,
    json_flag,
    model_file,
    table_file,
    threshold_flag,
    with_options,
)
from slopewise.cli.terminal import print_figures, print_json, remark, showing_progress
from slopewise.design.choosing import resolve_columns
from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.model.comparison import compare_records
from slopewise.model.effects import marginal_effects
from slopewise.model.figures import evaluation_dict
from slopewise.model.new_rows import SCORING_OPTIONS, NewRows
from slopewise.model.scoring import Scored, Shortfall, checked_threshold
from slopewise.model.storage import load_record
from slopewise.model.streaming import each_part, evaluate_data
from slopewise.output.layout import Section, as_text
from slopewise.output.summary import (
    comparison_section,
    effects_section,
    headline,
    quality_sections,
    reading_line,
)
from slopewise.table.atomic import refuse_overwrite
from slopewise.table.parts.folders import list_files


@click.command(cls=Command)
@model_file
@table_file
@click.option("--out", type=Path, metavar="FILE", help="Write CSV, TSV, Parquet or xlsx here.")
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMNS",
    help="Only these columns, and the prediction under the target's name.",
)
@click.option("--interval", metavar="confidence|prediction", help="Add the ends of an interval.")
@click.option("--level", type=float, metavar="NUMBER", help="The level of the interval; 0.95 by default.")
@threshold_flag
@with_options(name for name in SCORING_OPTIONS if name not in ("weights", "offset"))
def predict(
    model: Path,
    file: str,
    out: Path | None,
    keep: tuple[str, ...],
    interval: str | None,
    level: float | None,
    threshold: float | None,
    **given: Any,
) -> None:
    """Add a model's predictions to every row of a table.

    \b
    Example: slopewise predict model.json new.csv --out scored.csv
    """
    from slopewise.output.writing import Output, check_output_path, has_types, output_frame, write_frames

    if level is not None and interval is None:
        raise InputError("--level is that of an interval; give --interval confidence or prediction too.")
    refuse_overwrite(out, [model, file, *(list_files(file) or ())])
    check_output_path(out)
    record = load_record(model)
    threshold = checked_threshold(record, threshold)
    accounts: list[tuple[Shortfall, str | None]] = []
    skipped: list[str] = []

    def output_of(rows: NewRows) -> Output:
        shown, scored = rows.table.echo(), rows.score()
        added = _added_columns(
            scored, threshold, interval, 0.95 if level is None else level, brief=bool(keep)
        )
        names = resolve_columns(keep, shown.names) if keep else shown.names
        output = output_frame(shown, names, added, rows.numbers() if has_types(out) else ())
        accounts.append((scored.shortfall(), rows.table.note))
        return output

    # Progress would be written among the rows if both went to the terminal.
    with showing_progress() if out is not None or not sys.stdout.isatty() else nullcontext():
        write_frames(each_part(record, file, given, output_of, skipped.append), out)
    shortfalls, notes = zip(*accounts, strict=True)
    total = sum(shortfalls, Shortfall())
    for message in filter(None, [*reading_line(notes[0]), *skipped, *total.warnings(), total.filling()]):
        remark(message)
    if out is not None:
        remark(f"Wrote {counted(total.n_rows, 'row')} to {out}")


def _added_columns(
    scored: Scored, threshold: float, interval: str | None, level: float, *, brief: bool
) -> dict[str, Any]:
    """When `brief`, the prediction takes the target's name, and has no probabilities or note beside it."""
    target, predictions = scored.record.target, scored.predictions(threshold)
    ends = {} if interval is None else _interval_columns(scored, interval, level)
    if brief:
        return {target.name: scored.probabilities()[:, 1] if target.proportions else predictions, **ends}
    names = [f"p_{name}" for name in target.class_names()]
    chances = dict(zip(names, scored.probabilities().T, strict=True)) if names else {}
    return {"prediction": predictions, **chances, **ends, "note": scored.notes()}


def _interval_columns(scored: Scored, interval: str, level: float) -> dict[str, Any]:
    ends = scored.intervals(interval, level)
    stems = [f"p_{name}_" for name in scored.record.target.class_names()]
    if ends.ndim == 2:
        ends, stems = ends[:, None], stems[1:] or [""]
    return {
        f"{stem}{end}": ends[:, place, side]
        for place, stem in enumerate(stems)
        for side, end in ((1, "low"), (2, "high"))
    }


@click.command(cls=Command)
@model_file
@table_file
@json_flag
@effects_flag
@threshold_flag
@with_options(name for name in SCORING_OPTIONS if name != "offset")
def evaluate(
    model: Path, file: str, json: bool, effects: bool, threshold: float | None, **given: Any
) -> None:
    """Score a model on a table that holds the true values.

    \b
    Example: slopewise evaluate model.json test.csv
    """
    record = load_record(model)
    with showing_progress():
        # Standard input can be read only once.
        data = NewRows.open(record, file, given).table if effects else file
        result = evaluate_data(record, data, None, given, threshold)
        averages = marginal_effects(NewRows.open(record, data, given), 0.95) if effects else None
    if json:
        print_figures(evaluation_dict(result), averages)
        return
    quality, findings = result.quality, result.findings
    lines = [headline(record), f"{quality.n_rows:,} of {counted(result.n_rows, 'row')} scored"]
    lines += reading_line(result.reading)
    if threshold is not None:
        lines.append(f"{record.target.class_names()[1]} is predicted above a probability of {threshold:g}")
    sections = [Section(None, lines), *quality_sections(record, {"these rows": quality})]
    sections += [effects_section(averages)] if averages else []
    sections += [Section("Findings", [f"- {finding}" for finding in findings])] if findings else []
    print(as_text(sections))


@click.command(cls=Command)
@click.argument(
    "models", type=Path, nargs=-1, required=True, metavar="MODEL.json...", help="Two or more saved models."
)
@json_flag
def compare(models: tuple[Path, ...], json: bool) -> None:
    """Compare models fitted on the same rows, by AIC and by likelihood-ratio or F tests.

    \b
    Example: slopewise compare small.json large.json
    """
    rows = compare_records([load_record(path) for path in models], [str(path) for path in models])
    if json:
        print_json(rows)
    else:
        print(as_text([comparison_section(rows)]))
