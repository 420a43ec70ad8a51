"""Descent's cost on a large block, for a model with one score, in one compiled pass."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from slopewise.design.block import Block
from slopewise.linalg import Array
from slopewise.objectives.cost import Cost


class FusedCost(Cost):
    @classmethod
    def of(cls, cost: Cost) -> FusedCost:
        return cls(*(getattr(cost, field.name) for field in fields(cost)))

    def _sums(self, layers: list[Array], with_gradient: bool, block: Block) -> tuple[Any, ...]:
        x = block.x.with_compiled_passes()
        if not x.compiled:
            return super()._sums(layers, with_gradient, block)
        return block.with_x(x).sweep(self.loss, layers[0], "gradient")[:2]
