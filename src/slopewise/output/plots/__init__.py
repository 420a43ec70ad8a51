"""The plots, each a Matplotlib figure. They use neither pyplot nor Matplotlib's global settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from matplotlib.figure import Figure

from slopewise.errors import InputError
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.output.plots import classes, fitted, residuals, terms, training
from slopewise.output.plots.canvas import Canvas
from slopewise.output.plots.subject import Subject
from slopewise.table.names import quoted

KINDS: dict[str, Callable[[Subject], Canvas]] = {
    "fit": fitted.fit,
    "importance": terms.importance,
    "coefficients": terms.coefficients,
    "predicted": residuals.predicted,
    "residuals": residuals.residuals,
    "qq": residuals.qq,
    "roc": classes.roc,
    "precision_recall": classes.precision_recall,
    "calibration": classes.calibration,
    "confusion": classes.confusion,
    "cost": training.cost,
    "path": training.path,
    "cv": training.cv,
}


def plot(kind: str, record: Record, rows: Mapping[str, NewRows]) -> Figure:
    draw = KINDS.get(str(kind).lower().replace("-", "_"))
    if draw is None:
        raise InputError(f"There is no plot {quoted(str(kind))}; the plots are {', '.join(KINDS)}.")
    return draw(Subject(record, rows)).figure
