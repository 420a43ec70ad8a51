"""As much of a likelihood's Hessian as there is room for, as blocks along its diagonal."""

from __future__ import annotations

from functools import partial

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.likelihood import Grams, Likelihood, _all_grams, _diagonals, _sums, _thinned_grams

_MOST_COUPLED = 400
MOST_BLOCK_TERMS = 2500


def hessian_blocks(objective: Likelihood, parameters: Array, share: float) -> Array:
    """One block over everything, one for each class, or one for each parameter.

    A class's block is measured on about `share` of the rows.
    """
    n_scores, size = parameters.shape
    if n_scores * size**2 > MOST_BLOCK_TERMS**2 * min(n_scores, 3):
        return hessian_diagonal(objective, parameters).reshape(-1, 1, 1)
    if (
        n_scores > 1
        and parameters.size <= _MOST_COUPLED
        and objective.engine.n_rows * parameters.size**2 < 2e9
    ):
        return objective._assemble(_grams(objective, parameters, _all_grams))[None]
    grams = _grams(objective, parameters, partial(_thinned_grams, share, np.float64))
    return np.array([objective._pulled(gram) for gram in grams])


def hessian_diagonal(objective: Likelihood, parameters: Array) -> Array:
    return objective._diagonal(*_grams(objective, parameters, _diagonals)).diagonal


def _grams(objective: Likelihood, parameters: Array, wanted: Grams) -> tuple[Array, ...]:
    return objective.engine.sum(
        partial(_sums, objective.loss, objective.basis, objective.basis.expand(parameters), wanted)
    )[2]
