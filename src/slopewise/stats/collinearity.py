"""Columns that earlier columns determine.

X'X only clears a design, or says which columns are in doubt. The residual of each of those is then worked
out row by row, and judged against the inputs' own rounding error. That is the residual that QR would give,
but QR's own error grows with the rows, and it would write out a sparse matrix.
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
from slopewise.linalg import Array
from slopewise.objectives.curvature import Full
from slopewise.stats.moments import Moments

# The rounding error of a column, relative to its size. Double precision allows for the fifteen
# digits that spreadsheets and R write.
DOUBLE_ROUNDING = 1e-14
SINGLE_ROUNDING = float(np.finfo(np.float32).eps)
# A residual above this is real, however much rounding error the columns that explain it add up to.
_MOST_BORROWED_ERROR = 1e-3
# As shares of the mean squares that a residual is the difference of: the most that rounding in X'X can
# amount to, and the variance above which X'X leaves it twelve digits.
_BLUR, _CLEAR = 1e-11, 1e-4
# Each round takes one pass, and gains five digits or more.
_MOST_ROUNDS = 30
_BAND = 64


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
    noise = _noise(scaling, moments, rounding)
    return bool(inflation @ _folding(scaling) < 1e8 and inflation @ noise**2 < 1e-3)


def independent_basis(
    engine: Engine, scaling: Scaling, gram: Full, moments: Moments, rounding: Array
) -> tuple[Basis, Full | None, list[Dependence]]:
    """Leave out each column that the columns before it determine, and replace those that they nearly do.

    `gram` is that of the scaled columns. What is left of it is returned too, if they still serve.
    """
    if is_well_conditioned(gram, scaling, moments, rounding):
        return scaling, gram, []
    found: list[Dependence] = []
    # The columns at `places` give way to their residuals, which are these `combinations` of the columns.
    places, combinations, products = np.zeros(0, np.intp), np.zeros((0, scaling.size)), gram.matrix
    for _ in range(_MOST_ROUNDS):
        noise = _noise(scaling, moments, rounding)
        doubtful, residuals, better = _in_doubt(products, places, combinations, _folding(scaling), noise)
        if not len(doubtful):
            break
        errors = np.minimum(np.abs(better) @ noise, np.maximum(noise[doubtful], _MOST_BORROWED_ERROR))
        # Verdicts wait for every earlier residual that is unsettled, or leans on a column about to go.
        are_noise = np.logical_and.accumulate(residuals <= errors)
        leans = (combinations[:, doubtful[are_noise]] != 0) & (places[:, None] > doubtful[are_noise])
        are_noise &= doubtful < places[leans.any(axis=1)].min(initial=scaling.size)
        found += map(partial(_dependence, scaling, moments), better[are_noise], errors[are_noise])
        is_settled = ~np.isin(places, doubtful)
        places = np.append(places[is_settled], doubtful[~are_noise])
        combinations = np.vstack([combinations[is_settled], better[~are_noise]])
        if are_noise.any():
            kept = np.delete(np.arange(scaling.size), doubtful[are_noise])
            scaling = scaling.keeping(kept)
            places, combinations = np.searchsorted(kept, places), combinations[:, kept]
            gram = Full(gram.matrix[np.ix_(kept, kept)], exact=True, threads=engine.threads)
            if is_well_conditioned(gram, scaling, moments, rounding):
                break
        products = _with_residuals(engine, scaling, gram.matrix, places, combinations, moments.total_weight)
    if is_well_conditioned(gram, scaling, moments, np.zeros_like(rounding)):
        return scaling, gram, found
    combinations /= np.sqrt(products.diagonal()[places, None])
    return Whitening(scaling.shifting(moments.can_shift), places, combinations), None, found


def _folding(scaling: Scaling) -> Array:
    """Each scaled column's mean square before centring, to which the error of its sums is proportional."""
    return 1 + np.square(scaling.centre / scaling.scale)


def _noise(scaling: Scaling, moments: Moments, rounding: Array) -> Array:
    """Each scaled column's rounding error."""
    return np.asarray((rounding * moments.size)[scaling.kept] / scaling.scale)


def _in_doubt(
    products: Array, places: Array, combinations: Array, folding: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """The columns that are close to those before them, the most that each can be off, and its residual.

    This is Cholesky's elimination, beside an identity matrix that records each column's combination.
    """
    size, squares, errors = len(products), folding.copy(), noise.copy()
    squares[places], errors[places] = products.diagonal()[places], np.abs(combinations) @ noise
    work, doubtful, residuals, weights = np.hstack([products, np.eye(size)]), [], [], []
    for at in range(size):
        start, right = at - at % _BAND, slice(at, size + at)
        if at == start:
            band = slice(at, min(at + _BAND, size))
            work[band, right] -= work[:at, band].T @ work[:at, right]
        work[at, right] -= work[start:at, at] @ work[start:at, right]
        variance, own = max(work[at, at], 0.0), work[at, size:]
        terms = own**2 @ squares
        may_be_noise = variance <= min(np.abs(own) @ errors, max(noise[at], _MOST_BORROWED_ERROR)) ** 2
        if may_be_noise or variance < _CLEAR * terms:
            doubtful.append(at)
            residuals.append(np.sqrt(variance + _BLUR * terms))
            weights.append(own.copy())
        # A residual that is mostly error would spoil those of later columns.
        work[at] *= 0.0 if may_be_noise or variance < 10 * _BLUR * terms else variance**-0.5
    better = np.reshape(weights, (-1, size))
    of_residuals, better[:, places] = better[:, places], 0.0
    return np.array(doubtful, np.intp), np.array(residuals), better + of_residuals @ combinations


def _with_residuals(
    engine: Engine, scaling: Scaling, gram: Array, places: Array, combinations: Array, total_weight: float
) -> Array:
    """The mean of x x' once the columns at `places` are replaced."""
    across, among = engine.sum(partial(_residual_sums, scaling, scaling.expand(combinations)))
    across = scaling.pull(across)
    across[:, places] = among
    products = gram.copy()
    products[places], products[:, places] = across / total_weight, across.T / total_weight
    return products


def _residual_sums(scaling: Scaling, coef: Array, block: Block) -> tuple[Array, Array]:
    across, among = np.zeros(coef.shape), np.zeros((len(coef), len(coef)))
    for piece in block.split(max(1_000_000 // max(len(coef), 1), 1024)):
        x = scaling.prepare(piece).x
        residuals = x.times(coef)
        weighted = piece.weigh(residuals)
        across += x.transpose_times(weighted)
        among += weighted @ residuals.T
    return across, among


def _dependence(scaling: Scaling, moments: Moments, weights: Array, error: float) -> Dependence:
    column = int(scaling.kept[last := np.flatnonzero(weights)[-1]])
    # A weight within the rounding error is noise, not part of the explanation.
    least = max(10 * error, 1e-9)
    is_part = (np.abs(weights) > least) | (np.arange(len(weights)) == last)
    combination = scaling.to_user(np.where(is_part, weights, 0.0)[None, :])[0]
    combination /= -combination[column]
    combination[column] = 0.0
    if abs(combination[0]) < least * (np.abs(combination) @ moments.size):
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
