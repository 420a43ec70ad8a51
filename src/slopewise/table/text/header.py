"""Finding the column names among the first rows of a file, below any titles and comments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high

from slopewise.errors import InputError
from slopewise.table.names import folded
from slopewise.table.spelling.rules import Rules, is_value
from slopewise.table.text.records import Record

# Enough columns to tell names from values, however wide the table is.
_COLUMNS_SEEN = 200
# What people write for a value that they lack. A laboratory's result, unlike "error", never heads a column.
_MARKER = (
    r"(?P<result>[<>≤≥]=? ?[0-9.,]+|(?i:n[./]?d\.?|bdl|<?lo[dq]))|N[./]?[A-Z]\.?|[-–—*?._]+|[<>≤≥][^>]*"
    r"|(?i:unk(?:nown)?|missing|err(?:or)?|fail(?:ed)?|invalid|undefined|pending|refused|blank|empty|nil|tb[acd]"
    r"|not?[ _-].+)"
)
# Only the commonest units and types, which no row of data would hold.
_UNIT = (
    r"(?:[kcmµμnMG]?(?:[gmslLVAWJNK]|Wh|Hz|Pa|mol)|h|min|ft|in|lbs?|year|day)s?[23²³]?(?:/.+)?|.*[°℃].*|[%$€£]"
    r"|pp[mb]|rpm|mmHg|m?bar|psi|Nm|USD|EUR|GBP"
    r"|continuous|discrete|class|meta|numeric|number|double|integer|(?:float|int)[0-9]*|<(?:dbl|int)>"
)
# The unit of a pure number.
_NO_UNIT = frozenset(("[-]", "(-)"))


def _filled(row: Record) -> int:
    return len(row.cells) - row.cells.count("")


def _is_remark(row: Record) -> bool:
    return re.match(r"#[#\s]|```", row.cells[0]) is not None or row.cells[0] == "#"


def _matches(pattern: str, words: list[str]) -> list[re.Match[str]]:
    return [found for word in words if (found := re.fullmatch(pattern, word.strip("()[]")))]


def _are_markers(words: list[str]) -> bool:
    """Whether words stand for values, as `unknown` and `<5` do."""
    found = _matches(_MARKER, words)
    return (len(found) == len(words) > 0 and _NO_UNIT.isdisjoint(words)) or any(m["result"] for m in found)


def _is_ruler(row: Record) -> bool:
    """The dashes that Markdown and database clients draw under the names."""
    return not "".join(row.cells).strip("-:") and any("---" in cell for cell in row.cells)


def _are_units(row: Record, words: list[str]) -> bool:
    """One word among the values is more likely a stray."""
    return len(words) >= 2 or all(re.fullmatch(r"[(\[].*[)\]]|-|", cell) for cell in row.cells)


def _are_codes(row: Record, words: list[str]) -> bool:
    """Words that differ between columns, or one that marks the target."""
    return len(set(words)) >= 2 or _filled(row) == 1


def _is_year(cell: str) -> bool:
    return re.fullmatch("(19|20)[0-9]{2}", cell) is not None


class Head:
    """The first rows of a table that are not blank, stripped of padding. Most have `width` cells."""

    def __init__(self, rows: list[Record], width: int, rules: Rules, expected: Sequence[str]) -> None:
        self._rows, self._width, self._rules = rows, width, rules
        self._expected = {folded(name) for name in expected}
        self._nameless = bool(expected) and all(re.fullmatch("x[0-9]+", name) for name in expected)
        full = [row for row in rows if len(row.cells) == width and not _is_remark(row)] or rows
        usual = median_high(map(_filled, full))
        self._top = next((i for i, row in enumerate(rows) if self._is_full(row, usual)), 0)
        self._below = [row.cells for row in rows[self._top + 1 :] if len(row.cells) == width]
        self._value_columns = set(filter(self._holds_values, range(min(width, _COLUMNS_SEEN))))

    def locate(self, header: bool | None) -> tuple[Record | None, int]:
        """The header, if there is one, and the position of the first row of data."""
        rows = self._rows
        if header is not False:
            top = self._best_names()
            # A row passed over as a title may be all the header there is: "# x,y", or one with too few names.
            above = rows[top - 1] if top else None
            if self._names_columns(rows[top], insisted=bool(header)):
                return rows[top], self._below_units(top)
            if above and (names := self._as_last_resort(above)):
                return names, top
            if header:
                return rows[top], top + 1
        first = self._top
        while first and not _is_remark(rows[first - 1]) and self._is_data(rows[first - 1]):
            first -= 1
        return None, first

    def could_be_data(self, row: Record) -> bool:
        """Of a row that is passed over: whether it has a row's cells, and no known unit or wanted name."""
        words = self._tally(row)[1]
        known = self._wanted(row) or _matches(_UNIT, words) or _NO_UNIT.intersection(words)
        # Dashes that stand for values would be alike.
        return len(row.cells) == self._width and not (known or (_is_ruler(row) and len(set(words)) > 1))

    def is_guessed(self, names: Record) -> bool:
        """Whether a header has a row's cells and no wanted name. No spelling tells lost,broken from names."""
        is_remark = any(row.line == names.line and _is_remark(row) for row in self._rows)
        return len(names.cells) == self._width and not (self._wanted(names) or is_remark)

    def _is_full(self, row: Record, usual: int) -> bool:
        length = len(row.cells)
        fits = abs(length - self._width) <= 1 or (length > self._width and not any(row.cells[self._width :]))
        comment = _is_remark(row) or (row.cells[0].startswith("#") and _filled(row) < self._width)
        return fits and not comment and (2 * _filled(row) > usual or (not row.cells[0] and length == 2))

    def _is_data(self, row: Record) -> bool:
        values, words = self._tally(row)
        return all(is_value(cell) or self._rules.is_missing(cell) for cell in row.cells) or (
            len(row.cells) == self._width and bool(values or self._recurring(row)) and not words
        )

    def _holds_values(self, column: int) -> bool:
        cells = [row[column] for row in self._below if not self._rules.is_missing(row[column])]
        words = [cell for cell in cells if not is_value(cell)]
        return bool(cells) and 2 * len(words) <= len(cells) and len(set(words)) <= 3

    def _tally(self, row: Record) -> tuple[list[str], list[str]]:
        """The values and the words that a row has in the columns that hold values."""
        cells = [row.cells[j] for j in sorted(self._value_columns) if j < len(row.cells)]
        cells = [cell for cell in cells if not self._rules.is_missing(cell)]
        return [cell for cell in cells if is_value(cell)], [cell for cell in cells if not is_value(cell)]

    def _recurring(self, row: Record) -> int:
        """How many of a row's words come again in their column, as levels do and names do not."""
        others = [cells for cells in self._below if cells != row.cells]
        return sum(
            bool(cell) and j not in self._value_columns and any(cells[j] == cell for cells in others)
            for j, cell in enumerate(row.cells[: min(self._width, _COLUMNS_SEEN)])
        )

    def _is_wordy(self, row: Record) -> bool:
        values, words = self._tally(row)
        return bool(words) and not values and not self._recurring(row)

    def _wanted(self, row: Record) -> int:
        names = (folded(name) for cell in row.cells for name in {cell, cell.strip("'")})
        return len(self._expected.intersection(names)) if self._expected else 0

    def _best_names(self) -> int:
        """Of the rows of words that open the table, such as group titles, names and units, the names."""

        def merit(row: Record) -> tuple[int, ...]:
            distinct, words = len(set(row.cells) - {""}), len(self._tally(row)[1])
            return self._wanted(row), len(row.cells) == self._width, distinct, words

        rows, best = self._rows, self._top
        for i in range(best + 1, len(rows) - 1):
            if self._is_wordy(rows[i]) and rows[i].cells != rows[best].cells:
                set_apart = rows[i].line > rows[i - 1].line + 1 and merit(rows[i]) == merit(rows[best])
                if set_apart or merit(rows[i]) > merit(rows[best]):
                    best = i
            elif len(rows[i].cells) == self._width and 2 * _filled(rows[i]) > self._width:
                break
        return best

    def _names_columns(self, row: Record, *, insisted: bool) -> bool:
        values, words = self._tally(row)
        if self._wanted(row) and (
            self._wanted(row) == len(self._expected) or not all(map(is_value, row.cells))
        ):
            return True
        # Different words may only look like markers, as no_rooms and no_baths do.
        if self._nameless and len(set(words)) == 1 and _are_markers(words) and not insisted:
            return False
        if not values and not words:
            if any(map(is_value, row.cells[:_COLUMNS_SEEN])) or self._nameless:
                return False
            return not self._value_columns and 2 * self._recurring(row) < len(row.cells)
        if len(words) > len(values) or self._counts_columns(values, bool(words)):
            return True
        if words and not insisted:
            raise InputError(
                f"Line {row.line} mixes words and numbers, so it could be column names or data; "
                "pass --header or --no-header."
            )
        return bool(words)

    def _counts_columns(self, values: list[str], beside_words: bool) -> bool:
        """Whether numbers in the first row are names: years, or the 0, 1, 2 that pandas writes."""
        if not all(value.isdecimal() and len(value) < 10 for value in values):
            return False
        rising = all(int(a) < int(b) for a, b in pairwise(values))
        if beside_words:
            return rising
        columns = [[cells[j] for cells in self._below] for j in self._value_columns]
        if rising and all(map(_is_year, values)):
            # Unlike data, which would be near the numbers below them.
            return not any(re.match(r"[0-9]{4}(\.|$)", cell) for column in columns for cell in column) or (
                len(values) >= 3 and not all(_is_year(column[0]) for column in columns)
            )
        fractional = sum(any("." in cell for cell in column) for column in columns)
        counted = values == [str(i) for i in range(len(values))]
        return counted and (len(values) >= 5 or fractional >= 2)

    def _as_last_resort(self, row: Record) -> Record | None:
        cells = row.cells
        if _is_remark(row):
            # NumPy puts "# " before a header, but "#" and "# of rooms" are names.
            if cells[0] == "#" and len(cells) > self._width:
                cells = cells[1:]
            cells = [re.sub(r"^#+\s+(?!of )", "", cells[0]), *cells[1:]]
            row = row._replace(cells=cells)
            return row if len(cells) == self._width and self._is_wordy(row) else None
        return row if _filled(row) > 1 and not any(map(is_value, cells)) else None

    def _below_units(self, top: int) -> int:
        """The first row past any units under the names, and past the types or codes that may follow them."""
        at = top + 1
        for row in self._rows[at:-1][:3]:
            if len(row.cells) != self._width or not self._is_wordy(row) or row.cells == self._rows[top].cells:
                break
            words = self._tally(row)[1]
            fits = _are_units if at == top + 1 else _are_codes
            if not _is_ruler(row) and (_are_markers(words) or not fits(row, words)):
                break
            at += 1
        return at
