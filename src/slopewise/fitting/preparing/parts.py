"""Reading a table's pieces once, into parts whose columns agree in type."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from slopewise.engines.stores import Store
from slopewise.errors import InputError
from slopewise.fitting.preparing.inputs import Beside
from slopewise.fitting.preparing.roles import Roles, assign_roles
from slopewise.options import Options
from slopewise.table.base import CellType, Table
from slopewise.table.parts.pieces import Partition, Piece, on_table
from slopewise.table.parts.shards import Outline, Shard, whole_outline
from slopewise.table.sources import check_target_apart
from slopewise.table.spelling.strays import naming_all_strays

# A formula imports its parser, which fails if two threads are the first to do so together.
_ASSIGNING = threading.Lock()


@dataclass(frozen=True)
class Part:
    shard: Shard
    beside: Beside


def read_parts(pieces: Store, options: Options) -> tuple[Store, Shard, Roles, str | None]:
    """The parts, the whole table's outline as a table with no rows, the roles, and the name of a given y."""
    parts = pieces.map(partial(_read, options, None, None))
    outlines, y_names = parts.sum(_outline) or ([], [])
    outline = whole_outline(outlines)
    roles = assign_roles(Shard(outline, {}, []), y_names[0], options)
    wanted = roles.columns()
    outline = whole_outline(outlines, [name for name, as_category in wanted.items() if as_category])
    if not all(piece.agrees(wanted, outline.types) for piece in outlines):
        parts = parts.map(partial(_settled, options, wanted, outline.types))
    return parts, Shard(outline, {}, []), roles, y_names[0]


def _read(
    options: Options, wanted: Mapping[str, bool] | None, agreed: Mapping[str, CellType] | None, piece: Piece
) -> Part | None:
    def part_of(table: Table) -> Part:
        if table.labels is not None:
            raise InputError("A LIBSVM file is read whole, so give it alone and with enough --memory.")
        beside = (
            Beside.of(piece.data, table, options, **piece.beside)
            if isinstance(piece, Partition)
            else Beside()
        )
        try:
            with _ASSIGNING:
                columns = wanted or assign_roles(table, beside.target_name, options).columns()
        except InputError:
            # It is raised again for the whole table, unless this piece is found to differ from the others.
            columns = {}
        if isinstance(piece, Partition) and not (options.features or options.formula):
            check_target_apart(piece.beside.get("y"), columns)
        with naming_all_strays(table, lambda: columns, agreed):
            return Part(Shard.read(piece, table, columns, agreed), beside)

    return on_table(piece, part_of)


def _outline(part: Part) -> tuple[list[Outline], list[str | None]]:
    return [part.shard.outline], [part.beside.target_name]


def _settled(
    options: Options, wanted: Mapping[str, bool], agreed: Mapping[str, CellType], part: Part
) -> Part | None:
    """Read a piece again, as the others have shown that it must be read."""
    if part.shard.outline.agrees(wanted, agreed):
        return part
    return _read(options, wanted, agreed, part.shard.places[0][0])
