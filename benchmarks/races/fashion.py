"""Fits of Fashion-MNIST (Zalando Research). Neither glum nor statsmodels fits a softmax ridge."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.entrants import ours, sklearn_logistic
from benchmarks.harness import Contest, timed
from benchmarks.problem import Problem
from benchmarks.races.penalized import path_contest, tasks
from benchmarks.timing import THREAD_CHOICES

FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def _read(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header_bytes)


def _contest(scale: float, pool: int) -> Contest:
    y = _read("train-labels-idx1-ubyte.gz", 8)[: round(60_000 * scale)].astype(int)
    pixels = _read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28 // pool, pool, 28 // pool, pool)
    X = pixels[: len(y)].mean(axis=(2, 4)).reshape(len(y), -1) / 255
    problem = Problem("softmax", X, y, alpha=1 / len(y))
    peers = [
        sklearn_logistic(problem, "newton-cg"),
        # Its time is all large matrix products, and each try at another thread count would take minutes.
        replace(sklearn_logistic(problem, "newton-cholesky"), threads=THREAD_CHOICES[:1]),
        sklearn_logistic(problem, "lbfgs"),
    ]
    return Contest(
        ours(problem, model="softmax", alpha=problem.alpha, standardize=False), peers, problem.judge
    )


@timed("fashion-196", "Softmax ridge, Fashion-MNIST pooled 2 x 2, 60,000 x 196", target=10)
def pooled(scale: float, _: Path) -> Contest:
    return _contest(scale, pool=2)


@timed("fashion-784", "Softmax ridge, Fashion-MNIST, 60,000 x 784", target=10)
def full(scale: float, _: Path) -> Contest:
    return _contest(scale, pool=1)


@timed("l1-pixels", "L1 logistic path, 100 alphas, Fashion-MNIST's tops, 10,000 x 784", target=1)
def lasso(scale: float, folder: Path) -> Contest:
    y = np.isin(_read("train-labels-idx1-ubyte.gz", 8)[: round(10_000 * scale)], [0, 2, 4, 6]).astype(int)
    X = _read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)[: len(y)]
    X = X[:, X.std(axis=0) > 0]
    return path_contest(tasks.on_grid("logistic", (X - X.mean(axis=0)) / X.std(axis=0), y), folder)
