"""Sweeps over columns. Paths are set against single fits, and those against the optimality conditions."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer

import slopewise as sw
from slopewise.solvers import column_model


def words(model, n_rows=1500, n_columns=3000):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_columns), density=0.01, rng=rng)
    # Times lie far from zero, and so are held as a dense column.
    X = sparse.hstack([X, 1e9 + 1e3 * rng.normal(size=(n_rows, 1))], format="csr")
    z = X[:, :-1] @ rng.normal(size=(n_columns, 3)) + rng.gumbel(size=(n_rows, 3))
    return X, z[:, 0] if model == "linear" else z[:, : 2 + (model == "softmax")].argmax(axis=1)


def excess(X, y, model, l1_ratio, weights):
    """How far the end of a path lies above the optimum, relatively."""
    path = sw.path(X, y, 30, l1_ratio, model=model, weights=weights)
    kind, alpha = sw.LinearRegression if model == "linear" else sw.LogisticRegression, path.alphas[20]
    exact = kind(alpha=alpha, l1_ratio=l1_ratio).fit(X, y, weights)
    spread, values = np.sqrt(np.cov(X.toarray().T, fweights=weights, ddof=0).diagonal()), []
    for coef, intercept in (path.coef[20], path.intercept[20]), (exact.coef_, exact.intercept_):
        z, scaled = X @ np.atleast_2d(coef).T + intercept, coef * spread
        z = np.c_[np.zeros(len(y)), z] if model == "logistic" else z
        losses = (z[:, 0] - y) ** 2 / 2 if model == "linear" else -special.log_softmax(z, 1)[range(len(y)), y]
        penalty = l1_ratio * np.abs(scaled).sum() + (1 - l1_ratio) / 2 * np.square(scaled).sum()
        values.append(np.average(losses, weights=weights) + alpha * penalty)
    return values[0] / values[1] - 1


@pytest.mark.parametrize(("model", "l1_ratio"), [("linear", 1), ("logistic", 0.5), ("softmax", 1)])
@pytest.mark.parametrize("most_sweeps", [100, 2])
def test_a_path_by_columns_is_within_a_millionth(model, l1_ratio, most_sweeps, monkeypatch):
    used, minimize = set(), column_model.ColumnModel.minimize
    monkeypatch.setattr(
        column_model.ColumnModel, "minimize", lambda *given: used.add(given[0]) or minimize(*given)
    )
    monkeypatch.setattr(column_model, "_MOST_SWEEPS", most_sweeps)
    X, y = words(model)
    assert -1e-9 < excess(X, y, model, l1_ratio, 1 + np.arange(len(y)) % 3) < 1e-6
    assert any(each.crawls == (most_sweeps == 2) for each in used)


def test_a_path_is_as_near_beside_columns_that_all_but_repeat():
    X, y = words("linear", 1500, 700)
    twins = X[:, :300]
    twins.data *= 1 + 1e-3 * np.random.default_rng(1).normal(size=twins.nnz)
    assert -1e-9 < excess(sparse.hstack([X, twins], format="csr"), y, "linear", 1, np.ones(1500, int)) < 1e-7


def test_a_weak_lasso_on_pairs_of_words_takes_few_steps():
    """A pair's column nearly repeats its words', and most rows end up all but certain."""
    rng = np.random.default_rng(0)
    phrases = [" ".join(f"w{word}" for word in rng.zipf(1.3, 4) % 3000) for _ in range(1500)]
    chosen = rng.zipf(1.2, (2000, 8)) % 1500
    y = rng.normal(size=1500)[chosen].sum(axis=1) + rng.logistic(size=2000) > 0
    X = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(
        " ".join(phrases[at] for at in row) for row in chosen
    )
    fitted = sw.LogisticRegression(C=100, l1_ratio=1).fit(X, y)
    slopes, coef = 100 * (y - fitted.predict_proba(X)[:, 1]) @ X, fitted.coef_[0]
    assert np.abs(slopes).max() < 1 + 1e-3 and np.abs(slopes - np.sign(coef))[coef != 0].max() < 1e-3
    assert fitted.n_iter_[0] < 150


@pytest.mark.parametrize("degree", [1, 2])
def test_a_year_beside_words_fits_as_its_distance_from_2000_does(degree):
    X, y = words("linear")
    years = 5 * np.random.default_rng(1).normal(size=(1500, 1))
    y, powers = y + years[:, 0], (2000 + years) ** np.arange(1, degree + 1)
    raw, centred = (
        sw.path(sparse.hstack([X, part]), y, np.geomspace(0.5, 0.05, 8)).coef[:, -degree:] * part.std(axis=0)
        for part in (powers, powers - powers.mean(axis=0))
    )
    np.testing.assert_allclose(raw.sum(axis=1), centred.sum(axis=1), rtol=1e-3)


@pytest.mark.parametrize(
    ("n_classes", "correlation", "l1_ratio", "intercept"),
    [(12, 0, 1, True), (5, 0.999, 1, True), (5, 0.9999, 0.5, False), (3, 1 - 1e-9, 1, True)],
)
def test_a_weak_softmax_lasso_on_few_rows_takes_few_steps(n_classes, correlation, l1_ratio, intercept):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(150, 280)), 1.0 + np.arange(150) % 3
    X[:, 140:] = correlation * X[:, :140] + np.sqrt(1 - correlation**2) * X[:, 140:]
    y = (X[:, :n_classes] + rng.gumbel(size=(150, n_classes))).argmax(axis=1)
    fitted = sw.LogisticRegression(C=5, l1_ratio=l1_ratio, fit_intercept=intercept).fit(X + 2, y, weights)
    residuals, coef = (np.eye(n_classes)[y] - fitted.predict_proba(X + 2)).T * weights, fitted.coef_
    slopes = (5 * residuals @ (X + 2) - (1 - l1_ratio) * coef) / l1_ratio
    assert np.abs(slopes).max() < 1 + 1e-5 and np.abs(slopes - np.sign(coef))[coef != 0].max() < 1e-5
    assert fitted.n_iter_[0] < 30


@pytest.mark.parametrize("n_classes", [2, 3])
def test_words_that_nearly_always_come_together_are_settled_to_the_last_digits(n_classes):
    rng = np.random.default_rng(0)
    X = sparse.random_array((1000, 4000), density=0.008, rng=rng, format="csc")
    twins = X[:, :40]
    twins.data *= 1 + 1e-3 * rng.normal(size=twins.nnz)
    y = (X[:, :40] @ rng.normal(0, 9, (40, n_classes)) + rng.gumbel(size=(1000, n_classes))).argmax(axis=1)
    X = sparse.hstack([X, twins], format="csr")
    fitted = sw.LogisticRegression(C=10, l1_ratio=1).fit(X, y)
    coef = fitted.coef_
    slopes = 10 * (np.eye(n_classes)[y] - fitted.predict_proba(X)).T[-len(coef) :] @ X
    assert np.abs(slopes).max() < 1 + 1e-7 and np.abs(slopes - np.sign(coef))[coef != 0].max() < 1e-7


def test_sweeps_end_where_rounding_is_all_that_they_gain():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 400))
    y = (5 * X[:, :60] @ rng.normal(size=(60, 6))).argmax(axis=1)
    fitted = sw.LogisticRegression(C=1e6, l1_ratio=0.5, fit_intercept=False).fit(X, y)
    coef = fitted.coef_
    slopes = 2e6 * (np.eye(6)[y] - fitted.predict_proba(X)).T @ X - coef
    assert np.abs(slopes - np.sign(coef))[coef != 0].max() < 1e-5 and fitted.n_iter_[0] < 100
