"""Every option, declared once: each field is a keyword of `sw.fit` and a flag of `slopewise fit`."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.losses import LOSSES

DEFAULT_FOLDS = 5
FIRST_YEARS = range(1000, 2900)


@dataclass(frozen=True)
class Kind:
    """What an option accepts."""

    # Completes "must be ...".
    expected: str = ""
    # Returns the value to use, or raises ValueError or TypeError. It is given a flag's text too.
    convert: Callable[[Any], Any] = lambda value: value
    # What its flag's help shows for the value, or None for an option that only Python can give.
    metavar: str | None = "TEXT"
    # Whether its flag takes a list, and so may be given more than once.
    repeats: bool = False


def _require(condition: object, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def _to_number(value: Any) -> float:
    return float(_require(not isinstance(value, bool) and math.isfinite(float(value)), value))


def _to_whole(value: Any, least: int, most: float = math.inf) -> int:
    _require(_to_number(value).is_integer(), value)
    found = int(Decimal(value) if isinstance(value, str) else value)
    return int(_require(least <= found <= most, found))


def _to_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def _to_references(value: Any) -> str | dict[Any, Any]:
    """Text is split later, as only the table's names show where a level with a comma ends."""
    return str(_require("=" in value, value)) if isinstance(value, str) else dict(value)


def _to_weights(value: Any) -> Any:
    """One word in a list names a column, and several are values."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, str) for item in value):
        return value[0] if len(value) == 1 else np.array(value, dtype=object)
    return value


def _to_class_weight(value: Any) -> str | dict[Any, float]:
    if isinstance(value, str) and value == "balanced":
        return value
    if isinstance(value, str):
        # A label may hold commas and equals signs, so each pair ends at its number.
        *parts, rest = re.split(r"=\s*([-+.\deE]+)\s*(?:,|$)", value)
        value = zip(map(str.strip, _require(parts and not rest, parts)[::2]), parts[1::2], strict=True)
    return {label: _require(_to_number(w) > 0, float(w)) for label, w in dict(value).items()}


def _to_alpha(value: Any) -> str | float:
    return "cv" if str(value).lower() == "cv" else float(_require(_to_number(value) >= 0, value))


def _to_widths(value: Any) -> list[int]:
    widths = value.split(",") if isinstance(value, str) else _to_list(value)
    return [_to_whole(width, 1) for width in widths]


def _to_init(value: Any) -> Any:
    if isinstance(value, str):
        return _require(value.lower() in ("zeros", "random"), value.lower())
    coef, intercept = value
    return coef, intercept


def _to_bytes(value: Any) -> int:
    match = _require(found := re.fullmatch(r"([\d.e+]+) *([kmgt]?)(i?)b?", str(value).strip().lower()), found)
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return int(_require(size >= 1000, size))


def _to_device(value: Any) -> Any:
    """Anything but text is a library's own device."""
    if not isinstance(value, str):
        return value
    return _require(re.fullmatch(r"cpu|auto|cuda(:\d+)?", value.lower()), value.lower())


def number(expected: str, allowed: Callable[[float], bool]) -> Kind:
    return Kind(expected, lambda value: _require(allowed(_to_number(value)), float(value)), "NUMBER")


def whole(least: int) -> Kind:
    expected = f"a whole number, {least} or more"
    return Kind(expected, lambda value: _to_whole(value, least), "N")


def choice(*words: str) -> Kind:
    expected = f"{', '.join(words[:-1])} or {words[-1]}"
    return Kind(
        expected,
        lambda value: _require(str(value).lower() in words, str(value).lower()),
        "|".join(words),
    )


SWITCH = Kind("True or False", lambda value: bool(_require(value in (True, False), value)), "")
TEXT = Kind("text", lambda value: _require(isinstance(value, str), value))
COLUMN = Kind("a column name", lambda v: _require(isinstance(v, str | numbers.Integral), v), "COLUMN")
COLUMNS = Kind("a list of column names", _to_list, "COLUMNS", repeats=True)
# A column name, or the values themselves.
WEIGHTS = Kind(convert=_to_weights, metavar="COLUMN")
VALUES = Kind(metavar="COLUMNS", repeats=True)


