"""Exact weighted medians of columns that are in parts, in a few passes and a fixed amount of memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slopewise.engines.stores import Store
from slopewise.linalg import Array

_BITS = 13
_SIGN = np.uint64(1 << 63)


def exact_medians(store: Store, values_of: Callable[..., Any], count: int) -> list[float]:
    """`values_of(part, place)` gives a part's `count` columns and its weights. NaN is passed over.

    Each pass settles the next few bits of the two middle values, from a histogram of those bits.
    """
    if not count:
        return []
    found, below = np.zeros((count, 2), np.uint64), np.zeros((count, 2))
    half = None
    for settled in range(0, 64, _BITS):
        shift = max(64 - settled - _BITS, 0)
        histograms = store.sum(partial(_histograms, values_of, found, settled, shift), range(len(store)))
        running = below[:, :, None] + np.cumsum(histograms, axis=2)
        half = running[:, :, -1:] / 2 if half is None else half
        passed = np.stack([running[:, 0] < half[:, 0], running[:, 1] <= half[:, 1]], axis=1)
        # Rounding in fractional weights must not lead past the last value.
        last = histograms.shape[2] - 1 - (histograms[:, :, ::-1] > 0).argmax(axis=2)
        bins = np.minimum(passed.sum(axis=2), last)
        below = np.take_along_axis(running - histograms, bins[:, :, None], axis=2)[:, :, 0]
        found = found | bins.astype(np.uint64) << np.uint64(shift)
    middle = np.where(found & _SIGN, found ^ _SIGN, ~found).view(np.float64)
    return list((middle[:, 0] / 2 + middle[:, 1] / 2).tolist())


def _histograms(
    values_of: Callable[..., Any], found: Array, settled: int, shift: int, part: Any, place: int
) -> Array | None:
    if (given := values_of(part, place)) is None:
        return None
    columns, weights = given
    histograms = np.zeros((len(columns), 2, 2**_BITS))
    for values, prefixes, pair in zip(columns, found, histograms, strict=True):
        bits = values.astype(np.float64).view(np.uint64)
        # As whole numbers, these sort as the floats do.
        keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)
        for prefix, histogram in zip(prefixes, pair, strict=True):
            inside = ~np.isnan(values)
            if settled:
                inside &= (keys ^ prefix) >> np.uint64(64 - settled) == 0
            bins = ((keys[inside] ^ prefix) >> np.uint64(shift)).astype(np.intp)
            histogram[:] = np.bincount(bins, None if weights is None else weights[inside], len(histogram))
    return histograms
