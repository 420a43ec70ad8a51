"""Lets long work say what it is doing, without knowing whether anyone listens."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def report(activity: str) -> None:
    if (listen := listener.get()) is not None:
        listen(activity)
