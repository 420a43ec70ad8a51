"""Penalties on raw powers of one column, against Newton's method on the QR factors of rows and penalty."""

import tracemalloc

import numpy as np
import pytest
from scipy import linalg, sparse, special
from sklearn.preprocessing import PolynomialFeatures

import slopewise as sw
from slopewise.fitting.penalized import column_span
from slopewise.fitting.penalized.column_span import ColumnSpan

N_ROWS = 400


def powers(degree, low=10.0, high=20.0):
    rng = np.random.default_rng(0)
    x = rng.uniform(low, high, N_ROWS)
    wave = np.sin(12 * (x - low) / (high - low))
    targets = {
        "linear": wave + 0.1 * rng.normal(size=N_ROWS),
        "logistic": 1.0 * (2 * wave + rng.logistic(size=N_ROWS) > 0),
    }
    return x[:, None] ** np.arange(1, degree + 1), targets


def cost(X, y, model, alpha, coef):
    z = coef[0] + X @ coef[1:]
    losses = (z - y) ** 2 / 2 if model == "linear" else np.logaddexp(0, z) - y * z
    return losses.mean() + alpha / 2 * coef[1:] @ coef[1:]


def least_cost(X, y, model, alpha, intercept=True):
    columns = np.column_stack([np.ones(len(y)), X - X.mean(axis=0)]) if intercept else X
    penalty = np.sqrt(len(y) * alpha) * np.eye(columns.shape[1])[int(intercept) :]
    rows, penalty = np.vsplit(linalg.qr(np.vstack([columns, penalty]), mode="economic")[0], [len(y)])
    coef = np.zeros(rows.shape[1])
    for _ in range(30):
        mean = rows @ coef if model == "linear" else special.expit(rows @ coef)
        bends = 1 if model == "linear" else mean * (1 - mean)
        gradient = (mean - y) @ rows + penalty @ coef @ penalty
        coef -= np.linalg.solve(rows.T * bends @ rows + penalty.T @ penalty, gradient)
    return cost(rows, y, model, 0, np.append(0, coef)) + np.sum((penalty @ coef) ** 2) / 2 / len(y)


def coef_of(model):
    coef = model.coefficients()["coef"].to_numpy()
    return coef if "(Intercept)" in model.to_dict()["coef"] else np.append(0, coef)


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_ridge_on_raw_powers_reaches_the_optimum(model, intercept, form):
    X, targets = powers(11)
    y, alpha = targets[model], 1e-8
    fit = sw.fit(form(X), y, model=model, alpha=alpha, standardize=False, intercept=intercept)
    assert fit.converged
    assert cost(X, y, model, alpha, coef_of(fit)) == pytest.approx(
        least_cost(X, y, model, alpha, intercept), rel=1e-6
    )


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_path_is_right_on_both_sides_of_the_blur(model):
    X, targets = powers(11)
    y, alphas = targets[model], [1e22, 1e16, 1e4, 1e-8]
    path = sw.path(X, y, alphas, l1_ratio=0, model=model, standardize=False)
    assert path.converged
    for alpha, intercept, slopes in zip(alphas, path.intercept, path.coef, strict=True):
        found = cost(X, y, model, alpha, np.append(intercept, slopes))
        assert found == pytest.approx(least_cost(X, y, model, alpha), rel=1e-6)


def test_a_path_without_an_intercept_on_columns_far_from_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 12))
    X, y = X + 1e6, X[:, 0] + rng.normal(size=30)
    path = sw.path(X, y, [1, 1e-4], l1_ratio=0, intercept=False, standardize=False)
    found = cost(X, y, "linear", 1e-4, np.append(0, path.coef[-1]))
    assert path.converged
    assert found == pytest.approx(least_cost(X, y, "linear", 1e-4, intercept=False), rel=1e-6)


