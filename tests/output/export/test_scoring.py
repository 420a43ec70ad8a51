"""SQL and ONNX, run in real engines, against `predict`."""

import datetime
import itertools
import unicodedata
import warnings

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import slopewise as sw
from slopewise.design.expressions import FUNCTIONS, OPERATORS, Call
from slopewise.design.recipe import Effect, Factor

pytestmark = pytest.mark.filterwarnings("ignore:SQL cannot read:slopewise.FindingWarning")
ODD = ["it's", 'say "hi"', "<script>alert(1)</script>", "$1; DROP TABLE data; --", "서울", "a\\", "_b\n/*?"]


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 300
    x, z = rng.normal(size=n), rng.uniform(1, 5, n)
    start = datetime.datetime(2024, 1, 1)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "whole": rng.integers(1, 5, n),
            "dose": rng.choice([0.1, 0.25, 2.0], n),
            "flag": rng.random(n) < 0.5,
            "city": rng.choice(["Oslo", "New York", "Zürich"], n),
            "size": rng.choice(["small", "large"], n),
            "day": [start.date() + datetime.timedelta(int(days)) for days in rng.integers(0, 4, n)],
            "time": [start + datetime.timedelta(seconds=int(s)) for s in rng.integers(0, 10**6, n)],
            "amount": x + z + rng.normal(size=n),
            "yes": x + rng.logistic(size=n) > 0,
            "share": rng.integers(0, 11, n) / 10,
            "kind": np.array(["a", "b", "c"])[np.digitize(x + rng.logistic(size=n), [-1, 1])],
            "grade": np.digitize(x + rng.logistic(size=n), [-1, 1]),
        }
    ).with_columns(twice=2 * pl.col("x"), same=pl.lit("only"))


@pytest.fixture(scope="module")
def new(rows):
    """Each column is missing in a row of its own, and the last rows hold new levels."""
    row = pl.int_range(pl.len())
    gaps = rows.head(60).with_columns(pl.when(row != at).then(name) for at, name in enumerate(rows.columns))
    return gaps.with_columns(
        city=pl.when(row == 59).then(pl.lit("Lima")).otherwise("city"),
        whole=pl.when(row == 58).then(9).otherwise("whole"),
        x=pl.when(row == 57).then(np.nan).when(row == 56).then(np.inf).otherwise("x"),
    )


@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "amount ~ x + twice + whole + flag + city + same + day + time"},
        {"formula": "amount ~ 0 + city * size + x:z + x:city + offset(log(z))"},
        {"formula": "amount ~ C(whole) + C(dose) + C(flag) + C(day) + I(1 / whole) + I(z * (2 - 5))"},
        {"formula": "yes ~ x * city * size", "reference": {"city": "Oslo"}, "offset": "z"},
        {"formula": "share ~ x + city", "model": "logistic"},
        {"formula": "grade ~ x + city", "positive": 2},
        {"formula": "grade ~ x + city", "offset": ["z", "dose", "share"]},
        {"formula": "kind ~ x + z:size + city", "reference": {"kind": "b"}},
        {"formula": "kind ~ x + z + dose + city + size", "alpha": 0.05, "l1_ratio": 1},
        {"formula": "amount ~ x + city", "hidden": [4], "epochs": 20, "offset": "z"},
        {"formula": "yes ~ x + city", "hidden": [4, 3], "epochs": 20},
        {"formula": "kind ~ x + z + city", "hidden": [5, 4, 3], "epochs": 20},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_every_kind_of_model(agree, rows, new, options, missing):
    unscored = agree(sw.fit(rows, **options, missing=missing), new)
    assert unscored <= 1 if missing == "fill" else 3 <= unscored < 15


