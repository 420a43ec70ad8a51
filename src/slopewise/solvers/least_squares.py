"""Least squares by blocks, refined as far as its conditioning calls for."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Likelihood, Point

# Below this condition number the normal equations alone keep about twelve digits.
_HARMLESS_CONDITION = 1e4
# Above it, or on a table so small that it costs nothing, residuals are taken in double-double.
_HARMFUL_CONDITION = 1e10
_SMALL_TABLE = 20_000


def least_squares(objective: Likelihood, start: Point) -> Array:
    """Coefficients in the user's units, from a point that holds the exact Hessian."""
    hessian, basis = start.curvature, objective.basis
    assert hessian is not None
    step = hessian.solve(start.gradient)
    parameters = start.parameters - step
    # Absorbed levels have been cleared as well conditioned, and have no root written out.
    if isinstance(hessian, Full):
        # X'X in the user's units has the inverse root @ root.T / total_weight.
        root = basis.to_user(hessian.root.T).T
        inflation = _inflation(objective, root)
        condition, small = inflation.max(), objective.engine.n_stored <= _SMALL_TABLE
        # The solver's own error must not pass for the residuals of a perfect fit.
        leaves_residuals = np.vdot(step, start.gradient) / 2 < (1 - 1e-9) * start.value
        if condition > _HARMFUL_CONDITION or (small and condition > 100):
            is_hard = (inflation > 10) | small | (not leaves_residuals)
            return _refine(objective, basis.to_user(parameters), root, start.value, is_hard)
        # The step was taken in the solver's own basis, which may have undone the inflation.
        is_harmless = np.max(hessian.inverse().variances() * basis.scaling.folding) <= _HARMLESS_CONDITION
        if is_harmless and leaves_residuals and not small:
            return basis.to_user(parameters)
    return basis.to_user(parameters - hessian.solve(objective.evaluate(parameters).gradient))


def _inflation(objective: Likelihood, root: Array) -> Array:
    """The variance inflation of each uncentred column."""
    scaling, inflation = objective.basis.scaling, np.einsum("ij,ij->i", root, root)
    inflation[scaling.kept] *= scaling.sizes**2
    return np.asarray(inflation)


def _refine(objective: Likelihood, coef: Array, root: Array, null_loss: float, is_hard: Array) -> Array:
    """Iterative refinement, with y - Xb and X'r both in double-double on the raw columns.

    Rounding either one, or scaling the columns first, would stop at six or seven digits on hard data.
    Dense columns that are not hard take no part in what cancels, so plain arithmetic does for them.
    """
    last_coef, last_changes, last_excess = coef, np.full(2, np.inf), np.inf
    sizes = np.linalg.norm(root, axis=1) + 1e-300
    # What rounding took from the coefficients. The other columns would otherwise be moved to make up for it.
    rest = np.zeros_like(coef)
    for _ in range(8):
        pieces = np.concatenate(objective.engine.sum(partial(_exact_gradient, coef[0], rest, is_hard)))
        gradient = np.array([math.fsum(column) for column in pieces.T.tolist()])
        way = gradient @ root / objective.total_weight
        # At the very limit of the columns' digits, a step can spoil the fit itself.
        if (excess := float(way @ way)) > max(4 * last_excess, 1e-6 * null_loss):
            return last_coef
        step = root @ way
        # A coefficient of zero never settles in its own digits, so steps are also set against its variance.
        changes = np.max(np.abs(step) / [np.maximum(np.abs(coef[0] + step), 1e-300), sizes], axis=1)
        if np.all(changes > last_changes / 2):
            break
        last_coef, last_changes, last_excess = coef, changes, excess
        coef, rest = _two_sum(coef, rest + step)
        if changes[0] < 1e-12:
            break
    return coef


def _exact_gradient(coef: Array, rest: Array, is_hard: Array, block: Block) -> list[Array]:
    """Rows that add up to X'W(y - Xb), for b = coef + rest."""
    pieces, x = [], block.x
    dense_at = x.ones_and_dense_at
    hard = is_hard[dense_at]
    hard_at, plain_coef = dense_at[hard], -rest
    plain_coef[0, dense_at] -= coef[dense_at] * ~hard
    per_row = len(hard_at) + (x.n_stored - x.dense.size) // x.n_rows + len(dense_at) // 8
    for piece in block.split(max(32_768 // (1 + per_row), 16)):
        whole = piece.x.shifted()
        dense, sparse = Matrix(whole.dense).to_array()[:, hard], whole.sparse
        products, errors = _two_product(dense, -coef[hard_at])
        known = [piece.y, *whole.times(plain_coef), *([] if piece.offset is None else -piece.offset)]
        if sparse is not None:
            rows = np.repeat(np.arange(len(dense)), np.diff(sparse.indptr))
            known += _dots_by(rows, len(dense), sparse.data, -coef[x.sparse_at][sparse.indices])
        high, low = _sum_exactly(np.vstack([products.T, *known]))
        high, low = _two_sum(high, low + errors.sum(axis=1))
        if piece.weights is not None:
            high, error = _two_product(high, piece.weights)
            low = low * piece.weights + error
        products, errors = _two_product(dense, high[:, None])
        sums = np.zeros((3, x.width))
        sums[0] = whole.transpose_times(high[None])[0]
        sums[:, hard_at] = *_sum_exactly(products), errors.sum(axis=0) + low @ dense
        if sparse is not None:
            exact = _dots_by(sparse.indices, sparse.shape[1], sparse.data, high[rows])
            sums[:, x.sparse_at] = *exact, low @ sparse
        pieces.append(sums)
    return pieces


def _dots_by(groups: Array, count: int, first: Array, second: Array) -> list[Array]:
    """The sum of first * second in each group, as `_sum_exactly` gives it."""
    terms, errors = _two_product(first, second)
    high = _on_grid(terms, 2 * np.bincount(groups, np.abs(terms), count)[groups])
    return [np.bincount(groups, part, count) for part in (high, terms - high + errors)]


def _sum_exactly(terms: Array) -> tuple[Array, Array]:
    """Column sums as high + low."""
    high = _on_grid(terms, np.abs(terms).max(axis=0) * (len(terms) + 2))
    return high.sum(axis=0), (terms - high).sum(axis=0)


def _on_grid(terms: Array, bound: Array) -> Array:
    """Rounded to a grid so coarse that their sums are exact, up to `bound`."""
    grid = np.ldexp(1.0, np.frexp(bound)[1])
    return np.asarray((terms + grid) - grid)


def _two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def _two_product(first: Array, second: Array) -> tuple[Array, Array]:
    """Dekker's product: the rounded result and its exact error."""
    product = first * second
    (first_high, first_low), (second_high, second_low) = _halves(first), _halves(second)
    error = first_high * second_high - product + first_high * second_low + first_low * second_high
    return product, error + first_low * second_low


def _halves(values: Array) -> tuple[Array, Array]:
    stretched = values * (2.0**27 + 1)
    high = stretched - (stretched - values)
    return high, values - high
