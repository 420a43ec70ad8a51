"""Rows that sum up others: totals, subtotals and means. A label alone never proves one."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.table.names import folded
from slopewise.table.spelling.cells import matching
from slopewise.table.spelling.rules import PADDING, is_number, is_plain, is_value

_TOTAL = re.compile(
    r"(?:(?:grand)?totals?|totale|totaal|sum|summe|suma|gesamt|(?:over)?all|average|mean|[총합]?계|총?합계?|전체|전국|평균"
    r"|[合総总][計计]|平均):?"
)
# Below totals or means, these are not rows either.
_STATISTIC = re.compile(r"(?:count|n|median|min(?:imum)?|max(?:imum)?|sd|se|std?(?:dev)?|var(?:iance)?):?")
# Alone, or after a group's name as Excel writes them: "East Total", "서울 요약".
_SUBTOTAL = r"(?i)(?:^|\s)(?:(?:sub-?)?total|[소합총]? *계|총합계|전체|전국|요약|[小合総集]計):?\s*$"
# Also as a level may be called: "Total for East", "Total knee".
_MAYBE_SUBTOTAL = _SUBTOTAL + (
    r"|^\s*(?:sub-?)?total\b|(?:^|\s)(?:totals|\(total\)|sum|summe|gesamt|ergebnis):?\s*$"
)
_OR_ALL = _MAYBE_SUBTOTAL + r"|^\s*\(?all\)?\s*$"
_MOST_BELOW = 12
# A total with no known label is looked for in this many columns. It needs less proof if it has this many
# parts, and is this many times each.
_MOST_SUMMED, _MANY_PARTS, _MULTIPLE = 30, 10, 3
_MOST_LEVELS = 5


def _readings(column: pl.Series) -> list[pl.Series]:
    """Rough values under either decimal mark, only to see whether a row adds up."""
    if column.dtype != pl.String:
        return [column.fill_nan(None)]
    bare = (column.str.replace_all(f"[^-0-9eE{mark}]", "").str.replace(",", ".") for mark in ".,")
    return [text.cast(pl.Float64, strict=False) for text in bare]


@dataclass(frozen=True)
class Totals:
    """Which rows of a table are totals or subtotals."""

    # The other rows: a range where that will do, since a slice copies nothing.
    kept: range | NDArray[np.intp]
    skipped: list[int]
    # Kept, though they call themselves totals, as they do not add up.
    doubtful: list[int]

    @classmethod
    def among(cls, columns: Sequence[pl.Series]) -> Totals:
        widest, every = _labelled(columns, _OR_ALL), range(len(columns[0]))
        perhaps, labelled = (
            _labelled(columns, pattern) if len(widest) else widest for pattern in (_MAYBE_SUBTOTAL, _SUBTOTAL)
        )
        sets = {len(rows): rows for rows in (widest, perhaps, labelled)}.values()
        proven = (rows.tolist() for rows in sets if _are_subtotals(columns, rows))
        subtotals: list[int] = next(proven, []) or _nested_totals(columns)
        rest = np.delete(every, subtotals) if subtotals else every
        inner = _rows_within_totals([take(column, rest) for column in columns])
        skipped = sorted([*subtotals, *rest[: inner.start], *rest[inner.stop :]])
        kept, doubtful = rest[inner.start : inner.stop], np.setdiff1d(labelled, skipped).tolist()
        if not skipped and len(doubtful) == 1 and _sums_those_above(columns, doubtful[0]):
            return cls(np.delete(every, doubtful), doubtful, [])
        return cls(kept, skipped, doubtful)


def take(column: pl.Series, rows: range | NDArray[np.intp]) -> pl.Series:
    return column.slice(rows.start, len(rows)) if isinstance(rows, range) else column.gather(rows)


def _rows_within_totals(columns: Sequence[pl.Series]) -> range:
    """The rows left without totals or means at the top and the bottom."""
    start, stop = 0, len(columns[0])
    if stop < 3:
        return range(stop)
    first = stop - 1
    while first > max(stop - _MOST_BELOW, 2) and _may_follow_totals(_cells(columns, first)):
        first -= 1
    for row in range(first, stop):
        if _sums_up(columns, row, slice(0, row)) or _is_plainly_a_sum(columns, row, slice(0, row)):
            stop = row
            break
    if stop >= 3:
        is_labelled = _label(_cells(columns, 0)) is not None and _sums_up(columns, 0, slice(1, stop))
        start = int(is_labelled or _is_plainly_a_sum(columns, 0, slice(1, stop)))
    return range(start, stop)


def _may_follow_totals(cells: list[str | float | None]) -> bool:
    """Whether a row is a note, or is labelled as another summary."""
    filled = [cell for cell in cells if cell is not None]
    if len(filled) <= 1 < len(cells) and all(map(_is_word, filled)):
        return True
    word = folded(str(next(filter(_is_word, filled), "")))
    return bool(_TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word))


@np.errstate(all="ignore")
def _is_plainly_a_sum(columns: Sequence[pl.Series], row: int, rest: slice) -> bool:
    """Whatever it is called: their sum to every digit, or far beyond the rest and nearly so. Each counts."""
    evidence = 0
    for values in _summed(columns, row, rest, [1], 1e-4):
        value, others = values[row], values[rest]
        is_far = np.count_nonzero(others) >= _MANY_PARTS and abs(value) >= _MULTIPLE * np.abs(others).max()
        # A few equal parts add up to a multiple, as four orders of one do to an order of four.
        if is_far or np.count_nonzero(np.unique(others)) >= 4:
            is_exact = abs(others.sum() / value - 1) < 1e-12
            evidence += int(is_far) + int(is_exact and (abs(value) >= 100 if is_far else _is_telling(value)))
    return evidence >= 2


@np.errstate(all="ignore")
def _sums_those_above(columns: Sequence[pl.Series], row: int) -> bool:
    """As a total does, below which more rows were added."""
    summed = _summed(columns, row, slice(0, row), [1], 1e-9) if row >= 3 else []
    return any(_is_telling(values[row]) for values in summed)


def _is_small_count(total: float) -> bool:
    """Flags and such counts add up by chance."""
    return abs(total) < 10 and total % 1 == 0


def _is_telling(total: float) -> bool:
    """Small or round numbers add up to another by chance."""
    return abs(total) >= 100 and float(f"{total:.2g}") != total


def _summed(
    columns: Sequence[pl.Series], row: int, rest: slice, multiples: Sequence[int], tolerance: float
) -> list[NDArray[np.float64]]:
    """The numbers of each column in which the rest add up to one of these multiples of a row."""
    found, others = [], range(len(columns[0]))[rest]
    few = others.start, min(len(others) // max(multiples), 8)
    numeric = ((c, cell) for c in columns if (cell := c[row]) is not None and not _is_word(cell))
    for column, cell in islice(numeric, _MOST_SUMMED):
        # A few rows clear nearly every column.
        if _outweighs(cell, column.slice(*few).to_list()):
            for values in (reading.fill_null(0).to_numpy() for reading in _readings(column)):
                if np.any(np.abs(values[rest].sum() / values[row] - multiples) <= tolerance):
                    found.append(values)
                    break
    return found


def _outweighs(own: str | float, others: list[str | float | None]) -> bool:
    """Under either decimal mark. `_readings` would cost far more for a handful of cells."""

    def size(cell: str | float | None, mark: str) -> float:
        if not isinstance(cell, str):
            return abs(cell or 0.0)
        digits = re.sub(f"[^0-9{mark}]", "", cell).replace(",", ".")
        return float(digits) if is_plain(digits) else 0.0

    for mark in ".," if isinstance(own, str) else ".":
        sizes = [size(cell, mark) for cell in others]
        if size(own, mark) > 0.999 * min(sum(sizes), _MULTIPLE * max(sizes)):
            return True
    return False


def seems_totals(columns: Sequence[pl.Series], row: int) -> bool:
    """Whether a row alone has a label of totals, or has numbers far beyond all others."""
    cells = _cells(columns, row)
    if (label := _label(cells)) is not None:
        return bool((columns[label].str.strip_chars(PADDING) == cells[label]).sum() == 1)
    # A row with a gap and no word needs less to show it.
    is_bare, n_far = None in cells and not any(map(_is_word, cells)), 0
    if len(columns[0]) < 30:
        return False
    for column in [c for c, cell in zip(columns, cells, strict=True) if not _is_word(cell)][:_MOST_SUMMED]:
        sizes = np.abs(_readings(column)[0].fill_null(0).to_numpy())
        others = np.delete(sizes, row)
        # No file has so many parts that its total would be further out than this.
        is_sized = is_bare or others.sum() < sizes[row] < 1e5 * others.sum()
        n_far += bool(is_sized and sizes[row] > 10 * others.max() > 0)
    return n_far >= 2


def _labelled(columns: Sequence[pl.Series], pattern: str) -> NDArray[np.intp]:
    """The rows with such a label."""
    # Labels stand on the left and show early, which spares other tables the search.
    labels = [c for c in columns[:10] if c.dtype == pl.String and c.head(2000).str.contains(pattern).any()]
    return np.flatnonzero(np.any([matching(column, pattern) for column in labels], axis=0))


@np.errstate(all="ignore")
def _are_subtotals(columns: Sequence[pl.Series], rows: NDArray[np.intp]) -> bool:
    """Whether in some column each of these rows sums the run of rows above it, or each the run below."""
    if len(rows) < 2:
        return False
    edges = np.concatenate([[-1], rows, [len(columns[0])]])
    lengths = np.diff(edges) - 1
    for reading in (reading for column in columns for reading in _readings(column)):
        values = reading.fill_null(0).to_numpy()
        before = np.append(0, np.cumsum(values))
        sums = before[edges[1:]] - before[edges[:-1] + 1]
        for side in (slice(-1), slice(1, None)):
            # A grand total has no run of its own, and a run of one row proves nothing.
            agree = np.isclose(values[rows], sums[side], 5e-3, 0) | (lengths[side] == 0)
            proofs = sums[side][lengths[side] > 1]
            if agree.all() and np.count_nonzero(proofs) > 1 and not all(map(_is_small_count, proofs)):
                return True
    return False


@np.errstate(all="ignore")
def _nested_totals(columns: Sequence[pl.Series]) -> list[int]:
    """A grand total and its subtotals, as a pivot table or SQL's ROLLUP has them, whatever their labels."""
    every = range(len(columns[0]))
    for grand, rest in ((every[-1], slice(-1)), (0, slice(1, None))) if len(every) > 6 else ():
        # The other rows hold the total once for each level.
        summed = _summed(columns, grand, rest, range(2, _MOST_LEVELS + 1), 1e-9)
        if telling := [v / v[grand] for v in summed if _is_telling(v[grand]) and len(np.unique(v)) > 6]:
            shares = np.mean(telling, axis=0)
            for rows in every[rest], every[rest][::-1]:
                if subtotals := _sums_of_runs(shares.tolist(), rows, round(shares[rest].sum()) - 1):
                    return sorted([grand, *subtotals])
    return []


