"""The options for reading apply to a y, weights and offsets given as values."""

import numpy as np
import pandas as pd
import pytest

import slopewise as sw

X = np.array([[1.0], [2], [3], [4], [5]])
Y = [2.5, 4.5, -999, 8.5, 10.5]


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {"na": "-999"}),
        (np.float32(Y), {"na": "-999"}),
        (pd.Series(Y), {"na": "-999"}),
        (pd.Series(Y, dtype=object), {"na": "-999"}),
        (pd.DataFrame({"y": Y}), {"na": "-999"}),
        ([2.5, 4.5, "gone", 8.5, 10.5], {"na": "gone"}),
        (["2,5", "4,5", "-", "8,5", "10,5"], {"na": "-", "decimal": ","}),
    ],
)
def test_y(y, options):
    model = sw.fit(X, y, **options)
    assert model.predict([[3]]) == pytest.approx([6.5])
    result = model.evaluate(X, y, **options)
    assert (result["n_used"], result["rmse"]) == (4, pytest.approx(0, abs=1e-9))
    with pytest.warns(UserWarning, match="1 of 5 rows"):
        assert sw.path(X, y, [1e-9], **options).coef[0] == pytest.approx([2])


@pytest.mark.parametrize("make", [list, np.array, lambda y: pd.Series(y, dtype="category")])
def test_labels(make):
    model = sw.fit(X, make([" a", "b", "gone", " a", "b"]), na="gone", decimal=",")
    assert (model.classes, model.to_dict()["n_used"]) == ([" a", "b"], 4)


def test_weights_and_offsets():
    y, marked = [2.5, 4.5, 0, 8.5, 10.5], [1, 1, 99, 1, 1]
    model = sw.fit(X, y, weights=marked, na="99")
    assert model.predict([[3]]) == pytest.approx([6.5])
    assert model.evaluate(X, y, weights=marked, na="99")["n_used"] == 4
    with pytest.raises(sw.InputError, match="Offsets given as values"):
        sw.fit(X, y, offset=marked, na="99")
    with pytest.raises(sw.InputError, match="Offsets given as values"):
        sw.fit(X, y, offset=marked).predict(X, offset=marked, na="99")


def test_partitions():
    da = pytest.importorskip("dask.array")
    x, y = da.from_array(X, chunks=(3, 1)), da.from_array(np.array(Y), chunks=3)
    model = sw.fit(x, y, na="-999")
    assert model.predict([[3]]) == pytest.approx([6.5])
    assert model.evaluate(x, y, na="-999")["n_used"] == 4
