"""New rows find their columns and levels however a program holds them."""

import sqlite3
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest

import slopewise as sw

TABLE = pd.DataFrame({"a": [1.0, 2, 3, 5, 8], "b": [9.0, 7, 8, 3, 4]}).eval("y = 1 + 2 * a - b")


def database_rows(frame):
    connection = sqlite3.connect(":memory:")
    frame.to_sql("t", connection, index=False)
    connection.row_factory = sqlite3.Row
    rows = connection.execute("select * from t").fetchall()
    connection.close()
    return rows


@pytest.mark.parametrize(
    "held",
    [
        lambda frame: [row for _, row in frame.iterrows()],
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: list(frame.itertuples()),
        lambda frame: pl.from_pandas(frame).to_struct(),
        lambda frame: frame.rename(columns=str.upper).iloc[0],
        lambda frame: next(frame.itertuples(index=False)),
        database_rows,
    ],
)
def test_rows_that_name_their_values_are_matched_by_name(held):
    predicted = sw.fit(TABLE).predict(held(TABLE[["b", "a"]]))
    assert len(predicted) in (1, 5) and predicted == pytest.approx(TABLE.y[: len(predicted)])


def test_a_row_is_matched_by_names_that_are_numbers():
    years = TABLE.set_axis([2019, 2020, "y"], axis=1)
    assert sw.fit(years).predict(years[[2020, 2019]].iloc[0]) == pytest.approx([-6])


def test_tuples_in_order_may_have_lost_some_names():
    spaced = TABLE.rename(columns={"b": "b c"})
    rows = list(spaced[["a", "b c"]].itertuples(index=False))
    assert sw.fit(spaced).predict(rows) == pytest.approx(TABLE.y)


def test_rows_that_were_fitted_by_position_are_predicted_so():
    rows = list(TABLE[["a", "b"]].set_axis(["x2", "x1"], axis=1).itertuples(index=False))
    assert sw.fit(rows, TABLE.y).predict(rows) == pytest.approx(TABLE.y)


def test_a_row_with_one_name_twice_is_refused():
    with pytest.raises(sw.InputError, match="name of its own"):
        sw.fit(TABLE).predict(TABLE[["a", "b", "b"]].iloc[0])


def test_columns_of_one_name_must_agree_unless_the_fit_had_them_too(tmp_path):
    model, joined = sw.fit(TABLE), pd.concat([TABLE[["b"]] * 2, TABLE], axis=1)
    joined.to_csv(path := tmp_path / "t.csv", index=False)
    for rows in joined, path:
        with pytest.raises(sw.InputError, match="Several columns are called 'b'"):
            model.predict(rows)
    with pytest.raises(sw.InputError, match="Several columns are called 'y'"):
        model.evaluate(pd.concat([TABLE[["y"]] * 2, TABLE], axis=1))
    assert model.predict(TABLE[["a", "b", "b"]]) == pytest.approx(TABLE.y)
    twice = TABLE.set_axis(["a", "a", "y"], axis=1)
    assert sw.fit(twice).predict(twice) == pytest.approx(TABLE.y)


def test_a_model_of_one_input_tells_a_row_from_a_column():
    model = sw.fit(TABLE.assign(y=3 * TABLE.a), features=["a"])
    assert model.predict(TABLE.iloc[2]) == pytest.approx([9])
    for name, labels in ("a", "abcde"), (None, "ABCDE"):
        assert model.predict(TABLE.a.set_axis(list(labels)).rename(name)) == pytest.approx(3 * TABLE.a)
    assert sw.fit(pd.DataFrame([1.0, 2, 4]), [2.0, 4, 8]).predict(pd.Series([3.0, 5])) == pytest.approx(
        [6, 10]
    )


def test_one_of_the_models_columns_never_stands_for_another():
    table = TABLE.set_axis(["T", "t", "y"], axis=1)
    with pytest.raises(sw.InputError, match="no column 'T'"):
        sw.fit(table).predict({"t": 1})
    with pytest.raises(sw.InputError, match="no column 'T'"):
        sw.fit(table, target="T").evaluate(table[["t", "y"]])


