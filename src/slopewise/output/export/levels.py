"""The cells that `predict` takes for each level, listed for engines that cannot run `match_labels`."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.design.labels import (
    SECONDS_PER_DAY,
    folded_label,
    label_text,
    match_labels,
    number_of,
    number_spellings,
)
from slopewise.table.base import Label
from slopewise.table.spelling.kinds import tidied
from slopewise.table.spelling.rules import MISSING

# Classes of the characters that `predict` sees through and an export does not: full-width ASCII, curly quotes
# and odd spaces. A cell that has one may be a known level, so it is never filled in as a new one.
TYPOGRAPHY = "\uff01-\uff5e‘’“”\u1680\u2000-\u2008\u200a\u2028\u2029\u205f"
INNER_SPACES = "\u2009\u202f\u3000"


@dataclass(frozen=True)
class Spellings:
    """Cells without their padding, each with the place of its level."""

    exact: dict[str, int]
    any_case: dict[str, int]
    # Marks of a missing value that a level would otherwise claim, as Na (sodium) would NA.
    missing: list[str]


def text_spellings(levels: Sequence[Label]) -> Spellings:
    texts = tidied(pl.Series([label_text(level) for level in levels], dtype=pl.String)).to_list()
    lower, upper = (match_labels(list(map(case, texts)), texts) for case in (str.lower, str.upper))
    numbers = list(map(number_spellings, levels))
    spelled = [form for forms in numbers for form in forms]
    owners = dict(zip(spelled, match_labels(spelled, levels), strict=True))
    exact: dict[str, int] = {}
    any_case: dict[str, int] = {}
    for place, text in enumerate(texts):
        found, forms = exact, [text]
        if lower[place] == upper[place] == place:
            found = any_case
            # Not every engine changes the case of letters beyond ASCII, and none takes ß for SS.
            forms += [] if text.isascii() else [text.lower(), text.upper(), text.title(), text.capitalize()]
            forms += [plain := folded_label(text), plain.replace("'", "’")]
        forms += [form for form in numbers[place] if owners[form] == place]
        for form in forms:
            found |= {unicodedata.normalize(unicode, form): place for unicode in ("NFC", "NFD")}
    claimed = {text.lower() for text in any_case}
    return Spellings(exact, any_case, sorted(m for m in MISSING - set(texts) if m.lower() in claimed))


def number_keys(levels: Sequence[Label], kind: str) -> dict[float, int]:
    """The place of each number, boolean or date (in seconds) among the levels."""
    keys = {number_of(level, kind): place for place, level in enumerate(levels)}
    if kind == "date":
        return {float(round(days * SECONDS_PER_DAY)): place for days, place in keys.items()}
    # A column of single precision holds the level 0.1 as 0.10000000149.
    singles = {np.float32(key): key for key in keys if key % 1}
    return keys | {
        float(single): keys[key]
        for single, key in singles.items()
        if float(str(single)) == key and float(single) not in keys
    }
