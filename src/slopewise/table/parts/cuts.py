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
    widths = layout.named_width, layout.width
    while at < len(text):
        try:
            rows = (row.cells for row in records(text, layout.separator, at))
            full = list(islice((row for row in rows if any(row) and not is_comment(row, layout.width)), 8))
            if all(len(cells) in widths for cells in full):
                return start + at if full else 0
        except InputError:
            pass
        at = text.find(b"\n", at) + 1 or len(text)
    return 0
