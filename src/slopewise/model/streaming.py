"""Scoring and evaluating tables of any size: one part at a time where they are not read whole."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.opening import open_pieces
from slopewise.errors import FindingWarning, NoRowsError
from slopewise.model.aliases import undetermined_rows
from slopewise.model.evaluation import Evaluation, absent_class, judge, labelled_rows
from slopewise.model.new_rows import NewRows, scoring_options, skipped_lines
from slopewise.model.record import Record
from slopewise.model.scoring import checked_threshold
from slopewise.table.base import BOTH_MARKS, Doubt, Table
from slopewise.table.parts.pieces import Partition, Piece, on_table

if TYPE_CHECKING:
    from slopewise.engines.stores import Store

Result = TypeVar("Result")
# It points at the caller of `Model.predict`.
_warn = partial(warnings.warn, category=FindingWarning, stacklevel=4)


class _Part(NamedTuple):
    result: Any
    note: str | None
    shown: str | None  # The decimal mark, as in `Table`.
    doubts: list[Doubt]


def each_part(
    record: Record,
    data: Any,
    given: Mapping[str, Any],
    work: Callable[[NewRows], Result],
    tell: Callable[[str], None] = _warn,
) -> Iterator[Result]:
    """The result of `work` on each part. After the last, `tell` hears of lines that may be missing."""
    doubts: list[Doubt] = []
    with _pieces(record, data, None, given) as pieces:
        if pieces is None:
            rows = NewRows.open(record, data, given)
            doubts += rows.table.doubts
            yield work(rows)
        else:
            shown: set[str | None] = set()
            for part in filter(None, pieces.each(partial(_on_piece, record, given, work))):
                shown.add(part.shown)
                doubts += part.doubts
                yield part.result
            if not shown:
                raise NoRowsError("The data has no rows.")
            _compare_marks(record, given, pieces, shown)
    for finding in skipped_lines(doubts):
        tell(finding.message)


def evaluate_data(
    record: Record, data: Any, y: Any, given: Mapping[str, Any], threshold: float | None
) -> Evaluation:
    threshold = checked_threshold(record, threshold)
    with _pieces(record, data, y, given) as pieces:
        engine: Engine
        if pieces is None:
            rows = NewRows.open(record, data, given, y)
            block, _, coverage = labelled_rows(rows)
            if block is None:
                raise coverage.no_rows()
            engine = MemoryEngine(block, rows.options.threads)
            note, doubts = rows.table.note, list(rows.table.doubts)
        else:
            from slopewise.engines.stores import StoreEngine

            parts = pieces.map(partial(_on_piece, record, given, labelled_rows))
            if not (total := parts.sum(lambda one: (one.result[-1], [one.note], [one.shown], one.doubts))):
                raise NoRowsError("The data has no rows.")
            coverage, (note, *_), shown, doubts = total
            _compare_marks(record, given, pieces, set(shown), target=True)
            if not coverage.n_usable:
                raise coverage.no_rows()
            engine = StoreEngine(parts.map(lambda part: part.result[0]))
        quality = judge(record, engine, threshold)
        findings = skipped_lines(doubts) + coverage.findings() + absent_class(record, quality)
        findings += undetermined_rows(record, engine, "row")
        return Evaluation(coverage.n_rows, quality, findings, note)


def _pieces(
    record: Record, data: Any, y: Any, given: Mapping[str, Any]
) -> AbstractContextManager[Store | None]:
    expected = record.recipe.source_names()
    return open_pieces(data, y, scoring_options(record, given), expected)


def _on_piece(
    record: Record, given: Mapping[str, Any], work: Callable[[NewRows], Any], piece: Piece
) -> _Part | None:
    beside = dict(piece.beside) if isinstance(piece, Partition) else {}
    y = beside.pop("y", None)

    def on_rows(table: Table) -> _Part:
        result = work(NewRows.open(record, table, {**given, **beside}, y))
        doubts = [doubt._replace(remark=f"{doubt.remark} in {piece.name}") for doubt in table.doubts]
        return _Part(result, table.note, table.shown, doubts)

    return on_table(piece, on_rows)


def _compare_marks(
    record: Record, given: Mapping[str, Any], pieces: Store, shown: set[str | None], *, target: bool = False
) -> None:
    """Refuse a 1,250 that was read with one mark while another file shows the other."""

    def check(rows: NewRows) -> None:
        for name, cells in rows.number_types(target=target).items():
            if shown - {None, rows.table.shown or cells.decimal or "."}:
                rows.table.column(name, replace(cells, decimal=BOTH_MARKS))

    has_commas = "," in shown or any(source.type.decimal == "," for source in record.recipe.sources)
    if len(shown) > 1 and has_commas:
        list(pieces.each(partial(_on_piece, record, given, check)))
