"""Files, folders and globs cut into pieces that can be read one at a time, on any machine."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, TypeVar

from slopewise.errors import InputError, NoRowsError
from slopewise.table.base import Table
from slopewise.table.names import printable
from slopewise.table.sources import open_table

if TYPE_CHECKING:
    from slopewise.table.layout import Layout
    from slopewise.table.spelling import Rules

Result = TypeVar("Result")

_HEAD_BYTES = 2**22
_WINDOW_BYTES = 2**18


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


def list_files(source: str | os.PathLike[str]) -> list[Path] | None:
    """The files that a path names, or None for standard input and for what `read_table` will refuse."""
    name = os.path.expanduser(source)  # noqa: PTH111 (Path's version fails on Excel's ~$book.xlsx)
    path = Path(name)
    if name == "-" or path.is_file():
        return None if name == "-" else [path.absolute()]
    if path.is_dir():
        # Spark and its kin leave markers such as _SUCCESS and .crc files beside their output.
        found = [p for p in path.rglob("*") if not any(n[0] in "._" for n in p.relative_to(path).parts)]
    elif glob.has_magic(name) and not path.exists():
        found = [Path(match) for match in glob.glob(name, recursive=True)]  # noqa: PTH207
    else:
        return None
    if files := sorted(file.absolute() for file in found if file.is_file()):
        return files
    raise InputError(printable(f"There are no files in {name}."))


@dataclass(frozen=True)
class File:
    """A whole file as one piece. It must stay as it was when it was first seen."""

    path: Path
    stamp: tuple[int, int]
    reading: Mapping[str, Any]
    expected: Sequence[str]

    @classmethod
    def of(cls, path: Path, reading: Mapping[str, Any], expected: Sequence[str]) -> File:
        return cls(path, _stamp(path), reading, expected)

    @property
    def name(self) -> str:
        return printable(self.path.name)

    def check(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise InputError(f"{self.name} changed while it was being used; try again once it is complete.")

    def open(self, *, located: bool = False) -> Table:
        from slopewise.table.files import read_table

        table = read_table(self.path, **self.reading, expected=self.expected)
        self.check()
        return table

    def table_bytes(self) -> int:
        """About how large the table is in memory."""
        head = self.read(0, _WINDOW_BYTES)
        if (shape := self._parquet_shape(head)) is not None:
            return 8 * shape[0] * shape[1]
        if head.startswith((b"\x1f\x8b", b"PK")):
            return 4 * self.stamp[0]
        cells = sum(map(head.count, b",;\t|\n"))
        return int(self.stamp[0] * max(8 * cells / max(len(head), 1), 1))

    def split(self, piece_bytes: int) -> list[Piece]:
        """Pieces of about this size in memory. Only plain text and Parquet can be cut."""
        count = -(-self.table_bytes() // piece_bytes)
        if count <= 1:
            return [self]
        head = self.read(0, _HEAD_BYTES)
        if (shape := self._parquet_shape(head)) is not None:
            step = -(-shape[0] // count)
            return [ParquetRows(self, start, step) for start in range(0, shape[0], step)]
        layout = self._layout(head[: head.rfind(b"\n") + 1])
        if layout is None:
            return [self]
        start, size = len(head) - len(head.split(b"\n", layout.line - 1)[-1]), self.stamp[0]
        with self.path.open("rb") as file:
            cuts = {_row_start(file, start + (size - start) * i // count, layout) for i in range(1, count)}
        # Notes and totals at the end stay with some rows, by which they can be told for what they are.
        bounds = [start, *sorted(cut for cut in cuts if start < cut < size - 2**12), size]
        return [TextRows(self, layout, a, b) for a, b in pairwise(bounds)]

    def read(self, start: int, stop: int) -> bytes:
        with _readable(self.path), self.path.open("rb") as file:
            file.seek(start)
            data = file.read(stop - start)
        self.check()
        return data

    def _layout(self, head: bytes) -> Layout | None:
        """None for anything but delimited text whose lines can be found in its bytes."""
        from slopewise.table.layout import find_layout
        from slopewise.table.libsvm import is_libsvm
        from slopewise.table.text import to_utf8

        packed = head.startswith((b"\x1f\x8b", b"PK")) or b"\0" in head[:4096]
        is_json = head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"["))
        if not head or packed or is_json or is_libsvm(head) or "sheet" in self.reading:
            return None
        text, given = to_utf8(head, self.reading.get("encoding"))[0], self.reading.get
        if text.count(b"\n") != head.count(b"\n"):  # type: ignore[union-attr]
            return None
        return find_layout(text, self.rules(), given("separator"), given("header"), self.expected)

    def rules(self) -> Rules:
        from slopewise.table.spelling import Rules

        given = self.reading.get
        return Rules.from_options(given("na", ()), given("decimal"), given("dates"))

    def _parquet_shape(self, head: bytes) -> tuple[int, int] | None:
        if not head.startswith(b"PAR1") or self.read(max(self.stamp[0] - 4, 0), self.stamp[0]) != b"PAR1":
            return None
        import polars as pl

        try:
            frame = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
            return frame.select(pl.len()).collect().item(), len(frame.collect_schema())
        except pl.exceptions.PolarsError:
            return None  # Reading it will say what is wrong.


@dataclass(frozen=True)
class ParquetRows:
    file: File
    start: int
    count: int

    @property
    def name(self) -> str:
        return f"{self.file.name}, counting from row {self.start + 1:,}"

    def open(self, *, located: bool = False) -> Table:
        import polars as pl

        from slopewise.table.frames import from_polars

        try:
            scan = pl.scan_parquet(self.file.path, glob=False, hive_partitioning=False)
            return from_polars(scan.slice(self.start, self.count).collect(), self.file.rules())
        except (pl.exceptions.PolarsError, OSError):
            raise InputError("The Parquet file is damaged or cut short.") from None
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
        from slopewise.table.delimited import TextTable
        from slopewise.table.text import to_utf8

        file, above, is_last = self.file, 0, self.stop == self.file.stamp[0]
        if located:
            starts = range(0, self.start, _HEAD_BYTES)
            above = sum(file.read(at, min(at + _HEAD_BYTES, self.start)).count(b"\n") for at in starts)
        text, remarks = to_utf8(
            b"\n" * above + file.read(self.start, self.stop), file.reading.get("encoding")
        )
        layout = replace(self.layout, start=above, line=above + 1, remarks=(*remarks, *self.layout.remarks))
        table = TextTable(text, layout, None, file.expected)
        note = table.note or ""
        if "kept totals" in note or (not is_last and ("totals" in note or "notes below" in note)):
            raise InputError(
                f"There are totals or notes among the rows from line {above + 1} on, which cannot be checked "
                "in parts; remove them, or raise --memory."
            )
        return self.open(located=True) if not located and "totals" in note else table


@dataclass(frozen=True)
class Partition:
    """A partition of a Dask frame or array, with its rows of whatever was given beside it."""

    number: int
    data: Any
    reading: Mapping[str, Any]
    beside: Mapping[str, Any]

    @classmethod
    def of(cls, reading: Mapping[str, Any], number: int, data: Any, **beside: Any) -> Partition:
        return cls(number, data, reading, beside)

    @property
    def name(self) -> str:
        return f"partition {self.number}"

    def open(self, *, located: bool = False) -> Table:
        if not len(self.data):
            raise NoRowsError("The partition has no rows.")
        return open_table(self.data, self.reading)


def _row_start(file: BinaryIO, near: int, layout: Layout) -> int:
    """The next line that reads as the start of whole rows.

    A line inside a quoted cell could pass for one, but the piece before it would then end in an open
    quote, which is an error and not a misread.
    """
    from slopewise.table.records import records

    file.seek(near)
    file.readline()
    # Empty rows at the end of a piece would be taken for the end of the table.
    while (line := file.readline()) and not line.strip(b'\r\n\t ,;|"'):
        pass
    start = file.tell()
    window = file.read(_WINDOW_BYTES) + file.readline()
    text, at = window.decode("latin-1").encode("ascii", "replace"), 0
    while b'"' in text and at < len(text):
        try:
            if all(
                len(row.cells) in (0, layout.width) for row in islice(records(text, layout.separator, at), 8)
            ):
                return start + at
        except InputError:
            pass
        at = text.find(b"\n", at) + 1 or len(text)
    return start


def _stamp(path: Path) -> tuple[int, int]:
    with _readable(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(printable(f"Cannot read {path}: {(error.strerror or '').lower()}.")) from None
