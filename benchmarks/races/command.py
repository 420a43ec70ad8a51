"""The whole command, from process start to saved model, against a polars + scikit-learn script."""

import json
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import START_TOL, our_coef
from benchmarks.harness import Contest, timed
from benchmarks.isolation import in_child
from benchmarks.timing import Entrant

COMMAND = Path(sysconfig.get_path("scripts"), "slopewise")
SCRIPT = Path(__file__).parents[1] / "sklearn_script.py"
DECIMALS = 6
CELL_BYTES = DECIMALS + 3.5  # a digit, the point, the comma, and a sign half of the time


def _call(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)


def _contest(rows: float, columns: int, folder: Path) -> Contest:
    problem = synthetic.logistic(rows, columns)
    problem = replace(problem, X=problem.X.round(DECIMALS))  # judge on what the file holds
    file, out = folder / "table.csv", folder / "model.json"
    in_child(
        lambda: (
            pl.from_numpy(problem.X, problem.columns)
            .with_columns(y=problem.y)
            .write_csv(file, float_precision=DECIMALS)
        )
    )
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
