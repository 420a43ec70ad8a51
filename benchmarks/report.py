"""Results as Markdown, with the hardware and library versions."""

import os
import platform
import re
import statistics
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from benchmarks.timing import CORES

LIBRARIES = (
    "slopewise",
    "numpy",
    "scipy",
    "numba",
    "polars",
    "pandas",
    "scikit-learn",
    "glum",
    "skglm",
    "torch",
    "dask",
    "dask-ml",
    "statsmodels",
)
HEADER = ("Work", "slopewise", "Fastest peer", "Ratio", "Target", "Result", "Our gap", "Floor")


@dataclass
class Row:
    ours: str
    target: str
    peer: str = ""
    ratio: str = ""
    met: bool | None = None
    gap: float | None = None
    speedup: float | None = None
    floor: str = ""
    notes: list[str] = field(default_factory=list)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def geometric_mean(rows: list[Row], target: float) -> Row:
    mean = statistics.geometric_mean(row.speedup for row in rows)
    return Row("", f"{target:g}x", ratio=f"{mean:.2f}x", met=mean >= target, speedup=mean)


def markdown(rows: dict[str, Row], scale: float) -> str:
    table, notes = [HEADER, ("---",) * len(HEADER)], []
    for work, row in rows.items():
        result = {True: "met", False: "**missed**", None: ""}[row.met]
        gap = "" if row.gap is None else f"{row.gap:.0e}"
        table.append((work, row.ours, row.peer, row.ratio, row.target, result, gap, row.floor))
        if row.notes:
            notes.append("\n".join([f"{work}:\n", *(f"- {note}" for note in row.notes)]))
    scaled = [] if scale == 1 else [f"**Row counts were multiplied by {scale:g}: targets do not apply.**"]
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    return "\n\n".join([*scaled, lines, _machine(), *notes])


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    return (
        f"{model[1] if model else platform.machine()}, {CORES} cores, {memory:.0f} GiB. "
        f"Python {platform.python_version()}, {versions}."
    )
