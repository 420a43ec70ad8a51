"""Moves a problem's rows to the device that was asked for, or says why not."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slopewise.engines.device import Device, DeviceEngine, find_device
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.fitting.problem import Problem
from slopewise.options import Options

# A device holds a number for every level in every row. Past this, the CPU's codes serve better.
MOST_CATEGORY_TERMS = 1000


def on_device(problem: Problem, options: Options) -> Problem:
    """Whatever is an error on "cuda" leaves the problem on the CPU under "auto"."""
    try:
        host = _movable_rows(problem)
        return replace(problem, engine=DeviceEngine(host, device_for(options), problem.loss))
    except InputError:
        if options.device == "auto":
            return problem
        raise


def device_for(options: Options) -> Device:
    """All the checks that need no rows, and so can come before a file is read."""
    asked = {
        "an L1 penalty (l1_ratio)": options.l1_ratio,
        "cross-validation (folds, or alpha cv)": options.folds or options.alpha == "cv",
        "Firth's estimate": options.firth,
        "a fit on a cluster (scheduler)": options.scheduler,
    }
    for name in filter(asked.get, asked):
        raise InputError(f"A GPU cannot run {name}; leave out either that or device.")
    return find_device(options.device)


def _movable_rows(problem: Problem) -> MemoryEngine:
    if not isinstance(problem.engine, MemoryEngine):
        raise InputError(
            "A GPU needs all rows in this machine's memory, and this table is read in parts or on a "
            "cluster; leave out device, or for a file raise memory."
        )
    sparse = problem.engine.rows.x.sparse
    # Only an array that is used whole has one rounding error for all its columns.
    if sparse is not None and np.ndim(problem.rounding) == 0:
        raise InputError("A GPU cannot fit a sparse matrix; leave out device, or pass a dense array.")
    if sparse is not None and sparse.shape[1] > MOST_CATEGORY_TERMS:
        raise InputError(
            f"A GPU takes up to {MOST_CATEGORY_TERMS:,} terms from categories, and this model has "
            f"{sparse.shape[1]:,}; leave out device, or drop the columns with the most levels."
        )
    return problem.engine
