"""Tests, p-values and critical values.

SciPy takes as long to load as the rest of a small command, so only t and F call on it.
"""

from __future__ import annotations

import math
from contextlib import suppress

import msgspec
import numpy as np

from slopewise.errors import InputError
from slopewise.linalg import Array, Covariance, factor_of, inverse_root

# Up to this total variance inflation, the coefficients' correlations keep ten digits of a Wald test.
_MOST_INFLATION = 1e5


class Test(msgspec.Struct, frozen=True):
    """A chi-squared statistic, or an F statistic where there is a `df_residual`."""

    name: str
    statistic: float
    df: int | float
    df_residual: float | None = None

    @property
    def p(self) -> float:
        if self.df_residual is None:
            return _chi_squared_tail(self.statistic, int(self.df))
        from scipy.special import fdtrc

        return float(fdtrc(self.df, self.df_residual, self.statistic))

    def to_dict(self) -> dict[str, object]:
        return {**msgspec.structs.asdict(self), "p": self.p}


def nested_test(small: float, large: float, df: float, df_residual: float | None) -> Test:
    """From two models' deviances. Only a linear model has a `df_residual`."""
    gain = max(small - large, 0.0)
    if df_residual is None:
        return Test("likelihood ratio", gain, df)
    return Test("F", gain / df / (large / df_residual), df, df_residual)


def wald_test(
    coef: Array, covariance: Covariance, df_residual: float | None, excused: Array | None = None
) -> Test | None:
    """That all of `coef` are zero, given their covariance, or lie along the `excused` columns."""
    vectors = coef[None] if excused is None else np.vstack([coef, excused.T[excused.any(axis=0)]])
    whitened = (
        _whitened_levels(vectors, covariance)
        if covariance.own.any()
        else _whitened(vectors, covariance.root())
    )
    if whitened is None:
        return None
    left, df = whitened[0], len(coef)
    if len(whitened) > 1:
        ways = whitened[1:].T / np.linalg.norm(whitened[1:], axis=1)
        amounts, _, rank, _ = np.linalg.lstsq(ways, left, rcond=1e-6)
        left, df = left - ways @ amounts, df - int(rank)
    if not df:
        return None
    statistic = float(left @ left)
    return Test("Wald", statistic, df) if df_residual is None else Test("F", statistic / df, df, df_residual)


def _whitened_levels(vectors: Array, covariance: Covariance) -> Array | None:
    """Over `own` on both sides, the covariance differs from the identity in only a few directions."""
    # A row with none borrows its standard error, and gives that back in a direction of its own.
    (lacking,) = np.nonzero(covariance.own == 0)
    unit = np.where(covariance.own > 0, covariance.own, np.sqrt(covariance.variances()))[:, None]
    borrowed = np.arange(len(unit))[:, None] == lacking
    sides = [side / unit for side in (covariance.shared, covariance.partner) if side is not None]
    parts, width = np.hstack([*sides, borrowed, vectors.T / unit]), sides[0].shape[1]
    # The triangle holds all the parts on axes that span them.
    both, back, along = np.hsplit(_triangle_of(parts), [len(sides) * width, -len(vectors)])
    half = both[:, :width] @ both[:, both.shape[1] - width :].T / 2
    root = inverse_root(np.eye(len(half)) + half + half.T - back @ back.T)
    return None if root is None or np.vdot(root, root) > 1e12 else along.T @ root


def _triangle_of(columns: Array) -> Array:
    """QR takes several times as long as Cholesky, which loses what a column adds to others much like it."""
    gram = columns.T @ columns
    with suppress(np.linalg.LinAlgError):
        triangle = np.linalg.cholesky(gram).T
        if np.all(_MOST_INFLATION * triangle.diagonal() ** 2 > gram.diagonal()):
            return triangle
    return factor_of(columns)


def _whitened(vectors: Array, root: Array) -> Array | None:
    se = np.linalg.norm(root, axis=1)
    if not len(se) or not se.all():
        return None
    rows = root / se[:, None]
    inverse = inverse_root(rows @ rows.T)
    if inverse is not None and np.vdot(inverse, inverse) < _MOST_INFLATION:
        return np.asarray(vectors / se @ inverse)
    whitened, _, rank, _ = np.linalg.lstsq(rows, (vectors / se).T, rcond=1e-13)
    return whitened.T if rank == len(se) else None


def wald_figures(estimate: Array, se: Array, df: float | None, level: float) -> dict[str, Array]:
    half = critical_value(level, df) * se
    return {"se": se, "p": two_sided_p(estimate / se, df), "low": estimate - half, "high": estimate + half}


def two_sided_p(statistic: Array, df: float | None) -> Array:
    """From Student's t, or the normal distribution where `df` is None."""
    if df is None:
        return np.asarray(np.frompyfunc(math.erfc, 1, 1)(np.abs(statistic) / math.sqrt(2)), dtype=np.float64)
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(df, -np.abs(statistic)))


def critical_value(level: float, df: float | None) -> float:
    if not 0 < level < 1:
        raise InputError(f"The level of an interval must lie between 0 and 1, such as 0.95, not {level}.")
    if df is None:
        from statistics import NormalDist

        return -NormalDist().inv_cdf((1 - level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def _chi_squared_tail(statistic: float, df: int) -> float:
    """On whole degrees of freedom it is a finite sum of Poisson terms."""
    half = statistic / 2
    if not 0 < half < math.inf:
        return math.nan if math.isnan(half) else float(half <= 0)
    powers = (twice / 2 for twice in range(df % 2, df, 2))
    terms = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(terms + df % 2 * math.erfc(math.sqrt(half)), 1.0)
