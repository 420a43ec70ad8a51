"""Which terms matter, and by how much."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import MaxNLocator

from slopewise.design.encoding import take_rows
from slopewise.design.recipe import input_names
from slopewise.linalg import Array
from slopewise.model.figures import coefficient_figures
from slopewise.model.record import Record
from slopewise.model.scoring import Scored, scores_from
from slopewise.objectives.curvature import centred
from slopewise.output.plots.canvas import COLOURS, GUIDE, MARKERS, Canvas, label_ticks, log_ticks, short
from slopewise.output.plots.subject import Judged, NoSuchPlot, Subject, rows_phrase, source_of

_MOST_BARS = 15
_MOST_INTERVALS = 24
_MOST_CLASSES_SIDE_BY_SIDE = 4
_MOST_SHUFFLED, _SHUFFLED_ROWS = 60, 1000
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
    record, (names, sizes), shuffled = subject.record, influence(subject), _is_shuffled(subject)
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


def influence(subject: Subject) -> tuple[list[str], Array]:
    """Each effect or column, and the standard deviation of its part of the score (softmax: the largest)."""
    record, effects = subject.record, subject.record.recipe.effects
    owners = np.repeat(np.arange(len(effects)), np.array([effect.width for effect in effects], dtype=np.intp))
    sizes = _network_influence(subject, owners) if record.hidden else _part_spreads(record, owners)
    if parts_overlap(record) and subject.rows:
        names = input_names(effects[at] for at in np.argsort(-sizes, kind="stable"))
        return names, _column_influence(subject, names)
    return [effect.name for effect in effects], sizes


def _part_spreads(record: Record, owners: Array) -> Array:
    mean, spread = record.term_mean[1:], record.term_spread[1:]
    variance = np.zeros(len(record.recipe.effects))
    for coef in centred(record.coef)[:, 1:]:
        own, means, squared_means = (
            np.bincount(owners, values, len(variance))
            for values in ((coef * spread) ** 2, coef * mean, (coef * mean) ** 2)
        )
        # At most one of an effect's terms is not zero in a row, which fixes their covariances.
        variance = np.maximum(variance, own + (squared_means - means**2))
    return np.asarray(np.sqrt(variance))


def parts_overlap(record: Record) -> bool:
    """Terms that share a column, as year and year:group do, can have huge parts that cancel."""
    names = [name for effect in record.recipe.effects for name in input_names([effect])]
    return len(set(names)) < len(names)


def is_flag(record: Record) -> Array:
    """The terms that hold only 0 and 1, as their moments show."""
    mean = record.term_mean
    return np.asarray(np.isclose(record.term_spread**2, mean * (1 - mean), rtol=1e-6, atol=0))


def _is_shuffled(subject: Subject) -> bool:
    return bool(subject.rows and (subject.record.hidden or parts_overlap(subject.record)))


def _sample(part: Judged) -> tuple[Array, Array]:
    """Rows in equal steps through the running weight, so that they count by it, and a shuffle of them."""
    total = np.cumsum(part.weights)
    picks = np.searchsorted(total, (np.arange(_SHUFFLED_ROWS) + 0.5) / _SHUFFLED_ROWS * total[-1])
    return picks, np.random.default_rng(0).permutation(_SHUFFLED_ROWS)


def _shift(change: Array) -> float:
    """The difference of two draws has twice the variance of one."""
    return float(np.nan_to_num(np.sqrt(np.mean(centred(change) ** 2, axis=1).max() / 2), posinf=0))


def _column_influence(subject: Subject, names: list[str]) -> Array:
    part, sizes = subject.sets[0], np.zeros(len(names))
    picks, order = _sample(part)
    columns = {name: take_rows(column, part.places[picks]) for name, column in part.rows.columns().items()}

    def scored(*shuffled: str) -> Scored:
        changed = columns | {name: take_rows(columns[name], order) for name in shuffled}
        return Scored.of(subject.record, part.rows.encode_columns(changed, len(picks), part.rows.fill))

    before = scored().scores
    for at, after in enumerate(map(scored, names[:_MOST_SHUFFLED])):
        sizes[at] = _shift((after.scores - before)[:, ~after.unusable])
    return sizes


def _network_influence(subject: Subject, owners: Array) -> Array:
    record, part = subject.record, subject.sets[0]
    picks, order = _sample(part)
    x, first = part.block.x.take(picks), record.layers[0]
    sums = x.times(first)
    before = scores_from(record, sums)
    sizes = np.zeros(len(record.recipe.effects))
    reach = np.bincount(owners, (np.abs(first).sum(axis=0) * record.term_spread)[1:], len(sizes))
    for effect in np.argsort(-reach, kind="stable")[:_MOST_SHUFFLED]:
        # The effect's share of the first layer is swapped between rows; the other layers follow.
        share = x.times(first * np.append(False, owners == effect))
        sizes[effect] = _shift(scores_from(record, sums + (share[:, order] - share)) - before)
    return sizes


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
