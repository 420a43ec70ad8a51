"""Lasso paths, cross-validation and large sparse fits."""

import os
from dataclasses import replace
from pathlib import Path

import slopewise as sw
from benchmarks.harness import Contest, Race, timed
from benchmarks.isolation import in_child
from benchmarks.races.memory import extra_bytes
from benchmarks.races.penalized import peers, tasks
from benchmarks.races.penalized.tasks import Task
from benchmarks.report import Row
from benchmarks.timing import Entrant

# No peer is given longer than this for one run.
MOST_SECONDS = float(os.environ.get("PEER_SECONDS", "60"))


def path_contest(task: Task, folder: Path, *in_process: Entrant) -> Contest:
    # The peers' folds keep the scale of all rows, where ours would each take their own.
    folds = {"folds": task.n_folds, "standardize": False} if task.n_folds else {}
    ours = Entrant(
        "slopewise",
        lambda _: sw.path(task.X, task.y, alphas=task.alphas, model=task.model, **folds),
        lambda path: task.answer(path.intercept, path.coef, path.loss),
    )
    outside, notes = peers.in_other_processes(task, folder)
    return Contest(ours, [*outside, *in_process], task.judge, MOST_SECONDS, notes)


@timed("l1-tall", "L1 logistic path, 100 alphas, 50,000 x 200", target=8)
def tall(scale: float, folder: Path) -> Contest:
    task = tasks.path("logistic", 50_000 * scale, 200)
    return path_contest(task, folder, peers.glum(task), *peers.skglm(task), peers.liblinear(task))


@timed("l1-wide", "L1 logistic path, 100 alphas, 1,000 x 10,000", target=3)
def wide(scale: float, folder: Path) -> Contest:
    task = tasks.path("logistic", 1000 * scale, 10_000)
    return path_contest(task, folder, *peers.skglm(task), peers.glum(task), peers.liblinear(task))


@timed("lasso-cv", "Lasso path and 5-fold cross-validation, 100,000 x 500", target=3)
def lasso_cv(scale: float, folder: Path) -> Contest:
    task = tasks.path("linear", 100_000 * scale, 500, n_folds=5)
    contest = path_contest(task, folder)
    return replace(contest, peers=[peers.lasso_cv(task), *contest.peers])


@timed("l1-softmax", "Softmax L1 path, 100 alphas, 10,000 x 200, 10 classes", target=2)
def softmax(scale: float, folder: Path) -> Contest:
    task = tasks.path("softmax", 10_000 * scale, 200)
    return path_contest(task, folder, peers.saga(task))


@timed("l1-softmax-wide", "Softmax L1 path, 100 alphas, 400 x 3,000, 10 classes", target=1)
def wide_softmax(scale: float, folder: Path) -> Contest:
    return path_contest(tasks.path("softmax", 400 * scale, 3000), folder)


@timed("l1-sparse", "L1 logistic path, 100 alphas, sparse 10,000 x 30,000", target=1)
def sparse_path(scale: float, folder: Path) -> Contest:
    task = tasks.sparse_path(10_000 * scale, 30_000)
    return path_contest(task, folder, peers.liblinear(task))


@timed("sparse-lasso", "Logistic lasso, sparse 10,000 x 30,000, C = 10", target=1)
def sparse_lasso(scale: float, folder: Path) -> Contest:
    task = tasks.sparse_lasso(10_000 * scale, 30_000)
    return _sparse_contest(task, folder, peers.liblinear(task))


def _fit_sparse(task: Task) -> sw.Model:
    return sw.fit(task.X, task.y, alpha=task.alphas[0], l1_ratio=task.l1_ratio, standardize=False)


@timed("sparse-ridge", "Logistic ridge, sparse 200,000 x 100,000, 60 entries a row", target=8)
def sparse_ridge(scale: float, folder: Path) -> Contest:
    return _ridge_contest(tasks.sparse_ridge(200_000 * scale, 100_000), folder)


@timed("sparse-weak-ridge", "Logistic ridge, sparse 10,000 x 30,000, C = 100, 2% contradicted", target=1)
def weak_ridge(scale: float, folder: Path) -> Contest:
    return _ridge_contest(tasks.weak_ridge(10_000 * scale, 30_000), folder)


def _ridge_contest(task: Task, folder: Path) -> Contest:
    rivals = (peers.sklearn_ridge(task, name) for name in ("newton-cg", "liblinear", "lbfgs"))
    return _sparse_contest(task, folder, *rivals)


def _sparse_contest(task: Task, folder: Path, *in_process: Entrant) -> Contest:
    def answer(model: sw.Model) -> tasks.Answer:
        coef = model.coefficients()["coef"].to_numpy()
        return task.answer(coef[0], coef[1:])

    outside, notes = peers.in_other_processes(task, folder)
    ours = Entrant("slopewise", lambda _: _fit_sparse(task), answer)
    return Contest(ours, [*outside, *in_process], task.judge, MOST_SECONDS, notes)


def _sparse_memory(scale: float, _: bool) -> Row:
    task = tasks.sparse_ridge(200_000 * scale, 100_000)
    size = task.X.data.nbytes + task.X.indices.nbytes + task.X.indptr.nbytes
    first, warm = in_child(lambda: [extra_bytes(lambda: _fit_sparse(task)) for _ in range(2)])
    return Row(
        f"{warm / 1e6:.0f} MB",
        "at most 2x",
        ratio=f"{1 + warm / size:.2f}x the matrix, itself included",
        met=warm <= size,
        notes=[
            f"A process's first fit, which also loads code: {first / 1e6:.0f} MB beside {size / 1e6:.0f} MB"
        ],
    )


sparse_memory = Race("sparse-memory", "Peak extra memory, sparse logistic ridge", _sparse_memory)
