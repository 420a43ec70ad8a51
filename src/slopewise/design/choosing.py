"""Which columns of a table a fit uses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.design.recipe import Factor, Recipe
from slopewise.design.tally import Tally
from slopewise.design.target import is_whole
from slopewise.errors import InputError
from slopewise.findings import Finding, flag, listing
from slopewise.linalg import Array
from slopewise.table.base import Column
from slopewise.table.names import Finder

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|no\.?)|index|row(s|names?)?|#)|.*[a-z]I[dD]|.*(번호|순번|연번)")
_CODE = re.compile(
    r"(?i:(.*[\W_])?(id|code|(zip|post|postal)_?code|zip5?|postal|plz|fips))|.*[a-z](I[dD]|Code|Zip)"
    r"|.*(코드|우편번호)"
)
_SEQUENCE = re.compile(
    r"(?i)[xtn]|(.*[\W_])?(time|trend|hour|day|week|month|quarter|year|period|step|age|dose)s?"
)
_EMPTY = "it is missing in every row"


def resolve_columns(wanted: Iterable[str | int] | None, names: Sequence[str]) -> list[str]:
    """Names as typed, comma-separated names, or positions counted from 0."""
    if not wanted:
        return []
    found, columns = [], Finder(names)
    wanted = list(wanted)
    numbers = [item for item in wanted if isinstance(item, int | np.integer) and not isinstance(item, bool)]
    moved = [at for at in numbers if str(at) in columns and names[at : at + 1 or None] != [str(at)]]
    if moved and (places := [at for at in numbers if str(at) not in columns]):
        raise InputError(
            f"{moved[0]} is a column's name but {places[0]} is not; give all as names, in quotes."
        )
    for item in wanted:
        if not isinstance(item, str) and str(item) not in columns:
            if isinstance(item, bool | np.bool_):
                raise InputError(
                    "Columns are chosen by name or position, not by True and False; "
                    "np.flatnonzero(mask) gives the positions in a mask."
                )
            if not isinstance(item, int | np.integer) or not -len(names) <= item < len(names):
                raise InputError(f"There is no column at position {item}; the table has {len(names):,}.")
            found.append(names[item])
        elif str(item) in columns:
            found.append(str(item))
        else:
            found += [columns.require(part.strip()) for part in str(item).split(",")]
    return list(dict.fromkeys(found))


def missing_cells(column: Column) -> Array:
    if column.is_complete:
        return np.zeros(len(column.values), dtype=bool)
    return np.asarray(column.values < 0 if column.type.kind == "text" else np.isnan(column.values))


def by_column(counts: Mapping[str, int]) -> str:
    """As "age: 12 and city: 3", the largest first."""
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return listing([f"{name}: {counts[name]:,}" for name in names])


@dataclass(frozen=True)
class Profile:
    """What decides whether a column is skipped."""

    n_rows: int
    n_present: int
    # How many different words it holds, if it holds text.
    distinct: int | None = None
    # It has an identifier's name, and a different whole number in every row.
    identifies: bool = False
    # Its first value, if it goes up by one in every row.
    counts_from: float | None = None

    @classmethod
    def of(cls, column: Column) -> Profile:
        values = column.values
        n_present = len(values) - (0 if column.is_complete else int(np.count_nonzero(missing_cells(column))))
        if column.type.kind != "number":
            return cls(len(values), n_present, len(column.levels) if column.type.kind == "text" else None)
        identifies = bool(_IDENTIFIER.fullmatch(column.name)) and is_whole(values)
        identifies = identifies and len(np.unique(values)) == len(values)
        first, last = float(values[0]), float(values[-1])
        counts = last - first == len(values) - 1 and np.all(np.diff(values) == 1)
        return cls(len(values), n_present, None, identifies, first if counts else None)

    def followed_by(self, other: Profile, distinct: int | None) -> Profile:
        """The profile of two runs of rows, given the number of different words in both."""
        continues = self.counts_from is not None and other.counts_from == self.counts_from + self.n_rows
        return Profile(
            self.n_rows + other.n_rows,
            self.n_present + other.n_present,
            distinct,
            self.identifies and other.identifies,
            self.counts_from if continues else None,
        )


def reason_to_skip(name: str, profile: Profile, numbered: bool) -> str | None:
    """Why a column that nobody asked for would wreck the fit. Numbers are suspected only if `numbered`."""
    n_rows, n_present, distinct = profile.n_rows, profile.n_present, profile.distinct
    if not n_present:
        return _EMPTY
    if n_present < n_rows / 2:
        return f"it is missing in {n_rows - n_present:,} of {n_rows:,} rows"
    if distinct is not None and (distinct > max(n_present / 2, 10) or distinct == n_present > 4):
        return f"it looks like an identifier, with {distinct:,} different values in {n_present:,} rows"
    if numbered and profile.identifies and n_rows > 4:
        return "it looks like an identifier, with a different whole number in every row"
    if numbered and profile.counts_from in (0, 1) and n_rows >= 30 and not _SEQUENCE.fullmatch(name):
        return "it only numbers the rows"
    return None


def skipped(name: str, reason: str) -> Finding:
    advice = "" if reason == _EMPTY else "; name it in --features to use it"
    return Finding("column_skipped", [name], f"{name} is skipped: {reason}{advice}.")


def possible_codes(recipe: Recipe, columns: Mapping[str, Column]) -> list[str]:
    """The columns that enter as plain numbers, though their few values or their names suggest codes."""
    likely = [name for name, column in columns.items() if _may_be_codes(column)]
    # A matrix's effects can be a million, and it has no such columns.
    plain = {effect.name for effect in recipe.effects} - recipe.categories().keys() if likely else set()
    return [name for name in likely if name in plain]


def possible_category(names: list[str]) -> list[Finding]:
    if not names:
        return []
    message = (
        f"{listing(names)} {'holds' if len(names) == 1 else 'each hold'} whole numbers that were fitted as "
        f"amounts; if they are codes, add {flag('categorical', names[:6])}."
    )
    return [Finding("possible_category", names, message)]


def possible_identifier(category: Factor, tally: Tally) -> list[Finding]:
    """Point out text that repeats too often to be skipped, and too seldom to learn each level from."""
    name, n_levels = str(category.value), len(category.levels or ())
    n_cases = max(tally.n_rows, 0 if tally.weights is None else tally.weights.sum())
    if n_levels <= max(n_cases / 10, 20):
        return []
    message = (
        f"{name} has {n_levels:,} levels in {tally.n_rows:,} rows, too few rows for each to learn from; "
        f"if it is an identifier, add {flag('drop', [name])}, and otherwise merge its rare levels."
    )
    return [Finding("possible_identifier", [name], message)]


def _may_be_codes(column: Column) -> bool:
    if column.type.kind != "number" or len(column.values) < 30:
        return False
    most = np.inf if _CODE.fullmatch(column.name) else 6
    # The first rows clear most columns.
    for part in column.values[:30], column.values:
        present = part[~np.isnan(part)]
        if not is_whole(present) or (n_distinct := len(np.unique(present))) > most:
            return False
    return n_distinct > 2
