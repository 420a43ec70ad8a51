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

    def __post_init__(self) -> None:
        alphas, curves = self.alphas, (self.alphas, self.loss, self.se)
        if not (
            alphas.ndim == 1
            and all(part.shape == alphas.shape and np.isfinite(part).all() for part in curves)
            and self.path.shape == (len(alphas), len(self.path_terms))
            and (alphas > 0).all()
            and self.best_alpha in alphas
            and self.alpha_1se in alphas
        ):
            raise ValueError("its cross-validation curve does not fit together")

    def to_dict(self) -> dict[str, Any]:
        curve = {"alpha": self.alphas.tolist(), "loss": self.loss.tolist(), "se": self.se.tolist()}
        return {"best_alpha": self.best_alpha, "alpha_1se": self.alpha_1se, "curve": curve}


class Selection(msgspec.Struct, frozen=True):
    folds: int
    # Quality on the held-out folds, under the names of `Quality.figures`.
    figures: dict[str, float]
    curve: Curve | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"folds": self.folds, **self.figures, **(self.curve.to_dict() if self.curve else {})}
