"""JSON Lines: an object on each line."""

from __future__ import annotations

import io
import json

from slopewise.errors import InputError
from slopewise.table.names import check_width
from slopewise.table.series import SeriesTable, series_of
from slopewise.table.spelling import Rules
from slopewise.table.text import Data


class JsonLinesTable(SeriesTable):
    """A key that an object lacks is a missing value. polars' reader would refuse or recast mixed columns."""

    def __init__(self, data: Data, rules: Rules) -> None:
        self._lines: list[int] = []
        columns: dict[str, list[object]] = {}
        for number, line in enumerate(io.StringIO(str(data, "utf-8-sig")), 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise InputError(
                    f"Line {number} is not a JSON object; JSON Lines has one whole object on each line."
                )
            for key in row:
                if key not in columns:
                    columns[key] = [None] * len(self._lines)
                    check_width(len(columns))
            for key, column in columns.items():
                column.append(row.get(key))
            self._lines.append(number)
        try:
            super().__init__(list(columns), len(self._lines), rules, [series_of(c) for c in columns.values()])
        except UnicodeError:
            raise InputError("The file has a \\u escape that is half of a character; correct it.") from None

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"
