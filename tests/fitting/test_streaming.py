"""A table read in parts gives the model that it gives when read whole."""

import errno
import io
import tempfile

import numpy as np
import polars as pl
import pytest

import slopewise as sw
from slopewise.engines.stores import StoreEngine
from slopewise.stats import metrics

SMALL = "200kB"


@pytest.fixture
def spills(tmp_path, monkeypatch):
    """The temporary folder, which must be left empty."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


@pytest.mark.parametrize("target", ["amount", "bought", "tier"])
@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_parts_on_disk_agree_with_memory(shop, shards, same_fit, spills, target, missing, form):
    options = {
        "target": target,
        "features": ["age", "city", "visits"],
        "weights": "count",
        "missing": missing,
    }
    folder = shards(shop.sort(target), form)
    streamed = sw.fit(folder, **options, memory=SMALL)
    same_fit(streamed, sw.fit(shop, **options))
    same_fit(sw.fit(folder / f"*.{form}", **options), streamed)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "bought", "drop": "tier", "class_weight": "balanced"},
        {"formula": "log(count) ~ city*age + C(visits) + offset(amount)", "robust": "hc3"},
        {"target": "bought", "drop": "tier", "alpha": 0.01, "l1_ratio": 0.5},
        {"target": "tier", "features": ["age", "visits"], "epochs": 20},
        {"target": "bought", "features": ["age", "city"], "firth": True},
    ],
    ids=str,
)
def test_one_file_cut_into_parts(shop, same_fit, tmp_path, options):
    notes = pl.format('line one,\n"line" {}', pl.int_range(pl.len()))
    shop.with_columns(note=notes).with_row_index("row").write_csv(path := tmp_path / "shop.csv")
    same_fit(sw.fit(path, **options, memory=SMALL), sw.fit(path, **options))


def test_later_parts_settle_the_types_of_earlier_ones(same_fit, tmp_path):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "code": [*rng.choice(["10", "20"], 8990), *["007"] * 10],
            "day": [*rng.choice(["01/02/2024", "03/04/2024", "05/04/2024"], 8999), "25/02/2024"],
            "late": [None] * 3000 + rng.choice(["a", "b"], 6000).tolist(),
            "y": rng.normal(size=9000),
        }
    )
    table.write_csv(path := tmp_path / "t.csv")
    streamed = sw.fit(path, memory=SMALL)
    same_fit(streamed, sw.fit(path))
    assert list(streamed.to_dict()["coef"]) == ["(Intercept)", "code=10", "code=20", "day", "late=b"]


@pytest.mark.parametrize("memory", [None, "200kB"])
def test_stored_medians_heed_weights_and_see_every_hour(tmp_path, memory):
    row = np.arange(24 * 2048)
    table = pl.DataFrame({"hour": row % 24, "size": row % 101, "y": np.sin(row)})
    table.with_columns(n=1 + 8 * (pl.col("size") > 50)).write_csv(path := tmp_path / "t.csv")
    model = sw.fit(path, weights="n", memory=memory)
    medians = [source.median for source in model._record.recipe.sources]
    assert medians == pytest.approx([11.5, 73], abs=2)


def test_a_class_that_only_dropped_rows_have_is_named_in_parts(shop, shards):
    table = shop.with_columns(visits=pl.when(pl.col("tier") != "b").then("visits"))
    model = sw.fit(shards(table), target="tier", features=["visits"], memory=SMALL)
    assert [finding.terms for finding in model.findings if finding.kind == "rare_class"] == [["b"]]


def test_held_out_rows(shop, shards):
    figures = sw.fit(
        shards(shop), target="bought", features=["visits"], test_size=0.25, memory=SMALL
    ).to_dict()
    assert figures["n_used"] + figures["test"]["n_used"] == len(shop)
    assert figures["test"]["n_used"] == pytest.approx(len(shop) / 4, rel=0.01)


@pytest.mark.parametrize(
    ("cell", "message"), [("oops", "[Ll]ine 7002"), ("inf", "line 7002"), ("1,2", "Line 7002")]
)
def test_a_fault_deep_in_a_file_is_reported_with_its_line(tmp_path, spills, cell, message):
    rows = [f"{cell if row == 7000 else row % 97},{row % 13}.5" for row in range(20_000)]
    (tmp_path / "t.csv").write_text("\n".join(["a,y", *rows]))
    with pytest.raises(sw.InputError, match=message):
        sw.fit(tmp_path / "t.csv", memory=SMALL)


def test_shards_with_different_columns_are_refused_and_empty_ones_passed_over(shop, shards, spills):
    folder = shards(shop)
    shop.clear().write_csv(folder / "empty.csv")
    (folder / "_SUCCESS").touch()
    assert sw.fit(folder, target="amount", memory=SMALL).to_dict()["n_rows"] == len(shop)
    shop.drop("amount").write_csv(folder / "z.csv")
    with pytest.raises(sw.InputError, match=r"part-0\.csv and z\.csv have different columns.*'amount'"):
        sw.fit(folder, target="amount", memory=SMALL)


def test_a_file_that_changes_between_passes(shop, shards, spills, monkeypatch):
    folder, original = shards(shop), StoreEngine.sum

    def meddle(engine, *arguments):
        shop.head().write_csv(folder / "part-1.csv")
        return original(engine, *arguments)

    monkeypatch.setattr(StoreEngine, "sum", meddle)
    with pytest.raises(sw.InputError, match=r"part-1\.csv changed"):
        sw.fit(folder, target="amount", memory=SMALL)


def test_a_full_disk(shop, shards, spills, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(sw.InputError, match=r"no space left on device.*TMPDIR"):
        sw.fit(shards(shop), target="amount", memory=SMALL)


def test_a_file_too_large_to_read_whole_that_cannot_be_cut(shop, tmp_path):
    shop.write_ndjson(tmp_path / "t.jsonl")
    with pytest.raises(sw.InputError, match="only plain CSV and Parquet can be read in parts"):
        sw.fit(tmp_path / "t.jsonl", target="amount", memory=SMALL)


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_predict_and_evaluate_in_parts(shop, shards, command, tmp_path, extension):
    model = sw.fit(shop, target="bought", features=["age", "city"])
    model.save(tmp_path / "m.json")
    folder = shards(shop)
    result = command("predict", "m.json", folder, "--memory", SMALL, "--out", f"out.{extension}")
    written = getattr(pl, f"read_{extension}")(tmp_path / f"out.{extension}")
    with pytest.warns(sw.FindingWarning) as caught:
        whole, in_parts = model.predict_proba(shop), model.predict_proba(folder, memory=SMALL)
    assert str(caught[0].message) == str(caught[1].message) == result.stderr.splitlines()[0]
    np.testing.assert_allclose(in_parts, whole)
    np.testing.assert_allclose(written["p_yes"].to_numpy(), whole[:, 1])
    assert written["tier"].equals(shop["tier"])
    ours, wanted = model.evaluate(folder, memory=SMALL), model.evaluate(shop)
    assert [ours.pop(key) for key in ("confusion", "findings")] == [
        wanted.pop(key) for key in ("confusion", "findings")
    ]
    assert ours == pytest.approx(wanted)


def test_the_auc_from_a_histogram_is_close_to_the_exact_one(shop, monkeypatch):
    exact = sw.fit(shop, target="bought", drop="tier").to_dict()["auc"]
    monkeypatch.setattr(metrics, "_MOST_RANKED_ROWS", 0)
    assert sw.fit(shop, target="bought", drop="tier").to_dict()["auc"] == pytest.approx(exact, abs=2e-6)


def test_large_and_tiny_parts_are_encoded_alike(same_fit, tmp_path):
    rng = np.random.default_rng(0)
    level, x = rng.integers(0, 26, 200_000), rng.normal(size=200_000)
    y = x + level / 10 + rng.logistic(size=200_000) > 0.5
    table = pl.DataFrame({"level": np.array(list("abcdefghijklmnopqrstuvwxyz"))[level], "x": x, "y": y})
    for at, part in enumerate(table.iter_slices(9_990)):
        part.write_parquet(tmp_path / f"{at:02}.parquet")
    same_fit(sw.fit(tmp_path, memory="4MB"), sw.fit(table))


@pytest.mark.parametrize(("last", "n_terms"), [("60-", 3), ("61-", 2), ("60", 2)])
def test_ranges_are_told_from_negative_numbers_by_all_parts(same_fit, tmp_path, last, n_terms):
    (folder := tmp_path / "parts").mkdir()
    texts = [f"{cell},{at}.5\n{cell},{at * at}\n" for at, cell in enumerate(["50-", "55-", last])]
    for at, text in enumerate(texts):
        (folder / f"{at}.csv").write_text("age,y\n" + text)
    (tmp_path / "whole.csv").write_text("age,y\n" + "".join(texts))
    same_fit(model := sw.fit(folder), sw.fit(tmp_path / "whole.csv"))
    assert len(model.coefficients()) == n_terms


@pytest.mark.parametrize("rows_each", [1, 40])
def test_a_class_that_is_rare_in_every_part_is_held_out_in_proportion(tmp_path, rows_each):
    rng, n_rows = np.random.default_rng(0), 30 * rows_each
    is_rare = np.arange(n_rows) % max(rows_each, 3) == 0
    table = pl.DataFrame({"x": rng.normal(size=n_rows), "y": np.where(is_rare, "fraud", "ok")})
    for number, part in enumerate(table.iter_slices(rows_each)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    held = sw.fit(tmp_path, test_size=0.2, memory="1kB").to_dict()["test"]
    assert np.sum(held["confusion"], axis=1).tolist() == [is_rare.sum() / 5, (~is_rare).sum() / 5]
