"""Levels of categories and labels of classes: finding, merging and matching them."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np

from slopewise.errors import InputError
from slopewise.findings import Finding, listing
from slopewise.linalg import Array
from slopewise.table.base import CellType, Column, Label
from slopewise.table.names import quoted
from slopewise.table.spelling.rules import iso_moment

# A date is a count of days, and its label is exact to the second.
SECONDS_PER_DAY = 86_400
# So many are sooner searched for than all levels are indexed.
_FEW_LABELS = 8
# AA, Aa, aa, A/a, AaBb: the case of a genotype is its meaning.
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2)+")
# An exponent needs its sign, as 2E3 is more often a code.
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+][0-9]{1,3})?")
# A workbook's 16:20:00 is 16:20 or 4:20 PM in the CSV that is saved from it.
_CLOCK = re.compile(r"(?i)([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9])(?:\.0+)?)?(?:\s?([ap])m)?")
# The apostrophe that keeps a spreadsheet from running a level such as -5 to 0, as in `predict`'s output.
_GUARD = re.compile(r"^'(?= ?[-+=@])")
# Full-width ASCII and curly quotes. Not NFKC, which would make one level of m² and m2.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("‘’“”", "''\"\"")


def label_text(label: Label) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() and abs(label) < 1e18 else label)


def codes_and_labels(column: Column) -> tuple[Array, list[Label]]:
    """Any column as codes into its sorted labels, with -1 where missing."""
    if column.type.kind == "text":
        return column.values, list(column.levels)
    distinct, codes = column.coded
    return codes, _labels_of(distinct, column.type.kind)


def _labels_of(distinct: Array, kind: str) -> list[Label]:
    if kind == "boolean":
        return [bool(value) for value in distinct]
    if kind == "date":
        moments = np.round(distinct * SECONDS_PER_DAY).astype("datetime64[s]")
        return [str(moment).removesuffix("T00:00:00") for moment in moments]
    if np.all((distinct == np.round(distinct)) & (np.abs(distinct) < 1e18)):
        return [int(value) for value in distinct.tolist()]
    # By way of its shortest spelling, a float32 0.1 is the label 0.1.
    return [float(str(value)) for value in distinct]


def number_of(label: Label, kind: str) -> float:
    """The value that a label stands for, in a column that is not text."""
    if kind != "date":
        return float(label)
    return int(np.datetime64(str(label), "s").astype(np.int64)) / SECONDS_PER_DAY


def used_labels(
    name: str, codes: Array, labels: Sequence[Label], weights: Array | None
) -> tuple[list[Label], Array, list[Finding]]:
    """The labels that occur and the weight of each, with variants of one spelling merged."""
    if weights is None and len(labels) <= 4:
        totals = np.array([np.count_nonzero(codes == code) for code in range(len(labels))], np.float64)
    else:
        totals = np.bincount(np.add(codes, 1, dtype=np.intp), weights, len(labels) + 1)[1:].astype(np.float64)
    total_of = totals.tolist().__getitem__
    alike: dict[str, list[int]] = defaultdict(list)
    for index in np.flatnonzero(totals).tolist():
        alike[folded_label(labels[index])].append(index)
    merged = dict(sorted((max(group, key=total_of), group) for group in _same_meaning(alike, labels)))
    changes = [(labels[at], labels[best]) for best, group in merged.items() for at in group if at != best]
    dotted = [labels[max(alike[key], key=total_of)] for key in alike if key[-1:] == "." and key[:-1] in alike]
    weight = np.array([sum(map(total_of, group)) for group in merged.values()])
    return [labels[best] for best in merged], weight, _similar_labels(name, changes, dotted)


def _same_meaning(alike: Mapping[str, list[int]], labels: Sequence[Label]) -> Iterator[list[int]]:
    """The groups of labels that fold alike, split again where their case is their meaning."""
    cased_letters = [key for key, group in alike.items() if len(group) > 1 and len(key) == 1]
    # A lone A against a, or much of an alphabet in both cases, is a code too.
    letters_are_codes = len(alike) == 1 or len(cased_letters) >= 6
    for key, group in alike.items():
        if len(group) > 1 and (_GENOTYPE.fullmatch(key) or (letters_are_codes and key in cased_letters)):
            spellings = defaultdict(list)
            for index in group:
                spellings[str(labels[index]).strip()].append(index)
            yield from spellings.values()
        else:
            yield group


def _similar_labels(name: str, changes: list[tuple[Label, Label]], dotted: list[Label]) -> list[Finding]:
    messages = []
    if changes:
        pairs = listing([f"{quoted(str(old))} as {quoted(str(new))}" for old, new in changes])
        messages.append(
            f"In {name}, {pairs} {'was' if len(changes) == 1 else 'were'} counted, "
            "as they differ only by case, spaces or typography; rename them to keep them apart."
        )
    if dotted:
        messages.append(
            f"In {name}, only a full stop sets {listing([quoted(str(label)) for label in dotted])} "
            "apart from another value; if they mean the same, remove it."
        )
    return [Finding("similar_labels", [name], message) for message in messages]


def match_labels(given: Sequence[Label], known: Sequence[Label], by_value: bool = True) -> Array:
    """The place of each given label among the known ones, or -1: by its text, in any case, or by value."""
    if list(given) == list(known):
        return np.arange(len(known))
    if len(given) <= _FEW_LABELS and all(isinstance(label, str) and label in known for label in given):
        return np.array([known.index(label) for label in given], dtype=np.intp)
    exact = {label_text(label).strip(): place for place, label in enumerate(known)}
    places = [exact.get(label_text(label).strip(), -1) for label in given]
    if -1 in places:
        loose: dict[str, int] = {}
        for place, label in enumerate(known):
            key = _loose_key(label)
            loose[key] = -1 if key in loose or _GENOTYPE.fullmatch(key) else place
        # True is 1, but only where one side is a real boolean.
        loose |= {str(int(label)): place for place, label in enumerate(known) if isinstance(label, bool)}
        for at, label in enumerate(given):
            if places[at] < 0:
                as_number = exact.get(str(int(label)), -1) if isinstance(label, bool) else -1
                places[at] = loose.get(_loose_key(label), as_number)
    if by_value and -1 in places:
        values = {at: _value_of(given[at]) for at, place in enumerate(places) if place < 0}
        if any(value is not None for value in values.values()) and not any(map(_is_dotted_code, known)):
            owners: dict[object, int] = {None: -1}
            for place, value in enumerate(map(_value_of, known)):
                owners[value] = -1 if value in owners else place
            for at, value in values.items():
                places[at] = owners.get(value, -1)
    return np.array(places, dtype=np.intp)


def _loose_key(label: Label) -> str:
    return _GUARD.sub("", folded_label(label))


def _is_dotted_code(label: Label) -> bool:
    """Among such text as a version or a diagnosis, 1.10 is not 1.1."""
    return isinstance(label, str) and "." in label and bool(_NUMBER.fullmatch(label.strip()))


def _value_of(label: Label) -> Decimal | datetime | timedelta | None:
    """The number, to its last digit, the moment or the time of day that a label spells."""
    text = label_text(int(label) if isinstance(label, bool) else label).strip()
    if isinstance(label, float) and label % 1 and len(text) > 16 and float(np.float32(label)) == label:
        # A float32 categorical holds 0.1 as 0.10000000149011612.
        text = str(np.float32(label))
    if clock := _CLOCK.fullmatch(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        return timedelta(hours=hour, minutes=int(clock[2]), seconds=int(clock[3] or 0))
    return Decimal(text) if _NUMBER.fullmatch(text) else iso_moment(text)


def number_spellings(label: Label) -> list[str]:
    """How a column of integers or floats would write a label that is a number."""
    if not isinstance(value := _value_of(label), Decimal):
        return []
    whole, _, fraction = f"{value:f}".partition(".")
    return [f"{whole}.{digits}"] if (digits := fraction.rstrip("0")) else [whole, f"{whole}.0"]


def respelled(column: Column, label: Label) -> Column:
    """A column that lacks the label as written, with the label in place of its other spellings."""
    codes, labels = codes_and_labels(column)
    same = match_labels(labels, [label]) == 0
    if not same.any() or 0 in match_labels(labels, [label], by_value=False):
        return column
    levels = tuple(label if is_same else own for own, is_same in zip(labels, same, strict=True))
    return Column(column.name, CellType("text"), codes, levels)


def require_label(wanted: Label, known: Sequence[Label], name: str) -> int:
    place = int(match_labels([wanted], known)[0])
    if place < 0:
        options = listing([quoted(label_text(label)) for label in known], 12)
        raise InputError(f"{name} has no value {quoted(label_text(wanted))}; it has {options}.")
    return place


def folded_label(label: Label) -> str:
    text = label_text(label)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TO_ASCII)
    return " ".join(text.split()).casefold()
