"""Columns that earlier columns determine.

X'X only clears a design. What it cannot clear is decided by QR, against the inputs' own rounding error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.design.basis import Basis, Scaling, Whitening, pull_gram
from slopewise.design.block import Block
from slopewise.engines.base import Engine
from slopewise.findings import Finding
from slopewise.linalg import Array, invert_upper
from slopewise.objectives.curvature import Full
from slopewise.stats.moments import Moments

# The rounding error of a column, relative to its size. Double precision allows for the fifteen
# digits that spreadsheets and R write.
DOUBLE_ROUNDING = 1e-14
SINGLE_ROUNDING = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Dependence:
    column: int
    # The column equals the design times these coefficients.
    combination: Array


def scaled_gram(engine: Engine, scaling: Scaling, total_weight: float) -> Full:
    gram = pull_gram(scaling, engine.sum_on_device(partial(_gram, scaling))) / total_weight
    return Full(gram, exact=True, threads=engine.threads)


def is_well_conditioned(gram: Full, scaling: Scaling, moments: Moments, rounding: Array) -> bool:
    """Whether X'X can be trusted to eight digits, with no column near another's rounding error."""
    if gram.singular:
        return False
    inflation = np.einsum("ij,ij->i", gram.root, gram.root)
    folding = 1 + np.square(scaling.centre / scaling.scale)
    noise = (rounding * moments.size)[scaling.kept] / scaling.scale
    return bool(inflation @ folding < 1e8 and inflation @ noise**2 < 1e-3)


def independent_basis(
    engine: Engine, scaling: Scaling, moments: Moments, rounding: Array
) -> tuple[Basis, list[Dependence]]:
    """Leave out each column that the columns before it determine, and whiten the rest if they need it."""
    from scipy.linalg import qr_delete, solve_triangular

    triangle = engine.sum(partial(_triangle, scaling), _stack_triangles) / np.sqrt(moments.total_weight)
    triangle = np.pad(triangle, ((0, scaling.size - len(triangle)), (0, 0)))
    noise = (rounding * moments.size)[scaling.kept] / scaling.scale
    places, dependences, at = np.arange(scaling.size), [], 0
    while at < len(places):
        residual = abs(triangle[at, at])
        if residual < 1e-3 or residual < noise[places[at]]:
            weights = solve_triangular(triangle[:at, :at], triangle[:at, at])
            error = noise[places[at]] + np.abs(weights) @ noise[places[:at]]
            if residual <= error:
                dependences.append(_dependence(scaling, moments, places[: at + 1], weights, error))
                triangle = qr_delete(np.eye(len(triangle)), triangle, at, which="col")[1][:-1]
                places = np.delete(places, at)
                continue
        at += 1
    scaling = scaling.keeping(places)
    if is_well_conditioned(
        Full(triangle.T @ triangle, exact=True), scaling, moments, np.zeros_like(rounding)
    ):
        return scaling, dependences
    return Whitening(scaling, invert_upper(triangle * np.sign(triangle.diagonal())[:, None])), dependences


def _dependence(
    scaling: Scaling, moments: Moments, places: Array, weights: Array, error: float
) -> Dependence:
    # A weight within the rounding error is noise, not part of the explanation.
    weights = np.where(np.abs(weights) > max(10 * error, 1e-9), weights, 0.0)
    column = int(scaling.kept[places[-1]])
    combination = scaling.keeping(places).to_user(np.append(weights, -1.0)[None, :])[0]
    combination /= -combination[column]
    combination[column] = 0.0
    if abs(combination[0]) < max(10 * error, 1e-9) * (np.abs(combination) @ moments.size):
        combination[0] = 0.0
    return Dependence(column, combination)


def explain(dependence: Dependence, names: Sequence[str]) -> Finding:
    name, used = names[dependence.column], np.flatnonzero(dependence.combination)
    used = np.roll(used, -1) if len(used) and used[0] == 0 else used
    formula = ""
    for index in used[:8]:
        weight = dependence.combination[index]
        amount = f"{abs(weight):.5g}"
        part = amount if index == 0 else names[index] if amount == "1" else f"{amount} * {names[index]}"
        formula += f" {'-' if weight < 0 else '+'} {part}"
    formula = (formula.removeprefix(" +") or " a constant") + (" + ..." if len(used) > 8 else "")
    return Finding(
        "collinear",
        [name],
        f"{name} ={formula}, so {name} is left out; to keep it, drop another of these columns instead.",
    )


def _gram(scaling: Scaling, block: Block) -> Array:
    return scaling.prepare(block).x.gram(block.weights)


def _triangle(scaling: Scaling, block: Block) -> Array:
    triangle = np.empty((0, scaling.size))
    for piece in block.split(max(4 * scaling.size, 2048)):
        rows = scaling.rows(piece.x)
        if piece.weights is not None:
            rows *= np.sqrt(piece.weights)[:, None]
        triangle = _stack_triangles(triangle, rows)
    return triangle


def _stack_triangles(first: Array, second: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack([first, second]), mode="r"))
