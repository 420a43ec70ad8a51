"""Workbooks as people keep them give the fit of the clean table, or a message that names the cause."""

from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import slopewise as sw
from slopewise.table.files.opening import read_table

_rng = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "region": np.repeat(["East", "North", "West"], 10),
        "price": _rng.uniform(5, 50, 30).round(2),
        "y": _rng.normal(100, 20, 30).round(2),
    }
)
ROWS = [list(SALES), *SALES.to_numpy().tolist()]


@pytest.fixture
def book(tmp_path):
    def write(*sheets, merged=()):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for rows in sheets:
            sheet = workbook.create_sheet()
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        workbook.save(path := tmp_path / "book.xlsx")
        return path

    return write


def assert_clean(path):
    ours, clean = sw.fit(path).to_dict(), sw.fit(SALES).to_dict()
    assert (ours["n_rows"], ours["coef"]) == (30, pytest.approx(clean["coef"]))


def test_a_merged_cell_holds_for_each_of_its_rows(book, tmp_path):
    assert_clean(book([[None, *row] for row in ROWS], merged=["B2:B11", "B12:B21", "B22:B31"]))
    SALES.set_index(["region", "price"]).to_excel(path := tmp_path / "index.xlsx")
    assert_clean(path)


def test_a_name_merged_over_two_rows_of_a_header_is_kept(book):
    header = [["region", "Amounts", None], [None, "price", "y"]]
    assert_clean(book(header + ROWS[1:], merged=["A1:A2", "B1:C1"]))


def test_a_row_that_is_merged_all_across_counts_once(book):
    tall = [each for row in ROWS for each in (row, [])]
    assert_clean(book(tall, merged=[f"{c}{r}:{c}{r + 1}" for c in "ABC" for r in range(1, 62, 2)]))


def test_a_merged_note_amount_or_tall_record_is_not_repeated(book):
    noted = [[*ROWS[0], "note"], [*ROWS[1], "checked"], *ROWS[2:]]
    assert_clean(book(noted, merged=["D2:D22"]))
    tall = [[*ROWS[0], "note"]] + [
        each for row in ROWS[1:] for each in ([*row, "first line"], [None, None, None, "second line"])
    ]
    path = book(tall, merged=[f"{c}{r}:{c}{r + 1}" for c in "ABC" for r in range(2, 62, 2)])
    assert sw.fit(path, drop="note").to_dict()["n_used"] == 30
    assert sw.fit(book(ROWS, merged=["C2:C3"])).to_dict()["n_used"] == 29


def test_an_uncalculated_footer_spoils_no_column(book):
    footed = sw.fit(book([*ROWS, ["Typical", None, "=ROUND(AVERAGE(C2:C31),2)"]]))
    assert footed.to_dict()["coef"] == pytest.approx(sw.fit(SALES).to_dict()["coef"])


def written_by_xlsxwriter(path, rows, results=0):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for at, row in enumerate(rows):
            for place, cell in enumerate(row):
                if str(cell).startswith("="):
                    sheet.write_formula(at, place, cell, None, results)
                else:
                    sheet.write(at, place, cell)
    return path


def test_a_formula_that_was_never_calculated_is_neither_zero_nor_missing(book, tmp_path):
    rows = [*ROWS[:5], ["East", f"={ROWS[5][1]}*1", ROWS[5][2]], *ROWS[6:]]
    for path in book(rows), written_by_xlsxwriter(tmp_path / "zero.xlsx", rows):
        with pytest.raises(sw.InputError, match=r"'price'.* on row 6, a formula with no stored result"):
            sw.fit(path)
        assert sw.fit(path, drop="price").to_dict()["n_used"] == 30
        assert sw.fit(path, na="#NOT_CALCULATED").to_dict()["n_used"] == 29
    assert_clean(written_by_xlsxwriter(tmp_path / "stored.xlsx", rows, ROWS[5][1]))


@pytest.mark.parametrize("result", [0, 321.5])
@pytest.mark.parametrize(
    ("label", "formula"), [("Total", "=SUBTOTAL(109,{0}2:{0}31)"), ("Max", "=MAX({0}2:{0}31)")]
)
def test_a_labelled_formula_over_its_column_is_no_row_whatever_it_shows(tmp_path, label, formula, result):
    rows = [*ROWS, [label, *map(formula.format, "BC")]]
    assert_clean(written_by_xlsxwriter(tmp_path / "t.xlsx", rows, result))


def test_a_value_filled_in_by_its_columns_mean_is_data(tmp_path):
    rows = [*ROWS[:-1], ["West", "=AVERAGE(B2:B30)", ROWS[-1][2]]]
    rows = [["SE" if row[0] == "West" else row[0], *row[1:]] for row in rows]
    assert sw.fit(written_by_xlsxwriter(tmp_path / "t.xlsx", rows, 20.5)).to_dict()["n_used"] == 30


def test_dates_that_a_spreadsheet_half_converted_are_refused(book):
    days = [date(2024, 1, 1) + timedelta(11 * step) for step in range(30)]

    def with_dates(cells):
        return book([["day", "y"], *zip(cells, SALES.y, strict=True)])

    swapped = [f"{day:%d/%m/%Y}" if day.day > 12 else date(day.year, day.day, day.month) for day in days]
    with pytest.raises(sw.InputError, match="seems to have swapped"):
        sw.fit(with_dates(swapped))
    march = [date(2024, 3, day) for day in range(1, 31)]
    assert sw.fit(with_dates([f"{day:%d/%m/%Y}" if day.day > 12 else day for day in march])).converged
    mixed = [f"{day:%d/%m/%Y}" if at % 2 else day for at, day in enumerate(days)]
    assert sw.fit(with_dates(mixed)).to_dict()["coef"] == sw.fit(with_dates(days)).to_dict()["coef"]


@pytest.mark.parametrize(("other", "size"), [("39,1", 3750), ("39.1", 3.75), ("1,234", 3.75)])
def test_text_with_decimal_commas_settles_text_with_points(book, other, size):
    table = read_table(book([["other", "size", "native"], *[[other, "3.750", 1.234]] * 120]))
    assert [table.column(name).values[-1] for name in ("size", "native")] == [size, 1.234]


def test_an_error_on_a_cover_sheet_says_which_sheet_was_read(book):
    path = book([["Variable", "Meaning"], ["price", "in dollars"], ["y", "sales"]], ROWS)
    for use in lambda: sw.fit(path, target="y"), lambda: sw.fit(SALES).predict(path):
        with pytest.raises(sw.InputError, match=r"no column .* of 2 \(--sheet picks another\)"):
            use()


def test_times_are_written_as_times(command, tmp_path):
    moment = datetime(2024, 3, 5, 18, 30, 7)
    SALES.assign(at=moment, exact=moment + timedelta(microseconds=1)).to_parquet(tmp_path / "new.parquet")
    sw.fit(SALES).save(tmp_path / "m.json")
    command("predict", "m.json", "new.parquet", "--out", "scored.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "scored.xlsx").active
    assert (sheet["D2"].value, sheet["E2"].value) == (moment, "2024-03-05 18:30:07.000001")
    assert "hh:mm" in sheet["D2"].number_format
