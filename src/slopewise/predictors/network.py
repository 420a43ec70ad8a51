"""Scores from layers of weights. A linear model is the case of one layer."""

from collections.abc import Sequence

from slopewise.design.matrix import Matrix
from slopewise.linalg import Array
from slopewise.losses import Logistic


def layer_scores(layers: Sequence[Array], x: Matrix) -> Array:
    """Each layer has one row a unit, its bias first. SiLU, z * sigmoid(z), joins the layers."""
    scores = x.times(layers[0])
    for layer in layers[1:]:
        scores = Matrix((scores * Logistic().mean(scores)).T).times(layer)
    return scores
