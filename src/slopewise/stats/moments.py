"""Each column's mean and spread, and the scaling that follows from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import Engine
from slopewise.linalg import Array
from slopewise.losses import Loss

# A column whose mean is this many spreads from zero is shifted before anything is squared.
FAR = 1e3
_CACHED_RESIDUALS = 1_000_000


@dataclass(frozen=True)
class Moments:
    """Weighted figures, one for each column of the design with the ones first."""

    total_weight: float
    # The mean of the target in the shape of one row's scores: for softmax, the share of each class.
    target_mean: Array
    # The root mean square of a target of amounts.
    target_size: float
    mean: Array
    spread: Array
    shift: Array | None
    # Which columns are dense.
    can_shift: Array

    @property
    def size(self) -> Array:
        """The root mean square, to which a column's rounding error is proportional."""
        return np.asarray(np.hypot(self.mean, self.spread))

    @property
    def least_loss(self) -> float:
        """Residuals that are only the target's rounding leave this much, and nothing to gain."""
        return (1e-14 * self.target_size) ** 2

    @property
    def is_flag(self) -> Array:
        """A column whose mean equals its mean square most likely holds only 0 and 1."""
        return np.asarray((self.mean > 0) & np.isclose(self.mean, self.size**2, atol=0))

    def scaling(self, intercept: bool) -> Scaling:
        """Coordinates for the columns that can have a coefficient: with an intercept, no constant can."""
        width = len(self.mean)
        if not intercept:
            kept = np.flatnonzero(self.size > 0)[1:]
            return Scaling(width, kept, np.zeros(len(kept)), self.size[kept])
        centre = self.mean.copy() if self.shift is None else self.mean - self.shift
        scale = self.spread.copy()
        centre[0], scale[0] = 0.0, 1.0
        kept = np.flatnonzero(scale > 0)
        return Scaling(width, kept, centre[kept], scale[kept], self.shift)


def measure(engine: Engine, loss: Loss, known: Array | None = None) -> Moments:
    """Figures are not finite where the values are not, or are too large to square.

    `known` holds the `column_sums`, if an earlier pass has taken them.
    """
    target, target_squares, can_shift = engine.sum(partial(_target_sums, loss))
    sums, squares = engine.sum(column_sums) if known is None else known
    total = float(sums[0])
    with np.errstate(all="ignore"):
        mean = sums / total
        variance = squares / total - mean**2
        far = (variance * FAR**2 < mean**2) & can_shift
        # Below this, the variance is the rounding error of the sums.
        noise = 1e-13 * mean**2
    shift = None
    if far.any():
        shift = np.where(far, mean, 0.0)
        sums, squares = engine.sum(partial(column_sums, shift=shift))
        mean = shift + sums / total
        variance = squares / total - (sums / total) ** 2
        noise = np.where(far, (4e-16 * mean) ** 2, noise)
        shift = np.where(variance > noise, shift, 0.0)
        shift = shift if shift.any() else None
    spread = np.sqrt(np.where(variance <= noise, 0.0, variance))
    return Moments(total, target / total, (target_squares / total) ** 0.5, mean, spread, shift, can_shift)


def column_sums(block: Block, shift: Array | None = None) -> Array:
    """The weighted sums of each column and of its squares."""
    with np.errstate(all="ignore"):
        weights = None if block.weights is None else block.weights[None]
        return np.concatenate(block.x.shifted(shift).sums_and_squares(weights))


def counts_and_logs(sizes: Matrix, weights: Array) -> Array:
    """For each column of sizes, how many are not zero, and the sum of the logs of those."""
    logs = sizes.mapped(lambda values: np.log(values + (values == 0)))
    return np.concatenate([part.transpose_times(weights) for part in (sizes.mapped(np.sign), logs)])


def residual_sums(scaling: Scaling, coef: Array, block: Block) -> tuple[Array, Array]:
    """For the residuals r that each row of `coef` gives: X'Wr, and r'Wr for each pair."""
    across, among = np.zeros(coef.shape), np.zeros((len(coef), len(coef)))
    for piece in block.split(max(_CACHED_RESIDUALS // len(coef), 1024)):
        x = scaling.prepare(piece).x
        residuals = x.times(coef)
        weighted = piece.weigh(residuals)
        across += x.transpose_times(weighted)
        among += weighted @ residuals.T
    return across, among


@np.errstate(over="ignore")
def _target_sums(loss: Loss, block: Block) -> tuple[Array, float, Array]:
    can_shift = np.zeros(block.x.width, dtype=bool)
    can_shift[block.x.dense_at] = True
    squares = 0.0 if loss.classifies else float(block.weigh(block.y) @ block.y)
    return block.weigh(loss.observed(block.y)).sum(axis=1), squares, can_shift
