"""A model as one SELECT over a table's raw columns."""

from __future__ import annotations

import math
import string
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from slopewise.design.labels import label_text
from slopewise.design.recipe import Source
from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.model.record import Record
from slopewise.output.export import arithmetic
from slopewise.output.export.dialects import Dialect, filled_in, literal
from slopewise.output.export.levels import Spellings
from slopewise.output.export.query import TABLE_ALIAS, Query, Sql
from slopewise.output.export.walk import Term, Walk, output_names
from slopewise.table.names import beside_outputs, listed

# Long sums and lookups become trees with this many branches, which keeps them shallow and quick.
_BRANCHES = 32
# No term exceeds this, so that no sum of them overflows.
_LARGEST_TERM = 1e302
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def to_sql(
    record: Record,
    threshold: float,
    dialect: str | None = None,
    table: str | None = None,
    keep: str | Sequence[str] | None = None,
) -> str:
    walk = _SqlWalk(record, Dialect("sqlite" if dialect is None else dialect))
    source = walk.dialect.table("data" if table is None else table)
    kept, names = list(walk.sources if keep is None else dict.fromkeys(_kept(keep))), output_names(record)
    values = [*(walk.query.name("kept", walk.column(name)) for name in kept), *walk.outputs(threshold)]
    return walk.query.select(dict(zip([*beside_outputs(kept, names), *names], values, strict=True)), source)


def _kept(keep: str | Sequence[str]) -> Sequence[str]:
    names = [name.strip() for name in keep.split(",") if keep] if isinstance(keep, str) else keep
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n and n != "*" for n in names):
        raise InputError("--keep takes the names of columns, as in --keep id,name.")
    return names


