"""What new rows must hold, and what is said about those that fall short."""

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
    with pytest.raises(sw.InputError, match=r"\(city: 5\); --missing fill"):
        model.evaluate(shop.head(5).with_columns(city=pl.lit("Ulsan")))


def test_a_report_on_given_rows_says_what_was_filled(shop, tmp_path):
    sw.fit(shop, target="amount", features=["age"]).report(tmp_path / "r.html", shop, missing="fill")
    assert f"filled in (age: {shop['age'].null_count()})" in (tmp_path / "r.html").read_text("utf-8")
