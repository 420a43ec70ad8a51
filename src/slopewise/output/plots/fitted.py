"""The model drawn over its rows: a line or curve for one input, a map for two."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm, to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from slopewise.linalg import Array
from slopewise.model.scoring import Scored
from slopewise.output.plots.canvas import (
    COLOURS,
    GREY,
    INK,
    MARKERS,
    Canvas,
    date_ticks,
    plain_numbers,
    short,
)
from slopewise.output.plots.classes import outcome
from slopewise.output.plots.inputs import Input, Inputs
from slopewise.output.plots.subject import NoSuchPlot, Subject, binned_means, dots_note, source_of

_MAP_POINTS = 240
# Hundreds of classes get a coarser map.
_MOST_MAP_SCORES = 6e6
_MOST_LABELLED_DOTS = 8


def fit(subject: Subject) -> Canvas:
    record, names = subject.record, subject.record.active_inputs()
    if not 1 <= len(names) <= 2:
        raise NoSuchPlot(f"The fit can be drawn for one or two inputs, and this model has {len(names):,}.")
    inputs = Inputs(record, names, subject.sets[0])
    # A second input that has a few levels gives each a curve of its own.
    few_levels = 0 < len(inputs.axes[-1].levels or []) <= len(COLOURS)
    if len(names) == 1 or (few_levels and record.model != "softmax"):
        canvas, caption = (_class_curves if record.model == "softmax" else _curves)(subject, inputs)
    elif not record.loss.classifies or record.target.proportions:
        canvas, caption = _surface(subject, inputs)
    else:
        canvas, caption = _regions(subject, inputs)
    inputs.axes[0].mark(canvas.axes.xaxis)
    if record.recipe.offsets_given or record.recipe.offset_columns().difference(names):
        caption += " The offset is held at its median, so rows with another offset lie off the fit."
    return canvas.finish(caption + dots_note(inputs.part))


def _curves(subject: Subject, inputs: Inputs) -> tuple[Canvas, str]:
    record, part, (across, *rest) = subject.record, inputs.part, inputs.axes
    canvas = Canvas("The fitted model", source_of(part))
    groups = rest[0].level_names if rest else [""]
    group_of = rest[0].at if rest else np.zeros(len(across.at))
    dots, two_valued = part.dots(), record.model == "logistic" and not record.target.proportions
    dot_x, areas = across.scattered(dots, 0.25 / len(groups)), part.dot_areas(dots)
    dot_y = part.block.y[dots] + two_valued * np.random.default_rng(0).uniform(-0.025, 0.025, len(dots))
    lines = []
    for group, colour in enumerate(COLOURS[: len(groups)]):
        shift = (group - (len(groups) - 1) / 2) * 0.7 / len(groups) if across.levels else 0.0
        own = group_of[dots] == group
        style: dict[str, Any] = {"marker": MARKERS[group], "alpha": 0.45, "linewidths": 0}
        canvas.axes.scatter(dot_x[own] + shift, dot_y[own], areas[own], colour, **style)
        x = across.span(group_of == group)
        scored = inputs.score(x, *[np.full(len(x), group)] * len(rest))
        lines.append(
            _draw_estimate(canvas, across, x + shift, _estimates(scored)[0], colour if rest else INK)
        )
    caption = _estimate_words(subject, across)
    if two_valued:
        caption += (
            f" Dots at the top are rows of {record.target.class_names()[1]}; those below are the others."
        )
        if not rest and _draw_shares(canvas, inputs, part.block.y, INK):
            caption += " Rings are the observed shares in groups of rows."
    if rest:
        canvas.legend(lines, groups, rest[0].name)
    if record.model == "linear" and record.target.type.kind == "date":
        date_ticks(canvas.axes.yaxis)
    canvas.name_axes(across.name, outcome(subject) if record.loss.classifies else record.target.name)
    return canvas, caption


def _class_curves(subject: Subject, inputs: Inputs) -> tuple[Canvas, str]:
    target, part, across = subject.record.target, inputs.part, inputs.axes[0]
    canvas = Canvas("The probability of each class", source_of(part))
    x = across.span(slice(None))
    estimates, count = _estimates(inputs.score(x)), len(subject.followed)
    lines, ringed = [], False
    for turn, place in enumerate(subject.followed):
        shift = (turn - (count - 1) / 2) * 0.6 / count if across.levels else 0.0
        lines.append(_draw_estimate(canvas, across, x + shift, estimates[place], COLOURS[turn]))
        ringed = _draw_shares(canvas, inputs, part.block.y == place, COLOURS[turn])
    canvas.legend(lines, [target.class_names()[place] for place in subject.followed], target.name)
    canvas.name_axes(across.name, "probability")
    rings = " Rings are the observed shares in groups of rows." * ringed
    return canvas, _estimate_words(subject, across) + rings + subject.followed_note


def _estimates(scored: Scored) -> Array:
    """By score and point: the estimate, then the ends of its interval if the model has them."""
    if scored.record.covariance_root is not None:
        ends = scored.intervals("confidence", 0.95)
    elif not scored.record.loss.classifies:
        ends = scored.predictions()[..., None]
    else:
        ends = scored.probabilities()[:, -len(scored.scores) :, None]
    return ends.reshape(len(ends), len(scored.scores), -1).transpose(1, 0, 2)


def _estimate_words(subject: Subject, across: Input) -> str:
    mark, interval = ("Diamonds", "bars") if across.levels else ("Lines", "bands")
    rest = (
        "" if subject.record.covariance_root is None else f", and {interval} their 95% confidence intervals"
    )
    return f"{mark} are the model's predictions{rest}."


def _draw_estimate(canvas: Canvas, across: Input, x: Array, ends: Array, colour: str) -> Line2D:
    axes, estimate, interval = canvas.axes, ends[:, 0], (ends[:, -2:] if ends.shape[1] > 1 else None)
    if across.levels:
        if interval is not None:
            axes.vlines(x, interval[:, 0], interval[:, 1], colour, linewidth=2)
        return axes.plot(x, estimate, "D", color=colour, markeredgecolor="white", markersize=7)[0]
    if interval is not None:
        axes.fill_between(x, interval[:, 0], interval[:, 1], color=colour, alpha=0.15, linewidth=0)
    return axes.plot(x, estimate, color=colour, linewidth=2)[0]


def _draw_shares(canvas: Canvas, inputs: Inputs, truth: Array, colour: str) -> bool:
    across, known = inputs.axes[0], ~np.isnan(inputs.axes[0].at)
    n_bins = min(known.sum() // 15, 12)
    if across.levels or n_bins < 3:
        return False
    x, y = binned_means(across.at[known], truth[known], inputs.part.weights[known], n_bins)
    canvas.axes.plot(x, y, "o", color=colour, markerfacecolor="white", markersize=5)
    return True


def _map(title: str, inputs: Inputs) -> tuple[Canvas, Array, Array, Scored]:
    across, up = inputs.axes
    canvas = Canvas(title, source_of(inputs.part), 4.3)
    few_rows = len(across.at) < 20
    points = min(_MAP_POINTS, int((_MOST_MAP_SCORES / len(inputs.record.coef)) ** 0.5))
    x, y = np.meshgrid(*(axis.grid(points, 0.25 if few_rows else 0.05) for axis in inputs.axes))
    canvas.axes.grid(False)
    canvas.axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    canvas.name_axes(across.name, up.name)
    up.mark(canvas.axes.yaxis)
    return canvas, x, y, inputs.score(x.ravel(), y.ravel())


def _surface(subject: Subject, inputs: Inputs) -> tuple[Canvas, str]:
    canvas, x, y, scored = _map("The fitted surface", inputs)
    part, dots = inputs.part, inputs.part.dots()
    heights = np.where(scored.unusable, np.nan, subject.record.loss.mean(scored.scores)[0]).reshape(x.shape)
    truth = part.block.y[dots]
    levels = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(truth.min(), truth.max())
    scale: dict[str, Any] = {"cmap": "viridis", "norm": BoundaryNorm(levels, 256, clip=True)}
    image = canvas.axes.imshow(heights, interpolation_stage="data", **_covering(x, y), **scale)
    across, up = (axis.scattered(dots) for axis in inputs.axes)
    areas = 1.5 * part.dot_areas(dots)
    canvas.axes.scatter(across, up, areas, truth, edgecolors="white", linewidths=0.4, zorder=3, **scale)
    bar = canvas.figure.colorbar(image, ax=canvas.axes, format=plain_numbers())
    bar.ax.tick_params(labelsize=9, colors=GREY, labelcolor=INK)
    bar.set_label(short(subject.record.target.name, 36), color=INK, size=10)
    if subject.record.target.type.kind == "date":
        date_ticks(bar.ax.yaxis)
    return (
        canvas,
        "The background is the prediction and the dots are the true values: a dot that blends in fits well.",
    )


def _regions(subject: Subject, inputs: Inputs) -> tuple[Canvas, str]:
    record, part, dots = subject.record, inputs.part, inputs.part.dots()
    canvas, x, y, scored = _map("Decision regions", inputs)
    chances = np.nan_to_num(scored.probabilities()).T.reshape(-1, *x.shape)
    palette = np.tile(to_rgb(GREY), (len(chances), 1))
    palette[subject.followed] = [to_rgb(colour) for colour in COLOURS[: len(subject.followed)]]
    second, best = np.partition(chances, -2, axis=0)[-2:]
    # Steps of depth read as contour lines, and white means undecided.
    depth = np.where(best - second > 1e-6, np.ceil((best - second) * 5) / 5, 0)[..., None]
    winner = chances.argmax(axis=0)
    canvas.axes.imshow(1 - 0.3 * depth * (1 - palette[winner]), **_covering(x, y))
    across, up = (axis.scattered(dots) for axis in inputs.axes)
    areas, keys = 1.8 * part.dot_areas(dots), []
    for place, colour, marker in zip(subject.followed, COLOURS, MARKERS, strict=False):
        lead = chances[place] - np.where(winner == place, second, best)
        if lead.max() > 1e-6 and lead.min() < -1e-6:
            lead = np.where(scored.unusable.reshape(x.shape), np.nan, lead)
            canvas.axes.contour(x, y, lead, [0], colors=INK, linewidths=1, linestyles="solid")
        own = part.block.y[dots] == place
        style: dict[str, Any] = {"marker": marker, "edgecolors": "white", "linewidths": 0.4}
        # The rarer class lies on top.
        canvas.axes.scatter(across[own], up[own], areas[own], colour, zorder=4 - own.mean(), **style)
        keys.append(Line2D([], [], color=colour, marker=marker, linestyle=""))
    canvas.legend(
        keys, [record.target.class_names()[place] for place in subject.followed], record.target.name
    )
    caption = "The shade is the predicted class, deeper where it is surer; the dots are the true classes."
    if not depth.any():
        caption = "The model found no boundary that beats a coin toss."
        canvas.axes.text(
            0.5,
            0.5,
            "The model is undecided\neverywhere.",
            transform=canvas.axes.transAxes,
            ha="center",
            va="center",
            color=GREY,
            size=11,
        )
    if record.model == "logistic" and len(part.places) <= _MOST_LABELLED_DOTS:
        for chance, *point in zip(part.mean[0, dots], across, up, strict=True):
            style = {"textcoords": "offset points", "ha": "center", "color": INK, "size": 9}
            canvas.axes.annotate(f"{chance:.2f}", (point[0], point[1]), (0, 9), **style)
        caption += f" Above each dot is its predicted {outcome(subject)}."
    return canvas, caption + _boundary_words(subject, inputs) + subject.followed_note


def _boundary_words(subject: Subject, inputs: Inputs) -> str:
    if subject.record.hidden:
        return " Hidden layers let the boundary bend."
    effects = subject.record.recipe.effects
    if all(len(effect.factors) == 1 and isinstance(effect.factors[0].value, str) for effect in effects):
        straight = " Boundaries are straight unless you add a hidden layer (--hidden 4) or an interaction."
        return straight * all(axis.levels is None for axis in inputs.axes)
    return ""


def _covering(x: Array, y: Array) -> dict[str, Any]:
    extent = x.min(), x.max(), y.min(), y.max()
    return {"extent": extent, "origin": "lower", "aspect": "auto", "interpolation": "bilinear"}
