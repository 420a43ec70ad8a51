"""Fast, exact linear, logistic and softmax regression for tables."""

from typing import TYPE_CHECKING, Any

from slopewise.api import Model, compare, fit, load
from slopewise.errors import FindingWarning, InputError
from slopewise.findings import Finding
from slopewise.paths import Path, path

if TYPE_CHECKING:
    from slopewise.estimators import LinearRegression, LogisticRegression

__all__ = [
    "Finding",
    "FindingWarning",
    "InputError",
    "LinearRegression",
    "LogisticRegression",
    "Model",
    "Path",
    "compare",
    "fit",
    "load",
    "path",
]


def __getattr__(name: str) -> Any:
    # Importing scikit-learn takes over a second, which only the estimators need to spend.
    if name in ("LinearRegression", "LogisticRegression"):
        from slopewise import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'slopewise' has no attribute {name!r}")
