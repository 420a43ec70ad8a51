"""From typed columns to the rows that a fit uses, and the recipe that made them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import possible_codes, possible_identifier
from slopewise.design.counts import is_table_of_counts, possible_weights
from slopewise.design.encoding import Encoded, encode, take_rows
from slopewise.design.expressions import columns_in
from slopewise.design.labels import codes_and_labels, label_text, match_labels, require_label
from slopewise.design.learning import learn_effects, learn_source, spaced_rows, whole_array_parts
from slopewise.design.recipe import Effect, Recipe, Source
from slopewise.design.tally import Tally
from slopewise.design.target import Target, encode_target, is_grouped, is_whole, learn_target
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.findings import Finding, counted, listing
from slopewise.fitting.first_pass import linear_pass
from slopewise.fitting.preparing.compiling import compiled_if_worthwhile
from slopewise.fitting.preparing.inputs import Inputs
from slopewise.fitting.preparing.roles import Roles
from slopewise.fitting.preparing.splitting import Dealer, deal_cases, held_out_rows, lumps_of
from slopewise.fitting.preparing.usable import flattened, usable_rows
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.losses import Loss, loss_for
from slopewise.options import Options
from slopewise.stats.collinearity import DOUBLE_ROUNDING, SINGLE_ROUNDING
from slopewise.stats.separation import Category
from slopewise.table.base import Column, Label, Table


@dataclass(frozen=True)
class Labelled:
    """The rows that can be used, with their targets. `rows` is None when that is all of them."""

    inputs: Inputs
    model: Any
    target: Target
    rows: Array | None
    y: Array
    weights: Array | None
    findings: list[Finding]

    def take(self, chosen: Array) -> Labelled:
        rows = chosen if self.rows is None else self.rows[chosen]
        weights = None if self.weights is None else self.weights[chosen]
        return Labelled(self.inputs, self.model, self.target, rows, self.y[chosen], weights, self.findings)

    def columns(self) -> dict[str, Column]:
        return {name: take_rows(column, self.rows) for name, column in self.inputs.columns.items()}

    def encode(self, recipe: Recipe) -> tuple[Block, Array]:
        """The rows under a recipe, and which of them it cannot score."""
        inputs, rows = self.inputs, self.rows
        if inputs.whole is not None:
            encoded = Encoded(
                (inputs.whole if rows is None else inputs.whole.take(rows)).dense_where_needed()
            )
        else:
            encoded = encode(recipe, self.columns(), len(self.y), recipe.fill, inputs.is_part)
        if inputs.offsets is not None:
            encoded.offset = inputs.offsets if rows is None else inputs.offsets[:, rows]
        return Block(encoded.x, self.y, self.weights, self.weights, encoded.offset), encoded.unusable()

    def scorable(self, recipe: Recipe) -> Block | None:
        block, unusable = self.encode(recipe)
        return None if unusable.all() else block.take(np.flatnonzero(~unusable)) if unusable.any() else block

    @property
    def loss(self) -> Loss:
        return loss_for(self.model, len(self.target.classes or []))

    @property
    def strata(self) -> Array | None:
        return None if self.target.classes is None or self.target.proportions else self.y.astype(np.intp)

    def split(self, counts: Array, seed: int) -> tuple[Labelled, Labelled]:
        """The training rows and the held-out ones, of which `counts` has the number in each class."""
        dealt, held = self.dealt(partial(held_out_rows, counts=counts, seed=seed))
        return dealt.take(np.flatnonzero(held == 0)), dealt.take(np.flatnonzero(held))

    def dealt(self, deal: Dealer) -> tuple[Labelled, Array]:
        """The rows, and the part that each is dealt to.

        A table of counts has its cases dealt, and gets a row for those of each cell in each part. Holding
        out a cell's successes while its failures train would score worse than chance.
        """
        if self._cases is None:
            return self, deal(len(self.y), self.strata)
        cells, parts, sizes = deal_cases(self._cases, self.strata, deal)
        return replace(self.take(cells), weights=sizes), parts

    def class_sizes(self) -> Array:
        """How many of each class there are to deal."""
        dealt = np.ones(len(self.y), np.intp) if self._cases is None else lumps_of(self._cases)
        if (strata := self.strata) is None:
            return np.array([dealt.sum()])
        return np.bincount(strata, dealt, len(self.target.classes or [])).astype(np.intp)

    @cached_property
    def _cases(self) -> Array | None:
        """The number in each row, if this is a table of counts."""
        if self.weights is None or not self.counts or self.target.proportions:
            return None
        inputs, roles = self.inputs, self.inputs.roles
        known = {*inputs.columns, *roles.target_columns, roles.weights, *inputs.table.index_names}
        unread = [name for name in inputs.table.names if name not in known]
        return (
            self.weights if is_table_of_counts(inputs.table, inputs.columns, inputs.target, unread) else None
        )

    @property
    def counts(self) -> bool:
        return self.weights is None or is_whole(self.weights)

    def is_likelihood(self, options: Options) -> bool:
        """Whether each row is a whole number of observations, so that likelihood theory holds."""
        if self.target.proportions:
            return is_grouped(self.y, self.weights)
        return self.counts and options.class_weight is None

    def digest(self) -> int:
        digest = 0
        for part in self.y, self.weights, self.rows:
            digest = zlib.crc32(b"" if part is None else np.ascontiguousarray(part).data, digest)
        return digest


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A problem, with what its record must say of the rows. It is the same wherever they live."""

    problem: Problem
    recipe: Recipe
    model: Any
    target: Target
    # The given weights are copies of rows.
    counts: bool
    # The weights, if any, leave the objective a true likelihood.
    is_likelihood: bool
    findings: list[Finding]
    # Columns of numbers that may be codes, which matters only if the fit keeps them.
    possible_codes: list[str]
    n_rows: int
    digest: int
    reading: str | None
    # Those of the `n_held` held-out rows that can be scored.
    held_out: Engine | None
    n_held: int


