"""Objects whose arrays are kept on disk, and mapped back into memory only while they are used."""

from __future__ import annotations

import io
import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.table.names import printable

_ALIGNMENT = 64
_SMALL_INDEX_BYTES = 2**18


class Spill:
    """One temporary file with no name, which the system removes however the process ends.

    Only this process can reach it, so what it unpickles is what it pickled.
    """

    def __init__(self) -> None:
        with _explained():
            self._file = tempfile.TemporaryFile(prefix="slopewise-", buffering=0)  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0
        self._mappings: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def save(self, item: Any) -> slice:
        """Return where it lies. Arrays that were loaded from this file are not written again."""
        skeleton = io.BytesIO()
        pickler = pickle.Pickler(skeleton, protocol=5)
        pickler.persistent_id = self._save_array  # type: ignore[method-assign]
        with self._lock, _explained():
            pickler.dump(item)
            start = self._append(skeleton.getbuffer())
        return slice(start, start + skeleton.tell())

    def load(self, place: slice) -> Any:
        """Each load has a mapping of its own, so that its pages leave memory when its arrays do."""
        with self._lock:
            whole = np.frombuffer(
                mmap.mmap(self._file.fileno(), place.stop, access=mmap.ACCESS_READ), np.uint8
            )
            self._mappings[whole.ctypes.data] = whole
        unpickler = pickle.Unpickler(io.BytesIO(whole[place].data))
        unpickler.persistent_load = lambda pid: np.ndarray(pid[0], pid[1], whole, *pid[2:])  # type: ignore[method-assign]
        return unpickler.load()

    def _save_array(self, array: Any) -> tuple[Any, ...] | None:
        if type(array) is not np.ndarray or array.dtype.hasobject or not array.size:
            return None
        if array.dtype == np.intp and array.nbytes < _SMALL_INDEX_BYTES:
            # Results share a matrix's places of columns, which must not keep its whole mapping in memory.
            return None
        for start, mapping in list(self._mappings.items()):
            if 0 <= array.ctypes.data - start < len(mapping):
                return array.shape, array.dtype.str, array.ctypes.data - start, array.strides
        array = array if array.flags.forc else array.copy()
        return array.shape, array.dtype.str, self._append(array.ravel("K").view(np.uint8).data), array.strides

    def _append(self, data: memoryview) -> int:
        start = self._file.seek(-(-self._size // _ALIGNMENT) * _ALIGNMENT)
        self._size = start + len(data)
        while data:
            data = data[self._file.write(data) :]
        return start


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot keep the table in {printable(tempfile.gettempdir())}: {(error.strerror or '').lower()}; "
            "free some space there, or set TMPDIR to a folder with room for about 8 bytes a cell."
        ) from None
