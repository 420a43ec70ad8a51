"""Arguments and flags that commands share, those made from the declared options among them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from slopewise.options import DECLARED, SWITCH

Function = Callable[..., None]


class Flag(click.Option):
    """One that the help lists under a heading."""

    def __init__(self, *spellings: Any, heading: str, **settings: Any) -> None:
        super().__init__(*spellings, **settings)
        self.heading = heading


class Command(click.Command):
    def get_short_help_str(self, limit: int = 45) -> str:
        """The whole first sentence, which the list of commands wraps."""
        return super().get_short_help_str(limit=1000)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (line := flag.get_help_record(ctx)):
                sections.setdefault(getattr(flag, "heading", "Options"), []).append(line)
        for heading, lines in sections.items():
            with formatter.section(heading):
                formatter.write_dl(lines)


def joined(_context: click.Context, _flag: click.Parameter, values: tuple[str, ...]) -> str | None:
    """A repeated flag is a single list with commas."""
    return ",".join(values) if values else None


table_file = click.argument(
    "file", help="CSV, Excel, Parquet and the like; a folder or glob; or - for stdin."
)
model_file = click.argument("model", type=Path, metavar="MODEL.json", help="A model saved by fit --out.")
json_flag = click.option("--json", is_flag=True, help="Print the figures as JSON, and nothing else.")
effects_flag = click.option("--effects", is_flag=True, help="Add each column's average marginal effect.")
threshold_flag = click.option(
    "--threshold",
    type=float,
    metavar="NUMBER",
    help="The probability above which a logistic model says yes; 0.5 by default.",
)


def with_options(names: Iterable[str]) -> Callable[[Function], Function]:
    """A flag for each of these options. It arrives as text, which `Options` checks, or as None."""

    def decorate(function: Function) -> Function:
        for name in reversed(list(names)):
            if DECLARED[name].metadata["kind"].metavar is not None:
                function = _flag(name)(function)
        return function

    return decorate


def _flag(name: str) -> Callable[[Function], Function]:
    declared, flag = DECLARED[name], name.replace("_", "-")
    kind = declared.metadata["kind"]
    is_switch = kind is SWITCH
    return click.option(
        f"--{flag}/--no-{flag}" if is_switch and declared.default is not False else f"--{flag}",
        cls=Flag,
        heading=declared.metadata["group"],
        help=declared.metadata["help"],
        metavar=kind.metavar,
        is_flag=is_switch or None,
        default=None,
        multiple=kind.repeats,
        callback=joined if kind.repeats else None,
    )
