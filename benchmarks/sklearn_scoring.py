"""The script that `slopewise predict` replaces, or without OUT, `evaluate`. Arguments: MODEL FILE [OUT]."""

import json
import pickle
import sys
from pathlib import Path

import polars as pl
from sklearn import metrics

model, file, *out = sys.argv[1:]
table = pl.read_csv(file)
chance = pickle.loads(Path(model).read_bytes()).predict_proba(table.drop("y").to_numpy())[:, 1]
if out:
    table.with_columns(prediction=(chance > 0.5).astype(int), chance=chance).write_csv(out[0])
else:
    y = table["y"].to_numpy()
    figures = {
        "accuracy": metrics.accuracy_score(y, chance > 0.5),
        "log_loss": metrics.log_loss(y, chance),
        "auc": metrics.roc_auc_score(y, chance),
    }
    print(json.dumps(figures))
