"""One self-contained HTML page about a model."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.output import summary
from slopewise.output.descent import descent_lines
from slopewise.output.layout import Section, as_html
from slopewise.output.penalty import penalty_parts
from slopewise.output.plots import KINDS
from slopewise.output.plots.canvas import Canvas
from slopewise.output.plots.subject import NoSuchPlot, Subject
from slopewise.output.report import lead
from slopewise.table.atomic import PathLike, check_writable, refuse_overwrite, replacing
from slopewise.table.names import printable

# Sharp in print and on dense screens.
_DPI = 220


@dataclass(frozen=True)
class _Plot:
    kind: str
    description: str
    caption: str
    png: str
    size: tuple[int, int]


@dataclass(frozen=True)
class _Chapter:
    title: str
    plots: list[_Plot]
    tables: Markup
    tables_first: bool


def write_report(record: Record, rows: Mapping[str, NewRows], path: PathLike) -> None:
    refuse_overwrite(path, [part.table.source for part in rows.values()])
    check_writable(path)
    page = _page(Subject(record, rows))
    with replacing(path) as file:
        file.write(page.encode())


def _page(subject: Subject) -> str:
    record = subject.record
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["flags"] = _with_flags
    answers = {
        "What was fitted": lead.what_was_fitted(record),
        "How good it is": lead.how_good(subject),
        "What matters most": lead.what_matters(subject),
    }
    findings = [finding.message for finding in record.findings]
    findings += [f"Of the given rows: {finding.message}" for finding in subject.given_findings]
    return environment.get_template("page.html").render(
        title=f"{'Network' if record.hidden else record.model.capitalize()} model of {record.target.name}",
        answers={question: answer for question, answer in answers.items() if answer},
        findings=findings,
        has_rows=bool(subject.rows),
        chapters=[chapter for chapter in _chapters(subject) if chapter.plots or chapter.tables],
    )


def _chapters(subject: Subject) -> list[_Chapter]:
    record = subject.record

    def chapter(
        title: str, kinds: list[str], sections: Sequence[Section], tables_first: bool = True
    ) -> _Chapter:
        plots = []
        for kind in kinds:
            with suppress(NoSuchPlot):
                plots.append(_embedded(kind, KINDS[kind](subject)))
        sections = [section for section in sections if section.parts]
        # as_html escapes users' text.
        return _Chapter(title, plots, Markup(as_html(sections) if sections else ""), tables_first)

    shapes = ["fit", *["importance"] * (len(record.recipe.effects) > 2), "coefficients"]
    terms = [] if record.hidden else [summary.coefficients_section(record, wide=True)]
    checks = ["predicted", "residuals", "qq", "confusion", "roc", "precision_recall", "calibration"]
    figures = summary.quality_grid(summary.qualities_of(record) | subject.qualities)
    likelihood = [f"On the training rows: {line}." for line in summary.likelihood_line(record)]
    return [
        chapter("The model", shapes, [*terms, summary.tests_section(record)], tables_first=False),
        chapter("How well it fits", checks, [Section(None, [figures, *likelihood])]),
        chapter("Training", ["cost"], [Section(None, descent_lines(record))]),
        chapter("The penalty", ["cv", "path"], [Section(None, penalty_parts(record))]),
    ]


def _with_flags(sentence: str) -> Markup:
    """Mark flags, so that no line ends between their dashes."""
    pieces = re.split(r"(?<![^ (])(--[a-z][a-z0-9-]{,20})", printable(sentence))
    return Markup().join(
        Markup("<span class=flag>%s</span>") % piece if at % 2 else piece for at, piece in enumerate(pieces)
    )


def _embedded(kind: str, canvas: Canvas) -> _Plot:
    """A picture's size does not grow with the rows, and its labels need none of the reader's fonts."""
    image, buffer = Image.open(io.BytesIO(canvas.figure.png(_DPI))).convert("RGB"), io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    png = base64.b64encode(buffer.getvalue()).decode()
    return _Plot(kind, f"{canvas.title}, from {canvas.source}", canvas.caption, png, image.size)
