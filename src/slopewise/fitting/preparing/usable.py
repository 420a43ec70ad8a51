"""The rows that a fit can use, and an account of those that it cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.design.choosing import by_column, missing_cells
from slopewise.design.expressions import columns_in
from slopewise.errors import InputError
from slopewise.findings import Finding, counted, flag, listing
from slopewise.fitting.preparing.inputs import Inputs
from slopewise.linalg import Array
from slopewise.options import Options
from slopewise.table.base import Column
from slopewise.table.names import quoted


@dataclass(frozen=True)
class Account:
    n_rows: int
    n_dropped: int
    # The dropped rows that have their target and weight.
    n_fillable: int
    n_usable: int
    # Missing values by column: those that drop a row, and those in the terms, which could be filled.
    causes: Counter[str]
    gaps: Counter[str]
    # The dropped rows that the fit would keep if it did without one column.
    regained: Counter[str]

    def __add__(self, other: Account) -> Account:
        return Account(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def advice(self, options: Options) -> str:
        def keeps(count: int) -> str:
            every = "it" if count == 1 else "them"
            return f"would keep {every if count == self.n_dropped else f'{count:,}'}"

        if not self.n_fillable:
            return "a row needs its target (and any --weights value) to be used"
        advice = f"--missing fill {keeps(self.n_fillable)}"
        for name, count in self.regained.most_common(1):
            if 2 * count > self.n_dropped:
                way = flag("drop", [name]) if options.formula is None else f"a formula without {name}"
                advice += f", or {way} {keeps(count)}"
        return advice

    def findings(self, options: Options, constant: Sequence[str] = ()) -> list[Finding]:
        """Raises if no row is left. `constant` names the columns that vary only in the dropped rows."""
        findings, dropped, advice = [], self.n_dropped, self.advice(options)
        if dropped == self.n_rows:
            raise InputError(f"Every row has a missing value ({by_column(self.causes)}); {advice}.")
        if not self.n_usable:
            raise InputError("Every weight is zero, so there is nothing to fit.")
        if dropped:
            message = f"{dropped:,} of {counted(self.n_rows, 'row')} had a missing value and "
            message += f"{'was' if dropped == 1 else 'were'} dropped ({by_column(self.causes)})"
            message += f", which left {listing(constant)} constant" if constant else ""
            findings.append(Finding("rows_dropped", sorted(self.causes), f"{message}; {advice}."))
        if options.missing == "fill" and self.gaps:
            message = (
                f"Missing values were filled with the median or commonest level ({by_column(self.gaps)})."
            )
            findings.append(Finding("values_filled", sorted(self.gaps), message))
        return findings


def usable_rows(inputs: Inputs, options: Options) -> tuple[Array | None, Account]:
    """Their places, or None for all."""
    n_rows, weights = inputs.table.n_rows, inputs.weights
    causes = {inputs.target.name: np.flatnonzero(missing_cells(inputs.target))}
    if weights is not None:
        causes[inputs.roles.weights or "weights"] = np.flatnonzero(np.isnan(weights))
    usable = np.ones(n_rows, dtype=bool)
    for rows in causes.values():
        usable[rows] = False
    n_unfillable = n_rows - int(np.count_nonzero(usable))
    regained: Counter[str] = Counter()
    if options.missing == "drop" and inputs.missing:
        causes |= inputs.missing
        n_gaps = np.zeros(n_rows, np.int32)
        for rows in inputs.missing.values():
            n_gaps[rows] += 1
        for name in _dispensable(inputs):
            rows = inputs.missing[name]
            regained[name] = int(np.count_nonzero(usable[rows] & (n_gaps[rows] == 1)))
        usable &= n_gaps == 0
    n_dropped = n_rows - int(np.count_nonzero(usable))
    if weights is not None:
        usable &= weights > 0
    n_usable = int(np.count_nonzero(usable))
    by_cause, gaps = (
        +Counter({name: len(rows) for name, rows in part.items()}) for part in (causes, inputs.missing)
    )
    return None if n_usable == n_rows else np.flatnonzero(usable), Account(
        n_rows, n_dropped, n_dropped - n_unfillable, n_usable, by_cause, gaps, regained
    )


def _dispensable(inputs: Inputs) -> list[str]:
    """The columns with gaps that are neither an offset nor the only input."""
    offsets = {name for offset in inputs.roles.formula.offsets for name in columns_in(offset)}
    others = inputs.roles.sources().keys() - offsets
    return [name for name in inputs.missing if name in others and len(others) > 1]


def flattened(inputs: Inputs, rows: Array | None, account: Account, options: Options) -> list[str]:
    """The input columns that vary only in the dropped rows. Raises if the target does."""
    if rows is None or not account.n_usable or not account.n_dropped:
        return []

    def is_flattened(column: Column) -> bool:
        values, only = column.values, column.values[rows[0]]
        # The first few rows clear nearly every column.
        if any((values[part] != only).any() for part in (rows[:100], rows)):
            return False
        differs = (values != only) & ~missing_cells(column)
        return bool((differs if inputs.weights is None else differs & (inputs.weights != 0)).any())

    if is_flattened(inputs.target):
        raise InputError(
            f"The target {quoted(inputs.target.name)} is the same in every row used, and varies only in rows "
            f"dropped for a missing value ({by_column(account.causes)}); {account.advice(options)}."
        )
    return [name for name, column in inputs.columns.items() if is_flattened(column)]
