"""Small dense algebra on NumPy alone: importing scipy.linalg would cost more than most fits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mapper = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]

_BAND = 128
_MOST_BORDERED = 48


@dataclass(frozen=True)
class Covariance:
    """shared @ shared.T, with the squares of `own` added to its diagonal."""

    shared: Array
    # Zero but for absorbed levels.
    own: Array
    # Beside those, a sandwich has no slim root. It has the symmetric part of shared @ partner.T instead.
    partner: Array | None = None

    @classmethod
    def of_root(cls, root: Array) -> "Covariance":
        return cls(root, np.zeros(len(root)))

    def mapped(self, function: Callable[[Array], Array]) -> "Covariance":
        """After a linear function of the rows, which mixes no row that has its `own` into another."""
        partner = None if self.partner is None else function(self.partner)
        return Covariance(function(self.shared), function(self.own[:, None])[:, 0], partner)

    def scaled(self, factor: float) -> "Covariance":
        """That of the coefficients times `factor`."""
        return self.mapped(lambda rows: factor * rows)

    def times(self, rows: Array) -> Array:
        """Each row times the matrix, which must have no `partner`."""
        return np.asarray(rows @ self.shared @ self.shared.T + rows * self.own**2)

    def variances(self) -> Array:
        partner = self.shared if self.partner is None else self.partner
        return np.asarray(np.maximum(np.einsum("ij,ij->i", self.shared, partner) + self.own**2, 0))

    def root(self) -> Array:
        if self.partner is not None:
            half = self.shared @ self.partner.T / 2
            return root_of(half + half.T + np.diag(self.own**2))
        return np.hstack([self.shared, np.diag(self.own)[:, self.own > 0]]) if self.own.any() else self.shared


def root_of(matrix: Array) -> Array:
    """F with F F' a symmetric matrix that may be singular."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0.0)))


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


@lru_cache(8)
def lower_pairs(size: int, diagonal: int = 0) -> tuple[Array, Array]:
    """`np.tril_indices`, which a small softmax would feel at every step."""
    return np.tril_indices(size, diagonal)


def factor_of(columns: Array) -> Array:
    """The R of their QR."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def inverse_root(matrix: Array, each: Mapper = map) -> Array | None:
    """Return F with F F' the inverse of a symmetric matrix, or None if it is not positive definite.

    `each` is a `map`, which may share the work among threads.
    """
    try:
        return _root_at_once(matrix) if len(matrix) <= 4 * _BAND else _root_by_bands(matrix, each)
    except np.linalg.LinAlgError:
        return None


def _root_at_once(matrix: Array) -> Array:
    size = len(matrix)
    if size > _MOST_BORDERED or matrix.dtype != np.float64:
        return invert_upper(np.linalg.cholesky(matrix).T)
    # One call to LAPACK in place of two: the factor of [[A, I], [I, huge]] has F below that of A.
    bordered = _border(size).copy()
    bordered[:size, :size] = matrix
    return np.linalg.cholesky(bordered)[size:, :size].copy()


def _root_by_bands(matrix: Array, each: Mapper) -> Array:
    """F grows above the diagonal and the Cholesky factor below it, one band of columns at a time."""
    both = np.zeros(matrix.shape, matrix.dtype)
    bands = [slice(start, start + _BAND) for start in range(0, len(matrix), _BAND)]

    def fill(own: slice, rows: slice) -> None:
        is_above = rows.start < own.start
        earlier = slice(rows.start * is_above, own.start)
        known = both[rows, earlier] @ both[own, earlier].T
        both[rows, own] = (-known if is_above else matrix[rows, own] - known) @ both[own, own]

    for own in bands:
        factor = both[own, : own.start]
        both[own, own] = _root_at_once(matrix[own, own] - factor @ factor.T)
        list(each(partial(fill, own), [rows for rows in bands[::-1] if rows is not own]))
        factor[:] = 0.0
    return both


@cache
def _border(size: int) -> Array:
    return np.kron([[0.0, 1.0], [1.0, 1e100]], np.eye(size))


def damped_inverse_root(matrix: Array, each: Mapper = map) -> tuple[Array, bool]:
    """Like `inverse_root`, adding to the diagonal what it takes. The flag says whether it took any."""
    if (root := inverse_root(matrix, each)) is not None:
        return root, False
    damping = 100 * float(np.finfo(matrix.dtype).eps)
    while root is None:
        root = inverse_root(matrix + np.diag(damping * (np.abs(matrix.diagonal()) + 1e-3)), each)
        damping *= 10
    return root, True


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
