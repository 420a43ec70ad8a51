"""How much each effect or column moves a model's scores."""

from __future__ import annotations

import numpy as np

from slopewise.design.encoding import take_rows
from slopewise.design.recipe import input_names
from slopewise.linalg import Array
from slopewise.model.record import Record
from slopewise.model.scoring import Scored, scores_from
from slopewise.objectives.curvature import centred
from slopewise.output.plots.subject import Judged, Subject

_MOST_SHUFFLED, _SHUFFLED_ROWS = 60, 1000


def influence(subject: Subject) -> tuple[list[str], Array]:
    """Each effect or column, and the standard deviation of its part of the score (softmax: the largest)."""
    record, effects = subject.record, subject.record.recipe.effects
    owners = np.repeat(np.arange(len(effects)), np.array([effect.width for effect in effects], dtype=np.intp))
    sizes = _network_influence(subject, owners) if record.hidden else _part_spreads(record, owners)
    if parts_overlap(record) and subject.rows:
        names = input_names(effects[at] for at in np.argsort(-sizes, kind="stable"))
        return names, _column_influence(subject, names)
    return [effect.name for effect in effects], sizes


def _part_spreads(record: Record, owners: Array) -> Array:
    mean, spread = record.term_mean[1:], record.term_spread[1:]
    variance = np.zeros(len(record.recipe.effects))
    for coef in centred(record.coef)[:, 1:]:
        own, means, squared_means = (
            np.bincount(owners, values, len(variance))
            for values in ((coef * spread) ** 2, coef * mean, (coef * mean) ** 2)
        )
        # At most one of an effect's terms is not zero in a row, which fixes their covariances.
        variance = np.maximum(variance, own + (squared_means - means**2))
    return np.asarray(np.sqrt(variance))


def parts_overlap(record: Record) -> bool:
    """Terms that share a column, as year and year:group do, can have huge parts that cancel."""
    names = [name for effect in record.recipe.effects for name in input_names([effect])]
    return len(set(names)) < len(names)


def is_flag(record: Record) -> Array:
    """The terms that hold only 0 and 1, as their moments show."""
    mean = record.term_mean
    return np.asarray(np.isclose(record.term_spread**2, mean * (1 - mean), rtol=1e-6, atol=0))


def is_shuffled(subject: Subject) -> bool:
    return bool(subject.rows and (subject.record.hidden or parts_overlap(subject.record)))


def _sample(part: Judged) -> tuple[Array, Array]:
    """Rows in equal steps through the running weight, so that they count by it, and a shuffle of them."""
    total = np.cumsum(part.weights)
    picks = np.searchsorted(total, (np.arange(_SHUFFLED_ROWS) + 0.5) / _SHUFFLED_ROWS * total[-1])
    return picks, np.random.default_rng(0).permutation(_SHUFFLED_ROWS)


def _shift(change: Array) -> float:
    """The difference of two draws has twice the variance of one."""
    return float(np.nan_to_num(np.sqrt(np.mean(centred(change) ** 2, axis=1).max() / 2), posinf=0))


def _column_influence(subject: Subject, names: list[str]) -> Array:
    part, sizes = subject.sets[0], np.zeros(len(names))
    picks, order = _sample(part)
    columns = {name: take_rows(column, part.places[picks]) for name, column in part.rows.columns().items()}

    def scored(*shuffled: str) -> Scored:
        changed = columns | {name: take_rows(columns[name], order) for name in shuffled}
        return Scored.of(subject.record, part.rows.encode_columns(changed, len(picks), part.rows.fill))

    before = scored().scores
    for at, after in enumerate(map(scored, names[:_MOST_SHUFFLED])):
        sizes[at] = _shift((after.scores - before)[:, ~after.unusable])
    return sizes


def _network_influence(subject: Subject, owners: Array) -> Array:
    record, part = subject.record, subject.sets[0]
    picks, order = _sample(part)
    x, first = part.block.x.take(picks), record.layers[0]
    sums = x.times(first)
    before = scores_from(record, sums)
    sizes = np.zeros(len(record.recipe.effects))
    reach = np.bincount(owners, (np.abs(first).sum(axis=0) * record.term_spread)[1:], len(sizes))
    for effect in np.argsort(-reach, kind="stable")[:_MOST_SHUFFLED]:
        # The effect's share of the first layer is swapped between rows; the other layers follow.
        share = x.times(first * np.append(False, owners == effect))
        sizes[effect] = _shift(scores_from(record, sums + (share[:, order] - share)) - before)
    return sizes
