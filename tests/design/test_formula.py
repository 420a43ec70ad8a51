import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import slopewise as sw

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": RNG.normal(size=200),
        "b": RNG.normal(size=200),
        "c": RNG.uniform(1, 9, 200),
        "rank": RNG.integers(1, 5, 200),
        "kind": RNG.choice(["p", "q", "r"], 200),
        "y": RNG.uniform(1, 5, 200),
        "flag": RNG.random(200) < 0.4,
    }
)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a*b + np.log(c) + I(a**2) + C(rank)",
        "y ~ kind*C(rank)",
        "y ~ a + kind:a",
        "y ~ kind/a",
        "y ~ 0 + kind + C(rank)",
        "y ~ (a + b + c)**2 - a:b",
        "np.log(y) ~ I(a / c - 1) + np.sqrt(c)",
        "y ~ 1",
        "y ~ a + C(rank) + a:rank",
        "y ~ kind + C(rank) + a:I(rank)",
        "y ~ C(kind) + a + a:kind",
        "y ~ flag/a",
        "y ~ flag*a",
        "y ~ 0 + flag + kind",
        "y ~ 0 + I(c > 5):kind",
        "y ~ a:flag:I(c > 5)",
    ],
)
def test_formulas_give_statsmodels_fit(formula):
    ours, theirs = sw.fit(TABLE, formula=formula), smf.ols(formula, TABLE).fit()
    assert sorted(ours.to_dict()["coef"].values()) == pytest.approx(sorted(theirs.params))
    assert ours.predict(TABLE[:7]) == pytest.approx(theirs.predict(TABLE[:7]).to_numpy())
    assert ours.evaluate(TABLE)["rmse"] == pytest.approx(np.sqrt(theirs.ssr / 200))


def test_terms_are_named_as_typed():
    table = TABLE.rename(columns={"c": "my c"})
    model = sw.fit(table, formula="y ~ log(`my c`) + I(a^2) + I(b > 0) + C(rank) + kind:`my c`")
    wanted = ["log(`my c`)", "I(a^2)", "I(b > 0)", "rank=2", "rank=3", "rank=4", "kind=p:my c"]
    assert [name.replace(" ^ ", "^") for name in list(model.to_dict()["coef"])[1:8]] == wanted


def test_a_column_can_be_a_category_and_a_number_at_once(tmp_path):
    formula = "y ~ factor(rank) + a:rank"
    model = sw.fit(TABLE, formula=formula, reference={"rank": 4})
    assert list(model.to_dict()["coef"])[1:] == ["C(rank)=1", "C(rank)=2", "C(rank)=3", "a:rank"]
    assert "possible_category" not in [finding.kind for finding in model.findings]
    model.save(tmp_path / "model.json")
    assert sw.load(tmp_path / "model.json").predict(TABLE) == pytest.approx(model.predict(TABLE))
    everywhere = sw.fit(TABLE, formula=formula, categorical="rank")
    assert everywhere.predict(TABLE) == pytest.approx(sw.fit(TABLE, formula="y ~ C(rank)*a").predict(TABLE))


def test_a_truth_value_has_both_terms_only_where_a_formula_needs_them():
    assert list(sw.fit(TABLE, formula="y ~ flag/a").to_dict()["coef"])[1:] == [
        "flag",
        "flag=False:a",
        "flag=True:a",
    ]
    assert list(sw.fit(TABLE, features=["flag", "a"], intercept=False).to_dict()["coef"]) == ["flag", "a"]


@pytest.mark.parametrize(
    "term",
    [
        "(a - 3)^2",
        "(c / 100)^2",
        "c^(1/2)",
        "(c^2)^3",
        "(-a)^2",
        "-a^2",
        "c^(a + 1)",
        "2*a^2/1_000",
        "a - (b - c)",
        "(flag == True) * 1e-3",
    ],
)
def test_arithmetic_keeps_its_parentheses(term):
    model = sw.fit(TABLE, formula=f"y ~ I({term})")
    wanted = np.polyfit(TABLE.eval(term.replace("^", "**")), TABLE.y, 1)[::-1]
    assert list(model.to_dict()["coef"].values()) == pytest.approx(wanted)
    (name,) = list(model.to_dict()["coef"])[1:]
    assert sw.fit(TABLE, formula=f"y ~ {name}").to_dict()["coef"] == model.to_dict()["coef"]


@pytest.mark.parametrize(
    "name", ["1", "0", "a b", "m²", "lambda", "l", "log", "_name0_", "_factor0_", "x~y", "x)", "True", "."]
)
def test_any_name_can_be_used_and_removed(name):
    table = TABLE[["a", "c", "y"]].rename(columns={"c": name})
    for ours, plain in [
        ("y ~ .", "y ~ a + c"),
        ("y ~ . - `{}`", "y ~ a"),
        ("y ~ 0 + `{}`", "y ~ 0 + c"),
        ("log(`{}`) ~ I(`a` * y)", "log(c) ~ I(a * y)"),
    ]:
        fitted = sw.fit(table, formula=ours.format(name)).predict(table)
        assert fitted == pytest.approx(sw.fit(TABLE, formula=plain).predict(TABLE))


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ a + I(a) + A", ["a"]),
        ("y ~ a + c - C", ["a"]),
        ("y ~ log(c) + np.log(c)", ["log(c)"]),
        ("y ~ kind + C(kind)", ["kind=q", "kind=r"]),
    ],
)
def test_one_term_in_two_spellings_is_one(formula, terms):
    assert list(sw.fit(TABLE, formula=formula).to_dict()["coef"])[1:] == terms


