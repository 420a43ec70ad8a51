"""Seeded, stratified choices of rows to hold out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.linalg import Array
from slopewise.table.names import quoted

# Gives each row its part, from the number of rows and their strata.
Dealer = Callable[[int, Array | None], Array]
# More cases than this are dealt in lumps.
_MOST_CASES = 1_000_000


def lumps_of(counts: Array) -> Array:
    return np.asarray(np.ceil(counts / np.ceil(counts.sum() / _MOST_CASES)), np.intp)


def deal_cases(counts: Array, strata: Array | None, deal: Dealer) -> tuple[Array, Array, Array]:
    """As if each case had its own row. Gives the row, the part and the count of each share."""
    lumps = lumps_of(counts)
    rows = np.repeat(np.arange(len(counts)), lumps)
    parts = deal(len(rows), None if strata is None else strata[rows])
    # A row's lumps are whole, and as even as they can be.
    place = np.arange(len(rows)) - (np.cumsum(lumps) - lumps)[rows]
    sizes = (counts[rows] + place) // lumps[rows]
    keys, shares = np.unique(parts * len(counts) + rows, return_inverse=True)
    return keys % len(counts), keys // len(counts), np.bincount(shares, sizes)


def shuffled_by_class(n_rows: int, strata: Array | None, seed: int) -> Array:
    """The rows in random order, one class after another."""
    order = np.random.default_rng(seed).permutation(n_rows)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def _sizes(n_rows: int, strata: Array | None) -> Array:
    return np.array([n_rows]) if strata is None else np.bincount(strata)


def held_out_counts(share: float, sizes: Array) -> Array:
    """That share of each class. Every class keeps a row to train on."""
    # Rounding the running total gives the right number overall as well as within each class.
    taken = np.clip(sizes - 1, 0, np.diff(np.rint(np.cumsum(sizes) * share), prepend=0))
    n_rows = sizes.sum()
    if not 0 < taken.sum() < n_rows - 1:
        raise InputError(f"test_size {share:g} leaves too few of the {n_rows:,} rows to test or to train on.")
    return np.asarray(taken)


def held_out_by_part(share: float, sizes: Array, seed: int) -> Array:
    """From each part's class sizes. Rounded part by part, a rare class would never be held out."""
    total = sizes.sum(axis=0)
    # Each part takes the whole table's share of a running count, which starts at a random place.
    start = np.random.default_rng(seed).random(len(total))
    running = np.floor(
        np.cumsum(sizes, axis=0) / np.maximum(total, 1) * held_out_counts(share, total) + start
    )
    return np.asarray(np.diff(running, axis=0, prepend=0))


def held_out_rows(n_rows: int, strata: Array | None, counts: Array, seed: int) -> Array:
    """A mask of that many rows of each class."""
    sizes = _sizes(n_rows, strata)
    rank = np.arange(n_rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.zeros(n_rows, dtype=bool)
    held[shuffled_by_class(n_rows, strata, seed)] = rank < np.repeat(counts[: len(sizes)], sizes)
    return held


def assign_folds(n_rows: int, strata: Array | None, n_folds: int, seed: int, classes: Sequence[str]) -> Array:
    """Each row's fold. Dealing the rows out in turn keeps the folds even, overall and within each class."""
    sizes = _sizes(n_rows, strata)
    if (fewest := int(sizes.min())) < n_folds:
        holder = "the data" if strata is None else f"the class {quoted(classes[int(sizes.argmin())])}"
        advice = f"use --folds {fewest}" + " or fewer" * (fewest > 2)
        if fewest == 1:
            advice = "it needs more rows" if strata is None else "merge it with another, or remove that row"
        raise InputError(
            f"There are {n_folds:,} folds, but {holder} has only {counted(fewest, 'row')}; {advice}."
        )
    folds = np.empty(n_rows, dtype=np.intp)
    folds[shuffled_by_class(n_rows, strata, seed)] = np.arange(n_rows) % n_folds
    return folds