@pytest.mark.parametrize(("missing", "n_unscored"), [("drop", 7), ("fill", 1)])
def test_markers_of_missing_values(agree, rows, missing, n_unscored):
    row, marked_day = pl.int_range(pl.len()), datetime.date(1900, 1, 1)
    marked = rows.with_columns(
        x=pl.when(row == 0).then(-999).when(row == 1).then(None).otherwise("x"),
        z=pl.when(row == 2).then(99.9).otherwise("z").cast(pl.Float32),
        whole=pl.when(row == 3).then(-999).otherwise("whole"),
        city=pl.when(row == 4).then(pl.lit("unknown")).otherwise("city"),
        day=pl.when(row == 5).then(marked_day).otherwise("day"),
    )
    markers = ["-999", "99.9", "unknown", "1900-01-01"]
    model = sw.fit(marked, formula="amount ~ x + log(z) + C(whole) + city + day", na=markers, missing=missing)
    assert agree(model, marked.with_columns(x=pl.when(row == 6).then(np.inf).otherwise("x"))) == n_unscored


def test_penguins(agree, penguins):
    frame = pl.read_csv(penguins, null_values="NA")
    assert agree(sw.fit(frame, target="sex"), frame) == 2


@pytest.mark.parametrize("threshold", [0, 0.2, 1])
def test_threshold(agree, rows, threshold):
    assert agree(sw.fit(rows, formula="yes ~ x"), rows, threshold=threshold) == 0


def test_any_model_can_be_told_to_fill(agree, rows, new):
    assert agree(sw.fit(rows, formula="kind ~ log(z) + city"), new, missing="fill") == 0
    assert agree(sw.fit(rows, formula="kind ~ log(z) + city", missing="fill"), new, missing="drop") == 3


def with_parts(model, **parts):
    return sw.Model(msgspec.structs.replace(model._record, **parts))


@pytest.mark.parametrize(("target", "first"), [("yes", False), ("kind", "a")])
def test_a_tie_goes_to_the_first_class(engine, rows, target, first):
    model = sw.fit(rows, formula=f"{target} ~ x")
    tied = with_parts(model, coef=np.zeros_like(model._record.coef))
    assert engine(tied, rows.head(2))["prediction"] == [first, first]


@pytest.mark.parametrize("target", ["amount", "yes", "kind"])
@pytest.mark.parametrize("hidden", [{}, {"hidden": [3], "epochs": 20}])
def test_extreme_scores(agree, rows, target, hidden):
    sizes = [0, 5e-324, 1e-310, 1e-200, 30, *range(300, 1500, 13), 1e6, 1e19, 1e150, 1e299]
    sizes += [1e307] if target == "yes" and not hidden else []
    frame = pl.DataFrame({"x": [sign * float(size) for size in sizes for sign in (1, -1)]})
    assert agree(sw.fit(rows, formula=f"{target} ~ x", **hidden), frame) == 0


@pytest.mark.parametrize("weight", [1e-300, 6e-7, 1e200])
def test_extreme_coefficients(agree, rows, weight):
    model = with_parts(sw.fit(rows, formula="yes ~ x"), coef=np.array([[0.5, weight]]))
    assert agree(model, pl.DataFrame({"x": [1 / weight, -3 / weight, 1e-300, 1.7e308, -1.7e308]})) == 0


@pytest.mark.parametrize("operation", [*FUNCTIONS, *OPERATORS])
def test_transforms_at_their_edges(agree, rows, operation):
    sizes = [0.0, 1e-200, 1e-12, 0.5, 1, 2, 3, 800, 1e200, np.inf]
    values = [np.nan, *sizes, *(-size for size in sizes[1:])]
    frame = pl.DataFrame(list(itertools.product(values, values)), {"x": float, "z": float}, orient="row")
    model = sw.fit(rows, formula="amount ~ x:z")
    call = Call(operation, ["x"] if operation in FUNCTIONS else ["x", "z"])
    # Beneath a comparison, an infinity counts, and so does its sign.
    for value, weight in (call, 1.0), (Call("<", [call, 0.7]), 1.0), *[(call, 1e9)] * (operation == "log1p"):
        recipe = msgspec.structs.replace(model._record.recipe, effects=[Effect([Factor("f", value)])])
        changed = with_parts(model, recipe=recipe, coef=np.array([[0.0, weight]]))
        assert 0 < agree(changed, frame) < len(frame)


