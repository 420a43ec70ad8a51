"""A logistic fit on Dask arrays that are persisted on a LocalCluster of two workers, against dask-ml."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import MAX_ITER, estimator_coef, our_coef
from benchmarks.harness import Contest, Race, timed
from benchmarks.problem import Problem
from benchmarks.report import Row
from benchmarks.timing import Entrant, Threads

NAME, WORK = "dask", "Logistic on two Dask workers, 2M x 50"
ROWS, COLUMNS, CHUNKS = 2e6, 50, 8
# Where each solver's search for its loosest tolerance starts. That of lbfgs is on a sum over the rows.
SOLVERS = {"newton": 1e-1, "lbfgs": 1e2, "admm": 1e-2, "proximal_grad": 1e-7, "gradient_descent": 1e-7}


def _serve(problem: Problem, pipe: Any) -> None:
    import dask.array as da
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        rows, workers = -(-len(problem.y) // CHUNKS), list(client.nthreads())
        for name, values in ("X", problem.X), ("y", problem.y):
            chunks = []
            for place in range(CHUNKS):
                chunk = values[place * rows : (place + 1) * rows]
                held = client.scatter(chunk, workers=workers[place % 2], direct=True)
                chunks.append(da.from_delayed(held, chunk.shape, chunk.dtype))
            # Scattered arrays can land at odd addresses, which would slow the peer down.
            client.publish_dataset(**{name: da.concatenate(chunks).map_blocks(np.copy).persist()})
        pipe.send(cluster.scheduler_address)
        pipe.recv()


@contextmanager
def _cluster(problem: Problem) -> Iterator[str]:
    """In a process of its own, because every timing is a forked child that connects to it."""
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(problem, theirs))
    server.start()
    theirs.close()
    address = ours.recv()
    try:
        yield address
    finally:
        ours.send("stop")
        server.join()


def _entrant(
    name: str, address: str, fit: Callable[..., Any], answer: Callable[[Any], Any], tol: float | None = None
) -> Entrant:
    def on_cluster(tol: float | None) -> SimpleNamespace:
        from distributed import Client

        with Client(address) as client:
            X, y = client.get_dataset("X"), client.get_dataset("y")
            start = time.perf_counter()
            model = fit(X, y, tol)
            return SimpleNamespace(own_seconds=time.perf_counter() - start, model=model)

    return Entrant(name, on_cluster, lambda result: answer(result.model), tol, [Threads(1, 1)], startup=1.0)


def _contest(problem: Problem, address: str, *_: float | Path) -> Contest:
    from dask_ml.linear_model import LogisticRegression

    def theirs(solver: str, X: Any, y: Any, tol: float) -> Any:
        # Scaling the columns first, its default, costs passes and gains nothing on these.
        more = {"normalize": False} | ({"reltol": tol, "abstol": tol / 100} if solver == "admm" else {})
        more |= {"regularizer": None} if solver == "lbfgs" else {}
        settings = {"C": float("inf"), "tol": tol, "max_iter": MAX_ITER, "solver_kwargs": more}
        return LogisticRegression(solver=solver, **settings).fit(X, y)

    return Contest(
        _entrant("slopewise", address, lambda X, y, _: sw.fit(X, y), partial(our_coef, problem)),
        [
            _entrant(f"dask-ml {solver}", address, partial(theirs, solver), estimator_coef, tol)
            for solver, tol in SOLVERS.items()
        ],
        problem.judge,
    )


def _run(scale: float, only_ours: bool) -> Row:
    problem = synthetic.logistic(ROWS * scale, COLUMNS)
    with _cluster(problem) as address:
        return timed(NAME, WORK, target=5)(partial(_contest, problem, address)).run(scale, only_ours)


dask = Race(NAME, WORK, _run)
