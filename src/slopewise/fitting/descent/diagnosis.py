"""Says whether a run of descent got there and, if not, why and what to do."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slopewise.findings import Finding, counted, listing
from slopewise.fitting.descent.optimum import Optimum, can_afford_exact, find_optimum
from slopewise.fitting.descent.start import safe_step
from slopewise.fitting.inference import no_signal
from slopewise.fitting.problem import Problem
from slopewise.objectives.cost import Cost
from slopewise.solvers.descent import MOST_EPOCHS, Plateau, Run
from slopewise.solvers.updates import Rule

# The gap, over a constant's cost, at which the scores are right to about 1e-6.
_CONVERGED = 1e-12
# The largest column over the narrowest. The epochs needed grow with its square.
_BADLY_SCALED = 30


@dataclass(frozen=True)
class Diagnosis:
    problem: Problem
    cost: Cost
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

    @property
    def _is_plain(self) -> bool:
        """Whether each step follows the true gradient, so that curvature alone says which steps are safe."""
        return self.batch_size is None and not self.rule.adam

    @property
    def _was_stopped(self) -> bool:
        return self.run.status in ("stopped", "interrupted")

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
        advice = f"a step of {self.rule.lr:g} is too large for this data, and {_safe_advice(safe, scales)}"
        return Finding("diverged", terms, f"{what}: {advice}.")

    def _judge_line(self) -> tuple[bool, list[Finding]]:
        coef = self.cost.to_user(self.run.parameters)[0]
        ridge = None if self.cost.ridge is None else self.cost.layers(self.cost.ridge)[0][0]
        optimum = find_optimum(self.problem, ridge, coef, self._epochs)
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
        df = (self.problem.engine.width - 1) * self.problem.loss.n_free
        findings = self._no_signal(optimum.loss, df) if optimum.reached and df else []
        return converged, findings + ([] if converged else [self._shortfall(optimum)])

    def _shortfall(self, optimum: Optimum) -> Finding:
        last, gap = self.run.history[-1], self.cost.loss.cost_factor * optimum.gap
        first_gap = self.run.history[0] - last + gap
        terms, scales = self._bad_scales()
        if reason := self._unrest(gap, optimum.reached):
            terms = []
        elif 5 * self.rule.lr <= self._safe and (self._is_plain or gap > 0.1 * first_gap):
            reason = f"the step is too small, and {_safe_advice(self._safe, scales)}"
        elif scales:
            reason = scales
        elif optimum.separation is not None:
            reason = "the classes are separable, so it falls ever more slowly and never arrives"
        if self._was_stopped:
            reason = "the run was stopped early" + f"; besides, {reason}" * bool(reason)
        elif not reason:
            # With momentum 0.9, the gap shrinks by at most a tenth in each epoch.
            helps = gap > 0.9**self._epochs * first_gap and not (self.rule.momentum or self.batch_size)
            reason = "it needs more --epochs" + ", or --momentum 0.9" * bool(helps)
        size = f"{'about' if optimum.reached else 'at least'} {_figure(gap, 3)} above the optimum"
        if optimum.separation is not None:
            size = f"about {_figure(gap, 3)} above its floor"
        elif optimum.reached and gap < 0.99 * last:
            size += f" of {_figure(last - gap)}"
        return Finding("not_converged", terms, f"After {self._length} the cost is {size}: {reason}.")

    def _unrest(self, gap: float, is_sure: bool) -> str:
        """Why the weights jump about, if they do."""
        rule, changes = self.rule, np.diff(self.run.history)
        late, recent = (changes[-max(len(changes) // part, 2) :].max(initial=0) for part in (10, 2))
        rounding = 1e-12 * self.plateau.baseline
        if not self._is_plain:
            # The cost may rise on its way down, which matters only if by a fair part of what is left.
            if recent > max(0.2 * gap, rounding):
                cause = "each batch pulls its own way" if self.batch_size else "the cost bounces"
                return f"{cause}, so try --lr {rule.lr / 5:g} with five times the --epochs"
        elif late > rounding and rule.lr > 2 * self._safe:
            return f"the step is too large, so the cost bounces; {_safe_advice(self._safe)}"
        elif rule.momentum and recent > rounding:
            return "momentum swings the weights past the bottom and back, so lower --momentum"
        elif not rule.momentum and is_sure and self._overshoots(gap):
            return f"the step is so large that the weights zigzag; try --lr {self._safe:g}"
        return ""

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
        used = np.flatnonzero(moments.size)[int(not self.problem.intercept) :]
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
        history, plateau, lr = self.run.history.tolist(), self.plateau, self.rule.lr
        mean_loss = history[-1] / self.cost.loss.cost_factor * self.cost.unit**2
        # A tiny step is flat too, and so is one so large that it has silenced the units.
        slow, fast = 10 * lr <= self._safe, lr >= 10 * self._safe
        flat = self.run.status == "settled" or plateau.is_flat(history)
        is_stuck = slow or history[-1] >= 1.05 * plateau.baseline or (fast and self._trails_a_line(mean_loss))
        if plateau.is_solved(history) or (flat and not is_stuck):
            remedies = ["a smaller --lr"] * fast + ["a smaller --alpha"] * (self.cost.ridge is not None)
            message = (
                f"The network does no better than a constant; {', '.join([*remedies, 'a wider --hidden'])} "
                "or another --seed may help, or the columns may say nothing about the target."
            )
            return True, [
                Finding("no_signal", [], message) for _ in self._no_signal(mean_loss, self.cost.size)
            ]
        reason = "it needs more --epochs, or leave that out and it stops by itself"
        if self._was_stopped:
            reason = "the run was stopped early"
        elif slow or (flat and lr > self._safe):
            reason = f"the step is too {'small' if slow else 'large'}, so try --lr {self._safe:g}"
        elif self.run.status == "settled" or self._epochs == MOST_EPOCHS:
            reason = f"give it more --epochs than that{', or an intercept' * (not self.cost.intercept)}"
        return False, [
            Finding("not_converged", [], f"After {self._length} the cost has not settled: {reason}.")
        ]

    def _trails_a_line(self, mean_loss: float) -> bool:
        """Whether a model with no hidden layer does clearly better. Penalized costs cannot be compared."""
        if self.cost.ridge is not None:
            return False
        line = find_optimum(
            self.problem, None, np.zeros((self.cost.loss.n_scores, self.cost.engine.width)), 0
        )
        return mean_loss > line.loss + 0.05 * self.problem.null_loss / self.cost.total_weight

    def _no_signal(self, mean_loss: float, df: int) -> list[Finding]:
        total_loss = mean_loss * self.cost.total_weight
        return no_signal(self.problem, total_loss, df, is_penalized=self.cost.ridge is not None)


def _safe_advice(step: float, scales: str = "") -> str:
    return f"--lr {step:g} would be safe" + f", though slow: {scales}" * bool(scales)


def _figure(value: float, digits: int = 4) -> str:
    """Rounded, and without an exponent at everyday sizes."""
    text = f"{value:.{digits}g}"
    return f"{float(text):,.0f}" if 10**digits <= float(text) < 1e9 else text
