"""Gradients against finite differences, and the losses on other namespaces."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.fitting.descent.training import pose_cost
from slopewise.fitting.problem import Problem
from slopewise.losses import loss_for
from slopewise.model.record import Penalty

MODELS = ["linear", "logistic", "softmax"]


def targets(model, rng, n):
    return {"linear": 5 * rng.normal(size=n), "logistic": np.arange(n) % 2.0, "softmax": np.arange(n) % 3}[
        model
    ]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("hidden", [(), (3,), (4, 1, 2)])
@given(seed=st.integers(0, 999), intercept=st.booleans(), alpha=st.sampled_from([0, 0.3]))
def test_gradients_match_finite_differences(model, hidden, seed, intercept, alpha):
    rng, n, loss = np.random.default_rng(seed), 20, loss_for(model, 3)
    x = Matrix(rng.normal(1, 2, (n, 2)), sparse.csr_array(np.eye(3)[np.arange(n) % 3, 1:]))
    weights, offset = rng.uniform(0.5, 2, n), rng.normal(size=(loss.n_scores, n))
    engine = MemoryEngine(Block(x, targets(model, rng, n), weights, weights, offset))
    problem = Problem(engine, loss, intercept, list, 1e-16, has_offset=True)
    cost = pose_cost(problem, hidden, Penalty(alpha) if alpha else None)
    point, direction = rng.normal(size=(2, cost.size))
    cost.layers(direction)[-1][:, 0] *= intercept
    slope = (cost.value(point + 1e-6 * direction) - cost.value(point - 1e-6 * direction)) / 2e-6
    assert cost.evaluate(point)[1] @ direction == pytest.approx(slope, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("n_columns", [3, 33_000], ids=["compiled", "too wide to compile"])
def test_the_fused_cost_is_the_plain_one(model, n_columns):
    rng = np.random.default_rng(0)
    x = Matrix(rng.normal(size=(20, n_columns)).astype(np.float32))
    problem = Problem(MemoryEngine(Block(x, targets(model, rng, 20))), loss_for(model, 2), True, list, 1e-16)
    cost = pose_cost(problem, (), Penalty(0.3))
    point = rng.normal(size=cost.size) / 100
    for found, wanted in zip(replace(cost, fused=True).evaluate(point), cost.evaluate(point), strict=True):
        assert found == pytest.approx(wanted, rel=1e-10, abs=1e-12)
