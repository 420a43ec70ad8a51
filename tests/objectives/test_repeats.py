"""Merging equal rows must leave the objective as it was."""

import numpy as np
import pytest
from scipy import sparse

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.losses import Logistic, Softmax
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.repeats import without_repeats
from slopewise.stats.moments import measure

N_ROWS = 3000


def likelihood(X, y, loss, weights=None, offset=None):
    engine = MemoryEngine(Block(Matrix.of(X), y, weights, weights, offset))
    moments = measure(engine, loss)
    return Likelihood(engine, loss, moments.scaling(True), moments.total_weight)


@pytest.mark.parametrize("loss", [Logistic(), Softmax(3)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_merged_rows_give_the_same_value_gradient_and_hessian(loss, form):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (N_ROWS, 3)) * 1.0, rng.integers(0, max(loss.n_scores, 2), N_ROWS)
    weights, offset = rng.integers(0, 3, N_ROWS) / 2, rng.integers(0, 2, (loss.n_scores, N_ROWS)) * 1.0
    whole = likelihood(form(X), y, loss, weights, offset)
    merged, parameters = without_repeats(whole), rng.normal(size=(loss.n_scores, 4))
    assert merged.engine.n_rows < 400
    ours, theirs = (each.evaluate(parameters, "exact") for each in (merged, whole))
    assert ours.value == pytest.approx(theirs.value, rel=1e-13)
    np.testing.assert_allclose(ours.gradient, theirs.gradient, atol=1e-13)
    np.testing.assert_allclose(ours.curvature.matrix, theirs.curvature.matrix, atol=1e-13)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_that_differ_by_less_than_their_keys_show_stay_apart(form):
    X = (np.arange(N_ROWS) % 2.0)[:, None]
    X[0] = 1e-30
    whole = likelihood(form(X), np.arange(N_ROWS) // 2 % 2, Logistic())
    assert without_repeats(whole) is whole
