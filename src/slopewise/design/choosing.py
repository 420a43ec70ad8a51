"""Which columns of a table a fit uses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from slopewise.errors import InputError
from slopewise.findings import Finding, listing
from slopewise.linalg import Array
from slopewise.table.base import Column
from slopewise.table.names import require_column

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|no\.?)|index|row(s|names?)?|#)|.*[a-z]I[dD]|.*(번호|순번|연번)")
_SEQUENCE = re.compile(
    r"(?i)[xtn]|(.*[\W_])?(time|trend|hour|day|week|month|quarter|year|period|step|age|dose)s?"
)


def resolve_columns(wanted: Iterable[str | int] | None, names: Sequence[str]) -> list[str]:
    """Names as typed, comma-separated names, or positions counted from 0."""
    found = []
    for item in wanted or ():
        if not isinstance(item, str) and str(item) not in names:
            if not isinstance(item, int | np.integer) or not -len(names) <= item < len(names):
                raise InputError(f"There is no column at position {item}; the table has {len(names):,}.")
            found.append(names[item])
        elif str(item) in names:
            found.append(str(item))
        else:
            found += [require_column(part.strip(), names) for part in str(item).split(",")]
    return list(dict.fromkeys(found))


def missing_cells(column: Column) -> Array:
    if column.is_complete:
        return np.zeros(len(column.values), dtype=bool)
    return np.asarray(column.values < 0 if column.type.kind == "text" else np.isnan(column.values))


def reason_to_skip(column: Column, alone: bool) -> str | None:
    """Why a column that nobody asked for would wreck the fit. `alone` says that there is no other."""
    values = column.values
    n_present = len(values) - int(np.count_nonzero(missing_cells(column)))
    if n_present < len(values) / 2:
        return f"it is missing in {len(values) - n_present:,} of {len(values):,} rows"
    if column.type.kind == "text":
        distinct = len(column.levels)
        if distinct > max(n_present / 2, 10) or distinct == n_present > 4:
            return f"it looks like an identifier, with {distinct:,} different values in {n_present:,} rows"
    elif column.type.kind == "number" and not alone:
        if _IDENTIFIER.fullmatch(column.name) and _are_distinct_whole_numbers(values):
            return "it looks like an identifier, with a different whole number in every row"
        counts_rows = len(values) >= 30 and values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
        if counts_rows and not _SEQUENCE.fullmatch(column.name) and np.all(np.diff(values) == 1):
            return "it only numbers the rows"
    return None


def skipped(name: str, reason: str) -> Finding:
    return Finding("column_skipped", [name], f"{name} is skipped: {reason}; name it in --features to use it.")


def possible_categories(columns: Iterable[Column]) -> list[Finding]:
    """Point out numbers that may be codes."""
    names = [
        column.name
        for column in columns
        if column.type.kind == "number"
        and len(column.values) >= 30
        and all(_is_few_valued(part) for part in (column.values[:30], column.values))
        and len(np.unique(column.values[~np.isnan(column.values)])) > 2
    ]
    if not names:
        return []
    message = (
        f"{listing(names)} {'holds' if len(names) == 1 else 'each hold'} only a few whole numbers, fitted as "
        f"amounts; if they are codes, add --categorical {','.join(names[:6])}."
    )
    return [Finding("possible_category", names, message)]


def _is_few_valued(values: Array) -> bool:
    values = values[~np.isnan(values)]
    return np.array_equal(values, np.rint(values)) and len(np.unique(values)) <= 6


def _are_distinct_whole_numbers(values: Array) -> bool:
    return (
        len(values) > 4 and np.array_equal(values, np.rint(values)) and len(np.unique(values)) == len(values)
    )
