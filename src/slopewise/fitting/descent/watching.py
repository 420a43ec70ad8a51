"""What a callback is shown of a run, and the callback that prints it."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import TextIO

import numpy as np

from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.objectives.cost import Cost
from slopewise.options import Options
from slopewise.solvers.descent import Watcher
from slopewise.stats.metrics import measure_quality
from slopewise.table.names import printable

_MOST_LOGGED_WEIGHTS = 6
_CELL = 11


@dataclass(frozen=True)
class Epoch:
    """The model after `epoch` epochs. All but the cost is worked out only if it is asked for."""

    epoch: int
    cost: float
    _problem: Problem = field(repr=False)
    _objective: Cost = field(repr=False)
    _parameters: Array = field(repr=False)

    @cached_property
    def layers(self) -> list[Array]:
        """The weights in the user's units: one row a unit, its bias first."""
        return self._objective.to_user(self._parameters)

    @property
    def coef(self) -> Array:
        """The last layer's weights. Softmax has a row for each class."""
        coef = self.layers[-1][:, 1:]
        return coef if len(coef) > 1 else coef[0]

    @property
    def intercept(self) -> Array | float:
        intercept = self.layers[-1][:, 0]
        return intercept if len(intercept) > 1 else float(intercept[0])

    @cached_property
    def accuracy(self) -> float | None:
        """On the training rows. None for a linear model."""
        problem = self._problem
        if not problem.loss.classifies:
            return None
        return measure_quality(problem.engine, problem.loss, self.layers).figures["accuracy"]

    def few_weights(self) -> dict[str, float]:
        """Each term's weight, if there is one for each and they are few enough for a line."""
        first = int(not self._problem.intercept)
        if (
            len(self.layers) > 1
            or self.layers[0][:, first:].size > _MOST_LOGGED_WEIGHTS
            or self.coef.ndim > 1
        ):
            return {}
        return dict(zip(self._problem.term_names()[first:], self.layers[0][0, first:].tolist(), strict=True))


@dataclass(frozen=True)
class Log:
    stream: TextIO

    def __call__(self, now: Epoch) -> None:
        cells = [
            ("epoch", str(now.epoch)),
            ("cost", f"{now.cost:{'.6f' if 1e-5 <= now.cost < 1e4 else '.4e'}}"),
        ]
        if now.accuracy is not None:
            cells.append(("accuracy", f"{now.accuracy:.2%}"))
        cells += [(printable(name), f"{weight:#.5g}") for name, weight in now.few_weights().items()]
        widths = [max(len(name), _CELL) for name, _ in cells]
        for line in list(zip(*cells, strict=True))[now.epoch > 0 :]:
            print(" ".join(map(str.rjust, line, widths)), file=self.stream, flush=True)


def watcher_for(problem: Problem, cost: Cost, options: Options, epochs: int | None) -> Watcher | None:
    callback, every = options.callback, options.log_every
    if callback is None and every is None:
        return None
    callback = Log(sys.stdout) if callback is None else callback

    def see(epoch: int, value: float, parameters: Array) -> bool:
        answer = callback(Epoch(epoch, value * cost.unit**2, problem, cost, parameters))
        # Not just any true value: a callback that ends in `file.write(...)` returns a count.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def next_after(epoch: int) -> int:
        if every is not None or not isinstance(callback, Log):
            return epoch + (every or 1)
        # About ten lines. When the end is not known, the gaps double.
        return max(2 * epoch, 1) if epochs is None else epoch + max(round(epochs / 10), 1)

    return Watcher(see, next_after)
