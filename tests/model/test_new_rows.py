"""What new rows must hold, and what is said about those that fall short."""

import re
import warnings

import numpy as np
import polars as pl
import pytest

import slopewise as sw


def messages(result):
    return {finding["kind"]: finding["message"] for finding in result["findings"]}


@pytest.mark.parametrize("in_parts", [False, True])
def test_evaluate_counts_filled_and_dropped_values_by_column(shop, shards, in_parts):
    model = sw.fit(shop, target="amount", features=["age", "city"])
    rows = shop.with_columns(pl.when(pl.int_range(pl.len()) >= 100).then("amount"))
    data, options = (shards(rows), {"memory": "50KB"}) if in_parts else (rows, {})

    age, city = rows[100:].select("age", "city").null_count().row(0)
    filled = messages(model.evaluate(data, missing="fill", **options))
    assert filled["values_filled"] == f"Missing or new values were filled in (age: {age} and city: {city})."
    assert filled["rows_dropped"].startswith("100 of 6,000 rows")
    assert filled["rows_dropped"].endswith("(amount: 100).")

    age, city = rows.select("age", "city").null_count().row(0)
    (dropped,) = messages(model.evaluate(data, **options)).values()
    assert f"(age: {age}, city: {city} and amount: 100); --missing fill" in dropped


def test_evaluate_names_the_column_that_leaves_no_row(shop):
    model = sw.fit(shop, target="amount", features=["visits", "city"])
    with pytest.raises(sw.InputError, match=r"\(city: 5; for example, city=Ulsan is new\); --missing fill"):
        model.evaluate(shop.head(5).with_columns(city=pl.lit("Ulsan")))


def test_a_report_on_given_rows_says_what_was_filled(shop, tmp_path):
    sw.fit(shop, target="amount", features=["age"]).report(tmp_path / "r.html", shop, missing="fill")
    assert f"filled in (age: {shop['age'].null_count()})" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.filterwarnings("error::slopewise.errors.FindingWarning")
@pytest.mark.parametrize("idle", ["total", "one", "land", "town", "log(one)", "age:one", "C(one)"])
def test_a_column_that_was_left_out_is_not_read(shop, tmp_path, idle):
    rows = shop.drop_nulls()
    extra = rows.with_columns(total=pl.col("age") + pl.col("visits"), one=2, land=pl.lit("KR"), town="city")
    plain = sw.fit(rows, formula="amount ~ age + visits + city")
    model = sw.fit(extra, formula=f"amount ~ age + visits + city + {idle}")
    spoiled = rows.with_columns(total=None, one=-1, land=pl.lit("JP"), town=None)
    for new in rows, spoiled:
        assert model.predict(new, interval="prediction") == pytest.approx(
            plain.predict(rows, interval="prediction")
        )
        assert model.evaluate(new)["rmse"] == pytest.approx(plain.to_dict()["rmse"])
    effects = plain.marginal_effects()["effect"].to_numpy()
    assert model.marginal_effects(rows)["effect"].to_numpy()[: len(effects)] == pytest.approx(effects)
    with pytest.raises(sw.InputError, match="no column 'age'"):
        model.predict(extra.drop("age"))


def test_a_gap_in_an_arrays_constant_column_does_no_harm():
    model = sw.fit(np.array([[1.0, 5], [2, 5], [3, 5]]), [2.5, 4.5, 6.5])
    assert model.predict(np.array([[4, np.nan], [5, 0]])) == pytest.approx([8.5, 10.5])


def test_a_column_that_was_left_out_is_not_an_input_of_the_report(shop, tmp_path):
    rows = shop.with_columns(land=pl.lit("KR"), one=1)
    model = sw.fit(rows, target="amount", features=["land", "age", "one"])
    assert "Measured against" not in str(model) and "baseline" not in model.export("csv")
    assert model.plot("fit").axes[0].get_xlabel() == "age"
    model.report(tmp_path / "r.html", shop)
    assert "It reads age." in (tmp_path / "r.html").read_text("utf-8")


