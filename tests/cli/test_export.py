import os
import sqlite3
import subprocess
import sys

import polars as pl
import pytest

import slopewise as sw


@pytest.fixture
def model(penguins, tmp_path):
    fitted = sw.fit(penguins, formula="sex ~ body_mass_g")
    fitted.save(tmp_path / "model.json")
    return fitted


def test_sql_is_printed_and_runs(command, model):
    options = ["--table", "birds", "--keep", "id", "--threshold", "0.9"]
    done = command("export", "model.json", "--to", "sql", *options)
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE birds AS SELECT 7 AS id, 5000 AS body_mass_g")
    (row,) = connection.execute(done.stdout)
    connection.close()
    assert row[:2] == (7, model.classes[0]) and model.predict([[5000]])[0] == model.classes[1]
    assert row[2:] == pytest.approx(model.predict_proba([[5000]])[0], abs=1e-12)


def test_onnx_goes_to_a_file(command, model, tmp_path):
    pytest.importorskip("onnx")
    assert command("export", "model.json", "--to", "onnx", "--out", "model.onnx").stdout == ""
    assert (tmp_path / "model.onnx").read_bytes() == model.export("onnx")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize("out", [[], ["--out", "/dev/stdout"]])
def test_onnx_never_goes_to_a_terminal(model, tmp_path, out):
    pytest.importorskip("onnx")
    ours, theirs = os.openpty()
    words = [sys.executable, "-m", "slopewise", "export", "model.json", "--to", "onnx", *out]
    done = subprocess.run(words, cwd=tmp_path, stdout=theirs, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(ours)
    os.close(theirs)
    assert done.returncode == 2 and "--out model.onnx" in done.stderr


def test_the_model_file_is_not_overwritten(command, model, tmp_path):
    done = command("export", "model.json", "--to", "md", "--out", "./model.json")
    assert done.returncode == 2 and "is also an input" in done.stderr
    assert sw.load(tmp_path / "model.json").classes == model.classes


def test_a_plain_fit_loads_no_library_for_export(penguins):
    words = [sys.executable, "-X", "importtime", "-m", "slopewise", "fit", penguins, "--target", "sex"]
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports and "sqlglot" not in imports and "onnx" not in imports


def test_sql_names_the_columns_whose_spelling_it_cannot_read(command, model, tmp_path):
    assert "convert" not in command("export", "model.json", "--to", "sql").stderr
    rows = {
        "day": [f"{day}-Aug-2024" for day in (3, 14, 15, 20, 22, 30)],
        "size": ["1,5", "2,25", "0,5", "4,0", "3,5", "1,0"],
        "share": ["5%", "20%", "15%", "70%", "2%", "9%"],
        "plain": [1, 5, 2, 2, 8, 3],
        "y": [1.5, 2, 4, 3, 8, 7],
    }
    sw.fit(rows).save(tmp_path / "model.json")
    caution = command("export", "model.json", "--to", "sql").stderr
    assert "convert any in size and share." in caution
    assert "like '2024-01-31'; convert any others in day." in caution


@pytest.mark.parametrize("spelling", ["${}", "({})", "{} 000", "{}00%"])
def test_python_names_the_columns_that_sql_cannot_read_too(spelling, shards, tmp_path):
    cells = ["0"] * 4 + [spelling.format(number) for number in (1, 5, 2, 8, 3)]
    table = pl.DataFrame({"price": cells, "plain": list("152283746"), "y": [1.5, 2, 4, 3, 8, 7, 1, 1, 2]})
    for data, options in (table, {}), (shards(table), {"memory": "1KB"}):
        sw.fit(data, **options).save(tmp_path / "model.json")
        with pytest.warns(sw.FindingWarning, match=r"convert any in price\.$"):
            sw.load(tmp_path / "model.json").export("sql")
