"""A fitted record judged on rows whose true values are known."""

from __future__ import annotations

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import missing_cells
from slopewise.design.encoding import take_rows
from slopewise.design.target import encode_target
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import InputError
from slopewise.findings import Finding, counted
from slopewise.linalg import Array
from slopewise.model.new_rows import NewRows
from slopewise.model.scoring import checked_threshold
from slopewise.stats.metrics import Quality, measure_quality


def labelled_rows(rows: NewRows) -> tuple[Block, Array]:
    """The rows that can be scored against their true values, and a mask of them."""
    record, encoded, target, weights = rows.record, rows.encode(), rows.target(), rows.weights()
    usable = ~(encoded.unusable() | missing_cells(target))
    if weights is not None:
        usable &= weights > 0
    if not usable.any():
        raise InputError("No row has both its true value and every column that the model needs.")
    kept = None if usable.all() else np.flatnonzero(usable)
    block = Block(encoded.x, usable, weights, weights, encoded.offset)
    block = block if kept is None else block.take(kept)
    block.y = encode_target(record.target, record.model, take_rows(target, kept))
    return block, usable


def labelled_block(rows: NewRows) -> Block:
    return labelled_rows(rows)[0]


def evaluate_rows(rows: NewRows, threshold: float | None) -> tuple[Quality, list[Finding]]:
    record, threshold = rows.record, checked_threshold(rows.record, threshold)
    engine = MemoryEngine(labelled_block(rows), rows.options.threads)
    with single_threaded_blas():
        quality = measure_quality(
            engine, record.loss, record.layers, threshold=threshold, centred=record.intercept
        )
    if engine.n_rows == rows.table.n_rows:
        return quality, []
    message = (
        f"{rows.table.n_rows - engine.n_rows:,} of {counted(rows.table.n_rows, 'row')} were left out "
        "for a missing value, a new level or a weight of zero; --missing fill scores all with a true value."
    )
    return quality, [Finding("rows_dropped", [], message)]