def _sums_of_runs(shares: list[float], rows: range, n_levels: int) -> list[int]:
    """The rows that close a group of some level, if all do close and two have several rows."""
    found, unclosed, level, length, n_long = [], [0.0] * n_levels, 0, 0, 0
    for row in rows:
        if level < n_levels and shares[row] and math.isclose(shares[row], unclosed[level], rel_tol=1e-9):
            found.append(row)
            unclosed[level], n_long = 0.0, n_long + (length > 1)
            level, length = level + 1, 0
        else:
            unclosed, level, length = [run + shares[row] for run in unclosed], 0, length + 1
    return found if n_long > 1 and not any(unclosed) else []


def _cells(columns: Sequence[pl.Series], row: int) -> list[str | float | None]:
    cells = (column[row] for column in columns)
    return [cell.strip(PADDING) or None if isinstance(cell, str) else cell for cell in cells]


def _is_word(cell: str | float | None) -> bool:
    return isinstance(cell, str) and not is_number(cell)


def _label(cells: list[str | float | None]) -> int | None:
    """Where a row's first word stands, if that word is Total or the like."""
    first = next((i for i, cell in enumerate(cells) if _is_word(cell)), None)
    return first if first is not None and _TOTAL.fullmatch(folded(str(cells[first]))) else None


