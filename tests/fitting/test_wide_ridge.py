"""Ridge fits that pass through almost every row, against the answer from a singular value decomposition."""

import numpy as np
import pytest
from scipy import special

import slopewise as sw


def draw(n_rows, n_columns, decades=0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X * 10 ** rng.uniform(-decades, decades, n_columns), X[:, :5].sum(axis=1)


def slopes_of(model):
    return model.coefficients()["coef"].to_numpy()[1:]


@pytest.mark.parametrize(
    ("shape", "decades", "alpha", "level"),
    [((60, 1200), 5, 1e-4, 0), ((60, 1200), 0, 1e-5, 1e6), ((150, 400), 0, 1e-7, 1e6)],
)
def test_weak_linear_ridge(shape, decades, alpha, level):
    X, y = draw(*shape, decades)
    model = sw.fit(X, y + level, alpha=alpha, standardize=False)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = ((y - y.mean()) @ left * values / (values**2 + len(y) * alpha))[:-1] @ right[:-1]
    assert model.converged
    assert np.linalg.norm(slopes_of(model) - expected) < 1e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize(("shape", "decades", "alpha"), [((60, 400), 0, 5e-8), ((20, 1200), 3, 1e-3)])
def test_weak_logistic_ridge(shape, decades, alpha):
    X, z = draw(*shape, decades)
    model = sw.fit(X, z > 0, alpha=alpha, standardize=False)
    coef = model.coefficients()["coef"].to_numpy()
    pulls = np.sign(z) * special.expit(-np.sign(z) * (coef[0] + X @ coef[1:]))
    assert model.converged
    assert np.linalg.norm(pulls @ X / len(z) / alpha - coef[1:]) < 1e-3 * np.linalg.norm(coef[1:])


def test_components_lost_to_rounding_are_owned_up_to():
    X, y = draw(20, 300)
    X[:, 0] *= 1e20
    model = sw.fit(X, y, alpha=1e-3, standardize=False)
    assert not model.converged or np.abs(model.predict(X) - y).max() < 0.01
