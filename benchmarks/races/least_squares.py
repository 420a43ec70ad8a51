"""Least squares on a tall array."""

from pathlib import Path

from sklearn.linear_model import LinearRegression, Ridge

from benchmarks import synthetic
from benchmarks.entrants import BLAS_CHOICES, START_TOL, estimator_coef, glum, ours, statsmodels
from benchmarks.harness import Contest, timed
from benchmarks.timing import Entrant


@timed("least-squares", "Least squares, 1M x 100", target=2)
def least_squares(scale: float, _: Path) -> Contest:
    problem = synthetic.linear(1e6 * scale, 100)

    def sklearn(name, make, tol=None) -> Entrant:
        return Entrant(
            f"scikit-learn {name}",
            lambda tol: make(tol).fit(problem.X, problem.y),
            estimator_coef,
            tol,
            BLAS_CHOICES,
        )

    peers = [
        sklearn("Ridge cholesky", lambda _: Ridge(alpha=0, solver="cholesky")),
        glum(problem, "closed-form"),
        sklearn("Ridge lsqr", lambda tol: Ridge(alpha=0, solver="lsqr", tol=tol), START_TOL),
        sklearn("LinearRegression", lambda _: LinearRegression()),
        statsmodels(problem, "qr"),
    ]
    return Contest(ours(problem), peers, problem.judge)
