"""What a piece cannot know alone is settled as reading the table whole would settle it, or refused."""

import gzip
import io

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise.table.parts import pieces
from slopewise.table.parts.plain import read_plain
from slopewise.table.spelling.rules import Rules
from slopewise.table.text.layout import find_layout

SMALL = "60kB"
N = 6000


@pytest.fixture
def write(tmp_path):
    """Writes the given columns, then a target, as one file."""

    def write(tail="", header=True, **columns):
        table = pl.DataFrame({**columns, "y": np.random.default_rng(0).normal(5, 1, N).round(3)})
        (tmp_path / "t.csv").write_text(table.write_csv(include_header=header) + tail)
        return tmp_path / "t.csv"

    return write


def runs(*groups):
    """Equal runs of rows, each cycling through its own cells."""
    return [group[row % len(group)] for group in groups for row in range(N // len(groups))]


@pytest.mark.parametrize(
    "cells",
    [
        runs(["DE"], ["NA"], ["US"]),
        runs(["DE", "NA", "US"], ["Chile"]),
        runs(["true", "false"], ["false", "true"], ["maybe", "true"]),
        runs(["10%", "25%"], ["0"], ["150%", "3%"]),
        runs(["$1", "$3"], ["2", "7"]),
    ],
    ids=lambda cells: f"{cells[0]} to {cells[-1]}",
)
def test_spellings_that_differ_between_parts(write, same_fit, cells):
    path = write(x=cells)
    same_fit(sw.fit(path, memory=SMALL), sw.fit(path))


@pytest.mark.parametrize("groups", [(["150%", "9%"], ["45", "3"]), (["$1", "$3"], ["€2", "€7"])])
def test_units_that_differ_between_files(tmp_path, groups):
    for name, (first, second) in zip("ab", groups, strict=True):
        (tmp_path / f"{name}.csv").write_text(f"x,y\n{first},1\n{second},5\n{first},2\n")
    with pytest.raises(sw.InputError, match="write them all one way"):
        sw.fit(tmp_path)


@pytest.mark.parametrize("label", ["Total", "", "World"])
def test_totals_of_the_whole_file_are_not_taken_for_a_row(write, label):
    path = write(f"{label},{N * 2},{N * 5}\n", name=runs(["a", "b", "c"]), x=runs([1, 3]))
    with pytest.raises(sw.InputError, match=f"line {N + 2} looks like totals"):
        sw.fit(path, memory=SMALL)


def test_a_column_with_no_name_that_is_empty_in_some_parts(write, same_fit):
    path = write(header=False, x=runs([1, 2, 4]))
    lines = path.read_text().splitlines()
    path.write_text("".join(f"{line},{row % 7 if row < 4000 else ''}\n" for row, line in enumerate(lines)))
    same_fit(sw.fit(path, target="x2", memory=SMALL), sw.fit(path, target="x2"))


def test_a_long_quoted_cell_across_several_cuts(write, same_fit):
    path = write(note=["a"] * 3000 + ["some words\n" * 60_000] + ["b"] * 2999, x=runs([1.5, 2.0, 4.0]))
    same_fit(sw.fit(path, drop="note", memory="300kB"), sw.fit(path, drop="note"))


@pytest.mark.parametrize("memory", [None, "100kB"])
def test_ordered_levels_that_no_part_holds_together(shards, same_fit, memory):
    size = pl.Series(runs(["small"], ["medium"], ["large"]), dtype=pl.Enum(["small", "medium", "large"]))
    table = pl.DataFrame({"size": size, "y": np.random.default_rng(0).normal(size=N)})
    same_fit(sw.fit(shards(table, "parquet"), memory=memory), sw.fit(table))


@pytest.mark.parametrize("memory", [None, "100kB"])
def test_hive_folders_hold_columns(shop, same_fit, command, tmp_path, memory):
    table = shop.select("city", "visits", "age", "amount").with_columns(pl.col("city") + " si")
    for (city, visits), part in table.partition_by("city", "visits", as_dict=True, include_key=False).items():
        city = city.replace(" ", "%20") if city else "__HIVE_DEFAULT_PARTITION__"
        (folder := tmp_path / "hive" / f"city={city}" / f"visits={visits}").mkdir(parents=True)
        part.write_parquet(folder / "0.parquet")
    model = sw.fit(tmp_path / "hive", target="amount", memory=memory)
    same_fit(model, sw.fit(table, target="amount"))
    same_fit(sw.fit(tmp_path / "hive" / "*" / "*" / "*.parquet", target="amount"), model)
    model.save(tmp_path / "m.json")
    command("predict", "m.json", "hive", "--out", "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["visits"].sum() == table["visits"].sum()


def test_shards_packed_reordered_and_among_strays(shop, shards, same_fit):
    table = shop.select("age", "city", "visits", "amount")
    folder = shards(table)
    last = pl.read_csv(folder / "part-2.csv").select("amount", "visits", "city", "age")
    (folder / "part-2.csv").unlink()
    (folder / "part-2.csv.gz").write_bytes(gzip.compress(last.write_csv().encode()))
    (folder / "README").write_text("Sales, by day.\nAsk the shop, not us.\n")
    whole = sw.fit(table, target="amount", features=[0, 1])
    whole.save(folder / "model.json")
    same_fit(sw.fit(folder, target="amount", features=[0, 1], memory="150kB"), whole)
    table.write_csv(folder / "part-3.csv", include_header=False)
    with pytest.raises(sw.InputError, match="give all a header, or none"):
        sw.fit(folder, target="amount")


CELLS = st.from_regex(r"-?[0-9]{1,9}(\.[0-9]{0,9})?", fullmatch=True) | st.sampled_from(
    ["", "-", "1e3", "1.2.3"]
)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_the_compiled_reader_is_exact_or_gives_up(rows, end):
    text = "".join(f"{a},{b}{end}" for a, b in [("1.5", "-2"), *rows]).encode()
    columns = read_plain(io.BytesIO(text), 0, len(text), find_layout(b"a,b\n1,2\n3,4\n", Rules()))
    if columns is not None:
        assert columns.T.tolist() == [[1.5, -2], *([float(a), float(b)] for a, b in rows)]


def test_the_compiled_reader_beside_the_general_one(write, same_fit, monkeypatch):
    from slopewise.table.parts import plain

    read = []
    monkeypatch.setattr(pieces, "_LEAST_COMPILED_BYTES", 0)
    monkeypatch.setattr(plain, "read_plain", lambda *given: read.append(read_plain(*given)) or read[-1])
    path = write(
        code=runs(["10", "20"], ["10", "20"], ["07", "10"]), x=runs([0.1, -2.5, 4.0], [1.0, None, 3.0])
    )
    same_fit(sw.fit(path, memory=SMALL), sw.fit(path))
    assert {columns is None for columns in read} == {True, False}


def test_a_marker_that_fills_most_parts_is_still_a_stray(write):
    with pytest.raises(sw.InputError, match="'oops' on line 2002"):
        sw.fit(write(x=runs([str(n / 7) for n in range(99)], ["oops"], ["oops"])), memory=SMALL)


def test_columns_called_totals_are_not_totals(write, same_fit):
    path = write(totals=runs([1, 2, 4]), again=runs([3, 5]))
    path.write_text(path.read_text().replace("again", "totals"))
    same_fit(sw.fit(path, memory=SMALL), sw.fit(path))


@pytest.mark.parametrize(("last", "are_ranges"), [("60-", True), ("61-", False)])
def test_ranges_are_mentioned_only_if_all_parts_have_them(tmp_path, last, are_ranges):
    (folder := tmp_path / "parts").mkdir()
    texts = [f"{cell},{at}.5\n{cell},{at * at}\n" for at, cell in enumerate(["50-", "55-", last])]
    for at, text in enumerate(texts):
        (folder / f"{at}.csv").write_text("age,y\n" + text)
    (whole := tmp_path / "whole.csv").write_text("age,y\n" + "".join(texts))
    for source in folder, whole:
        assert ("ranges such as 55- as categories" in str(sw.fit(source))) == are_ranges


@pytest.mark.parametrize("na", [[], ["NA"]])
def test_codes_in_one_part_make_codes_of_all(tmp_path, na):
    for at, cell in enumerate(["007", "120", "130"]):
        (tmp_path / f"{at}.csv").write_text(f"zip,y\n{cell},{at}.5\n{cell},{at * at}\n")
    assert list(sw.fit(tmp_path, na=na).to_dict()["coef"])[1:] == ["zip=120", "zip=130"]


def test_a_categorical_of_digits_in_one_part_makes_categories_of_all(tmp_path):
    parts = pl.Series(["1", "2"] * 2, dtype=pl.Categorical), pl.Series([2, 3] * 5)
    for at, zone in enumerate(parts):
        pl.DataFrame({"zone": zone, "y": [row**0.5 for row in range(len(zone))]}).write_parquet(
            tmp_path / f"{at}.parquet"
        )
    assert list(sw.fit(tmp_path).to_dict()["coef"])[1:] == ["zone=2", "zone=3"]
