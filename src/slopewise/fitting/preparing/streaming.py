"""Preparing a table that comes in parts. The rules are those of a whole table, applied to merged tallies."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import Profile, possible_codes
from slopewise.design.encoding import take_rows
from slopewise.design.learning import MEDIAN_ROWS, learn_source, spaced_rows
from slopewise.design.recipe import Recipe, Source
from slopewise.design.tally import Tally
from slopewise.design.target import Target, encode_target, is_grouped
from slopewise.engines.stores import Store, StoreEngine
from slopewise.fitting.preparing.inputs import Inputs, start_inputs, with_columns
from slopewise.fitting.preparing.labelled import (
    Labelled,
    Prepared,
    balancing,
    category_tallies,
    choose_model,
    has_each_label,
    lost_classes,
    problem_of,
    recipe_from,
    target_tally,
    training_block,
    unlearned_labels,
)
from slopewise.fitting.preparing.parts import Part
from slopewise.fitting.preparing.roles import Roles
from slopewise.fitting.preparing.splitting import held_out_by_part
from slopewise.fitting.preparing.usable import Account, usable_rows
from slopewise.linalg import Array
from slopewise.losses import loss_for
from slopewise.options import Options
from slopewise.stats.medians import exact_medians
from slopewise.table.base import Column
from slopewise.table.limits import MAX_CLASSES
from slopewise.table.parts.shards import Shard, join_columns

# Different words are counted exactly up to this many, and to about 2% beyond, from the least of their hashes.
_HASHES = 4096


def prepare_parts(parts: Store, whole: Shard, roles: Roles, y_name: str | None, options: Options) -> Prepared:
    """`whole` has the table's outline and no rows."""
    if roles.candidates is not None:
        profiles = parts.sum(partial(_profiles, roles.candidates), merge=_merge_profiles)
        roles.choose(lambda name: profiles[name][0], numbered=whole.named or y_name is None)
    plan = _Plan(roles, options)
    account, tallies, ungrouped = parts.sum(plan.survey, merge=_merge_surveys)
    findings = roles.findings + account.findings(options)
    model, target, more = choose_model(roles, tallies, not ungrouped, options)

    if account.n_usable < whole.n_rows and has_each_label(target):
        more += lost_classes(target, parts.sum(partial(plan.unlearned_labels, target)))

    plan = replace(plan, model=model, target=target, step=-(-account.n_usable // MEDIAN_ROWS))
    places = range(len(parts))
    if options.test_size is not None:
        filled_places, class_sizes = zip(*parts.sum(plan.class_sizes, places), strict=True)
        counts = held_out_by_part(options.test_size, np.array(class_sizes), options.seed)
        plan = replace(plan, held_out=dict(zip(filled_places, counts, strict=True)))
    learned: _Learned = parts.sum(plan.learn, places)
    sources = [learn_source(column, learned.sample_weights[name]) for name, column in learned.sample.items()]
    # The fit depends on the medians that fill its own gaps, so these are exact.
    gaps = account.gaps if options.missing == "fill" else ()
    filled = [s.name for s in sources if s.name in gaps and s.type.kind != "text"]
    exact = dict(zip(filled, exact_medians(parts, partial(plan.values, filled), len(filled)), strict=True))
    types = whole.outline.types
    sources = [Source(s.name, types.get(s.name, s.type), exact.get(s.name, s.median)) for s in sources]
    given_offsets = options.offset is not None and not roles.formula.offsets
    recipe, recipe_findings = recipe_from(sources, learned.categories, whole, roles, given_offsets, options)

    class_weight = options.class_weight
    if class_weight == "balanced" and len(learned.class_totals):
        class_weight = dict(zip(target.classes or [], balancing(learned.class_totals), strict=True))
    sizes = np.zeros(len(parts), int)
    sizes[list(learned.sizes)] = list(learned.sizes.values())
    starts = (np.cumsum(sizes) - sizes).tolist()
    engine = StoreEngine(parts.map(partial(plan.training_block, recipe, class_weight), places, starts))
    n_held = 0 if plan.held_out is None else parts.sum(plan.n_held, places)
    held_out = StoreEngine(parts.map(partial(plan.held_out_block, recipe), places)) if n_held else None
    loss = loss_for(model, len(target.classes or []))
    return Prepared(
        problem=problem_of(engine, loss, roles.formula.intercept, recipe, learned.sample),
        recipe=recipe,
        model=model,
        target=target,
        counts=not learned.n_fractional,
        is_likelihood=not learned.n_unlikely,
        findings=findings + more + recipe_findings,
        possible_codes=possible_codes(recipe, learned.sample),
        n_rows=whole.n_rows,
        digest=learned.digest % 2**32,
        reading=whole.note,
        held_out=held_out if held_out is not None and held_out.n_rows else None,
        n_held=n_held,
    )


@dataclass(frozen=True)
class _Learned:
    """What the training rows of some parts teach."""

    # Training rows by part.
    sizes: dict[int, int]
    categories: dict[str, Tally]
    # Evenly spaced values of every column, and the weight of the rows that each stands for.
    sample: dict[str, Column]
    sample_weights: dict[str, Array]
    class_totals: Array
    # Parts whose weights are not whole, and parts that leave no true likelihood.
    n_fractional: int
    n_unlikely: int
    digest: int

    def __add__(self, other: _Learned) -> _Learned:
        return _Learned(
            self.sizes | other.sizes,
            {name: tally + other.categories[name] for name, tally in self.categories.items()},
            {name: join_columns([column, other.sample[name]]) for name, column in self.sample.items()},
            {name: np.append(own, other.sample_weights[name]) for name, own in self.sample_weights.items()},
            self.class_totals + other.class_totals,
            self.n_fractional + other.n_fractional,
            self.n_unlikely + other.n_unlikely,
            self.digest + other.digest,
        )


@dataclass(frozen=True)
class _Plan:
    """What is settled so far, and the work that it asks of each part."""

    roles: Roles
    options: Options
    model: str = ""
    target: Target | None = None
    step: int = 1
    # By part, the rows of each class to hold out.
    held_out: Mapping[int, Array] | None = None

    def inputs(self, part: Part) -> Inputs:
        inputs = replace(start_inputs(part.shard, self.roles, part.beside), is_part=True)
        return with_columns(inputs, part.shard.columns)

    def survey(self, part: Part) -> tuple[Account, Tally | None, bool]:
        inputs = self.inputs(part)
        rows, account = usable_rows(inputs, self.options)
        if not account.n_usable:
            return account, None, False
        tally = replace(target_tally(inputs, rows), most=MAX_CLASSES + 1)
        return account, tally.condensed(), not is_grouped(tally.column.values, tally.weights)

    def unlearned_labels(self, target: Target, part: Part) -> list[str]:
        return unlearned_labels(target, start_inputs(part.shard, self.roles, part.beside).target)

    def labelled(self, part: Part) -> Labelled | None:
        assert self.target is not None
        inputs = self.inputs(part)
        rows, account = usable_rows(inputs, self.options)
        if not account.n_usable:
            return None
        tally = target_tally(inputs, rows)
        y = encode_target(self.target, self.model, tally.column)
        return Labelled(inputs, self.model, self.target, rows, y, tally.weights, [])

    def class_sizes(self, part: Part, place: int) -> list[tuple[int, Array]]:
        return [] if (rows := self.labelled(part)) is None else [(place, rows.class_sizes())]

    def split(self, part: Part, place: int) -> tuple[Labelled | None, Labelled | None]:
        """The part's training and held-out rows. A small part may lack either."""
        if (rows := self.labelled(part)) is None or self.held_out is None:
            return rows, None
        training, testing = rows.split(self.held_out[place], self.options.seed + place)
        return training if len(training.y) else None, testing if len(testing.y) else None

    def n_held(self, part: Part, place: int) -> int:
        return 0 if (testing := self.split(part, place)[1]) is None else len(testing.y)

    def learn(self, part: Part, place: int) -> _Learned | None:
        training = self.split(part, place)[0]
        if training is None:
            return None
        columns, strata = training.columns(), training.strata
        tallies = category_tallies(self.roles, columns, training.weights)
        sampled = {
            name: _sampled(column, training.weights, self.step, place) for name, column in columns.items()
        }
        n_classes = len(training.target.classes or [])
        return _Learned(
            {place: len(training.y)},
            {name: tally.condensed() for name, tally in tallies.items()},
            {name: column for name, (column, _) in sampled.items()},
            {name: weights for name, (_, weights) in sampled.items()},
            np.empty(0) if strata is None else np.bincount(strata, training.weights, n_classes),
            not training.counts,
            not training.is_likelihood(self.options),
            training.digest(),
        )

    def values(self, names: list[str], part: Part, place: int) -> tuple[list[Array], Array | None] | None:
        training = self.split(part, place)[0]
        if training is None:
            return None
        return [
            take_rows(training.inputs.columns[name], training.rows).values for name in names
        ], training.weights

    def training_block(
        self, recipe: Recipe, class_weight: Any, part: Part, place: int, start: int
    ) -> Block | None:
        training = self.split(part, place)[0]
        if training is None:
            return None
        return replace(training_block(training, recipe, class_weight), first_row=start)

    def held_out_block(self, recipe: Recipe, part: Part, place: int) -> Block | None:
        testing = self.split(part, place)[1]
        return None if testing is None else testing.scorable(recipe)


def _sampled(column: Column, weights: Array | None, step: int, place: int) -> tuple[Column, Array]:
    if column.type.kind == "text":
        return replace(column, values=column.values[:0].copy(), levels=()), np.empty(0)
    present = slice(None) if column.is_complete else ~np.isnan(column.values)
    values = column.values[present]
    rows = spaced_rows(len(values), step, place)
    some = values[rows].copy()
    own = np.ones(len(some)) if weights is None else weights[present][rows]
    return replace(column, values=some), own * len(values) / max(len(some), 1)


def _merge_surveys(first: Any, second: Any) -> tuple[Account, Tally | None, bool]:
    tally = first[1] + second[1] if first[1] and second[1] else first[1] or second[1]
    return first[0] + second[0], tally, first[2] or second[2]


def _profiles(names: list[str], part: Part) -> dict[str, tuple[Profile, Array]]:
    columns = part.shard.columns
    return {name: (Profile.of(columns[name]), _least_hashes(columns[name])) for name in names}


def _least_hashes(column: Column) -> Array:
    hashes = np.array([zlib.crc32(str(level).encode(errors="replace")) for level in column.levels], np.uint32)
    # A checksum is linear in its input, which would order similar words alike; a product mixes it.
    return np.sort(hashes * np.uint32(0x9E3779B1))[:_HASHES]


def _merge_profiles(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Profile, Array]]:
    merged = {}
    for name, (profile, hashes) in first.items():
        later, more = second[name]
        distinct = None
        if profile.distinct is not None:
            hashes = np.union1d(hashes, more)[:_HASHES]
            distinct = len(hashes) if len(hashes) < _HASHES else int((_HASHES - 1) * 2**32 / int(hashes[-1]))
            distinct = min(distinct, profile.distinct + later.distinct)
        merged[name] = profile.followed_by(later, distinct), hashes
    return merged
