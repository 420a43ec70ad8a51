"""What a recipe learns from the training rows: levels, baselines and the values that fill gaps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from msgspec.structs import replace as evolve

from slopewise.design.expressions import Call, is_comparison
from slopewise.design.formula import Formula
from slopewise.design.labels import codes_and_labels, require_label, used_labels
from slopewise.design.recipe import INTERCEPT, Effect, Factor, Source
from slopewise.design.tally import Tally
from slopewise.errors import InputError
from slopewise.findings import Finding
from slopewise.linalg import Array
from slopewise.table.arrays import NUMBER
from slopewise.table.base import Column, Label
from slopewise.table.limits import MAX_LEVELS
from slopewise.table.names import quoted

# Every model stores medians for prediction. Unless the fit itself needs one, it is that of this many
# evenly spaced rows, since an exact one for every column would cost more than the fit.
MEDIAN_ROWS = 2048
# Its multiples fall evenly between whole numbers, and in no cycle.
_GOLDEN = (5**0.5 - 1) / 2


def learn_effects(
    formula: Formula, categories: Mapping[str, Tally], references: Mapping[str, Label], booleans: set[str]
) -> tuple[list[Effect], list[Finding]]:
    findings: list[Finding] = []
    factors = [factor for product in formula.products for factor in product]
    used = dict.fromkeys(factor.name for factor in factors if isinstance(factor.value, str))
    learned = {name: _category(categories[name], references, findings) for name in used if name in categories}
    for name in references.keys() - learned.keys():
        raise InputError(f"{quoted(name)} is not a category in this model, so it has no reference level.")

    taken = {INTERCEPT, *(factor.name for factor in factors if isinstance(factor.value, Call))}

    def settled(factor: Factor) -> Factor:
        name = factor.name
        if isinstance(factor.value, Call):
            return factor
        if name in formula.twofold and categories[name].column.type.kind != "text":
            return factor if factor.levels is None else evolve(learned[name], name=f"C({name})")
        factor = learned.get(name, factor)
        # A column may be named as another term is, such as log(x) or rank=2.
        is_taken = name in taken or ("=" in name and name.partition("=")[0] in learned)
        return evolve(factor, name=f"`{name}`") if is_taken else factor

    # A column of text is the same factor inside C() and out, so factors and products may now repeat.
    by_name = ({f.name: f for f in map(settled, product)} for product in formula.products)
    products = {frozenset(product): list(product.values()) for product in by_name}
    effects = list(_coded(products, formula.intercept, booleans))
    for effect in effects:
        if effect.width > MAX_LEVELS:
            raise InputError(
                f"{quoted(effect.name)} has {effect.width:,} levels and the limit is "
                f"{MAX_LEVELS:,}; group its rare levels, or drop it."
            )
    return effects, findings


def _coded(
    products: Mapping[frozenset[str], list[Factor]], has_constant: bool, booleans: set[str]
) -> Iterator[Effect]:
    """As in R, a category or truth value has a baseline only if the model holds the product without it."""
    for names, product in products.items():
        choices = []
        for factor in product:
            choices.append([factor])
            if factor.levels is not None or factor.name in booleans or is_comparison(factor.value):
                rest = names - {factor.name}
                if not (rest in products if rest else has_constant):
                    choices[-1] = _without_baseline(factor)
                    has_constant = has_constant or not rest
        yield from map(Effect, itertools.product(*choices))


def _without_baseline(factor: Factor) -> list[Factor]:
    return factor.false_and_true() if factor.levels is None else [evolve(factor, baseline=None)]


def _category(tally: Tally, references: Mapping[str, Label], findings: list[Finding]) -> Factor:
    name = tally.column.name
    levels, totals, merged = used_labels(name, *codes_and_labels(tally.column), tally.weights)
    findings += merged
    if not levels:
        raise InputError(f"{quoted(name)} has no values in the rows used; drop it.")
    if len(levels) == 1:
        message = f"{name} is {levels[0]} in every row used, so it can explain nothing; drop it."
        findings.append(Finding("constant", [name], message))
    baseline = require_label(references[name], levels, quoted(name)) if name in references else 0
    return Factor(name, name, levels, baseline, int(totals.argmax()))


def learn_source(column: Column, weights: Array | None) -> Source:
    if column.type.kind == "text":
        return Source(column.name, column.type)
    rows = spaced_rows(len(column.values)) if column.is_complete else ~np.isnan(column.values)
    values = column.values[rows].astype(np.float64)
    if not len(values):
        raise InputError(f"{quoted(column.name)} has no values in the rows used; drop it.")
    if weights is None:
        return Source(column.name, column.type, _medians(values[None, :])[0])
    order = np.argsort(values)
    below = np.cumsum(weights[rows][order])
    middle = [np.searchsorted(below, below[-1] / 2, side) for side in ("left", "right")]
    return Source(column.name, column.type, float(values[order[middle]].mean()))


def whole_array_parts(dense: Array, names: Sequence[str]) -> tuple[list[Source], list[Effect]]:
    """Each column of an array is one term. The columns of a sparse matrix are filled with 0."""
    medians = _medians(dense[spaced_rows(len(dense))].copy("K").T) if dense.shape[1] else [0.0] * len(names)
    # `map` spares a Python step for each column, and `zip` makes each factor a tuple of one.
    sources = list(map(Source, names, itertools.repeat(NUMBER), medians))
    return sources, list(map(Effect, zip(map(Factor, names, names), strict=True)))


def _medians(rows: Array) -> list[float]:
    rows = rows.astype(np.float64, order="C")
    rows.sort(axis=1)
    return list((rows[:, (rows.shape[1] - 1) // 2] / 2 + rows[:, rows.shape[1] // 2] / 2).tolist())


@lru_cache(maxsize=4)
def spaced_rows(n_rows: int, step: int | None = None, turn: int = 0) -> slice | Array:
    """One row from each run of about `step`. Always the first could be the same hour of every day."""
    step = step or -(-n_rows // MEDIAN_ROWS)
    if step <= 1 or not n_rows:
        return slice(None)
    count = -(-n_rows // step)
    runs = np.arange(count)
    return np.asarray((runs + (runs + turn * count + 1) * _GOLDEN % 1) * (n_rows / count), np.intp)