@np.errstate(all="ignore")
def _sums_up(columns: Sequence[pl.Series], row: int, rest: slice) -> bool:
    cells = _cells(columns, row)
    label = _label(cells)
    if label is not None:
        beside = columns[label][rest].drop_nulls().str.strip_chars(PADDING)
        if (beside == cells[label]).any():
            return False
        if len(beside) and all(map(is_value, beside.head(20))):
            return True
    elif None not in cells or any(map(_is_word, cells)):
        return False
    # Without a label, only exact sums in every filled cell will do.
    tolerance = 1e-9 if label is None else 5e-3
    sums, means, is_proven = [], [], False
    for column, cell in zip(columns, cells, strict=True):
        if cell is not None and not _is_word(cell):
            readings = [(v[row], v[rest].drop_nulls().to_numpy()) for v in _readings(column)]
            readings = [
                (value, others) for value, others in readings if value and np.count_nonzero(others) > 1
            ]
            totals = [value for value, others in readings if np.isclose(value, others.sum(), tolerance, 0)]
            sums.append(bool(totals))
            is_proven |= not all(map(_is_small_count, totals))
            means.append(any(np.isclose(value, others.mean(), tolerance, 0) for value, others in readings))
            if label is None and not sums[-1]:
                return False
    return len(sums) >= 2 if label is None else is_proven or (bool(sums) and (all(sums) or all(means)))
