"""Fits the task in a folder once for each tolerance on standard input, and prints the time it took.

It runs in adelie's own environment.
"""

import os
import sys
import time
import warnings

import adelie
import numpy as np
from scipy import sparse

warnings.simplefilter("ignore")
folder, model, l1_ratio = sys.argv[1:]
os.chdir(folder)
y, alphas, folds = (np.fromfile(name) for name in ("y", "alphas", "folds"))
threads = int(os.environ["OMP_NUM_THREADS"])
if "starts" in os.listdir():  # noqa: PTH208
    rows, starts = (np.fromfile(name).astype(np.int32) for name in ("rows", "starts"))
    X = adelie.matrix.sparse(
        sparse.csc_matrix((np.fromfile("X"), rows, starts), (len(y), len(starts) - 1)), n_threads=threads
    )
else:
    X = np.fromfile("X").reshape(-1, len(y)).T


def fit(tol, weights=None):
    family = (adelie.glm.gaussian if model == "linear" else adelie.glm.binomial)(y, weights=weights)
    limits = {"tol": tol, "irls_tol": tol, "max_iters": 10**8, "early_exit": False}
    return adelie.grpnet(
        X, family, alpha=float(l1_ratio), lmda_path=alphas, n_threads=threads, progress_bar=False, **limits
    )


def held_out_error(tol, held):
    """Its own cross-validation takes no grid or folds. Like this, it gives held-out rows no weight."""
    state = fit(tol, ~held / np.sum(~held))
    z, truth = X[held] @ state.betas.toarray().T + state.intercepts, y[held, None]
    return np.mean((z - truth) ** 2 if model == "linear" else np.logaddexp(0, z) - truth * z, axis=0)


for line in sys.stdin:
    start = time.perf_counter()
    state = fit(float(line))
    errors = [held_out_error(float(line), folds == fold) for fold in np.unique(folds)]
    seconds = time.perf_counter() - start
    np.asarray(state.intercepts).tofile("intercept")
    state.betas.toarray().tofile("coef")
    np.mean(errors or [[]], axis=0).tofile("curve")
    print(seconds, flush=True)
