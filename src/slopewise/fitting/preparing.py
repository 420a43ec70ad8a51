"""From typed columns to the rows that a fit uses, and the recipe that made them."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import missing_cells, possible_categories
from slopewise.design.encoding import Encoded, encode, take_rows
from slopewise.design.expressions import columns_in
from slopewise.design.labels import require_label
from slopewise.design.learning import learn_effects, learn_source, whole_array_parts
from slopewise.design.recipe import Recipe
from slopewise.design.target import Target, encode_target, is_grouped, learn_target
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.findings import Finding, counted, listing
from slopewise.fitting.inputs import Inputs
from slopewise.fitting.problem import Problem
from slopewise.fitting.splitting import held_out_rows
from slopewise.linalg import Array
from slopewise.losses import loss_for
from slopewise.options import Options
from slopewise.stats.collinearity import DOUBLE_ROUNDING, SINGLE_ROUNDING
from slopewise.stats.separation import Category
from slopewise.table.base import Label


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

    def encode(self, recipe: Recipe) -> tuple[Block, Array]:
        """The rows under a recipe, and which of them it cannot score."""
        inputs, rows = self.inputs, self.rows
        if inputs.whole is not None:
            encoded = Encoded(inputs.whole if rows is None else inputs.whole.take(rows))
        else:
            columns = {name: take_rows(column, rows) for name, column in inputs.columns.items()}
            encoded = encode(recipe, columns, len(self.y), recipe.fill)
        if inputs.offsets is not None:
            encoded.offset = inputs.offsets if rows is None else inputs.offsets[:, rows]
        return Block(encoded.x, self.y, self.weights, self.weights, encoded.offset), encoded.unusable()

    def scorable(self, recipe: Recipe) -> Block | None:
        block, unusable = self.encode(recipe)
        return None if unusable.all() else block.take(np.flatnonzero(~unusable)) if unusable.any() else block

    @property
    def strata(self) -> Array | None:
        return None if self.target.classes is None or self.target.proportions else self.y.astype(np.intp)

    def split(self, share: float, seed: int) -> tuple[Labelled, Labelled]:
        held = held_out_rows(len(self.y), self.strata, share, seed)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    @property
    def counts(self) -> bool:
        return self.weights is None or np.array_equal(self.weights, np.rint(self.weights))

    def is_likelihood(self, options: Options) -> bool:
        """Whether each row is a whole number of observations, so that likelihood theory holds."""
        if self.target.proportions:
            return self.weights is not None and is_grouped(self.y, self.weights)
        return self.counts and options.class_weight is None

    def digest(self) -> int:
        digest = 0
        for part in self.y, self.weights, self.rows:
            digest = zlib.crc32(b"" if part is None else np.ascontiguousarray(part).data, digest)
        return digest


def label_rows(inputs: Inputs, options: Options) -> Labelled:
    n_rows, weights = inputs.table.n_rows, inputs.weights
    causes = {inputs.target.name: np.flatnonzero(missing_cells(inputs.target))}
    if weights is not None:
        causes[inputs.weights_name or "weights"] = np.flatnonzero(np.isnan(weights))
    if options.missing == "drop":
        causes |= inputs.missing
    causes = {name: rows for name, rows in causes.items() if len(rows)}
    usable = np.ones(n_rows, dtype=bool)
    for rows in causes.values():
        usable[rows] = False
    n_dropped, findings = n_rows - int(np.count_nonzero(usable)), list(inputs.findings)
    by_column = listing(
        [f"{name}: {len(rows):,}" for name, rows in sorted(causes.items(), key=lambda c: -len(c[1]))]
    )
    advice = (
        "--missing fill would keep them" if causes.keys() & inputs.missing.keys() else "they need a value"
    )
    if n_dropped == n_rows:
        raise InputError(f"Every row has a missing value ({by_column}); {advice}.")
    if n_dropped:
        message = f"{n_dropped:,} of {counted(n_rows, 'row')} had a missing value and "
        message += f"{'was' if n_dropped == 1 else 'were'} dropped ({by_column}); {advice}."
        findings.append(Finding("rows_dropped", list(causes), message))
    if options.missing == "fill" and inputs.missing:
        filled = listing([f"{name}: {len(rows):,}" for name, rows in inputs.missing.items()])
        message = f"Missing values were filled with the median or commonest level ({filled})."
        findings.append(Finding("values_filled", list(inputs.missing), message))
    if weights is not None:
        usable &= weights > 0
        if not usable.any():
            raise InputError("Every weight is zero, so there is nothing to fit.")
    kept = None if usable.all() else np.flatnonzero(usable)
    weights = weights if weights is None or kept is None else weights[kept]
    column = take_rows(inputs.target, kept)
    is_labels = inputs.target.name in inputs.formula.categorical
    model, target, more = learn_target(
        column, inputs.target_value, weights, options, inputs.base_class, is_labels
    )
    return Labelled(
        inputs, model, target, kept, encode_target(target, model, column), weights, findings + more
    )


def learn_recipe(training: Labelled, options: Options) -> tuple[Recipe, list[Finding]]:
    inputs, formula = training.inputs, training.inputs.formula
    findings: list[Finding] = []
    if inputs.whole is not None:
        dense = inputs.whole.dense
        rows = slice(None) if training.rows is None else training.rows[:: -(-len(training.rows) // 2048)]
        sources, effects = whole_array_parts(dense[rows], inputs.table.names)
    else:
        columns = {name: take_rows(column, training.rows) for name, column in inputs.columns.items()}
        sources = [learn_source(column, training.weights) for column in columns.values()]
        effects, findings = learn_effects(
            formula.products,
            columns,
            formula.categorical,
            inputs.references,
            training.weights,
            formula.intercept,
        )
        plain = {effect.name for effect in effects if not effect.is_categorical}
        findings += possible_categories(column for name, column in columns.items() if name in plain)
    table = inputs.table
    recipe = Recipe(
        sources,
        effects,
        formula.offsets,
        offsets_given=inputs.offsets is not None,
        columns=table.names,
        named=table.named,
        weights=inputs.weights_name,
        fill=options.missing == "fill",
    )
    return recipe, findings


def pose_problem(training: Labelled, recipe: Recipe, options: Options) -> Problem:
    block, unusable = training.encode(recipe)
    if unusable.any():
        raise InputError(
            "A transform has no finite value where a missing value was filled; use --missing drop."
        )
    classes, inputs = training.target.classes or [], training.inputs
    loss = loss_for(training.model, len(classes))
    if block.offset is not None and len(block.offset) != loss.n_scores:
        raise InputError(
            f"This {training.model} model takes {counted(loss.n_scores, 'offset')} for each row"
            f"{', one for each class in order' if loss.n_scores > 1 else ''}, not {len(block.offset)}."
        )
    if options.class_weight is not None:
        if training.strata is None:
            raise InputError("class_weight needs a target of classes.")
        block.weights = weigh_classes(options.class_weight, classes, training.strata, block.weights)
    rounding: Any = DOUBLE_ROUNDING
    categories = {}
    if inputs.whole is not None:
        rounding = rounding_of(inputs.table.values.dtype)  # type: ignore[attr-defined]
    else:
        rounding = np.full(block.x.width, DOUBLE_ROUNDING)
        for effect, places in recipe.places():
            for factor in effect.factors:
                if factor.levels is None:
                    errors = (
                        rounding_of(inputs.columns[name].values.dtype) for name in columns_in(factor.value)
                    )
                    rounding[places] = max(rounding[places].max(initial=0), *errors)
                elif len(effect.factors) == 1:
                    categories[effect.name] = Category(np.array(places, dtype=np.intp), factor.baseline_name)
    engine = MemoryEngine(block, options.threads)
    has_offset = block.offset is not None
    sums = inputs.sums if training.rows is None and block.weights is None else None
    intercept = inputs.formula.intercept
    return Problem(engine, loss, intercept, recipe.term_names, rounding, categories, has_offset, sums)


def rounding_of(dtype: np.dtype[Any]) -> float:
    return SINGLE_ROUNDING if dtype == np.float32 else DOUBLE_ROUNDING


def weigh_classes(class_weight: Any, classes: list[Label], codes: Array, weights: Array | None) -> Array:
    """Each row's weight times that of its class. Balanced classes all weigh the same in total."""
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        of_class = totals.sum() / (len(classes) * totals)
    else:
        of_class = np.ones(len(classes))
        for label, weight in class_weight.items():
            of_class[require_label(label, classes, "The target")] = weight
    return np.asarray(of_class[codes] if weights is None else of_class[codes] * weights)
