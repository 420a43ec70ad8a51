"""scikit-learn estimators. They never guess the model, skip a column or drop a row."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from slopewise.design.block import Block
from slopewise.design.checks import checked_weights
from slopewise.design.matrix import Matrix
from slopewise.design.recipe import INTERCEPT
from slopewise.engines.memory import MemoryEngine, map_rows
from slopewise.engines.threads import fitting_arithmetic
from slopewise.errors import FindingWarning, InputError
from slopewise.fitting.first_pass import linear_pass
from slopewise.fitting.fit import estimate_and_validate
from slopewise.fitting.preparing.compiling import compiled_if_worthwhile
from slopewise.fitting.preparing.labelled import rounding_of, weigh_classes
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.losses import Loss, Squared, class_probabilities, loss_for
from slopewise.options import Options
from slopewise.stats.metrics import predicted_class
from slopewise.table.arrays import ArrayTable, to_array
from slopewise.table.distinct import distinct
from slopewise.table.names import numbered_names
from slopewise.table.sources import check_indexes, number_columns

_FLOATS = [np.float64, np.float32]


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _is_plain(X: Any) -> bool:
    """Whether scikit-learn's checks, which take as long as a small fit, would leave X as it is."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in _FLOATS


def _as_read(values: Any, role: str) -> Any:
    """scikit-learn would drop an array's mask, and take a big-endian float32 for a float64."""
    is_unusual = isinstance(values, np.ndarray) and (np.ma.is_masked(values) or not values.dtype.isnative)
    return to_array(values, role) if is_unusual else values


def _is_plain_target(y: Any, n_rows: int) -> bool:
    is_vector = type(y) is np.ndarray and y.shape == (n_rows,)
    return bool(is_vector and (y.dtype.kind in "biu" or (y.dtype.kind == "f" and np.isfinite(y).all())))


class _Estimator(BaseEstimator):  # type: ignore[misc]
    alpha: Any
    l1_ratio: float
    standardize: bool
    fit_intercept: bool
    coef_: Array
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate(self, X: Any, y: Any, sample_weight: Any, numeric: bool) -> tuple[Any, Array, Array | None]:
        try:
            check_indexes(X, y=y, sample_weight=sample_weight)
        except InputError as error:
            # scikit-learn pairs rows by position, and its permutation test shuffles y on purpose.
            warnings.warn(str(error), FindingWarning, stacklevel=3)
        if _is_plain(X) and _is_plain_target(y, len(X)) and not hasattr(self, "feature_names_in_"):
            self.n_features_in_ = X.shape[1]
        else:
            X, y = _as_read(X, "X"), _as_read(y, "y")
            # The fit's own first pass finds what is not finite in X, so it is not searched twice.
            with _as_input_errors():
                X, y = validate_data(
                    self, X, y, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False, y_numeric=numeric
                )
        if sample_weight is None:
            return X, y, None
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(y), sample_weight)
        weights = checked_weights(number_columns("weights", sample_weight, len(y)), ArrayTable(X))
        if np.isnan(weights).any() or not weights.any():
            raise InputError("sample_weight must hold no NaN, and its weights cannot all be zero.")
        return (X, y, weights) if weights.all() else (X[weights > 0], y[weights > 0], weights[weights > 0])

    def _solve(
        self, X: Any, y: Array, weights: Array | None, loss: Loss, classes: Sequence[str] = (), **more: Any
    ) -> Array:
        given = {"alpha": self.alpha, "l1_ratio": self.l1_ratio, "standardize": self.standardize}
        options = Options.checked(given | {"intercept": self.fit_intercept} | more)
        # A grid search may well pair any l1_ratio with no penalty.
        if options.l1_ratio and not options.alpha:
            options = replace(options, l1_ratio=0.0)

        def term_names() -> list[str]:
            return [INTERCEPT, *getattr(self, "feature_names_in_", numbered_names(X.shape[1]))]

        x = compiled_if_worthwhile(Matrix.of(X).dense_where_needed(), options, loss.n_scores)
        engine = MemoryEngine(Block(x, y, weights, weights), None, loss.n_scores)
        first = linear_pass(engine, options) if loss.is_quadratic else None
        problem = Problem(engine, loss, options.intercept, term_names, rounding_of(X.dtype), first_pass=first)
        with fitting_arithmetic():
            estimate, selection = estimate_and_validate(problem, options, classes)
        self.alpha_ = estimate.penalty.alpha if estimate.penalty else 0.0
        self.cv_results_ = selection and selection.to_dict()
        self.findings_, self.n_iter_ = estimate.findings, np.array([estimate.steps])
        for finding in estimate.findings:
            warnings.warn(finding.message, FindingWarning, stacklevel=3)
        return estimate.coef

    def _scores(self, X: Any) -> Array:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        coef = np.column_stack([np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)])
        if _is_plain(X) and X.shape[1] == self.n_features_in_ and not hasattr(self, "feature_names_in_"):
            scores = _times(X, coef)
            # A value that is not finite shows in its row's score, unless BLAS passed over a zero.
            if np.isfinite(scores).all() and (coef[0, 1:].all() or np.isfinite(X).all()):
                return scores
        with _as_input_errors():
            X = validate_data(self, _as_read(X, "X"), accept_sparse="csr", dtype=_FLOATS, reset=False)
        return _times(X, coef)


