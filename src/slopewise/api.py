"""The public functions, and the model that they return."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise.errors import FindingWarning, InputError
from slopewise.findings import Finding
from slopewise.fitting.fit import Fit, fit_table
from slopewise.linalg import Array
from slopewise.model import figures
from slopewise.model.comparison import compare_records
from slopewise.model.effects import marginal_effects
from slopewise.model.new_rows import NewRows
from slopewise.model.record import Record
from slopewise.model.scoring import Scored, Shortfall, checked_threshold
from slopewise.model.storage import load_record, save_record
from slopewise.model.streaming import each_part, evaluate_data
from slopewise.options import DECLARED, Options
from slopewise.output import layout
from slopewise.output.summary import summary
from slopewise.table.atomic import refuse_overwrite
from slopewise.table.base import Label

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


class Model:
    """A fitted model. `print(model)` gives its summary.

    The methods that take new rows accept what `fit` accepts, and the options `missing`, `offset`,
    `weights`, `threads`, `memory` and those for reading files.
    """

    def __init__(self, record: Record, fit: Fit | None = None) -> None:
        self._record, self._fit = record, fit

    def __reduce__(self) -> tuple[Any, ...]:
        # Like the model file, a pickle or copy holds no training rows.
        return Model, (self._record,)

    @property
    def history(self) -> Array | None:
        """The cost after each epoch of gradient descent, starting with that before the first."""
        return None if self._record.descent is None else self._record.descent.history.copy()

    @property
    def classes(self) -> list[Label] | None:
        """The labels, in the order of `predict_proba`'s columns. None for a linear model."""
        classes = self._record.target.classes
        return None if classes is None else list(classes)

    @property
    def findings(self) -> list[Finding]:
        """What you must know about this fit, each with a `kind`, `terms` and a `message`."""
        return deepcopy(self._record.findings)

    @property
    def converged(self) -> bool:
        return self._record.converged

    def predict(
        self,
        data: Any,
        *,
        interval: str | None = None,
        level: float = 0.95,
        threshold: float | None = None,
        **options: Any,
    ) -> Array:
        """Fitted values or labels. A row that cannot be scored gets NaN or None, and a warning counts them.

        With `interval="confidence"` or `"prediction"` the last axis holds the estimate and the interval's
        two ends; for a classifier these are probabilities. `threshold` is the probability above which a
        logistic model predicts its second class.
        """
        threshold = checked_threshold(self._record, threshold)
        if interval is None:
            return self._score(data, options, lambda scored: scored.predictions(threshold))
        return self._score(data, options, lambda scored: scored.intervals(interval, level))

    def predict_proba(self, data: Any, **options: Any) -> Array:
        """One column of probabilities for each of `classes`."""
        if self.classes is None:
            raise InputError(f"A {self._record.model} model has no probabilities; use predict.")
        return self._score(data, options, Scored.probabilities)

    def evaluate(
        self, data: Any, y: Any = None, *, threshold: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """The quality of the model on rows whose true values are in `data` or in `y`."""
        return figures.evaluation_dict(evaluate_data(self._record, data, y, options, threshold))

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """One row for each term, with its standard error, p-value and interval where they exist."""
        if self._record.hidden:
            raise InputError("A network has no coefficient for each term; see marginal_effects.")
        return _frame(figures.coefficient_table(self._record, level))

    def marginal_effects(self, data: Any = None, *, level: float = 0.95, **options: Any) -> pl.DataFrame:
        """How much each input column moves the predictions, averaged over `data` or the training rows."""
        rows = list(self._rows(data, None, options).values())
        if not rows:
            raise InputError("This model holds no training rows; pass the data to average over.")
        effects = marginal_effects(rows[0], level)
        if effects.note:
            warnings.warn(effects.note, FindingWarning, stacklevel=2)
        return _frame(effects.table)

    def plot(self, kind: str, data: Any = None, y: Any = None, **options: Any) -> Figure:
        """One of the report's plots, drawn from `data` or from the rows of the fit."""
        from slopewise.output.plots import plot

        return plot(kind, self._record, self._rows(data, y, options))

    def report(self, path: str | os.PathLike[str], data: Any = None, y: Any = None, **options: Any) -> None:
        """Write one self-contained HTML page, drawn from `data` or from the rows of the fit."""
        from slopewise.output.report import write_report

        write_report(self._record, self._rows(data, y, options), path)

    def export(self, to: str, **options: Any) -> str | bytes:
        """The model as sql or onnx, or its coefficient table as csv, md or latex."""
        from slopewise.output.export import caution, export

        self._spare_training_file(options.get("out"))
        result = export(self._record, to, **options)
        if message := caution(self._record, to):
            warnings.warn(message, FindingWarning, stacklevel=2)
        return result

    def _rows(self, data: Any, y: Any, options: dict[str, Any]) -> dict[str, NewRows]:
        if data is not None:
            return {"given": NewRows.open(self._record, data, options, y)}
        if y is not None or options:
            raise InputError(
                "y and options apply to data that you pass; pass the data too, or leave them out."
            )
        if self._fit is None:
            return {}
        if self._fit.has_changed_rows():
            message = "The training table has been changed in place since the fit, so its rows are not used."
            warnings.warn(message, FindingWarning, stacklevel=3)
            return {}
        return self._fit.rows()

    def to_dict(self) -> dict[str, Any]:
        """Every figure of the fit, as `slopewise fit --json` prints it."""
        return figures.to_dict(self._record)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. A file already there is replaced only once the new one is whole."""
        self._spare_training_file(path)
        save_record(self._record, path)

    def _spare_training_file(self, output: Any) -> None:
        if self._fit and self._fit.training and isinstance(output, str | os.PathLike):
            refuse_overwrite(output, [self._fit.training.inputs.table.source])

    def _score(self, data: Any, options: dict[str, Any], read: Callable[[Scored], Array]) -> Array:
        if "weights" in options:
            raise InputError("A prediction takes no weights; they count rows in fit and evaluate.")

        def work(rows: NewRows) -> tuple[Array, Shortfall]:
            scored = rows.score()
            return read(scored), scored.shortfall()

        values, shortfalls = zip(*each_part(self._record, data, options, work), strict=True)
        total = sum(shortfalls, Shortfall())
        for message in filter(None, [*total.warnings(), total.new_level and total.filling()]):
            warnings.warn(message, FindingWarning, stacklevel=3)
        return np.asarray(values[0] if len(values) == 1 else np.concatenate(values))

    def __repr__(self) -> str:
        return layout.as_text(summary(self._record))

    def _repr_html_(self) -> str:
        return layout.as_html(summary(self._record))


def fit(data: Any, y: Any = None, **options: Any) -> Model:
    """Fit a linear, logistic or softmax model.

    `data` is a path, a pandas, polars or Arrow table, or rows of values. The target is `y`, or the
    column that `target` names. Bad input raises `InputError`.

    Options:
    """
    fitted = fit_table(data, y, Options.checked(options))
    return Model(fitted.record, fitted)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Model.save` or `slopewise fit --out` wrote."""
    return Model(load_record(path))


def compare(*models: Model, names: list[str] | None = None) -> pl.DataFrame:
    """AIC and BIC of models fitted on the same rows, with a test wherever one is nested in another."""
    names = names or [f"model {number + 1}" for number in range(len(models))]
    if not all(isinstance(model, Model) for model in models) or len(names) != len(models):
        raise InputError(
            "Pass the models one by one, as in sw.compare(small, large), with a name for each if any."
        )
    rows = compare_records([model._record for model in models], names)
    return _frame({name: [row[name] for row in rows] for name in rows[0]})


def _frame(table: dict[str, list[Any]]) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(table, strict=False)


def _show_options(function: Any) -> None:
    """Give help() and editors the options, which are declared elsewhere."""
    signature = inspect.signature(function)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared.default)
        for name, declared in DECLARED.items()
    ]
    function.__signature__ = signature.replace(
        parameters=[*list(signature.parameters.values())[:2], *keywords]
    )
    lines = [f"    {name}: {declared.metadata['help']}" for name, declared in DECLARED.items()]
    function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), *lines])


_show_options(fit)
