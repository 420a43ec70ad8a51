"""Tables that have a row for each combination of some categories, with the number of its cases."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from slopewise.design.target import is_whole
from slopewise.findings import Finding, flag
from slopewise.linalg import Array
from slopewise.table.base import Column

# Not weight or wt, which are as often those of a person or a car.
_FREQUENCY = re.compile(r"(?i)freq|frequency|counts?|n|weights|fweight")
# Looking for a repeated row takes two sorts for each column.
_MOST_ROWS = 20_000


def possible_weights(
    columns: Mapping[str, Column], categories: Collection[str], classes: Array | None, were_named: bool
) -> list[Finding]:
    """Point out the counts of a table that has a row for each combination of its categories and class."""
    names = [name for name in columns if name not in categories and _FREQUENCY.fullmatch(name)]
    if len(names) != 1 or len(columns[names[0]].values) > _MOST_ROWS:
        return []
    name, counts = names[0], columns[names[0]].coded[0]
    others = [column for other, column in columns.items() if other != name]
    if len(counts) <= 2 or counts[0] < 0 or not is_whole(counts):
        return []
    if not others or not all(column.name in categories or len(column.coded[0]) <= 2 for column in others):
        return []
    cells = _cells([column.values for column in others] + ([] if classes is None else [classes]))
    if cells.max() + 1 < len(cells):
        return []
    message = (
        f"{name} is used as a predictor, but each row is a different combination of categories; "
        f"if {name} counts the cases in each, use {flag('weights', names)}"
        f"{' and leave it out of the terms that you name' * were_named}."
    )
    return [Finding("possible_weights", names, message)]


def is_crossed(columns: Collection[Column], target: Column, counts: Array) -> bool:
    """Whether the rows list combinations of the columns and the target, as a sample of cases would not."""
    if not columns or len(target.values) > _MOST_ROWS:
        return False
    inputs, outcomes = _cells(column.values for column in columns), _cells([target.values])
    # A cell has a row for each combination of any columns that the model does not read, unless those with no
    # cases are not listed. Some others then have very few, as no survey's weights do.
    sizes = np.bincount(_cells([inputs, outcomes]))
    is_even = np.mean(sizes == sizes.max()) >= 0.5 or counts.min() <= 3
    return bool(is_even and inputs.max() + 1 <= 0.75 * len(sizes) and outcomes.max() + 1 <= len(sizes) / 2)


def _cells(columns: Iterable[Array]) -> Array:
    """A number from 0 for each combination of values."""
    cells = np.zeros(1, np.intp)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        cells = np.unique(cells * len(values) + codes, return_inverse=True)[1]
    return cells
