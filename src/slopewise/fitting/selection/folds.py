"""A problem dealt into folds. They all read the same X: a held-out row weighs zero, or is passed over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec.structs import replace as evolve

from slopewise.design.block import Block
from slopewise.design.choosing import missing_cells
from slopewise.design.encoding import take_rows
from slopewise.design.labels import codes_and_labels, match_labels, used_labels
from slopewise.design.learning import learn_source
from slopewise.design.recipe import Effect, Recipe
from slopewise.engines.base import Engine
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.views import View, rows_of
from slopewise.errors import InputError
from slopewise.fitting.preparing.labelled import Labelled, pose_problem
from slopewise.fitting.preparing.splitting import assign_folds
from slopewise.fitting.problem import Problem
from slopewise.linalg import Array
from slopewise.options import DEFAULT_FOLDS, Options
from slopewise.table.names import quoted


@dataclass(frozen=True)
class Folds:
    problem: Problem
    count: int
    of_row: Array
    # The same rows and terms, with missing values filled from the rows at these places alone.
    refill: Callable[[Array], Problem] | None = None

    @classmethod
    def deal(
        cls, problem: Problem, options: Options, classes: Sequence[str], table: tuple[Labelled, Recipe] | None
    ) -> Folds:
        """`classes` names those to keep in proportion. `table` is what the problem was posed from, if any."""
        if not isinstance(problem.engine, MemoryEngine):
            raise InputError(
                "Cross-validation needs all rows in memory; raise --memory, or use --test-size instead."
            )
        count, y = options.folds or DEFAULT_FOLDS, problem.engine.rows.y
        assign = partial(assign_folds, n_folds=count, seed=options.seed, classes=classes)
        if table is None:
            return cls(problem, count, assign(len(y), y.astype(np.intp) if classes else None))
        training, recipe = table
        dealt, of_row = training.dealt(assign)
        problem = problem if dealt is training else pose_problem(dealt, recipe, options)
        is_filled = recipe.fill and training.inputs.missing
        return cls(problem, count, of_row, partial(refilled, dealt, recipe, options) if is_filled else None)

    @property
    def rows(self) -> Block:
        assert isinstance(self.problem.engine, MemoryEngine)
        return self.problem.engine.rows

    def split(self, fold: int, *, by_weight: bool) -> tuple[Problem, Engine]:
        """The problem on the other folds, and this one's rows.

        Zero weights cost least, but the search for separation would still see their rows.
        """
        held = self.of_row == fold
        problem = self.problem if self.refill is None else self.refill(np.flatnonzero(~held))
        engine = problem.engine
        assert isinstance(engine, MemoryEngine)
        if by_weight:
            rows = replace(engine.rows, weights=engine.rows.weigh((~held).astype(np.float64)))
            others: Engine = MemoryEngine(rows, engine.threads, problem.loss.n_scores)
        else:
            others = _only(engine, ~held)
        return replace(problem, engine=others, first_pass=None), _only(engine, held)


def refilled(training: Labelled, recipe: Recipe, options: Options, places: Array) -> Problem:
    """The problem on all the rows, with gaps filled by the medians and commonest levels of some."""
    part, medians, commonest = training.take(places), {}, {}
    factors = recipe.categories()
    for name in training.inputs.missing:
        column = take_rows(training.inputs.columns[name], part.rows)
        if missing_cells(column).all():
            raise InputError(f"{quoted(name)} has values in only one fold, so it cannot be filled; drop it.")
        medians[name] = learn_source(column, part.weights)
        if name in factors:
            levels, totals, _ = used_labels(name, *codes_and_labels(column), part.weights)
            commonest[name] = int(match_labels([levels[totals.argmax()]], factors[name].levels or [])[0])
    effects = [
        Effect(tuple(evolve(f, commonest=commonest.get(str(f.value), f.commonest)) for f in effect.factors))
        for effect in recipe.effects
    ]
    sources = [medians.get(source.name, source) for source in recipe.sources]
    return pose_problem(training, evolve(recipe, sources=sources, effects=effects), options)


def _only(engine: MemoryEngine, mask: Array) -> Engine:
    if len(engine.blocks) == 1:
        return MemoryEngine(_cut(mask, engine.rows), engine.threads)
    return View(engine, partial(_cut, mask), int(np.count_nonzero(mask)), engine.width)


def _cut(mask: Array, block: Block) -> Block:
    return block.take(np.flatnonzero(mask[rows_of(block)]), block.first_row)
