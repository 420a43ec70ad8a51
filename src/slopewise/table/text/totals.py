"""Rows of totals or means at the top and the bottom of a table. A label alone never proves one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.table.names import folded
from slopewise.table.spelling.rules import PADDING, is_value
from slopewise.table.text.subtotals import find_subtotals
from slopewise.table.text.summaries import labelled_end, start_of_summary, statistics_called
from slopewise.table.text.sums import (
    MOST_SUMMED,
    MULTIPLE,
    TOTAL,
    Cell,
    cells_of,
    columns_that_sum,
    is_small_count,
    is_telling,
    is_word,
    readings_of,
)

_MOST_BESIDE = 12
# A total with no known label needs less proof if it has this many parts.
_MANY_PARTS = 10


@dataclass(frozen=True)
class Totals:
    """Which rows of a table are totals or subtotals."""

    # The other rows: a range where that will do, since a slice copies nothing.
    kept: range | NDArray[np.intp]
    skipped: list[int]
    # Kept, though they call themselves totals, as they do not add up.
    doubtful: list[int]

    @classmethod
    def among(
        cls, columns: Sequence[pl.Series], after_gaps: Sequence[int] = (), summing: Sequence[int] = ()
    ) -> Totals:
        """Some rows come `after_gaps` in the file, and some have formulas `summing` up their columns."""
        n_rows, stop = len(columns[0]), start_of_summary(columns, after_gaps)
        found = cls._by_their_sums(columns if stop == n_rows else [column[:stop] for column in columns])
        # Such a formula adds up only the rows that a filter shows, and may never have been calculated.
        told = sorted({*found.doubtful, *labelled_end(columns)}.intersection(summing)) if summing else []
        skipped = sorted({*found.skipped, *told, *range(stop, n_rows)})
        kept = np.setdiff1d(found.kept, told) if told else found.kept
        return cls(kept, skipped, [row for row in found.doubtful if row not in told])

    @classmethod
    def _by_their_sums(cls, columns: Sequence[pl.Series]) -> Totals:
        every, (subtotals, labelled) = range(len(columns[0])), find_subtotals(columns)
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
    while first > max(stop - _MOST_BESIDE, 2) and _may_follow_totals(cells_of(columns, first)):
        first -= 1
    for row in range(first, stop):
        if _sums_up(columns, row, slice(0, row)) or _is_plainly_a_sum(columns, row, slice(0, row)):
            stop = row
            break
    while start < min(stop - 2, _MOST_BESIDE) and _label(cells_of(columns, start)) is not None:
        start += 1
    while start and not all(_sums_up(columns, row, slice(start, stop)) for row in range(start)):
        start -= 1
    return range(start or int(stop >= 3 and _is_plainly_a_sum(columns, 0, slice(1, stop))), stop)


def _may_follow_totals(cells: list[Cell]) -> bool:
    """Whether a row is a note, or is labelled as another summary."""
    filled = [cell for cell in cells if cell is not None]
    if len(filled) <= 1 < len(cells) and all(map(is_word, filled)):
        return True
    return bool(statistics_called(next(filter(is_word, filled), None)))


@np.errstate(all="ignore")
def _is_plainly_a_sum(columns: Sequence[pl.Series], row: int, rest: slice) -> bool:
    """Whatever it is called: their sum to every digit, or far beyond the rest and nearly so. Each counts."""
    evidence = 0
    for values in columns_that_sum(columns, row, rest, [1], 1e-4):
        value, others = values[row], values[rest]
        is_far = np.count_nonzero(others) >= _MANY_PARTS and abs(value) >= MULTIPLE * np.abs(others).max()
        # A few equal parts add up to a multiple, as four orders of one do to an order of four.
        if is_far or np.count_nonzero(np.unique(others)) >= 4:
            is_exact = abs(others.sum() / value - 1) < 1e-12
            evidence += int(is_far) + int(is_exact and (abs(value) >= 100 if is_far else is_telling(value)))
    return evidence >= 2


@np.errstate(all="ignore")
def _sums_those_above(columns: Sequence[pl.Series], row: int) -> bool:
    """As a total does, below which more rows were added."""
    summed = columns_that_sum(columns, row, slice(0, row), [1], 1e-9) if row >= 3 else []
    return any(is_telling(values[row]) for values in summed)


def seems_totals(columns: Sequence[pl.Series], row: int) -> bool:
    """Whether a row alone has a label of totals, or has numbers far beyond all others."""
    cells = cells_of(columns, row)
    if (label := _label(cells)) is not None:
        return bool((columns[label].str.strip_chars(PADDING) == cells[label]).sum() == 1)
    if row and row - 1 in labelled_end(columns):
        return True
    # A row with a gap and no word needs less to show it.
    is_bare, n_far = None in cells and not any(map(is_word, cells)), 0
    if len(columns[0]) < 30:
        return False
    for column in [c for c, cell in zip(columns, cells, strict=True) if not is_word(cell)][:MOST_SUMMED]:
        sizes = np.abs(readings_of(column)[0].fill_null(0).to_numpy())
        others = np.delete(sizes, row)
        # No file has so many parts that its total would be further out than this.
        is_sized = is_bare or others.sum() < sizes[row] < 1e5 * others.sum()
        n_far += bool(is_sized and sizes[row] > 10 * others.max() > 0)
    return n_far >= 2


def _label(cells: list[Cell]) -> int | None:
    """Where a row's first word stands, if that word is Total or the like."""
    first = next((i for i, cell in enumerate(cells) if is_word(cell)), None)
    return first if first is not None and TOTAL.fullmatch(folded(str(cells[first]))) else None


@np.errstate(all="ignore")
def _sums_up(columns: Sequence[pl.Series], row: int, rest: slice) -> bool:
    cells = cells_of(columns, row)
    label = _label(cells)
    if label is not None:
        beside = columns[label][rest].drop_nulls().str.strip_chars(PADDING)
        if (beside == cells[label]).any():
            return False
        if len(beside) and all(map(is_value, beside.head(20))):
            return True
    elif None not in cells or any(map(is_word, cells)):
        return False
    # Without a label, only exact sums in every filled cell will do.
    tolerance = 1e-9 if label is None else 5e-3
    sums, means, is_proven = [], [], False
    for column, cell in zip(columns, cells, strict=True):
        if cell is not None and not is_word(cell):
            readings = [(v[row], v[rest].drop_nulls().to_numpy()) for v in readings_of(column)]
            readings = [
                (value, others) for value, others in readings if value and np.count_nonzero(others) > 1
            ]
            totals = [value for value, others in readings if np.isclose(value, others.sum(), tolerance, 0)]
            sums.append(bool(totals))
            is_proven |= not all(map(is_small_count, totals))
            means.append(any(np.isclose(value, others.mean(), tolerance, 0) for value, others in readings))
            if label is None and not sums[-1]:
                return False
    return len(sums) >= 2 if label is None else is_proven or (bool(sums) and (all(sums) or all(means)))
