"""A quadratic model of the loss around one point, and its minimum under an elastic-net penalty."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slopewise.linalg import Array, damped_inverse_root
from slopewise.solvers import coordinate

# The most non-zero parameters for which the equations are ever solved outright.
MOST_SOLVED = 2500


@dataclass(frozen=True)
class ElasticNet:
    """sum(l1 * |x| + l2 * x**2 / 2), over flat parameters."""

    l1: Array
    l2: Array

    def value(self, x: Array) -> float:
        return float(self.l1 @ np.abs(x) + 0.5 * (self.l2 * x) @ x)

    def change(self, old: Array, new: Array) -> float:
        """Taken term by term, so that a tiny change keeps its digits."""
        return float(self.l1 @ (np.abs(new) - np.abs(old)) + 0.5 * (self.l2 * (new + old)) @ (new - old))

    def excess(self, x: Array, gradient: Array) -> Array:
        """How much harder the loss pulls each parameter than the penalty holds it. It is 0 at the minimum."""
        pull = gradient + self.l2 * x
        return np.asarray(np.maximum(np.abs(pull + self.l1 * np.sign(x)) - self.l1 * (x == 0), 0))


class LocalModel:
    """Blocks along the Hessian's diagonal, plus the BFGS corrections learned since they were measured."""

    def __init__(self, blocks: Array) -> None:
        self.reset(blocks)

    def reset(self, blocks: Array) -> None:
        self.blocks = np.ascontiguousarray(blocks)
        diagonals = np.einsum("bjj->bj", self.blocks)
        # Keeps the model invertible where columns repeat or classes move together.
        damping = 1e-12 if blocks.dtype == np.float64 else 1e-5
        diagonals[:] = np.maximum(diagonals, 0) * (1 + damping) + 1e-3 * damping
        self.diagonal = diagonals.astype(np.float64).ravel()
        self.factors, self.signs = np.empty((diagonals.size, 0)), np.empty(0)
        self.crawls, self.is_whole = False, len(blocks) == 1

    def bend(self, step: Array) -> float:
        return float(step @ self.times(step))

    def times(self, step: Array) -> Array:
        return np.asarray(self._blocks_times(step) + self.factors @ (self.signs * (step @ self.factors)))

    def learn(self, step: Array, change: Array) -> None:
        """Make the model agree with the change of gradient seen over a step."""
        expected = self.times(step)
        seen, modelled = float(step @ change), float(step @ expected)
        if seen > 1e-4 * modelled > 0:
            added, removed = change / np.sqrt(seen), expected / np.sqrt(modelled)
            self.factors = np.column_stack([self.factors, added, removed])
            self.signs = np.append(self.signs, [1.0, -1.0])
            self.diagonal = np.maximum(self.diagonal + added**2 - removed**2, 1e-6 * self.diagonal)

    def minimize(
        self, centre: Array, gradient: Array, penalty: ElasticNet, guess: Array, enough: float, share: float
    ) -> Array:
        """The minimum, to within `enough` or that `share` of the gain over `guess`.

        Coordinate descent finds which parameters are zero. Where correlated columns make it crawl, the
        equations of the others are solved outright.
        """
        x = guess.copy()
        if not penalty.l1.any():
            return self._solve_nonzero(x, gradient + self.times(x - centre), penalty)
        solvable = self.blocks.shape[1] > 1
        for _ in range(30):
            most_sweeps = self._sweeps_worth_trying(x) if solvable else 30
            slope = (gradient + self._blocks_times(x - centre)).astype(self.blocks.dtype)
            along = self.signs * ((x - centre) @ self.factors)
            model = self.blocks, self.factors, self.signs, self.diagonal, penalty.l1, penalty.l2
            order = np.arange(self.blocks.shape[1])
            sweeps = coordinate.run(*model, x, slope, along, order, enough, share, most_sweeps)
            if sweeps < most_sweeps or not solvable or np.count_nonzero(x) > MOST_SOLVED:
                break
            # Many parameters that have only just entered would leave again, one at a time.
            if self._sweeps_worth_trying(x) <= 2 * most_sweeps:
                self.crawls = True
                x = self._solve_nonzero(x, slope + self.factors @ along, penalty)
        return x

    def _sweeps_worth_trying(self, x: Array) -> int:
        """About as many as one solve costs. Where that many did not suffice before, they seldom do now."""
        n_nonzero = int(np.count_nonzero(x))
        sweeps = 4 + n_nonzero**3 // (4 * self.blocks.size) + n_nonzero // 4
        return 4 + sweeps // 6 if self.crawls else sweeps

    def _solve_nonzero(self, x: Array, gradient: Array, penalty: ElasticNet) -> Array:
        """A Newton step on the parameters that are not held at zero, none of which may change its sign."""
        free = np.flatnonzero((x != 0) | (penalty.l1 == 0))
        block, place = np.divmod(free, self.blocks.shape[1])
        matrix = (self.factors[free] * self.signs) @ self.factors[free].T
        matrix += self.blocks[block[:, None], place[:, None], place] * (block[:, None] == block)
        matrix.flat[:: len(free) + 1] += penalty.l2[free]
        signed = penalty.l1[free] * np.sign(x[free])
        slope = gradient[free] + signed + penalty.l2[free] * x[free]
        x[free] = minimum_within_signs(matrix, slope, x[free], np.sign(signed))
        return x

    def _blocks_times(self, step: Array) -> Array:
        if not step.any():
            return step
        if self.blocks.shape[1] == 1:
            return np.asarray(self.blocks.ravel() * step)
        columns = step.astype(self.blocks.dtype).reshape(len(self.blocks), -1, 1)
        return np.asarray((self.blocks @ columns).ravel(), dtype=np.float64)


def nearly_repeat(products: Array, *, jointly: bool) -> bool:
    """Whether one other column, or if `jointly` all, nearly determine one, going by their X'WX."""
    inverse = products.diagonal() ** -0.5
    correlations = products * inverse
    correlations *= inverse[:, None]
    if jointly:
        try:
            return bool(np.linalg.cholesky(correlations).diagonal().min(initial=1.0) < 0.1)
        except np.linalg.LinAlgError:
            return True
    np.fill_diagonal(correlations, 0)
    return bool(max(correlations.max(), -correlations.min()) > 0.995)


def minimum_within_signs(matrix: Array, slope: Array, x: Array, signs: Array) -> Array:
    """Head for the quadratic's minimum. A parameter that would change its sign, if it has one, stays at zero.

    Where the Hessian is the identity, holding one at zero only projects what is left of the way.
    """
    root = damped_inverse_root(matrix)[0]
    way, held, moves = -slope @ root, np.empty_like(root), np.ones(len(x), dtype=bool)
    for n_held in range(len(x)):
        step = np.where(moves, root @ way, 0.0)
        (crossing,) = (signs * (x + step) < 0).nonzero()
        if not len(crossing):
            return np.asarray(x + step)
        room = -x[crossing] / step[crossing]
        first, length = crossing[room.argmin()], room.min()
        x, normal = x + length * step, root[first]
        x[first], x[signs * x < 0], moves[first] = 0.0, 0.0, False
        # Twice, since rounding leaves a little of the earlier normals.
        for _ in range(2):
            normal = normal - held[:n_held] @ normal @ held[:n_held]
        held[n_held] = normal = normal / np.linalg.norm(normal)
        way = (1 - length) * (way - way @ normal * normal)
    return x
