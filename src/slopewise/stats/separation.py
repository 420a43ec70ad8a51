"""Whether some direction splits the classes, so that the likelihood has no maximum."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from slopewise import progress
from slopewise.design.basis import Basis, Scaling, pull_gram
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.views import View
from slopewise.linalg import Array
from slopewise.losses import Logistic
from slopewise.objectives.likelihood import MOST_MATRIX_TERMS, Likelihood
from slopewise.solvers.newton import Plan, minimize

# A margin this far below zero, in scaled units, is an overlap. It is ten times the least that HiGHS takes.
_OVERLAP = 1e-9
_MOST_PARAMETERS = 1000
# Up to this many, the program over all of softmax's classes is quick, and finds the fewest terms.
_FEW_PARAMETERS = 100
# Multiply-adds in a Hessian, past which more steps would cost more than the program.
_MOST_HESSIAN_WORK = 1e10
# A row stands still in a step that moves it less than this share of the furthest one's way.
_STILL = 1e-2


@dataclass(frozen=True)
class Category:
    """The columns of a category's levels, and the name of the baseline level, which has none."""

    columns: Array
    baseline: str | None


@dataclass(frozen=True)
class Separation:
    terms: list[str]
    # Input columns that predict every row alone.
    leaks: list[str] = field(default_factory=list)
    # Whether the terms separate only in combination.
    jointly: bool = False


def find_separation(
    objective: Likelihood, parameters: Array, names: Sequence[str], categories: Mapping[str, Category]
) -> Separation | None:
    """Try each column alone, then the fit itself, then a linear program, then the way the fit is going."""
    progress.report("checking whether the classes are separated")
    if (alone := separation_by_one_column(objective, names, categories)) is not None:
        return alone
    basis = objective.basis
    coef = basis.to_user(parameters)
    least, violators = objective.engine.sum(partial(_violators, coef, np.inf, 20), _merge_violators)
    # The fit proves a complete separation, but only the program finds the few terms that cause it.
    if least <= 0 or parameters.size <= _FEW_PARAMETERS:
        direction, has_settled = None, False
        if len(parameters) > 1 and parameters.size > _FEW_PARAMETERS:
            direction = _apart_from_the_rest(objective, parameters)
            has_settled = direction is None and _settles(objective, parameters)
        if direction is None and not has_settled:
            direction = _separating_direction(objective, _drifting(objective, parameters), coef, violators)
        if direction is None and least <= 0 and (direction := _along_the_step(objective, parameters)) is None:
            return None
        coef = coef if direction is None else direction
    scaling = basis.scaling
    strength = np.abs(coef - np.median(coef, axis=0) * (len(coef) > 2)).max(axis=0)[scaling.kept]
    strength *= scaling.scale * (scaling.kept > 0)
    order = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > 1e-7 * strength.max())]
    return Separation([names[index] for index in scaling.kept[order]], jointly=True)


def separation_by_one_column(
    objective: Likelihood, names: Sequence[str], categories: Mapping[str, Category]
) -> Separation | None:
    """Columns with a threshold that no class straddles, and levels in which a class never occurs."""
    scaling, n_classes = objective.basis.scaling, max(objective.loss.n_scores, 2)
    low, high, counts = objective.engine.sum(partial(_class_ranges, n_classes), _merge_ranges)
    order = np.argsort(low + high, axis=0)
    low, high = np.take_along_axis(low, order, 0), np.take_along_axis(high, order, 0)
    below, above = np.maximum.accumulate(high)[:-1], np.minimum.accumulate(low[::-1])[::-1][1:]
    splits = (below <= above) if scaling.has_intercept else (below <= 0) & (above >= 0)
    usable = np.zeros(len(names), dtype=bool)
    usable[scaling.kept[scaling.kept > 0]] = True
    terms = [names[index] for index in np.flatnonzero(splits.any(axis=0) & usable).tolist()]
    perfect = (splits & (below < above)).all(axis=0) & usable
    leaks = []
    for name, category in categories.items():
        levels = counts[:, category.columns]
        if category.baseline is not None:
            levels = np.column_stack([levels, counts[:, 0] - levels.sum(axis=1)])
            if scaling.has_intercept and not levels[:, -1].all() and len(category.columns):
                terms.append(category.baseline)
        perfect[category.columns] = False
        if len(category.columns) and np.all(np.count_nonzero(levels, axis=0) == 1):
            leaks.append(name)
    leaks += [names[index] for index in np.flatnonzero(perfect).tolist()]
    return Separation(terms, leaks) if terms else None


