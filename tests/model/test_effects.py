"""Marginal effects where values or coefficients are absent."""

import numpy as np
import polars as pl
import pytest

import slopewise as sw


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, group = rng.uniform(1, 5, 90), rng.choice(list("abc"), 90)
    site = np.where(group == "c", "z", rng.choice(list("uv"), 90))
    return pl.DataFrame({"x": x, "twice": 2 * x, "group": group, "site": site, "y": x + rng.normal(size=90)})


@pytest.mark.parametrize("missing", ["fill", "drop"])
def test_gaps_are_treated_as_the_model_treats_them(rows, missing):
    gappy = rows.with_columns(x=pl.when(pl.int_range(90) % 7 > 0).then("x"))
    model = sw.fit(gappy, formula="y ~ log(x) + I(x > 2)", missing=missing)
    x = gappy["x"].fill_null(gappy["x"].median()) if missing == "fill" else gappy["x"].drop_nulls()
    _, of_log, of_jump = model.coefficients()["coef"]
    assert model.marginal_effects()["effect"].to_list() == pytest.approx([of_log * (1 / x).mean(), of_jump])


def test_a_term_that_was_left_out_has_no_effect_rather_than_one_of_zero(rows):
    model = sw.fit(rows, target="y")
    # Group c is site z, so the rows cannot tell their effects apart.
    with pytest.warns(UserWarning, match="no average effect of group=c and site=z"):
        effects = dict(model.marginal_effects()["term", "effect"].rows())
    assert effects["twice"] is None and effects["site=z"] is None
    coefficients = dict(model.coefficients()["term", "coef"].rows()[1:])
    assert effects == pytest.approx(coefficients | {"group=c": None})


@pytest.fixture(scope="module")
def flagged():
    rng = np.random.default_rng(0)
    flag, z = rng.integers(0, 2, 200).astype(float), rng.normal(size=200)
    return pl.DataFrame({"flag": flag, "z": z, "y": 2 * flag + z + rng.normal(size=200)})


def test_a_slope_at_zero_is_the_coefficient_however_large_the_target(flagged):
    model = sw.fit(flagged.with_columns(pl.col("y") + 1e8))
    expected = model.coefficients()["coef"].to_list()[1:]
    assert model.marginal_effects()["effect"].to_list() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("options", [{}, {"hidden": [3], "epochs": 30}])
def test_slopes_do_not_depend_on_the_origin_of_another_column(flagged, options):
    def effects(origin):
        frame = flagged.with_columns(z=100 * pl.col("z") + origin, y=pl.col("y") > 1)
        return sw.fit(frame, **options).marginal_effects().select(pl.col("^(effect|se)$")).to_numpy()

    np.testing.assert_allclose(effects(1.7e9), effects(0), rtol=1e-4)


@pytest.mark.parametrize("far", [1e6, 1e9, 1e14])
def test_a_far_value_does_not_widen_the_step_of_a_slope(far):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 2))
    y = (X.sum(axis=1) + rng.logistic(size=120) > 0).astype(int)
    X[0, 0], y[0] = far, 1
    model = sw.fit(X, y)
    slopes = model.coefficients()["coef"].to_numpy()[1:] * model.predict_proba(X).prod(axis=1).mean()
    assert model.marginal_effects()["effect"].to_numpy() == pytest.approx(slopes, rel=1e-6)


def test_values_that_crowd_near_zero_keep_their_slope():
    x = np.exp(-np.arange(400) / 8)
    model = sw.fit(x, (np.random.default_rng(0).logistic(size=400) < 3 * x - 1).astype(int))
    slope = model.coefficients()["coef"][1] * model.predict_proba(x).prod(axis=1).mean()
    assert model.marginal_effects()["effect"][0] == pytest.approx(slope, rel=1e-6)
