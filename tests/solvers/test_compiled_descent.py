"""The compiled loops take the steps that NumPy does."""

import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import slopewise as sw
from slopewise.solvers import epochs


def table(model, n=203):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(n, 5)), rng.choice(list("abc"), n)
    z = x[:, 0] + (group == "a") + rng.normal(size=n)
    y = {"linear": 10 * z + 3, "logistic": z > 0, "softmax": np.digitize(z, [-0.5, 0.5])}[model]
    return pl.from_numpy(x).with_columns(g=pl.Series(group), y=y, w=rng.uniform(1, 3, n))


def test_exp_and_log_are_as_good_as_numpy():
    import numba

    from slopewise.kernels import vector_math

    both = numba.njit(lambda low, high: (vector_math.exp(low), vector_math.log(high)))
    low, high = -np.geomspace(1e-18, 699, 9999), 1 + np.geomspace(1e-16, 1e6, 9999)
    exps, logs = both(np.append(low, [0, -1e3, -1e300, -np.inf]), high)
    np.testing.assert_allclose(exps, np.append(np.exp(low), [1, 0, 0, 0]), rtol=5e-16)
    np.testing.assert_allclose(logs, np.log(high), rtol=1e-15)


@pytest.mark.parametrize(("model", "hidden"), [("logistic", None), ("linear", [4, 1, 3]), ("softmax", [5])])
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "gd", "batch_size": 999},
        {"solver": "gd", "batch_size": 32, "momentum": 0.5, "intercept": False},
        {"solver": "adam", "batch_size": 50, "alpha": 0.1, "weights": "w"},
    ],
)
def test_compiled_steps_match_numpy(monkeypatch, model, hidden, options):
    offset = np.random.default_rng(1).normal(size=(203, 3) if model == "softmax" else 203)
    options = options | {"hidden": hidden, "epochs": 15, "offset": offset, "model": model}
    plain = sw.fit(table(model), **options)
    monkeypatch.setattr(epochs, "_SHORT_RUN", 0)
    monkeypatch.delattr(epochs.Epochs, "_step")
    compiled = sw.fit(table(model), **options)
    np.testing.assert_allclose(compiled.history, plain.history, rtol=1e-9)
    np.testing.assert_allclose(compiled._record.coef, plain._record.coef, rtol=1e-7, atol=1e-10)
    watched = sw.fit(table(model), **options, callback=lambda now: None)
    np.testing.assert_array_equal(watched.history, compiled.history)


def test_the_fused_pass_matches_numpy(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70_001, 7)).astype(np.float32)
    options = {
        "epochs": 4,
        "lr": 0.5,
        "weights": rng.uniform(1, 2, len(x)),
        "offset": rng.normal(size=len(x)),
    }
    y = x[:, 0] + rng.normal(size=len(x)) > 0
    plain = sw.fit(x, y, **options).history
    monkeypatch.setattr(epochs, "_is_long", lambda engine, count: True)
    monkeypatch.delattr(epochs.Cost, "in_units")
    fused = [sw.fit(x, y, **options, threads=threads).history for threads in (1, 3)]
    np.testing.assert_allclose(fused[0], plain, rtol=1e-12)
    np.testing.assert_array_equal(*fused)


def test_a_short_run_loads_no_compiler(penguins):
    script = f"""
import sys, slopewise as sw
x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
sw.fit(x, y, epochs=10_000), sw.fit(x, y, hidden=4), sw.fit({str(penguins)!r}, target="sex", batch_size=32)
sys.exit("numba" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_in_the_compiled_loop_keeps_the_model(tmp_path):
    table("logistic").write_csv(tmp_path / "t.csv")
    words = ["fit", "t.csv", "--lr=0.1", "--epochs=1000000000", "--log-every=20000", "--out=m.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "slopewise", *words],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        # A shell starts background jobs deaf to this signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            assert any(line.split()[:1] == [b"20000"] for line in process.stdout)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()
    model = sw.load(tmp_path / "m.json")
    assert model.findings[0].kind == "interrupted"
    assert model.history[-1] == pytest.approx(model.to_dict()["log_loss"], rel=1e-12)
