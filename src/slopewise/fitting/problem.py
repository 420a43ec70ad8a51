"""What a solver is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from slopewise.design.basis import Basis, Scaling
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import Engine
from slopewise.engines.opening import available_memory
from slopewise.engines.views import View
from slopewise.errors import InputError
from slopewise.findings import Finding
from slopewise.fitting.first_pass import FirstPass
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.model.descent import Descent
from slopewise.model.record import Method, Penalty
from slopewise.objectives.curvature import Hessian
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.quadratic import Sums
from slopewise.solvers.newton import Plan, minimize
from slopewise.stats.levels import levels_to_absorb
from slopewise.stats.moments import Moments, measure
from slopewise.stats.separation import Category, Separation, find_separation
from slopewise.table.names import quoted

# The leanest solver holds about six arrays of the coefficients' size, and others several times that.
_LEAST_BYTES_PER_COEFFICIENT = 48
# Below this, no fit pays for asking how much memory there is.
_SURELY_AVAILABLE = 2**26
# The squares of values below this lose their digits to underflow.
TOO_SMALL = 1e-150


@dataclass(frozen=True)
class Problem:
    engine: Engine
    loss: Loss
    intercept: bool
    # The name of each column of the design, the intercept first. Few fits need them.
    term_names: Callable[[], list[str]]
    # The relative rounding error of each column, or of all.
    rounding: Array | float
    categories: Mapping[str, Category] = field(default_factory=dict)
    has_offset: bool = False
    # It is of these very rows and weights.
    first_pass: FirstPass | None = None

    @cached_property
    def moments(self) -> Moments:
        moments = measure(self.engine, self.loss, self.first_pass.columns if self.first_pass else None)
        if not (finite := np.isfinite(np.append(moments.size, moments.target_size))).all():
            name = [*map(quoted, self.term_names()), "The target"][finite.argmin()]
            raise InputError(
                f"{name} holds NaN, infinity or values too large to square; correct or rescale it."
            )
        if 0 < np.hypot(moments.target_size, moments.target_mean[0]) < TOO_SMALL:
            raise InputError("The target holds values too small to square; rescale it.")
        return moments

    def require_room(self) -> None:
        """Refuse a fit whose coefficients alone would fill the memory."""
        count = self.engine.width * self.loss.n_scores
        needed = _LEAST_BYTES_PER_COEFFICIENT * count
        if needed > _SURELY_AVAILABLE and needed > (available := available_memory()):
            raise InputError(
                f"A fit of {count:,} coefficients needs at least {needed / 1e9:.3g} GB of memory, and "
                f"{available / 1e9:.3g} GB is free; use fewer columns, levels or classes."
            )

    def scaling(self) -> Scaling:
        scaling = self.moments.scaling(self.intercept)
        if not scaling.size:
            raise InputError("With no intercept, the rows being fitted need a column that is not all zero.")
        return scaling

    def separation(self, objective: Likelihood, parameters: Array) -> Separation | None:
        return find_separation(objective, parameters, self.term_names(), self.categories)

    def levels_to_absorb(self) -> Array | None:
        categories = (category.columns for category in self.categories.values())
        return levels_to_absorb(self.engine, self.moments, categories, self.loss.n_scores)

    def likelihood(
        self, basis: Basis, ridge: Array | None = None, sample: Engine | None = None
    ) -> Likelihood:
        return Likelihood(self.engine, self.loss, basis, self.moments.total_weight, ridge, sample)

    def start(self, basis: Basis) -> Array:
        """The parameters of the best constant, or with offsets nearly."""
        parameters = np.zeros((self.loss.n_scores, basis.size))
        if self.intercept:
            parameters[:, 0] = self.loss.link(self.moments.target_mean) - self.mean_offset
        return parameters

    def known_products(self, scaling: Scaling) -> Sums | None:
        """The sums of least squares at the `start`, if the first pass has taken them."""
        if self.first_pass is None or scaling.shift is not None or not self.loss.is_quadratic:
            return None
        return self.first_pass.products_at(self.start(scaling)[0, 0] * self.intercept)

    @cached_property
    def best_constant(self) -> Array:
        """The intercepts, if any, of the best model without slopes. Offsets leave them no closed form."""
        start = self.start(self._without_slopes.basis)
        if not (self.intercept and self.has_offset) or self.loss.is_quadratic:
            return start
        return minimize(self._without_slopes, start, Plan(most_steps=30)).parameters

    @cached_property
    def _without_slopes(self) -> Likelihood:
        size = int(self.intercept)
        scaling = Scaling(1, np.arange(size), np.zeros(size), np.ones(size))
        rows = View(self.engine, _without_columns, self.engine.n_rows, 1)
        return replace(self.likelihood(scaling), engine=rows)

    @cached_property
    def null_loss(self) -> float:
        """The total loss of the intercept and offsets alone, weighted as the fit is."""
        moments = self.moments
        if self.has_offset or not self.intercept:
            return self._without_slopes.evaluate(self.best_constant).value * moments.total_weight
        if not self.loss.classifies:
            terms, score = self.loss.terms, self.loss.link(moments.target_mean)
            return self.engine.sum(lambda block: block.total(terms(np, score, block.y)[0]))
        shares = moments.target_mean
        shares = shares if len(shares) > 1 else np.append(shares, 1 - shares)
        return -moments.total_weight * float(shares @ np.log(shares))

    @cached_property
    def steepest(self) -> float:
        """The loss's bound on its curvature, or else the greatest between scores of 0 and the targets."""
        if np.isfinite(self.loss.steepest):
            return self.loss.steepest
        ends = self.engine.sum(lambda block: [block.y.min(), block.y.max()])
        return float(self.loss.second_derivatives(np.append(ends, self.loss.mean(np.zeros(1)))[None]).max())

    @cached_property
    def n_observations(self) -> float:
        """Whole weights count rows. The scale of other weights means nothing, so then each row is one."""
        return float(self.engine.n_rows if self._n_counted is None else self._n_counted)

    @cached_property
    def _n_counted(self) -> float | None:
        """None unless the given weights are whole."""
        total, n_fractional = self.engine.sum(_count_rows)
        return None if n_fractional else total

    @cached_property
    def n_effective(self) -> float:
        """Kish's number of equal observations that would tell as much, where whole weights count rows."""
        are_counts = self._n_counted is not None
        return 1 / self.engine.sum(partial(_squared_shares, self.moments.total_weight, are_counts))

    @cached_property
    def mean_offset(self) -> Array:
        if not self.has_offset:
            return np.zeros(self.loss.n_scores)
        total = self.engine.sum(lambda block: block.weigh(np.asarray(block.offset)).sum(axis=1))
        return np.asarray(total / self.moments.total_weight)


