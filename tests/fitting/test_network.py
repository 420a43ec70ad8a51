"""Networks on their defaults."""

import json

import numpy as np
import pytest
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import slopewise as sw
from slopewise.fitting.preparing.splitting import assign_folds
from slopewise.fitting.selection import validation

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def test_four_units_solve_xor():
    solved = [sw.fit(*XOR, hidden=4, seed=seed).predict(XOR[0]).tolist() == XOR[1] for seed in range(100)]
    assert sum(solved) >= 99


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("name", "width"), [("digits", 32), ("moons", 8)])
def test_held_out_accuracy_is_no_worse_than_scikit_learns(name, width):
    x, y = (
        datasets.load_digits(return_X_y=True)
        if name == "digits"
        else datasets.make_moons(1000, noise=0.2, random_state=1)
    )
    x, lead = x / 16 if name == "digits" else x, 0.0
    for seed in range(10, 13):
        train, test, known, truth = train_test_split(x, y, random_state=seed, stratify=y)
        lead += sw.fit(train, known, hidden=width, seed=seed).evaluate(test, truth)["accuracy"]
        lead -= MLPClassifier([width], random_state=seed).fit(train, known).score(test, truth)
    assert lead >= 0


def test_units_never_matter():
    x = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1] ** 2
    far = x * [1e4, 1e-3] + [1.7e9, 0]
    plain, scaled = sw.fit(x, y, hidden=12, epochs=150), sw.fit(far, 1e5 * y + 1e7, hidden=12, epochs=150)
    assert plain.to_dict()["r2"] > 0.98
    np.testing.assert_allclose((scaled.predict(far) - 1e7) / 1e5, plain.predict(x), atol=1e-4)
    assert scaled.history[-1] == pytest.approx(scaled.to_dict()["rmse"] ** 2, rel=1e-6)


def test_a_saved_network_predicts_the_same(penguins, tmp_path):
    model, path = sw.fit(penguins, target="species", hidden=[6, 4], missing="fill"), tmp_path / "m.json"
    model.save(path)
    np.testing.assert_array_equal(sw.load(path).predict_proba(penguins), model.predict_proba(penguins))
    assert model.converged and model.evaluate(penguins)["accuracy"] > 0.99
    assert "Hidden layers of 6 and 4" in str(model)
    saved = json.loads(path.read_text())
    saved["record"]["descent"]["history"] = []
    path.write_text(json.dumps(saved))
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load(path)


def test_noise_has_no_signal_but_a_slow_run_is_only_slow():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    assert [f.kind for f in sw.fit(x, rng.integers(0, 2, 3000), hidden=2).findings] == ["no_signal"]
    for options in {"lr": 1e-8}, {"epochs": 1}:
        slow = sw.fit(*XOR, hidden=4, **options)
        assert [f.kind for f in slow.findings] == ["not_converged"] and not slow.converged


def noisy_line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    return x, x[:, 0] + 0.3 * rng.normal(size=300)


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_a_constant_column_gets_no_weight(alpha):
    x, y = noisy_line()
    x[:, 2] = 1e9 + 0.1
    model = sw.fit(x, y, hidden=4, alpha=alpha, epochs=40)
    assert model.to_dict()["rmse"] < 0.33
    np.testing.assert_array_equal(model.predict(x * [1, 1, 0]), model.predict(x))


def test_with_no_intercept_learning_the_mean_does_not_end_the_run():
    x, y = noisy_line()
    assert sw.fit(x, y + 100, hidden=4, intercept=False).to_dict()["rmse"] < 0.35


def test_a_step_that_silences_the_units_is_blamed():
    model = sw.fit(*noisy_line(), hidden=4, lr=10)
    assert not model.converged and "too large, so try --lr 0.03" in model.findings[0].message
    assert "smaller --alpha" in sw.fit(*noisy_line(), hidden=4, alpha=3).findings[0].message


def test_a_folds_network_learns_nothing_from_its_held_out_rows(monkeypatch):
    rng, layers, score = np.random.default_rng(0), [], validation._scores
    monkeypatch.setattr(validation, "_scores", lambda rows, own: layers.append(own[0]) or score(rows, own))
    x, y = rng.normal(size=(2, 100))
    for far in 0, 999:
        x[assign_folds(100, None, 2, 0, []).argmin()] = far
        sw.fit(x, y, hidden=3, epochs=20, folds=2)
    np.testing.assert_allclose(layers[0], layers[2], rtol=1e-6)
