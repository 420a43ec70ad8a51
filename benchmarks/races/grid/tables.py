"""One seeded problem, in each of the forms that users hold data in."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from benchmarks import synthetic
from benchmarks.problem import Problem

LEVELS, MANY_LEVELS = (4, 12, 30, 60), 3000
ENTRIES_A_ROW = 20


class Table(NamedTuple):
    problem: Problem
    # What slopewise and glum are given. scikit-learn gets `encoded`, which is made off the clock.
    given: Any
    encoded: Any


def table(model: str, rows: float, columns: int, classes: int, form: str) -> Table:
    if form == "categorical":
        return _categorical(model, round(rows), columns, classes)
    if form == f"{MANY_LEVELS:,} levels":
        return _categorical(model, round(rows), columns, classes, (12, MANY_LEVELS), evenness=MANY_LEVELS)
    if form == "one-hot":
        return _one_hot(model, round(rows), columns, classes)
    if form == "sparse":
        return _sparse(model, round(rows), columns, classes)
    sizes = (rows, columns, classes) if model == "softmax" else (rows, columns)
    problem = getattr(synthetic, model)(*sizes)
    X = problem.X
    if form == "weights":
        problem = replace(problem, weights=np.random.default_rng(1).integers(1, 6, len(X)).astype(float))
    elif form == "with a total":
        X[:, -1] = X[:, 0] + X[:, 1]
    elif form == "float32":
        X = X.astype(np.float32)
        problem = replace(problem, X=X.astype(np.float64))
    elif form == "Fortran":
        X = np.asfortranarray(X)
    elif form == "pandas":
        X = pd.DataFrame(X, columns=problem.columns)
    elif form == "polars":
        X = pl.DataFrame([pl.Series(name, X[:, j].copy()) for j, name in enumerate(problem.columns)])
    return Table(problem, X, X)


def _target(rng: np.random.Generator, model: str, X: Any, classes: int, signal: float) -> np.ndarray:
    z = X @ rng.standard_normal((X.shape[1], classes if model == "softmax" else 1))
    z = (z - z.mean(axis=0)) * signal / z.std(axis=0)
    if model == "softmax":
        return (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    if model == "logistic":
        return (z[:, 0] + rng.logistic(size=len(z)) > 0).astype(int)
    return z[:, 0] + rng.standard_normal(len(z))


def _categorical(
    model: str, rows: int, columns: int, classes: int, levels: tuple[int, ...] = LEVELS, evenness: float = 5.0
) -> Table:
    """Columns of unevenly common levels, and the rest numbers."""
    rng, frame = np.random.default_rng(0), {}
    for count in levels:
        chances = 1 / (np.arange(count) + evenness)
        codes = rng.choice(count, rows, p=chances / chances.sum())
        frame[f"c{count}"] = pd.Categorical.from_codes(codes, [f"v{level:02}" for level in range(count)])
    numbers = {f"x{j}": rng.standard_normal(rows) for j in range(columns - len(levels))}
    dummies = pd.get_dummies(pd.DataFrame(frame), prefix_sep="=", drop_first=True, sparse=True, dtype=float)
    X = sparse.csr_array(sparse.hstack([dummies.sparse.to_coo(), np.column_stack(list(numbers.values()))]))
    problem = Problem(model, X, _target(rng, model, X, classes, signal=1.0), names=[*dummies, *numbers])
    return Table(problem, pd.DataFrame(frame | numbers), X)


def _one_hot(model: str, rows: int, columns: int, classes: int) -> Table:
    """As scikit-learn's encoder gives it: with every level, so that one of each column is redundant."""
    frame = _categorical(model, rows, columns, classes).given
    X = sparse.csr_array(pd.get_dummies(frame).to_numpy(float))
    return Table(Problem(model, X, _target(np.random.default_rng(1), model, X, classes, signal=1.0)), X, X)


def _sparse(model: str, rows: int, columns: int, classes: int) -> Table:
    rng = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=ENTRIES_A_ROW / columns, format="csr", rng=rng)
    return Table(Problem(model, X, _target(rng, model, X, classes, synthetic.SIGNAL)), X, X)
