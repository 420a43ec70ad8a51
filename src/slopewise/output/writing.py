"""Writing a table's own columns with new ones beside them."""

from __future__ import annotations

import io
import sys
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.arrays import plain_value
from slopewise.table.atomic import check_writable, is_stream, replacing
from slopewise.table.base import Column, Table
from slopewise.table.forks import require_polars
from slopewise.table.names import beside_outputs, check_same_columns, printable, quoted, unique_names
from slopewise.table.series import SeriesTable, as_text, in_days, series_of
from slopewise.table.spelling.rules import INFINITY, MISSING, NUMBER, PADDING, PLAIN

_EXTENSIONS = (".csv", ".tsv", ".parquet", ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767
# Excel's calendar is right from here on.
_SHEET_DAYS = date(1900, 3, 1), date.max
_BATCH_ROWS, _BLOCK_BYTES = 100_000, 2**24
# Cells that may be formulas. Most columns hold only numbers, which this lets through.
_SUSPECT = r"^\s*(?:[=@]|[-+].*[^-+0-9.eE]|[-+].*[0-9.][-+])"
# Control characters but tabs and line ends, and the overrides of text direction.
_ESCAPES = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r[^\n]"


class Output(NamedTuple):
    frame: pl.DataFrame
    # How many of its columns, from the left, are cells of a text file or worksheet, and so may be numbers.
    n_text: int
    # Whether 1.250 among them is a little over one.
    point_is_decimal: bool


def check_output_path(out: Path | None) -> None:
    """Refuse a path that `write_frames` could not write, before any work is done."""
    if out is None:
        return
    check_writable(out)
    if out.suffix.lower() not in _EXTENSIONS and not is_stream(out):
        raise InputError(
            f"Cannot tell the format of {quoted(out.name)}; end it in one of {', '.join(_EXTENSIONS)}."
        )


def has_types(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() in (".parquet", ".xlsx")


def output_frame(
    table: Table,
    keep: Sequence[str],
    added: Mapping[str, NDArray[Any] | list[Any]],
    numbers: Iterable[Column] = (),
) -> Output:
    """The `keep` columns as they were read, then `added`. `numbers` tells what a model took some to mean."""
    assert isinstance(table, SeriesTable)
    own = dict(zip(keep, table.written(keep), strict=True))
    respelled = {
        column.name: with_points
        for column in (numbers if table.is_text and (table.rules.decimal or table.rules.shown) != "." else ())
        if column.name in own and (with_points := _with_points(own[column.name], column.values)) is not None
    }
    # One column of decimal commas casts doubt on the points of the others.
    point = table.rules.point_is_decimal and not respelled
    names = [*beside_outputs(keep, list(added)), *added]
    columns = [*(respelled.get(name, own[name]) for name in keep), *map(_series, added.values())]
    # A column of notes is text even in a part that has none.
    columns = [
        c.cast(pl.String) if c.dtype == pl.Null and n == "note" else c
        for n, c in zip(names, columns, strict=True)
    ]
    return Output(_named(names, columns), len(keep) if table.is_text else 0, point)


def _with_points(text: pl.Series, values: NDArray[Any]) -> pl.Series | None:
    """Cells without the marks that only a decimal comma explains, or None if they have none."""
    cells, meant = text.str.strip_chars(PADDING), pl.Series(values, nan_to_null=True)
    bare = cells.str.replace_many({".": "", ",": "."})
    is_comma = bare.cast(pl.Float64, strict=False) == meant
    is_comma &= cells.cast(pl.Float64, strict=False).ne_missing(meant)
    text = bare.zip_with(is_comma.fill_null(False), cells)
    # Amounts such as 2,5 € would be left with the other mark.
    is_whole = text.cast(pl.Float64, strict=False).eq_missing(meant).filter(meant.is_not_null()).all()
    return _typed(text, True) if is_comma.any() and is_whole else None


def write_frames(outputs: Iterable[Output], out: Path | None) -> None:
    """Write the parts of one table as they come: to `out` by its extension, or as CSV to stdout."""
    check_output_path(out)
    outputs = _lined_up(outputs)
    if out is None:
        _print(_text(outputs, ",", visible=True))
        return
    extension = out.suffix.lower()
    with replacing(out) as file:
        if extension == ".xlsx":
            _write_sheet(_gathered(outputs), file)
        elif extension == ".parquet":
            _write_parquet(outputs, file)
        else:
            batches = _text(outputs, "\t" if extension == ".tsv" else ",", visible=is_stream(out))
            file.writelines(batches) if is_stream(out) else _write_marked(batches, file)


def _write_marked(batches: Iterator[bytes], file: BinaryIO) -> None:
    """Start with a byte-order mark unless all is ASCII, or Excel would take UTF-8 for the local code page."""
    for batch in batches:
        if not batch.isascii():
            for start in reversed(range(0, file.tell(), _BLOCK_BYTES)):
                file.seek(start)
                block = file.read(_BLOCK_BYTES)
                file.seek(start + len(BOM_UTF8))
                file.write(block)
            file.seek(0)
            file.write(BOM_UTF8)
            file.seek(0, io.SEEK_END)
            file.writelines(chain([batch], batches))
            return
        file.write(batch)


def _by_place(frame: pl.DataFrame) -> list[pl.Series]:
    """The columns under plain names, since a Series' methods take a name such as ^a$ for a pattern."""
    return [column.alias(str(place)) for place, column in enumerate(frame)]


def _named(names: Sequence[str], columns: Iterable[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _lined_up(outputs: Iterable[Output]) -> Iterator[Output]:
    names = None
    for output in outputs:
        frame = output.frame
        names = names or frame.columns
        check_same_columns("The first part", names, "a later one", frame.columns)
        yield output._replace(frame=frame.select(map(frame.get_column, names)))


def _text(outputs: Iterable[Output], separator: str, *, visible: bool) -> Iterator[bytes]:
    for place, output in enumerate(outputs):
        yield from csv_batches(output.frame, separator, visible=visible, header=place == 0)


def _gathered(outputs: Iterable[Output]) -> pl.DataFrame:
    """One frame, with numbers as numbers. It stops once it is too long for a worksheet."""
    parts: list[Output] = []
    for output in outputs:
        parts.append(output)
        if sum(len(part.frame) for part in parts) >= _SHEET_ROWS:
            break
    frames, n_texts, points = zip(*parts, strict=True)
    clashes = _clashes(map(_fitting_types, frames))
    frame = pl.concat([_with_text(frame, clashes) for frame in frames], how="vertical_relaxed")
    n_text, point = min(n_texts), all(points)
    return _named(
        frame.columns, (_typed(c, point) if at < n_text else c for at, c in enumerate(_by_place(frame)))
    )


def _fitting_types(frame: pl.DataFrame) -> dict[int, set[object]]:
    """By place, the types in which each column could join those of other parts unchanged."""
    types: dict[int, set[object]] = {}
    for at, column in enumerate(_by_place(frame)):
        if column.dtype.is_integer():
            types[at] = {int} if (column.cast(pl.Float64).abs() >= 2**53).any() else {int, float}
        elif column.dtype != pl.Null:
            types[at] = {float if column.dtype.is_float() else str(column.dtype)}
    return types


def _clashes(parts: Iterable[dict[int, set[object]]]) -> set[int]:
    """The places of columns that no one type holds in all parts."""
    shared: dict[int, set[object]] = {}
    for part in parts:
        shared |= {at: types & shared.get(at, types) for at, types in part.items()}
    return {at for at, types in shared.items() if not types}


def _with_text(frame: pl.DataFrame, places: set[int]) -> pl.DataFrame:
    return _named(frame.columns, (as_text(c) if at in places else c for at, c in enumerate(_by_place(frame))))


def _write_parquet(outputs: Iterator[Output], file: BinaryIO) -> None:
    """Of a table in several parts, text stays text: a later part could hold a word among the numbers."""
    first = next(outputs)
    if (second := next(outputs, None)) is None:
        file.write(_as_parquet(_gathered([first]), "zstd"))
        return
    with tempfile.TemporaryDirectory(prefix="slopewise-") as folder:
        types = {}
        for place, output in enumerate(chain([first, second], outputs)):
            (path := Path(folder, str(place))).write_bytes(_as_parquet(output.frame))
            types[path] = _fitting_types(output.frame)
        if clashes := _clashes(types.values()):
            for path in types:
                path.write_bytes(_as_parquet(_with_text(pl.read_parquet(path.read_bytes()), clashes)))
        scans = [pl.scan_parquet(path, glob=False) for path in types]
        try:
            pl.concat(scans, how="vertical_relaxed").sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error).splitlines()[0]) from None


def _as_parquet(frame: pl.DataFrame, compression: Literal["lz4", "zstd"] = "lz4") -> memoryview:
    """In memory, as polars would report a full disk as a damaged file."""
    frame.write_parquet(buffer := io.BytesIO(), compression=compression)
    return buffer.getbuffer()


def _series(values: NDArray[Any] | list[Any]) -> pl.Series:
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(values, nan_to_null=True)
    if isinstance(values, np.ndarray) and np.equal(values, None).all():  # type: ignore[call-overload]
        return pl.Series(dtype=pl.Null).extend_constant(None, len(values))
    items = [plain_value(x) for x in values]
    return series_of(items) if any(x is not None for x in items) else pl.Series(items, dtype=pl.Null)


def _typed(column: pl.Series, point_is_decimal: bool) -> pl.Series:
    """Text as numbers, for formats that have them, where no leading zero or digit would be lost."""
    if column.dtype != pl.String:
        return column
    cells = column.str.strip_chars(PADDING).replace(list(MISSING), None)
    if cells.null_count() == len(cells) or not cells.str.contains(f"^{PLAIN}$").all():
        return column
    # 12E3, with neither a point nor a sign to its exponent, is more often a code.
    if cells.str.contains(r"^(?:\+|-?0[0-9]|-?[0-9]{16}|[0-9]+[eE][0-9])").any():
        return column
    if not cells.str.contains("[.eE]").any():
        return cells.cast(pl.Int64)
    numbers = cells.cast(pl.Float64)
    doubtful = cells.filter(
        cells.str.contains(".{17}|[eE][-+]?[0-9]{3}") & (numbers.cast(pl.String) != cells)
    )
    return numbers if point_is_decimal and all(map(_survives_as_float, doubtful)) else column


def _survives_as_float(cell: str) -> bool:
    """Whether the nearest float, spelled to as many digits, is the same number."""
    digits = cell.lower().partition("e")[0].replace(".", "").strip("-0")
    spelled = f"{float(cell):.{max(len(digits) - 1, 0)}e}"
    return spelled.partition("e")[0].replace(".", "").strip("-0") == digits


def _inert(text: pl.Series, visible: bool) -> pl.Series:
    """Put an apostrophe before what a spreadsheet would run, and if `visible`, spell out terminal escapes."""
    require_polars()
    suspects = text.filter(text.str.contains(_SUSPECT)).unique()
    if len(suspects):
        bare = suspects.str.strip_chars(PADDING)
        # "-5%" is a number, but to a spreadsheet "-R$5" and "-USD5" refer to cells.
        numeric = bare.str.contains(INFINITY) | bare.str.contains("|".join(NUMBER.values()))
        formulas = suspects.filter(~numeric | bare.str.contains(r"^[-+][A-Z]+\$?[0-9]"))
        text = text.replace(formulas, "'" + formulas)
    if visible and len(escaped := text.filter(text.str.contains(_ESCAPES)).unique()):
        text = text.replace(escaped, [printable(cell) for cell in escaped])
    return text


def csv_batches(
    frame: pl.DataFrame, separator: str, *, visible: bool, header: bool = True
) -> Iterator[bytes]:
    names = unique_names(_inert(pl.Series(frame.columns), visible).to_list())
    cells = pl.DataFrame([c if c.dtype.is_numeric() else as_text(c) for c in _by_place(frame)])
    # One query searches all columns at once, on polars' threads.
    pattern = f"{_SUSPECT}|{_ESCAPES}" if visible else _SUSPECT
    found = cells.select(pl.col(pl.String).str.contains(pattern).any())
    frame = _named(names, cells.with_columns(_inert(cells[c.name], visible) for c in found if c.item()))
    for start in range(0, max(frame.height, 1), _BATCH_ROWS):
        frame.slice(start, _BATCH_ROWS).write_csv(
            batch := io.BytesIO(),
            include_header=header and start == 0,
            separator=separator,
            # A lone empty cell would be a blank line, which readers skip.
            null_value='""' if frame.width == 1 else "",
        )
        yield batch.getvalue()


def _print(batches: Iterable[bytes]) -> None:
    # UTF-8 bytes whatever the locale, except to streams such as a notebook's, which take only text.
    sys.stdout.flush()
    for batch in batches:
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(batch)
        else:
            sys.stdout.write(batch.decode())
    sys.stdout.flush()


def _write_sheet(frame: pl.DataFrame, file: BinaryIO) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    names, frame = frame.columns, pl.DataFrame([_for_sheet(column) for column in _by_place(frame)])
    too_long = any((c.str.len_chars() > _SHEET_CELL).any() for c in frame if c.dtype == pl.String)
    if frame.height >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS or too_long:
        raise InputError(
            "The table has more rows, columns or text than a worksheet holds; write .csv or .parquet."
        )
    options = {"constant_memory": True, "nan_inf_to_errors": True, "default_date_format": "yyyy-mm-dd"}
    try:
        with Workbook(file, options) as book:
            sheet = book.add_worksheet()
            # Left to itself, xlsxwriter makes formulas and links of some strings.
            sheet.add_write_handler(str, type(sheet).write_string)
            with_time = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
            sheet.add_write_handler(datetime, lambda own, *cell: own.write_datetime(*cell[:3], with_time))
            sheet.write_row(0, 0, names)
            for number, row in enumerate(frame.iter_rows(), 1):
                sheet.write_row(number, 0, row)
    except FileCreateError as error:
        raise error.args[0] from error


def _for_sheet(column: pl.Series) -> pl.Series:
    """As text, unless a worksheet's numbers of 15 digits or its dates hold it."""
    column = in_days(column) if column.dtype == pl.Duration else column
    if column.dtype.is_integer() or column.dtype.is_decimal():
        digits = (
            column.cast(pl.String).str.replace(r"(\.[0-9]*?)0+$", "$1").str.replace_all(r"^[-0.]+|\.", "")
        )
        fits = (digits.str.len_bytes() <= 15).all()
    elif column.dtype == pl.Date:
        fits = column.is_between(*_SHEET_DAYS).all()
    elif isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone is None:
        fits = column.dt.date().is_between(*_SHEET_DAYS).all() and not column.dt.nanosecond().max()
    else:
        fits = column.dtype.is_float() or column.dtype == pl.Boolean
    return column if fits else as_text(column)
