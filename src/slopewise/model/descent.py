"""What a run of gradient descent leaves in the record."""

from typing import Any

import msgspec
import numpy as np


class Descent(msgspec.Struct, frozen=True, omit_defaults=True):
    solver: str
    # The first step size. A network that stops by itself cuts it on the way.
    lr: float
    # The cost after each epoch, starting with that before the first.
    history: np.ndarray
    # None means all rows.
    batch_size: int | None = None
    momentum: float = 0.0

    def __post_init__(self) -> None:
        if self.history.ndim != 1 or not len(self.history) or not np.isfinite(self.history).all():
            raise ValueError("its history is not a list of costs")

    def to_dict(self) -> dict[str, Any]:
        return {
            "solver": self.solver,
            "lr": self.lr,
            "epochs": len(self.history) - 1,
            "batch_size": self.batch_size,
            "momentum": self.momentum,
            "cost": float(self.history[-1]),
        }
