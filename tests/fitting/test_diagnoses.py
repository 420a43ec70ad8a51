"""Data for which no single finite answer exists, and data that only looks that way."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import datasets
from sklearn.preprocessing import OneHotEncoder

import slopewise as sw
from slopewise.fitting.exact import firth
from slopewise.solvers.newton import minimize


def found(model):
    return {finding.kind: finding for finding in model.findings}


def noisy(n, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    return a, b, (a + rng.logistic(size=n) > 0).astype(int)


def test_a_level_without_events_gets_firths_closed_form():
    # On a saturated table Firth's estimate adds a half to every cell.
    table = {"place": ["a"] * 10 + ["b"] * 8, "y": [1] * 4 + [0] * 14}
    model = sw.fit(table)
    assert (model.to_dict()["method"], found(model)["separation"].terms) == ("firth", ["place=b"])
    wanted = [np.log(4.5 / 6.5), np.log(0.5 / 8.5) - np.log(4.5 / 6.5)]
    assert list(model.to_dict()["coef"].values()) == pytest.approx(wanted)
    assert found(sw.fit(table, reference={"place": "b"}))["separation"].terms[-1] == "place=b"


def test_profile_intervals_end_where_the_penalized_likelihood_says():
    a, b, y = noisy(40)
    figures, x = sw.fit(np.c_[a, b], y, firth=True).to_dict(), np.c_[np.ones(40), a, b]

    def deviance(coef):
        p = special.expit(x @ coef)
        return -2 * np.log(np.where(y, p, 1 - p)).sum() - np.linalg.slogdet(x.T * p * (1 - p) @ x)[1]

    def profile(value):
        held = optimize.minimize(lambda rest: deviance(np.insert(rest, 1, value)), [0, 0], tol=1e-10)
        return held.fun + 2 * figures["penalized_loglik"]

    assert profile(figures["coef"]["x1"]) == pytest.approx(0, abs=1e-7)
    assert [profile(figures[end]["x1"]) for end in ("low", "high")] == pytest.approx([3.841459] * 2, 1e-4)
    assert figures["p_lr"]["x1"] == pytest.approx(special.chdtrc(1, profile(0)), rel=1e-5)


def test_firth_finds_the_best_of_several_maxima():
    x = [0.34, 0.36, 0.44, 0.51, 0.65, 0.87, 1.21, 1.23, 1.27, 1.76, 8.65, 10.8]
    figures, design = sw.fit(x, [0] * 6 + [1] * 6).to_dict(), np.c_[np.ones(12), x]

    def penalized_loglik(coef):
        p = special.expit(design @ coef)
        return (
            np.log(1 - p[:6]).sum()
            + np.log(p[6:]).sum()
            + np.linalg.slogdet(design.T * p * (1 - p) @ design)[1] / 2
        )

    best = max(penalized_loglik([a, b]) for a in np.linspace(-12, 0, 49) for b in np.linspace(0, 12, 49))
    assert best <= figures["penalized_loglik"] < best + 0.01
    assert figures["accuracy"] == 1
    assert figures["low"]["x1"] < figures["coef"]["x1"] < figures["high"]["x1"]


def test_firth_finds_a_higher_maximum_far_along_a_skewed_column():
    rng = np.random.default_rng(9)
    y = rng.random(600) < 0.75
    spent = y * (rng.random(600) < 0.98) * rng.lognormal(0, 1.5, 600)
    X = np.c_[spent, (spent + 1e-3) / rng.lognormal(0, 0.5, 600), rng.poisson(2 - 1.5 * y)]
    coef, design = sw.fit(X, y, firth=True, robust="hc1").coefficients()["coef"], np.c_[np.ones(600), X]
    scores = design @ coef.to_numpy()
    information = design.T * special.expit(scores) * special.expit(-scores) @ design
    penalized = special.log_expit(np.where(y, scores, -scores)).sum() + np.linalg.slogdet(information)[1] / 2
    # The maximum nearest to zero is -23.07.
    assert penalized > -21.23


def test_firth_converges_on_a_real_separated_table():
    figures = sw.fit(*datasets.load_breast_cancer(return_X_y=True)).to_dict()
    assert (figures["method"], figures["converged"]) == ("firth", True)


@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_the_scale_of_fractional_weights_does_not_matter_under_separation(model):
    a, _, y = noisy(200)
    x = np.c_[a, (y == 1) & (np.cumsum(y) <= 3)]
    plain, small = (sw.fit(x, y, model=model, weights=weights) for weights in (None, np.full(200, 1e-6)))
    np.testing.assert_allclose(small.predict_proba(x), plain.predict_proba(x), atol=1e-7)


def test_separation_is_found_among_more_terms_than_the_program_takes(monkeypatch):
    monkeypatch.setattr("slopewise.stats.separation._MOST_PARAMETERS", 40)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1500, 20)), rng.integers(0, 3, 1500)
    x[:, -1] = x[:, -2] + ((y == 1) & (np.cumsum(y == 1) <= 5))
    assert set(found(sw.fit(x, y))["separation"].terms) == {"x19", "x20"}


@pytest.mark.parametrize("robust", ["hc1", "hc3"])
def test_a_level_of_one_row_does_not_look_certain_under_robust_errors(robust):
    a, b, _ = noisy(200)
    table = {"a": a, "group": ["z", *np.resize(["p", "q"], 199)], "y": a + b}
    classical = sw.fit(table).to_dict()["se"]["group=z"]
    assert sw.fit(table, robust=robust).to_dict()["se"]["group=z"] == pytest.approx(classical, rel=0.2)


def test_a_category_of_one_level_is_constant():
    a, _, y = noisy(50)
    assert found(sw.fit({"site": ["A"] * 50, "a": a, "y": y}))["constant"].terms == ["site"]


def test_separation_by_a_combination_names_only_its_terms():
    a, b, _ = noisy(200)
    model = sw.fit(
        {"a": a, "noise": noisy(200, 1)[0], "b": b, "y": np.where(np.abs(a - b) > 0.3, a > b, np.nan)}
    )
    assert set(found(model)["separation"].terms) == {"a", "b"}
    assert model.converged


@pytest.mark.parametrize("hidden_in_a_difference", [False, True])
def test_five_separating_rows_among_300_000(hidden_in_a_difference):
    a, b, y = noisy(300_000)
    flag = np.zeros(len(y))
    flag[np.flatnonzero(y)[1000:1005]] = 1
    model = sw.fit({"a": a, "b": b, "c": flag + b * hidden_in_a_difference, "y": y})
    assert set(found(model)["separation"].terms) == ({"b", "c"} if hidden_in_a_difference else {"c"})
    assert model.to_dict()["method"] == "firth"


@pytest.mark.parametrize("n", [40, 100_000])
@pytest.mark.parametrize("overlap", [1e-2, 1e-5])
def test_one_overlapping_row_is_not_separation(n, overlap):
    x = np.append(np.linspace(-1, 1, n), [-overlap, overlap])
    y = np.append(x[:-2] > 0, [True, False])
    model = sw.fit(x, y)
    assert (model.to_dict()["method"], model.converged, model.findings) == ("mle", True, [])
    assert np.abs((model.predict_proba(x)[:, 1] - y) @ x) < 1e-8


def test_extreme_probabilities_are_not_separation():
    a, _, y = noisy(500)
    a[:5], y[:5] = 1000, 1
    assert sw.fit(a, y).findings == []


def test_one_softmax_class_separated_by_a_combination():
    a, b, y = noisy(300)
    model = sw.fit({"a": a, "b": b, "y": np.where(a + b > 1, "far", np.where(y, "yes", "no"))})
    assert set(found(model)["separation"].terms) == {"a", "b"}
    assert "weak ridge" in found(model)["separation"].message
    assert (model.to_dict()["method"], model.converged) == ("penalized", True)


def test_a_perfect_column_is_called_a_leak_first():
    a, b, y = noisy(60)
    for leak in y * 10 + b, np.where(y, "paid", np.where(b > 0, "late", "lost")):
        first = sw.fit({"a": a, "leak": leak, "y": y}).findings[0]
        assert first.message.startswith("leak alone predicts the target perfectly")


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_total_is_explained_and_left_out(model, dtype, unit):
    a, b, y = noisy(80)
    a, b = ((a + 5) * unit).astype(dtype), (b * unit).astype(dtype)
    with_total, without = (
        sw.fit({"a": a, "b": b, **more, "y": y}, model=model) for more in ({"total": a + b}, {})
    )
    assert found(with_total)["collinear"].message.startswith("total = a + b, so total is left out")
    assert with_total.to_dict()["coef"] == pytest.approx(without.to_dict()["coef"] | {"total": None})
    assert with_total.to_dict()["aic"] == pytest.approx(without.to_dict()["aic"])


def test_a_change_of_units_is_explained_with_its_constant():
    a, _, y = noisy(50)
    message = found(sw.fit({"celsius": a, "fahrenheit": 1.8 * a + 32, "y": y}))["collinear"].message
    assert message.startswith("fahrenheit = 1.8 * celsius + 32, so")


def test_a_nearly_determined_column_is_kept():
    a, b, _ = noisy(100)
    model = sw.fit({"a": a, "near": a + 1e-9 * b, "y": b + 1e-3 * noisy(100, 1)[0]})
    assert model.to_dict()["coef"]["near"] == pytest.approx(1e9, rel=1e-3)


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("seed", [0, 1])
def test_every_level_of_a_long_table_as_a_column(model, seed):
    rng, counts = np.random.default_rng(seed), (5, 20, 50)
    x = OneHotEncoder().fit_transform(np.column_stack([rng.integers(0, k, 100_000) for k in counts]))
    y = x @ rng.normal(size=75) / 2 + rng.normal(size=100_000) > 0
    ours = sw.fit(x, y, model=model).to_dict()
    without = sw.fit(x[:, np.delete(np.arange(75), [4, 24, 74])], y, model=model).to_dict()
    assert [name for name, value in ours["coef"].items() if value is None] == ["x5", "x25", "x75"]
    assert [v for v in ours["coef"].values() if v is not None] == pytest.approx([*without["coef"].values()])


def test_a_column_that_follows_from_a_small_difference_is_left_out():
    a, b, y = noisy(200)
    model = sw.fit({"a": a, "near": a + 1e-7 * b, "b": b, "y": y}, model="linear")
    assert found(model)["collinear"].terms == ["b"]
    assert model.to_dict()["r2"] == pytest.approx(sw.fit(np.c_[a, b], y, model="linear").to_dict()["r2"])


@pytest.mark.parametrize("count", [50, 100, 150])
def test_many_overlapping_bumps_fit_as_well_as_few(count):
    t, noise = np.linspace(0, 1, 2000), np.random.default_rng(0).normal(size=2000) / 3
    y = np.sin(6 * t) + noise
    model = sw.fit(np.exp(-((t[:, None] - np.linspace(0, 1, count)) ** 2) / 0.02), y)
    assert model.to_dict()["r2"] == pytest.approx(1 - noise.var() / y.var(), abs=0.005)


@pytest.mark.parametrize(("count", "width", "seed"), [(400, 3e-4, 0), (200, 3e-3, 1), (100, 1e-2, 3)])
def test_columns_that_are_dependent_only_together_still_give_least_squares(count, width, seed):
    rng = np.random.default_rng(seed)
    t = rng.random(1000)
    x = np.exp(-((t[:, None] - np.linspace(0, 1, count)) ** 2) / width)
    y = np.sin(9 * t) + rng.normal(size=1000) / 10
    model, by_svd = sw.fit(x, y), x @ np.linalg.lstsq(x, y)[0]
    assert np.std(y - model.predict(x)) == pytest.approx(np.std(y - by_svd), rel=0.01)
    assert "perfect_fit" not in found(model)


@pytest.mark.parametrize(("shape", "far"), [((20_000, 32), 1e4), ((20_000, 32), 1e7), ((2000, 3), 1e7)])
def test_a_far_row_that_agrees_leaves_firths_slope_as_it_was(shape, far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    y = rng.random(len(x)) < special.expit(x[:, 0])
    x[:, 1], x[0, 0], y[0], y[-3:] = np.arange(len(x)) >= len(x) - 3, far, True, True
    with pytest.warns(UserWarning, match="Firth"):
        whole, rest = (sw.LogisticRegression().fit(x[first:], y[first:]) for first in (0, 1))
    assert whole.coef_ == pytest.approx(rest.coef_, abs=1e-5)


def test_every_duration_beside_its_start_and_end_is_left_out():
    rng = np.random.default_rng(0)
    start, duration = rng.integers(1.6e9, 1.7e9, (2000, 40)), rng.integers(1, 100, (2000, 40))
    x = np.stack([start, start + duration, duration], axis=2).reshape(2000, -1)
    coef = sw.fit(x, rng.normal(size=2000)).to_dict()["coef"]
    assert [name for name, value in coef.items() if value is None] == [f"x{j}" for j in range(3, 121, 3)]


def test_a_column_is_not_explained_by_one_that_is_left_out():
    a, b, y = noisy(200)
    c = noisy(200, 1)[0]
    # `again` gives `last` beside `b`, but only roughly beside the difference that stands for `b`.
    table = {"a": a, "near": a + 1e-9 * b, "b": b, "again": b + 1e-6 * c, "last": c, "y": y}
    left_out = [name for name, value in sw.fit(table).to_dict()["coef"].items() if value is None]
    assert left_out == ["b", "again"]


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_powers_of_a_year_beside_many_levels(model):
    rng = np.random.default_rng(0)
    table = {"year": rng.integers(1990, 2020, 30_000), "shop": rng.integers(0, 40, 30_000).astype(str)}
    table |= {
        "since": table["year"] - 2005,
        "y": rng.random(30_000) < 0.2 + (table["year"] - 1990) ** 2 / 2000,
    }
    raw, centred = (
        sw.fit(table, formula=f"y ~ {x} + C(shop) + I({x}**2) + I({x}**3)", model=model).to_dict()
        for x in ("year", "since")
    )
    for figure in "coef", "se":
        assert list(raw[figure].values())[-1] == pytest.approx(list(centred[figure].values())[-1], rel=1e-6)
        assert raw[figure]["shop=7"] == pytest.approx(centred[figure]["shop=7"], rel=1e-6)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e12])
def test_a_constant_column_is_left_out(value):
    a, _, y = noisy(50)
    model = sw.fit({"same": np.full(50, value), "a": a, "y": y})
    assert found(model)["constant"].terms == ["same"]
    assert model.to_dict()["coef"] == pytest.approx(
        sw.fit({"a": a, "y": y}).to_dict()["coef"] | {"same": None}
    )


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_more_columns_than_rows(model):
    x = np.random.default_rng(0).normal(size=(20, 50))
    fit = sw.fit(x, np.arange(20) % 2, model=model)
    assert "--alpha cv" in found(fit)["too_many_columns"].message
    assert np.isfinite(fit.predict(x)).all()


def test_xor_has_no_signal_until_it_has_an_interaction():
    table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}
    plain = sw.fit(table)
    assert "no_signal" in found(plain)
    assert plain.predict(table).tolist() == [0, 0, 0, 0]
    assert sw.fit(table, formula="y ~ a*b").predict(table).tolist() == table["y"]


@pytest.mark.parametrize("shape", [(60_000, 2), (5000, 20), (2000, 40)])
def test_an_exact_sum_of_correlated_columns_is_a_perfect_fit(shape):
    rng = np.random.default_rng(0)
    X = np.round(1000 * (rng.normal(size=shape) + 10 * rng.normal(size=(shape[0], 1)) + 30))
    assert list(found(sw.fit(X, X[:, 0] + X[:, 1]))) == ["perfect_fit"]
    assert not found(sw.fit(X, X[:, 0] + X[:, 1] + 1e-8 * rng.normal(size=len(X))))


def test_an_exact_line_has_no_standard_errors():
    model = sw.fit([1, 2, 3], [3, 5, 7])
    assert model.to_dict()["coef"] == pytest.approx({"(Intercept)": 1, "x1": 2})
    assert list(found(model)) == ["perfect_fit"]
    assert "se" not in model.to_dict()


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_every_start_of_firths_fit_settles_on_breast_cancer(seed, monkeypatch):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    rows = slice(None) if seed is None else np.random.default_rng(seed).permutation(569)[:455]
    solutions = []

    def recorded(*arguments):
        solutions.append(minimize(*arguments))
        return solutions[-1]

    monkeypatch.setattr(firth, "minimize", recorded)
    with pytest.warns(UserWarning, match="Firth"):
        sw.LogisticRegression().fit(x[rows], y[rows])
    assert {solution.status for solution in solutions} == {"converged"}


def assert_the_verdict_of_one_program_over_all_rows(x, y):
    classes, rows = np.eye(len(np.unique(y))), np.c_[np.ones(len(x)), x]
    y = np.unique(y, return_inverse=True)[1]
    margins = np.array(
        [np.kron(classes[own] - rival, row) for own, row in zip(y, rows, strict=True) for rival in classes]
    )
    best = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    assert ("separation" in found(sw.fit(x, y.astype(str).astype(object) + "c"))) == (best.fun < -1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("seed", range(12))
def test_the_verdict_on_separation_among_few_classes(n_classes, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 4))
    y = (x @ rng.normal(size=(4, n_classes)) * 3 + rng.gumbel(size=(60, n_classes))).argmax(axis=1)
    assert_the_verdict_of_one_program_over_all_rows(x, y)


@pytest.mark.parametrize(("strength", "n_apart"), [(0.3, 6), (0.3, 1), (1, 0), (1.5, 0), (3, 0)])
@pytest.mark.parametrize("seed", range(2))
def test_the_verdict_on_separation_among_many_classes(strength, n_apart, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, size=(250, 9))
    scores = x @ rng.normal(size=(9, 12)) * strength + rng.gumbel(size=(250, 12))
    scores[:, :n_apart] += 1e3 * np.sign(x[:, :1] + x[:, 1:2])
    assert_the_verdict_of_one_program_over_all_rows(x, scores.argmax(axis=1))


@pytest.mark.parametrize("seed", [0, 6, 16, 19])
def test_firths_steps_do_not_throw_a_rare_level_into_the_tail(seed):
    rng, chances = np.random.default_rng(seed), np.arange(1.0, 121) ** -1.5
    level, x = rng.choice(120, 5000, p=chances / chances.sum()), rng.normal(size=5000)
    y = x + 2 * rng.normal(size=120)[level] + rng.logistic(size=5000) > 4
    with pytest.warns(UserWarning, match="Firth"):
        model = sw.LogisticRegression().fit(np.c_[x, level[:, None] == np.unique(level)[1:]], y)
    assert np.abs(model.coef_).max() < 15


def test_a_category_of_one_level_is_not_blamed_for_a_separation():
    model = sw.fit({"site": ["A"] * 8, "x": [1, 1, 2, 3, 3, 4, 5, 6], "y": [0, 0, 0, 0, 1, 1, 1, 1]})
    assert found(model)["separation"].message.startswith("x separates the classes")


def test_a_perfect_fit_names_the_terms_that_make_it():
    awake, weight = np.random.default_rng(0).uniform(5, 20, (2, 30))
    (finding,) = sw.fit({"weight": weight, "awake": awake, "y": 24 - awake}).findings
    assert (finding.kind, finding.terms) == ("perfect_fit", ["awake"])
    assert "exactly from awake alone" in finding.message


def test_a_count_of_noes_beside_one_of_yeses_is_no_identifier():
    table = {"Votes_No": [12, 7, 30, 21, 4, 16], "y": [1.5, 2, 4, 3, 8, 7], "x": [1, 5, 2, 2, 8, 3]}
    assert "Votes_No" not in sw.fit(table).to_dict()["coef"]
    assert "Votes_No" in sw.fit(table | {"votes_yes": [5, 1, 9, 2, 2, 6]}).to_dict()["coef"]