def test_a_pandas_row_matches_by_name_even_if_it_lacks_a_column():
    pd = pytest.importorskip("pandas")
    model = sw.fit({"a": [1, 2, 3, 5], "one": [1] * 4, "b": [0, 1, 0, 2], "y": [1.5, 12.5, 3.5, 25.5]})
    assert model.predict(pd.Series({"b": 1, "a": 4})) == pytest.approx([14.5])
    with pytest.raises(sw.InputError, match="no column 'b'"):
        model.predict(pd.Series({"a": 4, "one": 1, "c": 1}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("far", [{"x": 1e200}, {"y": 1e200}, {"x": 1e308, "y": -1e308}])
@pytest.mark.parametrize("in_parts", [False, True])
def test_evaluate_overflows_quietly(far, in_parts, shards):
    model = sw.fit({"x": [1, 2, 3, 5], "y": [2.5, 4, 6.5, 10]})
    rows = pl.DataFrame([{"x": 1.0, "y": 2.0}] * 5000 + [{"x": 2.0, "y": 3.0} | far])
    data, options = (shards(rows), {"memory": "50KB", "threads": 2}) if in_parts else (rows, {})
    result = model.evaluate(data, **options)
    assert (result["n_used"], result["rmse"]) == (5001, np.inf)


@pytest.fixture(scope="module")
def adder():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    return sw.fit({"a": a, "b": b, "y": a + 10 * b})


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="new.csv"):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    "word", ["unknown", "Missing", "n.d.", "ERROR", "(blank)", "not measured", "--", "NR"]
)
@pytest.mark.parametrize("units", ["", "kg,m\n"])
def test_a_first_row_of_markers_is_a_row(adder, saved, word, units):
    path = saved(f"a,b\n{units}{word},{word}\n1,2\n3,4\n")
    with pytest.raises(sw.InputError, match=f"on line {2 + bool(units)}, where a number is expected"):
        adder.predict(path)
    with pytest.warns(sw.FindingWarning, match="1 of 3 rows could not be scored"):
        np.testing.assert_allclose(adder.predict(path, na=[word]), [np.nan, 21, 43])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "above",
    ["kg,°C", "mm,mm", "[s],[V]", "[-],[m/s]", "kg,unknown", "continuous,continuous\n,class", "years,years"],
)
def test_known_units_are_skipped_without_a_warning(adder, saved, above):
    np.testing.assert_allclose(adder.predict(saved(f"Title,\na,b\n{above}\n1,2\n3,4\n\n")), [21, 43])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,y\nfehlt,fehlt,\n1,2,21\n3,4,43\n", "the units on line 2"),
        ("a,b,y\nkg,m,\nlost,broken,\n1,2,21\n3,4,43\n", "the units on lines 2, 3"),
        ("a,b,y\n1,2,21\n3,4,43\n4,6,\n", "the totals on line 4"),
        ("g,a,b,y\nall,4,6,64\nu,1,2,21\nv,3,4,43\n", "the totals on line 2"),
        ("a,b,y\n1,2,21\na,b,y\n3,4,43\n", "repeats of the header"),
        ("g,a,b,y\nu,1,2,21\nv,3,4,43\nNote: sold,,,\n", "notes below the table"),
        ("a,b,y\n1,2,21\n3,4,43\n,,\n", "blank rows"),
        ("lost,,\n1,2,21\n3,4,43\n", "the text above line 2"),
    ],
)
def test_a_skipped_line_that_could_be_a_row_is_named(adder, saved, content, cause):
    path = saved(content)
    with pytest.warns(sw.FindingWarning, match=rf"not scored \(skipped {cause}\)") as caught:
        np.testing.assert_allclose(adder.predict(path), [21, 43])
    assert caught[0].filename == __file__
    assert cause in messages(adder.evaluate(path))["lines_skipped"]
    with pytest.raises(sw.InputError, match=f"2 rows but y has 3.*{cause}"):
        adder.evaluate(path, [0, 21, 43])


