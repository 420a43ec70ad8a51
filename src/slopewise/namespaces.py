"""Lets one formula run on NumPy's arrays and, through the array API, on a device's."""

from functools import cache
from typing import Any

import numpy as np

from slopewise.linalg import Array


class _Standard:
    """An array API namespace whose `maximum` takes truth values for numbers, as NumPy's does."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def maximum(self, first: Any, second: Any) -> Any:
        return self._xp.maximum(first, self._xp.astype(second, first.dtype, copy=False))


_standard = cache(_Standard)


def namespace_of(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return _standard(array_namespace(array))


def beside(array: Any, values: Array) -> Any:
    """NumPy's `values`, on the device that holds `array`."""
    # PyTorch takes no negative strides and warns of read-only arrays. Others are not copied on the
    # host, which takes twice as long as sending them.
    is_awkward = not values.flags.writeable or min(values.strides, default=0) < 0
    values = np.array(values, order="C", copy=True if is_awkward else None)
    return namespace_of(array).asarray(values, device=array.device, copy=True)


def to_host(array: Any) -> Array:
    """A device's array as one of NumPy's."""
    return np.array(array.cpu().numpy() if hasattr(array, "cpu") else np.from_dlpack(array, device="cpu"))
