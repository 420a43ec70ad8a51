"""All that a fit leaves behind. It holds no training rows."""

from __future__ import annotations

from typing import Literal

import msgspec
import numpy as np

from slopewise.design.recipe import Recipe
from slopewise.design.target import Target
from slopewise.findings import Finding
from slopewise.losses import Loss, loss_for
from slopewise.model.aliases import Alias
from slopewise.model.descent import Descent
from slopewise.model.selection import Selection
from slopewise.stats.metrics import Quality
from slopewise.stats.significance import Test

Method = Literal["mle", "firth", "penalized", "descent"]


class Penalty(msgspec.Struct, frozen=True):
    alpha: float
    l1_ratio: float = 0.0
    standardize: bool = True


class Inference(msgspec.Struct, frozen=True, omit_defaults=True):
    """Arrays have the shape of the coefficients, with NaN where a figure does not exist."""

    se: np.ndarray
    # Student's degrees of freedom. None means the normal distribution.
    df_residual: float | None = None
    robust: str | None = None
    # The covariance of the flattened coefficients is root @ root.T. Very large ones are not kept.
    root: np.ndarray | None = None
    null_test: Test | None = None
    joint_tests: dict[str, Test] = {}
    # Firth's fit only: likelihood-ratio statistics and 95% profile intervals.
    ratio_statistic: np.ndarray | None = None
    profile_low: np.ndarray | None = None
    profile_high: np.ndarray | None = None


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    # The name of its loss.
    model: str
    method: Method
    target: Target
    recipe: Recipe
    intercept: bool
    # One row for each score: the intercept, then the terms (or the last hidden layer's units).
    coef: np.ndarray
    # Hidden layers, first to last, each with one row a unit and its bias first.
    hidden: list[np.ndarray] = []
    # Terms that have no coefficient. They hold 0 in `coef`.
    left_out: list[int] = []
    # How those follow from other terms, where their effect keeps some terms.
    aliases: list[Alias] = []
    penalty: Penalty | None = None
    descent: Descent | None = None
    selection: Selection | None = None
    converged: bool
    steps: int
    n_rows: int
    n_used: int
    # Tells whether two models were fitted on the same rows.
    rows_digest: int
    # The mean and standard deviation of each term on the training rows.
    term_mean: np.ndarray
    term_spread: np.ndarray
    # loglik, deviance, aic and the like.
    figures: dict[str, int | float] = {}
    inference: Inference | None = None
    training: Quality
    held_out: Quality | None = None
    findings: list[Finding] = []
    # How an unusual file was read.
    reading: str | None = None

    @property
    def loss(self) -> Loss:
        return loss_for(self.model, len(self.target.classes or []))

    @property
    def layers(self) -> list[np.ndarray]:
        return [*self.hidden, self.coef]

    @property
    def covariance_root(self) -> np.ndarray | None:
        return None if self.inference is None else self.inference.root

    @property
    def base_class(self) -> str | None:
        """The class that the others are measured against, which only a maximum-likelihood softmax has."""
        has_base = self.model == "softmax" and self.method == "mle"
        return self.target.class_names()[self.target.base] if has_base else None

    def idle(self) -> set[int]:
        """The places of the effects with no coefficient at all, as constant or collinear ones."""
        gone = set(self.left_out)
        return {at for at, (_, places) in enumerate(self.recipe.places()) if gone.issuperset(places)}

    def active_inputs(self) -> list[str]:
        """The input columns, less those that the fit left out."""
        return self.recipe.inputs(but=self.idle())

    def listed_scores(self) -> list[int]:
        """The rows of `coef` that users see: all but the base class."""
        base = None if self.base_class is None else self.target.base
        return [row for row in range(len(self.coef)) if row != base]
