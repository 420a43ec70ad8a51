"""Parsing rows of text under a known layout.

polars does the work. It pads short rows and knows nothing of blank lines or repeated headers, so its result
is checked, and text that fails the check is first rewritten in regular form, record by record.
"""

from __future__ import annotations

import csv
import io
import re
from array import array
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError, NoRowsError
from slopewise.table.spelling.rules import LEADING_ZERO, PADDING
from slopewise.table.text.decoding import Data, count_byte, may_have_leading_zero
from slopewise.table.text.layout import Layout
from slopewise.table.text.records import Record, is_comment, records

# polars is given text after a line that it skips, so that a cell such as x^2 cannot pass for zlib data.
_SKIPPED_LINE = b"\n"
_FIELDS_PER_SEARCH = 10
REPEATS = "skipped repeats of the header"


def _filled(record: Record) -> list[str]:
    return [cell for cell in record.stripped().cells if cell]


@dataclass(frozen=True)
class _Source:
    """Text that polars can parse, below some lines that it skips."""

    text: Path | bytes
    skip: int
    separator: str
    layout: Layout
    # polars is faster if it need not look for quotes, or for markers that the text lacks.
    has_quotes: bool = True
    absent: Collection[str] = ()

    def scan(self, numeric: dict[int, str]) -> pl.LazyFrame:
        return pl.scan_csv(
            self.text,
            has_header=False,
            separator=self.separator,
            skip_lines=self.skip,
            schema={str(i): pl.Float64() if i in numeric else pl.String() for i in range(self.layout.width)},
            null_values={str(i): marker for i, marker in numeric.items() if marker not in self.absent}
            or None,
            quote_char='"' if self.has_quotes else None,
            decimal_comma=self.layout.rules.comma_is_decimal and self.separator != ",",
            glob=False,
        )

    def columns(self, numeric: dict[int, str]) -> list[pl.Series]:
        """With floats where the head promised them, or failing that all as text."""
        if numeric:
            with suppress(pl.exceptions.PolarsError):
                return self.scan(numeric).collect().get_columns()
        return self.scan({}).collect().get_columns()


class Rows:
    """The rows of `data[layout.start:stop]`, a series for each field: floats where safe, else text.

    `path` is a file that holds exactly `data`, which polars then maps for itself. With `keep_empty`, a row of
    empty cells is a row of missing values instead of a blank.
    """

    def __init__(
        self, data: Data, layout: Layout, stop: int, path: Path | None = None, *, keep_empty: bool = False
    ) -> None:
        self._layout = layout
        self.remarks: list[str] = []
        self._rewritten_lines: NDArray[np.int64] | None = None

        def holds(character: str) -> bool:
            return data.find(character.encode(), layout.start, stop) >= 0

        quotes = holds('"')
        absent = [marker for marker in set(layout.numeric.values()) if not holds(marker[0])]
        if path and stop == len(data):
            self._source = _Source(path, layout.line - 1, layout.separator, layout, quotes, absent)
        else:
            text = _SKIPPED_LINE + memoryview(data)[layout.start : stop]
            self._source = _Source(text, 1, layout.separator, layout, quotes, absent)
        # Where a point may separate thousands, polars would still take it for a decimal mark.
        safe = layout.rules.point_is_decimal or not holds(".")
        numeric = dict(layout.numeric) if safe else {}
        # Reading a few whole numbers as text costs less than searching every byte for a leading zero.
        are_few = _FIELDS_PER_SEARCH * len(layout.whole) <= layout.width
        markers = {at: numeric.pop(at) for at in layout.whole if are_few and safe}
        try:
            self.columns = self._source.columns(numeric)
        except pl.exceptions.PolarsError:
            self.columns = []
        self._inner_quotes = quotes and any(
            column.dtype == pl.String and column.str.contains('"', literal=True).any()
            for column in self.columns
        )
        if not self.columns or not _is_regular(self.columns, data, stop, layout, quotes, self._inner_quotes):
            self.columns = []  # Free them first.
            text, self._rewritten_lines, self.remarks = _rewritten(data, stop, layout, keep_empty)
            self._source = _Source(text, 1, ",", layout)
            self.columns = self._source.columns(numeric)
        if quotes and layout.separator == "\t":
            self._refuse_swallowed_rows()
        for at, marker in markers.items():
            self.columns[at] = _floats_unless_codes(self.columns[at], marker)
        if not are_few and may_have_leading_zero(data, layout.separator, layout.start):
            self._restore_codes()

    def text(self, positions: Sequence[int]) -> list[pl.Series]:
        """Fields as they were written, parsing again those that were taken as floats."""
        floats = sorted({i for i in positions if self.columns[i].dtype != pl.String})
        again = dict(zip(floats, self._as_text(floats), strict=True)) if floats else {}
        return [again.get(i, self.columns[i]) for i in positions]

    @cached_property
    def lines(self) -> NDArray[Any]:
        """The line on which each row starts."""
        if self._rewritten_lines is not None:
            return self._rewritten_lines
        heights = np.ones(len(self.columns[0]), dtype=np.int64)
        for column in self.columns:
            if column.dtype == pl.String and not self._layout.sheet:
                heights += column.str.count_matches("\n", literal=True).fill_null(0).to_numpy()
        return self._layout.line + np.cumsum(heights) - heights

    def after_gaps(self) -> list[int]:
        """The rows that follow a blank or skipped line."""
        if self._rewritten_lines is None:
            return []
        is_blank = pl.select(pl.all_horizontal(c.is_null() for c in self.columns)).to_series().to_numpy()
        return list((np.flatnonzero((np.diff(self._rewritten_lines) > 1) | is_blank[1:]) + 1).tolist())

    def _as_text(self, positions: list[int]) -> list[pl.Series]:
        scan, wanted = self._source.scan({}), [str(i) for i in positions]
        # Skipping fields follows other rules for quotes than reading them does.
        chosen = scan.collect().select(wanted) if self._inner_quotes else scan.select(wanted).collect()
        return chosen.get_columns()

    def _refuse_swallowed_rows(self) -> None:
        """Many programs never quote between tabs, so two stray quotes can make one cell of several rows."""
        for at, column in enumerate(self.columns):
            if column.dtype == pl.String and len(self.columns) > 1:
                first, inner, last = (
                    rf"(?:[^\t\n]*\t){{{tabs}}}[^\t\n]*"
                    for tabs in (len(self.columns) - 1 - at, len(self.columns) - 1, at)
                )
                rows = column.str.contains("\n", literal=True).arg_true()
                if found := [r for r in rows if re.fullmatch(rf"{first}\n(?:{inner}\n)*{last}", column[r])]:
                    raise InputError(
                        f"Line {self.lines[found[0]]} opens a quotation mark that takes in whole rows; "
                        "remove it, or if the cell does hold them, save the file as CSV."
                    )

    def _restore_codes(self) -> None:
        """A leading zero far down a column makes codes of what began as whole numbers."""
        positions = sorted(self._layout.whole)
        for position, text in zip(positions, self.text(positions), strict=True):
            if text.str.strip_chars(PADDING).str.contains(LEADING_ZERO).any():
                self.columns[position] = text


