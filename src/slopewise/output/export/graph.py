"""A model as an ONNX graph: one input for each raw column, and doubles throughout."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from slopewise.design.labels import label_text
from slopewise.design.recipe import Source
from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.model.record import Record
from slopewise.output.export.levels import INNER_SPACES, TYPOGRAPHY, Spellings
from slopewise.output.export.walk import Term, Walk, output_names, refuse_unwritable
from slopewise.output.summary import headline
from slopewise.table.names import beside_outputs, printable
from slopewise.table.spelling.rules import PADDING

# The oldest that have RegexFullMatch, and LabelEncoder for doubles.
_OPSETS = {"": 20, "ai.onnx.ml": 4}
_IR_VERSION = 9
_SAME_AS_NUMPY = {
    "log": "Log",
    "exp": "Exp",
    "sqrt": "Sqrt",
    "abs": "Abs",
    "sin": "Sin",
    "cos": "Cos",
    "floor": "Floor",
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
}
_COMPARISONS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}
# A much longer pattern would outgrow the memory that RE2 allows it.
_PATTERN_BYTES = 6000
# Past the year 9999, a number is not a count of days, but 20240305 or seconds.
_MOST_DAYS = 3e6
_PADDING = "".join(f"\\x{{{ord(space):x}}}" for space in PADDING)


def to_onnx(record: Record, threshold: float) -> bytes:
    walk = _GraphWalk(record)
    values, kind = walk.outputs(threshold)
    outputs = []
    for place, (name, value) in enumerate(zip(output_names(record), values, strict=True)):
        walk.nodes.append(helper.make_node("Identity", [value], [refuse_unwritable(name, "ONNX")]))
        outputs.append(helper.make_tensor_value_info(name, TensorProto.DOUBLE if place else kind, ["rows"]))
    inputs = [
        helper.make_tensor_value_info(
            walk.inputs[source.name],
            TensorProto.STRING if source.type.kind == "text" else TensorProto.DOUBLE,
            ["rows"],
        )
        for source in walk.sources.values()
    ]
    model = helper.make_model(
        helper.make_graph(walk.nodes, "slopewise", inputs, outputs, walk.tensors),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="slopewise",
        doc_string=printable(headline(record)),
    )
    return bytes(model.SerializeToString())


class _GraphWalk(Walk[str]):
    """A value is the name of a tensor."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        names = list(self.sources)
        if not names:
            raise InputError("This model reads no columns, so an ONNX graph would have no rows to score.")
        renamed = beside_outputs(names, output_names(record))
        self.inputs = {name: refuse_unwritable(own, "ONNX") for name, own in zip(names, renamed, strict=True)}
        self.nodes: list[Any] = []
        self.tensors: list[Any] = []
        # Longer than any input's run of underscores, so no name of ours is one of theirs.
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in names))

    def outputs(self, threshold: float) -> tuple[list[str], int]:
        """The outputs, and the type of the first."""
        scores, classes = self.scores(), self.record.target.classes
        if classes is None:
            return scores, TensorProto.DOUBLE
        if len(scores) == 1:
            shares = [self._sigmoid(self._node("Neg", scores[0])), self._sigmoid(scores[0])]
            place = self.apply(">", shares[1], self.constant(threshold))
        else:
            top = self._node("Max", *scores)
            shares = [self._node("Exp", self._node("Sub", score, top)) for score in scores]
            total = self._node("Sum", *shares)
            shares = [self._node("Div", share, total) for share in shares]
            best = self._node("ArgMax", self._matrix(shares), axis=1, keepdims=0)
            place = self._absent_with(self._node("Cast", best, to=TensorProto.DOUBLE), total)
        if all(not isinstance(label, str) and abs(label) <= 2**53 for label in classes):
            return [self._rows(np.array(classes, np.float64), place), *shares], TensorProto.DOUBLE
        labels = np.array([label_text(label) for label in classes], object)
        return [self._rows(labels, place), *shares], TensorProto.STRING

    def read(self, source: Source, filling: float | None) -> str:
        value = self.inputs[source.name]
        value = value if filling is None else self.filled(value, filling)
        if source.type.kind == "date":
            return self.only_if(value, self.apply("<", self.apply("abs", value), self.constant(_MOST_DAYS)))
        return value

    def constant(self, number: float) -> str:
        return self._tensor(np.array(number, np.float64))

    def apply(self, operation: str, *arguments: str) -> str:
        first = arguments[0]
        if operation in _SAME_AS_NUMPY:
            return self._node(_SAME_AS_NUMPY[operation], *arguments)
        if operation in ("log2", "log10"):
            return self._node("Div", self._node("Log", first), self.constant(math.log(int(operation[3:]))))
        if operation == "log1p":
            # The ratio undoes the rounding of 1 + x. It is NaN where x is infinite or lost altogether.
            whole = self._node("Add", first, one := self.constant(1))
            ratio = self._node("Div", first, self._node("Sub", whole, one))
            log = self._node("Mul", self._node("Log", whole), self.filled(ratio, 1))
            return self._node("Where", self._node("Equal", whole, one), first, log)
        if operation == "!=":
            return self._node("Sub", self.constant(1), self.apply("==", *arguments))
        if operation == "**":
            result = self._node("Pow", *arguments)
        else:
            truth = self._node(_COMPARISONS[operation], *arguments)
            result = self._node("Cast", truth, to=TensorProto.DOUBLE)
        return reduce(self._absent_with, arguments, result)

    def filled(self, value: str, filling: float) -> str:
        return self._node("Where", self._node("IsNaN", value), self.constant(filling), value)

    def only_if(self, value: str, truth: str) -> str:
        holds = self._node("Equal", truth, self.constant(1))
        return self._node("Where", holds, value, self.constant(math.nan))

    def text_code(self, source: Source, spellings: Spellings, filling: int | None) -> str:
        """ONNX cannot trim text, but its patterns can pass over padding and case.

        Each pattern gives one binary digit of the level's number, so 255 levels take 8 of them.
        """
        cells, _, rows = unique = [self._fresh() + part for part in ("", "_first", "_rows")]
        self.nodes.append(helper.make_node("Unique", [self.inputs[source.name]], unique))
        code = self.constant(math.nan)
        for part in _level_patterns(spellings):
            digits = []
            for worth in (2**digit for digit in range(len(part).bit_length())):
                found = self._matches(
                    cells, [p for number, p in enumerate(part.values(), 1) if number & worth]
                )
                digits.append(self._node("Where", found, self.constant(worth), self.constant(0)))
            own = self._rows(np.array([math.nan, *part]), self._node("Sum", *digits))
            code = self._node("Where", self._node("IsNaN", own), code, own)
        if spellings.missing:
            marked = self._matches(cells, list(map(_pattern, spellings.missing)))
            code = self._node("Where", marked, self.constant(math.nan), code)
        if filling is not None:
            letter, gap = f"[^{_PADDING}]", f"(?:[ \xa0]{{2}}|[{INNER_SPACES}\\t-\\r])"
            doubtful = self._matches(cells, [f"(?s:.*(?:[{TYPOGRAPHY}]|{letter}.*{gap}.*{letter}).*)"])
            code = self._node("Where", doubtful, code, self.filled(code, filling))
        return self._node("Gather", code, rows)

    def number_code(self, value: str, keys: dict[float, int]) -> str:
        tables = {"keys_tensor": list(keys), "values_tensor": list(keys.values()), "default_tensor": [np.nan]}
        tensors = {name: numpy_helper.from_array(np.array(v, np.float64)) for name, v in tables.items()}
        return self._node("LabelEncoder", value, domain="ai.onnx.ml", **tensors)

    def joint_code(self, first: str, second: str, n_second: int) -> str:
        return self._node("Add", self._node("Mul", first, self.constant(n_second)), second)

    def layer(self, bias: Array, terms: list[Term[str]]) -> list[str]:
        parts = [self._tensor(bias)]
        if plain := [term for term in terms if term.code is None]:
            numbers = self._finite(self._matrix([str(term.number) for term in plain]))
            parts.append(self._node("MatMul", numbers, self._tensor(np.vstack([t.weights for t in plain]))))
        for term in terms:
            if term.code is not None:
                part = self._rows(term.weights, term.code)
                if term.number is not None:
                    part = self._node("Mul", part, self._finite(self._matrix([term.number])))
                parts.append(part)
        total = reduce(partial(self._node, "Add"), parts)
        return [self._node("Gather", total, self._tensor(np.array(u)), axis=1) for u in range(len(bias))]

    def silu(self, value: str) -> str:
        return self._node("Mul", value, self._sigmoid(value))

    def _sigmoid(self, value: str) -> str:
        """Runtimes approximate their own Sigmoid, and lose small probabilities."""
        small, one = self._node("Exp", self._node("Neg", self._node("Abs", value))), self.constant(1)
        above = self._node("Where", self._node("Less", value, self.constant(0)), small, one)
        return self._absent_with(self._node("Div", above, self._node("Add", one, small)), value)

    def _matches(self, cells: str, patterns: Sequence[str]) -> str:
        padding = f"[{_PADDING}]*"
        return self._node("RegexFullMatch", cells, pattern=f"{padding}(?:{'|'.join(patterns)}){padding}")

    def _rows(self, table: Array, code: str) -> str:
        """The table's row for each code, and a blank one where the code is absent."""
        blank = np.full((1, *table.shape[1:]), "" if table.dtype == object else np.nan, table.dtype)
        places = self._node("Cast", self.filled(code, len(table)), to=TensorProto.INT64)
        return self._node("Gather", self._tensor(np.concatenate([table, blank])), places)

    def _matrix(self, columns: Sequence[str]) -> str:
        axis = self._tensor(np.array([1], np.int64))
        return self._node("Concat", *(self._node("Unsqueeze", column, axis) for column in columns), axis=1)

    def _finite(self, value: str) -> str:
        return self._node("Where", self._node("IsInf", value), self.constant(math.nan), value)

    def _absent_with(self, value: str, other: str) -> str:
        return self._node("Where", self._node("IsNaN", other), self.constant(math.nan), value)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name := self._fresh()], **attributes))
        return name

    def _tensor(self, values: Array) -> str:
        self.tensors.append(numpy_helper.from_array(values, name := self._fresh()))
        return name

    def _fresh(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.tensors)}"


def _level_patterns(spellings: Spellings) -> Iterator[dict[int, str]]:
    """A pattern for the place of each level, in groups that are small enough to join."""
    forms: dict[int, dict[str, str]] = defaultdict(dict)
    for text, place in spellings.exact.items():
        forms[place][text] = _pattern(text)
    for text, place in spellings.any_case.items():
        forms[place].setdefault(text.lower(), f"(?i:{_pattern(text)})")
    part: dict[int, str] = {}
    size = 0
    for place, patterns in forms.items():
        if size > _PATTERN_BYTES:
            yield part
            part, size = {}, 0
        part[place] = "|".join(patterns.values())
        size += len(part[place].encode())
    yield part


def _pattern(text: str) -> str:
    """A pattern for the text, in which a space may also be a no-break space."""
    escaped = re.sub(r"[^ 0-9A-Za-z\x80-\U0010ffff]", lambda match: f"\\x{ord(match[0]):02x}", text)
    return escaped.replace(" ", "[ \xa0]")
