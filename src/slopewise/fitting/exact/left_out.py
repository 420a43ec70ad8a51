"""The findings that explain terms which other terms determine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from slopewise.findings import Finding, listing
from slopewise.stats.collinearity import Dependence
from slopewise.stats.separation import Category

_MOST_FINDINGS = 10
_MOST_ADDENDS = 8


def explain(
    dependences: Sequence[Dependence], names: Sequence[str], categories: Mapping[str, Category]
) -> list[Finding]:
    """A finding for each plain column, and then one for each category."""
    owners = np.array(names, dtype=object)
    for name, category in categories.items():
        owners[category.columns] = name
    groups: dict[str, list[Dependence]] = {}
    for dependence in dependences:
        groups.setdefault(owners[dependence.column], []).append(dependence)

    def finding(owner: str) -> Finding:
        group = groups[owner]
        terms = [names[dependence.column] for dependence in group]
        used = np.unique(np.concatenate([np.flatnonzero(dependence.combination) for dependence in group]))
        others = [name for name in dict.fromkeys(owners[used[used > 0]]) if name != owner]
        if len(group) == 1 and len(used) <= _MOST_ADDENDS:
            message = (
                f"{terms[0]} = {_formula(group[0], names)}, so {terms[0]} is left out; "
                "to keep it, drop another of these columns instead."
            )
        elif owner in categories and len(group) < (width := len(categories[owner].columns)):
            message = (
                f"{len(group):,} of the {width:,} terms of {owner} ({listing(terms, 3)}) can be worked out "
                f"from {listing([*others, 'its other levels'], 7)}, and so {'are' if terms[1:] else 'is'} "
                "left out; if one of these columns only groups the levels of another, drop either."
            )
        else:
            message = (
                f"{owner} is determined by {listing(others) or 'the intercept'}, so it is left out; to keep "
                f"it, drop {others[0] if len(others) == 1 else 'another of these columns'} instead."
            )
        return Finding("collinear", terms, message)

    findings: list[Finding] = []
    for are_categories in False, True:
        alike = [owner for owner in groups if (owner in categories) == are_categories]
        findings += map(finding, alike[:_MOST_FINDINGS])
        if rest := alike[_MOST_FINDINGS:]:
            terms = [names[dependence.column] for owner in rest for dependence in groups[owner]]
            message = f"Other columns also determine {'levels of ' * are_categories}{listing(rest)}, "
            message += f"which {'are' if are_categories or rest[1:] else 'is'} left out."
            findings.append(Finding("collinear", terms, message))
    return findings


def _formula(dependence: Dependence, names: Sequence[str]) -> str:
    used, formula = np.flatnonzero(dependence.combination), ""
    for index in (np.roll(used, -1) if len(used) and used[0] == 0 else used).tolist():
        weight = dependence.combination[index]
        amount = f"{abs(weight):.5g}"
        part = amount if index == 0 else names[index] if amount == "1" else f"{amount} * {names[index]}"
        formula += f" {'-' if weight < 0 else '+'} {part}"
    return formula.removeprefix(" +").lstrip() or "a constant"
