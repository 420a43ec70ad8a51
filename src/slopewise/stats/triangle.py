"""The triangular factor of the scaled columns, as QR would give it, from X'X and a few passes.

QR itself would write out a sparse matrix, and its rounding error grows with the rows until it hides a
redundant column. Here X'X factors the columns that it can tell apart. The rest give way to their residuals,
which are worked out row by row, and whose own X'X then tells more of them apart.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from slopewise.design.basis import Scaling
from slopewise.engines.base import Engine
from slopewise.linalg import Array, factor_of
from slopewise.stats.moments import residual_sums

# X'X is trusted down to this share of the largest mean square that is still to be factored.
_TRUSTED = 1e-7
# The square of a residual that rounding alone would leave.
_ROUNDING = 1e-31


def triangle_of(engine: Engine, scaling: Scaling, gram: Array, total_weight: float) -> Array:
    """R with R'R the mean of x x', of which `gram` is the rounded sum."""
    # In units of each column's uncentred size, to which the error of its sums is proportional.
    sizes = np.sqrt(scaling.folding)
    products = gram / sizes / sizes[:, None]
    # Each stand-in as a combination of the columns, and each column as one of the stand-ins.
    stand_ins, parts = np.diag(1 / sizes), np.diag(sizes)
    least, replaced = _TRUSTED, np.zeros(0, np.intp)
    while True:
        factor, order, rank = _pivoted_cholesky(products, least)
        told, rest = order[:rank], order[rank:]
        if least <= _ROUNDING or not len(rest):
            break
        weights = solve_triangular(factor[:, :rank], factor[:, rank:])
        stand_ins[rest] -= weights.T @ stand_ins[told]
        parts[told] += weights @ parts[rest]
        replaced = np.union1d(replaced, rest)
        across, among = engine.sum(partial(residual_sums, scaling, scaling.expand(stand_ins[replaced])))
        across = scaling.pull(across) / sizes
        across[:, replaced] = among
        products[replaced], products[:, replaced] = across / total_weight, across.T / total_weight
        least = _TRUSTED * min(products.diagonal()[rest].max(), least)
    coordinates = np.zeros_like(gram)
    coordinates[:rank, order] = factor
    # Only the replaced columns are made of more than their own stand-ins.
    of_replaced = coordinates @ parts[:, replaced]
    coordinates *= sizes
    coordinates[:, replaced] = of_replaced
    return factor_of(coordinates)


def _pivoted_cholesky(matrix: Array, least: float) -> tuple[Array, Array, int]:
    """The factor's rows for as long as a column has a variance above `least` left, largest first."""
    factor, order, rank, _ = lapack.dpstrf(matrix, tol=least)
    return np.triu(factor[:rank]), order - 1, rank
