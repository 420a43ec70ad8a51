"""The command's log of a run of gradient descent."""

from dataclasses import replace
from typing import TextIO

from slopewise.fitting.descent_watching import Log
from slopewise.options import Options


def watched(options: Options, stream: TextIO) -> Options:
    return replace(options, callback=Log(stream))
