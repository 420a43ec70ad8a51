"""Cross-validation against the plain way: fit on the other folds' rows, and score this one's."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import log_loss, mean_squared_error

import slopewise as sw
from slopewise.design import block
from slopewise.fitting.preparing.splitting import assign_folds

TARGETS = ["body_mass_g", "sex", "species"]
FEATURES = ["bill_length_mm", "bill_depth_mm", "island"]


@pytest.fixture(scope="module")
def birds(penguins):
    frame = pl.read_csv(penguins, null_values="NA").drop_nulls()
    return frame.with_columns(w=np.random.default_rng(0).integers(1, 4, len(frame)), o=pl.col("year") % 2 / 2)


def plain_losses(frame, target, n_folds=5, seed=0, **options):
    """Each fold's mean loss, and its weight."""
    y, is_linear = frame[target].to_numpy(), frame[target].dtype.is_numeric()
    classes, strata = ([], None) if is_linear else np.unique(y, return_inverse=True)
    folds, results = assign_folds(len(y), strata, n_folds, seed, classes), []
    weights = frame[options["weights"]].to_numpy() if "weights" in options else np.ones(len(y))
    for held in (folds == fold for fold in range(n_folds)):
        model, rows = sw.fit(frame.filter(~held), target=target, **options), frame.filter(held)
        if is_linear:
            loss = mean_squared_error(y[held], model.predict(rows), sample_weight=weights[held])
        else:
            loss = log_loss(y[held], model.predict_proba(rows), sample_weight=weights[held])
        results.append((loss, weights[held].sum()))
    return np.array(results).T


def reported(cv):
    return cv["log_loss"] if "log_loss" in cv else cv["rmse"] ** 2


@pytest.mark.filterwarnings("ignore::slopewise.FindingWarning")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"l1_ratio": 1, "weights": "w"},
        {"l1_ratio": 0.5, "standardize": False},
        {"l1_ratio": 1, "intercept": False},
        {"missing": "fill"},
    ],
    ids=str,
)
def test_the_curve_is_that_of_separate_fits(birds, target, more):
    options = {"features": FEATURES, **more}
    if "missing" in more:
        gaps = np.random.default_rng(1).random((2, len(birds))) < 0.3
        # Without some of Biscoe's rows, the commonest island differs from fold to fold.
        gaps[1] = (birds["island"] == "Biscoe").to_numpy() & (np.arange(len(birds)) % 4 == 0)
        birds = birds.with_columns(
            birds[name].set(pl.Series(gap), None) for name, gap in zip(FEATURES[1:], gaps, strict=True)
        )
    ours = sw.fit(birds, target=target, alpha="cv", seed=3, **options).to_dict()
    cv, (alphas, loss, se) = ours["cv"], map(np.array, ours["cv"]["curve"].values())
    best = loss.argmin()
    for place in 10, best:
        losses, weights = plain_losses(birds, target, seed=3, alpha=alphas[place], **options)
        assert loss[place] == pytest.approx(np.average(losses, weights=weights), rel=1e-6)
        assert se[place] == pytest.approx(np.sqrt(np.cov(losses, aweights=weights, ddof=0) / 4), rel=1e-4)
    assert reported(cv) == pytest.approx(loss[best])
    assert ours["alpha"] == cv["best_alpha"] == alphas[best]
    assert cv["alpha_1se"] == alphas[loss <= loss[best] + se[best]].max()
    alone = sw.fit(birds, target=target, alpha=alphas[best], **options).to_dict()
    assert pl.json_normalize(ours["coef"]).row(0) == pytest.approx(
        pl.json_normalize(alone["coef"]).row(0), 1e-5, 1e-8
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("more", [{}, {"alpha": 0.02, "l1_ratio": 1}, {"lr": 1e-4, "epochs": 20}], ids=str)
def test_folds_judge_any_model(birds, target, more, in_blocks, monkeypatch):
    options = {"features": FEATURES, "weights": "w", **more} | (
        {} if target == "species" else {"offset": "o"}
    )
    losses, weights = plain_losses(birds, target, 3, **options)
    if in_blocks:
        monkeypatch.setattr(block, "_rows_per_block", lambda x, n_scores: 83)
    cv = sw.fit(birds, target=target, folds=3, **options).to_dict()["cv"]
    assert cv["folds"] == 3 and "curve" not in cv
    assert reported(cv) == pytest.approx(np.average(losses, weights=weights), rel=1e-5)


def test_folds_judge_a_network():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y, calls = X[:, 0] * X[:, 1] > 0, []
    network = sw.fit(X, y, hidden=8, epochs=300, folds=3, callback=calls.append)
    assert network.to_dict()["cv"]["accuracy"] > 0.9 > 0.7 > sw.fit(X, y, folds=3).to_dict()["cv"]["accuracy"]
    assert len(calls) <= 301


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_tables_choose_an_alpha_that_predicts(n_classes, l1_ratio):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(460, 3))
    X = hidden @ rng.normal(size=(3, 500)) + 3 * rng.normal(size=(460, 500))
    y = hidden[:, :n_classes].argmax(axis=1) if n_classes else hidden[:, 0] + rng.normal(size=460) / 3
    model = sw.fit(X[:60], y[:60], alpha="cv", l1_ratio=l1_ratio)
    assert model.converged and "not_converged" not in [finding.kind for finding in model.findings]
    assert model.evaluate(X[60:], y[60:])["accuracy" if n_classes else "r2"] > (0.8 - 0.15 * l1_ratio)


