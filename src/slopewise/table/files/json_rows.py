"""JSON with an object for each row: one on each line, or all in one array."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator

from slopewise.errors import InputError
from slopewise.table.names import check_width
from slopewise.table.series import SeriesTable, series_of
from slopewise.table.spelling.rules import Rules
from slopewise.table.text.decoding import Data

_FENCE = re.compile(r"(?m)^[ \t]*(?:```|~~~)")


class JsonTable(SeriesTable):
    """A key that an object lacks is a missing value. polars' reader would refuse or recast mixed columns."""

    def __init__(self, data: Data, rules: Rules, *, is_array: bool) -> None:
        self._unit = "row" if is_array else "line"
        self._lines: list[int] = []
        columns: dict[str, list[object]] = {}
        for number, row in (_in_array if is_array else _on_lines)(str(data, "utf-8-sig")):
            if not isinstance(row, dict):
                raise InputError(
                    f"{self._unit.title()} {number} is not a JSON object; each must be one whole object."
                )
            for key in row:
                if key not in columns:
                    columns[key] = [None] * len(self._lines)
                    check_width(len(columns))
            for key, column in columns.items():
                column.append(row.get(key))
            self._lines.append(number)
        if len(self._lines) == 1 and columns and all(isinstance(cell, dict) for (cell,) in columns.values()):
            raise InputError(
                "The JSON is one object that holds others; save an object for each row, "
                "as pandas does with orient='records'."
            )
        try:
            super().__init__(list(columns), len(self._lines), rules, [series_of(c) for c in columns.values()])
        except UnicodeError:
            raise InputError("The file has a \\u escape that is half of a character; correct it.") from None

    def place(self, row: int) -> str:
        return f"{self._unit} {self._lines[row]}"


def _on_lines(text: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                _refuse_wrapping(text, error, number - 1)
                yield number, None


def _in_array(text: str) -> Iterator[tuple[int, object]]:
    try:
        return enumerate(json.loads(text), 1)
    except (ValueError, RecursionError) as error:
        _refuse_wrapping(text, error)
        raise InputError(f"The JSON array is damaged or cut short ({str(error)[:80]}).") from None


def _refuse_wrapping(text: str, error: Exception, lines_above: int = 0) -> None:
    if _FENCE.search(text):
        raise InputError("The JSON is in a Markdown code fence; remove the fence and any text around it.")
    if isinstance(error, json.JSONDecodeError) and error.doc.startswith(("//", "/*", "#"), error.pos):
        line = lines_above + error.lineno
        raise InputError(f"Line {line} has a comment, which JSON does not allow; remove the comments.")
