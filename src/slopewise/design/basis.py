"""The coordinates in which solvers work, so that units never matter and X is never copied."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.linalg import Array


class Basis(Protocol):
    """A linear map from a solver's parameters to the coefficients of a block's columns."""

    @property
    def size(self) -> int: ...

    @property
    def scaling(self) -> Scaling: ...

    def prepare(self, block: Block) -> Block:
        """The block to which `expand` and `pull` refer."""

    def expand(self, parameters: Array) -> Array:
        """Parameters as coefficients of a prepared block."""

    def pull(self, gradient: Array) -> Array:
        """The transpose of `expand`: gradients, or rows, of a prepared block in these coordinates."""

    def to_user(self, parameters: Array) -> Array:
        """Parameters as coefficients in the user's units."""


def pull_gram(basis: Basis, gram: Array) -> Array:
    return basis.pull(basis.pull(gram).mT)


@dataclass(frozen=True)
class Scaling:
    """Centres and scales the kept columns by folding both into the coefficients.

    Folding loses digits when a column lies far from zero for its spread, as timestamps do. Such
    columns have their `shift` subtracted from each block instead, and `centre` is what remains.
    """

    width: int
    # Indices of the columns in use. It starts with 0 when there is an intercept.
    kept: Array
    centre: Array
    scale: Array
    shift: Array | None = None

    @property
    def size(self) -> int:
        return len(self.kept)

    @property
    def scaling(self) -> Scaling:
        return self

    @property
    def has_intercept(self) -> bool:
        return bool(self.size and self.kept[0] == 0)

    def prepare(self, block: Block) -> Block:
        return block.with_x(block.x.shifted(self.shift))

    def expand(self, parameters: Array) -> Array:
        slopes = parameters / self.scale
        coef = slopes
        if self.size < self.width:
            coef = np.zeros((len(parameters), self.width))
            coef[:, self.kept] = slopes
        coef[:, 0] -= slopes @ self.centre
        return coef

    def pull(self, gradient: Array) -> Array:
        kept = gradient if len(self.kept) == self.width else gradient[..., self.kept]
        # In the memory order of the gradient, and with no second array of its size.
        pulled = np.multiply(gradient[..., :1], self.centre, out=np.empty_like(kept), dtype=kept.dtype)
        np.subtract(kept, pulled, out=pulled)
        return np.divide(pulled, self.scale, out=pulled, dtype=kept.dtype)

    def to_user(self, parameters: Array) -> Array:
        coef = self.expand(parameters)
        if self.shift is not None:
            coef[:, 0] -= coef @ self.shift
        return coef

    def keeping(self, places: Array) -> Scaling:
        """The same coordinates, for the parameters at `places` only."""
        return Scaling(self.width, self.kept[places], self.centre[places], self.scale[places], self.shift)

    def rows(self, x: Matrix) -> Array:
        """The rows written out in these coordinates."""
        return self.pull(x.shifted(self.shift).to_array())


@dataclass(frozen=True)
class Whitening:
    """Makes nearly dependent columns orthogonal before any X'WX, which would square their condition."""

    scaling: Scaling
    # The inverse of the scaled columns' triangular factor.
    rotation: Array

    @property
    def size(self) -> int:
        return self.scaling.size

    def prepare(self, block: Block) -> Block:
        return block.with_x(block.x.rotated(self.scaling, self.rotation))

    def expand(self, parameters: Array) -> Array:
        return np.pad(parameters, ((0, 0), (1, 0)))

    def pull(self, gradient: Array) -> Array:
        return gradient[..., 1:]

    def to_user(self, parameters: Array) -> Array:
        return self.scaling.to_user(parameters @ self.rotation.T)
