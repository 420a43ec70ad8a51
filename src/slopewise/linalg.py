"""Small dense algebra on NumPy alone: importing scipy.linalg would cost more than most fits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def invert_upper(upper: Array) -> Array:
    """Invert an upper triangular matrix by halves, which leaves the work to matrix products."""
    size = len(upper)
    if size <= 64:
        return np.linalg.inv(upper)
    half = size // 2
    inverse = np.zeros_like(upper)
    first = inverse[:half, :half] = invert_upper(upper[:half, :half])
    second = inverse[half:, half:] = invert_upper(upper[half:, half:])
    inverse[:half, half:] = -(first @ upper[:half, half:]) @ second
    return inverse


def inverse_root(matrix: Array) -> Array | None:
    """Return F with F F' the inverse of a symmetric matrix, or None if it is not positive definite."""
    try:
        return invert_upper(np.linalg.cholesky(matrix).T)
    except np.linalg.LinAlgError:
        return None


def damped_inverse_root(matrix: Array) -> tuple[Array, bool]:
    """Like `inverse_root`, adding to the diagonal what it takes. The flag says whether it took any."""
    root = inverse_root(matrix)
    damped = root is None
    damping = 100 * float(np.finfo(matrix.dtype).eps)
    while root is None:
        root = inverse_root(matrix + np.diag(damping * (np.abs(matrix.diagonal()) + 1e-3)))
        damping *= 10
    return root, damped


def cholesky_solver(matrix: Array) -> Callable[[Array], Array]:
    """Solves a positive definite matrix's equations. Only its factor's diagonal blocks are inverted."""
    lower = np.linalg.cholesky(matrix)
    parts = [slice(start, start + 64) for start in range(0, len(lower), 64)]
    inverses = [invert_upper(lower[part, part].T) for part in parts]

    def solve(vector: Array) -> Array:
        x = vector.copy()
        for part, inverse in zip(parts, inverses, strict=True):
            x[part] = (x[part] - lower[part, : part.start] @ x[: part.start]) @ inverse
        for part, inverse in zip(parts[::-1], inverses[::-1], strict=True):
            x[part] = inverse @ x[part]
            x[: part.start] -= x[part] @ lower[part, : part.start]
        return x

    return solve


def quadratic_rows(rows: Array, root: Array) -> Array:
    """x' F F' x for each row x."""
    projected = rows @ root
    return np.asarray(np.einsum("ij,ij->i", projected, projected))
