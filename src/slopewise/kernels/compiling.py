"""How a loop is compiled and cached."""

import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Callable[..., Any], name: str | None = None, **options: Any) -> Callable[..., Any]:
    """Cached code is linked by name, so each variant of a function needs its own."""
    function.__qualname__ = name or function.__qualname__
    options = {"nogil": True, "error_model": "numpy", **options}
    result: Callable[..., Any]
    try:
        result = numba.njit(function, cache=True, **options)
    except RuntimeError:  # No folder can hold the cache.
        result = numba.njit(function, **options)
    return result


def helper(function: Function) -> Function:
    """A function that only compiled code calls. Its callers' digests must cover its file."""
    register_jitable(error_model="numpy", fastmath={"contract"}, _nrt=False)(function)
    return function


def allocating_helper(function: Function) -> Function:
    """A `helper` that may make arrays. It then counts references, which an inner loop would feel."""
    register_jitable(error_model="numpy")(function)
    return function


def sources_digest(*names: str) -> int:
    """Numba's cache sees only a function's own file and what it closes over, so it closes over this."""
    modules: list[Any] = [sys.modules[f"slopewise.{name}"] for name in names]
    return zlib.crc32(b"".join(module.__loader__.get_data(module.__file__) for module in modules))


def read_only(array: Any) -> Any:
    """A view that spares compiling once for writable arrays and again for others."""
    view = array.view()
    view.setflags(False)
    return view
