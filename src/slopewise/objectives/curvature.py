"""What a solver may know of the Hessian, from all of it down to its diagonal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from slopewise.engines.threads import in_order
from slopewise.linalg import Array, Covariance, damped_inverse_root


class Curvature(Protocol):
    # True for the objective's own Hessian, whose solve is a Newton step.
    exact: bool

    def solve(self, gradient: Array) -> Array: ...


class Hessian(ABC):
    """Curvature that spans every pair of parameters, so that its inverse gives their errors."""

    exact: bool
    singular: bool

    @abstractmethod
    def solve(self, gradient: Array) -> Array: ...

    @abstractmethod
    def inverse(self) -> Covariance: ...


class Full(Hessian):
    """One matrix over every parameter."""

    def __init__(self, matrix: Array, n_scores: int = 1, *, exact: bool, threads: int = 1) -> None:
        self.matrix, self.exact = matrix, exact
        if n_scores > 1:
            # Softmax is flat where all classes move together. No gradient points that way, so any
            # curvature added there makes the matrix invertible and changes no step.
            matrix, size = matrix.copy(), len(matrix) // n_scores
            np.einsum("aibi->abi", matrix.reshape(n_scores, size, n_scores, size))[:] += 0.1 / n_scores**2
        self.root, self.singular = damped_inverse_root(matrix, partial(in_order, threads=threads))

    def solve(self, gradient: Array) -> Array:
        step: Array = self.root @ (gradient.ravel().astype(self.root.dtype, copy=False) @ self.root)
        return step.astype(np.float64, copy=False).reshape(gradient.shape)

    def inverse(self) -> Covariance:
        return Covariance.of_root(self.root)


class Proportional:
    """One inverse root, and a factor for each score. A model without slopes has such a Hessian."""

    exact = False

    def __init__(self, root: Array, factors: Array) -> None:
        self.root, self.factors = root, factors[:, None]

    def solve(self, gradient: Array) -> Array:
        return centred(gradient.astype(self.root.dtype, copy=False) @ self.root @ self.root.T / self.factors)


class ByClass:
    """Each class's own Hessian, ignoring how the classes pull on each other."""

    exact = False

    def __init__(self, hessians: Sequence[Hessian]) -> None:
        self.hessians = hessians

    def solve(self, gradient: Array) -> Array:
        return centred(np.array([own.solve(row) for own, row in zip(self.hessians, gradient, strict=True)]))


class Diagonal:
    exact = False

    def __init__(self, diagonal: Array) -> None:
        self.diagonal = diagonal

    def solve(self, gradient: Array) -> Array:
        return centred(gradient / self.diagonal)


def centred(step: Array) -> Array:
    """Keep softmax steps out of the direction in which all classes move together."""
    return step - step.mean(axis=0) if len(step) > 1 else step
