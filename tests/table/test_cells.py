import math
from datetime import date, timedelta

import numpy as np
import pytest

from slopewise.errors import InputError
from slopewise.table.base import CellType

DAY = 19_787  # 2024-03-05


@pytest.fixture
def table_of(read):
    """A file whose column v holds the given cells."""

    def table_of(written, separator=",", **options):
        lines = [f"id{separator}v", *(f'{i}{separator}"{cell}"' for i, cell in enumerate(written))]
        return read("\n".join(lines), **options)

    return table_of


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["1", "", "NA", "N/A", "?", "null", "#N/A", "None", ".", "#DIV/0!", "NaN"], [1, *[None] * 10]),
        (["1,234", "12,345,678.5", "7", "1,23,456"], [1234, 12345678.5, 7, 123456]),
        (["1.234,5", "2,25", "1.000"], [1234.5, 2.25, 1000]),
        (["1 234", "1\xa0000", "2'500"], [1234, 1000, 2500]),
        (["$1,200.50", "-$3", "$-4", "($5)", "$ 6"], [1200.5, -3, -4, -5, 6]),
        (["1.5-", "2"], [-1.5, 2]),
        (["250-", "5-", "40-"], [-250, -5, -40]),
        (["50-", "55-", "60-"], ["50-", "55-", "60-"]),
        (["50–", "55–", "60–"], ["50–", "55–", "60–"]),
        (["50-", "55-", "60-", "65+"], ["50-", "55-", "60-", "65+"]),
        (["1,000원", "500원"], [1000, 500]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["12.3%", "-5 %", "0"], [0.123, -0.05, 0]),
        (["−1.5", "１２", "1e-3", "+.5"], [-1.5, 12, 0.001, 0.5]),
        (["1", "inf", "-Infinity"], [1, math.inf, -math.inf]),
        (["TRUE", "false", "True", "NA"], [1, 0, 1, None]),
        (["yes", "no", "Yes"], ["yes", "no", "Yes"]),
        (["01234", "90210", "NA"], ["01234", "90210", None]),
        (["None", "Mild", "NA", "?", "null"], ["None", "Mild", None, None, None]),
        (["NA", "EU", "AS", ""], ["NA", "EU", "AS", None]),
        (["caf\u00e9", " cafe\u0301\xa0"], ["café", "café"]),
        (["1.2.3", "1.2.10", "A1"], ["1.2.3", "1.2.10", "A1"]),
    ],
)
def test_spellings(table_of, cells, written, values):
    assert cells(table_of(written).column("v")) == values


@pytest.mark.parametrize(
    "cell",
    [
        *[
            "2024-03-05",
            "2024/3/5",
            "2024. 3. 5.",
            "2024년 3월 5일",
            "2024年3月5日",
            "05.03.2024",
            "5 March 2024",
            "2024-Mar-05",
        ],
        *["Mar 5, 2024", "05-Mar-24", "Tue, 5 Mar 2024", "2024-03-05T09:00:00+09:00", "2024-03-05 12:00 AM"],
    ],
)
def test_dates(table_of, cells, cell):
    column = table_of([cell, ""]).column("v")
    assert (column.type.kind, cells(column)) == ("date", [DAY, None])


@pytest.mark.parametrize(
    "cell",
    [
        "05MAR2024:18:00:00",
        "05MAR24:18:00:00",
        "05-MAR-24 06.00.00.000000000 PM",
        "Mar  5 2024  6:00PM",
        "2024/03/05 1:00:00 PM EST",
        "2024/03/05 7:00:00 p.m. GMT+1",
        "Tue Mar 05 2024 23:30:00 GMT+0530 (India Standard Time)",
        "Mar 5, 2024, 6:00:00\u202fPM",
        "5. Mar 2024 19:00 CET",
        "05/Mar/2024:14:30:00 -0330",
        "Tue Mar  5 18:00:00 2024",
        "Tue Mar 05 18:00:00 +0000 2024",
        "2024-03-05 18:00:00,000",
        "2024-03-05 18:00:00 +0000 UTC",
    ],
)
def test_times_as_programs_export_them(table_of, cells, cell):
    assert cells(table_of([cell, ""]).column("v")) == [DAY + 0.75, None]


