"""A lasso on sparse columns that nearly repeat each other."""

import numpy as np
from scipy import sparse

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
