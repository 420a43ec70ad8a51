"""Deciding whether cells of text are numbers, booleans, dates or categories."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.base import CellType, Column, Label, beyond_floats
from slopewise.table.forks import require_polars
from slopewise.table.spelling.cells import Cells, Floats, Mask, factorize, matching
from slopewise.table.spelling.dates import Dates
from slopewise.table.spelling.numerals import Numerals
from slopewise.table.spelling.rules import (
    CODES,
    MANY_WORDS,
    MISSING,
    MISSING_AMONG_VALUES,
    PADDING,
    RANGES,
    UNCALCULATED,
    VALUE_OPENING,
    Rules,
    iso_moment,
    na_is_place,
    place_clues,
)
from slopewise.table.spelling.strays import StrayError

_FEW_CELLS = 2000
# The spellings of true and false in any mix of cases, with 1 and 0.
_MOST_TRUTHS = 50
_EXPECTED = {"number": "a number", "boolean": "true or false", "date": "a date"}


def category_column(
    name: str, codes: NDArray[Any], levels: Sequence[Label], *, ordered: bool, na: Collection[str] = ()
) -> Column:
    """A text column from codes (-1 where missing), without unused levels, and sorted unless `ordered`."""
    places = np.add(codes, 1, dtype=np.intp)
    used = np.flatnonzero(np.bincount(places, minlength=1)[1:]).tolist()
    kept = [code for code in used if str(levels[code]) not in na] if na else used
    if not ordered:
        kept.sort(key=lambda code: (isinstance(levels[code], str), levels[code]))
    renumbered = np.full(len(levels) + 1, -1, dtype=np.int32)
    renumbered[1:][kept] = np.arange(len(kept))
    order = tuple(levels) if ordered else ()
    is_same = kept == list(range(len(levels)))
    values = codes.astype(np.int32) if is_same else renumbered.take(places)
    return Column(name, CellType("text"), values, tuple(levels[code] for code in kept), order)


def tidied(text: pl.Series) -> pl.Series:
    """Cells without the differences that nobody can see."""
    require_polars()
    return text.str.strip_chars(PADDING).str.replace_all("\xa0", " ", literal=True).str.normalize("NFC")


def quick_text(name: str, text: pl.Series, rules: Rules, stored: CellType) -> Column | None:
    """A few cells that need no tidying and are no gaps, for which polars' calls would be most of the work."""
    if len(text) > _FEW_CELLS:
        return None
    cells, gaps = text.to_list(), MISSING | rules.marked_levels
    if not all(
        cell and cell.isascii() and cell == cell.strip(PADDING) and cell not in gaps for cell in cells
    ):
        return None
    places = {level: place for place, level in enumerate(sorted(set(cells)))}
    return Column(name, stored, np.array([places[cell] for cell in cells], np.int32), tuple(places))


def type_cells(cells: Cells, rules: Rules, stored: CellType | None, as_category: bool) -> Column:
    """Type a column of tidied cells, as `Table.column` describes."""
    if UNCALCULATED not in rules.na and (formulas := cells.text == UNCALCULATED).any():
        raise cells.fault(
            formulas.to_numpy(),
            "a formula with no stored result; open and save the file in a spreadsheet, or --drop the column",
        )
    if stored and stored.kind == "text":
        return _text(cells, rules, stored)
    moments = (str(moment) for moment in map(iso_moment, rules.na) if moment)
    gaps = cells.text.is_in([*MISSING, *rules.na, *moments])
    gaps |= cells.text.str.to_lowercase().is_in(list(MISSING_AMONG_VALUES))
    filled = cells.only(~gaps.to_numpy())
    if stored:
        return _as_stored(filled, rules, stored)
    if filled.text.is_empty() and "NA" not in rules.na:
        cells.clues.update({"NA"}.intersection(cells.text))
    try:
        column = _by_own_cells(filled, rules)
    except InputError:
        if not as_category:
            raise
        column = None
    if column is None or (as_category and beyond_floats(column.values)):
        cells.clues &= {CODES, RANGES}
        return _text(cells, rules, None)
    return column


def _truth(cells: Cells) -> Floats:
    words = cells.text.str.to_lowercase()
    return np.select([(words == "true").to_numpy(), (words == "false").to_numpy()], [1.0, 0.0], np.nan)