def test_a_wide_table_far_from_zero_gives_the_same_ridge_if_stored_as_sparse():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 600)) + 1e-3 * rng.normal(size=(60, 600)) + 1e4
    X, y = X * 10 ** rng.uniform(-1, 1, 600), rng.normal(size=60)
    fit = sw.fit(sparse.csr_array(X), y, alpha=1e-5, intercept=False, standardize=False)
    assert cost(X, y, "linear", 1e-5, coef_of(fit)) == pytest.approx(
        least_cost(X, y, "linear", 1e-5, intercept=False), rel=1e-6
    )


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_only_the_close_timestamps_are_turned_and_once_for_many_alphas(model, form, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 12))
    z = X[:, 3] + X[:, 4] + X[:, 7]
    y = z + rng.normal(size=N_ROWS) if model == "linear" else 1.0 * (z + rng.logistic(size=N_ROWS) > 0)
    X[:, 2] = np.round(1.7e9 + 3e7 * X[:, 2])
    X[:, 7] = X[:, 2] + np.round(10 * X[:, 7])
    turned, components = [], ColumnSpan._components
    monkeypatch.setattr(
        ColumnSpan, "_components", lambda *given: turned.append(given[1].tolist()) or components(*given)
    )
    path = sw.path(form(X), y, np.geomspace(10, 1e-4, 8), l1_ratio=0, standardize=False)
    assert path.converged and turned == [[3, 8]]
    for alpha, intercept, slopes in zip(path.alphas, path.intercept, path.coef, strict=True):
        found = cost(X, y, model, alpha, np.append(intercept, slopes))
        assert found == pytest.approx(least_cost(X, y, model, alpha), rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_large_table_is_turned_without_a_copy(l1_ratio, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(300_000, 20))
    y = X[:, 1] + X[:, 2] + random.normal(size=len(X))
    X[:, 0] = np.round(1.7e9 + 1e7 * X[:, 0])
    X[:, 1] = X[:, 0] + np.round(3 * X[:, 1])
    options = {"alpha": 1e-5, "l1_ratio": l1_ratio, "standardize": False, "threads": 1}
    copied = sw.fit(X, y, **options)
    monkeypatch.setattr(column_span, "MOST_COPIED", X.size - 1)
    tracemalloc.start()
    viewed = sw.fit(X, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert viewed.converged
    np.testing.assert_allclose(viewed.predict(X[:100]), copied.predict(X[:100]), atol=1e-5)


def test_folds_are_fitted_without_their_own_rows():
    X, targets = powers(11)
    y, options = targets["linear"], {"standardize": False, "folds": 3}
    path = sw.path(X, y, [1e22, 1e-8], l1_ratio=0, **options)
    alone = sw.fit(X, y, alpha=1e-8, **options).to_dict()
    assert path.loss[-1] == pytest.approx(alone["cv"]["rmse"] ** 2, rel=1e-4)
    assert path.loss[-1] > alone["rmse"] ** 2


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("n_idle", [0, 320])
def test_an_l1_part_on_raw_powers_is_no_worse_than_reweighted_ridges(model, l1_ratio, n_idle):
    X, targets = powers(6, 2000, 2100)
    X = np.hstack([X, 1e-5 * np.random.default_rng(1).normal(size=(N_ROWS, n_idle))])
    y, alpha = targets[model], 1e-4

    def whole_cost(coef):
        return cost(X, y, model, alpha * (1 - l1_ratio), coef) + alpha * l1_ratio * np.abs(coef[1:]).sum()

    fit = sw.fit(X, y, model=model, alpha=alpha, l1_ratio=l1_ratio, standardize=False)
    coef = coef_of(fit)
    # A parabola that touches |w| from above at a minimum has that same minimum.
    ridges = alpha * (1 - l1_ratio + l1_ratio / np.maximum(np.abs(coef[1:]), 1e-12))
    bound = least_cost(X / np.sqrt(ridges), y, model, 1) + alpha * l1_ratio * np.abs(coef[1:]).sum() / 2
    assert fit.converged
    assert whole_cost(coef) == pytest.approx(bound, rel=1e-6)


def wide_powers(seed, n_rows, n_columns, degree):
    rng = np.random.default_rng(seed)
    z = (rng.uniform(size=(n_rows, n_columns)) + 0.3) * np.geomspace(30, 100, n_columns)
    y = np.sin(z[:, 0] / z[:, 0].std()) + z[:, 1] / z[:, 1].std() + 0.3 * rng.normal(size=n_rows)
    return PolynomialFeatures(degree, include_bias=False).fit_transform(z), y


def test_a_lasso_that_all_but_interpolates_hundreds_of_powers_is_no_worse_than_reweighted_ridges():
    (X, y), alpha = wide_powers(0, 50, 4, 7), 1e-3
    fit = sw.fit(X, y, alpha=alpha, l1_ratio=1, standardize=False)
    coef = coef_of(fit)
    size = alpha * np.abs(coef[1:]).sum()
    bound = least_cost(X * np.sqrt(np.maximum(np.abs(coef[1:]), 1e-30) / alpha), y, "linear", 1) + size / 2
    assert fit.converged
    assert cost(X, y, "linear", 0, coef) + size == pytest.approx(bound, rel=1e-5)


def test_a_lasso_on_too_many_powers_stops_before_rounding_leads_it_off(monkeypatch):
    monkeypatch.setattr("slopewise.fitting.penalized.course._MOST_BLURRED_LASSO", 0)
    X, y = wide_powers(0, 200, 4, 7)
    fit = sw.fit(X, y, alpha=1e-7, l1_ratio=1, standardize=False)
    assert not fit.converged and fit.to_dict()["r2"] > 0.9


def test_a_weak_lasso_on_few_rows_and_twin_categories_is_that_without_the_twin():
    rng = np.random.default_rng(0)
    levels, others = np.eye(30)[np.arange(60) % 30], rng.normal(size=(60, 15))
    others[:, 1], others[:, 4:8] = others[:, 2] + others[:, 3], levels @ rng.normal(size=(30, 4))
    others = (others + 5).astype(np.float32).astype(float)
    y, alphas = 1e3 + others[:, 0] + rng.normal(size=60), np.geomspace(1e-3, 1e-5, 5)
    twins, single = np.hstack([others, levels, levels]), np.hstack([others, levels])
    paths = [sw.path(sparse.csr_array(X), y, alphas, folds=3) for X in (twins, single)]
    assert paths[0].converged and not paths[0].findings
    np.testing.assert_allclose(
        twins @ paths[0].coef.T + paths[0].intercept, single @ paths[1].coef.T + paths[1].intercept, atol=1e-5
    )


def test_a_weak_lasso_beside_every_level_of_a_category_keeps_the_fast_way(monkeypatch):
    monkeypatch.delattr("slopewise.fitting.penalized.column_span.ColumnSpan.lasso_stops")
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(5)[rng.integers(0, 5, N_ROWS)], rng.normal(size=N_ROWS)])
    y = 1e6 + 1e4 * (X[:, 0] + X[:, -1] + rng.normal(size=N_ROWS))
    lasso = sw.fit(X, y, alpha=0.01, l1_ratio=1, standardize=False)
    assert lasso.converged
    np.testing.assert_allclose(lasso.predict(X), sw.fit(X, y).predict(X), rtol=1e-6)


