"""A ridge at many alphas, by the method that suits the table's shape."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slopewise.fitting.smooth import solve_without_matrix
from slopewise.linalg import Array
from slopewise.objectives.few_rows import (
    FEW_ROWS,
    RoughSpan,
    RowSpan,
    can_hold_rows,
    has_few_rows,
    is_too_weak,
)
from slopewise.objectives.likelihood import MOST_FULL_PARAMETERS, Likelihood
from slopewise.objectives.quadratic import Quadratic
from slopewise.solvers.newton import Plan, minimize
from slopewise.solvers.proximal import Stop, is_rough
from slopewise.solvers.screening import FEW_COLUMNS
from slopewise.solvers.shifted import shifted_minima
from slopewise.solvers.signs import MOST_SIGNS
from slopewise.solvers.together import unscreened_path

# Each alpha repays the principal components of this many rows.
_ROWS_PER_ALPHA = 40
# Steps at one alpha that cost more than a matrix would.
_CRAWL = 30
# The rows' curvature falls with their loss, so it is summed again once that is this share of what it was.
_STALE = 0.9
# The products that a linear path's alphas may share, where no matrix could take over.
_MOST_PRODUCTS = 10_000


def ridge_path(
    objective: Likelihood | Quadratic,
    start: Array,
    unit: Array,
    alphas: list[float],
    tolerance: float,
    has_far_rows: bool,
) -> Iterator[Stop]:
    """`unit` turns parameters into what the penalty sees."""
    if isinstance(objective, Quadratic):
        is_large = len(unit) > (MOST_SIGNS if is_rough(tolerance) else FEW_COLUMNS)
        # Eigenvalues cost five factorizations, but a lone one may crawl where the ridge is near rounding.
        is_lone = len(alphas) == 1 and alphas[0] * np.min(unit[unit > 0], initial=1.0) ** 2 > 1e-8
        if is_large and not is_lone and _are_of_like_size(unit[unit > 0]):
            return _by_eigenvalues(objective, unit, alphas)
    elif len(start) * objective.engine.width > FEW_COLUMNS:
        # A far row would set the scale of a component, as it no longer does that of its column.
        if not has_far_rows and _repays_components(objective, len(alphas)):
            return _on_components(objective, start, unit, alphas, tolerance)
        shares = is_rough(tolerance) and _can_share_products(objective, unit, len(alphas))
        return (_by_shared_products if shares else _by_steps)(objective, start, unit, alphas, tolerance)
    return unscreened_path(objective, start, unit, 0.0, alphas, tolerance)


def absorbing_path(
    objective: Likelihood, levels: Array, start: Array, unit: Array, alphas: list[float], tolerance: float
) -> Iterator[Stop]:
    """Beside a category of many levels, whose Hessian then costs only a few passes. `start` has no slopes."""
    centred = objective.basis.scaling
    scaling = centred.absorbing(levels)
    for stop in _by_steps(replace(objective, basis=scaling), start, unit, alphas, tolerance):
        yield replace(stop, parameters=centred.recentred(stop.parameters, scaling))


def _by_eigenvalues(objective: Quadratic, unit: Array, alphas: list[float]) -> Iterator[Stop]:
    """One factorization serves every alpha. The intercept, if any, is eliminated first."""
    free, slopes = unit == 0, unit > 0
    matrix, target = objective.matrix, (objective.centre @ objective.matrix - objective.gradient)[0]
    means = matrix[free][:, slopes]
    centred = (matrix[slopes][:, slopes] - means.T @ means) / np.outer(unit[slopes], unit[slopes])
    values, vectors = np.linalg.eigh(centred)
    rotated = (target[slopes] - target[free] @ means) / unit[slopes] @ vectors
    for alpha in alphas:
        parameters = np.empty(len(unit))
        parameters[slopes] = vectors @ (rotated / (np.maximum(values, 0) + alpha)) / unit[slopes]
        parameters[free] = target[free] - means @ parameters[slopes]
        yield Stop(parameters[None])


def _are_of_like_size(units: Array) -> bool:
    """Beside a column far larger than the rest, their eigenvalues would be lost to rounding."""
    return bool(units.max() < 1e5 * units.min())


def _repays_matrix(objective: Likelihood) -> bool:
    if objective.basis.scaling.absorbed is not None:
        return True
    return not objective.is_too_wide and 5 * objective.engine.width**2 < objective.engine.n_stored


def _has_room_for_matrix(objective: Likelihood) -> bool:
    width = objective.engine.width
    return width <= MOST_FULL_PARAMETERS or (
        not objective.is_too_wide and width**2 < objective.engine.n_stored
    )


def _repays_components(objective: Likelihood, n_alphas: int) -> bool:
    """Finding them takes time in the cube of the rows."""
    n_rows, size = objective.engine.n_rows, objective.basis.size
    is_short = n_rows <= max(min(_ROWS_PER_ALPHA * n_alphas, 1.5 * size), FEW_ROWS)
    is_wide = size > 1 and size * objective.loss.n_scores > FEW_COLUMNS
    return is_short and is_wide and can_hold_rows(objective) and not _repays_matrix(objective)


def _on_components(
    objective: Likelihood, start: Array, unit: Array, alphas: list[float], tolerance: float
) -> Iterator[Stop]:
    """The rows' principal components serve every alpha. They are few, and no two are correlated."""
    is_weak = not is_rough(tolerance) or is_too_weak(replace(objective, ridge=min(alphas) * unit**2))
    span = (RowSpan if is_weak else RoughSpan)(replace(objective, ridge=unit**2))
    small = span.likelihood
    assert small.ridge is not None
    centre, unit = np.zeros((len(start), small.basis.size)), np.sqrt(small.ridge)
    centre[:, : span.first_slope] = start[:, : span.first_slope]
    if objective.loss.is_quadratic:
        stops = _by_diagonal(Quadratic.of(small, centre), unit, alphas)
    else:
        stops = _by_steps(small, centre, unit, alphas, tolerance)
    for stop in stops:
        yield Stop(span.widened(stop.parameters), stop.converged and span.is_complete, stop.steps)


