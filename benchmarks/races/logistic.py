"""Unpenalized logistic regression on a tall array."""

from pathlib import Path

from benchmarks import synthetic
from benchmarks.entrants import glum, ours, sklearn_logistic, statsmodels
from benchmarks.harness import Contest, timed
from benchmarks.problem import Problem


def _contest(problem: Problem, scaled: bool = False) -> Contest:
    peers = [
        sklearn_logistic(problem, "newton-cholesky"),
        glum(problem, "irls-ls"),
        # Without scaling, raw units would cripple these two.
        *(sklearn_logistic(problem, solver, scaled=scaled) for solver in ("lbfgs", "newton-cg")),
        glum(problem, "lbfgs"),
        statsmodels(problem, "newton"),
    ]
    return Contest(ours(problem), peers, problem.judge, floor=problem.X)


@timed("logistic", "Logistic, 1M x 50, correlated columns, scaled", target=10)
def scaled(scale: float, _: Path) -> Contest:
    return _contest(synthetic.logistic(1e6 * scale, 50))


@timed("logistic-raw", "Logistic, 1M x 50, correlated columns, raw units", target=10)
def raw(scale: float, _: Path) -> Contest:
    return _contest(synthetic.in_raw_units(synthetic.logistic(1e6 * scale, 50)), scaled=True)


@timed("logistic-hard", "Logistic, 1M x 50, 1% events, heavy tails, rare flags, sorted rows", target=5)
def hard(scale: float, _: Path) -> Contest:
    return _contest(synthetic.hard_logistic(1e6 * scale, 50))
