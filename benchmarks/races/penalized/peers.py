"""The peers on a Task. Each gets its preferred memory order, off the clock, and warm starts if it can."""

import functools
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import ElasticNet, LassoCV, LogisticRegression, lasso_path
from sklearn.model_selection import PredefinedSplit

from benchmarks.entrants import BLAS_CHOICES, MAX_ITER, START_TOL
from benchmarks.races.penalized.tasks import Answer, Task
from benchmarks.timing import CORES, Entrant, Threads

HERE = Path(__file__).parent
SERIAL = (Threads(1, 1),)
STARTUP_SECONDS = 5.0
# LIBLINEAR penalizes its intercept, which this scale makes negligible.
INTERCEPT_SCALE = 1000.0


class Timed(NamedTuple):
    own_seconds: float


def in_other_processes(task: Task, folder: Path) -> tuple[list[Entrant], list[str]]:
    """adelie and glmnet, which time themselves, and a note on each that cannot run."""
    columns = sparse.csc_array(task.X) if sparse.issparse(task.X) else None
    files = {"y": task.y, "alphas": task.alphas, "folds": task.folds if task.n_folds else []}
    files |= (
        {"X": task.X.T}
        if columns is None
        else {"X": columns.data, "rows": columns.indices, "starts": columns.indptr}
    )
    for name, values in files.items():
        np.ascontiguousarray(values, dtype=np.float64).tofile(folder / name)
    words = [str(folder), task.model, str(task.l1_ratio)]
    peers, notes = [], []
    if task.model == "softmax":
        notes.append("adelie, glum, skglm and LIBLINEAR: not entered, as none offers this objective")
    elif python := os.environ.get("ADELIE_PYTHON"):
        threads = [Threads(1, count) for count in sorted({CORES, 1}, reverse=True)]
        peers.append(
            _served("adelie", [python, str(HERE / "serve_adelie.py"), *words], task, folder, threads)
        )
    else:
        notes.append("adelie: absent; set ADELIE_PYTHON to a Python that has it")
    if (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(glmnet)"], capture_output=True).returncode
    ):
        peers.append(
            _served("glmnet", ["Rscript", str(HERE / "serve_glmnet.R"), *words], task, folder, SERIAL)
        )
    else:
        notes.append("glmnet: absent; install R and its glmnet package")
    if importlib.util.find_spec("skglm") is None:
        notes.append("skglm: absent")
    return peers[::-1], notes  # glmnet, the usual winner, first


def _served(name: str, command: list[str], task: Task, folder: Path, threads: Any) -> Entrant:
    """The peer reads a tolerance a line, fits, writes its answer to files and prints its time."""

    @functools.cache  # in the timing child, with which it ends
    def server() -> subprocess.Popen:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def fit(tol: float) -> Timed:
        print(tol, file=server().stdin, flush=True)
        return Timed(float(server().stdout.readline()))

    def answer(_: Timed) -> Answer:
        intercept, coef, curve = (np.fromfile(folder / part) for part in ("intercept", "coef", "curve"))
        if len(intercept) < len(task.alphas) * task.n_scores:
            raise RuntimeError(f"{name} stopped before the last alpha")
        return task.answer(intercept, coef, curve)

    return Entrant(name, fit, answer, 1e-7, threads, STARTUP_SECONDS)


def _one_by_one(
    name: str, task: Task, make: Any, X: Any, threads: Any = SERIAL, startup: float = 0
) -> Entrant:
    """`make(tol)` gives an estimator, and a function that sets its alpha."""

    def fit(tol: float) -> Answer:
        estimator, set_alpha = make(tol)
        intercepts, coefs = [], []
        for alpha in task.alphas:
            set_alpha(alpha)
            estimator.fit(X, task.y)
            intercepts.append(np.array(estimator.intercept_))
            coefs.append(np.array(estimator.coef_))
        return task.answer(intercepts, coefs)

    return Entrant(name, fit, lambda answer: answer, START_TOL, threads, startup)


