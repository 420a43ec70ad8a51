"""The files that a folder or glob stands for, and the columns that Hive keeps in the folders' names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from slopewise.errors import InputError
from slopewise.table.atomic import expanded, explained
from slopewise.table.names import printable

_NOT_TABLES = re.compile(
    r"(?i)(readme|licen[cs]e|changelog)(\..*)?"
    r"|.*\.(md|rst|html|pdf|png|svg|log|py|ipynb|sh|sql|onnx|ya?ml|toml)"
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_files(source: str | os.PathLike[str]) -> list[Path] | None:
    """The files that a path names, or None for standard input and for what `read_table` will refuse."""
    name = os.path.expanduser(source)  # noqa: PTH111 (Path's version fails on Excel's ~$book.xlsx)
    path = Path(name)
    if not name:
        raise InputError("The name of the file is empty; give . for all tables in this folder.")
    if name == "-" or path.is_file():
        return None if name == "-" else [path.absolute()]
    if path.is_dir():
        matches = [path]
    elif glob.has_magic(name) and not path.exists():
        matches = [Path(match) for match in glob.glob(name, recursive=True)]  # noqa: PTH207
        root = root_of(name)
        if not _is_marker(path.absolute().relative_to(root)):
            # A file such as _north.csv is no marker where a pattern has chosen it.
            named = {match: match.parent if match.suffix else match for match in matches}
            matches = [
                match for match in matches if not _is_marker(named[match].absolute().relative_to(root))
            ]
    else:
        return None
    with explained("read", path):
        found = {file for match in matches for file in (_inside(match) if match.is_dir() else [match])}
    tables = _each_once(file.absolute() for file in found if not _NOT_TABLES.fullmatch(file.name))
    for folder in {folder for file in tables for folder in file.parents}:
        if os.path.isdir(folder / "_delta_log"):  # noqa: PTH112 (Path's version fails where it may not look)
            raise InputError(
                printable(
                    f"{folder} is a Delta table, whose files include deleted rows; export it as Parquet."
                )
            )
    # Beside other tables, JSON is a model or a description. Alone, it is what Spark calls JSON Lines.
    if files := [file for file in tables if file.suffix.lower() != ".json"] or tables:
        return sorted(files)
    raise InputError(printable(f"There are no tables in {name}."))


def _is_marker(path: Path) -> bool:
    """Spark leaves such as _SUCCESS and _temporary beside its output."""
    return any(part[0] == "_" and "=" not in part for part in path.parts)


def _inside(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        with explained("read", error.filename):
            raise error

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        # A link to a folder that holds it would never end.
        folders[:] = [name for name in _visible(folders) if not _leads_back(Path(parent, name))]
        yield from (Path(parent, name) for name in _visible(files))


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if name[0] != "." and name != "lost+found" and not _is_marker(Path(name))]


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _each_once(paths: Iterable[Path]) -> list[Path]:
    """The files, without those that a link such as `latest` only repeats."""
    by_target: dict[Path, Path] = {}
    for path in sorted(paths):
        with explained("read", path):
            target = Path(os.path.realpath(path, strict=True))
        if target.is_file() and (target not in by_target or path == target):
            by_target[target] = path
    return list(by_target.values())


def root_of(source: str | os.PathLike[str]) -> Path:
    """The folder that holds all that a path or glob names."""
    path = expanded(source).absolute()
    if path.exists():
        return path if path.is_dir() else path.parent
    return Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))


def hive_keys(below_root: Path) -> dict[str, str | None]:
    """The values that a path such as year=2024/city=Seoul/0.parquet gives to all of its rows."""
    pairs = (part.split("=", 1) for part in below_root.parts[:-1] if "=" in part[1:])
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
