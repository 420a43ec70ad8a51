"""Wald tests of several terms at once: a category's, or all slopes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slopewise.design.recipe import Recipe
from slopewise.linalg import Array, Covariance
from slopewise.model.aliases import Alias, among
from slopewise.model.record import Inference
from slopewise.stats.significance import Test, wald_test


@dataclass(frozen=True)
class JointTests:
    recipe: Recipe
    coef: Array
    inference: Inference
    covariance: Covariance
    aliases: Sequence[Alias]

    def of_slopes(self) -> Test | None:
        return self._wald(np.arange(1, self.coef.shape[1]))

    def of_categories(self) -> dict[str, Test]:
        tests = {name: self._beside(own, higher) for name, (own, higher) in self._effects.items()}
        return {name: test for name, test in tests.items() if test}

    def plain_categories(self) -> dict[str, Array]:
        """The terms of those that can be tested by holding their own terms at zero."""
        return {
            name: own
            for name, (own, higher) in self._effects.items()
            if not (higher or among(self.aliases, own).size)
        }

    @cached_property
    def _effects(self) -> dict[str, tuple[Array, list[int]]]:
        """For each effect of a category: its terms, and those of the interactions with all of its factors."""
        effects = [
            (effect.name, {factor.name for factor in effect.factors}, places)
            for effect, places in self.recipe.places()
            if effect.is_categorical and places
        ]
        interactions = [(factors, places) for _, factors, places in effects if len(factors) > 1]
        return {
            name: (np.array(own), [at for more, places in interactions if factors < more for at in places])
            for name, factors, own in effects
        }

    def _wald(self, columns: Array) -> Test | None:
        chosen = np.zeros(self.coef.shape, dtype=bool)
        chosen[:, columns] = True
        chosen &= ~np.isnan(self.inference.se)
        part = self.covariance.mapped(lambda rows: rows[chosen.ravel()])
        excused = np.kron(np.eye(len(chosen)), among(self.aliases, columns))[chosen[:, columns].ravel()]
        return wald_test(self.coef[chosen], part, self.inference.df_residual, excused)

    def _beside(self, columns: Array, higher: list[int]) -> Test | None:
        """As if the `higher` terms were absent. With them, it would test the effect at their baselines."""
        both = self._wald(np.union1d(columns, higher).astype(np.intp))
        if both is None or not higher or (rest := self._wald(np.array(higher))) is None:
            return both
        if (df := both.df - rest.df) <= 0:
            return None
        if both.df_residual is None:
            return Test(both.name, max(both.statistic - rest.statistic, 0.0), df)
        gain = both.statistic * both.df - rest.statistic * rest.df
        return Test(both.name, max(gain, 0.0) / df, df, both.df_residual)
