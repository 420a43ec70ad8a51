"""Likelihood figures, standard errors and tests for a finished estimate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec
import numpy as np

from slopewise.design.basis import log_stretch
from slopewise.design.block import Block
from slopewise.findings import Finding, listing
from slopewise.fitting.joint_tests import JointTests
from slopewise.fitting.preparing.labelled import Prepared
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.profiling import with_profiles
from slopewise.fitting.shortfalls import no_errors
from slopewise.linalg import Covariance
from slopewise.losses import Loss
from slopewise.model.aliases import Alias, aliases_of
from slopewise.model.record import Inference, Penalty
from slopewise.model.selection import Selection
from slopewise.objectives.curvature import Full, Hessian
from slopewise.stats.covariance import MOST_ROOTED, covariance_of
from slopewise.stats.metrics import Quality, block_scores
from slopewise.stats.robust import Sandwich
from slopewise.stats.significance import Test, nested_test

# Relative to the size of its terms.
_SCORE_ROUNDING = 5e-16


@dataclass(frozen=True)
class Assessment:
    problem: Problem
    estimate: Estimate
    prepared: Prepared
    quality: Quality
    robust: str | None
    selection: Selection | None

    @cached_property
    def aliases(self) -> list[Alias]:
        estimate, moments = self.estimate, self.problem.moments
        return aliases_of(
            self.prepared.recipe, estimate.left_out, estimate.combinations, moments.mean, moments.spread
        )

    @cached_property
    def n(self) -> float:
        return self.quality.total_weight if self.prepared.counts else float(self.quality.n_rows)

    @cached_property
    def n_parameters(self) -> int:
        terms = self.problem.engine.width - len(self.estimate.left_out) - (not self.problem.intercept)
        return terms * self.problem.loss.n_free

    @cached_property
    def df_model(self) -> int:
        return self.n_parameters - self.problem.intercept * self.problem.loss.n_free

    @cached_property
    def fit_loss(self) -> float:
        """The total loss, weighted as the fit is."""
        if self.prepared.is_likelihood or self.problem.loss.is_quadratic:
            return self.quality.total_loss
        loss, layers = self.problem.loss, [*self.estimate.hidden, self.estimate.coef]
        return self.problem.engine.sum(
            lambda block: block.total(loss.value_and_mean(block_scores(layers, block), block.y)[0])
        )

    def figures(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        if self.estimate.method not in ("mle", "firth"):
            return figures
        n, k, total = self.n, self.n_parameters, self.quality.total_loss
        # Redundant terms go unnoticed where there is no Hessian, and must not be counted.
        if is_counted := self.estimate.is_rank_known:
            figures["parameters"] = k
        if self.problem.has_offset:
            figures["offset_total"] = float(f"{self.problem.mean_offset.sum():.10g}")
            figures["offset_by_target"] = self.problem.engine.sum(
                partial(_offset_by_target, self.problem.loss)
            )
        if self.problem.loss.is_quadratic:
            if n > k and is_counted:
                figures["sigma"] = math.sqrt(2 * total / self.quality.total_weight * n / (n - k))
                if (r2 := self.quality.figures.get("r2")) is not None:
                    figures["adj_r2"] = 1 - (1 - r2) * (n - self.problem.intercept) / (n - k)
            if not self.prepared.is_likelihood:
                return figures
            figures |= {"deviance": 2 * total, "null_deviance": 2 * self.problem.null_loss}
            if self.is_perfect:
                return figures
            # As in R, sigma counts as a parameter.
            loglik, k = -n / 2 * (math.log(4 * math.pi * total / n) + 1), k + 1
        elif not self.prepared.is_likelihood:
            return figures
        else:
            ways = saturated = 0.0
            # Each row of a class is certain under a perfect fit, and can come about in one way.
            if self.prepared.target.proportions or not self.problem.loss.classifies:
                ways, saturated = self.problem.engine.sum(partial(_constant_and_saturated, self.problem.loss))
            figures |= {
                "deviance": 2 * (total - saturated),
                "null_deviance": 2 * (self.problem.null_loss - saturated),
            }
            loglik = ways - total
        figures["loglik"] = loglik
        if self.estimate.method == "firth":
            return figures | {"penalized_loglik": loglik + self._half_log_information()}
        if not is_counted:
            return figures
        return figures | {"aic": 2 * k - 2 * loglik, "bic": k * math.log(n) - 2 * loglik}

    @cached_property
    def is_perfect(self) -> bool:
        """Whether a linear model's residuals are only rounding error."""
        return (
            self.problem.loss.is_quadratic
            and self.quality.figures["rmse"] <= _SCORE_ROUNDING * self.score_size
        )

    @property
    def residual_rounding(self) -> float:
        """The largest residual of a row that is fitted exactly. It is always far below a typical one."""
        if not self.problem.loss.is_quadratic:
            return 1e-9
        rmse = self.quality.figures["rmse"]
        usual = np.clip(1e-13 * self.score_size, 1e-9 * rmse, 1e-4 * rmse)
        # It cannot be less than a score's last digits.
        return float(max(usual, min(_SCORE_ROUNDING * self.score_size, 0.1 * rmse)))

    @property
    def score_size(self) -> float:
        """That of a score's terms, to which its rounding error is proportional."""
        moments = self.problem.moments
        # An offset is what the terms leave of the target, so it is no larger than both together.
        of_offset = moments.target_size * self.problem.has_offset
        return float(np.abs(self.estimate.coef[0]) @ moments.size) + of_offset

    def _half_log_information(self) -> float:
        """Half the log determinant of X'WX in the user's units."""
        likelihood, hessian = self.estimate.likelihood, self.estimate.hessian
        assert likelihood is not None and isinstance(hessian, Full)
        in_basis = float(np.linalg.slogdet(hessian.matrix * likelihood.total_weight)[1]) / 2
        return in_basis - log_stretch(likelihood.basis)

    @property
    def robust_kind(self) -> str | None:
        return self.robust or (None if self.prepared.is_likelihood else "hc1")

    @property
    def _seeks_errors(self) -> bool:
        needs_spare_rows = self.problem.loss.is_quadratic or self.robust_kind
        if self.estimate.likelihood is None or self.estimate.hessian is None or not self.estimate.converged:
            return False
        return not (self.is_perfect or (self.n <= self.n_parameters and needs_spare_rows))

    @cached_property
    def _covariance(self) -> Covariance | None:
        estimate, robust, sandwich = self.estimate, self.robust_kind, None
        likelihood, hessian, is_maximum = estimate.likelihood, estimate.hessian, estimate.method == "mle"
        assert likelihood is not None and hessian is not None
        if robust:
            rounding = self.residual_rounding
            sandwich = Sandwich(
                likelihood, estimate.coef, robust, self.prepared.counts, self.n, rounding, is_maximum
            )
        if robust == "hc3" and is_maximum and estimate.parameters is not None:
            # That Hessian is from before the last step, whose size a leverage near 1 would magnify.
            latest = likelihood.evaluate(estimate.parameters, "exact").curvature
            assert isinstance(latest, Hessian)
            hessian = latest
        base = self.prepared.target.base if self.problem.loss.n_scores > 1 else None
        return covariance_of(likelihood, hessian, base, sandwich)

    def inference(self) -> Inference | None:
        if not self._seeks_errors or (covariance := self._covariance) is None:
            return None
        estimate, robust, linear = self.estimate, self.robust_kind, self.problem.loss.is_quadratic
        df = self.n - self.n_parameters if linear else None
        if df is not None and not robust:
            covariance = covariance.scaled(math.sqrt(2 * self.quality.total_loss / df))
        se = np.sqrt(covariance.variances()).reshape(estimate.coef.shape)
        root = covariance.root() if self.n_parameters <= MOST_ROOTED else None
        inference = Inference(np.where(se > 0, se, np.nan), df, robust, root)
        tests = JointTests(self.prepared.recipe, estimate.coef, inference, covariance, self.aliases)
        is_firth = estimate.method == "firth"
        null_test = tests.of_slopes() if robust or is_firth else self._null_test(df)
        inference = msgspec.structs.replace(inference, null_test=null_test, joint_tests=tests.of_categories())
        if robust or not is_firth:
            return inference
        return with_profiles(inference, self.problem, estimate, tests.plain_categories())

    def _null_test(self, df: float | None) -> Test | None:
        if not self.df_model:
            return None
        return nested_test(2 * self.problem.null_loss, 2 * self.fit_loss, self.df_model, df)

    def _perfect_fit(self) -> Finding:
        """It names the terms that do it, if others have no part."""
        sizes = (np.abs(self.estimate.coef[0]) * self.problem.moments.spread)[1:]
        names = self.problem.term_names()
        needed = [names[1 + place] for place in np.flatnonzero(sizes > 1e-9 * sizes.sum())]
        terms = needed if len(needed) < self.df_model else []
        message = (
            f"The model fits every row exactly{f' from {listing(terms)} alone' * bool(terms)}, so there are "
            "no standard errors; with real data, suspect a leak or too few rows."
        )
        return Finding("perfect_fit", terms, message)

    def findings(self) -> list[Finding]:
        findings = []
        if self.estimate.method == "mle" and self.is_perfect:
            findings.append(self._perfect_fit())
        if self._seeks_errors and self._covariance is None:
            findings.append(no_errors())
        curve = self.selection and self.selection.curve
        beats_constant = curve and curve.alpha_1se < curve.alphas[0]
        if self.df_model and self.estimate.method != "descent" and not beats_constant:
            # A penalized fit keeps its constant columns, which explain nothing by chance.
            n_varying = self.problem.scaling().size - self.problem.intercept
            df: float = min(self.df_model, n_varying * self.problem.loss.n_free)
            penalty = self.estimate.penalty
            if penalty and penalty.l1_ratio:
                # By chance, each slope that a lasso lets in gains twice as much as one that was not chosen.
                df = min(df, 2 * int(np.count_nonzero(self.estimate.coef[:, 1:])) + 1)
            if penalty:
                df = min(df, _ridge_freedom(self.problem, penalty))
            findings += no_signal(self.problem, self.fit_loss, df, penalty is not None)
        return findings


