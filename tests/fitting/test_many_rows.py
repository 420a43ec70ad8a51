"""A few odd rows among very many get the diagnosis and the figures that they would among few."""

import numpy as np
import pytest
from scipy import special

import slopewise as sw
from slopewise.solvers.newton import Solution, minimize


def kinds(model):
    return {finding.kind: sorted(finding.terms) for finding in model.findings}


def totals(n, seed, cuts=(0,)):
    rng = np.random.default_rng(seed)
    a, b = np.round(rng.normal(3, 1, (2, n)), 2)
    return {"a": a, "b": b, "total": a + b, "y": np.digitize(a - b + rng.logistic(size=n), cuts)}


@pytest.mark.parametrize(("n", "slip"), [(100, 1e-7), (3000, 1e-7), (100_000, 0.01), (100_000, 1e-6)])
def test_one_wrong_total_separates(n, slip):
    table = totals(n, 0)
    # The same model, with the slip as a column of its own.
    flagged = sw.fit(table | {"total": np.arange(n) == 7}, robust="hc1").to_dict()
    table["total"][7] += slip
    model = sw.fit(table, robust="hc1")
    assert kinds(model) == {"separation": ["a", "b", "total"]}
    assert model.to_dict()["method"] == "firth"
    assert model.to_dict()["coef"]["total"] * slip == pytest.approx(flagged["coef"]["total"], rel=1e-5)


def test_one_wrong_total_separates_softmax():
    table = totals(50_000, 0, (-1, 1))
    table["total"][7] += 1e-4
    assert kinds(sw.fit(table, model="softmax")) == {"separation": ["a", "b", "total"]}


@pytest.mark.parametrize("slip", [0.01, 1e-5])
def test_wrong_totals_in_both_classes_overlap(slip):
    table = totals(100_000, 0)
    table["total"][[table["y"].argmin(), table["y"].argmax()]] += slip
    model = sw.fit(table)
    assert (model.to_dict()["method"], kinds(model)) == ("mle", {})


@pytest.mark.parametrize("n", [100, 50_000])
def test_perfect_fit_beside_a_large_offset(n):
    x, z, noise = np.random.default_rng(0).normal(size=(3, n))
    table = {"x": x, "known": 1e6 * z, "y": x + 1e6 * z}
    model = sw.fit(table, offset="known")
    assert "perfect_fit" in kinds(model)
    assert not model.to_dict().get("se")
    assert not sw.fit(table | {"y": table["y"] + 1e-6 * noise}, offset="known").findings


def test_hc3_of_a_row_with_a_leverage_near_one():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60_000, 2))
    y = (rng.random(len(X)) < special.expit(X.sum(axis=1))).astype(int)
    X[0, 0], y[0] = 99_999, 0
    figures = sw.fit(X, y, robust="hc3").coefficients()
    rows, coef = np.column_stack([np.ones(len(X)), X]), figures["coef"].to_numpy()
    for _ in range(3):
        chance = special.expit(rows @ coef)
        curvature = chance * (1 - chance)
        pulls = np.linalg.solve(rows.T * curvature @ rows, rows.T).T
        coef = coef + (y - chance) @ pulls
    spare = 1 - curvature * np.sum(pulls * rows, axis=1)
    expected = np.linalg.norm(pulls * ((y - chance) / spare)[:, None], axis=0)
    np.testing.assert_allclose(figures["se"], expected, rtol=1e-6)


def test_far_value_goes_by_counts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = (rng.random(100) < special.expit(2 * x)).astype(int)
    x[0], y[0] = 300, 0
    options = {"firth": True, "robust": "hc1"}
    assert "far_value" in kinds(sw.fit({"x": x, "y": y}, **options))
    counted = sw.fit({"x": x, "y": y, "n": np.full(100, 200)}, weights="n", **options)
    assert kinds(counted) == kinds(sw.fit({"x": x.repeat(200), "y": y.repeat(200)}, **options))


