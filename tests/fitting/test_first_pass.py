"""A large linear fit takes X'X in the pass that checks its input."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Lasso

import slopewise as sw
from slopewise.design.matrix import Matrix

N_ROWS = 12_000


@pytest.fixture(params=["compiled", "plain"])
def table(request, compile_passes, monkeypatch):
    if request.param == "compiled":
        compile_passes()
    else:
        monkeypatch.setattr("slopewise.fitting.first_pass._LEAST_FUSED", 1)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 4)) + np.arange(4)
    return X, X @ [1, -2, 0.5, 0] + rng.normal(size=N_ROWS)


@pytest.fixture
def readings(monkeypatch):
    """How many times over the rows have been read, for X'X and for the columns' own sums."""
    counts, sweep, sums = {"products": 0.0, "sums": 0.0}, Matrix.sweep, Matrix.sums_and_squares

    def counted_sweep(x, *given):
        counts["products"] += ("grams" in given[-1]) * x.n_rows / N_ROWS
        return sweep(x, *given)

    def counted_gram(x, *given, gram=Matrix.gram):
        counts["products"] += x.n_rows / N_ROWS
        return gram(x, *given)

    def counted_sums(x, weights):
        counts["sums"] += x.n_rows / N_ROWS
        return sums(x, weights)

    monkeypatch.setattr(Matrix, "gram", counted_gram)
    monkeypatch.setattr(Matrix, "sweep", counted_sweep)
    monkeypatch.setattr(Matrix, "sums_and_squares", counted_sums)
    return counts


def figures(model):
    return model.coefficients().select("coef", "se").to_numpy().T


def assert_agrees(model, wanted, terms=slice(None)):
    np.testing.assert_allclose(figures(model)[:, terms], [wanted.params[terms], wanted.bse[terms]], rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_any_kind_of_number(table, dtype):
    X, y = ((100 * part).astype(dtype) for part in table)
    assert_agrees(sw.fit(X, y), sm.OLS(y.astype(float), sm.add_constant(X.astype(float))).fit())


def test_target_far_from_zero(table):
    X, y = table
    far = y + 1e12
    wanted = sm.OLS(far - 1e12, sm.add_constant(X)).fit()
    np.testing.assert_allclose(figures(sw.fit(X, far))[0, 1:], wanted.params[1:], rtol=1e-9)


def test_no_intercept(table):
    X, y = table
    assert_agrees(sw.fit(X, y + 100, intercept=False), sm.OLS(y + 100, X).fit())


@pytest.mark.parametrize("least", [0, 1])
def test_weights_are_copies_of_rows(table, readings, least):
    (X, y), weights = table, least + np.arange(N_ROWS) % 3
    wanted = sm.OLS(y.repeat(weights), sm.add_constant(X.repeat(weights, axis=0))).fit()
    assert_agrees(sw.fit(X, y, weights=weights), wanted)
    assert readings["products"] == pytest.approx(np.mean(weights > 0))


@pytest.mark.parametrize("column", [1, -1])
def test_late_gap_drops_its_row(table, column):
    values = np.column_stack(table)
    values[-1, column] = np.nan
    X, y = values[:, :-1], values[:, -1]
    assert_agrees(sw.fit(X, y), sm.OLS(y[:-1], sm.add_constant(X[:-1])).fit())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_estimator_refuses_a_late_value_that_is_not_finite(table, value):
    X, y = table
    X[-1, 1] = value
    with pytest.raises(ValueError, match="holds NaN, infinity"):
        sw.LinearRegression().fit(X, y)


@pytest.mark.parametrize(("n_later", "n_products"), [(1, 2), (N_ROWS // 4, 1)])
def test_timestamp_that_changes_late_keeps_its_digits(table, readings, n_later, n_products):
    X, y = table
    X[:, 1] = np.arange(N_ROWS) >= N_ROWS - n_later
    model = sw.fit(X + np.array([0, 1.7e9, 0, 0]), y)
    assert_agrees(model, sm.OLS(y, sm.add_constant(X)).fit(), slice(1, None))
    assert readings["products"] == pytest.approx(n_products)


@pytest.mark.parametrize("by_name", [False, True])
def test_offset(table, by_name):
    (X, y), offset = table, np.sin(np.arange(N_ROWS))
    data = pl.DataFrame(X).with_columns(known=offset) if by_name else X
    model = sw.fit(data, y, offset="known" if by_name else offset)
    assert_agrees(model, sm.OLS(y - offset, sm.add_constant(X)).fit())


def test_proportions_that_look_like_amounts_are_still_logistic(table):
    X, y = table
    wins = np.random.default_rng(1).binomial(20, 1 / (1 + np.exp(-y / 2)))
    model = sw.fit(X, wins / 20, weights=np.full(N_ROWS, 20))
    wanted = sm.GLM(np.column_stack([wins, 20 - wins]), sm.add_constant(X), sm.families.Binomial()).fit()
    np.testing.assert_allclose(figures(model), [wanted.params, wanted.bse], rtol=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_lasso(table, intercept):
    X, y = table
    model = sw.fit(X, y + 5, alpha=0.05, l1_ratio=1, standardize=False, intercept=intercept)
    wanted = Lasso(0.05, fit_intercept=intercept, tol=1e-14).fit(X, y + 5)
    np.testing.assert_allclose(model.predict(X), wanted.predict(X), atol=1e-8)


@pytest.mark.parametrize(
    "fit",
    [
        sw.fit,
        sw.path,
        lambda X, y: sw.fit(pl.DataFrame(X), y),
        lambda X, y: sw.fit(X[np.argsort(y)], np.sort(y).round()),
        lambda X, y: sw.fit(X, y, alpha=0.05, l1_ratio=1),
        lambda X, y: sw.LinearRegression().fit(X, y),
    ],
    ids=["array", "path", "frame", "sorted", "lasso", "estimator"],
)
def test_one_reading_serves_the_check_and_the_fit(table, readings, fit):
    fit(*table)
    assert readings == pytest.approx({"products": 1, "sums": 0})