def option(group: str, kind: Kind, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"group": group, "kind": kind, "help": help})


@dataclass(frozen=True)
class Options:
    target: str | int | None = option("Columns", COLUMN, "The column to predict.")
    features: list[str | int] | None = option("Columns", COLUMNS, "Use only these columns.")
    drop: list[str | int] | None = option("Columns", COLUMNS, "Use all columns but these.")
    categorical: list[str | int] | None = option("Columns", COLUMNS, "Treat these numbers as categories.")
    reference: str | dict[Any, Any] | None = option(
        "Columns",
        Kind("pairs such as race=3", _to_references, "COLUMN=LEVEL", repeats=True),
        "The baseline level of a category, or softmax's base class.",
    )
    formula: str | None = option("Columns", TEXT, "The model as a formula, such as 'y ~ a*b + log(c)'.")
    weights: Any = option("Columns", WEIGHTS, "How many rows each row stands for.")
    class_weight: str | dict[Any, float] | None = option(
        "Columns",
        Kind("balanced, or positive weights such as yes=5,no=1", _to_class_weight, "WEIGHTS", repeats=True),
        "'balanced', or a weight for each class: yes=5,no=1.",
    )
    offset: Any = option("Columns", VALUES, "A term whose coefficient is 1 (softmax: one for each class).")
    missing: str = option(
        "Columns",
        choice("drop", "fill"),
        "Drop rows with missing values, or fill in the median or commonest level.",
        "drop",
    )

    model: str | None = option("Model", choice(*LOSSES), "By default the model follows the target.")
    positive: Any = option("Model", Kind(metavar="LABEL"), "The class to model, against all others.")
    intercept: bool = option("Model", SWITCH, "Fit an intercept.", True)
    firth: bool = option("Model", SWITCH, "Use Firth's bias-reduced logistic estimate.", False)
    hidden: list[int] | None = option(
        "Model",
        Kind("layer widths of 1 or more, such as 8 or 8,8", _to_widths, "WIDTHS", repeats=True),
        "Fit a small neural network with hidden layers this wide: 8, or 8,8.",
    )
    robust: str | None = option("Model", choice("hc1", "hc3"), "Heteroskedasticity-robust standard errors.")

    alpha: Any = option(
        "Penalty",
        Kind("cv or a number, 0 or more", _to_alpha, "NUMBER|cv"),
        "The strength of the penalty, or cv to choose it by cross-validation.",
        0.0,
    )
    l1_ratio: float = option(
        "Penalty",
        number("a number from 0 to 1", lambda v: 0 <= v <= 1),
        "The share of the penalty that is L1: 0 is ridge, 1 is the lasso.",
        0.0,
    )
    standardize: bool = option("Penalty", SWITCH, "Penalize columns as if scaled to SD 1.", True)

    folds: int | None = option("Penalty", whole(2), "Cross-validate on this many folds; 5 with alpha cv.")

    solver: str = option(
        "Training",
        choice("auto", "gd", "adam"),
        "auto finds the exact answer, unless an option of gradient descent is given.",
        "auto",
    )
    lr: float | None = option(
        "Training",
        number("a step size above 0, such as 0.1", lambda v: v > 0),
        "The step size of descent. By default, a safe one for the data.",
    )
    epochs: int | None = option(
        "Training", whole(0), "Passes over the rows: 1,000, or 100 in batches; a network stops by itself."
    )
    batch_size: int | None = option("Training", whole(1), "Step after this many shuffled rows.")
    momentum: float | None = option(
        "Training",
        number("a number from 0 to below 1, such as 0.9", lambda v: 0 <= v < 1),
        "The share of each step carried into the next: 0 for gd, 0.9 for adam.",
    )
    init: Any = option(
        "Training",
        Kind("zeros, random or a pair (coef, intercept)", _to_init, "zeros|random"),
        "Where descent starts: zeros, random or, in Python, (coef, intercept).",
    )
    log_every: int | None = option("Training", whole(1), "Log the cost every so many epochs.")
    callback: Any = option(
        "Training",
        Kind("a function of one argument", lambda value: _require(callable(value), value), None),
        "Called with each epoch of descent (or every log_every); return True to stop.",
    )
    seed: int = option("Training", whole(0), "Seeds everything that is random.", 0)
    test_size: float | None = option(
        "Training",
        number("a share between 0 and 1, such as 0.2", lambda v: 0 < v < 1),
        "Hold out this share of the rows and score the model on them.",
    )

    na: list[str] | None = option(
        "Files",
        Kind(
            "a list of words",
            lambda v: v.split(",") if isinstance(v, str) else [*map(str, _to_list(v))],
            repeats=True,
        ),
        "More words that mean a missing value.",
    )
    encoding: str | None = option("Files", TEXT, "The text encoding, such as cp949.")
    separator: str | None = option("Files", TEXT, "The character between fields.")
    decimal: str | None = option("Files", TEXT, "The decimal mark: '.' or ','.")
    dates: str | None = option("Files", choice("dmy", "mdy", "ymd"), "The order in dates such as 01/02/2024.")
    first_year: int | None = option(
        "Files",
        Kind("a year such as 1930", lambda v: _to_whole(v, FIRST_YEARS[0], FIRST_YEARS[-1]), "YEAR"),
        "The earliest year that two digits can mean: with 1930, 55 is 1955 and 24 is 2024.",
    )
    header: bool | None = option("Files", SWITCH, "Whether the first row names the columns.")
    sheet: str | int | None = option("Files", Kind(), "The sheet of an Excel file.")

    threads: int | None = option("Machine", whole(1), "By default, one for each core.")
    memory: int | None = option(
        "Machine",
        Kind("a size such as 500MB or 2GB", _to_bytes, "SIZE"),
        "Larger tables are read in parts. By default, a quarter of the free memory.",
    )
    device: Any = option(
        "Machine", Kind("cpu, cuda or auto", _to_device, "cpu|cuda|auto"), "Where to compute.", "cpu"
    )
    scheduler: str | None = option(
        "Machine", Kind("an address", TEXT.convert, "ADDRESS"), "A Dask scheduler."
    )

    @classmethod
    def checked(cls, given: Mapping[str, Any], allowed: Iterable[str] | None = None) -> Options:
        """Build from what a user typed. None means the default."""
        allowed = list(DECLARED if allowed is None else allowed)
        values = {}
        for name, value in given.items():
            if name not in allowed:
                from difflib import get_close_matches

                near = get_close_matches(name, allowed, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(allowed)}."
                raise InputError(f"There is no option {name} here; {hint}")
            if value is not None:
                kind = DECLARED[name].metadata["kind"]
                try:
                    values[name] = kind.convert(value)
                except (ValueError, TypeError, OverflowError):
                    raise InputError(f"{name} must be {kind.expected}, not {value!r:.60}.") from None
        return cls(**values)

    @property
    def takes_labels(self) -> bool:
        """Whether the target is to be read as labels, whatever it holds."""
        return self.model == "softmax" or self.positive is not None

    @cached_property
    def descends(self) -> bool:
        """Whether the fit is by gradient descent rather than an exact solver."""
        settings = (getattr(self, name) for name in _DESCENT_OPTIONS)
        return self.solver != "auto" or bool(self.hidden) or any(value is not None for value in settings)

    @property
    def descent_solver(self) -> str:
        """What `solver` means for a fit that descends."""
        return self.solver if self.solver != "auto" else "adam" if self.hidden else "gd"

    def reading(self) -> dict[str, Any]:
        """The options that say how to read a file."""
        return {name: value for name in FILE_OPTIONS if (value := getattr(self, name)) is not None}


_DESCENT_OPTIONS = ("lr", "epochs", "batch_size", "momentum", "init", "log_every", "callback")
DECLARED = {declared.name: declared for declared in fields(Options)}
FILE_OPTIONS = [name for name, declared in DECLARED.items() if declared.metadata["group"] == "Files"]
