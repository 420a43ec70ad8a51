"""Tests, p-values and critical values. SciPy is loaded only when one is asked for."""

from __future__ import annotations

import msgspec
import numpy as np

from slopewise.errors import InputError
from slopewise.linalg import Array


class Test(msgspec.Struct, frozen=True):
    """A chi-squared statistic, or an F statistic where there is a `df_residual`."""

    name: str
    statistic: float
    df: float
    df_residual: float | None = None

    @property
    def p(self) -> float:
        from scipy.special import chdtrc, fdtrc

        if self.df_residual is None:
            return float(chdtrc(self.df, self.statistic))
        return float(fdtrc(self.df, self.df_residual, self.statistic))

    def to_dict(self) -> dict[str, object]:
        return {**msgspec.structs.asdict(self), "p": self.p}


def wald_test(coef: Array, root: Array, df_residual: float | None) -> Test | None:
    """That all of `coef` are zero, given their rows of the covariance root."""
    se = np.linalg.norm(root, axis=1)
    if not len(coef) or not se.all():
        return None
    whitened, _, rank, _ = np.linalg.lstsq(root / se[:, None], coef / se, rcond=1e-13)
    if rank < len(coef):
        return None
    statistic = float(whitened @ whitened)
    if df_residual is None:
        return Test("Wald", statistic, len(coef))
    return Test("F", statistic / len(coef), len(coef), df_residual)


def two_sided_p(statistic: Array, df: float | None) -> Array:
    """From Student's t, or the normal distribution where `df` is None."""
    from scipy.special import ndtr, stdtr

    return np.asarray(2 * (ndtr(-np.abs(statistic)) if df is None else stdtr(df, -np.abs(statistic))))


def critical_value(level: float, df: float | None) -> float:
    from scipy.special import ndtri, stdtrit

    if not 0 < level < 1:
        raise InputError(f"The level of an interval must lie between 0 and 1, such as 0.95, not {level}.")
    return float(ndtri((1 + level) / 2) if df is None else stdtrit(df, (1 + level) / 2))
