"""How gaps, numbers and dates are spelled. The patterns mean the same to Python's `re` and to polars."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from slopewise.errors import InputError
from slopewise.linalg import Array
from slopewise.table.base import CellType
from slopewise.table.names import quoted

PADDING = " \t\r\n\x00\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"

_SHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!", "#CALC!"),
    # In German, French, Spanish and Portuguese.
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡VALOR!", "#VALOR!"),
)
MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "?", "null", "NULL", "NaN", "nan", "<NA>", r"\N", *_SHEET_ERRORS)
)
# Stands in a sheet's cell for a formula that has no stored result.
UNCALCULATED = "#NOT_CALCULATED"
# Stands among clues for a column with too many words to be place codes.
MANY_WORDS = "many words"
# Remarks that are also clues, as they bear on how the numbers in a table's other parts are read.
CODES, RANGES = "numbers with leading zeros as categories", "ranges such as 55- as categories"
_SALES_REGIONS = ("EMEA", "APAC", "LATAM")
# In any case. Among words, these may be real levels.
MISSING_AMONG_VALUES = frozenset(("na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none", "."))

# Not NFKC, which would turn 10² into 102.
TO_ASCII = dict(
    zip("０１２３４５６７８９．，－＋％＄￦￥−–\xa0\u2009\u202f", "0123456789.,-+%$₩¥--   ", strict=True)
)
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
LEADING_ZERO = r"^0[0-9]+$"
INFINITY = r"(?i)^[-+]?inf(?:inity)?$"
# The backslash is the won or yen sign of CP949 and Shift-JIS.
CURRENCY = r"(?:(?:US|R|A|C|NZ|HK)?\$|[€£¥₩₹₽₺₪฿円元원\\]|USD|EUR|GBP|KRW|JPY|CHF|kr\.?|zł)"


def _number(mark: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?(?:[{group}][0-9]{{2}})+,[0-9]{{3}}"
    whole = rf"(?:[0-9]+|{grouped}|{lakhs})" if mark == "." else rf"(?:[0-9]+|{grouped})"
    fraction = r"\.[0-9]*" if mark == "." else ",[0-9]+"
    digits = rf"(?:{whole}(?:{fraction})?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    amount = rf"(?:{CURRENCY} *)?{digits}(?: ?(?:{CURRENCY}|%))?"
    return rf"^(?:[-+]?{amount}|{amount}-|\({amount}\)|{CURRENCY} *(?:-{digits}|\({digits}\)))$"


# By decimal mark.
NUMBER = {".": _number(".", ","), ",": _number(",", ".")}

DATE_ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<m>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?P<d>[0-9]{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<y>[12][0-9]{3})"
_ANY_YEAR = r"(?P<y>[12][0-9]{3}|[0-9]{2})"
_WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"
_WEEKDAY = rf"(?:(?:{_WEEKDAYS})[a-z]*,? )?"
_DAY_AFTER = r"(?: ?\(?[월화수목금토일月火水木金土日](?:요일|曜日)?\)?)?"
# Hours ahead of UTC: the zones of RFC 5322, and Central Europe's.
ZONES = {
    "est": -5,
    "cst": -6,
    "mst": -7,
    "pst": -8,
    "edt": -4,
    "cdt": -5,
    "mdt": -6,
    "pdt": -7,
    "cet": 1,
    "cest": 2,
}
_TIME = (
    r"(?:(?:[t:]|,? +)(?P<half>오전 |오후 )?(?P<H>[0-9]{1,2})[:.](?P<M>[0-5][0-9])"
    r"(?:[:.](?P<S>[0-6][0-9](?:[.,][0-9]+)?))?[ \u202f]?(?:(?P<ampm>[ap])\.?m\.?)? ?"
    rf"(?:z|(?P<zone>{'|'.join(ZONES)})|(?:utc|gmt)(?P<hours>[-+][0-9])?"
    r"|(?:utc|gmt)?(?P<zh>[-+][0-9]{2}):?(?P<zm>[0-9]{2})?(?: utc| \([a-z ]+\))?)?)?"
)
# For lower-case text. Groups a, b and c are day, month and year in an order that the column must settle.
# With points and a full year, the day comes first unless the user or the model says otherwise.
DATES = tuple(
    f"^{day}$" if _TIME in day else f"^{day}{_TIME}$"
    for day in (
        _YEAR + r"[-/.년年] ?(?P<m>[0-9]{1,2})[-/.월月] ?(?P<d>[0-9]{1,2})[.일日]?" + _DAY_AFTER,
        r"(?P<a>[0-9]{1,2})\. ?(?P<b>[0-9]{1,2})\. ?" + _YEAR,
        r"(?P<a>[0-9]{1,2})[-/](?P<b>[0-9]{1,2})[-/](?P<c>[12][0-9]{3}|[0-9]{2})",
        r"(?P<a>[0-9]{2})\.(?P<b>[0-9]{2})\.(?P<c>[0-9]{2})",
        rf"{_WEEKDAY}{_DAY}(?:[-/ ]|\. ?)?{_MONTH}(?:, |[-/ ])?{_ANY_YEAR}",
        # May 1-15 is a span of days.
        rf"{_WEEKDAY}{_MONTH}(?:-| +){_DAY}(?:, ?| ){_ANY_YEAR}",
        rf"{_WEEKDAY}{_MONTH}-{_DAY}-{_ANY_YEAR}",
        rf"{_WEEKDAY}{_MONTH} {_DAY}-{_YEAR}",
        rf"{_WEEKDAY}{_MONTH} +{_DAY}{_TIME} {_YEAR}",
        r"(?P<y>(?:19|20)[0-9]{2})(?:[-/]|[년年] ?)(?P<m>0[1-9]|1[0-2]|[1-9][월月])[월月]?",
        rf"{_MONTH}[- ]{_YEAR}",
        rf"{_YEAR}[- ]{_MONTH}(?:[- ]{_DAY})?",
        _YEAR + r"(?P<m>[0-9]{2})(?P<d>[0-9]{2})",
    )
)
# Months as programs abbreviate them. In a header they are as likely to name columns.
_RECENT, _MONTH_NUMBER = r"(?P<y>(?:19|20)[0-9]{2})", r"(?P<m>0?[1-9]|1[0-2])"
MONTH_CODES = (f"^{_RECENT}m{_MONTH_NUMBER}$", f"^{_MONTH_NUMBER}/{_RECENT}$", f"^{_MONTH}{_RECENT}$")
# How every number and date opens. One small pattern spares labels such as Q1 2020 all the large ones.
VALUE_OPENING = rf"(?i)^(?:[^a-z]|{CURRENCY}|inf|{_WEEKDAYS}|{'|'.join(MONTHS)})"
_plain = re.compile(PLAIN)
_to_ascii = str.maketrans(TO_ASCII)
_word = re.compile(r"[A-Za-z]{4}|[a-df-jl-qs-y/:]")
_date_like = re.compile(r"[0-9][-/.년年]|" + "|".join(MONTHS))
_digit = re.compile("[0-9]")


def is_plain(cell: str) -> bool:
    """Whether a cell is a number as a program would write it."""
    return _plain.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    if is_plain(cell):
        return True
    cell = cell.translate(_to_ascii)
    # Compiling the large patterns takes milliseconds, which words such as "Route 66" should not cost.
    if _word.search(cell):
        return False
    return bool(_digit.search(cell)) and any(re.match(pattern, cell) for pattern in NUMBER.values())


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, none of which is likely to name a column."""
    if is_number(cell) or cell.lower() in ("true", "false", "inf", "-inf"):
        return True
    cell = cell.lower()
    if len(_digit.findall(cell)) < 3 or not _date_like.search(cell):
        return False
    return any(re.match(pattern, cell) for pattern in DATES)


