"""Penalized fits, at one alpha or along a grid of them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slopewise import progress
from slopewise.design.basis import Scaling
from slopewise.errors import InputError
from slopewise.findings import Finding
from slopewise.fitting.far_rows import has_large_columns, near_scaling, seems_stretched, stretched_terms
from slopewise.fitting.penalized.column_span import ColumnSpan
from slopewise.fitting.penalized.ridge import cheaply_absorbed, fit_ridge, penalty_scales
from slopewise.fitting.penalized.ridge_path import absorbing_path, ridge_path
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.shortfalls import fell_short
from slopewise.linalg import Array
from slopewise.model.record import Penalty
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.quadratic import Quadratic, Sums
from slopewise.objectives.repeats import without_repeats
from slopewise.objectives.single import in_single_precision
from slopewise.options import Options
from slopewise.solvers.local_model import ElasticNet
from slopewise.solvers.proximal import Stop, is_rough
from slopewise.solvers.screening import FEW_COLUMNS, screened_path
from slopewise.solvers.together import unscreened_path

N_ALPHAS = 100
# How near the objective comes to its minimum, relatively. The second is for large paths and for folds.
TIGHT, ROUGH = 1e-16, 4e-7
# So small that nothing is done in single precision, which a far row would magnify.
_BESIDE_FAR_ROWS = 1e-9
_CHEAP_PASS = 5e5
# The most columns whose X'X is held for each fold.
_MOST_SUMMED = 4100
# The most columns for which a linear ridge's path keeps far rows apart, at a QR for each alpha.
_MOST_TIED_RIDGE = 1000
# A total variance inflation at which X'X costs a path's objective its sixth digit.
_BLURRED = 1e12
# The most coefficients for which a lasso then turns to active sets, each of whose turns is a QR.
_MOST_BLURRED_LASSO = 600
# Steps at one alpha after which a wide lasso's small gains no longer show that it is near its minimum.
_CRAWL = 150


def fit_penalized(problem: Problem, options: Options) -> Estimate:
    penalty = Penalty(float(options.alpha), options.l1_ratio, options.standardize)
    ridge = None if penalty.l1_ratio else fit_ridge(problem, penalty)
    if ridge is not None and ridge.converged:
        return ridge
    course = Course.of(problem, options, many=False)
    if ridge is not None and not course.has_far_rows:
        return ridge
    return course.estimate(next(course.follow([penalty.alpha], TIGHT)), penalty)


@dataclass(frozen=True)
class Course:
    """A problem made ready to be solved at any alpha."""

    problem: Problem
    objective: Likelihood | Quadratic
    scaling: Scaling
    # What turns each parameter into the coefficient that the penalty sees.
    unit: Array
    l1_ratio: float
    # The scaling is then that of the near rows, on which the gradient shows what a far one hides.
    has_far_rows: bool
    # Whether they may tie slopes together. A scaled penalty leaves their columns too little slope for that.
    may_tie: bool
    # For those alphas at which X'X would blur the answer. It reads the problem's own rows.
    span: ColumnSpan | None

    @classmethod
    def of(cls, problem: Problem, options: Options, *, many: bool = True, sums: Sums | None = None) -> Course:
        """For `many` alphas or one. `sums` are those of all rows at the start, if already taken."""
        is_wide_ridge = not options.l1_ratio and problem.engine.width > _MOST_TIED_RIDGE
        may_tie = not (options.standardize or is_wide_ridge or sums) and has_large_columns(problem)
        near = near_scaling(problem, may_tie)
        scaling = near or problem.scaling()
        unit = penalty_scales(problem, scaling, options.standardize)
        objective: Likelihood | Quadratic = problem.likelihood(scaling)
        has_far_rows = near is not None
        if not has_far_rows and (sums := sums or problem.known_products(scaling)) is not None:
            objective = Quadratic.from_sums(scaling, problem.start(scaling), sums)
        elif not has_far_rows and many and _repays_sums(problem):
            objective = Quadratic.of(problem.likelihood(scaling), problem.start(scaling))
        elif many:
            objective = without_repeats(problem.likelihood(scaling))
        gram = objective.matrix if isinstance(objective, Quadratic) else None
        is_wide_lasso = options.l1_ratio and scaling.size * problem.loss.n_scores > _MOST_BLURRED_LASSO
        span = None if is_wide_lasso or has_far_rows else ColumnSpan(problem, scaling, gram)
        may_tie &= has_far_rows
        return cls(problem, objective, scaling, unit, options.l1_ratio, has_far_rows, may_tie, span)

    @property
    def tolerance(self) -> float:
        """Small paths are solved to the last digits, since that costs nothing."""
        engine, n_scores = self.problem.engine, self.problem.loss.n_scores
        if max(engine.n_stored, engine.width**2 * n_scores) * n_scores <= _CHEAP_PASS:
            return TIGHT
        return _BESIDE_FAR_ROWS if self.has_far_rows else ROUGH

    def grid(self, count: int = N_ALPHAS) -> Array:
        """From an alpha that leaves next to nothing to one that takes next to nothing, evenly in its log."""
        n_rows, unit = self.problem.engine.n_rows, self.unit[self.unit > 0]
        if not len(unit):
            raise InputError("Every column is the same in every row, so there is nothing to penalize.")
        variances = (self.problem.scaling().scale / self.scaling.scale)[self.unit > 0] ** 2 / unit**2
        if self.l1_ratio:
            gradient = self.objective.evaluate(self._constant()).gradient[:, self.unit > 0]
            entry = float(np.max(np.abs(gradient) / unit)) * (1 + 1e-9) or 1.0
            # A linear model's L1 part is in the target's units, and its ridge part is not.
            has_ridge = self.l1_ratio < 1 and self.problem.loss.is_quadratic
            least = min(entry, variances.min() / (1 - self.l1_ratio)) if has_ridge else entry
            # With few rows a term, a weak penalty only memorises them, and slowly.
            is_tall = n_rows > len(unit) * (1 if self.problem.loss.is_quadratic else 5)
            return np.geomspace(entry / self.l1_ratio, least * (1e-4 if is_tall else 1e-2), count)
        # A ridge shrinks each direction by alpha against its variance, which is at most the columns' total.
        top = min(100 * variances.sum(), 1000 * variances.max() * max(len(unit) / n_rows, 1))
        top *= max(self.problem.steepest, 1)
        least = 1e-5 if self.problem.loss.is_quadratic else 1e-3
        return np.geomspace(top, least * len(unit) * variances.min() / max(n_rows, 10), count)

    def sped_up(self, n_alphas: int) -> Course:
        """The same course, with a copy of the rows if a path this long gains from one."""
        if (
            n_alphas < 20
            or not is_rough(self.tolerance)
            or self.scaling.width > FEW_COLUMNS
            or not self.l1_ratio
        ):
            return self
        objective = self.objective
        return (
            replace(self, objective=in_single_precision(objective))
            if isinstance(objective, Likelihood)
            else self
        )

    def is_blurred(self, alpha: float) -> bool:
        """Whether this alpha, and so any smaller one, needs the `span`."""
        if self.span is None or not self._is_weak(alpha):
            return False
        # On fewer rows than terms, so weak a penalty leaves next to no residuals to judge a step by.
        return self.problem.engine.n_rows < self.scaling.size <= FEW_COLUMNS or self.span.has_faint_direction

    def follow(self, alphas: Sequence[float] | Array, tolerance: float) -> Iterator[Stop]:
        """The answer at each alpha, from the largest down, each starting from the last."""
        n_clear, alphas = len(alphas), [float(alpha) for alpha in alphas]
        if self.is_blurred(alphas[-1]):
            n_clear = bisect_left(alphas[:-1], True, key=self.is_blurred)
        for number, stop in enumerate(self._stops_by_either(alphas, n_clear, tolerance)):
            progress.report(f"alpha {number + 1} of {len(alphas)}")
            yield stop

    def coef(self, stop: Stop) -> Array:
        return np.asarray(self.coefs([stop])[0])

    def coefs(self, stops: Sequence[Stop]) -> Array:
        """In the user's units. Softmax's intercepts sum to 0, and its lasso slopes have a median of 0."""
        parameters = np.array([stop.parameters for stop in stops])
        count, n_scores, size = parameters.shape
        if n_scores > 1 and self.l1_ratio == 1:
            parameters -= np.median(parameters, axis=1, keepdims=True)
        coefs = self.scaling.to_user(parameters.reshape(-1, size)).reshape(count, n_scores, -1)
        if n_scores > 1:
            coefs[..., 0] -= coefs[..., 0].mean(axis=1, keepdims=True)
        coefs += 0.0  # No negative zeros.
        return coefs

    def estimate(self, stop: Stop, penalty: Penalty) -> Estimate:
        findings = [] if stop.converged else [self.fell_short("The fit", penalty.alpha)]
        if penalty.l1_ratio and stop.converged and not stop.parameters[:, self.unit > 0].any():
            message = f"At alpha = {penalty.alpha:.4g} the penalty sets every coefficient to zero; "
            findings.append(Finding("all_zero", [], message + "only a smaller alpha would let a term in."))
        return Estimate(self.coef(stop), "penalized", stop.converged, stop.steps, findings, penalty=penalty)

    def fell_short(self, subject: str, alpha: float) -> Finding:
        """With the likely cause at this alpha, if one shows."""
        return fell_short(subject, stretched_terms(self.problem, self.scaling), self.is_blurred(alpha))

    def _constant(self) -> Array:
        start = self.problem.start(self.scaling)
        if self.problem.has_offset:
            start[:, : int(self.problem.intercept)] = self.problem.best_constant
        return start

    def _is_weak(self, alpha: float) -> bool:
        # An L1 part shuts out the directions whose spread is less than it is, in units of the residuals.
        residuals = 1.0 if self.problem.loss.classifies else self.problem.moments.target_size or 1.0
        as_ridge = alpha * (1 - self.l1_ratio) + (alpha * self.l1_ratio / residuals) ** 2
        return self.span is not None and self.span.is_needed(as_ridge * self.unit**2, _BLURRED)

    def _stops_by_either(self, alphas: list[float], n_clear: int, tolerance: float) -> Iterator[Stop]:
        """The `span` takes over after the first `n_clear`, or once a weak lasso struggles without it."""
        is_wide_lasso = self.l1_ratio and self.problem.engine.n_rows < self.scaling.size
        for number, stop in enumerate(self._stops(alphas[:n_clear], tolerance) if n_clear else ()):
            struggles = stop.steps > _CRAWL or not stop.converged
            if is_wide_lasso and struggles and self._is_weak(alphas[number]):
                n_clear = number
                break
            yield stop
        if n_clear < len(alphas):
            yield from self._stops_in_span(alphas[n_clear:], tolerance)

    def _stops_in_span(self, alphas: list[float], tolerance: float) -> Iterator[Stop]:
        assert self.span is not None
        if not self.l1_ratio:
            return self.span.ridge_stops(self._constant(), self.unit, alphas, tolerance)
        l1, l2 = self.l1_ratio * self.unit, (1 - self.l1_ratio) * self.unit**2
        penalties = [ElasticNet(alpha * l1, alpha * l2) for alpha in alphas]
        return self.span.lasso_stops(self._constant(), penalties, tolerance)

    def _stops(self, alphas: list[float], tolerance: float) -> Iterator[Stop]:
        objective, start = self.objective, self._constant()
        is_tracked = self.may_tie and (self.problem.loss.is_quadratic or start.size <= FEW_COLUMNS)
        if not (self.l1_ratio or is_tracked):
            if isinstance(objective, Likelihood) and (levels := cheaply_absorbed(self.problem)) is not None:
                return absorbing_path(objective, levels, start, self.unit, alphas, tolerance)
            return ridge_path(objective, start, self.unit, alphas, tolerance, self.has_far_rows)
        if self.l1_ratio and isinstance(objective, Likelihood) and self.scaling.width > FEW_COLUMNS:
            return screened_path(objective, start, self.unit, self.l1_ratio, alphas, tolerance, self.may_tie)
        return unscreened_path(objective, start, self.unit, self.l1_ratio, alphas, tolerance, self.may_tie)


def fits_in_sums(problem: Problem) -> bool:
    return _repays_sums(problem) and not seems_stretched(problem)


def _repays_sums(problem: Problem) -> bool:
    """Whether X'X is the cheapest way to hold a problem that is to be solved many times."""
    engine = problem.engine
    is_small = engine.width <= FEW_COLUMNS or engine.width**2 <= engine.n_stored
    return problem.loss.is_quadratic and engine.width <= _MOST_SUMMED and is_small
