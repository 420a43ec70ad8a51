"""How far a fit raises resident memory above the array that it is given."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import slopewise as sw
from benchmarks import synthetic
from benchmarks.harness import Race
from benchmarks.isolation import in_child
from benchmarks.report import Row

TARGET = 0.25


def _peak_bytes() -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def extra_bytes(work: Callable[[], object]) -> int:
    ctypes.CDLL(None).malloc_trim(0)  # or the fit could reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _peak_bytes()
    work()
    return _peak_bytes() - before


def _run(scale: float, _: bool) -> Row:
    problem = synthetic.logistic(1e6 * scale, 50)
    size = problem.X.nbytes
    first, warm = in_child(lambda: [extra_bytes(lambda: sw.fit(problem.X, problem.y)) for _ in range(2)])
    return Row(
        f"{warm / 1e6:.0f} MB",
        f"at most {TARGET:.0%}",
        ratio=f"{warm / size:.0%} of the array",
        met=warm / size <= TARGET,
        notes=[f"A process's first fit, which also loads code: {first / 1e6:.0f} MB, {first / size:.0%}"],
    )


memory = Race("memory", "Peak extra memory, logistic, 1M x 50", _run)
