"""A small linear lasso from one set of equations, once the slopes' signs and zeros are known.

They seldom change from one alpha to the next, and the optimality conditions tell when they have.
"""

from __future__ import annotations

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.likelihood import Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.local_model import ElasticNet

# Past this many parameters, solving costs more than coordinate descent.
MOST_SIGNS = 120
_MOST_GUESSES = 4


class SignGuesser:
    def __init__(self, objective: Quadratic, penalized: Array) -> None:
        self.objective, self.unpenalized = objective, ~penalized
        self.origin = objective.evaluate(objective.centre * self.unpenalized)

    def minimum(self, penalty: ElasticNet, last: Array) -> Point | None:
        """Starting from the signs of `last`. None if a few guesses do not find the right ones."""
        signs = np.where(self.unpenalized, 0.0, np.sign(last[0]))
        for _ in range(_MOST_GUESSES):
            is_free = self.unpenalized | (signs != 0)
            (free,) = is_free.nonzero()
            matrix = self.objective.matrix.take(free, 0).take(free, 1)
            matrix.flat[:: len(free) + 1] += penalty.l2[free]
            parameters = self.origin.parameters.copy()
            try:
                parameters[0, free] -= np.linalg.solve(
                    matrix, (self.origin.gradient[0] + penalty.l1 * signs)[free]
                )
            except np.linalg.LinAlgError:
                return None
            point = self.objective.evaluate(parameters)
            leaving = parameters[0] * signs < 0
            entering = ~is_free & (np.abs(point.gradient[0]) > penalty.l1)
            if not (leaving | entering).any():
                return point
            signs[leaving], signs[entering] = 0.0, -np.sign(point.gradient[0, entering])
        return None
