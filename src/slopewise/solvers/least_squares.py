"""Least squares by blocks, refined as far as its conditioning calls for."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from slopewise.design.block import Block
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
    assert isinstance(hessian, Full)
    parameters = start.parameters - hessian.solve(start.gradient)
    # X'X in the user's units has the inverse root @ root.T / total_weight.
    root = basis.to_user(hessian.root.T).T
    condition = _condition(objective, root)
    small = objective.engine.n_stored <= _SMALL_TABLE
    if condition > _HARMFUL_CONDITION or (small and condition > 100):
        return _refine(objective, basis.to_user(parameters), root)
    if condition > _HARMLESS_CONDITION or small:
        parameters = parameters - hessian.solve(objective.evaluate(parameters).gradient)
    return basis.to_user(parameters)


def _condition(objective: Likelihood, root: Array) -> float:
    """The largest variance inflation among the uncentred columns."""
    scaling = objective.basis.scaling
    centre = scaling.centre if scaling.shift is None else scaling.centre + scaling.shift[scaling.kept]
    inflation = np.einsum("ij,ij->i", root, root)[scaling.kept] * (centre**2 + scaling.scale**2)
    return float(inflation.max(initial=1.0))


def _refine(objective: Likelihood, coef: Array, root: Array) -> Array:
    """Iterative refinement, with y - Xb and X'r both in double-double on the raw columns.

    Rounding either one, or scaling the columns first, would stop at six or seven digits on hard data.
    """
    last_change = np.inf
    for _ in range(8):
        pieces = np.concatenate(objective.engine.sum(partial(_exact_gradient, coef[0])))
        gradient = np.array([math.fsum(column) for column in pieces.T.tolist()])
        step = root @ (gradient @ root) / objective.total_weight
        coef = coef + step
        change = float(np.max(np.abs(step) / np.maximum(np.abs(coef[0]), 1e-300)))
        if change < 1e-12 or change > last_change / 2:
            break
        last_change = change
    return coef


def _exact_gradient(coef: Array, block: Block) -> list[Array]:
    """Rows that add up to X'W(y - Xb)."""
    pieces = []
    for piece in block.split(max(32_768 // len(coef), 16)):
        x = piece.x.to_array()
        products, errors = _two_product(x, -coef)
        known = [piece.y] if piece.offset is None else [piece.y, -piece.offset[0]]
        high, low = _sum_exactly(np.vstack([products.T, *known]))
        high, low = _two_sum(high, low + errors.sum(axis=1))
        if piece.weights is not None:
            high, error = _two_product(high, piece.weights)
            low = low * piece.weights + error
        products, errors = _two_product(x, high[:, None])
        pieces.append(np.vstack([*_sum_exactly(products), errors.sum(axis=0) + low @ x]))
    return pieces


def _sum_exactly(terms: Array) -> tuple[Array, Array]:
    """Column sums as high + low. The high parts lie on a grid so coarse that adding them is exact."""
    _, exponent = np.frexp(np.abs(terms).max(axis=0) * (len(terms) + 2))
    grid = np.ldexp(1.0, exponent)
    high = (terms + grid) - grid
    return high.sum(axis=0), (terms - high).sum(axis=0)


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
