"""New rows, matched to the columns that a fitted record reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from slopewise.design.checks import checked_weights, computed_column, given_offsets, refuse_infinite
from slopewise.design.encoding import Encoded, encode, gaps_in_matrix, suspect_rows
from slopewise.design.expressions import columns_in
from slopewise.design.labels import label_text, match_labels, respelled
from slopewise.design.matrix import Matrix
from slopewise.design.recipe import Effect, Factor, Source
from slopewise.design.target import Target
from slopewise.engines.memory import map_rows
from slopewise.errors import InputError
from slopewise.findings import Finding, counted, listing
from slopewise.linalg import Array
from slopewise.model.matching import Matching, is_design_matrix
from slopewise.model.record import Record
from slopewise.model.scoring import Scored
from slopewise.options import FILE_OPTIONS, Options
from slopewise.table.arrays import NUMBER, ArrayTable, is_sparse, table_of_columns
from slopewise.table.base import CellType, Column, Doubt, Label, Table, TextWithMarks
from slopewise.table.names import Finder, listed, quoted
from slopewise.table.sources import check_indexes, number_columns, open_table, target_column
from slopewise.table.spelling.rules import MISSING, Rules

SCORING_OPTIONS = ["missing", "weights", "offset", *FILE_OPTIONS, "threads", "memory"]
# No table has a column of this name.
_ZEROS = ""


@dataclass(frozen=True)
class NewRows:
    """A table beside the model's view of it."""

    record: Record
    table: Table
    matching: Matching
    options: Options
    rules: Rules
    fill: bool
    # The true values, where they were given beside the table.
    known: Column | None = None

    @classmethod
    def open(cls, record: Record, data: Any, given: Mapping[str, Any], y: Any = None) -> NewRows:
        recipe, options = record.recipe, scoring_options(record, given)
        expected = recipe.source_names()
        table = open_table(data, options.reading(), expected, has_names=recipe.named)
        fill = recipe.fill if given.get("missing") is None else options.missing == "fill"
        y = table.labels if y is None else y
        check_indexes(data, y=y, weights=options.weights, offset=options.offset)
        known, rules = None, Rules.from_options(**options.reading())
        if y is not None:
            try:
                known = refuse_infinite(_given_target(record.target, y, table.n_rows, rules), table)
            except InputError as error:
                raise InputError(" ".join(map(str, [error, *skipped_lines(table.doubts)]))) from None
        return cls(record, table, Matching(record, table), options, rules, fill, known)

    @cached_property
    def idle(self) -> set[int]:
        return self.record.idle()

    def columns(self) -> dict[str, Column]:
        """One for each source. Those that the fit left out are not read, and hold zeros."""
        recipe, columns = self.record.recipe, {}
        if self.idle:
            columns = dict.fromkeys(recipe.source_names(), _zeros(self.table.n_rows))
        for source in recipe.needed(self.idle):
            name = self.matching.require(source.name)
            column = self.matching.column(name, source.type)
            if source.type.kind == "text" and not column.is_complete and source.name in self._categories:
                column = self._with_marks(column, self._categories[source.name].levels)
            columns[source.name] = column
            if "%" in self.table.clues(name) and _has_other_scale(column, source):
                raise InputError(
                    f"Column {quoted(name)} has percent signs, but the model was fitted on bare numbers "
                    f"around {source.median:g}; write 45% as 45."
                )
        return columns

    @cached_property
    def _categories(self) -> dict[str, Factor]:
        return self.record.recipe.categories()

    def _with_marks(self, column: Column, levels: Sequence[Label] | None) -> Column:
        """Read again, if some of its gaps may be levels."""
        marks = MISSING.intersection(levels or ()) - {""}
        return self.table.column(column.name, TextWithMarks("text", marks=marks)) if marks else column

    def number_types(self, *, target: bool, idle: bool = False) -> dict[str, CellType]:
        """By the table's own names, how the model reads its columns of numbers."""
        record = self.record
        types = {source.name: source.type for source in record.recipe.needed(set() if idle else self.idle)}
        types |= dict.fromkeys(columns_in(record.target.value) if target else (), record.target.type)
        return {
            ours: cells
            for name, cells in types.items()
            if cells.kind == "number" and (ours := self.matching.find(name))
        }

    def numbers(self) -> Iterator[Column]:
        for name, cells in self.number_types(target=True, idle=True).items():
            with suppress(InputError):  # Prediction reads neither the target nor idle columns.
                yield self.table.column(name, cells)

    def encode(self, columns: dict[str, Column] | None = None) -> Encoded:
        recipe, table = self.record.recipe, self.table
        encoded = self._encode_array() if columns is None else None
        encoded = encoded or self.encode_columns(columns or self.columns(), table.n_rows, self.fill)
        if recipe.offsets_given != (self.options.offset is not None):
            needed = "needs offset=, as it was fitted with" if recipe.offsets_given else "was fitted without"
            raise InputError(f"This model {needed} offsets given as values.")
        if recipe.offsets_given:
            encoded.offset = given_offsets(self.options.offset, table.n_rows, self.rules)
            if len(encoded.offset) != len(self.record.coef):
                raise InputError(f"This model takes {counted(len(self.record.coef), 'offset')} for each row.")
        return encoded

    def _encode_array(self) -> Encoded | None:
        """None where the columns must be read one by one, as those of a dense array with gaps are."""
        if (values := self._whole_array) is None:
            return None
        x, names = Matrix.of(values), self.record.recipe.source_names()
        gaps = gaps_in_matrix(x, names, map_rows(suspect_rows, x, threads=self.options.threads))
        return None if gaps and not is_sparse(values) else Encoded(x, None, gaps)

    @cached_property
    def _whole_array(self) -> Any:
        """The table's array, if it is the design matrix as it stands."""
        table, recipe = self.table, self.record.recipe
        if isinstance(table, ArrayTable) and is_design_matrix(recipe, table.names):
            return table.values
        return None

    def encode_columns(
        self, columns: dict[str, Column], n_rows: int, fill: bool, only: Sequence[int] | None = None
    ) -> Encoded:
        """All effects, or `only` those at these places. Idle ones read zeros, so they leave no gaps."""
        recipe = self.record.recipe
        if self.idle or only is not None:
            chosen = range(len(recipe.effects)) if only is None else only
            effects = [
                _on_zeros(recipe.effects[at]) if at in self.idle else recipe.effects[at] for at in chosen
            ]
            recipe, columns = replace(recipe, effects=effects), columns | {_ZEROS: _zeros(n_rows)}
        return encode(recipe, columns, n_rows, fill)

    def score(self) -> Scored:
        record = self.record
        has_offset = record.recipe.offsets_given or self.options.offset is not None
        # Under a coefficient that is not zero, a gap shows in the score, so one reading will do.
        shows_gaps = not record.hidden and not has_offset and record.coef[0, 1:].all()
        if shows_gaps and self._whole_array is not None:
            scored = Scored.of(record, Encoded(Matrix.of(self._whole_array)), self.options.threads)
            if np.isfinite(scored.scores).all():
                return scored
        return Scored.of(self.record, self.encode(), self.options.threads)

    def weights(self) -> Array | None:
        given, name = self.options.weights, self.record.recipe.weights
        if given is not None and not isinstance(given, str):
            columns = number_columns("weights", given, self.table.n_rows, self.rules)
            return checked_weights(columns, self.table)
        name = Finder(self.table.names).require(given) if given else name and self.matching.find(name)
        return checked_weights([self.matching.column(name, NUMBER)], self.table) if name else None

    def lacking_weights(self) -> list[Finding]:
        name = self.record.recipe.weights
        if not name or self.options.weights is not None or self.matching.find(name):
            return []
        message = (
            f"The model was fitted with the weights {name}, which this table lacks, so each row counts once; "
            "if another column holds them, give it to --weights."
        )
        return [Finding("no_weights", [name], message)]

    def target(self) -> Column:
        column, target = self._true_values(), self.record.target
        if not (target.against_rest and target.classes):
            return column
        if column.type.kind == "boolean" and match_labels([False], target.classes[1:])[0] == 0:
            raise InputError("True and false are ambiguous for class 0 against the rest; give the labels.")
        return respelled(column, target.classes[1])

    def _true_values(self) -> Column:
        target = self.record.target
        if self.known is not None:
            return self.known
        if any(source.name == target.value for source in self.record.recipe.sources):
            raise InputError(f"Scoring needs the true values; the column {quoted(target.name)} is an input.")
        found = {name: self.matching.find(name) for name in columns_in(target.value)}
        if lacking := [name for name, ours in found.items() if ours is None]:
            raise InputError(f"Scoring needs the true values, but the data has no column {listed(lacking)}.")
        columns = {name: self.matching.column(str(ours), target.type) for name, ours in found.items()}
        if target.type.kind == "text":
            columns = {name: self._with_marks(column, target.classes) for name, column in columns.items()}
        return computed_column(target.name, target.value, columns, self.table)


