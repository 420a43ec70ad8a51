"""Checks on the columns that have a role of their own: the target, weights and offsets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slopewise.design.expressions import Expression, evaluate
from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.table.arrays import NUMBER
from slopewise.table.base import Column, Table
from slopewise.table.names import quoted
from slopewise.table.sources import number_columns
from slopewise.table.spelling.rules import Rules


def refuse_infinite(column: Column, table: Table) -> Column:
    if not column.is_complete and (infinite := np.isinf(column.values)).any():
        raise infinite_value(column.name, table.place(int(infinite.argmax())))
    return column


def infinite_value(name: str, place: str) -> InputError:
    return InputError(f"{quoted(name)} is infinite in {place}; correct the value or mark it as missing.")


def numbers_of(column: Column, role: str) -> Array:
    if column.type.kind == "text":
        raise InputError(f"{role} needs numbers, but {quoted(column.name)} holds text.")
    return column.values


def computed_column(name: str, value: Expression, columns: Mapping[str, Column], table: Table) -> Column:
    """A column as it is, or a transform that must have a value wherever its inputs do."""
    if isinstance(value, str):
        return refuse_infinite(columns[value], table)
    used: list[Array] = []

    def source(wanted: str) -> Array:
        used.append(numbers_of(columns[wanted], name))
        return used[-1]

    values = evaluate(value, source)
    undefined = ~np.isfinite(values) & ~np.isnan(used).any(axis=0)
    if undefined.any():
        raise InputError(
            f"{name} has no finite value in {table.place(int(undefined.argmax()))}; "
            "correct or remove such rows, or change the transform."
        )
    return Column(name, NUMBER, values)


def checked_weights(columns: Sequence[Column], table: Table) -> Array:
    """A missing weight stays NaN."""
    if len(columns) != 1:
        raise InputError("weights must hold one value for each row.")
    weights = numbers_of(refuse_infinite(columns[0], table), "A weight").astype(np.float64)
    if (negative := weights < 0).any():
        row = int(negative.argmax())
        raise InputError(f"Weights cannot be negative, but {table.place(row)} has {weights[row]:g}.")
    return weights


def given_offsets(values: Any, n_rows: int, rules: Rules) -> Array:
    columns = number_columns("offset", values, n_rows, rules)
    offsets = np.array([numbers_of(column, "An offset") for column in columns], dtype=np.float64)
    if not np.isfinite(offsets).all():
        raise InputError("Offsets given as values must all be finite.")
    return offsets
