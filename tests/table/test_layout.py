from itertools import chain, groupby, product

import numpy as np
import polars as pl
import pytest

from slopewise.errors import InputError
from slopewise.table import names
from slopewise.table.files import opening
from slopewise.table.text import decoding
from slopewise.table.text.totals import Totals

ROWS = "1.5,a,10\n2.5,b,20\n4,a,35\n"
PLAIN = "x,g,y\n" + ROWS
TABLE = {"x": [1.5, 2.5, 4], "g": ["a", "b", "a"], "y": [10, 20, 35]}
LONG = "x,g,y\n" + ROWS * 100

SAME_TABLE = {
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", " "),
    "aligned": "  x  g   y\n1.5  a  10\n2.5  b\t20 \n  4  a  35\n",
    "single-quoted names": "'x','g','y'\n" + ROWS,
    "spaces and decimal commas": PLAIN.replace(",", " ").replace(".", ","),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "doubled cr": PLAIN.replace("\n", "\r\r\n"),
    "mixed line ends": "x,g,y\r\n1.5,a,10\n2.5,b,20\r4,a,35",
    "title": "Sales report\n\n" + PLAIN,
    "many titles": "A\nB\nC\nD\nE\nF\n" + PLAIN,
    "title with commas": "Sales, by month, 2024\n" + PLAIN,
    "padded title": "Sales report,,\n,,\n" + PLAIN,
    "export details": "Source,survey\nYear,2024\n\n" + PLAIN,
    "comments": '# one, two, "three\n' * 300 + PLAIN,
    "comment between rows": PLAIN.replace("2.5", "# checked\n2.5"),
    "commented header": "# " + PLAIN,
    "group names": "Inputs,,Output\n" + PLAIN,
    "units": "x,g,y\n(cm),,(kg)\n" + ROWS,
    "code fence": f"```csv\n{PLAIN}```\n",
    "blank rows": "\nx,g,y\n\n1.5,a,10\n  \n2.5,b,20\n,,\n4,a,35\n\n,,\n",
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "empty leading column": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "separator after rows only": "x,g,y\n" + ROWS.replace("\n", ",\n"),
    "separator after header only": "x,g,y,\n" + ROWS,
    "repeated header": PLAIN.replace("2.5", "\ufeffx,g,y\n2.5"),
    "padding": PLAIN.replace(",", " , "),
    "padded quotes": PLAIN.replace(",a,", ', "a" ,'),
    "totals": PLAIN + "Total,,65\n",
    "totals labelled among words": PLAIN + "8,합계,65\n",
    "totals first": "x,g,y\n8,Total,65\n" + ROWS,
    "totals without a label": PLAIN + "8,,65\n",
    "totals and means": PLAIN + "8,Total,65\n2.67,Mean,21.7\n",
    "footnote": PLAIN + "Source: a survey\n",
    "footnote set apart": PLAIN + "\nAll figures are provisional\n",
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
@pytest.mark.parametrize("map_from", [1, 2**24], ids=["mapped", "read"])
def test_every_layout_gives_the_same_table(read, contents, monkeypatch, content, map_from):
    monkeypatch.setattr(opening, "_MAP_FROM_BYTES", map_from)
    assert contents(read(content)) == TABLE


def test_only_an_unusual_file_has_a_note(read):
    assert read(PLAIN + "\n").note is None
    note = read("Title\n" + PLAIN.replace(",", ";") + "Total;;65\n").note
    assert note == "semicolon-separated; skipped the text above line 2; skipped the totals on line 6"


@pytest.mark.parametrize(
    ("rows", "skipped"),
    [
        ("a,1 b,2 소계,3 c,4 d,8 소계,12 합계,15", "4, 7, 8"),
        ("전국,15 소계,3 a,1 b,2 소계,12 c,4 d,8", "2, 3, 6"),
        ("a,1 b,2 East\xa0Total,3 c,4 d,8 West\xa0Total,12 Sum,15", "4, 7, 8"),
    ],
)
def test_subtotals_that_add_up_are_skipped(read, contents, rows, skipped):
    content = "g,y\n" + rows.replace(" ", "\n")
    table = read(content)
    assert contents(table) == {"g": list("abcd"), "y": [1, 2, 4, 8]}
    assert table.note == f"skipped the totals on lines {skipped}"
    assert content.splitlines()[int(table.place(2).removeprefix("line ")) - 1] == "c,4"
    wrong = read(content.replace("b,2", "b,5"))
    assert (wrong.n_rows, wrong.note) == (7, f"kept totals that do not add up, as on line {skipped[0]}")


def test_a_level_called_total_is_data(read):
    assert read(PLAIN + "3,Total,12\n").n_rows == 4


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "Title\n" + ROWS,
        "1,5;a;10\n2,5;b;20\n4;a;35\n",
        "1,,\n2,b,20\n4,a,35\n",
        "a,u,p\nb,v,q\na,u,q\n",
    ],
)
def test_no_header(read, content):
    table = read(content)
    assert (table.named, table.names, table.n_rows) == (False, ["x1", "x2", "x3"], 3)


