"""Opening a file of any supported format. Its first bytes tell the format; its extension is not trusted."""

from __future__ import annotations

import io
import mmap
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slopewise.errors import InputError, NoRowsError
from slopewise.table.atomic import expanded
from slopewise.table.base import Table
from slopewise.table.files import libsvm
from slopewise.table.files.columnar import is_columnar, read_columnar
from slopewise.table.forks import require_polars
from slopewise.table.limits import MAX_UNPACKED_BYTES
from slopewise.table.names import printable
from slopewise.table.series import SeriesTable
from slopewise.table.spelling.rules import Rules
from slopewise.table.text.decoding import Data, json_opening, to_utf8
from slopewise.table.text.delimited import TextTable
from slopewise.table.text.layout import find_layout

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Below this size a file is read whole, so the table does not depend on the file staying as it is.
_MAP_FROM_BYTES = 2**24


def read_table(
    source: str | os.PathLike[str],
    *,
    na: Sequence[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    first_year: int | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    expected: Sequence[str] = (),
) -> Table:
    """Read a file, or standard input for "-". `expected` names the columns that a model wants."""
    rules = Rules.from_options(na, decimal, dates, first_year)
    require_polars()
    data, path = _load(source)
    if data[:2] == b"\x1f\x8b":
        data, path = _unpack(data), None
    magic = data[:8]
    table: Table
    if magic.startswith(_WORKBOOK):
        from slopewise.table.files.excel import read_sheet

        table = read_sheet(data[:], sheet, rules, header, expected)
    elif sheet is not None:
        raise InputError("--sheet is for Excel workbooks, and this file is not one.")
    elif is_columnar(magic, data[-4:]):
        table = read_columnar(path or data[:], rules, magic)
    elif separator is None and header is None and libsvm.is_libsvm(data):
        table = libsvm.read_libsvm(data, expected, rules)
    else:
        table = _read_text(data, path, rules, encoding, separator, header, expected)
    if not table.n_rows or not table.names:
        raise NoRowsError("The file has no rows.")
    return table


def _load(source: str | os.PathLike[str]) -> tuple[Data, Path | None]:
    """A file's bytes, and its path if it is large enough that they are mapped instead of read."""
    name = os.fspath(source)
    try:
        if name == "-":
            return sys.stdin.buffer.read(), None
        path = expanded(name)
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size < _MAP_FROM_BYTES:
                return file.read(), None
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path.resolve()
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).lower()
        if isinstance(error, IsADirectoryError) or ("*" in name and "://" not in name):
            reason = "only fit, predict and evaluate take a folder or glob, so give one file for this"
        elif "://" in name:
            reason = "only local files are read, so download it first"
        raise InputError(printable(f"Cannot read {name}: {reason}.")) from error


def _unpack(data: Data) -> bytes:
    import gzip
    import zlib

    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while unpacked.write(file.read(2**24)):
                if unpacked.tell() > MAX_UNPACKED_BYTES:
                    raise InputError(
                        f"The file unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GB; unpack it first."
                    )
    except (OSError, EOFError, zlib.error) as error:
        raise InputError("The gzip file is damaged or cut short; copy or download it again.") from error
    return unpacked.getvalue()


def _read_text(
    data: Data,
    path: Path | None,
    rules: Rules,
    encoding: str | None,
    separator: str | None,
    header: bool | None,
    expected: Sequence[str],
) -> SeriesTable:
    text, remarks = to_utf8(data, encoding)
    if bracket := json_opening(text):
        from slopewise.table.files.json_rows import JsonTable

        table = JsonTable(text, rules, expected, is_array=bracket == b"[")
        table.remark(*remarks)
        return table
    opening = text[:1000].removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"(?i)\[\s*[{\[]|<(!doctype|html|\?xml|table)|%PDF", opening):
        raise InputError("The file is a web page, a document or JSON without column names; save it as CSV.")
    layout = find_layout(text, rules, separator, header, expected)
    layout = replace(layout, remarks=(*remarks, *layout.remarks))
    return TextTable(text, layout, path if text is data else None, expected)
