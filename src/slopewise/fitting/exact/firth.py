"""Firth's estimate: the highest of the penalized likelihood's maxima."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from slopewise.design.basis import log_stretch
from slopewise.findings import Finding
from slopewise.fitting.far_rows import without_outweighing_rows
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.smooth import reach_of
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.objectives.firth import Firth
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.newton import Plan, Solution, minimize
from slopewise.stats.profile import firth_plan

# The work of one evaluation up to which the search starts again from ridges, and from around its best.
_MOST_RESTARTED_WORK, _MOST_SCATTERED_WORK = 3e7, 1.5e7
_SCATTERED_STARTS = 12
_UNFINISHED = "Firth's estimate did not settle, so it is approximate; use --alpha cv in its place."


@dataclass(frozen=True)
class _Maximum:
    objective: Firth
    solution: Solution

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @property
    def coef(self) -> Array:
        return self.objective.likelihood.basis.to_user(self.solution.parameters)

    @property
    def rank(self) -> tuple[bool, float]:
        """The least is best. The determinant is that in the user's units, so that bases compare."""
        # A basis that loses digits must not win by its rounding.
        extra = log_stretch(self.objective.likelihood.basis) + 0.01 * self.solution.is_blurred()
        return not self.converged, round(self.solution.point.value + extra / self.objective.n, 10)


def fit_firth(problem: Problem, objective: Likelihood) -> Estimate:
    if objective.basis.scaling.absorbed is not None:
        # The penalty ties the levels to each other, so none can be absorbed.
        objective = replace(objective, basis=replace(objective.basis.scaling, absorbed=None))
    objective = replace(objective, sample=None)
    firth = Firth.of(objective, problem.n_observations)
    plan = firth_plan()
    if not firth.is_small:
        plan = replace(plan, reach=reach_of(objective, objective.engine))
    maxima = []
    for start in _starts(problem, firth):
        maxima.append(_Maximum(firth, _finished(firth, minimize(firth, start, plan))))
        # A large fit gets a second start only if the first fails, as one thrown into the loss's tail can.
        if firth.search_work > _MOST_RESTARTED_WORK and (maxima[-1].converged or len(maxima) == 2):
            break
    if firth.search_work <= _MOST_SCATTERED_WORK:
        maxima += _higher_nearby(firth, min(maxima, key=lambda maximum: maximum.rank).solution, plan)
    if (near := _of_near_rows(problem, firth)) is not None:
        # A row that outweighs the rest of its column makes a maximum of its own. This leads to the other.
        whole = Firth(problem.likelihood(near.objective.likelihood.basis), firth.n)
        maxima.append(_Maximum(whole, minimize(whole, near.solution.parameters, firth_plan())))
    best = min(maxima, key=lambda maximum: maximum.rank)
    findings = [] if best.converged else [Finding("not_converged", [], _UNFINISHED)]
    if near is not None and near.converged:
        findings += _flattened(problem, best, near)
    # Robust errors read the rows unmerged.
    likelihood = objective if best.objective is firth else best.objective.likelihood
    parameters = best.solution.parameters
    information = likelihood.evaluate(parameters, "exact").curvature
    assert isinstance(information, Full)
    return Estimate(
        best.coef,
        "firth",
        best.converged,
        best.solution.steps,
        findings,
        likelihood=likelihood,
        hessian=information,
        parameters=parameters,
    )


def _finished(firth: Firth, solution: Solution) -> Solution:
    """Rounding in the determinant can stall a search by value right at the maximum. The gradient goes on."""
    if solution.status != "stalled":
        return solution
    point = solution.point
    for steps in range(solution.steps, solution.steps + 30):
        if point.curvature is None:
            break
        step = point.curvature.solve(point.gradient)
        # About how far the maximum is, in standard errors.
        distance = np.sqrt(abs(np.vdot(step, point.gradient)) * firth.n)
        if distance < 1e-7:
            return Solution(point.parameters, "converged", steps, point)
        if not distance < 1e-2:
            break
        point = firth.evaluate(point.parameters - step)
    return solution


def _starts(problem: Problem, firth: Firth) -> Iterator[Array]:
    """The best constant, then fits under ever weaker ridges, which lead to other maxima."""
    objective = firth.likelihood
    start, slopes = problem.start(objective.basis), np.asarray(objective.basis.scaling.kept > 0)
    yield start
    for strength in 1, 0.1, 1e-2, 1e-3, 1e-4, 1e-6:
        ridged = replace(objective, ridge=slopes * strength / firth.n)
        yield (start := minimize(ridged, start, Plan(step_tolerance=1e-2)).parameters)


def _higher_nearby(firth: Firth, best: Solution, plan: Plan) -> Iterator[_Maximum]:
    """Maxima can differ in which of several terms does the separating, which no ridge's path shows."""
    rough = firth_plan(1e-8)
    for factors in np.random.default_rng(0).uniform(0, 1.5, (_SCATTERED_STARTS, best.parameters.size)):
        found = minimize(firth, best.parameters * factors, rough)
        if (best.point.value - found.point.value) * firth.n > 1e-6:
            yield _Maximum(firth, _finished(firth, minimize(firth, found.parameters, plan)))


def _of_near_rows(problem: Problem, firth: Firth) -> _Maximum | None:
    if (found := without_outweighing_rows(problem, firth.likelihood.basis.scaling)) is None:
        return None
    near, scaling = found
    inner = Firth(near.likelihood(scaling), near.n_observations)
    return _Maximum(inner, minimize(inner, near.start(scaling), firth_plan()))


def _flattened(problem: Problem, best: _Maximum, near: _Maximum) -> list[Finding]:
    """Where a far row opposes the others, or its own maximum is the higher, as it can be beside few."""
    scaling, names = near.objective.likelihood.basis.scaling, problem.term_names()
    ours, theirs = (np.abs(maximum.coef[0, scaling.kept]) * scaling.scale for maximum in (best, near))
    is_far = problem.moments.spread[scaling.kept] > 3 * scaling.scale
    return [
        Finding(
            "far_value",
            [names[column]],
            f"A value far from the rest of {names[column]} holds Firth's slope for it near zero, where the "
            f"other rows give {near.coef[0, column]:.3g}; correct that value, or give it to --na.",
        )
        for column in scaling.kept[is_far & (theirs > 5 * ours + 0.1)].tolist()
    ]
