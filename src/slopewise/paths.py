"""The public `path`: a penalized fit at every alpha of a grid."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slopewise.design.choosing import possible_category, possible_codes
from slopewise.design.recipe import INTERCEPT, Recipe
from slopewise.engines.threads import fitting_arithmetic
from slopewise.errors import FindingWarning, InputError
from slopewise.findings import Finding
from slopewise.fitting.fit import strata_names
from slopewise.fitting.penalized.course import N_ALPHAS, Course
from slopewise.fitting.preparing.inputs import gather_inputs
from slopewise.fitting.preparing.labelled import label_rows, learn_recipe, pose_problem
from slopewise.fitting.selection.folds import Folds
from slopewise.fitting.selection.validation import Search
from slopewise.linalg import Array
from slopewise.options import DECLARED, Options
from slopewise.table.base import Label

_OPTIONS = [
    *(name for name, declared in DECLARED.items() if declared.metadata["group"] in ("Columns", "Files")),
    *("model", "positive", "intercept", "l1_ratio", "standardize", "folds", "seed", "threads"),
]
_MOST_ALPHAS = 10_000


@dataclass(frozen=True, eq=False)
class Path:
    """Coefficients in the columns' own units, with one row for each of `alphas`."""

    alphas: Array = field(repr=False)
    # alphas x terms, or for softmax alphas x classes x terms.
    coef: Array = field(repr=False)
    intercept: Array = field(repr=False)
    terms: list[str] = field(repr=False)
    model: str
    classes: list[Label] | None
    converged: bool
    findings: list[Finding] = field(repr=False)
    # With `folds`: the held-out loss at each alpha, its standard error, and the two usual choices.
    loss: Array | None = field(default=None, repr=False)
    se: Array | None = field(default=None, repr=False)
    best_alpha: float | None = None
    alpha_1se: float | None = None


def path(data: Any, y: Any = None, alphas: Any = None, l1_ratio: float = 1.0, **options: Any) -> Path:
    """Fit a lasso, elastic net or ridge at many alphas, for little more than the cost of one.

    `alphas` is a list of them, or how many to choose (100 by default). With `folds`, each is also
    cross-validated. `data`, `y` and the options for columns and files are those of `fit`.
    """
    checked = Options.checked({**options, "l1_ratio": 1.0 if l1_ratio is None else l1_ratio}, _OPTIONS)
    given, count = _checked_grid(alphas)
    inputs = gather_inputs(data, y, checked)
    training = label_rows(inputs, checked)
    # An array's columns are its terms, and a path keeps nothing for prediction.
    recipe, findings = learn_recipe(training, checked) if inputs.whole is None else (Recipe([], []), [])
    terms = recipe.term_names()[1:] if inputs.whole is None else inputs.table.names
    problem = replace(pose_problem(training, recipe, checked), term_names=lambda: [INTERCEPT, *terms])
    findings += possible_category(possible_codes(recipe, inputs.columns))
    findings, validated = training.findings + findings, {}
    order = np.arange(count) if given is None else np.argsort(-given, kind="stable")
    asked = np.argsort(order)
    problem.require_room()
    with fitting_arithmetic():
        if checked.folds:
            folds = Folds.deal(problem, checked, strata_names(training.target), (training, recipe))
            search = Search.run(folds, checked, None if given is None else given[order], count)
            course, grid, (loss, se) = search.course, search.alphas, search.losses()
            best, simplest = (float(grid[place]) for place in search.choices())
            validated = {"loss": loss[asked], "se": se[asked], "best_alpha": best, "alpha_1se": simplest}
            findings += search.findings()
        else:
            course = Course.of(problem, checked)
            grid = course.grid(count) if given is None else given[order]
        coef, converged = np.empty((count, problem.loss.n_scores, problem.engine.width)), True
        for place, stop in zip(order, course.sped_up(count).follow(grid, course.tolerance), strict=True):
            coef[place], converged = course.coef(stop), converged and stop.converged
    findings += [] if converged else [course.fell_short("Part of the path", grid[-1])]
    for finding in findings:
        warnings.warn(finding.message, FindingWarning, stacklevel=2)
    coef = coef if training.model == "softmax" else coef[:, 0]
    described = terms, training.model, training.target.classes, converged, findings
    return Path(grid[asked], coef[..., 1:], coef[..., 0], *described, **validated)  # type: ignore[arg-type]


def _checked_grid(alphas: Any) -> tuple[Array | None, int]:
    if alphas is None:
        return None, N_ALPHAS
    if isinstance(alphas, int | np.integer) and not isinstance(alphas, bool) and 1 < alphas <= _MOST_ALPHAS:
        return None, int(alphas)
    try:
        grid = np.array(alphas, dtype=np.float64)
    except (TypeError, ValueError):
        grid = np.empty(0)
    if grid.ndim != 1 or not 0 < len(grid) <= _MOST_ALPHAS or not np.all(np.isfinite(grid) & (grid > 0)):
        raise InputError(
            f"alphas must be a list of numbers above 0, or a count from 2 to {_MOST_ALPHAS:,}, "
            f"not {alphas!r:.60}."
        )
    return grid, len(grid)
