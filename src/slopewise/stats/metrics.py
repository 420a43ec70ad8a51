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
from slopewise.engines.threads import in_order
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.predictors.network import layer_scores

# Past this many rows the AUC comes from a histogram of the scores, in fixed memory and to about 1e-7.
_MOST_RANKED_ROWS = 4_000_000
_BINS = 2**15
_LEAST_SHARED_SORT = 100_000


class Quality(msgspec.Struct, frozen=True):
    n_rows: int
    total_weight: float
    # The loss summed over the rows: half the squared errors, or minus the log probabilities.
    total_loss: float
    figures: dict[str, float]
    # Actual classes down, predicted classes across.
    confusion: list[list[float]] | None = None

    def to_dict(self) -> dict[str, Any]:
        if self.confusion is None:
            return dict(self.figures)
        return {**self.figures, "confusion": [list(row) for row in self.confusion]}


def block_scores(layers: Sequence[Array], block: Block) -> Array:
    scores = layer_scores(layers, block.x.shifted())
    return scores if block.offset is None else scores + block.offset


def predicted_class(mean: Array, threshold: float = 0.5) -> Array:
    """A tie goes to the earlier class."""
    if len(mean) == 1:
        return np.asarray(mean[0] > threshold).astype(np.intp)
    if mean.shape[1] < 1000:
        return np.asarray(mean.argmax(axis=0))
    # The same, several times as fast, since `argmax` takes a short run of classes at a time.
    ranks = np.arange(len(mean), 0, -1, dtype=np.uint16)[:, None]
    return np.asarray(len(mean) - np.max(~(mean < mean.max(axis=0)) * ranks, axis=0), dtype=np.intp)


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
        figures["auc"] = _area(*ranked.astype(np.float64)) if binned else _auc(ranked, engine.threads)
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


def _loss_and_means(loss: Loss, layers: Sequence[Array], block: Block) -> tuple[float, Array]:
    if block.x.compiled and len(layers) == 1:
        total, _, means, _ = block.sweep(loss, layers[0], "means")
        return total, means
    values, means = loss.value_and_mean(block_scores(layers, block), block.y)
    return block.total(values), means


@np.errstate(all="ignore")
def _amount_sums(loss: Loss, layers: Sequence[Array], block: Block) -> tuple[float, float, float, list[Any]]:
    block = replace(block, weights=block.given_weights)
    total_loss, (errors,) = _loss_and_means(loss, layers, block)
    errors -= block.y
    squares, absolute = float(block.weigh(errors) @ errors), block.total(np.abs(errors, out=errors))
    weight = len(errors) if block.weights is None else float(block.weights.sum())
    mean = block.total(block.y) / weight
    deviations = np.subtract(block.y, mean, out=errors)
    return total_loss, squares, absolute, [(weight, mean, float(block.weigh(deviations) @ deviations))]


@np.errstate(all="ignore")
def _class_sums(
    loss: Loss, layers: Sequence[Array], threshold: float, binned: bool, block: Block
) -> tuple[float, float, Array, Any]:
    block = replace(block, weights=block.given_weights)
    total_loss, mean = _loss_and_means(loss, layers, block)
    if loss.n_scores > 1:
        size = loss.n_scores
        cells = np.bincount(block.y * size + predicted_class(mean), block.weights, size**2)
        mean -= loss.observed(block.y)
        brier = float(np.vdot(block.weigh(mean), mean))
        return total_loss, brier, cells.reshape(size, size).astype(np.float64), []
    chance, is_yes, is_called = mean[0], block.y > 0, mean[0] > threshold
    errors = chance - block.y
    brier = float(block.weigh(errors) @ errors)
    n_yes = np.count_nonzero(is_yes)
    if block.weights is None and np.count_nonzero(block.y == 1) == n_yes:
        # Each row is one observation, so counting will do.
        hits, n_called = np.count_nonzero(is_yes & is_called), np.count_nonzero(is_called)
        cells = np.array(
            [[len(chance) - n_called - n_yes + hits, n_called - hits], [n_yes - hits, hits]], float
        )
        yes = no = None
    else:
        yes, no, called = block.weigh(block.y), block.weigh(1 - block.y), is_called.astype(np.float64)
        cells = np.array([[part @ (1 - called), part @ called] for part in (no, yes)])
        # The observations behind a proportion also differ from it.
        brier += float(yes @ (1 - block.y))
    if binned:
        return total_loss, brier, cells, _histograms(chance, is_yes, yes, no)
    # The bits of a probability sort as it does. The last ones go, because BLAS can round equal rows
    # differently, and ties must stay ties.
    keys = chance.view(np.int64)
    keys += 1 << 13
    keys >>= 14
    keys <<= 1
    if yes is None:
        keys += is_yes
    return total_loss, brier, cells, [(keys, yes, no)]


def _histograms(chance: Array, is_yes: Array, yes: Array | None, no: Array | None) -> Array:
    """The weight of each class in bins that widen away from even odds. Without weights, rows count once."""
    with np.errstate(divide="ignore"):
        scores = np.log(np.divide(chance, 1 - chance, dtype=np.float32))
    # arcsinh, spelt out because NumPy's takes five times as long without AVX-512.
    places = np.copysign(np.log(np.abs(scores) + np.sqrt(scores * scores + 1)), scores)
    bins = ((np.clip(places, -4.5, 4.5) + 4.5) * ((_BINS - 1) / 9)).astype(np.int32)
    if yes is None:
        return np.bincount(2 * bins + ~is_yes, minlength=2 * _BINS).reshape(-1, 2).T
    return np.array([np.bincount(bins, part, _BINS) for part in (yes, no)])


def _auc(ranked: list[Any], threads: int) -> float:
    """The chance that a positive row outranks a negative one, ties counting half."""
    keys = np.concatenate([part[0] for part in ranked])
    if all(part[1] is None for part in ranked):
        # With the label in the lowest bit, a plain sort will do, at a fifth of the cost of an argsort.
        _sort(keys, threads)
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
    yes = np.concatenate([key & 1 if part is None else part for key, part, _ in ranked]).take(order)
    no = np.concatenate([1 - (key & 1) if part is None else part for key, _, part in ranked]).take(order)
    ranks = keys.take(order) >> 1
    if (differs := ranks[1:] != ranks[:-1]).all():
        return _area(yes, no)
    places = np.append(0, np.cumsum(differs))
    return _area(np.bincount(places, yes), np.bincount(places, no))


def _sort(keys: Array, threads: int) -> None:
    if threads == 1 or len(keys) < _LEAST_SHARED_SORT:
        return keys.sort()
    keys.partition(half := len(keys) // 2)
    list(in_order(np.ndarray.sort, [keys[:half], keys[half:]], threads))


def _area(yes: Array, no: Array) -> float:
    """From the weight of each class at each rank."""
    return float(yes @ (np.cumsum(no) - no / 2) / (yes.sum() * no.sum()))
