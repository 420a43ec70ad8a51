"""The covariance of the coefficients, kept as a root F with covariance = F F'.

A root loses half as many digits as the matrix itself when columns lie far from zero.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from slopewise.design.basis import Basis, pull_gram
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.linalg import Array, Covariance, inverse_root
from slopewise.losses import Loss
from slopewise.objectives.curvature import Full
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.likelihood import Likelihood


def covariance_of(
    objective: Likelihood,
    coef: Array,
    hessian: Full,
    *,
    base: int | None,
    robust: str | None,
    counts: bool,
    n: float,
    rounding: float,
) -> Covariance | None:
    """That of the flattened coefficients, or None if the information is singular.

    `base` is softmax's base class. `counts` says that the given weights are copies of rows, of which
    there are `n` in all. A residual within `rounding` is none.
    Without `robust`, a linear model's root is still to be multiplied by sigma.
    """
    basis, n_scores = objective.basis, objective.loss.n_scores
    free = np.array([score for score in range(n_scores) if score != base])
    root: Array | None
    own = np.zeros(coef.shape)
    if base is None and hessian.singular:
        return None
    if base is None and robust:
        root = hessian.root
    elif base is None:
        root = (inverse := hessian.inverse()).shared
        own = basis.to_user(inverse.own[None]) / np.sqrt(objective.total_weight)
    else:
        places = (free[:, None] * basis.size + np.arange(basis.size)).ravel()
        root = inverse_root(hessian.matrix[np.ix_(places, places)])
    if root is None:
        return None
    root = root / np.sqrt(objective.total_weight)
    if robust:
        leverage_root = root if robust == "hc3" else None
        sums = partial(_meat, objective.loss, basis, coef, free, leverage_root, counts)
        meat = root.T @ objective.engine.sum(sums) @ root
        if base is None:
            meat += _for_exact_rows(objective, coef, root, rounding, float(meat.trace()))
        root = root @ _root_of(meat)
        if robust == "hc1":
            root *= np.sqrt(n / (n - len(root)))
    in_user_units = np.zeros((n_scores, coef.shape[1], root.shape[1]))
    for score, rows in zip(free, np.split(root, len(free)), strict=True):
        in_user_units[score] = basis.to_user(rows.T).T
    return Covariance(in_user_units.reshape(coef.size, root.shape[1]), own.ravel())


def _for_exact_rows(objective: Likelihood, coef: Array, root: Array, rounding: float, total: float) -> Any:
    """What to add to a whitened meat of this `total` in the directions that only exactly fitted rows reach.

    Such rows, as the only one of its level is, have no residual to go by. They get the average, not zero.
    """
    gram = objective.engine.sum(partial(_gram_of_exact_rows, objective.loss, objective.basis, coef, rounding))
    if not np.any(gram) or (shares := root.T @ pull_gram(objective.basis, gram) @ root).trace() < 0.5:
        return 0.0
    values, vectors = np.linalg.eigh(shares)
    unknown = vectors[:, values > 1 - 1e-6]
    return total / max(len(root) - unknown.shape[1], 1) * unknown @ unknown.T


def _gram_of_exact_rows(loss: Loss, basis: Basis, coef: Array, rounding: float, block: Block) -> Any:
    mean = loss.mean(block.with_x(block.x.shifted()).scores(coef))
    is_exact = np.abs(mean[0] - block.y) <= rounding
    return (
        basis.prepare(block).x.gram(row_curvature(loss, block, mean)[0] * is_exact) if is_exact.any() else 0.0
    )


def _root_of(matrix: Array) -> Array:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0.0)))


def _meat(
    loss: Loss, basis: Basis, coef: Array, free: Array, root: Array | None, counts: bool, block: Block
) -> Array:
    """The sum of each observation's squared gradient. With `root`, as if that observation were left out."""
    meat = np.zeros((len(free) * basis.size,) * 2)
    # Sparse rows written out would cost the square of their width each.
    stays_sparse = len(free) == 1 and block.x.sparse is not None
    for piece in [block] if stays_sparse else block.split(max(500_000 // (len(meat) * len(free)), 64)):
        mean = loss.mean(piece.with_x(piece.x.shifted()).scores(coef))
        x, ones = basis.prepare(piece).x, np.ones(len(piece.y))
        copies = piece.given_weights if counts and piece.given_weights is not None else ones
        each = piece.weigh(ones) / copies
        outcomes = [(loss.observed(piece.y), copies)]
        if counts and loss.name == "logistic":
            # A proportion stands for that many successes and failures.
            outcomes = [(np.ones_like(mean), copies * piece.y), (np.zeros_like(mean), copies * (1 - piece.y))]
        rows = None if stays_sparse else basis.pull(x.to_array())
        spare = None
        if root is not None:
            spare = _one_less_leverage(loss, mean, free, _forms(basis, x, rows, root), each)
        for observed, repeats in outcomes:
            residual = ((mean - observed)[free] * each * np.sqrt(repeats)).T
            if spare is not None:
                residual = np.linalg.solve(spare, residual[:, :, None])[:, :, 0]
            if rows is None:
                meat += pull_gram(basis, x.gram(residual[:, 0] ** 2))
            else:
                gradients = (residual[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
                meat += gradients.T @ gradients
    return meat


def _forms(basis: Basis, x: Matrix, rows: Array | None, root: Array) -> Array:
    """X (X'WX)^-1 X' for each row: a number for one score, a small matrix for softmax.

    `rows` are those of `x` in the basis, if they are written out.
    """
    if rows is None:
        return x.squared_scores(basis.expand(root.T))[:, None, None]
    projected = np.stack([rows @ part for part in np.split(root, len(root) // basis.size)], axis=1)
    return np.asarray(projected @ projected.transpose(0, 2, 1))


def _one_less_leverage(loss: Loss, mean: Array, free: Array, forms: Array, each: Array) -> Array:
    curvature = loss.second_derivatives(mean).transpose(2, 0, 1)
    leverage = curvature[:, free][:, :, free] @ forms
    spare: Array = np.eye(len(free)) - each[:, None, None] * leverage
    # At a leverage of 1 the residual is only rounding error, which must not be magnified.
    spare[np.abs(np.linalg.det(spare)) < 1e-9] = np.eye(len(free))
    return spare