class _SqlWalk(Walk[Sql]):
    def __init__(self, record: Record, dialect: Dialect) -> None:
        super().__init__(record)
        self.dialect, self.query = dialect, Query(dialect)
        counts = Counter(name.translate(_ASCII_LOWER) for name in self.sources)
        alike = [name for name in self.sources if counts[name.translate(_ASCII_LOWER)] > 1]
        if alike and dialect.name not in ("postgres", "snowflake", "clickhouse"):
            raise InputError(f"{dialect.name} takes {listed(alike)} for one name; rename one and fit again.")
        # Raw values, in which only a true infinity is infinite.
        self._raw: set[Sql] = set()

    def outputs(self, threshold: float) -> list[Sql]:
        scores, classes = self.scores(), self.record.target.classes
        if classes is None:
            return scores
        # A column has one type.
        mixed = len({type(label) for label in classes}) > 1
        labels = [self.dialect.label(label_text(label) if mixed else label) for label in classes]
        if len(scores) == 1:
            opposite = Sql(f"(-{scores[0].text})", scores[0].uses)
            no, yes = (self._step("p", arithmetic.SIGMOID, score) for score in (opposite, scores[0]))
            cut = literal(threshold)
            cases = [f"{yes.text} > {cut} THEN {labels[1]}", f"{yes.text} <= {cut} THEN {labels[0]}"]
            return [Sql(_case("", cases), yes.uses), no, yes]
        greatest = self.dialect.habits.greatest
        top = self.query.name("best", _tree(scores, lambda texts: f"{greatest}({', '.join(texts)})"))
        shares = [self._step("share", arithmetic.EXP_OF_GAP, score, top) for score in scores]
        total = self.query.name("total", _tree(shares, _added))
        cases = [f"{total.text} IS NULL THEN NULL"]
        cases += [f"{share.text} = 1 THEN {label}" for share, label in zip(shares, labels, strict=True)]
        prediction = Sql(_case("", cases), _uses([total, *shares]))
        return [prediction, *(self._spelled("_a / _b", share, total) for share in shares)]

    def column(self, name: str) -> Sql:
        # Unqualified, a quoted name that SQLite cannot find would be taken for a string.
        return Sql(f"{TABLE_ALIAS}.{self.dialect.identifier(name)}")

    def read(self, source: Source, filling: float | None) -> Sql:
        reader = self.dialect.reader(source.type)
        if filling is not None:
            reader = f"COALESCE({reader}, CASE WHEN {self.dialect.is_gap()} THEN {literal(filling)} END)"
        text = filled_in(reader, a=self.column(source.name).text)
        self._raw.add(value := self.query.name("input", Sql(text)))
        return value

    def constant(self, number: float) -> Sql:
        held = min(max(number, -arithmetic.INFINITE), arithmetic.INFINITE)
        return self._spelled("CAST(_a AS DOUBLE)", Sql("NULL" if math.isnan(number) else literal(held)))

    def apply(self, operation: str, *arguments: Sql) -> Sql:
        return self._step("computed", arithmetic.OPERATIONS[operation], *arguments)

    def filled(self, value: Sql, filling: float) -> Sql:
        return self._step("filled", "COALESCE(_a, _b)", value, Sql(str(filling)))

    def only_if(self, value: Sql, truth: Sql) -> Sql:
        return self._step("checked", "CASE WHEN _b = 1 THEN _a END", value, truth)

    def text_code(self, source: Source, spellings: Spellings, filling: int | None) -> Sql:
        def matched(cell: Sql, places: Mapping[str, object], otherwise: str = "") -> str:
            cases = [f"{self.dialect.label(text)} THEN {place}" for text, place in places.items()]
            return _case(cell.text, cases, otherwise) if cases else otherwise

        cell = self.read(source, None)
        # Named, as some databases would lower it again for every level.
        lowered = self._step("lowered", "LOWER(_a)", cell)
        any_case = {
            form: place
            for text, place in spellings.any_case.items()
            for form in (text.lower(), text.translate(_ASCII_LOWER))
        }
        # Databases disagree on the lower case of these two letters.
        disputed = {text: place for text, place in spellings.any_case.items() if {"İ", "Σ"} & set(text)}
        exact = {**dict.fromkeys(spellings.missing, "NULL"), **disputed, **spellings.exact}
        text = matched(cell, exact, matched(lowered, any_case))
        uses = [cell] * (bool(exact) or filling is not None) + [lowered] * bool(any_case)
        if filling is not None:
            doubtful = filled_in(self.dialect.has_typography(), a=cell.text)
            text = f"COALESCE({text}, CASE WHEN {doubtful} THEN NULL ELSE {filling} END)"
        return self.query.name("level", Sql(text, _uses(uses)))

    def number_code(self, value: Sql, keys: dict[float, int]) -> Sql:
        pairs = [(literal(key), str(keys[key])) for key in sorted(keys)]
        return self.query.name("level", Sql(_lookup(value.text, pairs), value.uses))

    def joint_code(self, first: Sql, second: Sql, n_second: int) -> Sql:
        return self._step("level", "_a * _c + _b", first, second, Sql(str(n_second)))

    def layer(self, bias: Array, terms: list[Term[Sql]]) -> list[Sql]:
        sums = [[Sql(literal(value))] for value in bias]
        for term in terms:
            sizes = np.abs(term.weights)
            weights = np.where(sizes < 1e-200 * sizes.max(), 0.0, term.weights)
            number = term.number and self._in_range(term.number, weights)
            for unit, column in enumerate(weights.T):
                # The first unit takes even the terms that weigh nothing, so that any NULL reaches the end.
                if unit == 0 or column.any():
                    weight = self._weight(term.code, column)
                    sums[unit].append(self._spelled("_a * _b", weight, number) if number else weight)
        totals = [self.constant(bias[u]) if len(s) == 1 else _tree(s, _added) for u, s in enumerate(sums)]
        return [self.query.name("score", total) for total in totals]

    def silu(self, value: Sql) -> Sql:
        return self._step("unit", arithmetic.SILU, value)

    def _weight(self, code: Sql | None, weights: Array) -> Sql:
        if code is None:
            return Sql(literal(weights[0]))
        pairs = [(str(place), literal(weight)) for place, weight in enumerate(weights)]
        return self._spelled("CAST(_a AS DOUBLE)", Sql(_lookup(code.text, pairs), code.uses))

    def _in_range(self, number: Sql, weights: Array) -> Sql:
        sizes = np.abs(weights[weights != 0]).tolist() or [1.0]
        finite = sys.float_info.max if number in self._raw else 0.999 * arithmetic.INFINITE
        least, most = 1e-305 / min(*sizes, 1.0), min(_LARGEST_TERM / max(sizes), finite)
        template = arithmetic.WITHIN_RANGE if self.record.loss.is_quadratic else arithmetic.HELD_IN_RANGE
        round_most = literal(most) if most == finite else f"1e{math.floor(math.log10(most))}"
        bounds = f"{least:.0e}", round_most, literal(finite)
        return self._step("term", template, number, *map(Sql, bounds))

    def _spelled(self, template: str, *arguments: Sql) -> Sql:
        texts = {letter: argument.text for letter, argument in zip("abcd", arguments, strict=False)}
        return Sql(filled_in(self.dialect.template(template), **texts), _uses(arguments))

    def _step(self, stem: str, template: str, *arguments: Sql) -> Sql:
        return self.query.name(stem, self._spelled(template, *arguments))


def _uses(values: Sequence[Sql]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for value in values for name in value.uses))


def _case(subject: str, cases: Sequence[str], otherwise: str = "") -> str:
    words = ["CASE", subject, *(f"WHEN {case}" for case in cases), otherwise and f"ELSE {otherwise}", "END"]
    return " ".join(filter(None, words))


def _lookup(subject: str, pairs: Sequence[tuple[str, str]]) -> str:
    """The result beside the subject's key, or NULL. The keys ascend."""
    if len(pairs) <= _BRANCHES:
        return _case(subject, [f"{key} THEN {result}" for key, result in pairs])
    size = max(_BRANCHES, math.ceil(len(pairs) / _BRANCHES))
    parts = [pairs[start : start + size] for start in range(0, len(pairs), size)]
    return _case("", [f"{subject} <= {part[-1][0]} THEN {_lookup(subject, part)}" for part in parts])


def _added(texts: Sequence[str]) -> str:
    return "(" + "\n    + ".join(texts) + ")"


def _tree(values: Sequence[Sql], joined: Callable[[Sequence[str]], str]) -> Sql:
    texts = [value.text for value in values]
    while len(texts) > 1:
        parts = [texts[start : start + _BRANCHES] for start in range(0, len(texts), _BRANCHES)]
        texts = [joined(part) if len(part) > 1 else part[0] for part in parts]
    return Sql(texts[0], _uses(values))
