"""A quadratic model of the loss whose Hessian stays a sum over sparse columns.

Where the scores move by u, a row's gradient in them moves by weights * (u - sum(chances * u)). That sum is
softmax's alone, and is kept as a last row of the moves.
"""

from __future__ import annotations

import numpy as np

from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.linalg import Array
from slopewise.objectives.grams import row_curvature
from slopewise.objectives.hessians import has_room_for_blocks, is_sparse
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers.coordinate import is_swept
from slopewise.solvers.local_model import ElasticNet, nearly_repeat

_MOST_SWEEPS = 100
# Sweeps from which the way ahead is guessed, and the most times that guess is taken.
_TRAIL, _LONGEST_LEAP = 8, 1000.0
# About the most that one parameter's step may move a row's score.
_LONGEST_MOVE = 10.0


def suits_columns(objective: Likelihood) -> bool:
    engine = objective.engine
    is_at_hand = isinstance(engine, MemoryEngine) and engine.rows.x.sparse is not None
    # On a far taller table the columns hardly overlap, and passes, which threads share, do better.
    is_short = engine.n_rows < 30 * engine.width
    return is_at_hand and is_short and is_sparse(objective) and not has_room_for_blocks(objective)


class ColumnModel:
    """It keeps a copy of the scaled columns. Only those that fill most rows are centred."""

    is_whole = False

    def __init__(self, objective: Likelihood) -> None:
        from scipy import sparse

        assert isinstance(objective.engine, MemoryEngine)
        self.objective, self.crawls, scaling = objective, False, objective.basis.scaling
        self.rows = scaling.prepare(objective.engine.rows)
        x = self.rows.x
        order = np.argsort(np.append(x.ones_and_dense_at, np.arange(x.width)[x.sparse_at]))
        parts = sparse.csc_array(Matrix(x.dense).to_array()), x.sparse.tocsc()
        columns = sparse.hstack(parts, format="csc")[:, order[scaling.kept]]
        columns.eliminate_zeros()
        # Uncentred, such a column as a year would all but repeat the intercept.
        is_filled = 2 * np.diff(columns.indptr) > x.n_rows
        centres = sparse.csc_array((scaling.centre * is_filled)[None])
        self.columns = columns = columns - sparse.csc_array(np.ones((x.n_rows, 1))) @ centres
        self.means = np.where(is_filled, 0.0, scaling.centre / scaling.scale)
        columns.data /= np.repeat(scaling.scale, np.diff(columns.indptr))
        heights = abs(columns).max(axis=0).toarray().ravel()
        self.damping = heights * (0.0 if objective.loss.is_quadratic else 1 / _LONGEST_MOVE)
        self.squares = sparse.csc_array((columns.data**2, columns.indices, columns.indptr), columns.shape)
        self.parts = columns.indptr.astype(np.uint64), columns.indices.astype(np.uint32), columns.data
        # Between nearly equal columns a sweep gains too little to notice, so sweeps end only after a leap.
        filled, self.has_twins = columns[:, is_filled].toarray(), self._finds_twins()
        self.needs_leaps = self.has_twins or nearly_repeat(filled.T @ filled, jointly=True)

    def _finds_twins(self) -> bool:
        """Whether two columns fill the same rows and are all but proportional."""
        columns, lengths = self.columns, np.sqrt(self.squares.sum(axis=0))
        marks = np.random.default_rng(0).random(columns.shape[0]).take(columns.indices)
        patterns = np.bincount(
            np.repeat(np.arange(len(lengths)), np.diff(columns.indptr)), marks, len(lengths)
        )
        order = np.argsort(patterns)
        (alike,) = np.nonzero(np.diff(patterns[order]) == 0)
        first, second = order[alike], order[alike + 1]
        cosines = (columns[:, first] * columns[:, second]).sum(axis=0) / (lengths[first] * lengths[second])
        return bool(np.any((np.abs(cosines) > 1 - 1e-4) & (np.abs(cosines) < 1 - 1e-13)))

    def measure(self, parameters: Array) -> None:
        objective, rows = self.objective, self.rows
        self.chances = np.ascontiguousarray(
            objective.loss.mean(rows.scores(objective.basis.expand(parameters)))
        )
        curvature = row_curvature(objective.loss, rows, self.chances) / objective.total_weight
        self.weights = curvature if len(curvature) == 1 else rows.weigh(self.chances) / objective.total_weight
        self.diagonal = (curvature @ self.squares).ravel() + 1e-15

    def bend(self, step: Array) -> float:
        moves = self._moves(self._uncentred(step))
        return self._product(moves, moves)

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
        damping = ElasticNet(l1, l2).excess(start, slope) * self.damping[places % len(self.means)]
        given = np.column_stack([slope - damping * start, self.diagonal[places], l1, l2 + damping])
        total, last, trail, self.crawls = 0.0, 0.0, [x.copy()], False
        for sweep in range(_MOST_SWEEPS):
            gain = column_sweeper()(self.parts, self.weights, self.chances, places, given, x, moves)
            total += gain
            may_end = not self.needs_leaps or (sweep > _TRAIL and len(trail) == 3)
            if gain == 0 or (may_end and is_swept(gain, last, enough, share * total)):
                break
            last, trail = gain, [*trail, x.copy()]
            if len(trail) > _TRAIL:
                self._leap(_heading(np.array(trail)) - x, places, given, x, moves)
                last, trail = 0.0, [x.copy()]
        else:
            self.crawls = True
        whole[places] = x
        return self._uncentred(whole, sign=-1)

    def _leap(self, way: Array, places: Array, given: Array, x: Array, moves: Array) -> None:
        """Take `x` and `moves` to the least point along a way."""
        (slopes, _, l1, l2), step = given.T, np.zeros(len(self.diagonal))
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
        moves = np.ascontiguousarray((self.columns @ step.reshape(len(self.weights), -1).T).T)
        return np.vstack([moves, np.sum(self.chances * moves, axis=0)]) if len(moves) > 1 else moves

    def _product(self, moves: Array, others: Array) -> float:
        """s' H t, from the moves that the steps s and t make."""
        own = moves[: len(self.weights)]
        return float(np.vdot(self.weights * own, others[:-1] - others[-1] if len(own) > 1 else others))

    def _uncentred(self, parameters: Array, sign: int = 1) -> Array:
        by_score = parameters.reshape(len(self.weights), -1).copy()
        by_score[:, 0] -= sign * (by_score @ self.means)
        return by_score.ravel()


def _heading(trail: Array) -> Array:
    """Where these successive points are heading, by Anderson's extrapolation."""
    steps = np.diff(trail, axis=0)
    products = steps @ steps.T
    shares = np.linalg.solve(products / products.trace() + 1e-12 * np.eye(len(steps)), np.ones(len(steps)))
    heading = shares / shares.sum() @ trail[1:]
    return np.where(trail[-1] != 0, heading, 0.0)
