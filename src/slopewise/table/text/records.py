"""Splitting text into records one at a time: slower than polars, but with their lines and lengths."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from slopewise.errors import InputError
from slopewise.table.limits import MAX_LINE_BYTES
from slopewise.table.spelling.rules import PADDING
from slopewise.table.text.decoding import Data

# The borders, counts and times that psql, mysql and SQL Server's tools print around a result.
_CLIENT_LINE = re.compile(
    r"\+?(-{3,}\+)+-*|\(\d+ rows?( affected)?\)|\d+ rows? in set( \([\d.,]+ sec\))?"
    r"|Completion time: \d{4}-\S+"
)


class Record(NamedTuple):
    """One row of cells, with the line and the byte at which it starts."""

    cells: list[str]
    line: int
    offset: int

    def stripped(self) -> Record:
        return self._replace(cells=[cell.strip(PADDING) for cell in self.cells])


def records(
    data: Data,
    separator: str,
    start: int = 0,
    stop: int | None = None,
    *,
    line: int = 1,
    sheet: bool = False,
    strict: bool = True,
) -> Iterator[Record]:
    """The records between two offsets. A space as `separator` stands for any run of spaces and tabs.

    In a `sheet`, a record counts as one line whatever its cells hold.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    end = len(data) if stop is None else stop
    position = start
    # A whole quoted cell, which may run on into the next line, and then any padding.
    between = re.escape(separator)
    padded = re.compile(rf'((?:^|{between}) *"(?:[^"]|"")*+"?)(?: +(?={between}|\r?$))?')

    def lines() -> Iterator[str]:
        nonlocal position
        while position < end:
            first, position = position, data.find(b"\n", position, end) + 1 or end
            text = data[first:position].decode().removeprefix("\ufeff")
            if separator == " ":
                yield text.replace("\t", " ").strip() + "\n"
            elif '" ' in text and not sheet:
                # Only an open quote carries a record past its first line.
                opening = '"' * (first != start)
                yield padded.sub(r"\1", opening + text).removeprefix(opening)
            else:
                yield text

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=not sheet, strict=strict)
    number = line
    try:
        for cells in reader:
            yield Record(cells, number, start)
            start, number = position, number + 1 if sheet else line + reader.line_num
    except csv.Error:
        if strict:
            raise InputError(
                f"Line {number} has a quotation mark that is never closed or is followed by more text; "
                "put the whole cell in quotes and double the quotes inside it."
            ) from None


def is_client_line(cells: list[str]) -> bool:
    return len(cells) <= 8 and _CLIENT_LINE.fullmatch(" ".join(cells).strip()) is not None


def is_comment(cells: list[str], width: int) -> bool:
    """Whether a record is a remark or a code fence. A full row may well start with #, as in #ff0000."""
    return bool(cells) and cells[0].startswith(("#", "```")) and len(cells) != width
