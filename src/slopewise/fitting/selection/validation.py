"""Cross-validation: the quality of any model on rows it has not seen, and the choice of alpha."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from slopewise import progress
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.base import Engine, add
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import side_by_side
from slopewise.findings import Finding
from slopewise.fitting.penalized.course import (
    N_ALPHAS,
    TIGHT,
    Course,
    fit_penalized,
    fits_in_sums,
)
from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.selection.folds import Folds
from slopewise.fitting.shortfalls import fell_short
from slopewise.linalg import Array
from slopewise.losses import Loss
from slopewise.model.record import Penalty
from slopewise.model.selection import Curve, Selection
from slopewise.objectives.quadratic import Quadratic, Sums, sums_of
from slopewise.options import Options
from slopewise.solvers.signs import MOST_SIGNS
from slopewise.stats.metrics import block_scores, measure_quality

# A ridge's curve is smooth, and has no terms entering along it.
_RIDGE_ALPHAS = 40
_LARGE_TABLE = 500_000
# While the held-out loss is still falling, a grid goes on to this share of its last alpha, this many times.
_FURTHER, _MOST_EXTENSIONS = 0.01, 2
# Stored values for which folds run side by side. Smaller paths, like narrow ones, spend their time in the
# interpreter. Larger ones keep the threads busy with their passes, and each fold's copies would be felt.
_LEAST_SHARED, _MOST_SHARED = 100_000, 20_000_000
_CURVE_TERMS = 12
# The tolerance of a path that is only drawn.
_DRAWING = 1e-6
# Coefficients scored in one pass over a fold.
_MOST_AT_ONCE = 1_000_000
_FEW_COEFFICIENTS = 500
_CACHED_SCORES = 30_000
# The places and values of the coefficients that are not zero.
Compact = tuple[Array | slice, Array]


def validate(
    folds: Folds, options: Options, fit: Callable[[Problem, Options], Estimate]
) -> tuple[Selection | None, list[Finding]]:
    """Repeat a fit without each fold in turn."""
    scores, converged, unlike = np.empty((folds.problem.loss.n_scores, len(folds.of_row))), True, 0
    solver = options.descent_solver if options.descends else options.solver
    quiet = replace(options, callback=None, log_every=None, solver=solver)
    for fold in range(folds.count):
        progress.report(f"fold {fold + 1} of {folds.count}")
        training, held = folds.split(fold, by_weight=bool(options.alpha) or options.descends)
        estimate = fit(training, quiet)
        if estimate.was_interrupted:
            message = "Cross-validation was interrupted, so it has no figures; the fit on all rows is whole."
            return None, [Finding("interrupted", [], message)]
        scores[:, folds.of_row == fold] = _scores(
            held, [*estimate.hidden, _with_new_levels(training, estimate)]
        )
        converged &= estimate.converged or options.descends
        unlike += any(found.kind in ("separation", "too_many_columns") for found in estimate.findings)
    findings = [] if converged else [fell_short("A fold's fit")]
    if unlike:
        message = f"In {unlike} of the {folds.count} folds the classes were separated or the terms too many, "
        findings.append(
            Finding("fold_fallback", [], message + "so Firth's fit or a weak ridge may stand in.")
        )
    return Selection(folds.count, _figures(folds, scores)), findings


def _with_new_levels(problem: Problem, estimate: Estimate) -> Array:
    """The coefficients, where a level that the fold lacks counts as the first even if that has a term."""
    coef, constant = estimate.coef.copy(), list(set(estimate.left_out) - estimate.combinations.keys())
    for category in problem.categories.values():
        is_new = np.isin(category.columns, constant)
        if category.baseline is None and is_new.any():
            coef[:, category.columns[is_new]] = coef[:, category.columns[is_new.argmin()], None]
    return coef


@dataclass(frozen=True)
class Trial:
    """One fold's path."""

    # On the fold's own rows: the mean loss at each alpha, and their weight.
    losses: Array
    weight: float
    coefs: list[Compact]
    converged: bool


