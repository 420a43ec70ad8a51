"""Working out from the head of a text file how its rows are laid out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from slopewise.errors import InputError, NoRowsError
from slopewise.table.base import Doubt
from slopewise.table.names import check_width, folded, quoted
from slopewise.table.spelling.rules import LEADING_ZERO, Rules, decimal_shown, is_number, is_plain, is_value
from slopewise.table.text.decoding import Data
from slopewise.table.text.header import Head
from slopewise.table.text.records import Record, is_client_line, is_comment, records

# In order of preference: a comma between semicolons is a decimal mark.
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}
_HEAD_ROWS, _HEAD_BYTES, _FEWEST_ROWS = 100, 2**16, 12


@dataclass(frozen=True)
class Layout:
    """All that is needed to parse any run of whole rows of one file."""

    separator: str
    # The header's cells, one for each field of a row, or None.
    header: tuple[str, ...] | None
    width: int
    # The byte and the line at which the rows start.
    start: int
    line: int
    # By position, the columns that begin with bare numbers, each with its missing marker.
    numeric: dict[int, str]
    # Those of them that begin with whole numbers, and so may yet turn out to be codes.
    whole: frozenset[int]
    rules: Rules
    remarks: tuple[str, ...]
    # The text was made from a spreadsheet, whose rows are its lines.
    sheet: bool = False
    # By position, the columns that have something in the first rows.
    filled: frozenset[int] = frozenset()
    # Of the lines above the rows; see `Table.doubts`.
    doubts: tuple[Doubt, ...] = ()
    # Of a sheet: the lines on which a formula sums up its own column.
    summing: tuple[int, ...] = ()

    @property
    def named_width(self) -> int:
        """The width without any unnamed columns at the end, which a row need not have."""
        return max((i + 1 for i, name in enumerate(self.header or ()) if name), default=self.width)


def find_layout(
    data: Data,
    rules: Rules,
    separator: str | None = None,
    header: bool | None = None,
    expected: Sequence[str] = (),
    *,
    sheet: bool = False,
) -> Layout:
    """The layout of UTF-8 text, of which only the head is read."""
    start, line = 0, 1
    if declared := re.match(rb'(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?[,;\t]*\r?\n', data[:1000]):
        start, line, separator = declared.end(), 2, separator or declared[1].decode()
    if separator is None:
        heads = {mark: _head(data, mark, start, line, sheet) for mark in _SEPARATORS}
        separator = _choose_separator(heads, expected)
        rows = heads.get(separator) or _head(data, separator, start, line, sheet)
    else:
        separator = _checked_separator(separator)
        rows = _head(data, separator, start, line, sheet)
    if not rows:
        raise NoRowsError("The file is empty.")
    width = _usual_width(rows)[0]
    check_width(width)
    head = Head(rows, width, rules, expected)
    names, first = head.locate(header)
    body = [row for row in rows[first:] if not is_comment(row.cells, width)]
    if not body:
        raise NoRowsError("The file has column names but no rows; if its only row is data, pass --no-header.")
    labels = None
    if names:
        labels = _labels(names.cells, body)
        width = len(labels)
    sample = [row.cells for row in body if len(row.cells) == width]
    if not sheet:
        shown = decimal_shown(cell for cells in sample[: 1 + 20_000 // width] for cell in cells)
        rules = replace(rules, shown=shown, separator=separator if width > 1 else "")
    numeric, whole = _numeric_columns(sample, rules)
    remarks = _remarks(rows, names, first, sample, rules)
    doubts = _doubts(head, rows[: first + 1], names, header) if expected else ()
    begin = rows[first]
    # Empty rows right under the header belong to the body, as do those that open a file of new rows.
    if names:
        following = records(data, separator, names.offset, line=names.line, sheet=sheet, strict=False)
        begin = next(r for r in following if r.line > rows[first - 1].line and not is_client_line(r.cells))
    elif expected and not first:
        begin = Record([], line, start)
    filled = frozenset(i for i, column in enumerate(zip(*sample, strict=True)) if any(column))
    place = begin.offset, begin.line
    return Layout(separator, labels, width, *place, numeric, whole, rules, remarks, sheet, filled, doubts)


def _checked_separator(given: str) -> str:
    by_name = {name: mark for mark, name in _SEPARATORS.items()} | {"\\t": "\t", "whitespace": " "}
    separator = by_name.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InputError(f"--separator must be one ASCII character, 'tab' or 'space', not {quoted(given)}.")
    return separator


def _head(data: Data, separator: str, start: int, line: int, sheet: bool) -> list[Record]:
    rows: list[Record] = []
    counted = 0
    for record in records(data, separator, start, line=line, sheet=sheet, strict=False):
        row = record.stripped()
        if any(row.cells) and not is_client_line(row.cells):
            rows.append(row)
            # A long preamble of comments must not use up the sample.
            counted += not row.cells[0].startswith("#") or len(rows) > 100 * _HEAD_ROWS
            if counted >= _HEAD_ROWS or (counted >= _FEWEST_ROWS and row.offset > _HEAD_BYTES):
                break
    return rows


def _uncommented(rows: list[Record]) -> list[Record]:
    return [row for row in rows if not row.cells[0].startswith(("#", "```"))] or rows


def _usual_width(rows: list[Record]) -> tuple[int, float]:
    """The commonest number of cells (of equals, the one seen last), and the share of rows that have it."""
    rows = _uncommented(rows)
    widths = Counter(len(row.cells) for row in reversed(rows))
    # Titles may outnumber the rows of a short table.
    if len(rows) > 2 and len(rows[-2].cells) == len(rows[-1].cells) > 1:
        del widths[1]
    ((width, count),) = widths.most_common(1) or [(1, 0)]
    return width, count / max(widths.total(), 1) - 1e-3 * (len(rows) - widths.total())


def _choose_separator(heads: dict[str, list[Record]], expected: Sequence[str]) -> str:
    """The separator that gives most rows the same width. A lone column gets one that splits nothing."""
    shares = {}
    for mark, rows in heads.items():
        width, share = _usual_width(rows)
        if rows and sum(len(row.cells) > 1 for row in rows) > 0.3 * len(rows) and mark != " ":
            shares[mark] = share if width > 1 else 0.0
        elif width > 1 and share > 0.5:
            shares[mark] = share
    spaced = shares.pop(" ", None)
    best = max(shares, key=shares.__getitem__, default=None)
    rows = _uncommented(heads[" "]) if spaced is not None else []
    width = _usual_width(rows)[0]
    # R's header is one name short, which must not count against spaces.
    if rows and len(rows[0].cells) == width - 1 > 1:
        spaced = _usual_width(rows[1:])[1]
    if best == "\t" and spaced == 1 and _tabs_only_align(heads["\t"]):
        return " "
    if spaced is not None and best in (None, ","):
        cells = [cell for row in rows if len(row.cells) == width for cell in row.cells]
        # Commas separate nothing if every one stands inside a number, or in text that must have been quoted.
        innocent = all(is_number(cell) or " " in cell for cell in cells if "," in cell)
        if innocent and spaced >= shares.get(",", 0):
            best = " "
    if best is None:
        return ","
    return "\t" if best in " ," and _is_one_column(heads, best, expected) else best


def _tabs_only_align(tabbed: list[Record]) -> bool:
    """Whether tabs stand among runs of spaces: they leave several numbers in a cell, and the rows uneven."""
    tabbed = _uncommented(tabbed)
    crowded = (cell.split() for row in tabbed for cell in row.cells if "  " in cell)
    return _usual_width(tabbed)[1] < 1 and any(all(map(is_number, words)) for words in crowded)


def _is_one_column(heads: dict[str, list[Record]], mark: str, expected: Sequence[str]) -> bool:
    """Whether a name stands over cells such as 1,5 or New York, which only seem to be split."""
    lines, split = _uncommented(heads["\t"]), _uncommented(heads[mark])
    if len(lines) < 2 or any(len(row.cells) > 1 for row in lines):
        return False
    if folded(lines[0].cells[0]) in map(folded, expected):
        return True
    if mark == ",":
        return len(split[0].cells) == 1 and all(is_number(row.cells[0]) for row in lines[1:])
    if all(map(is_number, split[-1].cells)):
        return False
    has_values = any(is_value(cell) for row in split[1:] for cell in row.cells)
    same_width = len({len(row.cells) for row in split}) == 1
    quoted_words = lines[0].cells != [" ".join(split[0].cells)]
    wordy_second = len(split) > 2 and not any(map(is_value, split[1].cells))
    if len(split[0].cells) == 1 and not (wordy_second and has_values):
        return True
    return not (has_values or same_width or quoted_words)


def _labels(labels: list[str], body: list[Record]) -> tuple[str, ...]:
    """The header's cells, lined up with the rows' if the difference has an innocent cause."""
    width = _usual_width(body)[0]
    rows = [row.cells for row in body if len(row.cells) == width]
    if width < len(labels) and not any(labels[width:]):
        return tuple(labels[:width])
    if width > len(labels) and not any(any(cells[len(labels) :]) for cells in rows):
        return (*labels, *[""] * (width - len(labels)))
    if width == len(labels) + 1 and len(rows) == len(body) > 1:
        # R writes no name over its row labels, which are distinct words or rising whole numbers.
        first = [cells[0] for cells in rows]
        numbers = [int(cell) for cell in first if cell.isdecimal() and len(cell) < 19]
        rising = len(numbers) == len(first) and numbers == sorted(numbers) and numbers[-1] <= 2 * len(first)
        if len(set(first)) == len(first) and (rising or not any(map(is_value, first))):
            return ("", *labels)
    return tuple(labels)


def _numeric_columns(sample: list[list[str]], rules: Rules) -> tuple[dict[int, str], frozenset[int]]:
    numeric, whole = {}, set()
    mark = "," if rules.comma_is_decimal else "."
    for position, column in enumerate(zip(*sample, strict=True)):
        others = {cell for cell in column if not is_plain(cell.replace(mark, "."))}
        markers = others - {""}
        if len(markers) > 1 or not all(map(rules.is_missing, markers)) or others.issuperset(column):
            continue
        if all(cell.isdigit() or cell in others for cell in column):
            if any(re.match(LEADING_ZERO, cell) for cell in column):
                continue
            whole.add(position)
        numeric[position] = markers.pop() if markers else "NA"
    return numeric, frozenset(whole)


def _skipped_text(top: Record) -> str:
    return f"skipped the text above line {top.line}"


def _skipped_units(units: list[Record]) -> str:
    return f"skipped the units on line{'s' * (len(units) > 1)} {', '.join(str(row.line) for row in units)}"


def _doubts(head: Head, rows: list[Record], names: Record | None, header: bool | None) -> tuple[Doubt, ...]:
    """`rows` ends with the first row of data."""
    if names is None:
        return (Doubt(_skipped_text(rows[-1])),) if any(map(head.could_be_data, rows[:-1])) else ()
    doubts = []
    if header is None and head.is_guessed(names):
        doubts.append(Doubt(f"took line {names.line} for column names", is_header=True))
    if any(map(head.could_be_data, units := [row for row in rows[:-1] if row.line > names.line])):
        doubts.append(Doubt(_skipped_units(units)))
    return tuple(doubts)


def _remarks(
    rows: list[Record], names: Record | None, first: int, sample: list[list[str]], rules: Rules
) -> tuple[str, ...]:
    remarks = []
    if rules.separator and rules.separator != ",":
        remarks.append(f"{_SEPARATORS.get(rules.separator, quoted(rules.separator))}-separated")
        undecided = rules.point_is_decimal and not (rules.decimal or rules.shown)
        if undecided and any("." in cell and is_plain(cell) for cells in sample for cell in cells):
            remarks.append("points as decimal marks")
    top = names or rows[first]
    if top.line != rows[0].line:
        remarks.append(_skipped_text(top))
    if names is None:
        remarks.append("no header, so the columns are x1, x2, ...")
    elif units := [row for row in rows[:first] if row.line > names.line]:
        remarks.append(_skipped_units(units))
    if names and names.cells[0] and sample and len(sample[0]) > len(names.cells) and sample[0][-1]:
        remarks.append("the header is one name short, so the first column is taken for row labels")
    return tuple(remarks)
