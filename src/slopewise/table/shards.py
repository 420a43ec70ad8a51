"""Pieces of a table with their columns typed, and the agreement of those types across pieces."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np

from slopewise.errors import InputError
from slopewise.table.arrays import NUMBER, ArrayTable
from slopewise.table.base import CellType, Column, Label, Table
from slopewise.table.names import listed
from slopewise.table.pieces import Piece


@dataclass(frozen=True)
class Outline:
    """What a piece says of the whole table, small enough to travel."""

    name: str
    names: list[str]
    n_rows: int
    named: bool
    index_names: tuple[str, ...]
    note: str | None
    # Of the columns that have a value and could be read.
    types: dict[str, CellType]
    # Those whose text is only codes, such as 007, that another piece might take for numbers.
    codes: frozenset[str]


class Shard(Table):
    """Typed columns that no longer need the text they came from."""

    def __init__(
        self, outline: Outline, columns: dict[str, Column], places: Sequence[tuple[Piece, int]]
    ) -> None:
        """`places` holds each piece that the rows came from, with its number of rows."""
        self.outline, self.columns, self.places = outline, columns, places
        self.names, self.n_rows, self.named = outline.names, outline.n_rows, outline.named
        self.index_names, self.note = outline.index_names, outline.note

    @classmethod
    def read(
        cls,
        piece: Piece,
        table: Table,
        wanted: Mapping[str, bool],
        agreed: Mapping[str, CellType] | None = None,
    ) -> Shard:
        """Type the `wanted` columns, each as a category or not. Until types are `agreed`, faults wait:
        another piece may settle what this one leaves ambiguous."""
        columns = {}
        for name, as_category in wanted.items():
            try:
                columns[name] = table.column(name, (agreed or {}).get(name), as_category=as_category)
            except InputError:
                if agreed is not None:
                    raise
        if isinstance(table, ArrayTable) and np.isfinite(table.values).all():
            # One sweep by rows spares a strided one for each column.
            for column in columns.values():
                vars(column)["is_complete"] = True
        types = {name: column.type for name, column in columns.items() if _has_values(column)}
        codes = frozenset(name for name in types if all(str(x).isdigit() for x in columns[name].levels[:99]))
        outline = Outline(
            piece.name, table.names, table.n_rows, table.named, table.index_names, table.note, types, codes
        )
        return cls(outline, columns, [(piece, table.n_rows)])

    def column(self, name: str, stored: CellType | None = None, *, as_category: bool = False) -> Column:
        return self.columns[name]

    def place(self, row: int) -> str:
        for piece, n_rows in self.places:
            if row < n_rows:
                return f"{piece.open(located=True).place(row)} of {piece.name}"
            row -= n_rows
        raise IndexError(row)

    def agrees(self, wanted: Mapping[str, bool], agreed: Mapping[str, CellType]) -> bool:
        def spelling(cells: CellType) -> CellType:
            return replace(cells, decimal=cells.decimal or ".")

        return all(
            name in self.columns and spelling(self.columns[name].type) == spelling(agreed.get(name, NUMBER))
            for name in wanted
        )


def _has_values(column: Column) -> bool:
    if column.type.kind == "text":
        return bool(column.levels)
    return column.is_complete or not np.isnan(column.values).all()


def whole_outline(outlines: Sequence[Outline], categories: Sequence[str] = ()) -> Outline:
    """Check that the pieces are one table, and choose each column's type as reading it whole would."""
    if not outlines:
        raise InputError("The data has no rows, so there is nothing to fit.")
    first = outlines[0]
    for other in outlines:
        check_same_columns(first.name, first.names, other.name, other.names)
    types = {}
    for name in dict.fromkeys(name for outline in outlines for name in outline.types):
        found = [(outline.types[name], outline) for outline in outlines if name in outline.types]
        rows: Counter[str] = Counter()
        for cells, outline in found:
            rows[cells.kind] += outline.n_rows
        texts = [outline for cells, outline in found if cells.kind == "text"]
        is_text = texts and (name in categories or all(name in outline.codes for outline in texts))
        kind = "text" if is_text else rows.most_common(1)[0][0]
        # The piece with the most to say about spelling speaks for all.
        alike = [cells for cells, _ in found if cells.kind == kind]
        types[name] = max(alike, key=lambda cells: sum(map(bool, vars(cells).values())))
    remarks = list(dict.fromkeys(remark for o in outlines for remark in (o.note or "").split("; ") if remark))
    if len(encodings := [remark for remark in remarks if remark.endswith(" text")]) > 1:
        if len({outline.name for outline in outlines}) == 1:
            raise InputError(f"Parts of {first.name} read as {listed(encodings)}; pass --encoding.")
    n_rows = sum(outline.n_rows for outline in outlines)
    return replace(first, n_rows=n_rows, note="; ".join(remarks) or None, types=types)


def check_same_columns(name: str, names: Sequence[str], other: str, others: Sequence[str]) -> None:
    if different := sorted(set(names) ^ set(others)):
        raise InputError(
            f"{name} and {other} have different columns (only one has {listed(different)}); "
            "all parts of a table must have the same."
        )


def join_shards(shards: Sequence[Shard], outline: Outline) -> Shard:
    """One table in memory. The shards give up their columns as it grows."""
    names = list(shards[0].columns)
    columns = {name: join_columns([shard.columns.pop(name) for shard in shards]) for name in names}
    columns = {
        name: replace(column, type=outline.types.get(name, column.type)) for name, column in columns.items()
    }
    return Shard(outline, columns, [place for shard in shards for place in shard.places])


def join_columns(columns: Sequence[Column]) -> Column:
    """One after another, with codes renumbered for the levels of all."""
    first = columns[0]
    if first.type.kind != "text":
        return Column(first.name, first.type, np.concatenate([column.values for column in columns]))
    levels = _all_levels([column.levels for column in columns])
    places = {level: place for place, level in enumerate(levels)}
    codes = [np.array([*map(places.get, column.levels), -1], np.int32)[column.values] for column in columns]
    return Column(first.name, first.type, np.concatenate(codes), tuple(levels))


def _all_levels(orders: Sequence[Sequence[Label]]) -> list[Label]:
    """Sorted, unless the pieces are parts of an ordered categorical: then in an order that all agree with."""

    def key(level: Label) -> tuple[bool, Label]:
        return isinstance(level, str), level

    if any(list(order) != sorted(order, key=key) for order in orders):
        sorter: TopologicalSorter[Label] = TopologicalSorter(
            {level: () for order in orders for level in order}
        )
        for earlier, later in (pair for order in orders for pair in pairwise(order)):
            sorter.add(later, earlier)
        try:
            return list(sorter.static_order())
        except CycleError:
            pass
    return sorted({level for order in orders for level in order}, key=key)
