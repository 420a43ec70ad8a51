"""Whether cells that are still text add up, and whether that could be chance."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.table.spelling.rules import PADDING, is_number, is_plain

Cell = str | float | None

TOTAL = re.compile(
    r"(?:(?:grand)?totals?|totale|totaal|sum|summe|suma|gesamt|(?:over)?all|average|mean|[총합]?계|총?합계?|전체|전국|평균"
    r"|[合総总][計计]|平均):?"
)
# A sum is looked for in this many columns. One that is this many times each of its parts stands out.
MOST_SUMMED, MULTIPLE = 30, 3


def cells_of(columns: Sequence[pl.Series], row: int) -> list[Cell]:
    cells = (column[row] for column in columns)
    return [cell.strip(PADDING) or None if isinstance(cell, str) else cell for cell in cells]


def readings_of(column: pl.Series) -> list[pl.Series]:
    """Rough values under either decimal mark, only to see whether a row adds up."""
    if column.dtype != pl.String:
        return [column.fill_nan(None)]
    bare = (column.str.replace_all(f"[^-0-9eE{mark}]", "").str.replace(",", ".") for mark in ".,")
    return [text.cast(pl.Float64, strict=False) for text in bare]


def is_word(cell: Cell) -> bool:
    return isinstance(cell, str) and not is_number(cell)


def is_small_count(total: float) -> bool:
    """Flags and such counts add up by chance."""
    return abs(total) < 10 and total % 1 == 0


def is_telling(total: float) -> bool:
    """Small or round numbers add up to another by chance."""
    return abs(total) >= 100 and float(f"{total:.2g}") != total


def columns_that_sum(
    columns: Sequence[pl.Series], row: int, rest: slice, multiples: Sequence[int], tolerance: float
) -> list[NDArray[np.float64]]:
    """The numbers of each column in which the rest add up to one of these multiples of a row."""
    found, others = [], range(len(columns[0]))[rest]
    few = others.start, min(len(others) // max(multiples), 8)
    numeric = ((c, cell) for c in columns if (cell := c[row]) is not None and not is_word(cell))
    for column, cell in islice(numeric, MOST_SUMMED):
        # A few rows clear nearly every column.
        if _outweighs(cell, column.slice(*few).to_list()):
            for values in (reading.fill_null(0).to_numpy() for reading in readings_of(column)):
                if np.any(np.abs(values[rest].sum() / values[row] - multiples) <= tolerance):
                    found.append(values)
                    break
    return found


def _outweighs(own: str | float, others: list[Cell]) -> bool:
    """Under either decimal mark. `readings_of` would cost far more for a handful of cells."""

    def size(cell: Cell, mark: str) -> float:
        if not isinstance(cell, str):
            return abs(cell or 0.0)
        digits = re.sub(f"[^0-9{mark}]", "", cell).replace(",", ".")
        return float(digits) if is_plain(digits) else 0.0

    for mark in ".," if isinstance(own, str) else ".":
        sizes = [size(cell, mark) for cell in others]
        if size(own, mark) > 0.999 * min(sum(sizes), MULTIPLE * max(sizes)):
            return True
    return False
