"""Gradient descent through the public API, against textbook loops and the exact solvers."""

import json
import re

import numpy as np
import polars as pl
import pytest
from scipy import sparse, special

import slopewise as sw

LINE = [[1], [2], [3]], [3, 5, 7]
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def sample(model="logistic", n=200, columns=3):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, columns))
    z = x[:, 0] - 0.5 * x[:, 1] + rng.logistic(size=n)
    return x, {"linear": z, "logistic": 1 * (z > 0), "softmax": np.digitize(z, [-1, 1])}[model]


def said(model):
    return {finding.kind: finding.message for finding in model.findings}


def test_the_reference_runs(reference):
    cases = json.loads((reference / "descent.json").read_text())
    assert len(cases) == 11
    for case in cases:
        data = [reference / case["file"]] if "file" in case else [case["X"], case["y"]]
        model = sw.fit(
            *data, solver="gd", **{key: case.get(key) for key in ("model", "lr", "epochs", "init")}
        )
        ours = model.to_dict()
        assert len(model.history) == case["epochs"] + 1
        costs = {epoch: model.history[int(epoch)] for epoch in case["cost"]}
        assert costs == pytest.approx(case["cost"], abs=case["cost_tolerance"]), case["name"]
        if "coef" in case:
            wanted = [case["intercept"], *case["coef"]]
            assert list(ours["coef"].values()) == pytest.approx(wanted, abs=case["coef_tolerance"])
        if "accuracy" in case:
            assert ours["accuracy"] == pytest.approx(case["accuracy"], abs=1e-4)
        if "new_X" in case:
            new = (model.predict if case["model"] == "linear" else model.predict_proba)(case["new_X"])
            new = new[:, 1] if case["model"] == "logistic" else new
            np.testing.assert_allclose(new, case["new_prediction"], atol=2e-4)


@pytest.mark.parametrize(("solver", "momentum"), [("gd", 0), ("gd", 0.8), ("adam", 0.9)])
@pytest.mark.parametrize("size", [200, 48])
def test_steps_are_the_textbook_ones(solver, momentum, size):
    x, y = sample()
    ones, rng = np.insert(x, 0, 1, axis=1), np.random.default_rng([7, 1])
    (w, v, s), count = np.zeros((3, 4)), 0
    for _ in range(5):
        for rows in np.split(rng.permutation(200), range(size, 200, size)):
            g, count = (special.expit(ones[rows] @ w) - y[rows]) @ ones[rows] / len(rows), count + 1
            v, s = momentum * v + g, 0.999 * s + 0.001 * g**2
            adam = 0.1 * v / (1 - 0.9**count) / (np.sqrt(s / (1 - 0.999**count)) + 1e-8)
            w = w - 0.1 * (adam if solver == "adam" else v)
    model = sw.fit(x, y, solver=solver, lr=0.1, epochs=5, momentum=momentum, batch_size=size, seed=7)
    assert list(model.to_dict()["coef"].values()) == pytest.approx(w, rel=1e-10)
    assert model.history[-1] == pytest.approx(np.mean(np.logaddexp(0, ones @ w) - y * (ones @ w)))


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0.1}, {"alpha": 0.1, "standardize": False}, {"intercept": False}, {"weights": "w"}],
)
def test_descent_arrives_at_the_exact_answer(model, options):
    x, y = sample(model)
    table = pl.from_numpy(x.astype(np.float32)).with_columns(
        g=pl.Series(["a", "b"] * 100), y=y, w=1 + np.arange(200) % 3
    )
    options = options | {"model": model, "drop": None if "weights" in options else "w"}
    if model == "logistic":
        options |= {"class_weight": {1: 2}, "offset": "column_2"}
    exact, ours = sw.fit(table, **options), sw.fit(table, **options, momentum=0.8, epochs=600)
    predict = sw.Model.predict if model == "linear" else sw.Model.predict_proba
    np.testing.assert_allclose(predict(ours, table), predict(exact, table), atol=1e-6)
    assert ours.converged
    assert "not_converged" not in said(ours)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("units", [1e-3, 1, 1e6])
def test_the_default_step_never_goes_uphill(model, units):
    x, y = sample(model)
    history = sw.fit((x + 3) * units, y, epochs=50).history
    assert np.all(np.diff(history) <= 1e-15) and history[-1] < history[0]
    assert "diverged" not in said(sw.fit((x + 3) * units, y, epochs=3, batch_size=1))


