"""Flags made from the declared options."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from slopewise.options import DECLARED

Command = Callable[..., None]

_METAVARS = {bool: " ", int: "N", float: "NUMBER", str: "TEXT"}

TableFile = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="CSV, Excel, Parquet and the like; a folder or glob; or - for stdin."
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.json", help="A model saved by fit --out.")]
Json = Annotated[
    bool, typer.Option("--json", metavar=" ", help="Print the figures as JSON, and nothing else.")
]
Effects = Annotated[
    bool, typer.Option("--effects", metavar=" ", help="Add each column's average marginal effect.")
]
Threshold = Annotated[
    float | None, typer.Option(help="The probability above which a logistic model says yes; 0.5 by default.")
]


def with_options(names: Iterable[str]) -> Callable[[Command], Command]:
    """Replace a command's **options by a flag for each.

    A flag that is not given arrives as None, and one that is repeated as a single list with commas.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command, eval_str=True)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters += [_parameter(name) for name in names if DECLARED[name].metadata["kind"].flag_type]

        @wraps(command)
        def joined(**given: Any) -> None:
            lists = {
                name: value for name, value in given.items() if name in DECLARED and isinstance(value, list)
            }
            command(**given | {name: ",".join(value) for name, value in lists.items()})

        joined.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        joined.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return joined

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    declared, flag = DECLARED[name], name.replace("_", "-")
    kind = declared.metadata["kind"]
    spelling = (
        f"--{flag}/--no-{flag}" if kind.flag_type is bool and declared.default is not False else f"--{flag}"
    )
    option = typer.Option(
        spelling,
        help=declared.metadata["help"],
        metavar=kind.metavar or _METAVARS[kind.flag_type],
        rich_help_panel=declared.metadata["group"],
    )
    annotation: Any = Annotated[(list[str] if kind.repeats else kind.flag_type) | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
