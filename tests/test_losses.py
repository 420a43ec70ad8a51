import numpy as np
import pytest
from scipy import special

from slopewise.losses import Logistic, Softmax, Squared, class_probabilities

CASES = [
    (Squared(), np.array([0.5, -2.0])),
    (Logistic(), np.array([1.0, 0.25])),
    (Softmax(3), np.array([2, 0])),
]


@pytest.mark.parametrize(("loss", "y"), CASES)
def test_derivatives_agree_with_finite_differences(loss, y):
    scores = np.random.default_rng(0).normal(size=(loss.n_scores, 2))
    mean = loss.value_and_mean(scores, y)[1]
    curvature = loss.curvature(mean)
    for score, step in enumerate(1e-6 * np.eye(loss.n_scores)[:, :, None]):
        (up, mean_up), (down, mean_down) = (loss.value_and_mean(scores + way * step, y) for way in (1, -1))
        assert (up - down) / 2e-6 == pytest.approx((mean - loss.observed(y))[score], abs=1e-8)
        slopes = (mean_up - mean_down) / 2e-6
        assert slopes[score] == pytest.approx(1 if curvature is None else curvature[score], abs=1e-8)
        for first, second, pair in loss.couplings(mean):
            assert first != score or slopes[second] == pytest.approx(-pair, abs=1e-8)


def test_extreme_scores_neither_overflow_nor_lose_small_probabilities():
    value, mean = Logistic().value_and_mean(np.array([[1e300, -1e300, -100.0]]), np.array([0.0, 0.0, 1.0]))
    assert value.tolist() == [1e300, 0, 100]
    assert mean[0] == pytest.approx([1, 0, np.exp(-100)], rel=1e-14, abs=0)
    value, mean = Softmax(2).value_and_mean(np.array([[1e300], [-1e300]]), np.array([1]))
    assert (value.tolist(), mean.ravel().tolist()) == ([2e300], [1, 0])


def test_class_probabilities_of_many_rows_keep_their_smallest_digits():
    scores = 60 * np.random.default_rng(0).normal(size=(3, 20_000))
    scores[0, :3] = 0, np.inf, np.nan
    both = special.expit([-scores[0], scores[0]])
    np.testing.assert_allclose(class_probabilities(scores[:1]), both, rtol=1e-13)
    np.testing.assert_allclose(class_probabilities(scores[1:]), special.softmax(scores[1:], 0), rtol=1e-13)


def test_softmax_keeps_the_curvature_of_a_class_that_is_all_but_certain():
    derivatives = Softmax(3).second_derivatives(np.array([[1.0], [1e-20], [2e-20]]))
    assert derivatives[0, :, 0] == pytest.approx([3e-20, -1e-20, -2e-20], rel=1e-14, abs=0)