def _without_columns(block: Block) -> Block:
    return block.with_x(Matrix.of_ones(block.x.n_rows))


def _squared_shares(total: float, are_counts: bool, block: Block) -> float:
    if block.weights is None:
        return block.x.n_rows / total**2
    copies = np.maximum(block.given_weights, 1) if are_counts and block.given_weights is not None else 1
    return float(np.sum((block.weights / total) ** 2 / copies))


def _count_rows(block: Block) -> tuple[float, int]:
    given = block.given_weights
    if given is None:
        return block.x.n_rows, 0
    return float(given.sum()), int(np.count_nonzero(given != np.rint(given)))


@dataclass
class Estimate:
    # In the user's units, in the shape of `Record.coef`.
    coef: Array
    method: Method
    converged: bool = True
    steps: int = 1
    findings: list[Finding] = field(default_factory=list)
    left_out: list[int] = field(default_factory=list)
    # Each of those that is not constant, as coefficients of the other terms.
    combinations: dict[int, Array] = field(default_factory=dict)
    # False if the terms were too many to look for redundant ones.
    is_rank_known: bool = True
    penalty: Penalty | None = None
    hidden: list[Array] = field(default_factory=list)
    descent: Descent | None = None
    # Unpenalized fits only: the likelihood, its exact Hessian, and the parameters in its basis.
    likelihood: Likelihood | None = None
    hessian: Hessian | None = None
    parameters: Array | None = None

    @property
    def was_interrupted(self) -> bool:
        return any(finding.kind == "interrupted" for finding in self.findings)
