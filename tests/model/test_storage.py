import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import slopewise as sw

FITS = [
    {"formula": "log(body_mass_g) ~ species*sex + sqrt(bill_depth_mm) + offset(year/1000)", "robust": "hc3"},
    {"target": "sex", "test_size": 0.2},
    {"target": "species", "features": ["bill_length_mm", "sex"]},
    {"target": "species"},
    {"target": "species", "positive": "Gentoo", "features": ["island"]},
]


@pytest.mark.parametrize("options", FITS)
def test_a_loaded_model_is_the_same_to_the_last_bit(options, penguins, tmp_path):
    model = sw.fit(penguins, **options)
    model.save(tmp_path / "m.json")
    for copy in sw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model)):
        score = sw.Model.predict if model.classes is None else sw.Model.predict_proba
        np.testing.assert_array_equal(
            score(copy, penguins, missing="fill"), score(model, penguins, missing="fill")
        )
        assert (copy.to_dict(), str(copy)) == (model.to_dict(), str(model))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.update(version=2), "format version 2.*upgrade"),
        (lambda file: file.update(format="other"), "not a slopewise model"),
        (lambda file: file["record"].pop("recipe"), "damaged"),
        (lambda file: file["record"].update(model="probit"), "damaged"),
        (lambda file: file["record"].update(model="softmax"), "damaged"),
        (lambda file: file["record"]["coef"][0].pop(), "damaged"),
        (lambda file: file["record"]["coef"][0].__setitem__(0, None), "damaged"),
        (lambda file: file["record"].update(coef={"a": 1}), "damaged"),
        (lambda file: file["record"]["recipe"]["sources"].pop(), "damaged"),
        (lambda file: file["record"]["recipe"]["offsets"][0].update(operation="eval"), "damaged"),
        (
            lambda file: file["record"]["recipe"]["effects"][0]["factors"][0].update(levels=["a"] * 3),
            "its lev",
        ),
        (lambda file: file["record"].update(intercept=False), "its coefficients"),
        (lambda file: file["record"].update(left_out=[1]), "its coefficients"),
        (
            lambda file: file["record"].update(aliases=[{"places": [99], "weights": [1]}]),
            "its terms",
        ),
        (
            lambda file: file["record"].update(aliases=[{"places": [1], "weights": []}]),
            "its terms",
        ),
        (lambda file: file["record"]["recipe"]["sources"][0]["type"].update(first_year=0), "its columns"),
        (lambda file: file["record"]["figures"].pop("bic"), "its figures"),
        (lambda file: file["record"]["inference"]["null_test"].update(df=1e308), "its tests"),
        (lambda file: file["record"]["coef"][0].__setitem__(1, float("nan")), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(damage, message, penguins, tmp_path):
    path = tmp_path / "m.json"
    sw.fit(penguins, **FITS[0]).save(path)
    file = json.loads(path.read_text())
    damage(file)
    path.write_text(json.dumps(file))
    with pytest.raises(sw.InputError, match=message):
        sw.load(path)


def test_a_file_may_be_reformatted_and_edited(penguins, tmp_path):
    model, path = sw.fit(penguins, **FITS[1]), tmp_path / "m.json"
    model.save(path)
    # As JavaScript would, which has only floats.
    file = json.loads(
        path.read_text(),
        parse_int=lambda text: int(float(text)),
        parse_float=lambda text: int(float(text)) if float(text).is_integer() else float(text),
    )
    path.write_text(json.dumps(file, indent=2, sort_keys=True))
    assert sw.load(path).to_dict() == model.to_dict()
    file["record"]["coef"][0][0] = 0.5
    path.write_text(json.dumps(file))
    assert sw.load(path).to_dict()["coef"]["(Intercept)"] == 0.5


@pytest.mark.parametrize(
    "content", [b"", b'{"format": "slopewise-model", "ver', b"a,b\n1,2", pickle.dumps(1)]
)
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(sw.InputError, match="damaged or is not a slopewise model"):
        sw.load(tmp_path / "m.json")


def without_new_fields(new, old):
    if isinstance(old, dict):
        return {field: without_new_fields(new[field], old[field]) for field in old}
    if isinstance(old, list):
        return [without_new_fields(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.mark.parametrize("name", ["linear", "firth", "softmax", "lasso", "network"])
def test_files_of_version_1_open_whole(name, penguins, tmp_path):
    folder = Path(__file__).parent / "version_1"
    model = sw.load(folder / f"{name}.json")
    score = model.predict if model.classes is None else model.predict_proba
    wanted = json.loads((folder / "predictions.json").read_text())[name]
    np.testing.assert_allclose(score(penguins, missing="fill")[[0, 3, 200, 300]], wanted, rtol=1e-10)
    model.save(tmp_path / "again.json")
    old, new = (
        json.loads(path.read_text())["record"] for path in (folder / f"{name}.json", tmp_path / "again.json")
    )
    assert without_new_fields(new, old) == old


@pytest.mark.skipif(os.name != "posix", reason="needs names for open files")
def test_saving_to_a_redirected_stream_keeps_what_it_holds(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("ab") as file:
        sw.fit([1, 2, 3, 4], [1.5, 2, 4, 5]).save(f"/dev/fd/{file.fileno()}")
    assert log.read_text().startswith('earlier\n{"format"')
