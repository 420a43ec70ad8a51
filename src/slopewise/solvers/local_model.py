"""A quadratic model of the loss around one point, and its minimum under an elastic-net penalty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.linalg import Array
from slopewise.solvers import coordinate
from slopewise.solvers.within_signs import KeptRoot, minimum_within_signs

# About what it costs to solve outright for many parameters, once the Hessian is factored.
_SWEEPS_IN_A_SOLVE = 24
# Fewer parameters than this are factored in the time of the calls that would reuse their factor.
_LEAST_KEPT = 100
# A pull this slight gains nothing over any distance that a scaled parameter goes.
_LEAST_PULL = 1e-10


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

    def gap(self, x: Array, gradient: Array) -> float:
        """The duality gap, to first order, which bounds what is left to gain however flat the loss is."""
        excess, total = self.excess(x, gradient), self.l1 @ np.abs(x)
        matters = (excess > _LEAST_PULL) & (self.l1 + self.l2 > 0)
        x, pull, excess, l1, l2 = (
            part[matters] for part in (x, gradient + self.l2 * x, excess, self.l1, self.l2)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            by_ridge = np.sum(excess**2 / l2) / 2
            # The residuals must shrink by this share for no pull to exceed its L1 part.
            shrink = np.max(np.abs(pull) / l1, initial=1.0) - 1
        return float(min(by_ridge, shrink * total + (pull + l1 * np.sign(x)) @ x))


class LocalModel:
    """Blocks along the Hessian's diagonal, plus the BFGS corrections learned since they were measured."""

    roots: Sequence[KeptRoot] = ()
    # Whether the last solve got to its minimum.
    roots_serve = True
    # The share of the usual tolerance to which sweeps go on.
    strictness = 1.0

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
        # The sweeps that factoring would have saved. If it paid for the last Hessian, it will for this one.
        self.crawled = diagonals.size if self.has_crawled else 0
        self.roots, self.is_whole = [], len(blocks) == 1

    @property
    def has_crawled(self) -> bool:
        """Whether sweeps on this Hessian have had to give way to solving outright."""
        return bool(self.roots)

    def bend(self, step: Array) -> float:
        return float(step @ self.times(step))

    def times(self, step: Array) -> Array:
        return np.asarray(self._blocks_times(step) + self.factors @ (self.signs * (step @ self.factors)))

    def learn(self, step: Array, change: Array) -> None:
        """Make the model agree with the change of gradient seen over a step."""
        expected = self.times(step)
        seen, modelled = float(step @ change), float(step @ expected)
        if seen > 1e-4 * modelled > 0:
            # Were rounding to remove more than the model holds, it would have no minimum.
            sizes = np.einsum("bjj->bj", self.blocks).ravel() + np.square(self.factors).sum(axis=1)
            modelled += 1e-15 * float(np.sqrt(sizes) @ np.abs(step)) ** 2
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
            return self._solve_nonzero(x, gradient + self.times(x - centre), penalty, enough, share * 1e-4)
        solvable, is_solved = self.blocks.shape[1] > 1, False
        for _ in range(30):
            most_sweeps = self._sweeps_worth_trying(x) if solvable else 30
            slope = (gradient + self._blocks_times(x - centre)).astype(self.blocks.dtype)
            along = self.signs * ((x - centre) @ self.factors)
            if is_solved and not penalty.excess(x, slope + self.factors @ along)[x == 0].any():
                break
            model = self.blocks, self.factors, self.signs, self.diagonal, penalty.l1, penalty.l2
            order, goal = np.arange(self.blocks.shape[1]), (enough * self.strictness, share * self.strictness)
            sweeps = coordinate.run(*model, x, slope, along, order, *goal, most_sweeps)
            self.crawled += max(sweeps - _SWEEPS_IN_A_SOLVE, 0)
            if sweeps < most_sweeps or not solvable:
                break
            # Many parameters that have only just entered would leave again, one at a time.
            if solves := self._sweeps_worth_trying(x) <= 2 * most_sweeps:
                x = self._solve_nonzero(x, slope + self.factors @ along, penalty, enough, share)
            is_solved = solves and self.roots_serve
        return x

    def _sweeps_worth_trying(self, x: Array) -> int:
        """About as many as one solve costs. Where that many did not suffice before, they seldom do now."""
        n_nonzero = int(np.count_nonzero(x))
        if self.roots:
            n_entered = n_nonzero - sum(int(np.count_nonzero(root.moves)) for root in self.roots)
            return 4 * len(self.blocks) + max(n_entered, 0) // 4
        factoring = n_nonzero**2 // (8 * len(self.blocks) * len(x))
        return 4 + min(n_nonzero // 4, _SWEEPS_IN_A_SOLVE) + max(factoring - self.crawled, 0)

    def _solve_nonzero(
        self, x: Array, gradient: Array, penalty: ElasticNet, enough: float, share: float
    ) -> Array:
        """Toward the minimum in the parameters that are not held at zero."""
        ridges, is_free = penalty.l2.reshape(len(self.blocks), -1), (x != 0) | (penalty.l1 == 0)
        is_near = self.roots and ridges[0, -1] <= self.roots[0].ridge[-1] <= 2 * ridges[0, -1]
        if is_fresh := not (is_near and self.roots_serve and np.count_nonzero(is_free) >= _LEAST_KEPT):
            factors = self.factors.reshape(*ridges.shape, -1)
            self.roots = list(map(KeptRoot, self.blocks, ridges, factors * self.signs, factors))
        for root, its_free in zip(self.roots, is_free.reshape(ridges.shape), strict=True):
            root.free(its_free)
        signed, target, self.roots_serve = penalty.l1 * np.sign(x), x.copy(), True
        slope, signs = gradient + signed + penalty.l2 * x, np.sign(signed)
        if is_fresh and self.is_whole:
            self.roots[0].head_for_minimum(slope, target, signs)
        else:
            target, self.roots_serve = minimum_within_signs(
                lambda way: self.times(way) + penalty.l2 * way, self.roots, slope, x, signs, enough, share
            )
        return target

    def _blocks_times(self, step: Array) -> Array:
        if not step.any():
            return step
        if self.blocks.shape[1] == 1:
            return np.asarray(self.blocks.ravel() * step)
        columns = step.astype(self.blocks.dtype).reshape(len(self.blocks), -1, 1)
        return np.asarray((self.blocks @ columns).ravel(), dtype=np.float64)


def nearly_repeat(products: Array, n_jointly: int) -> bool:
    """Whether one other column nearly determines one, or the first `n_jointly` do, going by their X'WX."""
    inverse = products.diagonal() ** -0.5
    correlations = products * inverse
    correlations *= inverse[:, None]
    try:
        if np.linalg.cholesky(correlations[:n_jointly, :n_jointly]).diagonal().min(initial=1.0) < 0.1:
            return True
    except np.linalg.LinAlgError:
        return True
    np.fill_diagonal(correlations, 0)
    return n_jointly < len(products) and bool(max(correlations.max(), -correlations.min()) > 0.995)
