"""Lines of short decimal numbers, read straight into columns."""

from typing import Any

import numpy as np

from slopewise.kernels.compiling import compiled

_POWERS = np.array([float(10**places) for places in range(16)])
_ZERO, _MINUS, _POINT, _RETURN, _NEWLINE = b"0-.\r\n"


@compiled
def fill_rows(text: Any, separator: int, columns: Any, row: int) -> int:
    """Read whole lines into `columns` from `row` on. Return the next row, or -1 at anything unusual.

    Up to 15 digits and their power of ten are both exact floats, so one division rounds correctly.
    """
    # Unsigned places spare each look-up the check for a negative index.
    at, one, ten, zero = np.uint64(0), np.uint64(1), np.uint64(10), np.uint64(_ZERO)
    width, capacity = columns.shape
    while at < len(text):
        if row == capacity:
            return -1
        for column in range(width):
            negative = text[at] == _MINUS
            at += np.uint64(negative)
            first, digits, places = at, np.uint64(0), np.uint64(0)
            while np.uint64(text[at]) - zero < ten:
                digits = digits * ten + np.uint64(text[at]) - zero
                at += one
            whole = at - first
            if text[at] == _POINT:
                at += one
                while np.uint64(text[at]) - zero < ten:
                    digits = digits * ten + np.uint64(text[at]) - zero
                    at += one
                places = at - first - whole - one
            if whole == 0 or whole + places > 15 or (whole > 1 and text[first] == _ZERO):
                return -1
            columns[column, row] = np.int64(digits) / _POWERS[places] * (1.0 - 2.0 * negative)
            if column == width - 1:
                at += np.uint64(text[at] == _RETURN)
            if text[at] != (_NEWLINE if column == width - 1 else separator):
                return -1
            at += one
        row += 1
    return row