def test_folds_are_even_stratified_and_seeded():
    strata = np.repeat([0, 1, 2], [50, 7, 23])
    folds = assign_folds(80, strata, 5, 1, "abc")
    counts = np.array([np.bincount(strata[folds == fold]) for fold in range(5)])
    assert np.ptp(counts, axis=0).max() == 1 and set(counts.sum(axis=1)) == {16}
    assert np.array_equal(folds, assign_folds(80, strata, 5, 1, "abc"))
    assert not np.array_equal(folds, assign_folds(80, strata, 5, 2, "abc"))


def test_too_many_folds(command, penguins):
    result = command("fit", penguins, "--target", "species", "--folds", 100)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "Chinstrap" in result.stderr and "has only 68 rows; use --folds 68 or fewer" in result.stderr
    with pytest.raises(sw.InputError, match="the data has only 4 rows"):
        sw.fit([1, 2, 3, 4], [1.5, 2, 4, 3], alpha="cv")


def test_the_curve_is_printed_saved_and_checked(penguins, tmp_path):
    model = sw.fit(penguins, target="sex", alpha="cv", l1_ratio=0.5)
    assert all(words in str(model) for words in ("elastic-net", "cross-validation", "best", "5-fold CV"))
    model.save(file := tmp_path / "m.json")
    assert sw.load(file).to_dict() == model.to_dict()
    saved = json.loads(file.read_text())
    saved["record"]["selection"]["curve"]["loss"].pop()
    file.write_text(json.dumps(saved))
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load(file)


@pytest.mark.parametrize("target", TARGETS)
def test_estimators_paths_and_sparse_input_choose_the_same_alpha(birds, target):
    X, y = birds[FEATURES[:2]].to_numpy(), birds[target].to_numpy()
    cv = sw.fit(X, y, alpha="cv", l1_ratio=1).to_dict()["cv"]
    estimator = (sw.LinearRegression if target == TARGETS[0] else sw.LogisticRegression)("cv", l1_ratio=1)
    assert estimator.fit(X, y).alpha_ == pytest.approx(cv["best_alpha"])
    path = sw.path(sparse.csr_array(X), y, folds=5)
    assert (path.best_alpha, path.alpha_1se) == pytest.approx((cv["best_alpha"], cv["alpha_1se"]))
    assert path.loss == pytest.approx(cv["curve"]["loss"])


def spectra(n_rows, n_columns, noise):
    """Smooth curves, whose target lies along a direction of very little variance."""
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(n_rows, 8))
    waves = np.cos(np.outer(np.arange(8), np.linspace(0, np.pi, n_columns)))
    return parts * 0.3 ** np.arange(8) @ waves, parts[:, 0] + parts[:, 7] + noise * rng.normal(size=n_rows)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_grid_goes_on_while_the_loss_is_falling(l1_ratio):
    model = sw.fit(*spectra(200, 30, noise=0.1), alpha="cv", l1_ratio=l1_ratio)
    assert model.to_dict()["cv"]["rmse"] == pytest.approx(0.1, rel=0.15)
    assert not model.findings


def test_a_loss_that_is_still_falling_at_the_end_is_pointed_out():
    model = sw.fit(*spectra(200, 30, noise=0), alpha="cv")
    assert [finding.kind for finding in model.findings] == ["alpha_at_edge"]


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize(("shape", "l1_ratio"), [((300, 10), 0), ((300, 130), 1), ((40, 400), 0)])
def test_the_curve_follows_the_target_into_any_units(shape, l1_ratio, unit):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    y, X = X[:, 0] + rng.standard_normal(len(X)), sparse.csr_array(X)
    plain, scaled = (sw.path(X, target, l1_ratio=l1_ratio, folds=5) for target in (y, y * unit))
    np.testing.assert_allclose(scaled.loss / unit**2, plain.loss, rtol=1e-4)
    np.testing.assert_allclose(scaled.se / unit**2, plain.se, rtol=1e-3)