def test_a_skipped_line_is_named_in_any_file_of_a_folder(adder, saved, command, tmp_path):
    (tmp_path / "new").mkdir()
    saved("a,b,y\n1,2,21\n", "new/1.csv")
    saved("a,b,y\nfehlt,fehlt,\n3,4,43\n", "new/2.csv")
    cause = "skipped the units on line 2 in 2.csv"
    with pytest.warns(sw.FindingWarning, match=cause):
        np.testing.assert_allclose(adder.predict(tmp_path / "new"), [21, 43])
    assert cause in messages(adder.evaluate(tmp_path / "new"))["lines_skipped"]
    adder.save(tmp_path / "m.json")
    assert cause in command("predict", "m.json", "new").stderr


@pytest.mark.parametrize("above", ["", "a,b\n", "a,b\nkg,m\n"])
def test_an_empty_first_row_keeps_its_place(adder, saved, above):
    with pytest.warns(sw.FindingWarning, match="1 of 3 rows"):
        np.testing.assert_allclose(adder.predict(saved(f"{above},\n1,2\n3,4\n")), [np.nan, 21, 43])


@pytest.fixture
def nameless():
    x = np.random.default_rng(0).normal(size=(30, 2))
    return sw.fit(x, x @ [1, 10])


@pytest.mark.parametrize("line", ["lost,broken", "lost,lost", "no_rooms,no_baths", "lost,N", "0,1"])
def test_a_header_that_the_model_cannot_check_is_named(nameless, saved, command, tmp_path, line):
    path, cause = saved(f"{line}\n1.0,2.0\n3.0,4.0\n"), "took line 1 for column names); the model has no"
    with pytest.warns(sw.FindingWarning, match=re.escape(cause)):
        np.testing.assert_allclose(nameless.predict(path), [21, 43])
    assert cause in messages(nameless.evaluate(path, [21, 43]))["lines_skipped"]
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(nameless.predict(path, header=True), [21, 43])
    with warnings.catch_warnings(action="ignore"):
        assert len(nameless.predict(path, header=False, na=line.split(","))) == 3
    nameless.save(tmp_path / "m.json")
    done = command("predict", "m.json", str(path))
    assert done.returncode == 0 and cause in done.stderr


