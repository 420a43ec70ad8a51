"""From what the user passed to typed columns, each with its role."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import missing_cells, reason_to_skip, resolve_columns, skipped
from slopewise.design.encoding import gaps_in_matrix, suspect_rows
from slopewise.design.expressions import Call, Expression, columns_in
from slopewise.design.formula import Formula, parse_formula
from slopewise.design.matrix import Matrix
from slopewise.design.recipe import Factor
from slopewise.design.roles import checked_weights, computed_column, given_offsets, infinite_value, numbers_of
from slopewise.design.target import usual_target
from slopewise.engines.memory import MemoryEngine, map_rows
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import InputError
from slopewise.findings import Finding
from slopewise.linalg import Array
from slopewise.options import Options
from slopewise.stats.moments import column_sums
from slopewise.table.arrays import ArrayTable, is_sparse
from slopewise.table.base import Column, Label, Table
from slopewise.table.names import quoted
from slopewise.table.sources import number_columns, open_table, target_column


@dataclass
class Inputs:
    table: Table
    target: Column
    target_value: Expression
    formula: Formula
    weights: Array | None = None
    weights_name: str | None = None
    # Offsets given as values. Those read from columns are in the formula.
    offsets: Array | None = None
    # The columns that the formula reads, unless the table is an array that is used whole.
    columns: dict[str, Column] = field(default_factory=dict)
    whole: Matrix | None = None
    # The `column_sums` of all its rows.
    sums: Array | None = None
    # The rows in which each column is missing.
    missing: dict[str, Array] = field(default_factory=dict)
    references: dict[str, Label] = field(default_factory=dict)
    base_class: Label | None = None
    findings: list[Finding] = field(default_factory=list)


def gather_inputs(data: Any, y: Any, options: Options) -> Inputs:
    table = open_table(data, options.reading())
    names, y = table.names, table.labels if y is None else y
    if not table.n_rows or not names:
        raise InputError(
            f"The data has no {'columns' if table.n_rows else 'rows'}, so there is nothing to fit."
        )
    weights_name = resolve_columns([options.weights], names)[0] if isinstance(options.weights, str) else None
    offset_names = _offset_names(options.offset, names)
    taken = {weights_name, *offset_names, *resolve_columns(options.drop, names)}
    named_target = None if options.target is None else resolve_columns([options.target], names)
    if named_target and len(named_target) > 1:
        raise InputError("Fit one target at a time.")
    formula = Formula()
    if options.formula is not None:
        if options.features is not None:
            raise InputError("Give either a formula or features, not both.")
        left_out = {*taken, *(named_target or ()), *table.index_names}
        formula = parse_formula(options.formula, names, [name for name in names if name not in left_out])
    formula.intercept &= options.intercept
    formula.categorical.update(resolve_columns(options.categorical, names))
    if len(formula.offsets) > 1:
        raise InputError("A formula takes one offset(); add the parts inside it, as in offset(a + b).")
    if formula.offsets and options.offset is not None:
        raise InputError("Give the offset either in the formula or as an option, not both.")
    formula.offsets += offset_names

    inputs = Inputs(table, *_target(data, y, table, named_target, formula, options), formula)
    inputs.weights_name = weights_name
    if weights_name is not None:
        inputs.weights = checked_weights([table.column(weights_name)], table)
    elif options.weights is not None:
        inputs.weights = checked_weights(
            number_columns("weights", options.weights, data, table.n_rows), table
        )
    if options.offset is not None and not offset_names:
        inputs.offsets = given_offsets(options.offset, data, table.n_rows)
    target_names = set(columns_in(inputs.target_value)) if y is None else set()
    for key, level in (options.reference or {}).items():
        name = key if key == inputs.target.name else resolve_columns([key], names)[0]
        if name == inputs.target.name:
            inputs.base_class = level
        else:
            inputs.references[name] = level
            formula.categorical.add(name)

    picks_columns = (
        options.formula or options.features or formula.categorical or taken - {None} or target_names
    )
    if isinstance(table, ArrayTable) and not picks_columns and _use_whole(inputs, table, options):
        return inputs
    if options.formula is None:
        _choose_features(inputs, options, taken | target_names)
    _read_columns(inputs, target_names)
    return inputs


def _offset_names(offset: Any, names: list[str]) -> list[str]:
    items = [offset] if isinstance(offset, str) else offset
    is_names = isinstance(items, list | tuple) and items and all(isinstance(item, str) for item in items)
    return resolve_columns(items, names) if is_names else []


def _target(
    data: Any, y: Any, table: Table, named: list[str] | None, formula: Formula, options: Options
) -> tuple[Column, Expression]:
    if y is not None:
        if named or formula.target:
            raise InputError("Give the target once: as y, as target=, or in the formula.")
        column = target_column(y, data, table.n_rows)
        takes_all = options.features is None and options.formula is None
        kept = set(table.names) - set(resolve_columns(options.drop, table.names))
        if takes_all and getattr(y, "name", None) == column.name and column.name in kept:
            raise InputError(
                f"X still holds the target {quoted(column.name)}; drop it, or pass target= alone."
            )
        return computed_column(column.name, column.name, {column.name: column}, table), column.name
    if formula.target and named and named != [formula.target.value]:
        raise InputError(f"The formula's target is {quoted(formula.target.name)}, not {quoted(named[0])}.")
    if isinstance(table, ArrayTable) and not named and not formula.target:
        raise InputError("An array needs its target beside it: sw.fit(X, y).")
    name = formula.target.name if formula.target else named[0] if named else usual_target(table)
    value = formula.target.value if formula.target else name
    labelled = name in formula.categorical or options.model == "softmax" or options.positive is not None
    columns = {source: table.column(source, as_category=labelled) for source in columns_in(value)}
    return computed_column(name, value, columns, table), value


def _use_whole(inputs: Inputs, table: ArrayTable, options: Options) -> bool:
    """Read an array in place, unless it has gaps to fill."""
    x = Matrix.of(table.values)
    # The fit needs these sums anyway, and they are finite only if every value is.
    with single_threaded_blas(), np.errstate(all="ignore"):
        sums = MemoryEngine(Block(x, inputs.target.values), options.threads).sum(column_sums)
    if np.isfinite(sums).all():
        inputs.whole, inputs.sums = x, sums
        return True
    gaps = gaps_in_matrix(x, table.names, map_rows(suspect_rows, x, threads=options.threads))
    for gap in gaps:
        if gap.describe(0).endswith("infinite"):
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


def _choose_features(inputs: Inputs, options: Options, taken: set[str | None]) -> None:
    table, formula = inputs.table, inputs.formula
    if options.features is not None:
        dropped = resolve_columns(options.drop, table.names)
        chosen = [name for name in resolve_columns(options.features, table.names) if name not in dropped]
    else:
        candidates, chosen = [name for name in table.names if name not in taken], []
        for name in candidates:
            reason = "it only labels the rows" if name in table.index_names else None
            if reason is None:
                column = inputs.columns[name] = table.column(name, as_category=name in formula.categorical)
                if name not in formula.categorical:
                    reason = reason_to_skip(column, len(candidates) == 1 or isinstance(table, ArrayTable))
            if reason is None:
                chosen.append(name)
            else:
                inputs.findings.append(skipped(name, reason))
        if not chosen:
            cause = inputs.findings[0].message if inputs.findings else "the table has only the target."
            raise InputError(f"No column is left to predict from: {cause}")
    formula.products = [[Factor(name, name)] for name in chosen]


def _read_columns(inputs: Inputs, target_names: set[str]) -> None:
    table, formula = inputs.table, inputs.formula
    values = {factor.name: factor.value for product in formula.products for factor in product}
    if used := [name for name in target_names if inputs.target_value == name and name in values]:
        raise InputError(f"{quoted(used[0])} is the target, so it cannot also be a feature.")
    offsets = [("The offset", offset) for offset in formula.offsets]
    wanted = dict.fromkeys(name for _, value in [*values.items(), *offsets] for name in columns_in(value))
    inputs.columns = {
        name: inputs.columns.get(name) or table.column(name, as_category=name in formula.categorical)
        for name in wanted
    }
    for name, column in inputs.columns.items():
        if column.is_complete:
            continue
        computed_column(name, name, inputs.columns, table)
        if (missing := missing_cells(column)).any():
            inputs.missing[name] = np.flatnonzero(missing)
    for name, value in [*values.items(), *offsets]:
        if isinstance(value, Call):
            computed_column(name, value, inputs.columns, table)
    for name in (offset for offset in formula.offsets if isinstance(offset, str)):
        numbers_of(inputs.columns[name], "An offset")
