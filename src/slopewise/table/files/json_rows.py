"""JSON with an object for each row: one on each line, or all in one array."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator, Sequence

from slopewise.errors import InputError
from slopewise.table.base import CellType, Column
from slopewise.table.names import check_width, folded
from slopewise.table.series import SeriesTable, nested_cells, series_of
from slopewise.table.spelling.rules import Rules
from slopewise.table.text.decoding import Data

_FENCE = re.compile(r"(?m)^[ \t]*(?:```|~~~)")


class JsonTable(SeriesTable):
    """A key that an object lacks is a missing value. polars' reader would refuse or recast mixed columns."""

    def __init__(self, data: Data, rules: Rules, expected: Sequence[str], *, is_array: bool) -> None:
        text = str(data, "utf-8-sig")
        whole = _rows_of_one_value(text, expected, is_array)
        self._unit = "line" if whole is None else "row"
        self._lines: list[int] = []
        columns: dict[str, list[object]] = {}
        for number, row in _on_lines(text) if whole is None else enumerate(whole, 1):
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
        self._nested = {key for key, cells in columns.items() if {dict, list} & set(map(type, cells))}
        if len(self._lines) == 1 and self._nested and self._nested == columns.keys():
            raise InputError(
                "The JSON is one object that holds others; save an object for each row, "
                "as pandas does with orient='records'."
            )
        try:
            super().__init__(list(columns), len(self._lines), rules, [series_of(c) for c in columns.values()])
        except UnicodeError:
            raise InputError("The file has a \\u escape that is half of a character; correct it.") from None

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        if name in self._nested and stored is None and not as_category:
            raise nested_cells(name)
        return super().column(name, stored, as_category=as_category)

    def place(self, row: int) -> str:
        return f"{self._unit} {self._lines[row]}"


def _rows_of_one_value(text: str, expected: Sequence[str], is_array: bool) -> list[object] | None:
    """An array's items, also from within a wrapper such as {"data": [...]}. None for JSON Lines."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not is_array:
            return None
        _refuse_wrapping(text, error)
        raise InputError(f"The JSON array is damaged or cut short ({str(error)[:80]}).") from None
    if isinstance(value, list):
        return value
    tables = [rows for rows in value.values() if type(rows) is list and rows and type(rows[0]) is dict]
    return (
        tables[0]
        if len(tables) == 1 and set(map(folded, value)).isdisjoint(map(folded, expected))
        else [value]
    )


def _on_lines(text: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                _refuse_wrapping(text, error, number - 1)
                yield number, None


def _refuse_wrapping(text: str, error: Exception, lines_above: int = 0) -> None:
    if _FENCE.search(text):
        raise InputError("The JSON is in a Markdown code fence; remove the fence and any text around it.")
    if isinstance(error, json.JSONDecodeError) and error.doc.startswith(("//", "/*", "#"), error.pos):
        line = lines_above + error.lineno
        raise InputError(f"Line {line} has a comment, which JSON does not allow; remove the comments.")
