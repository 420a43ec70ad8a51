"""The model file: versioned JSON that is checked on the way in and never runs code."""

from __future__ import annotations

import os
from typing import Any

import msgspec
import numpy as np

from slopewise.design.expressions import columns_in
from slopewise.errors import InputError
from slopewise.losses import LOSSES
from slopewise.model.record import Record
from slopewise.options import FIRST_YEARS
from slopewise.table.atomic import expanded, replacing
from slopewise.table.base import Label
from slopewise.table.limits import MAX_MODEL_BYTES
from slopewise.table.names import printable

FORMAT = "slopewise-model"
VERSION = 1


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    record: Record


def save_record(record: Record, path: str | os.PathLike[str]) -> None:
    # msgspec writes the shortest digits that read back to the same bits, and NaN as null.
    text = msgspec.json.encode(_File(FORMAT, VERSION, record), enc_hook=np.ndarray.tolist)
    _check_size(len(text), path)
    with replacing(path) as file:
        file.write(text + b"\n")


def load_record(path: str | os.PathLike[str]) -> Record:
    name = printable(os.fspath(path))
    try:
        _check_size(expanded(path).stat().st_size, path)
        text = expanded(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise InputError(f"Cannot read the model file {name}: {(error.strerror or '').lower()}.") from None
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT or header.version < 1:
            raise ValueError("it is in another format")
        if header.version <= VERSION:
            record = msgspec.json.decode(text, type=_File, dec_hook=_to_array).record
            _check_consistent(record)
            return record
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        reason = printable(str(error))[:200]
        raise InputError(f"{name} is damaged or is not a slopewise model file ({reason}).") from None
    raise InputError(
        f"{name} has format version {header.version}, but this slopewise reads up to {VERSION}; "
        "upgrade slopewise to open it."
    )


def _check_size(size: int, path: str | os.PathLike[str]) -> None:
    if size > MAX_MODEL_BYTES:
        raise InputError(
            f"{printable(os.fspath(path))} is past the limit of {MAX_MODEL_BYTES:,} bytes for a model file; "
            "a model with fewer terms or classes would fit."
        )


def _to_array(kind: type, values: Any) -> Any:
    return np.array(values, dtype=np.float64)


def _check_consistent(record: Record) -> None:
    """What the types alone cannot promise, and scoring relies on."""
    recipe, target, inference = record.recipe, record.target, record.inference
    factors = recipe.factors()
    kinds = {source.name: source.type.kind for source in recipe.sources}
    numbers = [*recipe.offsets, *(factor.value for factor in factors if factor.levels is None)]
    width = inputs = 1 + sum(effect.width for effect in recipe.effects)
    for layer in record.layers:
        _expect(layer.ndim == 2 and layer.shape[1] == inputs and np.isfinite(layer).all(), "coefficients")
        inputs = len(layer) + 1
    _expect(record.model in LOSSES, "model and classes")
    n_classes = len(target.classes or [])
    _expect(n_classes == (max(len(record.coef), 2) if record.loss.classifies else 0), "classes")
    _expect(len(record.coef) == record.loss.n_scores and 0 <= target.base < max(n_classes, 1), "classes")
    _expect(_are_distinct(target.classes or []), "classes")
    _expect(record.intercept or not record.coef[:, 0].any(), "coefficients")
    _expect(len(recipe.offsets) in (0, len(record.coef)), "offsets")
    _expect(all(effect.factors for effect in recipe.effects), "terms")
    _expect(all(0 <= place < width for place in record.left_out), "terms")
    for alias in record.aliases:
        _expect(len(alias.places) == len(alias.weights), "terms")
        _expect(all(0 <= place < width for place in alias.places), "terms")
    _expect(not record.layers[0][:, record.left_out].any(), "coefficients")
    _expect(record.term_mean.shape == record.term_spread.shape == (width,), "terms")
    for cells in target.type, *(source.type for source in recipe.sources):
        _expect(cells.first_year is None or cells.first_year in FIRST_YEARS, "columns")
    for expression in numbers:
        names = list(columns_in(expression))
        _expect(names and all(kinds.get(name, "text") != "text" for name in names), "columns")
    for factor in factors:
        if factor.levels is not None:
            places = range(len(factor.levels))
            named = isinstance(factor.value, str) and factor.value in kinds
            _expect(named and factor.commonest in places and (factor.baseline or 0) in places, "levels")
            _expect(_are_distinct(factor.levels), "levels")
    _expect("aic" not in record.figures or {"parameters", "loglik", "bic"} <= set(record.figures), "figures")
    for quality in filter(None, (record.training, record.held_out)):
        _expect(np.shape(quality.confusion or ()) == (n_classes,) * (1 + bool(n_classes)), "quality figures")
    if inference is not None:
        arrays = inference.se, inference.ratio_statistic, inference.profile_low, inference.profile_high
        _expect(all(part is None or part.shape == record.coef.shape for part in arrays), "standard errors")
        root = inference.root
        _expect(root is None or (root.ndim == 2 and len(root) == record.coef.size), "standard errors")
        for test in filter(None, (inference.null_test, *inference.joint_tests.values())):
            has_residual = test.df_residual is None or (test.df_residual > 0 and test.statistic >= 0)
            _expect(0 < test.df <= record.coef.size and has_residual, "tests")


def _are_distinct(labels: list[Label]) -> bool:
    return len(set(map(repr, labels))) == len(labels)


def _expect(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} do not fit the rest")
