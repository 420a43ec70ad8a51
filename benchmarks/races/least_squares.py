"""Least squares on a tall array."""

from pathlib import Path

from benchmarks import synthetic
from benchmarks.entrants import glum, ours, sklearn_linear, statsmodels
from benchmarks.harness import Contest, timed


@timed("least-squares", "Least squares, 1M x 100", target=3)
def least_squares(scale: float, _: Path) -> Contest:
    problem = synthetic.linear(1e6 * scale, 100)
    peers = [
        sklearn_linear(problem, "cholesky"),
        glum(problem, "closed-form"),
        sklearn_linear(problem, "lsqr"),
        sklearn_linear(problem, "lstsq"),
        statsmodels(problem, "qr"),
    ]
    return Contest(ours(problem), peers, problem.judge, floor=problem.X)
