"""Columns that earlier columns determine.

X'X only clears a design. What it cannot clear is decided by each column's residual in the triangular factor,
against the inputs' own rounding error.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.design.basis import Basis, Scaling, Whitening, pull_gram
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.threads import single_threaded_blas
from slopewise.linalg import Array, factor_of
from slopewise.objectives.curvature import Full, Hessian
from slopewise.stats.moments import Moments

# The rounding error of a column, relative to its size. Double precision allows for the fifteen
# digits that spreadsheets and R write.
DOUBLE_ROUNDING = 1e-14
SINGLE_ROUNDING = float(np.finfo(np.float32).eps)
# A residual above this is real, however much rounding error the columns that explain it add up to.
_MOST_BORROWED_ERROR = 1e-3
# X'X leaves twelve digits to a column whose variance the earlier ones inflate no more than this.
HARMLESS_INFLATION = 1e4
# Scores lose only half as many digits as X'X does, so up to this they keep ten.
_FOLDED_INFLATION = 1e12


@dataclass(frozen=True)
class Dependence:
    column: int
    # The column equals the design times these coefficients.
    combination: Array


def scaled_gram(engine: Engine, scaling: Scaling, total_weight: float) -> Array:
    return pull_gram(scaling, engine.sum_on_device(partial(_gram, scaling))) / total_weight


def is_well_conditioned(gram: Hessian, scaling: Scaling, moments: Moments, rounding: Array | float) -> bool:
    """Whether X'X can be trusted to eight digits, with no column near another's rounding error."""
    if gram.singular:
        return False
    inflation, noise = gram.inverse().variances(), noise_of(scaling, moments, rounding)
    return bool(inflation @ scaling.folding < 1e8 and inflation @ noise**2 < 1e-3)


def independent_basis(
    engine: Engine, scaling: Scaling, gram: Full, moments: Moments, rounding: Array | float
) -> tuple[Basis, Full | None, list[Dependence]]:
    """Leave out each column that the columns before it determine, and replace those that they nearly do.

    `gram` is that of the scaled columns. What is left of it is returned too, if they still serve.
    """
    if is_well_conditioned(gram, scaling, moments, rounding):
        return scaling, gram, []
    from slopewise.stats.triangle import triangle_of

    # That import may have loaded SciPy's own BLAS.
    with single_threaded_blas():
        triangle = triangle_of(engine, scaling, gram.matrix, moments.total_weight)
        kept, residuals, dependences = _choose_columns(triangle, scaling, moments, rounding)
    scaling = scaling.keeping(kept)
    gram = Full(gram.matrix[np.ix_(kept, kept)], exact=True, threads=engine.threads)
    if is_well_conditioned(gram, scaling, moments, 0.0):
        return scaling, gram, dependences
    places = np.flatnonzero(residuals**2 @ scaling.folding > HARMLESS_INFLATION)
    shifted = scaling.shifting(moments.can_shift)
    # Shifting costs a copy, but leaves less to cancel.
    folds = (way for way in (scaling, shifted) if np.max(residuals**2 @ way.folding) < _FOLDED_INFLATION)
    return Whitening(shifted, places, residuals[places], next(folds, None)), None, dependences


def noise_of(scaling: Scaling, moments: Moments, rounding: Array | float) -> Array:
    """Each scaled column's rounding error."""
    return np.asarray((rounding * moments.size)[scaling.kept] / scaling.scale)


def _choose_columns(
    triangle: Array, scaling: Scaling, moments: Moments, rounding: Array | float
) -> tuple[Array, Array, list[Dependence]]:
    """The places that stay, each one's residual as a combination of them, and how the others follow."""
    from scipy.linalg import qr

    noise, first = noise_of(scaling, moments, rounding), int(scaling.has_intercept)
    kept, own, found = _in_turn(triangle.copy(), np.arange(scaling.size), noise)
    residuals = _unit_residuals(own)
    if not np.max(np.abs(residuals) @ noise[kept]) <= 1:
        # Each column added a little, yet together they are dependent, as closely spaced curves can be.
        # The most distinct are then taken first.
        pivots = qr(triangle[first:, first:] / noise[first:], mode="r", pivoting=True)[1]
        order = np.append(np.arange(first), first + pivots)
        kept, _, found = _in_turn(factor_of(triangle[:, order]), order, noise)
        kept = np.sort(kept)
        residuals = _unit_residuals(factor_of(triangle[:, kept]))
    return kept, residuals, [dependence_of(scaling, moments, place, *found[place]) for place in sorted(found)]


def _unit_residuals(triangle: Array) -> Array:
    """Its inverse's columns, as rows. Inverting by halves would square the condition."""
    from scipy.linalg import solve_triangular

    return np.asarray(solve_triangular(triangle, np.eye(len(triangle)), check_finite=False).T)


def _in_turn(
    triangle: Array, order: Array, noise: Array
) -> tuple[Array, Array, dict[int, tuple[Array, float]]]:
    """Go through the columns at the places in `order`, whose `triangle` this uses up.

    Returns those that stay, their own triangle, and for each other its weights on all places and its error.
    """
    from scipy.linalg import solve_triangular

    kept, found = np.zeros(0, np.intp), {}
    for at, place in enumerate(order.tolist()):
        # Each column that has gone leaves one more row to this one's residual.
        top = len(kept)
        rows = triangle[top : at + 1, at:]
        residual = float(np.linalg.norm(rows[:, 0]))
        if residual < max(_MOST_BORROWED_ERROR, noise[place]):
            weights = np.zeros(len(order))
            weights[kept] = solve_triangular(triangle[:top, :top], triangle[:top, at], check_finite=False)
            if residual <= (error := noise[place] + np.abs(weights) @ noise):
                found[place] = weights, error
                continue
        if top < at:
            mirror = rows[:, 0].copy()
            mirror[0] += np.copysign(residual, mirror[0])
            rows -= np.outer(mirror, mirror @ rows * (2 / (mirror @ mirror)))
            triangle[: top + 1, top] = triangle[: top + 1, at]
        kept = np.append(kept, place)
    return kept, np.triu(triangle[: len(kept), : len(kept)]), found


def dependence_of(scaling: Scaling, moments: Moments, place: int, weights: Array, error: float) -> Dependence:
    # A weight within the rounding error is noise, not part of the explanation.
    least, column = max(10 * error, 1e-9), int(scaling.kept[place])
    weights = np.where(np.abs(weights) > least, weights, 0.0)
    weights[place] = -1.0
    combination = scaling.to_user(weights[None, :])[0]
    combination /= -combination[column]
    combination[column] = 0.0
    if abs(combination[0]) < least * (np.abs(combination) @ moments.size):
        combination[0] = 0.0
    return Dependence(column, combination)


def _gram(scaling: Scaling, block: Block) -> Array:
    return scaling.prepare(block).x.gram(block.weights)
