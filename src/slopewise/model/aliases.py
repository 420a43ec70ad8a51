"""What a model cannot tell when it leaves out only some terms of a category or an interaction.

Which ones go depends on the baselines, so a figure means something only if it would be the same without
any of the others. A column that is left out whole raises no such doubt: the model is then the one without it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from slopewise.design.matrix import Matrix
from slopewise.design.recipe import Recipe, input_names
from slopewise.engines.base import Engine
from slopewise.findings import Finding, counted, listing
from slopewise.linalg import Array

if TYPE_CHECKING:
    from slopewise.model.record import Record

# The share of an alias's spread that is taken for rounding.
_LEAST_BREACH = 1e-5


class Alias(msgspec.Struct, frozen=True):
    """Terms whose weighted sum is 0 in every training row. The first is left out."""

    places: list[int]
    weights: list[float]


def aliases_of(
    recipe: Recipe, left_out: Sequence[int], combinations: Mapping[int, Array], mean: Array, spread: Array
) -> list[Alias]:
    """A term is its combination of the others, or else constant."""
    gone, aliases = set(left_out), []
    for _, places in recipe.places() if gone else ():
        for place in () if gone.issuperset(places) else sorted(gone.intersection(places)):
            combination = combinations.get(place, np.zeros(1))
            used = np.append(place, np.flatnonzero(combination[1:]) + 1)
            weights = np.append(-1.0, combination[used[1:]])
            # Scaled so that the terms' spreads add up to 1. The constant then follows from their means.
            weights /= np.abs(weights) @ spread[used] if len(used) > 1 else abs(mean[place]) or 1.0
            aliases.append(Alias([*used.tolist(), 0], [*weights.tolist(), -float(weights @ mean[used])]))
    return aliases


def among(aliases: Iterable[Alias], columns: Array) -> Array:
    """Directions in the coefficients of these columns for which other terms could stand in."""
    found, at = [], {place: row for row, place in enumerate(columns.tolist())}
    for alias in aliases:
        rows = [at.get(place) for place in alias.places]
        if rows[0] is None and any(row is not None for row in rows):
            found.append(np.zeros(len(columns)))
            for row, weight in zip(rows, alias.weights, strict=True):
                if row is not None:
                    found[-1][row] = weight
    return np.reshape(found, (len(found), len(columns))).T


def probes(record: Record) -> Array:
    """Two rows of coefficients: a blend of the aliases, and one of like spread in which nothing cancels."""
    rng, rows = np.random.default_rng(0), np.zeros((2, len(record.term_mean)))
    for alias in record.aliases:
        weights = rng.uniform(1, 2) * np.array(alias.weights)
        rows[:, alias.places] += [weights, rng.uniform(1, 2, len(weights)) * np.abs(weights)]
    rows[1, 0] = -rows[1, 1:] @ record.term_mean[1:]
    return rows


def is_breached(blend: Array, size: Array) -> Array:
    """From the scores of the `probes`, or from changes in them."""
    return np.asarray(np.abs(blend) > _LEAST_BREACH * np.abs(size))


def undetermined(its_probes: Array, x: Matrix) -> Array:
    """A mask of the rows whose terms break a rule that held in every training row."""
    blend, size = x.shifted().times(its_probes)
    return is_breached(blend, np.hypot(size, 1))


def undetermined_rows(record: Record, engine: Engine, noun: str) -> list[Finding]:
    """A finding if some of the rows being judged are such."""
    if not record.aliases:
        return []
    its_probes = probes(record)
    if not (count := engine.sum(lambda block: int(undetermined(its_probes, block.x).sum()))):
        return []
    message = (
        f"For {counted(count, noun)}, {why_undetermined(record)}, so these figures depend on the choice of "
        "baselines; merge rare levels, or use fewer terms."
    )
    return [Finding("rows_undetermined", aliased_inputs(record), message)]


def why_undetermined(record: Record) -> str:
    return f"the training rows do not cover the combination of {listing(aliased_inputs(record))}"


def aliased_inputs(record: Record) -> list[str]:
    places = {place for alias in record.aliases for place in alias.places}
    return input_names(effect for effect, its in record.recipe.places() if not places.isdisjoint(its))
