"""Models side by side: AIC and BIC for all, and a test where one is a special case of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.model.nesting import is_nested
from slopewise.model.record import Record
from slopewise.stats.significance import Test, nested_test


def compare_records(records: Sequence[Record], names: Sequence[str]) -> list[dict[str, Any]]:
    """One row for each model, in the order given. Each is tested against the largest one nested in it."""
    if len(records) < 2:
        raise InputError("Give at least two models to compare.")
    first = records[0]
    for record, name in zip(records, names, strict=True):
        if record.method != "mle" or "aic" not in record.figures:
            raise InputError(f"{name} has no AIC to compare: {_why_no_aic(record)}.")
        if record.model != first.model:
            raise InputError(
                f"{names[0]} is {first.model} but {name} is {record.model}; compare like with like."
            )
        if (record.n_used, record.rows_digest) != (first.n_used, first.rows_digest):
            raise InputError(f"{names[0]} and {name} cannot be compared: {_difference(first, record)}.")
    best = min(record.figures["aic"] for record in records)
    table = []
    for record, name in zip(records, names, strict=True):
        figures = record.figures
        row: dict[str, Any] = {"model": name, "parameters": int(figures["parameters"])}
        row |= {key: figures[key] for key in ("loglik", "aic", "bic")} | {"delta_aic": figures["aic"] - best}
        row |= dict.fromkeys(("against", "test", "statistic", "df", "p"))
        nested = [place for place, other in enumerate(records) if is_nested(other, record)]
        if nested:
            place = max(nested, key=lambda place: records[place].figures["parameters"])
            test = _test(records[place], record)
            row |= {"against": names[place], "test": test.name, "statistic": test.statistic}
            row |= {"df": int(test.df), "p": test.p}
        table.append(row)
    return table


def _why_no_aic(record: Record) -> str:
    findings = {finding.kind: finding for finding in record.findings}
    instead = "compare the models by evaluate on held-out rows"
    if record.method == "descent":
        return f"it was fitted by gradient descent; refit it without --solver and --hidden, or {instead}"
    if record.method == "mle":
        if "loglik" in record.figures:
            return f"its terms are too many to tell how many of them are redundant; {instead}"
        if "deviance" in record.figures:
            return "it fits every row exactly, so its likelihood has no maximum; look for a leak"
        return f"its class weights or fractional weights leave no true likelihood; {instead}"
    method = "Firth's estimate" if record.method == "firth" else "a weak ridge"
    if separation := findings.get("separation"):
        cause = f" by {listing(separation.terms, 3)}" if separation.terms else ""
        return (
            f"its classes are separated{cause}, so it fell back to {method}; "
            f"drop or merge the terms that separate them, or {instead}"
        )
    if "too_many_columns" in findings and record.method == "penalized":
        return f"it has more terms than rows, so it fell back to {method}; use fewer terms, or {instead}"
    option = "--firth" if record.method == "firth" else "--alpha"
    return f"it was fitted with {option}, not by maximum likelihood; refit it without, or {instead}"


def _difference(first: Record, second: Record) -> str:
    if first.target.name != second.target.name:
        return f"they have different targets ({first.target.name} and {second.target.name})"
    advice = "refit both on the same complete rows"
    if any(finding.kind == "rows_dropped" for finding in (*first.findings, *second.findings)):
        advice += ", or both with --missing fill"
    if first.n_used != second.n_used:
        return f"they were fitted on different rows ({first.n_used:,} and {second.n_used:,}); {advice}"
    return (
        f"each used {first.n_used:,} rows, but different rows, weights or classes, or the same in another "
        f"order; match those, and {advice}"
    )


def _test(small: Record, large: Record) -> Test:
    df = large.figures["parameters"] - small.figures["parameters"]
    spare = large.training.total_weight - large.figures["parameters"] if large.loss.is_quadratic else None
    return nested_test(small.figures["deviance"], large.figures["deviance"], df, spare)
