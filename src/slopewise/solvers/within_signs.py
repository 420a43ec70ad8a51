"""The minimum of a quadratic among the points that keep their signs and zeros.

Few of those change from one call to the next, so a factor of the Hessian is kept and only extended.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slopewise.linalg import Array, damped_inverse_root, invert_upper

# Where more than this share of a factor's parameters are back at zero, starting afresh costs less.
_MOST_HELD = 1 / 16
_MOST_STEPS = 50
_NONE = np.empty(0)


class KeptRoot:
    """The inverse of block + diag(ridge) + left @ right.T, among the parameters that are free."""

    def __init__(self, block: Array, ridge: Array, left: Array = _NONE, right: Array = _NONE) -> None:
        self.block, self.ridge, self.left, self.right = block, ridge, left, right
        # The inverse among `places` is root @ root.T, which grows into `space`.
        self.places, self.space = np.zeros(0, np.intp), np.zeros(block.shape, block.dtype)
        # Where the Hessian is the identity, holding a parameter at zero only projects out a normal.
        self.root = self.normals = self.space[:0, :0]
        self.moves = np.zeros(0, dtype=bool)

    def free(self, is_free: Array) -> None:
        (held,) = np.nonzero(~is_free[self.places])
        if len(held) > _MOST_HELD * len(self.places):
            self.places, self.root, held = self.places[:0], self.root[:0, :0], held[:0]
        is_new = is_free.copy()
        is_new[self.places] = False
        if is_new.any():
            self._extend(is_new.nonzero()[0])
        self.moves = is_free[self.places]
        self.normals = np.linalg.qr(self.root[held].T)[0].T if len(held) else self.root[:0]

    def head_for_minimum(self, slope: Array, whole: Array, signs: Array) -> bool:
        """Move the parameters in place, and say whether some had to be held at zero."""
        root, moves, n_held = self.root, self.moves, len(self.normals)
        x, signs = whole[self.places], signs[self.places]
        way = self._projected((-slope[self.places] * moves).astype(root.dtype) @ root)
        while len(crossing := (signs * (x + (step := root @ way * moves)) < 0).nonzero()[0]):
            room = -x[crossing] / step[crossing]
            first, length = crossing[room.argmin()], float(room.min())
            x += length * step
            x[first], x[signs * x < 0], moves[first] = 0.0, 0.0, False
            # Twice, since rounding leaves a little of the earlier normals.
            normal = self._projected(self._projected(root[first]))
            normal = normal / np.sqrt(normal @ normal)
            self.normals = np.concatenate([self.normals, normal[None]])
            way = (1 - length) * (way - way @ normal * normal)
        whole[self.places] = x + step
        return len(self.normals) > n_held

    def _projected(self, way: Array) -> Array:
        return way - self.normals @ way @ self.normals if len(self.normals) else way

    def _extend(self, new: Array) -> None:
        start, stop, rows = len(self.places), len(self.places) + len(new), self.block[new]
        if self.left.size:
            rows += self.left[new] @ self.right.T
        own = rows.take(new, axis=1)
        own.flat[:: len(new) + 1] += self.ridge[new]
        if start:
            across = rows.take(self.places, axis=1) @ self.root
            corner = damped_inverse_root(own - across @ across.T)[0]
            self.space[:start, start:stop] = self.root @ (across.T @ -corner)
        else:
            corner = damped_inverse_root(own)[0]
        self.space[start:stop, :start], self.space[start:stop, start:stop] = 0.0, corner
        self.places, self.root = np.append(self.places, new), self.space[:stop, :stop]


class StiffRoot(KeptRoot):
    """The inverse of block + diag(ridge) + rows.T @ rows, where adding the last would round the rest away."""

    def __init__(self, block: Array, ridge: Array, rows: Array, is_free: Array) -> None:
        from scipy.linalg import qr

        super().__init__(block, ridge)
        self.free(is_free)
        stacked = np.vstack([rows[:, self.places], invert_upper(self.root)])
        # With its longest rows and columns first, QR keeps the digits of every row.
        upper, order = qr(stacked[np.argsort(-np.abs(stacked).max(axis=1))], mode="r", pivoting=True)
        self.places, self.root = self.places[order], invert_upper(upper[: len(order)])

    def newton_step(self, slope: Array) -> Array:
        step = np.zeros(len(slope))
        step[self.places] = self.root @ (-slope[self.places] @ self.root)
        return step


def minimum_within_signs(
    times: Callable[[Array], Array],
    roots: Sequence[KeptRoot],
    slope: Array,
    x: Array,
    signs: Array,
    enough: float,
    share: float,
) -> tuple[Array, bool]:
    """Conjugate gradients. Says whether what is left to gain fell below `enough`, or a `share` of it all.

    `times` multiplies by the Hessian, which the `roots` of blocks along its diagonal need only resemble.
    """
    way, last, gain, shape = 0 * x, np.inf, 0.0, (len(roots), -1)
    for _ in range(_MOST_STEPS):
        target = x.copy()
        parts = slope.reshape(shape), target.reshape(shape), signs.reshape(shape)
        is_bent = any([*map(KeptRoot.head_for_minimum, roots, *parts)])
        step = target - x
        if not (size := -float(slope @ step)) > (enough + max(share, 1e-14) * gain if gain else 0.0):
            return target, True
        way = step + size / last * way
        if is_bent or (signs * (x + way) < 0).any():
            way = step
        change, fall = times(way), -float(slope @ way)
        if not (bend := float(way @ change)) > 0:
            break
        length, last = fall / bend, size
        if is_bent and length < 0.6:
            # What was held is not at zero yet, so the next call must free it.
            return x + length * way, False
        if is_bent or (signs * (x + length * way) < 0).any():
            length, last = 1.0, np.inf
        x, slope = x + length * way, slope + length * change
        gain += length * (fall - length * bend / 2)
    return x, False
