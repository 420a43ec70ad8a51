"""Coordinate descent on a penalized quadratic whose Hessian is written out."""

from __future__ import annotations

from functools import cache
from typing import Any

from slopewise.linalg import Array

# Steps of the inner loops that Python takes in about the time it needs to import the compiler.
_interpreter_allowance = 1_000_000
# Later sweeps take a random order. In a fixed one, columns that share a common factor make them crawl.
_SWEEPS_IN_TURN, _SWEEPS_JUDGED_TOGETHER = 24, 4


def is_swept(gain: float, last: float, enough: float, more: float) -> bool:
    """Gains that shrink by gain / last a sweep sum to gain * last / (last - gain)."""
    return gain <= 1e-4 * enough or (gain < last and gain <= (enough + more) * (1 - gain / last))


def descend(
    blocks: Array,
    factors: Array,
    signs: Array,
    diagonal: Array,
    l1: Array,
    l2: Array,
    x: Array,
    slope: Array,
    along: Array,
    order: Array,
    enough: float,
    share: float,
    most_sweeps: int,
) -> int:
    """Sweep until the gain still to come is below `enough` or that `share` of the gain so far.

    The Hessian is block_diagonal(blocks) + factors @ diag(signs) @ factors.T, and the gradient is
    slope + factors @ along. `x`, `slope`, `along` and the `order` within a block change in place. Returns
    the sweeps taken, which are `most_sweeps` only if they did not suffice.
    """
    size, rank = blocks.shape[1], len(signs)
    total, gain, last, draw = 0.0, 0.0, 0.0, 1
    for sweep in range(1, most_sweeps):
        for block in range(len(blocks)):
            first = block * size
            own = slope[first : first + size]
            for nth in range(size):
                j = nth
                if sweep > _SWEEPS_IN_TURN:
                    # A Fisher-Yates shuffle, by Park and Miller's generator.
                    draw = draw * 48271 % 2147483647
                    other = nth + (draw * (size - nth) >> 31)
                    j = order[other]
                    order[other], order[nth] = order[nth], j
                i = first + j
                # The factors come in pairs, and two sums run twice as fast as one.
                even, odd = 0.0, 0.0
                for r in range(0, rank, 2):
                    even += factors[i, r] * along[r]
                    odd += factors[i, r + 1] * along[r + 1]
                pull = diagonal[i] * x[i] - own[j] - even - odd
                bend = diagonal[i] + l2[i]
                new = 0.0
                if pull > l1[i]:
                    new = (pull - l1[i]) / bend
                elif pull < -l1[i]:
                    new = (pull + l1[i]) / bend
                step = new - x[i]
                if step != 0.0:
                    x[i] = new
                    gain += 0.5 * bend * step * step
                    rounded = blocks.dtype.type(step)
                    for k in range(size):
                        own[k] += rounded * blocks[block, j, k]
                    for r in range(rank):
                        along[r] += step * factors[i, r] * signs[r]
        # The gains of shuffled sweeps vary too much for one to show how fast they shrink.
        if sweep > _SWEEPS_IN_TURN and (sweep - _SWEEPS_IN_TURN) % _SWEEPS_JUDGED_TOGETHER:
            continue
        total += gain
        if is_swept(gain, last, enough, share * total):
            return sweep
        gain, last = 0.0, gain
    return most_sweeps


def run(blocks: Array, factors: Array, *rest: Any) -> int:
    """`descend`, interpreted until that has cost as much as compiling would. Both give the same bits."""
    global _interpreter_allowance
    work = blocks.size + 2 * factors.size + 10 * len(factors)
    if work * rest[-1] > _interpreter_allowance:
        _interpreter_allowance = 0
        return int(_compiled()(blocks, factors, *rest))
    sweeps = descend(blocks, factors, *rest)
    _interpreter_allowance -= work * sweeps
    return sweeps


@cache
def _compiled() -> Any:
    from slopewise.kernels.compiling import compiled, helper

    helper(is_swept)
    return compiled(descend)