@pytest.mark.parametrize("far", [999_999, 999_999_999])
@pytest.mark.parametrize(("levels", "weighted"), [(3, False), (3, True), (210, False)])
def test_hc3_beside_a_code_for_missing(far, levels, weighted, tmp_path):
    rng, n = np.random.default_rng(0), 800
    x, z, noise = rng.normal(size=(3, n))
    group, weights = np.arange(n) % levels, rng.uniform(0.5, 2, n) if weighted else np.ones(n)
    y = x + z + noise
    x[0] = far
    table = {"x": x, "z": z, "group": group, "w": weights, "y": y}
    model = sw.fit(table, categorical=["group"], weights="w", robust="hc3")
    # HC3 adds up the squared changes that leaving out each row makes.
    rows = np.column_stack([np.ones(n), x, z, np.eye(levels)[group, 1:]]) * np.sqrt(weights)[:, None]
    sizes, y = np.abs(rows).max(axis=0), y * np.sqrt(weights)
    inverse = np.linalg.pinv(rows / sizes) / sizes[:, None]
    coef, spare = inverse @ y, 1 - np.sum(rows * inverse.T, axis=1)
    changes = inverse[:, 1:] * (y - rows @ coef)[1:] / spare[1:]
    changes = np.column_stack([changes, coef - np.linalg.lstsq(rows[1:], y[1:])[0]])
    model.save(tmp_path / "model.json")
    for each in model, sw.load(tmp_path / "model.json"):
        np.testing.assert_allclose(each.coefficients()["se"], np.linalg.norm(changes, axis=1), rtol=1e-6)
        assert np.isfinite(each.predict(table, interval="confidence")).all()


@pytest.mark.parametrize("origin", [0, 1.7e9, 1.7e12])
def test_hc3_does_not_magnify_the_rounding_of_a_lone_level(origin):
    x, noise = np.random.default_rng(0).normal(size=(2, 30_000))
    table = {"x": x + 900, "lone": np.arange(len(x)) == 7, "y": origin + x + noise}
    assert sw.fit(table, robust="hc3").to_dict()["se"]["lone"] < 1.2


def test_firth_is_finished_where_rounding_stalls_the_search(monkeypatch):
    x, z = np.random.default_rng(0).normal(size=(2, 200))
    table = {"x": x, "z": z, "y": x > 0}
    expected = sw.fit(table, robust="hc1").to_dict()["coef"]

    def stall_near_the_end(objective, start, plan):
        solution = minimize(objective, start, plan)
        near = objective.evaluate(solution.parameters * (1 + 1e-4))
        return Solution(near.parameters, "stalled", solution.steps, near)

    monkeypatch.setattr("slopewise.fitting.exact.firth.minimize", stall_near_the_end)
    figures = sw.fit(table, robust="hc1").to_dict()
    assert figures["method"] == "firth"
    assert figures["coef"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_a_year_and_its_square_fit_as_their_centred_versions_do(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 12))
    X[:, -2] = rng.integers(-17, 18, len(X))
    X[:, -1] = X[:, -2] ** 2
    y = X[:, 0] + X[:, -2] / 20 - X[:, -1] / 200 + rng.logistic(size=len(X))
    y = {"linear": y, "logistic": y > 0, "softmax": np.digitize(y, [-1, 0.5])}[model]
    raw = np.column_stack([X[:, :-2], X[:, -2] + 2007, (X[:, -2] + 2007) ** 2])
    ours, centred = (sw.fit(columns, y, model=model).coefficients() for columns in (raw, X))
    # Centring changes only the intercept and the year's own slope.
    same = ~np.isin(centred["term"].to_numpy(), ["(Intercept)", "x11"])
    for figure in "coef", "se":
        np.testing.assert_allclose(ours[figure].to_numpy()[same], centred[figure].to_numpy()[same], rtol=1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_two_timestamps_fit_as_the_start_and_the_duration_do(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 12))
    X[:, -2], X[:, -1] = rng.integers(0, 10**8, len(X)), rng.integers(0, 600, len(X))
    y = X[:, 0] + X[:, -2] / 1e8 - X[:, -1] / 300 + rng.logistic(size=len(X))
    y = y > 0 if model == "logistic" else y
    raw = np.column_stack([X[:, :-2], 1.7e9 + X[:, -2], 1.7e9 + X[:, -2] + X[:, -1]])
    ours, plain = (sw.fit(columns, y).coefficients()["coef"].to_numpy()[1:] for columns in (raw, X))
    np.testing.assert_allclose([*ours[:-2], ours[-2] + ours[-1], ours[-1]], plain, rtol=1e-7)
