"""Unpenalized and ridge fits against independent answers."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import linear_model, metrics

import slopewise as sw

MODELS = ["linear", "logistic", "softmax"]


def sample(model, n=300, p=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    scores = x @ rng.normal(size=(p, 3)) / np.sqrt(p)
    if model == "linear":
        return x, scores[:, 0] + rng.normal(size=n)
    scores = scores[:, : 2 if model == "logistic" else 3]
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def column(model, name):
    return model.coefficients()[name].to_numpy()


def expected(model, x):
    return model.predict(x) if model.classes is None else model.predict_proba(x)


def statsmodels_fit(model, x, y, **options):
    if model == "linear":
        return sm.OLS(y, sm.add_constant(x)).fit(**options)
    family = sm.Logit if model == "logistic" else sm.MNLogit
    return family(y, sm.add_constant(x)).fit(disp=0, tol=1e-12, **options)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n", [300, 60_000], ids=["small", "sampled"])
def test_the_whole_table_matches_statsmodels(model, n):
    x, y = sample(model, n)
    ours, theirs = sw.fit(x, y, model=model), statsmodels_fit(model, x, y)
    assert column(ours, "coef") == pytest.approx(theirs.params.T.ravel(), rel=1e-6)
    assert column(ours, "se") == pytest.approx(theirs.bse.T.ravel(), rel=2e-6)
    assert column(ours, "low") == pytest.approx(theirs.conf_int()[..., 0].ravel(), abs=1e-6)
    figures, sigma = ours.to_dict(), model == "linear"
    assert figures["loglik"] == pytest.approx(theirs.llf, rel=1e-9)
    assert figures["aic"] == pytest.approx(theirs.aic + 2 * sigma, rel=1e-9)
    assert figures["bic"] == pytest.approx(theirs.bic + np.log(n) * sigma, rel=1e-9)
    assert figures["null_test"]["statistic"] == pytest.approx(
        theirs.fvalue if sigma else theirs.llr, rel=1e-5
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_compiled_passes_give_the_same_fit(model, dtype, same_fit, compile_passes):
    x, y = sample(model, 20_001, 11)
    x, options = x.astype(dtype), {"model": model, "weights": 1 + np.arange(len(y)) % 3}
    options["offset"] = None if model == "softmax" else x[:, 0] ** 2 / 5
    plain = sw.fit(x, y, **options)
    compile_passes()
    same_fit(sw.fit(x, y, **options), plain)


def test_rows_that_fool_a_sample_do_not_change_the_answer():
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.standard_t(3, (120_000, 3)), np.zeros(120_000)])
    y = rng.random(len(x)) < special.expit(x[:, 0] / 2 - 5)
    x[:20, 3], y[:8] = 1, True
    order = np.argsort(y, kind="stable")
    x, y = x[order], y[order]
    ours, theirs = sw.fit(x, y), sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit(tol=1e-13)
    assert ours.converged
    assert column(ours, "coef") == pytest.approx(theirs.params, rel=1e-6)
    assert column(ours, "se") == pytest.approx(theirs.bse, rel=3e-6)


@pytest.mark.parametrize("model", MODELS)
def test_threads_do_not_change_a_bit(model):
    x, y = sample(model, 150_000)
    assert sw.fit(x, y, model=model, threads=1).to_dict() == sw.fit(x, y, model=model, threads=3).to_dict()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_matches_scikit_learn(model, intercept):
    x, y = sample(model)
    x = x * [1, 10, 0.1] + 1
    scaled = x / x.std(axis=0)
    for standardize, columns in (False, x), (True, scaled):
        ours = sw.fit(x, y, model=model, alpha=0.1, standardize=standardize, intercept=intercept)
        if model == "linear":
            wanted = (
                linear_model.Ridge(0.1 * len(y), fit_intercept=intercept).fit(columns, y).predict(columns)
            )
        else:
            peer = linear_model.LogisticRegression(
                C=10 / len(y), fit_intercept=intercept, solver="newton-cg", tol=1e-12
            )
            wanted = peer.fit(columns, y).predict_proba(columns)
        np.testing.assert_allclose(expected(ours, x), wanted, atol=1e-7)
        assert "p" not in ours.to_dict()


def test_a_ridge_too_large_for_a_full_hessian_reaches_the_optimum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 120)) @ (np.eye(120) + 0.2)
    y = (x[:, :8] + rng.gumbel(size=(6000, 8))).argmax(axis=1)
    ours = sw.fit(x, y, alpha=1e-3, standardize=False)
    peer = linear_model.LogisticRegression(C=1 / 6, solver="newton-cg", tol=1e-10).fit(x, y)

    def objective(probabilities, slopes):
        return -np.log(probabilities[np.arange(len(y)), y]).mean() + 5e-4 * np.square(slopes).sum()

    reached = objective(ours.predict_proba(x), column(ours, "coef").reshape(8, -1)[:, 1:])
    assert reached == pytest.approx(objective(peer.predict_proba(x), peer.coef_), rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 1}], ids=str)
def test_a_timestamp_in_a_sparse_matrix_is_not_constant(options):
    x, y = sample("linear")
    x[:, 1] = 1.7e9 + 100 * x[:, 1]
    ours, wanted = (column(sw.fit(form, y, **options), "coef") for form in (sparse.csr_array(x), x))
    assert ours == pytest.approx(wanted, rel=1e-6)
    assert ours[2] != 0


def test_a_wide_ridge_on_nearly_equal_columns_reaches_the_optimum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5)) @ rng.normal(size=(5, 9000)) + 0.003 * rng.normal(size=(600, 9000))
    y = x[:, 0] + rng.logistic(size=600) > 0
    ours = sw.fit(x, y, alpha=1e-5, standardize=False)
    # The optimum lies among the rows, where the problem is small enough for exact Newton steps.
    reduced = np.linalg.qr(x.T, mode="r").T
    peer = linear_model.LogisticRegression(C=1e5 / 600, solver="newton-cholesky", tol=1e-12).fit(reduced, y)
    least = metrics.log_loss(y, peer.predict_proba(reduced)) + 5e-6 * np.square(peer.coef_).sum()
    reached = ours.to_dict()["log_loss"] + 5e-6 * np.square(column(ours, "coef")[1:]).sum()
    assert reached == pytest.approx(least, rel=1e-6)


def test_a_ridge_on_rare_columns_converges():
    rng = np.random.default_rng(0)
    x = np.eye(300)[np.minimum(rng.zipf(1.5, 15_000), 300) - 1]
    y = rng.random(len(x)) < special.expit(x @ rng.normal(size=300))
    ours, scaled = sw.fit(x, y, alpha=1e-4), x / np.maximum(x.std(axis=0), 1e-9)
    peer = linear_model.LogisticRegression(C=1 / 1.5, solver="newton-cholesky", tol=1e-10).fit(scaled, y)
    assert ours.converged
    np.testing.assert_allclose(ours.predict_proba(x), peer.predict_proba(scaled), atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
@given(seed=st.integers(0, 999), power=st.integers(-9, 9), shift=st.sampled_from([0, 50, -1e4, 1e7]))
def test_units_and_order_never_matter(model, seed, power, shift):
    x, y = sample(model, 120, seed=seed)
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(len(x)), rng.permutation(3)
    changed = ((x + np.array([shift, 0, 0])) * [10.0**power, 1, 1])[:, columns]
    first, second = sw.fit(x, y, model=model), sw.fit(changed[rows], y[rows], model=model)
    np.testing.assert_allclose(expected(second, changed), expected(first, x), atol=1e-7)


@pytest.mark.parametrize("model", MODELS)
@given(seed=st.integers(0, 999), robust=st.sampled_from([None, "hc1", "hc3"]))
def test_whole_weights_equal_repeated_rows(model, seed, robust):
    x, y = sample(model, 100, seed=seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(x))
    weighted = sw.fit(x, y, model=model, weights=weights, robust=robust)
    repeated = sw.fit(x.repeat(weights, axis=0), y.repeat(weights), model=model, robust=robust)
    for name in "coef", "se", "p":
        assert column(weighted, name) == pytest.approx(column(repeated, name), rel=1e-6)
    for name in {"loglik", "bic", "r2", "adj_r2", "auc", "accuracy"} & repeated.to_dict().keys():
        assert weighted.to_dict()[name] == pytest.approx(repeated.to_dict()[name])


@pytest.mark.parametrize("model", MODELS)
def test_intervals_cover_about_95_percent(model):
    rng, covered = np.random.default_rng(0), []
    truth = np.array([[0, 0], [0.3, 0.8], [-0.2, -0.5]])[: 3 if model == "softmax" else 2]
    for _ in range(400):
        x = rng.normal(size=12 if model == "linear" else 250)
        scores = truth[:, :1] + truth[:, 1:] * x
        noisy = scores + rng.gumbel(size=scores.shape)
        y = scores[1] + rng.normal(size=len(x)) if model == "linear" else noisy.argmax(axis=0)
        fit = sw.fit(x, y, model=model)
        covered.append((column(fit, "low") < truth[1:].ravel()) & (truth[1:].ravel() < column(fit, "high")))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("robust", ["hc1", "hc3"])
def test_robust_linear_errors(robust):
    x, y = sample("linear")
    theirs = statsmodels_fit("linear", x, y, cov_type=robust.upper())
    ours = sw.fit(x, y, robust=robust)
    assert column(ours, "se") == pytest.approx(theirs.bse)
    assert ours.to_dict()["null_test"]["statistic"] == pytest.approx(theirs.fvalue)


def test_robust_softmax_errors():
    x, y = sample("softmax")
    theirs = statsmodels_fit("softmax", x, y, cov_type="HC0").bse.T.ravel() * np.sqrt(300 / (300 - 8))
    assert column(sw.fit(x, y, robust="hc1"), "se") == pytest.approx(theirs)
    x, y = sample("logistic")
    as_softmax = sw.fit(x, y, model="softmax", robust="hc3")
    assert column(as_softmax, "se") == pytest.approx(column(sw.fit(x, y, robust="hc3"), "se"))


def test_fractional_weights_get_robust_errors():
    x, y = sample("linear")
    weights = np.random.default_rng(0).uniform(0.1, 2, len(y))
    ours, theirs = sw.fit(x, y, weights=weights), sm.WLS(y, sm.add_constant(x), weights).fit(cov_type="HC1")
    assert column(ours, "se") == pytest.approx(theirs.bse)
    assert "aic" not in ours.to_dict()


@pytest.mark.parametrize("class_weight", ["balanced", {1: 5}])
def test_class_weights(class_weight):
    x, y = sample("logistic")
    peer = linear_model.LogisticRegression(C=np.inf, class_weight=class_weight, tol=1e-12, solver="newton-cg")
    ours = sw.fit(x, y, class_weight=class_weight)
    np.testing.assert_allclose(ours.predict_proba(x), peer.fit(x, y).predict_proba(x), atol=1e-8)
    assert ours.to_dict()["robust"] == "hc1"


def test_grouped_proportions():
    dose, trials, deaths = np.arange(6.0), np.array([20, 30, 25, 20, 40, 10]), np.array([0, 5, 9, 12, 33, 10])
    ours = sw.fit(dose, deaths / trials, weights=trials)
    theirs = sm.GLM(np.c_[deaths, trials - deaths], sm.add_constant(dose), sm.families.Binomial()).fit(
        tol=1e-13
    )
    figures = ours.to_dict()
    assert column(ours, "se") == pytest.approx(theirs.bse)
    assert [figures[key] for key in ("loglik", "deviance", "null_deviance", "aic")] == pytest.approx(
        [theirs.llf, theirs.deviance, theirs.null_deviance, theirs.aic]
    )


def test_offsets():
    x, y = sample("logistic")
    theirs = sm.GLM(y, sm.add_constant(x[:, :2]), sm.families.Binomial(), offset=x[:, 2]).fit(tol=1e-13)
    table = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": y}
    by_values = sw.fit(x[:, :2], y, offset=x[:, 2])
    for ours in by_values, sw.fit(table, offset="c"), sw.fit(table, formula="y ~ a + b + offset(c)"):
        assert column(ours, "se") == pytest.approx(theirs.bse)
        assert ours.to_dict()["null_deviance"] == pytest.approx(theirs.null_deviance)
    assert ours.predict_proba(table)[:, 1] == pytest.approx(theirs.fittedvalues)
    assert by_values.predict_proba(x[:, :2], offset=x[:, 2])[:, 1] == pytest.approx(theirs.fittedvalues)
    with pytest.raises(sw.InputError, match="needs offset="):
        by_values.predict(x[:, :2])


def test_a_softmax_offset_that_a_term_can_absorb_only_moves_that_term():
    x, y = sample("softmax")
    plain, shifted = sw.fit(x, y), sw.fit(x, y, offset=np.outer(x[:, 0], [0, 1, 2]))
    assert column(plain, "coef") - column(shifted, "coef") == pytest.approx(
        [0, 1, 0, 0, 0, 2, 0, 0], abs=1e-7
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("options", [{"robust": "hc3"}, {"weights": np.linspace(0.1, 3, 20_000)}])
def test_many_levels_as_codes_equal_written_out_dummies(model, options):
    x, y = sample(model, 20_000, 2)
    codes = np.random.default_rng(0).integers(0, 15, len(y))
    table = {"a": x[:, 0], "group": codes, "b": x[:, 1], "y": y}
    coded = sw.fit(table, categorical="group", model=model, **options)
    dummies = np.column_stack([x[:, 0], codes[:, None] == np.arange(1, 15), x[:, 1]])
    for form in dummies, sparse.csr_array(dummies):
        written = sw.fit(form, y, model=model, **options)
        for name in "coef", "se":
            assert column(coded, name) == pytest.approx(column(written, name), rel=2e-6, abs=1e-9)


def test_an_ill_conditioned_polynomial_is_recovered_exactly():
    x = np.arange(21.0)[:, None] ** np.arange(1, 8)
    # Eighth differences of a polynomial of degree seven vanish, so this noise leaves the fit unchanged.
    noise = np.pad(special.comb(8, np.arange(9)) * (-1.0) ** np.arange(9), (5, 7)) * 1e5
    assert column(sw.fit(x, 1 + x.sum(axis=1) + noise), "coef") == pytest.approx(np.ones(8), rel=1e-13)


def test_an_ill_conditioned_logistic_fit_equals_its_orthogonal_form():
    x, y = sample("logistic", 500, 1)
    raw, centred = sw.fit((x + 20) ** np.arange(1, 6), y), sw.fit(x ** np.arange(1, 6), y)
    assert raw.findings == []
    assert raw.to_dict()["loglik"] == pytest.approx(centred.to_dict()["loglik"], rel=1e-7)
    assert column(raw, "se")[-1] == pytest.approx(column(centred, "se")[-1], rel=1e-5)


@pytest.mark.parametrize("order", ["shuffled", "by class", "by a column"])
def test_the_order_of_a_tall_table_does_not_matter(order):
    """The first rows of each block steer the fit, so they are what sorting could mislead."""
    x, y = sample("logistic", 90_000)
    rows = np.argsort({"shuffled": np.zeros(len(y)), "by class": y, "by a column": x[:, 0]}[order])
    ours, theirs = sw.fit(x[rows], y[rows]), statsmodels_fit("logistic", x, y)
    assert column(ours, "coef") == pytest.approx(theirs.params, abs=1e-8)
    assert column(ours, "se") == pytest.approx(theirs.bse, rel=1e-6)


def test_columns_that_agree_only_in_the_first_rows_are_both_kept():
    x, y = sample("logistic", 15_000, 40)
    x[:14_000, 1] = x[:14_000, 0]
    assert column(sw.fit(x, y), "coef") == pytest.approx(statsmodels_fit("logistic", x, y).params, abs=1e-8)


@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_powers_keep_every_digit_of_an_exact_polynomial(weighted):
    x = np.arange(21.0)[:, None] ** np.arange(1, 9)
    # Differences of this order vanish on every power, so they are the residuals.
    weights = np.arange(21) % 2 + 1.0 if weighted else np.ones(21)
    residuals = 2 * np.diff(np.eye(21), 9, axis=0).sum(axis=0) / weights
    model = sw.fit(sparse.csr_array(x), 1 + x.sum(axis=1) + residuals, weights=weights)
    assert list(model.to_dict()["coef"].values()) == pytest.approx([1] * 9, rel=1e-11)


@pytest.mark.parametrize("first", [50.0, 61.0, 66.0, 68.0])
def test_refinement_finds_an_exact_polynomial_with_a_coefficient_of_zero(first):
    x, wanted = np.arange(first, first + 30)[:, None] ** np.arange(1, 8), [1, 1, 0, 1, 1, 1, 1, 1]
    coef = sw.fit(x, 1 + x @ wanted[1:]).to_dict()["coef"]
    assert list(coef.values()) == pytest.approx(wanted, abs=1e-10)


@pytest.mark.parametrize("seed", [31, 41, 52])
def test_huge_coefficients_are_refined_too(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 3))
    x[:, 2] = x[:, 0] + 1e-11 * rng.normal(size=40)
    y = x[:, 1] + rng.normal(size=40)
    # The difference of such close numbers is exact.
    apart = np.c_[np.ones(40), x[:, :2], (x[:, 2] - x[:, 0]) * 1e11]
    assert sw.fit(x, y).to_dict()["coef"]["x3"] == pytest.approx(
        np.linalg.lstsq(apart, y)[0][3] * 1e11, rel=1e-8
    )


@pytest.mark.parametrize("noise", [1, 0])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_least_squares_on_too_many_correlated_columns_for_errors(monkeypatch, form, noise):
    for module in "objectives.likelihood", "fitting.exact.maximum":
        monkeypatch.setattr(f"slopewise.{module}.MOST_MATRIX_TERMS", 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 300)) * np.geomspace(1, 1e-3, 300) @ rng.normal(size=(300, 300))
    X[:, 0] = X[:, 1] + X[:, 2]
    y = X[:, :20].sum(axis=1) + noise * rng.normal(size=400)
    model = sw.fit(form(X), y)
    rows = np.column_stack([np.ones(400), X])
    assert model.converged and "se" not in model.to_dict()
    np.testing.assert_allclose(model.predict(X), rows @ np.linalg.lstsq(rows, y)[0], atol=1e-6)
