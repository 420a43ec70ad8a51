"""Lists, dictionaries and arrays follow the same rules as frames."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array

from slopewise.table.sources import open_table, target_column


@pytest.mark.parametrize("make", [list, np.array, lambda rows: np.array(rows, np.float32)])
def test_markers_among_rows_of_numbers(contents, make):
    table = open_table(make([[1, -999], [-999, 4]]), {"na": ["-999"]})
    assert contents(table) == {"x1": [1, None], "x2": [None, 4]}


def test_markers_in_sparse_rows(read):
    matrix = coo_array([[1, -999], [0, 4]])
    for table in open_table(matrix, {"na": ["-999"]}), read("1 1:1 2:-999\n0 2:4\n", na=["-999"]):
        np.testing.assert_array_equal(table.values.toarray(), [[1, np.nan], [0, 4]])
    assert matrix.data.min() == -999


def test_spelling_options_reach_rows_of_text(contents):
    rows = [["1,250", "01/02/1970", "a"], ["2,500", "02/01/1970", "-"]]
    table = open_table(rows, {"decimal": ",", "dates": "dmy", "na": ["-"]})
    assert contents(table) == {"x1": [1.25, 2.5], "x2": [31, 1], "x3": ["a", None]}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ([np.datetime64("1970-01-03", "ns"), None], [2, None]),
        ([np.timedelta64(86_400 * 10**9, "ns"), None], [1, None]),
        (np.array([2, 3], "timedelta64[D]"), [2, 3]),
        ([Decimal("NaN"), Decimal("1.5")], [None, 1.5]),
        ([10**45, 1], [1e45, 1]),
    ],
)
def test_values_that_polars_would_not_take(contents, given, wanted):
    assert contents(open_table({"x": given}, {})) == {"x": wanted}


def test_names_that_polars_would_not_take(contents):
    assert contents(open_table({1: [1], "1": [2], "": [3]}, {})) == {"1": [1], "1_2": [2], "x3": [3]}
    assert target_column(pd.Series(["b", "a"], name="^a$"), 2).levels == ("a", "b")