def scoring_options(record: Record, given: Mapping[str, Any]) -> Options:
    """With the model's own missing markers beside those given. An empty `na` sets them aside."""
    options = Options.checked(given, SCORING_OPTIONS)
    if not record.recipe.na or options.na in ([], [""]):
        return options
    return Options.checked({**given, "na": [*record.recipe.na, *(options.na or [])]}, SCORING_OPTIONS)


def _given_target(target: Target, y: Any, n_rows: int, rules: Rules) -> Column:
    """Amounts that are given as text are read as they would be in the table."""
    column = target_column(y, n_rows, rules, as_category=target.type.kind == "text")
    if target.classes and not hasattr(y, "columns") and len(shape := np.shape(y)) == 2 and shape[1] > 1:
        classes = target.classes[target.against_rest :]
        if match_labels(classes, range(shape[1])).min() < 0:
            raise InputError(
                f"A one-hot y of {shape[1]} unnamed columns stands for the classes 0 to {shape[1] - 1}, "
                f"but the model has {listed(list(map(label_text, classes)))}; give y as labels."
            )
    if column.type.kind != "text" or (target.classes and not target.proportions):
        return column
    cells = np.array([*column.levels, None], dtype=object)[column.values]
    return table_of_columns({column.name: cells}, rules).column(column.name, target.type)


def skipped_lines(doubts: Sequence[Doubt]) -> list[Finding]:
    """What the user must be told where the results may not line up with the lines of a file."""
    if not doubts:
        return []
    advice = "if they are data, give the table as a frame or a Parquet file, and otherwise delete them"
    if all(doubt.is_header for doubt in doubts):
        advice = "the model has no such names to check it by, so settle it with --header or --no-header"
    remarks = listing([doubt.remark for doubt in dict.fromkeys(doubts)])
    return [Finding("lines_skipped", [], f"Lines that could be rows were not scored ({remarks}); {advice}.")]


def _has_other_scale(shares: Column, source: Source) -> bool:
    """Whether percentages were given to a model that learned 45 for 45%, and not 0.45."""
    usual = 0.0 if source.type.formatted else abs(source.median or 0.0)
    return usual > 1 and not (np.abs(shares.values) > usual / 10).any()


def _zeros(n_rows: int) -> Column:
    return Column(_ZEROS, NUMBER, np.zeros(n_rows))


def _on_zeros(effect: Effect) -> Effect:
    if not effect.is_categorical:
        return Effect((Factor(effect.name, _ZEROS),))
    return Effect((Factor(effect.name, _ZEROS, [*range(effect.width + 1)], baseline=0),))