def lowest_as_a_class(objective: Likelihood) -> Likelihood:
    """A logistic model that is separated just where this model of amounts has no maximum.

    A row at the least amount gains for ever as its score falls. Any other holds its score in place, as a row
    of both classes does.
    """
    engine, lowest = objective.engine, objective.loss.lowest
    rows = View(engine, partial(_both_classes_above, lowest), engine.n_rows, engine.width)
    return replace(objective, engine=rows, loss=Logistic(), sample=None)


def _both_classes_above(lowest: float, block: Block) -> Block:
    return replace(block, y=0.5 * (block.y > lowest))


def _apart_from_the_rest(objective: Likelihood, parameters: Array) -> Array | None:
    """A direction that splits one of softmax's classes from all others, which is a far smaller program."""
    engine, scaling = objective.engine, objective.basis.scaling
    if scaling.size > _MOST_PARAMETERS // 4:
        return None
    parameters = parameters - np.median(parameters, axis=0)
    # The classes that have drifted furthest are the likely ones.
    for k in np.argsort(-np.linalg.norm(parameters, axis=1))[:10]:
        rows = View(engine, partial(_one_against_the_rest, k), engine.n_rows, engine.width)
        coef = objective.basis.to_user(parameters[k : k + 1])
        violators = rows.sum(partial(_violators, coef, np.inf, 20), _merge_violators)[1]
        alone = replace(objective, engine=rows, loss=Logistic())
        if (direction := _separating_direction(alone, scaling, coef, violators)) is not None:
            return direction
    return None


def _settles(objective: Likelihood, parameters: Array) -> bool:
    """Whether a few more of Newton's steps reach a maximum, which shows far sooner that there is one."""
    size = parameters.size
    if size > _MOST_PARAMETERS or objective.engine.n_rows * size**2 > _MOST_HESSIAN_WORK:
        return False
    # Along a separating direction the steps end only once rounding has swallowed all curvature.
    return not minimize(objective, parameters, Plan(most_steps=20)).is_blurred(most_variance=1e12)


def _along_the_step(objective: Likelihood, parameters: Array) -> Array | None:
    """A separating direction that moves only the rows which Newton's next step does.

    The program weighs a direction by the sum of all margins, in which rounding hides a few rows among many.
    """
    engine, basis = objective.engine, objective.basis
    if parameters.size > _MOST_PARAMETERS:
        return None
    point = objective.evaluate(parameters, "exact")
    assert point.curvature is not None
    # Once rows are deep in the loss's tail the step's sign is noise, but the fit itself then points the way.
    ways = np.array([-point.curvature.solve(point.gradient), parameters])
    ways -= ways[:, :1] * (len(parameters) > 1)
    step = basis.expand(ways[0])
    still = partial(_still_rows, basis, step, _STILL * engine.sum(partial(_furthest, basis, step), max))
    gram = pull_gram(basis, engine.sum(partial(_still_gram, still)))
    gram[np.diag_indices_from(gram)] += 1e-10 * engine.n_rows
    for way in ways:
        # Each round takes out what still moves the other rows, as worked out row by row.
        for _ in range(3):
            pull = basis.pull(engine.sum(partial(_still_pull, still, basis.expand(way))))
            way -= np.linalg.solve(gram, pull.T).T
        if _separates(objective, way):
            return basis.to_user(way)
    return None


