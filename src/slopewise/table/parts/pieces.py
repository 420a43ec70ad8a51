"""Files cut into pieces that can be read one at a time, on any machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from slopewise.errors import InputError, NoRowsError
from slopewise.table.atomic import explained
from slopewise.table.base import Table
from slopewise.table.names import printable
from slopewise.table.parts.folders import hive_keys
from slopewise.table.sources import open_table
from slopewise.table.spelling.rules import Rules

if TYPE_CHECKING:
    from slopewise.table.text.layout import Layout

Result = TypeVar("Result")

_HEAD_BYTES = 2**22
_WINDOW_BYTES = 2**18
# Smaller files are parsed in less time than the compiler takes to load.
_LEAST_COMPILED_BYTES = 2**28


class Piece(Protocol):
    @property
    def name(self) -> str: ...

    def open(self, *, located: bool = False) -> Table:
        """`located` makes the table's line numbers those of the whole file, which takes counting."""


def on_table(piece: Piece, work: Callable[[Table], Result]) -> Result | None:
    """Work on a piece's table, unless it has no rows. Errors name the piece, and lines of its whole file."""
    try:
        try:
            return work(piece.open())
        except NoRowsError:
            return None
        except InputError:
            return work(piece.open(located=True))
    except InputError as error:
        raise InputError(f"{piece.name}: {error}") from None


