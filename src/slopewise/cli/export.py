"""slopewise export"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from slopewise.cli.flags import Command, Flag, joined, model_file, threshold_flag, with_options
from slopewise.cli.terminal import remark
from slopewise.model.storage import load_record
from slopewise.output import export as exports
from slopewise.table.atomic import refuse_overwrite

_sql_flag = partial(click.option, cls=Flag, heading="For SQL")
_DIALECTS = (
    "sqlite (the default), duckdb, postgres, mysql, tsql, bigquery, snowflake, redshift, spark, databricks, "
    "trino, athena or clickhouse."
)


@click.command(cls=Command)
@model_file
@click.option("--to", required=True, metavar="|".join(exports.FORMATS), help="The format.")
@click.option("--out", type=Path, metavar="FILE", help="Write here instead of printing.")
@threshold_flag
@_sql_flag("--dialect", metavar="NAME", help=_DIALECTS)
@_sql_flag("--table", metavar="NAME", help="The table or view to score; data by default.")
@_sql_flag(
    "--keep",
    multiple=True,
    callback=joined,
    metavar="COLUMNS",
    help="Columns to return beside the predictions, such as a key; the model's by default.",
)
@with_options(["missing"])
def export(model: Path, to: str, out: Path | None, keep: str | None, **given: Any) -> None:
    """Write a model as SQL or ONNX, or its coefficient table as CSV, Markdown or LaTeX.

    \b
    Example: slopewise export model.json --to sql --dialect postgres --table customers --keep id
    """
    refuse_overwrite(out, [model])
    record = load_record(model)
    result = exports.export(record, to, keep=keep, out=out, **given)
    if out is None:
        exports.send(result, sys.stdout.buffer)
    else:
        remark(f"Wrote {out}")
    if to == "sql" and keep is None:
        remark("To join the predictions back to their rows, name the table's key with --keep.")
    if caution := exports.caution(record, to):
        remark(caution)
