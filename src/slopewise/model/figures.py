"""A record's figures as plain data: the coefficient table and the dictionary behind --json."""

from __future__ import annotations

import math
from typing import Any

import msgspec
import numpy as np

from slopewise.linalg import Array
from slopewise.model.evaluation import Evaluation
from slopewise.model.record import Record
from slopewise.stats.significance import critical_value, two_sided_p


def coefficient_figures(record: Record, level: float = 0.95) -> dict[str, Array]:
    """Each figure in the shape of the coefficients, NaN where it does not exist."""
    coef = record.coef.copy()
    coef[:, record.left_out] = np.nan
    figures, inference = {"coef": coef}, record.inference
    with np.errstate(all="ignore"):
        if inference is not None:
            se, df = inference.se, inference.df_residual
            half = critical_value(level, df) * se
            figures |= {"se": se, "z" if df is None else "t": coef / se, "p": two_sided_p(coef / se, df)}
            low, high = coef - half, coef + half
            if inference.ratio_statistic is not None:
                figures["p_lr"] = two_sided_p(np.sqrt(inference.ratio_statistic), None)
                if level != 0.95:
                    # Profiles need the rows, and a Wald interval in their place would mislead.
                    low[~np.isnan(figures["p_lr"])] = high[~np.isnan(figures["p_lr"])] = np.nan
                elif inference.profile_low is not None and inference.profile_high is not None:
                    low = np.where(np.isnan(figures["p_lr"]), low, inference.profile_low)
                    high = np.where(np.isnan(figures["p_lr"]), high, inference.profile_high)
            figures |= {"low": low, "high": high}
        if record.model == "logistic" or record.base_class is not None:
            names = {"coef": "odds_ratio", "low": "odds_ratio_low", "high": "odds_ratio_high"}
            figures |= {names[name]: np.exp(figures[name]) for name in names if name in figures}
    return figures


def coefficient_table(record: Record, level: float = 0.95) -> dict[str, list[Any]]:
    """One row for each term (softmax: each class and term), with None where a figure does not exist."""
    first, scores = int(not record.intercept), record.listed_scores()
    terms = record.recipe.term_names()[first:]
    table: dict[str, list[Any]] = {"term": terms * len(scores)}
    if record.model == "softmax":
        classes = record.target.class_names()
        table = {"class": [classes[score] for score in scores for _ in terms], **table}
    for name, values in coefficient_figures(record, level).items():
        table[name] = [_finite(value) for value in values[scores, first:].ravel().tolist()]
    return table


def to_dict(record: Record) -> dict[str, Any]:
    result: dict[str, Any] = {
        "model": record.model,
        "method": record.method,
        "target": record.target.name,
        "classes": record.target.class_names() or None,
        "n_rows": record.n_rows,
        "n_used": record.n_used,
        "converged": record.converged,
        "findings": msgspec.to_builtins(record.findings),
    }
    if not record.hidden:
        table = coefficient_table(record)
        terms, classes = table.pop("term"), table.pop("class", None)
        for name, values in table.items():
            result[name] = {}
            for row, (term, value) in enumerate(zip(terms, values, strict=True)):
                (result[name] if classes is None else result[name].setdefault(classes[row], {}))[term] = value
    result |= {name: value for name, value in record.figures.items() if name != "offset_total"}
    result |= record.training.to_dict()
    if record.penalty is not None:
        result |= msgspec.structs.asdict(record.penalty)
    if (inference := record.inference) is not None:
        result["robust"] = inference.robust
        result["null_test"] = inference.null_test and inference.null_test.to_dict()
        result["joint_tests"] = {name: test.to_dict() for name, test in inference.joint_tests.items()}
    if record.descent is not None:
        result |= record.descent.to_dict()
    if record.selection is not None:
        result["cv"] = record.selection.to_dict()
    if record.held_out is not None:
        result["test"] = {"n_used": record.held_out.n_rows, **record.held_out.to_dict()}
    return result


def evaluation_dict(result: Evaluation) -> dict[str, Any]:
    return {
        "n_rows": result.n_rows,
        "n_used": result.quality.n_rows,
        **result.quality.to_dict(),
        "findings": msgspec.to_builtins(result.findings),
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
