import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slopewise.errors import InputError
from slopewise.table.base import CellType
from slopewise.table.frames import from_frame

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
