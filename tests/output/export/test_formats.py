"""The options, the dialects that no engine here runs, and the coefficient tables."""

import csv
import io
import re
import sys

import numpy as np
import polars as pl
import pytest
import sqlglot
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt
from sqlglot import exp

import slopewise as sw
from slopewise.errors import InputError
from slopewise.output.export.dialects import DIALECTS

pytestmark = pytest.mark.filterwarnings("ignore:SQL cannot read:slopewise.FindingWarning")
ODD = ["=1+1", "<script>|x", "[a](b) *c* _d_ `e`", "$5 & 10% #{~^}", "\\input{x}", "서울'\";", "\x1b[2J"]


@pytest.fixture(scope="module")
def model(penguins):
    return sw.fit(penguins, formula="sex ~ body_mass_g + species", reference={"species": "Chinstrap"})


@pytest.fixture(scope="module")
def odd():
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=90) for name in ODD}
    days = pl.Series(rng.integers(0, 900, 90)).cast(pl.Date)
    others = {"g": rng.choice(ODD, 90), "day": days, "flag": rng.random(90) < 0.5}
    return sw.fit(pl.DataFrame(columns | others | {"y": rng.choice(ODD[3:6], 90)}))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_is_one_select_with_text_intact(odd, dialect):
    (query,) = sqlglot.parse(odd.export("sql", dialect=dialect, table="shop.a'b; --"), read=dialect)
    assert isinstance(query, exp.Select)
    assert query.named_selects == [*ODD, "g", "day", "flag", "prediction", *(f"p_{c}" for c in odd.classes)]
    assert ("shop", "a'b; --") in {(table.db, table.name) for table in query.find_all(exp.Table)}
    assert {text.lower() for text in ODD} <= {text.this for text in query.find_all(exp.Literal, exp.National)}


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("pmml", {}, "the formats are sql, onnx"),
        ("sql", {"dialekt": "x"}, "no option 'dialekt'"),
        ("sql", {"dialect": "access"}, "no dialect 'access'"),
        ("sql", {"table": "shop."}, "must be a name"),
        ("sql", {"table": 3}, "must be a name"),
        ("sql", {"table": "a\0"}, "character that SQL cannot"),
        ("sql", {"keep": "*"}, "names of columns"),
        ("sql", {"keep": [f"c{n}" for n in range(2000)]}, "sqlite allows 2,000"),
        ("sql", {"threshold": 2}, "between 0 and 1"),
        ("sql", {"missing": "guess"}, "guess"),
        ("onnx", {"table": "t"}, "--table is for export to sql, not to onnx"),
        ("md", {"threshold": 0.5}, "--threshold is for export to sql and onnx"),
        ("csv", {"out": 3}, "path of a file"),
    ],
)
def test_bad_options(model, to, options, message):
    with pytest.raises(InputError, match=message):
        model.export(to, **options)


def test_what_cannot_be_exported_is_named(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    (out := tmp_path / "old.sql").write_text("old")
    with pytest.raises(InputError, match="offset was given as values"):
        sw.fit(x[:, None], y, offset=x**2).export("sql", out=out)
    assert out.read_text() == "old"
    with pytest.raises(InputError, match="network has no coefficient table"):
        sw.fit(x[:, None], y, hidden=[2], epochs=2).export("md")
    with pytest.raises(InputError, match="threshold is for logistic"):
        sw.fit(x[:, None], y).export("sql", threshold=0.3)


def test_onnx_without_its_package(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"\.\[onnx\]"):
        model.export("onnx")


def test_csv_matches_statsmodels(model, penguins):
    frame = pl.read_csv(penguins, null_values="NA").drop_nulls("sex")
    frame = frame.with_columns(male=(pl.col("sex").str.to_lowercase() == "male").cast(int)).to_pandas()
    theirs = smf.logit("male ~ C(species, Treatment('Chinstrap')) + body_mass_g", frame).fit(disp=0)
    ours = pl.read_csv(model.export("csv").encode())
    assert ours["term"][2:].to_list() == ["species=Adelie", "species=Chinstrap", "species=Gentoo"]
    assert ours["note"].to_list() == [None, None, None, "baseline", None]
    assert set(ours["n"]) == {333}
    expected = np.column_stack([theirs.params, theirs.bse, theirs.pvalues, theirs.conf_int()])
    np.testing.assert_allclose(ours[[0, 2, 4, 1]].select("coef", "se", "p", "low", "high"), expected, 1e-4)


def test_csv_runs_nothing_in_a_spreadsheet(odd, tmp_path):
    text = odd.export("csv", out=tmp_path / "table.csv")
    terms = [row["term"] for row in csv.DictReader(io.StringIO(text))]
    assert terms[1:7] == ["'=1+1", *ODD[1:6]]
    assert (tmp_path / "table.csv").read_bytes() == text.encode("utf-8-sig")


def test_markdown_shows_names_as_text(odd):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(odd.export("md"))
    parts = [part for token in tokens for part in token.children or []]
    assert {part.type for part in parts} == {"text"}
    assert {*ODD[:6], "\\x1b[2J", "baseline"} <= {part.content for part in parts}
    assert parts[-1].content.startswith("N = 90. The base class is")


def test_latex_shows_names_as_text(odd):
    text = odd.export("latex")
    assert r"\$5 \& 10\% \#\{\textasciitilde{}\textasciicircum{}\}" in text
    assert r"\textbackslash{}input\{x\}" in text and r"\input" not in text
    assert {len(re.findall(r"(?<!\\)&", line)) for line in text.splitlines() if line.endswith(r"\\")} == {7}


def test_a_long_latex_table_breaks_across_pages(model):
    rng = np.random.default_rng(0)
    assert r"\begin{longtable}" in sw.fit(rng.normal(size=(90, 50)), rng.normal(size=90)).export("latex")
    assert "longtable" not in model.export("latex")


def test_a_table_name_may_hold_a_dot(model):
    assert 'FROM "shop"."v1.2" ' in model.export("sql", table='shop."v1.2"')


def test_a_paper_gets_intervals_baselines_and_n(model):
    mass = model.coefficients().row(1, named=True)
    for to in "md", "latex":
        text = model.export(to)
        assert f"[{mass['low']:#.4g}, {mass['high']:#.4g}]" in text
        assert re.search(r"species=Chinstrap . baseline", text) and "N = 333." in text


def test_tables_say_what_kind_of_figures_they_hold():
    frame = pl.DataFrame({"x": [1, 2, 3, 4, 5, 7], "twice": [2, 4, 6, 8, 10, 14], "y": [0, 0, 0, 1, 1, 1]})
    firth = sw.fit(frame, features=["x", "twice"])
    assert pl.read_csv(firth.export("csv").encode())["p"][1] == firth.to_dict()["p_lr"]["x"]
    assert "| twice | left out |" in firth.export("md") and "profile" in firth.export("md")
    ridge = sw.fit(frame, features=["x"], alpha=1).export("md")
    assert "| Term | Estimate | Odds ratio |\n" in ridge and "no standard errors" in ridge
