"""The grid's fits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import slopewise as sw
from benchmarks.entrants import estimator_coef, glum, ours, sklearn_linear, sklearn_logistic
from benchmarks.harness import Contest, Race, timed
from benchmarks.races.grid.tables import Table, table
from benchmarks.races.penalized import MOST_SECONDS, peers, tasks
from benchmarks.timing import Entrant

L1_RATIOS = {"lasso": 1.0, "elastic net": 0.5}
# Of the hundred alphas of a path, the one at which a single lasso is fitted.
MIDDLE = slice(40, 41)
LARGE = 10_000_000


@dataclass(frozen=True)
class Cell:
    """A ridge has scikit-learn's default strength, alpha = 1 / rows on the columns as they are."""

    model: str
    rows: int
    columns: int
    penalty: str = ""
    form: str = ""
    classes: int = 2
    estimator: bool = False
    target: float = 1

    def race(self) -> Race:
        words = [f"{self.model} {self.penalty}".strip().capitalize(), f"{self.rows:,} x {self.columns:,}"]
        words += [f"{self.classes} classes"] * (self.classes > 2) + [self.form] * bool(self.form)
        words += ["estimator"] * self.estimator
        name = "-".join(["fit", *words]).lower().replace(",", "").replace(" x ", "x").replace(" ", "-")
        setup = self._with_zeros if self.penalty in L1_RATIOS else self._smooth
        return timed(name, ", ".join(words), self.target)(setup)

    def _estimator(self, **options: Any) -> Any:
        return (sw.LinearRegression if self.model == "linear" else sw.LogisticRegression)(**options)

    def _smooth(self, scale: float, _: Path) -> Contest:
        data = table(self.model, self.rows * scale, self.columns, self.classes, self.form)
        problem = replace(data.problem, alpha=1 / len(data.problem.y) if self.penalty else 0.0)
        X, y, weights = data.given, problem.y, problem.weights
        options = {"alpha": problem.alpha, "standardize": False} if self.penalty else {}
        if self.estimator:
            entrant = Entrant(
                "slopewise", lambda _: self._estimator(**options).fit(X, y, weights), estimator_coef
            )
        else:
            entrant = ours(problem, lambda: sw.fit(X, y, model=self.model, weights=weights, **options))
        is_large = isinstance(problem.X, np.ndarray) and problem.X.size >= LARGE
        floor = (X if isinstance(X, np.ndarray) else problem.X) if is_large else None
        rivals = self._smooth_peers(data._replace(problem=problem))
        return Contest(entrant, rivals, problem.judge, MOST_SECONDS, floor=floor, needs_gram=not self.penalty)

    def _smooth_peers(self, data: Table) -> list[Entrant]:
        problem, given, X = data
        if self.model == "linear":
            dense = isinstance(problem.X, np.ndarray)
            solvers = ("cholesky", "lsqr", "lstsq") if dense else ("lsqr", "sparse_cg")
            rivals = [sklearn_linear(problem, s, X) for s in solvers if not (s == "lstsq" and self.penalty)]
            return [*rivals, glum(problem, "closed-form", given)]
        rivals = [sklearn_logistic(problem, s, X) for s in ("newton-cg", "lbfgs", "newton-cholesky")]
        return rivals if self.model == "softmax" else [*rivals, glum(problem, "irls-ls", given)]

    def _with_zeros(self, scale: float, folder: Path) -> Contest:
        task = tasks.path(self.model, self.rows * scale, self.columns)
        task = replace(task, alphas=task.alphas[MIDDLE], l1_ratio=L1_RATIOS[self.penalty])
        entrant = Entrant(
            "slopewise",
            lambda _: self._estimator(alpha=task.alphas[0], l1_ratio=task.l1_ratio).fit(task.X, task.y),
            lambda model: task.answer(model.intercept_, model.coef_),
        )
        outside, notes = peers.in_other_processes(task, folder)
        if self.model == "linear":
            rivals = [peers.elastic_net(task, precompute) for precompute in (False, True)]
        elif self.model == "logistic":
            rivals = [*peers.skglm(task), peers.glum(task), *[peers.liblinear(task)] * (task.l1_ratio == 1)]
        else:
            rivals = [peers.saga(task)]
        return Contest(entrant, [*outside, *rivals], task.judge, MOST_SECONDS, notes)


CELLS = [
    Cell("linear", 100, 2),
    Cell("linear", 2_000, 10, estimator=True),
    Cell("linear", 100_000, 20, form="Fortran"),
    Cell("linear", 10_000_000, 5),
    Cell("linear", 20_000, 2_000),
    Cell("linear", 500_000, 30, form="pandas"),
    Cell("linear", 300_000, 50, form="float32", estimator=True),
    Cell("linear", 200_000, 20, form="weights"),
    Cell("linear", 300_000, 8, form="categorical"),
    Cell("linear", 300_000, 8, form="3,000 levels"),
    Cell("linear", 300_000, 8, form="one-hot", estimator=True),
    Cell("linear", 200_000, 40, form="with a total", estimator=True),
    Cell("linear", 50_000, 300, "ridge", estimator=True),
    Cell("linear", 1_000, 2_000, "ridge", estimator=True),
    Cell("linear", 100_000, 2_000, "ridge", "sparse", estimator=True),
    Cell("linear", 20_000, 200, "lasso", estimator=True),
    Cell("linear", 500, 2_000, "lasso", estimator=True),
    Cell("logistic", 100, 2),
    Cell("logistic", 759, 8, estimator=True, target=3),
    Cell("logistic", 5_000, 20),
    Cell("logistic", 100_000, 10, form="polars"),
    Cell("logistic", 10_000_000, 5),
    Cell("logistic", 50_000, 200),
    Cell("logistic", 500_000, 30, form="Fortran", estimator=True),
    Cell("logistic", 500_000, 30, form="float32"),
    Cell("logistic", 200_000, 40, form="weights"),
    Cell("logistic", 300_000, 20, form="pandas"),
    Cell("logistic", 200_000, 8, form="categorical"),
    Cell("logistic", 300_000, 8, form="3,000 levels"),
    Cell("logistic", 200_000, 8, form="one-hot", estimator=True),
    Cell("logistic", 20_000, 1_000, "ridge", estimator=True),
    Cell("logistic", 2_000, 2_000, "ridge", estimator=True),
    Cell("logistic", 50_000, 2_000, "ridge", "sparse", estimator=True),
    Cell("logistic", 20_000, 100, "lasso", estimator=True),
    Cell("logistic", 5_000, 500, "elastic net", estimator=True),
    Cell("softmax", 150, 4, "ridge", classes=3, estimator=True),
    Cell("softmax", 5_000, 10, classes=5),
    Cell("softmax", 200_000, 20, classes=5),
    Cell("softmax", 1_000_000, 10, classes=3, estimator=True),
    Cell("softmax", 20_000, 30, classes=30),
    Cell("softmax", 100_000, 8, form="categorical", classes=4),
    Cell("softmax", 50_000, 50, "ridge", classes=100, estimator=True),
    Cell("softmax", 10_000, 500, "ridge", classes=10, estimator=True),
    Cell("softmax", 5_000, 50, "lasso", classes=10, estimator=True),
]
RACES = [cell.race() for cell in CELLS]
