"""Column names: matching what a user typed, making them unique, and showing them safely."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse

from slopewise.errors import InputError
from slopewise.table.limits import MAX_COLUMNS

# Control characters, line separators, direction marks, and surrogates, which no stream can encode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_INVISIBLE = re.compile(r"[\s_\u200b-\u200f\u2060\ufeff]+")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def quoted(text: str, width: int = 60) -> str:
    """A name or cell as it appears in a message."""
    return f"'{printable(text if len(text) <= width else text[: width - 3] + '...')}'"


def listed(names: Sequence[str], most: int = 12) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest


def folded(name: str) -> str:
    """A name without its case, spacing and Unicode form."""
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", name).casefold())


class Finder:
    """Finds a column by its name: exactly, or else regardless of case, spacing and Unicode form.

    Names that are `taken` stand only for themselves.
    """

    def __init__(self, names: Sequence[str], taken: Sequence[str] = ()) -> None:
        self.names, self._exact, self._taken = names, set(names), taken

    def __contains__(self, name: str) -> bool:
        return name in self._exact

    def find(self, wanted: str) -> str | None:
        matches = [wanted] if wanted in self._exact else self._alike.get(folded(wanted), [])
        if len(matches) > 1:
            raise InputError(f"{quoted(wanted)} could be any of {listed(matches)}; type the name exactly.")
        return matches[0] if matches else None

    def require(self, wanted: str) -> str:
        """A name that matches nothing is an error that suggests the nearest."""
        if (found := self.find(wanted)) is not None:
            return found
        from difflib import get_close_matches

        near = get_close_matches(folded(wanted), self._alike, n=1)
        hint = f" (did you mean {quoted(self._alike[near[0]][-1])}?)" if near else ""
        raise InputError(f"There is no column {quoted(wanted)}{hint}; the columns are {listed(self.names)}.")

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in filterfalse(set(self._taken).__contains__, self.names):
            alike.setdefault(folded(name), []).append(name)
        return alike


def numbered_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [f"x{i + 1}" for i in range(count)]


def unique_names(names: Sequence[str]) -> list[str]:
    """Call a blank name x<position> and the repeats of a name a_2, a_3, ..., never taking a name in use."""
    taken = set(names)
    if len(taken) == len(names) and "" not in taken:
        return list(names)
    uses: dict[str, int] = {}
    result = []
    for position, given in enumerate(names, 1):
        stem = name = given or f"x{position}"
        if not given or given in uses:
            while name in taken:
                uses[stem] = uses.get(stem, 1) + 1
                name = f"{stem}_{uses[stem]}"
        uses.setdefault(given, 1)
        taken.add(name)
        result.append(name)
    return result


def beside_outputs(inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The inputs' names in a table that holds outputs too. A name in both is kept as <name>_input."""
    names = list(inputs)
    for position, name in enumerate(inputs):
        if name in outputs:
            names[position] = unique_names([*dict.fromkeys([*names, *outputs]), f"{name}_input"])[-1]
    return names


def is_index_name(name: str) -> bool:
    """Whether this is what pandas or R calls the row labels that it saves with a table."""
    return re.fullmatch(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1", name) is not None


def check_same_columns(name: str, names: Sequence[str], other: str, others: Sequence[str]) -> None:
    if different := sorted(set(names) ^ set(others)):
        raise InputError(
            f"{name} and {other} have different columns (only one has {listed(different)}); "
            "all parts of a table must have the same."
        )


def check_width(count: int) -> None:
    """Refuse a table with more columns than the limit."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"The table has {count:,} columns and the limit is {MAX_COLUMNS:,}; "
            "pass wider data as an array or a sparse matrix."
        )
