"""From what the user passed to typed columns, each with its role."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.checks import (
    checked_weights,
    computed_column,
    given_offsets,
    infinite_value,
    numbers_of,
    refuse_infinite,
)
from slopewise.design.choosing import Profile, missing_cells
from slopewise.design.encoding import gaps_in_matrix, suspect_rows
from slopewise.design.expressions import Call
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine, map_rows
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import InputError
from slopewise.fitting.first_pass import FirstPass, is_large, linear_pass
from slopewise.fitting.preparing.compiling import compiled_if_worthwhile
from slopewise.fitting.preparing.roles import Roles, assign_roles
from slopewise.linalg import Array
from slopewise.options import Options
from slopewise.stats.moments import column_sums
from slopewise.table.arrays import ArrayTable, is_sparse
from slopewise.table.base import Column, Table
from slopewise.table.sources import (
    check_indexes,
    check_target_apart,
    is_names,
    number_columns,
    open_table,
    target_column,
)
from slopewise.table.spelling.rules import Rules
from slopewise.table.spelling.strays import naming_all_strays

_MARKED_ROWS = 16


@dataclass
class Inputs:
    table: Table
    roles: Roles
    target: Column
    weights: Array | None = None
    # Offsets given as values. Those read from columns are in the formula.
    offsets: Array | None = None
    # The columns that the formula reads, unless the table is an array that is used whole.
    columns: dict[str, Column] = field(default_factory=dict)
    whole: Matrix | None = None
    # Over all its rows, under the given weights.
    first_pass: FirstPass | None = None
    # The rows in which each column is missing.
    missing: dict[str, Array] = field(default_factory=dict)
    # The table is one of several that are fitted together.
    is_part: bool = False

    def fingerprint(self) -> list[bytes]:
        """A few rows, which show whether arrays that the caller still holds were rescaled or reordered."""
        arrays = [self.target.values, self.weights, *(column.values for column in self.columns.values())]
        if isinstance(self.table, ArrayTable):
            # SciPy may put the caller's sparse matrix in order, but ours is in order already.
            sparse = None if self.whole is None else self.whole.sparse
            arrays.append(self.table.values if sparse is None else sparse.data)
        some = (array[:: len(array) // _MARKED_ROWS + 1] for array in arrays if isinstance(array, np.ndarray))
        return [rows.tobytes() for rows in some]


@dataclass(frozen=True)
class Beside:
    """What was given as values beside a table, one for each of its rows."""

    target: Column | None = None
    weights: Array | None = None
    offsets: Array | None = None

    @classmethod
    def of(
        cls, data: Any, table: Table, options: Options, y: Any = None, weights: Any = None, offset: Any = None
    ) -> Beside:
        y, n_rows = table.labels if y is None else y, table.n_rows
        rules = Rules.from_options(**options.reading())
        check_indexes(data, y=y, weights=weights, offset=offset)
        weights, offset = (None if is_names(given) else given for given in (weights, offset))
        if y is not None:
            y = refuse_infinite(target_column(y, n_rows, rules, as_category=options.takes_labels), table)
        if weights is not None:
            weights = checked_weights(number_columns("weights", weights, n_rows, rules), table)
        return cls(y, weights, None if offset is None else given_offsets(offset, n_rows, rules))

    @property
    def target_name(self) -> str | None:
        return None if self.target is None else self.target.name


def gather_inputs(data: Any, y: Any, options: Options) -> Inputs:
    table = open_table(data, options.reading())
    if not table.n_rows or not table.names:
        raise InputError(
            f"The data has no {'columns' if table.n_rows else 'rows'}, so there is nothing to fit."
        )
    with table.naming_the_choice():
        return _inputs_of(
            table, Beside.of(data, table, options, y, options.weights, options.offset), y, options
        )


def _inputs_of(table: Table, beside: Beside, y: Any, options: Options) -> Inputs:
    roles = assign_roles(table, beside.target_name, options)
    check_target_apart(y, roles.candidates or ())
    with naming_all_strays(table, roles.columns):
        inputs, is_array = start_inputs(table, roles, beside), isinstance(table, ArrayTable)
        takes_all = roles.candidates == table.names and not roles.formula.categorical
        if isinstance(table, ArrayTable) and takes_all and _use_whole(inputs, table, options):
            return inputs
        inputs.columns = {
            name: table.column(name, as_category=labels) for name, labels in roles.sources().items()
        }
    roles.choose(lambda name: Profile.of(inputs.columns[name]), numbered=not is_array)
    return with_columns(inputs, inputs.columns)


def start_inputs(table: Table, roles: Roles, beside: Beside) -> Inputs:
    """All but the columns of the terms."""
    target, weights = beside.target, beside.weights
    if target is None:
        columns = {
            name: table.column(name, as_category=labels) for name, labels in roles.target_columns.items()
        }
        target = computed_column(roles.target.name, roles.target.value, columns, table)
    if roles.weights is not None:
        weights = checked_weights([table.column(roles.weights)], table)
    return Inputs(table, roles, target, weights, beside.offsets)


def with_columns(inputs: Inputs, typed: Mapping[str, Column]) -> Inputs:
    """Take the columns of the terms, refuse values that no fit can use, and note the missing ones."""
    table, roles = inputs.table, inputs.roles
    inputs.columns = {name: typed[name] for name in roles.sources()}
    for name, column in inputs.columns.items():
        if not column.is_complete and (missing := missing_cells(refuse_infinite(column, table))).any():
            inputs.missing[name] = np.flatnonzero(missing)
    for name, value in roles.expressions():
        if isinstance(value, Call):
            computed_column(name, value, inputs.columns, table)
    for name in (offset for offset in roles.formula.offsets if isinstance(offset, str)):
        numbers_of(inputs.columns[name], "An offset")
    return inputs


def _use_whole(inputs: Inputs, table: ArrayTable, options: Options) -> bool:
    """Read an array in place, unless it has gaps to fill."""
    x = compiled_if_worthwhile(Matrix.of(table.values), options, from_file=table.source is not None)
    engine = MemoryEngine(Block(x, inputs.target.values, inputs.weights), options.threads)
    with single_threaded_blas(), np.errstate(all="ignore"):
        first = linear_pass(engine, options) if is_large(x) and _seems_linear(inputs, options) else None
        first = first or FirstPass(engine.sum(column_sums))
    if np.isfinite(first.columns).all():
        inputs.whole, inputs.first_pass = x, first
        return True
    gaps = gaps_in_matrix(x, table.names, map_rows(suspect_rows, x, threads=options.threads))
    for gap in gaps:
        if gap.is_infinite:
            raise infinite_value(gap.column, table.place(int(gap.rows[0])))
    sparse = is_sparse(table.values)
    if gaps and sparse and options.missing == "fill":
        raise InputError(
            "Missing values in a sparse matrix cannot be filled; set them to 0 or drop the rows."
        )
    if not sparse and any(options.missing == "fill" or len(gap.rows) > table.n_rows / 2 for gap in gaps):
        return False
    inputs.whole, inputs.missing = x, {gap.column: gap.rows for gap in gaps}
    return True


def _seems_linear(inputs: Inputs, options: Options) -> bool:
    """A guess at a linear fit of every row, which can only cost time. The model is chosen later."""
    target, weights = inputs.target, inputs.weights
    if options.model not in (None, "linear") or options.positive is not None or target.type.kind == "text":
        return False
    if not target.is_complete or not (weights is None or weights.min() > 0):
        return False
    return len(np.unique(target.values[:: len(target.values) // 100 + 1])) > 10
