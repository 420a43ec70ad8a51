"""The `slopewise` command."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from slopewise.cli import export, fit, lesson, score
from slopewise.cli.terminal import remark
from slopewise.errors import InputError

app = typer.Typer(
    help="Fit linear, logistic and softmax regression to a table.",
    epilog="Start with: slopewise fit FILE --target COLUMN",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in fit.fit, score.predict, score.evaluate, score.compare, export.export, lesson.lesson:
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"slopewise {version('slopewise')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", metavar=" ", callback=_show_version, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # All that is imported lives until exit, so no collection need walk it, least of all the last.
    gc.freeze()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A stream that the caller has closed is None.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        setattr(sys, name, getattr(sys, name) or Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
    # A console that cannot show a name gets an escape for it, not a crash.
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="slopewise")
        finally:
            sys.stdout.flush()
    except InputError as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory for this; use fewer rows, columns or levels.")
    except OSError as error:
        # The disk is full, or the reader has gone, as `head` does. Flushing at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(f"{error}.")


def _fail(message: str) -> None:
    remark(f"slopewise: {message}")
    sys.exit(2)
