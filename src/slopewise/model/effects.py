"""Average marginal effects: how the predictions move, on average, with each input column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec.structs import replace as evolve

from slopewise.design.block import Block
from slopewise.design.encoding import encode
from slopewise.design.expressions import Call, Expression, columns_in, is_comparison
from slopewise.design.labels import label_text, number_of
from slopewise.design.matrix import Matrix
from slopewise.design.recipe import Effect, Factor, Recipe, Source, input_names
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import single_threaded_blas
from slopewise.engines.views import rows_of
from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.linalg import Array
from slopewise.model.aliases import aliased_inputs, is_breached, probes
from slopewise.model.figures import label_columns
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.model.scoring import scores_from
from slopewise.stats.covariance import MOST_ROOTED
from slopewise.stats.significance import wald_figures
from slopewise.table.arrays import NUMBER
from slopewise.table.base import Column

Values = Array | float

# Each level takes a pass over the rows.
_MOST_LEVELS = 200


@dataclass(frozen=True)
class MarginalEffects:
    table: dict[str, list[Any]]
    # Says what the table lacks, and why.
    note: str | None


class _NoEffectError(Exception):
    """Says why."""


@single_threaded_blas()
def marginal_effects(rows: NewRows, level: float) -> MarginalEffects:
    """A slope for each number, and a change from the baseline for each level and each truth value.

    Each is a difference between two average predictions, so transforms and interactions need no care.
    """
    recipe, given = rows.record.recipe, _Averages.of(rows)
    held, comparisons = given.holding_comparisons()
    categories = recipe.categories()
    compared = {name for f in recipe.factors() if is_comparison(f.value) for name in columns_in(f.value)}
    amounts = held.recipe.offset_columns().union(held.recipe.inputs())
    absorbed = _absorbed_but_in_use(rows.record)
    effects: dict[str, Array] = {}
    skipped = []
    for source in recipe.sources:
        try:
            if source.name in absorbed:
                raise _NoEffectError("other columns determine it, so only its other terms are known")
            if source.name in categories:
                effects |= given.changes(source, categories[source.name])
            elif source.type.kind == "boolean":
                effects[source.name] = given.change(source.name)
            elif source.name in amounts:
                effects[source.name] = held.slope(source.name)
            elif source.name not in compared:
                raise _NoEffectError("it is only in a comparison that is part of a larger term")
        except _NoEffectError as reason:
            skipped.append(f"{source.name} ({reason})")
    for term, name in comparisons.items():
        effects[term] = held.change(name)
    notes = [f"Marginal effects skip {listing(skipped)}."] if skipped else []
    if undetermined := [name for name, sums in effects.items() if is_breached(*sums[0, :2])]:
        notes.append(
            f"There is no average effect of {listing(undetermined)}, as the training rows do not cover "
            f"every combination of {listing(aliased_inputs(rows.record))} that it needs."
        )
    if rows.record.inference is not None and rows.record.inference.root is None:
        notes.append(
            f"Marginal effects have standard errors only in models of up to {MOST_ROOTED:,} coefficients."
        )
    notes += [finding.message for finding in rows.lacking_weights()]
    return MarginalEffects(_table(rows.record, effects, given.centre, level), " ".join(notes) or None)


def _absorbed_but_in_use(record: Record) -> set[str]:
    """Columns whose own term is left out while others read them, as `treated` in unit + treated*post."""
    idle = (record.recipe.effects[at] for at in record.idle())
    alone = {str(effect.factors[0].value) for effect in idle if effect.width and len(effect.factors) == 1}
    return alone.intersection(record.active_inputs())


@dataclass(frozen=True)
class _Averages:
    """The average prediction and its gradient, with one column changed."""

    rows: NewRows
    columns: dict[str, Column]
    # They sum to 1, and are 0 for a row that cannot be scored.
    weights: Array
    # The gradient is taken on terms less this, as a far origin would cost its differences their digits.
    centre: Array
    # The centred terms and the offsets, with no column changed.
    unchanged: Block

    @classmethod
    def of(cls, rows: NewRows) -> _Averages:
        record, columns, weights = rows.record, rows.columns(), rows.weights()
        encoded = rows.encode(columns)
        weights = np.where(encoded.unusable(), 0.0, 1.0 if weights is None else np.nan_to_num(weights))
        if not weights.any():
            raise InputError("No row has every column that the model needs.")
        centre = np.zeros_like(record.term_mean)
        plain = [places[0] for effect, places in record.recipe.places() if not effect.is_categorical]
        # A median of some rows, since one far value would take a mean far from all the others.
        some = (used := np.flatnonzero(weights))[:: len(used) // 100 + 1]
        centre[plain] = np.median(encoded.x.take(some).to_array()[:, plain], axis=0)
        unchanged = Block(encoded.x.shifted(centre), weights, offset=encoded.offset)
        return cls(rows, columns, weights / weights.sum(), centre, unchanged)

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
            at = self._averages(
                source.name, (Column(source.name, source.type, codes, (label,)) for label in levels)
            )
        else:
            # As a number, since other terms may use it as one.
            at = self.at(source.name, [number_of(label, source.type.kind) for label in levels])
        return {
            f"{source.name}={label_text(label)}": at[place] - at[baseline]
            for place, label in enumerate(levels)
            if place != baseline
        }

    def slope(self, name: str) -> Array:
        values = self._numbers(name)
        spread = float(np.std(values[self.weights > 0])) or 1.0
        # One far value can set that, so it is kept to a change over which a curved mean is still straight.
        if not self.rows.record.loss.is_quadratic:
            plain = self._plain_terms[name]
            spread /= max(spread * np.abs(self.rows.record.layers[0][:, plain]).max(initial=0.0), 1.0)
        # A step in proportion to each value stays inside the domain of a logarithm or root.
        step = np.maximum(1e-4 * np.clip(np.abs(values), 1e-4 * spread, spread), 1e-12 * np.abs(values))
        low, high = values - step, values + step
        return self.change(name, low, high, high - low)

    def change(self, name: str, old: Values = 0.0, new: Values = 1.0, divisor: Values = 1.0) -> Array:
        before, after = self.at(name, [old, new], divisor)
        return np.asarray(after - before)

    def at(self, name: str, choices: Sequence[Values], divisor: Values = 1.0) -> list[Array]:
        cells = next(source.type for source in self.recipe.sources if source.name == name)
        columns = (Column(name, cells, np.full(len(self.weights), values)) for values in choices)
        return self._averages(name, columns, divisor)

    def _averages(self, name: str, changed: Iterable[Column], divisor: Values = 1.0) -> list[Array]:
        """With each of these in the column's place. Only the terms that read it are formed again."""
        record, (effects, places) = self.rows.record, self._readers[name]
        terms = partial(self.rows.encode_columns, n_rows=len(self.weights), fill=self.rows.fill, only=effects)
        own = np.append(0, places).astype(np.intp)
        first = record.layers[0][:, own] * (own > 0)
        # The others are summed apart, or the rounding of a large intercept would swamp a small step. In a
        # linear model they cancel.
        before = terms(self.columns).x if record.hidden or not record.loss.is_quadratic else None
        averages = []
        for column in changed:
            encoded = terms({**self.columns, name: column})
            if self.weights[encoded.unusable()].any():
                raise _NoEffectError(
                    "a transform has no slope or value in some rows, as sqrt has no slope at 0"
                )
            offset = self.unchanged.offset if encoded.offset is None else encoded.offset
            rows = Block(encoded.x, self.weights, self.weights / divisor, offset=offset)
            engine = MemoryEngine(rows, self.rows.options.threads, len(first))
            averages.append(engine.sum(partial(self._mean_and_gradient, own, first, before)))
        return averages

    def _mean_and_gradient(self, own: Array, first: Array, before: Matrix | None, block: Block) -> Array:
        """For each score, the weighted sums of the two `probes`, of the mean, and of its gradient.

        `before` holds the block's terms as they were.
        """
        record, here, sums = self.rows.record, rows_of(block), block.x.shifted().times(first)
        if before is not None:
            sums += self._first_sums[:, here] - before.take(here).shifted().times(first)
        mean = record.loss.mean(scores_from(record, sums) + (0.0 if block.offset is None else block.offset))
        totals = np.zeros((len(mean), 3))
        totals[:, 2] = block.weigh(mean).sum(axis=1)
        if record.aliases:
            totals[:, :2] = block.weigh(block.x.shifted().times(self._probes[:, own])).sum(axis=1)
        if record.covariance_root is None:
            return np.asarray(totals)
        slopes = block.weigh(record.loss.second_derivatives(mean)).reshape(len(mean) ** 2, -1)
        unchanged = self.unchanged.x.take(here)
        gradients = np.zeros(record.coef.shape) if before is None else unchanged.transpose_times(slopes)
        gradients[:, own] = block.x.shifted(self.centre[own]).transpose_times(slopes)
        return np.hstack([totals, gradients.reshape(len(mean), -1)])

    @cached_property
    def _first_sums(self) -> Array:
        """Of the first layer, with no column changed."""
        coef = self.rows.record.layers[0].copy()
        coef[:, 0] += coef @ self.centre
        return self.unchanged.x.times(coef)

    @cached_property
    def _probes(self) -> Array:
        return probes(self.rows.record)

    @cached_property
    def _plain_terms(self) -> dict[str, list[int]]:
        """For each column, the places of the terms that are that column alone."""
        found: dict[str, list[int]] = defaultdict(list)
        for effect, places in self.recipe.places():
            if len(effect.factors) == 1 and isinstance(name := effect.factors[0].value, str):
                found[name].extend(places[:1])
        return found

    @cached_property
    def _readers(self) -> dict[str, tuple[list[int], list[int]]]:
        """For each column, the places of the effects that read it, and those of their terms."""
        found: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for at, (effect, places) in enumerate(self.recipe.places()):
            for name in input_names([effect]):
                found[name][0].append(at)
                found[name][1].extend(places)
        return found

    def _numbers(self, value: Expression) -> Array:
        """As the model reads them, gaps filled. A gap that stays is 0, in a row that weighs nothing."""
        alone = Recipe(self.recipe.sources, [Effect((Factor("", value),))])
        return np.asarray(encode(alone, self.columns, len(self.weights), self.rows.fill).x.dense[:, 0])


def _table(record: Record, effects: dict[str, Array], centre: Array, level: float) -> dict[str, list[Any]]:
    n_scores, inference = len(record.coef), record.inference
    table = label_columns(record, list(effects), range(n_scores))
    if not effects:
        return table | {"effect": []}
    values = np.stack(list(effects.values()), axis=1).reshape(n_scores * len(effects), -1)
    is_undetermined, values = is_breached(*values[:, :2].T), values[:, 2:]
    values[is_undetermined] = np.nan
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
