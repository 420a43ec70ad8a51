"""The target, and the model that follows from it."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from slopewise.design.expressions import Expression
from slopewise.design.labels import codes_and_labels, label_text, match_labels, require_label, used_labels
from slopewise.design.tally import Tally
from slopewise.errors import InputError
from slopewise.findings import Finding, listing
from slopewise.linalg import Array
from slopewise.losses import LOSSES
from slopewise.options import Options
from slopewise.table.base import CellType, Column, Label, Table
from slopewise.table.limits import MAX_CLASSES
from slopewise.table.names import listed, quoted

_USUAL_NAMES = ("y", "target", "label", "class")


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    value: Expression
    type: CellType
    # A logistic model gives the probability of the second.
    classes: list[Label] | None = None
    # The place in `classes` of the class that softmax's coefficients are measured against.
    base: int = 0
    # The values are shares of the second class.
    proportions: bool = False
    # The first class stands for every label but the second.
    against_rest: bool = False

    def class_names(self) -> list[str]:
        return [label_text(label) for label in self.classes or []]


def usual_target(table: Table) -> str:
    if not table.named and table.names:
        return table.names[-1]
    found = [name for name in table.names if name.strip().lower() in _USUAL_NAMES]
    if len(found) != 1:
        raise InputError(
            f"Name the column to predict with --target; the columns are {listed(table.names, 30)}."
        )
    return found[0]


def learn_target(
    tally: Tally, value: Expression, options: Options, base: Label | None, *, is_labels: bool, grouped: bool
) -> tuple[str, Target, list[Finding]]:
    """Choose the model from values of which none is missing. `grouped` is what `is_grouped` says of them."""
    column, weights = tally.column, tally.weights
    name, numeric = column.name, column.type.kind != "text"
    plain = Target(name, value, column.type)
    low, high = column.values.min(), column.values.max()
    if low == high:
        only = label_text(codes_and_labels(column)[1][0] if numeric else column.levels[low])
        raise InputError(
            f"The target {quoted(name)} is {quoted(only)} in every row used, so nothing can be learned."
        )
    if options.model is not None and not LOSSES[options.model].classifies:
        subject = f"A {options.model} model"
        if options.positive is not None or base is not None or is_labels:
            raise InputError(f"{subject} takes {quoted(name)} as amounts, so it cannot be given classes.")
        if not numeric:
            raise InputError(f"{subject} needs a numeric target, but {quoted(name)} holds labels.")
        return options.model, plain, []
    asked = options.model is not None or options.positive is not None or options.class_weight is not None
    asked = asked or options.firth or is_labels or base is not None
    whole = numeric and is_whole(column.values[:99])
    # Within so narrow a range, whole numbers are about to be coded anyway.
    whole = whole and is_whole(column.coded[0] if high - low <= 9 else column.values)
    shares = numeric and not whole and low >= 0 and high <= 1
    if shares and (options.model == "logistic" or (grouped and options.model is None)):
        return "logistic", replace(plain, classes=[0, 1], proportions=True), []
    if column.type.kind in ("number", "date") and not asked:
        if column.type.kind == "date" or not whole:
            return "linear", plain, []
        if high - low > 9 and np.any((column.values > low) & (column.values < high)):
            return "linear", plain, []

    codes, labels = codes_and_labels(column)
    classes, totals, findings = used_labels(name, codes, labels, weights)
    if column.type.kind == "number" and not asked and classes not in ([0, 1], [-1, 1]):
        consecutive = low in (0, 1) and high - low + 1 == len(classes)
        if (len(classes) > 2 and not consecutive) or _copies(codes, tally).min() < 2:
            return "linear", plain, []
        message = f"{name} holds only {listing(classes, 10)}, so they are treated as classes; "
        findings.append(Finding("assumed_model", [name], message + "use --model linear if they are amounts."))
    target = _with_classes(plain, classes, tally.n_rows, options)
    model = options.model or ("logistic" if len(target.classes or []) == 2 else "softmax")
    if base is not None:
        target = _with_base(target, model, base, options)
    lonely = [label_text(label) for label, total in zip(classes, totals, strict=True) if total == 1]
    if lonely and not target.against_rest and tally.n_rows >= 10:
        message = f"Only one row has {name} = {listing(lonely)}, too few to learn from; "
        findings.append(
            Finding("rare_class", lonely, message + "check for a typing slip, or merge the class.")
        )
    return model, target, findings


def is_whole(values: Array) -> bool:
    return np.array_equal(values, np.rint(values))


def _copies(codes: Array, tally: Tally) -> Array:
    repeats = 1 if tally.repeats is None else tally.repeats
    return np.bincount(codes, None if tally.weights is None else np.maximum(tally.weights, repeats))


def _with_classes(plain: Target, classes: Sequence[Label], n_rows: int, options: Options) -> Target:
    name = quoted(plain.name)
    if len(classes) == 1:
        raise InputError(
            f"The target {name} is {quoted(str(classes[0]))} in every row, case and spaces aside."
        )
    if options.positive is not None:
        if options.model == "softmax":
            raise InputError(
                "--positive is for logistic models; choose softmax's base class with --reference."
            )
        place = require_label(options.positive, classes, name)
        rest = classes[1 - place] if len(classes) == 2 else f"not {label_text(classes[place])}"
        return replace(plain, classes=[rest, classes[place]], against_rest=len(classes) > 2)
    if options.model == "logistic" and len(classes) > 2:
        raise InputError(
            f"A logistic model needs two classes but {name} has {len(classes):,}; use --model softmax, "
            "or --positive to set one class against the rest."
        )
    if len(classes) > MAX_CLASSES or len(classes) > max(n_rows / 2, 20):
        raise InputError(
            f"The target {name} has {len(classes):,} different values in {n_rows:,} rows, too many to be "
            f"classes (the limit is half the rows, and {MAX_CLASSES:,}); check that it is the right column."
        )
    return replace(plain, classes=list(classes))


def _with_base(target: Target, model: str, base: Label, options: Options) -> Target:
    classes = target.classes or []
    place = require_label(base, classes, target.name)
    if model == "softmax":
        return replace(target, base=place)
    if place == 1 and options.positive is not None:
        raise InputError(f"{label_text(base)} cannot be both the positive class and the reference.")
    return replace(target, classes=classes[::-1]) if place == 1 else target


def is_grouped(shares: Array, weights: Array | None) -> bool:
    """Whether each share is a whole number of successes out of its weight, to the digits people keep."""
    # The first rows of most targets show that they are not shares.
    if weights is None or np.any((shares[:99] < 0) | (shares[:99] > 1)) or not is_whole(weights):
        return False
    successes = shares * weights
    close = np.abs(successes - np.rint(successes)) <= np.minimum(5e-3 * weights, 0.1) + 1e-7 * weights
    return bool(np.all(close))


def encode_target(target: Target, model: str, column: Column) -> Array:
    """The values that the loss takes, from a column that has no missing values."""
    name = quoted(target.name)
    if target.classes is None or target.proportions:
        if target.proportions and (column.values.min() < 0 or column.values.max() > 1):
            raise InputError(f"The target {name} must hold proportions between 0 and 1.")
        if np.isfinite(lowest := LOSSES[model].lowest) and column.values.min() < lowest:
            raise InputError(f"A {model} model's target cannot be below {lowest:g}, as {name} is.")
        return np.ascontiguousarray(column.values, dtype=np.float64)
    codes, labels = codes_and_labels(column)
    # The rest are not listed, so 2 may be one of them where the text 02 is the positive class.
    by_value = not (target.against_rest and isinstance(target.classes[1], str))
    places = match_labels(labels, target.classes, by_value)
    if target.against_rest:
        places = (places == 1).astype(np.intp)
    dtype = np.intp if model == "softmax" else np.float64
    is_in_order = places.tolist() == list(range(len(places)))
    if is_in_order and labels == [0, 1] and column.values.dtype == dtype:
        return np.ascontiguousarray(column.values)
    encoded = codes.astype(dtype, copy=False) if is_in_order else places.astype(dtype).take(codes)
    if places.min() < 0 and encoded.min() < 0:
        unknown = quoted(label_text(labels[codes[encoded.argmin()]]))
        raise InputError(
            f"{name} holds {unknown}, but the model's classes are {listed(target.class_names())}."
        )
    return encoded
