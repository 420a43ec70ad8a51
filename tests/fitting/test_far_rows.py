"""A value far from the rest of its column does not make overlapping classes separated."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import optimize, sparse, special
from sklearn import linear_model

import slopewise as sw
from slopewise.fitting import far_rows
from slopewise.objectives.likelihood import Likelihood


def draw():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 3))
    return X, (rng.random(200) < special.expit(X.sum(axis=1))).astype(int)


def figures(model):
    return model.coefficients().select("coef", "se").to_numpy()


@pytest.mark.parametrize(("far", "columns"), [*((10.0**e, [0]) for e in (*range(4, 14), 30)), (1e13, [0, 1])])
def test_far_row_that_agrees_changes_nothing(far, columns):
    X, y = draw()
    X[0, columns], y[0] = far * (1 + np.arange(len(columns))), 1
    model = sw.fit(X, y)
    assert model.to_dict()["method"] == "mle"
    np.testing.assert_allclose(figures(model), figures(sw.fit(X[1:], y[1:])), rtol=1e-6)


@pytest.mark.parametrize("far", [1e12, 1e20])
def test_far_row_that_disagrees_holds_its_slope_near_zero(far):
    X, y = draw()
    X[0, 0], y[0] = far, 0
    coef, rest = figures(sw.fit(X, y))[:, 0], sw.fit(X[1:, 1:], y[1:])
    np.testing.assert_allclose(coef[[0, 2, 3]], figures(rest)[:, 0], rtol=1e-6)
    # The far row's pull on the slope balances that of all others.
    pull = (y[1:] - rest.predict_proba(X[1:, 1:])[:, 1]) @ X[1:, 0]
    assert coef[0] + X[0] @ coef[1:] == pytest.approx(special.logit(pull / far), rel=1e-6)


def three_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    return X, (X @ rng.normal(size=(3, 3)) + rng.gumbel(size=(200, 3))).argmax(axis=1)


def best_that_favours(label, way, X, y):
    """Softmax's maximum among the slopes along which no class gains on `label` in that way."""
    rows, classes = np.column_stack([np.ones(len(y)), X]), np.eye(3)

    def loss(coef):
        logs = special.log_softmax(rows @ np.append(np.zeros(4), coef).reshape(3, 4).T, axis=1)
        return -np.sum(logs * classes[y]), ((np.exp(logs) - classes[y]).T @ rows)[1:].ravel()

    margins = np.kron(classes[label] - np.delete(classes, label, 0), [0, *way])[:, 4:]
    favoured = optimize.LinearConstraint(margins, 0)
    return optimize.minimize(loss, np.zeros(8), jac=True, constraints=favoured, tol=1e-14).x


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(("far", "way"), [(1e13, [1, 0, 0]), (9.97e36, [1, 0, 0]), (1e12, [1, -2.3, 0])])
def test_far_row_that_disagrees_ties_the_slopes_of_classes(far, way, label, form):
    X, y = three_classes()
    X[0], y[0] = np.where(way, np.multiply(far, way), X[0]), label
    model = sw.fit(form(X), y.astype(str))
    found = model.to_dict()
    assert found["method"] == "mle" and found["converged"]
    assert [finding.kind for finding in model.findings] == ["no_errors"] * ("se" not in found)
    expected = best_that_favours(label, way, X[1:], y[1:])
    np.testing.assert_allclose(model.coefficients()["coef"], expected, atol=1e-6)
    assert model.predict_proba(X[:1])[0, label] > 1 - 1e-6


@pytest.mark.parametrize("far", [1e11, 1e14, 9.97e36])
def test_far_rows_of_two_classes_are_fitted_or_said_not_to_be(far):
    X, y = three_classes()
    X[:3, 0], y[:3] = far, [1, 1, 2]
    model = sw.fit(X, y.astype(str))
    assert model.to_dict()["method"] == "mle"
    if model.to_dict()["converged"]:
        X[:3, 0] = 1e9
        expected = sw.fit(X, y.astype(str)).coefficients()["coef"]
        np.testing.assert_allclose(model.coefficients()["coef"], expected, atol=1e-6)
    else:
        assert [finding.kind for finding in model.findings] == ["not_converged"]


