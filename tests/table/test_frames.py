import datetime
import decimal
import json
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slopewise.errors import InputError
from slopewise.table.base import CellType
from slopewise.table.files.opening import read_table
from slopewise.table.frames import from_frame
from slopewise.table.sources import open_table

every_library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])


@every_library
def test_types(contents, make):
    given = {
        "float": [1.5, None, np.inf],
        "int": [1, None, 3],
        "bool": [True, None, False],
        "text": ["b", None, " a"],
        "money": ["$1,200", "NA", "$3"],
        "day": [datetime.date(1970, 1, 2), None, datetime.date(1970, 1, 4)],
        "time": [datetime.datetime(1970, 1, 2, 12, tzinfo=datetime.UTC), None, None],
        "span": [datetime.timedelta(hours=6), None, None],
        "exact": [decimal.Decimal("1.25"), None, None],
        "empty": [None, None, None],
    }
    assert contents(from_frame(make(given))) == given | {
        "text": ["b", None, "a"],
        "money": [1200, None, 3],
        "day": [1, None, 3],
        "time": [1.5, None, None],
        "span": [0.25, None, None],
    }


@every_library
def test_stored_types(cells, make):
    table = from_frame(
        make({"n": [1.0, 0.0], "id": [2**60, 2**60 + 1], "word": ["1", "many"], "list": [[1], [2]]})
    )
    assert cells(table.column("n", CellType("text"))) == ["1", "0"]
    assert cells(table.column("n", CellType("boolean"))) == [1, 0]
    assert len(table.column("id", as_category=True).levels) == 2
    with pytest.raises(InputError, match="'many' on row 2"):
        table.column("word", CellType("number"))
    with pytest.raises(InputError, match="lists"):
        table.column("list")


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_not_copied(make, dtype):
    frame = make({"x": np.arange(5, dtype=dtype)})
    values = from_frame(frame).column("x").values
    assert values.dtype == dtype
    assert np.shares_memory(values, frame["x"].to_numpy())


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_categoricals_keep_their_values_and_order(cells, convert):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["high", "low", None], ["low", "mid", "high"], ordered=True),
            "rank": pd.Categorical([10, 2, 10], [10, 2]),
        }
    )
    table = from_frame(convert(frame))
    assert table.column("size").levels == ("low", "high")
    assert cells(table.column("size")) == ["high", "low", None]
    assert table.column("rank").levels == (2, 10)
    assert cells(table.column("rank", CellType("number"))) == [10, 2, 10]


def test_polars_categoricals():
    schema = {"enum": pl.Enum(["z", "m", "a"]), "plain": pl.Categorical}
    table = from_frame(pl.DataFrame({"enum": ["a", "z"], "plain": ["2", "1"]}, schema=schema))
    assert (table.column("enum").levels, table.column("plain").levels) == (("z", "a"), ("1", "2"))


def test_pandas_names_and_extension_types(contents):
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None], "Int64"),
            "b": pd.array([True, None], "boolean"),
            "c": pd.array([0.5, None], "float64[pyarrow]"),
            "d": pd.arrays.SparseArray([0.0, 2.0]),
            "e": [1, "2"],
        }
    ).set_axis([0, "a", "a", ("b", 1), "e"], axis=1)
    wanted = {"0": [1, None], "a": [1, None], "a_2": [0.5, None], "('b', 1)": [0, 2], "e": [1, 2]}
    assert contents(from_frame(frame)) == wanted


def test_pandas_without_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import pandas as pd
from slopewise.table.frames import from_frame
frame = pd.DataFrame({"g": ["b", None], "n": pd.array([1, None]), "t": pd.to_datetime(["2024-01-01", None])})
table = from_frame(frame)
assert [table.column(name).type.kind for name in table.names] == ["text", "number", "date"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("convert", [pl.DataFrame, pd.DataFrame, pa.table])
def test_names_that_look_like_patterns_are_only_names(convert):
    table = from_frame(convert({"^a$": ["k", "m"], "^b($": ["1.5", "2"]}))
    assert table.column("^a$").levels == ("k", "m")
    assert table.column("^b($").values.tolist() == [1.5, 2]


def _carriers(frame, tmp_path):
    yield from_frame(pa.table(frame))
    if frame["a"].dtype != "category":  # pandas cannot read these back from a file.
        frame.to_feather(tmp_path / "t.feather")
        yield read_table(tmp_path / "t.feather")
        frame.to_parquet(tmp_path / "t.parquet")
        yield read_table(tmp_path / "t.parquet")
        yield from_frame(pl.read_parquet(tmp_path / "t.parquet"))


_FREQUENCIES = ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms"]


@pytest.mark.parametrize(
    "values",
    [
        *(pd.period_range("1969-12-30", periods=4, freq=frequency) for frequency in _FREQUENCIES),
        pd.interval_range(8, 12),
        pd.interval_range(0.5, 4.5, closed="left"),
        pd.interval_range(pd.Timestamp("2024-01-01"), periods=4),
        pd.cut([1, 7, 12, 3], [0, 5, 10, 15]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_saved_periods_and_intervals_read_as_the_frame_does(values, tmp_path):
    frame = pd.DataFrame({"a": pd.Series(values).reindex([2, 0, -1, 1, 0]).reset_index(drop=True)})
    wanted = from_frame(frame).column("a")
    for table in _carriers(frame, tmp_path):
        found = table.column("a")
        assert (found.type, found.levels) == (wanted.type, wanted.levels)
        np.testing.assert_array_equal(found.values, wanted.values)


def test_the_command_keeps_the_order_of_saved_bins(command, tmp_path):
    bins = pd.cut(np.array([1, 7, 12, 3, 8, 13, np.nan]), [0, 5, 10, 15])
    pd.DataFrame({"a": bins, "y": np.arange(7) / 3}).to_feather(tmp_path / "t.feather")
    assert list(json.loads(command("fit", "t.feather", "--json").stdout)["coef"])[1:] == [
        "a=(5, 10]",
        "a=(10, 15]",
    ]


def test_other_extension_types_are_what_they_wrap():
    flags, texts = pa.array([1, 0], pa.int8()).cast(pa.bool8()), pa.array(["1.5", "2"], pa.json_())
    table = from_frame(pa.table({"flag": flags, "text": texts}))
    assert table.column("flag").type.kind == "boolean"
    assert table.column("text").values.tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("objects", "wanted"),
    [
        ([datetime.timedelta(hours=12), None, datetime.timedelta(2)], [0.5, np.nan, 2]),
        ([pd.Timedelta(hours=12), pd.NaT, pd.Timedelta(days=2)], [0.5, np.nan, 2]),
        ([Fraction(1, 2), None, Fraction(2)], [0.5, np.nan, 2]),
        ([Fraction(1, 2), 3, 2.5], [0.5, 3, 2.5]),
        ([True, 2.5, False, None], [1, 2.5, 0, np.nan]),
    ],
)
def test_objects_are_the_same_numbers_in_a_frame_and_a_dictionary(objects, wanted):
    for data in pd.DataFrame({"a": pd.Series(objects, dtype=object)}), {"a": objects}:
        column = open_table(data, {}).column("a")
        assert column.type.kind == "number"
        np.testing.assert_array_equal(column.values, wanted)
