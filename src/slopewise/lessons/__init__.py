"""Five short lessons. Each is a list of steps: some words, then the code that they describe."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from importlib import resources
from typing import Any

from slopewise.errors import InputError
from slopewise.findings import listing

NAMES = ("linear", "logistic", "classify", "softmax", "xor")


@dataclass(frozen=True)
class Step:
    words: str
    code: str


def steps_of(name: str) -> list[Step]:
    """A lesson is a script in which each `# %%` starts a step, and the comment under it is the words."""
    if name not in NAMES:
        raise InputError(f"There is no lesson {name!r:.40}; the lessons are {listing(NAMES)}.")
    script = resources.files(__name__).joinpath(f"{name}.py").read_text(encoding="utf-8")
    steps = []
    for cell in script.split("# %%\n")[1:]:
        comment, _, code = cell.partition("\n\n")
        steps.append(Step("\n".join(line[2:] for line in comment.splitlines()), code.strip()))
    return steps


def title_of(name: str) -> str:
    return steps_of(name)[0].words.splitlines()[0]


def run(name: str) -> None:
    """Print each step, and what its code prints."""
    variables: dict[str, Any] = {}
    for step in steps_of(name):
        print(step.words, end="\n\n")
        if step.code:
            print(textwrap.indent(step.code, "    >>> ", lambda line: bool(line.strip())), end="\n\n")
            exec(step.code, variables)
            print()
