import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import slopewise as sw
from slopewise.errors import InputError
from slopewise.table.files import columnar
from slopewise.table.files.opening import read_table

TABLE = {"x": [1.5, None], "g": ["a", "b"]}
KOREAN = "이름,나이,지역\n김민수,23,서울\n이영희,31,부산\n"


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "writer", ["write_csv", "write_parquet", "write_ipc", "write_ipc_stream", "write_ndjson"]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_formats(read, contents, writer, pack):
    buffer = io.BytesIO()
    getattr(pl.DataFrame(TABLE), writer)(buffer)
    assert contents(read(pack(buffer.getvalue()))) == TABLE


def test_standard_input(contents, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,g\n1.5,a\n,b\n")))
    assert contents(read_table("-")) == TABLE


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        *((KOREAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp949")),
        ("\ufeff" + KOREAN, "utf-16-be"),
        ("키,몸무게\n170,60\n180,75\n", "cp949"),
        ("x,name,y\n" + "4,Nestlé®,6\n7,Rome,9\n" * 20, "cp1252"),
        ("größe,ville\n1,Orléans\n2,München\n", "cp1252"),
        ("item,unit\n1,€\n2,kg\n", "cp1252"),
        ("x,city\n" + "1,Paris\n" * 40_000 + "2,Besançon\n", "cp1252"),
        ("名前,年齢,住所\nさくら,23,東京\nたろう,31,大阪\n", "cp932"),
    ],
    ids=lambda value: value[:9],
)
def test_encodings(read, contents, content, encoding):
    assert contents(read(content.encode(encoding))) == contents(read(content))


def test_encoding_option(read):
    assert read("город,y\n1,2\n".encode("cp1251"), encoding="cp1251").names == ["город", "y"]
    with pytest.raises(InputError, match="Line 1 is not utf-8"):
        read(KOREAN.encode("cp949"), encoding="utf-8")
    with pytest.raises(InputError, match="unknown"):
        read(KOREAN, encoding="klingon")


def test_a_sheet_keeps_digits_codes_and_dates(read, contents):
    rows = [
        [],
        [None, "Report"],
        [None, "x", "zip", "when", "ok"],
        [None, 1.2e-12, "01234", datetime.date(1970, 1, 3), True],
        [None, 1 / 3, "90210", datetime.datetime(1970, 1, 3, 12), False],
        [None, "NA", "90210", None, True],
    ]
    assert contents(read(workbook(Data=rows))) == {
        "x": [1.2e-12, 1 / 3, None],
        "zip": ["01234", "90210", "90210"],
        "when": [2, 2.5, None],
        "ok": [1, 0, 1],
    }


def test_a_late_word_in_a_sheet_is_reported_by_row(read):
    table = read(workbook(Data=[[], ["x", "g"], *[[1, "two\nlines"]] * 1500, ["oops", "a"]]))
    with pytest.raises(InputError, match="'oops' on row 1503"):
        table.column("x")


def test_the_decimal_option_leaves_a_sheets_own_numbers_alone(read, contents):
    assert contents(read(workbook(Data=[["x"], [1.234], ["1.234"]]), decimal=",")) == {"x": [1.234, 1234]}


def test_an_open_document_sheet(read, contents):
    def row(*cells):
        spelled = (
            f'<table:table-cell office:value-type="float" office:value="{cell}"/>'
            if isinstance(cell, float)
            else f'<table:table-cell office:value-type="string"><text:p>{cell}</text:p></table:table-cell>'
            for cell in cells
        )
        return f"<table:table-row>{''.join(spelled)}</table:table-row>"

    rows = row("x", "g") + row(1.5, "a") + row("NA", "b")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    assert contents(read(buffer.getvalue())) == TABLE


def test_choosing_a_sheet(read):
    book = workbook(Cover=[["Notes"]], One=[["a", "b"], [1, 2]], Two=[["c", "d"], [3, 4]])
    assert "sheet 'One' of 3" in read(book).note
    assert (
        read(book, sheet="two").names
        == read(book, sheet=3).names
        == read(book, sheet="3").names
        == ["c", "d"]
    )
    with pytest.raises(InputError, match="'Cover', 'One', 'Two'"):
        read(book, sheet="Three")


def test_json_lines_report_their_line(read):
    with pytest.raises(InputError, match="'oops' on line 4"):
        read('{"x": 1}\n\n{"x": 2, "y": [1]}\n{"x": "oops"}\n').column("x")
    with pytest.raises(InputError, match="Line 2 is not a JSON object"):
        read('{"x": 1}\n{"x": \n')


@pytest.mark.parametrize(
    "content",
    [
        b"\x1f\x8b\x08cut",
        b"PK\x03\x04cut",
        b"PAR1\x15cut",
        b"ARROW1\0\0cut",
        b"\x89PNG\r\n\x1a\n\0\0\0\r",
        b"<html>\n<p>",
    ],
)
def test_damaged_and_foreign_files(read, content):
    with pytest.raises(InputError):
        read(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv")


def test_a_plain_file_loads_no_other_reader(tmp_path):
    (tmp_path / "a.csv").write_text(KOREAN, encoding="utf-8")
    script = "from slopewise.table.files.opening import read_table; read_table('a.csv'); "
    script += "import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"charset_normalizer", "fastexcel", "pandas", "pyarrow"}.intersection(loaded)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.none() | st.floats(allow_nan=False, allow_infinity=False),
            st.none() | st.text('ab 한é,;|\t"\n#', max_size=6).map(lambda middle: f"w{middle}w"),
            st.integers(-(10**6), 10**6),
        ),
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    gap=st.sampled_from(["", "NA", "?"]),
    above=st.sampled_from([[], [["A title"], []], [["# made by hand"]]]),
    between=st.sampled_from([[], [[]], [["x", "g", "y"]]]),
)
def test_round_trip(
    tmp_path_factory, contents, rows, separator, mark, line_end, quoting, encoding, gap, above, between
):
    rows = [(0.5, "w", 1), *rows]
    spelled = [[gap if x is None else repr(x).replace(".", mark), g or gap, y] for x, g, y in rows]
    lines = []
    for row in [*above, ["x", "g", "y"], spelled[0], *between, *spelled[1:]]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + line_end)
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes("".join(lines).encode(encoding))
    assert contents(read_table(path)) == dict(zip("xgy", map(list, zip(*rows, strict=True)), strict=True))