@dataclass(frozen=True)
class File:
    """A whole file as one piece. It must stay as it was when it was first seen."""

    path: Path
    # The folder that was given, below which folders' names may hold columns.
    root: Path
    stamp: tuple[int, int]
    reading: Mapping[str, Any]
    expected: Sequence[str]

    @classmethod
    def of(cls, path: Path, root: Path, reading: Mapping[str, Any], expected: Sequence[str]) -> File:
        return cls(path, root, _stamp(path), reading, expected)

    @property
    def name(self) -> str:
        return printable(str(self.path.relative_to(self.root)))

    def check(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise InputError(f"{self.name} changed while it was being used; try again once it is complete.")

    def open(self, *, located: bool = False) -> Table:
        from slopewise.table.files.opening import read_table

        table = read_table(self.path, **self.reading, expected=self.expected)
        self.check()
        return self.keyed(table)

    def keyed(self, table: Table) -> Table:
        from slopewise.table.series import KeyedTable, SeriesTable

        keys = hive_keys(self.path.relative_to(self.root))
        return KeyedTable(table, keys) if keys and isinstance(table, SeriesTable) else table

    @cached_property
    def table_bytes(self) -> int:
        """About how large the table is in memory."""
        head = self.read(0, _WINDOW_BYTES)
        if (shape := self._parquet_shape(head)) is not None:
            return 8 * shape[0] * shape[1]
        if head.startswith(b"\x1f\x8b"):
            # The file ends with its unpacked length, which wraps around at 4 GB.
            length = int.from_bytes(self.read(max(self.stamp[0] - 4, 0), self.stamp[0]), "little")
            return max(2 * self.stamp[0], min(length, 1000 * self.stamp[0]))
        if head.startswith(b"PK\x03\x04"):
            return 4 * self.stamp[0]
        cells = sum(map(head.count, b",;\t|\n"))
        return int(self.stamp[0] * max(8 * cells / max(len(head), 1), 1))

    def split(self, piece_bytes: int) -> list[Piece]:
        """Pieces of about this size in memory. Only plain text and Parquet can be cut."""
        count = -(-self.table_bytes // piece_bytes)
        if count <= 1:
            return [self]
        head = self.read(0, _HEAD_BYTES)
        if (shape := self._parquet_shape(head)) is not None:
            step = -(-shape[0] // count)
            return [ParquetRows(self, start, step) for start in range(0, shape[0], step)]
        from slopewise.table.parts.cuts import row_start

        layout = self._layout(head[: head.rfind(b"\n") + 1])
        if layout is None:
            return [self]
        start, size = len(head) - len(head.split(b"\n", layout.line - 1)[-1]), self.stamp[0]
        with explained("read", self.path), self.path.open("rb") as file:
            cuts = {row_start(file, start + (size - start) * i // count, layout) for i in range(1, count)}
        # Notes and totals at the end stay with some rows, by which they can be told for what they are.
        bounds = [start, *sorted(cut for cut in cuts if start < cut < size - 2**12), size]
        return [TextRows(self, replace(layout, start=start), a, b) for a, b in pairwise(bounds)]

    def read(self, start: int, stop: int) -> bytes:
        with explained("read", self.path), self.path.open("rb") as file:
            file.seek(start)
            data = file.read(stop - start)
        self.check()
        return data

    def _layout(self, head: bytes) -> Layout | None:
        """None for anything but delimited text whose lines can be found in its bytes."""
        from slopewise.table.files.libsvm import is_libsvm
        from slopewise.table.text.decoding import json_opening, to_utf8
        from slopewise.table.text.layout import find_layout

        packed = head.startswith((b"\x1f\x8b", b"PK")) or b"\0" in head[:4096]
        is_json = json_opening(head) or head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"[")
        if not head or packed or is_json or is_libsvm(head) or "sheet" in self.reading:
            return None
        text, given = to_utf8(head, self.reading.get("encoding"))[0], self.reading.get
        if text.count(b"\n") != head.count(b"\n"):  # type: ignore[union-attr]
            return None
        return find_layout(text, self.rules(), given("separator"), given("header"), self.expected)

    def rules(self) -> Rules:
        return Rules.from_options(**self.reading)

    def _parquet_shape(self, head: bytes) -> tuple[int, int] | None:
        if not head.startswith(b"PAR1") or self.read(max(self.stamp[0] - 4, 0), self.stamp[0]) != b"PAR1":
            return None
        from slopewise.table.files.columnar import parquet_shape

        return parquet_shape(self.path)


@dataclass(frozen=True)
class ParquetRows:
    file: File
    start: int
    count: int

    @property
    def name(self) -> str:
        return f"{self.file.name}, counting from row {self.start + 1:,}"

    def open(self, *, located: bool = False) -> Table:
        from slopewise.table.files.columnar import read_columnar

        rows = slice(self.start, self.start + self.count)
        try:
            return self.file.keyed(read_columnar(self.file.path, self.file.rules(), rows=rows))
        finally:
            self.file.check()


@dataclass(frozen=True)
class TextRows:
    file: File
    layout: Layout
    start: int
    stop: int

    @property
    def name(self) -> str:
        return self.file.name

    def open(self, *, located: bool = False) -> Table:
        file = self.file
        if file.stamp[0] >= _LEAST_COMPILED_BYTES and not (located or file.expected):
            from slopewise.table.parts.plain import PlainTable, read_plain

            with explained("read", file.path), file.path.open("rb", buffering=0) as stream:
                columns = read_plain(stream, self.start, self.stop, self.layout)
            file.check()
            if columns is not None:
                return file.keyed(PlainTable(columns, self.layout, lambda: self._as_text(False)))
        return file.keyed(self._as_text(located))

    def _as_text(self, located: bool) -> Table:
        from slopewise.table.text.decoding import to_utf8
        from slopewise.table.text.delimited import TextTable

        file, above, is_last = self.file, 0, self.stop == self.file.stamp[0]
        if located:
            starts = range(0, self.start, _HEAD_BYTES)
            above = sum(file.read(at, min(at + _HEAD_BYTES, self.start)).count(b"\n") for at in starts)
        text, remarks = to_utf8(
            b"\n" * above + file.read(self.start, self.stop), file.reading.get("encoding")
        )
        layout = replace(self.layout, start=above, line=above + 1, remarks=(*remarks, *self.layout.remarks))
        table = TextTable(text, layout, None, file.expected)
        for row, is_end in (0, self.start == self.layout.start), (table.n_rows - 1, is_last):
            if is_end and table.may_be_totals(row):
                raise InputError(
                    f"The row on {table.place(row)} looks like totals, which cannot be checked in parts; "
                    "remove it, or raise --memory."
                )
        if table.totals.doubtful or (not is_last and (table.totals.skipped or table.has_footnotes)):
            raise InputError(
                f"There are totals or notes among the rows from line {above + 1} on, which cannot be checked "
                "in parts; remove them, or raise --memory."
            )
        return self._as_text(True) if table.totals.skipped and not located else table


@dataclass(frozen=True)
class Partition:
    """A partition of a Dask frame or array, with its rows of whatever was given beside it."""

    number: int
    data: Any
    reading: Mapping[str, Any]
    beside: Mapping[str, Any]

    @classmethod
    def of(cls, reading: Mapping[str, Any], number: int, data: Any, **beside: Any) -> Partition:
        # BLAS is several times slower on an array that arrived at an odd address.
        return cls(
            number, np.require(data, requirements="A") if type(data) is np.ndarray else data, reading, beside
        )

    @property
    def name(self) -> str:
        return f"partition {self.number}"

    def open(self, *, located: bool = False) -> Table:
        if not len(self.data):
            raise NoRowsError("The partition has no rows.")
        return open_table(self.data, self.reading)


def _stamp(path: Path) -> tuple[int, int]:
    with explained("read", path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
