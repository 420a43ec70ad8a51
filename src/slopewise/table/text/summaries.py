"""A block of statistics below a table, each of which the rows above it must bear out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from slopewise.table.names import folded
from slopewise.table.text.sums import MOST_SUMMED, TOTAL, Cell, cells_of, is_small_count, is_word, readings_of

Statistic = Callable[[Any], Any]
# Gives `readings_of` the column at a place.
Readings = Callable[[int], list[pl.Series]]

_SUM_OR_MEAN: list[Statistic] = [np.sum, np.mean]
_BY_LABEL: dict[str, list[Statistic]] = {
    TOTAL.pattern: _SUM_OR_MEAN,
    "avg": [np.mean],
    "count|n": [len],
    "median|50%": [np.median],
    "25%": [partial(np.quantile, q=0.25)],
    "75%": [partial(np.quantile, q=0.75)],
    "min(?:imum)?": [np.min],
    "max(?:imum)?": [np.max],
    "sd|st(?:d|andard)?(?:dev(?:iation)?)?": [np.std, partial(np.std, ddof=1)],
    "sem?|st(?:d|andard)?err(?:or)?": [lambda values: np.std(values, ddof=1) / np.sqrt(len(values))],
    "var(?:iance)?": [np.var, partial(np.var, ddof=1)],
}
_MOST_ROWS, _MOST_GAPS = 60, 4


def statistics_called(label: Cell) -> list[Statistic]:
    """What a row with this label could hold."""
    word = re.sub("[.:]", "", folded(label)) if isinstance(label, str) else ""
    return next((found for pattern, found in _BY_LABEL.items() if re.fullmatch(pattern, word)), [])


def labelled_end(columns: Sequence[pl.Series]) -> range:
    """The last rows, as far as each starts with a statistic's name that no other row has."""
    stop = first = len(columns[0])
    while first > max(stop - _MOST_ROWS, 3):
        labels, label = next(_filled(columns, first - 1), (columns[0], None))
        if not statistics_called(label) or (labels == labels[first - 1]).sum() > 1:
            break
        first -= 1
    return range(first, stop)


def start_of_summary(columns: Sequence[pl.Series], after_gaps: Sequence[int]) -> int:
    """The row at which such a block starts, or else the number of rows.

    Rows such as N and SD may follow the table at once. Groups' sums or means must be set apart from it, by
    the only gaps that it has.
    """
    stop, starts = len(columns[0]), set(labelled_end(columns))
    if len(after_gaps) <= _MOST_GAPS and all(row >= max(stop - _MOST_ROWS, stop / 2) for row in after_gaps):
        starts.update(after_gaps)
    readings = cache(lambda place: readings_of(columns[place]))
    return next((start for start in sorted(starts) if _is_summary(columns, readings, start)), stop)


def _filled(columns: Sequence[pl.Series], row: int) -> Iterator[tuple[pl.Series, Cell]]:
    return ((column, cell) for column in columns if (cell := cells_of([column], row)[0]) is not None)


def _is_summary(columns: Sequence[pl.Series], readings: Readings, start: int) -> bool:
    total = 0
    for row in range(start, len(columns[0])):
        if (evidence := _evidence(columns, readings, row, start)) is None:
            return False
        total += evidence
    return total >= 2


@np.errstate(all="ignore")
def _evidence(columns: Sequence[pl.Series], readings: Readings, row: int, start: int) -> int | None:
    """How many of a row's numbers could hardly agree by chance. None unless all do agree."""
    cells = cells_of(columns, row)
    if not (places := [place for place, cell in enumerate(cells) if cell is not None]):
        return 0
    labels, numbers = columns[places[0]], [place for place in places[1:] if not is_word(cells[place])]
    if labels.dtype != pl.String or (len(places) > 1 and not numbers):
        return None
    statistics, group, count = statistics_called(cells[places[0]]), None, 0
    if not statistics:
        statistics, group = _SUM_OR_MEAN, labels[:start] == labels[row]
    for place in numbers[:MOST_SUMMED]:
        for reading in readings(place):
            above = (reading[:start] if group is None else reading[:start].filter(group)).drop_nulls()
            if (value := reading[row]) is not None and _agrees(value, values := above.to_numpy(), statistics):
                # A row that is only typical of a group agrees with its mean to a few digits too.
                is_sharp = group is None or 20 * _last_digit(value) < max(
                    values.std(), abs(value - values.mean())
                )
                count += bool(is_sharp and np.ptp(values) > 0 and not is_small_count(value))
                break
        else:
            return None
    return count if group is None else min(count, 1)


def _agrees(value: float, above: Any, statistics: list[Statistic]) -> bool:
    if len(above) < 2 or not np.isfinite(value):
        return False
    tolerance = max(0.501 * _last_digit(value), 1e-9 * abs(value))
    return any(abs(of(above) - value) <= tolerance for of in statistics)


def _last_digit(value: float) -> float:
    """The unit of the last decimal that is not zero, or 1."""
    return float(10.0 ** min(int(Decimal(repr(value)).normalize().as_tuple().exponent), 0))
