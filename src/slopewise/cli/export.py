"""slopewise export"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from slopewise.cli.flags import ModelFile, Threshold, with_options
from slopewise.cli.terminal import remark
from slopewise.model.storage import load_record
from slopewise.output import export as exports
from slopewise.table.atomic import refuse_overwrite

_SQL = "For SQL"
_DIALECTS = (
    "sqlite (the default), duckdb, postgres, mysql, tsql, bigquery, snowflake, redshift, spark, databricks, "
    "trino, athena or clickhouse."
)


@with_options(["missing"])
def export(
    model: ModelFile,
    to: Annotated[str, typer.Option(metavar="|".join(exports.FORMATS), help="The format.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of printing.")] = None,
    threshold: Threshold = None,
    dialect: Annotated[str | None, typer.Option(metavar="NAME", help=_DIALECTS, rich_help_panel=_SQL)] = None,
    table: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The table or view to score; data by default.", rich_help_panel=_SQL
        ),
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMNS",
            help="Columns to return beside the predictions, such as a key; the model's by default.",
            rich_help_panel=_SQL,
        ),
    ] = None,
    **given: Any,
) -> None:
    """Write a model as SQL or ONNX, or its coefficient table as CSV, Markdown or LaTeX.

    Example: slopewise export model.json --to sql --dialect postgres --table customers --keep id
    """
    refuse_overwrite(out, [model])
    record = load_record(model)
    result = exports.export(
        record, to, dialect=dialect, table=table, keep=keep, threshold=threshold, out=out, **given
    )
    if out is None:
        exports.send(result, sys.stdout.buffer)
    else:
        remark(f"Wrote {out}")
    if to == "sql" and keep is None:
        remark("To join the predictions back to their rows, name the table's key with --keep.")
    if caution := exports.caution(record, to):
        remark(caution)
