"""What a Firth fit costs, and which of its figures come from the profile."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import slopewise as sw
from slopewise.fitting.exact import firth
from slopewise.objectives import firth as objective
from slopewise.objectives import repeats
from slopewise.objectives.firth import Firth
from slopewise.stats import profile


def agents(n=6000, n_levels=150):
    """Rare events, and rare levels in which every row has one."""
    rng, chances = np.random.default_rng(0), np.arange(1.0, n_levels + 1) ** -1.3
    level, x = rng.choice(n_levels, n, p=chances / chances.sum()), rng.normal(size=n)
    y = x + 8 * (level % 7 == 6) + rng.logistic(size=n) > 4
    region = (level // 10 + (rng.random(n) < 0.02)).astype(str)
    return {"x": x, "agent": np.char.add("a", level.astype(str)), "region": np.char.add("r", region), "y": y}


def test_rare_levels_with_only_events_take_few_steps():
    table = agents()
    x = np.column_stack(
        [table["x"], *(table[name][:, None] == np.unique(table[name])[1:] for name in ("agent", "region"))]
    )
    with pytest.warns(UserWarning):
        model = sw.LogisticRegression().fit(x, table["y"])
    assert model.n_iter_ < 40
    # Firth's modified score is zero.
    rows, chance = np.c_[np.ones(len(x)), x], model.predict_proba(x)[:, 1]
    rooted = rows * np.sqrt(chance * (1 - chance))[:, None]
    leverage = np.einsum("ij,ji->i", rooted, np.linalg.pinv(rooted, 1e-10))
    assert np.abs((table["y"] - chance + leverage * (0.5 - chance)) @ rows).max() < 1e-5


def test_every_separating_term_is_tested_before_any_interval_is_found():
    model = sw.fit(agents(1500, 40))
    (separation,) = [finding for finding in model.findings if finding.kind == "separation"]
    figures = model.to_dict()
    terms = [term for term in separation.terms if figures["coef"].get(term) is not None]
    assert len(terms) > 15
    assert all(0 <= figures["p_lr"][term] <= 1 for term in terms)
    assert figures["low"][terms[0]] < figures["coef"][terms[0]] < figures["high"][terms[0]]


def test_tests_that_run_out_of_turns_stay_walds(monkeypatch):
    table = {"place": ["a"] * 10 + ["b"] * 8, "y": [1] * 4 + [0] * 14}
    assert sw.fit(table).to_dict()["joint_tests"]["place"]["name"] == "penalized likelihood ratio"
    monkeypatch.setattr(profile, "_TURN", 1.0)
    monkeypatch.setattr(profile, "_EVALUATIONS_PER_TURN", 0.1)
    table["x"] = np.sin(np.arange(18))
    model = sw.fit(table)
    figures = model.to_dict()
    test, z = figures["joint_tests"]["place"], figures["z"]["place=b"]
    assert (test["name"], test["statistic"]) == ("Wald", pytest.approx(z**2))
    assert "p_lr" not in figures
    assert figures["high"]["place=b"] - figures["coef"]["place=b"] == pytest.approx(
        1.959964 * figures["se"]["place=b"]
    )
    assert "Wald" in str(model)


def test_a_test_that_does_not_settle_leaves_time_for_the_others(monkeypatch):
    table, ratio_statistic = agents(400, 12), profile.Profile.ratio_statistic

    def endless_for_x(self, columns):
        while columns.tolist() == [1]:
            ratio_statistic(self, columns)
        return ratio_statistic(self, columns)

    monkeypatch.setattr(profile.Profile, "ratio_statistic", endless_for_x)
    figures = sw.fit(table, firth=True).to_dict()
    assert [term for term, p in figures["p_lr"].items() if p is None] == ["x"]
    assert None not in figures["low"].values()


def test_a_large_fit_that_fails_from_the_constant_starts_again_from_a_ridge(monkeypatch):
    table, starts = agents(400, 12), firth._starts
    expected = sw.fit(table, firth=True).to_dict()["coef"]

    def thrown_first(*given):
        yield next(others := starts(*given)) + 1e4
        yield from others

    monkeypatch.setattr(firth, "_starts", thrown_first)
    monkeypatch.setattr(firth, "_MOST_RESTARTED_WORK", 0)
    assert sw.fit(table, firth=True).to_dict()["coef"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("robust", [None, "hc3"])
def test_repeated_rows_are_merged_and_change_no_figure(robust, monkeypatch):
    table, evaluate, sizes = agents(3000, 8), Firth.evaluate, set()
    table = {"x": table["x"].round(), "agent": table["agent"], "y": table["y"]}
    monkeypatch.setattr(
        Firth,
        "evaluate",
        lambda own, *given, **more: sizes.add(own.likelihood.engine.n_rows) or evaluate(own, *given, **more),
    )
    merged = sw.fit(table, firth=True, robust=robust).to_dict()
    assert max(sizes) < 150
    monkeypatch.setattr(repeats, "_LEAST_ROWS", np.inf)
    whole = sw.fit(table, firth=True, robust=robust).to_dict()
    for name in ["coef", "se", "low", "high"] + ["p_lr"] * (robust is None):
        assert merged[name] == pytest.approx(whole[name], abs=3e-4)


@pytest.mark.parametrize("seed", [8, 21, 28])
def test_the_highest_of_several_maxima_is_found(seed):
    rng, y, group = np.random.default_rng(seed), np.arange(24) % 2, np.arange(24) // 4
    rates = np.exp(rng.normal(size=6)[group, None] + 0.3 * y[:, None] + 0.1 * rng.normal(size=(24, 2)))
    x = np.column_stack([np.eye(6)[group], rates])

    def cost(coef):
        chance = special.expit(z := x @ coef)
        information = np.linalg.slogdet(x.T * (chance * (1 - chance)) @ x + 1e-200 * np.eye(8))[1]
        return np.sum(np.logaddexp(0, z) - y * z) - information / 2

    starts = [np.linalg.lstsq(x, size * (y - 0.5) + rng.normal(size=24))[0] for size in range(1, 25)]
    highest = -min(optimize.minimize(cost, start).fun for start in starts)
    assert sw.fit(x[:, 1:], y).to_dict()["penalized_loglik"] >= highest - 1e-6


@pytest.mark.parametrize("most_copied", [0, np.inf])
def test_a_long_table_that_is_separated_on_one_side_gets_firths_estimate(most_copied, monkeypatch):
    monkeypatch.setattr(objective, "_MOST_COPIED", most_copied)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    y = x[:, 0] + rng.logistic(size=len(x)) > 0
    x[:, 1] = np.maximum(x[:, 1], 0) * y
    figures = sw.fit(x, y, robust="hc1").to_dict()
    rows, coef = np.c_[np.ones(len(x)), x], np.array([*figures["coef"].values()])
    chance = special.expit(rows @ coef)
    basis, upper = np.linalg.qr(rows * np.sqrt(chance * (1 - chance))[:, None])
    score = (y - chance + np.sum(basis**2, axis=1) * (0.5 - chance)) @ rows
    assert figures["method"] == "firth"
    assert np.abs(np.linalg.solve(upper, np.linalg.solve(upper.T, score)) / coef).max() < 1e-8


@pytest.mark.parametrize("n_rows", [30, 600])
def test_the_true_hessian_matches_finite_differences(n_rows, monkeypatch):
    rng, found = np.random.default_rng(0), []
    monkeypatch.setattr(firth, "_of_near_rows", lambda _, its: found.append(its))
    x = rng.normal(size=(n_rows, 3))
    sw.fit(x, x[:, 0] + rng.logistic(size=n_rows) > 0, firth=True, weights=rng.integers(1, 4, n_rows))
    at, along = rng.normal(size=(1, 4)) / 2, rng.normal(size=(3, 4))

    def point(move):
        return found[0].evaluate(at + move @ along, along=along)

    pairs = [(point(step), point(-step)) for step in 1e-5 * np.eye(3)]
    here = point(np.zeros(3))
    assert here.gradient[0] == pytest.approx([(up.value - down.value) / 2e-5 for up, down in pairs], rel=1e-6)
    hessian = np.vstack([(up.gradient - down.gradient) / 2e-5 for up, down in pairs])
    assert here.curvature.solve(hessian) == pytest.approx(np.eye(3), abs=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:(scipy|numpy|.*test_profiling)")
@pytest.mark.parametrize("seed", [0, 9])
def test_a_profile_with_several_valleys_follows_the_lowest(seed):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(20), rng.lognormal(size=(20, 3))]
    y = x[:, 1] + x[:, 2] / 2 > np.median(x[:, 1] + x[:, 2] / 2)
    figures = sw.fit(x[:, 1:], y).to_dict()

    def cost(others, held):
        chance = special.expit(z := x @ np.insert(others, 1, held))
        information = np.linalg.slogdet(x.T * (chance * (1 - chance)) @ x + 1e-200 * np.eye(4))[1]
        return 2 * np.sum(np.logaddexp(0, z) - y * z) - information + 2 * figures["penalized_loglik"]

    def statistic(held):
        starts = (1 + abs(held)) * rng.normal([-2, 0.5, 0], 0.5, (20, 3))
        return np.nanmin([optimize.minimize(cost, start, held).fun for start in starts])

    assert statistic(figures["high"]["x1"]) > 3.84145 - 1e-3
    assert stats.chi2.isf(figures["p_lr"]["x1"], 1) < statistic(0.0) + 1e-3
