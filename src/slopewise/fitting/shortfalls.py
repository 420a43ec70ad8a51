"""What a fit says when it has not found all that was asked."""

from __future__ import annotations

from collections.abc import Sequence

from slopewise.findings import Finding, listing
from slopewise.solvers.newton import Solution


def unfinished(solution: Solution, far: Sequence[str] = ()) -> list[Finding]:
    return [] if solution.converged else [fell_short("The fit", far, solution.status == "blurred")]


def fell_short(subject: str, far: Sequence[str] = (), is_blurred: bool = False) -> Finding:
    """`far` names the terms whose far-out values are the cause, if any are."""
    if far:
        rest = (
            f" because of far-out values in {listing(far)}, so its coefficients may be well off; correct "
            "those values, or give them to --na if they mean missing."
        )
    elif is_blurred:
        rest = (
            ", as the penalty is too weak to tell apart columns that repeat others in all but their last "
            "digits; standardize the columns, or use a larger --alpha."
        )
    else:
        rest = ", so its coefficients are approximate; a larger --alpha or fewer columns would help."
    return Finding("not_converged", list(far), f"{subject} stopped short of the optimum{rest}")


def no_errors() -> Finding:
    message = "Rounding error hides the standard errors, so none are given; "
    return Finding("no_errors", [], message + "look for far-out values, such as a code for missing.")
