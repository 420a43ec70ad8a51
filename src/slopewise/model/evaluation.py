"""A fitted record judged on rows whose true values are known."""

from __future__ import annotations

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import missing_cells
from slopewise.design.encoding import take_rows
from slopewise.design.target import encode_target
from slopewise.engines.base import Engine
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import NoRowsError
from slopewise.findings import Finding, counted
from slopewise.linalg import Array
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.stats.metrics import Quality, measure_quality

_NO_ROWS = "No row has both its true value and every column that the model needs."


def labelled_rows(rows: NewRows) -> tuple[Block, Array]:
    """The rows that can be scored against their true values, and a mask of them."""
    record, encoded, target, weights = rows.record, rows.encode(), rows.target(), rows.weights()
    usable = ~(encoded.unusable() | missing_cells(target))
    if weights is not None:
        usable &= weights > 0
    if not usable.any():
        raise NoRowsError(_NO_ROWS)
    kept = None if usable.all() else np.flatnonzero(usable)
    block = Block(encoded.x, usable, weights, weights, encoded.offset)
    block = block if kept is None else block.take(kept)
    block.y = encode_target(record.target, record.model, take_rows(target, kept))
    return block, usable


def judge(
    record: Record, engine: Engine | None, n_rows: int, threshold: float
) -> tuple[Quality, list[Finding]]:
    """The quality on the engine's rows, which are those of `n_rows` that can be scored."""
    if engine is None or not engine.n_rows:
        raise NoRowsError(_NO_ROWS)
    with single_threaded_blas():
        quality = measure_quality(
            engine, record.loss, record.layers, threshold=threshold, centred=record.intercept
        )
    if engine.n_rows == n_rows:
        return quality, []
    message = (
        f"{n_rows - engine.n_rows:,} of {counted(n_rows, 'row')} were left out for a missing value, "
        "a new level or a weight of zero; --missing fill scores all with a true value."
    )
    return quality, [Finding("rows_dropped", [], message)]
