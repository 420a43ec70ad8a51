"""The look that all plots share, set on each figure and never on Matplotlib itself."""

from __future__ import annotations

import io
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.text import Text

from slopewise.output.plots.fonts import drawable, make_legible
from slopewise.table.names import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers. Markers do the same in grey print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#444444")
MARKERS = "o^sDvPX*"
INK, GREY = "#1c2430", "#667080"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}
# At this width in inches, 10-point labels can still be read on a phone.
WIDTH, HEIGHT = 4.8, 3.9


class Picture(Figure):
    """A figure that a notebook shows even though pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        return self.png(130)

    def png(self, dpi: int) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi, facecolor="white", transparent=False)
        return buffer.getvalue()


class Canvas:
    """One plot in the making."""

    def __init__(self, title: str, source: str, height: float = HEIGHT) -> None:
        """`source` says which rows the plot is drawn from."""
        self.figure = Picture((WIDTH, height), dpi=150, facecolor="white", layout="constrained")
        self.axes: Axes = self.figure.add_subplot(facecolor="white", axisbelow=True)
        self.title, self.source, self.caption = title, source, ""
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.spines[["left", "bottom"]].set_color("#aab2bd")
        self.axes.tick_params(which="both", colors=GREY, labelcolor=INK, labelsize=9, length=3)
        self.axes.grid(True, color="#e9ecf0", linewidth=0.7)
        for axis in self.axes.xaxis, self.axes.yaxis:
            axis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(plain_numbers())

    def name_axes(self, x: str, y: str = "") -> None:
        self.axes.set_xlabel(short(x, 42), fontsize=10, color=INK)
        self.axes.set_ylabel(short(y, 34), fontsize=10, color=INK)

    def legend(self, handles: Sequence[Any], labels: Sequence[str], title: str | None = None) -> None:
        """Below the plot, where it hides nothing. Given outright, labels may start with an underscore."""
        labels = [short(label, 44) for label in labels]
        columns = max(min(58 // (max(map(_width, labels)) + 6), len(labels)), 1)
        legend = self.figure.legend(
            handles,
            labels,
            title=title and short(title, 36),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=9,
            title_fontsize=9,
            labelcolor=INK,
            handlelength=1.4,
            handletextpad=0.5,
            columnspacing=1.3,
        )
        for key in legend.legend_handles:
            if isinstance(key, PathCollection):
                key.set(sizes=[30], alpha=1)
        legend.get_title().set_color(GREY)
        extra_rows = -(-len(labels) // columns) - 1
        self.figure.set_figheight(self.figure.get_figheight() + 0.19 * extra_rows)

    def finish(self, caption: str) -> Canvas:
        self.caption = caption
        top = 1 - 0.08 / self.figure.get_figheight()
        self.figure.text(0.015, top, self.title, size=11.5, weight="bold", color=INK, va="top")
        below = 1 - 0.3 / self.figure.get_figheight()
        self.figure.text(0.015, below, self.source, size=9, color=GREY, va="top")
        room = 1 - 0.5 / self.figure.get_figheight()
        self.figure.set_layout_engine("constrained", rect=(0, 0, 0.99, room))
        for text in self.figure.findobj(Text):
            make_legible(text)
        return self


def plain_numbers() -> ticker.Formatter:
    formatter = ticker.ScalarFormatter(useMathText=False)
    formatter.set_powerlimits((-4, 6))
    return formatter


def label_ticks(axis: Axis, labels: Sequence[str], most: int = 26) -> None:
    """Name the places 0, 1, 2, ... Names that would collide along the bottom are slanted."""
    labels = [short(label, most) for label in labels]
    crowded = axis is axis.axes.xaxis and (max(map(_width, labels)) + 1) * len(labels) > 48
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(range(len(labels)), labels, size=9 if len(labels) <= 16 else 7.5, **slant)
    axis.grid(False)


def date_ticks(axis: Axis) -> None:
    """Matplotlib counts days from 1970, as tables do."""
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator, usetex=False))  # type: ignore[no-untyped-call]


def log_ticks(axis: Axis) -> None:
    """Plain numbers on a logarithmic axis, however few or many decades it spans."""
    low, high = np.sort(axis.get_view_interval())
    decades = np.log10(high) - np.log10(low)
    locator: ticker.Locator = ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    if decades > 0.8:
        locator = ticker.LogLocator(subs=(1, 2, 5) if decades < 2.2 else (1,), numticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())


def short(name: str, most: int) -> str:
    """A name cut in the middle, since names tend to differ at either end."""
    name = drawable(unicodedata.normalize("NFC", printable(name)))
    if _width(name) <= most:
        return name
    half = max(most * len(name) // _width(name) // 2, 1)
    return f"{name[:half]}…{name[len(name) - half + 1 :]}"


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
