"""The command on files that are larger than the memory it is given. They repeat one block of rows."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import slopewise as sw
from benchmarks import synthetic
from benchmarks.entrants import our_coef
from benchmarks.harness import Race
from benchmarks.isolation import in_child
from benchmarks.problem import Problem
from benchmarks.races.command import COMMAND, DECIMALS
from benchmarks.report import Row, duration
from benchmarks.tuning import MAX_GAP

MEMORY, MOST_PEAK = "500MB", 1e9
BLOCK_ROWS, RUNS = 50_000, 3
# Through an intermediate process, because a child starts with the peak memory of its parent.
PEAK = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Usage(NamedTuple):
    seconds: float
    peak: float


def _usage(*words: object, runs: int = 1) -> Usage:
    """The command's best time and highest peak."""
    command = [sys.executable, "-S", "-c", PEAK, COMMAND, *map(str, words)]
    times, peaks = zip(*(subprocess.check_output(command).split() for _ in range(runs)), strict=True)
    return Usage(min(map(float, times)), max(map(float, peaks)))


def _fit(file: Path, *more: object, runs: int = 1) -> Usage:
    return _usage("fit", file, "--target", "y", "--out", file.with_suffix(".json"), *more, runs=runs)


def _block(decimals: int | None = DECIMALS) -> Problem:
    problem = synthetic.logistic(BLOCK_ROWS, 50)
    return problem if decimals is None else replace(problem, X=problem.X.round(decimals))


def _frame(problem: Problem) -> pl.DataFrame:
    return pl.from_numpy(problem.X, problem.columns).with_columns(y=problem.y)


def _write(
    file: Path, frame: Callable[[], pl.DataFrame], size: float, decimals: int | None = DECIMALS
) -> Path:
    def write() -> None:
        block = frame()
        if file.suffix == ".parquet":
            pl.concat([block.lazy()] * round(size / block.estimated_size())).sink_parquet(file)
            return
        header, rows = block.write_csv(float_precision=decimals).encode().split(b"\n", 1)
        with file.open("wb") as out:
            out.writelines([header, b"\n", *[rows] * max(round(size / len(rows)), 1)])
            os.fsync(out.fileno())  # or the disk would still be busy while we time

    in_child(write)
    return file


def _parse_seconds(file: Path, quote: str | None) -> float:
    """Every column is parsed and summed, with the types given. polars' start is not counted."""
    schema = dict.fromkeys(pl.scan_csv(file).collect_schema(), pl.Float64)
    start = time.perf_counter()
    pl.scan_csv(file, schema=schema, quote_char=quote).select(pl.all().sum()).collect(engine="streaming")
    return time.perf_counter() - start


def _disk(size: float, decimals: int | None, scale: float, only_ours: bool) -> Row:
    problem = _block(decimals)
    with tempfile.TemporaryDirectory() as folder:
        file = _write(Path(folder, "table.csv"), partial(_frame, problem), size * scale, decimals)
        ours = _fit(file, "--memory", MEMORY, runs=RUNS)
        coef = our_coef(problem, sw.load(file.with_suffix(".json")))
        gap = problem.judge(coef)(coef)
        row = Row(f"{duration(ours.seconds)}, {ours.peak / 1e6:.0f} MB", "at most 2x, under 1 GB", gap=gap)
        if not only_ours:
            parse = min(in_child(partial(_parse_seconds, file, quote)) for quote in ('"', None, None))
            row.peer, row.ratio = (
                f"polars, parsing only: {duration(parse)}",
                f"{ours.seconds / parse:.2f}x as long",
            )
            row.met = ours.seconds <= 2 * parse and ours.peak < MOST_PEAK and gap <= MAX_GAP
    return row


def _growth(scale: float, _: bool) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            _fit(_write(Path(folder, "table.csv"), lambda: _frame(_block()), size * scale), runs=2)
            for size in (250e6, 2.5e9)
        )
    ratio = large.seconds / small.seconds
    notes = [
        f"{name}: peak {usage.peak / 1e6:,.0f} MB" for name, usage in (("250 MB", small), ("2.5 GB", large))
    ]
    times = f"{duration(small.seconds)}, then {duration(large.seconds)}"
    return Row(times, "at most 11x", ratio=f"{ratio:.1f}x as long", met=ratio <= 11, notes=notes)


def _with_text() -> pl.DataFrame:
    rng = np.random.default_rng(0)
    words = {
        f"word{n}": [f"level number {code}" for code in rng.integers(n, size=BLOCK_ROWS)]
        for n in (5, 20, 100)
    }
    return _frame(_block()).select("x1", "x2", "y").hstack(pl.DataFrame(words))


def _bounded(scale: float, _: bool) -> Row:
    usages = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, frame, size in (
            ("narrow.csv", lambda: _frame(_block()).select("x1", "y"), 0.5e9),
            ("text.csv", _with_text, 1e9),
            ("wide.parquet", lambda: _frame(_block()), 1e9),
            ("wide.csv", lambda: _frame(_block()), 1e9),
        ):
            file = _write(Path(folder, name), frame, size * scale)
            usages[f"fit {name}, {size * scale / 1e9:g} GB"] = _fit(file, "--memory", MEMORY)
        given = file.with_suffix(".json"), file, "--memory", MEMORY
        usages["evaluate wide.csv"] = _usage("evaluate", *given)
        usages["predict wide.csv"] = _usage("predict", *given, "--out", Path(folder, "out.csv"))
    peak = max(usage.peak for usage in usages.values())
    notes = [f"{name}: {usage.peak / 1e6:.0f} MB" for name, usage in usages.items()]
    return Row(f"at most {peak / 1e6:.0f} MB", "under 1 GB", met=peak < MOST_PEAK, notes=notes)


disk = Race(
    "disk", f"The whole command, logistic, 4 GB CSV, --memory {MEMORY}", partial(_disk, 4e9, DECIMALS)
)
# Numbers of more than 15 digits are left to the general reader, as gaps and text are.
general = Race("disk-general", "The same on 2 GB of 17-digit numbers", partial(_disk, 2e9, None))
growth = Race("disk-growth", "The whole command at its defaults, 250 MB and 2.5 GB CSV", _growth)
bounded = Race("disk-memory", f"Peak memory of other shapes and commands, --memory {MEMORY}", _bounded)