def test_fit_that_far_values_stop_names_them(monkeypatch):
    solve = far_rows._solve
    monkeypatch.setattr(far_rows, "_solve", lambda *given: replace(solve(*given), status="stalled"))
    X, y = three_classes()
    X[0, 0], y[0] = 1e13, 0
    (finding,) = sw.fit(X, y.astype(str)).findings
    assert (finding.kind, finding.terms) == ("not_converged", ["x1"])
    assert "--na" in finding.message and "--alpha" not in finding.message


@pytest.mark.parametrize("seed", [4, 10, 13, 54])
def test_fill_value_in_several_columns_is_fitted_with_errors(seed):
    rng = np.random.default_rng(seed)
    X, cells = rng.normal(size=(200, 4)), (range(6), [0, 0, 1, 1, 2, 2])
    y = (rng.random(200) < special.expit(X @ rng.normal(size=4))).astype(int)
    X[cells] = 1e9
    expected = figures(sw.fit(X, y))
    X[cells] = 9.97e36
    model = sw.fit(X, y)
    assert model.to_dict()["converged"]
    np.testing.assert_allclose(figures(model)[:, 0], expected[:, 0], atol=1e-6)
    # The error of a slope that is held at zero still depends on the distance.
    free = abs(expected[:, 0]) > 1e-6
    np.testing.assert_allclose(figures(model)[free, 1], expected[free, 1], atol=1e-6)


def test_separated_classes_stay_so_beside_a_far_row():
    X, _ = draw()
    X[0, 0] = 1e12
    assert "separation" in [finding.kind for finding in sw.fit(X, X.sum(axis=1) > 0).findings]


@pytest.mark.parametrize("far", [99999, 1e12])
@pytest.mark.parametrize("method", ["mle", "firth"])
@pytest.mark.parametrize("form", ["dense", "sparse", "parts"])
def test_far_row_changes_nothing_wherever_the_rows_live(tmp_path, form, method, far):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2)) * (rng.random((4000, 2)) < 0.3)
    y = (rng.random(4000) < special.expit(X[:, 0])).astype(int)
    if method == "firth":
        X[:, 1], y[-3:] = np.arange(4000) >= 3997, 1
    X[0, 0], y[0] = far, 1
    if form == "parts":
        pl.DataFrame(X).with_columns(y=y).write_csv(tmp_path / "far.csv")
        model = sw.fit(tmp_path / "far.csv", memory="40kB")
        assert model._fit.training is None
    else:
        model = sw.fit(X if form == "dense" else sparse.csr_array(X), y)
    assert model.to_dict()["method"] == method
    assert "far_value" not in [finding.kind for finding in model.findings]
    np.testing.assert_allclose(figures(model), figures(sw.fit(X[1:], y[1:])), rtol=1e-6)


def test_far_row_that_makes_firths_highest_maximum_is_named():
    X, y = (part[:60] for part in draw())
    X[0, 0], y[0] = 1e12, 1
    model, rest = sw.fit(X, y, firth=True), sw.fit(X[1:], y[1:], firth=True)
    assert model.to_dict()["penalized_loglik"] > rest.to_dict()["penalized_loglik"]
    (finding,) = (finding for finding in model.findings if finding.kind == "far_value")
    assert finding.terms == ["x1"] and f"give {figures(rest)[1, 0]:.3g};" in finding.message


def test_far_rows_that_oppose_many_classes_take_few_hessians(monkeypatch):
    rng, details, evaluate = np.random.default_rng(1), [], Likelihood.evaluate
    X = rng.normal(size=(15000, 6))
    y = (X @ rng.normal(size=(6, 8)) / 3 + rng.gumbel(size=(15000, 8))).argmax(axis=1)
    X[[0, 1, 2], [0, 1, 2]] = 99_999
    monkeypatch.setattr(Likelihood, "evaluate", lambda *given: details.append(given[2:]) or evaluate(*given))
    fitted = sw.LogisticRegression().fit(X, y)
    assert np.abs((np.eye(8)[y] - fitted.predict_proba(X)).T @ X).max() < 1e-3
    assert details.count(("exact",)) < 60