def test_wide_sparse_columns_descend_as_dense_ones():
    x = sparse.random_array((300, 400), density=0.02, rng=0, format="csr")
    y = x @ np.random.default_rng(0).normal(size=400)
    ours, dense = (sw.fit(values, y, epochs=5, batch_size=64).history for values in (x, x.toarray()))
    np.testing.assert_allclose(ours, dense, rtol=1e-10)
    assert ours[-1] < ours[0]


@pytest.mark.parametrize("options", [{"init": "random"}, {"batch_size": 16}, {"hidden": 3}])
def test_the_seed_decides_the_model(options):
    first, same, other = (sw.fit(*sample(), epochs=5, seed=seed, **options).history for seed in (1, 1, 2))
    assert np.array_equal(first, same) and not np.array_equal(first, other)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize(("n", "columns"), [(200, 3), (60_000, 25)])
def test_the_gap_is_the_true_one(model, n, columns):
    x, y = sample(model, n, columns)
    short, exact = sw.fit(x, y, lr=0.01, epochs=5), sw.fit(x, y).to_dict()
    least = exact["rmse"] ** 2 if model == "linear" else exact["log_loss"]
    gap = float(re.search(r"about (\S+) above", said(short)["not_converged"])[1])
    assert gap == pytest.approx(short.history[-1] - least, rel=0.1)
    assert not short.converged


@pytest.mark.parametrize("model", ["linear", "softmax"])
def test_the_gap_counts_the_penalty_on_weights_that_change_no_prediction(model):
    x, y = sample(model)
    x[:, 2] = 3
    coef = sw.fit(x, y, alpha=0.1)._record.coef
    moved = coef + np.array([-3, model == "softmax", 0, 1])
    best, ours = (sw.fit(x, y, alpha=0.1, epochs=0, init=(c[:, 1:], c[:, 0])) for c in (coef, moved))
    gap = float(re.search(r"about (\S+) above", said(ours)["not_converged"])[1])
    assert gap == pytest.approx(ours.history[0] - best.history[0], rel=0.01)
    assert best.converged and not ours.converged


def test_adams_default_step_reaches_a_target_far_from_zero():
    x, y = sample("linear")
    np.testing.assert_allclose(sw.fit(x, y + 1e3, solver="adam").predict(x), sw.fit(x, y + 1e3).predict(x))


def test_with_no_intercept_the_default_step_in_batches_follows_the_units():
    x, y = sample("linear")
    plain, small = (sw.fit(x * units, y, batch_size=10, intercept=False).history for units in (1, 1e-3))
    np.testing.assert_allclose(small, plain)


def test_separation_is_found_among_many_columns():
    x = np.random.default_rng(0).normal(size=(100, 600))
    assert "separation" in said(sw.fit(x, np.arange(100) % 2, solver="gd"))


def test_a_large_constant_column_is_named():
    x, y = sample()
    x[:, 2] = 1e6
    assert re.search("badly scaled .x3 is about 1,000,000", said(sw.fit(x, y, solver="gd"))["not_converged"])


@pytest.mark.parametrize("options", [{"batch_size": 8, "lr": 0.2}, {"solver": "adam", "lr": 3}])
def test_the_advice_on_a_restless_run_works(options):
    x, y = sample("linear")
    least, first = sw.fit(x, y).to_dict()["rmse"] ** 2, sw.fit(x, y, epochs=40, **options)
    lr = float(re.search(r"try --lr (\S+) with five times", said(first)["not_converged"])[1])
    second = sw.fit(x, y, epochs=200, **options | {"lr": lr})
    assert second.history[-1] - least < 0.5 * (first.history[-1] - least)


def test_momentum_is_advised_only_where_it_helps():
    assert "momentum" not in said(sw.fit(*sample("linear"), epochs=4))["not_converged"]
    slow, fast = (sw.fit(*LINE, epochs=200, momentum=momentum) for momentum in (0, 0.9))
    assert "--momentum 0.9" in said(slow)["not_converged"] and fast.history[-1] < slow.history[-1]


def test_a_short_run_says_why():
    x, y = sample()
    slow = said(sw.fit(x, y, lr=1e-7, epochs=10))
    assert "too small" in slow["not_converged"] and "no_signal" not in slow
    assert re.search("badly scaled .*x2", said(sw.fit(x * [1, 1e4, 1], y, epochs=100))["not_converged"])
    assert "too large" in said(sw.fit(x, y, lr=12, epochs=200))["not_converged"]
    assert "x1 separates" in said(sw.fit(x, x[:, 0] > 0, epochs=100))["separation"]


