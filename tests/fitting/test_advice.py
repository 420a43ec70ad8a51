"""What a fit suggests about rows that it drops and columns that it may misread."""

import itertools

import numpy as np
import polars as pl
import pytest

import slopewise as sw

RNG = np.random.default_rng(0)
ROW = np.arange(60)
A, B, Y = RNG.normal(size=(3, 60))


def messages(table, **options):
    return {finding.kind: finding.message for finding in sw.fit(table, **options).findings}


def test_the_column_behind_most_dropped_rows_is_offered_for_dropping(shards):
    table = {"a b": np.where(ROW < 10, np.nan, A), "c": np.where(ROW % 59 == 0, np.nan, B), "y": Y}
    advice = "--missing fill would keep them, or --drop 'a b' would keep 9."
    assert messages(table)["rows_dropped"].endswith(advice)
    assert sw.fit(table, drop="a b").to_dict()["n_used"] == 49 + 9
    assert messages(shards(pl.DataFrame(table)), memory="1KB")["rows_dropped"].endswith(advice)
    assert "a formula without a b" in messages(table, formula="y ~ .")["rows_dropped"]
    assert "--drop" not in messages(table, offset="a b")["rows_dropped"]


def test_no_column_is_offered_when_gaps_overlap():
    table = {"a": np.where(ROW < 10, np.nan, A), "b": np.where(ROW < 9, np.nan, B), "y": Y}
    assert "--drop" not in messages(table)["rows_dropped"]


def test_columns_that_vary_only_in_dropped_rows_are_named():
    table = {"a": np.where(ROW < 10, np.nan, A), "early": ROW < 5, "site": np.where(ROW < 5, "x", "z")}
    assert "left early and site constant" in messages(table | {"one": ROW * 0, "y": Y})["rows_dropped"]
    with pytest.raises(sw.InputError, match=r"varies only in rows dropped .*\(a: 10\).*--drop a"):
        sw.fit(table, target="early")


def test_all_columns_with_stray_words_are_named_at_once(tmp_path, shards):
    def mixed(word):
        return [word if row % 10 == 9 else str(row % 7) for row in ROW]

    table = pl.DataFrame(
        {"rank": ROW % 3, "a": mixed("other"), "b c": mixed("5+"), "d": mixed("<5"), "y": mixed("many")}
    )
    table.write_csv(tmp_path / "mixed.csv")
    for data in table, tmp_path / "mixed.csv", shards(table):
        with pytest.raises(sw.InputError, match=r"'b c' has '5\+' on .* --categorical 'a,b c,y'\.$"):
            sw.fit(data, categorical="rank", drop="d")
    sw.fit(table, categorical="rank,a,b c,y", drop="d")


def counts(name):
    table = pl.DataFrame(list(itertools.product("ab", "cde", "fg")), ["p", "q", "y"], orient="row")
    return table.with_columns(pl.Series(name, [5, 9, 14, 2, 7, 7, 30, 11, 0, 4, 8, 21]))


def test_a_column_of_counts_is_suggested_as_weights():
    assert messages(counts("Freq"))["possible_weights"].endswith("use --weights Freq.")
    assert "Freq" in sw.fit(counts("Freq")).to_dict()["coef"]
    assert "leave it out" in messages(counts("Freq"), formula="y ~ .")["possible_weights"]


def test_no_signal_names_the_penalty_or_offset_that_may_cause_it():
    table = pl.DataFrame(
        {"a": A, "b": np.cos(np.arange(len(A))), "y": 2 * A + np.sin(np.arange(len(A)) ** 2)}
    )
    assert "smaller --alpha" in messages(table, alpha=1e4)["no_signal"]
    assert "its offset alone" in messages(table, formula="y ~ b + offset(2 * a)")["no_signal"]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (counts("Freq"), {"weights": "Freq"}),
        (counts("Freq"), {"drop": "p"}),
        (counts("weight"), {}),
        (counts("n").with_columns(pl.col("n") / 4), {}),
        (counts("n").with_columns(age=A[:12]), {}),
    ],
)
def test_other_columns_are_not_taken_for_counts(table, options):
    assert "possible_weights" not in messages(table, **options)


def test_an_identifier_with_repeats_is_offered_for_dropping(shards):
    table = {"case id": [f"c{row % 25}" for row in ROW], "a": A, "y": Y}
    advice = messages(table)["possible_identifier"]
    assert "25 levels in 60 rows" in advice and "--drop 'case id'" in advice
    assert messages(shards(pl.DataFrame(table)), memory="1KB")["possible_identifier"] == advice
    for meant in {"features": "case id"}, {"formula": "y ~ ."}, {"categorical": "case id"}:
        assert "possible_identifier" not in messages(table, **meant)
    assert "possible_identifier" not in messages(table, weights=np.full(60, 5))


def test_a_strong_ridge_on_a_weak_common_factor_has_signal():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=1500)
    x = factor[:, None] + rng.normal(size=(1500, 100))
    for y in 0.17 * factor + rng.normal(size=1500), 0.45 * factor + rng.logistic(size=1500) > 1:
        assert "no_signal" not in messages(x, y=y, alpha=10)
        assert "no_signal" in messages(x, y=rng.permutation(y), alpha=10)


def test_class_weights_do_not_make_noise_look_like_signal():
    rng = np.random.default_rng(0)
    tables = ((rng.normal(size=(2000, 5)), rng.random(2000) < 0.03) for _ in range(20))
    assert sum("no_signal" in messages(x, y=y, class_weight="balanced") for x, y in tables) >= 16


@pytest.mark.parametrize(("copies", "offered"), [(2, False), (5, True)])
def test_cross_validation_is_offered_only_where_it_can_run(copies, offered):
    y = np.repeat([*"abc"], copies)
    assert ("--alpha cv" in messages(np.arange(len(y)), y=y)["separation"]) == offered
