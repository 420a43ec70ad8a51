"""Pieces of a table with their columns typed, and the agreement of those types across pieces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.table.arrays import NUMBER, ArrayTable
from slopewise.table.base import BOTH_MARKS, CellType, Column, Table
from slopewise.table.names import check_same_columns, listed, quoted
from slopewise.table.parts.pieces import Piece
from slopewise.table.spelling.rules import CODES, MANY_WORDS, RANGES, na_is_place


@dataclass(frozen=True)
class Outline:
    """What a piece says of the whole table, small enough to travel."""

    name: str
    names: list[str]
    n_rows: int
    named: bool
    index_names: tuple[str, ...]
    note: str | None
    shown: str | None
    # Of the columns that could be read.
    types: dict[str, CellType]
    # Those with no value, and so no say.
    empty: frozenset[str]
    # Left out for a column of zeros, which fits any unit.
    clues: dict[str, frozenset[str]]

    def agrees(self, wanted: Iterable[str], agreed: Mapping[str, CellType]) -> bool:
        """Whether reading the piece with these types would give the same values."""

        def spelling(cells: CellType) -> CellType:
            return replace(cells, decimal=cells.decimal or ".", percent=False)

        return all(
            name in self.types
            and (self.types[name] == cells or spelling(self.types[name]) == spelling(cells))
            for name, cells in ((name, agreed.get(name, NUMBER)) for name in wanted)
        )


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
        if isinstance(table, ArrayTable) and _is_finite(table.values):
            # One sweep by rows spares a strided one for each column.
            for column in columns.values():
                column.mark_complete()
        outline = Outline(
            *(piece.name, table.names, table.n_rows, table.named, table.index_names, table.note, table.shown),
            types={name: column.type for name, column in columns.items()},
            empty=frozenset(name for name, column in columns.items() if not _has_values(column)),
            clues={name: table.clues(name) for name, column in columns.items() if not _is_zeros(column)},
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


@np.errstate(all="ignore")
def _is_finite(values: Array) -> bool:
    """True only if every value is finite. A product finds out with no copy."""
    return values.dtype.kind != "f" or bool(
        np.isfinite(values @ np.ones(values.shape[1], values.dtype)).all()
    )


def _is_zeros(column: Column) -> bool:
    return column.type.kind == "number" and not column.values[:100].any() and not column.values.any()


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
        if other.named != first.named:
            raise InputError(
                f"Only one of {first.name} and {other.name} has column names; give all a header, or none."
            )
        check_same_columns(first.name, first.names, other.name, other.names)
    types = {}
    for name in dict.fromkeys(name for outline in outlines for name in outline.types):
        if (cells := _whole_type(name, outlines, name in categories)) is not None:
            types[name] = cells
    remarks = list(dict.fromkeys(remark for o in outlines for remark in (o.note or "").split("; ") if remark))
    texts = [name for name, cells in types.items() if cells.kind == "text"]
    if RANGES in remarks and not any(RANGES in o.clues.get(name, ()) for o in outlines for name in texts):
        remarks.remove(RANGES)
    if len(encodings := [remark for remark in remarks if remark.endswith(" text")]) > 1:
        raise InputError(f"Parts of the table read as {listed(encodings)}; pass --encoding.")
    n_rows = sum(outline.n_rows for outline in outlines)
    return replace(first, n_rows=n_rows, note="; ".join(remarks) or None, types=types)


def _whole_type(name: str, outlines: Sequence[Outline], is_category: bool) -> CellType | None:
    by_kind: dict[str, list[Outline]] = {}
    for outline in outlines:
        if name in outline.types and name not in outline.empty:
            by_kind.setdefault(outline.types[name].kind, []).append(outline)
    if not by_kind:
        return None
    kind = max(by_kind, key=lambda kind: sum(outline.n_rows for outline in by_kind[kind]))
    clues = [outline.clues[name] for outline in by_kind.get("text", ())]
    if clues and (is_category or kind == "boolean" or all(CODES in own for own in clues)):
        kind = "text"
    words = {word for outline in outlines for word in outline.clues.get(name, ())}
    may_be_numbers = kind == "text" and "number" in by_kind and not is_category
    if may_be_numbers and (_is_one_stray(words) or all(RANGES in own for own in clues)):
        kind = "number"
    if kind == "text":
        return CellType("text", na_is_level=na_is_place(words))
    alike = [outline.types[name] for outline in by_kind[kind]]
    if kind != "number":
        return max(alike, key=lambda cells: bool(cells.date_order))
    units = {o.clues[name]: o.name for o in reversed(by_kind[kind]) if name in o.clues}
    if len(units) > 1 and (len(units) > 2 or frozenset() not in units or frozenset("%") in units):
        ways = [f"{quoted(''.join(unit)) if unit else 'no sign'} in {piece}" for unit, piece in units.items()]
        raise InputError(f"Numbers of {quoted(name)} have {' and '.join(ways)}; write them all one way.")
    # A decimal comma takes proof, while 1,234 is thousands only by custom.
    marks = {cells.decimal for cells in alike}
    percent = bool(units) and all(o.types[name].percent for o in by_kind[kind] if name in o.clues)
    mark = "," if "," in marks else "." if "." in marks else None
    is_disputed = mark == "," and any(outline.shown == "." for outline in by_kind[kind])
    formatted = any(cells.formatted for cells in alike)
    currency = next((cells.currency for cells in alike if cells.currency), None)
    mark = BOTH_MARKS if is_disputed else mark
    return CellType("number", mark, percent=percent, formatted=formatted, currency=currency)


def _is_one_stray(words: set[str]) -> bool:
    """A lone word among numbers is a marker to ask about, however many rows it fills."""
    return len(words) == 1 and words.isdisjoint((CODES, MANY_WORDS))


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
    orders = sorted((column.order for column in columns), key=len, reverse=True)
    ranks = {level: rank for rank, level in enumerate(dict.fromkeys(x for order in orders for x in order))}
    levels = sorted(
        {level for column in columns for level in column.levels},
        key=lambda level: (ranks.get(level, len(ranks)), isinstance(level, str), level),
    )
    places = {level: place for place, level in enumerate(levels)}
    codes = [np.array([*map(places.get, column.levels), -1], np.int32)[column.values] for column in columns]
    return Column(first.name, first.type, np.concatenate(codes), tuple(levels), tuple(ranks))
