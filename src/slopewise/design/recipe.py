"""How a table's columns become a model's terms. The model file holds it whole."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator

import msgspec

from slopewise.design.expressions import Call, Expression, columns_in
from slopewise.design.labels import label_text
from slopewise.table.base import CellType, Label

INTERCEPT = "(Intercept)"


class Source(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A column that the model reads."""

    name: str
    type: CellType
    # What fills a missing number.
    median: float | None = None


class Factor(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A number computed from the sources or, with `levels`, the categories of one source."""

    name: str
    value: Expression
    levels: list[Label] | None = None
    # Places in `levels`: the level with no term (None if all have one), and what fills a missing one.
    baseline: int | None = None
    commonest: int = 0

    def coded_levels(self) -> list[Label]:
        return [level for place, level in enumerate(self.levels or []) if place != self.baseline]

    def term_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}={label_text(level)}" for level in self.coded_levels()]

    def false_and_true(self) -> list[Factor]:
        """What a truth value becomes where it has no baseline. Neither is ever used without the other."""
        opposite = Call("-", [1.0, self.value])
        return [Factor(f"{self.name}=False", opposite), Factor(f"{self.name}=True", self.value)]

    @property
    def opposite(self) -> Expression | None:
        """The truth value, if this is the first of `false_and_true`."""
        value = self.value
        return value.arguments[-1] if isinstance(value, Call) and self.name.endswith("=False") else None

    @property
    def baseline_name(self) -> str | None:
        if self.levels is None or self.baseline is None or not self.width:
            return None
        return f"{self.name}={label_text(self.levels[self.baseline])}"

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.levels) - (self.baseline is not None)


class Effect(msgspec.Struct, frozen=True, gc=False):
    """A product of factors. It has a term for each combination of their levels, the last varying fastest."""

    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @property
    def is_categorical(self) -> bool:
        return any(factor.levels is not None for factor in self.factors)

    @property
    def width(self) -> int:
        width = 1
        for factor in self.factors:
            width *= factor.width
        return width

    def term_names(self) -> list[str]:
        if len(self.factors) == 1:
            return self.factors[0].term_names()
        return [":".join(parts) for parts in itertools.product(*(f.term_names() for f in self.factors))]


class Recipe(msgspec.Struct, frozen=True):
    sources: list[Source]
    effects: list[Effect]
    # One for each score, or none.
    offsets: list[Expression] = []
    # The offsets were given as values, so prediction must be given them too.
    offsets_given: bool = False
    # The training table's columns, by which a table without names is matched, and whether it had names.
    columns: list[str] = []
    named: bool = True
    weights: str | None = None
    # Whether missing values were filled at fitting, and so are at prediction unless told otherwise.
    fill: bool = False
    # The user's own markers of a missing value, which new rows are likely to hold too.
    na: list[str] = []

    def term_names(self) -> list[str]:
        """The intercept always has the first place, even in a model that holds it at zero."""
        return [INTERCEPT, *(name for effect in self.effects for name in effect.term_names())]

    def source_names(self) -> list[str]:
        return [source.name for source in self.sources]

    def places(self) -> Iterator[tuple[Effect, range]]:
        start = 1
        for effect in self.effects:
            stop = start + effect.width
            yield effect, range(start, stop)
            start = stop

    def factors(self) -> list[Factor]:
        return [factor for effect in self.effects for factor in effect.factors]

    def categories(self) -> dict[str, Factor]:
        """By the name of their column."""
        return {str(factor.value): factor for factor in self.factors() if factor.levels is not None}

    def inputs(self, but: Collection[int] = ()) -> list[str]:
        """The columns that the effects read, `but` for the effects at these places."""
        return input_names(effect for at, effect in enumerate(self.effects) if at not in but)

    def offset_columns(self) -> set[str]:
        return {name for offset in self.offsets for name in columns_in(offset)}

    def needed(self, idle: Collection[int]) -> list[Source]:
        """The sources that a prediction depends on."""
        if not idle:
            return self.sources
        names = self.offset_columns().union(self.inputs(but=idle))
        return [source for source in self.sources if source.name in names]


def input_names(effects: Iterable[Effect]) -> list[str]:
    factors = (factor for effect in effects for factor in effect.factors)
    return list(dict.fromkeys(name for factor in factors for name in columns_in(factor.value)))
