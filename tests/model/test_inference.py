"""Intervals, marginal effects and comparisons, against statsmodels."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import slopewise as sw


@pytest.fixture(scope="module")
def table(penguins):
    table = pd.read_csv(penguins).dropna().rename(columns={"bill_length_mm": "bill", "body_mass_g": "mass"})
    return table.assign(male=(table.sex == "male") * 1, place=table.island.factorize(sort=True)[0])


def test_linear_intervals_from_a_loaded_model(table, tmp_path):
    sw.fit(table, formula="mass ~ bill + species + year").save(tmp_path / "m.json")
    model = sw.load(tmp_path / "m.json")
    theirs = smf.ols("mass ~ bill + species + year", table).fit().get_prediction(table).summary_frame(0.1)
    for kind, stem in ("confidence", "mean_ci"), ("prediction", "obs_ci"):
        wanted = theirs[["mean", f"{stem}_lower", f"{stem}_upper"]]
        np.testing.assert_allclose(model.predict(table, interval=kind, level=0.9), wanted, rtol=1e-8)


def test_probability_intervals(table):
    theirs = smf.logit("male ~ bill + mass", table).fit(disp=0).get_prediction(table).conf_int()
    for model, part in ("logistic", np.s_[:, 1:]), ("softmax", np.s_[:, 1, 1:]):
        ours = sw.fit(table, formula="male ~ bill + mass", model=model).predict(table, interval="confidence")
        np.testing.assert_allclose(ours[part], theirs, rtol=1e-6)


def test_logistic_marginal_effects(table):
    ours = (
        sw.fit(table, formula="male ~ bill + mass + C(place)")
        .marginal_effects()
        .to_pandas()
        .set_index("term")
    )
    fit = smf.logit("male ~ bill + mass + C(place)", table).fit(disp=0)
    theirs = fit.get_margeff().summary_frame().loc[["bill", "mass"]]
    np.testing.assert_allclose(ours.loc[["bill", "mass"], ["effect", "se"]], theirs.iloc[:, :2], rtol=1e-6)
    change = fit.predict(table.assign(place=2)) - fit.predict(table.assign(place=0))
    assert ours.effect["place=2"] == pytest.approx(change.mean())


def test_softmax_marginal_effects(table):
    ours = sw.fit(table, formula="place ~ bill + mass").marginal_effects(table)
    theirs = smf.mnlogit("place ~ bill + mass", table).fit(disp=0).get_margeff()
    np.testing.assert_allclose(ours["effect"], theirs.margeff.T.ravel(), rtol=1e-6)
    np.testing.assert_allclose(ours["se"], theirs.margeff_se.T.ravel(), rtol=1e-5)


def test_a_marginal_effect_follows_its_column_through_transforms(table):
    model = sw.fit(table, formula="mass ~ log(bill) + I(bill**2)")
    _, of_log, of_square = model.to_dict()["coef"].values()
    wanted = (of_log / table.bill + 2 * of_square * table.bill).mean()
    assert model.marginal_effects()["effect"].to_list() == pytest.approx([wanted])


def test_a_comparison_has_its_own_effect_and_no_part_in_a_slope(table):
    table = table.assign(bill=table.bill.round())
    cut = table.bill.median()
    model = sw.fit(table, formula=f"mass ~ bill + I(bill >= {cut}) + I((bill > {cut}) * (bill - {cut}))")
    _, slope, jump, bend = model.to_dict()["coef"].values()
    effects = dict(model.marginal_effects().select("term", "effect").iter_rows())
    wanted = {"bill": slope + bend * (table.bill > cut).mean(), f"I(bill >= {cut})": jump}
    assert effects == pytest.approx(wanted)


def test_a_column_that_is_only_compared_has_no_slope(table):
    model = sw.fit(table, formula="male ~ mass + I(place > 0)")
    effects = dict(model.marginal_effects().select("term", "effect").iter_rows())
    above, below = (model.predict_proba(table.assign(place=place))[:, 1] for place in (1, 0))
    assert list(effects) == ["mass", "I(place > 0)"]
    assert effects["I(place > 0)"] == pytest.approx(np.mean(above - below))


def test_a_booleans_effect_is_the_change_from_false_to_true(table):
    table = table.assign(heavy=table.mass > table.mass.median())
    plain, as_levels = (sw.fit(table, formula=f"male ~ bill + {term}") for term in ("heavy", "C(heavy)"))
    for figure in "effect", "se":
        np.testing.assert_allclose(plain.marginal_effects()[figure], as_levels.marginal_effects()[figure])


@pytest.mark.parametrize("term", ["sqrt(place)", "I((place > 0) * (place < 2))"])
def test_a_column_without_a_slope_is_skipped_with_a_note(table, term):
    with pytest.warns(sw.FindingWarning, match="skip place"):
        effects = sw.fit(table, formula=f"mass ~ {term} + bill").marginal_effects()
    assert effects["term"].to_list() == ["bill"]


def test_a_levels_effect_moves_every_term_of_its_column(table):
    model = sw.fit(table, formula="mass ~ C(place) + I(bill / (1 + place))")
    change = model.predict(table.assign(place=2)) - model.predict(table.assign(place=0))
    effects = dict(model.marginal_effects().select("term", "effect").iter_rows())
    assert effects["place=2"] == pytest.approx(change.mean())


def test_nested_models_are_tested(table):
    small, large = "mass ~ bill", "mass ~ bill + species"
    ours = sw.compare(sw.fit(table, formula=large), sw.fit(table, formula=small)).row(0, named=True)
    wanted = smf.ols(large, table).fit().compare_f_test(smf.ols(small, table).fit())
    assert (ours["statistic"], ours["p"], ours["df"]) == pytest.approx(wanted, rel=1e-6, abs=0)
    small, large = "male ~ bill", "male ~ bill + year"
    ours = sw.compare(sw.fit(table, formula=small), sw.fit(table, formula=large)).row(1, named=True)
    gain = smf.logit(large, table).fit(disp=0).llf - smf.logit(small, table).fit(disp=0).llf
    assert (ours["test"], ours["statistic"]) == ("likelihood ratio", pytest.approx(2 * gain))


def test_columns_that_only_share_a_name_are_not_nested(table):
    models = (sw.fit(table[names].to_numpy(), table.male) for names in (["mass"], ["bill", "year"]))
    assert sw.compare(*models)["test"].to_list() == [None, None]


def test_models_on_different_rows_are_refused(table):
    gappy = table.assign(a=table.bill.mask(table.index == 1), b=table.mass.mask(table.index == 2))
    with pytest.raises(sw.InputError, match="different rows"):
        sw.compare(sw.fit(gappy, formula="male ~ a"), sw.fit(gappy, formula="male ~ b"))


def test_compare_says_what_sets_two_models_apart():
    rows = {"x": [1, 2, 3, 4, 6.0], "z": [2, None, 1, 7, 3], "w": [None, 1, 5, 2, 2], "y": [1.5, 2, 4, 3, 8]}
    for first, second, words in [
        ("y ~ x", "log(y) ~ x", r"different targets \(y and log\(y\)\)"),
        ("y ~ x", "y ~ z", r"different rows \(5 and 4\).*--missing fill"),
        ("y ~ w", "y ~ z", "each used 4 rows, but different rows.*--missing fill"),
    ]:
        with pytest.raises(sw.InputError, match=words):
            sw.compare(sw.fit(rows, formula=first), sw.fit(rows, formula=second))
    assert len(sw.compare(*(sw.fit(rows, formula=f"y ~ {name}", missing="fill") for name in "xz"))) == 2


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ({"y": list("aaabbb")}, {}, "separated by x, so it fell back to Firth's"),
        ({"y": list("aabbcc")}, {}, "separated by x, so it fell back to a weak ridge"),
        ({f"x{k}": np.arange(6.0) ** (k / 4) for k in range(1, 9)}, {}, "more terms than rows"),
        ({"y": list("ababba")}, {"firth": True}, "fitted with --firth"),
        ({}, {"alpha": 1}, "fitted with --alpha"),
        ({}, {"solver": "gd"}, "gradient descent"),
        ({}, {"weights": [0.5, 1, 1, 1, 1, 1]}, "fractional weights"),
        ({"y": [2, 4, 6, 8, 10, 14.0]}, {}, "fits every row exactly"),
    ],
)
def test_compare_names_why_a_model_has_no_aic(rows, options, words):
    model = sw.fit({"x": [1, 2, 3, 4, 5, 7.0], "y": [1.5, 2, 4, 3, 8, 6]} | rows, **options)
    with pytest.raises(sw.InputError, match=words):
        sw.compare(model, model)


def test_editing_what_a_model_returns_leaves_it_whole(table):
    model = sw.fit(table, formula="male ~ bill + I(2 * bill)", test_size=0.2, alpha=0, folds=3)
    before = deepcopy(model.to_dict())

    def empty(item):
        if isinstance(item, dict | list):
            for part in item.values() if isinstance(item, dict) else item:
                empty(part)
            item.clear()

    empty([model.to_dict(), model.classes, model.findings[0].terms, model.findings])
    assert model.to_dict() == before
