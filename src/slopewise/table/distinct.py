"""The different values of a column of numbers, without sorting it where that can be avoided."""

from __future__ import annotations

import numpy as np

from slopewise.linalg import Array

_MOST_COUNTED = 100_000


def distinct(values: Array) -> tuple[Array, Array]:
    """`np.unique` with its inverse, for numbers of which none is NaN."""
    low, high = (values.min(), values.max()) if len(values) else (0.0, np.inf)
    is_high = values == high
    if low < high and np.count_nonzero(is_high) + np.count_nonzero(values == low) == len(values) > 0:
        return np.array([low, high]), is_high.view(np.int8)
    if abs(float(high)) + abs(float(low)) < _MOST_COUNTED and float(low).is_integer():
        whole = values.astype(np.intp)
        if values.dtype.kind != "f" or np.array_equal(whole, values):
            codes = whole - int(low) if low else whole
            occurs = np.bincount(codes) > 0
            found = (np.flatnonzero(occurs) + int(low)).astype(values.dtype.type)
            return found, codes if occurs.all() else (np.cumsum(occurs) - 1)[codes]
    return np.unique(values, return_inverse=True)