@dataclass(frozen=True)
class Search:
    """The held-out loss along a grid. Linear models are judged by mean squared error."""

    course: Course
    alphas: Array
    trials: list[Trial]
    # The path on all rows and scaled columns, if it is to be drawn.
    drawn: list[Compact]

    @classmethod
    def run(
        cls,
        folds: Folds,
        options: Options,
        alphas: Array | None = None,
        count: int = N_ALPHAS,
        *,
        draws: bool = False,
    ) -> Search:
        problem = folds.problem
        sums = _sums_by_fold(folds) if folds.refill is None and fits_in_sums(problem) else None
        course = Course.of(problem, options, sums=reduce(add, sums) if sums else None)
        if alphas is None:
            alphas = course.grid(count)
        if course.is_blurred(alphas[-1]):
            sums = None
        if sums is not None:
            trial = partial(_trial_from_sums, course, sums, alphas, options.standardize)
        else:
            trial = partial(_trial, folds, options, alphas)
        jobs: list[Callable[[], Any]] = [partial(trial, fold) for fold in range(folds.count)]
        if draws:
            jobs.append(partial(_drawn, course, alphas))
        shares = course.scaling.size > MOST_SIGNS and (
            sums or _LEAST_SHARED < problem.engine.n_stored < _MOST_SHARED
        )
        done = side_by_side(jobs, problem.engine.threads if shares else 1)
        return cls(course, alphas, done[: folds.count], done[-1] if draws else [])

    def joined(self, later: Search) -> Search:
        """With a search on smaller alphas."""
        trials = [
            Trial(np.append(a.losses, b.losses), a.weight, a.coefs + b.coefs, a.converged and b.converged)
            for a, b in zip(self.trials, later.trials, strict=True)
        ]
        return Search(self.course, np.append(self.alphas, later.alphas), trials, self.drawn + later.drawn)

    def losses(self) -> tuple[Array, Array]:
        """The mean over the folds, and its standard error."""
        losses = np.array([trial.losses for trial in self.trials]) * self.course.problem.loss.cost_factor
        weights = np.array([trial.weight for trial in self.trials])
        mean = np.average(losses, axis=0, weights=weights)
        # Losses are squares already, and theirs could overflow.
        spread = np.hypot.reduce((losses - mean) * np.sqrt(weights / weights.sum())[:, None])
        return mean, spread / np.sqrt(len(losses) - 1)

    def choices(self) -> tuple[int, int]:
        """The places of the best alpha, and of the largest within one standard error of it."""
        loss, se = self.losses()
        best = int(loss.argmin())
        return best, int(np.argmax(loss <= loss[best] + se[best]))

    def is_still_falling(self) -> bool:
        """Whether the last alpha is the best, and clearly better than three times itself."""
        loss = self.losses()[0]
        gain = loss[np.argmax(self.alphas <= 3 * self.alphas[-1])] - loss[-1]
        # The log loss of separable classes falls for ever, by amounts that no prediction would show.
        least = max(0.01 * loss[-1], 1e-3 * self.course.problem.loss.classifies)
        return bool(loss.argmin() == len(loss) - 1 and gain > least)

    def findings(self) -> list[Finding]:
        if all(trial.converged for trial in self.trials):
            return []
        return [self.course.fell_short("A fold's fit", self.alphas[-1])]


def choose_alpha(folds: Folds, options: Options, classes: Sequence[str]) -> tuple[Estimate, Selection]:
    """The fit on all rows at the alpha that predicts held-out rows best."""
    is_large = folds.problem.engine.n_stored > _LARGE_TABLE and not fits_in_sums(folds.problem)
    search = Search.run(
        folds, options, count=N_ALPHAS if options.l1_ratio else _RIDGE_ALPHAS // (1 + is_large), draws=True
    )
    for _ in range(0 if is_large else _MOST_EXTENSIONS):
        if search.is_still_falling():
            search = search.joined(Search.run(folds, options, _further(search.alphas), draws=True))
    course, alphas, (best, simplest) = search.course, search.alphas, search.choices()
    alpha = float(alphas[best])
    if isinstance(course.objective, Quadratic):
        estimate = course.estimate(
            next(course.follow([alpha], TIGHT)), Penalty(alpha, options.l1_ratio, options.standardize)
        )
    else:
        estimate = fit_penalized(folds.problem, replace(options, alpha=alpha))
    estimate.findings += search.findings()
    if simplest == len(alphas) - 1 or search.is_still_falling():
        message = f"The held-out loss was still falling at the smallest alpha tried ({alpha:.3g}); "
        estimate.findings.append(
            Finding("alpha_at_edge", [], message + "a smaller --alpha may predict better.")
        )

    scores = np.empty((len(estimate.coef), len(folds.of_row)))
    for fold, trial in enumerate(search.trials):
        coef = np.zeros(estimate.coef.shape)
        coef.ravel()[trial.coefs[best][0]] = trial.coefs[best][1]
        scores[:, folds.of_row == fold] = _scores(folds.split(fold, by_weight=True)[1], [coef])
    curve = Curve(
        alphas,
        *search.losses(),
        alpha,
        float(alphas[simplest]),
        *_strongest(course, search.drawn, estimate.coef, classes),
    )
    return estimate, Selection(folds.count, _figures(folds, scores), curve)


def _further(alphas: Array) -> Array:
    ratio = alphas[1] / alphas[0]
    return np.asarray(alphas[-1] * ratio ** np.arange(1, np.log(_FURTHER) / np.log(ratio) + 1))


