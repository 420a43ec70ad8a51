"""What a run of gradient descent leaves in the record."""

from typing import Any

import msgspec
import numpy as np


class Descent(msgspec.Struct, frozen=True):
    solver: str
    lr: float
    # The cost after each epoch, starting with that before the first.
    history: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        return {"solver": self.solver, "lr": self.lr, "epochs": len(self.history) - 1}
