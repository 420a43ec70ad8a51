"""Dates and times in common spellings, as days since 1970-01-01."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
import polars as pl

from slopewise.errors import InputError
from slopewise.table.base import CellType
from slopewise.table.spelling.cells import Cells, Floats, Mask, matching
from slopewise.table.spelling.rules import DATE_ORDERS, DATES, MONTH_CODES, MONTHS, ZONES, iso_moment

# In days: about a millisecond.
SAME_MOMENT = 1e-8

# Unless the user says otherwise, two-digit years run from the first of these, as in POSIX. Those that would
# land in the second or later are as likely a birth in the 1900s as a due date. Beside dates of the 1900s,
# that is so from the third.
_FIRST_YEAR, _FAR_OFF, _SOON = 1969, 2040, 2030
# What databases and spreadsheets put in a date that was left empty, by its day.
_PLACEHOLDERS = {-25_569: "1899-12-30", -25_567: "1900-01-01"}
_EPOCH, _MONTH = datetime(1970, 1, 1), np.timedelta64(1, "M")
_MONTH_NUMBERS = {name: str(number) for number, name in enumerate(MONTHS, 1)}


def _days(year: Floats, month: Floats, day: Floats) -> Floats:
    """NaN where there is no such day."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    first, following = (m.astype("datetime64[D]").astype(np.float64) for m in (months, months + _MONTH))
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(exists, first + day - 1, np.nan)


def _first_day(year: int) -> int:
    return (datetime(year, 1, 1) - _EPOCH).days


def _likelier_order(day_first: Floats, year_first: Floats) -> str | None:
    """Days that are taken for years scatter the dates over decades, and years seldom fill a whole month."""
    for order, days, other in ("dmy", day_first, year_first), ("ymd", year_first, day_first):
        if len(days) >= 20 and 3 * np.ptp(days) < np.ptp(other):
            dates = days.astype(np.int64).astype("datetime64[D]")
            into_month = (dates - dates.astype("datetime64[M]")).astype(np.int64)
            return order if into_month.min() < 5 and into_month.max() >= 27 else None
    return None


def _field(parts: pl.DataFrame, name: str, absent: float = 0) -> Floats:
    if name not in parts.columns:
        return np.full(parts.height, absent, dtype=np.float64)
    text = parts[name]
    if name == "m":
        text = text.str.slice(0, 3).str.strip_chars_end("월月").replace(_MONTH_NUMBERS)
    elif name == "S":
        text = text.str.replace(",", ".", literal=True)
    elif name == "zone":
        text = text.replace_strict(ZONES, return_dtype=pl.Float64)
    return text.cast(pl.Float64).fill_null(absent).to_numpy()


def _time_of_day(parts: pl.DataFrame) -> Floats:
    """In days, and in UTC where an offset is given."""
    hour, zone = _field(parts, "H"), _field(parts, "zh")
    half = parts["ampm"].fill_null(parts["half"])
    hour = np.where(half.is_null().to_numpy(), hour, hour % 12 + 12 * matching(half, "p|오후"))
    minutes = (
        (hour - zone - _field(parts, "zone") - _field(parts, "hours")) * 60
        + _field(parts, "M")
        - np.copysign(_field(parts, "zm"), zone)
    )
    return np.where(hour <= 24, (minutes * 60 + _field(parts, "S")) / 86400, np.nan)


