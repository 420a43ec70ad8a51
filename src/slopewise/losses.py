"""Scores and targets to value, gradient and curvature. Nothing here sees the columns.

Scores have the shape (scores per row, rows), so that sums over classes run along contiguous rows.

The formulas are functions of an array namespace `xp`, so that one source runs on NumPy, on PyTorch and
inside the compiled loop. There all but softmax are given one number at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from slopewise.linalg import Array
from slopewise.namespaces import namespace_of


def squared_terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
    residual = scores - y
    return 0.5 * residual * residual, scores


def sigmoid_and_normalizer(xp: Any, scores: Any) -> tuple[Any, Any]:
    """Only exp(-|z|) is taken, which cannot overflow."""
    small = xp.exp(-xp.abs(scores))
    normalizer = 1.0 + small
    # A branch-free `where(scores >= 0, 1, small)`, several times faster on mixed signs.
    return xp.maximum(small, scores >= 0) / normalizer, normalizer


def logistic_terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
    mean, normalizer = sigmoid_and_normalizer(xp, scores)
    # max(z, 0), exactly, and in a form that every namespace takes.
    value = xp.abs(scores)
    value += scores
    value *= 0.5
    value -= y * scores
    value += xp.log(normalizer)
    return value, mean


def softmax_and_log_normalizer(xp: Any, scores: Any) -> tuple[Any, Any]:
    top = xp.max(scores, axis=0)
    mean = xp.exp(scores - top)
    total = xp.sum(mean, axis=0)
    mean /= total
    return mean, top + xp.log(total)


def softmax_terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
    mean, log_normalizer = softmax_and_log_normalizer(xp, scores)
    return log_normalizer - xp.take_along_axis(scores, y[None, :], axis=0)[0, :], mean


class Loss(ABC):
    """A negative log-likelihood with its canonical link, so its gradient in the scores is mean - target."""

    name: ClassVar[str]
    n_scores = 1
    # The most that the second derivative can be, in any direction.
    steepest: ClassVar[float]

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
    steepest = 1.0

    def mean(self, scores: Array) -> Array:
        return scores

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return squared_terms(namespace_of(scores), scores[0, :], y)[0], scores

    def curvature(self, mean: Array) -> None:
        return None

    def link(self, mean: Array) -> Array:
        return mean


class Logistic(Loss):
    """The target is 0, 1 or a proportion."""

    name = "logistic"
    steepest = 0.25

    def mean(self, scores: Array) -> Array:
        mean: Array = sigmoid_and_normalizer(namespace_of(scores), scores)[0]
        return mean

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        value, mean = logistic_terms(namespace_of(scores), scores[0, :], y)
        return value, mean[None, :]

    def curvature(self, mean: Array) -> Array:
        return mean * (1.0 - mean)

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean) - np.log1p(-mean))


class Softmax(Loss):
    """The target is the index of the class. Every class has a score."""

    name = "softmax"
    steepest = 0.5

    def __init__(self, n_classes: int) -> None:
        self.n_scores = n_classes

    def mean(self, scores: Array) -> Array:
        mean: Array = softmax_and_log_normalizer(namespace_of(scores), scores)[0]
        return mean

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return softmax_terms(namespace_of(scores), scores, y)

    def curvature(self, mean: Array) -> Array:
        return mean * (1.0 - mean)

    def link(self, mean: Array) -> Array:
        logs = np.log(mean)
        return np.asarray(logs - logs.mean())

    def observed(self, y: Array) -> Array:
        xp = namespace_of(y)
        members: Array = y == xp.arange(self.n_scores, device=y.device)[:, None]
        # Only NumPy is sure to subtract truth values from numbers.
        return members if xp is np else xp.astype(members, xp.float64)

    def couplings(self, mean: Array) -> Iterator[tuple[int, int, Array]]:
        for first in range(self.n_scores):
            for second in range(first):
                yield first, second, mean[first, :] * mean[second, :]


def loss_for(model: str, n_classes: int) -> Loss:
    if model == Softmax.name:
        return Softmax(n_classes)
    return Logistic() if model == Logistic.name else Squared()


def class_probabilities(scores: Array) -> Array:
    """One row for each class, from a logistic model's one row of scores or softmax's several."""
    if len(scores) == 1:
        return Logistic().mean(np.vstack([-scores, scores]))
    return Softmax(len(scores)).mean(scores)
