"""A small likelihood on its written-out rows, against finite differences and the pass over blocks."""

import numpy as np
import pytest
from scipy import sparse

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.losses import Logistic, Softmax
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.written_out import written_out
from slopewise.stats.moments import measure


@pytest.mark.parametrize("loss", [Logistic(), Softmax(4)], ids=lambda loss: loss.name)
@pytest.mark.parametrize("is_plain", [True, False])
def test_value_gradient_and_hessian(loss, is_plain):
    rng, n = np.random.default_rng(0), 60
    # One column lies far from zero, and one is constant.
    dense = rng.normal(size=(n, 3)) * [1, 5, 0] + [0, 1e7, 2]
    x = Matrix(dense, sparse.random_array((n, 2), density=0.3, format="csr", rng=rng))
    y = rng.integers(0, 4, n) if loss.n_scores > 1 else rng.random(n)
    weights, offset = (None, None) if is_plain else (rng.random(n), rng.normal(size=(loss.n_scores, n)))
    engine = MemoryEngine(Block(x, y, weights, weights, offset))
    moments = measure(engine, loss)
    basis = moments.scaling(intercept=True)
    ridge = None if is_plain else rng.random(basis.size)
    by_blocks = Likelihood(engine, loss, basis, moments.total_weight, ridge)
    small = written_out(by_blocks)
    assert small is not None

    at, way = rng.normal(size=(2, loss.n_scores, basis.size))
    point, wanted = small.evaluate(at, "exact"), by_blocks.evaluate(at, "exact")
    assert point.value == pytest.approx(wanted.value, rel=1e-12)
    np.testing.assert_allclose(point.gradient, wanted.gradient, atol=1e-12)
    np.testing.assert_allclose(point.curvature.matrix, wanted.curvature.matrix, atol=1e-12)
    np.testing.assert_allclose(small.with_hessian(at)[1], wanted.curvature.matrix, atol=1e-12)
    change = (small.evaluate(at + 1e-5 * way).gradient - small.evaluate(at - 1e-5 * way).gradient) / 2e-5
    np.testing.assert_allclose(point.curvature.matrix @ way.ravel(), change.ravel(), atol=1e-8)
