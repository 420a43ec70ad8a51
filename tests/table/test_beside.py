"""A y, weights and offsets given beside the data, and how they are read and checked."""

import numpy as np
import pandas as pd
import polars as pl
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


FRAME = pd.DataFrame({"x": [3.0, 1, 2, 5, 4], "k": [1, 3, 1, 2, 4], "y": [2.5, 1.5, 4.5, 3.5, 9.5]})


@pytest.mark.parametrize("memory", [None, "1KB"])
def test_weights_named_in_a_list(tmp_path, memory):
    pd.concat([FRAME] * 20).to_csv(path := tmp_path / "rows.csv", index=False)
    line = np.polyfit(FRAME.x, FRAME.y, 1, w=np.sqrt(FRAME.k))
    model = sw.fit(path, weights=["k"], memory=memory)
    assert model.predict({"x": [2]}) == pytest.approx(np.polyval(line, [2]))
    rmse = np.average((np.polyval(line, FRAME.x) - FRAME.y) ** 2, weights=FRAME.k) ** 0.5
    assert model.evaluate(path, weights=("k",), memory=memory)["rmse"] == pytest.approx(rmse)
    for wrong in (("nosuch",), ["k", "x"], "k,x", ["1"] * 100):
        with pytest.raises(sw.InputError, match=r"nosuch|weights|k,x"):
            sw.fit(path, weights=wrong, memory=memory)
        with pytest.raises(sw.InputError, match=r"nosuch|weights|k,x"):
            model.evaluate(path, weights=wrong, memory=memory)


@pytest.mark.parametrize("option", ["features", "drop", "categorical"])
@pytest.mark.parametrize("make", [list, np.array, pd.Series])
def test_a_mask_is_not_taken_for_positions(option, make):
    with pytest.raises(sw.InputError, match="not by True and False"):
        sw.fit(FRAME, **{option: make([True, False, False])})


def test_any_two_indexes_must_agree():
    x, y, k = FRAME.x, FRAME.y, FRAME.k
    model = sw.fit({"x": x}, y)
    for call in (sw.fit, model.evaluate):
        for data, given, options in [
            ({"x": x.sort_values(), "y": y}, None, {}),
            ({"x": x.sort_values()}, y, {}),
            (x.to_numpy(), y, {"weights": k[::-1]}),
            (x.to_frame(), y.set_axis(range(5, 10)), {"weights": k.set_axis(range(9, 4, -1))}),
        ]:
            with pytest.raises(sw.InputError, match="differently ordered pandas indexes"):
                call(data, given, **options)
    assert sw.fit({"x": x}, y.set_axis(range(2, 7))).predict(x) == pytest.approx(model.predict(x))


def test_a_frame_as_y_is_looked_for_in_x():
    for frame in (FRAME, pl.DataFrame(FRAME.to_dict("list"))):
        with pytest.raises(sw.InputError, match="X still holds the target 'y'"):
            sw.fit(frame, frame[["y"]])
    x, y = FRAME[["x"]].to_numpy(), FRAME[["y"]].to_numpy()
    for make in (pd.DataFrame, pl.DataFrame):
        assert sw.fit(make(x), make(y)).predict(x) == pytest.approx(sw.fit(x, y).predict(x))
    parts = pytest.importorskip("dask.dataframe").from_pandas(FRAME, npartitions=2)
    with pytest.raises(sw.InputError, match="X still holds the target 'y'"):
        sw.fit(parts, parts[["y"]])


def test_an_estimators_weights_must_agree_with_its_y():
    with pytest.warns(sw.FindingWarning, match="differently ordered pandas indexes"):
        sw.LinearRegression().fit(FRAME[["x"]].to_numpy(), FRAME.y, sample_weight=FRAME.k[::-1])


def test_labels_of_another_set_beside_an_array_say_nothing_about_order():
    x, y, k = FRAME[["x"]].to_numpy(), FRAME.y, FRAME.k
    wanted = sw.fit(x, y, weights=k).predict(x)
    for index in range(20, 25), pd.MultiIndex.from_product([["a"], range(5)]):
        model = sw.fit(x, y.set_axis(index), weights=k.set_axis(range(7, 12)))
        assert model.predict(x) == pytest.approx(wanted)
