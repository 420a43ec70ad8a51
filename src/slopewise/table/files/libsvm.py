"""LIBSVM (SVMlight) files: a label, then index:value for each value that is not zero."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.linalg import Array
from slopewise.table.arrays import ArrayTable, refuse_dates, table_of_columns
from slopewise.table.base import Table
from slopewise.table.names import quoted
from slopewise.table.spelling.rules import DEFAULT_RULES, PLAIN, Rules
from slopewise.table.text.decoding import Data

# Every index up to the largest gets a name and a coefficient, so one stray index could fill memory.
MAX_INDEX = 5_000_000
_CHUNK_BYTES = 2**22
_NUMBER = rb"(?:%b|[-+]?(?i:nan|inf(?:inity)?))" % PLAIN.encode()
# Several labels are recognised only to be refused by name.
_LABEL = rb"(?:%b|\d+(?:,\d+)++)" % _NUMBER
_OPENING = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[ \t]*(?:%b[ \t]*)?(?:#[^\n]*)?\r?\n)*+[ \t]*%b(?:[ \t]+qid:\d+)?"
    rb"(?:[ \t]+\d+:%b)++[ \t]*(?:[#\r\n]|\Z)" % (_NUMBER, _LABEL, _NUMBER)
)
_ONE_LABEL = "one number as its label; for a multi-label file, fit a 0/1 model of each label"


class LibsvmTable(ArrayTable):
    """The column with index 7 is called x7."""

    def __init__(self, values: Any, labels: Array, lines: Array, first_index: int) -> None:
        super().__init__(values)
        self.labels, self._lines = labels, lines
        if first_index == 0:
            self.names = ["x0", *self.names[:-1]]

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def echo(self) -> Table:
        return table_of_columns({"label": self.labels})


def is_libsvm(data: Data) -> bool:
    return _OPENING.match(data) is not None


def read_libsvm(data: Data, expected: Sequence[str] = (), rules: Rules = DEFAULT_RULES) -> LibsvmTable:
    """With the columns that a model `expected`, the table has just those, whatever its largest index."""
    from scipy.sparse import csr_array

    refuse_dates(rules)
    parts: list[Any] = [_parse(text, first_line) for text, first_line in _chunks(data)]
    labels, lines, counts, indices, values = (np.concatenate(part) for part in zip(*parts, strict=True))
    del parts
    labels, values = rules.without_markers(labels), rules.without_markers(values)
    first_index, notes = min(int(indices.min()), 1), ["LIBSVM format"]
    if expected:
        wanted = 0 if expected[0] == "x0" else 1
        if list(expected) != [f"x{index + wanted}" for index in range(len(expected))]:
            raise InputError("A LIBSVM file has numbered columns, but this model was fitted on named ones.")
        if first_index < wanted:
            raise InputError("The file has an index 0, but the model's columns are numbered from 1.")
        first_index = wanted
    indices -= first_index
    pointers = np.append(0, np.cumsum(counts)).astype(np.int32 if len(indices) < 2**31 else np.int64)
    width = max(int(indices.max()) + 1, len(expected))
    matrix: Any = csr_array((values, indices, pointers), shape=(len(labels), width))
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        repeats = np.setdiff1d(np.flatnonzero(np.diff(matrix.indices) == 0) + 1, pointers)
        line = lines[np.searchsorted(pointers, repeats[0], "right") - 1]
        raise InputError(f"Line {line:,} has the index {matrix.indices[repeats[0]] + first_index} twice.")
    if expected and width > len(expected):
        beyond = counted(int(np.sum(indices >= len(expected))), "value")
        notes.append(f"ignored {beyond} past the model's last column, {expected[-1]}")
        matrix = matrix[:, : len(expected)]
    table = LibsvmTable(matrix, labels, lines, first_index)
    table.note = "; ".join(notes)
    return table


def _chunks(data: Data) -> Iterator[tuple[str, int]]:
    """Whole lines a few megabytes at a time, with the number of the first."""
    start, line = 0, 1
    while start < len(data):
        stop = data.find(b"\n", start + _CHUNK_BYTES) + 1 or len(data)
        text = data[start:stop].decode("utf-8-sig", "replace")
        yield text, line
        start, line = stop, line + text.count("\n")


def _parse(text: str, first_line: int) -> tuple[Array, ...]:
    """Each row's label, line and number of values; then all the indices and all the values."""
    lines = pl.Series(text.split("\n")).str.replace(r"[ \t]qid:\d+", "").str.replace("#.*", "")
    words = lines.str.replace_all("\t", " ", literal=True).str.strip_chars().str.split(" ")
    cells = pl.DataFrame({"word": words}).with_row_index("line", first_line).explode("word")
    cells = cells.filter(pl.col("word") != "")
    word, line = cells["word"], cells["line"].to_numpy()
    opens = np.diff(line, prepend=0) != 0
    pairs = word.filter(~opens).str.splitn(":", 2).struct.unnest()
    firsts = word.filter(opens)
    labels = firsts.cast(pl.Float64, strict=False).to_numpy()
    # A label of nan is a missing target.
    unknown = firsts.str.contains("^(?i)[-+]?nan$").to_numpy()
    indices = pairs.to_series(0).cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    numbers = pairs.to_series(1).cast(pl.Float64, strict=False)
    values = numbers.to_numpy()
    for part, bad, wanted in (
        (opens, firsts.str.contains(r"^\d+(,\d+)+$").to_numpy(), _ONE_LABEL),
        (opens, ~np.isfinite(labels) & ~unknown, "one finite number as its label"),
        (~opens, (indices < 0) | numbers.is_null().to_numpy(), "index:value, as in 7:0.5"),
        (~opens, ~np.isfinite(values), "a finite value; fill it in, or leave the pair out to mean 0"),
        (~opens, indices > MAX_INDEX, f"an index up to {MAX_INDEX:,}; renumber the columns"),
    ):
        if bad.any():
            at = int(np.flatnonzero(part)[bad.argmax()])
            raise InputError(f"Line {line[at]:,} has {quoted(word[at])} where a LIBSVM file needs {wanted}.")
    counts = np.diff(np.flatnonzero(opens), append=len(opens)) - 1
    return labels, line[opens], counts, indices.astype(np.int32), values
