"""A small lasso by Lawson and Hanson's active sets. It is slow, but never forms X'X."""

from __future__ import annotations

import numpy as np

from slopewise.linalg import Array

# Past this many columns they enter together, since each turn costs a QR.
_FEW = 20


def least_with_l1(
    rows: Array, residuals: Array, start: Array, l1: Array, enough: float
) -> tuple[Array, bool]:
    """Minimize |residuals + rows @ (x - start)|² / 2 + l1 @ |x|, until no column would gain `enough`.

    The rows must have full column rank. The flag says whether the search ended.
    """
    x, signs, is_refused = start.copy(), np.sign(start) * (l1 > 0), np.zeros(len(start), dtype=bool)
    together = len(x) > _FEW
    for _ in range(50 + 10 * len(x)):
        (free,) = np.nonzero((signs != 0) | (l1 == 0))
        orthogonal, upper = np.linalg.qr(rows[:, free])
        way = -(residuals @ orthogonal) - np.linalg.solve(upper.T, (l1 * signs)[free])
        step = np.linalg.solve(upper, way)
        (crossing,) = np.nonzero(signs[free] * (x[free] + step) < 0)
        room = -x[free[crossing]] / step[crossing]
        length = room.min(initial=1.0)
        x[free] += length * step
        residuals = residuals + length * orthogonal @ way
        if together and length == 0:
            signs[free[crossing[room == 0]]] = 0.0
            # But for rounding, one of those that entered would stay.
            together = bool(signs[x == 0].any())
            continue
        if len(crossing):
            first = free[crossing[room.argmin()]]
            # Only rounding sends a column back as soon as it has entered.
            x[first], signs[first], is_refused[first] = 0.0, 0.0, length == 0
            continue
        slope, rest = residuals @ rows, rows - orthogonal @ (orthogonal.T @ rows)
        may_enter = (signs == 0) & (l1 > 0) & ~is_refused
        gains = np.maximum(np.abs(slope) - l1, 0) ** 2 * may_enter / (np.sum(rest**2, axis=0) + 1e-300) / 2
        if gains[best := gains.argmax()] <= enough:
            return x, True
        entering = np.flatnonzero(gains > enough) if together else np.array([best])
        signs[entering] = -np.sign(slope[entering])
    return x, False
