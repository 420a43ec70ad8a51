"""Rows that sum up a run of others, wherever they stand. A label alone never proves one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.table.spelling.cells import matching
from slopewise.table.text.sums import columns_that_sum, is_small_count, is_telling, readings_of

# Alone, or after a group's name as Excel writes them: "East Total", "서울 요약".
_SUBTOTAL = r"(?i)(?:^|\s)(?:(?:sub-?)?total|[소합총]? *계|총합계|전체|전국|요약|[小合総集]計):?\s*$"
# Also as a level may be called: "Total for East", "Total knee".
_MAYBE_SUBTOTAL = _SUBTOTAL + (
    r"|^\s*(?:sub-?)?total\b|(?:^|\s)(?:totals|\(total\)|sum|summe|gesamt|ergebnis):?\s*$"
)
_OR_ALL = _MAYBE_SUBTOTAL + r"|^\s*\(?all\)?\s*$"
_GROUP_MEAN = r"(?i)\S\s+(?:average|mean|mittelwert|평균|平均):?\s*$"
_MOST_LEVELS = 5

Rows = NDArray[np.intp]


def find_subtotals(columns: Sequence[pl.Series]) -> tuple[list[int], Rows]:
    """The rows that are shown to sum up others, and those that plainly say so."""
    widest = _labelled(columns, _OR_ALL)
    perhaps, labelled = (
        _labelled(columns, pattern) if len(widest) else widest for pattern in (_MAYBE_SUBTOTAL, _SUBTOTAL)
    )
    sets = {len(rows): rows for rows in (widest, perhaps, labelled)}.values()
    proven = (rows.tolist() for rows in sets if _are_subtotals(columns, rows))
    return next(proven, []) or _group_means(columns) or _nested_totals(columns), labelled


def _labelled(columns: Sequence[pl.Series], pattern: str) -> Rows:
    return np.flatnonzero(np.any([matching(column, pattern) for column in _labels(columns, pattern)], axis=0))


def _labels(columns: Sequence[pl.Series], pattern: str) -> list[pl.Series]:
    # Labels stand on the left and show early, which spares other tables the search.
    return [c for c in columns[:10] if c.dtype == pl.String and c.head(2000).str.contains(pattern).any()]


@np.errstate(all="ignore")
def _are_subtotals(columns: Sequence[pl.Series], rows: Rows) -> bool:
    """Whether in some column each of these rows sums the run of rows above it, or each the run below."""
    for own, _, sums, lengths in _runs(columns, rows):
        # A grand total has no run of its own, and a run of one row proves nothing.
        agree, proofs = np.isclose(own, sums, 5e-3, 0) | (lengths == 0), sums[lengths > 1]
        if agree.all() and np.count_nonzero(proofs) > 1 and not all(map(is_small_count, proofs)):
            return True
    return False


@np.errstate(all="ignore")
def _group_means(columns: Sequence[pl.Series]) -> list[int]:
    """Rows such as "East Average" beside those of "East". A level such as "Above Average" has no group."""
    for labels in _labels(columns, _GROUP_MEAN):
        is_mean = matching(labels, _GROUP_MEAN)
        groups = labels.str.replace(r"\s+\S+\s*$", "")
        is_beside = (groups == labels.shift(1)) | (groups == labels.shift(-1))
        rows = np.flatnonzero(is_mean)
        # One is the grand mean.
        if is_beside.gather(rows).sum() >= max(len(rows) - 1, 2):
            for own, nearest, sums, lengths in _runs(columns, rows):
                means = np.where(lengths > 0, sums / lengths, sums.sum() / lengths.sum())
                # A year or another key that a run shares is its mean too.
                proofs = (lengths > 1) & (
                    10 * np.abs(own - means) + 1e-9 * np.abs(own) < np.abs(nearest - means)
                )
                if np.isclose(own, means, 5e-3, 0).all() and np.count_nonzero(proofs) > 1:
                    return list(rows.tolist())
    return []


def _runs(columns: Sequence[pl.Series], rows: Rows) -> Iterator[tuple[NDArray[np.float64], ...]]:
    """For each column, these rows' values, with the nearest value, sum and length of a run beside them."""
    edges = np.concatenate([[-1], rows, [len(columns[0])]])
    lengths = np.diff(edges) - 1
    for reading in (reading for column in columns if len(rows) > 1 for reading in readings_of(column)):
        values = reading.fill_null(0).to_numpy()
        before = np.append(0, np.cumsum(values))
        sums = before[edges[1:]] - before[edges[:-1] + 1]
        for side, step in (slice(-1), -1), (slice(1, None), 1):
            yield values[rows], values.take(rows + step, mode="clip"), sums[side], lengths[side]


@np.errstate(all="ignore")
def _nested_totals(columns: Sequence[pl.Series]) -> list[int]:
    """A grand total and its subtotals, as a pivot table or SQL's ROLLUP has them, whatever their labels."""
    every = range(len(columns[0]))
    for grand, rest in ((every[-1], slice(-1)), (0, slice(1, None))) if len(every) > 6 else ():
        # The other rows hold the total once for each level.
        summed = columns_that_sum(columns, grand, rest, range(2, _MOST_LEVELS + 1), 1e-9)
        if telling := [v / v[grand] for v in summed if is_telling(v[grand]) and len(np.unique(v)) > 6]:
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
