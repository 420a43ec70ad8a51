"""Scores and targets to value, gradient and curvature. Nothing here sees the columns.

Scores have the shape (scores per row, rows), so that sums over classes run along contiguous rows.

A loss's `terms` is a function of an array namespace `xp`, so that one source runs on NumPy, on PyTorch and
inside the compiled loops. There all but softmax are given one number at a time.

A new model is one subclass of `Loss` in this file. The rest of the code asks it, and goes by its name only
for what is one model's own, such as Firth's fit.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from slopewise.linalg import Array
from slopewise.namespaces import namespace_of

LOSSES: dict[str, type[Loss]] = {}
_CACHED_ROWS = 8192


def sigmoid_and_normalizer(xp: Any, scores: Any) -> tuple[Any, Any]:
    """Only exp(-|z|) is taken, which cannot overflow."""
    small = xp.exp(-xp.abs(scores))
    normalizer = 1.0 + small
    # A branch-free `where(scores >= 0, 1, small)`, several times faster on mixed signs.
    return xp.maximum(small, scores >= 0) / normalizer, normalizer


def softmax_and_log_normalizer(xp: Any, scores: Any) -> tuple[Any, Any]:
    top = xp.max(scores, axis=0)
    mean = xp.exp(scores - top)
    total = xp.sum(mean, axis=0)
    mean *= 1.0 / total
    return mean, top + xp.log(total)


class Loss(ABC):
    """A negative log-likelihood with its canonical link, so its gradient in the scores is mean - target."""

    # What `model=` calls it.
    name: ClassVar[str]
    n_scores = 1
    # The most that the second derivative can be, in any direction. It sets descent's default step.
    steepest: ClassVar[float] = np.inf
    # The target is a class, not an amount.
    classifies: ClassVar[bool] = False
    # The least amount that the target can be.
    lowest: ClassVar[float] = -np.inf
    # The curvature is constant, scores have the target's units, and the variance is estimated.
    is_quadratic: ClassVar[bool] = False
    # Users are shown the mean loss times `cost_factor`, under this name.
    cost_name: ClassVar[str] = "log loss"
    cost_factor: ClassVar[float] = 1.0

    def __init_subclass__(cls) -> None:
        LOSSES[cls.name] = cls

    @staticmethod
    @abstractmethod
    def terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
        """Each row's loss, never negative as tolerances are shares of it, and `mean` from the same work."""

    @abstractmethod
    def mean(self, scores: Array) -> Array:
        """The expected target: fitted values or probabilities."""

    @staticmethod
    @abstractmethod
    def curvature(mean: Array) -> Array | None:
        """The second derivative in each score, or None where it is always 1."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The scores that give this mean."""

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        value, mean = self.terms(namespace_of(scores), scores[0, :], y)
        return value, mean[None, :]

    def observed(self, y: Array) -> Array:
        """The target in the shape of the scores."""
        return y[None, :]

    def couplings(self, mean: Array) -> Iterator[tuple[int, int, Array]]:
        """Minus the second derivative across each pair of scores."""
        return iter(())

    @property
    def n_free(self) -> int:
        """Of the scores. Softmax's may all move together and change nothing."""
        return max(self.n_scores - 1, 1)

    def second_derivatives(self, mean: Array) -> Array:
        """Of shape (scores, scores, rows). They are also the first derivatives of the mean."""
        curvature = self.curvature(mean)
        return (np.ones_like(mean) if curvature is None else curvature)[None]

    def constant_and_saturated(self, y: Array, copies: Array) -> tuple[float, float]:
        """The part of the log-likelihood that `terms` leaves out, and the total loss of a perfect fit."""
        return 0.0, 0.0


class Squared(Loss):
    name = "linear"
    steepest = 1.0
    is_quadratic = True
    # Courses leave the half out of the squared error.
    cost_name, cost_factor = "mean squared error", 2.0

    @staticmethod
    def terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
        residual = scores - y
        return 0.5 * residual * residual, scores

    def mean(self, scores: Array) -> Array:
        return scores

    @staticmethod
    def curvature(mean: Array) -> None:
        return None

    def link(self, mean: Array) -> Array:
        return mean


class Logistic(Loss):
    """The target is 0, 1 or a proportion."""

    name = "logistic"
    steepest = 0.25
    classifies = True

    @staticmethod
    def terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
        mean, normalizer = sigmoid_and_normalizer(xp, scores)
        # max(z, 0), exactly, and in a form that every namespace takes.
        value = xp.abs(scores)
        value += scores
        value *= 0.5
        value -= y * scores
        value += xp.log(normalizer)
        return value, mean

    def mean(self, scores: Array) -> Array:
        mean: Array = sigmoid_and_normalizer(namespace_of(scores), scores)[0]
        return mean

    @staticmethod
    def curvature(mean: Array) -> Array:
        return mean * (1.0 - mean)

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean) - np.log1p(-mean))

    def constant_and_saturated(self, y: Array, copies: Array) -> tuple[float, float]:
        """The log binomial coefficients, and the entropy of the proportions."""
        from scipy.special import entr, gammaln

        successes = np.rint(y * copies)
        ways = gammaln(copies + 1) - gammaln(successes + 1) - gammaln(copies - successes + 1)
        return float(ways.sum()), float((entr(y) + entr(1 - y)) @ copies)


class Softmax(Loss):
    """The target is the index of the class. Every class has a score."""

    name = "softmax"
    steepest = 0.5
    classifies = True

    def __init__(self, n_classes: int) -> None:
        self.n_scores = n_classes

    @staticmethod
    def terms(xp: Any, scores: Any, y: Any) -> tuple[Any, Any]:
        mean, log_normalizer = softmax_and_log_normalizer(xp, scores)
        return log_normalizer - xp.take_along_axis(scores, y[None, :], axis=0)[0, :], mean

    def mean(self, scores: Array) -> Array:
        mean: Array = softmax_and_log_normalizer(namespace_of(scores), scores)[0]
        return mean

    def value_and_mean(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return self.terms(namespace_of(scores), scores, y)

    @staticmethod
    def curvature(mean: Array) -> Array:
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

    def second_derivatives(self, mean: Array) -> Array:
        """The diagonal comes from the rest, as 1 - p may have few digits."""
        derivatives: Array = -mean[:, None] * mean
        diagonal = np.einsum("kkn->kn", derivatives)
        diagonal[:] = 0.0
        diagonal -= derivatives.sum(axis=1)
        return derivatives


def loss_for(model: str, n_classes: int) -> Loss:
    return Softmax(n_classes) if model == Softmax.name else LOSSES[model]()


@np.errstate(under="ignore")
def class_probabilities(scores: Array) -> Array:
    """One row for each class, from a logistic model's one row of scores or softmax's several."""
    chances = np.empty((max(len(scores), 2), scores.shape[1]))
    # A piece at a time, so that the temporaries stay in cache.
    for start in range(0, scores.shape[1], _CACHED_ROWS):
        some, out = (array[:, start : start + _CACHED_ROWS] for array in (scores, chances))
        if len(scores) > 1:
            out[:] = Softmax(len(scores)).mean(some)
        else:
            # The sigmoids of -z and z, from one exp.
            small = np.exp(-np.abs(some))
            np.maximum(small, some <= 0, out=out[:1])
            np.maximum(small, some >= 0, out=out[1:])
            out /= 1.0 + small
    return chances
