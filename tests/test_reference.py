"""Known answers from R, NIST and closed forms."""

import json

import numpy as np
import polars as pl
import pytest

import slopewise as sw


def flat(figure):
    """A figure by term, or by class and term, as one dictionary."""
    return {
        (outer, inner): value
        for outer, part in figure.items()
        for inner, value in (part.items() if isinstance(part, dict) else [(None, part)])
    }


@pytest.mark.parametrize("method", ["mle", "firth"])
def test_every_figure_matches_r(reference, method):
    cases = [
        c for c in json.loads((reference / "expected.json").read_text())["cases"] if c["method"] == method
    ]
    assert cases
    for case in cases:
        path, expected = reference / case["file"], dict(case["expected"])
        options = {key: case[key] for key in ("target", "features", "categorical", "weights")}
        model = sw.fit(path, **options)
        ours = model.to_dict()
        for key in "model", "method", "n_rows", "n_used":
            assert ours[key] == case[key], case["name"]
        for robust in "hc1", "hc3":
            ours[f"se_{robust}"] = sw.fit(path, **options, robust=robust).to_dict()["se"]
        rows = pl.read_csv(path, null_values="NA", infer_schema_length=None)[expected.pop("pred_rows")]
        predicted = model.predict(rows) if case["model"] == "linear" else model.predict_proba(rows)
        predicted = predicted[:, 1] if case["model"] == "logistic" else predicted
        np.testing.assert_allclose(predicted, expected.pop("pred"), rtol=1e-6)
        for key, value in expected.items():
            got, wanted = (flat(ours[key]), flat(value)) if isinstance(value, dict) else (ours[key], value)
            assert got == pytest.approx(wanted, rel=1e-4 if key == "p" else 1e-6, abs=0), (case["name"], key)


def test_traps_on_defaults(reference):
    for name, case in json.loads((reference / "traps" / "expected.json").read_text()).items():
        model = sw.fit(reference / "traps" / f"{name}.csv", **case["options"])
        ours, found = model.to_dict(), {finding.kind: finding for finding in model.findings}
        for key in {"coef", "se"} & case.keys():
            assert {term: ours[key][term] for term in case[key]} == pytest.approx(case[key], 1e-6, 1e-9), name
        if "finding" in case:
            assert set(case.get("terms", [])) <= set(found[case["finding"]].terms), name
        else:
            assert not {"separation", "collinear"} & found.keys(), name
        assert model.converged, name


def test_nist_digits(reference):
    for name, case in json.loads((reference / "nist" / "certified.json").read_text()).items():
        table = pl.read_csv(reference / "nist" / f"{name}.csv", infer_schema_length=None).cast(pl.Float64)
        x = table.drop("y").to_numpy()
        if x.shape[1] == 1:
            x = x ** np.arange(1, case["degree"] + 1)
        ours = sw.fit(x, table["y"], model="linear", intercept=case["intercept"]).to_dict()
        tolerance = 1e-7 if name == "Filip" else 1e-12
        assert list(ours["coef"].values()) == pytest.approx(case["coef"], rel=tolerance, abs=0), name
        assert ours["r2"] == pytest.approx(case["r2"], rel=1e-7), name
        if case["residual_sd"]:
            assert list(ours["se"].values()) == pytest.approx(case["se"], rel=1e-6, abs=0), name


def test_profile_inference_under_separation(reference):
    ours = sw.fit(reference / "cases" / "endometrial.csv", target="HG").to_dict()
    assert [ours[key]["NV"] for key in ("p_lr", "p")] == pytest.approx([0.009, 0.059], abs=5e-4)
    assert [ours[key]["NV"] for key in ("low", "high")] == pytest.approx([0.61, 7.85], abs=5e-3)


def test_a_leak_is_said_first(reference):
    first = sw.fit(reference / "cases" / "birthwt.csv", target="low").findings[0]
    assert first.message.startswith("bwt alone predicts the target perfectly, which may be a leak")


def test_diabetes_needs_no_flags(reference, command):
    ours = json.loads(command("fit", reference / "data-03-diabetes.csv", "--json").stdout)
    assert (ours["model"], ours["n_used"], ours["findings"]) == ("logistic", 759, [])


def test_titanic_from_file_to_submission(reference, command, tmp_path):
    path = reference / "cases" / "titanic.csv"
    ours = json.loads(command("fit", path, "--target", "Survived", "--out", "m.json", "--json").stdout)
    named = {term for finding in ours["findings"] for term in finding["terms"]}
    assert {"PassengerId", "Name", "Ticket", "Cabin", "Age"} <= named
    assert ours["method"] == "mle"
    assert ours["accuracy"] > 0.78
    pl.read_csv(path).drop("Survived").write_csv(tmp_path / "new.csv")
    text = command("predict", "m.json", "new.csv", "--missing", "fill", "--keep", "PassengerId").stdout
    submission = pl.read_csv(text.encode())
    assert submission.columns == ["PassengerId", "Survived"]
    assert submission["PassengerId"].to_list() == list(range(1, 892))
    assert set(submission["Survived"]) == {0, 1}