def iso_moment(cell: str) -> datetime | None:
    """A date or time as programs write it, in any year, and in UTC if it has an offset."""
    try:
        moment = datetime.fromisoformat(cell) if cell[4:8:3] == "--" and cell[10:11] in "T " else None
        return moment.astimezone(UTC).replace(tzinfo=None) if moment and moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def decimal_shown(cells: Iterable[str]) -> str | None:
    """The decimal mark that some of these cells prove and none contradicts."""
    shown = set()
    for cell in cells:
        if ("." in cell or "," in cell) and is_number(cell):
            if is_plain(cell):
                if not re.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}", cell):
                    shown.add(".")
            elif len(marks := [mark for mark, pattern in NUMBER.items() if re.match(pattern, cell)]) == 1:
                shown.add(marks[0])
    return shown.pop() if len(shown) == 1 else None


def na_is_place(words: Iterable[str]) -> bool:
    """Whether NA stands among two-letter codes or sales regions."""
    cells = set(words)
    others = cells - MISSING
    two_letters = len(others) >= 2 and all(map(_is_place_code, others))
    return "NA" in cells and (two_letters or not others.isdisjoint(_SALES_REGIONS))


def place_clues(words: Iterable[str]) -> set[str]:
    """A few of the words, which tell `na_is_place` as much as all of them would."""
    cells = set(words)
    others = sorted(cells - MISSING, key=_is_place_code)
    return {*others[:2], *cells.intersection(("NA", *_SALES_REGIONS))}