def table_of_counts(scale=1):
    cells = pd.MultiIndex.from_product([[*"abc"], [*"uv"], ["no", "yes"]], names=["g", "h", "y"])
    return cells.to_frame(index=False).assign(
        n=scale * np.array([50, 9, 31, 20, 12, 40, 0, 33, 25, 25, 8, 60])
    )


@pytest.mark.parametrize("formula", ["y ~ g + h", "y ~ g"])
@pytest.mark.parametrize(
    ("options", "part"),
    [({"folds": 5}, "cv"), ({"alpha": "cv", "l1_ratio": 1}, "cv"), ({"test_size": 0.3}, "test")],
)
def test_a_table_of_counts_is_validated_as_its_cases_are(formula, options, part):
    table = table_of_counts()
    cases = table.loc[table.index.repeat(table.n)]
    expected = sw.fit(cases, formula=formula, **options).to_dict()[part]
    found = sw.fit(table, formula=formula, weights="n", **options).to_dict()[part]
    assert found["log_loss"] == pytest.approx(expected["log_loss"], rel=1e-6)
    assert found["accuracy"] == pytest.approx(expected["accuracy"])


def test_the_summary_of_a_table_of_counts_gives_the_cases_held_out():
    model = sw.fit(table_of_counts(scale=10), target="y", weights="n", test_size=0.2)
    assert "with a total weight of 2,504; 626 cases held out" in str(model)


def test_a_table_of_counts_need_not_list_its_empty_cells():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({name: rng.geometric(0.6, 300).clip(max=4) for name in "abc"})
    cases["y"] = np.where(rng.logistic(size=300) > cases.a - 1.5, "yes", "no")
    table = cases.groupby([*"abcy"]).size().reset_index(name="n")
    expected = sw.fit(table.loc[table.index.repeat(table.n)], formula="y ~ a", folds=5).to_dict()["cv"]
    assert sw.fit(table, formula="y ~ a", weights="n", folds=5).to_dict()["cv"] == pytest.approx(expected)


def test_weighted_rows_with_a_rounded_target_stay_whole_in_folds():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"country": np.repeat([f"c{k}" for k in range(30)], 2), "people": rng.integers(99, 999, 60)}
    )
    table["years"] = rng.integers(60, 70, 60) + np.tile([0, 10], 30)
    whole, fractional = (
        sw.fit(
            table.assign(people=table.people + extra), formula="years ~ country", weights="people", folds=5
        )
        for extra in (0, 1e-3)
    )
    assert whole.to_dict()["cv"] == pytest.approx(fractional.to_dict()["cv"], rel=1e-4)


def test_billions_of_cases_are_dealt_in_lumps_and_none_is_lost():
    table = table_of_counts(scale=10**7 + 1)
    figures = sw.fit(table, formula="y ~ g + h", weights="n", test_size=0.3).to_dict()
    assert np.sum(figures["confusion"]) + np.sum(figures["test"]["confusion"]) == table.n.sum()
    assert figures["test"]["log_loss"] == pytest.approx(figures["log_loss"], rel=0.01)


@pytest.mark.parametrize("target", ["amount", "label"])
def test_a_survey_row_is_held_out_with_all_of_its_weight(target):
    rng = np.random.default_rng(0)
    table = {"g": rng.choice([*"abcd"], 200), "amount": rng.normal(size=200), "label": rng.choice(2, 200)}
    table["weight"] = np.ceil(rng.lognormal(2, 2, 200))
    model = sw.fit(table, formula=f"{target} ~ g", weights="weight", test_size=0.25)
    assert model.to_dict()["n_used"] == 150


def test_a_level_in_one_fold_is_scored_alike_with_and_without_a_baseline():
    y = np.random.default_rng(0).normal(50, 1, 30)
    table = {"g": [*"ab" * 14, "c", "d"], "y": y}
    first, second = (
        sw.fit(table, formula=f, folds=5).to_dict()["cv"]["rmse"] for f in ("y ~ g", "y ~ 0 + g")
    )
    assert first == pytest.approx(second)


@pytest.mark.parametrize("options", [{"alpha": "cv"}, {"alpha": 0.05, "l1_ratio": 1}])
@pytest.mark.parametrize("slope", [0.0, 0.2])
def test_one_weak_term_among_many_is_signal(options, slope):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 200))
    model = sw.fit(x, slope * x[:, 0] + rng.normal(size=4000), **options)
    assert any(finding.kind == "no_signal" for finding in model.findings) == (slope == 0)
