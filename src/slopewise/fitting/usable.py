"""The rows that a fit can use, and an account of those that it cannot."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from slopewise.design.choosing import by_column, missing_cells
from slopewise.errors import InputError
from slopewise.findings import Finding, counted
from slopewise.fitting.inputs import Inputs
from slopewise.linalg import Array
from slopewise.options import Options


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

    def __add__(self, other: Account) -> Account:
        return Account(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def findings(self, options: Options) -> list[Finding]:
        """Raises if no row is left."""
        findings, dropped = [], self.n_dropped
        every = "it" if dropped == 1 else "them"
        advice = (
            f"--missing fill would keep {every if self.n_fillable == dropped else f'{self.n_fillable:,}'}"
        )
        advice = advice if self.n_fillable else "a row needs its target (and any --weights value) to be used"
        if dropped == self.n_rows:
            raise InputError(f"Every row has a missing value ({by_column(self.causes)}); {advice}.")
        if not self.n_usable:
            raise InputError("Every weight is zero, so there is nothing to fit.")
        if dropped:
            message = f"{dropped:,} of {counted(self.n_rows, 'row')} had a missing value and "
            message += f"{'was' if dropped == 1 else 'were'} dropped ({by_column(self.causes)}); {advice}."
            findings.append(Finding("rows_dropped", sorted(self.causes), message))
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
    if options.missing == "drop":
        causes |= inputs.missing
        for rows in inputs.missing.values():
            usable[rows] = False
    n_dropped = n_rows - int(np.count_nonzero(usable))
    if weights is not None:
        usable &= weights > 0
    n_usable = int(np.count_nonzero(usable))
    counts = (+Counter({name: len(rows) for name, rows in part.items()}) for part in (causes, inputs.missing))
    return None if n_usable == n_rows else np.flatnonzero(usable), Account(
        n_rows, n_dropped, n_dropped - n_unfillable, n_usable, *counts
    )
