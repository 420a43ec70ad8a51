"""Predictions and their intervals."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import by_column
from slopewise.design.encoding import Encoded
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import map_rows
from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.linalg import Array, quadratic_rows
from slopewise.losses import Logistic, class_probabilities
from slopewise.model.record import Record
from slopewise.predictors.network import layer_scores, silu
from slopewise.stats.metrics import block_scores, predicted_class
from slopewise.stats.significance import critical_value

FILL_ADVICE = "; --missing fill scores rows with missing values or new levels"


@dataclass(frozen=True)
class Shortfall:
    """The rows that got no prediction, and the values that were filled in."""

    n_rows: int = 0
    n_unscored: int = 0
    example: str | None = None
    filled: Counter[str] = field(default_factory=Counter)
    fillable: bool = False

    def __add__(self, other: Shortfall) -> Shortfall:
        counts = self.n_rows + other.n_rows, self.n_unscored + other.n_unscored
        example, fillable = self.example or other.example, self.fillable or other.fillable
        return Shortfall(*counts, example, self.filled + other.filled, fillable)

    def unscored(self) -> str | None:
        if not self.n_unscored:
            return None
        return (
            f"{self.n_unscored:,} of {counted(self.n_rows, 'row')} could not be scored (for example, "
            f"{self.example}){FILL_ADVICE * self.fillable}."
        )

    def filling(self) -> str | None:
        return filling_message(self.filled) if self.filled else None


def filling_message(filled: Counter[str]) -> str:
    return f"Missing or new values were filled in ({by_column(filled)})."


@dataclass(frozen=True)
class Scored:
    record: Record
    encoded: Encoded
    # Of shape (scores, rows), and meaningless in the `unusable` rows.
    scores: Array
    unusable: Array

    @classmethod
    def of(cls, record: Record, encoded: Encoded, threads: int | None = None) -> Scored:
        scores = map_rows(partial(_scores, record), encoded.x, encoded.offset, threads)
        unusable = encoded.unusable()
        scores[:, unusable] = 0.0
        return cls(record, encoded, scores, unusable)

    def probabilities(self) -> Array:
        """One column for each class."""
        return self._blanked(class_probabilities(self.scores).T)

    def predictions(self, threshold: float = 0.5) -> Array:
        classes = self.record.target.classes
        if classes is None:
            return self._blanked(self.record.loss.mean(self.scores)[0].copy())
        plain = len({type(label) for label in classes}) == 1 and not self.unusable.any()
        labels = np.array(classes, dtype=None if plain else object)
        labels = labels[predicted_class(self.record.loss.mean(self.scores), threshold)]
        if not plain:
            labels[self.unusable] = None
        return labels

    def intervals(self, kind: str, level: float) -> Array:
        """Estimate, low and high along the last axis. Softmax has them for each class."""
        record, inference = self.record, self.record.inference
        if kind not in ("confidence", "prediction"):
            raise InputError(f"interval must be confidence or prediction, not {kind!r}.")
        if inference is None or inference.root is None:
            raise InputError(
                "Intervals need standard errors: an unpenalized fit of up to 1,000 coefficients."
            )
        if kind == "prediction" and "sigma" not in record.figures:
            raise InputError("Prediction intervals are for linear models; ask for a confidence interval.")
        roots = np.stack(np.split(inference.root, len(record.coef)))
        rows = Block(self.encoded.x, np.empty(len(self.unusable)), offset=self.scores)
        with np.errstate(all="ignore"):
            pieces = [
                _link_and_variance(roots, piece) for piece in rows.split(max(2**20 // roots[:, 0].size, 16))
            ]
        centre, variance = (np.hstack(part) for part in zip(*pieces, strict=True))
        if kind == "prediction":
            variance = variance + record.figures["sigma"] ** 2
        half = critical_value(level, inference.df_residual) * np.sqrt(variance)
        ends = np.stack([centre, centre - half, centre + half], axis=-1)
        ends = (Logistic() if record.model == "softmax" else record.loss).mean(ends)
        return self._blanked(ends.transpose(1, 0, 2) if record.model == "softmax" else ends[0])

    def shortfall(self) -> Shortfall:
        gaps, filled = self.encoded.gaps, Counter[str]()
        for gap in gaps:
            filled[gap.column] += len(gap.rows) * gap.filled
        worst = max((gap for gap in gaps if not gap.filled), key=lambda gap: len(gap.rows), default=None)
        example = None if worst is None else worst.describe(worst.rows[0])
        return Shortfall(
            len(self.unusable), int(self.unusable.sum()), example, +filled, self.encoded.is_fillable
        )

    def _blanked(self, values: Array) -> Array:
        values[self.unusable] = np.nan
        return values


def _scores(record: Record, block: Block) -> list[Array]:
    with np.errstate(all="ignore"):
        return [block_scores(record.layers, block)]


def scores_from(record: Record, first: Array) -> Array:
    """The scores without their offsets, from the sums of the first layer."""
    return layer_scores(record.layers[1:], Matrix(silu(np, first)[0].T)) if record.hidden else first


def _link_and_variance(roots: Array, block: Block) -> tuple[Array, Array]:
    """The block's offset holds its scores. Softmax gives each class's log odds against the rest."""
    scores, x = block.offset, block.x.shifted()
    assert scores is not None
    if len(scores) == 1:
        return scores, quadratic_rows(x.to_array(), roots[0])[None, :]
    projected = np.stack([x.times(root.T) for root in roots])
    centre, variance = np.empty((2, *scores.shape))
    for own in range(len(scores)):
        others = np.delete(scores, own, axis=0)
        rest = np.logaddexp.reduce(others, axis=0)
        gradient = np.insert(-np.exp(others - rest), own, 1.0, axis=0)
        centre[own] = scores[own] - rest
        variance[own] = np.square(np.einsum("kn,kdn->dn", gradient, projected)).sum(axis=0)
    return centre, variance


def checked_threshold(record: Record, threshold: float | None) -> float:
    if threshold is None:
        return 0.5
    if record.model != "logistic":
        raise InputError(f"A threshold is for logistic models, and this one is {record.model}.")
    if not isinstance(threshold, int | float | np.floating) or not 0 <= threshold <= 1:
        raise InputError(f"The threshold must be a probability between 0 and 1, not {threshold!r}.")
    return float(threshold)
