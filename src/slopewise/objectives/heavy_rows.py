"""A Hessian's diagonal, beside the few rows that it describes worst.

Under a weak ridge most rows are fitted well and lose their curvature. Those that contradict each other
keep it, and fill the diagonal of each of their rare columns, though each row bends only one direction.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.threads import in_order
from slopewise.linalg import Array, cholesky_solver
from slopewise.objectives.curvature import centred
from slopewise.objectives.likelihood import Likelihood

_MOST_ENTRIES = 2e7
# For one score: how heavy each row is, and the rows, which weigh their curvature.
Heaviest = tuple[Array, Block]
# Each row's weight in each score's own X'WX.
Curvatures = Callable[[Block], Array]


class HeavyRows:
    exact = False

    def __init__(
        self, objective: Likelihood, sums: Array, squares: Array, curvatures: Curvatures, multiple: int = 1
    ) -> None:
        """`sums` and `squares` are the `diagonals` of all rows."""
        engine, scaling, ridge = objective.engine, objective.basis.scaling, objective.ridge
        assert ridge is not None
        # A multiple of so many that their equations cost a few passes.
        most = min(multiple**2 * engine.n_stored / 6, _MOST_ENTRIES / len(sums))
        count = max(min(int(math.sqrt(most)), engine.n_rows // 2), 1)
        freedom = np.zeros((1, scaling.width))
        freedom[0, scaling.kept] = (scaling.kept > 0) / np.maximum(ridge * scaling.scale**2, 1e-100)
        found = engine.sum(partial(_of_block, scaling, curvatures, freedom, count), partial(_merged, count))

        def solver(score: int) -> Callable[[Array], Array]:
            rows = found[score][1]
            assert rows.weights is not None
            own_sums, own_squares = rows.x.sums_and_squares(rows.weights[None])
            rest = objective.diagonal(sums[score] - own_sums, squares[score] - own_squares).diagonal[0]
            return _woodbury(scaling, rest, rows.x, np.sqrt(rows.weights / objective.total_weight))

        self.solvers = list(in_order(solver, range(len(sums)), engine.threads))

    def solve(self, gradient: Array) -> Array:
        return centred(np.array([solve(row) for solve, row in zip(self.solvers, gradient, strict=True)]))


def _of_block(
    scaling: Scaling, curvatures: Curvatures, freedom: Array, count: int, block: Block
) -> list[Heaviest]:
    block = scaling.prepare(block)
    lengths = block.x.squared().times(freedom)[0]
    return [_heaviest(count, row * lengths, Block(block.x, block.y, row)) for row in curvatures(block)]


def _merged(count: int, first: list[Heaviest], second: list[Heaviest]) -> list[Heaviest]:
    return [
        _heaviest(count, np.append(one[0], other[0]), Block.stack([one[1], other[1]]))
        for one, other in zip(first, second, strict=True)
    ]


def _heaviest(count: int, heaviness: Array, rows: Block) -> Heaviest:
    places = (
        np.argpartition(-heaviness, count)[:count] if len(heaviness) > count else np.arange(len(heaviness))
    )
    return heaviness[places], rows.take(places)


def _woodbury(scaling: Scaling, diagonal: Array, x: Matrix, roots: Array) -> Callable[[Array], Array]:
    """Solves D + A'A, where A is the scaled rows times their `roots`, by a matrix over those rows."""
    spread, centre = np.zeros((2, scaling.width))
    spread[scaling.kept], centre[scaling.kept] = 1 / diagonal / scaling.scale**2, scaling.centre
    half = x.times((spread * centre)[None])[0] - spread @ centre**2 / 2
    matrix = (x.inner_products(spread) - half - half[:, None]) * roots * roots[:, None]
    # Rows that repeat leave it singular but for the 1, which rounding may have swallowed.
    matrix.flat[:: len(matrix) + 1] += 1 + 1e-9 * matrix.diagonal().max()
    inverse_times = cholesky_solver(matrix)

    def solve(gradient: Array) -> Array:
        step = gradient / diagonal
        amounts = roots * inverse_times(roots * x.times(scaling.expand(step[None]))[0])
        return np.asarray(step - scaling.pull(x.transpose_times(amounts[None]))[0] / diagonal)

    return solve
