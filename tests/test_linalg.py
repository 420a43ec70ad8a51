import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from slopewise.engines.threads import in_order, single_threaded_blas
from slopewise.linalg import inverse_root

# One size for each way of taking the root, the last with a short final band.
SIZES = [1, 48, 130, 650]


def gram(size):
    rows = np.random.default_rng(size).normal(size=(2 * size, size))
    return rows.T @ rows


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_the_root_is_upper_triangular_and_inverts(size, dtype, error):
    root = inverse_root(gram(size).astype(dtype))
    assert root.dtype == dtype and not np.tril(root, -1).any()
    assert np.abs(root.T @ gram(size) @ root - np.eye(size)).max() < error


@pytest.mark.parametrize("size", SIZES)
def test_an_indefinite_matrix_has_no_root(size):
    matrix = gram(size)
    matrix[-1, -1] = -1e-3
    assert inverse_root(matrix) is None


def test_threads_change_no_bit():
    matrix = gram(650)
    with single_threaded_blas():
        assert np.array_equal(inverse_root(matrix), inverse_root(matrix, partial(in_order, threads=3)))


def test_a_blas_loaded_during_a_fit_is_held_and_released_too():
    program = """
from threadpoolctl import threadpool_info
import numpy
from slopewise.engines.threads import single_threaded_blas
counts = lambda: {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
before = counts()
with single_threaded_blas():
    import scipy.linalg
    with single_threaded_blas():
        assert counts() == {1}
assert counts() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
