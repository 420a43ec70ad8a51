"""Scores and targets to value, gradient and curvature. Nothing here sees the columns.

Scores have the shape (scores per row, rows), so that sums over classes run along contiguous rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from slopewise.linalg import Array


class Loss(ABC):
    """A negative log-likelihood with its canonical link, so its gradient in the scores is mean - target."""

    name: ClassVar[str]
    n_scores = 1

    @abstractmethod
    def mean(self, scores: Array) -> Array:
        """The expected target: fitted values or probabilities."""

    @abstractmethod
    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Each row's loss, and `mean`, which shares most of its work."""

    @abstractmethod
    def curvature(self, mean: Array) -> Array | None:
        """The second derivative in each score, or None where it is always 1."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The scores that give this mean."""

    def observed(self, y: Array) -> Array:
        """The target in the shape of the scores."""
        return y[None, :]

    def couplings(self, mean: Array) -> Iterator[tuple[int, int, Array]]:
        """Minus the second derivative across each pair of scores."""
        return iter(())


class Squared(Loss):
    name = "linear"

    def mean(self, scores: Array) -> Array:
        return scores

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        residual = scores[0] - y
        return 0.5 * residual * residual, scores

    def curvature(self, mean: Array) -> None:
        return None

    def link(self, mean: Array) -> Array:
        return mean


class Logistic(Loss):
    """The target is 0, 1 or a proportion. Only exp(-|z|) is taken, which cannot overflow."""

    name = "logistic"

    def mean(self, scores: Array) -> Array:
        return self._mean_and_normalizer(scores)[0]

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        mean, normalizer = self._mean_and_normalizer(scores)
        value = np.maximum(scores[0], 0.0)
        value -= y * scores[0]
        value += np.log(normalizer[0])
        return value, mean

    def curvature(self, mean: Array) -> Array:
        return mean * (1.0 - mean)

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean) - np.log1p(-mean))

    @staticmethod
    def _mean_and_normalizer(scores: Array) -> tuple[Array, Array]:
        small = np.exp(-np.abs(scores))
        normalizer = 1.0 + small
        # A branch-free `where(scores >= 0, 1, small)`, several times faster on mixed signs.
        return np.maximum(small, scores >= 0) / normalizer, normalizer


class Softmax(Loss):
    """The target is the index of the class. Every class has a score."""

    name = "softmax"

    def __init__(self, n_classes: int) -> None:
        self.n_scores = n_classes

    def mean(self, scores: Array) -> Array:
        return self._mean_and_log_normalizer(scores)[0]

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        mean, log_normalizer = self._mean_and_log_normalizer(scores)
        return log_normalizer - scores[y, np.arange(len(y))], mean

    def curvature(self, mean: Array) -> Array:
        return mean * (1.0 - mean)

    def link(self, mean: Array) -> Array:
        logs = np.log(mean)
        return np.asarray(logs - logs.mean())

    def observed(self, y: Array) -> Array:
        return np.asarray(y == np.arange(self.n_scores)[:, None])

    def couplings(self, mean: Array) -> Iterator[tuple[int, int, Array]]:
        for first in range(self.n_scores):
            for second in range(first):
                yield first, second, mean[first] * mean[second]

    @staticmethod
    def _mean_and_log_normalizer(scores: Array) -> tuple[Array, Array]:
        top = scores.max(axis=0)
        mean = np.exp(scores - top)
        total = mean.sum(axis=0)
        mean /= total
        return mean, top + np.log(total)


def loss_for(model: str, n_classes: int) -> Loss:
    if model == Softmax.name:
        return Softmax(n_classes)
    return Logistic() if model == Logistic.name else Squared()


def class_probabilities(scores: Array) -> Array:
    """One row for each class, from a logistic model's one row of scores or softmax's several."""
    if len(scores) == 1:
        return Logistic().mean(np.vstack([-scores, scores]))
    return Softmax(len(scores)).mean(scores)
