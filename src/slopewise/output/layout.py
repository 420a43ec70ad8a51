"""Paragraphs and grids, set as plain text or as HTML. Users' text stays text in both."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from slopewise.table.names import printable

_WIDTH = 100


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]
    # How many columns, from the left, hold names. The rest hold numbers.
    n_labels: int = 1


@dataclass(frozen=True)
class Section:
    title: str | None
    parts: Sequence[str | Grid]


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    if abs(value) < 1e9 and (abs(value) >= 10**digits or value == int(value)):
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def p_value(value: float | None) -> str:
    return "" if value is None else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def as_text(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        lines = [printable(section.title)] if section.title else []
        indent = "  " if section.title else ""
        for part in section.parts:
            if isinstance(part, Grid):
                lines += [indent + line for line in _grid_lines(part)]
            else:
                lines += textwrap.wrap(
                    printable(part),
                    _WIDTH,
                    initial_indent=indent,
                    subsequent_indent=indent + "  ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _grid_lines(grid: Grid) -> list[str]:
    from rich.cells import cell_len

    rows = [[printable(cell) for cell in row] for row in [grid.header, *grid.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if place < grid.n_labels else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return lines


def as_html(sections: Sequence[Section]) -> str:
    pieces = []
    for section in sections:
        if section.title:
            pieces.append(f"<h4>{_escaped(section.title)}</h4>")
        pieces += [
            _grid_html(part) if isinstance(part, Grid) else f"<p>{_escaped(part)}</p>"
            for part in section.parts
        ]
    # The classes keep dollar signs in names from being set as mathematics.
    return '<div class="slopewise tex2jax_ignore mathjax_ignore">' + "\n".join(pieces) + "</div>"


def _grid_html(grid: Grid) -> str:
    def row_html(row: Sequence[str], tag: str) -> str:
        sides = ["left"] * grid.n_labels + ["right"] * (len(row) - grid.n_labels)
        cells = (
            f'<{tag} style="text-align:{side}">{_escaped(cell)}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row_html(row, "td") for row in grid.rows)
    return f"<table><thead>{row_html(grid.header, 'th')}</thead><tbody>{body}</tbody></table>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
