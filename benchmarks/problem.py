"""The objective that judges everybody, and its optimum, in NumPy and SciPy alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

PRECISION = 1e-11  # relative, of the optimum
BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Problem:
    """Mean negative log-likelihood (linear: RSS/2n) plus alpha/2 times the squared slopes.

    Coefficients are (1 + columns) x scores, intercepts first: a score per class for softmax, otherwise one.
    """

    model: str  # linear, logistic or softmax
    X: Any  # dense or CSR
    y: np.ndarray  # classes are 0, 1, ...
    alpha: float = 0.0
    names: Sequence[str] = ()  # of X's columns, if not x1, x2, ...
    weights: np.ndarray | None = None

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    @property
    def columns(self) -> list[str]:
        return list(self.names) or [f"x{j + 1}" for j in range(self.X.shape[1])]

    def judge(self, start: np.ndarray) -> Callable[[np.ndarray], float]:
        optimum = self.optimum(start)
        return lambda coef: self.evaluate(coef)[0] / optimum - 1

    def evaluate(self, coef: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The objective, its gradient, and each row's share of the curvature in each score."""
        z, y = self.X @ coef[1:] + coef[0], self.y[:, None]
        if self.model == "linear":
            loss, residual, curvature = (z - y) ** 2 / 2, z - y, np.ones_like(z)
        else:
            if self.model == "logistic":
                loss, p = np.logaddexp(0, z) - y * z, special.expit(z)
            else:
                y, log_p = y == np.arange(z.shape[1]), special.log_softmax(z, axis=1)
                loss, p = -log_p[y][:, None], np.exp(log_p)
            residual, curvature = p - y, p * (1 - p)
        shares = (1 if self.weights is None else self.weights[:, None]) / self.total_weight
        residual *= shares
        gradient = np.vstack([residual.sum(axis=0), (residual.T @ self.X).T + self.alpha * coef[1:]])
        return np.sum(loss * shares) + self.alpha / 2 * np.sum(coef[1:] ** 2), gradient, curvature * shares

    def optimum(self, coef: np.ndarray) -> float:
        """Descend from `coef` until the gradient vanishes.

        The objective is convex, so a good start saves time but cannot change the result.
        """
        for _ in range(20):
            if self.model == "softmax":
                coef = _centred(coef)
            coef, value, converged = self._descend(coef)
            if converged:
                return value
        raise RuntimeError("the reference optimum did not converge")

    def _descend(self, start: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """L-BFGS in coordinates that make each score's Hessian block the identity."""
        scale, _, curvature = self.evaluate(start)
        roots = np.array([self._inverse_root(weights) for weights in curvature.T]) * np.sqrt(scale)
        # Moving all classes together changes no probability, a flatness that the blocks cannot see.
        project = _centred if self.model == "softmax" else np.asarray

        def coef_at(u: np.ndarray) -> np.ndarray:
            return start + project(np.einsum("kij,jk->ik", roots, u.reshape(start.shape)))

        def relative(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, _ = self.evaluate(coef_at(u))
            return value / scale, np.einsum("kij,ik->jk", roots, project(gradient)).ravel() / scale

        # Here the squared gradient estimates the relative gap that remains.
        options = {"maxiter": 60, "maxcor": 60, "ftol": 0, "gtol": np.sqrt(PRECISION / start.size)}
        end = optimize.minimize(relative, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
        blocks_still_fit = end.fun > 0.999
        return coef_at(end.x), end.fun * scale, blocks_still_fit and end.jac @ end.jac <= PRECISION

    def _inverse_root(self, weights: np.ndarray) -> np.ndarray:
        """R such that R'HR is the identity, for the Hessian H of one score."""
        n, p = self.X.shape
        hessian = np.diag([0.0] + [self.alpha] * p)
        for first in range(0, n, BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            root, part = np.sqrt(weights[rows, None]), self.X[rows]
            block = np.hstack([root, root * (part.toarray() if sparse.issparse(part) else part)])
            hessian += block.T @ block
        # A redundant column would leave it singular.
        return np.linalg.inv(np.linalg.cholesky(hessian + np.diag(1e-11 * hessian.diagonal()))).T


def _centred(coef: np.ndarray) -> np.ndarray:
    return coef - coef.mean(axis=1, keepdims=True)
