"""The whole command, from process start to saved model, against a polars + scikit-learn script."""

import json
import pickle
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import START_TOL, our_coef
from benchmarks.harness import Contest, agreement, timed
from benchmarks.isolation import in_child
from benchmarks.problem import Problem
from benchmarks.timing import Entrant

COMMAND = Path(sysconfig.get_path("scripts"), "slopewise")
SCRIPT = Path(__file__).parents[1] / "sklearn_script.py"
SCORING_SCRIPT = SCRIPT.with_name("sklearn_scoring.py")
DECIMALS = 6
CELL_BYTES = DECIMALS + 3.5  # a digit, the point, the comma, and a sign half of the time


def _call(*command: object) -> bytes:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True).stdout


def _write(rows: float, columns: int, file: Path) -> Problem:
    problem = synthetic.logistic(rows, columns)
    problem = replace(problem, X=problem.X.round(DECIMALS))  # judge on what the file holds
    in_child(
        lambda: (
            pl.from_numpy(problem.X, problem.columns)
            .with_columns(y=problem.y)
            .write_csv(file, float_precision=DECIMALS)
        )
    )
    return problem


def _contest(rows: float, columns: int, folder: Path) -> Contest:
    file, out = folder / "table.csv", folder / "model.json"
    problem = _write(rows, columns, file)
    ours = Entrant(
        "slopewise",
        lambda _: _call(COMMAND, "fit", file, "--target", "y", "--out", out),
        lambda _: our_coef(problem, sw.load(out)),
    )
    peers = [
        Entrant(
            f"polars + scikit-learn {solver}",
            lambda tol, solver=solver: _call(sys.executable, "-W", "ignore", SCRIPT, file, out, solver, tol),
            lambda _: np.array(json.loads(out.read_text()))[:, None],
            START_TOL,
        )
        for solver in ("newton-cholesky", "lbfgs")
    ]
    return Contest(ours, peers, problem.judge)


@timed("command-small", "The whole command, logistic, 1,000-row CSV", target=2.5)
def small(_: float, folder: Path) -> Contest:
    return _contest(1000, 8, folder)


@timed("command-large", "The whole command, logistic, 250 MB CSV", target=2.5)
def large(scale: float, folder: Path) -> Contest:
    return _contest(250e6 * scale / (50 * CELL_BYTES), 50, folder)


def _scoring_files(scale: float, folder: Path) -> tuple[Path, Path, Path]:
    """A table, our model of it and scikit-learn's."""
    file, ours, theirs = folder / "table.csv", folder / "model.json", folder / "model.pickle"
    problem = _write(500_000 * scale, 20, file)
    _call(COMMAND, "fit", file, "--target", "y", "--out", ours)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    theirs.write_bytes(in_child(lambda: pickle.dumps(peer.fit(problem.X, problem.y))))
    return file, ours, theirs


@timed("use-predict-command", "Predict 500,000 x 20, CSV to CSV, the whole command", target=1)
def predict(scale: float, folder: Path) -> Contest:
    (file, model, pickled), out = _scoring_files(scale, folder), folder / "scored.csv"

    def last_column(_: object) -> np.ndarray:
        return pl.read_csv(out).select(pl.selectors.numeric()).to_series(-1).to_numpy()

    ours = Entrant("slopewise", lambda _: _call(COMMAND, "predict", model, file, "--out", out), last_column)
    peer = Entrant(
        "polars + scikit-learn",
        lambda _: _call(sys.executable, SCORING_SCRIPT, pickled, file, out),
        last_column,
    )
    return Contest(ours, [peer], agreement)


@timed("use-evaluate-command", "Evaluate 500,000 x 20, the whole command", target=1)
def evaluate(scale: float, folder: Path) -> Contest:
    file, model, pickled = _scoring_files(scale, folder)

    def figures(printed: bytes) -> list[float]:
        return [json.loads(printed)[name] for name in ("accuracy", "log_loss", "auc")]

    ours = Entrant("slopewise", lambda _: _call(COMMAND, "evaluate", model, file, "--json"), figures)
    peer = Entrant(
        "polars + scikit-learn", lambda _: _call(sys.executable, SCORING_SCRIPT, pickled, file), figures
    )
    return Contest(ours, [peer], agreement)
