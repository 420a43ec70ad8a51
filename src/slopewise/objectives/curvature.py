"""What a solver may know of the Hessian, from all of it down to its diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from slopewise.linalg import Array, damped_inverse_root


class Curvature(Protocol):
    # True for the objective's own Hessian, whose solve is a Newton step.
    exact: bool

    def solve(self, gradient: Array) -> Array: ...


class Full:
    """One matrix over every parameter."""

    def __init__(self, matrix: Array, n_scores: int = 1, *, exact: bool) -> None:
        self.matrix, self.exact = matrix, exact
        if n_scores > 1:
            # Softmax is flat where all classes move together. No gradient points that way, so any
            # curvature added there makes the matrix invertible and changes no step.
            together = np.full((n_scores, n_scores), 0.1 / n_scores**2)
            matrix = matrix + np.kron(together, np.eye(len(matrix) // n_scores))
        self.root, self.singular = damped_inverse_root(matrix)

    def solve(self, gradient: Array) -> Array:
        return np.asarray(self.root @ (gradient.ravel() @ self.root)).reshape(gradient.shape)


class ByClass:
    """One inverse root for each score, ignoring how the classes pull on each other."""

    exact = False

    def __init__(self, roots: Sequence[Array]) -> None:
        self.roots = roots

    def solve(self, gradient: Array) -> Array:
        rows = zip(self.roots, gradient.astype(self.roots[0].dtype), strict=True)
        return _centred(np.array([root @ (row @ root) for root, row in rows], dtype=np.float64))


class Diagonal:
    exact = False

    def __init__(self, diagonal: Array) -> None:
        self.diagonal = diagonal

    def solve(self, gradient: Array) -> Array:
        return _centred(gradient / self.diagonal)


def _centred(step: Array) -> Array:
    """Keep softmax steps out of the direction in which all classes move together."""
    return step - step.mean(axis=0) if len(step) > 1 else step
