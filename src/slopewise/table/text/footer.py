"""Where a table's rows end, and its blank lines and footnotes begin."""

from __future__ import annotations

import re

from slopewise.table.spelling.rules import is_value
from slopewise.table.text.decoding import Data
from slopewise.table.text.layout import Layout
from slopewise.table.text.records import is_client_line, records

NOTES_BELOW = "skipped notes below the table"
_FOOTNOTE = re.compile(
    r"```|#\s|※|\*+ ?\w|(?:sources?|notes?|출처|자료|주) ?[:)]|\(\d+ rows?\b", re.IGNORECASE
)


def end_of_rows(data: Data, layout: Layout) -> tuple[int, list[str], bool]:
    """The offset at which the last row ends, remarks on what follows it, and whether that could be rows."""
    stop, remarks = len(data), []
    last_full = 0  # The end of the last line with as many cells as a row.
    lone: list[int] = []  # Lines of one cell are footnotes if a blank line sets them apart, else short rows.
    while (start := data.rfind(b"\n", layout.start, stop - 1) + 1) > layout.start:
        line = data[start:stop]
        if line.count(b'"') % 2:  # The end of a cell of several lines.
            break
        cells = next(records(line, layout.separator, strict=False)).stripped().cells
        filled = [cell for cell in cells if cell]
        if is_client_line(cells):
            remarks.append(NOTES_BELOW)
            stop = start
            continue
        if max(len(cells), 1) in (layout.width, layout.named_width):
            last_full = max(last_full, stop)
        if not filled:
            if len(cells) > 1 or lone or layout.width == 1:
                remarks.append(NOTES_BELOW if lone else "skipped blank rows")
            lone.clear()
        elif (len(filled) == 1 < layout.width or len(cells) != layout.width) and _FOOTNOTE.match(filled[0]):
            remarks.append(NOTES_BELOW)
        elif len(filled) == 1 < layout.width and _is_prose(cells) and len(lone) < 10:
            lone.append(stop)
        else:
            break
        stop = start
    stop = lone[0] if lone else stop
    return stop, remarks, last_full > stop


def _is_prose(cells: list[str]) -> bool:
    """In a row of full width, a word or two is more likely a level whose other cells are missing."""
    return len(cells[0].split()) >= (1 if len(cells) == 1 else 3) and not is_value(cells[0])
