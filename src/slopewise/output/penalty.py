"""The summary's words on penalties and cross-validation."""

import numpy as np
from msgspec.structs import replace

from slopewise.model.record import Record
from slopewise.model.selection import Curve
from slopewise.output.layout import Grid, Section, number
from slopewise.stats.metrics import Quality

_CURVE_ROWS = 7


def penalty_phrase(record: Record) -> str:
    penalty = record.penalty
    assert penalty is not None
    kind = {0.0: "a ridge", 1.0: "a lasso"}.get(penalty.l1_ratio, "an elastic-net")
    details = [f"alpha = {penalty.alpha:.4g}"]
    if record.selection is not None and record.selection.curve is not None:
        details[0] += " by cross-validation"
    if 0 < penalty.l1_ratio < 1:
        details.append(f"l1_ratio = {penalty.l1_ratio:g}")
    if not penalty.standardize:
        details.append("on unscaled columns")
    return f"with {kind} penalty ({', '.join(details)})"


def selection_sections(record: Record) -> list[Section]:
    """What the penalty kept, and how alpha was chosen. The folds' figures go beside the training ones."""
    parts: list[str | Grid] = []
    if record.method == "penalized" and record.penalty is not None and record.penalty.l1_ratio:
        slopes = record.coef[:, 1:]
        parts.append(f"{np.count_nonzero(slopes.any(axis=0)):,} of {slopes.shape[1]:,} terms are not zero.")
    if record.selection is not None and (curve := record.selection.curve) is not None:
        parts += [
            _curve_grid(curve, record.loss.cost_name),
            f"This fit uses the alpha with the least held-out loss over {record.selection.folds} folds.",
        ]
        if curve.alpha_1se != curve.best_alpha:
            parts.append(
                f"--alpha {curve.alpha_1se:.4g} is the strongest penalty within one standard error of it."
            )
    return [Section("Penalty", parts)]


def cross_validated(record: Record) -> dict[str, Quality]:
    """A column for the table of quality figures, if there were folds."""
    if (selection := record.selection) is None:
        return {}
    return {f"{selection.folds}-fold CV": replace(record.training, figures=selection.figures, confusion=None)}


def _curve_grid(curve: Curve, loss_name: str) -> Grid:
    best, simplest = (
        int(np.abs(curve.alphas - alpha).argmin()) for alpha in (curve.best_alpha, curve.alpha_1se)
    )
    marks = {simplest: "within 1 SE", best: "best"}
    shown = sorted({*np.linspace(0, len(curve.alphas) - 1, _CURVE_ROWS).round().astype(int).tolist(), *marks})
    rows = [
        [marks.get(row, ""), f"{curve.alphas[row]:.4g}", number(curve.loss[row]), number(curve.se[row])]
        for row in shown
    ]
    return Grid(["", "alpha", loss_name, "se"], rows)