def table_with_a_far_row(n_rows, n_columns, n_classes, far):
    """The far row is of the class that its column favours, so at the optimum it costs nothing."""
    rng = np.random.default_rng(1)
    X, slopes = rng.normal(size=(n_rows, n_columns)), rng.normal(size=(n_columns, n_classes)) / n_columns**0.5
    slopes[0] = np.arange(n_classes) == 1
    y = (X @ slopes + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    X[0, 0], y[0] = far, 1
    return X, y


@pytest.mark.parametrize(
    ("shape", "far", "l1_ratio", "standardize"),
    [
        ((30_000, 20, 2), 99_999, 0, True),
        ((30_000, 20, 2), 99_999_999, 0, False),
        ((30_000, 20, 2), 99_999_999, 1, False),
        ((300, 320, 3), 99_999_999, 0, False),
        ((300, 5, 3), 1e12, 1, False),
    ],
)
def test_far_row_hides_no_gain_from_a_path(shape, far, l1_ratio, standardize):
    X, y = table_with_a_far_row(*shape, far)
    alphas, unit = np.geomspace(1 if standardize else 0.1, 1e-4, 8), X.std(axis=0) if standardize else 1
    path = sw.path(X, y.astype(str), alphas, l1_ratio, standardize=standardize)
    alpha = alphas[-1] * len(y) / (len(y) - 1)
    rest = sw.LogisticRegression(alpha, l1_ratio=l1_ratio, standardize=False).fit(X[1:] / unit, y[1:])
    assert path.converged
    np.testing.assert_allclose(path.coef[-1] * unit, np.squeeze(rest.coef_), atol=2e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_far_row_hides_no_gain_from_a_penalized_fit(l1_ratio):
    X, y = table_with_a_far_row(300, 5, 2, 1e12)
    model, rest = (
        sw.LogisticRegression(C=1, l1_ratio=l1_ratio).fit(X[first:], y[first:]) for first in (0, 1)
    )
    np.testing.assert_allclose(model.coef_, rest.coef_, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_date_that_differs_only_in_a_far_row_keeps_its_digits(l1_ratio):
    X, y = table_with_a_far_row(40_000, 4, 2, -99_999)
    X[:, 1] = np.arange(len(X)) == 0
    plain, dated = (sw.path(X + day * np.eye(4)[1], y, [0.01, 0.001], l1_ratio) for day in (0, 20_261_001))
    assert dated.converged
    np.testing.assert_allclose(dated.coef * X.std(axis=0), plain.coef * X.std(axis=0), atol=1e-4)


def table_with_tied_slopes(far, n_columns=6, n_far=1):
    """Far rows hold one value in two columns. As they grow, those slopes become opposites."""
    rng = np.random.default_rng(2)
    X = rng.normal(size=(200, n_columns))
    y = X[:, :4] @ [2, -0.5, 1, -1] + rng.normal(size=200)
    X[:n_far, :2] = far
    return X, y


def tied_slopes(X, y, alpha, n_far=1):
    """The lasso at that limit, where the far rows have an intercept of their own."""
    both = np.c_[(X[:, 0] - X[:, 1]) / 2, X[:, 2:], y]
    for rows in both[:n_far], both[n_far:]:
        rows -= rows.mean(axis=0)
    coef = linear_model.Lasso(alpha, tol=1e-14, max_iter=10**5).fit(both[:, :-1], both[:, -1]).coef_
    return np.r_[coef[0] / 2, -coef[0] / 2, coef[1:]]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("far", "n_columns", "n_far"), [(1e8, 6, 1), (1e10, 6, 1), (1e12, 6, 1), (1e10, 6, 40), (1e10, 320, 1)]
)
def test_far_rows_tie_the_slopes_of_an_unscaled_lasso(far, n_columns, n_far, form):
    X, y = table_with_tied_slopes(far, n_columns, n_far)
    model = sw.LinearRegression(alpha=0.1, l1_ratio=1, standardize=False).fit(form(X), y)
    path = sw.path(form(X), y, [1, 0.3, 0.1], standardize=False)
    assert path.converged and not model.findings_
    for coef in model.coef_, path.coef[-1]:
        np.testing.assert_allclose(coef, tied_slopes(X, y, 0.1, n_far), atol=1e-5)


def test_far_row_ties_slopes_in_a_table_on_disk(tmp_path):
    X, y = table_with_tied_slopes(1e10)
    pl.DataFrame(X).with_columns(y=y).write_csv(tmp_path / "far.csv")
    model = sw.fit(tmp_path / "far.csv", memory="4kB", alpha=0.1, l1_ratio=1, standardize=False)
    assert model.converged
    np.testing.assert_allclose(model.coefficients()["coef"][1:], tied_slopes(X, y, 0.1), atol=1e-5)


def test_folds_see_past_rows_that_tie_slopes():
    X, y = table_with_tied_slopes(1e10, n_far=40)
    path = sw.path(X, y, [3, 0.1], standardize=False, folds=4)
    assert path.converged and path.loss[1] < 3.5
    np.testing.assert_allclose(path.coef[1], tied_slopes(X, y, 0.1, 40), atol=1e-5)


def test_far_row_ties_the_slopes_of_a_ridge_path():
    X, y = table_with_tied_slopes(1e10)
    path = sw.path(X, y, [1, 0.1], l1_ratio=0, standardize=False)
    rest = linear_model.Ridge(0.1 * len(y)).fit(np.c_[(X[:, 0] - X[:, 1]) / 2**0.5, X[:, 2:]][1:], y[1:])
    assert path.converged
    np.testing.assert_allclose(path.coef[1, 1:], rest.coef_ * [-(0.5**0.5), 1, 1, 1, 1], atol=1e-5)


@pytest.mark.parametrize("far", [1e10, 1e13, 1e15])
def test_far_row_that_disagrees_ties_the_slopes_of_a_logistic_lasso(far):
    X, y = table_with_tied_slopes(far)
    y = np.append(False, y[1:] > 0)
    model = sw.LogisticRegression(C=1, l1_ratio=1).fit(X, y)
    rest = linear_model.LogisticRegression(
        l1_ratio=1, solver="saga", tol=1e-10, max_iter=9999, random_state=0
    )
    rest.fit(np.c_[(X[:, 0] - X[:, 1]) / 2, X[:, 2:]][1:], y[1:])
    assert not model.findings_
    np.testing.assert_allclose(model.coef_[0, 1:], rest.coef_[0] * [-0.5, 1, 1, 1, 1], atol=1e-5)


def test_softmax_lasso_beside_far_rows_takes_few_steps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))
    y = (X[:, :6] + rng.gumbel(size=(300, 6))).argmax(axis=1)
    X[[0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 1, 2, 3, 7, 0, 5]] = 1e10
    models = [sw.LogisticRegression(C=1, l1_ratio=1).fit(np.minimum(X, far), y) for far in (1e10, 1e5)]
    assert not models[0].findings_ and models[0].n_iter_[0] < 45
    np.testing.assert_allclose(models[0].predict_proba(X[4:]), models[1].predict_proba(X[4:]), atol=1e-3)


