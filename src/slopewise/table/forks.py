"""A forked process inherits polars' pool but not its threads, and would wait on them for ever."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from slopewise.errors import InputError

# The process in which that pool was last seen running.
_pool_owner: int | None = None


def _look_for_pool() -> None:
    global _pool_owner
    for thread in Path("/proc/self/task").glob("*/comm") if "polars" in sys.modules else ():
        with suppress(OSError):  # It has just ended.
            if thread.read_bytes() == b"polars-0\n":
                _pool_owner = os.getpid()


def require_polars() -> None:
    if _pool_owner not in (None, os.getpid()):
        raise InputError(
            "Files and text cannot be handled in a process that was forked after polars had run; start it "
            "with multiprocessing.get_context('spawn'), or fork before reading any."
        )


# Only there is fork a default.
if sys.platform == "linux":
    os.register_at_fork(before=_look_for_pool)
