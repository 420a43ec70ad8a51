"""A quadratic model of the loss whose Hessian stays a sum over the columns.

Where the scores move by u, a row's gradient in them moves by weights * (u - sum(chances * u)). That sum is
softmax's alone, and is kept as a last row of the moves.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from slopewise.engines.memory import MOST_COPIED, MemoryEngine
from slopewise.linalg import Array
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.hessians import MOST_COUPLED, has_room_for_blocks, is_mostly_zero
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.solvers.coordinate import is_swept
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.scaled_columns import ScaledColumns, inner_products, weighted
from slopewise.solvers.within_signs import KeptRoot

_MOST_SWEEPS = 100
# The most non-zero parameters for which the equations are solved outright.
_MOST_SOLVED = 2500
# Of sparse columns only so many are, which costs about ten sweeps.
_BUSIEST = 100
# Sweeps from which the way ahead is guessed, and the most times that guess is taken.
_TRAIL, _LONGEST_LEAP = 8, 1000.0
# About the most that one parameter's step may move a row's score.
_LONGEST_MOVE = 10.0


def suits_columns(objective: Likelihood, is_path: bool = False) -> bool:
    engine, n_scores = objective.engine, objective.loss.n_scores
    if not isinstance(engine, MemoryEngine):
        return False
    if engine.rows.x.sparse is None:
        # On few rows softmax's classes pull on each other so hard that a Hessian for each one misleads.
        # Along a path, what its steps have learned of that pull soon makes up for it.
        is_short = engine.n_rows < engine.width * (2 if is_path else min(n_scores + 1, 10))
        is_large = engine.width * n_scores > MOST_COUPLED and engine.n_stored <= MOST_COPIED
        return n_scores > 1 and is_short and is_large
    # On a far taller table the columns hardly overlap, and passes, which threads share, do better.
    return (
        engine.n_rows < 30 * engine.width and is_mostly_zero(objective) and not has_room_for_blocks(objective)
    )


class ColumnModel:
    """Steers as `KeptHessian` does."""

    is_whole, strictness = False, 1.0

    def __init__(self, objective: Likelihood, parameters: Array) -> None:
        assert isinstance(objective.engine, MemoryEngine)
        self.objective, self.crawls, scaling = objective, False, objective.basis.scaling
        self.rows = scaling.prepare(objective.engine.rows)
        self.columns = ScaledColumns.of(self.rows.x, scaling)
        # A gain that the duality gap confirms needs no margin.
        self.trust = 1.0 if self.columns.may_repeat else 0.1
        self.width, self.sweeps_since_solve, self.least_wait = scaling.size, 0, float(_TRAIL)
        # Sparse columns all lean on the intercept unless they are centred, under each new curvature.
        self.recentres = scaling.has_intercept and self.rows.x.sparse is not None
        self.damping = self.columns.heights * (0.0 if objective.loss.is_quadratic else 1 / _LONGEST_MOVE)
        self._measure(parameters)

    def follow(self, last: Point, point: Point, *, struggling: bool, arrived: bool) -> None:
        if not self.objective.loss.is_quadratic:
            self._measure(point.parameters)

    def renew(self, parameters: Array, *, is_inherited: bool) -> bool:
        """It is never stale."""
        return False

    def _measure(self, parameters: Array) -> None:
        objective, rows = self.objective, self.rows
        self.chances = np.ascontiguousarray(
            objective.loss.mean(rows.scores(objective.basis.expand(parameters)))
        )
        curvature = row_curvature(objective.loss, rows, self.chances) / objective.total_weight
        self.weights = curvature if len(curvature) == 1 else rows.weigh(self.chances) / objective.total_weight
        squares = curvature @ self.columns.squares
        self.sums = curvature @ self.columns.matrix if self.recentres else np.zeros(squares.shape)
        self.centres = self.sums / np.maximum(self.sums[:, :1], 1e-300)
        self.centres[:, 0] = 0.0
        # What each parameter adds to the intercept that the sweeps see.
        self.means = self.columns.means - self.centres
        self.diagonal = (np.maximum(squares - self.centres * self.sums, 1e-10 * squares)).ravel() + 1e-15

    def bend(self, step: Array) -> float:
        """Along the step that `minimize` last found, whose moves it has kept."""
        return self._product(self.moves, self.moves)

    def confirms(self, x: Array, gradient: Array, penalty: ElasticNet, most_gap: float) -> bool:
        """Whether `x`, where that step ends after gaining little, is near the minimum.

        Sweeps also gain little where a column should replace its near twin, but the duality gap shows that.
        """
        if not self.columns.may_repeat:
            return True
        change = self._residuals(self.moves) @ self.columns.matrix
        if penalty.gap(x, gradient + (change - change[:, :1] * self.columns.means).ravel()) <= most_gap:
            return True
        self.crawls = self._sweeps_in_a_solve(x) == np.inf
        return False

    def minimize(
        self, centre: Array, gradient: Array, penalty: ElasticNet, guess: Array, enough: float, share: float
    ) -> Array:
        """As `LocalModel.minimize`. Parameters that are far from entering wait for the next gradient."""
        from slopewise.kernels.columns import column_sweeper

        by_score = gradient.reshape(len(self.weights), -1)
        gradient = (by_score + by_score[:, :1] * self.means).ravel()
        places = np.flatnonzero((guess != 0) | (centre != 0) | (np.abs(gradient) >= 0.9 * penalty.l1))
        whole, start = self._uncentred(guess), self._uncentred(centre)
        moves, start, x = self._moves(whole - start), start[places], whole[places]
        slope, l1, l2 = gradient[places], penalty.l1[places], penalty.l2[places]
        # Rows that are wrong and sure of it have no curvature, and would throw a rare column far. This
        # damping holds it back, and is gone at the minimum.
        damping = ElasticNet(l1, l2).excess(start, slope) * self.damping[places % self.width]
        centring = self.centres.ravel()[places], self.sums.ravel()[places]
        given = np.column_stack([slope - damping * start, self.diagonal[places], l1, l2 + damping, *centring])
        # The gains of all sweeps, of the last one, and of the one before the last leap.
        total, last, before, trail, self.crawls = 0.0, 0.0, np.inf, [x.copy()], False
        order, random = np.arange(len(x)), np.random.default_rng(0)
        runs = np.split(order, np.flatnonzero(places % self.width == 0)[1:] if self.recentres else [])
        sweep_over = partial(column_sweeper(), self.columns.parts, self.weights, self.chances, places, given)
        for sweep in range(_MOST_SWEEPS):
            # As in `coordinate.descend`, but only once leaps, which need a fixed order, have had their turn.
            if sweep >= 2 * _TRAIL and self.rows.x.sparse is None:
                random.shuffle(runs[0])
            gain = sum(sweep_over(x, moves, run) for run in runs)
            total += gain
            # Between nearly equal columns a sweep gains too little to notice, but a leap does not.
            may_end = not self.columns.may_repeat or (sweep > _TRAIL and len(trail) == 3)
            if gain == 0 or (may_end and is_swept(gain, last, enough, share * total)):
                break
            last, trail = gain, [*trail, x.copy()]
            if len(trail) > _TRAIL:
                self.sweeps_since_solve += _TRAIL
                if (free := self._worth_solving(given, trail, is_slow=gain > 0.6 * before)) is not None:
                    way, self.sweeps_since_solve = self._newton_way(free, places, given, x, moves), 0
                    # Where that is needed again and again, the crawl is not a few columns' alone.
                    self.least_wait *= 1.5
                else:
                    way = _heading(np.array(trail)) - x
                self._leap(way, places, given, x, moves)
                last, before, trail = 0.0, gain, [x.copy()]
        else:
            self.crawls = self._sweeps_in_a_solve(x) == np.inf
        whole[places], self.moves = x, moves
        return self._uncentred(whole, sign=-1)

    def _worth_solving(self, given: Array, trail: list[Array], is_slow: bool) -> Array | None:
        """The parameters to solve for outright, if sweeps have proved too slow."""
        x, is_unheld = trail[-1], given[:, 2] == 0
        if self.rows.x.sparse is None:
            is_due = self.sweeps_since_solve > self._sweeps_in_a_solve(x)
            return np.flatnonzero((x != 0) | is_unheld) if is_due else None
        if not is_slow or self.sweeps_since_solve < self.least_wait:
            return None
        # Sparse sweeps crawl among a few columns, such as words that nearly always come together.
        gains = given[:, 1] * np.square(x - trail[-2]) * (x != 0)
        busiest = np.argsort(-gains)[: min(_BUSIEST, np.count_nonzero(gains))]
        if gains[busiest].sum() <= gains.sum() / 2:
            return None
        return np.union1d(busiest, np.flatnonzero(is_unheld))

    def _sweeps_in_a_solve(self, x: Array) -> float:
        """About what it costs to solve for all that are not zero, or infinite if that is out of reach."""
        n_free, n_rows = np.count_nonzero(x), self.rows.x.n_rows
        if self.rows.x.sparse is not None or n_free > min(_MOST_SOLVED, MOST_COPIED / n_rows):
            return np.inf
        return n_free / len(x) * (15 + n_free / 25 + n_free**2 / n_rows / 3)

    def _newton_way(self, free: Array, places: Array, given: Array, x: Array, moves: Array) -> Array:
        """To the least point in the `free` parameters that keeps their signs. The intercepts are free."""
        (slope, _, l1, l2, centres, _), way = given[free].T, np.zeros(len(x))
        classes, chosen = np.divmod(places[free], self.width)
        columns, residuals = self.columns.matrix.T[chosen], self._residuals(moves)
        slope = slope + weighted(columns, residuals, classes).sum(axis=1)
        matrix = self._hessian_among(columns, classes)
        if self.recentres:
            intercepts = np.searchsorted(classes, classes)
            slope -= centres * residuals.sum(axis=1)[classes]
            matrix -= centres[:, None] * matrix[intercepts]
            matrix -= centres * matrix[:, intercepts]
        root, target = KeptRoot(matrix, l2 + 1e-12 * self.diagonal[places[free]]), x[free]
        root.free(np.ones(len(free), dtype=bool))
        signs = np.sign(l1 * target)
        root.head_for_minimum(slope + l1 * signs + l2 * target, target, signs)
        way[free] = target - x[free]
        return way

    def _hessian_among(self, columns: Any, classes: Array) -> Array:
        """For uncentred columns, one to a row, each of which acts on the score of its class."""
        matrix = np.zeros((len(classes), len(classes)))
        if len(self.weights) > 1:
            matrix -= inner_products(weighted(columns, np.sqrt(self.weights * self.chances), classes))
        rooted = weighted(columns, np.sqrt(self.weights), classes)
        for ends in pairwise(np.searchsorted(classes, np.arange(len(self.weights) + 1))):
            own = slice(*ends)
            matrix[own, own] += inner_products(rooted[own])
        return matrix

    def _leap(self, way: Array, places: Array, given: Array, x: Array, moves: Array) -> None:
        """Take `x` and `moves` to the least point along a way."""
        (slopes, _, l1, l2, *_), step = given.T, np.zeros(len(self.diagonal))
        step[places] = way
        along = self._moves(step)
        slope = (slopes + l2 * x + l1 * np.sign(x)) @ way + self._product(along, moves)
        bend = max(self._product(along, along) + (l2 * way) @ way, 1e-300)
        # The slope jumps wherever a parameter passes zero.
        (crossing,) = np.nonzero(x * way < 0)
        crossing = crossing[np.argsort(-x[crossing] / way[crossing])]
        jumps = np.append(0, np.cumsum(2 * l1[crossing] * np.abs(way[crossing])))
        ends = np.append(-x[crossing] / way[crossing], _LONGEST_LEAP)
        length = np.clip(np.minimum(-(slope + jumps) / bend, ends).max(), 0, _LONGEST_LEAP)
        x += length * way
        moves += length * along

    def _moves(self, step: Array) -> Array:
        by_score = step.reshape(self.centres.shape)
        moves = np.ascontiguousarray((self.columns.matrix @ by_score.T - np.vecdot(by_score, self.centres)).T)
        return np.vstack([moves, np.sum(self.chances * moves, axis=0)]) if len(moves) > 1 else moves

    def _product(self, moves: Array, others: Array) -> float:
        """s' H t, from the moves that the steps s and t make."""
        return float(np.vdot(moves[: len(self.weights)], self._residuals(others)))

    def _residuals(self, moves: Array) -> Array:
        """How far the rows' gradients in their scores have moved."""
        return np.asarray(self.weights * (moves[:-1] - moves[-1] if len(moves) > 1 else moves))

    def _uncentred(self, parameters: Array, sign: int = 1) -> Array:
        by_score = parameters.reshape(len(self.weights), -1).copy()
        by_score[:, 0] -= sign * np.vecdot(by_score, self.means)
        return by_score.ravel()


def _heading(trail: Array) -> Array:
    """Where these successive points are heading, by Anderson's extrapolation."""
    steps = np.diff(trail, axis=0)
    products = steps @ steps.T
    shares = np.linalg.solve(products / products.trace() + 1e-12 * np.eye(len(steps)), np.ones(len(steps)))
    heading = shares / shares.sum() @ trail[1:]
    return np.where(trail[-1] != 0, heading, 0.0)
