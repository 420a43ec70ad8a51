"""Conjugate gradients for many ridges at once. They share one sequence of products, that of the weakest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from slopewise.linalg import Array


def shifted_minima(
    times: Callable[[Array], Array],
    value: float,
    gradient: Array,
    alphas: Sequence[float],
    tolerance: float,
    most_products: float,
) -> Iterator[Array]:
    """For falling alphas, the minimum of value + gradient @ x + x @ (times(x) + alpha * x) / 2.

    Each is within `tolerance` of its least value, relatively. They end early if the products run out.
    """
    weakest, shifts = alphas[-1], np.array(alphas)
    residual = direction = -gradient
    # A row for each alpha that is still open. Its residual is the weakest's times its `shares`.
    xs, directions = np.zeros((len(shifts), len(gradient))), np.tile(direction, (len(shifts), 1))
    values, shares, ratios = np.full(len(shifts), value), np.ones(len(shifts)), np.ones(len(shifts))
    size, growth, last_length = float(residual @ residual), 0.0, 1.0
    while True:
        # No direction curves less than the ridge alone does.
        while shares[0] ** 2 * size / shifts[0] / 2 <= tolerance * max(values[0], 1e-12 * value):
            yield xs[0]
            shifts, xs, directions, values, shares, ratios = (
                part[1:] for part in (shifts, xs, directions, values, shares, ratios)
            )
            if not len(shifts):
                return
        if (most_products := most_products - 1) < 0:
            return
        product = times(direction) + weakest * direction
        length = size / float(direction @ product)
        ratios = 1 / (1 + (shifts - weakest) * length + length * growth / last_length * (1 - ratios))
        xs += (length * ratios)[:, None] * directions
        values -= length * ratios * shares**2 * size / 2
        residual, shares, last_length = residual - length * product, shares * ratios, length
        growth = float(residual @ residual) / size
        size, direction = size * growth, residual + growth * direction
        directions *= (growth * ratios**2)[:, None]
        directions += shares[:, None] * residual
