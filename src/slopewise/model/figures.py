"""A record's figures as plain data: the coefficient table and the dictionary behind --json."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from slopewise.linalg import Array
from slopewise.model.evaluation import Evaluation
from slopewise.model.record import Inference, Record
from slopewise.stats.significance import two_sided_p, wald_figures


def coefficient_figures(record: Record, level: float = 0.95) -> dict[str, Array]:
    """Each figure in the shape of the coefficients, NaN where it does not exist."""
    coef = record.coef.copy()
    coef[:, record.left_out] = np.nan
    figures, inference = {"coef": coef}, record.inference
    with np.errstate(all="ignore"):
        if inference is not None:
            figures |= _inferred(coef, inference, level)
        if record.model == "logistic" or record.base_class is not None:
            names = {"coef": "odds_ratio", "low": "odds_ratio_low", "high": "odds_ratio_high"}
            figures |= {names[name]: np.exp(figures[name]) for name in names if name in figures}
    return figures


def _inferred(coef: Array, inference: Inference, level: float) -> dict[str, Array]:
    se, df = inference.se, inference.df_residual
    figures = {"se": se, "z" if df is None else "t": coef / se} | wald_figures(coef, se, df, level)
    if inference.ratio_statistic is not None:
        figures["p_lr"] = two_sided_p(np.sqrt(inference.ratio_statistic), None)
        for end, profile in ("low", inference.profile_low), ("high", inference.profile_high):
            # Profiles at another level need the rows, and a Wald interval in their place would mislead.
            known = profile if level == 0.95 and profile is not None else np.nan
            figures[end] = np.where(np.isnan(figures["p_lr"]), figures.pop(end), known)
    return figures


def label_columns(record: Record, terms: list[str], scores: Sequence[int]) -> dict[str, list[Any]]:
    """The start of a table with a row for each term (softmax: each class and term)."""
    if record.model != "softmax":
        return {"term": terms}
    classes = record.target.class_names()
    return {"class": [classes[score] for score in scores for _ in terms], "term": terms * len(scores)}


def coefficient_table(record: Record, level: float = 0.95) -> dict[str, list[Any]]:
    """It holds None where a figure does not exist."""
    first, scores = int(not record.intercept), record.listed_scores()
    table = label_columns(record, record.recipe.term_names()[first:], scores)
    for name, values in coefficient_figures(record, level).items():
        cells = values[scores, first:].ravel().tolist()
        table[name] = [cell if math.isfinite(cell) else None for cell in cells]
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
    result |= {name: value for name, value in record.figures.items() if not name.startswith("offset_")}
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
