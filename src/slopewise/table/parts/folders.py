"""The files that a folder or glob stands for, and the columns that Hive keeps in the folders' names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from slopewise.errors import InputError
from slopewise.table.atomic import expanded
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
    else:
        return None
    found = {file for match in matches for file in (_inside(match) if match.is_dir() else [match])}
    # Beside other tables, JSON is a model or a description. Alone, it is what Spark calls JSON Lines.
    tables = [file for file in found if file.is_file() and not _NOT_TABLES.fullmatch(file.name)]
    if files := [file for file in tables if file.suffix.lower() != ".json"] or tables:
        return sorted(file.absolute() for file in files)
    raise InputError(printable(f"There are no tables in {name}."))


def _inside(folder: Path) -> Iterator[Path]:
    if (folder / "_delta_log").is_dir():
        raise InputError(
            printable(f"{folder} is a Delta table, whose files include deleted rows; export it as Parquet.")
        )
    # Unlike Path's own, this follows links. Spark leaves markers such as _SUCCESS beside its output.
    for name in glob.glob("**", root_dir=folder, recursive=True):  # noqa: PTH207
        if not any(part[0] == "_" and "=" not in part for part in Path(name).parts):
            yield folder / name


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