def prepare(training: Labelled, testing: Labelled | None, options: Options) -> Prepared:
    recipe, findings = learn_recipe(training, options)
    held_out = None if testing is None else testing.scorable(recipe)
    return Prepared(
        problem=pose_problem(training, recipe, options),
        recipe=recipe,
        model=training.model,
        target=training.target,
        counts=training.counts,
        is_likelihood=training.is_likelihood(options),
        findings=training.findings + findings,
        possible_codes=possible_codes(recipe, training.inputs.columns),
        n_rows=training.inputs.table.n_rows,
        digest=training.digest(),
        reading=training.inputs.table.note,
        held_out=None if held_out is None else MemoryEngine(held_out, options.threads),
        n_held=0 if testing is None else len(testing.y),
    )


def target_tally(inputs: Inputs, rows: Array | None) -> Tally:
    weights = inputs.weights
    return Tally(
        take_rows(inputs.target, rows), weights if weights is None or rows is None else weights[rows]
    )


def choose_model(
    roles: Roles, tally: Tally, grouped: bool, options: Options
) -> tuple[str, Target, list[Finding]]:
    is_labels = roles.target.name in roles.formula.categorical
    return learn_target(
        tally, roles.target.value, options, roles.base_class, is_labels=is_labels, grouped=grouped
    )


def label_rows(inputs: Inputs, options: Options) -> Labelled:
    rows, account = usable_rows(inputs, options)
    findings = inputs.roles.findings + account.findings(options, flattened(inputs, rows, account, options))
    tally = target_tally(inputs, rows)
    grouped = is_grouped(tally.column.values, tally.weights)
    model, target, more = choose_model(inputs.roles, tally, grouped, options)
    y = encode_target(target, model, tally.column)
    if rows is not None and has_each_label(target):
        more += lost_classes(target, unlearned_labels(target, inputs.target))
    return Labelled(inputs, model, target, rows, y, tally.weights, findings + more)


def has_each_label(target: Target) -> bool:
    """Whether every value of the rows used is a class of its own."""
    return bool(target.classes) and not (target.proportions or target.against_rest)


def unlearned_labels(target: Target, column: Column) -> list[str]:
    labels = codes_and_labels(column)[1]
    return [label_text(labels[at]) for at in np.flatnonzero(match_labels(labels, target.classes or []) < 0)]


def lost_classes(target: Target, labels: list[str]) -> list[Finding]:
    if not (lost := list(dict.fromkeys(labels))):
        return []
    message = f"No row that was used has {target.name} = {listing(lost)}, so it is never predicted."
    return [Finding("rare_class", lost, message)]


def learn_recipe(training: Labelled, options: Options) -> tuple[Recipe, list[Finding]]:
    inputs = training.inputs
    if inputs.whole is not None:
        rows = slice(None) if training.rows is None else training.rows[spaced_rows(len(training.rows))]
        sources, effects = whole_array_parts(inputs.whole.dense[rows], inputs.table.names)
        return _recipe(sources, effects, inputs.table, inputs.roles, inputs.offsets is not None, options), []
    columns = training.columns()
    sources = [learn_source(column, training.weights) for column in columns.values()]
    categories = category_tallies(inputs.roles, columns, training.weights)
    recipe, findings = recipe_from(
        sources, categories, inputs.table, inputs.roles, inputs.offsets is not None, options
    )
    if training.weights is None and not recipe.offsets:
        were_named = options.features is not None or options.formula is not None
        findings += possible_weights(columns, categories, training.strata, were_named)
    return recipe, findings


