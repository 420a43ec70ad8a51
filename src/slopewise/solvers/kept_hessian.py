"""The Hessian that steers a penalized fit: corrected by each step, and measured again once it is stale."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.views import View
from slopewise.linalg import Array, lower_pairs
from slopewise.objectives.grams import all_grams
from slopewise.objectives.hessians import hessian_blocks, is_mostly_zero
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.objectives.written_out import written_out
from slopewise.solvers.local_model import ElasticNet, LocalModel, nearly_repeat
from slopewise.solvers.within_signs import StiffRoot

# Multiply-adds below which a new Hessian at every step is the cheapest way.
_CHEAP_HESSIAN = 2e6
_ROWS_PER_TERM = 40
_MOST_PAIRS = 20
# With fewer columns than this, X'WX is no faster in single precision.
_LEAST_ROUNDED = 200
# The share of the usual tolerance for sweeps along nearly equal columns, where each gains next to nothing.
_STRICT = 1e-8
# The scaled length from which a row is kept out of X'WX, and the most values that such rows may take.
_FAR, _MOST_APART = 1e5, 20_000_000
# How far a parameter may move before the near rows are measured again.
_STALE = 0.03
# Curvature too slight to hide anything.
_SLIGHT = 1e-6


class KeptHessian(LocalModel):
    """`rough` allows sweeps in single precision. `overlapping` asks for the whole Hessian, not its blocks."""

    def __init__(
        self, objective: Likelihood | Quadratic, parameters: Array, *, rough: bool, overlapping: bool = False
    ) -> None:
        n_scores, size = parameters.shape
        self.objective, self.overlapping, self.share = objective, overlapping, 1.0
        self.is_cheap, self.small = False, None
        if (
            isinstance(objective, Likelihood)
            and objective.engine.n_rows * parameters.size**2 < _CHEAP_HESSIAN
        ):
            self.is_cheap, self.small = True, written_out(objective)
        self.pairs: list[tuple[Array, Array]] = []
        self.rows_per_term = _ROWS_PER_TERM if n_scores == 1 else _ROWS_PER_TERM // 3
        # On few rows, many columns determine each other whatever they hold.
        n_jointly = size if isinstance(objective, Quadratic) else objective.engine.n_rows // 4
        # Well-conditioned columns can be summed in single precision even if the sweeps need double.
        is_large = isinstance(objective, Likelihood) and n_jointly >= size > _LEAST_ROUNDED
        self.precision = np.float32 if rough else np.float64
        self.is_rounded = (rough or is_large) and not overlapping
        self.strictness = _STRICT if overlapping else 1.0
        self._measure(parameters)
        if self.is_rounded and nearly_repeat(self.blocks[0, :size, :size], n_jointly):
            self.is_rounded, self.strictness = False, _STRICT if rough else 1.0
            self._measure(parameters)

    @property
    def trust(self) -> float:
        """The less of the Hessian the model holds, the further it can understate what is left to gain."""
        if isinstance(self.objective, Quadratic):
            return 0.1
        return 1.0 if self.is_whole else 0.1 if self.blocks.shape[1] > 1 else 0.003

    def follow(self, last: Point, point: Point, *, struggling: bool, arrived: bool) -> None:
        """After a step. `arrived` says that it ends a long way, over which the Hessian has changed much."""
        if isinstance(self.objective, Quadratic):
            return
        pair = (point.parameters - last.parameters).ravel(), (point.gradient - last.gradient).ravel()
        self.pairs.append(pair)
        patience = 1 if self.is_cheap and self.is_whole else _MOST_PAIRS
        # Rare flags and heavy tails fool a sample, which shows as slow progress.
        if resamples := struggling and (self.share < 1 or self.is_rounded):
            self.rows_per_term, self.is_rounded = 4 * self.rows_per_term, self.is_rounded and self.share < 1
        if arrived and self.is_whole:
            self._measure(point.parameters)
        elif resamples or len(self.pairs) >= patience:
            self._measure(point.parameters, n_kept=patience // 4)
        else:
            self.learn(*pair)

    def renew(self, parameters: Array, *, is_inherited: bool) -> bool:
        """After a step that failed. Says whether the Hessian could be old, or its sample too small."""
        if may_help := is_inherited or bool(self.pairs) or self.share < 1:
            self.rows_per_term *= 4
            self._measure(parameters)
        return may_help

    def _measure(self, parameters: Array, n_kept: int = 0) -> None:
        """Start afresh, and learn the latest `n_kept` steps again."""
        objective = self.objective
        if isinstance(objective, Quadratic):
            return self.reset(objective.matrix[None].copy())
        if not (is_mostly_zero(objective) or self.is_cheap):
            self.share = min(self.rows_per_term * max(parameters.shape[1], 100) / objective.engine.n_rows, 1)
        if self.small:
            blocks = self.small.hessian_at(parameters)[None]
        else:
            rough = self.is_rounded and not self.is_cheap
            blocks = hessian_blocks(objective, parameters, self.share, rough, self.overlapping)
        self.reset(blocks.astype(np.promote_types(blocks.dtype, self.precision), copy=False))
        self.pairs = self.pairs[len(self.pairs) - n_kept :]
        for pair in self.pairs:
            self.learn(*pair)


class SplitHessian:
    """The near rows' Hessian, beside far rows that are kept as rows.

    A row that is far in several columns ties their slopes, and in one X'WX would leave no trace of the rest.
    """

    def __init__(self, objective: Likelihood, n_far: int) -> None:
        engine, scaling = objective.engine, objective.basis.scaling
        self.objective, self.measured_at = objective, np.full(1, np.inf)
        near = View(engine, partial(_rows_that_are, False, scaling), engine.n_rows - n_far, engine.width)
        self.near = replace(objective, engine=near)
        far = View(engine, partial(_rows_that_are, True, scaling), n_far, engine.width)
        self.far = scaling.prepare(Block.stack(far.sum(lambda block: [block])))
        self.scaled = scaling.pull(self.far.x.to_array())
        self.heights = np.abs(self.scaled).max(axis=1)
        self.weights = self.far.weigh(np.ones(n_far)) / objective.total_weight
        # Scores as those of classes, of which a logistic model has two.
        n_scores = objective.loss.n_scores
        self.classes = np.eye(n_scores) if n_scores > 1 else np.array([[0.0], [1.0]])

    @staticmethod
    def count(objective: Likelihood) -> int:
        """Of the far rows."""
        is_far = partial(_is_far, objective.basis.scaling)
        return objective.engine.sum(lambda block: int(is_far(block).sum()))

    @staticmethod
    def has_room(objective: Likelihood, n_far: int) -> bool:
        n_values = n_far * objective.loss.n_scores**3 * objective.engine.width
        return n_far < objective.engine.n_rows and n_values <= _MOST_APART

    def measure(self, parameters: Array) -> None:
        objective, loss = self.objective, self.objective.loss
        if np.abs(parameters - self.measured_at).max() >= (np.inf if loss.is_quadratic else _STALE):
            self.matrix = self.near.assemble(self.near.measure(parameters, all_grams)[1])
            self.measured_at, (n_scores, size) = parameters, parameters.shape
            if n_scores > 1:
                # Nothing else would stop rounding from moving all classes together.
                shared = np.diag(1e-5 * self.matrix.diagonal().reshape(-1, size).min(axis=0))
                self.matrix += np.tile(shared, (n_scores, n_scores))
        scores = self.classes @ self.far.scores(objective.basis.expand(parameters))
        self.lags = scores.max(axis=0) - scores
        # How far rounding may move each far row's scores.
        self.blurs = 4e-16 * np.abs(self.scaled) @ np.abs(parameters).max(axis=0)
        self.chances = np.exp(-self.lags) / np.exp(-self.lags).sum(axis=0)
        first, second = lower_pairs(len(scores), -1)
        bends = self.weights * (
            np.ones((1, 1)) if loss.is_quadratic else self.chances[first] * self.chances[second]
        )
        # A row for each pair of classes between which a far row bends.
        pairs, rows = np.nonzero(bends * self.heights**2 > _SLIGHT)
        contrasts = (self.classes[first] - self.classes[second])[pairs] * np.sqrt(bends[pairs, rows, None])
        self.rows = (contrasts[..., None] * self.scaled[rows, None]).reshape(len(rows), parameters.size)

    def times(self, step: Array) -> Array:
        return np.asarray(self.matrix @ step + self.rows @ step @ self.rows)

    def bend(self, step: Array) -> float:
        return float(step @ self.matrix @ step + np.square(self.rows @ step).sum())

    def minimize(self, centre: Array, gradient: Array, penalty: ElasticNet) -> tuple[Array, float]:
        """By active sets, since no one parameter can leave a tie. Also gives the most pull that is left."""
        ridge = penalty.l2 + 1e-12 * self.matrix.diagonal() + 1e-30
        x, signs, slope = centre.copy(), np.sign(penalty.l1 * centre), gradient + penalty.l2 * centre
        last = np.empty(0)
        for _ in range(50):
            is_free, before = (signs != 0) | (penalty.l1 == 0), x.copy()
            if is_free.any():
                root = StiffRoot(self.matrix, ridge, self.rows, is_free)
                is_bent = root.head_for_minimum(slope + penalty.l1 * signs, x, signs)
                slope = slope + self.times(x - before) + penalty.l2 * (x - before)
                signs[x == 0] = 0.0
                if is_bent:
                    continue
                # Steps too small for x to take still change the far rows' pull on those held at zero.
                for _ in range(3):
                    step = root.newton_step(slope + penalty.l1 * np.sign(x))
                    slope = slope + self.times(step) + ridge * step
            entering = (signs == 0) & (np.abs(slope) > (1 + 1e-9) * penalty.l1) & (penalty.l1 > 0)
            if not entering.any() or np.array_equal(signs, last):
                return x, float(ElasticNet(penalty.l1, 0 * x).excess(x, slope).max())
            last, signs[entering] = signs.copy(), -np.sign(slope[entering])
        return x, np.inf

    def rounding(self, x: Array) -> float:
        """What the last digits of parameters that are tied can cost."""
        return float(np.square(2e-16 * np.abs(self.rows) @ np.abs(x)).sum())

    def hidden_pull(self, step: Array) -> float:
        """The pull behind far rows whose chances the step takes below zero, to first order.

        They are on their way to certainty, and their curvature hides what will be gained once it is gone.
        """
        if self.objective.loss.is_quadratic:
            return 0.0
        moves = self._moves(step)
        chances = self.chances * (1 + moves - np.sum(self.chances * moves, axis=0) - self.blurs)
        return float(np.max(-chances * self.weights * self.heights, initial=0))

    def reach(self, step: Array) -> float:
        """The share of a step after which a far row that is now certain would start to pull."""
        moves, room = self._moves(step), self.lags - np.log(self.heights)
        is_met = (room > 5) & (moves > room) & self.objective.loss.classifies
        return float((room[is_met] / moves[is_met]).min(initial=1.0))

    def _moves(self, step: Array) -> Array:
        """Of the far rows' scores, against that of the likeliest class."""
        moves = self.classes @ step.reshape(-1, self.scaled.shape[1]) @ self.scaled.T
        return np.asarray(moves - moves[self.lags.argmin(axis=0), np.arange(len(self.scaled))])


def _is_far(scaling: Scaling, block: Block) -> Array:
    of_squares = np.zeros((1, scaling.width))
    of_squares[0, scaling.kept] = (_FAR * scaling.scale) ** -2
    with np.errstate(over="ignore"):
        return np.asarray(scaling.prepare(block).x.squared().times(of_squares)[0] > 1)


def _rows_that_are(far: bool, scaling: Scaling, block: Block) -> Block:
    return block.take(np.flatnonzero(_is_far(scaling, block) == far), block.first_row)