def test_lasso_that_far_values_stop_names_them():
    """No two floats differ by as little as these slopes would have to."""
    model = sw.fit(*table_with_tied_slopes(1e20), alpha=0.1, l1_ratio=1, standardize=False)
    (finding,) = (finding for finding in model.findings if finding.kind in ("not_converged", "all_zero"))
    assert not model.converged and finding.terms == ["x1", "x2"]
    assert "far-out values in x1 and x2" in finding.message and "--alpha" not in finding.message


def test_narrow_bumps_are_not_taken_for_far_values():
    rng = np.random.default_rng(0)
    points, centres = rng.random((3000, 2)), rng.random((30, 2))
    X = np.exp(-100 * ((points[:, None] - centres) ** 2).sum(axis=2))
    y = np.digitize(4 * np.sin(5 * points).prod(axis=1) + rng.logistic(size=3000), [-0.7, 0.7])
    model = sw.fit(X, y, model="softmax", alpha=2e-4, l1_ratio=1, standardize=False)
    pulls = (model.predict_proba(X) - np.eye(3)[y]).T @ X / len(y)
    assert model.converged
    assert np.abs(pulls).max() == pytest.approx(2e-4, rel=1e-4)


@pytest.mark.parametrize("seed", [1, 13, 15])
def test_penalty_on_many_heavy_tailed_columns_converges(seed):
    """Rows that fall short of being far still change the Hessian after very small moves."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 50)) + 2 * rng.normal(size=(300, 1))
    y = (X[:, ::8] @ rng.normal(size=7) + rng.logistic(size=300) > 0).astype(int)
    X[:, :25] = np.round(np.exp(2.5 * X[:, :25] + 6))
    assert sw.fit(X, y, model="logistic", alpha=0.003, l1_ratio=0.5, standardize=False).converged
