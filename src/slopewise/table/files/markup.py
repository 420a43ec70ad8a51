"""What fastexcel does not tell of an xlsx sheet: its merged cells and its formulas."""

from __future__ import annotations

import io
import re
import zipfile
from dataclasses import dataclass, field
from functools import reduce
from xml.etree import ElementTree

import numpy as np
import polars as pl

from slopewise.table.spelling.cells import Mask, matching
from slopewise.table.spelling.rules import UNCALCULATED

_BOOK, _PARTS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
# Its column, row, attributes, formula and stored result. A shared formula is spelled out only once.
_FORMULA = re.compile(
    rb'<c r="([A-Z]{1,3})(\d{1,7})"([^>]*)><f\b[^>]*?(?:/>|>([^<]*)</f>)(?:<v\b[^>/]*>([^<]*)</v>)?'
)
# One function of a range within a column, or the totals row of an Excel table.
_OF_COLUMN = re.compile(rb"[\w.]+\((?:\d+,)?\$?([A-Z]+)\$?\d+:\$?\1\$?\d+\)|SUBTOTAL\(\d+,\w*\[[^]\[]+\]\)")

# A sheet's cells as text, by the place of their column.
Columns = dict[int, pl.Series]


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
        # A result that is text has been stored, even if it is empty.
        formulas = [formula for formula in formulas if b't="str"' not in formula[2]]
        # XlsxWriter stores 0 for each result, and asks Excel to calculate on opening.
        are_blank = b'fullCalcOnLoad="1"' in book and all(result in b"0" for *_, result in formulas)
        for letters, row, _, formula, result in formulas:
            if are_blank or not result:
                markup.uncalculated.setdefault(_column(letters), []).append(int(row) - 1)
            if (found := _OF_COLUMN.fullmatch(formula)) and found[1] in (None, letters):
                markup.summing.add(int(row) - 1)
        return markup

    def with_marks(self, columns: Columns) -> Columns:
        """A mark for each formula that has no result. Below the last number they are summaries, and empty."""
        if not (places := columns.keys() & self.uncalculated.keys()):
            return columns
        n_rows = len(next(iter(columns.values())))
        rows = {at: [row for row in self.uncalculated[at] if row < n_rows] for at in places}
        columns = columns | {at: columns[at].clone().scatter(rows[at], None) for at in places}
        last = max(np.flatnonzero(_has_number(columns)), default=n_rows)
        for at in places:
            columns[at].scatter([row for row in rows[at] if row <= last], UNCALCULATED)
        return columns

    def filled_downwards(self, columns: Columns) -> Columns:
        """The columns that change once each group's label stands in all of its rows."""
        if not self.merged:
            return {}
        has_number = _has_number(columns)
        # Beside a lone remark or nothing, a merged cell only makes one row look taller.
        is_row = has_number | (np.sum([c.is_not_null().to_numpy() for c in columns.values()], axis=0) > 1)
        filled, body, is_leading = {}, int(has_number.argmax()), True
        for at, column in columns.items():
            groups = [(first, last) for first, last in self.merged.get(at, []) if first >= body]
            # A name may span the two rows of a header.
            names = [(first, last) for first, last in self.merged.get(at, []) if last == first + 1 < body]
            whole, is_leading = _spread(column, names + groups, is_row), is_leading and bool(groups)
            if groups and not (is_leading or _are_labels(whole[body:].filter(is_row[body:]))):
                whole = _spread(column, names, is_row)
            if whole.null_count() < column.null_count():
                filled[at] = whole
        return filled


def _has_number(columns: Columns) -> Mask:
    return np.asarray(np.any([matching(column, r"^-?\d") for column in columns.values()], axis=0))


def _spread(column: pl.Series, ranges: list[tuple[int, int]], is_row: Mask) -> pl.Series:
    source = np.arange(len(column))
    for first, last in ranges:
        source[first : last + 1] = first
    return column.fill_null(column.gather(np.where(is_row, source, np.arange(len(column)))))


def _are_labels(cells: pl.Series) -> bool:
    """Unlike a note in the margin, and unlike an amount that a total counts once."""
    is_full = 10 * cells.null_count() <= len(cells) and cells.drop_nulls().n_unique() > 1
    return is_full and not cells.str.contains(r"^-?[\d.,]+$").any()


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
