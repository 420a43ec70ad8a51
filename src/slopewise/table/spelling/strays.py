"""Refusing words among numbers or dates, in all of a table's columns at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from slopewise.errors import InputError
from slopewise.findings import flag, listing
from slopewise.table.base import CellType, Table


class StrayError(InputError):
    """A column of numbers or dates holds something else."""

    # As "'age' has 'old' on line 7".
    example = ""


@contextmanager
def naming_all_strays(
    table: Table, wanted: Callable[[], Mapping[str, bool]], stored: Mapping[str, CellType] | None = None
) -> Iterator[None]:
    """Once one column is refused, try all that are `wanted`, each as a category or not."""
    try:
        yield
    except StrayError:
        examples = {}
        for name, as_category in wanted().items():
            try:
                table.column(name, (stored or {}).get(name), as_category=as_category)
            except InputError as error:
                if isinstance(error, StrayError):
                    examples[name] = error.example
        if len(examples) < 2:
            raise
        raise InputError(
            f"{len(examples):,} columns have words among their numbers or dates: "
            f"{listing(list(examples.values()))}; correct them, pass them to --na if they mean missing, "
            f"or add {flag('categorical', list(examples))}."
        ) from None