def _by_diagonal(objective: Quadratic, unit: Array, alphas: list[float]) -> Iterator[Stop]:
    """Of columns that are uncorrelated but for rounding, which a few more steps take out."""
    for alpha in alphas:
        ridge, parameters = alpha * unit**2, objective.centre
        for _ in range(4):
            gradient = objective.evaluate(parameters).gradient + ridge * parameters
            parameters = parameters - gradient / (objective.matrix.diagonal() + ridge)
        yield Stop(parameters)


def _by_steps(
    objective: Likelihood, start: Array, unit: Array, alphas: list[float], tolerance: float
) -> Iterator[Stop]:
    has_matrix, first, last = _repays_matrix(objective), start, start
    sums, stale_below = None, 0.0
    for place, alpha in enumerate(alphas):
        ridged = replace(objective, ridge=alpha * unit**2)
        # Older sums or a diagonal can understate what is left to gain, so the gradient must prove it too.
        plan = Plan(None, gap_tolerance=tolerance / 4, ridge=ridged.ridge, most_steps=2000)
        if has_matrix:
            if sums is None:
                point, sums = ridged.estimate_sums(start)
                stale_below = _STALE * point.value
            opening = replace(plan, curvature=ridged.estimate_from(sums), estimate_cost=ridged.estimate_cost)
            solution = minimize(ridged, start, opening)
        elif most_products := _products_before_matrix(objective):
            solution = solve_without_matrix(ridged, start, replace(plan, most_steps=12), most_products)
            if not solution.converged:
                yield from _from_matrix(objective, first, unit, alphas[place:], tolerance)
                return
        else:
            solution = solve_without_matrix(ridged, start, plan)
        sums = None if solution.point.value < stale_below else sums
        yield Stop(solution.parameters, solution.converged, solution.steps)
        if solution.steps > _CRAWL and _has_room_for_matrix(objective):
            # As the ridge weakens, ever fewer rows have any curvature, and only a matrix sees which.
            has_matrix = True
        # On an even grid, the next move is much like the last.
        is_even = 0 < place < len(alphas) - 1 and alphas[place - 1] * alphas[place + 1] < 1.01 * alpha**2
        start, last = 2 * solution.parameters - last if is_even else solution.parameters, solution.parameters


def _can_share_products(objective: Likelihood, unit: Array, n_alphas: int) -> bool:
    """The columns are then taken in the penalty's units, so most of them must be of like size in those."""
    if not objective.loss.is_quadratic or _repays_matrix(objective) or not unit.any():
        return False
    low, high = np.quantile(unit[unit > 0], [0.1, 0.9])
    has_room = n_alphas * len(unit) < 10 * objective.engine.n_stored
    return has_room and bool(high < 6 * low) and _are_of_like_size(unit[unit > 0])


def _by_shared_products(
    objective: Likelihood, start: Array, unit: Array, alphas: list[float], tolerance: float
) -> Iterator[Stop]:
    """Centred columns leave the intercept where it starts."""
    from slopewise.objectives.matrix_free import MatrixFree

    point, times = MatrixFree(objective, tolerance).with_products(start)
    inverse, n_done = np.divide(1, unit, out=np.zeros(len(unit)), where=unit > 0), 0
    most_products = _products_before_matrix(objective)
    for x in shifted_minima(
        lambda way: inverse * times(inverse * way[None])[0],
        point.value,
        inverse * point.gradient[0],
        alphas,
        tolerance / 4,
        most_products or _MOST_PRODUCTS,
    ):
        # The products may be of rounded rows, so the rows themselves must bear the answer out.
        end = replace(objective, ridge=alphas[n_done] * unit**2).evaluate(start + inverse * x)
        if np.sum((inverse * end.gradient) ** 2) / alphas[n_done] / 2 > tolerance * end.value:
            break
        n_done += 1
        yield Stop(end.parameters)
    if rest := alphas[n_done:]:
        yield from (_from_matrix if most_products else _by_steps)(objective, start, unit, rest, tolerance)


def _products_before_matrix(objective: Likelihood) -> float:
    """What a linear path's matrix and its eigenvalues cost, or 0 if there is no room for one."""
    has_room = objective.loss.is_quadratic and (has_few_rows(objective) or _has_room_for_matrix(objective))
    return min(objective.engine.n_rows, objective.basis.size) / 2 * has_room


def _from_matrix(
    objective: Likelihood, start: Array, unit: Array, alphas: list[float], tolerance: float
) -> Iterator[Stop]:
    """A linear path on which conjugate gradients crawl."""
    if has_few_rows(objective):
        return _on_components(objective, start, unit, alphas, tolerance)
    return ridge_path(Quadratic.of(objective, start), start, unit, alphas, tolerance, has_far_rows=False)