@pytest.mark.parametrize(
    "content",
    [
        "country,2019,2020\nA,1.5,2.5\nB,3,4\n",
        "0,1,2\n0.5,1.5,2.5\n1.5,0.5,1\n",
        "#,name,y\n1,a,2\n2,b,3\n",
        "# of rooms,g,y\n1,a,2\n2,b,3\n",
        "x^2,g,y\n1,a,2\n2,b,3\n",
        "size,colour,kind\nbig,red,a\nsmall,red,b\n",
    ],
)
def test_odd_headers(read, content):
    assert read(content).names == content.splitlines()[0].split(",")


def test_a_doubtful_first_line_needs_a_flag(read):
    content = "1.5,oops,3\n1,2,3\n4,5,6\n"
    with pytest.raises(InputError, match=r"Line 1 .*--header or --no-header"):
        read(content)
    assert read(content, header=True).n_rows == 2
    assert read(content, header=False).n_rows == 3


def test_expected_names_settle_a_short_file(read):
    assert read("red,big\n", expected=["x1", "x2"]).n_rows == 1
    assert read("1,2,\n", expected=["x1", "x2", "x3"]).names == ["x1", "x2", "x3"]
    assert read("10,20\n1,2\n", expected=["10", "20"]).names == ["10", "20"]


def test_prediction_keeps_a_row_of_missing_values(read, contents):
    assert contents(read("a,b\n,\n1,2\n,\n3,4\n", expected=["a", "b"]))["a"] == [None, 1, None, 3]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1,5\n2,5\n3\n", [1.5, 2.5, 3]),
        ("x\nNew York\nSan Jose\n", ["New York", "San Jose"]),
        ("x\nGroup 1\nGroup 2\n", ["Group 1", "Group 2"]),
        ("x\n1970-01-02 12:00\n", [1.5]),
    ],
)
def test_one_column_is_not_split(read, contents, content, values):
    assert contents(read(content)) == {"x": values}


def test_repeated_names_are_numbered(read):
    assert read("a,a,a_2,,b\n1,2,3,4,5\n").names == ["a", "a_3", "a_2", "x4", "b"]


@pytest.mark.parametrize(
    "content",
    [
        ",a,b\n0,5,6\n1,7,8\n",
        '"","a","b"\n"1",5,6\n"2",7,8\n',
        '"a" "b"\n"1" 5 6\n"2" 7 8\n',
        "a\tb\np\t5\t6\nq\t7\t8\n",
    ],
)
def test_unnamed_index(read, contents, content):
    table = read(content)
    assert table.index_names == ("x1",)
    assert contents(table)["a"] == [5, 7]


@pytest.mark.parametrize("row", ["1,a", "1", "1,a,2,3", "1,Smith, John,", '1,"a,b"'])
@pytest.mark.parametrize(
    ("before", "after"), [("x,g,y\n", ROWS), (LONG, ROWS), (LONG, "")], ids=["top", "deep", "last"]
)
def test_a_ragged_row_is_refused(read, row, before, after):
    with pytest.raises(InputError, match=f"Line {before.count(chr(10)) + 1} has . field"):
        read(f"{before}{row}\n{after}")


@pytest.mark.parametrize("header", ["x,g", "x,g,y,z", "a,b,c,d,e,f"])
def test_a_header_of_another_width_is_refused(read, header):
    with pytest.raises(InputError, match="Line 2 has 3 fields"):
        read(f"{header}\n{ROWS}")


def test_an_unclosed_quote_does_not_swallow_rows(read):
    with pytest.raises(InputError, match="Line 3 has a quotation mark"):
        read('x,g\n1,a\n2,"b\n3,c\n4,d\n')


def test_quotes_inside_a_bare_cell_are_text(read, contents):
    assert contents(read('x,g\n1,5" nail\n2,b\n3,6" nail\n'))["g"] == ['5" nail', "b", '6" nail']


