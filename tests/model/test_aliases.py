"""Figures that would change with the baselines, where some terms of an effect are left out."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner

import slopewise as sw
from slopewise.cli import app

BASELINES = [{"a": a, "b": b} for a, b in ("pu", "rv", "qw")]


def with_an_empty_cell(n=400):
    """No row has both a = r and b = v."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.choice([*"pqr"], n), "b": rng.choice([*"uvw"], n), "x": rng.normal(size=n)}
    )
    table["y"] = table.x + (table.a == "q") + rng.normal(size=n)
    table["label"] = pd.cut(table.y + 2 * rng.normal(size=n), [-99, -1, 1, 99], labels=[*"klm"]).astype(str)
    return table[(table.a != "r") | (table.b != "v")].reset_index(drop=True)


def nested(n_shops, n_moved):
    """Each shop is in one of four towns, but for those that moved from the first to the second."""
    rng = np.random.default_rng(1)
    shop = np.repeat(np.arange(n_shops), 6)
    town = np.where((shop < 4 * n_moved) & (shop % 4 == 0), np.arange(len(shop)) % 2, shop % 4)
    y = town + rng.normal(size=n_shops)[shop] + rng.normal(size=len(shop))
    return pd.DataFrame({"town": [f"t{t}" for t in town], "shop": [f"s{s:03}" for s in shop], "y": y})


def drop_test(table, full, without):
    large, small = (smf.ols(formula, table).fit() for formula in (full, without))
    statistic, _, df = large.compare_f_test(small)
    return pytest.approx(statistic), df


@pytest.mark.parametrize("n_shops", [20, 260])
def test_a_category_that_a_later_one_determines_has_no_joint_test(n_shops):
    tests = sw.fit(nested(n_shops, 0), formula="y ~ town + shop").to_dict()["joint_tests"]
    assert list(tests) == ["shop"]


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("n_shops", [20, 260])
@pytest.mark.parametrize("formula", ["y ~ town + shop", "y ~ shop + town"])
def test_a_joint_test_is_that_of_dropping_the_category(n_shops, formula):
    table = nested(n_shops, 2)
    tests = sw.fit(table, formula=formula).to_dict()["joint_tests"]
    for name, other in ("town", "shop"), ("shop", "town"):
        assert (tests[name]["statistic"], tests[name]["df"]) == drop_test(table, formula, f"y ~ {other}")


def test_a_softmax_tests_what_the_rows_can_tell_whatever_the_baseline():
    table = nested(8, 1).loc[np.repeat(np.arange(48), 10)]
    table["y"] = np.random.default_rng(0).choice([*"klm"], len(table))
    first, second = (
        sw.fit(table, formula="y ~ town + shop", reference={"shop": shop}).to_dict()["joint_tests"]["town"]
        for shop in ("s000", "s003")
    )
    assert (first["df"], first["statistic"]) == (2, pytest.approx(second["statistic"], rel=1e-5))


@pytest.mark.parametrize("reference", BASELINES)
def test_only_the_empty_cell_lacks_an_interval(reference, tmp_path):
    table = with_an_empty_cell()
    sw.fit(table, formula="y ~ a*b + x", reference=reference).save(tmp_path / "m.json")
    model = sw.load(tmp_path / "m.json")
    cells = {"a": [*"pppqqqrrr"], "b": [*"uvw"] * 3, "x": [0.5] * 9}
    with pytest.warns(UserWarning, match="In 1 of 9 rows, the training rows do not cover the combination"):
        ends = model.predict(cells, interval="confidence")
    assert np.argwhere(np.isnan(ends)).tolist() == [[7, 1], [7, 2]]
    pd.DataFrame(cells).to_csv(tmp_path / "new.csv", index=False)
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv")])
    notes = [row["note"] for row in csv.DictReader(io.StringIO(result.stdout))]
    assert notes == [""] * 7 + ["the training rows do not cover the combination of a and b", ""]


