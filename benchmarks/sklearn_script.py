"""The script that `slopewise fit` replaces. Arguments: FILE OUT SOLVER TOL."""

import json
import sys
from pathlib import Path

import polars as pl
from sklearn.linear_model import LogisticRegression

file, out, solver, tol = sys.argv[1:]
table = pl.read_csv(file)
model = LogisticRegression(C=float("inf"), solver=solver, tol=float(tol), max_iter=100_000)
model.fit(table.drop("y").to_numpy(), table["y"].to_numpy())
Path(out).write_text(json.dumps([*model.intercept_, *model.coef_[0]]))
