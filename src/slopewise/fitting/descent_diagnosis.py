"""Says whether a run of descent got there and, if not, why and what to do."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slopewise.findings import Finding, counted, listing
from slopewise.fitting.descent_optimum import Optimum, can_afford_exact, find_optimum
from slopewise.fitting.descent_start import safe_step
from slopewise.fitting.inference import no_signal
from slopewise.fitting.problem import Problem
from slopewise.model.record import Penalty
from slopewise.objectives.cost import Cost
from slopewise.solvers.descent import Plateau, Run
from slopewise.solvers.updates import Rule

# The gap, over a constant's cost, at which the scores are right to about 1e-6.
_CONVERGED = 1e-12
# The largest column over the narrowest. The epochs needed grow with its square.
_BADLY_SCALED = 30


@dataclass(frozen=True)
class Diagnosis:
    problem: Problem
    cost: Cost
    penalty: Penalty | None
    rule: Rule
    batch_size: int | None
    plateau: Plateau
    run: Run

    def verdict(self) -> tuple[bool, list[Finding]]:
        """Whether the run converged, and its findings."""
        history, findings = self.run.history, []
        if self.run.status == "interrupted":
            message = f"Interrupted after {self._length}; this is the model so far."
            findings.append(Finding("interrupted", [], message))
        went_uphill = history[-1] > 1.5 * max(history[0], self.plateau.baseline)
        if self.run.status == "diverged" or (went_uphill and self.rule.lr > self._safe):
            return False, [*findings, self._divergence()]
        converged, more = self._judge_network() if self.cost.hidden else self._judge_line()
        return converged, findings + more

    @property
    def _epochs(self) -> int:
        return len(self.run.history) - 1

    @property
    def _length(self) -> str:
        return counted(self._epochs, "epoch")

    @cached_property
    def _safe(self) -> float:
        quick = self.run.status != "diverged" and not can_afford_exact(self.problem, self._epochs)
        return safe_step(self.problem, self.cost, self.rule, self.batch_size, quick)

    def _divergence(self) -> Finding:
        first, last = self.run.history[[0, -1]] * self.cost.unit**2
        what = f"The cost rose from {_figure(first)} to {_figure(last)} in {self._length}"
        if self.run.status == "diverged":
            what = f"The cost blew up in epoch {self._epochs + 1:,}, so the run stopped just before it"
        safe = self._safe if self._safe < self.rule.lr else self.rule.lr / 10
        terms, scales = self._bad_scales()
        advice = f"a step of {self.rule.lr:g} is too large for this data, and --lr {safe:g} would be safe"
        return Finding("diverged", terms, f"{what}: {advice}{f', though slow: {scales}' if scales else ''}.")

    def _judge_line(self) -> tuple[bool, list[Finding]]:
        coef = self.cost.to_user(self.run.parameters)[0]
        optimum = find_optimum(self.problem, self.penalty, coef, self._epochs)
        if optimum.separation is not None:
            terms = optimum.separation.terms
            message = (
                f"{listing(terms)} {'separates' if len(terms) == 1 else 'separate'} the classes in some or "
                "all rows, so there is no optimum and the weights grow for as long as descent runs; "
                "a penalty (--alpha 0.01) would give it one."
            )
            return False, [Finding("separation", terms, message), self._shortfall(optimum)]
        converged = (
            optimum.reached and self.cost.loss.cost_factor * optimum.gap <= _CONVERGED * self.plateau.baseline
        )
        # The optimum is judged, not the run, which may only be slow.
        df = (self.problem.engine.width - 1) * max(self.problem.loss.n_scores - 1, 1)
        findings = self._no_signal(optimum.loss, df) if optimum.reached and df else []
        return converged, findings + ([] if converged else [self._shortfall(optimum)])

    def _shortfall(self, optimum: Optimum) -> Finding:
        history, lr, gap = self.run.history, self.rule.lr, self.cost.loss.cost_factor * optimum.gap
        terms, scales = self._bad_scales()
        rises = np.diff(history) > 1e-12 * self.plateau.baseline
        bounces, swings = (rises[-max(len(history) // part, 2) :].any() for part in (10, 2))
        whole_gd = self.batch_size is None and not self.rule.adam
        stopped = self.run.status in ("stopped", "interrupted")
        if bounces and self.batch_size is not None and not scales:
            reason = "each batch pulls its own way, so lower --lr or raise --batch-size"
        elif bounces and self.batch_size is None and lr > 2 * self._safe:
            terms, reason = (
                [],
                f"the step is too large, so the cost bounces; --lr {self._safe:g} would be safe",
            )
        elif whole_gd and self.rule.momentum and swings:
            terms, reason = [], "momentum swings the weights past the bottom and back, so lower --momentum"
        elif whole_gd and not self.rule.momentum and optimum.reached and self._overshoots(gap):
            terms, reason = [], f"the step is so large that the weights zigzag; try --lr {self._safe:g}"
        elif 5 * lr <= self._safe:
            terms, reason = [], f"the step is too small, and --lr {self._safe:g} would be safe"
        elif scales:
            reason = scales
        elif optimum.separation is not None:
            reason = "the classes are separable, so it falls ever more slowly and never arrives"
        else:
            hurried = self.rule.momentum or self.batch_size
            reason = "it needs more --epochs" + ("" if hurried else ", or --momentum 0.9")
        if stopped:
            reason = "the run was stopped early" + f"; besides, {reason}" * (
                not reason.startswith("it needs")
            )
        size = f"{'about' if optimum.reached else 'at least'} {_figure(gap, 3)} above the optimum"
        if optimum.separation is not None:
            size = f"about {_figure(gap, 3)} above its floor"
        elif optimum.reached and gap < 0.99 * history[-1]:
            size += f" of {_figure(history[-1] - gap)}"
        return Finding("not_converged", terms, f"After {self._length} the cost is {size}: {reason}.")

    def _overshoots(self, gap: float) -> bool:
        """Whether most of the gap lies across a valley that each step jumps, though the cost still falls."""
        if self.rule.lr < 1.5 * self._safe:
            return False
        gradient = self.cost.evaluate(self.run.parameters)[1]
        # The valley's curvature is about g'g / (2 gap), and a step of one over that reaches its floor.
        return bool(self.rule.lr * (gradient @ gradient) > 3 * gap)

    def _bad_scales(self) -> tuple[list[str], str]:
        """The columns that keep any one step size from suiting all weights, and a clause on them."""
        moments = self.problem.moments
        used = moments.scaling(self.problem.intercept).kept
        if self.cost.hidden or len(used) < 2:
            return [], ""
        spread = np.where(moments.spread > 0, moments.spread, moments.size)[used]
        widest, narrowest = used[moments.size[used].argmax()], used[spread.argmin()]
        size, own_spread = moments.size[widest], moments.spread[widest]
        # A column far from zero moves with the intercept, which narrows the valley as a small column does.
        off_centre = self.problem.intercept and 0 < own_spread <= min(size / 4, size**2 / _BADLY_SCALED)
        if size < _BADLY_SCALED * spread.min() and not off_centre:
            return [], ""
        names, facts = self.problem.term_names(), {widest: f"is about {_figure(size)}"}
        if size >= _BADLY_SCALED * spread.min() and narrowest not in (0, widest):
            facts[narrowest] = f"varies by only {_figure(spread.min(), 2)}"
        elif off_centre:
            facts[widest] += f" but varies by only {_figure(own_spread, 2)}"
        facts.pop(0, None)
        said = listing([f"{names[column]} {fact}" for column, fact in facts.items()])
        return [names[column] for column in facts], (
            f"the columns are badly scaled ({said}) and no one step suits every weight, so centre and scale "
            "them, or leave out --solver, --lr and the like to get the exact answer"
        )

    def _judge_network(self) -> tuple[bool, list[Finding]]:
        """A network has no known optimum, so it has converged when its cost no longer falls."""
        history, plateau = self.run.history.tolist(), self.plateau
        # A tiny step is flat too, and so is a run that never got down to a constant's cost.
        slow = 10 * self.rule.lr <= self._safe
        flat = self.run.status == "settled" or plateau.is_flat(history)
        if plateau.is_solved(history) or (flat and not slow and history[-1] < 1.05 * plateau.baseline):
            message = (
                "The network does no better than a constant; a wider --hidden or another --seed may help, "
                "or the columns may say nothing about the target."
            )
            useless = self._no_signal(
                history[-1] / self.cost.loss.cost_factor * self.cost.unit**2, self.cost.size
            )
            return True, [Finding("no_signal", [], message) for _ in useless]
        reason = "it needs more --epochs, or leave that out and it stops by itself"
        if self.run.status in ("stopped", "interrupted"):
            reason = "the run was stopped early"
        elif slow or (flat and self.rule.lr > self._safe):
            reason = f"the step is too {'small' if slow else 'large'}, so try --lr {self._safe:g}"
        return False, [
            Finding("not_converged", [], f"After {self._length} the cost has not settled: {reason}.")
        ]

    def _no_signal(self, mean_loss: float, df: int) -> list[Finding]:
        total_loss, n = mean_loss * self.cost.total_weight, self.problem.n_observations
        return no_signal(self.problem, total_loss, df, n, is_penalized=self.cost.ridge is not None)


def _figure(value: float, digits: int = 4) -> str:
    """Rounded, and without an exponent at everyday sizes."""
    text = f"{value:.{digits}g}"
    return f"{float(text):,.0f}" if 10**digits <= float(text) < 1e9 else text
