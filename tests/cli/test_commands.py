import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import slopewise as sw
from slopewise.cli import app
from slopewise.options import DECLARED, Options


def test_fit_predict_evaluate_and_compare(command, penguins, tmp_path):
    fitted = command("fit", penguins, "--target", "SEX", "--drop", "year,island", "--out", "m.json", "--json")
    model = sw.fit(penguins, target="sex", drop=["year", "island"])
    assert json.loads(fitted.stdout) == model.to_dict()

    predicted = command("predict", "m.json", penguins, "--interval", "confidence")
    table = pl.read_csv(predicted.stdout.encode())
    assert table.columns[8:] == ["prediction", "p_female", "p_male", "p_male_low", "p_male_high", "note"]
    assert table["p_male"][:3].to_list() == pytest.approx(model.predict_proba(table[:3])[:, 1])
    assert (len(table), table["prediction"][3]) == (344, None)
    assert table["note"][3].startswith("bill_length_mm is missing")
    assert "2 of 344 rows could not be scored" in predicted.stderr

    scored = json.loads(command("evaluate", "m.json", penguins, "--json").stdout)
    assert (scored["n_used"], scored["auc"]) == (333, pytest.approx(model.to_dict()["auc"]))

    command("fit", penguins, "--target", "sex", "--out", "large.json")
    assert "likelihood ratio" in command("compare", "m.json", "large.json").stdout


