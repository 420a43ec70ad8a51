"""How a model of amounts errs."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from slopewise.linalg import Array
from slopewise.output.plots.canvas import GUIDE, INK, MARKERS, Canvas, date_ticks
from slopewise.output.plots.subject import Judged, NoSuchPlot, Subject, binned_means, dots_note, source_of

_ROWS_PER_BIN = 30


def predicted(subject: Subject) -> Canvas:
    subject.require(not subject.record.loss.classifies, "linear")
    target = subject.record.target
    canvas = Canvas("Actual against predicted", source_of(*subject.sets))
    _scatter(canvas, subject, [part.block.y for part in subject.sets])
    centre = float(subject.sets[0].mean.mean())
    canvas.axes.axline((centre, centre), slope=1, **GUIDE)
    canvas.name_axes(f"predicted {target.name}", f"actual {target.name}")
    if target.type.kind == "date":
        date_ticks(canvas.axes.yaxis)
    return canvas.finish(
        "A perfect model would put every dot on the dashed line." + dots_note(*subject.sets, extremes=True)
    )


def residuals(subject: Subject) -> Canvas:
    subject.require(not subject.record.loss.classifies, "linear")
    first = subject.sets[0]
    canvas = Canvas("Residuals", source_of(*subject.sets))
    errors = [_errors(part) / _spread(subject, part) for part in subject.sets]
    _scatter(canvas, subject, errors)
    canvas.axes.axhline(0, **GUIDE)
    caption = "Look for an even band around zero. A bend suggests a missing term; a funnel, unequal variance."
    if (n_bins := min(len(first.places) // _ROWS_PER_BIN, 20)) >= 3 and np.ptp(first.mean):
        x, y = binned_means(first.mean[0], errors[0], first.weights, n_bins)
        canvas.axes.plot(x, y, color=INK, linewidth=1.4)
        caption += f" The solid line is the local average of the {first.name} rows."
    height = "actual − predicted" + ", in standard deviations" * (not subject.record.loss.is_quadratic)
    canvas.name_axes(f"predicted {subject.record.target.name}", height)
    return canvas.finish(caption + dots_note(*subject.sets, extremes=True))


def qq(subject: Subject) -> Canvas:
    subject.require(subject.record.loss.is_quadratic, "linear")
    canvas = Canvas("Normal Q-Q plot of the residuals", source_of(*subject.sets))
    handles = []
    for part, marker in zip(subject.sets, MARKERS, strict=False):
        errors = _errors(part)
        order = np.argsort(errors)
        errors, weights = errors[order], part.weights[order]
        errors -= np.average(errors, weights=weights)
        spread = np.sqrt(np.average(errors**2, weights=weights))
        if spread <= 1e-14 * np.abs(part.block.y).max():
            raise NoSuchPlot("The residuals do not vary, so they have no Q-Q plot.")
        shares = (np.cumsum(weights) - weights / 2) / weights.sum()
        # Every row of the tails, where the news is, and ever fewer towards the middle.
        ranks = np.unique(np.geomspace(1, len(errors), 600).round().astype(np.intp)) - 1
        shown = np.union1d(ranks, len(errors) - 1 - ranks)
        normal = [NormalDist().inv_cdf(share) for share in np.clip(shares[shown], 1e-15, 1 - 1e-15)]
        handles.append(
            canvas.axes.scatter(normal, errors[shown] / spread, 12, part.colour, marker=marker, linewidths=0)
        )
    canvas.axes.axline((0, 0), slope=1, **GUIDE)
    canvas.name_axes("normal quantile", "residual, in standard deviations")
    if len(handles) > 1:
        canvas.legend(handles, list(subject.rows))
    return canvas.finish(
        "Normal errors follow the dashed line. Ends that curl away from it mean outliers or skew, "
        "which make prediction intervals unreliable."
    )


def _errors(part: Judged) -> Array:
    return np.asarray(part.block.y - part.mean[0])


def _spread(subject: Subject, part: Judged) -> Array:
    """With a canonical link, a row's variance goes as the curvature."""
    return np.asarray(np.sqrt(subject.record.loss.second_derivatives(part.mean)[0, 0]))


def _scatter(canvas: Canvas, subject: Subject, heights: list[Array]) -> None:
    handles = []
    for part, height, marker in zip(subject.sets, heights, MARKERS, strict=False):
        dots = part.dots(_errors(part))
        areas = part.dot_areas(dots).clip(max=np.inf if part is subject.sets[0] else 24)
        x, y = part.mean[0, dots], height[dots]
        handles.append(canvas.axes.scatter(x, y, areas, part.colour, marker=marker, alpha=0.6, linewidths=0))
    if subject.record.target.type.kind == "date":
        date_ticks(canvas.axes.xaxis)
    if len(handles) > 1:
        canvas.legend(handles, list(subject.rows))
