"""Conjugate gradients for many ridges at once, against a direct solve for each."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

import slopewise as sw
from slopewise.objectives import matrix_free
from slopewise.solvers.shifted import shifted_minima

ALPHAS = np.geomspace(100, 1e-4, 12).tolist()


def quadratic():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 60)) + rng.normal(size=(80, 1)), rng.normal(size=80)
    return X.T @ X / 80, y @ y / 160, -y @ X / 80


def test_each_minimum_is_within_the_tolerance():
    matrix, value, gradient = quadratic()
    minima = shifted_minima(matrix.__matmul__, value, gradient, ALPHAS, 1e-9, 1000)
    for alpha, x in zip(ALPHAS, minima, strict=True):
        ridged = matrix + alpha * np.eye(60)
        best = np.linalg.solve(ridged, -gradient)
        assert (x - best) @ ridged @ (x - best) / 2 <= 1e-9 * (value + gradient @ best / 2)


def test_only_the_stronger_ridges_are_reached_on_few_products():
    matrix, value, gradient = quadratic()
    times = Mock(wraps=matrix.__matmul__)
    assert 0 < len(list(shifted_minima(times, value, gradient, ALPHAS, 1e-9, 10))) < len(ALPHAS)
    assert times.call_count == 10


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"intercept": False}])
def test_a_sparse_path_takes_the_products_of_one_alpha(options, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((700, 900), density=0.02, rng=rng).tocsr()
    y, weights = 5 + X @ rng.normal(size=900) + rng.normal(size=700), rng.integers(1, 3, 700)
    counted, times = [], matrix_free._Products.times
    monkeypatch.setattr(matrix_free._Products, "times", lambda *given: counted.append(1) or times(*given))
    path = sw.path(X, y, np.geomspace(10, 1e-3, 30), l1_ratio=0, weights=weights, **options)
    assert path.converged and len(counted) < 500

    X, shares = X.toarray(), weights / weights.sum()
    spread = np.sqrt(shares @ (X - shares @ X) ** 2) if options.get("standardize", True) else np.ones(900)
    centred, target = (part - shares @ part * options.get("intercept", True) for part in (X, y))
    for at in 0, 15, 29:
        ridge = path.alphas[at] * spread**2
        best = np.linalg.solve(centred.T * shares @ centred + np.diag(ridge), shares * target @ centred)
        least = shares @ (target - centred @ best) ** 2 + ridge @ best**2
        found = shares @ (y - path.intercept[at] - X @ path.coef[at]) ** 2 + ridge @ path.coef[at] ** 2
        assert found == pytest.approx(least, rel=4e-7)