@pytest.mark.parametrize(("blank", "line"), [("", 5), ("\n", 6)])
def test_lines_count_titles_blanks_and_breaks_in_cells(read, blank, line):
    assert read(f'Title\nx,g\n1,"a\nb"\n{blank}2,c\n').place(1) == f"line {line}"


@pytest.mark.parametrize(("content", "message"), [("", "empty"), (" \n\n", "empty"), ("a,b\n", "no rows")])
def test_no_rows(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_separator_option(read):
    assert (
        read("a:b\n1:2\n", separator=":").names == read("a\tb\n1\t2\n", separator="tab").names == ["a", "b"]
    )
    with pytest.raises(InputError, match="--separator"):
        read(PLAIN, separator="::")


def test_limits(read, monkeypatch):
    monkeypatch.setattr(names, "MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="3 columns"):
        read(PLAIN)
    monkeypatch.setattr(decoding, "MAX_LINE_BYTES", 20)
    with pytest.raises(InputError, match="Line 5 is longer"):
        read(PLAIN + "9" * 30)


def test_bare_quotes_beside_a_cell_of_two_lines(read, contents):
    table = read('g,h,y\n5" x,"a""b",1\n"p\nq",b",2\n')
    assert contents(table) == {"g": ['5" x', "p\nq"], "h": ['a"b', 'b"'], "y": [1, 2]}


def test_commas_in_quoted_names_do_not_hide_spaces(read):
    assert read('name y\n"Ito, Ken" 1\n"Roe, Ann" 2\n').names == ["name", "y"]
    assert read('name y\n1 "Ito, Ken" 1\n2 "Roe, Ann" 2\n').names == ["x1", "name", "y"]


def test_a_code_among_numbers_does_not_make_a_header(read):
    tickets = ["A/5", "PC 1", "B2", "C3", "D4", *map(str, range(100, 110))]
    assert not read("".join(f"{i},{ticket},0\n" for i, ticket in enumerate(tickets))).named


def test_a_sparse_last_row_is_not_a_footnote(read):
    assert read("g,y\na,1\nb,2\n\nc,\n").n_rows == 3


def test_tabs_among_runs_of_spaces(read, contents):
    table = read(
        'mpg\thp weight\tname\n18.0   130.0  3504.\t"buick 320"\n15.0   ?  3693.\t"ford"\n9  95  4000\tvw\n'
    )
    assert contents(table) == {
        "mpg": [18, 15, 9],
        "hp": [130, None, 95],
        "weight": [3504, 3693, 4000],
        "name": ["buick 320", "ford", "vw"],
    }


@pytest.mark.parametrize("third", ["[0],inv_volts,inv_power", ",,class", "[-],[V],[W]", "Q1,Q2,Q3"])
def test_a_row_of_codes_below_the_units_is_skipped(read, contents, third):
    rows = "".join(f"m{at},{at}.5,{at * at}\n" for at in range(6))
    table = read(f"name,volts,power\nUnits,V,W\n{third}\n{rows}")
    assert contents(table)["power"] == [0, 1, 4, 9, 16, 25]
    assert table.note == "skipped the units on lines 2, 3"


@pytest.mark.parametrize("top", ["ND,ND\n", "-,-\n-,-\n", "<5,<2\n", "V,W\n<5,<2\n", "V,W\nND,BDL\n"])
def test_rows_of_markers_are_not_taken_for_units(read, top):
    rows = "".join(f"{at}.5,{at * at}\n" for at in range(30))
    with pytest.raises(InputError, match=r"'volts' has '(ND|-|<5)' on line"):
        read(f"volts,power\n{top}{rows}").column("volts")


def test_a_stray_below_the_units_is_not_skipped(read):
    rows = "".join(f"m{at},{at}.5,{at * at}\n" for at in range(6))
    with pytest.raises(InputError, match="'broken' on line 3"):
        read(f"name,volts,power\nUnits,V,W\nm,,broken\n{rows}").column("power")


def test_a_level_alone_in_the_first_row_is_no_title(read, contents):
    assert contents(read("red,,\nblue,1,2\nred,3,4\n"))["x1"] == ["red", "blue", "red"]


SALES = "".join(f"shop {i},{20 + i % 7}.25,{100 + 3 * i},{i % 5}%\n" for i in range(20))


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("", "Gesamtergebnis,462,2570,2%"),
        ("", "World,,2570,"),
        ("", "Overall,462,,"),
        ("", ",462.01,2570.02,2%"),
        (",462,2570,2%\n", ""),
        ("", "Total,462,2570,\nCount,20,20,20"),
        ("", "Total,462,2570,\nMy Report,,,\nAcme,,,"),
        ("", 'Report Total,462,2570,\n"Applied filters:\nnone",,,'),
        ("", "Mean,23.1,128.5,2%\nSD,1.98,17.7,1%\nMedian,23.25,128.5,2%"),
    ],
)
def test_totals_are_known_by_their_sums_whatever_stands_around_them(read, above, below):
    table = read(f"shop,price,units,share\n{above}{SALES}{below}\n")
    assert table.column("units").values.tolist() == list(range(100, 160, 3))
    assert "skipped the totals" in table.note


