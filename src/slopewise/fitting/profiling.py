"""Which of a Firth fit's Wald figures give way to the likelihood's own, in the few seconds that are spent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import TypeVar

import msgspec
import numpy as np

from slopewise import progress
from slopewise.findings import separating_places
from slopewise.fitting.problem import Estimate, Problem
from slopewise.linalg import Array
from slopewise.model.record import Inference
from slopewise.objectives.firth import Firth
from slopewise.stats.profile import Profile
from slopewise.stats.significance import Test

Item = TypeVar("Item")

_TESTS_PER_INTERVAL = 7


def with_profiles(
    inference: Inference, problem: Problem, estimate: Estimate, groups: Mapping[str, Array]
) -> Inference:
    """`groups` are the columns of each category."""
    assert estimate.likelihood is not None and estimate.parameters is not None
    profile = Profile(Firth.of(estimate.likelihood, problem.n_observations), estimate.parameters)
    kept, names = estimate.likelihood.basis.scaling.kept, problem.term_names()
    separating = [column for column in separating_places(estimate.findings, names) if column in kept]

    null_test, joint_tests = inference.null_test, dict(inference.joint_tests)
    # One that does not settle must leave time for the others.
    patience = float(np.clip(150 * profile.turns_each, 0.3, 2.5))

    def test(columns: Array) -> Test | None:
        found = profile.within(patience, partial(profile.ratio_statistic, columns)) if len(columns) else None
        return None if found is None else Test("penalized likelihood ratio", found, len(columns))

    null_test = test(kept[kept > 0]) or null_test
    by_need = sorted(groups, key=lambda name: not np.isin(groups[name], separating).any())
    for name in _for_turns(profile, 1.5, by_need):
        progress.report(f"testing {name}")
        if joint := test(np.intersect1d(groups[name], kept)):
            joint_tests[name] = joint

    statistic, low, high = np.full((3, *inference.se.shape), np.nan)
    costs: dict[int, float] = {}

    def test_term(column: int) -> None:
        progress.report(f"profiling {names[column]}")
        before, found = profile.turns, test(np.array([column]))
        statistic[0, column] = found.statistic if found else np.nan
        costs[column] = profile.turns - before if found else np.inf

    def find_interval(column: int) -> None:
        if _TESTS_PER_INTERVAL * costs[column] < (most := min(_TESTS_PER_INTERVAL * patience, 3)):
            ends = profile.within(most, partial(profile.interval, column, inference.se[0, column]))
            low[0, column], high[0, column] = ends or (low[0, column], high[0, column])

    for column in _for_turns(profile, 1, separating):
        test_term(column)
    # A small table's intervals are the most likely to be wanted.
    turns = 1.3 if profile.objective.is_small else 0.5
    for column in _for_turns(profile, turns, dict.fromkeys(separating + kept.tolist())):
        if column not in costs:
            test_term(column)
        find_interval(column)
    for column in _for_turns(profile, 0.5, profile.outreached(low[0], high[0]).tolist()):
        find_interval(column)
    inference = msgspec.structs.replace(inference, null_test=null_test, joint_tests=joint_tests)
    if np.isnan(statistic).all():
        return inference
    return msgspec.structs.replace(inference, ratio_statistic=statistic, profile_low=low, profile_high=high)


def _for_turns(profile: Profile, turns: float, items: Iterable[Item]) -> Iterator[Item]:
    """The items that are reached before the profile has taken so many more."""
    end = profile.turns + turns
    return takewhile(lambda _: profile.turns < end, items)
