"""slopewise fit"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from slopewise.cli.flags import Command, effects_flag, json_flag, table_file, with_options
from slopewise.cli.terminal import print_figures, remark, showing_progress
from slopewise.errors import InputError
from slopewise.fitting.fit import fit_table
from slopewise.model.effects import marginal_effects
from slopewise.model.figures import to_dict
from slopewise.model.storage import save_record
from slopewise.options import DECLARED, Options
from slopewise.output.layout import as_text
from slopewise.output.summary import effects_section, summary
from slopewise.table.atomic import check_writable, expanded, refuse_overwrite
from slopewise.table.parts.folders import list_files


@click.command(cls=Command)
@table_file
@click.option("--out", type=Path, metavar="MODEL.json", help="Save the model here.")
@click.option("--report", type=Path, metavar="REPORT.html", help="Write a report here.")
@json_flag
@effects_flag
@with_options(DECLARED)
def fit(file: str, out: Path | None, report: Path | None, json: bool, effects: bool, **given: Any) -> None:
    """Fit a model to a table and print its summary.

    \b
    Examples:
      slopewise fit penguins.csv --target body_mass_g --out model.json
      slopewise fit penguins.csv --formula 'sex ~ species*body_mass_g' --report report.html
      slopewise fit penguins.csv --target species --alpha cv --test-size 0.2
    """
    options = Options.checked(given)
    for path in filter(None, (out, report)):
        refuse_overwrite(path, list_files(file) or [file])
        check_writable(path)
    if out is not None and report is not None and expanded(out).resolve() == expanded(report).resolve():
        raise InputError("--out and --report name the same file; give each its own.")
    if options.descends:
        from slopewise.fitting.descent.watching import Log

        options = replace(options, callback=Log(sys.stderr if json else sys.stdout))
    with showing_progress():
        fitted = fit_table(file, None, options)
    record, averages, remarks = fitted.record, None, []
    # The model is saved first and printed whatever fails, so that no later step can lose the fit.
    try:
        if out is not None:
            save_record(record, out)
            remarks.append(f"Saved the model to {out}")
        with showing_progress():
            rows = fitted.rows() if effects or report else {}
            averages = marginal_effects(rows["training"], 0.95) if effects and rows else None
        if effects and not rows:
            remarks.append(
                "Marginal effects need the rows in memory; use evaluate --effects on a sample of them."
            )
    finally:
        if json:
            print_figures(to_dict(record), averages)
        else:
            print(as_text([*summary(record), *([effects_section(averages)] if averages else [])]))
        for message in remarks:
            remark(message)
    if report is not None:
        from slopewise.output.report import write_report

        write_report(record, rows, report)
        remark(f"Wrote the report to {report}")