@pytest.mark.parametrize(
    "rows",
    [
        SALES + "World,500,3000,2%",
        SALES + "Max,21.25,130,2%",
        "".join(f"n{k},{2**k},{3 * 2**k},0%\n" for k in range(20)),
        "a,100,100,0%\n" * 5 + "b,500,500,0%",
    ],
)
def test_a_last_row_that_is_only_large_is_data(read, rows):
    assert read(f"shop,price,units,share\n{rows}").n_rows == len(rows.splitlines())


@pytest.mark.parametrize(
    "label",
    ["Total for {}", "Total {}", "Subtotal:", "{} Totals", "{} Ergebnis", "All", "Gesamt", "{} (Total)"],
)
def test_subtotals_under_other_labels(read, label):
    rows = f"g,y\na,1\na,2\n{label.format('a')},3\nb,4\nb,8\n{label.format('b')},{{}}\n"
    assert read(rows.format(12)).column("y").values.tolist() == [1, 2, 4, 8]
    assert read(rows.format(20)).n_rows == 6
    assert bool(read(rows.format(20)).note) == (label == "Subtotal:")


def rolled_up(rows, depth, label):
    """Each group's rows, then their sums. A row is three labels and two numbers."""
    if depth == 3:
        return rows
    groups = [rolled_up([*group], depth + 1, label) for _, group in groupby(rows, lambda row: row[depth])]
    sums = [round(sum(row[place] for row in rows), 2) for place in (3, 4)]
    return [*chain(*groups), (*rows[0][:depth], *[label] * (3 - depth), *sums)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("label", ["", "NULL", "Alle Orte"])
@pytest.mark.parametrize("step", [1, -1])
def test_nested_totals_are_known_by_their_sums_alone(read, seed, label, step):
    rng = np.random.default_rng(seed)
    cells = [cell for cell in product("pqr", "stu", "vwx") if rng.random() < 0.8]
    rows = [(*cell, int(rng.integers(1, 900)), round(rng.uniform(-5, 50), 2)) for cell in cells]
    lines = [",".join(map(str, row)) for row in rolled_up(rows, 0, label)[::step]]
    table = read("\n".join(["a,b,c,x,y", *lines]))
    assert table.column("x").values.tolist() == [row[3] for row in rows[::step]]
    assert "skipped the totals" in table.note


def test_a_compact_pivot_table_gives_its_details(read):
    rows = "East,303 a,101 b,202 West,1110 a,404 c,706 Grand_Total,1413".replace(" ", "\n")
    assert read(f"label,y\n{rows}").column("y").values.tolist() == [101, 202, 404, 706]


@pytest.mark.parametrize("doses", [[50, 50, 100, 100, 150, 150, 300], [25, 75, 100, 25, 75, 100, 200]])
def test_round_numbers_that_add_up_are_data(read, doses):
    assert read("dose,y\n" + "".join(f"{dose},{k}\n" for k, dose in enumerate(doses))).n_rows == 7


def test_a_total_of_few_rows_or_one_large_one_needs_two_exact_columns(read):
    rows = "g,x,y\na,901,9003\nb,12,407\nc,35,511\nd,48,620\nKingdom,996,{}\n"
    assert (read(rows.format(10541)).n_rows, read(rows.format(10500)).n_rows) == (4, 5)


@pytest.mark.parametrize(
    "rows",
    [
        "1,1,1,34 0,1,0,51 0,1,0,47 1,0,0,62 0,0,1,29 0,0,0,55 1,0,1,41 0,1,1,38",
        "p,4,93,1 q,5,57,1 r,3,11,1 Total,12,201,1 s,8,316,1 t,7,210,1",
        "p,95,1.71,1 q,95,1.73,1 r,95,1.72,1 Total,95,1.72,1 s,98,1.9,1",
        "p,149,119,1 q,149,119,2 r,149,119,3 s,149,119,4 t,596,476,6",
    ],
)
def test_rows_that_add_up_by_chance_are_data(read, rows):
    assert read("a,b,c,d\n" + rows.replace(" ", "\n")).n_rows == len(rows.split())


def test_tables_of_flags_and_small_counts_lose_no_row():
    rng = np.random.default_rng(0)
    for _ in range(60):
        counts = rng.poisson(rng.choice([0.1, 0.3, 2]), (30, rng.integers(7, 20))).astype(float)
        answers = pl.Series(rng.permutation(["All"] * 2 + ["Some"] * (counts.shape[1] - 2)))
        assert Totals.among([answers, *map(pl.Series, counts)]).skipped == []
        assert Totals.among([pl.Series(149 * counts[0]), pl.Series(counts[1])]).skipped == []


def test_a_level_called_all_does_not_hide_the_subtotals(read):
    rows = "g,y\nWeb,1\nAll,2\nTotal for East,3\nWeb,4\nShop,8\nTotal for West,12"
    assert read(rows).column("y").values.tolist() == [1, 2, 4, 8]


def test_rows_added_below_a_total_are_kept(read, contents):
    table = read(f"shop,price,units,share\n{SALES}Total,462,2570,\nnew shop,20,7,1%\n")
    assert contents(table)["units"] == [*range(100, 160, 3), 7]
    assert table.note.startswith("skipped the totals on line 22")


def test_row_names_may_be_aligned_by_tabs_and_spaces(read, contents):
    table = read("   \t  x  z y\nfirst \t\t1.5  7 \t10\nsecond_row \t2.5  8  20\nthird \t4   9   35\n")
    assert list(contents(table).values())[1:] == [[1.5, 2.5, 4], [7, 8, 9], [10, 20, 35]]


def test_flagged_numbers_and_json_by_columns_name_their_cause(read):
    flagged = "".join(f"{i}.5{['', '', ' p', '', '', ' e', '', '', ' b'][i % 9]},{i}\n" for i in range(40))
    with pytest.raises(InputError, match="where a number is expected"):
        read(f"v,y\n{flagged}").column("v")
    with pytest.raises(InputError, match="orient='records'"):
        read('{"x":{"0":1,"1":2},"y":{"0":3,"1":5}}')


@pytest.mark.parametrize("step", [1, -1])
def test_means_of_groups_are_skipped(read, step):
    def rows(east="2.33", label="East Average"):
        lines = ["East,1", "East,2", "East,4", f"{label},{east}", "West,8", "West,9", "West Average,8.5"]
        return read("\n".join(["g,y", *[*lines, "Grand Average,4.8"][::step]]))

    assert rows().column("y").values.tolist() == [1, 2, 4, 8, 9][::step]
    assert rows(east="3").n_rows == rows(label="Above Average").n_rows == 8


@pytest.mark.parametrize("n_plain", [1, 2])
def test_a_shared_year_does_not_make_a_level_a_mean(read, n_plain):
    lines = [
        f"{label},{year},{value}"
        for year in range(2010, 2014)
        for label, value in [*[("Batting", year % 7)] * n_plain, ("Batting Average", 31)]
    ]
    assert read("\n".join(["g,year,y", *lines])).n_rows == len(lines)


def test_a_total_and_a_mean_at_the_top_are_skipped(read):
    rows = "g,x,y\nTotal,60,120\n{}\na,10,20\nb,20,35\nc,30,65\n"
    assert read(rows.format("Average,20,40")).column("x").values.tolist() == [10, 20, 30]
    assert read(rows.format("Average,25,31")).n_rows == 5


@pytest.mark.parametrize(
    "printed",
    [
        " x | g |  y\n---+---+-----\n 1 | a |   2\n 2 | b | 5.5\n(2 rows)\n\n",
        "+---+---+-----+\n| x | g | y   |\n+---+---+-----+\n| 1 | a |   2 |\n| 2 | b | 5.5 |\n"
        "+---+---+-----+\n2 rows in set (0.00 sec)\n",
        "x    g   y\n---- --- -----\n1    a   2\n2    b   5.5\n\n(2 rows affected)\n\n\n"
        "Completion time: 2024-03-05T10:11:12.1234567+01:00\n",
        "x,g,y\n1,a,2\n2,b,5.5\n\n(2 rows affected)\n\nCompletion time: 2024-03-05T10:11:12.1234567+01:00\n",
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_what_a_database_client_prints_is_a_table(read, contents, printed, end):
    assert contents(read(printed.replace("\n", end))) == {"x": [1, 2], "g": ["a", "b"], "y": [2, 5.5]}
