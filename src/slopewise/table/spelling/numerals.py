"""Numbers as people write them: either decimal mark, thousands separators, currency and percent signs."""

from __future__ import annotations

import numpy as np
import polars as pl

from slopewise.table.base import BOTH_MARKS, CellType
from slopewise.table.names import quoted
from slopewise.table.spelling.cells import Cells, Floats, Mask, matching
from slopewise.table.spelling.rules import (
    CODES,
    CURRENCY,
    INFINITY,
    LEADING_ZERO,
    NUMBER,
    PADDING,
    RANGES,
    TO_ASCII,
    Rules,
)

# Ages and years in fives, whose trailing dash is no minus sign.
_RANGE = "^(?:[0-9]?|10|1[89][0-9]|20[0-9])[05] ?-$"
# Signs that can stand for one currency. A bare $ is any country's.
_SAME_MONEY = (
    *("$ US$ USD", "$ R$", "$ A$", "$ C$", "$ NZ$", "$ HK$"),
    *("€ EUR", "£ GBP", "₩ 원 KRW \\", "¥ 円 JPY \\", "¥ 元", "kr kr."),
)
_MARK_NAMES = {".": "point", ",": "comma"}
_FIX = "pass --decimal . or --decimal , or write all numbers one way"


def quick_numbers(text: pl.Series, rules: Rules, stored: CellType | None) -> tuple[Floats, str | None] | None:
    """The values and decimal mark of a column of bare numbers and gaps, or None if it needs a closer look."""
    comma = rules.comma_is_decimal
    if not (comma or rules.point_is_decimal) or (stored and rules.overturns(stored.decimal)):
        return None
    first = str(text.first(ignore_nulls=True) or "").strip(PADDING)
    if first[:1].isalpha() and not rules.is_missing(first):
        return None
    # The first few cells spare a long column of words the work.
    for part in (text.head(50), text) if len(text) > 5000 else (text,):
        cells = part.str.strip_chars(PADDING)
        if comma and cells.str.contains(".", literal=True).any():
            return None
        values = (cells.str.replace(",", ".", literal=True) if comma else cells).cast(
            pl.Float64, strict=False
        )
        others = cells.filter(~values.is_finite().fill_null(False)).drop_nulls().unique()
        if not all(map(rules.is_missing, others)):
            return None
    if values.null_count() == len(values) or (stored is None and cells.str.contains(LEADING_ZERO).any()):
        return None
    return values.to_numpy(), "," if comma else None