@pytest.mark.parametrize("cell", ["MAR2024", "2024m3", "2024M03", "03/2024"])
def test_months_as_programs_export_them(table_of, cells, cell):
    assert cells(table_of([cell, ""]).column("v")) == [DAY - 4, None]


@pytest.mark.parametrize(
    "cell", ["May 16-31", "2024-03-05 9:00-9:30", "MAR1001", "2024-03-05 10:00 EST-0500"]
)
def test_spans_and_codes_are_not_dates(table_of, cell):
    assert table_of([cell, ""]).column("v").type.kind == "text"


@pytest.mark.parametrize("names", [["01/2024", "02/2024"], ["Jan2024", "Feb2024"]])
def test_codes_of_months_can_name_columns(read, names):
    assert read(f"geo,{','.join(names)}\na,1,2\nb,3,4\n").names == ["geo", *names]


def test_an_order_that_slashes_showed_says_nothing_of_points(table_of, cells):
    inferred, given = table_of(["3/25/2024"]).column("v"), table_of(["3/25/2024"], dates="mdy").column("v")
    assert cells(table_of(["05.03.2024", "3/5/2024"]).column("v", inferred.type)) == [DAY, DAY]
    assert cells(table_of(["03.05.2024", "3/5/2024"]).column("v", given.type)) == [DAY, DAY]


def test_a_first_year_is_kept_for_new_rows_though_no_cell_needed_it(table_of, cells):
    stored = table_of(["2024-03-05"], first_year=1930).column("v").type
    assert cells(table_of(["31-Dec-68"]).column("v", stored)) == [-366]


@pytest.mark.parametrize(
    ("written", "na", "is_named"),
    [("2024-03-05", (), True), ("1910-01-01", (), False), ("2024-03-05", ["1900-01-01"], False)],
)
def test_a_date_that_often_stands_for_none_is_pointed_out(table_of, written, na, is_named):
    table = table_of(["1900-01-01", written], na=na)
    table.column("v")
    assert ("(--na 1900-01-01 makes it missing)" in str(table.note)) == is_named


@pytest.mark.parametrize(
    ("written", "is_named"),
    [(["07.2023", "11.2020"], True), (["7.2", "11.2"], False), (["7.2023", "11.3023"], False)],
)
def test_numbers_that_could_be_months_are_pointed_out(table_of, written, is_named):
    table = table_of(written)
    assert table.column("v").type.kind == "number"
    assert ("write 07.2023 as 07/2023" in str(table.note)) == is_named


def test_german_accounting_and_errors(table_of, cells):
    assert cells(table_of(["- 4.572,45 €", "-   €", "#NV", "2,50 €"]).column("v")) == [-4572.45, 0, None, 2.5]
    assert table_of(["TRUE", "FALSE", "#WERT!"]).column("v").type.kind == "boolean"


def test_times_and_months(table_of, cells):
    written = ["2024-03-05 18:00:00.000Z", "2024-03-05 오후 6:00", "2024-03", "March 2024", "2024 Mar"]
    assert cells(table_of(written).column("v")) == [DAY + 0.75, DAY + 0.75, DAY - 4, DAY - 4, DAY - 4]


@pytest.mark.parametrize("written", [["05/03/2024", "25/03/2024"], ["3/5/24", "3/25/24"]])
def test_one_date_settles_the_order_for_all_and_for_new_rows(table_of, cells, written):
    column = table_of(written).column("v")
    assert cells(column) == [DAY, DAY + 20]
    assert cells(table_of(written[:1]).column("v", column.type)) == [DAY]


@pytest.mark.parametrize("form", ["{:02}/03/24", "24.03.{:02}"])
def test_two_digit_years(table_of, cells, form):
    assert cells(table_of([form.format(day) for day in range(1, 29)]).column("v"))[4] == DAY


