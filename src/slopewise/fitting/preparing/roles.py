"""What each column is for. This takes the table's names alone, so every part of a table gets the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from slopewise.design.choosing import Profile, reason_to_skip, resolve_columns, skipped
from slopewise.design.expressions import Expression, columns_in
from slopewise.design.formula import Formula, parse_formula
from slopewise.design.recipe import Factor
from slopewise.design.target import usual_target
from slopewise.errors import InputError
from slopewise.findings import Finding
from slopewise.options import Options
from slopewise.table.arrays import ArrayTable
from slopewise.table.base import Label, Table
from slopewise.table.names import Finder, quoted
from slopewise.table.sources import is_names


@dataclass
class Roles:
    formula: Formula
    target: Factor
    # The columns that the target is read from, and whether as labels. There are none if it was given as y.
    target_columns: dict[str, bool]
    weights: str | None
    references: dict[str, Label] = field(default_factory=dict)
    base_class: Label | None = None
    # Columns to use unless they would wreck the fit. None once the formula has its products.
    candidates: list[str] | None = None
    findings: list[Finding] = field(default_factory=list)

    def expressions(self) -> list[tuple[str, Expression]]:
        factors = {repr(f.value): (f.name, f.value) for product in self.formula.products for f in product}
        return [*factors.values(), *(("The offset", offset) for offset in self.formula.offsets)]

    def sources(self) -> dict[str, bool]:
        """The columns that the terms and offsets may read, and whether as categories."""
        names = [*(self.candidates or ()), *(n for _, value in self.expressions() for n in columns_in(value))]
        return {name: name in self.formula.categorical for name in names}

    def columns(self) -> dict[str, bool]:
        return self.sources() | self.target_columns | ({self.weights: False} if self.weights else {})

    def choose(self, profile_of: Callable[[str], Profile], numbered: bool) -> None:
        """Settle the candidates. `numbered` says that a column of numbers could be an identifier."""
        if self.candidates is None:
            return
        # Beside votes_yes, votes_no is not a number given to each vote.
        lowered = {name.lower() for name in (*self.candidates, *self.target_columns)}
        for name in self.candidates:
            reason = None
            if name not in self.formula.categorical:
                is_answer = name.lower().endswith("no") and f"{name[:-2]}yes".lower() in lowered
                may_number = numbered and len(self.candidates) > 1 and not is_answer
                reason = reason_to_skip(name, profile_of(name), may_number)
            if reason is None:
                self.formula.products.append([Factor(name, name)])
            else:
                self.findings.append(skipped(name, reason))
        if not self.formula.products:
            cause = self.findings[0].message if self.findings else "the table has only the target."
            raise InputError(f"No column is left to predict from: {cause}")
        self.candidates = None


def assign_roles(table: Table, y_name: str | None, options: Options) -> Roles:
    """`y_name` is that of a target given beside the table."""
    names = table.names
    weights, *others = resolve_columns([options.weights], names) if is_names(options.weights) else [None]
    if others:
        raise InputError("weights takes one column; combine several into one beforehand.")
    offsets, dropped = offset_names(options.offset, names), resolve_columns(options.drop, names)
    named = [] if options.target is None else resolve_columns([options.target], names)
    taken = {weights, *offsets, *dropped, *named}
    formula = _formula(table, taken, options)
    formula.offsets += offsets
    if y_name is not None:
        if named or formula.target:
            raise InputError("Give the target once: as y, as target=, or in the formula.")
        roles = Roles(formula, Factor(y_name, y_name), {}, weights)
    else:
        target = _target(table, named, formula)
        labels = target.name in formula.categorical or options.takes_labels
        roles = Roles(formula, target, dict.fromkeys(columns_in(target.value), labels), weights)
    for key, level in _references(options.reference, names, roles.target.name).items():
        name = key if key == roles.target.name else resolve_columns([key], names)[0]
        if name == roles.target.name:
            roles.base_class = level
        else:
            roles.references[name] = level
            formula.categorical.add(name)
    if options.features is not None:
        chosen = [name for name in resolve_columns(options.features, names) if name not in dropped]
        formula.products = [[Factor(name, name)] for name in chosen]
    elif options.formula is None:
        roles.findings += [
            skipped(name, "it only labels the rows") for name in table.index_names if name not in taken
        ]
        taken |= {*roles.target_columns, *table.index_names}
        roles.candidates = [name for name in names if name not in taken]
    used = roles.sources() if dropped or roles.target_columns else {}
    for name in dropped:
        if name in used and name not in offsets:
            raise InputError(
                f"{quoted(name)} is both dropped and used; write - {name} in a formula to remove it."
            )
    if roles.target.name in roles.target_columns and roles.target.name in used:
        raise InputError(f"{quoted(roles.target.name)} is the target, so it cannot also be a feature.")
    return roles


def offset_names(offset: Any, names: list[str]) -> list[str]:
    return resolve_columns([offset] if isinstance(offset, str) else offset, names) if is_names(offset) else []


def _references(given: str | dict[Any, Any] | None, names: list[str], target: str) -> dict[Any, Any]:
    """In text, a comma starts another pair only before a column's name and an equals sign."""
    if not isinstance(given, str):
        return given or {}
    pairs: dict[str, str] = {}
    name = ""
    columns = Finder(list({*names, target}))
    for part in given.split(","):
        key, sign, level = part.partition("=")
        if not pairs or (sign and columns.find(key.strip()) is not None):
            name = key.strip()
            pairs[name] = level
        else:
            pairs[name] += f",{part}"
    return {name: level.strip() for name, level in pairs.items()}


def _formula(table: Table, taken: set[str | None], options: Options) -> Formula:
    formula = Formula()
    if options.formula is not None:
        if options.features is not None:
            raise InputError("Give either a formula or features, not both.")
        rest = [name for name in table.names if name not in taken and name not in table.index_names]
        formula = parse_formula(options.formula, table.names, rest)
    formula.intercept &= options.intercept
    categorical = set(resolve_columns(options.categorical, table.names))
    formula.categorical |= categorical
    formula.twofold -= categorical
    if len(formula.offsets) > 1:
        raise InputError("A formula takes one offset(); add the parts inside it, as in offset(a + b).")
    if formula.offsets and options.offset is not None:
        raise InputError("Give the offset either in the formula or as an option, not both.")
    return formula


def _target(table: Table, named: list[str], formula: Formula) -> Factor:
    if len(named) > 1:
        raise InputError("Fit one target at a time.")
    if formula.target:
        if named and named != [formula.target.value]:
            raise InputError(
                f"The formula's target is {quoted(formula.target.name)}, not {quoted(named[0])}."
            )
        return formula.target
    if isinstance(table, ArrayTable) and not named:
        raise InputError("An array needs its target beside it: sw.fit(X, y).")
    name = named[0] if named else usual_target(table)
    return Factor(name, name)
