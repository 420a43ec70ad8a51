"""Lets long work say what it is doing, without knowing whether anyone listens."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def report(activity: str) -> None:
    if (listen := listener.get()) is not None:
        listen(activity)


@contextmanager
def ending_when(abandoned: Event) -> Iterator[None]:
    """Only the main thread feels Ctrl-C, so work on another is ended at its next report."""
    outer = listener.get()

    def listen(activity: str) -> None:
        if abandoned.is_set():
            raise CancelledError
        if outer is not None:
            outer(activity)

    token = listener.set(listen)
    try:
        yield
    finally:
        listener.reset(token)
