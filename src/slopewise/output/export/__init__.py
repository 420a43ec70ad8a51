"""A model as SQL or ONNX, and its coefficient table as CSV, Markdown or LaTeX."""

from __future__ import annotations

import codecs
import os
from importlib.util import find_spec
from typing import Any, BinaryIO

from msgspec.structs import replace

from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.model.record import Record
from slopewise.model.scoring import checked_threshold
from slopewise.options import Options
from slopewise.table.atomic import PathLike, check_writable, is_stream, replacing
from slopewise.table.names import printable, quoted

# Each format, and the options that it takes besides `out`.
FORMATS = {
    "sql": ["dialect", "table", "keep", "threshold", "missing"],
    "onnx": ["threshold", "missing"],
    "csv": [],
    "md": [],
    "latex": [],
}


def export(record: Record, to: str, *, out: PathLike | None = None, **options: Any) -> str | bytes:
    """Return the export, as bytes for ONNX and otherwise as text, and write it to `out` if that is given."""
    if not isinstance(to, str) or to not in FORMATS:
        raise InputError(f"Cannot export to {quoted(str(to))}; the formats are {listing(list(FORMATS))}.")
    for name, value in options.items():
        takers = [other for other, names in FORMATS.items() if name in names]
        if not takers:
            known = listing([*FORMATS[to], "out"])
            raise InputError(f"Export has no option {quoted(name)}; for {to} it takes {known}.")
        if value is not None and to not in takers:
            raise InputError(f"--{name} is for export to {listing(takers)}, not to {to}.")
    threshold = checked_threshold(record, options.pop("threshold", None))
    if (missing := options.pop("missing", None)) is not None:
        fill = Options.checked({"missing": missing}).missing == "fill"
        record = replace(record, recipe=replace(record.recipe, fill=fill))
    if out is not None:
        if not isinstance(out, str | os.PathLike):
            raise InputError("out must be the path of a file.")
        check_writable(out)

    result: str | bytes
    if to == "sql":
        from slopewise.output.export.sql import to_sql

        result = to_sql(record, threshold, **options)
    elif to == "onnx":
        if find_spec("onnx") is None:
            raise InputError(
                "Export to ONNX needs the onnx package: pip install '.[onnx]' in slopewise's folder."
            )
        from slopewise.output.export.graph import to_onnx

        result = to_onnx(record, threshold)
    else:
        from slopewise.output.export.tables import to_table

        result = to_table(record, to)
    if out is not None:
        with replacing(out) as file:
            if to == "csv" and not result.isascii() and not is_stream(out):
                # Without the mark, Excel takes UTF-8 for the local code page.
                file.write(codecs.BOM_UTF8)
            send(result, file)
    return result


def caution(record: Record, to: str) -> str | None:
    """Of SQL, the columns that may hold text which `predict` reads and the query does not."""
    sources = record.recipe.needed(record.idle()) if to == "sql" else []
    cautions = []
    if numbers := [s.name for s in sources if s.type.formatted or s.type.decimal or s.type.percent]:
        cautions.append(f"numbers written like '1,5', '$12' or '45%'; convert any in {listing(numbers)}.")
    if dates := [s.name for s in sources if s.type.kind == "date"]:
        cautions.append(
            f"dates as text, unless written like '2024-01-31'; convert any others in {listing(dates)}."
        )
    return " ".join(f"SQL cannot read {text}" for text in cautions) or None


def send(result: str | bytes, file: BinaryIO) -> None:
    """Write an export, as UTF-8 whatever the locale. A terminal gets nothing that it would obey."""
    if file.isatty():
        if isinstance(result, bytes):
            raise InputError("ONNX is not text; name a file for it, as in --out model.onnx.")
        result = "\n".join(map(printable, result.split("\n")))
    file.write(result.encode() if isinstance(result, str) else result)
    file.flush()