def test_a_new_level_gets_a_note_and_one_row_means_what_it_did(command, tmp_path):
    rows = [f"{code},{amount}" for code, amount in zip(["01", "02", "x3"] * 4, range(20, 32), strict=True)]
    (tmp_path / "train.csv").write_text("\n".join(["code,y", *rows]))
    command("fit", "train.csv", "--out", "m.json")
    known, new = (
        command("predict", "m.json", "-", input=f"code\n{c}\n").stdout.splitlines()[1] for c in ("02", "9")
    )
    assert float(known.split(",")[1]) == pytest.approx(25.5)
    assert new == "9,,code=9 is new"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "empty.csv"], "empty"),
        (["fit", "absent.csv"], "Cannot read absent.csv"),
        (["fit", "data.csv", "--target", "yy"], "did you mean 'y'"),
        (["predict", "data.csv", "data.csv"], "not a slopewise model"),
        (["fit", "data.csv", "--epoch", "3"], "'--epochs'"),
        (["fit", "data.csv", "--lr", "fast"], "lr must be a step size above 0, such as 0.1, not 'fast'"),
        (["fit", "data.csv", "--sed", "1"], "See slopewise fit --help"),
        (["fit", ""], "name of the file is empty"),
        (["predict", "m.json", "data.csv", "--level", "0.9"], "give --interval"),
        (["fit", "data.csv", "\x1b[2J"], "(\\x1b[2J)"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_output_alone(command, tmp_path, arguments, message):
    for name, text in {"empty.csv": "", "data.csv": "a,y\n1,2\n2,5\n", "out.csv": "precious"}.items():
        (tmp_path / name).write_text(text)
    result = command(*arguments, "--out", "out.csv")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert (tmp_path / "out.csv").read_text() == "precious"


def test_help_lists_every_flag_under_its_heading():
    sections = CliRunner().invoke(app, ["fit", "--help"]).stdout.split("\n\n")
    for name, declared in DECLARED.items():
        (section,) = (text for text in sections if text.startswith(f"{declared.metadata['group']}:"))
        assert (f"\n  --{name.replace('_', '-')} " in section) == (name != "callback")


def test_an_interruption_ends_with_the_status_that_shells_expect(penguins):
    script = (
        "import slopewise.cli as c, signal; c.fit.fit_table = lambda *_: signal.raise_signal(2); c.main()"
    )
    result = subprocess.run([sys.executable, "-c", script, "fit", penguins], capture_output=True)
    assert (result.returncode, result.stderr.strip()) == (130, b"")


def test_a_whole_number_may_be_typed_as_a_program_prints_it():
    assert Options.checked({"epochs": "1e3", "folds": "3.0", "seed": str(2**60 + 1)}) == Options(
        epochs=1000, folds=3, seed=2**60 + 1
    )


def test_repeated_offsets_and_kept_columns_add_up(penguins, tmp_path):
    def run(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    with pytest.raises(sw.InputError, match="takes 1 offset"):
        run("fit", penguins, "--target", "body_mass_g", "--offset", "year", "--offset", "bill_depth_mm")
    sw.fit(penguins, formula="body_mass_g ~ sex").save(model := tmp_path / "m.json")
    assert run("export", model, "--to", "sql", "--keep", "id", "--keep", "year") == run(
        "export", model, "--to", "sql", "--keep", "id,year"
    )


@pytest.mark.skipif(sys.platform == "win32", reason="a process is ended there without a signal")
def test_being_told_to_stop_leaves_no_draft(penguins, tmp_path):
    script = (
        "import os, signal, slopewise.cli as c; "
        "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM); c.main()"
    )
    words = [sys.executable, "-c", script, "fit", penguins, "--target", "sex", "--out", tmp_path / "m.json"]
    assert subprocess.run(words, capture_output=True).returncode == 143
    assert not list(tmp_path.iterdir())


def test_a_model_spares_the_file_that_it_was_fitted_on(tmp_path):
    (path := tmp_path / "data.csv").write_text(text := "a,y\n1,2\n2,5\n3,6\n")
    model = sw.fit(path)
    for write in model.save, lambda out: model.export("csv", out=out):
        with pytest.raises(sw.InputError, match="also an input"):
            write(path)
    assert path.read_text() == text


def test_the_input_is_never_the_output(command, tmp_path):
    (tmp_path / "data.csv").write_text("a,y\n1,2\n2,5\n")
    assert "also an input" in command("fit", "data.csv", "--out", "./data.csv").stderr
    assert (tmp_path / "data.csv").read_text() == "a,y\n1,2\n2,5\n"


def test_names_stay_text_and_korean_lines_up():
    from rich.cells import cell_len

    names = ["공부 시간", "café", "<b>\x1b[31m"]
    model = sw.fit(
        dict(zip(names, [[1, 2, 4, 7, 5, 3], [3, 1, 4, 1, 5, 9], [2, 7, 1, 8, 2, 8]], strict=True)),
        [1.5, 2, 5, 6, 9, 1],
    )
    lines = str(model).split("Coefficients\n")[1].splitlines()[:5]
    assert len({cell_len(line) for line in lines}) == 1
    assert "\x1b" not in str(model)
    assert "&lt;b&gt;" in model._repr_html_()


def test_a_plain_fit_loads_no_heavy_library(penguins):
    heavy = {
        "sklearn",
        "numba",
        "matplotlib",
        "jinja2",
        "sqlglot",
        "onnx",
        "formulaic",
        "pandas",
        "dask",
        "torch",
    }
    arguments = [sys.executable, "-X", "importtime", "-m", "slopewise", "fit", penguins, "--target", "sex"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numpy" in loaded
    assert not heavy & loaded


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    from slopewise import progress
    from slopewise.cli import terminal

    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    with terminal.showing_progress():
        progress.report("pass 1")
    assert capsys.readouterr().err == ""
    reader, writer = os.openpty()
    with os.fdopen(writer, "w") as screen:
        monkeypatch.setattr(sys, "stderr", screen)
        with terminal.showing_progress():
            progress.report("pass 1")
        assert b"pass 1" in os.read(reader, 100)
    os.close(reader)


def test_a_repeated_list_flag_adds_to_the_list(command, penguins):
    flags = "--drop year --drop island,body_mass_g --na 39.1 --na 181 --reference species=Gentoo"
    fitted = command("fit", penguins, "--target", "sex", *flags.split(), "--out", "m.json", "--json")
    options = {"drop": "year,island,body_mass_g", "na": ["39.1", "181"], "reference": {"species": "Gentoo"}}
    assert json.loads(fitted.stdout) == sw.fit(penguins, target="sex", **options).to_dict()
    kept = command("predict", "m.json", penguins, "--keep", "year", "--keep", "island")
    assert kept.stdout.startswith("year,island,sex\n")


def test_an_error_too_large_for_a_float_is_shown(command, tmp_path):
    sw.fit({"x": [1, 2, 3, 4], "y": [1.5, 2, 4, 5]}).save(tmp_path / "m.json")
    (tmp_path / "far.csv").write_text("x,y\n1e200,1\n2,3\n4,5\n")
    assert ["RMSE", "inf"] in map(str.split, command("evaluate", "m.json", "far.csv").stdout.splitlines())


def test_a_tilde_is_the_home_folder_in_every_path(command, penguins, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    (home / "p.csv").write_bytes(Path(penguins).read_bytes())
    command("fit", "~/p.csv", "--target", "sex", "--out=~/m.json", "--report=~/r.html")
    command("predict", "~/m.json", "~/p.csv", "--out=~/scored.csv")
    sw.load("~/m.json").export("csv", out="~/terms.csv")
    assert {"m.json", "r.html", "scored.csv", "terms.csv"} <= {path.name for path in home.iterdir()}
    with pytest.raises(sw.InputError, match="also an input"):
        sw.load("~/m.json").report("~/p.csv", home / "p.csv")
