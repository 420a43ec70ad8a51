"""The penalized quadratic on which coordinate descent runs."""

import numpy as np
import pytest

from slopewise.solvers import coordinate
from slopewise.solvers.local_model import ElasticNet, LocalModel


def taught(n_blocks, size):
    rng = np.random.default_rng(0)
    roots, truth = rng.normal(size=(n_blocks, size, 2 * size)), rng.normal(size=(12, 24))
    model = LocalModel(roots @ roots.transpose(0, 2, 1))
    for step in rng.normal(size=(3, 12)):
        model.learn(step, change := truth @ truth.T @ step)
        assert model.times(step) == pytest.approx(change)
    return model, rng.normal(size=12), 5 * rng.normal(size=12), ElasticNet(np.full(12, 4.0), np.full(12, 0.5))


@pytest.mark.parametrize("shape", [(1, 12), (3, 4), (12, 1)])
def test_the_minimum_meets_the_optimality_conditions(shape):
    model, centre, gradient, penalty = taught(*shape)
    x = centre
    for _ in range(10):
        x = model.minimize(centre, gradient, penalty, x, 1e-24, 0.0)
    slope = gradient + model.times(x - centre) + penalty.l2 * x
    assert 0 < np.count_nonzero(x) < 12 and np.all(np.abs(slope[x == 0]) <= 4)
    assert slope[x != 0] == pytest.approx(-4 * np.sign(x[x != 0]))


def test_compiled_and_interpreted_give_the_same_bits(monkeypatch):
    answers = []
    for allowance in 10**9, 0:
        model, centre, gradient, penalty = taught(3, 4)
        monkeypatch.setattr(coordinate, "_interpreter_allowance", allowance)
        answers.append(model.minimize(centre, gradient, penalty, centre, 1e-6, 0.0))
    assert np.array_equal(*answers)
