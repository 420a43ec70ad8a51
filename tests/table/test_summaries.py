"""Statistics below a table are skipped where its rows bear them out, and only there."""

import numpy as np
import pandas as pd
import pytest

import slopewise as sw

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"g": ["a", "b", "c"] * 20, "x": _rng.uniform(5, 50, 60).round(2), "y": _rng.integers(100, 900, 60)}
)
TEXT, NUMBERS = TABLE.to_csv(index=False), TABLE[["x", "y"]]


def lines(**statistics):
    return NUMBERS.agg(list(statistics.values())).set_axis(list(statistics)).round(2).to_csv(header=False)


@pytest.mark.parametrize(
    "block",
    [
        lines(N="count", Mean="mean", SD="std"),
        "\n" + lines(Min="min", Max="max", Average="mean"),
        lines(Median="median", **{"Std. Dev.": "std"}),
        lines(Total="sum", Variance="var", SE="sem"),
        ",,\n" + NUMBERS.describe().to_csv(header=False),
        "\nSums by group,,\n" + TABLE.groupby("g").sum().to_csv() + lines(Total="sum"),
        ",,\n" + TABLE.groupby("g").mean().round(1).to_csv(header=False),
    ],
)
def test_a_block_of_statistics_is_no_part_of_the_table(tmp_path, block):
    (path := tmp_path / "t.csv").write_text(TEXT + block)
    model = sw.fit(path)
    assert model.to_dict()["coef"] == pytest.approx(sw.fit(TABLE).to_dict()["coef"])
    assert "skipped the totals" in str(model)
    assert model.evaluate(path)["n_used"] == 60


@pytest.mark.parametrize(
    "rows",
    [
        "SD,20.5,300\nSE,7.25,410\n",
        f"Max,30.5,{TABLE.y.max()}\n",
        "\n" + TABLE.groupby("g").mean().round(1)[:1].to_csv(header=False),
        "\na,20.5,300\nb,7.25,410\n",
    ],
)
def test_rows_that_only_look_like_statistics_are_kept(read, rows):
    assert read(TEXT + rows).n_rows == 60 + rows.count(",") // 2


def test_a_last_run_of_typical_readings_is_kept(read):
    rng = np.random.default_rng(0)
    for between in ["\n", ""] * 10:
        runs = [f"A,{a:.0f}\nB,{b:.0f}\n" for a, b in rng.normal([165, 172], 1, (6, 2))]
        assert read(f"line,temp\n{between.join(runs)}\nA,165\nB,172\n").n_rows == 14


def test_statistics_cannot_be_checked_in_parts(tmp_path):
    (path := tmp_path / "t.csv").write_text(TEXT + TEXT.partition("\n")[2] * 200 + lines(Min="min", SD="std"))
    with pytest.raises(sw.InputError, match="cannot be checked in parts"):
        sw.fit(path, memory="100kB")