def _ridge_freedom(problem: Problem, penalty: Penalty) -> float:
    """The most that chance gives shrunken slopes, which is where all directions are shrunk alike."""
    moments, n_free = problem.moments, problem.loss.n_free
    variances = np.square(moments.spread[moments.spread > 0])
    if not (ridge := penalty.alpha * (1 - penalty.l1_ratio)) or not len(variances):
        return math.inf
    curvature = problem.loss.second_derivatives(moments.target_mean[:, None])[..., 0].trace() / n_free
    curvature *= 1.0 if penalty.standardize else variances.mean()
    return max(float(n_free * len(variances) * (1 - (ridge / (ridge + curvature)) ** 2)), 1.0)


def no_signal(problem: Problem, fit_loss: float, df: float, is_penalized: bool) -> list[Finding]:
    """A finding if the fit explains little, and no more than chance gives this many coefficients."""
    gain = problem.null_loss - fit_loss
    share = gain / problem.null_loss if problem.null_loss > 0 else 1.0
    by_each = share if problem.loss.is_quadratic else 2 * gain / problem.moments.total_weight
    if share >= 0.05 or problem.n_effective * by_each > df + 2 * math.sqrt(2 * df):
        return []
    message = (
        f"The model does no better than {'its offset alone' if problem.has_offset else 'a constant'}; "
        f"{'try a smaller --alpha, or ' * is_penalized}if the pattern is not a straight line, "
        "try interactions (--formula 'y ~ a*b') or a hidden layer (--hidden 8)."
    )
    return [Finding("no_signal", [], message)]


def _offset_by_target(loss: Loss, block: Block) -> float:
    """It tells apart two offsets with the same mean."""
    return block.total(np.sum(block.offset * loss.observed(block.y), axis=0))


def _constant_and_saturated(loss: Loss, block: Block) -> tuple[float, float]:
    return loss.constant_and_saturated(block.y, block.weigh(np.ones(len(block.y))))
