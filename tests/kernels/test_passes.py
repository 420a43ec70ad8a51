"""The compiled passes against plain algebra on the written-out matrix."""

import mmap
from ctypes import CDLL, c_int, c_size_t, c_void_p

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

from slopewise.design.matrix import Matrix
from slopewise.losses import Logistic, Softmax, Squared

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "some columns": lambda values: np.pad(values, ((0, 0), (2, 1)), constant_values=np.nan)[:, 2:-1],
    "some rows": lambda values: np.pad(values.T, ((0, 0), (2, 1)), constant_values=np.nan).copy().T[2:-1],
    "backwards": lambda values: values[::-1].copy()[::-1],
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
}


@st.composite
def matrices(draw):
    """Sizes on both sides of a square, a tile, and the width at which rows are read in place."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    n = draw(st.sampled_from([1, 7, 8, 73, 264, 265, 600]))
    n_dense, n_sparse = draw(st.sampled_from([0, 1, 3, 8, 9, 24, 37, 261])), draw(st.sampled_from([0, 5]))
    dense = rng.normal(size=(n, n_dense)).astype(draw(st.sampled_from("df")))
    entries = rng.normal(size=(n, n_sparse)) * rng.integers(0, 2, (n, n_sparse))
    laid_out = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](dense)
    if not n_sparse:
        return Matrix(laid_out, compiled=True), np.c_[np.ones(n), dense], rng
    stored, whole = sparse.csr_array(entries), np.ones((n, 1 + n_dense + n_sparse))
    if draw(st.booleans()):
        stored.indices, stored.indptr = stored.indices.astype(np.int64), stored.indptr.astype(np.int64)
    dense_at, sparse_at = np.split(1 + rng.permutation(n_dense + n_sparse), [n_dense])
    whole[:, dense_at], whole[:, sparse_at] = dense, entries
    return Matrix(laid_out, stored, dense_at, sparse_at, compiled=True), whole, rng


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-11, atol=1e-11)


@settings(max_examples=100)
@given(matrices(), st.sampled_from([0, 1, 2, 5]))
def test_sums_and_grams(drawn, n_weights):
    x, whole, rng = drawn
    weights = rng.random((n_weights, len(whole))) if n_weights else np.ones((1, len(whole)))
    close(x.sums_and_squares(weights if n_weights else None), [weights @ whole, weights @ whole**2])
    close(x.grams(weights) if n_weights else [x.gram(None)], [whole.T * row @ whole for row in weights])


@pytest.mark.parametrize(
    "loss", [Squared(), Logistic(), *map(Softmax, (3, 5, 10))], ids=lambda loss: loss.name
)
@settings(max_examples=50)
@given(
    matrices(),
    st.booleans(),
    st.sampled_from(["means", "gradient", "gradient means grams", "gradient grams"]),
)
def test_sweep(loss, drawn, is_weighted, wanted):
    (x, whole, rng), k = drawn, loss.n_scores
    y, coef = rng.integers(0, max(k, 2), len(whole)), rng.normal(size=(k, x.width)) / 5
    weights, offset = (rng.random(len(y)), rng.normal(size=(k, len(y)))) if is_weighted else (None, None)
    total, gradient, means, grams = x.sweep(loss, y, weights, offset, coef, wanted.split())

    z, w = coef @ whole.T + (offset if is_weighted else 0), weights if is_weighted else np.ones(len(y))
    if k > 1:
        observed, mean = np.eye(k)[:, y], special.softmax(z, axis=0)
        values = special.logsumexp(z, axis=0) - (observed * z).sum(axis=0)
        curvatures = [mean[first] * mean[second] for first in range(k) for second in range(first)]
    elif loss.classifies:
        observed, mean = y, special.expit(z)
        values, curvatures = np.logaddexp(0, z[0]) - y * z[0], mean * (1 - mean)
    else:
        observed, mean, values, curvatures = y, z, (z[0] - y) ** 2 / 2, [1]
    close(total, values @ w)
    if "means" in wanted:
        close(means, mean)
    if "gradient" in wanted:
        close(gradient, (mean - observed) * w @ whole)
    if "grams" in wanted:
        close(grams, [whole.T * (w * row) @ whole for row in curvatures])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_columns", [3, 29])
def test_a_bad_value_spoils_only_its_own_column(order, n_columns):
    dense = np.ones((301, n_columns), order=order)
    dense[300, 2], dense[0, 0] = np.nan, np.inf
    sums = Matrix(dense, compiled=True).sums_and_squares(None)[0][0]
    assert np.flatnonzero(~np.isfinite(sums)).tolist() == [1, 3]


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
@pytest.mark.parametrize("dtype", "df")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(13, 3), (13, 27)])
def test_nothing_is_read_past_the_end_of_a_table(shape, order, dtype):
    """The page after the table cannot be read, so a stray load would end the process."""
    memory, size = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8), mmap.PAGESIZE
    assert not CDLL(None).mprotect(c_void_p(memory.ctypes.data + size), c_size_t(size), c_int(0))
    dense = memory[:size].view(dtype)[-shape[0] * shape[1] :].reshape(shape, order=order)
    dense[:] = 1
    x = Matrix(dense, compiled=True)
    close(x.sums_and_squares(None), 13)
    close(x.gram(None), 13)
    close(x.sweep(Squared(), np.ones(13), None, None, np.zeros((1, x.width)))[1], -13)