def test_transforms_with_constants(agree, rows):
    model = sw.fit(rows, formula="amount ~ I(1 / (1 + exp(x))) + I(x**2) + I(2**x) + I(-x > 0) + I(z / 3)")
    assert agree(model, pl.DataFrame({"x": [-900.0, -2.0, 0.0, 900.0, 2000.0], "z": 1})) == 1


def fit_levels(levels, **options):
    cells = levels * 3
    frame = pl.DataFrame({"g": cells, "y": np.random.default_rng(1).normal(size=len(cells))})
    return sw.fit(frame, features=["g"], **options)


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_levels_match_regardless_of_spaces_and_case_except_genotypes(agree, missing):
    model = fit_levels(["AA", "Aa", "Na", "New York", "Zürich", "Straße", "서울", "a.c"], missing=missing)
    known = ["AA", " Aa\t", "na", "new york", "NEW\xa0YORK\r\n", "ZÜRICH", "zürich", "STRASSE", "\u3000서울"]
    known += [unicodedata.normalize("NFD", text) for text in ("서울", "Zürich")]
    unknown = ["aa", "aA", "NA", "", None, "Zurich", "NewYork", "abc"]
    assert agree(model, pl.DataFrame({"g": known + unknown})) == (len(unknown) if missing == "drop" else 0)


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("abAB1 '\"\\.|(%_한", min_size=1, max_size=4), min_size=2, max_size=12))
def test_any_levels(agree, texts):
    cells = texts + [f" {text.swapcase()}" for text in texts]
    agree(fit_levels(["x", "y", *texts[::2]]), pl.DataFrame({"g": cells}))


def test_names_and_labels_stay_text(agree):
    rng = np.random.default_rng(2)
    columns = {name: rng.normal(size=200) for name in [*ODD[1:], "prediction", "input_1", "_1"]}
    frame = pl.DataFrame(columns | {ODD[0]: rng.choice(ODD, 200), "y": rng.choice(ODD, 200)})
    assert agree(sw.fit(frame, alpha=0.01), frame) == 0


def test_hundreds_of_terms_and_thousands_of_levels(agree):
    rng = np.random.default_rng(3)
    frame = pl.DataFrame(rng.normal(size=(6000, 400))).with_columns(
        shop=pl.Series([f"shop {number % 3000}" for number in range(6000)]),
        code=pl.Series(rng.integers(0, 1500, 6000)),
        y=pl.Series(rng.normal(size=6000)),
    )
    model = sw.fit(frame.head(30), features=frame.columns[:-1], categorical=["code"], alpha=1)
    # Only the size of the model matters here, so it is grown instead of fitted.
    levels = {name: frame[name].unique().sort().to_list() for name in ("shop", "code")}
    effects = [Effect([Factor(name, name, levels.get(name))]) for name in frame.columns[:-1]]
    recipe = msgspec.structs.replace(model._record.recipe, effects=effects)
    coef = rng.normal(size=(1, len(recipe.term_names())))
    assert agree(with_parts(model, recipe=recipe, coef=coef), frame.gather_every(37)) == 0


def test_long_levels(agree, capfd):
    rng = np.random.default_rng(5)
    levels = ["x" + "".join(rng.choice(list("abKSé한 "), 300)) + "x" for _ in range(200)]
    assert agree(fit_levels(levels), pl.DataFrame({"g": levels})) == 0
    assert capfd.readouterr().err == ""


def test_more_classes_than_a_function_takes_arguments(agree):
    frame = pl.DataFrame(
        {"x": np.random.default_rng(4).normal(size=390), "y": [f"c{n}" for n in range(130)] * 3}
    )
    assert agree(sw.fit(frame, alpha=1), frame.head(20)) == 0


def test_no_rows(engine, rows):
    assert engine(sw.fit(rows, formula="kind ~ x + city"), rows.head(0))["prediction"] == []