def _mostly(cells: Cells, found: Mask) -> bool:
    """Whether the cells not `found` are strays among values, and not codes such as PC 17599."""
    values, words = cells.rows(found), cells.rows(~found)
    distinct_words = int(np.count_nonzero(~found))
    if values >= 9 * words:
        return True
    # Many numbers with the same thing attached, as in <0.5, 12 kg or 28.4 p, are one kind of stray.
    if np.count_nonzero(found) > 5 and 4 * values >= words:
        shapes = cells.text.filter(~found).str.replace_all("[0-9.,]+(?: [a-z]{1,2}$)?", "0").n_unique()
        distinct_words = shapes if shapes <= 2 else distinct_words
    return bool(distinct_words <= 5 and (values >= words or np.count_nonzero(found) > 2 * distinct_words))


def _refuse_strays(cells: Cells, found: Mask, kind: str, *, stored: bool) -> None:
    if not found.all():
        fixes = "correct it or pass it to --na if it means missing"
        if not stored:
            fixes = "correct it, pass it to --na if it means missing, or name the column in --categorical"
        error = StrayError(*cells.fault(~found, f"where {_EXPECTED[kind]} is expected; {fixes}").args)
        error.example = cells.example(~found)
        raise error


def _by_own_cells(cells: Cells, rules: Rules) -> Column | None:
    """None where the cells are categories."""
    if cells.text.is_empty():
        return Column(cells.name, CellType("number"), cells.spread(np.empty(0)))
    # Beside true and false, 1 and 0 are no numbers.
    if len(cells.text) <= _MOST_TRUTHS and not np.isnan(truth := _truth(cells)).all():
        truth = np.select([matching(cells.text, f"^{bit}$") for bit in (0, 1)], [0.0, 1.0], truth)
        if not np.isnan(truth).any():
            return Column(cells.name, CellType("boolean"), cells.spread(truth))
    if not matching(cells.text, r"\d").any():
        return None
    if not matching(cells.text, VALUE_OPENING).any():
        return None
    numerals = Numerals(cells)
    if _mostly(cells, numerals.found):
        if reason := numerals.as_labels():
            cells.remarks.append(reason)
            cells.clues.add(reason)
            return None
        _refuse_strays(cells, numerals.found, "number", stored=False)
        values, decimal = numerals.read(rules, None)
        percent = bool(numerals.percent.any() and (np.abs(values) <= 1).all())
        formatted = cells.text.cast(pl.Float64, strict=False).has_nulls()
        kind = CellType("number", decimal, percent=percent, formatted=formatted, currency=numerals.currency)
        return Column(cells.name, kind, cells.spread(values))
    dates = Dates(cells, rules.for_dates())
    if _mostly(cells, dates.found):
        _refuse_strays(cells, dates.found, "date", stored=False)
        days, kind = dates.read()
        return Column(cells.name, kind, cells.spread(days))
    return None


def _as_stored(cells: Cells, rules: Rules, stored: CellType) -> Column:
    if stored.kind == "date":
        dates = Dates(cells, rules.for_dates(stored))
        _refuse_strays(cells, dates.found, "date", stored=True)
        return Column(cells.name, stored, cells.spread(dates.read()[0]))
    truth = _truth(cells)
    values = np.where(np.isnan(truth), Numerals(cells).read(rules, stored)[0], truth)
    found = np.isin(values, (0, 1)) if stored.kind == "boolean" else ~np.isnan(values)
    _refuse_strays(cells, found, stored.kind, stored=True)
    return Column(cells.name, stored, cells.spread(values))


def _text(cells: Cells, rules: Rules, stored: CellType | None) -> Column:
    if not stored and "NA" not in rules.na:
        cells.clues.update(place_clues(cells.text) if len(cells.text) <= 1000 else [MANY_WORDS])
    kind = stored or CellType("text", na_is_level="NA" not in rules.na and na_is_place(cells.clues))
    if kind.na_is_level and not stored:
        cells.remarks.append("NA among place codes as a level (--na NA makes it missing)")
    gaps = [*(MISSING - kind.marks_as_levels()), *rules.marked_levels]
    cells = cells.only(~cells.text.is_in(gaps).to_numpy())
    codes, levels = cells.codes, cells.text
    # Tidying may have changed the order, or made two spellings the same.
    if not (levels[:-1] < levels[1:]).all():
        merged, levels = factorize(levels)
        codes = np.append(merged, np.int32(-1))[codes]
    return Column(cells.name, kind, codes, tuple(levels.to_list()))
