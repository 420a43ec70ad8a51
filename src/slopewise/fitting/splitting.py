"""Seeded, stratified choices of rows to hold out."""

from __future__ import annotations

import numpy as np

from slopewise.errors import InputError
from slopewise.linalg import Array


def shuffled_by_class(n_rows: int, strata: Array | None, seed: int) -> Array:
    """The rows in random order, one class after another."""
    order = np.random.default_rng(seed).permutation(n_rows)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def held_out_rows(n_rows: int, strata: Array | None, share: float, seed: int) -> Array:
    """A mask of that share of each class. Every class keeps a row to train on."""
    sizes = np.array([n_rows]) if strata is None else np.bincount(strata)
    # Rounding the running total gives the right number overall as well as within each class.
    taken = np.minimum(np.diff(np.rint(np.cumsum(sizes) * share), prepend=0), sizes - 1)
    rank = np.arange(n_rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.zeros(n_rows, dtype=bool)
    held[shuffled_by_class(n_rows, strata, seed)] = rank < np.repeat(taken, sizes)
    if not 0 < held.sum() < n_rows - 1:
        raise InputError(f"test_size {share:g} leaves too few of the {n_rows:,} rows to test or to train on.")
    return held
