"""How well a classifier ranks, how honest its probabilities are, and what it confuses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.linalg import Array
from slopewise.output.layout import number
from slopewise.output.plots.canvas import COLOURS, GUIDE, INK, MARKERS, Canvas, label_ticks, short
from slopewise.output.plots.subject import NoSuchPlot, Subject, binned_means, rows_phrase, source_of

_MOST_POINTS = 2000
_MOST_NUMBERED, _MOST_NAMED = 12, 30


@dataclass(frozen=True)
class _Ranking:
    """The weight of true and of false alarms as the threshold falls past each distinct probability."""

    name: str
    colour: str
    hits: Array
    false_alarms: Array


def roc(subject: Subject) -> Canvas:
    canvas, rankings = _ranked(subject, "ROC curve")
    lines, labels = [], []
    for ranking in rankings:
        x, y = (np.append(0, counts / counts[-1]) for counts in (ranking.false_alarms, ranking.hits))
        lines += canvas.axes.plot(*_thinned(x, y), color=ranking.colour, linewidth=1.8)
        labels.append(f"{short(ranking.name, 24)}: AUC {np.trapezoid(y, x):.3f}")
    canvas.axes.plot([0, 1], [0, 1], **GUIDE)
    canvas.name_axes("false positive rate", "true positive rate (recall)")
    canvas.legend(lines, labels)
    return canvas.finish(
        f"Each point is one threshold for calling {event(subject)}. The nearer the top left corner, the "
        f"better; the dashed line is guessing.{subject.followed_note}"
    )


def precision_recall(subject: Subject) -> Canvas:
    canvas, rankings = _ranked(subject, "Precision and recall")
    lines, labels = [], []
    for ranking in rankings:
        recall = ranking.hits / ranking.hits[-1]
        precision = ranking.hits / (ranking.hits + ranking.false_alarms)
        x, y = _thinned(np.append(0, recall), np.append(precision[0], precision))
        lines += canvas.axes.plot(x, y, color=ranking.colour, linewidth=1.8, drawstyle="steps-pre")
        canvas.axes.axhline(precision[-1], color=ranking.colour, linewidth=0.9, linestyle="--")
        labels.append(f"{short(ranking.name, 24)}: AP {np.diff(recall, prepend=0) @ precision:.3f}")
    canvas.name_axes("recall: share of true cases found", "precision: share of calls right")
    canvas.legend(lines, labels)
    return canvas.finish(
        f"What is lost in precision by calling {event(subject)} more often. AP is the average precision; "
        f"guessing gives the dashed line.{subject.followed_note}"
    )


def calibration(subject: Subject) -> Canvas:
    subject.require_classes()
    canvas, softmax = _unit_square("Calibration", source_of(*subject.sets)), subject.record.model == "softmax"
    lines = []
    for part, marker in zip(subject.sets, MARKERS, strict=False):
        said, seen = (
            (part.confidence, part.called == part.block.y) if softmax else (part.mean[0], part.block.y)
        )
        n_bins = int(np.clip(max(len(said), part.weights.sum()) // 15, 3, 10))
        # With rows to spare, groups are finer at the rare end, which one group would otherwise span.
        rarity = said if said.mean() < 0.5 else 1 - said
        bulk = 1 + rarity / rarity.mean() if rarity.sum() > 200 else None
        x, y = binned_means(said, seen, part.weights, n_bins, bulk)
        lines += canvas.axes.plot(x, y, color=part.colour, marker=marker, markersize=5, linewidth=1.4)
    # Rare events would huddle in one corner of the whole square.
    top = max(float(np.max(line.get_xydata())) for line in lines)
    if 0 < top < 0.5:
        canvas.axes.set(xlim=(0, 1.1 * top), ylim=(0, 1.1 * top))
    canvas.axes.plot([0, 1], [0, 1], **GUIDE)
    if softmax:
        canvas.name_axes("probability of the predicted class", "share predicted rightly")
    else:
        canvas.name_axes(f"predicted {outcome(subject)}", "observed share")
    if len(lines) > 1:
        canvas.legend(lines, list(subject.rows))
    return canvas.finish(
        "Rows are grouped by their predicted probability. Where the dots follow the dashed line, "
        "the probabilities can be taken at face value."
    )


def confusion(subject: Subject) -> Canvas:
    subject.require_classes()
    name, quality = list(subject.qualities.items())[-1]
    counts, classes = np.array(quality.confusion), subject.record.target.class_names()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    canvas = Canvas("Confusion matrix", rows_phrase(name, quality.n_rows))
    axes = canvas.axes
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", origin="upper", interpolation="nearest")
    axes.grid(False)
    if len(classes) <= _MOST_NAMED:
        label_ticks(axes.xaxis, classes, 16)
        label_ticks(axes.yaxis, classes, 16)
    if len(classes) <= _MOST_NUMBERED:
        cells = [[number(count, 3) for count in row] for row in counts.round(6)]
        size = min(11, 330 / len(classes) / max(len(cell) for row in cells for cell in row))
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else INK
            axes.text(column, row, cells[row][column], ha="center", va="center", color=colour, size=size)
    by_number = " (classes by number)" * (len(classes) > _MOST_NAMED)
    canvas.name_axes(f"predicted{by_number}", "actual")
    rule = "at a threshold of 0.5" if subject.record.model == "logistic" else "taking the likeliest class"
    return canvas.finish(
        f"Right answers lie on the diagonal, {rule}. The shade is the share of each actual class."
        + " Rows count by their weights." * (quality.total_weight != quality.n_rows)
    )


def outcome(subject: Subject) -> str:
    """What a logistic model's output is."""
    target = subject.record.target
    return target.name if target.proportions else f"P({target.name} = {target.class_names()[1]})"


def event(subject: Subject) -> str:
    """What a classifier says yes to."""
    target = subject.record.target
    if subject.record.model == "softmax":
        return "one class against the rest"
    return "a success" if target.proportions else f"{target.name} = {target.class_names()[1]}"


def _unit_square(title: str, source: str) -> Canvas:
    canvas = Canvas(title, source)
    canvas.axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return canvas


def _ranked(subject: Subject, title: str) -> tuple[Canvas, list[_Ranking]]:
    """Logistic: a curve for each set of rows. Softmax: one for each class, on the last set."""
    subject.require_classes()
    if subject.record.model == "logistic":
        sets = subject.sets
        contests = [(part.name, part.colour, part.mean[0], part.block.y, part.weights) for part in sets]
    else:
        sets, part, names = subject.sets[-1:], subject.sets[-1], subject.record.target.class_names()
        contests = [
            (names[place], colour, chance, part.block.y == place, part.weights)
            for place, colour, chance in zip(subject.followed, COLOURS, part.mean, strict=False)
        ]
    rankings = []
    for name, colour, chance, truth, weights in contests:
        order = np.argsort(-chance)
        chance, yes, no = chance[order], (weights * truth)[order], (weights * (1.0 - truth))[order]
        # Equal rows can differ in their last bits, and ties must stay ties.
        ends = np.append(chance[1:] < chance[:-1] * (1 - 1e-12), True)
        if yes.any() and no.any():
            rankings.append(_Ranking(name, colour, np.cumsum(yes)[ends], np.cumsum(no)[ends]))
    if not rankings:
        raise NoSuchPlot("This plot needs rows of at least two classes.")
    return _unit_square(title, source_of(*sets)), rankings


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """Points evenly spaced along the curve, too close for the eye to miss the others."""
    if len(x) <= _MOST_POINTS:
        return x, y
    travelled = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _MOST_POINTS)))
    return x[kept], y[kept]