class Numerals:
    """Which cells of a column are numbers, and their values."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        # Excel's accounting format writes zero as a currency sign and a dash, and may set a minus apart.
        text = cells.text.str.replace_many(TO_ASCII)
        text = text.str.replace(f"^(?:({CURRENCY}) *-|- *({CURRENCY}))$", "${1}0${2}")
        self._text = text.str.replace(f"^- +([0-9].*{CURRENCY})$", "-${1}")
        infinite = matching(self._text, INFINITY)
        self._fits = {mark: matching(self._text, pattern) | infinite for mark, pattern in NUMBER.items()}
        self.found: Mask = self._fits["."] | self._fits[","]
        self.percent: Mask = matching(self._text, "%") & self.found
        # Known once the numbers are read.
        self.currency: str | None = None

    def as_labels(self) -> str | None:
        """Why the numbers are no amounts: they are like postcodes, or head age groups and periods."""
        numbers = self._text.filter(self.found)
        if matching(numbers, LEADING_ZERO).any() and matching(numbers, "^[0-9]+$").all():
            return CODES
        return RANGES if matching(numbers, _RANGE).all() else None

    def read(self, rules: Rules, stored: CellType | None) -> tuple[Floats, str | None]:
        """Each distinct cell's value (NaN for a word), and the decimal mark if it is worth storing."""
        cells, text = self._cells, self._text
        mark = rules.decimal or self._decimal(rules, stored)
        if (unfit := self.found & ~self._fits[mark]).any():
            raise cells.fault(
                unfit,
                f"which is not a number with a decimal {_MARK_NAMES[mark]}; "
                "write the whole column one way, or check --decimal",
            )
        self._read_currency(stored.currency if stored else None)
        bare = text.str.replace_all(rf"{CURRENCY}|[ '’)%{',' if mark == '.' else '.'}]", "")
        bare = bare.str.replace_many({"(": "-", ",": "."}).str.replace("^(.*)-$", "-$1")
        values = np.where(self.found, bare.cast(pl.Float64, strict=False).to_numpy(), np.nan)
        if (percent := self.percent).any():
            if (without := self.found & ~percent & (values != 0)).any():
                raise cells.fault(
                    min(percent, without, key=cells.rows),
                    "but only some of its numbers have a percent sign; give it to all or to none",
                )
            # Moving the exponent gives the very float that 0.123 would; dividing 12.3 by 100 may not.
            shifted = (bare + "e-2").cast(pl.Float64, strict=False).to_numpy()
            values = np.where(np.isnan(shifted), values / 100, shifted)
            cells.remarks.append("percentages as fractions")
            cells.clues.add("%")
        if mark == "." and matching(text, ",").any():
            cells.remarks.append("commas as thousands separators")
            return values, mark
        return values, "," if mark == "," else None

    def _read_currency(self, fitted: str | None) -> None:
        signs = self._text.str.extract(f"({CURRENCY})")
        if len(used := signs.filter(self.found).drop_nulls().unique(maintain_order=True)) > 1:
            other = signs.ne(used[0]).fill_null(False).to_numpy() & self.found
            raise self._cells.fault(
                other, f"but also amounts in {quoted(used[0])}; convert them to one currency"
            )
        self._cells.clues.update(used)
        self.currency = used[0] if len(used) else None
        both = {sign for sign in (self.currency, fitted) if sign}
        if len(both) > 1 and not any(both.issubset(same.split()) for same in _SAME_MONEY):
            raise self._cells.fault(
                signs.is_not_null().to_numpy() & self.found,
                f"but the model was fitted on amounts in {quoted(str(fitted))}; convert the column",
            )

    def _decimal(self, rules: Rules, stored: CellType | None) -> str:
        cells, point, comma = self._cells, self._fits["."], self._fits[","]
        either = point & comma & matching(self._text, "[.,]")
        as_point, as_comma = cells.rows(point & ~comma), cells.rows(comma & ~point)
        own = None if as_point == as_comma == 0 else "." if as_point >= as_comma else ","
        if not either.any():
            return own or rules.shown or "."
        # Nobody counts thousandths of a won or a yen, whatever mark the other columns use.
        if own is None and matching(self._text.filter(either), r"[¥₩円원\\].*,|,.*[¥₩円원]").all():
            return "."
        # A worksheet's own numbers are always spelled with a point.
        native = rules.separator is None and not matching(self._text.filter(either), ",").any()
        if own is None and stored and stored.decimal == BOTH_MARKS and not native:
            raise cells.fault(
                either,
                f"where the mark could separate decimals or thousands, as the files differ in it; {_FIX}",
            )
        if own is None and rules.shown and stored and rules.overturns(stored.decimal) and not native:
            raise cells.fault(
                either,
                f"where other columns have a decimal {_MARK_NAMES[rules.shown]} but this one had a decimal "
                f"{_MARK_NAMES[str(stored.decimal)]} in the model or in other files; {_FIX}",
            )
        mark = own or rules.shown or self._customary_decimal(either, rules, stored)
        if mark is None or rules.shown not in (None, mark):
            raise cells.fault(
                either, "where the mark could separate decimals or thousands; pass --decimal . or --decimal ,"
            )
        return mark

    def _customary_decimal(self, either: Mask, rules: Rules, stored: CellType | None) -> str | None:
        """The mark for a table in which no cell settles it, or None if custom does not either."""
        doubtful = self._text.filter(either)
        points_only = not matching(doubtful, ",").any()
        if stored and stored.decimal in NUMBER:
            return None if stored.decimal == rules.separator and points_only else stored.decimal
        if rules.separator in (None, ",") or matching(doubtful, r"[$£¥₩円원\\]").any():
            return "."
        return "." if points_only and (stored or rules.point_is_decimal) else None
