"""What a recipe learns from the training rows: levels, baselines and the values that fill gaps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import repeat

import msgspec
import numpy as np

from slopewise.design.labels import require_label, used_labels
from slopewise.design.recipe import Effect, Factor, Source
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


def learn_effects(
    products: Sequence[Sequence[Factor]],
    categories: Mapping[str, Tally],
    references: Mapping[str, Label],
    intercept: bool,
) -> tuple[list[Effect], list[Finding]]:
    findings: list[Finding] = []
    learned: dict[str, Factor] = {}
    for factor in (factor for product in products for factor in product):
        if isinstance(factor.value, str) and factor.value in categories and factor.name not in learned:
            learned[factor.name] = _category(categories[factor.value], references, findings)
    for name in references.keys() - learned.keys():
        raise InputError(f"{quoted(name)} is not a category in this model, so it has no reference level.")

    # As in R, a factor needs a baseline only if the model holds the product without that factor.
    present = {frozenset(factor.name for factor in product) for product in products}
    has_constant = intercept
    effects = []
    for product in products:
        factors = []
        for factor in (learned.get(factor.name, factor) for factor in product):
            if factor.levels is not None:
                rest = frozenset(other.name for other in product) - {factor.name}
                if not (rest in present if rest else has_constant):
                    factor = msgspec.structs.replace(factor, baseline=None)
                    has_constant = has_constant or not rest
            factors.append(factor)
        effects.append(Effect(tuple(factors)))
        if effects[-1].width > MAX_LEVELS:
            raise InputError(
                f"{quoted(effects[-1].name)} has {effects[-1].width:,} levels and the limit is "
                f"{MAX_LEVELS:,}; group its rare levels, or drop it."
            )
    return effects, findings


def _category(tally: Tally, references: Mapping[str, Label], findings: list[Finding]) -> Factor:
    name = tally.column.name
    levels, totals, merged = used_labels(name, *tally.coded())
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
    rows = _spaced(len(column.values)) if column.is_complete else ~np.isnan(column.values)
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
    medians = _medians(dense[_spaced(len(dense))].copy("K").T) if dense.shape[1] else [0.0] * len(names)
    # `map` spares a Python step for each column, and `zip` makes each factor a tuple of one.
    sources = list(map(Source, names, repeat(NUMBER), medians))
    return sources, list(map(Effect, zip(map(Factor, names, names), strict=True)))


def _medians(rows: Array) -> list[float]:
    rows = rows.astype(np.float64, order="C")
    rows.sort(axis=1)
    return list((rows[:, (rows.shape[1] - 1) // 2] / 2 + rows[:, rows.shape[1] // 2] / 2).tolist())


def _spaced(n_rows: int) -> slice:
    return slice(None, None, -(-n_rows // MEDIAN_ROWS))
