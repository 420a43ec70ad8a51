"""What plots are drawn from: a record, and its rows scored once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from slopewise.design.block import Block
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import single_threaded_blas
from slopewise.errors import InputError
from slopewise.findings import Finding, counted
from slopewise.linalg import Array
from slopewise.model.evaluation import Coverage, judge, labelled_rows
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.output.plots.canvas import COLOURS
from slopewise.stats.metrics import Quality, block_scores

# Held-out dots are drawn over the others, and must not bury them.
_MOST_DOTS, _MOST_HELD_OUT_DOTS = 2000, 500
_DOTS_PER_RARE_CLASS = 20


class NoSuchPlot(InputError):
    """The plot does not apply to this model or these rows. The report leaves it out."""


@dataclass(frozen=True)
class Judged:
    """One set of rows, with the true value and the prediction of each."""

    name: str
    rows: NewRows
    block: Block
    # Where the block's rows stand in the table.
    places: Array
    # Fitted values or probabilities, in one row. Softmax has a row for each of `Subject.followed`.
    mean: Array
    # Softmax only: the predicted class and its probability.
    called: Array
    confidence: Array

    @cached_property
    def weights(self) -> Array:
        return np.ones(len(self.places)) if self.block.weights is None else self.block.weights

    @property
    def colour(self) -> str:
        return COLOURS[self.name == "held out"]

    @property
    def most_dots(self) -> int:
        return _MOST_HELD_OUT_DOTS if self.name == "held out" else _MOST_DOTS

    def dots(self, *keep_extremes_of: Array) -> Array:
        """The rows to draw: all, or a seeded sample that keeps rare classes and the extremes asked for."""
        n_rows, target = len(self.places), self.rows.record.target
        if n_rows <= self.most_dots:
            return np.arange(n_rows)
        chance: Array | float = self.most_dots / n_rows
        if target.classes is not None and not target.proportions:
            classes = self.block.y.astype(np.intp)
            chance = np.maximum(chance, _DOTS_PER_RARE_CLASS / np.bincount(classes)[classes])
        drawn = np.random.default_rng(0).random(n_rows) < chance
        for values in keep_extremes_of:
            drawn[np.argpartition(np.abs(values), -20)[-20:]] = True
        return np.flatnonzero(drawn)

    def dot_areas(self, dots: Array) -> Array:
        """Smaller where there are many, and in proportion to the weights."""
        usual = np.clip(220 / np.sqrt(len(dots)), 6, 60)
        return np.asarray(usual * np.clip(self.weights[dots] / self.weights.mean(), 0.2, 6))


class Subject:
    def __init__(self, record: Record, rows: Mapping[str, NewRows]) -> None:
        self.record = record
        # A held-out set in which no row could be scored has no figures and no plots.
        self.rows = {name: part for name, part in rows.items() if name != "held out" or record.held_out}
        self._known: dict[str, tuple[Block, Array, Coverage]] = {}

    @cached_property
    def followed(self) -> Array:
        """The classes that get a curve or colour of their own: the commonest, if colours run out."""
        sizes = np.sum(self.record.training.confusion or [[0]], axis=1)
        return np.sort(np.argsort(-sizes, kind="stable")[: len(COLOURS)])

    @property
    def followed_note(self) -> str:
        n_classes = len(self.record.target.class_names())
        return f" Only the {len(COLOURS)} commonest of {n_classes:,} classes are shown." * (
            n_classes > len(COLOURS)
        )

    @cached_property
    def sets(self) -> list[Judged]:
        """The training rows and then any held-out ones, or else those given."""
        if not self.rows:
            raise NoSuchPlot(
                "This plot is drawn from rows, and a model that was saved, or fitted in parts, holds none; "
                "pass the data too, or a sample of it."
            )
        return [self._judged(name) for name in self.rows]

    @cached_property
    def qualities(self) -> dict[str, Quality]:
        """The figures of each set of rows. The last is the fairest test."""
        found = {"training": self.record.training, "held out": self.record.held_out}
        if "given" in self.rows:
            found["given"] = judge(self.record, MemoryEngine(self._labelled("given")[0]), 0.5)
        return {name: quality for name, quality in found.items() if quality is not None}

    @property
    def given_findings(self) -> list[Finding]:
        return self._labelled("given")[2].findings() if "given" in self.rows else []

    def require(self, applies: bool, models: str) -> None:
        if not applies:
            raise NoSuchPlot(f"This plot is for {models} models, and this one is {self.record.model}.")

    def require_classes(self) -> None:
        self.require(self.record.loss.classifies, "logistic and softmax")

    def _labelled(self, name: str) -> tuple[Block, Array, Coverage]:
        if name not in self._known:
            block, usable, coverage = labelled_rows(self.rows[name])
            if block is None:
                raise coverage.no_rows()
            self._known[name] = block, usable, coverage
        return self._known[name]

    def _judged(self, name: str) -> Judged:
        rows, (block, usable, _) = self.rows[name], self._labelled(name)
        with single_threaded_blas():
            engine = MemoryEngine(block, rows.options.threads)
            pieces = engine.sum(partial(_means, self.record, self.followed))
        mean, called, confidence = (np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True))
        if not np.isfinite(mean).all():
            raise NoSuchPlot("Some predictions are too large to be numbers, so they cannot be drawn.")
        return Judged(name, rows, block, np.flatnonzero(usable), mean, called, confidence)


def _means(record: Record, followed: Array, block: Block) -> list[tuple[Array, Array, Array]]:
    with np.errstate(all="ignore"):
        mean = record.loss.mean(block_scores(record.layers, block))
    if record.model == "softmax":
        return [(mean[followed], mean.argmax(axis=0), mean.max(axis=0))]
    return [(mean, np.empty(0), np.empty(0))]


def rows_phrase(name: str, count: int) -> str:
    return counted(count, name.replace(" ", "-") + " row")


def source_of(*sets: Judged) -> str:
    return " and ".join(rows_phrase(part.name, len(part.places)) for part in sets)


def dots_note(*sets: Judged, extremes: bool = False) -> str:
    sampled = any(len(part.places) > part.most_dots for part in sets)
    weighted = any(np.ptp(part.weights) for part in sets)
    sample = f" The dots are a sample of the rows{', and the largest errors' * extremes}."
    return sample * sampled + " Heavier rows have larger dots." * weighted


def binned_means(
    x: Array, y: Array, weights: Array, most: int, bulk: Array | None = None
) -> tuple[Array, Array]:
    """The mean x and y in groups of about equally many rows, or equal `bulk`. Equal x stay together."""
    edges = np.unique(np.quantile(x, np.arange(most) / most, weights=bulk, method="inverted_cdf"))
    groups = np.searchsorted(edges, x, side="right")
    total, x_sum, y_sum = (np.bincount(groups, weights * values) for values in (1.0, x, y))
    used = total > 0
    return x_sum[used] / total[used], y_sum[used] / total[used]
