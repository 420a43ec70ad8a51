"""Run a function in a forked child, which shares the data without copying it and can be abandoned.

OpenMP's and polars' thread pools do not survive a fork, so the parent must leave them to its children.
"""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_child(function: Callable[[], T]) -> T:
    """Return `function()`. Raise TimeoutError if it overran a `deadline`, ChildProcessError if it failed."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def serve() -> None:
        os.setpgid(0, 0)  # a group of its own, so that the commands it starts end with it
        sender.send(function())

    child = context.Process(target=serve)
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGALRM:
            raise TimeoutError from None
        raise ChildProcessError(f"exit status {child.exitcode}") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()
        receiver.close()


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """End this child if the body takes longer. Unlike an exception, the signal stops native code too."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
