import numpy as np
import pytest
from scipy import stats

from slopewise.linalg import Covariance
from slopewise.stats import significance


@pytest.mark.parametrize("df", [1, 2, 3, 10, 51, 4000])
@pytest.mark.parametrize("tail", [1.0, 0.999, 0.5, 1e-3, 1e-40, 1e-290])
def test_chi_squared_tails_are_scipys(df, tail):
    statistic = stats.chi2.isf(tail, df)
    found = significance.Test("Wald", statistic, df).p
    assert found == pytest.approx(stats.chi2.sf(statistic, df), rel=1e-10, abs=0)


def test_chi_squared_tails_at_the_ends():
    found = [significance.Test("Wald", statistic, 2).p for statistic in (0.0, np.inf, np.nan)]
    np.testing.assert_array_equal(found, [1.0, 0.0, np.nan])


def test_normal_tails_and_critical_values_are_scipys():
    z = np.array([[0, -1e-9, 1.96], [-30, np.inf, np.nan]])
    np.testing.assert_allclose(significance.two_sided_p(z, None), 2 * stats.norm.sf(abs(z)), rtol=1e-12)
    for level in 1e-3, 0.5, 0.95, 1 - 1e-12:
        assert significance.critical_value(level, None) == pytest.approx(stats.norm.isf((1 - level) / 2))


@pytest.mark.parametrize("apart", [1.0, 1e-7])
def test_wald_statistics_keep_their_digits_when_coefficients_move_together(apart):
    root, whitened = np.array([[1.0, 0.0], [1.0, apart]]), np.array([3.0, 4.0])
    assert significance.wald_test(
        root @ whitened, Covariance(root, np.zeros(len(root))), None
    ).statistic == pytest.approx(25, rel=1e-7)


@pytest.mark.parametrize(("is_sandwich", "n_lacking"), [(False, 0), (False, 2), (True, 0), (True, 2)])
@pytest.mark.parametrize("n_levels", [5, 40])
def test_wald_statistics_of_absorbed_levels_are_those_of_the_whole_matrix(is_sandwich, n_lacking, n_levels):
    rng = np.random.default_rng(0)
    coef, shared = rng.normal(size=n_levels), rng.normal(size=(n_levels, 3))
    own = rng.uniform(1, 2, n_levels) * (np.arange(n_levels) >= n_lacking)
    partner = shared + is_sandwich * 0.1 * rng.normal(size=shared.shape)
    matrix = (shared @ partner.T + partner @ shared.T) / 2 + np.diag(own**2)
    test = significance.wald_test(coef, Covariance(shared, own, partner if is_sandwich else None), None)
    assert test.statistic == pytest.approx(coef @ np.linalg.solve(matrix, coef), rel=1e-10)
