"""How a gradient becomes a step, as PyTorch's SGD and Adam define it. The compiled loop runs these too."""

from typing import Any, NamedTuple

_SQUARE_DECAY = 0.999
_ADAM_FLOOR = 1e-8


class Rule(NamedTuple):
    adam: bool
    lr: float
    momentum: float


def momentum_step(rule: Rule, gradient: Any, velocity: Any) -> tuple[Any, Any]:
    """The step to subtract, and the new velocity."""
    velocity = rule.momentum * velocity + gradient
    return rule.lr * velocity, velocity


def adam_corrections(rule: Rule, count: int) -> tuple[float, float]:
    """Factors that make up for running means that started at zero, `count` steps ago."""
    return rule.lr / (1.0 - rule.momentum ** float(count)), 1.0 / (1.0 - _SQUARE_DECAY ** float(count))


def adam_step(
    xp: Any, rule: Rule, corrections: tuple[float, float], gradient: Any, velocity: Any, square: Any
) -> tuple[Any, Any, Any]:
    """The step to subtract, and the new running means of the gradient and of its square."""
    velocity = rule.momentum * velocity + (1.0 - rule.momentum) * gradient
    square = _SQUARE_DECAY * square + (1.0 - _SQUARE_DECAY) * gradient * gradient
    return corrections[0] * velocity / (xp.sqrt(corrections[1] * square) + _ADAM_FLOOR), velocity, square
