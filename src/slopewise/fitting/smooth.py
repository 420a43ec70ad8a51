"""Newton's method set up for the size of the problem."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full, Proportional, centred
from slopewise.objectives.likelihood import MOST_FULL_PARAMETERS, MOST_MATRIX_TERMS, Likelihood
from slopewise.objectives.written_out import written_out
from slopewise.solvers.newton import Plan, Solution, minimize
from slopewise.stats.moments import column_sums
from slopewise.stats.sampling import draw_sample, quarter_of

# Multiply-adds below which an exact Hessian, or a pass, costs too little to be worth saving.
CHEAP_HESSIAN = 3e8
_CHEAP_PASS = 5e6
# Steps after which a Hessian estimated from some rows gives way to one from all.
_PATIENCE = 70
# The most rows or columns over which a linear fit forms a matrix, once it has crawled without one.
LARGEST_MATRIX = 8200
# A column that reaches further than this has rare rows that a plain draw would miss.
_EVEN_REACH = 2.0


def sample_for(problem: Problem, scaling: Scaling) -> MemoryEngine | None:
    if not problem.loss.classifies:
        return None
    return draw_sample(problem.engine, problem.loss, problem.moments, scaling)


def has_room_for_hessian(objective: Likelihood) -> bool:
    if objective.basis.scaling.absorbed is not None:
        return True
    return objective.basis.size * objective.loss.n_scores <= MOST_MATRIX_TERMS and not objective.is_too_wide


def solve(
    problem: Problem,
    objective: Likelihood,
    gram: Full | None = None,
    stop_if_drifting: Callable[[Array], bool] | None = None,
) -> Solution:
    """Without a penalty, the last step is taken on the exact Hessian wherever there is room for one.

    `gram` is the mean of x x' in the objective's basis, if that is at hand.
    """
    engine, n_scores, start = problem.engine, problem.loss.n_scores, problem.start(objective.basis)
    sample, has_hessian = objective.sample, has_room_for_hessian(objective)
    if problem.loss.is_quadratic and has_hessian:
        return solve_on_exact_hessian(problem, objective, start, stop_if_drifting)
    if objective.basis.scaling.absorbed is not None:
        return minimize(objective, start, Plan(most_steps=50), stop_if_drifting)
    # How many passes an exact Hessian is worth, as it runs at the speed of a matrix product.
    worth = 1 + engine.n_stored / engine.n_rows * n_scores / 20
    # A ridge needs no exact Hessian at the end, so it does without them much sooner.
    most_work = CHEAP_HESSIAN if objective.ridge is None else CHEAP_HESSIAN / 10
    cheap = 20 * worth * engine.n_stored * n_scores + start.size**3 < most_work
    opening = _opening(problem, objective, gram)
    if sample is None and has_hessian and cheap:
        plan = replace(opening, estimated_steps=int(bool(opening.curvature)), ridge=objective.ridge)
        return minimize(written_out(objective) or objective, start, plan, stop_if_drifting)

    finishes_exactly = objective.ridge is None and has_hessian
    reach = reach_of(objective, sample or engine) if sample or finishes_exactly else 1.0
    if sample is not None:
        start, opening = _start_from_sample(objective, sample, start, replace(opening, reach=reach))
        if n_scores == 1 and np.max(reach) < _EVEN_REACH:
            # With no rare rows to miss, thinning all rows by curvature estimates the Hessian better.
            objective = replace(objective, sample=None)
            if finishes_exactly:
                start, opening = _step_on_quarter(objective, sample.n_rows, start, opening)
    opening = replace(opening, estimate_cost=objective.estimate_cost, exact_cost=worth)
    if finishes_exactly:
        # The standard errors come from the Hessian before the last step, so that step must be tiny.
        plan = replace(opening, estimated_steps=int(min(8 + 3 * worth, 60)), step_tolerance=2e-6, reach=reach)
        return minimize(objective, start, plan, stop_if_drifting)
    # Steps on a sample's full Hessian gain digits so fast that all of them are worth having.
    plan = gap_plan(objective, exactly=isinstance(opening.curvature, Full))
    patient = replace(
        opening,
        estimated_steps=None,
        gap_tolerance=plan.gap_tolerance,
        ridge=plan.ridge,
        forgets=plan.forgets,
        most_steps=_PATIENCE,
    )
    first = minimize(objective, start, patient, stop_if_drifting)
    if first.status != "out_of_steps":
        return first
    if problem.loss.is_quadratic:
        solution = _finish_least_squares(problem, objective, first.parameters, plan)
    else:
        # Some rows must have been left out of the estimate that mattered to it, as those of rare columns do.
        unthinned = replace(objective, sample=None, thins=False)
        solution = minimize(unthinned, first.parameters, plan, stop_if_drifting)
    return replace(solution, steps=first.steps + solution.steps)


def _finish_least_squares(problem: Problem, objective: Likelihood, start: Array, plan: Plan) -> Solution:
    """For thousands of columns on which L-BFGS has crawled. Redundant ones are still among them."""
    engine = objective.engine
    has_room = isinstance(engine, MemoryEngine) and engine.width <= LARGEST_MATRIX

    def judged(solution: Solution) -> Solution:
        is_perfect = solution.point.value < problem.moments.least_loss
        return replace(solution, status="converged") if is_perfect else solution

    # Conjugate gradients go on until they have cost as much as factoring a matrix would.
    most_products = engine.width**3 / engine.n_stored / 90 if has_room else np.inf
    solution = judged(solve_without_matrix(objective, start, replace(plan, most_steps=8), most_products))
    if solution.converged or not has_room:
        return solution
    matrix = objective.with_hessian(start)[1]
    matrix.flat[:: len(matrix) + 1] += 1e-10
    steering = Full(matrix, exact=False, threads=engine.threads)
    plan = replace(plan, curvature=steering, refresh_at=(), most_steps=_PATIENCE)
    return judged(minimize(objective, solution.parameters, plan))


def solve_on_exact_hessian(
    problem: Problem,
    objective: Likelihood,
    start: Array,
    stop_if_drifting: Callable[[Array], bool] | None = None,
) -> Solution:
    plan = Plan(0, 1e-8 * score_unit(problem), ridge=objective.ridge, is_quadratic=problem.loss.is_quadratic)
    return minimize(objective, start, plan, stop_if_drifting)


def _opening(problem: Problem, objective: Likelihood, gram: Full | None) -> Plan:
    """The first step from the best constant, where every row has the same curvature."""
    loss = problem.loss
    if not (loss.classifies and problem.intercept) or problem.has_offset or objective.is_too_wide:
        return Plan()
    moments, shares = problem.moments, problem.moments.target_mean
    if loss.n_scores > 1 and objective.ridge is not None:
        # Where a level should hold less than a row of some class, one such row would throw it far.
        rarest = moments.mean[moments.is_flag].min() * shares.min()
        if rarest * problem.engine.n_rows < 1:
            return Plan()
    # Once the classes' steps are centred, how they pull on each other has no effect.
    factors = shares if loss.n_scores > 1 else shares * (1 - shares)
    if gram is None:
        matrix = objective.rough_gram()
        matrix.flat[:: len(matrix) + 1] += 0 if objective.ridge is None else objective.ridge / factors.mean()
        gram = Full(matrix, exact=False, threads=problem.engine.threads)
    # Where a class is rare, the plain step already goes too far.
    stretches = loss.n_scores == 1 and 0.2 < shares[0] < 0.8
    return Plan(curvature=Proportional(gram.root, factors), stretches=stretches)


def solve_without_matrix(
    objective: Likelihood, start: Array, plan: Plan, most_products: float = np.inf
) -> Solution:
    """L-BFGS on the diagonal, then Newton-CG if that does not suffice.

    Far from the minimum a full Newton step throws rare columns too far, and near it L-BFGS can crawl.
    """
    from slopewise.objectives.matrix_free import DiagonalOnly, MatrixFree

    steps, is_quadratic = 0, objective.loss.is_quadratic
    if not is_quadratic:
        first = Plan(
            None,
            gap_tolerance=max(plan.gap_tolerance, 1e-7),
            ridge=objective.ridge,
            most_steps=30,
            memory=8,
            refresh_at=(2, 4, 7, 12),
            estimate_cost=1.0,
        )
        solution = minimize(DiagonalOnly(objective), start, first)
        if solution.converged and first.gap_tolerance == plan.gap_tolerance:
            return solution
        start, steps = solution.parameters, solution.steps
    solution = minimize(
        MatrixFree(objective, plan.gap_tolerance, most_products),
        start,
        replace(plan, is_quadratic=is_quadratic),
    )
    return replace(solution, steps=steps + solution.steps)


def gap_plan(objective: Likelihood, exactly: bool = False) -> Plan:
    rough = objective.ridge is not None and objective.engine.n_stored * objective.loss.n_scores > _CHEAP_PASS
    tolerance = 2e-7 if rough and not exactly else 1e-16
    forgets = objective.ridge is not None and objective.loss.n_scores > 1
    return Plan(None, gap_tolerance=tolerance, ridge=objective.ridge, most_steps=2000, forgets=forgets)


def _start_from_sample(
    objective: Likelihood, sample: Engine, start: Array, opening: Plan
) -> tuple[Array, Plan]:
    """The sample's own minimum, and the plan for going on from it with all rows."""
    # A touch of ridge, because a sample can be separated where the data is not.
    ridge = np.full(objective.basis.size, 0.01 / sample.n_rows)
    ridge = ridge if objective.ridge is None else ridge + objective.ridge
    on_sample = replace(objective, engine=sample, ridge=ridge, sample=None)
    exact = start.size <= MOST_FULL_PARAMETERS // 4
    plan = replace(
        opening,
        estimated_steps=int(bool(opening.curvature)) if exact else None,
        step_tolerance=0.1,
        gap_tolerance=1e-4,
        most_steps=30,
        longest_step=2.0,
        estimate_cost=on_sample.estimate_cost,
    )
    solution = minimize(on_sample, start, plan)
    # A clipped step moves all classes together, which a Hessian by class could never undo.
    found, start = solution.point.curvature, centred(solution.parameters)
    if not isinstance(found, Full) or not solution.converged:
        return start, Plan()
    found.exact = False
    # Near the minimum the Hessian hardly changes, so it is seldom estimated again.
    return start, Plan(curvature=found, refresh_at=(1, 5, 10))


