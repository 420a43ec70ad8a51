"""The one walk from raw columns to scores, which SQL and ONNX each spell in their own way."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from slopewise.design.expressions import Call, Expression, columns_in, evaluate, is_comparison
from slopewise.design.labels import SECONDS_PER_DAY
from slopewise.design.recipe import Effect, Factor, Source
from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.model.record import Record
from slopewise.output.export.levels import Spellings, number_keys, text_spellings
from slopewise.table.names import quoted
from slopewise.table.spelling.dates import SAME_MOMENT, marked_days
from slopewise.table.spelling.rules import Rules

Value = TypeVar("Value")


@dataclass(frozen=True)
class Term(Generic[Value]):
    """Adds `number * weights[code]` to a layer's units. Without a number read 1, and without a code 0."""

    number: Value | None
    code: Value | None
    weights: Array


class Walk(ABC, Generic[Value]):
    """A value is one number for each row. Where it is absent (NULL or NaN), so is all that it feeds."""

    def __init__(self, record: Record) -> None:
        if record.recipe.offsets_given:
            raise InputError(
                "This model's offset was given as values, which an export cannot be given; "
                "fit it with offset= naming a column."
            )
        if not (record.loss.is_quadratic or record.loss.classifies):
            raise InputError(f"A {record.model} model cannot be exported as SQL or ONNX.")
        self.record = record
        self._idle = record.idle()
        self.sources = {source.name: source for source in record.recipe.needed(self._idle)}
        self._known: dict[str, Value] = {}

    @abstractmethod
    def read(self, source: Source, filling: float | None) -> Value:
        """A column of numbers, booleans or dates, as numbers. A gap is filled; an unreadable cell is not."""

    @abstractmethod
    def constant(self, number: float) -> Value: ...

    @abstractmethod
    def apply(self, operation: str, *arguments: Value) -> Value:
        """One of a formula's transforms, or floor."""

    @abstractmethod
    def filled(self, value: Value, filling: float) -> Value: ...

    @abstractmethod
    def only_if(self, value: Value, truth: Value) -> Value:
        """Absent unless `truth` is 1."""

    @abstractmethod
    def text_code(self, source: Source, spellings: Spellings, filling: int | None) -> Value:
        """The place of each cell among the levels, or `filling` for a gap or a level that is surely new."""

    @abstractmethod
    def number_code(self, value: Value, keys: dict[float, int]) -> Value: ...

    @abstractmethod
    def joint_code(self, first: Value, second: Value, n_second: int) -> Value:
        """first * n_second + second."""

    @abstractmethod
    def layer(self, bias: Array, terms: list[Term[Value]]) -> list[Value]:
        """Each unit's sum, absent where a term's number is not finite."""

    @abstractmethod
    def silu(self, value: Value) -> Value: ...

    def scores(self) -> list[Value]:
        recipe, layers = self.record.recipe, self.record.layers
        terms = [
            self._term(effect, layers[0][:, places].T)
            for at, (effect, places) in enumerate(recipe.places())
            if at not in self._idle
        ]
        for earlier, later in pairwise(layers):
            units = self.layer(earlier[:, 0], terms)
            terms = [Term(self.silu(unit), None, later[None, :, at]) for at, unit in enumerate(units, 1)]
        own_score = np.eye(len(recipe.offsets))
        terms += [Term(self._number(o), None, own_score[[at]]) for at, o in enumerate(recipe.offsets)]
        return self.layer(layers[-1][:, 0], terms)

    def _term(self, effect: Effect, weights: Array) -> Term[Value]:
        numbers = [self._number(factor.value) for factor in effect.factors if factor.levels is None]
        categories = [factor for factor in effect.factors if factor.levels is not None]
        n_units, code = weights.shape[1], None
        weights = weights.reshape(*(factor.width for factor in categories), n_units)
        for axis, factor in enumerate(categories):
            if factor.baseline is not None:
                weights = np.insert(weights, factor.baseline, 0.0, axis)
            own = self._code(factor)
            code = own if code is None else self.joint_code(code, own, weights.shape[axis])
        product = reduce(partial(self.apply, "*"), numbers) if numbers else None
        return Term(product, code, weights.reshape(-1, n_units))

    def _number(self, expression: Expression) -> Value:
        if (key := repr(expression)) not in self._known:
            self._known[key] = self._computed(expression)
        return self._known[key]

    def _computed(self, expression: Expression) -> Value:
        if isinstance(expression, str):
            source = self.sources[expression]
            return self._column(source, source.median if self.record.recipe.fill else None)
        if isinstance(expression, Call) and list(columns_in(expression)):
            arguments = expression.arguments
            if is_comparison(expression):
                return self.apply(expression.operation, *map(self._compared, arguments, arguments[::-1]))
            return self.apply(expression.operation, *map(self._number, arguments))
        return self.constant(_value_of(expression))

    def _compared(self, side: Expression, other: Expression) -> Value:
        """As in `predict`, 0.1 equals the 0.10000000149 that a column of single precision holds for it."""
        if isinstance(other, str) and not list(columns_in(side)) and np.isfinite(bound := _value_of(side)):
            for single in map(self.constant, number_keys([bound], "number").keys() - {bound}):
                return self.filled(self.only_if(single, self.apply("==", self._number(other), single)), bound)
        return self._number(side)

    def _column(self, source: Source, filling: float | None) -> Value:
        value = cell = self.read(source, filling)
        for marker, distance in self._markers(source):
            apart = self.apply("abs", self.apply("-", cell, self.constant(marker)))
            value = self.only_if(value, self.apply(">", apart, self.constant(distance)))
        if filling is not None and value is not cell:
            value = self.only_if(self.filled(value, filling), self.apply("==", cell, cell))
        if source.type.percent:
            # As in `predict`, a bare 45 could be 45% or 4500%.
            return self.only_if(value, self.apply("<=", self.apply("abs", value), self.constant(1)))
        return value

    def _markers(self, source: Source) -> list[tuple[float, float]]:
        """The values that mean a missing one, and how near a cell must be. Marked text is a new level."""
        rules = Rules.from_options(self.record.recipe.na)
        if source.type.kind == "date":
            return [(day, SAME_MOMENT) for day in marked_days(rules.na, source.type)]
        numbers = rules.marked_numbers if source.type.kind == "number" else []
        return [(number, 0.0) for number in number_keys(numbers, "number")]

    def _code(self, factor: Factor) -> Value:
        source, levels = self.sources[str(factor.value)], factor.levels or []
        if (key := f"level of {source.name}") not in self._known:
            filling = factor.commonest if self.record.recipe.fill else None
            if source.type.kind == "text":
                self._known[key] = self.text_code(source, text_spellings(levels), filling)
            else:
                self._known[key] = self._level_code(source, number_keys(levels, source.type.kind), filling)
        return self._known[key]

    def _level_code(self, source: Source, keys: dict[float, int], filling: int | None) -> Value:
        value = self._column(source, None)
        if source.type.kind == "date":
            seconds = self.apply("*", value, self.constant(SECONDS_PER_DAY))
            value = self.apply("floor", self.apply("+", seconds, self.constant(0.5)))
        code = self.number_code(value, keys)
        if filling is None:
            return code
        readable = self._column(source, 0.0)
        return self.only_if(self.filled(code, filling), self.apply("==", readable, readable))


def _value_of(constant: Expression) -> float:
    no_columns: dict[str, Array] = {}
    return float(evaluate(constant, no_columns.__getitem__))


def output_names(record: Record) -> list[str]:
    return ["prediction", *(f"p_{name}" for name in record.target.class_names())]


def refuse_unwritable(text: str, target: str) -> str:
    if re.search("[\x00\ud800-\udfff]", text):
        raise InputError(f"{quoted(text)} holds a character that {target} cannot; rename it and fit again.")
    return text