def test_a_model_with_other_names_is_not_said_to_have_none(adder, saved):
    with pytest.raises(sw.InputError, match="the model has no such names"):
        adder.evaluate(saved("p,q\n1,2\n3,4\n"), [1, 2, 3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", ["x1,x2", "# a,b"])
def test_a_header_that_cannot_be_a_row_needs_no_warning(nameless, saved, names):
    np.testing.assert_allclose(nameless.predict(saved(f"{names}\n1.0,2.0\n3.0,4.0\n")), [21, 43])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("features", [["x1", "x2"], ["x2"]])
def test_a_first_row_of_levels_or_markers_is_a_row_for_a_model_without_names(nameless, saved, features):
    model = sw.fit(saved("a,u,1.5\na,v,2.5\nb,u,1.5\nb,v,2.5\na,u,1.5\n"), features=features)
    assert model.predict(saved("a,u\nb,v\n")) == pytest.approx([1.5, 2.5])
    with pytest.raises(sw.InputError, match="'unknown' on line 1"):
        nameless.predict(saved("unknown,unknown\n1,2\n3,4\n"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("under", ["(-),(-)", "<dbl>,<dbl>", "ppm,rpm", "-----,---", ":---,---:"])
def test_types_and_rulers_are_not_markers(adder, saved, under):
    np.testing.assert_allclose(adder.predict(saved(f"a,b\n{under}\n1,2\n3,4\n")), [21, 43])


def test_a_markdown_table_is_fitted(saved):
    model = sw.fit(saved("| x | y |\n|---|---|\n| 1 | 2.5 |\n| 2 | 3.5 |\n| 4 | 5.5 |\n"))
    assert model.predict({"x": [3]}) == pytest.approx([4.5])


def test_runs_of_empty_rows_keep_their_places_in_parts(adder, saved):
    path = saved("a,b\n" + (",\n" * 20 + "1,2\n") * 1000)
    with pytest.warns(sw.FindingWarning, match="20,000 of 21,000 rows"):
        np.testing.assert_allclose(adder.predict(path, memory="60kB"), ([np.nan] * 20 + [21]) * 1000)


def test_the_advice_on_a_skipped_line_does_not_depend_on_the_files_name(adder, tmp_path):
    (tmp_path / "for column names.csv").write_text("a,b\n1,2\n3,4\n5,7\nTotal,13\n")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.warns(sw.FindingWarning, match="skipped the totals.*otherwise delete them"):
        adder.predict(tmp_path)


@pytest.mark.filterwarnings("error")
def test_filling_in_a_new_level_is_never_silent():
    model = sw.fit({"member": ["yes", "no", "no"] * 2, "y": [5, 1, 2, 6, 1, 3]}, missing="fill")
    model.predict({"member": ["yes", None]})
    with pytest.warns(sw.FindingWarning, match=r"\(member: 2\).*member=true is new"):
        model.predict({"member": [True, False]})


def test_percent_signs_are_refused_where_the_model_learned_whole_percentages():
    humidity, y = np.array([45, 60, 72, 30, 55]), [1.5, 2, 4, 1, 3]
    later = {"humidity": ["45%", "3%", None]}
    with pytest.raises(sw.InputError, match="fitted on bare numbers around 55; write 45% as 45"):
        sw.fit({"humidity": humidity, "y": y}).predict(later)
    for cells in humidity / 100, humidity / 50, [f"{value}00%" for value in humidity]:
        model = sw.fit({"humidity": cells, "y": y}, missing="fill")
        np.testing.assert_allclose(model.predict(later), model.predict({"humidity": [0.45, 0.03, None]}))


@pytest.mark.parametrize("spelling", ["{}.5", "{},5", "${}", "{}%", "2{}/03/2024"])
def test_true_amounts_beside_the_table_are_read_as_those_within_it(spelling):
    table = {"x": [1, 2, 4, 3, 7, 9], "y": [*map(spelling.format, (1, 3, 4, 4, 8)), None]}
    model = sw.fit(table)
    assert model.evaluate({"x": table["x"]}, table["y"])["rmse"] == model.evaluate(table)["rmse"]
    with pytest.raises(sw.InputError, match="'y' has 'many' on row 1"):
        model.evaluate(table, ["many"] * 6)


def test_evaluate_says_when_the_one_class_against_the_rest_is_absent(shop):
    model = sw.fit(shop, target="tier", positive="b", features="visits")
    assert "rare_class" not in messages(model.evaluate(shop))
    respelled = shop.with_columns(tier="tier " + pl.col("tier"))
    assert "No row scored has tier = b" in messages(model.evaluate(respelled))["rare_class"]


def test_dates_with_points_in_the_other_order_are_not_called_words():
    model = sw.fit({"day": ["01/25/2024", "02/03/2024", "03/09/2024"], "y": [1.5, 2, 4]}, dates="mdy")
    with pytest.raises(sw.InputError, match=r"should have the month first.*--dates"):
        model.predict({"day": ["25.01.2024"]})
    assert model.predict({"day": ["25.01.2024"]}, dates="dmy") == model.predict({"day": ["01.25.2024"]})


def test_compare_names_the_order_of_rows_as_a_cause(shop):
    small, large = (sw.fit(rows, formula="amount ~ visits") for rows in (shop, shop.reverse()))
    with pytest.raises(sw.InputError, match="in another order"):
        sw.compare(small, large)


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_saved_model_remembers_its_missing_markers(shop, shards, tmp_path, in_parts):
    marked = shop.with_columns(pl.col("age").fill_null(-999))
    sw.fit(marked, target="amount", features=["age"], na="-999").save(tmp_path / "model.json")
    model = sw.load(tmp_path / "model.json")
    data, options = (shards(marked), {"memory": "50KB"}) if in_parts else (marked, {})

    with pytest.warns(sw.FindingWarning):
        np.testing.assert_array_equal(np.isnan(model.predict(data, **options)), shop["age"].is_null())
    assert model.evaluate(data, **options)["rmse"] == pytest.approx(model.to_dict()["rmse"])


@pytest.mark.parametrize(("na", "unscored"), [(None, [0]), ("-1", [0, 1]), ([], []), ("", [])])
def test_markers_given_later_add_to_the_models_unless_empty(na, unscored):
    model = sw.fit([[1], [2], [-999], [4]], [1.5, 2.0, 3.1, 4.2], na=-999)
    with warnings.catch_warnings(action="ignore"):
        predictions = model.predict(np.array([[-999.0], [-1.0], [3.0]]), na=na)
    assert np.flatnonzero(np.isnan(predictions)).tolist() == unscored


@pytest.mark.parametrize("memory", [None, "60kB"])
def test_amounts_in_another_currency_are_refused(saved, tmp_path, memory):
    rows = "".join(f"{'$' * (n > 4000)}{n},${2 * n + n % 2}\n" for n in range(6000))
    sw.fit(saved("price,y\n" + rows), memory=memory).save(tmp_path / "model.json")
    model = sw.load(tmp_path / "model.json")
    with pytest.raises(sw.InputError, match=r"'price' has '€7' on row 2.*fitted on amounts in '\$'"):
        model.predict({"price": ["5", "€7"]})
    with pytest.raises(sw.InputError, match="'y' has '£14'"):
        model.evaluate({"price": ["$7"], "y": ["£14"]})


@pytest.mark.parametrize(
    ("fitted", "later"), [("${}", "{} USD"), ("A${}", "${}"), ("₩{}", "\\{}"), ("{} €", "{}"), ("{}", "£{}")]
)
def test_another_sign_of_the_same_currency_or_none_is_scored(fitted, later):
    model = sw.fit({"price": [*map(fitted.format, (1, 2, 4))], "y": [2.5, 4.5, 8.5]})
    assert model.predict({"price": [later.format(7)]}) == pytest.approx([14.5])


def test_evaluate_names_a_new_level():
    model = sw.fit({"member": ["yes", "no", "no"] * 2, "y": [5, 1, 2, 6, 1, 3]})
    with pytest.raises(sw.InputError, match=r"\(member: 2; for example, member=Y is new\)"):
        model.evaluate({"member": ["Y", "N"], "y": [5, 1]})
    later = {"member": ["yes", None, "N"], "y": [5, 1, 2]}
    assert "member=N is new" in messages(model.evaluate(later))["rows_dropped"]
    assert "member=N is new" in messages(model.evaluate(later, missing="fill"))["values_filled"]


def test_a_table_without_the_models_weights_is_pointed_out():
    table = {"x": [1, 2, 3, 5, 8.0], "y": [2, 1, 4, 4, 9.0], "w": [1, 9, 2, 2, 3]}
    model = sw.fit(table, target="y", weights="w")
    renamed = {"x": table["x"], "y": table["y"], "size": table["w"]}
    assert "the weights w, which this table lacks" in messages(model.evaluate(renamed))["no_weights"]
    assert not messages(model.evaluate(renamed, weights="size")) and not messages(model.evaluate(table))
    with pytest.warns(UserWarning, match="each row counts once"):
        model.marginal_effects(renamed)


def test_names_in_single_quotes_are_the_names_that_the_model_has(tmp_path):
    path = tmp_path / "quoted.csv"
    path.write_text("'a','y'\n1,2\n2,3.5\n3,7\n4,8\n")
    assert sw.fit(path).evaluate(path)["findings"] == []


@pytest.mark.parametrize("city", ["Seoul", " seoul", "Busan\xa0", "Rome", "NA", "-", ""])
@pytest.mark.filterwarnings("ignore:Missing or new values")
def test_one_row_scores_as_it_does_among_many(shop, city):
    model = sw.fit(shop, target="amount", features=["age", "city"], na=["-"], missing="fill")
    alone, among = (model.predict({"age": [30.0] * count, "city": [city] * count}) for count in (1, 3000))
    assert alone == pytest.approx(among[:1], rel=1e-14)


def test_one_row_finds_its_level_among_a_thousand():
    table = {"shop": [f"s{k % 1000}" for k in range(5000)], "y": np.arange(5000.0)}
    assert sw.fit(table, categorical=["shop"]).predict({"shop": "s123"}) == pytest.approx([2123])
