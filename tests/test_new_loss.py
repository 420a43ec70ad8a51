"""A new model takes one class: Poisson regression is added to a copy of `losses.py`, and nothing else."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import slopewise as sw

POISSON = """

class Poisson(Loss):
    name = "poisson"
    lowest = 0.0
    cost_name, cost_factor = "mean deviance", 2.0

    @staticmethod
    def terms(xp, scores, y):
        mean = xp.exp(scores)
        return mean - y + y * (xp.log(y + (y == 0)) - scores), mean

    def mean(self, scores):
        return np.exp(scores)

    @staticmethod
    def curvature(mean):
        return mean

    def link(self, mean):
        return np.log(mean)

    def constant_and_saturated(self, y, copies):
        from scipy.special import gammaln, xlogy

        return float((xlogy(y, y) - y - gammaln(y + 1)) @ copies), 0.0
"""

FITTING = """
import pickle, sys
import slopewise as sw

cases = pickle.load(sys.stdin.buffer)
models = {name: sw.fit(X, y, model="poisson", **options) for name, (X, y, options) in cases.items()}
dots = models["plain"].plot("residuals").axes[0].collections[0].get_offsets()
pickle.dump({"dots": dots.data} | {name: m.to_dict() for name, m in models.items()}, sys.stdout.buffer)
"""

RANDOM = np.random.default_rng(0)
X = np.c_[RANDOM.normal(size=(300, 2)), np.arange(300) < 40]
COUNTS = RANDOM.poisson(np.exp(1 + X @ [0.5, -0.3, 0.4]))
SOME_ZEROED = COUNTS * (1 - X[:, 2])
CASES = {
    "plain": (X, COUNTS, {}),
    "descent": (X, COUNTS, {"solver": "gd", "epochs": 4000}),
    "one column": (X, SOME_ZEROED, {}),
    "two columns": (np.c_[X[:, :2], X[:, 0] + X[:, 2]], SOME_ZEROED, {}),
    "large counts": (RANDOM.normal(size=(300, 3)), 100_000 * COUNTS, {"alpha": "cv"}),
}


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new_loss")
    shutil.copytree(Path(sw.__file__).parent, folder / "slopewise", ignore=shutil.ignore_patterns("*.nb?"))
    with (folder / "slopewise" / "losses.py").open("a", encoding="utf-8") as losses:
        losses.write(POISSON)
    printed = subprocess.check_output(
        [sys.executable, "-c", FITTING],
        input=pickle.dumps(CASES),
        env=os.environ | {"PYTHONPATH": str(folder)},
    )
    return pickle.loads(printed)


@pytest.fixture(scope="module")
def expected():
    return sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-12)


def test_the_table_is_that_of_statsmodels(fits, expected):
    figures = fits["plain"]
    assert list(figures["coef"].values()) == pytest.approx(expected.params, rel=1e-6)
    assert list(figures["se"].values()) == pytest.approx(expected.bse, rel=1e-6)
    assert (figures["deviance"], figures["aic"]) == pytest.approx((expected.deviance, expected.aic))


def test_descent_arrives_on_its_default_step(fits, expected):
    assert list(fits["descent"]["coef"].values()) == pytest.approx(expected.params, rel=1e-5)


def test_the_plot_shows_pearson_residuals(fits, expected):
    assert np.sort(fits["dots"][:, 1]) == pytest.approx(np.sort(expected.resid_pearson), abs=1e-6)


@pytest.mark.parametrize(("case", "terms"), [("one column", ["x3"]), ("two columns", ["x1", "x3"])])
def test_zeros_that_columns_set_apart_leave_no_maximum(fits, case, terms):
    (finding,) = fits[case]["findings"]
    assert (finding["kind"], sorted(finding["terms"])) == ("separation", terms)
    assert fits[case]["method"] == "penalized"


def test_a_ridge_can_shrink_noise_away_however_large_the_counts(fits):
    assert np.abs(list(fits["large counts"]["coef"].values())[1:]).max() < 0.01
