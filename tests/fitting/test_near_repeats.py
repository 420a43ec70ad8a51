"""A lasso on sparse columns that nearly repeat each other."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import lars_path

import slopewise as sw


def test_sparse_lasso_meets_the_optimality_conditions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 700)) * (rng.random((600, 700)) < 0.03)
    X[:, 600:] = X[:, :100] * (1 + 1e-3 * rng.normal(size=(600, 100)))
    y, alpha = X[:, :100] @ rng.normal(size=100) + rng.normal(size=600), 0.01
    model = sw.fit(sparse.csr_array(X), y, alpha=alpha, l1_ratio=1)
    coef = model.coefficients()["coef"].to_numpy()
    pulls = (y - coef[0] - X @ coef[1:]) @ X / X.std(axis=0) / len(y) / alpha
    assert model.converged
    assert np.abs(pulls).max() < 1 + 1e-6
    np.testing.assert_allclose(pulls[coef[1:] != 0], np.sign(coef[1:][coef[1:] != 0]), atol=1e-6)


def test_a_very_weak_lasso_on_columns_of_low_rank_reaches_the_exact_path():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(80, 4)) @ rng.normal(size=(4, 300)) + 1e-4 * rng.normal(size=(80, 300))
    y, alpha = X[:, :6].sum(axis=1) + rng.normal(size=80), 1e-8
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    ours = sw.LinearRegression(alpha, l1_ratio=1).fit(X, y).coef_
    # Least-angle regression cannot reach so small an alpha in the target's own units.
    exact = lars_path(X, 1e6 * y, alpha_min=1e6 * alpha, method="lasso", max_iter=5000)[2][:, -1] / 1e6
    values = [np.mean((y - X @ coef) ** 2) / 2 + alpha * np.abs(coef).sum() for coef in (ours, exact)]
    assert values[0] == pytest.approx(values[1], rel=1e-7)