@pytest.mark.parametrize("name", ["log(c)", "kind=q", "(Intercept)"])
def test_a_column_named_like_a_term_stays_apart_from_it(name):
    ours = sw.fit(TABLE.rename(columns={"a": name}), formula=f"y ~ `{name}` + log(c) + kind").to_dict()[
        "coef"
    ]
    plain = sw.fit(TABLE, formula="y ~ a + log(c) + kind").to_dict()["coef"]
    assert ours == {f"`{name}`" if term == "a" else term: coef for term, coef in plain.items()}


@pytest.mark.parametrize("term", ["I(h > 0.1)", "I(h == 0.1)", "I(0.3 >= h)"])
def test_single_precision_compares_as_it_prints(term):
    table = TABLE.assign(h=TABLE["rank"] / 10)
    single, double = (sw.fit(table.astype({"h": kind}), formula=f"y ~ {term}") for kind in ("f4", "f8"))
    assert single.to_dict()["coef"] == double.to_dict()["coef"]
    new = pd.DataFrame({"h": [0.1, 0.3, np.nan]})
    assert single.predict(new.astype("f4"), missing="fill")[:2].tolist() == double.predict(new[:2]).tolist()


def test_a_dot_is_every_other_column():
    assert sw.fit(TABLE, formula="y ~ . - c").to_dict()["coef"] == sw.fit(TABLE, drop="c").to_dict()["coef"]


def test_joint_tests_match_nested_f_tests():
    ours = sw.fit(TABLE, formula="y ~ a + kind").to_dict()["joint_tests"]["kind"]
    statistic, p, df = smf.ols("y ~ a + kind", TABLE).fit().compare_f_test(smf.ols("y ~ a", TABLE).fit())
    assert [ours["statistic"], ours["p"], ours["df"]] == pytest.approx([statistic, p, df])


@pytest.mark.parametrize(
    "term", ["open('{}', 'w')", "I(open('{}', 'w'))", "{{open('{}', 'w')}}", "a.to_csv('{}')"]
)
def test_a_formula_runs_no_code(term, tmp_path):
    with pytest.raises(sw.InputError):
        sw.fit(TABLE, formula="y ~ " + term.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a +", "cannot be read"),
        ("y ~ a | b", "cannot be read"),
        ("y + a ~ b", "one target"),
        ("y ~ poly(a, 2)", "cannot hold"),
        ("y ~ log(kind)", "needs numbers"),
        ("y ~ log(a)", r"log\(a\) has no finite value in row 2"),
        ("y ~ rnak", "did you mean 'rank'"),
        ("y ~ . - rnak", "did you mean 'rank'"),
        ("y - a ~ b", "one target"),
        ("1/y ~ b", "one target"),
        ("y^2 ~ b", "one target"),
        ("y ~ a %in% kind", "write a:b"),
        ("y ~ a + (b - 1)", "outside any parentheses"),
        ("y ~ a:offset(b)", "interaction"),
        ("y ~ a + log(c", "cannot hold 'log.c'"),
        ("y ~ a log(c)", r"between `a` and `log.c.`"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(sw.InputError, match=message):
        sw.fit(TABLE, formula=formula)


def test_a_new_row_outside_a_transforms_domain_gets_no_prediction():
    with pytest.warns(sw.FindingWarning, match=r"has no finite value\)\.$"):
        predictions = sw.fit(TABLE, formula="y ~ log(c)").predict({"c": [2.0, -1.0]})
    assert np.isnan(predictions).tolist() == [False, True]


def test_names_and_factors_as_r_writes_them():
    table = TABLE.rename(columns={"c": "S.F.Ratio", "y": "Grad.Rate", "rank": "top.rank"})
    dotted = sw.fit(table, formula="log(Grad.Rate) ~ np.sqrt(S.F.Ratio) + I(S.F.Ratio^2) + factor(top.rank)")
    plain = sw.fit(TABLE, formula="log(y) ~ sqrt(c) + I(c^2) + C(rank)")
    assert dotted.predict(table) == pytest.approx(plain.predict(TABLE))


@pytest.mark.parametrize("name", ["कीमत", "temp°C", "lambda", "2020_sales"])
def test_a_word_needs_no_backticks(name):
    model = sw.fit(TABLE.rename(columns={"c": name}), formula=f"y ~ {name} + log({name})")
    assert list(model.to_dict()["coef"])[1:] == [name, f"log({name})"]


@pytest.mark.parametrize(("term", "name"), [("1960", "1960"), ("log(1960)", "1960"), ("a + my c", "my c")])
def test_a_name_that_needs_backticks_is_pointed_out(term, name):
    with pytest.raises(sw.InputError, match=f"column '{name}', put it in backticks"):
        sw.fit(TABLE.rename(columns={"b": "1960", "c": "my c"}), formula=f"y ~ {term}")
