"""A worksheet as CSV text, so that titles, totals and cells follow the same rules as in any other file."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import fastexcel
import polars as pl

from slopewise.errors import InputError
from slopewise.table.files.markup import Markup
from slopewise.table.names import check_width, folded, listed, quoted
from slopewise.table.series import in_days
from slopewise.table.spelling.rules import Rules, decimal_shown
from slopewise.table.text.delimited import TextTable
from slopewise.table.text.layout import find_layout

_HEAD_ROWS = 100


def read_sheet(
    data: bytes, sheet: str | int | None, rules: Rules, header: bool | None, expected: Sequence[str]
) -> TextTable:
    """The chosen sheet, or the first visible one with a table."""
    try:
        book = fastexcel.read_excel(data)
        names = book.sheet_names
        name = _first_table(book) if sheet is None else _named(names, sheet)
        columns = _cells(book, name, mark := rules.decimal, data)
        if mark is None and _has_points_between_thousands(book, name, list(columns.values())):
            columns = _cells(book, name, mark := ",", data)
    except fastexcel.FastExcelError as error:
        raise InputError(
            "The file is not a workbook that can be read; if it is a zip archive, unpack it, "
            "and if it has a password, save it without one."
        ) from error
    if not columns:
        raise InputError(f"Sheet {quoted(name)} is empty.")
    chosen = f"sheet {quoted(name)} of {len(names)} (--sheet picks another)" if len(names) > 1 else None
    markup = Markup.of(data, name)
    columns = markup.with_marks(columns)
    filled = markup.filled_downwards(columns)
    remarks = filter(None, [chosen, "merged cells filled downwards" if filled else None])
    text = pl.DataFrame(list((columns | filled).values())).write_csv(include_header=False).encode()
    layout = find_layout(text, replace(rules, shown=mark or "."), ",", header, expected, sheet=True)
    summing = tuple(row + 1 for row in markup.summing)
    layout = replace(layout, remarks=(*remarks, *layout.remarks), summing=summing)
    table = TextTable(text, layout, None, expected)
    table.chosen = chosen if sheet is None else None
    return table


def _has_points_between_thousands(book: fastexcel.ExcelReader, name: str, columns: list[pl.Series]) -> bool:
    """Whether the first rows have text such as 3.750 beside text with decimal commas."""
    heads = [column[:_HEAD_ROWS] for column in columns]
    if decimal_shown(cell for head in heads for cell in head if cell and "," in cell) != ",":
        return False
    natives = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=_HEAD_ROWS, dtypes="boolean")
    pairs = zip(heads, natives.to_polars(), strict=True)
    text = pl.concat([head.filter(native.is_null()) for head, native in pairs]).drop_nulls()
    return decimal_shown(text) == "," and text.str.contains(r"^-?[0-9]{1,3}\.[0-9]{3}$").any()


def _first_table(book: fastexcel.ExcelReader) -> str:
    """Cover sheets and notes are one column wide."""
    filled = []
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.visible == "visible" and sheet.height:
            if sheet.width > 1 and sheet.height > 1:
                return name
            filled.append(name)
    return (filled or book.sheet_names)[0]


def _named(names: list[str], sheet: str | int) -> str:
    if isinstance(sheet, str):
        if sheet in names:
            return sheet
        for name in names:
            if folded(name) == folded(sheet):
                return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise InputError(
        f"There is no sheet {quoted(str(sheet))}; give --sheet one of {listed(names)}, or a number from 1."
    )


def _cells(book: fastexcel.ExcelReader, name: str, decimal: str | None, data: bytes) -> dict[int, pl.Series]:
    """The columns as text, by their place in the sheet."""

    def load(dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
        return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    # As text, fastexcel rounds numbers to nine decimals; as floats, it loses the words.
    sheet = load("string")
    texts, places = sheet.to_polars(), [column.absolute_index for column in sheet.selected_columns]
    del sheet
    floats = load("float").to_polars()
    check_width(texts.width)
    # Only cells that are not text can be read as booleans.
    natives = load("boolean").to_polars() if decimal == "," else None
    # Times and durations come as dates near the start of Excel's calendar.
    early = {text.name: text.str.contains("^(?:1[0-8][0-9]|190)[0-9]-..-.. ") for text in texts}
    spans = load("duration").to_polars() if any(found.any() for found in early.values()) else None
    is_by_openpyxl = spans is not None and _is_by_openpyxl(data)
    columns = []
    for text, value in zip(texts, floats, strict=True):
        rounded = (text.cast(pl.Float64, strict=False) != value).fill_null(False)
        cells = value.cast(pl.String).zip_with(rounded, text)
        if spans is not None and is_by_openpyxl:
            cells = _counted_as_openpyxl(cells, spans[text.name])
        cells = cells.str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$", "$1")
        if natives is not None:
            cells = cells.str.replace(".", ",", literal=True).zip_with(
                natives[text.name].is_not_null(), cells
            )
        if spans is not None:
            days = in_days(spans[text.name])
            if (row := (days * early[text.name].cast(pl.Int8).replace(0, None)).arg_max()) is not None:
                if _is_duration(book, name, text.name, row):
                    spelled = days.cast(pl.String).str.replace(".", decimal or ".", literal=True)
                    cells = spelled.fill_null(cells)
                else:
                    cells = text.str.slice(11).zip_with(days.is_between(0, 1, "left").fill_null(False), cells)
        columns.append(cells.alias(text.name))
    return dict(zip(places, columns, strict=True))


def _is_by_openpyxl(data: bytes) -> bool:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return False
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        parts = {"docProps/app.xml", "docProps/core.xml"}.intersection(book.namelist())
        return any(b"openpyxl" in book.open(part).read(2**16).lower() for part in parts)


def _counted_as_openpyxl(cells: pl.Series, spans: pl.Series) -> pl.Series:
    """It counts back from 1899-12-30, and fastexcel from the day after. Cells of text have no span."""
    days = cells.str.slice(0, 10).str.to_date("%Y-%m-%d", strict=False)
    is_late = (spans.is_not_null() & (days < date(1899, 12, 31))).fill_null(False)
    return (days.dt.offset_by("-1d").cast(pl.String) + cells.str.slice(10)).zip_with(is_late, cells)


def _is_duration(book: fastexcel.ExcelReader, sheet: str, column: str, row: int) -> bool:
    """Only the type that fastexcel guesses tells a duration from a date."""
    cell = book.load_sheet(
        sheet, header_row=None, skip_rows=row, n_rows=1, use_columns=lambda other: other.name == column
    )
    return cell.selected_columns[0].dtype == "duration"