def test_sql_returns_the_models_columns_or_those_to_keep(database, rows):
    model, outputs = sw.fit(rows, formula="yes ~ x + city"), ["prediction", "p_False", "p_True"]
    assert list(database(model, rows)) == ["x", "city", *outputs]
    assert list(database(model, rows, keep=[])) == outputs
    found = database(model, rows.rename({"size": "prediction"}), keep="z, prediction")
    assert list(found) == ["z", "prediction_input", *outputs]
    assert found["z"] == rows["z"].to_list()


def test_sql_for_a_model_of_no_columns(database, rows):
    found = database(sw.fit(rows, formula="amount ~ 1"), rows)
    assert found["prediction"] == pytest.approx([rows["amount"].mean()] * len(rows))


def test_sql_reads_numbers_imported_as_text(database, rows):
    model = sw.fit(rows, formula="amount ~ x + flag")
    found = database(model, pl.DataFrame({"x": ["1.5", "NA", ""], "flag": "TRUE"}))["prediction"]
    assert found == [pytest.approx(model.predict([[1.5, 1]])[0]), None, None]


def test_sql_fails_on_a_table_that_lacks_a_column(database, rows):
    with pytest.raises(Exception, match="city"):
        database(sw.fit(rows, formula="amount ~ city", missing="fill"), rows.drop("city"))


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_typography_matches_or_gives_no_prediction(agree, engine, missing):
    model = fit_levels(["x", "x", "New York", "O’Hare", "it's", "ＡＢＣ", "a  b", "서울 시"], missing=missing)
    known = ["O’Hare", "o'hare", "It’s", "ＡＢＣ", "abc", "a  b", "A B", "  New York\t\t"]
    new = ["  Los Angeles\u3000", "Zürich", None]
    assert agree(model, pl.DataFrame({"g": known + new})) == len(new) * (missing == "drop")
    doubtful = ["New  York", "New \xa0York", "New\tYork", "\u2003x", "Ｎew York", "it‘s", "서울\u3000시"]
    assert not np.isnan(model.predict(frame := pl.DataFrame({"g": doubtful}), missing="drop")).any()
    assert engine(model, frame)["prediction"] == [None] * len(doubtful)


def test_boolean_levels_match_ones_and_zeros(agree):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"g": pandas.Categorical([True, False] * 3), "y": np.arange(6.0) ** 2})
    assert agree(sw.fit(frame), pl.DataFrame({"g": [1, 0]})) == 0
    assert agree(fit_levels([0, 1, 2], categorical=["g"]), pl.DataFrame({"g": [True, False]})) == 0


@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize("categorical", [None, ["g"]])
def test_dates_written_as_digits(engine, missing, categorical):
    model = fit_levels([20240305, 20240401, 20240607], dates="ymd", missing=missing, categorical=categorical)
    expected = model.predict(pl.DataFrame({"g": [20240305, 20240607]}))
    for kind in pl.Int64, pl.Float64, pl.String:
        found = engine(model, pl.DataFrame({"g": [20240305, 20240607]}).cast(kind))["prediction"]
        assert found == ([None, None] if engine.__name__ == "run_onnx" else pytest.approx(expected))


@pytest.mark.parametrize("categorical", [None, ["g"]])
@pytest.mark.parametrize(
    ("cells", "unread"),
    [(["1,5", "2,5", "7,25"], ["2,5", "$12"]), (["13/01/2024", "14/02/2024"], ["13/01/2024", "13/01/24"])],
)
def test_sql_fills_gaps_but_not_cells_that_it_cannot_read(database, cells, unread, categorical):
    model = fit_levels(cells, missing="fill", categorical=categorical)
    gaps = pl.DataFrame({"g": [None, "", " NA", "null", "NaN", "\\N"]})
    assert database(model, gaps)["prediction"] == pytest.approx(model.predict(gaps))
    assert database(model, pl.DataFrame({"g": unread}))["prediction"] == [None, None]


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_a_bare_45_is_not_taken_for_a_percentage(engine, missing):
    model = fit_levels(["10%", "45%", "80%"], missing=missing)
    found = engine(model, pl.DataFrame({"g": [0.45, 45]}))["prediction"]
    assert found == [pytest.approx(model.predict([[0.45]])[0]), None]


