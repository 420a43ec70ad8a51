"""Values mean the same whatever holds them, and pass through to the output unchanged."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import compute, feather, parquet
from scipy import sparse

import slopewise as sw
from slopewise.cli import app
from slopewise.errors import InputError
from slopewise.output.writing import output_frame, write_frames
from slopewise.table.base import CellType
from slopewise.table.files import columnar
from slopewise.table.files.opening import read_table
from slopewise.table.sources import open_table, target_column
from slopewise.table.spelling.rules import DEFAULT_RULES, Rules

LONG = [2**60 + 1, 2**60, 2**60 + 2]


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        ('c,z\n"1,250",0.5\n', ",", 1.25),
        ("c,z\n1.250,0.5\n", ",", 1250),
        ("c;z\n1,250;0,5\n", ".", 1250),
        ("c;z\n1.250;0,5\n", ".", 1.25),
    ],
)
def test_other_columns_do_not_overrule_the_stored_decimal_mark(read, cells, text, mark, value):
    stored = CellType("number", mark)
    with pytest.raises(InputError, match=r"'c' .* line 2, where other columns .*--decimal"):
        read(text).column("c", stored)
    assert cells(read(text, decimal=mark).column("c", stored)) == [value]
    assert cells(read(text.replace("250", "25")).column("c", stored)) == [1.25]


def test_files_of_a_folder_do_not_guess_different_marks(tmp_path):
    (tmp_path / "0.csv").write_text('c,y\n"1,250",1.25\n"2,500",2.5\n"3,125",3.125\n')
    (tmp_path / "1.csv").write_text('c,y\n"1,5",1.5\n"2,25",2.25\n"3,5",3.5\n')
    with pytest.raises(InputError, match=r"0.csv: .*--decimal"):
        sw.fit(tmp_path)


def test_other_columns_do_not_overrule_the_stored_date_order(read, cells):
    table = read("c,z\n01/02/1970,12/25/1970\n")
    assert cells(table.column("c", CellType("date", date_order="dmy"))) == [31]


@pytest.mark.parametrize("levels", [("low", "high"), (10, 2)])
@pytest.mark.parametrize(
    "hold",
    [
        lambda c: c,
        pd.Series,
        pd.CategoricalIndex,
        pa.array,
        lambda c: pa.chunked_array([pa.array(c)]),
        lambda c: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(c))),
    ],
)
def test_categoricals_keep_their_levels_outside_a_frame(cells, hold, levels):
    values = [levels[1], None, levels[0]]
    given = hold(pd.Categorical(values, levels, ordered=True))
    for column in open_table({"c": given}, {}).column("c"), target_column(given, 3):
        assert (column.levels, cells(column)) == (levels, values)


@pytest.mark.parametrize("hold", [list, pl.Series, pa.array, lambda v: pd.Series(v, dtype="Int64")])
def test_long_codes_with_a_gap_stay_apart(cells, hold):
    given = hold([*LONG, None])
    assert cells(open_table({"c": given}, {}).column("c", as_category=True)) == [*map(str, LONG), None]
    assert cells(target_column(given, 4, as_category=True)) == [*LONG, None]


@pytest.mark.parametrize("options", [{}, {"na": ["-1"]}])
def test_long_codes_in_an_array_stay_apart(cells, options):
    x, y = np.c_[LONG * 2], np.array([1.1, 5.1, 9.1, 0.9, 4.9, 8.9])
    assert sw.fit(x, y, categorical=[0], **options).predict(x[:3]) == pytest.approx([1, 5, 9])
    assert cells(target_column(x, 6, as_category=True)) == LONG * 2


def test_a_dictionary_of_dictionaries_is_matched_by_row(contents):
    table = open_table({"a": {0: 1, 5: 2}, "b": {5: "x"}}, {})
    assert contents(table) == {"a": [1, 2], "b": [None, "x"]}
    with pytest.raises(InputError, match="differ in length"):
        open_table({"a": {0: 1, 5: 2}, "b": [1, 2]}, {})


@pytest.mark.parametrize("make", [sparse.dok_array, sparse.dok_matrix])
def test_a_dok_matrix_is_no_dictionary(make):
    x = np.array([[1.0, 0], [0, 1], [2, 3], [0, 0], [4, 1]])
    y = x @ [0.5, 2] + 1
    assert sw.fit(make(x), y).predict(make(x)) == pytest.approx(y)


@pytest.mark.parametrize("decimal", [None, ","])
def test_times_and_durations_in_a_worksheet(tmp_path, contents, decimal):
    book = openpyxl.Workbook()
    book.active.append([])
    book.active.append([None, "time", "span", "day"])
    for hour, days in (3, 0.125), (0, 60.5), (23, -2), (5, 9000):
        book.active.append([None, dt.time(hour, 30), dt.timedelta(days), dt.date(1905, 1, 1)])
    book.save(path := tmp_path / "t.xlsx")
    assert contents(read_table(path, decimal=decimal)) == {
        "time": ["03:30:00", "00:30:00", "23:30:00", "05:30:00"],
        "span": [0.125, 60.5, -2, 9000],
        "day": [-23741] * 4,
    }


RARE = {
    "date32": pa.array([1, None, 3], pa.date32()),
    "date64": pa.array([86400_000, None, 259200_000], pa.date64()),
    "offset": pa.array([86400, None, 259200], pa.timestamp("s", "+05:30")),
    "bare offset": pa.array([86400, None, 259200], pa.timestamp("s", "+05")),
    "far offset": pa.array([86400, None, 259200], pa.timestamp("s", "-13:00")),
    "whole offset": pa.array([86400, None, 259200], pa.timestamp("s", "+1400")),
    "decimal": pa.array([Decimal(1), None, Decimal(3)], pa.decimal256(50, 2)),
    "fine decimal": pa.array([Decimal(1), None, Decimal(3)], pa.decimal256(76, 38)),
    "runs": compute.run_end_encode(pa.array([1, None, 3])),
}


@pytest.mark.parametrize("kind", RARE)
def test_rare_arrow_types(tmp_path, cells, capfd, kind):
    table = pa.table({"c": RARE[kind]})
    sources = [table, table.to_pandas(types_mapper=pd.ArrowDtype), {"c": RARE[kind]}, tmp_path / "t.arrow"]
    feather.write_feather(table, sources[-1])
    if kind != "runs":
        parquet.write_table(table, path := tmp_path / "t.parquet")
        sources.append(path)
        assert columnar.parquet_shape(path) == (3, 1)
    for source in sources:
        assert cells(open_table(source, {}).column("c")) == [1, None, 3]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("codes", [[2, 0, 1], [2, -1, 0, 1]])
@pytest.mark.parametrize(
    "levels",
    [
        pd.IntervalIndex.from_breaks([0, 5, 10, 100]),
        pd.IntervalIndex.from_breaks([0.5, 5, 10, 100], closed="left")[::-1],
        pd.period_range("2020", periods=3, freq="Q")[::-1],
    ],
)
def test_bins_and_periods_keep_their_order_in_feather(tmp_path, cells, levels, codes):
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, levels, ordered=True)})
    frame.to_feather(path := tmp_path / "t.feather")
    column = read_table(path).column("c")
    assert column.levels == tuple(map(str, levels))
    assert cells(column) == cells(open_table(frame, {}).column("c"))


@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream", "write_parquet"])
@pytest.mark.parametrize("whole", [pl.Int64, pl.Int128])
def test_polars_own_types(tmp_path, contents, write, whole):
    frame = pl.DataFrame({"c": ["a", "z"], "n": [1, 2]}, {"c": pl.Enum(["z", "a"]), "n": whole})
    getattr(frame, write)(path := tmp_path / "t")
    assert contents(table := read_table(path)) == frame.to_dict(as_series=False)
    assert table.column("c").levels == ("z", "a")


@pytest.mark.parametrize("rows", [slice(0, 2), slice(3, 6), slice(4, 8), slice(8, 20)])
def test_times_with_an_offset_are_read_in_parts(tmp_path, cells, rows):
    table = pa.table({"c": pa.array(np.arange(10) * 86400, pa.timestamp("s", "-03:30"))})
    parquet.write_table(table, path := tmp_path / "t.parquet", row_group_size=3)
    assert cells(columnar.read_columnar(path, DEFAULT_RULES, rows=rows).column("c")) == [*range(10)][rows]


def test_ordinary_parquet_does_not_load_pyarrow(tmp_path):
    times = pa.array([0, 86400], pa.timestamp("s", "+09:00"))
    parquet.write_table(pa.table({"2020-2021": ["a", "b"], "t": times}), path := tmp_path / "t[1].parquet")
    code = (
        "import sys; from slopewise.table.files.opening import read_table; "
        "print(read_table(sys.argv[1]).column('t').values, 'pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "[0. 1.] False\n"


def test_an_offset_asks_for_pyarrow_where_it_is_absent(tmp_path, monkeypatch):
    parquet.write_table(pa.table({"c": RARE["offset"]}), path := tmp_path / "t.parquet")
    monkeypatch.setattr(columnar, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="install pyarrow"):
        read_table(path)


@pytest.mark.parametrize("cell", ['said "no" , left', " , a", '" , a', 'a\n"b" , c" \nd'])
def test_spaces_inside_quotes_are_kept(read, cell):
    quoted = '"' + cell.replace('"', '""') + '"'
    table = read(f"a,b,c\n{quoted} ,{quoted} ,1\n\nx,y,2\n", separator=",", header=True)
    assert [column[0] for column in table.written(["a", "b"])] == [cell, cell]


def written(path, *tables):
    write_frames([output_frame(table, ["c"], {"p": np.zeros(table.n_rows)}) for table in tables], path)
    if path.suffix == ".xlsx":
        return [row[0] for row in openpyxl.load_workbook(path).active.values][1:]
    return pl.read_parquet(path)["c"].to_list()


@pytest.mark.parametrize("name", ["o.parquet", "o.xlsx"])
def test_only_text_that_is_surely_a_number_becomes_one(read, tmp_path, name):
    out = tmp_path / name
    for cell in "12E3", "12345678901234.56789", "1e+999", "1e-999":
        assert written(out, read(f"c,z\n{cell},1\n")) == [cell]
    for cell in "1e-05", "1.5E3", "1.10", "1.000000000000000056e-01":
        assert written(out, read(f"c,z\n{cell},1\n")) == [float(cell)]
    assert written(out, read("c;z\n1.250;0,5\n")) == ["1.250"]
    assert written(out, open_table(pl.DataFrame({"c": ["1.10"]}), {})) == ["1.10"]


@pytest.mark.parametrize("name", ["o.parquet", "o.xlsx"])
def test_parts_of_different_types_are_joined_as_text(tmp_path, name):
    def joined(*values):
        return written(tmp_path / name, *(open_table(pl.DataFrame({"c": [v]}), {}) for v in values))

    assert joined(dt.date(2024, 1, 1), 7, None) == ["2024-01-01", "7", None]
    assert joined(2**60 + 1, 0.5) == [str(2**60 + 1), "0.5"]
    assert joined(1, 0.5, None) == [1, 0.5, None]
    naive, utc = joined(dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC))
    assert utc == naive + "+00:00"


@pytest.mark.parametrize("day", ["1850-06-01", "1899-12-31", "1900-01-01", "1900-02-28", "1900-03-01"])
def test_early_dates_survive_a_worksheet(tmp_path, cells, day):
    days = [dt.date.fromisoformat(day), dt.date(2000, 1, 1)]
    table = open_table(pl.DataFrame({"c": days}), {})
    path = tmp_path / "o.xlsx"
    assert [str(cell)[:10] for cell in written(path, table)] == [day, "2000-01-01"]
    assert cells(read_table(path).column("c")) == cells(table.column("c"))


@pytest.mark.parametrize("writer", ["openpyxl", "iso_dates", "mac", "xlsxwriter"])
def test_early_dates_from_other_programs(tmp_path, contents, writer):
    times = [dt.datetime(*at) for at in [(1492, 6, 1, 6), (1899, 12, 29), (1900, 2, 28), (2000, 1, 1)]]
    rows, path = [["time", "text"], *([time, str(time)] for time in times)], tmp_path / "t.xlsx"
    if writer == "xlsxwriter":
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    else:
        book = openpyxl.Workbook(iso_dates=writer == "iso_dates")
        if writer == "mac":
            book.epoch = dt.datetime(1904, 1, 1)
        for row in rows:
            book.active.append(row)
        book.save(path)
    days = [(time - dt.datetime(1970, 1, 1)) / dt.timedelta(1) for time in times]
    assert contents(read_table(path)) == {"time": days, "text": days}


def test_long_decimals_survive_a_worksheet(tmp_path):
    def through(cell):
        return written(tmp_path / "o.xlsx", open_table(pl.DataFrame({"c": [Decimal(cell)]}), {}))[0]

    for cell in "12345678901234567891", "-1234567890.123456789":
        assert through(cell) == cell
    assert through("1234.500000000000000000") == 1234.5


@pytest.fixture
def comma_model(tmp_path):
    (tmp_path / "train.csv").write_text("c;y\n0,5;1\n1.000;2.000\n2,25;4,5\n")
    sw.fit(tmp_path / "train.csv").save(path := tmp_path / "m.json")
    return path


@pytest.mark.parametrize("name", ["o.parquet", "o.xlsx"])
@pytest.mark.parametrize(
    ("text", "c", "y", "z"),
    [
        ("c\ty\tz\n1.250\t2.500\t1.500\n980\tNA\t2\n", [1250, 980], [2500, None], ["1.500", "2"]),
        ("c;y;z\n1,250;2,5;1\n1,459;0;2\n", [1.25, 1.459], [2.5, 0], [1, 2]),
        ("c;y;z\n1,5;1,5;1\n2;2,5 €;2\n", [1.5, 2], ["1,5", "2,5 €"], [1, 2]),
        ("c,y,z\n1.250,2.5,1.5\n0.0,0.0,2\n", [1.25, 0], [2.5, 0], [1.5, 2]),
    ],
)
def test_numbers_are_written_as_the_model_read_them(comma_model, tmp_path, name, text, c, y, z):
    (new := tmp_path / "new.csv").write_text(text, encoding="utf-8")
    app(["predict", str(comma_model), str(new), "--out", str(out := tmp_path / name)], standalone_mode=False)
    frame = pl.read_parquet(out) if name == "o.parquet" else pl.read_excel(out)
    assert [frame[column].to_list() for column in "cyz"] == [c, y, z]
    assert frame["prediction"].to_list() == pytest.approx([2 * value for value in c])


POINTS, COMMAS = "c,z,y\n1.5,0.5,3\n2.25,1.5,4.5\n3,7,6\n", "c;z;y\n1,5;0,5;3\n4,25;2,5;8,5\n"


@pytest.mark.parametrize("use", ["fit", "predict", "evaluate"])
@pytest.mark.parametrize(
    "texts",
    [
        ["c;z;y\n1.250;0,5;3\n", POINTS],
        ["c;z;y\n1,250;0,5;3\n", POINTS],
        ['c,z,y\n"1,250",0.5,3\n', COMMAS],
        ['c,z,y\n"1,250",1,3\n', COMMAS, POINTS],
    ],
)
def test_a_doubtful_mark_is_checked_against_all_files(tmp_path, use, texts):
    (folder := tmp_path / "new").mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.csv").write_text(text)
    model = sw.fit({"c": [1.0, 2, 4], "y": [2.0, 4, 8]})
    with pytest.raises(InputError, match=r"0.csv: Column 'c' .* line 2.*--decimal"):
        getattr(sw if use == "fit" else model, use)(folder)


def test_files_may_each_prove_their_own_mark(tmp_path):
    (tmp_path / "0.csv").write_text(POINTS)
    (tmp_path / "1.csv").write_text(COMMAS)
    assert sw.fit(tmp_path).predict(tmp_path) == pytest.approx([3, 4.5, 6, 3, 8.5])


@pytest.mark.parametrize("dtype", [int, float])
def test_digits_in_an_array_can_be_dates(cells, dtype):
    x = np.array([[20240131, 1], [20240201, 0], [20240301, 0], [20240102, 1], [20240103, 5]], dtype)
    y = np.array([30.5, 31.5, 60.5, 1.5, 2.5])
    model = sw.fit(x, y, dates="ymd")
    assert model.predict(x) == pytest.approx(y)
    assert model.predict(x, dates="ymd") == pytest.approx(y)
    assert cells(target_column(x[:2, 0], 2, Rules(dates="ymd"))) == [19753, 19754]
    with pytest.raises(InputError, match="leave out --dates"):
        sw.fit(sparse.csr_array(x), y, dates="ymd")


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet"])
def test_durations_are_written_so_that_they_read_back(tmp_path, cells, name):
    table = open_table(pl.DataFrame({"c": [dt.timedelta(4.25), None, dt.timedelta(-0.5)]}), {})
    write_frames([output_frame(table, ["c"], {"p": np.arange(3)})], tmp_path / name)
    assert cells(read_table(tmp_path / name).column("c")) == [4.25, None, -0.5]


def test_stray_quotes_between_tabs_do_not_swallow_rows(read):
    with pytest.raises(InputError, match="Line 3 opens a quotation mark"):
        read('a\tb\tc\n1\tx\t2\n3\t"\t4\n5\ty\t6\n7\t12"\t8\n9\tz\t1\n')
    assert read('a\tb\tc\n1\t"x\ty\nz"\t2\n3\tw\t4\n').n_rows == 2
