"""The summary's words on penalties and cross-validation."""

import numpy as np

from slopewise.model.record import Penalty, Record
from slopewise.model.selection import Curve, Selection
from slopewise.output.layout import Grid, number

_CURVE_ROWS = 7


def penalty_phrase(penalty: Penalty, selection: Selection | None) -> str:
    kind = {0.0: "a ridge", 1.0: "a lasso"}.get(penalty.l1_ratio, "an elastic-net")
    details = [f"alpha = {penalty.alpha:.4g}"]
    if selection is not None and selection.curve is not None:
        details[0] += " by cross-validation"
    if 0 < penalty.l1_ratio < 1:
        details.append(f"l1_ratio = {penalty.l1_ratio:g}")
    if not penalty.standardize:
        details.append("on unscaled columns")
    return f"with {kind} penalty ({', '.join(details)})"


def penalty_parts(record: Record) -> list[str | Grid]:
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
    return parts


def _curve_grid(curve: Curve, loss_name: str) -> Grid:
    alphas = curve.alphas.tolist()
    marks = {alphas.index(curve.alpha_1se): "within 1 SE", alphas.index(curve.best_alpha): "best"}
    shown = sorted({*np.linspace(0, len(curve.alphas) - 1, _CURVE_ROWS).round().astype(int).tolist(), *marks})
    rows = [
        [marks.get(row, ""), f"{curve.alphas[row]:.4g}", number(curve.loss[row]), number(curve.se[row])]
        for row in shown
    ]
    return Grid(["", "alpha", loss_name, "se"], rows)
