"""Rows that are in memory and, a second time, on a GPU.

The rule: `sum_on_device` reads the device's copy, and is for the passes that a solver repeats and for
X'WX. `sum` reads the host's, and is for checks, diagnostics and figures.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

from slopewise import progress
from slopewise.design.block import Block
from slopewise.design.device_block import DeviceBlock
from slopewise.engines.base import Result, add
from slopewise.engines.memory import MemoryEngine
from slopewise.errors import InputError
from slopewise.losses import Loss

# 128 MB of float64: enough to keep a GPU busy, while a pass's temporaries stay small beside its memory.
BLOCK_VALUES = 2**24
# How many blocks' worth of temporaries a pass may hold.
_SPARE_BLOCKS = 6
# PyTorch's allocator and CUDA itself say the first, and cuBLAS the second.
_SIGNS_OF_FULL = "out of memory", "CUBLAS_STATUS_ALLOC_FAILED"


@dataclass(frozen=True)
class Device:
    """An array API namespace, and one of its devices."""

    xp: Any
    place: Any

    def empty(self, size: int) -> Any:
        return self.xp.empty(size, dtype=self.xp.float64, device=self.place)


def _is_full(error: Exception) -> bool:
    return any(sign in str(error) for sign in _SIGNS_OF_FULL)


def find_device(asked: Any) -> Device:
    """`asked` is "auto", "cuda", "cuda:N", a `torch.device` or a `Device`."""
    if isinstance(asked, Device):
        return asked
    if not isinstance(asked, str) and type(asked).__module__ != "torch":
        raise InputError(f"device must be cpu, cuda, cuda:N or auto, not {asked!r:.60}.")
    try:
        import torch
        from array_api_compat import torch as xp
    except (ImportError, OSError):
        raise InputError(
            "A GPU needs PyTorch and array-api-compat; run pip install '.[gpu]' in slopewise's folder."
        ) from None
    kind, _, number = ("cuda" if asked == "auto" else str(asked)).partition(":")
    if kind == "cpu":
        return Device(xp, torch.device("cpu"))
    if kind != "cuda":
        raise InputError(f"Only CUDA GPUs can be used, not {kind:.60}; leave out device.")
    with warnings.catch_warnings():
        # Of a driver that is too old, PyTorch warns and then answers no.
        warnings.simplefilter("ignore")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        why = "PyTorch finds none" if torch.backends.cuda.is_built() else "this PyTorch has no CUDA"
        raise InputError(f"No GPU can be used, as {why}; leave out device, or set it to auto.")
    if number and int(number) >= count:
        raise InputError(f"There is no GPU cuda:{number}; the last one here is cuda:{count - 1}.")
    try:
        place = torch.device("cuda", int(number) if number else torch.cuda.current_device())
        # A GPU that is busy, or that this PyTorch has no code for, fails only when it is first used.
        float(xp.sum(xp.ones(2, dtype=xp.float64, device=place)))
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        reason = "it ran out of memory" if _is_full(error) else str(error).partition("\n")[0]
        raise InputError(f"The GPU cannot be used ({reason}); leave out device, or set it to auto.") from None
    return Device(xp, place)


class DeviceEngine(MemoryEngine):
    # No sample is drawn: the CPU would have to work on it, and the device can afford all rows.
    room = 0
    is_on_device = True

    def __init__(self, host: MemoryEngine, device: Device, loss: Loss) -> None:
        super().__init__(host.rows, host.threads)
        per_row = self.width + 2 * loss.n_scores
        block_rows = min(max(BLOCK_VALUES // per_row, 1), self.n_rows)
        with self.watching_memory():
            # Held during the copy, so that too little room shows now and not in mid-fit.
            spare = device.empty(_SPARE_BLOCKS * block_rows * per_row)
            self.device_rows = DeviceBlock.of(self.rows, spare, block_rows, loss.n_scores > 1)
        self.device_blocks = self.device_rows.split(block_rows)

    def sum_on_device(self, function: Callable[[Block], Result]) -> Result:
        self.passes += 1
        progress.report(f"pass {self.passes} over {self.n_rows:,} rows on the GPU")
        with self.watching_memory():
            return reduce(add, map(function, self.device_blocks))

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not _is_full(error):
                raise
            raise InputError(
                "The GPU ran out of memory for this fit, whose rows take "
                f"{8e-6 * self.n_rows * self.width:,.1f} MB there; free some, or leave out device."
            ) from None