def days_of_digits(values: Floats) -> Floats | None:
    """Numbers such as 20240305 as dates, or None unless they all could be."""
    for part in (values[:100], values):
        given = part[~np.isnan(part)]
        if not len(given) or given.min() < 19e6 or given.max() > 21e6 or (given % 1).any():
            return None
    digits = np.nan_to_num(values)
    days = _days(digits // 10_000, digits // 100 % 100, digits % 100)
    return days if np.array_equal(np.isnan(days), np.isnan(values)) else None


def could_be_months(values: Floats) -> bool:
    """Whether numbers such as 7.2023 were probably written for months."""
    for part in (values[:100], values):
        given = part[~np.isnan(part)]
        if not len(given) or given.min() < 1 or given.max() > 13:
            return False
        months, years = np.divmod(np.round(given * 1e4, 6), 1e4)
        if (years % 1).any() or years.min() < 1900 or years.max() > 2099:
            return False
    return bool(np.ptp(months) and (years % 10).any())


def quick_dates(text: pl.Series) -> pl.Series | None:
    """A column of ISO dates or times, all spelled alike, parsed by polars; None if it needs a closer look."""
    first = text.first(ignore_nulls=True)
    found = re.fullmatch(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}(?:([ T])[0-9:]{8}(?:\.[0-9]+)?(Z?))?", str(first))
    # polars would also take 24-01-05, as the year 24.
    if not found or not (text.str.len_bytes() == len(found[0])).all():
        return None
    spelling = f"%Y-%m-%d{found[1]}%H:%M:%S%.f{found[2]}" if found[1] else "%Y-%m-%d"
    times = text.str.to_datetime(spelling, time_unit="us", strict=False)
    return times if times.null_count() == text.null_count() else None


def placeholder_in(days: Floats) -> str | None:
    """The earliest date, if it is one that stands for none, and no other is within ten years of it."""
    first = np.fmin.reduce(days, initial=np.inf)
    if first not in _PLACEHOLDERS or np.any((days > first) & (days < first + 3700)):
        return None
    return _PLACEHOLDERS[first]


def without_marked_days(days: Floats, markers: tuple[str, ...], known: CellType) -> Floats:
    """NaN within a millisecond of any marker that is a date."""
    for day in marked_days(markers, known):
        days = np.where(np.abs(days - day) < SAME_MOMENT, np.nan, days)
    return days


def marked_days(markers: tuple[str, ...], known: CellType) -> list[float]:
    return [day for marker in markers if (day := _day_of(marker, known)) is not None]


@lru_cache
def _day_of(marker: str, known: CellType) -> float | None:
    if moment := iso_moment(marker):
        return (moment - _EPOCH) / timedelta(days=1)
    dates = Dates(Cells("", pl.Series([marker]), np.zeros(1, np.int32), str), known)
    # A marker that reads two ways matches only cells that are written as it is.
    with suppress(InputError):
        return float(dates.read()[0][0]) if dates.found[0] else None
    return None


class Dates:
    """Which cells of a column are dates, and their values. What is `known` is the user's or the model's."""

    def __init__(self, cells: Cells, known: CellType) -> None:
        self._cells, self._known = cells, known
        self._given = known.date_order if known.date_order in DATE_ORDERS else None
        text = cells.text.str.to_lowercase()
        self._by_order = {order: np.full(len(text), np.nan) for order in DATE_ORDERS}
        self._needs_order = np.zeros(len(text), dtype=bool)
        self._lacks_century = np.zeros(len(text), dtype=bool)
        # Of cells such as 24-Jan-01, if day and year changed places.
        self._swapped = np.full(len(text), np.nan)
        left = matching(text, "[0-9]{4}|[0-9][^0-9].*[0-9]{2}")
        for pattern in *DATES, *MONTH_CODES:
            if left.any() and (spelled := left & matching(text, pattern)).any():
                self._take(spelled, text.filter(spelled).str.extract_groups(pattern).struct.unnest())
                left = left & ~spelled
        self.found: Mask = ~np.isnan(np.fmax.reduce(list(self._by_order.values())))

    def _take(self, spelled: Mask, parts: pl.DataFrame) -> None:
        time = _time_of_day(parts) if "H" in parts.columns else 0.0
        if "a" in parts.columns and "y" in parts.columns:
            is_month_first = self._given == "mdy" and not self._known.order_is_inferred
            parts = parts.rename({"y": "c"} if is_month_first else {"a": "d", "b": "m"})
        self._lacks_century[spelled] = _field(parts, "y") + _field(parts, "c") < 100
        if "a" in parts.columns:
            self._needs_order |= spelled
            a, b, c = (_field(parts, name) for name in "abc")
            first, last = self._in_full(a), self._in_full(c)
            readings = {"dmy": _days(last, b, a), "mdy": _days(last, a, b), "ymd": _days(first, b, c)}
        else:
            days = _days(self._in_full(_field(parts, "y")), _field(parts, "m"), _field(parts, "d", absent=1))
            readings = dict.fromkeys(DATE_ORDERS, days)
            if parts.columns[:3] == ["d", "m", "y"]:
                first, month, last = (_field(parts, name) for name in "dmy")
                # The starts or ends of months over some decades would pass for the days of a few years.
                if first.max() > 3 and np.median(first) < 29:
                    self._swapped[spelled] = _days(self._in_full(first), month, last) + time
        for order, days in readings.items():
            self._by_order[order][spelled] = days + time

    def _in_full(self, year: Floats) -> Floats:
        first = self._known.first_year or _FIRST_YEAR
        return np.where(year < 100, first + (year - first) % 100, year)

    def read(self) -> tuple[Floats, CellType]:
        """Each cell's value, and how it was read. All cells must be dates."""
        order = self._checked_order() if self._needs_order.any() else self._given
        days = self._by_order[order or "ymd"]
        if self._needs_order.any():
            self._check_none_were_swapped(days)
        if self._lacks_century.any():
            self._check_day_is_first(days)
            self._check_century(days)
        if order == self._given:
            return days, self._known
        return days, replace(self._known, date_order=order, order_is_inferred=True)

    def _check_none_were_swapped(self, days: Floats) -> None:
        """A spreadsheet set for the other order converts just the dates that it can misread."""
        dates = np.floor(days).astype("datetime64[D]")
        months = dates.astype("datetime64[M]").astype(int)
        day = (dates - dates.astype("datetime64[M]")).astype(int) + 1
        converted = ~self._needs_order
        is_enough = len(np.unique(dates[converted])) >= 8 and len(np.unique(day[converted])) >= 3
        if not (is_enough and np.array_equal(day <= 12, converted)):
            return
        # Swapping sound dates of one month would scatter them over the year.
        if 2 * np.ptp(months) >= np.ptp(np.where(converted, months // 12 * 12 + day - 1, months)):
            raise self._cells.fault(
                converted,
                "whose day and month a spreadsheet seems to have swapped, as only the dates with a day above "
                "12 are still text; use the original file, or write all dates one way",
            )

    def _check_day_is_first(self, days: Floats) -> None:
        """A day before a month's name is by far the commoner, so only a strong sign makes that doubtful."""
        both = ~np.isnan(self._swapped)
        is_told = self._given == "dmy" and not self._known.order_is_inferred
        if both.all() and not is_told and _likelier_order(days, self._swapped) == "ymd":
            raise self._cells.fault(
                days != self._swapped,
                "which seems to have the year first; write years in full, or pass --dates dmy if it has not",
            )

    def _check_century(self, days: Floats) -> None:
        first = self._known.first_year
        self._cells.remarks.append(f"two-digit years from {first or _FIRST_YEAR} on (--first-year)")
        far_off = _SOON if days[self._lacks_century].min() < _first_day(2000) else _FAR_OFF
        if not first and (is_doubtful := self._lacks_century & (days >= _first_day(far_off))).any():
            raise self._cells.fault(
                is_doubtful,
                "which could be in the 1900s or the 2000s; pass the earliest year that two digits can mean, "
                "as in --first-year 1930 or --first-year 2000",
            )

    def _checked_order(self) -> str:
        order = self._given or self._order()
        first = DATE_ORDERS[order]
        if (unfit := np.isnan(self._by_order[order])).any():
            raise self._cells.fault(
                unfit, f"but its dates should have the {first} first; write them one way, or check --dates"
            )
        self._cells.remarks.append(f"dates with the {first} first")
        return order

    def _order(self) -> str:
        readings = self._by_order
        failures = {order: self._cells.rows(np.isnan(days)) for order, days in readings.items()}
        best = [order for order in readings if failures[order] == min(failures.values())]
        # 15/01/24 reads both ways, so a cell or two that read only one way may be mistyped.
        both = ~np.isnan(readings["dmy"] + readings["ymd"])
        if "mdy" not in best and np.count_nonzero(~both) <= min(2, len(both) / 10):
            likely = _likelier_order(readings["dmy"][both], readings["ymd"][both])
            if likely in best:
                return str(likely)
            if likely or best == ["ymd"]:
                self._require_same("dmy", "ymd")
        if not failures[best[0]]:
            for other in best[1:]:
                self._require_same(best[0], other)
        return best[0]

    def _require_same(self, order: str, other: str) -> None:
        if (differ := self._by_order[order] != self._by_order[other]).any():
            raise self._cells.fault(
                differ,
                f"which could have the {DATE_ORDERS[order]} or the {DATE_ORDERS[other]} first; "
                f"pass --dates {order} or --dates {other}",
            )
