"""Writing a file so that no failure damages what was there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from slopewise.errors import InputError
from slopewise.table.names import printable

PathLike = str | os.PathLike[str]


def expanded(path: PathLike) -> Path:
    """With the home folder in place of a leading ~."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's version fails on Excel's ~$book.xlsx)


def is_stream(path: PathLike) -> bool:
    """Whether this is a pipe, a device or a name for an open descriptor, which cannot be replaced."""
    path = expanded(path)
    spelled = os.path.abspath(path)  # noqa: PTH100 (resolve() would follow /dev/stdout to a redirected file)
    if spelled.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        raise InputError(printable(f"Cannot {verb} {path}: {reason}.")) from error


def check_writable(path: PathLike) -> None:
    """Refuse a path where no file can be written."""
    path = expanded(path)
    with explained("write", path):
        if is_stream(path):
            return
        if path == Path("-"):
            raise OSError("that stands for standard input, so give a file name")
        if path.is_dir():
            raise OSError("it is a folder, so add a file name")
        if not (folder := Path(os.path.realpath(path)).parent).is_dir():
            raise OSError("its folder does not exist")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError("its folder is read-only")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError("it is read-only")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file to write to, which takes the place of `path` only if the block succeeds."""
    path = expanded(path)
    check_writable(path)
    with explained("write", path):
        if is_stream(path):
            # Appending leaves alone what a redirected /dev/stdout already holds.
            with path.open("ab") as file:
                yield file
            return
        # A symbolic link stays a link: the file that it points to is replaced.
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".slopewise-{os.urandom(6).hex()}{path.suffix}")
        try:
            with draft.open("x+b") as file:
                if target.exists():
                    _copy_access(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _copy_access(source: Path, copy: Path) -> None:
    """Its mode and, as far as this user may set them, its group and owner."""
    if hasattr(os, "chown"):
        for owner in -1, source.stat().st_uid:
            with suppress(OSError):
                os.chown(copy, owner, source.stat().st_gid)
    shutil.copymode(source, copy)


def refuse_overwrite(output: PathLike | None, inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that is one of the inputs, under any spelling or link. "-" is standard input."""
    if output is None:
        return
    for source in inputs:
        with suppress(OSError):  # A path that does not exist is no other file.
            if source is not None and expanded(output).is_file():
                read = os.fstat(0) if os.fspath(source) == "-" else expanded(source).stat()
                if os.path.samestat(read, expanded(output).stat()):
                    raise InputError(
                        printable(
                            f"{os.fspath(output)} is also an input; choose another name for the output."
                        )
                    )
