"""The minimum among the points that keep their signs, against plain solves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slopewise.solvers.within_signs import KeptRoot, minimum_within_signs

SIZE = 60


def hessian(rng):
    rows = rng.normal(size=(2 * SIZE, SIZE)) + rng.normal(size=(2 * SIZE, 1))
    return rows.T @ rows / len(rows)


@given(st.integers(0, 1000))
def test_a_kept_root_solves_as_a_fresh_one_would(seed):
    rng = np.random.default_rng(seed)
    block, ridge, factors = hessian(rng), rng.random(SIZE), rng.normal(size=(SIZE, 2))
    root, matrix = KeptRoot(block, ridge, factors, factors), block + np.diag(ridge) + factors @ factors.T
    is_free = rng.random(SIZE) < 0.7
    for _ in range(8):
        is_free[rng.integers(SIZE, size=3)] ^= True
        slope, x, expected = rng.normal(size=SIZE), np.zeros(SIZE), np.zeros(SIZE)
        root.free(is_free)
        root.head_for_minimum(slope, x, np.zeros(SIZE))
        expected[is_free] = -np.linalg.solve(matrix[np.ix_(is_free, is_free)], slope[is_free])
        assert x == pytest.approx(expected, abs=1e-10)


@given(st.integers(0, 1000), st.sampled_from([1, 2]))
def test_roots_that_only_resemble_the_hessian_lead_downhill_to_a_level_point(seed, n_blocks):
    rng = np.random.default_rng(seed)
    matrix, start, slope = hessian(rng), rng.normal(size=SIZE), rng.normal(size=SIZE) / 10
    size, x, is_reached = SIZE // n_blocks, start, False
    blocks = [matrix[at : at + size, at : at + size] for at in range(0, SIZE, size)]
    roots = [KeptRoot(block, np.full(size, 0.1)) for block in blocks]
    for _ in range(20):
        for root, is_free in zip(roots, (x != 0).reshape(n_blocks, size), strict=True):
            root.free(is_free)
        gradient = slope + matrix @ (x - start)
        x, is_reached = minimum_within_signs(matrix.dot, roots, gradient, x, np.sign(x), 1e-20, 0.0)
    gradient = slope + matrix @ (x - start)
    assert is_reached and np.all(x * start >= 0) and (x - start) @ (slope + gradient) < 0
    assert gradient[x != 0] == pytest.approx(0, abs=1e-8)
