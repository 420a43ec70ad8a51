"""The coordinates in which solvers work, so that units never matter and X is never copied."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.linalg import Array


def pull_gram(basis: Basis, gram: Array) -> Array:
    return basis.pull(basis.pull(gram).mT)


def log_stretch(basis: Basis) -> float:
    """The log determinant of the map to the user's units, which is triangular."""
    diagonal = basis.to_user(np.eye(basis.size))[:, basis.scaling.kept].diagonal()
    return float(np.log(np.abs(diagonal)).sum())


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
    # The columns of one category. They are not centred, so that their block of X'WX stays diagonal.
    absorbed: Array | None = None

    @property
    def size(self) -> int:
        return len(self.kept)

    @property
    def scaling(self) -> Scaling:
        return self

    @property
    def for_gradients(self) -> Scaling:
        return self

    @property
    def folding(self) -> Array:
        """Each scaled column's mean square before it is centred."""
        return 1 + np.square(self.centre / self.scale)

    @property
    def sizes(self) -> Array:
        """Each column's root mean square in the user's units."""
        centre = self.centre if self.shift is None else self.centre + self.shift[self.kept]
        return np.asarray(np.hypot(centre, self.scale))

    @property
    def has_intercept(self) -> bool:
        return bool(self.size and self.kept[0] == 0)

    @cached_property
    def not_absorbed(self) -> Array:
        return np.delete(np.arange(self.width), [] if self.absorbed is None else self.absorbed)

    def prepare(self, block: Block) -> Block:
        """The block to which `expand` and `pull` refer."""
        return block.with_x(block.x.shifted(self.shift))

    def expand(self, parameters: Array) -> Array:
        """Parameters as coefficients of a prepared block."""
        slopes = parameters / self.scale
        coef = slopes
        if self.size < self.width:
            coef = np.zeros((len(parameters), self.width))
            coef[:, self.kept] = slopes
        coef[:, 0] -= slopes @ self.centre
        return coef

    def pull(self, gradient: Array) -> Array:
        """The transpose of `expand`."""
        kept = gradient if len(self.kept) == self.width else gradient[..., self.kept]
        # In the memory order of the gradient, and with no second array of its size.
        pulled = np.multiply(gradient[..., :1], self.centre, out=np.empty_like(kept), dtype=kept.dtype)
        np.subtract(kept, pulled, out=pulled)
        return np.divide(pulled, self.scale, out=pulled, dtype=kept.dtype)

    def to_user(self, parameters: Array) -> Array:
        """Parameters as coefficients in the user's units."""
        coef = self.expand(parameters)
        if self.shift is not None:
            coef[:, 0] -= coef @ self.shift
        return coef

    def keeping(self, places: Array) -> Scaling:
        """The same coordinates, for the parameters at `places` only."""
        return Scaling(self.width, self.kept[places], self.centre[places], self.scale[places], self.shift)

    def absorbing(self, columns: Array | None) -> Scaling:
        if columns is None:
            return self
        return replace(self, centre=np.where(np.isin(self.kept, columns), 0.0, self.centre), absorbed=columns)

    def recentred(self, parameters: Array, other: Scaling) -> Array:
        """Those of a scaling that differs only in its centres, in this one."""
        moved = parameters.copy()
        moved[:, 0] += parameters / self.scale @ (self.centre - other.centre)
        return moved

    def shifting(self, can_shift: Array) -> Scaling:
        """The same coordinates, with the centres of these columns subtracted rather than folded."""
        before = np.zeros(self.width) if self.shift is None else self.shift
        shift = before.copy()
        shift[self.kept] += self.centre * can_shift[self.kept]
        return Scaling(self.width, self.kept, self.centre - (shift - before)[self.kept], self.scale, shift)

    def rows(self, x: Matrix) -> Array:
        """The rows written out in these coordinates."""
        return self.pull(x.shifted(self.shift).to_array())


@dataclass(frozen=True)
class Whitening:
    """Replaces nearly dependent columns by their residuals before any X'WX, which would blur those."""

    scaling: Scaling
    # The places of those columns, and each one's residual as a combination of the scaled columns.
    places: Array
    combinations: Array
    # The same coordinates as `scaling`, if scores keep their digits with the combinations folded into them.
    folded: Scaling | None = None

    @property
    def for_gradients(self) -> Whitening:
        """The same coordinates, by a cheaper way that would not do for X'WX."""
        return self if self.folded is None else _Folded(self.folded, self.places, self.combinations)

    @property
    def size(self) -> int:
        return self.scaling.size

    @cached_property
    def _of_prepared(self) -> Scaling:
        """A prepared block has the residuals after all of its columns."""
        scaling, count = self.scaling, len(self.places)
        kept, centre, scale = scaling.kept.copy(), scaling.centre.copy(), scaling.scale.copy()
        kept[self.places], centre[self.places], scale[self.places] = scaling.width + np.arange(count), 0, 1
        return Scaling(scaling.width + count, kept, centre, scale)

    @cached_property
    def _residual_coef(self) -> Array:
        return self.scaling.expand(self.combinations)

    def prepare(self, block: Block) -> Block:
        x = self.scaling.prepare(block).x
        return block.with_x(x.with_columns(x.times(self._residual_coef).T))

    def expand(self, parameters: Array) -> Array:
        return self._of_prepared.expand(parameters)

    def pull(self, gradient: Array) -> Array:
        return self._of_prepared.pull(gradient)

    def to_user(self, parameters: Array) -> Array:
        return self.scaling.to_user(self.as_scaled(parameters))

    def as_scaled(self, parameters: Array) -> Array:
        plain = parameters.copy()
        plain[:, self.places] = 0.0
        return np.asarray(plain + parameters[:, self.places] @ self.combinations)


class _Folded(Whitening):
    """It spares each pass a copy of the rows."""

    def prepare(self, block: Block) -> Block:
        return self.scaling.prepare(block)

    def expand(self, parameters: Array) -> Array:
        return self.scaling.expand(self.as_scaled(parameters))

    def pull(self, gradient: Array) -> Array:
        pulled = self.scaling.pull(gradient)
        pulled[..., self.places] = pulled @ self.combinations.T
        return pulled


# A linear map from a solver's parameters to the coefficients of a block's columns.
Basis = Scaling | Whitening