def category_tallies(roles: Roles, columns: Mapping[str, Column], weights: Array | None) -> dict[str, Tally]:
    return {
        name: Tally(column, weights)
        for name, column in columns.items()
        if name in roles.formula.categorical or column.type.kind == "text"
    }


def recipe_from(
    sources: list[Source],
    categories: Mapping[str, Tally],
    table: Table,
    roles: Roles,
    offsets_given: bool,
    options: Options,
) -> tuple[Recipe, list[Finding]]:
    # Without a formula, a boolean is just a column of 0 and 1, as each of a one-hot encoding's is.
    booleans = {s.name for s in sources if options.formula and s.type.kind == "boolean"}
    effects, findings = learn_effects(roles.formula, categories, roles.references, booleans)
    if options.features is None and options.formula is None:
        for factor in (effect.factors[0] for effect in effects if effect.is_categorical):
            if factor.value not in roles.formula.categorical:
                findings += possible_identifier(factor, categories[str(factor.value)])
    return _recipe(sources, effects, table, roles, offsets_given, options), findings


def _recipe(
    sources: list[Source],
    effects: list[Effect],
    table: Table,
    roles: Roles,
    offsets_given: bool,
    options: Options,
) -> Recipe:
    offsets, fill, na = roles.formula.offsets, options.missing == "fill", options.na or []
    return Recipe(sources, effects, offsets, offsets_given, table.names, table.named, roles.weights, fill, na)


def training_block(training: Labelled, recipe: Recipe, class_weight: Any) -> Block:
    block, unusable = training.encode(recipe)
    if unusable.any():
        raise InputError(
            "A transform has no finite value where a missing value was filled; use --missing drop."
        )
    classes = training.target.classes or []
    n_scores = training.loss.n_scores
    if block.offset is not None and len(block.offset) != n_scores:
        raise InputError(
            f"This {training.model} model takes {counted(n_scores, 'offset')} for each row"
            f"{', one for each class in order' if n_scores > 1 else ''}, not {len(block.offset)}."
        )
    if class_weight is not None:
        if training.strata is None:
            raise InputError("class_weight needs a target of classes.")
        block.weights = weigh_classes(class_weight, classes, training.strata, block.weights)
    return block


def pose_problem(training: Labelled, recipe: Recipe, options: Options) -> Problem:
    block, inputs = training_block(training, recipe, options.class_weight), training.inputs
    loss = training.loss
    block.x = compiled_if_worthwhile(
        block.x, options, loss.n_scores, from_file=inputs.table.source is not None
    )
    engine, intercept = MemoryEngine(block, options.threads, loss.n_scores), inputs.roles.formula.intercept
    first = inputs.first_pass if training.rows is None and block.weights is inputs.weights else None
    if first is None and loss.is_quadratic:
        first = linear_pass(engine, options)
    if inputs.whole is None:
        return replace(problem_of(engine, loss, intercept, recipe, inputs.columns), first_pass=first)
    rounding = rounding_of(inputs.table.values.dtype)  # type: ignore[attr-defined]
    return Problem(engine, loss, intercept, recipe.term_names, rounding, {}, block.offset is not None, first)


def problem_of(
    engine: Engine, loss: Loss, intercept: bool, recipe: Recipe, columns: Mapping[str, Column]
) -> Problem:
    """`columns` tell the precision of each source."""
    rounding, categories = np.full(engine.width, DOUBLE_ROUNDING), {}
    for effect, places in recipe.places():
        for factor in effect.factors:
            if factor.levels is None:
                errors = (rounding_of(columns[name].values.dtype) for name in columns_in(factor.value))
                rounding[places] = max(rounding[places].max(initial=0), *errors)
            elif len(effect.factors) == 1:
                categories[effect.name] = Category(np.array(places, dtype=np.intp), factor.baseline_name)
    has_offset = bool(recipe.offsets) or recipe.offsets_given
    return Problem(engine, loss, intercept, recipe.term_names, rounding, categories, has_offset)


def rounding_of(dtype: np.dtype[Any]) -> float:
    return SINGLE_ROUNDING if dtype == np.float32 else DOUBLE_ROUNDING


def balancing(totals: Array) -> Array:
    """The class weights under which all classes weigh the same in total."""
    return np.asarray(totals.sum() / (len(totals) * totals))


def weigh_classes(class_weight: Any, classes: list[Label], codes: Array, weights: Array | None) -> Array:
    """Each row's weight times that of its class."""
    if class_weight == "balanced":
        of_class = balancing(np.bincount(codes, weights, len(classes)))
    else:
        of_class = np.ones(len(classes))
        for label, weight in class_weight.items():
            of_class[require_label(label, classes, "The target")] = weight
    return np.asarray(of_class[codes] if weights is None else of_class[codes] * weights)