@pytest.mark.parametrize("mark", ["N/A", "NA", "?", "null"])
def test_a_learned_level_is_no_gap_when_it_comes_as_text(mark, tmp_path):
    table = pd.DataFrame({"g": pd.Categorical(["yes", "yes", "no", mark] * 3), "y": [10, 11, 5, 100] * 3})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    model = sw.fit(table, missing="fill")
    assert model.predict({"g": mark}) == pytest.approx([100])
    assert model.predict(path) == pytest.approx([10.5, 10.5, 5, 100] * 3)
    assert model.predict({"g": mark}, na=[mark]) == pytest.approx([10.5])
    assert sw.fit(table, target="g", alpha=0.1).evaluate(path)["n_used"] == 12


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        (pd.Series([0.1, 0.2] * 2, dtype="float32").astype("category"), 0.1),
        (pl.Series([time(8), time(9)] * 2), "08:00:00.000000000"),
    ],
)
def test_a_level_is_found_as_other_programs_write_it(column, cell):
    assert sw.fit({"g": column}, [1.0, 5.5, 2.0, 6.5]).predict({"g": cell}) == pytest.approx([1.5])


def test_counts_stay_whole_in_a_saved_model(tmp_path):
    model = sw.fit(TABLE.assign(y=[1, 4, 2, 8, 5.5]))
    model.save(tmp_path / "m.json")
    assert repr(sw.load(tmp_path / "m.json").to_dict()) == repr(model.to_dict())


def test_constant_columns_do_not_make_a_ridge_look_like_chance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = 0.1 * x + rng.normal(size=2000)
    assert sw.fit(np.c_[x, np.ones((2000, 40))], y, alpha=0.01).findings == []


@pytest.mark.parametrize("options", [{"features": ["b", "a"]}, {"formula": "y ~ b * a"}, {"offset": "a"}])
def test_an_array_that_fits_two_orders_needs_names(options):
    model = sw.fit(TABLE, **options)
    with pytest.raises(sw.InputError, match="could be 'b', 'a' or 'a', 'b'"):
        model.predict(TABLE[["a", "b"]].to_numpy())
    assert model.predict(TABLE.to_numpy()) == pytest.approx(model.predict(TABLE))


def test_inputs_alone_come_in_the_order_that_was_typed():
    model = sw.fit(TABLE.assign(c=1.0), target="y", features=["b", "a"])
    assert model.predict([9, 1]) == pytest.approx([-6])


def test_an_empty_last_cell_shifts_no_column(tmp_path):
    model = sw.fit(TABLE.assign(id=range(5))[["id", "a", "b", "y"]])
    (path := tmp_path / "t.csv").write_text("1000,1.5,\n")
    with pytest.raises(sw.InputError, match="could be 'a', 'b' or 'id', 'a', 'b'"):
        model.predict(path)
    path.write_text("1000,1.5,2,\n")
    assert model.predict(path) == pytest.approx([2])


def test_an_index_is_no_input(tmp_path):
    TABLE.to_csv(train := tmp_path / "train.csv", header=False, index=False)
    TABLE[["a", "b"]].to_csv(new := tmp_path / "new.csv")
    assert sw.fit(train).predict(new, header=True) == pytest.approx(TABLE.y)
    spaced = TABLE.set_axis(["a a", "b b", "y"], axis=1)
    assert sw.fit(spaced).predict(tuple(spaced.iloc[:, :2].itertuples())) == pytest.approx(TABLE.y)


def test_true_values_that_could_mean_something_else_are_refused():
    rng = np.random.default_rng(0)
    X, k = rng.normal(size=(60, 2)), np.arange(60) % 3
    assert sw.fit(X, k).evaluate(X, np.eye(3)[k]) == sw.fit(X, k).evaluate(X, k)
    for labels, one_hot in (k, np.eye(2)[k // 2]), (k + 1, np.eye(3)[k]):
        with pytest.raises(sw.InputError, match="give y as labels"):
            sw.fit(X, labels).evaluate(X, one_hot)
    with pytest.raises(sw.InputError, match="ambiguous"):
        sw.fit(X, k, positive=0).evaluate(X, k == 0)
    places = pd.DataFrame(X, columns=["x", "y"])
    with pytest.raises(sw.InputError, match="'y' is an input"):
        sw.fit(places, rng.normal(size=60)).evaluate(places)


def test_numbers_choose_columns_all_by_name_or_all_by_position():
    numbered = TABLE.set_axis([1, 2, "y"], axis=1)
    with pytest.raises(sw.InputError, match="1 is a column's name but 0 is not"):
        sw.fit(numbered, features=[0, 1])
    assert sw.fit(numbered, features=[2]).coefficients()["term"].to_list() == ["(Intercept)", "2"]
