"""The coefficient table: every digit for a spreadsheet, or set for a paper."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.model.figures import coefficient_table
from slopewise.model.record import Record
from slopewise.output.layout import Grid, number, p_value
from slopewise.output.summary import coefficient_notes, headline
from slopewise.output.writing import csv_batches
from slopewise.table.names import printable

Row = dict[str, Any]

_ROWS_ON_A_PAGE = 40
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # Braces stop the \\ of the row above from reading these as its own, and dashes from joining.
    **{sign: f"{{{sign}}}" for sign in "[]*-"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


def to_table(record: Record, to: str) -> str:
    if record.hidden:
        raise InputError(f"A network has no coefficient table for {to}; export it to sql or onnx.")
    rows = list(_rows(record))
    if to == "csv":
        frame = pl.DataFrame(rows, infer_schema_length=None).with_columns(n=record.n_used)
        return b"".join(csv_batches(frame, ",", visible=True)).decode()
    return (_markdown if to == "md" else _latex)(_grid(rows), _notes(record, rows))


def _rows(record: Record) -> Iterator[Row]:
    """The coefficients, with each category's baseline in its place among the levels."""
    table, first = coefficient_table(record), int(not record.intercept)
    if "p_lr" in table:
        # The p-value that goes with a profile interval is that of the likelihood ratio.
        profiled = table.pop("p_lr")
        table["p"] = [wald if p is None else p for p, wald in zip(profiled, table["p"], strict=True)]
        del table["z"]
    baselines: dict[int, list[str | None]] = {}
    for effect, places in record.recipe.places():
        factor = effect.factors[0]
        if len(effect.factors) == 1 and factor.baseline is not None and factor.width:
            baselines.setdefault(places.start + factor.baseline, []).append(factor.baseline_name)
    width = record.coef.shape[1]
    terms = (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))
    for score in record.listed_scores():
        blank: Row = dict.fromkeys(table)
        if "class" in table:
            blank["class"] = record.target.class_names()[score]
        for place in range(first, width + 1):
            for name in baselines.get(place, []):
                yield blank | {"term": name, "note": "baseline"}
            if place < width:
                row = next(terms)
                yield row | {"note": "left out" if row["coef"] is None else None}


def _grid(rows: list[Row]) -> Grid:
    def cells(row: Row) -> Iterator[tuple[str, str]]:
        if "class" in row:
            yield "Class", row["class"]
        yield "Term", row["term"]
        yield "Estimate", row["note"] or number(row["coef"])
        if "se" in row:
            yield "SE", number(row["se"])
            yield "95% CI", _interval(row["low"], row["high"])
        if "odds_ratio" in row:
            yield "Odds ratio", number(row["odds_ratio"])
        if "odds_ratio_low" in row:
            yield "95% CI", _interval(row["odds_ratio_low"], row["odds_ratio_high"])
        if "p" in row:
            yield "p", p_value(row["p"])

    header = [name for name, _ in cells(rows[0])]
    return Grid(header, [[cell for _, cell in cells(row)] for row in rows], header.index("Estimate"))


def _interval(low: float | None, high: float | None) -> str:
    # An end beyond the range of doubles is None.
    return "" if low is None and high is None else f"[{number(low) or '-inf'}, {number(high) or 'inf'}]"


def _notes(record: Record, rows: list[Row]) -> list[str]:
    """The title, then what a reader needs beneath the table."""
    weight, inference = record.training.total_weight, record.inference
    size = f"N = {record.n_used:,}" + (f" (total weight {number(weight)})" if weight != record.n_used else "")
    notes = [f"{headline(record)}.", f"{size}."]
    if record.base_class is not None:
        notes.append(f"The base class is {record.base_class}.")
    if inference is None:
        notes.append("This fit has no standard errors, intervals or p-values.")
    if inference is not None and inference.ratio_statistic is not None:
        wald = np.isnan(inference.ratio_statistic[0]) & ~np.isnan(inference.se[0])
        names = [name for name, is_wald in zip(record.recipe.term_names(), wald, strict=True) if is_wald]
        others = f", except Wald's for {listing(names)}" if names else ""
        notes.append(f"Intervals and p-values come from the penalized likelihood's profile{others}.")
    if any(row["note"] == "left out" for row in rows):
        notes.append("A term that is left out is determined by earlier ones.")
    notes += coefficient_notes(record)
    return notes + ([] if record.converged else ["The fit did not converge."])


def _markdown(grid: Grid, notes: list[str]) -> str:
    def escaped(text: str) -> str:
        text = re.sub(
            r"[\\`*\[\]|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text)
        )
        return html.escape(text, quote=False)

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    labels = grid.n_labels
    lines = [escaped(notes[0]), "", line(grid.header)]
    lines.append(line([":--"] * labels + ["--:"] * (len(grid.header) - labels)))
    lines += [line([*map(escaped, row[:labels]), *row[labels:]]) for row in grid.rows]
    return "\n".join([*lines, "", escaped(" ".join(notes[1:])), ""])


def _latex(grid: Grid, notes: list[str]) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in printable(text))

    def figure(cell: str) -> str:
        if not re.search("[0-9]", cell):
            return cell
        cell = re.sub(r"e\+?(-?)0*([0-9]+)", r" \\times 10^{\1\2}", cell).replace("inf", r"\infty")
        return "$" + re.sub(",(?=[0-9])", "{,}", cell) + "$"

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    labels, caption = grid.n_labels, rf"\caption{{{escaped(notes[0])}}}"
    columns = f"{{{'l' * labels}{'r' * (len(grid.header) - labels)}}}"
    head = [r"\toprule", line(["$p$" if name == "p" else escaped(name) for name in grid.header]), r"\midrule"]
    body = [line([*map(escaped, row[:labels]), *map(figure, row[labels:])]) for row in grid.rows]
    foot = rf"\par\smallskip{{\footnotesize {escaped(' '.join(notes[1:]))}\par}}"
    if len(body) > _ROWS_ON_A_PAGE:
        lines = [r"% Needs \usepackage{booktabs,longtable}", r"{\scriptsize\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\begin{{longtable}}{columns}", line([caption]), *head, r"\endfirsthead"]
        lines += [*head, r"\endhead", *body, r"\bottomrule", r"\end{longtable}}", foot]
    else:
        lines = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}[htbp]", r"\centering", caption]
        lines += [r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{columns}", *head, *body, r"\bottomrule", r"\end{tabular}}"]
        lines += [foot, r"\end{table}"]
    return "\n".join([*lines, ""])
