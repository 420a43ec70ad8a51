"""A short cut for rows of nothing but short decimal numbers, which is what most huge files hold.

One sweep over text that stays in cache replaces the general reader's parse, checks and copies.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import BinaryIO

import numpy as np
import polars as pl

from slopewise.linalg import Array
from slopewise.table.base import CellType, Column, Table
from slopewise.table.series import SeriesTable
from slopewise.table.text.delimited import column_names
from slopewise.table.text.layout import Layout

_WINDOW_BYTES = 2**19


def read_plain(file: BinaryIO, start: int, stop: int, layout: Layout) -> Array | None:
    """The columns of the lines between two offsets, or None if any cell needs a closer look."""
    if len(layout.numeric) < layout.width or not layout.rules.point_is_decimal or layout.rules.na:
        return None
    columns, n_rows = None, 0
    while start < stop:
        file.seek(start)
        text = file.read(min(_WINDOW_BYTES, stop - start))
        if not (end := text.rfind(b"\n") + 1):
            return None
        if columns is None:
            # Other text would fail at once, so it need not wait for the compiler.
            if re.search(rb"[^-0-9.\r\n,;|\t ]|[0-9.]{17}", text[:1000]):
                return None
            columns = np.empty((layout.width, int(1.25 * text.count(b"\n") * (stop - start) / end) | 8))
        from slopewise.kernels.decimals import fill_rows

        n_rows = fill_rows(np.frombuffer(text, np.uint8, end), ord(layout.separator), columns, n_rows)
        if n_rows < 0:
            return None
        start += end
    return None if columns is None else columns[:, :n_rows]


class PlainTable(SeriesTable):
    """`as_text` reads the same rows the general way, for a column that turns out not to be numbers."""

    def __init__(self, columns: Array, layout: Layout, as_text: Callable[[], Table]) -> None:
        super().__init__(column_names(layout), columns.shape[1], layout.rules, list(map(pl.Series, columns)))
        self.named, self._as_text = layout.header is not None, cache(as_text)
        self.remark(*layout.remarks)

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        if stored not in (None, CellType("number")):
            return self._as_text().column(name, stored, as_category=as_category)
        column = super().column(name, stored, as_category=as_category)
        column.mark_complete()
        return column