def _trial(folds: Folds, options: Options, alphas: Array, fold: int) -> Trial:
    training, held = folds.split(fold, by_weight=True)
    course = Course.of(training, options)
    stops, losses, converged = course.follow(alphas, course.tolerance), [], True
    coefs: list[Compact] = []
    at_once = max(_MOST_AT_ONCE // (max(held.width, 10_000) * training.loss.n_scores), 1)
    while some := list(islice(stops, at_once)):
        stacked = course.coefs(some)
        total, weight = held.sum(partial(_total_losses, training.loss, stacked))
        losses.append(total / weight)
        coefs += map(_compact, stacked)
        converged &= all(stop.converged for stop in some)
    return Trial(np.concatenate(losses), weight, coefs, converged)


def _total_losses(loss: Loss, coefs: Array, block: Block) -> tuple[Array, float]:
    scores = block.x.shifted().times(coefs.reshape(-1, coefs.shape[-1])).reshape(*coefs.shape[:2], -1)
    if block.offset is not None:
        scores += block.offset
    if block.x.compiled:
        # The compiled loss is several times as fast. It takes the scores as the offsets of no columns.
        bare, nothing = block.with_x(Matrix.of_ones(len(block.y), compiled=True)), 0 * coefs[0, :, :1]
        totals = [replace(bare, offset=each).sweep(loss, nothing)[0] for each in scores]
    else:
        # Several alphas are taken as more copies of the rows.
        step, totals = max(_CACHED_SCORES // scores[0].size, 1), []
        for some in np.split(scores, range(step, len(scores), step)):
            values = loss.value_and_mean(np.concatenate(some, axis=1), np.tile(block.y, len(some)))[0]
            totals.extend(block.weigh(values.reshape(len(some), -1)).sum(axis=1))
    return np.array(totals), block.total(np.ones(len(block.y)))


def _sums_by_fold(folds: Folds) -> list[Sums]:
    """One pass over the rows serves every fold of a linear model, and the fit on all of them."""
    problem = folds.problem
    scaling = problem.moments.scaling(problem.intercept)
    coef = scaling.expand(problem.start(scaling))
    return [
        folds.split(fold, by_weight=True)[1].sum(lambda block: sums_of(scaling.prepare(block), coef))
        for fold in range(folds.count)
    ]


def _trial_from_sums(whole: Course, sums: list[Sums], alphas: Array, standardize: bool, fold: int) -> Trial:
    scaling, centre = whole.scaling, whole.problem.start(whole.scaling)
    others: Sums = reduce(add, sums[:fold] + sums[fold + 1 :])
    course = replace(whole, objective=Quadratic.from_sums(scaling, centre, others), span=None)
    if standardize:
        # The coordinates stay those of all rows. Scaling by the fold's own spread only changes the penalty.
        gram = others[2] / others[2][0, 0]
        variance = (gram.diagonal() - gram[0] ** 2)[scaling.kept]
        varies = variance > 1e-13 * gram.diagonal()[scaling.kept]
        size = np.sqrt(np.where(varies, variance, gram.diagonal()[scaling.kept])) / scaling.scale
        course = replace(course, unit=np.where((whole.unit > 0) & (size > 0), size, whole.unit))
    held, stops = (
        Quadratic.from_sums(scaling, centre, sums[fold]),
        list(course.follow(alphas, course.tolerance)),
    )
    losses = np.maximum([held.evaluate(stop.parameters).value for stop in stops], 0.0)
    coefs = list(map(_compact, course.coefs(stops)))
    return Trial(losses, float(sums[fold][2][0, 0]), coefs, all(stop.converged for stop in stops))


def _compact(coef: Array) -> Compact:
    is_sparse = coef.size > _FEW_COEFFICIENTS and 2 * np.count_nonzero(coef) < coef.size
    places = np.flatnonzero(coef) if is_sparse else slice(None)
    return places, coef.ravel()[places].copy()


def _scores(engine: Engine, layers: Sequence[Array]) -> Array:
    return np.hstack(engine.sum(lambda block: [block_scores(layers, block)]))


def _figures(folds: Folds, scores: Array) -> dict[str, float]:
    """The quality of every row's score from the fit that left it out."""
    problem = folds.problem
    rows = replace(folds.rows, x=Matrix.of_ones(scores.shape[1]), offset=scores)
    engine, nothing = MemoryEngine(rows, problem.engine.threads), np.zeros((len(scores), 1))
    return measure_quality(engine, problem.loss, [nothing], centred=problem.intercept).figures


def _drawn(course: Course, alphas: Array) -> list[Compact]:
    spread = course.problem.moments.spread
    return [_compact(course.coef(stop) * spread) for stop in course.follow(alphas, _DRAWING)]


def _strongest(
    course: Course, paths: list[Compact], chosen: Array, classes: Sequence[str]
) -> tuple[list[str], Array]:
    """The strongest terms of the chosen fit, then of the rest, and their paths on scaled columns."""
    spread = course.problem.moments.spread
    total = np.zeros(chosen.size)
    for places, values in paths:
        total[places] += np.abs(values)
    strongest = np.lexsort((-total, -np.abs(chosen * spread).ravel()))[:_CURVE_TERMS]
    strongest, path = strongest[total[strongest] > 0], []
    for places, values in paths:
        total[:] = 0
        total[places] = values
        path.append(total[strongest])
    terms, (scores, columns) = course.problem.term_names(), np.divmod(strongest, chosen.shape[1])
    prefixes = [f"{name}: " for name in classes] if len(chosen) > 1 else [""]
    return [prefixes[score] + terms[column] for score, column in zip(scores, columns, strict=True)], np.array(
        path
    )
