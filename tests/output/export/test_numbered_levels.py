"""Exports find a level that is a number under the spellings of integers and floats."""

import pandas as pd
import polars as pl
import pytest

import slopewise as sw


@pytest.mark.parametrize(
    ("levels", "cells", "unscored"),
    [
        ([1.0, 2.0, 0.5], ["1", "2.0", "0.5", "3"], 1),
        (["01", "1", "02"], ["01", "1", "1.0", "2", "2.0"], 1),
        (["02", "1.50"], ["02", "1.50", "2", "1.5"], 2),
    ],
)
def test_numbered_levels(agree, levels, cells, unscored):
    rows = pd.DataFrame({"k": pd.Categorical(levels * 3), "y": [at**0.5 for at in range(3 * len(levels))]})
    assert agree(sw.fit(rows), pl.DataFrame({"k": cells})) == unscored
