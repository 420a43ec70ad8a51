"""Seeded problems on correlated columns."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from benchmarks.problem import Problem

CORRELATION = 0.8  # of neighbouring columns; it decays geometrically with distance
SIGNAL = 2.0  # the standard deviation of the true scores


def _columns_and_scores(
    rng: np.random.Generator, rows: float, columns: int, scores: int = 1, tails: bool = False
):
    shape = (round(rows), columns)
    lags = np.arange(columns)
    mixing = np.linalg.cholesky(CORRELATION ** abs(lags[:, None] - lags)).T
    X = (rng.standard_t(3, shape) if tails else rng.standard_normal(shape)) @ mixing
    z = X @ rng.standard_normal((columns, scores))
    return X, (z * SIGNAL / z.std(axis=0)).squeeze()


def linear(rows: float, columns: int) -> Problem:
    rng = np.random.default_rng(0)
    X, z = _columns_and_scores(rng, rows, columns)
    return Problem("linear", X, 1 + z + rng.standard_normal(len(z)))


def logistic(rows: float, columns: int) -> Problem:
    rng = np.random.default_rng(0)
    X, z = _columns_and_scores(rng, rows, columns)
    return Problem("logistic", X, rng.binomial(1, special.expit(z - 0.5)))


def softmax(rows: float, columns: int, classes: int) -> Problem:
    rng = np.random.default_rng(0)
    X, z = _columns_and_scores(rng, rows, columns, classes)
    return Problem("softmax", X, (z + rng.gumbel(size=z.shape)).argmax(axis=1))


def in_raw_units(problem: Problem) -> Problem:
    """Spread the columns' scales over six decades, and move their means up to ten deviations from zero."""
    rng, columns = np.random.default_rng(1), problem.X.shape[1]
    return replace(problem, X=(problem.X + rng.uniform(0, 10, columns)) * 10 ** rng.uniform(-2, 4, columns))


def hard_logistic(rows: float, columns: int, flags: int = 5, flagged: int = 36) -> Problem:
    """All that fools a sample of rows: 1% events, heavy tails, rare flags, and rows sorted by label."""
    rng = np.random.default_rng(0)
    X, z = _columns_and_scores(rng, rows, columns - flags, tails=True)
    shift = optimize.brentq(lambda shift: special.expit(z + shift).mean() - 0.01, -50, 0)
    y = rng.binomial(1, special.expit(z + shift))
    marks = np.zeros((len(y), flags))
    for mark in marks.T:
        # Both outcomes under every flag, or its coefficient would have no finite optimum.
        for label, count in ((1, flagged // 4), (0, flagged - flagged // 4)):
            mark[rng.choice(np.flatnonzero(y == label), count)] = 1
    order = np.argsort(y, kind="stable")
    return Problem("logistic", np.hstack([X, marks])[order], y[order])