def test_a_json_array(read, contents):
    assert contents(read(pl.DataFrame(TABLE).write_json())) == TABLE
    with pytest.raises(InputError, match="'oops' on row 3"):
        read('[\n {"x": 1},\n {"x": 2}, {"x": "oops"}]').column("x")
    with pytest.raises(InputError, match="Row 2 is not a JSON object"):
        read('[{"x": 1}, 2]')
    with pytest.raises(InputError, match=r"cut short .*line 2"):
        read('[{"x": 1},\n{"x"')


@pytest.fixture
def grades():
    pandas = pytest.importorskip("pandas")
    cells, order = ["mid", "high", None, "low"] * 1000, ["none", "low", "mid", "high"]
    ranked, plain = (pandas.Categorical(cells, order, ordered) for ordered in (True, False))
    return pandas.DataFrame({"ranked": ranked, "plain": plain, "y": [k % 13 / 2 for k in range(4000)]})


@pytest.mark.parametrize("form", ["parquet", "feather", "stream"])
def test_an_ordered_categorical_keeps_its_order(read, cells, grades, form):
    pa, buffer = pytest.importorskip("pyarrow"), io.BytesIO()
    if form == "stream":
        with pa.ipc.new_stream(buffer, (whole := pa.table(grades)).schema) as stream:
            stream.write(whole)
    else:
        getattr(grades, f"to_{form}")(buffer)
    table = read(buffer.getvalue())
    assert table.column("ranked").levels == ("low", "mid", "high")
    assert table.column("plain").levels == ("high", "low", "mid")
    assert cells(table.column("ranked"))[:4] == ["mid", "high", None, "low"]


