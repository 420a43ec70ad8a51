"""What the command shows while it works, and when it is done."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from slopewise import progress
from slopewise.model.effects import MarginalEffects
from slopewise.table.names import printable

_QUIET_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def showing_progress() -> Iterator[None]:
    """One line on standard error, only if that is a terminal and the work is long."""
    started, shown = time.monotonic(), False

    def show(activity: str) -> None:
        nonlocal shown
        if (elapsed := time.monotonic() - started) >= _QUIET_SECONDS:
            shown = True
            print(
                f"{_CLEAR_LINE}{elapsed:.0f} s: {printable(activity)[:60]}\r",
                end="",
                file=sys.stderr,
                flush=True,
            )

    token = progress.listener.set(show if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        progress.listener.reset(token)
        if shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    import json

    # Through msgspec, what is not finite becomes null. Escapes keep any console's encoding out of it.
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2))


def print_figures(figures: dict[str, Any], effects: MarginalEffects | None) -> None:
    """As JSON, which is all that standard output may hold."""
    print_json(figures | ({"marginal_effects": effects.table} if effects else {}))
    if effects and effects.note:
        remark(effects.note)


def remark(message: str) -> None:
    print(printable(message), file=sys.stderr)
