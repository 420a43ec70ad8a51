"""The covariance of the coefficients, kept as a root F with covariance = F F'.

A root loses half as many digits as the matrix itself when columns lie far from zero.
"""

from __future__ import annotations

import numpy as np

from slopewise.linalg import Array, Covariance, inverse_root
from slopewise.objectives.curvature import Full, Hessian
from slopewise.objectives.likelihood import Likelihood
from slopewise.stats.far_steps import steps_without
from slopewise.stats.robust import Sandwich

# Up to this many coefficients a model keeps the root. Its file grows with the square of this.
MOST_ROOTED = 1000


def covariance_of(
    objective: Likelihood, hessian: Hessian, base: int | None, sandwich: Sandwich | None = None
) -> Covariance | None:
    """That of the flattened coefficients, or None if the information is singular or rounding hides HC3.

    `base` is softmax's base class. Without a `sandwich`, a linear model's is still to be scaled by sigma.
    """
    basis, n_scores = objective.basis, objective.loss.n_scores
    free = np.array([score for score in range(n_scores) if score != base])
    if base is None:
        inverse = None if hessian.singular else hessian.inverse()
    else:
        assert isinstance(hessian, Full)
        places = (free[:, None] * basis.size + np.arange(basis.size)).ravel()
        root = inverse_root(hessian.matrix[np.ix_(places, places)])
        inverse = None if root is None else Covariance.of_root(root)
    if inverse is None:
        return None

    def in_user_units(factor: Array) -> Array:
        whole = np.zeros((n_scores, basis.scaling.width, factor.shape[1]))
        for score, rows in zip(free, np.split(factor, len(free)), strict=True):
            whole[score] = basis.to_user(rows.T).T
        return whole.reshape(-1, factor.shape[1])

    bread = inverse.scaled(objective.total_weight**-0.5)
    if sandwich is None:
        return bread.mapped(in_user_units)
    (covariance, far), moves = sandwich.around(bread, hessian, free), None
    if far:
        found = steps_without(
            far, objective, sandwich.coef, bread.mapped(in_user_units), free, sandwich.is_maximum
        )
        if found is None:
            return None
        if found[0]:
            covariance, moves = sandwich.around(bread, hessian, free, found[0])[0], found[1]
    if covariance.partner is not None and basis.size <= MOST_ROOTED:
        covariance = Covariance.of_root(covariance.root())
    covariance = covariance.mapped(in_user_units)
    if moves is None:
        return covariance
    # As columns of their own, since in the meat they would swamp the other rows.
    partner = None if covariance.partner is None else np.hstack([covariance.partner, moves])
    return Covariance(np.hstack([covariance.shared, moves]), covariance.own, partner)
