"""LIBSVM files, against scikit-learn's writer."""

import gzip

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import slopewise as sw
from slopewise.table.files import libsvm


@pytest.fixture
def rows():
    X = sparse.random_array((200, 9), density=0.3, format="csr", rng=0)
    return X, np.where(X @ np.arange(-4, 5) > np.random.default_rng(0).logistic(size=200), 1, -1)


@pytest.mark.parametrize("zero_based", [False, True])
def test_a_file_gives_the_model_of_its_matrix(rows, tmp_path, zero_based, monkeypatch):
    monkeypatch.setattr(libsvm, "_CHUNK_BYTES", 500)
    dump_svmlight_file(
        *rows, str(file := tmp_path / "a"), zero_based=zero_based, comment="c", query_id=range(200)
    )
    (packed := tmp_path / "a.gz").write_bytes(gzip.compress(file.read_bytes()))
    wanted = sw.fit(*rows, alpha=0.01, l1_ratio=1)
    for path in file, packed:
        model = sw.fit(path, alpha=0.01, l1_ratio=1)
        assert model.coefficients()["term"][1] == ("x0" if zero_based else "x1")
        assert model.predict_proba(path) == pytest.approx(wanted.predict_proba(rows[0]))
        assert model.evaluate(path)["auc"] == pytest.approx(wanted.to_dict()["auc"])


def test_prediction_takes_any_largest_index(rows, tmp_path, command):
    (model := sw.fit(*rows)).save(tmp_path / "m.json")
    new = np.zeros((3, 9))
    new[1, [0, 2]], new[2, 1] = (0.5, -2), 1
    for extra in "", " 40:7":
        (tmp_path / "new").write_bytes(f"1\r\n-1 3:-2\t1:.5 # note\r\n\r\n+1  2:1e0{extra}".encode())
        result = command("predict", "m.json", "new")
        table = pl.read_csv(result.stdout.encode())
        assert table["label"].to_list() == [1, -1, 1]
        assert table["p_1"].to_numpy() == pytest.approx(model.predict_proba(new)[:, 1])
        assert ("ignored 1 value past" in result.stderr) == bool(extra)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 2:x", "Line 3 has .2:x. where"),
        ("1 2", "needs index:value"),
        ("1 -2:1", "needs index:value"),
        ("1 2:nan", "needs a finite value"),
        ("inf 2:1", "one finite number as its label"),
        ("1,2 2:1", "one number as its label"),
        ("1 2:1 5:1 2:3", "Line 3 has the index 2 twice"),
        ("1 99999999999:1", "an index up to 5,000,000"),
    ],
)
def test_a_bad_line_is_named(line, words):
    with pytest.raises(sw.InputError, match=words):
        libsvm.read_libsvm(f"1 1:1 2:1\n0 2:1\n{line}\n".encode())


def test_columns_that_cannot_be_matched_are_refused():
    with pytest.raises(sw.InputError, match="index 0"):
        libsvm.read_libsvm(b"1 0:1\n", ["x1"])
    with pytest.raises(sw.InputError, match="named ones"):
        libsvm.read_libsvm(b"1 1:1\n", ["age"])


@pytest.mark.parametrize(
    "text", ["1 2 3\n", "1\n2\n", "1,12:30,4\n", "1 12:30 4\n", "id time\n1 12:30\n", ""]
)
def test_other_files_are_not_taken_for_it(text):
    assert not libsvm.is_libsvm(text.encode())


@pytest.mark.parametrize(
    ("line", "words"), [("1,3 1:1 2:1", "'1,3' .* multi-label"), ("1 1:1 2:NaN", "'2:NaN' .* finite value")]
)
def test_a_bad_first_line_is_named_too(read, line, words):
    with pytest.raises(sw.InputError, match=f"Line 1 has {words}"):
        read(f"{line}\n0 2:1\n")


def test_a_label_of_nan_is_a_missing_target(tmp_path):
    (path := tmp_path / "a").write_text("nan 1:9\n1.5 1:1\n2.5 1:2\nNaN 1:5\n3.5 1:3\n")
    model = sw.fit(path)
    assert "2 of 5 rows had a missing value" in str(model)
    assert model.predict(path) == pytest.approx([9.5, 1.5, 2.5, 5.5, 3.5])
