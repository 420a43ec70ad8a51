"""All of a small path's alphas at once, since one alone would spend its time in calling NumPy.

Each takes proximal Newton steps on its exact Hessian. Arrays have a row for each alpha.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.quadratic import Quadratic
from slopewise.objectives.written_out import WrittenOut, written_out
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.proximal import Stop
from slopewise.solvers.screening import tracker_for

_LEAST_ALPHAS, _MOST_PARAMETERS = 8, 100
# The values of all Hessians together, of which a step makes a few copies.
_MOST_HELD = 1_500_000
# The most rows times parameters, and rows times their square. Past those, kept Hessians cost less.
_MOST_VALUES, _MOST_PRODUCTS = 250_000, 8e6
# One alpha in this many is solved first, and the others start from between those.
_STRIDE = 8
_MOST_STEPS = 40
# After a step that gains this share of the objective, Newton's method leaves only about its square.
_LAST_GAIN = 1e-10


def unscreened_path(
    objective: Likelihood | Quadratic,
    start: Array,
    unit: Array,
    l1_ratio: float,
    alphas: Sequence[float],
    tolerance: float,
    may_tie: bool = False,
) -> Iterator[Stop]:
    """Together where that pays. From the first alpha that this leaves, they are tracked one by one."""
    stops: list[Stop] = []
    if not may_tie and (loss := _small_loss(objective, start.size, len(alphas))):
        flat, strengths = np.tile(unit, len(start)), np.array(alphas)[:, None]
        l1, l2 = strengths * l1_ratio * flat, strengths * (1 - l1_ratio) * flat**2
        found, steps = _minima(loss, start.ravel(), l1, l2, max(tolerance, _LAST_GAIN))
        counts = takewhile(bool, steps.tolist())
        stops = [Stop(x.reshape(start.shape), True, count) for x, count in zip(found, counts, strict=False)]
    yield from stops
    if rest := alphas[len(stops) :]:
        start = stops[-1].parameters if stops else start
        tracker = tracker_for(objective, start, unit, l1_ratio, tolerance, may_tie, len(alphas))
        yield from (tracker.solve(alpha, tolerance) for alpha in rest)


def _small_loss(objective: Likelihood | Quadratic, n_parameters: int, n_alphas: int) -> WrittenOut | None:
    is_small = n_parameters <= _MOST_PARAMETERS and n_alphas * n_parameters**2 <= _MOST_HELD
    if isinstance(objective, Quadratic) or n_alphas < _LEAST_ALPHAS or not is_small:
        return None
    return written_out(objective, min(_MOST_VALUES, _MOST_PRODUCTS / n_parameters))


def _minima(loss: WrittenOut, start: Array, l1: Array, l2: Array, tolerance: float) -> tuple[Array, Array]:
    """Also the steps to each, which are 0 where it was not reached."""
    guess = np.tile(start, (len(l1), 1))
    if len(guess) > 2 * _STRIDE:
        some = np.append(np.arange(0, len(guess) - 1, _STRIDE), len(guess) - 1)
        found = _minima(loss, start, l1[some], l2[some], max(tolerance, 1e-4))[0]
        guess = np.column_stack([np.interp(np.arange(len(guess)), some, each) for each in found.T])
    return _descend(loss, guess, l1, l2, tolerance)


def _descend(loss: WrittenOut, x: Array, l1: Array, l2: Array, tolerance: float) -> tuple[Array, Array]:
    best, least = x.copy(), np.full(len(x), np.inf)
    steps, live = np.zeros(len(x), np.intp), np.arange(len(x))
    for step in range(1, _MOST_STEPS + 1):
        value, slope, hessian = loss.at_many(x[live])
        value += np.sum(l1[live] * np.abs(x[live]) + l2[live] * x[live] ** 2 / 2, axis=1)
        fell = value <= least[live] * (1 + 1e-13)
        back, on = live[~fell], live[fell]
        x[back] = 0.3 * x[back] + 0.7 * best[back]
        best[on], least[on] = x[on], value[fell]

        centre, slope, hessian = x[on], slope[fell] + l2[on] * x[on], hessian[fell]
        # The damping keeps it invertible where columns repeat or classes move together.
        diagonal = np.einsum("ajj->aj", hessian)
        diagonal += 1e-12 * np.abs(diagonal) + 1e-15 + l2[on]
        x[on], gain = _least_with_l1(hessian, slope.copy(), centre.copy(), l1[on])
        # A far row's curvature can hide a gain, but not from the gradient.
        excess = ElasticNet(l1[on], 0 * centre).excess(centre, slope)
        doubt = np.maximum(gain, excess.max(axis=1, initial=0.0) ** 2)
        steps[on[doubt <= tolerance * least[on]]] = step
        if not len(live := live[steps[live] == 0]):
            break
    return np.where(steps[:, None] > 0, x, best), steps


def _least_with_l1(hessian: Array, slope: Array, x: Array, l1: Array) -> tuple[Array, Array]:
    """Each quadratic's minimum by active sets, and the gain, which is infinite if the search did not end."""
    found, gains = x.copy(), np.full(len(x), np.inf)
    live, gain = np.arange(len(x)), np.zeros(len(x))
    signs, is_settled = np.sign(l1 * x), np.ones(len(x), dtype=bool)
    for turn in range(10 + 2 * x.shape[1]):
        # The twin of a free column is pulled just as hard as it is held, and rounding must not let it in.
        entering = (signs == 0) & (np.abs(slope) > (1 + 1e-9) * l1) & (l1 > 0) & is_settled[:, None]
        signs[entering] = -np.sign(slope[entering])
        if turn and (has_ended := is_settled & ~entering.any(axis=1)).any():
            found[live[has_ended]], gains[live[has_ended]] = x[has_ended], np.abs(gain[has_ended])
            live, gain, hessian, slope, x, l1, signs = (
                part[~has_ended] for part in (live, gain, hessian, slope, x, l1, signs)
            )
        if not len(live):
            break
        is_free = (signs != 0) | (l1 == 0)
        matrix = hessian * (is_free[:, None] & is_free[..., None])
        np.einsum("ajj->aj", matrix)[~is_free] = 1.0
        pull = -(slope + l1 * signs) * is_free
        way = np.linalg.solve(matrix, pull[..., None])[..., 0]
        room = np.divide(-x, way, out=np.full(x.shape, np.inf), where=signs * (x + way) < 0)
        length = room.min(axis=1, initial=1.0, keepdims=True)
        x += length * way
        slope += length * (hessian @ way[..., None])[..., 0]
        gain += np.sum(length * (1 - length / 2) * pull * way, axis=1)
        x[room <= length], signs[room <= length] = 0.0, 0.0
        is_settled = np.isinf(room).all(axis=1)
    found[live] = x
    return found, gains
