"""Named expressions, arranged into one SELECT so that each is computed once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from slopewise.errors import InputError
from slopewise.output.export.dialects import Dialect

TABLE_ALIAS = "raw_rows"


@dataclass(frozen=True)
class Sql:
    text: str
    # The named expressions that it reads. With none, it reads only the table.
    uses: tuple[str, ...] = ()


class Query:
    """Each name belongs to the first step of a WITH clause that follows all that it uses."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._named: dict[Sql, str] = {}
        self._step: dict[str, int] = {}
        self._counts: Counter[str] = Counter()

    def name(self, stem: str, value: Sql) -> Sql:
        if value not in self._named:
            self._counts[stem] += 1
            # ClickHouse would read an output such as p_1 in place of a step's column of that name.
            name = self._named[value] = f"sw_{stem}_{self._counts[stem]}"
            self._step[name] = 1 + max((self._step[used] for used in value.uses), default=0)
        return Sql(self._named[value], (self._named[value],))

    def select(self, outputs: Mapping[str, Sql], table: str) -> str:
        dialect, definitions = self._dialect, {name: value for value, name in self._named.items()}
        needed = dict.fromkeys(name for value in outputs.values() for name in value.uses)
        last = max((self._step[name] for name in needed), default=0)

        def select(columns: list[str], step: int) -> str:
            if len(columns) > dialect.habits.max_columns:
                raise InputError(
                    f"This query needs {len(columns):,} columns at once and {dialect.name} allows "
                    f"{dialect.habits.max_columns:,}; carry fewer with --keep, or export to onnx."
                )
            source = f"slopewise_{step}" if step else f"{table} AS {TABLE_ALIAS}"
            return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}"

        final = select([f"{v.text} AS {dialect.identifier(name)}" for name, v in outputs.items()], last)
        steps = []
        # From the last step back, so that each carries only what a later one reads.
        for step in range(last, 0, -1):
            carried = [name for name in needed if self._step[name] < step]
            own = [name for name in needed if self._step[name] == step]
            body = select([*carried, *(f"{definitions[name].text} AS {name}" for name in own)], step - 1)
            steps.append(f"slopewise_{step} AS (\n{body} {dialect.habits.fence}".rstrip() + "\n)")
            needed = dict.fromkeys([*carried, *(used for name in own for used in definitions[name].uses)])
        return ("WITH " + ", ".join(reversed(steps)) + "\n" if steps else "") + final + "\n"
