"""Safeguarded Newton and quasi-Newton steps.

A large fit is steered by an estimate of the Hessian, which L-BFGS corrects. The estimate never judges
the answer: values and gradients are always those of all rows.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.curvature import Curvature, Diagonal, Hessian
from slopewise.objectives.likelihood import Detail, Objective, Point

Status = Literal["converged", "stopped", "stalled", "out_of_steps", "blurred"]

_PROVEN_GAP = 1e-6
_ROUNDING = 1e-14
_MOST_STRETCH = 2.5
# After this many small steps in a row that gain none of what they promise, rounding is taken to be why.
_MOST_IDLE = 3
_RIDGE_BISECTIONS = 3
# A variance this large on the scaled columns leaves the standard errors too few digits.
_MOST_VARIANCE = 1e9


@dataclass(frozen=True)
class Plan:
    # Steps to take on an estimated Hessian before turning to the exact one. None never turns.
    estimated_steps: int | None = 0
    # With the exact Hessian: done when no parameter moves by more than this, times its reach.
    step_tolerance: float = 1e-8
    reach: Array | float = 1.0
    # Without it: done when the objective is this close to its minimum, relatively.
    gap_tolerance: float = 1e-14
    # That is an estimate, which can be far too low. With a ridge the gradient also proves a bound.
    ridge: Array | None = None
    # The Hessian is the same everywhere, so it is taken once.
    is_quadratic: bool = False
    most_steps: int = 200
    # The steps that L-BFGS remembers.
    memory: int = 30
    # A new estimate makes it forget them. Where rows sink into the loss's tail, old steps only mislead.
    forgets: bool = False
    # The steps after which the Hessian is estimated again, unless the steps still needed would cost less.
    refresh_at: tuple[int, ...] = (2, 5, 10, 20, 40, 80, 160, 320, 640)
    # What an estimate costs, and what the exact Hessian does, in passes.
    estimate_cost: float = 0.0
    exact_cost: float = 0.0
    # No parameter moves by more than this plus its own size, over its reach. Without it, a rare flag can
    # be thrown far into the flat tail of the loss while the other parameters make the step look good.
    longest_step: float = np.inf
    # How often a step that proves too long may be bisected, if not as a ridge's is.
    bisections: int = 0
    # An estimate of the Hessian to take the first step with.
    curvature: Curvature | None = None
    # From a logistic model without slopes, Newton's step is a least-squares fit of the classes, and falls
    # short by the share of their variance that it explains. This says to make up for that.
    stretches: bool = False


@dataclass(frozen=True)
class Solution:
    parameters: Array
    status: Status
    steps: int
    # The last point evaluated. When converged it is one negligible step from `parameters`.
    point: Point

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    def is_blurred(self, most_variance: float = _MOST_VARIANCE) -> bool:
        """Whether the fit failed or lost digits, as it does on a scale that a far row has set."""
        hessian = self.point.curvature
        if not self.converged:
            return True
        return isinstance(hessian, Hessian) and float(hessian.inverse().variances().sum()) > most_variance


def minimize(
    objective: Objective, start: Array, plan: Plan, stop_if_drifting: Callable[[Array], bool] | None = None
) -> Solution:
    """`stop_if_drifting` is asked once, when the steps look as if no minimum exists."""
    exact = plan.estimated_steps == 0
    point = objective.evaluate(start, "exact" if exact else None if plan.curvature else "estimate")
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=plan.memory)
    curvature, last_size, exact_steps, slow_steps = plan.curvature, np.inf, 0, 0
    decreases: deque[float] = deque(maxlen=4)
    idle_steps, is_judged_by_value = 0, plan.estimated_steps is None or plan.ridge is not None
    bisections = plan.bisections or _RIDGE_BISECTIONS * (plan.ridge is not None)
    for steps in range(1, plan.most_steps + 1):
        curvature = point.curvature or curvature
        if curvature is None:
            return Solution(point.parameters, "stalled", steps, point)
        if curvature.exact or (plan.forgets and point.curvature):
            pairs.clear()
        step = -_precondition(point.gradient, curvature, pairs)
        decrease = -float(np.vdot(step, point.gradient))
        size = float((np.abs(step) * plan.reach).max(initial=0.0))
        singular = exact and isinstance(curvature, Hessian) and curvature.singular
        if exact:
            # Rounding keeps the steps of an ill-conditioned fit from shrinking any further.
            done = size <= plan.step_tolerance or (last_size / 2 < size < 1e-6 and exact_steps > 1)
        else:
            done = plan.estimated_steps is None and _is_near(point, decrease, plan.ridge, plan.gap_tolerance)
        if done and not singular:
            # Nothing checks this step, and a diagonal that no earlier step has scaled can overshoot far.
            is_sure = bool(pairs) or not isinstance(curvature, Diagonal)
            return Solution(point.parameters + is_sure * step, "converged", steps, point)
        # A nearly perfect fit has a value so small that rounding hides the last gains.
        if is_judged_by_value and idle_steps >= _MOST_IDLE:
            needs_proof = singular or not (exact and isinstance(curvature, Hessian))
            if _is_near(point, decrease, plan.ridge if needs_proof else None, _PROVEN_GAP / 10):
                return Solution(point.parameters, "converged", steps, point)
        if idle_steps >= 5 * _MOST_IDLE:
            return Solution(point.parameters, "stalled", steps, point)

        exact_steps += exact
        slow_steps = slow_steps + 1 if size > last_size / 2 else 0
        flat = exact and slow_steps >= 2 and decrease < 1e-3 * point.value
        if stop_if_drifting is not None and (singular or flat or exact_steps >= 10):
            if stop_if_drifting(point.parameters):
                return Solution(point.parameters, "stopped", steps, point)
            stop_if_drifting = None

        if not exact and plan.estimated_steps is not None:
            next_size = size * min(size / last_size, 1.0) if steps > 1 else size
            # Turning too soon costs a second exact Hessian, and too late a pass.
            margin = 0.7 / max(plan.exact_cost / 3, 1)
            exact = next_size <= margin * plan.step_tolerance or steps >= plan.estimated_steps
        decreases.append(decrease)
        refresh = not exact and steps in plan.refresh_at
        refresh = refresh and _refresh_pays(plan, steps, decreases, size, point.value)
        if steps == 1 and plan.stretches:
            stretch = 1 / max(1 - decrease, 1 / _MOST_STRETCH)
            step, decrease = stretch * step, stretch * decrease
        detail: Detail = None if plan.is_quadratic else "exact" if exact else "estimate" if refresh else None
        if plan.longest_step < np.inf:
            step = _within(plan.longest_step / plan.reach + np.abs(point.parameters), step, point.gradient)
            decrease = -float(np.vdot(step, point.gradient))
        moved = _search_line(objective, point, step, decrease, detail, bisections)
        if moved is None:
            if stop_if_drifting is not None and stop_if_drifting(point.parameters):
                return Solution(point.parameters, "stopped", steps, point)
            return Solution(point.parameters, "stalled", steps, point)
        if not (moved.curvature and moved.curvature.exact):
            taken, change = moved.parameters - point.parameters, moved.gradient - point.gradient
            if (bend := float(np.vdot(taken, change))) > 0:
                pairs.append((taken, change, bend))
        is_idle = 100 * (point.value - moved.value) < decrease < _PROVEN_GAP * abs(point.value)
        is_blocked = moved.value >= point.value and decrease > _PROVEN_GAP * abs(point.value)
        idle_steps = idle_steps + 1 if is_idle or is_blocked else 0
        point, last_size = moved, max(size, 1e-300)
    return Solution(point.parameters, "out_of_steps", plan.most_steps, point)


def _within(limit: Array, step: Array, gradient: Array) -> Array:
    """Clipped, unless that turns it so far from downhill that shortening all of it would gain more."""
    clipped, shortened = np.clip(step, -limit, limit), step / np.max(np.abs(step) / limit, initial=1.0)
    return clipped if np.vdot(clipped, gradient) < np.vdot(shortened, gradient) else shortened


def _refresh_pays(plan: Plan, steps: int, decreases: deque[float], size: float, value: float) -> bool:
    """Whether the steps still needed at the recent rate are enough for a better Hessian to save its cost."""
    if len(decreases) < 2 or not 0 < decreases[-1] < decreases[0]:
        return True
    if plan.estimated_steps is None:
        shortfall = decreases[-1] / max(plan.gap_tolerance * abs(value), 1e-300)
    else:
        shortfall = (size / plan.step_tolerance) ** 2
    gain_per_step = math.log(decreases[0] / decreases[-1]) / (len(decreases) - 1)
    # A fit that is still going after many steps is one whose rate keeps falling.
    gain_per_step /= max(steps / 7, 1)
    return math.log(max(shortfall, 1.0)) > gain_per_step * (2 + 2 * plan.estimate_cost)


def _is_near(point: Point, decrease: float, ridge: Array | None, tolerance: float) -> bool:
    # A step that points uphill says nothing of the minimum, unless it is only rounding.
    value, decrease = abs(point.value), abs(decrease)
    if decrease > tolerance * value:
        return False
    if ridge is None or decrease <= _ROUNDING * value:
        return True
    # No direction curves less than the ridge alone does.
    penalized = ridge > 0
    return float(np.sum(point.gradient[:, penalized] ** 2 / ridge[penalized])) / 2 <= _PROVEN_GAP * value


def _precondition(gradient: Array, curvature: Curvature, pairs: deque[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion of L-BFGS, around our own estimate of the Hessian."""
    amounts = []
    for taken, change, bend in reversed(pairs):
        amounts.append(np.vdot(taken, gradient) / bend)
        gradient = gradient - amounts[-1] * change
    direction = curvature.solve(gradient)
    if pairs and not isinstance(curvature, Hessian):
        # A partial Hessian is off by a factor, which the latest step measures.
        _, change, bend = pairs[-1]
        direction *= bend / np.vdot(change, curvature.solve(change))
    for (taken, change, bend), amount in zip(pairs, reversed(amounts), strict=True):
        direction += (amount - np.vdot(change, direction) / bend) * taken
    return direction


