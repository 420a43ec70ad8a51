"""Which of a Firth fit's Wald figures give way to the likelihood's own, in the few seconds that are spent."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec
import numpy as np

from slopewise import progress
from slopewise.fitting.problem import Estimate, Problem
from slopewise.linalg import Array
from slopewise.model.record import Inference
from slopewise.objectives.firth import Firth
from slopewise.stats.profile import Profile
from slopewise.stats.significance import Test


def with_profiles(
    inference: Inference, problem: Problem, estimate: Estimate, groups: Mapping[str, Array]
) -> Inference:
    """`groups` are the columns of each category."""
    assert estimate.likelihood is not None and estimate.parameters is not None
    profile = Profile(Firth(estimate.likelihood, problem.n_observations), estimate.parameters)
    kept, names = estimate.likelihood.basis.scaling.kept, problem.term_names()
    named = (term for finding in estimate.findings if finding.kind == "separation" for term in finding.terms)
    column_of = {names[column]: column for column in kept.tolist()}
    separating = [column_of[term] for term in named if term in column_of]

    def test(columns: Array) -> Test:
        return Test("penalized likelihood ratio", profile.ratio_statistic(columns), len(columns))

    null_test, joint_tests = inference.null_test, dict(inference.joint_tests)
    with profile.for_turns(2.5):
        null_test = test(kept[kept > 0]) if kept.any() else None
        for name, columns in sorted(
            groups.items(), key=lambda group: not np.isin(group[1], separating).any()
        ):
            if len(own := np.intersect1d(columns, kept)):
                progress.report(f"testing {name}")
                joint_tests[name] = test(own)

    statistic, low, high = np.full((3, *inference.se.shape), np.nan)
    with profile.for_turns(2):
        for column in separating or kept[:1].tolist():
            # The last turn is only for finishing a term.
            if profile.turns_left < 1:
                break
            progress.report(f"testing {names[column]}")
            statistic[0, column] = profile.ratio_statistic(np.array([column]))
    per_test = (2 - profile.turns_left) / max(float(np.sum(statistic >= 0)), 0.5)
    with profile.for_turns(3):
        for column in dict.fromkeys(separating + kept.tolist()):
            # An interval costs about seven tests. A small table's are the most likely to be wanted.
            if profile.turns_left < max(7 * per_test, 1.7 if profile.objective.is_small else 2.5):
                break
            progress.report(f"profiling {names[column]}")
            low[0, column], high[0, column] = profile.interval(column, inference.se[0, column])
            if np.isnan(statistic[0, column]):
                statistic[0, column] = profile.ratio_statistic(np.array([column]))
    return msgspec.structs.replace(
        inference,
        null_test=null_test,
        joint_tests=joint_tests,
        ratio_statistic=statistic,
        profile_low=low,
        profile_high=high,
    )
