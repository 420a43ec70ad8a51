"""Predictions and their intervals."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from slopewise.design.block import Block
from slopewise.design.choosing import by_column
from slopewise.design.encoding import Encoded, Gap
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import map_rows
from slopewise.errors import InputError
from slopewise.findings import counted
from slopewise.linalg import Array
from slopewise.losses import Logistic, class_probabilities
from slopewise.model.aliases import probes, undetermined, why_undetermined
from slopewise.model.record import Record
from slopewise.predictors.network import layer_scores, silu
from slopewise.stats.covariance import MOST_ROOTED
from slopewise.stats.metrics import block_scores, predicted_class
from slopewise.stats.significance import critical_value

_CACHED_PRODUCTS = 200_000
FILL_ADVICE = "; --missing fill scores rows with missing values or new levels"


@dataclass(frozen=True)
class Shortfall:
    """The rows that got no prediction, and the values that were filled in."""

    n_rows: int = 0
    n_unscored: int = 0
    example: str | None = None
    filled: Counter[str] = field(default_factory=Counter)
    fillable: bool = False
    # A new level that was filled in, which may be a known one spelled another way.
    new_level: str | None = None
    # Why some predictions depend on the baselines, and how many do.
    undetermined: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Shortfall) -> Shortfall:
        counts = self.n_rows + other.n_rows, self.n_unscored + other.n_unscored
        example, fillable = self.example or other.example, self.fillable or other.fillable
        new_level = self.new_level or other.new_level
        filled, undetermined = self.filled + other.filled, self.undetermined + other.undetermined
        return Shortfall(*counts, example, filled, fillable, new_level, undetermined)

    def warnings(self) -> list[str]:
        if not (self.n_unscored or self.undetermined):
            return []
        rows, found = counted(self.n_rows, "row"), []
        if self.n_unscored:
            advice = f"(for example, {self.example}){FILL_ADVICE * self.fillable}"
            found.append(f"{self.n_unscored:,} of {rows} could not be scored {advice}.")
        for why, count in self.undetermined.items():
            found.append(
                f"In {count:,} of {rows}, {why}, so the prediction depends on the choice of baselines "
                "and has no interval."
            )
        return found

    def filling(self) -> str | None:
        return filling_message(self.filled, self.new_level) if self.filled else None


def filling_message(filled: Counter[str], new_level: str | None) -> str:
    example = f" For example, {new_level}." if new_level else ""
    return f"Missing or new values were filled in ({by_column(filled)}).{example}"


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
        # Softmax keeps the order of its scores, and would take two more arrays of their size.
        chances = self.scores if len(self.scores) > 1 else self.record.loss.mean(self.scores)
        labels = labels[predicted_class(chances, threshold)]
        if not plain:
            labels[self.unusable] = None
        return labels

    def intervals(self, kind: str, level: float) -> Array:
        """Estimate, low and high along the last axis. Softmax has them for each class."""
        record, inference = self.record, self.record.inference
        if kind not in ("confidence", "prediction"):
            raise InputError(f"interval must be confidence or prediction, not {kind!r}.")
        if inference is None:
            raise InputError("Intervals need standard errors, which only an exact, unpenalized fit has.")
        if inference.root is None:
            raise InputError(
                f"Intervals of predictions are for models of up to {MOST_ROOTED:,} coefficients."
            )
        if kind == "prediction" and "sigma" not in record.figures:
            raise InputError("Prediction intervals are for linear models; ask for a confidence interval.")
        roots = np.stack(np.split(inference.root, len(record.coef)))
        centre, variance = map_rows(partial(_link_and_variance, roots), self.encoded.x, self.scores)
        if kind == "prediction":
            variance = variance + record.figures["sigma"] ** 2
        variance[:, self.undetermined] = np.nan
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
        new_level = next((gap.describe(gap.rows[0]) for gap in gaps if gap.filled and gap.is_new), None)
        counts = len(self.unusable), int(self.unusable.sum())
        why = Counter(
            {why_undetermined(self.record): len(self.undetermined)} if len(self.undetermined) else ()
        )
        return Shortfall(*counts, example, +filled, self.encoded.is_fillable, new_level, why)

    def notes(self) -> Array:
        if not len(self.undetermined):
            return self.encoded.notes()
        why = why_undetermined(self.record)
        gaps = [*self.encoded.gaps, Gap("", self.undetermined, lambda _: why)]
        return replace(self.encoded, gaps=gaps).notes()

    @cached_property
    def undetermined(self) -> Array:
        """The places of the rows whose predictions depend on the baselines."""
        if not self.record.aliases:
            return np.zeros(0, np.intp)
        return np.flatnonzero(undetermined(probes(self.record), self.encoded.x) & ~self.unusable)

    def _blanked(self, values: Array) -> Array:
        values[self.unusable] = np.nan
        return values


def _scores(record: Record, block: Block) -> list[Array]:
    with np.errstate(all="ignore"):
        return [block_scores(record.layers, block)]


def scores_from(record: Record, first: Array) -> Array:
    """The scores without their offsets, from the sums of the first layer."""
    return layer_scores(record.layers[1:], Matrix(silu(np, first)[0].T)) if record.hidden else first


@np.errstate(all="ignore")
def _link_and_variance(roots: Array, block: Block) -> list[Array]:
    """The block's offset holds its scores. Softmax gives each class's log odds against the rest."""
    (n_scores, width, depth), found = roots.shape, []
    stacked = roots.transpose(0, 2, 1).reshape(-1, width)
    for piece in block.split(max(_CACHED_PRODUCTS // len(stacked), 16)):
        scores, projected = piece.offset, piece.x.shifted().times(stacked)
        assert scores is not None
        if n_scores > 1:
            scores, gradients = _against_the_rest(scores)
            projected = (gradients.T @ projected.T.reshape(-1, n_scores, depth).copy()).transpose(1, 2, 0)
        projected = projected.reshape(n_scores, depth, -1)
        found.append(np.array([scores, np.einsum("kdn,kdn->kn", projected, projected)]))
    return found


def _against_the_rest(scores: Array) -> tuple[Array, Array]:
    """Each class's log odds, and their derivatives as scores x classes x rows."""
    is_own = np.eye(len(scores), dtype=bool)[:, :, None]
    others = np.where(is_own, -np.inf, scores[:, None])
    shares = np.exp(others - (most := others.max(axis=0)))
    total = shares.sum(axis=0)
    return scores - most - np.log(total), is_own - shares / total


def checked_threshold(record: Record, threshold: float | None) -> float:
    if threshold is None:
        return 0.5
    if record.model != "logistic":
        raise InputError(f"A threshold is for logistic models, and this one is {record.model}.")
    if not isinstance(threshold, int | float | np.floating) or not 0 <= threshold <= 1:
        raise InputError(f"The threshold must be a probability between 0 and 1, not {threshold!r}.")
    return float(threshold)
