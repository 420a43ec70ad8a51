"""The `slopewise` command."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from pathlib import Path

import click

from slopewise.cli import export, fit, lesson, score
from slopewise.cli.terminal import remark
from slopewise.errors import InputError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of their use."""
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[fit.fit, score.predict, score.evaluate, score.compare, export.export, lesson.lesson],
    epilog="Start with: slopewise fit FILE --target COLUMN",
    context_settings={"max_content_width": 120},
)
@click.version_option(package_name="slopewise", message="%(prog)s %(version)s")
def app() -> None:
    """Fit linear, logistic and softmax regression to a table."""


def main() -> None:
    # All that is imported lives until exit, so no collection need walk it, least of all the last.
    gc.freeze()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Being told to stop then removes drafts and spilled rows, as Ctrl-C does. nohup has its way.
    for stop in (signal.SIGTERM, signal.SIGHUP) if sys.platform != "win32" else ():
        if signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, _stop)
    # A stream that the caller has closed is None.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        setattr(sys, name, getattr(sys, name) or Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
    # A console that cannot show a name gets an escape for it, not a crash.
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="slopewise", standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            print(error.format_message())
            sys.exit(2)
        finally:
            sys.stdout.flush()
    except click.UsageError as error:
        _fail(f"{error.format_message()} (See {error.ctx.command_path + ' ' if error.ctx else ''}--help.)")
    except click.Abort as abort:
        # Click takes the end of any file for that of a prompt.
        if isinstance(abort.__cause__, EOFError):
            raise abort.__cause__ from None
        sys.exit(130)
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


def _stop(number: int, _frame: object) -> None:
    # The compiler's callbacks swallow exceptions, so the alarm ends what this exit does not.
    signal.alarm(3)
    sys.exit(128 + number)


def _fail(message: str) -> None:
    remark(f"slopewise: {message}")
    sys.exit(2)