@pytest.mark.parametrize("cell", ["3/25/55", "25-Mar-68", "Mar 25, 40", "3/25/38"])
def test_a_two_digit_year_that_could_be_past_or_future_is_refused(table_of, cell):
    with pytest.raises(InputError, match=r"line 3, which could be in the 1900s or the 2000s.*--first-year"):
        table_of(["3/25/80", cell]).column("v")


@pytest.mark.parametrize(
    ("cell", "first_year", "year"),
    [
        ("3/25/69", None, 1969),
        ("3/25/39", None, 2039),
        ("3/25/2055", None, 2055),
        ("3/25/55", 1930, 1955),
        ("25-Mar-30", 1930, 1930),
        ("25-Mar-29", 1930, 2029),
        ("55-03-25", 1930, 1955),
        ("Mar 25, 24", None, 2024),
        ("Mar-25-24", None, 2024),
        ("25MAR24", None, 2024),
        ("3/25/2055", 1930, 2055),
        ("3/25/99", 2000, 2099),
    ],
)
def test_two_digit_years_run_from_the_first_year(table_of, cell, first_year, year):
    column = table_of([cell], first_year=first_year).column("v")
    assert column.values.tolist() == [(date(year, 3, 25) - date(1970, 1, 1)).days]


@pytest.mark.parametrize(
    ("written", "separator", "message"),
    [
        (["1"] * 5000 + ["oops"], ",", "'v' has 'oops' on line 5002.*--na.*--categorical"),
        (["oops", "1", "2"], ",", "'oops' on line 2"),
        ([*map(str, range(10)), *(f"{n} kg" for n in range(10))], ",", "0 kg. on line 12"),
        (["1", "2", "10²"], ",", "'10²' on line 4"),
        (["1.234", "12"], ";", "'1.234' on line 2.*--decimal"),
        (["1,234", "12"], "\t", "'1,234' on line 2.*--decimal"),
        (["1.5", "2.5", "3,5"], ";", "'3,5' on line 4"),
        (["5%", "6%", "7"], ",", "'7' on line 4.*percent"),
        (["$5", "€6"], ",", "'€6' on line 3.*currency"),
        (["01/02/2024", "03/04/2024"], ",", "'01/02/2024' on line 2.*--dates dmy or --dates mdy"),
        (["25/03/2024", "26/03/2024", "03/27/2024"], ",", "'03/27/2024' on line 4"),
        (["2024-01-31", "2024-02-30"], ",", "'2024-02-30' on line 3"),
    ],
)
def test_doubtful_cells_are_reported_unless_they_are_categories(table_of, written, separator, message):
    table = table_of(written, separator)
    with pytest.raises(InputError, match=message):
        table.column("v")
    assert table.column("v", as_category=True).levels == tuple(sorted(set(written)))


def test_the_decimal_mark_comes_from_the_flag_other_columns_or_the_model(read, cells):
    assert cells(read("a;b\n1.234;2\n", decimal=",").column("a")) == [1234]
    assert cells(read("a;b\n1.234;2\n", decimal=".").column("a")) == [1.234]
    trained = read("a;b\n1.234;2,5\n").column("a")
    assert cells(trained) == cells(read("a;b\n1.234;2\n").column("a", trained.type)) == [1234]
    assert cells(read("a\n1.234\n").column("a", trained.type)) == [1234]
    assert cells(read("a,b\n1.23,2.5\n").column("a", trained.type)) == [1.23]


