"""How well scores fit the rows. Rows count by their given weights; class weights play no part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.predictors.network import layer_scores

# Past this many rows the AUC comes from a histogram of the scores, in fixed memory and to about 1e-7.
_MOST_RANKED_ROWS = 4_000_000
_BINS = 2**15


class Quality(msgspec.Struct, frozen=True):
    n_rows: int
    total_weight: float
    # The loss summed over the rows: half the squared errors, or minus the log probabilities.
    total_loss: float
    figures: dict[str, float]
    # Actual classes down, predicted classes across.
    confusion: list[list[float]] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**self.figures, **({} if self.confusion is None else {"confusion": self.confusion})}


def block_scores(layers: Sequence[Array], block: Block) -> Array:
    scores = layer_scores(layers, block.x.shifted())
    return scores if block.offset is None else scores + block.offset


def predicted_class(mean: Array, threshold: float = 0.5) -> Array:
    """A tie goes to the earlier class."""
    return np.asarray((mean[0] > threshold).astype(np.intp) if len(mean) == 1 else mean.argmax(axis=0))


def measure_quality(
    engine: Engine, loss: Loss, layers: Sequence[Array], *, threshold: float = 0.5, centred: bool = True
) -> Quality:
    """`centred` measures R² from the mean. As in R, a fit with no intercept is measured from zero."""
    if not loss.classifies:
        return _quality_of_amounts(engine, loss, layers, centred)
    binned = engine.n_rows > _MOST_RANKED_ROWS
    total_loss, brier, confusion, ranked = engine.sum(partial(_class_sums, loss, layers, threshold, binned))
    total, actual = float(confusion.sum()), confusion.sum(axis=1)
    figures = {
        "accuracy": confusion.trace() / total,
        "baseline_accuracy": actual.max() / total,
        "log_loss": total_loss / total,
        "brier": brier / total,
    }
    hits, called = confusion.diagonal(), confusion.sum(axis=0)
    # Logistic figures are the modelled class's; softmax averages over the classes that occur.
    judged = [1] if loss.n_scores == 1 else np.flatnonzero(actual + called)
    for name, of in ("precision", called), ("recall", actual), ("f1", (called + actual) / 2):
        if of[judged].any():
            figures[name] = np.mean(hits[judged] / np.maximum(of[judged], 1e-300))
    if loss.n_scores == 1 and actual.all():
        figures["auc"] = _area(*ranked) if binned else _auc(ranked)
    figures = {name: float(value) for name, value in figures.items()}
    return Quality(engine.n_rows, total, total_loss, figures, confusion.tolist())


def _quality_of_amounts(engine: Engine, loss: Loss, layers: Sequence[Array], centred: bool) -> Quality:
    total_loss, squares, absolute, parts = engine.sum(partial(_amount_sums, loss, layers))
    weights, means, spreads = np.array(parts).T
    total = float(weights.sum())
    mean = weights @ means / total if centred else 0.0
    variation = float(spreads.sum() + weights @ (means - mean) ** 2)
    figures = {"rmse": float(np.sqrt(squares / total)), "mae": absolute / total}
    if variation > 0:
        figures = {"r2": 1 - squares / variation, **figures}
    return Quality(engine.n_rows, total, total_loss, figures)


def _amount_sums(loss: Loss, layers: Sequence[Array], block: Block) -> tuple[float, float, float, list[Any]]:
    block = replace(block, weights=block.given_weights)
    values, fitted = loss.value_and_mean(block_scores(layers, block), block.y)
    errors = np.abs(fitted[0] - block.y)
    weight = len(errors) if block.weights is None else float(block.weights.sum())
    mean = block.total(block.y) / weight
    squares, spread = (float(block.weigh(part) @ part) for part in (errors, block.y - mean))
    return block.total(values), squares, block.total(errors), [(weight, mean, spread)]


def _class_sums(
    loss: Loss, layers: Sequence[Array], threshold: float, binned: bool, block: Block
) -> tuple[float, float, Array, Any]:
    block = replace(block, weights=block.given_weights)
    scores = block_scores(layers, block)
    value, mean = loss.value_and_mean(scores, block.y)
    if loss.n_scores > 1:
        size = loss.n_scores
        cells = np.bincount(block.y * size + predicted_class(mean), block.weights, size**2)
        brier = block.total(np.square(mean - loss.observed(block.y)).sum(axis=0))
        return block.total(value), brier, cells.reshape(size, size).astype(np.float64), []
    chance, yes, no = mean[0], block.weigh(block.y), block.weigh(1 - block.y)
    called = (chance > threshold).astype(np.float64)
    confusion = np.array([[part @ (1 - called), part @ called] for part in (no, yes)])
    brier = float(yes @ np.square(1 - chance) + no @ np.square(chance))
    if binned:
        bins = ((np.clip(np.arcsinh(scores[0]) / 9, -0.5, 0.5) + 0.5) * (_BINS - 1)).astype(np.intp)
        return (
            block.total(value),
            brier,
            confusion,
            np.array([np.bincount(bins, part, _BINS) for part in (yes, no)]),
        )
    # The bits of a probability sort as it does. The last ones go, because BLAS can round equal rows
    # differently, and ties must stay ties.
    keys = (chance.view(np.int64) + (1 << 13)) >> 14
    if block.weights is None and not yes @ no:
        return block.total(value), brier, confusion, [(2 * keys + (yes > 0), None, None)]
    return block.total(value), brier, confusion, [(2 * keys, yes, no)]


def _auc(ranked: list[Any]) -> float:
    """The chance that a positive row outranks a negative one, ties counting half."""
    keys = np.concatenate([part[0] for part in ranked])
    if all(part[1] is None for part in ranked):
        # With the label in the lowest bit, a plain sort will do, at a fifth of the cost of an argsort.
        keys.sort()
        places = np.flatnonzero((keys.astype(np.uint8) & 1).view(bool))
        n_yes = len(places)
        wins = int(places.sum()) - n_yes * (n_yes - 1) / 2
        # Equal scores sort their negative rows first, so each tie has been counted as a whole win.
        meets = np.flatnonzero(keys[1:] - keys[:-1] == 1)
        meets = meets[keys[meets] & 1 == 0]
        tied_no = meets + 1 - np.searchsorted(keys, keys[meets])
        tied_yes = np.searchsorted(keys, keys[meets + 1], "right") - meets - 1
        return float((wins - tied_no @ tied_yes / 2) / (n_yes * (len(keys) - n_yes)))
    order = np.argsort(keys)
    yes = np.concatenate([key & 1 if part is None else part for key, part, _ in ranked])[order]
    no = np.concatenate([1 - (key & 1) if part is None else part for key, _, part in ranked])[order]
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys >> 1, prepend=-1))
    return _area(*(np.add.reduceat(part, starts, dtype=np.float64) for part in (yes, no)))


def _area(yes: Array, no: Array) -> float:
    """From the weight of each class at each rank."""
    return float(yes @ (np.cumsum(no) - no / 2) / (yes.sum() * no.sum()))