def _step_on_quarter(objective: Likelihood, n_sampled: int, start: Array, plan: Plan) -> tuple[Array, Plan]:
    """So near the minimum that one estimate of the Hessian serves to the end, which saves a whole pass."""
    quarter = quarter_of(objective.engine)
    if quarter is None or plan.curvature is None or quarter.n_rows < 3 * n_sampled:
        return start, plan
    gradient = (
        replace(objective, engine=quarter, total_weight=objective.total_weight / 4).evaluate(start).gradient
    )
    step = plan.curvature.solve(gradient)
    # A step that gains far more than the sample can have missed comes from the order of the rows.
    if np.vdot(step, gradient) > (2 * start.size + 10) / n_sampled:
        return start, plan
    return start - step, Plan(refresh_at=plan.refresh_at[1:])


def score_unit(problem: Problem) -> float:
    """The size of a score. Only a linear model's has units."""
    if not problem.loss.is_quadratic:
        return 1.0
    return float(problem.engine.sum(lambda block: float(np.abs(block.y).max()), max)) or 1.0


def reach_of(objective: Likelihood, engine: Engine) -> Array | float:
    """How much further than a normal column's each parameter moves the rows that it moves most.

    It is the root of the column's kurtosis over a normal one's: for a rare flag, about its scaled height.
    """
    scaling = objective.basis
    if not isinstance(scaling, Scaling):
        return 10.0
    fourth = engine.sum(partial(_fourth_powers, scaling))
    return np.asarray(np.sqrt(np.maximum(fourth / objective.total_weight / 3, 1.0)))


def _fourth_powers(scaling: Scaling, block: Block) -> Array:
    centre = np.zeros(scaling.width)
    centre[scaling.kept] = scaling.centre
    with np.errstate(all="ignore"):
        squares = (p.with_x(scaling.prepare(p).x.shifted(centre).squared()) for p in block.in_cache())
        sums = np.sum([column_sums(piece)[1] for piece in squares], axis=0)
        return np.asarray(np.nan_to_num(sums[scaling.kept] / scaling.scale**4, posinf=0.0))
