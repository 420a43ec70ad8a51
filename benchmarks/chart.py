"""Draw the first table of docs/benchmarks.md as the README's chart."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def first_table(text: str) -> list[dict[str, str]]:
    lines = re.search(r"(?m)(^\|.*\n)+", text)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def main() -> None:
    rows = first_table((DOCS / "benchmarks.md").read_text(encoding="utf-8"))
    ratios = sorted((float(row["Ratio"].rstrip("x")), row["Work"], row["Fastest peer"]) for row in rows)
    figure = Figure(figsize=(9.5, 0.9 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([work for _, work, _ in ratios], [ratio for ratio, _, _ in ratios], color="#0072b2")
    labels = [f"{ratio:.1f}x  {peer.rpartition(',')[0]}" for ratio, _, peer in ratios]
    axes.bar_label(bars, labels, padding=4, fontsize=8)
    axes.axvline(1, color="#d55e00", linewidth=1)
    axes.set_xlim(0, 1.6 * ratios[-1][0])
    axes.margins(y=0.02)
    axes.set_xlabel("times faster than the fastest peer (line: equal)")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=130)


if __name__ == "__main__":
    main()
