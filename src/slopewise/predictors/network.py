"""Scores from layers of weights, and their gradient. A linear model is the case of one layer.

Each layer has one row a unit, its bias first. SiLU, z * sigmoid(z), joins the layers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.design.matrix import Matrix
from slopewise.linalg import Array
from slopewise.losses import sigmoid_and_normalizer
from slopewise.namespaces import beside, namespace_of

# What a hidden layer leaves for the way back: its output, and SiLU's slope there.
Trace = list[tuple[Matrix, Array]]


def silu(xp: Any, scores: Any) -> tuple[Any, Any]:
    """The output, and the sigmoid from which `silu_slope` follows."""
    gate = sigmoid_and_normalizer(xp, scores)[0]
    return scores * gate, gate


def silu_slope(output: Any, gate: Any) -> Any:
    return gate + output * (1.0 - gate)


def layer_scores(layers: Sequence[Array], x: Matrix, trace: Trace | None = None) -> Array:
    """The last layer's scores. `trace`, if given, is filled for `layer_gradients`."""
    scores = x.times(layers[0])
    for layer in layers[1:]:
        output, gate = silu(namespace_of(scores), scores)
        x = type(x)(output.T)
        if trace is not None:
            trace.append((x, silu_slope(output, gate)))
        scores = x.times(layer)
    return scores


def layer_gradients(layers: Sequence[Array], x: Matrix, trace: Trace, residuals: Array) -> tuple[Array, ...]:
    """Backpropagation: each layer's gradient, from the loss's gradient in the scores."""
    gradients = []
    for layer, (inputs, slope) in zip(layers[:0:-1], reversed(trace), strict=True):
        gradients.append(inputs.transpose_times(residuals))
        back = layer[:, 1:].T
        # With one score, NumPy's `dot` is faster than its `@`.
        residuals = np.dot(back, residuals) if type(x) is Matrix else beside(slope, back) @ residuals
        residuals *= slope
    return x.transpose_times(residuals), *reversed(gradients)
