"""A category of many levels is absorbed, and every figure stays that of the columns written out."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import linear_model

import slopewise as sw
from slopewise.objectives.absorbed import Absorbed
from slopewise.stats import covariance, levels


def draw(n_rows, n_levels, model="linear"):
    rng = np.random.default_rng(0)
    store, x = rng.permutation(n_rows) % n_levels, rng.normal(size=n_rows)
    frame = pd.DataFrame({"x": 50 + 9 * x, "store": [f"s{level:04}" for level in store]})
    frame["month"] = rng.choice(list("abcdefgh"), n_rows)
    scores = 0.3 * rng.normal(size=n_levels)[store] + 0.5 * x
    noise = rng.logistic(size=n_rows)
    return frame, scores + noise if model == "linear" else (scores + noise > 0).astype(int), store


def written_out(frame):
    columns = (pd.get_dummies(frame[[name]], drop_first=True, prefix_sep="=") for name in frame)
    return sm.add_constant(pd.concat(columns, axis=1).astype(float))


@pytest.fixture
def absorbs(monkeypatch):
    """The test fails unless the levels were absorbed."""
    calls, solve = [], Absorbed.solve
    monkeypatch.setattr(Absorbed, "solve", lambda *given: calls.append(1) or solve(*given))
    yield
    assert calls


@pytest.mark.parametrize("robust", [None, "hc1", "hc3"])
def test_linear_table_is_statsmodels(absorbs, robust):
    frame, y, _ = draw(1500, 210)
    model, design = sw.fit(frame, y, robust=robust), written_out(frame)
    expected = sm.OLS(y, design).fit(cov_type=robust.upper() if robust else "nonrobust")
    np.testing.assert_allclose(model.coefficients()["coef"], expected.params, atol=1e-10)
    np.testing.assert_allclose(model.coefficients()["se"], expected.bse, rtol=1e-9)
    for name, test in model.to_dict()["joint_tests"].items():
        chosen = np.eye(design.shape[1])[design.columns.str.startswith(name)]
        assert test["statistic"] == pytest.approx(float(expected.f_test(chosen).fvalue), rel=1e-8)


@pytest.mark.parametrize("seed", [10, 13, 18, 29, 54, 57])
def test_robust_joint_test_keeps_its_digits_beside_a_noisy_baseline(absorbs, seed, monkeypatch):
    frame, y, store = draw(1100, 220)
    rng = np.random.default_rng(seed)
    wobble = rng.normal(size=1100)
    size = rng.normal(size=220)[store] + 1e-3 * wobble
    frame = frame.assign(size=size)[["x", "size", "store"]]
    y = y + 100 * wobble + 10 ** rng.uniform(3, 6) * rng.normal(size=1100) * (store == 0)
    monkeypatch.setattr(covariance, "MOST_ROOTED", 0)
    found = sw.fit(frame, y, robust="hc1").to_dict()["joint_tests"]["store"]["statistic"]
    # On orthogonal columns no X'X is needed.
    axes = np.linalg.qr(written_out(frame))[0]
    residuals, tested = y - axes @ (y @ axes), axes[:, -219:]
    whitened = np.linalg.solve(np.linalg.qr(tested * residuals[:, None], mode="r").T, y @ tested)
    assert found == pytest.approx(whitened @ whitened / 219 * (1 - axes.shape[1] / 1100), rel=1e-7)


def test_weighted_logistic_table_is_statsmodels(absorbs):
    frame, y, _ = draw(8400, 210, "logistic")
    weights = 1 + np.arange(len(y)) % 3
    model = sw.fit(frame, y, weights=weights)
    expected = sm.GLM(y, written_out(frame), sm.families.Binomial(), freq_weights=weights).fit(tol=1e-12)
    np.testing.assert_allclose(model.coefficients()["coef"], expected.params, atol=1e-8)
    np.testing.assert_allclose(model.coefficients()["se"], expected.bse, rtol=1e-6)


def test_thousands_of_levels_keep_their_standard_errors(absorbs):
    frame, y, store = draw(20_000, 5000)
    figures = sw.fit(frame[["x", "store"]], y).to_dict()
    x, within = (values - np.bincount(store, values)[store] / 4 for values in (frame["x"].to_numpy(), y))
    slope = x @ within / (x @ x)
    variance = np.sum((within - slope * x) ** 2) / (20_000 - 5001)
    assert figures["coef"]["x"] == pytest.approx(slope, rel=1e-11)
    assert figures["se"]["x"] == pytest.approx(np.sqrt(variance / (x @ x)), rel=1e-10)
    robust = sw.fit(frame[["x", "store"]], y, robust="hc1").to_dict()["se"]["x"]
    squares = x**2 @ (within - slope * x) ** 2 * 20_000 / (20_000 - 5001)
    assert robust == pytest.approx(np.sqrt(squares) / (x @ x), rel=1e-10)


@pytest.mark.parametrize("rooted", [True, False])
@pytest.mark.parametrize("robust", ["hc1", "hc3"])
@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_robust_figures_beside_exact_rows_are_those_without_absorbing(model, robust, rooted, monkeypatch):
    frame, y, _ = draw(8400, 210, model)
    weights = 1 + np.arange(len(y)) % 3
    if model == "logistic":
        y, weights = np.where(np.arange(len(y)) < 9, 0.5, y), 2 * weights
    # Levels of one row: the baseline, absorbed ones, and one of the other category.
    frame.loc[:7, "store"], frame.loc[8, "month"] = list("atuvwxyz"), "z"
    monkeypatch.setattr(covariance, "MOST_ROOTED", 1000 * rooted)
    ours = sw.fit(frame, y, robust=robust, weights=weights).to_dict()
    monkeypatch.setattr(levels, "_LEAST_LEVELS", 1000)
    plain = sw.fit(frame, y, robust=robust, weights=weights).to_dict()
    assert ours["se"] == pytest.approx(plain["se"], rel=1e-6)
    assert ours["null_test"]["statistic"] == pytest.approx(plain["null_test"]["statistic"], rel=1e-6)
    for name in "store", "month":
        first, second = (figures["joint_tests"][name]["statistic"] for figures in (ours, plain))
        assert first == pytest.approx(second, rel=1e-6)


@pytest.mark.parametrize("order", [["state", "x", "store"], ["store", "x", "state"]])
def test_the_later_of_nested_categories_gives_way(absorbs, order):
    frame, y, store = draw(1500, 210)
    frame["state"] = [f"t{level % 7}" for level in store]
    coef = sw.fit(frame[order], y).to_dict()["coef"]
    left_out = [name for name, value in coef.items() if value is None]
    last_stores = [f"store=s{level:04}" for level in range(204, 210)]
    assert left_out == (last_stores if order[0] == "state" else [f"state=t{at}" for at in range(1, 7)])
    expected = sm.OLS(y, written_out(frame[order]).drop(columns=left_out)).fit().params
    np.testing.assert_allclose([value for value in coef.values() if value is not None], expected, atol=1e-9)


def test_a_redundant_column_is_not_blamed_on_one_that_nearly_follows_the_levels(absorbs):
    frame, y, store = draw(1500, 210)
    rng = np.random.default_rng(1)
    frame = frame.assign(time=store + 0.04 * rng.normal(size=1500), size=rng.normal(size=210)[store])
    (finding,) = (finding for finding in sw.fit(frame, y).findings if finding.kind == "collinear")
    assert finding.message.startswith("size is determined by store, so")


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_terms_are_not_counted_where_redundant_ones_go_unnoticed(model, monkeypatch):
    frame, y, _ = draw(600, 10, model)
    frame["twin"] = frame["store"]
    counted = sw.fit(frame, y)
    for module in "exact.maximum", "exact.fallbacks", "smooth":
        monkeypatch.setattr(f"slopewise.fitting.{module}.MOST_MATRIX_TERMS", 20)
    fit = sw.fit(frame, y)
    figures = fit.to_dict()
    assert figures["loglik"] == pytest.approx(counted.to_dict()["loglik"])
    assert all(figures.get(name) is None for name in ("parameters", "sigma", "adj_r2", "aic", "bic"))
    with pytest.raises(sw.InputError, match="too many to tell"):
        sw.compare(counted, fit)


def test_a_column_that_only_nearly_follows_the_levels_stays():
    frame, y, store = draw(1500, 210)
    wobble = np.random.default_rng(1).normal(size=1500)
    slope = sw.fit(frame.assign(size=store + 1e-6 * wobble), y).to_dict()["coef"]["size"]
    assert slope * 1e-6 == pytest.approx(sw.fit(frame.assign(size=wobble), y).to_dict()["coef"]["size"], 1e-5)


def test_levels_are_found_among_one_hot_columns(absorbs):
    frame, y, _ = draw(1500, 210)
    design = pd.get_dummies(frame).to_numpy(float)
    with pytest.warns(UserWarning, match="left out"):
        fitted = sw.LinearRegression().fit(sparse.csr_array(design), y)
    expected = sm.OLS(y, written_out(frame)).fit().fittedvalues
    np.testing.assert_allclose(fitted.predict(design), expected, atol=1e-10)


def test_flags_that_share_rows_are_not_taken_for_levels():
    rng = np.random.default_rng(0)
    design, y = (rng.random((3000, 250)) < 0.01).astype(float), rng.normal(size=3000)
    table = sw.fit(sparse.csr_array(design), y).coefficients()
    np.testing.assert_allclose(table["se"], sm.OLS(y, sm.add_constant(design)).fit().bse, rtol=1e-9)


def test_robust_errors_beside_lone_rows_do_not_depend_on_the_order_of_columns():
    frame, y, _ = draw(1200, 300)
    frame.loc[:24, "store"] = [f"t{row}" for row in range(25)]
    first, second = (
        sw.fit(part, y + 1e6, robust="hc3").to_dict()["se"] for part in (frame, frame.iloc[:, ::-1])
    )
    assert first == pytest.approx(second, rel=1e-6)


def test_robust_errors_of_quiet_levels_owe_nothing_to_a_noisy_one():
    frame, y, store = draw(6000, 300)
    y = y * np.where(store == 7, 1e5, 1)
    table = sw.fit(frame[["store"]], y, robust="hc1").coefficients()
    variances = np.bincount(store, (y - np.bincount(store, y)[store] / 20) ** 2) / 400 * 6000 / 5700
    np.testing.assert_allclose(table["se"][1:], np.sqrt(variances[0] + variances[1:]), rtol=1e-4)


def test_a_year_and_its_square_keep_the_errors_of_thousands_of_levels(absorbs):
    frame, y, _ = draw(20_000, 5000)
    year = np.random.default_rng(1).integers(2000, 2021, 20_000) * 1.0
    raw, centred = (sw.fit(frame.assign(t=t, tt=t**2), y).to_dict() for t in (year, year - 2010))
    for key in "coef", "se":
        assert raw[key]["tt"] == pytest.approx(centred[key]["tt"], rel=1e-8)


def test_a_threshold_for_each_level_is_a_named_separation():
    frame, _, store = draw(40_000, 1100)
    thresholds = 50 + np.random.default_rng(1).normal(size=1100)
    (finding,) = sw.fit(frame[["x", "store"]], frame["x"].to_numpy() > thresholds[store]).findings
    assert finding.kind == "separation" and finding.terms[0] == "x"


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_ridge_on_one_hot_columns_is_scikit_learns(absorbs, model, intercept):
    frame, y, _ = draw(3000, 400, model)
    design = sparse.csr_array(pd.get_dummies(frame).to_numpy(float))
    if model == "linear":
        ours = sw.LinearRegression(alpha=2 / 3000, standardize=False, fit_intercept=intercept)
        theirs = linear_model.Ridge(2, fit_intercept=intercept)
    else:
        ours = sw.LogisticRegression(C=30, fit_intercept=intercept)
        theirs = linear_model.LogisticRegression(
            C=30, solver="newton-cholesky", tol=1e-11, fit_intercept=intercept
        )
    ours.fit(design, y), theirs.fit(design.toarray(), y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_ridge_path_absorbs_the_levels_and_ends_at_scikit_learns_fit(absorbs, model):
    frame, y, _ = draw(1500, 400, model)
    X = written_out(frame).to_numpy()[:, 1:]
    path = sw.path(sparse.csr_array(X), y, np.geomspace(1, 1 / 1500, 10), l1_ratio=0, standardize=False)
    if model == "linear":
        theirs = linear_model.Ridge().fit(X, y)
    else:
        theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(path.coef[-1], theirs.coef_.ravel(), atol=1e-3)
    assert path.intercept[-1] == pytest.approx(theirs.intercept_, abs=1e-3)


def test_robust_errors_of_residuals_near_the_targets_last_digits():
    frame, y, _ = draw(1500, 210)
    far, near = (
        sw.fit(frame, part, robust="hc1").coefficients()["se"] for part in (1e9 + 1e-5 * y, 1e-5 * y)
    )
    np.testing.assert_allclose(far, near, rtol=0.05)


def test_the_joint_test_of_an_effect_that_is_only_partly_absorbed(absorbs):
    frame, y, store = draw(3000, 260)
    frame["open"] = ((store > 20) | (np.arange(3000) % 2 == 0)) * 1.0
    test = sw.fit(frame.assign(y=y), formula="y ~ x + open:store").to_dict()["joint_tests"]["open:store"]
    design = np.column_stack([np.ones(3000), frame["x"], np.eye(260)[store] * frame[["open"]].to_numpy()])
    expected = sm.OLS(y, design).fit().f_test(np.eye(262)[2:])
    assert test["statistic"] == pytest.approx(float(expected.fvalue), rel=1e-8)


@pytest.mark.parametrize("robust", [None, "hc1"])
def test_separated_levels_get_firths_closed_form(robust):
    frame, y, store = draw(840, 210, "logistic")
    figures = sw.fit(frame[["store"]], y, robust=robust).to_dict()
    log_odds = np.log((np.bincount(store, y) + 0.5) / (np.bincount(store, 1 - y) + 0.5))
    assert figures["method"] == "firth"
    np.testing.assert_allclose(list(figures["coef"].values())[1:], log_odds[1:] - log_odds[0], atol=1e-6)
    assert min(figures["se"].values()) > 0


def test_robust_errors_of_levels_alone():
    frame, y, store = draw(3000, 250)
    se = sw.fit(frame.assign(y=y), formula="y ~ 0 + store", robust="hc3").coefficients()["se"]
    squares = np.bincount(store, (y - np.bincount(store, y)[store] / 12) ** 2)
    np.testing.assert_allclose(se, np.sqrt(squares) / 11, rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_separated_softmax_gets_its_weak_ridge_in_few_steps(absorbs, weighted):
    frame, _, store = draw(2000, 400)
    rng = np.random.default_rng(1)
    y = (2 * rng.normal(size=(400, 4))[store] + np.arange(4) + rng.gumbel(size=(2000, 4))).argmax(axis=1)
    weights = rng.integers(1, 4, 2000) if weighted else np.ones(2000, int)
    model = sw.fit(frame, y, weights=weights if weighted else None)
    assert model.findings[0].kind == "separation"
    design = written_out(frame).to_numpy()
    spread = np.sqrt(np.cov(design.T, fweights=weights, bias=True).diagonal())
    coef = model.coefficients()["coef"].to_numpy().reshape(4, -1)
    residuals = (model.predict_proba(frame) - np.eye(4)[y]).T * weights
    np.testing.assert_allclose(residuals @ design, -0.1 * spread**2 * coef, atol=1e-4)
    assert model._record.steps < 40


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_the_null_model_of_an_offset_forms_no_matrix_over_the_levels(model):
    frame, y, _ = draw(120_000, 3000, model)
    offset = np.sin(np.arange(len(y)))
    sw.fit(frame, y, offset=offset)
    tracemalloc.start()
    fitted = sw.fit(frame, y, offset=offset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2
    family = sm.families.Gaussian() if model == "linear" else sm.families.Binomial()
    null = sm.GLM(y, np.ones(len(y)), family, offset=offset).fit()
    assert fitted.to_dict()["null_deviance"] == pytest.approx(null.deviance, rel=1e-9)
