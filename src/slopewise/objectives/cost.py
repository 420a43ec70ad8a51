"""The cost that gradient descent lowers: mean squared error or mean cross-entropy, plus any ridge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.block import Block
from slopewise.engines.base import Engine, add
from slopewise.engines.device import BLOCK_VALUES
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.predictors.network import Trace, layer_gradients, layer_scores

# Scores held at one time, so that a wide layer's arrays stay in cache.
_MOST_SCORES = 65_536


@dataclass(frozen=True)
class Cost:
    """Parameters are one flat array: every layer's weights in turn."""

    engine: Engine
    loss: Loss
    total_weight: float
    hidden: tuple[int, ...] = ()
    intercept: bool = True
    # The penalty on the loss is sum(ridge * parameters**2) / 2.
    ridge: Array | None = None
    # A network sees scaled columns, and a target divided by `unit`. Other models see them raw.
    scaling: Scaling | None = None
    unit: float = 1.0
    # Whether a model with one score takes each block in one compiled pass.
    fused: bool = False

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        units = [self.engine.width - 1, *self.hidden, self.loss.n_scores]
        return [(outputs, 1 + inputs) for inputs, outputs in pairwise(units)]

    @cached_property
    def bounds(self) -> list[int]:
        """Where each layer starts among the parameters, and where the last ends."""
        return [0, *np.cumsum([outputs * inputs for outputs, inputs in self.shapes]).tolist()]

    @property
    def size(self) -> int:
        return self.bounds[-1]

    def layers(self, parameters: Array) -> list[Array]:
        """Views of the parameters."""
        spans = zip(pairwise(self.bounds), self.shapes, strict=True)
        return [parameters[start:stop].reshape(shape) for (start, stop), shape in spans]

    def to_user(self, parameters: Array) -> list[Array]:
        layers = self.layers(parameters.copy())
        if self.scaling is not None:
            layers[0] = self.scaling.to_user(layers[0])
        layers[-1] *= self.unit
        return layers

    def value(self, parameters: Array) -> float:
        return self._evaluate(parameters, self.engine.sum_on_device, self.total_weight, False)[0]

    def evaluate(self, parameters: Array, batch: Block | None = None) -> tuple[float, Array]:
        """The value and gradient on all rows, or a batch's unbiased estimate of them."""
        if batch is None:
            return self._evaluate(parameters, self.engine.sum_on_device, self.total_weight, True)
        weight = self.total_weight * batch.x.n_rows / self.engine.n_rows
        return self._evaluate(parameters, lambda function: function(batch), weight, True)

    def in_units(self, block: Block) -> Block:
        if self.unit == 1:
            return block
        offset = None if block.offset is None else block.offset / self.unit
        return replace(block, y=block.y / self.unit, offset=offset)

    def _evaluate(
        self, parameters: Array, total_of: Callable[..., Any], weight: float, with_gradient: bool
    ) -> tuple[float, Any]:
        layers, gradient = self.layers(parameters), None
        if self.scaling is not None:
            layers[0] = self.scaling.expand(layers[0])
        value, *parts = total_of(partial(self._sums, layers, with_gradient))
        value /= weight
        if self.ridge is not None:
            value += 0.5 * float(self.ridge * parameters @ parameters)
        if with_gradient:
            if self.scaling is not None:
                parts[0] = self.scaling.pull(parts[0])
            if not self.intercept:
                parts[-1][:, 0] = 0.0
            gradient = np.concatenate(parts, axis=None)
            gradient *= self.loss.cost_factor / weight
            if self.ridge is not None:
                gradient += self.loss.cost_factor * self.ridge * parameters
        return self.loss.cost_factor * value, gradient

    def _sums(self, layers: list[Array], with_gradient: bool, block: Block) -> tuple[Any, ...]:
        if self.fused and (x := block.x.with_compiled_passes()).compiled:
            return block.with_x(x).sweep(self.loss, layers[0], "gradient")[:2]
        room = _MOST_SCORES if type(block) is Block else BLOCK_VALUES // 4
        if self.hidden and block.x.n_rows > (most := max(room // max(self.hidden), 256)):
            pieces = (self._sums(layers, with_gradient, piece) for piece in block.split(most))
            return reduce(add, pieces)
        block = self.in_units(block)
        x = block.x.shifted(None if self.scaling is None else self.scaling.shift)
        trace: Trace = []
        # A diverging run overflows, and its solver says so.
        with np.errstate(all="ignore"):
            scores = layer_scores(layers, x, trace if with_gradient else None)
            if block.offset is not None:
                scores += block.offset
            values, mean = self.loss.value_and_mean(scores, block.y)
            if not with_gradient:
                return (block.total(values),)
            residuals = block.weigh(mean - self.loss.observed(block.y))
            return block.total(values), *layer_gradients(layers, x, trace, residuals)