def test_softmax_of_two_classes_is_the_logistic_fit_with_half_the_ridge():
    X, targets = powers(11)
    y = targets["logistic"]
    softmax = sw.fit(X, y, model="softmax", alpha=2e-8, standardize=False)
    logistic = sw.fit(X, y, model="logistic", alpha=1e-8, standardize=False)
    assert softmax.converged
    np.testing.assert_allclose(softmax.predict_proba(X), logistic.predict_proba(X), atol=1e-4)


def test_weights_count_as_repeated_rows():
    X, targets = powers(11)
    y, counts = targets["linear"], np.arange(N_ROWS) % 3 + 1
    fit = sw.fit(X, y, weights=counts, alpha=1e-8, standardize=False)
    X, y = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    assert cost(X, y, "linear", 1e-8, coef_of(fit)) == pytest.approx(
        least_cost(X, y, "linear", 1e-8), rel=1e-6
    )


def test_powers_beyond_double_precision_are_owned_up_to_and_still_fit():
    X, targets = powers(16, 2000, 2100)
    fit = sw.fit(X, targets["linear"], alpha=1e-6, standardize=False)
    assert not fit.converged
    assert "standardize the columns" in fit.findings[0].message
    assert np.mean((fit.predict(X) - targets["linear"]) ** 2) < 0.1


@pytest.mark.parametrize("intercept", [True, False])
def test_lasso_that_fits_timestamps_almost_perfectly_reaches_the_optimum(intercept):
    """The loss is then far below the rounding of sums that were taken at the start."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 5))
    X[:, 0] = np.round(1.7e12 + 1e10 * X[:, 0])
    X[:, 1] = X[:, 0] + np.round(2e4 * np.exp(X[:, 1] / 2))
    y, alpha = X[:, 0] + 5 * X[:, 2] + 3 * X[:, 3], 0.1
    fit = sw.fit(X, y, alpha=alpha, l1_ratio=1, standardize=False, intercept=intercept)
    assert fit.converged
    np.testing.assert_allclose(coef_of(fit)[3:], [5 - alpha, 3 - alpha, 0], atol=0.03)


def test_lasso_beside_a_rounded_total_lets_many_columns_in_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 100))
    y = X @ rng.normal(size=100) + rng.normal(size=N_ROWS)
    X[:, :5] = np.exp(0.7 * X[:, :5] + 10)
    X[:, 5] = X[:, :5].sum(axis=1).astype(np.float32)
    factored, qr = [], np.linalg.qr
    monkeypatch.setattr(np.linalg, "qr", lambda rows, **how: factored.append(how) or qr(rows, **how))
    fit = sw.fit(X, y, alpha=1e-3, l1_ratio=1, standardize=False)
    assert fit.converged and 0 < len(factored) < 30
    pulls = (y - fit.predict(X)) @ X[:, 6:] / N_ROWS
    np.testing.assert_allclose(pulls, 1e-3 * np.sign(coef_of(fit)[7:]), rtol=1e-4)
