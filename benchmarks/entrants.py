"""slopewise and its peers, each set to a Problem's objective and answering with its coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import slopewise as sw
from benchmarks.problem import Problem
from benchmarks.timing import THREAD_CHOICES, Entrant

START_TOL = 1e-2
MAX_ITER = 100_000  # only a tolerance or the clock stops a peer
BLAS_CHOICES = tuple(threads for threads in THREAD_CHOICES if threads.openmp == 1)


def ours(problem: Problem, fit: Callable[[], Any] | None = None, **options: Any) -> Entrant:
    """`sw.fit` on the problem's arrays, or any other `fit` that returns a model."""
    fit = fit or (lambda: sw.fit(problem.X, problem.y, **options))
    return Entrant("slopewise", lambda _: fit(), lambda model: our_coef(problem, model))


def our_coef(problem: Problem, model: Any) -> np.ndarray:
    coef, terms = model.to_dict()["coef"], ["(Intercept)", *problem.columns]
    scores = list(coef.values()) if problem.model == "softmax" else [coef]
    if problem.model == "softmax" and not problem.alpha:
        scores.insert(0, dict.fromkeys(terms, 0.0))  # the base class
    # A term that was left out counts as zero, and shows in the gap.
    return np.array([[score[term] or 0.0 for score in scores] for term in terms])


def estimator_coef(estimator: Any) -> np.ndarray:
    return np.vstack([estimator.intercept_, np.atleast_2d(estimator.coef_).T])


def sklearn_logistic(problem: Problem, solver: str, X: Any = None, *, scaled: bool = False) -> Entrant:
    """`X` is the problem's in another form.

    `scaled` standardizes first, on the clock; that keeps the objective only if there is no penalty.
    """
    C = 1 / (problem.alpha * problem.total_weight) if problem.alpha else np.inf
    X = problem.X if X is None else X

    def fit(tol: float) -> np.ndarray:
        scaler = StandardScaler() if scaled else None
        model = LogisticRegression(C=C, solver=solver, tol=tol, max_iter=MAX_ITER)
        coef = estimator_coef(model.fit(scaler.fit_transform(X) if scaler else X, problem.y, problem.weights))
        if scaler:
            coef[1:] /= scaler.scale_[:, None]
            coef[0] -= scaler.mean_ @ coef[1:]
        return coef

    return Entrant(f"scikit-learn {solver}{' after StandardScaler' * scaled}", fit, np.asarray, START_TOL)


def sklearn_linear(problem: Problem, solver: str, X: Any = None) -> Entrant:
    """Ridge with one of its solvers, or LinearRegression for "lstsq"."""
    X, alpha = problem.X if X is None else X, problem.alpha * problem.total_weight

    def fit(tol: float | None) -> Any:
        model = LinearRegression() if solver == "lstsq" else Ridge(alpha, solver=solver, tol=tol or 1e-4)
        return model.fit(X, problem.y, problem.weights)

    name = "LinearRegression" if solver == "lstsq" else f"Ridge {solver}"
    tol = START_TOL if solver in ("lsqr", "sparse_cg") else None
    return Entrant(f"scikit-learn {name}", fit, estimator_coef, tol, BLAS_CHOICES)


def glum(problem: Problem, solver: str, frame: Any = None) -> Entrant:
    """`frame` is the problem's X in another form, such as the categorical columns that X expands."""
    from glum import GeneralizedLinearRegressor

    family = {"linear": "normal", "logistic": "binomial"}[problem.model]
    X = problem.X if frame is None else frame

    def fit(tol: float | None) -> Any:
        return GeneralizedLinearRegressor(
            family=family,
            alpha=problem.alpha,
            solver=solver,
            gradient_tol=tol,
            max_iter=MAX_ITER,
            drop_first=True,
        ).fit(X, problem.y, sample_weight=problem.weights)

    return Entrant(f"glum {solver}", fit, estimator_coef, None if solver == "closed-form" else START_TOL)


def statsmodels(problem: Problem, method: str, *, table: bool = False) -> Entrant:
    """An unpenalized fit; with `table`, its printed summary too."""
    model = {"linear": sm.OLS, "logistic": sm.Logit, "softmax": sm.MNLogit}[problem.model]
    iterative = problem.model != "linear"

    def fit(tol: float | None) -> Any:
        stop = {"pgtol": tol, "factr": 10, "maxfun": MAX_ITER} if method == "lbfgs" else {"tol": tol}
        options = {"maxiter": MAX_ITER, "disp": False, "skip_hessian": not table, **stop} if iterative else {}
        result = model(problem.y, np.insert(problem.X, 0, 1.0, axis=1)).fit(method=method, **options)
        if table:
            str(result.summary())
        return result

    def answer(result: Any) -> np.ndarray:
        coef = result.params.reshape(len(result.params), -1)
        return np.insert(coef, 0, 0.0, axis=1) if problem.model == "softmax" else coef

    return Entrant(f"statsmodels {method}", fit, answer, START_TOL if iterative else None, BLAS_CHOICES)