def _separates(objective: Likelihood, direction: Array) -> bool:
    """Whether it moves some row by far more than rounding does, and none the wrong way."""
    engine, basis, scaling = objective.engine, objective.basis, objective.basis.scaling
    coef = basis.to_user(direction)
    least = engine.sum(partial(_violators, coef, -np.inf, 0), _merge_violators)[0]
    furthest = engine.sum(partial(_furthest, basis, basis.expand(direction)), max)
    rounding = 1e-14 * (np.abs(coef[:, scaling.kept]) @ scaling.sizes).max()
    overlap = rounding + _OVERLAP * furthest / np.sqrt(engine.n_rows)
    return bool(least >= -overlap and furthest > 1000 * rounding)


def _furthest(basis: Basis, coef: Array, block: Block) -> float:
    return float(np.abs(basis.prepare(block).x.times(coef)).max(initial=0.0))


def _still_rows(basis: Basis, coef: Array, most: float, block: Block) -> tuple[Matrix, Array]:
    """All rows, and a weight of 1 for those whose scores are within `most`."""
    x = basis.prepare(block).x
    return x, (np.abs(x.times(coef)).max(axis=0) <= most).astype(np.float64)


def _still_gram(still: Callable[[Block], tuple[Matrix, Array]], block: Block) -> Array:
    x, weights = still(block)
    return x.gram(weights)


def _still_pull(still: Callable[[Block], tuple[Matrix, Array]], coef: Array, block: Block) -> Array:
    x, weights = still(block)
    return x.transpose_times(x.times(coef) * weights)


def _one_against_the_rest(k: int, block: Block) -> Block:
    return replace(block, y=(block.y == k).astype(np.float64))


