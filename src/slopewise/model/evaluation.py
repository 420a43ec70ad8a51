"""A fitted record judged on rows whose true values are known."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import by_column, missing_cells
from slopewise.design.encoding import take_rows
from slopewise.design.target import encode_target
from slopewise.engines.base import Engine
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import NoRowsError
from slopewise.findings import Finding, counted
from slopewise.linalg import Array
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.model.scoring import FILL_ADVICE, filling_message
from slopewise.stats.metrics import Quality, measure_quality


@dataclass(frozen=True)
class Coverage:
    """How much of a table could be scored against its true values."""

    n_rows: int
    n_usable: int
    # By column: the cells that leave a row out, and those that were filled in rows that are scored.
    causes: Counter[str]
    filled: Counter[str]
    # Whether filling would score more rows.
    fillable: bool
    # By column: the first new level, which may be a known one spelled another way.
    new_levels: dict[str, str]
    lacking_weights: list[Finding]

    def __add__(self, other: Coverage) -> Coverage:
        return Coverage(
            self.n_rows + other.n_rows,
            self.n_usable + other.n_usable,
            self.causes + other.causes,
            self.filled + other.filled,
            self.fillable or other.fillable,
            other.new_levels | self.new_levels,
            self.lacking_weights or other.lacking_weights,
        )

    def no_rows(self) -> NoRowsError:
        return NoRowsError(
            f"No row has both its true value and every column that the model needs {self._why()}"
        )

    def findings(self) -> list[Finding]:
        findings = [*self.lacking_weights]
        if n_dropped := self.n_rows - self.n_usable:
            message = (
                f"{n_dropped:,} of {counted(self.n_rows, 'row')} {'was' if n_dropped == 1 else 'were'} "
                f"left out for a missing value, a new level or a weight of zero {self._why()}"
            )
            findings.append(Finding("rows_dropped", sorted(self.causes), message))
        if self.filled:
            message = filling_message(self.filled, self._example(self.filled))
            findings.append(Finding("values_filled", sorted(self.filled), message))
        return findings

    def _why(self) -> str:
        advice, example = FILL_ADVICE * self.fillable, self._example(self.causes)
        return f"({by_column(self.causes)}{f'; for example, {example}' if example else ''}){advice}."

    def _example(self, counts: Counter[str]) -> str | None:
        names = sorted(self.new_levels.keys() & counts.keys())
        return self.new_levels[max(names, key=counts.__getitem__)] if names else None


@dataclass(frozen=True)
class Evaluation:
    n_rows: int
    # On the rows that could be scored.
    quality: Quality
    findings: list[Finding]
    # How an unusual table was read.
    reading: str | None


def labelled_rows(rows: NewRows) -> tuple[Block | None, Array, Coverage]:
    """The rows that can be scored against their true values, if any; a mask of them; and their account."""
    record, encoded, target, weights = rows.record, rows.encode(), rows.target(), rows.weights()
    causes, filled = Counter[str](), Counter[str]()
    wanted = ~missing_cells(target)
    causes[record.target.name] = int(np.count_nonzero(~wanted))
    if weights is not None:
        wanted &= weights > 0
        causes["weights"] += int(np.count_nonzero(~(weights > 0)))
    usable = wanted & ~encoded.unusable()
    for gap in encoded.gaps:
        if gap.filled:
            filled[gap.column] += int(np.count_nonzero(usable[gap.rows]))
        else:
            causes[gap.column] += len(gap.rows)
    fillable = encoded.is_fillable and bool((wanted & ~usable).any())
    new_levels = {gap.column: gap.describe(gap.rows[0]) for gap in encoded.gaps if gap.is_new}
    counts = len(usable), int(np.count_nonzero(usable))
    coverage = Coverage(*counts, +causes, +filled, fillable, new_levels, rows.lacking_weights())
    if not coverage.n_usable:
        return None, usable, coverage
    kept = None if usable.all() else np.flatnonzero(usable)
    block = Block(encoded.x, usable, weights, weights, encoded.offset)
    block = block if kept is None else block.take(kept)
    block.y = encode_target(record.target, record.model, take_rows(target, kept))
    return block, usable, coverage


def absent_class(record: Record, quality: Quality) -> list[Finding]:
    """Any unknown label counts among the rest, so the one class spelled another way would pass unseen."""
    target = record.target
    if not (target.against_rest and quality.confusion) or any(quality.confusion[1]):
        return []
    rest, label = target.class_names()
    message = f"No row scored has {target.name} = {label}, so all count as {rest}; check how it is spelled."
    return [Finding("rare_class", [label], message)]


def judge(record: Record, engine: Engine, threshold: float) -> Quality:
    # A figure that overflows is reported as such.
    with single_threaded_blas(), np.errstate(all="ignore"):
        return measure_quality(
            engine, record.loss, record.layers, threshold=threshold, centred=record.intercept
        )
