"""The library inside a larger program: on its threads, in its processes, and under Ctrl-C."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from threadpoolctl import ThreadpoolController

import slopewise as sw
from slopewise.engines.threads import single_threaded_blas

PENGUINS = str(Path(__file__).parents[1] / "examples" / "penguins.csv")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=200)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /dev/full or owners")


def printed(script):
    command = [sys.executable, "-c", f"import numpy as np, slopewise as sw\n{script}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def test_blas_is_limited_and_restored_from_any_thread():
    blas = ThreadpoolController().select(user_api="blas")

    def counts():
        return {library.num_threads for library in blas.lib_controllers}

    def inside():
        with single_threaded_blas():
            return counts()

    with blas.limit(limits=2), ThreadPoolExecutor(1) as pool:
        before = counts()
        assert (inside(), pool.submit(inside).result(), counts()) == ({1}, {1}, before)


def test_a_fit_goes_on_after_the_main_thread_ends():
    script = """
import threading
x = np.random.default_rng(0).normal(size=(100_000, 10))
def late():
    threading.main_thread().join()
    print(sw.fit(x, x[:, 0] * 2 + x[:, 1] ** 2, threads=2).predict(x).shape)
threading.Thread(target=late).start()
"""
    assert printed(script) == "(100000,)\n"


@on_linux
@pytest.mark.parametrize("reads_first", [False, True])
def test_a_forked_process_reads_or_says_why_not(reads_first):
    script = f"""
import multiprocessing, polars
x = np.arange(20.0)
jobs = [({PENGUINS!r}, None, "sex"), (x, list("abba" * 5), None)]
jobs += [({{"g": list("ab" * 10)}}, x, None), (x, x % 3.5, None)]
jobs.insert(1, (*jobs[0], "4KB"))
def fit(data, y, target, memory=None):
    try:
        return sw.fit(data, y, target=target, memory=memory).converged
    except sw.InputError as error:
        return "spawn" if "spawn" in str(error) else error
if {reads_first}:
    fit(*jobs[0])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.starmap(fit, jobs))
"""
    assert printed(script).split() == ["spawn" if reads_first else "True"] * 4 + ["True"]


@pytest.mark.parametrize("n_runs", [1, 3])
def test_ctrl_c_in_a_descent_ends_its_cross_validation(n_runs, monkeypatch):
    runs = []

    def listen(activity):
        runs.extend([activity] * (activity.startswith("fold") or not runs))
        if activity.startswith("epoch") and len(runs) == n_runs:
            raise KeyboardInterrupt

    monkeypatch.setattr(sw.progress, "report", listen)
    model = sw.fit(X, Y, epochs=50, folds=5)
    assert len(runs) == n_runs and "cv" not in model.to_dict()
    assert "interrupted" in [finding.kind for finding in model.findings]


def test_the_estimators_refuse_masked_values():
    masked = np.ma.masked_greater(X, 2)
    fitted = sw.LinearRegression().fit(np.ma.masked_greater(X, 99), Y)
    for call in (
        lambda: sw.LinearRegression().fit(masked, Y),
        lambda: sw.LinearRegression().fit(X, np.ma.masked_greater(Y, 2)),
        lambda: fitted.predict(masked),
    ):
        with pytest.raises(sw.InputError, match="NaN"):
            call()


def test_a_total_in_big_endian_float32_is_left_out():
    parts = X.astype(np.float32)
    swapped = np.column_stack([parts, parts.sum(axis=1)]).astype(">f4")
    for data in swapped, pd.DataFrame(swapped, columns=["x1", "x2", "x3"]):
        assert sw.fit(data, Y).to_dict()["coef"]["x3"] is None
    with pytest.warns(sw.FindingWarning, match="x3 is left out"):
        assert sw.LinearRegression().fit(swapped, Y).coef_[2] == 0


@on_linux
def test_a_full_disk_under_the_output_is_one_sentence():
    command = [sys.executable, "-m", "slopewise", "fit", PENGUINS, "--target", "sex"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "slopewise: [Errno 28] No space left on device.\n")


@on_linux
def test_a_replaced_model_keeps_its_owner(tmp_path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    (path := tmp_path / "m.json").touch(0o600)
    os.chown(path, 1234, 5678)
    sw.fit(X, Y).save(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (1234, 5678, 0o600)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: sw.fit(X, y, solver="gd", epochs=3).predict_proba(X),
        lambda X, y: sw.LogisticRegression(alpha=1e-9).fit(X, y).predict_proba(X),
        lambda X, y: sw.path(X, y, alphas=[1e-9], l1_ratio=0).coef,
    ],
)
def test_a_program_that_raises_on_underflow_gets_the_same_fit(fit):
    far_apart = 1000 * X, X[:, 0] > 0
    expected = fit(*far_apart)
    with np.errstate(all="raise"):
        np.testing.assert_array_equal(fit(*far_apart), expected)


@on_linux
def test_a_forked_process_never_waits_on_text():
    script = f"""
import multiprocessing, polars as pl
model = sw.fit({PENGUINS!r}, formula="body_mass_g ~ species + year")
dated = sw.fit({{"day": ["2024-01-01", "2024-01-05", "2024-02-01"]}}, [1.0, 2.5, 4.0])
coded = pl.DataFrame({{"species": pl.Series(["Adelie"], dtype=pl.Categorical), "year": 2008}})
jobs = [
    lambda: model.predict({{"species": "Adelie", "year": 2008}}),
    lambda: model.predict({{"species": "Adelie", "year": "2008"}}),
    lambda: model.predict(coded),
    lambda: dated.predict({{"day": "2024-03-01"}}),
    lambda: model.export("sql"),
    lambda: model.export("csv"),
]
def run(number):
    try:
        return len(jobs[number]())
    except sw.InputError as error:
        return "spawn" if "spawn" in str(error) else error
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(run, range(len(jobs))))
"""
    assert printed(script).split() == ["1"] + ["spawn"] * 5


def test_a_frame_that_is_changed_after_the_fit_changes_no_effect():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y > 0})
    model = sw.fit(frame)
    before = model.marginal_effects()
    frame["a"] = frame["a"] * 1000
    del frame["b"]
    assert model.marginal_effects().equals(before)


@pytest.mark.parametrize("changed", [0, 1])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": x[:, 0]}])
def test_arrays_that_are_changed_after_the_fit_are_asked_for(wrap, changed):
    arrays = X.copy("F"), Y.copy()
    model = sw.fit(wrap(arrays[0]), arrays[1])
    effects = model.marginal_effects()
    arrays[changed][:] *= 10
    with pytest.raises(sw.InputError, match="pass the data"), pytest.warns(match="changed in place"):
        model.plot("residuals")
    assert model.marginal_effects(wrap(X))["effect"].to_list() == pytest.approx(effects["effect"].to_list())


def test_a_sparse_matrix_that_scipy_has_put_in_order_is_unchanged():
    unsorted = sparse.csr_array(X)[:, [1, 0]]
    model = sw.fit(unsorted, Y)
    unsorted.sort_indices()
    dots = model.plot("predicted").axes[0].collections[0].get_offsets()
    assert np.sort(dots.data[:, 0]) == pytest.approx(np.sort(model.predict(unsorted)))


@on_linux
def test_the_command_does_without_closed_streams(tmp_path):
    words = [sys.executable, "-m", "slopewise", "fit", PENGUINS, "--target", "sex", "--out", "m.json"]
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *words], cwd=tmp_path, check=True)
    assert sw.load(tmp_path / "m.json").classes == ["female", "male"]