def _floats_unless_codes(text: pl.Series, marker: str) -> pl.Series:
    floats = text.cast(pl.Float64, strict=False)
    are_numbers = floats.null_count() == text.null_count() + (text == marker).sum()
    return floats if are_numbers and not text.str.contains(LEADING_ZERO).any() else text


def _is_regular(
    columns: list[pl.Series], data: Data, stop: int, layout: Layout, quotes: bool, inner_quotes: bool
) -> bool:
    """Whether polars read the text rightly, given whether the text and the parsed cells hold quotes."""
    texts = [column for column in columns if column.dtype == pl.String]
    with_gaps = [column for column in columns if column.has_nulls()]
    if layout.separator == " " and (with_gaps or data.find(b"\t", layout.start, stop) >= 0):
        return False
    if (
        len(with_gaps) == len(columns)
        and pl.select(pl.all_horizontal(c.is_null() for c in columns)).to_series().any()
    ):
        return False
    if inner_quotes:
        # polars misses a quote after padding, and one in a bare cell (5" nail) makes it miscount lines.
        n_lines = count_byte(data, "\n", layout.start, stop - 1) + 1
        if n_lines != len(columns[0]) or any(column.str.contains('^ +"').any() for column in texts):
            return False
    # A short row ends in a null. No row is too long, so the right total means that none is short.
    if columns[-1].has_nulls():
        inside = (
            sum(c.str.count_matches(layout.separator, literal=True).sum() for c in texts) if quotes else 0
        )
        between = count_byte(data, layout.separator, layout.start, stop) - int(inside)
        if between != len(columns[0]) * (layout.width - 1):
            return False
    for name, column in zip(layout.header or (), columns, strict=False):
        if name and column.dtype == pl.String:
            suspects = column.filter(column.str.contains(name, literal=True))
            return not (suspects.str.strip_chars(PADDING) == name).any()
    return True


def _rewritten(
    data: Data, stop: int, layout: Layout, keep_empty: bool
) -> tuple[bytes, NDArray[np.int64], list[str]]:
    """The rows as regular CSV, the line that each came from, and remarks on what was skipped."""
    width, named = layout.width, layout.named_width
    names = [name for name in layout.header or () if name]
    buffer = io.BytesIO()
    buffer.write(_SKIPPED_LINE)
    out = io.TextIOWrapper(buffer, "utf-8", newline="")
    writer = csv.writer(out)
    lines, skipped = array("q"), set()
    for record in records(data, layout.separator, layout.start, stop, line=layout.line, sheet=layout.sheet):
        cells = record.cells
        if not any(cell.strip(PADDING) for cell in cells):
            if not (keep_empty and max(len(cells), 1) == width):
                skipped.add("skipped blank rows")
                continue
            cells = [""] * width
        elif is_comment(cells, width):
            skipped.add("skipped comments")
            continue
        elif names and names[-1] in "".join(cells[-1 - width + named :]) and _filled(record) == names:
            skipped.add(REPEATS)
            continue
        if len(cells) not in (width, named):
            raise _ragged(record, layout)
        writer.writerow(cells if len(cells) == width else cells + [""] * (width - named))
        lines.append(record.line)
    out.flush()
    if not lines:
        raise NoRowsError("The file has column names but no rows.")
    return buffer.getvalue(), np.array(lines, np.int64), sorted(skipped)


def _ragged(record: Record, layout: Layout) -> InputError:
    line, count, width = record.line, len(record.cells), layout.named_width
    others = "the header has" if layout.header else "the other rows have"
    fix = "add the missing cells, even if empty" if count < width else "quote cells that hold the separator"
    fields = "1 field" if count == 1 else f"{count} fields"
    return InputError(f"Line {line} has {fields} but {others} {width}; {fix}, or check --separator.")
