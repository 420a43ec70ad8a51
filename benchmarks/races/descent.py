"""Logistic regression by gradient descent, against a PyTorch loop that takes the same steps."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import special

from benchmarks import synthetic
from benchmarks.entrants import ours
from benchmarks.harness import Contest, timed
from benchmarks.problem import Problem
from benchmarks.timing import THREAD_CHOICES, Entrant

LR = 0.1
TORCH_THREADS = [threads for threads in THREAD_CHOICES if threads.blas == threads.openmp]
Batches = Sequence[slice | np.ndarray]


def _torch_loop(problem: Problem, batches: Batches, dtype: type) -> Entrant:
    """Converting and shuffling are off the clock, and there is no DataLoader."""
    import torch

    X, y = (torch.from_numpy(part.astype(dtype)) for part in (problem.X, problem.y[:, None]))
    batches = [rows if isinstance(rows, slice) else torch.from_numpy(rows) for rows in batches]

    def fit(_: None) -> torch.nn.Linear:
        torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
        line = torch.nn.Linear(X.shape[1], 1, dtype=X.dtype)
        for parameter in line.parameters():
            torch.nn.init.zeros_(parameter)
        optimizer = torch.optim.SGD(line.parameters(), lr=LR)
        for rows in batches:
            inputs, targets = (
                (X, y) if isinstance(rows, slice) else (X.index_select(0, rows), y.index_select(0, rows))
            )
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(line(inputs), targets).backward()
            optimizer.step()
        return line

    def answer(line: torch.nn.Linear) -> np.ndarray:
        return np.append(line.bias.detach().numpy(), line.weight.detach().numpy()).astype(float)[:, None]

    # A first optimizer imports much of PyTorch, which no child should pay for.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=LR)
    return Entrant(f"PyTorch {np.dtype(dtype)}", fit, answer, threads=TORCH_THREADS)


def _contest(problem: Problem, batches: Batches, **options: int) -> Contest:
    """Everybody must end at the cost that a plain NumPy loop reaches."""

    def judge(_: np.ndarray):
        coef = np.zeros(1 + problem.X.shape[1])
        for rows in batches:
            X = problem.X[rows]
            errors = special.expit(X @ coef[1:] + coef[0]) - problem.y[rows]
            coef -= LR * np.append(errors.sum(), errors @ X) / len(X)
        expected = problem.evaluate(coef[:, None])[0]
        return lambda answer: abs(problem.evaluate(answer)[0] / expected - 1)

    peers = [_torch_loop(problem, batches, dtype) for dtype in (np.float32, np.float64)]
    return Contest(ours(problem, solver="gd", lr=LR, **options), peers, judge)


def _one_epoch(scale: float, size: int) -> Contest:
    problem = synthetic.logistic(1e6 * scale, 50)
    # The order in which slopewise takes the rows with seed 0.
    order = np.random.default_rng([0, 1]).permutation(len(problem.y))
    return _contest(problem, np.split(order, range(size, len(order), size)), epochs=1, batch_size=size)


@timed("descent-small", "5,000 full-batch steps, logistic, 759 x 8", target=20)
def small(_: float, __: Path) -> Contest:
    return _contest(synthetic.logistic(759, 8), [slice(None)] * 5000, epochs=5000)


@timed("descent-large", "200 full-batch steps, logistic, 1M x 50", target=2)
def large(scale: float, _: Path) -> Contest:
    return _contest(synthetic.logistic(1e6 * scale, 50), [slice(None)] * 200, epochs=200)


@timed("descent-batches", "An epoch in batches of 64, logistic, 1M x 50", target=5)
def batches(scale: float, _: Path) -> Contest:
    return _one_epoch(scale, 64)


@timed("descent-batches-256", "An epoch in batches of 256, logistic, 1M x 50", target=5)
def large_batches(scale: float, _: Path) -> Contest:
    return _one_epoch(scale, 256)
