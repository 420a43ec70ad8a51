"""Things that are true of a fit and that its user must know."""

import shlex
from collections.abc import Iterable, Sequence

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """`kind` is for programs, `terms` names what it concerns, and `message` says what to do next."""

    kind: str
    terms: list[str]
    message: str

    def __str__(self) -> str:
        return self.message


def listing(names: Sequence[object], most: int = 6) -> str:
    """Join names as a sentence would: "a, b and c", or "a, b and 7 more"."""
    words = [str(name) for name in names[:most]]
    if len(names) > most:
        words.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def separating_places(findings: Iterable[Finding], names: Sequence[str]) -> list[int]:
    """Where the terms that separate the classes are among `names`. A baseline level is not among them."""
    place_of = {name: place for place, name in enumerate(names)}
    named = (term for finding in findings if finding.kind == "separation" for term in finding.terms)
    return [place_of[term] for term in named if term in place_of]


def flag(option: str, names: Sequence[str]) -> str:
    """An option with its columns, ready to paste into a shell."""
    return f"--{option} {shlex.quote(','.join(names))}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