def _drifting(objective: Likelihood, parameters: Array) -> Scaling:
    """All columns or, if they are too many for the program, those that the fit is still moving most."""
    basis, scaling = objective.basis, objective.basis.scaling
    if parameters.size <= _MOST_PARAMETERS:
        return scaling
    if parameters.size <= MOST_MATRIX_TERMS:
        point = objective.evaluate(parameters, "exact")
        parameters = parameters if point.curvature is None else point.curvature.solve(point.gradient)
    movement = np.abs(basis.to_user(parameters)[:, scaling.kept]).max(axis=0) * scaling.scale
    movement[scaling.kept == 0] = np.inf
    return scaling.keeping(np.sort(np.argsort(-movement)[: max(_MOST_PARAMETERS // 4 // len(parameters), 3)]))


def _separating_direction(
    objective: Likelihood, scaling: Scaling, coef: Array, rows: list[Block]
) -> Array | None:
    """The sparsest direction, by its 1-norm, that puts no row on the wrong side and some on the right one.

    Only a working set of rows enters the program. It starts with the `rows` that `coef` gets most wrong, and
    each pass adds those of the last answer, so the verdict holds for all rows however many there are.
    """
    engine, n_scores = objective.engine, objective.loss.n_scores
    to_user = scaling.to_user(np.eye(scaling.size))
    total = scaling.pull(engine.sum(partial(_margin_totals, scaling, n_scores))).ravel()
    # With balanced margins the only direction that no row opposes is one that moves no row at all.
    if np.abs(total).max() <= 1e-12 * engine.n_rows:
        return None
    total /= np.abs(total).max()
    cost, margins = np.tile(np.where(scaling.kept > 0, 1.0, 1e-3), n_scores), np.empty((0, len(total)))
    most = max(2 * len(total) * 16_384 // max(engine.n_rows, 16_384), 10)
    # The program is slow to find that there is no direction, so least squares gathers the rows first.
    for solve, rounds in (_nearest, 20), (partial(_sparsest, cost), 100):
        for _ in range(rounds):
            margins = np.vstack([margins, *(_constraints(scaling, coef, block) for block in rows)])
            if (direction := solve(margins, total)) is None:
                return None
            coef = direction.reshape(n_scores, -1) / np.abs(direction).max() @ to_user
            # Scores in the user's units carry the rounding error of their largest part.
            overlap = _OVERLAP + 1e-14 * np.abs(coef[:, 0]).max()
            _, rows = engine.sum(partial(_violators, coef, -overlap, most), _merge_violators)
            if not rows:
                break
    return None if rows else np.asarray(coef)


def _nearest(margins: Array, total: Array) -> Array | None:
    """The direction nearest to `total` that leaves no margin negative. By Farkas's lemma it is a residual."""
    from scipy.optimize import nnls

    try:
        amounts = nnls(margins.T, -total, maxiter=30 * len(total))[0]
    except RuntimeError:  # Rounding has made it cycle, so the program must decide.
        return total
    direction = total + amounts @ margins
    # Large amounts could cancel `total` by their rows' rounding error alone.
    return None if np.abs(direction).max() + 1e-14 * amounts.sum() < _OVERLAP else direction


def _sparsest(cost: Array, margins: Array, total: Array) -> Array | None:
    from scipy import sparse
    from scipy.optimize import linprog

    rows = sparse.csr_array(np.vstack([total, margins]))
    options: Any = {"primal_feasibility_tolerance": _OVERLAP / 10}
    both_signs: Any = sparse.hstack([-rows, rows])
    answer = linprog(np.tile(cost, 2), both_signs, np.append(-1.0, np.zeros(len(margins))), options=options)
    return None if answer.x is None else np.asarray(np.subtract(*np.split(answer.x, 2)))


def _membership(n_classes: int, y: Array) -> Array:
    """Which classes each row holds. A proportion holds both."""
    if y.dtype.kind == "f":
        return np.array([y < 1, y > 0])
    return np.asarray(y == np.arange(n_classes)[:, None])


def _class_ranges(n_classes: int, block: Block) -> tuple[Array, Array, Array]:
    x, members = block.x.shifted(), _membership(n_classes, block.y)
    low, high = np.full((n_classes, x.width), np.inf), np.full((n_classes, x.width), -np.inf)
    for index in np.flatnonzero(members.any(axis=1)):
        low[index], high[index] = x.take(np.flatnonzero(members[index])).ranges()
    return low, high, x.transpose_times(members.astype(np.float64))


def _merge_ranges(first: Any, second: Any) -> tuple[Array, Array, Array]:
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1]), first[2] + second[2]


def _violators(coef: Array, below: float, most: int, block: Block) -> tuple[float, list[Block]]:
    """The least margin of a row's own class over its best rival, and the rows with the least."""
    scores = block.x.shifted().times(coef)
    if len(coef) == 1:
        margins = np.minimum(
            np.where(block.y > 0, scores[0], np.inf), np.where(block.y < 1, -scores[0], np.inf)
        )
    else:
        own = _membership(len(coef), block.y)
        margins = np.where(own, scores, 0).sum(axis=0) - np.where(own, -np.inf, scores).max(axis=0)
    rows = np.flatnonzero(margins < below)
    if len(rows) > most:
        rows = rows[np.argpartition(margins[rows], most)[:most]]
    return float(margins.min()), [block.take(rows)] if len(rows) else []


def _merge_violators(first: Any, second: Any) -> tuple[float, list[Block]]:
    return min(first[0], second[0]), first[1] + second[1]


def _margin_totals(scaling: Scaling, n_scores: int, block: Block) -> Array:
    """The sum of every row's margins, as a linear function of the direction."""
    members = _membership(n_scores, block.y).astype(np.float64)
    signs = members[1:] - members[:1] if n_scores == 1 else n_scores * members - 1
    x: Matrix = scaling.prepare(block).x
    return x.transpose_times(signs)


def _constraints(scaling: Scaling, coef: Array, block: Block) -> Array:
    """One row of the program for each row's class against its strongest rival under `coef`."""
    n_classes, rows = max(len(coef), 2), scaling.rows(block.x)
    own, row = np.nonzero(_membership(n_classes, block.y))
    classes = np.eye(n_classes)
    scores = block.x.shifted().times(coef).T[row]
    rival = np.where(classes[own], -np.inf, scores).argmax(axis=1)
    # The first of two classes has no score of its own.
    signs = (classes[own] - classes[rival])[:, -len(coef) :]
    return np.asarray((signs[:, :, None] * rows[row, None, :]).reshape(len(row), -1))
