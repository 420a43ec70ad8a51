"""A second look at a fit of classes, where a few rows lie very far from the rest.

Such a row sets its column's scale, on which the other rows are too close together to be seen to overlap.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slopewise.engines.memory import MemoryEngine
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.newton import Plan, Solution, minimize
from slopewise.stats.separation import find_separation

# In typical distances from the column's median.
_FAR = 1e5
# A variance this large on the scaled columns leaves the standard errors too few digits.
_MOST_VARIANCE = 1e9
_ROWS_FOR_MEDIANS = 2000


def is_blurred(solution: Solution) -> bool:
    """Whether the fit failed or lost digits, as it does on a scale that a far row has set."""
    hessian = solution.point.curvature
    if solution.status != "converged":
        return True
    return isinstance(hessian, Full) and float(np.vdot(hessian.root, hessian.root)) > _MOST_VARIANCE


def solve_despite_far_rows(problem: Problem, kept: Array) -> tuple[Likelihood, Solution] | None:
    """The maximum on the `kept` columns, if the near rows alone have one. More rows cannot take it away."""
    if (rows := near_rows(problem, _FAR)) is None:
        return None
    near = replace(problem, engine=rows, sums=None)
    scaling, shares = near.moments.scaling(problem.intercept), near.moments.target_mean
    if not (np.isin(kept, scaling.kept).all() and 0 < shares.min() <= shares.max() < 1):
        return None
    scaling = scaling.keeping(np.searchsorted(scaling.kept, kept))
    inner, whole, start = near.likelihood(scaling), problem.likelihood(scaling), near.start(scaling)

    def is_separated(parameters: Array) -> bool:
        return find_separation(inner, parameters, problem.term_names(), problem.categories) is not None

    first = minimize(inner, start, Plan(), is_separated)
    if first.status != "converged":
        return None
    if whole.evaluate(first.parameters).value * whole.total_weight <= (
        first.point.value * inner.total_weight * (1 + 1e-12)
    ):
        start = first.parameters
    else:
        # Some far row opposes the others, and steps that are tiny to them are long to it.
        reach = np.maximum(problem.moments.spread[kept] / scaling.scale, 1.0)
        start = minimize(whole, start, Plan(reach=reach)).parameters
    solution = minimize(whole, start, Plan(most_steps=10))
    return (whole, solution) if solution.status == "converged" else None


def near_rows(problem: Problem, most: float) -> MemoryEngine | None:
    """Those within `most` typical distances of each column's median. None if that is all of them, or none."""
    engine = problem.engine
    if not isinstance(engine, MemoryEngine):
        return None
    far = np.zeros(engine.n_rows, dtype=bool)
    for column in engine.rows.x.dense.T:
        some = column[:: len(column) // _ROWS_FOR_MEDIANS + 1].astype(np.float64)
        middle = np.median(some)
        if len(distances := np.abs(some[some != middle] - middle)):
            far |= np.abs(column - middle) > most * np.median(distances)
    if far.all() or not far.any():
        return None
    return MemoryEngine(engine.rows.take(np.flatnonzero(~far)), engine.threads, problem.loss.n_scores)