def test_columns_that_were_left_out_are_not_read(agree, rows):
    extra = rows.with_columns(total=pl.col("x") + pl.col("z"), land=pl.lit("NO"), town="city")
    model = sw.fit(extra, formula="yes ~ x + z + city + total + land + town")
    assert agree(model, rows) == 0


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_text_that_may_hold_thousands_is_not_read_as_a_fraction(database, missing):
    model = sw.fit({"x": ["1,5", "2,5", "1.000,5"], "y": [3.0, 5.0, 2001.0]})
    assert model.predict({"x": ["1.234"]}) == pytest.approx([2468])
    text = database(model, pl.DataFrame({"x": ["1.234", " -12.500 ", "0.125", "1.5", "7"]}), missing=missing)
    assert text["prediction"] == pytest.approx([None, None, 0.25, 3, 14])
    assert database(model, pl.DataFrame({"x": [1.234]}))["prediction"] == pytest.approx([2.468])


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_a_column_that_was_read_with_both_decimal_marks(database, tmp_path, missing):
    (tmp_path / "a.csv").write_text("x;y\n1,5;3\n2,25;4,5\n")
    (tmp_path / "b.csv").write_text("x;y\n3.5;7\n4.75;9.5\n")
    model = sw.fit(tmp_path, missing=missing)
    assert model._record.recipe.sources[0].type.decimal == ".,"
    for cells in [1.5, 1.234, -12.5, 1234.0, None], ["1.5", "0.125", "1234.567", "7", "NA"]:
        frame = pl.DataFrame({"x": cells})
        with warnings.catch_warnings(action="ignore"):
            expected = model.predict(frame)
        assert expected[0] == pytest.approx(3)
        np.testing.assert_allclose(np.array(database(model, frame)["prediction"], float), expected)
    # Neither guesses whether the mark parts thousands.
    assert database(model, pl.DataFrame({"x": ["1.234", "1,234"]}))["prediction"] == [None, None]
    (tmp_path / "new.csv").write_text("id;x\n1;1.234\n")
    with pytest.raises(sw.InputError, match="decimals or thousands"):
        model.predict(tmp_path / "new.csv")


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_letters_whose_lower_case_is_disputed(agree, missing):
    frame = pl.DataFrame({"city": ["Ankara", "İzmir", "Izmir", "ΒΟΛΟΣ"] * 5, "y": np.arange(20) / 3})
    assert agree(sw.fit(frame, target="y"), frame, missing=missing) == 0


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("test", ["x > 0.3", "x == 0.1", "0.7 <= x", "x < -0.1"])
def test_a_comparison_at_its_bound_in_either_precision(agree, dtype, test):
    x = pl.Series([*(np.arange(-9, 10) / 10), 0.300000005, None], dtype=dtype)
    frame = pl.DataFrame({"x": x, "y": np.arange(21) / 3})
    assert agree(sw.fit(frame, formula=f"y ~ I({test})"), frame) == 1


def test_sql_reads_the_zone_of_a_time(database):
    times = [
        f"2024-01-0{day}T10:30:00{zone}" for day, zone in enumerate(["+09:00", "-05:00", "Z", "+00:00"], 1)
    ]
    frame = pl.DataFrame({"at": times, "y": [1.5, 2.5, 4, 7]})
    model = sw.fit(frame, formula="y ~ at")
    assert database(model, frame)["prediction"] == pytest.approx(model.predict(frame))


def test_columns_that_a_database_cannot_tell_apart_are_refused(rows):
    model = sw.fit(rows.select("x", X="z", y="whole"), target="y", model="linear")
    with pytest.raises(sw.InputError, match=r"duckdb takes 'x'.*'X' for one name"):
        model.export("sql", dialect="duckdb")
    assert '"X"' in model.export("sql", dialect="postgres")