def _sklearn(task: Task, solver: str, threads: Any = SERIAL, **more: Any) -> Entrant:
    def make(tol: float) -> Any:
        model = LogisticRegression(solver=solver, l1_ratio=task.l1_ratio, tol=tol, max_iter=MAX_ITER, **more)
        return model, lambda alpha: model.set_params(C=1 / (alpha * len(task.y)))

    return _one_by_one(
        "LIBLINEAR" if solver == "liblinear" else f"scikit-learn {solver}", task, make, task.X, threads
    )


def liblinear(task: Task) -> Entrant:
    return _sklearn(task, "liblinear", intercept_scaling=INTERCEPT_SCALE)


def elastic_net(task: Task, precompute: bool) -> Entrant:
    def make(tol: float) -> Any:
        model = ElasticNet(l1_ratio=task.l1_ratio, precompute=precompute, tol=tol, max_iter=MAX_ITER)
        return model, lambda alpha: model.set_params(alpha=alpha)

    name = f"scikit-learn ElasticNet{' on a Gram matrix' * precompute}"
    return _one_by_one(name, task, make, np.asfortranarray(task.X), BLAS_CHOICES)


def saga(task: Task) -> Entrant:
    return _sklearn(task, "saga", warm_start=True)


def sklearn_ridge(task: Task, solver: str) -> Entrant:
    return liblinear(task) if solver == "liblinear" else _sklearn(task, solver)


def skglm(task: Task) -> list[Entrant]:
    if importlib.util.find_spec("skglm") is None:
        return []
    from skglm.datafits import Logistic
    from skglm.penalties import L1_plus_L2
    from skglm.solvers import ProxNewton

    X, y = np.asfortranarray(task.X), 2.0 * task.y - 1

    def fit(tol: float, X: np.ndarray = X) -> Answer:
        solver, coefs = ProxNewton(tol=tol, max_iter=MAX_ITER), [np.zeros(X.shape[1] + 1)]
        scores = np.zeros(len(y))
        for alpha in task.alphas:  # It keeps `scores` up to date.
            coefs.append(
                solver.solve(X, y, Logistic(), L1_plus_L2(alpha, task.l1_ratio), coefs[-1].copy(), scores)[0]
            )
        return task.answer(np.array(coefs)[1:, -1], np.array(coefs)[1:, :-1])

    fit(1e-2, np.asfortranarray(X[:, :3]))  # It compiles here, off the clock.
    return [Entrant("skglm", fit, lambda answer: answer, 1e-4, SERIAL)]


def glum(task: Task) -> Entrant:
    from glum import GeneralizedLinearRegressor

    X = np.asfortranarray(task.X)

    def fit(tol: float) -> Any:
        options = {
            "alpha": list(task.alphas),
            "alpha_search": True,
            "gradient_tol": tol,
            "max_iter": MAX_ITER,
        }
        family = "normal" if task.model == "linear" else "binomial"
        return GeneralizedLinearRegressor(family=family, l1_ratio=task.l1_ratio, **options).fit(X, task.y)

    threads = (Threads(1, CORES),)
    return Entrant(
        "glum", fit, lambda model: task.answer(model.intercept_path_, model.coef_path_), START_TOL, threads
    )


def lasso_cv(task: Task) -> Entrant:
    """LassoCV keeps only the best alpha's fit, so the path on all rows is a second call."""
    X, y, split = np.asfortranarray(task.X), task.y, PredefinedSplit(task.folds)

    def fit(tol: float) -> Answer:
        options = {"alphas": task.alphas, "precompute": True, "tol": tol, "max_iter": MAX_ITER}
        curve = LassoCV(cv=split, **options).fit(X, y).mse_path_.mean(axis=1)
        coef = lasso_path(X, y - y.mean(), copy_X=False, **options)[1].T
        return task.answer(np.full(len(coef), y.mean()), coef, curve)

    return Entrant("scikit-learn LassoCV", fit, lambda answer: answer, 1e-4, BLAS_CHOICES[:1])
