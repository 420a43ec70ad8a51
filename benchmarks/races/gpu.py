"""`device="cuda"` against our own fit on all cores, and against scikit-learn on the same GPU.

Everybody starts from a NumPy array, so sending the rows is on the clock.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import MAX_ITER, START_TOL, ours
from benchmarks.harness import Contest, Race, agreement, timed
from benchmarks.isolation import in_child
from benchmarks.problem import Problem
from benchmarks.report import Row
from benchmarks.timing import THREAD_CHOICES, Entrant

ALL_THREADS, ONE_THREAD = THREAD_CHOICES[0], THREAD_CHOICES[-1]
ON_CPU = {"name": "slopewise on the CPU", "threads": [ALL_THREADS]}


def _sklearn_on_gpu(problem: Problem) -> Entrant:
    """Only its L-BFGS takes tensors."""
    import torch

    C = 1 / (problem.alpha * problem.total_weight) if problem.alpha else np.inf

    def fit(tol: float) -> np.ndarray:
        X, y = (torch.asarray(part, device="cuda") for part in (problem.X, problem.y))
        with sklearn.config_context(array_api_dispatch=True):
            model = LogisticRegression(C=C, tol=tol, max_iter=MAX_ITER).fit(X, y)
        return torch.vstack([model.intercept_, model.coef_.T]).cpu().numpy()

    return Entrant("scikit-learn lbfgs on the GPU", fit, np.asarray, START_TOL, [ONE_THREAD, ALL_THREADS])


def _exact(problem: Problem, **options: Any) -> Contest:
    peers = [replace(ours(problem, **options), **ON_CPU)]
    if problem.model != "linear":
        peers.append(_sklearn_on_gpu(problem))
    return Contest(ours(problem, device="cuda", **options), peers, problem.judge)


def _descent(rows: float, **options: Any) -> Contest:
    problem = synthetic.logistic(rows, 50)

    def on(device: str) -> Entrant:
        fit = partial(sw.fit, problem.X, problem.y, device=device, **options)
        return Entrant("slopewise", lambda _: fit(), lambda model: model.predict_proba(problem.X[:1000]))

    return Contest(on("cuda"), [replace(on("cpu"), **ON_CPU)], agreement)


def _softmax_ridge(scale: float) -> Contest:
    problem = replace(synthetic.softmax(2e5 * scale, 100, 10), alpha=1e-4)
    return _exact(problem, alpha=problem.alpha, standardize=False)


def _race(name: str, work: str, contest: Callable[[float], Contest]) -> Race:
    race = timed(f"gpu-{name}", f"GPU: {work}", target=1)(lambda scale, _: contest(scale))

    def run(scale: float, only_ours: bool) -> Row:
        import torch

        # CUDA, once started, does not survive a fork.
        return race.run(scale, only_ours) if in_child(torch.cuda.is_available) else Row("no GPU", "")

    return replace(race, run=run)


RACES = [
    _race("least-squares", "least squares, 1M x 100", lambda s: _exact(synthetic.linear(1e6 * s, 100))),
    _race("logistic", "logistic, 1M x 50", lambda s: _exact(synthetic.logistic(1e6 * s, 50))),
    _race("wide", "logistic, 200,000 x 1,000", lambda s: _exact(synthetic.logistic(2e5 * s, 1000))),
    _race(
        "softmax", "softmax, 200,000 x 100, 10 classes", lambda s: _exact(synthetic.softmax(2e5 * s, 100, 10))
    ),
    _race("softmax-ridge", "softmax ridge, 200,000 x 100, 10 classes", _softmax_ridge),
    _race("descent", "200 full-batch steps, 1M x 50", lambda s: _descent(1e6 * s, lr=0.1, epochs=200)),
    _race(
        "batches",
        "an epoch in batches of 256, 1M x 50",
        lambda s: _descent(1e6 * s, lr=0.1, epochs=1, batch_size=256),
    ),
    _race(
        "network",
        "128 hidden units, 3 epochs in batches of 8,192, 1M x 50",
        lambda s: _descent(1e6 * s, hidden=128, epochs=3, batch_size=8192),
    ),
]
