"""A model's one or two input columns, and its predictions over a grid of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axis import Axis

from slopewise.design.labels import codes_and_labels, label_text, match_labels
from slopewise.linalg import Array
from slopewise.model.record import Record
from slopewise.model.scoring import Scored
from slopewise.output.plots.canvas import date_ticks, label_ticks
from slopewise.output.plots.subject import Judged, NoSuchPlot
from slopewise.table.arrays import ArrayTable, is_sparse, number_column
from slopewise.table.base import Column, Label

_MOST_LEVELS = 30
_CURVE_POINTS = 300


@dataclass(frozen=True)
class Input:
    """One column as an axis. A category stands at 0, 1, 2, ..."""

    column: Column
    # The place of each row along the axis, NaN where its value was filled in.
    at: Array
    levels: list[Label] | None = None
    # For each level, a cell of the column that stands for it.
    cells: Array | None = None

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def level_names(self) -> list[str]:
        return [label_text(level) for level in self.levels or []]

    def grid(self, n_points: int, margin: float = 0.0) -> Array:
        if self.levels is not None:
            return np.linspace(-0.499, len(self.levels) - 0.501, n_points)
        low, high = np.nanmin(self.at), np.nanmax(self.at)
        pad = margin * (high - low) if high > low else max(abs(low) * 0.05, 0.5)
        return np.asarray(np.linspace(low - pad, high + pad, n_points))

    def span(self, rows: Array | slice) -> Array:
        """Where to draw a curve: at every level, or over the values that these rows hold, if they differ."""
        if self.levels is not None:
            return np.arange(len(self.levels))
        held = self.at[rows]
        varies = np.fmax.reduce(held, initial=-np.inf) > np.fmin.reduce(held, initial=np.inf)
        return (replace(self, at=held) if varies else self).grid(_CURVE_POINTS)

    def column_at(self, places: Array) -> Column:
        values = places if self.cells is None else self.cells[np.rint(places).astype(np.intp)]
        return replace(self.column, values=values)

    def scattered(self, dots: Array, width: float = 0.3) -> Array:
        """The rows' places, spread sideways within a level so that they do not hide each other."""
        if self.levels is None:
            return np.asarray(self.at[dots])
        generator = np.random.default_rng(list(self.name.encode(errors="replace")))
        return np.asarray(self.at[dots] + generator.uniform(-width, width, len(dots)))

    def mark(self, axis: Axis) -> None:
        if self.levels is not None:
            label_ticks(axis, self.level_names, 16)
        elif self.column.type.kind == "date":
            date_ticks(axis)


class Inputs:
    """Numbers come before categories, and a category with more levels before one with fewer."""

    def __init__(self, record: Record, names: list[str], part: Judged) -> None:
        self.record, self.part, self.columns = record, part, _columns(part)
        found = [self._input(name) for name in names]
        self.axes = sorted(found, key=lambda axis: -len(axis.levels) if axis.levels else -np.inf)

    def score(self, *places: Array) -> Scored:
        """Predictions at these places along each axis, with any offset held at its median."""
        n_points, offset = len(places[0]), self.part.block.offset
        columns = {axis.name: axis.column_at(at) for axis, at in zip(self.axes, places, strict=True)}
        for name in self.columns.keys() - columns.keys():
            typical = np.nanmedian(self.columns[name].values[self.part.places])
            columns[name] = replace(self.columns[name], values=np.full(n_points, typical))
        encoded = self.part.rows.encode_columns(columns, n_points, fill=False)
        if self.record.recipe.offsets_given and offset is not None:
            encoded.offset = np.repeat(np.median(offset, axis=1, keepdims=True), n_points, axis=1)
        scored = Scored.of(self.record, encoded)
        # What the rows do not determine is not drawn.
        scored.unusable[scored.undetermined] = True
        return scored

    def _input(self, name: str) -> Input:
        column = self.columns[name]
        values = column.values[self.part.places]
        category = self.record.recipe.categories().get(name)
        levels = None if category is None else category.levels
        if levels is None and column.type.kind == "boolean":
            levels = [False, True]
        if levels is None:
            if np.isnan(values).all():
                raise NoSuchPlot(f"No row has a value of {name} to draw.")
            return Input(column, values.astype(np.float64))
        codes, labels = codes_and_labels(replace(column, values=values))
        places = np.append(match_labels(labels, levels), -1)[codes]
        known = np.flatnonzero(places >= 0)
        present, first, at = np.unique(places[known], return_index=True, return_inverse=True)
        if not 0 < len(present) <= _MOST_LEVELS:
            raise NoSuchPlot(
                f"The fit is drawn for 1 to {_MOST_LEVELS} levels, and {name} has {len(present):,}."
            )
        along = np.full(len(values), np.nan)
        along[known] = at
        return Input(column, along, [levels[place] for place in present], values[known[first]])


def _columns(part: Judged) -> dict[str, Column]:
    table = part.rows.table
    if isinstance(table, ArrayTable) and is_sparse(table.values):
        return {
            name: number_column(name, v)
            for name, v in zip(table.names, table.values.toarray().T, strict=True)
        }
    return part.rows.columns()