def test_the_dates_option_settles_the_order(table_of, cells):
    def days(cell, stored=None, **options):
        return cells(table_of([cell], **options).column("v", stored))

    assert days("01/02/1970", dates="dmy") == days("01.02.1970") == days("70.02.01", dates="ymd") == [31]
    for cell in ("01/02/1970", "01.02.1970"):
        trained = table_of([cell], dates="mdy").column("v")
        assert cells(trained) == days(cell, trained.type) == [1]
        assert days(cell, trained.type, dates="dmy") == [31]
    with pytest.raises(InputError, match=r"'25/02/1970' on line 2.*--dates"):
        days("25/02/1970", dates="mdy")
    with pytest.raises(InputError, match="dmy, mdy or ymd"):
        days("01/02/1970", dates="us")


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%y.%m.%d"])
def test_days_are_told_from_years_only_by_whole_months(table_of, cells, spelling):
    def column(dates):
        return table_of([day.strftime(spelling) for day in dates]).column("v")

    daily = [date(2024, 3, 5) + timedelta(days) for days in range(90)]
    assert cells(column(daily)) == list(range(DAY, DAY + 90))
    monthly = [date(year, month, 15) for year in range(2018, 2024) for month in range(1, 13)]
    for dates in monthly, [date(year, 12, 31) for year in range(2001, 2025)]:
        with pytest.raises(InputError, match="--dates dmy or --dates ymd"):
            column(dates)
    mistyped = [day.strftime(spelling) for day in daily] + [
        spelling.replace("%d", "31").replace("%m", "04").replace("%y", "24")
    ]
    with pytest.raises(InputError, match="--dates dmy or --dates ymd"):
        table_of(mistyped).column("v")


def test_one_impossible_date_proves_no_order_but_a_year_of_them_does(table_of, cells):
    def read(years, *more):
        return cells(
            table_of([f"15/{m:02}/{y:02}" for y in years for m in range(1, 13)] + [*more]).column("v")
        )

    with pytest.raises(InputError, match="--dates dmy or --dates ymd"):
        read(range(10, 25), "31/04/15")
    assert read(range(29))[0] == (date(2000, 1, 15) - date(1970, 1, 1)).days


def test_eight_digits_are_dates_on_request(table_of, cells):
    written = ["19700131", "NA", "19700201"]
    table = table_of(written)
    assert cells(table.column("v")) == [19700131, None, 19700201]
    assert "--dates ymd" in table.note
    trained = table_of(written, dates="ymd").column("v")
    assert cells(trained) == cells(table.column("v", trained.type)) == [30, None, 31]
    assert table_of(["19700131", "20000000"], dates="ymd").column("v").type.kind == "number"


def test_a_model_of_percentages_refuses_a_bare_45(table_of, cells):
    stored = table_of(["5%", "45%"]).column("v").type
    assert cells(table_of(["0.45"]).column("v", stored)) == [0.45]
    assert cells(table_of(["145%"]).column("v", stored)) == [1.45]
    with pytest.raises(InputError, match=r"'45' on line 3.*percentages"):
        table_of(["0", "45"]).column("v", stored)


def test_korean_excel_formats(read, contents):
    table = read(
        "날짜;금액;관리비;면적\n1970년 1월 2일 금요일;₩ 1,000;120,000원;1,5\n"
        "1970-01-03 (토); ₩ - ;90,000원;2\n"
    )
    assert contents(table) == {
        "날짜": [1, 2],
        "금액": [1000, 0],
        "관리비": [120_000, 90_000],
        "면적": [1.5, 2],
    }


def test_own_missing_markers(table_of, cells):
    assert cells(table_of(["-999", "-999.0", "-", "1"], na=["-999", "-"]).column("v")) == [
        None,
        None,
        None,
        1,
    ]
    assert table_of(["NA", "EU", "AS"], na=["NA"]).column("v").levels == ("AS", "EU")


def whole_numbers_and_then(late, n_others):
    """The ways of finding a leading zero differ between narrow and wide tables."""
    header, others = ",".join(f"c{at}" for at in range(n_others)), ",".join(["1.5"] * n_others)
    return f"zip,{header}\n" + f"90210,{others}\n" * 500 + f"{late},{others}\n"


@pytest.mark.parametrize("n_others", [1, 12])
@pytest.mark.parametrize("late", ["01234", " 01234", '"01234"'])
def test_a_leading_zero_far_down_makes_codes(read, late, n_others):
    assert read(whole_numbers_and_then(late, n_others)).column("zip").levels == ("01234", "90210")