def test_parquet_in_parts_has_the_baseline_of_its_frame(grades, tmp_path):
    grades.sort_values("ranked", ascending=False).to_parquet(path := tmp_path / "a", row_group_size=500)
    whole, parts = (
        sw.fit(data, features="ranked", **o) for data, o in [(grades, {}), (path, {"memory": "50KB"})]
    )
    assert parts.to_dict()["coef"] == pytest.approx(whole.to_dict()["coef"])


def test_an_order_that_cannot_be_read_is_mentioned(read, grades, monkeypatch):
    monkeypatch.setattr(columnar, "find_spec", lambda name: None)
    assert read(grades.to_parquet()).note.startswith("the levels of 'ranked', 'plain' sorted (install")
    grades.to_feather(buffer := io.BytesIO())
    with pytest.raises(InputError, match="install pyarrow"):
        read(buffer.getvalue())


@pytest.mark.parametrize(
    "rows", ['[\n{"x": 1, "y": 2},\n{"x": 3, "y": 4}\n]', '{"x": 1, "y": 2}\n{"x": 3, "y": 4}']
)
@pytest.mark.parametrize(
    ("around", "cause"),
    [
        ("```json\n%s\n```\n", "code fence"),
        ("Here it is:\r\n\r\n```\r\n%s\r\n```\r\nEnjoy.", "code fence"),
        ("// rows\n%s", "Line 1 has a comment"),
        ("\n/* all\nrows */ %s", "Line 2 has a comment"),
        ("# rows\n%s", "Line 1 has a comment"),
        ("# saved Jan 5, 2024\n%s", "Line 1 has a comment"),
        ("%s // rows", "Line [24] has a comment"),
    ],
)
def test_what_wraps_json_is_named(read, rows, around, cause):
    with pytest.raises(InputError, match=cause):
        read(around % rows)


def test_a_comment_inside_json_is_named(read):
    with pytest.raises(InputError, match="Line 2 has a comment"):
        read('[\n// first\n{ /* id */ "x": "http://a"}]')


def test_fenced_json_in_a_cell_is_text(read):
    assert read('y,reply\n1,"See:\n```json\n{""a"": 1}\n```"\n2,no\n').n_rows == 2


def test_a_header_that_starts_with_a_hash_is_no_comment_on_json(read):
    assert read("#tags\ty\n{}\t1.5\n{}\t2\n").n_rows == 2


def test_an_unnamed_column_of_an_arrow_file_labels_its_rows(tmp_path):
    frame = pl.DataFrame({"": [7, 3, 9, 4, 1], "x": [1.0, 2, 4, 3, 6], "y": [1.5, 2, 3, 5, 4]})
    frame.write_ipc(tmp_path / "a.arrow")
    assert list(sw.fit(tmp_path / "a.arrow").to_dict()["coef"]) == ["(Intercept)", "x"]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_rows_are_found_inside_a_wrapper(read, contents, indent):
    rows = pl.DataFrame(TABLE).to_dicts()
    assert contents(read(json.dumps({"count": 2, "data": rows, "links": {}}, indent=indent))) == TABLE
    assert read(json.dumps({"age": 3, "items": rows}, indent=indent), expected=["age"]).n_rows == 1
    with pytest.raises(InputError, match="orient='records'"):
        read(json.dumps(TABLE, indent=indent))


def test_a_nested_json_value_is_no_level(read):
    table = read(json.dumps([{"geo": {"lat": at}, "y": at} for at in range(3)]))
    with pytest.raises(InputError, match="'geo' holds lists, records or bytes"):
        table.column("geo")
    assert table.column("y").values.tolist() == [0, 1, 2]
