"""A block of statistics below a table, each of which the rows above it must bear out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from slopewise.table.names import folded
from slopewise.table.text.sums import MOST_SUMMED, TOTAL, Cell, cells_of, is_small_count, is_word, readings_of

Statistic = Callable[[Any], Any]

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
_MOST_ROWS = 60


def statistics_called(label: Cell) -> list[Statistic]:
    """What a row with this label could hold."""
    word = re.sub("[.:]", "", folded(label)) if isinstance(label, str) else ""
    return next((found for pattern, found in _BY_LABEL.items() if re.fullmatch(pattern, word)), [])


def is_labelled(columns: Sequence[pl.Series], row: int) -> bool:
    first = next((cell for column in columns if (cell := cells_of([column], row)[0]) is not None), None)
    return bool(statistics_called(first))


def start_of_summary(columns: Sequence[pl.Series], after_gaps: Iterable[int]) -> int:
    """The row at which such a block starts, or else the number of rows.

    Rows such as N and SD may follow the table at once. Groups' sums or means must be set apart from it.
    """
    stop = first = len(columns[0])
    earliest = max(stop - _MOST_ROWS, 3)
    while first > earliest and is_labelled(columns, first - 1):
        first -= 1
    starts = {*range(first, stop), *(row for row in after_gaps if earliest <= row < stop)}
    return next((start for start in sorted(starts) if _is_summary(columns, start)), stop)


def _is_summary(columns: Sequence[pl.Series], start: int) -> bool:
    total = 0
    for row in range(start, len(columns[0])):
        if (evidence := _evidence(columns, row, start)) is None:
            return False
        total += evidence
    return total >= 2


def _evidence(columns: Sequence[pl.Series], row: int, start: int) -> int | None:
    """How many of a row's numbers could hardly agree by chance. None unless all do agree."""
    filled = [pair for pair in zip(columns, cells_of(columns, row), strict=True) if pair[1] is not None]
    if not filled:
        return 0
    (labels, label), *others = filled
    if not isinstance(label, str):
        return None
    statistics, group = statistics_called(label), None
    if not statistics:
        statistics, group = _SUM_OR_MEAN, labels[:start] == labels[row]
    numbers, count = [column for column, cell in others if not is_word(cell)][:MOST_SUMMED], 0
    if others and not numbers:
        return None
    for column in numbers:
        for reading in readings_of(column):
            above = (reading[:start] if group is None else reading[:start].filter(group)).drop_nulls()
            if (value := reading[row]) is not None and _agrees(value, above.to_numpy(), statistics):
                count += above.n_unique() > 1 and not is_small_count(value)
                break
        else:
            return None
    # One row may well be typical of its group.
    return count if group is None else min(count, 1)


@np.errstate(all="ignore")
def _agrees(value: float, above: Any, statistics: list[Statistic]) -> bool:
    """To the digits that it is written with."""
    if len(above) < 2 or not np.isfinite(value):
        return False
    last_digit = 10.0 ** min(int(Decimal(repr(value)).normalize().as_tuple().exponent), 0)
    return any(abs(of(above) - value) <= max(0.501 * last_digit, 1e-9 * abs(value)) for of in statistics)