def _is_place_code(word: str) -> bool:
    return len(word) == 2 and word.isascii() and word.isalpha() and word.isupper()


@dataclass(frozen=True)
class Rules:
    """What is known of a table's spelling before any one column is looked at."""

    # The user's own missing markers and decimal mark.
    na: tuple[str, ...] = ()
    decimal: str | None = None
    # The decimal mark that the table's first rows show.
    shown: str | None = None
    # None where cells were not split from lines of text.
    separator: str | None = None
    # The user's order of day, month and year, and the earliest year that two digits can mean.
    dates: str | None = None
    first_year: int | None = None

    @classmethod
    def from_options(
        cls,
        na: Sequence[str] = (),
        decimal: str | None = None,
        dates: str | None = None,
        first_year: int | None = None,
        **_others: object,
    ) -> Rules:
        """Check those of the user's file options that bear on spelling."""
        mark = {"point": ".", "dot": ".", "comma": ","}.get(decimal or "", decimal)
        if mark not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {quoted(str(decimal))}.")
        if dates not in (None, *DATE_ORDERS):
            raise InputError(f"--dates must be dmy, mdy or ymd, not {quoted(str(dates))}.")
        markers = tuple(str(marker).strip(PADDING) for marker in ([na] if isinstance(na, str) else na))
        return cls(markers, mark, dates=dates, first_year=first_year)

    def for_dates(self, stored: CellType | None = None) -> CellType:
        """What is known of a column of dates: what the user says, or else what a model stored."""
        known = stored or CellType("date")
        known = replace(known, date_order=self.dates, order_is_inferred=False) if self.dates else known
        return replace(known, first_year=self.first_year or known.first_year)

    @property
    def comma_is_decimal(self) -> bool:
        """Whether the user or the first rows say so."""
        return (self.decimal or self.shown) == ","

    @property
    def point_is_decimal(self) -> bool:
        """Whether 1.234 is a little over one. Semicolons suggest a locale where it is over a thousand."""
        mark = self.decimal or self.shown
        return mark == "." if mark else self.separator != ";"

    def overturns(self, mark: str | None) -> bool:
        """Whether the table's usual decimal mark is not the stored one, and the user has not chosen."""
        return not self.decimal and mark not in (None, self.shown or ".")

    @cached_property
    def marked_levels(self) -> frozenset[str]:
        """The user's markers, also as a category of numbers or dates would spell them."""
        levels = set(self.na)
        for marker in self.na:
            # Only a whole number is respelled, since 1.10 and 1.1 may be different codes.
            if whole := re.fullmatch(r"(-?(?:0|[1-9][0-9]*))(?:\.0)?", marker):
                levels |= {whole[1], f"{whole[1]}.0"}
            elif moment := iso_moment(marker):
                levels |= {str(moment), str(moment).removesuffix(" 00:00:00")}
        return frozenset(levels)

    @property
    def marked_numbers(self) -> list[float]:
        return [float(marker) for marker in self.na if is_plain(marker)]

    def without_markers(self, numbers: Array) -> Array:
        """NaN in place of the user's markers, of which -999 matches -999.0 too."""
        markers = self.marked_numbers
        if not markers or numbers.dtype.kind == "b":
            return numbers
        numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
        return np.where(np.isin(numbers, np.array(markers, numbers.dtype)), np.nan, numbers)

    def is_missing(self, cell: str) -> bool:
        """Whether a stripped cell would be a gap in a column of numbers."""
        return cell in MISSING or cell in self.na or cell.lower() in MISSING_AMONG_VALUES


DEFAULT_RULES = Rules()