def _times(X: Any, coef: Array) -> Array:
    def of_rows(block: Block) -> list[Array]:
        with np.errstate(all="ignore"):
            return [block.x.shifted().times(coef)]

    return map_rows(of_rows, Matrix.of(X))


class LinearRegression(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Least squares, with an optional penalty. The parameters mean what they mean in `sw.fit`."""

    def __init__(
        self, alpha: Any = 0.0, *, l1_ratio: float = 0.0, standardize: bool = True, fit_intercept: bool = True
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.fit_intercept = fit_intercept

    @property
    def penalty(self) -> str | None:
        """By this `SelectFromModel` knows a lasso, and keeps every column that the lasso does."""
        return "l1" if self.alpha and self.l1_ratio == 1 else None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._validate(X, y, sample_weight, numeric=True)
        coef = self._solve(X, y.astype(np.float64), weights, Squared())[0]
        self.intercept_, self.coef_ = float(coef[0]), coef[1:]
        return self

    def predict(self, X: Any) -> Array:
        return np.asarray(self._scores(X)[0])


class LogisticRegression(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression for two classes and softmax for more, unpenalized unless asked.

    `C` gives scikit-learn's own model: its penalty, on unscaled columns. `max_iter` and `tol` are accepted
    so that existing code runs; every fit goes on to the optimum.
    """

    def __init__(
        self,
        alpha: Any = 0.0,
        *,
        l1_ratio: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        C: float | None = None,
        class_weight: Any = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.C = C
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._validate(X, y, sample_weight, numeric=False)
        classes, codes = distinct(y) if y.dtype.kind in "biuf" else (np.unique(y), None)
        if y.dtype.kind not in "biuU" and not (y.dtype.kind == "f" and classes.tolist() == [0, 1]):
            with _as_input_errors():
                check_classification_targets(classes if len(classes) < 20 else y)
        if len(classes) < 2:
            raise InputError(f"y holds only one class, {classes[0]}, so nothing can be learned.")
        codes = np.searchsorted(classes, y) if codes is None else codes
        if self.class_weight is not None:
            class_weight = Options.checked({"class_weight": self.class_weight}).class_weight
            labels = classes.tolist()
            # A fold may lack a class. Only beside a class with no weight is a spare one likely a slip.
            if isinstance(class_weight, dict) and class_weight.keys() >= set(labels):
                class_weight = {label: class_weight[label] for label in labels}
            weights = weigh_classes(class_weight, labels, codes, weights)
        more: dict[str, Any] = {"seed": self._seed()} if self.alpha == "cv" else {}
        if self.C is not None:
            if self.alpha or not isinstance(self.C, Real) or self.C <= 0:
                raise InputError("C must be above 0, and given in place of alpha, not beside it.")
            more = {
                "alpha": 1 / (self.C * (len(y) if weights is None else weights.sum())),
                "standardize": False,
            }
        loss = loss_for("softmax" if len(classes) > 2 else "logistic", len(classes))
        coef = self._solve(
            X,
            codes.astype(np.intp if len(classes) > 2 else np.float64, copy=False),
            weights,
            loss,
            classes.astype(str).tolist(),
            **more,
        )
        self.classes_, self.intercept_, self.coef_ = classes, coef[:, 0], coef[:, 1:]
        return self

    def _seed(self) -> int:
        """The folds are the same at every fit unless `random_state` says otherwise."""
        with _as_input_errors():
            state = 0 if self.random_state is None else self.random_state
            return int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))

    def decision_function(self, X: Any) -> Array:
        scores = self._scores(X)
        return np.asarray(scores[0] if len(scores) == 1 else scores.T)

    def predict_proba(self, X: Any) -> Array:
        return class_probabilities(self._scores(X)).T

    def predict_log_proba(self, X: Any) -> Array:
        scores = self._scores(X)
        scores = np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
        return np.asarray((scores - np.logaddexp.reduce(scores, axis=0)).T)

    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        return np.asarray(self.classes_[predicted_class(scores, threshold=0.0)])
