"""What fastexcel does not tell of an xlsx sheet: its merged cells and its formulas."""

from __future__ import annotations

import io
import re
import zipfile
from dataclasses import dataclass, field
from functools import reduce
from xml.etree import ElementTree

_BOOK, _PARTS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
# Its column, row, attributes, formula and stored result. A shared formula is spelled out only once.
_FORMULA = re.compile(
    rb'<c r="([A-Z]{1,3})(\d{1,7})"([^>]*)><f\b[^>]*?(?:/>|>([^<]*)</f>)(?:<v\b[^>/]*>([^<]*)</v>)?'
)
# One function of a range within a column, or of a column of an Excel table.
_OF_COLUMN = re.compile(rb"[\w.]+\((?:\d+,)?(?:\$?([A-Z]+)\$?\d+:\$?\1\$?\d+|\w*\[[^]\[]+\])\)")


@dataclass(frozen=True)
class Markup:
    """Columns and rows count from 0."""

    # By column, the first and last row of each range that is merged downwards.
    merged: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    # By column, the rows of formulas that a program wrote without working them out.
    uncalculated: dict[int, list[int]] = field(default_factory=dict)
    # The rows in which a formula sums up its own column.
    summing: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, data: bytes, sheet: str) -> Markup:
        markup, (book, cells) = cls(), _xml_of(data, sheet)
        for letters, first, last in _MERGED.findall(cells):
            if int(last) > int(first):
                markup.merged.setdefault(_column(letters), []).append((int(first) - 1, int(last) - 1))
        formulas = _FORMULA.findall(cells) if b"<f>" in cells or b"<f " in cells else []
        # XlsxWriter stores 0 for each result, and asks Excel to calculate on opening.
        are_blank = b'fullCalcOnLoad="1"' in book and all(result in b"0" for *_, result in formulas)
        for letters, row, attributes, formula, result in formulas:
            if (are_blank or not result) and b't="str"' not in attributes:
                markup.uncalculated.setdefault(_column(letters), []).append(int(row) - 1)
            if (found := _OF_COLUMN.fullmatch(formula)) and found[1] in (None, letters):
                markup.summing.add(int(row) - 1)
        return markup


def _xml_of(data: bytes, sheet: str) -> tuple[bytes, bytes]:
    """That of the workbook and of the sheet. Both are empty for another format than xlsx."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return b"", b""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        try:
            book, parts = archive.read(_BOOK), ElementTree.fromstring(archive.read(_PARTS))
            sheets = {each.get("name"): each for each in ElementTree.fromstring(book).iterfind(".//{*}sheet")}
            ids = [value for key, value in sheets[sheet].items() if key.endswith("}id")]
            path = {part.get("Id"): part.attrib["Target"] for part in parts}[ids[0]]
            return book, archive.read(path[1:] if path.startswith("/") else f"xl/{path}")
        except (LookupError, ElementTree.ParseError, zipfile.BadZipFile):
            return b"", b""


def _column(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0) - 1