def _search_line(
    objective: Objective, point: Point, step: Array, decrease: float, detail: Detail, bisections: int
) -> Point | None:
    """Backtrack until the value falls enough, to within its rounding error."""
    length = too_long = 1.0
    # So near the minimum an exact step is surer than the value, which rounding may have blurred.
    is_exact = detail == "exact" or (point.curvature is not None and point.curvature.exact)
    blur = 1e-10 if is_exact and decrease < 1e-10 * abs(point.value) else 1e-13
    for attempt in range(60):
        trial = objective.evaluate(point.parameters + length * step, None if attempt else detail)
        rise = trial.value - point.value
        if rise <= -1e-4 * length * decrease + blur * abs(point.value) + 1e-300:
            if attempt:
                trial = _nearer_the_wall(objective, point, step, trial, length, too_long, bisections)
            needs_curvature = detail is not None and trial.curvature is None
            return objective.evaluate(trial.parameters, detail) if needs_curvature else trial
        # The minimum of the parabola through what we know, kept within sensible bounds.
        shrink = 0.5 * length * decrease / (rise + length * decrease) if np.isfinite(rise) else 0.1
        length, too_long = length * min(max(shrink, 0.1), 0.5), length
    return None


def _nearer_the_wall(
    objective: Objective,
    point: Point,
    step: Array,
    best: Point,
    length: float,
    too_long: float,
    bisections: int,
) -> Point:
    """Rows deep in the loss's flat tail, by a weak ridge or a far value, are walls seen only from near."""
    for _ in range(bisections):
        if np.vdot(best.gradient, step) > 0.3 * np.vdot(point.gradient, step):
            break
        middle = math.sqrt(length * too_long)
        trial = objective.evaluate(point.parameters + middle * step)
        if trial.value < best.value:
            best, length = trial, middle
        else:
            too_long = middle
    return best
