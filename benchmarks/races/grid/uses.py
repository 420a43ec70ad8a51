"""What is done with a logistic model besides fitting it, against scikit-learn. Both must give one answer."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import BLAS_CHOICES, MAX_ITER, START_TOL
from benchmarks.harness import Contest, Race, agreement, timed
from benchmarks.isolation import in_child
from benchmarks.races.penalized import path_contest, peers, tasks
from benchmarks.timing import Entrant
from slopewise.fitting.preparing.splitting import assign_folds

COLUMNS = 20
# Given our model, our estimator, scikit-learn's, rows, labels and a file: our call, and the peer's.
Calls = Callable[..., tuple[Callable[[], Any], Callable[[], Any]]]


def _use(name: str, work: str, rows: int, calls: Calls, answer: Callable[[Any], Any] = np.asarray) -> Race:
    def setup(scale: float, folder: Path) -> Contest:
        problem = synthetic.logistic(max(rows * scale, 5000), COLUMNS)
        X, y = problem.X[:5000], problem.y[:5000]
        peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
        models = in_child(lambda: (sw.fit(X, y), sw.LogisticRegression().fit(X, y), peer.fit(X, y)))
        ours, theirs = calls(*models, problem.X[:rows], problem.y[:rows], folder / "model")
        rival = Entrant("scikit-learn", lambda _: theirs(), answer, threads=BLAS_CHOICES)
        return Contest(Entrant("slopewise", lambda _: ours(), answer), [rival], agreement)

    return timed(f"use-{name}", work, target=1)(setup)


def _predict(model, _, peer, X, y, file):
    return lambda: model.predict_proba(X), lambda: peer.predict_proba(X)


def _predict_by_estimator(_, estimator, peer, X, y, file):
    return _predict(estimator, None, peer, X, y, file)


def _evaluate(model, _, peer, X, y, file):
    def theirs() -> dict[str, float]:
        chance = peer.predict_proba(X)[:, 1]
        return {
            "accuracy": metrics.accuracy_score(y, chance > 0.5),
            "log_loss": metrics.log_loss(y, chance),
            "auc": metrics.roc_auc_score(y, chance),
        }

    return lambda: model.evaluate(X, y), theirs


def _save_and_load(model, _, peer, X, y, file):
    def ours() -> Any:
        model.save(file)
        return sw.load(file)

    def theirs() -> Any:
        file.write_bytes(pickle.dumps(peer))
        return pickle.loads(file.read_bytes())

    return ours, theirs


@timed("use-folds", "5-fold cross-validation, logistic, 100,000 x 20", target=1)
def folds(scale: float, _: Path) -> Contest:
    problem = synthetic.logistic(100_000 * scale, COLUMNS)
    X, y = problem.X, problem.y
    split = PredefinedSplit(assign_folds(len(y), y, 5, 0, ["0", "1"]))

    def theirs(solver: str, tol: float) -> float:
        model = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=MAX_ITER)
        model.fit(X, y)  # Ours also ends with the fit on all rows.
        return metrics.log_loss(y, cross_val_predict(model, X, y, cv=split, method="predict_proba"))

    rivals = [
        Entrant(f"scikit-learn {solver}", lambda tol, solver=solver: theirs(solver, tol), float, START_TOL)
        for solver in ("newton-cholesky", "lbfgs")
    ]
    ours = Entrant("slopewise", lambda _: sw.fit(X, y, folds=5), lambda m: m.to_dict()["cv"]["log_loss"])
    return Contest(ours, rivals, agreement)


@timed("use-lasso-cv", "Lasso path and 5-fold cross-validation, 5,000 x 50", target=1)
def lasso_cv(scale: float, folder: Path) -> Contest:
    task = tasks.path("linear", 5_000 * scale, 50, n_folds=5)
    return path_contest(task, folder, peers.lasso_cv(task))


@timed("use-logistic-cv", "L1 logistic path and 5-fold cross-validation, 500 x 15", target=1)
def logistic_cv(scale: float, folder: Path) -> Contest:
    return path_contest(tasks.path("logistic", 500 * scale, 15, n_folds=5), folder)


RACES = [
    folds,
    lasso_cv,
    logistic_cv,
    _use("predict-one", "Predict one row", 1, _predict),
    _use("predict-one-estimator", "Predict one row, estimator", 1, _predict_by_estimator),
    _use("predict-million", "Predict 1M x 20", 1_000_000, _predict),
    _use("predict-million-estimator", "Predict 1M x 20, estimator", 1_000_000, _predict_by_estimator),
    _use(
        "evaluate",
        "Accuracy, log loss and AUC, 1M x 20",
        1_000_000,
        _evaluate,
        lambda figures: [figures[name] for name in ("accuracy", "log_loss", "auc")],
    ),
    _use(
        "save-load",
        "Save and load, against pickle",
        1,
        _save_and_load,
        lambda model: model.predict_proba(np.ones((1, COLUMNS))),
    ),
]