@pytest.mark.parametrize("n_others", [1, 12])
@pytest.mark.parametrize(
    ("late", "value"),
    [("0", 0), ("0.5", 0.5), (" 7 ", 7), ("1e3", 1000), ("NA", np.nan), ("?", np.nan), ("", np.nan)],
)
def test_any_number_or_gap_may_follow_whole_numbers(read, late, value, n_others):
    np.testing.assert_equal(
        read(whole_numbers_and_then(late, n_others)).column("zip").values[-2:], [90210, value]
    )


def test_long_whole_numbers_stay_distinct_as_categories(read):
    table = read(f"id,y\n{2**53},1\n{2**53 + 1},2\n")
    assert (
        len(table.column("id", as_category=True).levels)
        == len(table.column("id", CellType("text")).levels)
        == 2
    )


@pytest.mark.parametrize(
    ("stored", "written", "values"),
    [
        (CellType("text"), ["1", "01", "2.50"], ["1", "01", "2.50"]),
        (CellType("text"), ["NA", "EU", "AS"], [None, "EU", "AS"]),
        (CellType("text", na_is_level=True), ["NA"], ["NA"]),
        (CellType("number"), ["01", "TRUE", "false"], [1, 1, 0]),
        (CellType("boolean"), ["0", "1.0", "true"], [0, 1, 1]),
        *((CellType(kind), ["", "NA"], [None, None]) for kind in ("text", "number", "boolean", "date")),
    ],
)
def test_a_stored_type_is_honoured(table_of, cells, stored, written, values):
    column = table_of(written).column("v", stored)
    assert (column.type, cells(column)) == (stored, values)


@pytest.mark.parametrize(("kind", "cell"), [("number", "many"), ("boolean", "2"), ("date", "5")])
def test_a_cell_of_another_type_than_stored_is_reported(table_of, kind, cell):
    with pytest.raises(InputError, match=f"'{cell}' on line 2"):
        table_of([cell]).column("v", CellType(kind))


@pytest.mark.parametrize(("late", "value"), [("1.234", 1234), ("1,234", 1.234), ("1.234,5", 1234.5)])
@pytest.mark.parametrize("blank", ["", "\n"])
def test_thousands_far_down_a_file_with_decimal_commas(read, late, value, blank):
    column = read("a;b\n" + "2,5;1\n" * 300 + f"{blank}{late};1\n").column("a")
    assert (column.values[-1], column.type.decimal) == (value, ",")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("Q1 2020", "Q1 2020"),
        ("R$ 5", 5),
        ("kr. 7", 7),
        ("MAR 5 2024", DAY),
        ("Tuesday 5 Mar 2024", DAY),
    ],
)
def test_cells_that_open_with_a_letter(table_of, cells, cell, value):
    assert cells(table_of(["None", cell, cell]).column("v"))[1:] == [value, value]


def test_a_year_before_the_name_of_a_month_is_not_taken_for_the_day(table_of):
    days = [date(2024, 1, 1) + timedelta(number) for number in range(60)]
    assert table_of([f"{day:%d-%b-%y}" for day in days]).column("v").values[0] == 19_723
    for opening in "01-Jan", "31-Dec":
        assert table_of([f"{opening}-{year:02}" for year in range(1, 30)]).column("v").type.kind == "date"
    year_first = [f"{day:%y-%b-%d}" for day in days]
    with pytest.raises(InputError, match="seems to have the year first"):
        table_of(year_first).column("v")
    assert table_of(year_first, dates="dmy").column("v").values[0] == 11_346  # 2001-01-24


def test_a_marked_date_beyond_all_others_may_have_its_midnight_written(table_of):
    written = ["9999-12-31 00:00:00", "2024-03-05 00:00:00", "2024-03-06 00:00:00"]
    first, *rest = table_of(written, na=["9999-12-31"]).column("v").values.tolist()
    assert math.isnan(first) and rest == [DAY, DAY + 1]


def test_ones_and_zeros_beside_true_and_false_are_booleans(table_of):
    column = table_of(["TRUE", "0", "false", "1"]).column("v")
    assert (column.type.kind, column.values.tolist()) == ("boolean", [1, 0, 0, 1])
    assert table_of(["true", "0", "false", "maybe"]).column("v").type.kind == "text"
