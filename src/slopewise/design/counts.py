"""Tables that have a row for each combination of some categories, with the number of its cases."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from slopewise.design.target import is_whole
from slopewise.findings import Finding, flag
from slopewise.linalg import Array
from slopewise.table.base import Column, Table
from slopewise.table.parts.shards import Shard

# Not weight or wt, which are as often those of a person or a car.
_FREQUENCY = re.compile(r"(?i)freq|frequency|counts?|n|weights|fweight")
# Looking for a repeated row takes two sorts for each column.
_MOST_ROWS, _MOST_UNREAD = 20_000, 20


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


def is_table_of_counts(table: Table, used: Mapping[str, Column], target: Column, unread: list[str]) -> bool:
    """Whether the rows list combinations of columns and the target, as a sample of cases would not.

    `unread` names the table's other columns, but for its weights.
    """
    if not used or table.n_rows > _MOST_ROWS:
        return False
    columns = [column.values for column in used.values()]
    # A full list has a row in each cell for every combination of the columns that are not read.
    if (sizes := _crossed_cells(columns, target.values)) is None or np.mean(sizes == sizes.max()) >= 0.5:
        return sizes is not None
    # One without its empty cells shows only on all columns, which the parts of a table have not kept.
    if not 0 < len(unread) <= _MOST_UNREAD or isinstance(table, Shard):
        return False
    columns += [table.column(name, as_category=True).values for name in unread]
    return (sizes := _crossed_cells(columns, target.values)) is not None and bool(sizes.max() == 1)


def _crossed_cells(columns: list[Array], target: Array) -> Array | None:
    """The rows in each cell. None unless most combinations of the columns come with many of the targets."""
    inputs, outcomes = _cells(columns), _cells([target])
    sizes = np.bincount(_cells([inputs, outcomes]))
    n_inputs, n_outcomes = inputs.max() + 1, outcomes.max() + 1
    is_crossed = n_inputs <= 0.75 * len(sizes) and n_outcomes <= len(sizes) / 2
    return sizes if is_crossed and 4 * len(sizes) >= n_inputs * n_outcomes else None


def _cells(columns: Iterable[Array]) -> Array:
    """A number from 0 for each combination of values."""
    cells = np.zeros(1, np.intp)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        cells = np.unique(cells * len(values) + codes, return_inverse=True)[1]
    return cells
