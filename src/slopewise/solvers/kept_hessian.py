"""The Hessian that steers a penalized fit: corrected by each step, and measured again once it is stale."""

from __future__ import annotations

import numpy as np

from slopewise.linalg import Array
from slopewise.objectives.hessians import hessian_blocks, is_mostly_zero
from slopewise.objectives.likelihood import Likelihood, Point
from slopewise.objectives.quadratic import Quadratic
from slopewise.objectives.written_out import WrittenOut, written_out
from slopewise.solvers.local_model import LocalModel, nearly_repeat

# Multiply-adds below which a new Hessian at every step is the cheapest way.
_CHEAP_HESSIAN = 2e6
_ROWS_PER_TERM = 40
_MOST_PAIRS = 20
# With fewer columns than this, X'WX is no faster in single precision.
_LEAST_ROUNDED = 200
# The share of the usual tolerance for sweeps along nearly equal columns, where each gains next to nothing.
_STRICT = 1e-8


class KeptHessian(LocalModel):
    """`rough` allows sweeps in single precision. `overlapping` asks for the whole Hessian, not its blocks."""

    def __init__(
        self, objective: Likelihood | Quadratic, parameters: Array, *, rough: bool, overlapping: bool = False
    ) -> None:
        n_scores, size = parameters.shape
        self.objective, self.overlapping, self.share = objective, overlapping, 1.0
        # Where the Hessian is cheap: what gives it beside every point, and the latest of both.
        self.cheap: Likelihood | WrittenOut | None = None
        self.latest: tuple[Point, Array] | None = None
        if (
            isinstance(objective, Likelihood)
            and objective.engine.n_rows * parameters.size**2 < _CHEAP_HESSIAN
        ):
            self.cheap = written_out(objective) or objective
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

    def evaluate(self, parameters: Array) -> Point:
        """The point, whose cheap Hessian is kept for the next step."""
        assert self.cheap is not None
        self.latest = self.cheap.with_hessian(parameters)
        return self.latest[0]

    @property
    def trust(self) -> float:
        """The less of the Hessian the model holds, the further it can understate what is left to gain."""
        if isinstance(self.objective, Quadratic):
            return 0.1
        if self.is_whole or self.blocks.shape[1] == 1:
            return 1.0 if self.is_whole else 0.003
        # On few rows, the classes pull on each other harder.
        return 0.1 if self.objective.engine.n_rows > 10 * self.objective.engine.width else 0.02

    def follow(self, last: Point, point: Point, *, struggling: bool, arrived: bool) -> None:
        """After a step. `arrived` says that it ends a long way, over which the Hessian has changed much."""
        if isinstance(self.objective, Quadratic):
            return
        pair = (point.parameters - last.parameters).ravel(), (point.gradient - last.gradient).ravel()
        self.pairs.append(pair)
        patience = 1 if self.cheap else _MOST_PAIRS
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
        if self.cheap:
            latest, self.latest = self.latest, None
            if latest is None or latest[0].parameters is not parameters:
                latest = self.cheap.with_hessian(parameters)
            blocks = latest[1][None]
        else:
            if not is_mostly_zero(objective):
                wanted = self.rows_per_term * max(parameters.shape[1], 100)
                self.share = min(wanted / objective.engine.n_rows, 1)
            blocks = hessian_blocks(objective, parameters, self.share, self.is_rounded, self.overlapping)
        self.reset(blocks.astype(np.promote_types(blocks.dtype, self.precision), copy=False))
        self.pairs = self.pairs[len(self.pairs) - n_kept :]
        for pair in self.pairs:
            self.learn(*pair)