def test_a_run_that_overshoots_is_not_told_to_go_on_or_go_faster():
    assert "zigzag; try --lr 0.09" in said(sw.fit(*LINE, lr=0.18, epochs=100))["not_converged"]
    assert "more --epochs" in said(sw.fit(*LINE, lr=0.15, epochs=100))["not_converged"]
    assert "lower --momentum" in said(sw.fit(*LINE, lr=0.01, momentum=0.99, epochs=100))["not_converged"]
    stopped = sw.fit(*LINE, lr=1e-7, callback=lambda now: now.epoch == 3)
    assert re.search("stopped early.* too small", said(stopped)["not_converged"])


def test_a_column_far_from_zero_is_named_and_centring_it_helps():
    x = np.random.default_rng(0).normal(17, 2, (100, 1))
    message = said(sw.fit(x, 5 - x[:, 0] ** 2, solver="gd"))["not_converged"]
    assert re.search("x1 is about 17.* varies by only 1.9.* centre", message)
    assert sw.fit(x - 17, 5 - x[:, 0] ** 2, solver="gd").converged


@pytest.mark.parametrize("lr", [0.2, 5, 1e300])
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}])
def test_divergence_stops_with_a_step_that_works(lr, options):
    model = sw.fit(*LINE, lr=2 * lr, **options)
    assert np.isfinite(model.history).all() and not model.converged
    assert model.history[-1] == pytest.approx(np.mean((model.predict(LINE[0]) - LINE[1]) ** 2))
    safe = float(re.search(r"--lr (\S+) would be safe", said(model)["diverged"])[1])
    assert sw.fit(*LINE, lr=safe, **options).history[-1] < 0.01


def test_one_layer_finds_no_signal_in_xor():
    model = sw.fit(*XOR, solver="gd", init="random")
    assert model.history[-1] == pytest.approx(np.log(2))
    assert "--hidden" in said(model)["no_signal"]


def test_a_callback_watches_and_stops():
    seen = []
    model = sw.fit(*LINE, lr=0.01, callback=lambda now: seen.append(now) or now.epoch == 3)
    assert [now.cost for now in seen] == model.history.tolist() and len(seen) == 4
    assert (seen[1].coef[0], seen[1].intercept) == pytest.approx((0.68 / 3, 0.1))


def test_ctrl_c_keeps_the_last_whole_epoch():
    def interrupt(now):
        if now.epoch == 4:
            raise KeyboardInterrupt

    model = sw.fit(*sample(), callback=interrupt)
    np.testing.assert_array_equal(model.history, sw.fit(*sample(), epochs=4).history)
    assert "interrupted" in said(model)


def test_the_command_logs(command, tmp_path):
    (tmp_path / "t.csv").write_text("hours,y\n1,0\n2,1\n3,0\n4,1\n")
    lines = command("fit", "t.csv", "--epochs", 100).stdout.splitlines()
    assert lines[0].split() == ["epoch", "cost", "accuracy", "(Intercept)", "hours"]
    assert [int(line.split()[0]) for line in lines[1:12]] == list(range(0, 101, 10))
    quiet = command("fit", "t.csv", "--hidden", "3,2", "--epochs", 7, "--log-every", 3, "--json")
    assert json.loads(quiet.stdout)["solver"] == "adam"
    assert [line.split()[0] for line in quiet.stderr.splitlines()] == ["epoch", "0", "3", "6", "7"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"lr": lr}, "lr must be") for lr in (0, -1, np.nan)),
        *(({"hidden": hidden}, "hidden must be") for hidden in ([0], "8,", 2.5, True)),
        *(
            ({"init": init}, "init must be")
            for init in ("ones", 3, ([1], 0), ([1, 2], [1, 2]), ([1, np.nan], 0))
        ),
        ({"init": ([1, 1], 1), "intercept": False}, "no intercept"),
        ({"init": ([1e300, 1e300], 1)}, "overflows"),
        ({"init": "zeros", "hidden": 2}, "start at random"),
        ({"hidden": [10**5, 10**5]}, "narrower"),
        ({"momentum": 1}, "momentum must be"),
        ({"callback": 3}, "callback must be"),
        ({"lr": 1, "alpha": 1, "l1_ratio": 0.5}, "L1"),
        ({"lr": 1, "alpha": "cv"}, "cv"),
        ({"lr": 1, "firth": True}, "firth"),
        ({"lr": 1, "robust": "hc1"}, "robust"),
    ],
)
def test_bad_options_get_a_sentence(options, words):
    with pytest.raises(sw.InputError, match=words):
        sw.fit(*XOR, **options)
