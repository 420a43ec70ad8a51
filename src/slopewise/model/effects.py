"""Average marginal effects: how the predictions move, on average, with each input column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.labels import label_text
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.linalg import Array
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.stats.metrics import block_scores
from slopewise.stats.significance import critical_value, two_sided_p
from slopewise.table.base import CellType, Column

# Each level takes a pass over the rows.
_MOST_LEVELS = 200


@dataclass(frozen=True)
class MarginalEffects:
    table: dict[str, list[Any]]
    # Names the columns that the table lacks.
    note: str | None


def marginal_effects(rows: NewRows, level: float) -> MarginalEffects:
    """A slope for each numeric column, and a change from the baseline for each level of a category.

    Each is a difference between two average predictions, so transforms and interactions need no care.
    """
    record, columns = rows.record, rows.columns()
    weights = rows.weights()
    weights = np.where(
        rows.encode(columns).unusable(), 0.0, 1.0 if weights is None else np.nan_to_num(weights)
    )
    if not weights.any():
        raise InputError("No row has every column that the model needs.")
    weights /= weights.sum()

    def average(name: str, column: Column, divisor: Array | float = 1.0) -> Array:
        encoded = rows.encode({**columns, name: column})
        block = Block(encoded.x, weights, weights / divisor, offset=encoded.offset)
        return MemoryEngine(block).sum(partial(_mean_and_gradient, record))

    factors = {f.value: f for effect in record.recipe.effects for f in effect.factors if f.levels is not None}
    effects, skipped = {}, []
    for source in record.recipe.sources:
        name, column = source.name, columns[source.name]
        if (factor := factors.get(name)) is not None:
            levels, baseline = factor.levels or [], factor.baseline or 0
            if len(levels) > _MOST_LEVELS:
                skipped.append(f"{name} ({len(levels):,} levels)")
                continue
            codes = np.zeros(len(weights), np.int32)
            at = [average(name, Column(name, CellType("text"), codes, (label,))) for label in levels]
            for place, label in enumerate(levels):
                if place != baseline:
                    effects[f"{name}={label_text(label)}"] = at[place] - at[baseline]
        else:
            values = column.values.astype(np.float64)
            if rows.fill:
                values[np.isnan(values)] = source.median
            # A step in proportion to each value stays inside the domain of a logarithm or root.
            spread = float(np.nanstd(values[weights > 0])) or 1.0
            step = 1e-4 * np.clip(np.nan_to_num(np.abs(values)), 1e-4 * spread, spread)
            up, down = (
                average(name, replace(column, values=values + way * step), 2 * step) for way in (1, -1)
            )
            effects[name] = up - down
    note = f"Marginal effects skip {listing(skipped)}: the limit is {_MOST_LEVELS} levels in a category."
    return MarginalEffects(_table(record, effects, level), note if skipped else None)


def _mean_and_gradient(record: Record, block: Block) -> Array:
    """For each score, the weighted sum of the mean and then of its gradient in the coefficients."""
    mean = record.loss.mean(block_scores(record.layers, block))
    totals = block.weigh(mean).sum(axis=1, keepdims=True)
    if record.covariance_root is None:
        return np.asarray(totals)
    slopes = record.loss.second_derivatives(mean)
    gradients = [block.x.transpose_times(block.weigh(slope)).ravel() for slope in slopes]
    return np.hstack([totals, gradients])


def _table(record: Record, effects: dict[str, Array], level: float) -> dict[str, list[Any]]:
    n_scores, inference = len(record.coef), record.inference
    table: dict[str, list[Any]] = {"term": list(effects) * n_scores, "effect": []}
    if record.model == "softmax":
        table = {"class": [name for name in record.target.class_names() for _ in effects], **table}
    if not effects:
        return table
    values = np.stack(list(effects.values()), axis=1).reshape(n_scores * len(effects), -1)
    effect = values[:, 0]
    table["effect"] = effect.tolist()
    if inference is not None and inference.root is not None:
        se = np.linalg.norm(values[:, 1:] @ inference.root, axis=1)
        se[se == 0] = np.nan
        half = critical_value(level, inference.df_residual) * se
        figures = {"se": se, "p": two_sided_p(effect / se, inference.df_residual)}
        for name, column in (figures | {"low": effect - half, "high": effect + half}).items():
            table[name] = [None if np.isnan(value) else value for value in column.tolist()]
    return table
