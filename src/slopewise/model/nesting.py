"""Whether one model is a special case of another, told from their records alone.

A category with a term for every level spans the same columns as a constant beside all its levels but one.
So each effect falls into parts: the products of its factors, with and without each such category. A model
is nested in one that has all of its parts.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from itertools import product

import numpy as np

from slopewise.design.expressions import columns_in, evaluate
from slopewise.design.recipe import Factor
from slopewise.model.record import Record

# The keys of some factors. For a term, each is paired with its level. The intercept has none.
Product = frozenset[Hashable]
# The mean and root mean square of terms.
Moments = dict[Product, tuple[float, float]]

_TOLERANCE = 1e-7


def is_nested(small: Record, large: Record) -> bool:
    if small.figures["parameters"] >= large.figures["parameters"]:
        return False
    if small.figures.get("offset_total") != large.figures.get("offset_total"):
        return False
    # Not every model file holds this figure.
    by_target = [record.figures.get("offset_by_target") for record in (small, large)]
    if by_target[0] is not None and by_target[1] is not None and not math.isclose(by_target[0], by_target[1]):
        return False
    # Names are not enough, because two arrays both have an x1.
    ours, theirs = _moments(small), _moments(large)
    for term in ours.keys() & theirs.keys():
        if math.dist(ours[term], theirs[term]) > _TOLERANCE * ours[term][1]:
            return False
    categories = [factor for factor in large.recipe.factors() if factor.levels is not None]
    baselines = {_key(f): f.levels[f.baseline] for f in categories if f.levels and f.baseline is not None}
    spanned = {part for factors in _products(large) for part in _parts(factors, baselines)}

    def widened(factor: Factor) -> Factor:
        """A number lies in the span of a category with a level for each of its values."""
        found = next((c for c in categories if _is_function_of(factor, c, ours, theirs)), None)
        return factor if found is None else Factor(found.name, found.value, found.levels)

    return all(
        _parts(factors, baselines) <= spanned or _parts(list(map(widened, factors)), baselines) <= spanned
        for factors in _products(small)
    )


def _key(factor: Factor) -> Hashable:
    """Interned, since each level's term is compared by it."""
    return sys.intern(
        repr(factor.value) + ("" if factor.levels is None else repr(sorted(map(repr, factor.levels))))
    )


def _products(record: Record) -> list[Sequence[Factor]]:
    return [*[()] * record.intercept, *(effect.factors for effect in record.recipe.effects)]


def _parts(factors: Sequence[Factor], baselines: Mapping[Hashable, object]) -> set[Product]:
    """A category with another baseline than the one given needs the constant too, as one with none does."""
    choices = []
    for factor in factors:
        key, levels, place = _key(factor), factor.levels, factor.baseline
        stays = levels is None or (place is not None and levels[place] == baselines.get(key))
        if factor.opposite is not None:
            key, stays = repr(factor.opposite), False
        choices.append([key] if stays else [key, None])
    return {frozenset(keys) - {None} for keys in product(*choices)}


def _moments(record: Record) -> Moments:
    """Of each term, and of their sums over the levels of any category that has no baseline."""
    moments: Moments = {}
    means, sizes = record.term_mean.tolist(), np.hypot(record.term_mean, record.term_spread).tolist()
    for effect, places in record.recipe.places():
        choices = []
        for factor in effect.factors:
            key, summed = _key(factor), [None] * (factor.levels is not None and factor.baseline is None)
            levels = [None] if factor.levels is None else factor.coded_levels()
            choices.append([[(key, level), *summed] for level in levels])
        sums: Moments = {}
        for place, choice in zip(places, product(*choices), strict=True):
            for term in (frozenset(pairs) - {None} for pairs in product(*choice)):
                mean, size = sums.get(term, (0.0, 0.0))
                sums[term] = mean + means[place], math.hypot(size, sizes[place])
        moments |= sums
    return moments


def _is_function_of(number: Factor, category: Factor, ours: Moments, theirs: Moments) -> bool:
    """Whether the shares of the category's levels give the number's own moments."""
    levels, own = category.levels or [], ours.get(frozenset({(_key(number), None)}))
    if own is None or set(columns_in(number.value)) != {category.value} or str in map(type, levels):
        return False
    key = _key(category)
    shares = np.array([theirs.get(frozenset({(key, level)}), [np.nan])[0] for level in levels])
    if np.count_nonzero(unknown := np.isnan(shares)) == 1:
        shares[unknown] = 1 - np.nansum(shares)
    values = evaluate(number.value, lambda _: np.array(levels, dtype=np.float64))
    return math.dist(own, (shares @ values, np.sqrt(shares @ values**2))) <= _TOLERANCE * own[1]
