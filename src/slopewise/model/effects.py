"""Average marginal effects: how the predictions move, on average, with each input column."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec.structs import replace as evolve

from slopewise.design.block import Block
from slopewise.design.encoding import encode
from slopewise.design.expressions import Call, Expression, columns_in, is_comparison
from slopewise.design.labels import label_text, number_of
from slopewise.design.recipe import Effect, Factor, Recipe, Source, input_names
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.linalg import Array
from slopewise.model.figures import label_columns
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.model.scoring import scores_from
from slopewise.stats.significance import wald_figures
from slopewise.table.arrays import NUMBER
from slopewise.table.base import Column

# Each level takes a pass over the rows.
_MOST_LEVELS = 200


@dataclass(frozen=True)
class MarginalEffects:
    table: dict[str, list[Any]]
    # Names the columns that the table lacks.
    note: str | None


class _NoEffectError(Exception):
    """Says why."""


def marginal_effects(rows: NewRows, level: float) -> MarginalEffects:
    """A slope for each number, and a change from the baseline for each level and each truth value.

    Each is a difference between two average predictions, so transforms and interactions need no care.
    """
    recipe, given = rows.record.recipe, _Averages.of(rows)
    held, comparisons = given.holding_comparisons()
    categories = recipe.categories()
    compared = {name for f in recipe.factors() if is_comparison(f.value) for name in columns_in(f.value)}
    amounts = held.recipe.offset_columns().union(held.recipe.inputs())
    effects: dict[str, Array] = {}
    skipped = []
    for source in recipe.sources:
        try:
            if source.name in categories:
                effects |= given.changes(source, categories[source.name])
            elif source.type.kind == "boolean":
                effects[source.name] = given.at(source.name, 1.0) - given.at(source.name, 0.0)
            elif source.name in amounts:
                effects[source.name] = held.slope(source.name)
            elif source.name not in compared:
                raise _NoEffectError("it is only in a comparison that is part of a larger term")
        except _NoEffectError as reason:
            skipped.append(f"{source.name} ({reason})")
    for term, name in comparisons.items():
        effects[term] = held.at(name, 1.0) - held.at(name, 0.0)
    note = f"Marginal effects skip {listing(skipped)}." if skipped else None
    return MarginalEffects(_table(rows.record, effects, given.centre, level), note)


@dataclass(frozen=True)
class _Averages:
    """The average prediction and its gradient, with one column changed."""

    rows: NewRows
    columns: dict[str, Column]
    # They sum to 1, and are 0 for a row that cannot be scored.
    weights: Array
    # The gradient is taken on terms less this, as a far origin would cost its differences their digits.
    centre: Array

    @classmethod
    def of(cls, rows: NewRows) -> _Averages:
        columns, weights = rows.columns(), rows.weights()
        weights = np.where(
            rows.encode(columns).unusable(), 0.0, 1.0 if weights is None else np.nan_to_num(weights)
        )
        if not weights.any():
            raise InputError("No row has every column that the model needs.")
        centre = np.zeros_like(rows.record.term_mean)
        plain = [places[0] for effect, places in rows.record.recipe.places() if not effect.is_categorical]
        centre[plain] = rows.record.term_mean[plain]
        return cls(rows, columns, weights / weights.sum(), centre)

    @property
    def recipe(self) -> Recipe:
        return self.rows.record.recipe

    def holding_comparisons(self) -> tuple[_Averages, dict[str, str]]:
        """With each comparison as a column of its own, since a slope across its jump would mean nothing.

        Also the name of that column for each factor that is a comparison.
        """
        recipe, more = self.recipe, {}

        def held(value: Expression) -> Expression:
            if is_comparison(value):
                more[repr(value)] = Column(repr(value), NUMBER, self._numbers(value))
                return repr(value)
            if isinstance(value, Call):
                return Call(value.operation, [held(argument) for argument in value.arguments])
            return value

        effects = [Effect(tuple(evolve(f, value=held(f.value)) for f in e.factors)) for e in recipe.effects]
        offsets = [held(offset) for offset in recipe.offsets]
        sources = [*recipe.sources, *(Source(name, NUMBER) for name in more)]
        record = evolve(
            self.rows.record, recipe=evolve(recipe, sources=sources, effects=effects, offsets=offsets)
        )
        names = {f.name: repr(f.value) for f in recipe.factors() if is_comparison(f.value)}
        return replace(self, rows=replace(self.rows, record=record), columns=self.columns | more), names

    def changes(self, source: Source, factor: Factor) -> dict[str, Array]:
        levels, baseline = factor.levels or [], factor.baseline or 0
        if len(levels) > _MOST_LEVELS:
            raise _NoEffectError(f"{len(levels):,} levels; the limit is {_MOST_LEVELS}")
        if source.type.kind == "text":
            codes = np.zeros(len(self.weights), np.int32)
            at = [self._average(Column(source.name, source.type, codes, (label,))) for label in levels]
        else:
            # As a number, since other terms may use it as one.
            at = [self.at(source.name, number_of(label, source.type.kind)) for label in levels]
        return {
            f"{source.name}={label_text(label)}": at[place] - at[baseline]
            for place, label in enumerate(levels)
            if place != baseline
        }

    def slope(self, name: str) -> Array:
        values = self._numbers(name)
        # A step in proportion to each value stays inside the domain of a logarithm or root.
        spread = float(np.std(values[self.weights > 0])) or 1.0
        step = 1e-4 * np.clip(np.abs(values), 1e-4 * spread, spread)
        return self.at(name, values + step, 2 * step) - self.at(name, values - step, 2 * step)

    def at(self, name: str, values: Array | float, divisor: Array | float = 1.0) -> Array:
        cells = next(source.type for source in self.recipe.sources if source.name == name)
        return self._average(Column(name, cells, np.full(len(self.weights), values)), divisor)

    def _average(self, column: Column, divisor: Array | float = 1.0) -> Array:
        encoded = self.rows.encode({**self.columns, column.name: column})
        if self.weights[encoded.unusable()].any():
            raise _NoEffectError("a transform has no slope or value in some rows, as sqrt has no slope at 0")
        block = Block(encoded.x, self.weights, self.weights / divisor, offset=encoded.offset)
        moved = np.zeros(block.x.width, dtype=bool)
        moved[self._places.get(column.name, [])] = True
        return MemoryEngine(block).sum(partial(_mean_and_gradient, self.rows.record, moved, self.centre))

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """Those of the terms that read each column."""
        found: dict[str, list[int]] = defaultdict(list)
        for effect, places in self.recipe.places():
            for name in input_names([effect]):
                found[name].extend(places)
        return found

    def _numbers(self, value: Expression) -> Array:
        """As the model reads them, gaps filled. A gap that stays is 0, in a row that weighs nothing."""
        alone = Recipe(self.recipe.sources, [Effect((Factor("", value),))])
        return np.asarray(encode(alone, self.columns, len(self.weights), self.rows.fill).x.dense[:, 0])


def _mean_and_gradient(record: Record, moved: Array, centre: Array, block: Block) -> Array:
    """For each score, the weighted sum of the mean and then of its gradient in the coefficients.

    Only differences in the `moved` terms count. The others are summed apart, or the rounding of a large
    intercept would swamp a small step, and in a linear model they cancel.
    """
    x, first = block.x.shifted(), record.layers[0]
    sums = x.times(first * moved)
    if record.hidden or not record.loss.is_quadratic:
        sums += x.times(first * ~moved)
    mean = record.loss.mean(scores_from(record, sums) + (0.0 if block.offset is None else block.offset))
    totals = block.weigh(mean).sum(axis=1, keepdims=True)
    if record.covariance_root is None:
        return np.asarray(totals)
    slopes, centred = record.loss.second_derivatives(mean), x.shifted(centre)
    gradients = [centred.transpose_times(block.weigh(slope)).ravel() for slope in slopes]
    return np.hstack([totals, gradients])


def _table(record: Record, effects: dict[str, Array], centre: Array, level: float) -> dict[str, list[Any]]:
    n_scores, inference = len(record.coef), record.inference
    table = label_columns(record, list(effects), range(n_scores))
    if not effects:
        return table | {"effect": []}
    values = np.stack(list(effects.values()), axis=1).reshape(n_scores * len(effects), -1)
    effect = values[:, 0]
    figures = {"effect": effect}
    if inference is not None and inference.root is not None:
        root = inference.root.reshape(*record.coef.shape, -1).copy()
        root[:, 0] += centre @ root
        se = np.linalg.norm(values[:, 1:] @ root.reshape(inference.root.shape), axis=1)
        figures |= wald_figures(effect, np.where(se == 0, np.nan, se), inference.df_residual, level)
    if record.left_out and record.penalty is None:
        # A term that was left out moves nothing, but its effect is unknown, not zero.
        effect[(effect == 0) & np.isnan(figures.get("se", np.nan))] = np.nan
    for name, column in figures.items():
        table[name] = [None if np.isnan(value) else value for value in column.tolist()]
    return table
