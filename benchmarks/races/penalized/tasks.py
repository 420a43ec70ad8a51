"""Penalized problems, and a judge that is no part of slopewise.

The judge needs no reference solver to be right: a point of the dual problem bounds each optimum from below.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special

import slopewise as sw
from benchmarks import synthetic
from benchmarks.isolation import in_child
from slopewise.fitting.penalized import course
from slopewise.fitting.preparing.splitting import assign_folds
from slopewise.solvers import proximal

N_ALPHAS = 100
MOST_DUALITY_GAP = 1e-7
# Held-out losses are not at a minimum, so they agree only to about the root of the objective's gap.
MOST_CURVE_ERROR = 1e-3


class Answer(NamedTuple):
    intercept: np.ndarray  # alphas x scores
    coef: np.ndarray  # alphas x scores x columns
    curve: np.ndarray | None = None


@dataclass(frozen=True)
class Task:
    """A lasso or elastic net on columns of mean 0 and SD 1, or any penalty on sparse columns as they are."""

    model: str
    X: Any
    y: np.ndarray
    alphas: np.ndarray
    l1_ratio: float = 1.0
    n_folds: int = 0

    @property
    def n_scores(self) -> int:
        return int(self.y.max()) + 1 if self.model == "softmax" else 1

    @property
    def folds(self) -> np.ndarray:
        """Everybody gets the folds that slopewise draws."""
        strata = None if self.model == "linear" else self.y.astype(np.intp)
        return assign_folds(len(self.y), strata, self.n_folds, 0, [])

    def answer(self, intercept: Any, coef: Any, curve: Any = None) -> Answer:
        shape = len(self.alphas), self.n_scores
        return Answer(np.reshape(intercept, shape), np.reshape(coef, (*shape, -1)), curve)

    def judge(self, ours: Answer) -> Callable[[Answer], float]:
        """The worst gap over the alphas, relative to the optimum."""
        optimum = self._lasso_bounds() if self.l1_ratio else self._ridge_optimum(ours)

        def gap(answer: Answer) -> float:
            if self.n_folds and np.abs(answer.curve / ours.curve - 1).max() > MOST_CURVE_ERROR:
                return np.inf
            return float(np.nan_to_num(np.max(self._evaluate(answer)[0] / optimum - 1), nan=np.inf))

        return gap

    def _evaluate(self, answer: Answer) -> tuple[np.ndarray, np.ndarray]:
        """The objective at each alpha, and the residuals: alphas x scores x rows."""
        coef = answer.coef
        z = (self.X @ coef.reshape(-1, coef.shape[2]).T).T.reshape(*coef.shape[:2], -1) + answer.intercept[
            ..., None
        ]
        y = self._observed()
        if self.model == "linear":
            loss, mean = (z - y) ** 2 / 2, z
        elif self.model == "logistic":
            loss, mean = np.logaddexp(0, z) - y * z, special.expit(z)
        else:
            log_p = special.log_softmax(z, axis=1)
            loss, mean = -y * log_p, np.exp(log_p)
        size = self.l1_ratio * np.abs(coef) + (1 - self.l1_ratio) * coef**2 / 2
        return loss.sum(axis=(1, 2)) / len(self.y) + self.alphas * size.sum(axis=(1, 2)), mean - y

    def _observed(self) -> np.ndarray:
        return np.eye(self.n_scores)[:, self.y] if self.model == "softmax" else self.y[None]

    def _lasso_bounds(self) -> np.ndarray:
        """Residuals that sum to zero, shrunk until no column's gradient passes alpha, are a dual point."""
        values, residuals = self._evaluate(in_child(self._solved_tightly))
        residuals -= residuals.mean(axis=2, keepdims=True)
        gradients = residuals.reshape(-1, len(self.y)) @ self.X / len(self.y)
        sizes, excess = np.abs(gradients).reshape(len(self.alphas), -1), 0.0
        if self.l1_ratio == 1:
            residuals *= np.minimum(self.alphas / sizes.max(axis=1), 1)[:, None, None]
        else:  # With a ridge part a gradient may pass alpha, at this price.
            beyond = np.maximum(sizes - self.l1_ratio * self.alphas[:, None], 0)
            excess = np.sum(beyond**2, axis=1) / (2 * self.alphas * (1 - self.l1_ratio))
        if self.model == "linear":
            terms = -residuals * (self.y + residuals / 2)
        else:
            mean = np.clip(self._observed() + residuals, 0, 1)
            terms = special.entr(mean) + (special.entr(1 - mean) if self.model == "logistic" else 0)
        bounds = terms.sum(axis=(1, 2)) / len(self.y) - excess
        if not np.abs(values / bounds - 1).max() <= MOST_DUALITY_GAP:
            raise RuntimeError(f"the optimum is known only to {np.abs(values / bounds - 1).max():.0e}")
        return bounds

    def _solved_tightly(self) -> Answer:
        course.ROUGH, course._BESIDE_FAR_ROWS, proximal.STALLED = 1e-18, 1e-18, 0.0  # in this child alone
        path = sw.path(
            self.X, self.y, alphas=self.alphas, model=self.model, l1_ratio=self.l1_ratio, standardize=False
        )
        return self.answer(path.intercept, path.coef)

    def _ridge_optimum(self, start: Answer) -> np.ndarray:
        """SciPy's L-BFGS from our answer, until the gradient proves the gap negligible."""
        alpha, n_rows = self.alphas[0], len(self.y)
        scale = np.append(0.2, 0.2 * self.X.power(2).sum(axis=0) / n_rows + alpha) ** -0.5

        def objective(u: np.ndarray) -> tuple[float, np.ndarray]:
            coef = u * scale
            value, residuals = self._evaluate(self.answer(coef[0], coef[1:]))
            residuals = residuals.ravel() / n_rows
            return value[0], np.append(residuals.sum(), residuals @ self.X + alpha * coef[1:]) * scale

        options = {"maxiter": 150, "maxcor": 20, "ftol": 0, "gtol": 1e-10}
        end = optimize.minimize(
            objective,
            np.append(start.intercept, start.coef) / scale,
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
        if np.sum((end.jac / scale) ** 2) / (2 * alpha) > MOST_DUALITY_GAP * end.fun:
            raise RuntimeError("the reference optimum did not converge")
        return np.array([end.fun])


def path(model: str, rows: float, columns: int, n_folds: int = 0) -> Task:
    """Neighbouring columns are correlated and one in ten matters (of wide data, 50). The grid is glmnet's."""
    rng, rows, rho = np.random.default_rng(0), round(rows), synthetic.CORRELATION
    X = rng.standard_normal((columns, rows))
    for j in range(1, columns):
        X[j] = rho * X[j - 1] + np.sqrt(1 - rho**2) * X[j]
    X = np.ascontiguousarray(((X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)).T)
    truth = np.zeros((10 if model == "softmax" else 1, columns))
    for row in truth:
        chosen = rng.choice(columns, min(columns // 10, 50), replace=False)
        row[chosen] = rng.standard_normal(len(chosen))
    z = X @ truth.T
    z *= synthetic.SIGNAL / z.std(axis=0)
    if model == "softmax":
        y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    else:
        y = (
            z[:, 0] + rng.standard_normal(rows)
            if model == "linear"
            else rng.binomial(1, special.expit(z[:, 0]))
        )
    return on_grid(model, X, y, n_folds)


def on_grid(model: str, X: np.ndarray, y: np.ndarray, n_folds: int = 0) -> Task:
    """glmnet's alphas, for scaled columns."""
    (rows, columns), observed = X.shape, Task(model, X, y, np.empty(0))._observed()
    top = np.abs((observed - observed.mean(axis=1, keepdims=True)) @ X).max() / rows
    return Task(
        model, X, y, np.geomspace(top, top * (1e-4 if rows > columns else 1e-2), N_ALPHAS), 1.0, n_folds
    )


def sparse_ridge(rows: float, columns: int) -> Task:
    """The penalty is scikit-learn's C = 1."""
    X, y = _words(rows, columns)
    return Task("logistic", X, y, np.array([1 / len(y)]), 0.0)


def weak_ridge(rows: float, columns: int) -> Task:
    """C = 100. As in real text, some documents come twice under different labels."""
    X, y = _words(rows, columns)
    twice = len(y) // 50
    X, y = sparse.vstack([X[:-twice], X[:twice]], format="csr"), np.append(y[:-twice], 1 - y[:twice])
    return Task("logistic", X, y, np.array([0.01 / len(y)]), 0.0)


def sparse_path(rows: float, columns: int) -> Task:
    """Columns of SD 1, and glmnet's grid."""
    X, y = _words(rows, columns)
    spread = np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)
    X.data /= spread[X.indices]
    top = np.abs((y - y.mean()) @ X).max() / len(y)
    return Task("logistic", X, y, np.geomspace(top, top * 1e-2, N_ALPHAS))


def sparse_lasso(rows: float, columns: int) -> Task:
    """Rows of length 1, as of tf-idf, and scikit-learn's C = 10."""
    X, y = _words(rows, columns)
    X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1)), np.diff(X.indptr))
    return Task("logistic", X, y, np.array([0.1 / len(y)]))


def _words(rows: float, columns: int, per_row: int = 60) -> tuple[Any, np.ndarray]:
    """Like counts of words: a column's frequency falls with its rank."""
    rng, rows = np.random.default_rng(0), round(rows)
    chances = np.cumsum(1 / (np.arange(columns) + 10.0))
    indices = rng.permutation(columns)[np.searchsorted(chances, rng.random(rows * per_row) * chances[-1])]
    pointers = np.arange(rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_array(
        (rng.exponential(size=len(indices)), indices.astype(np.int32), pointers), (rows, columns)
    )
    X.sum_duplicates()
    z = X @ rng.standard_normal(columns)
    return X, rng.binomial(1, special.expit((z - z.mean()) * synthetic.SIGNAL / z.std()))
