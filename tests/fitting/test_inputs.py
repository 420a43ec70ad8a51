"""What people pass in, and what the defaults make of it."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import slopewise as sw

RNG = np.random.default_rng(0)
X = RNG.integers(-40, 40, (90, 2)) / 8
Y = (X[:, 0] + RNG.logistic(size=90) * 2 > 0).astype(int)
COLUMNS = {"x1": X[:, 0], "x2": X[:, 1]}


def kinds(model):
    return {finding.kind: finding for finding in model.findings}


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X.astype(np.float32),
        X.astype(object),
        X.repeat(2, axis=1)[:, ::2],
        X.tolist(),
        COLUMNS,
        pd.DataFrame(X, columns=["x1", "x2"]),
        pd.DataFrame(X[:, ::-1], columns=["x2", "x1"])[["x1", "x2"]],
        pd.DataFrame(COLUMNS).to_dict("records"),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pa.table(COLUMNS),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_form_of_x_gives_the_same_model(x):
    model, plain = sw.fit(x, Y), sw.fit(X, Y)
    assert model.to_dict()["coef"] == pytest.approx(plain.to_dict()["coef"], rel=1e-10)
    np.testing.assert_allclose(model.predict_proba(x), plain.predict_proba(X), rtol=1e-10)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y.tolist(), [0, 1]),
        (Y[:, None].astype(np.float32), [0, 1]),
        (np.eye(2)[Y], [0, 1]),
        (2 * Y - 1, [-1, 1]),
        (Y == 1, [False, True]),
        (Y.astype(str), ["0", "1"]),
        (pd.Series(np.where(Y, "yes", "no")), ["no", "yes"]),
        (pd.Series(pd.Categorical.from_codes(Y, ["low", "high"], ordered=True)), ["low", "high"]),
        (pd.get_dummies(np.where(Y, "yes", "no")), ["no", "yes"]),
        (pl.Series(Y), [0, 1]),
    ],
    ids=str,
)
def test_every_form_of_y_gives_the_same_model(y, classes):
    model, plain = sw.fit(X, y), sw.fit(X, Y)
    assert model.classes == classes
    assert model.predict(X).tolist() == [classes[label] for label in plain.predict(X)]
    assert model.evaluate(X, y)["log_loss"] == pytest.approx(plain.to_dict()["log_loss"])


def test_tensors():
    torch = pytest.importorskip("torch")
    model = sw.fit(torch.tensor(X, requires_grad=True).float(), torch.tensor(Y)[:, None])
    np.testing.assert_allclose(model.predict_proba(torch.tensor(X)), sw.fit(X, Y).predict_proba(X))


def test_a_flat_list_is_one_row_or_one_column_as_the_model_needs():
    two, one = sw.fit(X, Y), sw.fit(X[:, 0], Y)
    assert two.predict_proba([7, 6]).tolist() == two.predict_proba([[7, 6]]).tolist()
    assert one.predict_proba([7, 6]).tolist() == one.predict_proba([[7], [6]]).tolist()
    assert two.predict_proba({"x2": 6, "x1": 7}).tolist() == two.predict_proba([7, 6]).tolist()
    with pytest.raises(sw.InputError, match="needs 2 columns"):
        two.predict([1, 2, 3])


@pytest.mark.parametrize(
    ("values", "model", "assumed"),
    [
        ([0, 1], "logistic", False),
        ([1, 2], "logistic", True),
        ([3, 70], "logistic", True),
        ([1, 2, 3], "softmax", True),
        (["a", "b", "c"], "softmax", False),
        ([2, 3, 4], "linear", False),
        ([0, 1, 3], "linear", False),
        (list(range(11)), "linear", False),
        ([0.0, 0.5, 1.0], "linear", False),
    ],
)
def test_the_model_follows_the_target(values, model, assumed):
    fit = sw.fit(X, np.resize(values, len(X)))
    assert (fit.to_dict()["model"], "assumed_model" in kinds(fit)) == (model, assumed)


def test_positive_and_reference(penguins):
    options = {"features": ["bill_length_mm", "sex"], "target": "species"}
    against_rest = sw.fit(penguins, **options, positive="gentoo", reference={"sex": "male"})
    assert against_rest.classes == ["not Gentoo", "Gentoo"]
    assert list(against_rest.to_dict()["coef"]) == ["(Intercept)", "bill_length_mm", "sex=female"]
    first, rebased = (sw.fit(penguins, **options, reference=r).to_dict() for r in (None, "species=Gentoo"))
    assert rebased["coef"]["Adelie"] == pytest.approx({k: -v for k, v in first["coef"]["Gentoo"].items()})
    assert rebased["se"]["Adelie"] == pytest.approx(first["se"]["Gentoo"])


def test_columns_that_would_wreck_the_fit_are_skipped_unless_named():
    table = {
        "order_id": RNG.permutation(90) + 500,
        "n_row": np.arange(90),
        "day": np.arange(90),
        "name": [f"customer {i}" for i in range(90)],
        "sparse": np.where(np.arange(90) < 40, X[:, 1], np.nan),
        "x1": X[:, 0],
        "y": Y,
    }
    model = sw.fit(table)
    assert [f.terms[0] for f in model.findings if f.kind == "column_skipped"] == [
        "order_id",
        "n_row",
        "name",
        "sparse",
    ]
    assert sw.fit(table, features=["sparse", "order_id"]).to_dict()["n_used"] == 40


@pytest.mark.parametrize("as_array", [True, False])
def test_missing_values_are_dropped_and_counted_or_filled(as_array):
    gappy = X.copy()
    gappy[:5, 0] = np.nan
    data = gappy if as_array else pd.DataFrame(gappy, columns=["x1", "x2"])
    dropped = sw.fit(data, Y)
    assert "x1: 5" in kinds(dropped)["rows_dropped"].message
    assert dropped.to_dict()["coef"] == pytest.approx(sw.fit(X[5:], Y[5:]).to_dict()["coef"])
    with pytest.warns(sw.FindingWarning, match="5 of 90 rows could not be scored"):
        assert dropped.predict(data).tolist() == [None] * 5 + dropped.predict(X[5:]).tolist()
    filled = np.nan_to_num(gappy, nan=np.median(X[5:, 0]))
    np.testing.assert_allclose(dropped.predict_proba(data, missing="fill"), dropped.predict_proba(filled))
    kept = sw.fit(data, Y, missing="fill")
    np.testing.assert_allclose(kept.predict_proba(data), sw.fit(filled, Y).predict_proba(filled))


def test_spellings_of_one_label_are_merged_at_fitting_and_prediction():
    clean = {
        "sex": np.where(X[:, 1] > 0, "male", "female").astype(object),
        "y": np.where(Y, "yes", "no").astype(object),
    }
    messy = {name: values.copy() for name, values in clean.items()}
    messy["sex"][:3] = [value.upper() for value in clean["sex"][:3]]
    messy["y"][:2] = [f" {value.title()}" for value in clean["y"][:2]]
    model = sw.fit(messy)
    assert [f.terms for f in model.findings if f.kind == "similar_labels"] == [["y"], ["sex"]]
    assert model.to_dict()["coef"] == pytest.approx(sw.fit(clean).to_dict()["coef"])
    assert model.predict_proba({"sex": ["Male "]}).tolist() == model.predict_proba({"sex": ["male"]}).tolist()


def test_a_level_with_a_stray_full_stop_is_pointed_out():
    table = {"place": ["north", "south", "St."] * 5 + ["South."], "y": np.arange(16) % 7 * 1.5}
    (finding,) = [f for f in sw.fit(table).findings if f.kind == "similar_labels"]
    assert finding.message.startswith("In place, only a full stop sets 'South.' apart")


def test_booleans_and_their_numbers_are_the_same_labels():
    wanted = sw.fit(X, Y, positive=0, class_weight={1: 3}).evaluate(X, Y)
    assert sw.fit(X, Y == 1, positive=0, class_weight={1: 3}).evaluate(X, Y) == wanted
    assert sw.fit(X, Y, positive=False, class_weight={True: 3}).evaluate(X, Y == 1) == wanted


def test_dropped_rows_say_what_filling_would_save_and_which_class_was_lost():
    y = [None, None, "rare", *np.where(Y, "yes", "no")[3:]]
    model = sw.fit({"a": np.where(np.arange(90) < 4, np.nan, X[:, 0]), "y": y})
    assert kinds(model)["rows_dropped"].message.endswith("--missing fill would keep 2.")
    assert kinds(model)["rare_class"].terms == ["rare"]


def test_genotypes_stay_apart():
    model = sw.fit({"gene": np.resize(["AA", "Aa", "aa"], 90), "y": Y})
    assert list(model.to_dict()["coef"]) == ["(Intercept)", "gene=Aa", "gene=aa"]


def test_a_class_of_one_row_and_a_possible_category_are_pointed_out():
    model = sw.fit({"rank": np.resize([1, 2, 3], 90), "y": ["typo", *np.where(Y, "yes", "no")[1:]]})
    assert (kinds(model)["rare_class"].terms, kinds(model)["possible_category"].terms) == (["typo"], ["rank"])


@pytest.mark.parametrize(
    ("name", "is_code"),
    [("zip", True), ("Postal Code", True), ("storeId", True), ("county_fips", True), ("paid", False)],
)
def test_whole_numbers_named_as_codes_are_a_possible_category(name, is_code):
    table = {name: np.resize(np.arange(12) * 7 + 98001, 90), "y": Y}
    assert ("possible_category" in kinds(sw.fit(table))) == is_code
    assert "possible_category" not in kinds(sw.fit(table, categorical=name))


@pytest.mark.parametrize("memory", [None, "1KB"])
def test_a_model_reads_two_digit_years_as_it_was_fitted(tmp_path, memory):
    years, file = np.arange(1935, 2025), tmp_path / "born.csv"
    spelled = [f"3/25/{year % 100:02}" for year in years]
    pl.DataFrame({"born": ["1/1/50", *spelled[1:]], "y": X[:, 0] + years}).write_csv(file)
    in_full = {"born": [None, *(f"{year}-03-25" for year in years[1:])], "y": X[:, 0] + years}
    with pytest.raises(sw.InputError, match="--first-year"):
        sw.fit(file, memory=memory)
    sw.fit(file, first_year=1930, na="1950-01-01", memory=memory).save(tmp_path / "m.json")
    expected = sw.fit(in_full).predict({"born": ["1955-03-25", "2021-03-25"]})
    assert sw.load(tmp_path / "m.json").predict({"born": ["3/25/55", "3/25/21"]}) == pytest.approx(expected)


def test_a_column_that_is_left_out_is_no_possible_category():
    rank = np.resize([1, 2, 3], 90)
    assert kinds(sw.fit({"rank": rank, "twice": 2 * rank, "y": Y}))["possible_category"].terms == ["rank"]


def test_held_out_rows_are_stratified_seeded_and_unseen():
    y = np.arange(90) < 20
    first, again, other = (sw.fit(X, y, test_size=0.3, seed=seed).to_dict() for seed in (1, 1, 2))
    assert first == again != other
    assert (first["n_used"], np.sum(first["test"]["confusion"], axis=1).tolist()) == (63, [21, 6])


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([], [], {}, "no rows"),
        (X, Y[:-1], {}, "X has 90 rows but y has 89"),
        (X, np.ones(90), {}, "is '1' in every row"),
        (np.where(X[3, 1] == X, np.inf, X), Y, {}, "is infinite in row"),
        ({"a": [1, np.inf, 2], "y": [1, 2, 4]}, None, {}, "'a' is infinite in row 2"),
        (X, np.where(Y, np.inf, 1), {}, "'y' is infinite"),
        (X * 1e200, Y, {}, "too large"),
        (X, Y, {"weights": -Y}, "cannot be negative"),
        (X, Y, {"weights": 0 * Y}, "Every weight is zero"),
        (pd.DataFrame(X), pd.Series(Y)[::-1], {}, "differently ordered pandas indexes"),
        (COLUMNS, None, {}, "--target; the columns are 'x1', 'x2'"),
        ({"price": Y, "size": Y}, None, {"target": "prise"}, "did you mean 'price'"),
        ({"a": Y, "y": Y}, None, {"features": ["a", "y"]}, "cannot also be a feature"),
        ([[1, 2], [3]], [0, 1], {}, "differ in length"),
        (X, X, {}, "not one-hot"),
        (X, Y, {"aplha": 1}, "did you mean alpha"),
        (X, Y, {"test_size": 20}, "test_size must be a share"),
        (X, Y, {"model": "linear", "positive": 1}, "cannot be given classes"),
        (X, Y, {"positive": 1, "reference": {"y": 1}}, "both the positive class and the reference"),
        (COLUMNS, Y, {"formula": "x1 + x2", "drop": "x2"}, "both dropped and used"),
        (X, Y, {"positive": 2}, "has no value '2'"),
        (X, X[:, 0], {"firth": True, "model": "linear"}, "for logistic models"),
        (X, np.resize(["a", "b", "c"], 90), {"model": "logistic"}, "needs two classes"),
    ],
)
def test_bad_input_gets_one_clear_sentence(x, y, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.fit(x, y, **options)


def test_advice_suits_an_empty_column_and_a_single_row():
    model = sw.fit({"x": [1, 2, None, 4, 7.0], "blank": [None] * 5, "y": [1.5, 2, 3, 4.5, 6]})
    messages = {finding.kind: finding.message for finding in model.findings}
    assert messages["column_skipped"] == "blank is skipped: it is missing in every row."
    assert messages["rows_dropped"].endswith("--missing fill would keep it.")


@pytest.mark.parametrize(
    "fit",
    [sw.fit, sw.path, partial(sw.fit, alpha="cv"), partial(sw.fit, solver="gd"), sw.LogisticRegression().fit],
)
def test_coefficients_that_cannot_fit_in_memory_are_refused(fit, monkeypatch):
    monkeypatch.setattr("slopewise.fitting.problem.available_memory", lambda: 10**8)
    X, y = sparse.eye_array(3000, 19_999, format="csr"), np.repeat(np.arange(200), 15).astype(str)
    with pytest.raises(sw.InputError, match=r"4,000,000 coefficients needs at least 0\.192 GB.*fewer"):
        fit(X, y)


@pytest.mark.parametrize("options", [{}, {"solver": "gd"}, {"alpha": "cv"}])
@pytest.mark.parametrize(("unit", "fault"), [(1e200, "large"), (1e-170, "small")])
def test_a_target_that_cannot_be_squared_is_refused(options, unit, fault):
    with pytest.raises(sw.InputError, match=rf"The target .* too {fault} to square"):
        sw.fit(np.arange(6.0), unit * np.array([1, 3, 2, 5, 4, 8]), **options)


def test_a_column_too_small_to_square_is_not_just_called_constant():
    model = sw.fit(np.arange(6.0)[:, None] ** [1, 2] * [1, 1e-170], [1.5, 3, 2, 5, 4, 8])
    assert "x2 is the same in every row used or too near 0 to square" in model.findings[0].message
