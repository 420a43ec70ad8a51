"""Which fits pay for loading the compiled passes."""

import tracemalloc

import numpy as np
import pytest

import slopewise as sw
from slopewise.design.matrix import Matrix
from slopewise.fitting.preparing.compiling import compiled_if_worthwhile
from slopewise.objectives import likelihood
from slopewise.objectives.grams import thinned_grams
from slopewise.options import Options


@pytest.mark.parametrize(
    ("n_rows", "given", "n_scores", "from_file", "wanted"),
    [
        (100_000, {}, 1, False, False),
        (400_000, {}, 1, False, True),
        (100_000, {}, 4, False, True),
        (100_000, {"folds": 5}, 1, True, True),
        (2_000_000, {}, 1, True, False),
        (2_000_000, {"alpha": 1.0}, 1, True, True),
        (2_000_000, {"solver": "gd"}, 1, False, False),
    ],
)
def test_the_job_decides(n_rows, given, n_scores, from_file, wanted):
    x = Matrix(np.broadcast_to(0.0, (n_rows, 10)))
    assert compiled_if_worthwhile(x, Options.checked(given), n_scores, from_file=from_file).compiled == wanted


def test_a_short_wide_table_is_not_copied_into_tall_tiles():
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(12, 100_000)))
    estimator, y = sw.LinearRegression(alpha=0.1, l1_ratio=1), np.arange(12.0) % 3
    estimator.fit(X, y)
    tracemalloc.start()
    try:
        estimator.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 2 * X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_short_rows_steer_a_logistic_fit_without_being_drawn(alpha, compile_passes, same_fit, monkeypatch):
    rng, draws = np.random.default_rng(0), []
    X = rng.normal(size=(100_000, 12))
    y = X.sum(axis=1) / 2 + rng.logistic(size=len(X)) > 0
    monkeypatch.setattr(likelihood, "thinned_grams", lambda *given: draws.append(1) or thinned_grams(*given))
    plain, n_plain = sw.fit(X, y, alpha=alpha), len(draws)
    compile_passes()
    same_fit(sw.fit(X, y, alpha=alpha), plain)
    assert len(draws) == n_plain > 0
