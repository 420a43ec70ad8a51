"""A recipe and typed columns to a design matrix, the same at fitting and at prediction."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.expressions import Expression, evaluate
from slopewise.design.labels import codes_and_labels, label_text, match_labels
from slopewise.design.matrix import Matrix
from slopewise.design.recipe import Effect, Factor, Recipe
from slopewise.linalg import Array
from slopewise.table.base import Column

# Categories with fewer terms than this, or in a table this small, are written out as dense columns.
_FEW_TERMS = 6
_SMALL_TABLE = 200_000
# Not so with more terms than this for each row, as when one row is scored: each column takes a call.
_TERMS_PER_ROW = 200


@dataclass(frozen=True)
class Gap:
    """Rows in which something that the model needs is absent."""

    column: str
    rows: Array
    describe: Callable[[int], str]
    filled: bool = False
    # No filling can mend such a gap.
    is_infinite: bool = False
    # The rows hold a level that the model has not seen.
    is_new: bool = False


@dataclass
class Encoded:
    """Rows with a gap that was not filled hold zeros in its place."""

    x: Matrix
    offset: Array | None = None
    gaps: list[Gap] = field(default_factory=list)

    def unusable(self) -> Array:
        mask = np.zeros(self.x.n_rows, dtype=bool)
        for gap in self.gaps:
            if not gap.filled:
                mask[gap.rows] = True
        return mask

    @property
    def is_fillable(self) -> bool:
        return any(not (gap.filled or gap.is_infinite) for gap in self.gaps)

    def notes(self) -> Array:
        notes = np.full(self.x.n_rows, None, dtype=object)
        for gap in self.gaps:
            for row in gap.rows.tolist():
                note = gap.describe(row) + (" (filled)" if gap.filled else "")
                notes[row] = note if notes[row] is None else f"{notes[row]}; {note}"
        return notes


def take_rows(column: Column, rows: Array | None) -> Column:
    return column if rows is None else replace(column, values=column.values[rows])


def encode(
    recipe: Recipe, columns: Mapping[str, Column], n_rows: int, fill: bool, is_part: bool = False
) -> Encoded:
    """The parts of one table are all laid out alike, whatever their sizes, so that they can be stacked."""
    reader = _Reader(recipe, columns, fill)
    sparse_terms = sum(effect.width for effect in recipe.effects if effect.is_categorical)
    as_codes = is_part or sparse_terms * n_rows > _SMALL_TABLE or sparse_terms > _TERMS_PER_ROW * n_rows
    dense, coded = [], []
    dense_at: list[int] = []
    sparse_at: list[int] = []
    for effect, places in recipe.places():
        values, codes = reader.effect(effect)
        if codes is None:
            dense.append(values)
            dense_at += places
        elif as_codes and effect.width >= _FEW_TERMS:
            coded.append((values, codes, effect.width))
            sparse_at += places
        else:
            dense += [(codes == term) * (True if values is None else values) for term in range(effect.width)]
            dense_at += places
    matrix = _side_by_side(dense, n_rows)
    x = Matrix.of(matrix)
    if coded:
        both_at = np.array(dense_at, dtype=np.intp), np.array(sparse_at, dtype=np.intp)
        is_plain = all(values is None for values, _, _ in coded)
        widths = tuple(width for _, _, width in coded) if is_plain else ()
        x = Matrix(matrix, _sparse_of(coded, n_rows), *both_at, widths=widths)
    offsets = [reader.number("the offset", offset) for offset in recipe.offsets]
    return Encoded(x, np.array(offsets, dtype=np.float64) if offsets else None, list(reader.gaps.values()))


def _side_by_side(columns: list[Array], n_rows: int) -> Array:
    """Evenly spaced views of one array, as a pandas frame gives, are a matrix already."""
    if len(columns) > 1 and isinstance((first := columns[0]).base, np.ndarray) and first.dtype == np.float64:
        alike = all(
            c.base is first.base and c.strides == first.strides and c.dtype == first.dtype for c in columns
        )
        steps = np.diff([column.ctypes.data for column in columns]) if alike else np.zeros(1, int)
        if steps[0] > 0 and np.all(steps == steps[0]):
            strides = first.strides[0], int(steps[0])
            return np.lib.stride_tricks.as_strided(first, (n_rows, len(columns)), strides, writeable=False)
    # Column by column is how the values arrive, so it is the cheap order to fill.
    matrix = np.empty((n_rows, len(columns)), order="F")
    for place, values in enumerate(columns):
        matrix[:, place] = values
    return matrix


def _sparse_of(coded: list[tuple[Array | None, Array, int]], n_rows: int) -> Any:
    """One entry in each row for each effect. Where the row has none of its terms, the entry is 0."""
    from scipy.sparse import csr_array

    shape = n_rows, len(coded)
    data, indices = np.empty(shape), np.empty(shape, np.int32 if n_rows * len(coded) < 2**31 else np.int64)
    start = 0
    for at, (values, codes, width) in enumerate(coded):
        data[:, at] = codes >= 0 if values is None else np.where(codes >= 0, values, 0.0)
        indices[:, at] = np.maximum(codes, 0) + start
        start += width
    pointers = np.arange(0, data.size + 1, len(coded), dtype=indices.dtype)
    return csr_array((data.ravel(), indices.ravel(), pointers), shape=(n_rows, start))


class _Reader:
    """Evaluates factors, and keeps account of the gaps that it meets."""

    def __init__(self, recipe: Recipe, columns: Mapping[str, Column], fill: bool) -> None:
        self.recipe, self.columns, self.fill = recipe, columns, fill
        self.gaps: dict[tuple[str, str], Gap] = {}
        # The rows with a gap that was not filled.
        self.unusable: Array | np.bool_ = np.False_

    @cached_property
    def medians(self) -> dict[str, float | None]:
        return {source.name: source.median for source in self.recipe.sources}

    def effect(self, effect: Effect) -> tuple[Any, Array | None]:
        """The product of its numbers, and the term of each row, -1 for none. Either may be None."""
        values, codes = None, None
        for factor in effect.factors:
            if factor.levels is None:
                number = self.number(factor.name, factor.value)
                values = number if values is None else np.multiply(values, number, dtype=np.float64)
            else:
                term = self._terms(factor)
                codes = (
                    term
                    if codes is None
                    else np.where((codes < 0) | (term < 0), -1, codes * factor.width + term)
                )
        return values, codes

    def number(self, name: str, expression: Expression) -> Array:
        if isinstance(expression, str) and self.columns[expression].is_complete:
            return self.columns[expression].values
        values: Array = evaluate(expression, self._source)
        finite = np.isfinite(values)
        if finite.all():
            return values
        problem = "is infinite" if isinstance(expression, str) else "has no finite value"
        self._add(name, "infinite", ~finite & ~self.unusable, lambda row: f"{name} {problem}", filled=False)
        return np.where(finite, values, 0.0)

    def _source(self, name: str) -> Array:
        values = self.columns[name].values
        missing = np.isnan(values)
        if not missing.any():
            return values
        median = self.medians[name] if self.fill else None
        filled = median is not None
        self._add(name, "missing", missing, lambda row: f"{name} is missing", filled)
        return np.where(missing, values.dtype.type(median), values) if filled else values

    def _terms(self, factor: Factor) -> Array:
        name = str(factor.value)
        codes, labels = codes_and_labels(self.columns[name])
        # The code -1 picks the last entry.
        levels = np.append(match_labels(labels, factor.levels or []), -1)
        self._add(name, "missing", codes < 0, lambda row: f"{name} is missing", self.fill)
        if (levels[:-1] < 0).any():
            unseen = (levels < 0)[codes] & (codes >= 0)
            self._add(
                name,
                "unseen",
                unseen,
                lambda row: f"{name}={label_text(labels[codes[row]])} is new",
                self.fill,
            )
        terms = np.where(levels < 0, factor.commonest, levels)
        if factor.baseline is not None:
            terms = np.where(terms == factor.baseline, -1, terms - (terms > factor.baseline))
        return np.asarray(terms.astype(np.int32).take(codes))

    def _add(self, name: str, kind: str, mask: Array, describe: Callable[[int], str], filled: bool) -> None:
        if mask.any():
            if not filled:
                self.unusable = self.unusable | mask
            rows = np.flatnonzero(mask)
            self.gaps[name, kind] = Gap(name, rows, describe, filled, kind == "infinite", kind == "unseen")


def suspect_rows(block: Block) -> list[Array]:
    """The rows that may hold a cell that is not finite. One product clears a clean block."""
    x = block.x
    if x.sparse is None and x.dense.dtype.kind != "f":
        return [np.empty(0, np.intp)]
    stored = x.dense if x.sparse is None else x.sparse
    with np.errstate(all="ignore"):
        totals = stored @ np.ones(stored.shape[1], stored.dtype)
    return [np.flatnonzero(~np.isfinite(totals)) + block.first_row]


def gaps_in_matrix(x: Matrix, names: list[str], suspects: Array) -> list[Gap]:
    """Cells that are not finite, in an array that is used whole."""
    if not len(suspects):
        return []
    part = x.take(suspects)
    if part.sparse is None:
        places, rows = np.nonzero(~np.isfinite(part.dense).T)
        values = part.dense[rows, places]
    else:
        cells = part.sparse.tocsc().tocoo()
        rows, places, values = (part[~np.isfinite(cells.data)] for part in (cells.row, cells.col, cells.data))
    gaps = []
    for start, stop in pairwise(np.flatnonzero(np.diff(places, prepend=-1, append=-1))):
        name = names[places[start]]
        for problem, test in ("missing", np.isnan), ("infinite", np.isinf):
            if len(found := rows[start:stop][test(values[start:stop])]):
                note = _always(f"{name} is {problem}")
                gaps.append(Gap(name, suspects[found], note, is_infinite=test is np.isinf))
    return gaps


def _always(note: str) -> Callable[[int], str]:
    return lambda row: note
