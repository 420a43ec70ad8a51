"""Rows on a device. Coefficients come and sums go as NumPy's arrays; what has a value a row stays there.

Only the methods defined here, and those that call nothing else, work on a device.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix, Rows
from slopewise.linalg import Array
from slopewise.namespaces import beside, namespace_of, to_host


class DeviceMatrix(Matrix):
    """Every column but the ones is in `dense`, as float64."""

    @property
    def n_stored(self) -> int:
        return self.n_rows * (self.width - 1)

    def times(self, coef: Array) -> Any:
        coef = beside(self.dense, coef)
        return coef[:, 1:] @ self.dense.T + coef[:, :1] if self.width > 1 else self._constant(coef)

    def _constant(self, coef: Any) -> Any:
        xp = namespace_of(coef)
        return coef * xp.ones(self.n_rows, dtype=coef.dtype, device=coef.device)

    def transpose_times(self, residuals: Array) -> Array:
        xp = namespace_of(residuals)
        return to_host(xp.concat([xp.sum(residuals, axis=1, keepdims=True), residuals @ self.dense], axis=1))

    def gram(self, weights: Array | None, dtype: type = np.float64) -> Array:
        xp, dense = namespace_of(self.dense), self.dense
        if weights is None:
            weights = xp.ones(self.n_rows, dtype=dense.dtype, device=dense.device)
        scaled = dense * xp.sqrt(weights)[:, None]
        gram = np.empty((self.width, self.width))
        gram[0] = gram[:, 0] = self.transpose_times(weights[None, :])[0]
        gram[1:, 1:] = to_host(scaled.T @ scaled)
        return gram

    def squared(self) -> Matrix:
        return DeviceMatrix(self.dense * self.dense)

    def shifted(self, shift: Array | None = None) -> Matrix:
        return self if shift is None else DeviceMatrix(self.dense - beside(self.dense, shift[1:]))

    def with_columns(self, more: Array) -> Matrix:
        return DeviceMatrix(namespace_of(more).concat([self.dense, more], axis=1))


class DeviceBlock(Block):
    @classmethod
    def of(cls, rows: Block, origin: Any, piece_rows: int, has_codes: bool) -> DeviceBlock:
        """Copy rows to the device that holds `origin`. Categories are written out a piece at a time."""
        xp = namespace_of(origin)
        dense = xp.empty((rows.x.n_rows, rows.x.width - 1), dtype=xp.float64, device=origin.device)
        for start in range(0, rows.x.n_rows if rows.x.width > 1 else 0, piece_rows):
            x = rows.x.take(slice(start, start + piece_rows))
            values = x.shifted().dense if x.sparse is None else x.to_array()[:, 1:]
            dense[start : start + x.n_rows, :] = beside(origin, values)
        weights, offset = (
            None if part is None else beside(origin, part.astype(np.float64, copy=False))
            for part in (rows.weights, rows.offset)
        )
        y = beside(origin, rows.y.astype(np.int64 if has_codes else np.float64, copy=False))
        return cls(DeviceMatrix(dense), y, weights, offset=offset)

    def total(self, values: Array) -> float:
        return float(namespace_of(values).sum(self.weigh(values)))

    def take(self, rows: Rows, first_row: int = 0) -> Block:
        xp = namespace_of(self.y)
        if isinstance(rows, slice):
            # The array API leaves a slice past the end undefined.
            rows = slice(*rows.indices(self.x.n_rows))
            dense = self.x.dense[rows, :]
            parts = [None if part is None else part[..., rows] for part in self._parts()]
        else:
            places = beside(self.y, rows.astype(np.int64, copy=False))
            dense = xp.take(self.x.dense, places, axis=0)
            parts = [None if p is None else xp.take(p, places, axis=p.ndim - 1) for p in self._parts()]
        y, weights, given, offset = parts
        assert y is not None
        return DeviceBlock(DeviceMatrix(dense), y, weights, given, offset, first_row)
