"""Where a text file can be cut between two rows, found without reading all that comes before."""

from itertools import islice
from typing import BinaryIO

from slopewise.errors import InputError
from slopewise.table.text.layout import Layout
from slopewise.table.text.records import is_comment, records

_WINDOW_BYTES = 2**18


def row_start(file: BinaryIO, near: int, layout: Layout) -> int:
    """The next line that reads as the start of whole rows, or 0 if none is near, as inside a long cell.

    A line inside a quoted cell could pass for one, but the piece before it would then end in an open
    quote, which is an error and not a misread.
    """
    file.seek(near)
    file.readline()
    # Empty rows at the end of a piece would be taken for the end of the table.
    while (line := file.readline()) and not line.strip(b'\r\n\t ,;|"'):
        pass
    start = file.tell()
    window = file.read(_WINDOW_BYTES) + file.readline()
    text, at = window.decode("latin-1").encode("ascii", "replace"), 0
    while at < len(text):
        if (n_rows := _whole_rows(text, at, layout)) is not None:
            return start + at if n_rows else 0
        at = text.find(b"\n", at) + 1 or len(text)
    return 0


def _whole_rows(text: bytes, at: int, layout: Layout) -> int | None:
    """How many of the next few rows there are, or None at the first that has not the table's width."""
    rows, count = (row.cells for row in records(text, layout.separator, at)), 0
    try:
        for cells in islice((row for row in rows if any(row) and not is_comment(row, layout.width)), 8):
            if len(cells) not in (layout.named_width, layout.width):
                return None
            count += 1
    except InputError:
        return None
    return count
