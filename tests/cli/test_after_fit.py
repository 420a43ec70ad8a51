"""What follows a fit never loses it."""

import json

import numpy as np
import polars as pl
import pytest

import slopewise as sw
from slopewise.cli import app


def test_effects_skip_a_large_category(command, tmp_path):
    a, y = np.random.default_rng(0).normal(size=(2, 900))
    table = pl.DataFrame({"site": [f"s{row % 201}" for row in range(900)], "a": a, "y": y})
    table.write_csv(tmp_path / "t.csv")
    done = command("fit", "t.csv", "--effects", "--out", "m.json")
    assert done.returncode == 0
    assert "skip site (201 levels;" in done.stdout
    done = command("evaluate", "m.json", "t.csv", "--effects", "--json")
    assert json.loads(done.stdout)["marginal_effects"]["term"] == ["a"]
    assert "skip site" in done.stderr
    with pytest.warns(sw.FindingWarning, match="skip site"):
        assert sw.fit(table, drop="a").marginal_effects().is_empty()


@pytest.mark.parametrize(
    "step", ["cli.fit.save_record", "cli.fit.marginal_effects", "output.report.write_report"]
)
def test_a_failing_step_leaves_the_fit(step, penguins, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(f"slopewise.{step}", fail)
    monkeypatch.chdir(tmp_path)
    options = ["--target", "sex", "--effects", "--out", "m.json", "--report", "r.html"]
    with pytest.raises(MemoryError):
        app(["fit", str(penguins), *options])
    assert "Coefficients" in capsys.readouterr().out
    assert (tmp_path / "m.json").exists() == ("save" not in step)


def test_keep_writes_the_fitted_proportion_of_a_target_of_proportions(command, tmp_path):
    table = pl.DataFrame({"dose": [1, 2, 3, 4], "share": [0.1, 0.4, 0.5, 0.9], "n": [10] * 4})
    table.write_csv(tmp_path / "t.csv")
    model = sw.fit(table, target="share", weights="n")
    model.save(tmp_path / "m.json")
    written = pl.read_csv(command("predict", "m.json", "t.csv", "--keep", "dose").stdout.encode())
    assert written["share"].to_numpy() == pytest.approx(model.predict_proba(table)[:, 1])
