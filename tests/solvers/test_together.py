"""Small paths whose alphas are solved at once, judged by the optimality conditions on the raw rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import slopewise as sw
from slopewise.solvers import together
from slopewise.solvers.proximal import Tracker


def table(seed, n_classes):
    """With correlated columns, a twin, a rare flag, weights and offsets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 5)) + rng.normal(size=(80, 1))
    X[:, 3], X[:, 4] = X[:, 0], np.arange(80) < 3
    y = (X[:, :3] @ rng.normal(size=(3, n_classes)) + rng.gumbel(size=(80, n_classes))).argmax(axis=1)
    y[-n_classes:] = range(n_classes)
    return X, y, rng.uniform(0.5, 2, 80), rng.normal(size=(80, n_classes if n_classes > 2 else 1))


def worst_violation(X, y, weights, offset, l1_ratio):
    model = "softmax" if y.max() > 1 else "logistic"
    options = {"model": model, "weights": weights, "offset": offset, "standardize": False}
    path = sw.path(X, y, 20, l1_ratio, **options)
    coef, alphas = path.coef.reshape(20, -1, X.shape[1]), path.alphas[:, None, None]
    scores = coef @ X.T + path.intercept.reshape(20, -1, 1) + offset.T
    residuals = special.expit(scores) - y
    if model == "softmax":
        residuals = special.softmax(scores, axis=1) - np.eye(y.max() + 1)[:, y]
    residuals *= weights / weights.sum()
    pull = residuals @ X + alphas * (1 - l1_ratio) * coef
    excess = np.abs(pull + alphas * l1_ratio * np.sign(coef)) - alphas * l1_ratio * (coef == 0)
    assert path.converged
    return max(excess.max(), np.abs(residuals.sum(axis=2)).max())


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), n_classes=st.integers(2, 4), l1_ratio=st.sampled_from([0, 0.5, 1]))
def test_every_alpha_is_at_its_optimum_without_the_tracker(seed, n_classes, l1_ratio):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Tracker, "solve")
        assert worst_violation(*table(seed, n_classes), l1_ratio) < 1e-8


@pytest.mark.parametrize("most_steps", [1, 3])
def test_alphas_that_do_not_settle_are_solved_one_by_one(most_steps, monkeypatch):
    monkeypatch.setattr(together, "_MOST_STEPS", most_steps)
    assert worst_violation(*table(0, 3), 1) < 1e-8
