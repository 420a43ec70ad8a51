"""Which of a new table's columns stands for each of the training table's."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from slopewise.design.recipe import Recipe
from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.model.record import Record
from slopewise.table.base import CellType, Column, Table
from slopewise.table.names import Finder, listed, quoted


class Matching:
    """By name where both tables have names, and otherwise by position."""

    def __init__(self, record: Record, table: Table) -> None:
        self._recipe, self._table = record.recipe, table
        self._by_position = _by_position(record, table)

    def find(self, name: str) -> str | None:
        return self._finder.find(name) if self._by_position is None else self._by_position.get(name)

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        with self._table.naming_the_choice():
            return self._finder.require(name)

    def column(self, name: str, cells: CellType) -> Column:
        """By the new table's name for it. If that repeats, as after a join, the columns must agree."""
        column = self._table.column(name, cells)
        for twin in self._table.repeats.get(name, ()) if self._by_position is None else ():
            if twin not in self._recipe.columns and not self._is_same(column, twin, cells):
                raise InputError(
                    f"Several columns are called {quoted(name)}, and they differ; "
                    "rename or remove those that the model should not read."
                )
        return column

    def _is_same(self, column: Column, twin: str, cells: CellType) -> bool:
        try:
            other = self._table.column(twin, cells)
        except InputError:
            return False
        return column.levels == other.levels and np.array_equal(column.values, other.values, equal_nan=True)

    @cached_property
    def _finder(self) -> Finder:
        # Beside a column T, t is not another spelling of it.
        return Finder(self._table.names, taken=self._recipe.columns)


def _by_position(record: Record, table: Table) -> dict[str, str] | None:
    recipe = record.recipe
    sources = recipe.source_names()
    if table.named and (recipe.named or set(sources) <= set(table.names)):
        return None
    names = [name for name in table.names if name not in table.index_names]
    without_target = [name for name in recipe.columns if name != record.target.value or name in sources]
    # Columns without names keep their places even where the model reads them in another order.
    layouts = [sources, without_target, recipe.columns][:: 1 if recipe.named else -1]
    fitting = [layout for layout in layouts if len(layout) == len(names)]
    if not fitting:
        raise InputError(
            f"The model needs {counted(len(sources), 'column')} ({listed(sources, 8)}), "
            f"but the new rows have {len(names):,}."
        )
    rivals = [layout for layout in layouts if 0 <= len(layout) - len(names) <= table.n_trailing]
    for rival in rivals if recipe.named else ():
        if rival[: len(names)] != fitting[0]:
            raise InputError(
                f"The new rows' columns could be {listed(fitting[0], 8)} or {listed(rival, 8)}; "
                "give them names, as in a frame, a dictionary or a header."
            )
    return dict(zip(fitting[0], names, strict=True))


def is_design_matrix(recipe: Recipe, names: list[str]) -> bool:
    """Whether an array with these columns holds just the model's terms, in their order."""
    return (
        not recipe.offsets
        and len(recipe.effects) == len(recipe.sources) == len(names)
        and (recipe.named or recipe.source_names() == names)
        and all(
            len(effect.factors) == 1
            and effect.factors[0].levels is None
            and effect.factors[0].value == source.name
            and source.type.kind != "date"
            for effect, source in zip(recipe.effects, recipe.sources, strict=True)
        )
    )
