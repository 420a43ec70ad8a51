"""What cross-validation leaves in the record."""

from typing import Any

import msgspec
import numpy as np


class Curve(msgspec.Struct, frozen=True):
    """The held-out loss (linear: mean squared error) at each alpha, from the largest down."""

    alphas: np.ndarray
    loss: np.ndarray
    se: np.ndarray
    best_alpha: float
    alpha_1se: float
    # The strongest terms (softmax: "class: term") and their coefficients on scaled columns, alphas x terms.
    path_terms: list[str]
    path: np.ndarray


class Selection(msgspec.Struct, frozen=True):
    folds: int
    # Quality on the held-out folds, under the names of `Quality.figures`.
    figures: dict[str, float]
    curve: Curve | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"folds": self.folds, **self.figures}
