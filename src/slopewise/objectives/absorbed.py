"""The Hessian of a model with a category of many levels, in time and memory proportional to them.

No row has two levels, so their own block is diagonal. It is eliminated, and only the rest is factored.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, Covariance, damped_inverse_root
from slopewise.losses import Loss
from slopewise.objectives.curvature import Hessian
from slopewise.objectives.grams import steering_curvature

# A variance on the scaled columns that only rounding would leave.
_FLAT = 1e-10


def grams_beside_levels(scaling: Scaling, loss: Loss, block: Block, mean: Array) -> tuple[Array, ...]:
    """The columns of each score's X'WX that are not absorbed. The first is also the levels' diagonal."""
    weights = steering_curvature(loss, block, mean)
    return tuple(block.x.gram_columns(row, scaling.not_absorbed) for row in weights)


class Absorbed(Hessian):
    def __init__(
        self, scaling: Scaling, gram_columns: Array, threads: int, ridge: Array | None = None
    ) -> None:
        """`gram_columns` is the mean of one of `grams_beside_levels`."""
        self.scaling, self.gram_columns, self.threads, self.exact = scaling, gram_columns, threads, True
        columns = scaling.not_absorbed
        is_other = np.isin(scaling.kept, columns, kind="table")
        self.others, self.levels = np.flatnonzero(is_other), np.flatnonzero(~is_other)
        some = scaling.keeping(self.others)
        among_columns = Scaling(len(columns), np.searchsorted(columns, some.kept), some.centre, some.scale)
        self.edge = among_columns.pull(scaling.pull(gram_columns.T).T)
        diagonal = gram_columns[scaling.kept[self.levels], 0] / scaling.scale[self.levels] ** 2
        if ridge is not None:
            diagonal += ridge[self.levels]
            self.edge[self.others, np.arange(len(self.others))] += ridge[self.others]
        # It is zero for a level whose rows are all certain.
        self.diagonal = np.maximum(diagonal, 1e-100)
        # Each other column's mean within each level, and what those leave of the others' block.
        self.means = self.edge[self.levels] / self.diagonal[:, None]
        self.within = self.edge[self.others] - self.means.T @ self.edge[self.levels]
        root, singular = damped_inverse_root(self.within, partial(in_order, threads=threads))
        self.singular = singular or bool(np.any(diagonal < self.diagonal))
        self.shared, self.own = self._with_levels(root), np.zeros(scaling.size)
        self.own[self.levels] = self.diagonal**-0.5

    def _with_levels(self, of_others: Array) -> Array:
        """Directions among the other columns, each with the move of the levels that best makes up for it."""
        whole = np.empty((self.scaling.size, of_others.shape[1]))
        whole[self.others], whole[self.levels] = of_others, self.means @ -of_others
        return whole

    def flat_directions(self) -> Array:
        """As rows."""
        values, vectors = np.linalg.eigh(self.within)
        return np.ascontiguousarray(self._with_levels(vectors[:, values < _FLAT]).T)

    def keeping(self, places: Array) -> Absorbed:
        scaling = self.scaling.keeping(places).absorbing(self.scaling.absorbed)
        return Absorbed(scaling, self.gram_columns, self.threads)

    def solve(self, gradient: Array) -> Array:
        return self.inverse().times(gradient)

    def inverse(self) -> Covariance:
        return Covariance(self.shared, self.own)

    def times(self, columns: Array) -> Array:
        product = self.edge @ columns[self.others]
        product[self.others] += self.edge[self.levels].T @ columns[self.levels]
        product[self.levels] += self.diagonal[:, None] * columns[self.levels]
        return np.asarray(product)
