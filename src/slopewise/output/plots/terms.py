"""Which terms matter, and by how much."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import MaxNLocator

from slopewise.model.figures import coefficient_figures
from slopewise.model.record import Record
from slopewise.output.plots.canvas import COLOURS, GUIDE, MARKERS, Canvas, label_ticks, log_ticks, short
from slopewise.output.plots.influence import influence, is_flag, is_shuffled
from slopewise.output.plots.subject import NoSuchPlot, Subject, rows_phrase, source_of

_MOST_BARS = 15
_MOST_INTERVALS = 24
_MOST_CLASSES_SIDE_BY_SIDE = 4
# Odds ratios beyond e^±60 are drawn at the edge.
_FARTHEST = 60


def coefficients(subject: Subject) -> Canvas:
    record = subject.record
    if record.hidden:
        raise NoSuchPlot("A network has no coefficient for each term; plot its importance or its fit.")
    figures, scores = coefficient_figures(record), record.listed_scores()
    steps = np.where(is_flag(record), 1.0, record.term_spread)
    steps[record.term_spread == 0] = np.nan
    # The estimate and the ends of its interval, by score and term.
    ends = np.stack([figures.get(name, figures["coef"])[scores] * steps for name in ("coef", "low", "high")])
    terms, classes = record.recipe.term_names(), record.target.class_names()
    sizes, series = np.abs(ends[0]), len(scores)
    if series > _MOST_CLASSES_SIDE_BY_SIDE:
        ends, sizes, series = ends.reshape(3, 1, -1), sizes.reshape(1, -1), 1
    drawable = np.flatnonzero(np.isfinite(sizes[0]))
    if not len(drawable):
        raise NoSuchPlot("The model has no term that varies, so there is no coefficient to draw.")
    shown = drawable[np.argsort(-sizes[:, drawable].max(axis=0), kind="stable")][: _MOST_INTERVALS // series]
    labels = [terms[place % len(terms)] for place in shown]
    if series < len(scores):
        labels = [
            f"{classes[scores[at // len(terms)]]}: {name}" for at, name in zip(shown, labels, strict=True)
        ]

    as_odds, has_intervals = "odds_ratio" in figures, "low" in figures
    title = ("Odds ratios" if as_odds else "Coefficients") + " with 95% intervals" * has_intervals
    source = f"{rows_phrase('training', record.n_used)}; numbers per standard deviation"
    canvas = _tall_canvas(title, source, len(shown) * (0.4 + 0.6 * series))
    values = np.exp(np.clip(ends[:, :, shown], -_FARTHEST, _FARTHEST)) if as_odds else ends[:, :, shown]
    if as_odds:
        canvas.axes.set_xscale("log")
    dots = []
    for row, (estimate, low, high) in enumerate(values.transpose(1, 0, 2)):
        heights = np.arange(len(shown)) + (row - (series - 1) / 2) * 0.7 / series
        colour = COLOURS[scores[row] if series > 1 else 0]
        canvas.axes.hlines(heights, low, high, colour, linewidth=1.6)
        dots += canvas.axes.plot(estimate, heights, MARKERS[row], color=colour, markersize=5)
    canvas.axes.plot([float(as_odds)] * 2, [-1, len(shown)], **GUIDE)
    _name_rows(canvas, labels)
    if as_odds:
        log_ticks(canvas.axes.xaxis)
    canvas.name_axes("odds ratio" if as_odds else f"change in {_score_name(record)}")
    if series > 1:
        for row in range(0, len(shown), 2):
            canvas.axes.axhspan(row - 0.5, row + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
        canvas.legend(dots, [classes[score] for score in scores])
    caption = (
        "So that terms can be compared, a number's effect is for a rise of one standard deviation, and a "
        "level's or a flag's is for having it. The table gives each in its own units."
    )
    if record.base_class is not None:
        caption += f" The odds are against {record.base_class}."
    if as_odds and np.any(np.abs(ends[:, :, shown]) > _FARTHEST):
        caption += f" Odds ratios beyond {np.exp(_FARTHEST):.0e} either way are drawn at that limit."
    if has_intervals:
        caption += " An interval that crosses the dashed line is consistent with no effect."
    return canvas.finish(caption + _strongest_note(len(shown), len(drawable)))


def importance(subject: Subject) -> Canvas:
    record, (names, sizes), shuffled = subject.record, influence(subject), is_shuffled(subject)
    if not sizes.any():
        raise NoSuchPlot("No input moves this model's predictions.")
    shown = np.argsort(-sizes, kind="stable")[: min(_MOST_BARS, np.count_nonzero(sizes))]
    source = source_of(subject.sets[0]) if shuffled else rows_phrase("training", record.n_used)
    canvas = _tall_canvas("What moves the predictions", source, len(shown))
    canvas.axes.barh(range(len(shown)), sizes[shown], 0.65, color=COLOURS[0])
    _name_rows(canvas, [names[place] for place in shown])
    canvas.name_axes(f"typical shift in {_score_name(record)}")
    how = "The standard deviation of each input's part of the prediction, a category's levels together."
    if shuffled:
        how = "How far the predictions move when one input is shuffled among the rows."
    return canvas.finish(
        f"{how} Inputs that move together can share or exaggerate their parts."
        + _strongest_note(len(shown), len(sizes))
    )


def _score_name(record: Record) -> str:
    if record.loss.is_quadratic:
        return short(record.target.name, 18)
    return {"logistic": "log odds", "softmax": "class score"}.get(record.model, "the linear predictor")


def _tall_canvas(title: str, source: str, n_rows: float) -> Canvas:
    return Canvas(title, source, max(1.4 + 0.21 * n_rows, 2.6))


def _name_rows(canvas: Canvas, labels: list[str]) -> None:
    label_ticks(canvas.axes.yaxis, labels)
    canvas.axes.set_ylim(len(labels) - 0.4, -0.6)
    canvas.axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _strongest_note(shown: int, total: int) -> str:
    return f" These are the {shown} strongest of {total:,}." if shown < total else ""