@pytest.mark.parametrize("target", ["y", "label"])
def test_marginal_effects_are_null_or_the_same_under_any_baseline(target):
    table, found = with_an_empty_cell(), []
    for baseline in "uvw":
        model = sw.fit(table, formula=f"{target} ~ a*b + x", reference={"b": baseline})
        with pytest.warns(UserWarning, match="no average effect of a=r"):
            effects = model.marginal_effects().to_pandas()
        assert effects[effects.term == "a=r"][["effect", "se", "p"]].isna().all(axis=None)
        found.append(effects[effects.term.isin(["a=q", "x"])][["effect", "se"]].to_numpy())
    assert found[0] == pytest.approx(found[1], rel=1e-4) and found[0] == pytest.approx(found[2], rel=1e-4)


def test_a_level_of_one_row_has_no_slope_but_its_own_point_is_known():
    table = with_an_empty_cell().assign(x=lambda t: t.x * 1e3 + 1e5)
    table.loc[0, "a"] = "s"
    model = sw.fit(table, formula="y ~ a*x")
    assert np.isfinite(model.predict(table, interval="confidence")).all()
    with pytest.warns(UserWarning, match="no average effect of a=s and x"):
        assert model.marginal_effects()["effect"].is_null().to_list() == [False, False, True, True]


@pytest.mark.parametrize("reference", BASELINES)
@pytest.mark.parametrize("other", ["b", "x"])
def test_a_category_in_an_interaction_is_tested_as_if_that_were_absent(reference, other):
    table = with_an_empty_cell()
    reference = reference if other == "b" else {"a": reference["a"]}
    model = sw.fit(table, formula=f"y ~ a*{other}", reference=reference).to_dict()
    without, additive = (smf.ols(f"y ~ {terms}", table).fit().ssr for terms in (other, f"a + {other}"))
    test = model["joint_tests"]["a"]
    assert (test["statistic"], test["df"]) == (
        pytest.approx((without - additive) / 2 / model["sigma"] ** 2),
        2,
    )


def test_rows_in_an_empty_cell_are_pointed_out_when_judged_and_not_drawn():
    table = with_an_empty_cell()
    model = sw.fit(table, formula="y ~ a*b")
    assert not model.evaluate(table)["findings"]
    (found,) = model.evaluate(table.assign(b="v"))["findings"]
    assert found["kind"] == "rows_undetermined" and f"For {(table.a == 'r').sum()} rows" in found["message"]
    heights = np.concatenate([line.get_ydata() for line in model.plot("fit").axes[0].lines])
    assert np.isfinite(heights).sum() == 8


def test_a_held_out_row_that_is_alone_in_its_cell_is_pointed_out():
    table = with_an_empty_cell()
    table.loc[0, ["a", "b"]] = "r", "v"
    for seed in range(6):
        model = sw.fit(table, formula="y ~ a*b", test_size=0.5, seed=seed)
        kinds = {finding.kind for finding in model.findings}
        assert ("rows_undetermined" in kinds) == (None in model.to_dict()["coef"].values())


def test_a_far_origin_neither_raises_nor_hides_a_doubt():
    rng = np.random.default_rng(0)
    shop = np.append(np.arange(300), rng.integers(0, 5, 20_000))
    opened = 1.7e9 + rng.integers(0, 7 * 86400, 300)[shop]
    table = pd.DataFrame({"t": opened, "shop": [f"s{s}" for s in shop], "y": rng.normal(size=len(shop))})
    model = sw.fit(table, target="y")
    assert not model.evaluate(table)["findings"]
    (found,) = model.evaluate(table.assign(t=opened + 3600))["findings"]
    assert found["message"].startswith("For 20,300 rows")


@pytest.mark.parametrize("formula", ["y ~ unit + treated*post", "y ~ unit + C(treated)*post"])
def test_a_column_that_a_category_absorbs_has_no_effect_through_its_interaction(formula):
    unit, time = np.divmod(np.arange(200), 10)
    table = pd.DataFrame({"unit": [f"u{u}" for u in unit], "treated": unit // 10, "post": time // 5})
    table["y"] = table.treated * (2 * table.post - 5) + np.random.default_rng(0).normal(size=200)
    with pytest.warns(sw.FindingWarning, match=r"skip treated \(other columns determine it"):
        effects = dict(sw.fit(table, formula=formula).marginal_effects().select("term", "effect").rows())
    assert not any(term.startswith("treated") for term in effects)
    assert effects["post"] == pytest.approx(table.groupby("post").y.mean().diff().iloc[1])
