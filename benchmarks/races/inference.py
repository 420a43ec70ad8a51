"""A fit with its full table of standard errors and tests, against statsmodels."""

from pathlib import Path

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import ours, statsmodels
from benchmarks.harness import Contest, timed
from benchmarks.problem import Problem


def _contest(problem: Problem) -> Contest:
    def fit_with_table():
        model = sw.fit(problem.X, problem.y)
        model.coefficients()
        str(model)
        return model

    peers = [statsmodels(problem, method, table=True) for method in ("lbfgs", "newton")]
    return Contest(ours(problem, fit_with_table), peers, problem.judge)


@timed("table-logistic", "Logistic with its full table, 1M x 50, against statsmodels", target=20)
def logistic(scale: float, _: Path) -> Contest:
    return _contest(synthetic.logistic(1e6 * scale, 50))


@timed(
    "table-softmax", "Softmax with its full table, 100,000 x 20, 5 classes, against statsmodels", target=10
)
def softmax(scale: float, _: Path) -> Contest:
    return _contest(synthetic.softmax(1e5 * scale, 20, classes=5))
