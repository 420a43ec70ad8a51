import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from slopewise.design.encoding import _sparse_of
from slopewise.design.matrix import Matrix


@given(st.integers(1, 40), st.integers(0, 4), st.integers(1, 4), st.integers(0, 99))
def test_products_equal_those_of_the_written_out_matrix(n, n_dense, n_sparse, seed):
    rng = np.random.default_rng(seed)
    whole = np.c_[np.ones(n), rng.normal(size=(n, n_dense + n_sparse)) * rng.integers(0, 2, (n, 1))]
    dense_at, sparse_at = np.split(1 + rng.permutation(n_dense + n_sparse), [n_dense])
    x = Matrix(whole[:, dense_at], sparse.csr_array(whole[:, sparse_at]), dense_at, sparse_at)
    coef, weights = rng.normal(size=(2, x.width)), rng.random(n) * rng.integers(0, 2, n)
    np.testing.assert_allclose(x.times(coef), coef @ whole.T, atol=1e-12)
    np.testing.assert_allclose(x.transpose_times(weights[None]), [weights @ whole], atol=1e-12)
    np.testing.assert_allclose(x.gram(weights), whole.T * weights @ whole, atol=1e-12)
    np.testing.assert_allclose(x.sums_and_squares(weights[None])[1][0], weights @ whole**2, atol=1e-12)
    for n_scores in 2, 200:
        many = rng.normal(size=(n_scores, x.width))
        np.testing.assert_allclose(x.squared_scores(many), np.square(many @ whole.T).sum(axis=0), rtol=1e-10)
    np.testing.assert_array_equal(x.with_columns(weights[:, None]).to_array(), np.c_[whole, weights])
    np.testing.assert_array_equal(x.take(slice(n // 2, n)).to_array(), whole[n // 2 :])


@given(st.integers(1, 40), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 99))
def test_categories_kept_as_codes_give_the_written_out_grams(n, widths, seed):
    rng = np.random.default_rng(seed)
    codes = [rng.integers(-1, width, n) for width in widths]
    dense = rng.normal(size=(n, 2))
    whole = np.c_[np.ones(n), dense, *(c[:, None] == range(w) for c, w in zip(codes, widths, strict=True))]
    coded = _sparse_of([(None, c, w) for c, w in zip(codes, widths, strict=True)], n)
    x, weights, rows = Matrix(dense, coded, widths=tuple(widths)), rng.random((3, n)), rng.integers(0, n, 7)
    wanted = np.einsum("ni,kn,nj->kij", whole, weights, whole)
    np.testing.assert_allclose(x.grams(weights), wanted, atol=1e-12)
    np.testing.assert_allclose(Matrix(whole[:, 1:]).grams(weights), wanted, atol=1e-12)
    np.testing.assert_allclose(x.take(rows).gram(None), whole[rows].T @ whole[rows], atol=1e-12)
