"""The course of gradient descent, and the choice of a penalty."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import MaxNLocator

from slopewise.linalg import Array
from slopewise.model.record import Record
from slopewise.model.selection import Curve
from slopewise.output.descent import cost_name
from slopewise.output.layout import number
from slopewise.output.plots.canvas import COLOURS, GREY, GUIDE, INK, Canvas, log_ticks
from slopewise.output.plots.subject import NoSuchPlot, Subject, rows_phrase

# Beyond this, Matplotlib's own arithmetic on the axis overflows.
_LARGEST = 1e100


def cost(subject: Subject) -> Canvas:
    record = subject.record
    if record.descent is None:
        raise NoSuchPlot("Only gradient descent has a cost curve; fit with solver gd or adam.")
    history = np.minimum(record.descent.history, _LARGEST)
    canvas = Canvas("Cost during training", rows_phrase("training", record.n_used))
    canvas.axes.plot(history, color=COLOURS[0], linewidth=1.8, marker="o" if len(history) <= 30 else "", ms=4)
    canvas.axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    note = _spread_out(canvas, history)
    canvas.name_axes("epoch", cost_name(record))
    return canvas.finish(
        "A curve that still falls at the end needs more epochs; one that rises or jumps needs a smaller "
        "step (--lr)." + " Batches make it a little rough." * (record.descent.batch_size is not None) + note
    )


def path(subject: Subject) -> Canvas:
    curve = _curve(subject.record)
    canvas = Canvas("Coefficients along the penalty path", rows_phrase("training", subject.record.n_used))
    order = np.argsort(-np.abs(curve.path).max(axis=0), kind="stable")
    named, others = order[: len(COLOURS)], order[len(COLOURS) :]
    if len(others):
        canvas.axes.plot(curve.alphas, curve.path[:, others], color="#c5cbd3", linewidth=0.8)
    lines = [
        canvas.axes.plot(curve.alphas, curve.path[:, place], color=colour, linewidth=1.6)[0]
        for place, colour in zip(named, COLOURS, strict=False)
    ]
    canvas.axes.axvline(curve.best_alpha, **GUIDE)
    _alpha_axis(canvas, "coefficient, scaled column")
    if lines:
        canvas.legend(lines, [curve.path_terms[place] for place in named])
    return canvas.finish(
        "A stronger penalty pulls the coefficients towards zero. The dashed line is the chosen alpha."
    )


def cv(subject: Subject) -> Canvas:
    record, curve = subject.record, _curve(subject.record)
    assert record.selection is not None
    source = f"{record.selection.folds} held-out folds of {rows_phrase('training', record.n_used)}"
    canvas = Canvas("Cross-validation", source)
    axes = canvas.axes
    axes.fill_between(
        curve.alphas, curve.loss - curve.se, curve.loss + curve.se, color=COLOURS[1], alpha=0.15, lw=0
    )
    axes.plot(curve.alphas, curve.loss, color=COLOURS[1], linewidth=1.8)
    marks = [
        axes.axvline(curve.best_alpha, color=INK, linewidth=1, linestyle="--"),
        axes.axvline(curve.alpha_1se, color=GREY, linewidth=1.2, linestyle=":"),
    ]
    note = _spread_out(canvas, curve.loss)
    _alpha_axis(canvas, f"held-out {record.loss.cost_name}")
    canvas.legend(marks, [f"best: {number(curve.best_alpha, 3)}", f"one SE: {number(curve.alpha_1se, 3)}"])
    return canvas.finish(
        "The loss on rows left out of each fit, give or take one standard error. The dotted line is the "
        "strongest penalty that comes within one standard error of the best." + note
    )


def _curve(record: Record) -> Curve:
    if record.selection is None or record.selection.curve is None:
        raise NoSuchPlot("This plot needs a penalty chosen by cross-validation; fit with alpha cv.")
    return record.selection.curve


def _spread_out(canvas: Canvas, losses: Array) -> str:
    """A logarithmic scale, where a plain one would flatten the low losses, and the words that say so."""
    if not 0 < 5 * losses.min() < losses.max():
        return ""
    canvas.axes.set_yscale("log")
    log_ticks(canvas.axes.yaxis)
    return " The scale is logarithmic."


def _alpha_axis(canvas: Canvas, height: str) -> None:
    canvas.axes.set_xscale("log")
    log_ticks(canvas.axes.xaxis)
    canvas.name_axes("alpha (stronger penalty →)", height)
