"""Scoring and evaluating tables of any size: one part at a time where they are not read whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.opening import open_pieces
from slopewise.errors import NoRowsError
from slopewise.model.evaluation import Coverage, Evaluation, judge, labelled_rows
from slopewise.model.new_rows import SCORING_OPTIONS, NewRows
from slopewise.model.record import Record
from slopewise.model.scoring import checked_threshold
from slopewise.options import Options
from slopewise.table.pieces import Partition, Piece, on_table

if TYPE_CHECKING:
    from slopewise.engines.stores import Store

Result = TypeVar("Result")


def each_part(
    record: Record, data: Any, given: Mapping[str, Any], work: Callable[[NewRows], Result]
) -> Iterator[Result]:
    with _pieces(record, data, None, given) as pieces:
        if pieces is None:
            yield work(NewRows.open(record, data, given))
            return
        results = (
            result for result in pieces.each(partial(_on_piece, record, given, work)) if result is not None
        )
        if (first := next(results, None)) is None:
            raise NoRowsError("The data has no rows.")
        yield first
        del first
        yield from results


def evaluate_data(
    record: Record, data: Any, y: Any, given: Mapping[str, Any], threshold: float | None
) -> Evaluation:
    threshold = checked_threshold(record, threshold)
    with _pieces(record, data, y, given) as pieces:
        engine: Engine
        if pieces is None:
            rows = NewRows.open(record, data, given, y)
            block, coverage, note = _labelled(rows)
            if block is None:
                raise coverage.no_rows()
            engine = MemoryEngine(block, rows.options.threads)
        else:
            from slopewise.engines.stores import StoreEngine

            parts = pieces.map(partial(_on_piece, record, given, _labelled))
            if (total := parts.sum(lambda part: (part[1], [part[2]]))) is None:
                raise NoRowsError("The data has no rows.")
            coverage, (note, *_) = total
            if not coverage.n_usable:
                raise coverage.no_rows()
            engine = StoreEngine(parts.map(lambda part: part[0]))
        return Evaluation(coverage.n_rows, judge(record, engine, threshold), coverage.findings(), note)


def _pieces(
    record: Record, data: Any, y: Any, given: Mapping[str, Any]
) -> AbstractContextManager[Store | None]:
    expected = [source.name for source in record.recipe.sources]
    return open_pieces(data, y, Options.checked(given, SCORING_OPTIONS), expected)


def _on_piece(
    record: Record, given: Mapping[str, Any], work: Callable[[NewRows], Result], piece: Piece
) -> Result | None:
    beside = dict(piece.beside) if isinstance(piece, Partition) else {}
    y = beside.pop("y", None)
    return on_table(piece, lambda table: work(NewRows.open(record, table, {**given, **beside}, y)))


def _labelled(rows: NewRows) -> tuple[Block | None, Coverage, str | None]:
    block, _, coverage = labelled_rows(rows)
    return block, coverage, rows.table.note
