"""Arrow's extension types, in which pandas saves periods and intervals, as pandas itself spells them."""

from __future__ import annotations

import json

import numpy as np
import polars as pl

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# NumPy's unit for a frequency, where it has another name. Most are those of pandas before 2.2.
_UNITS = {"A": "Y", "H": "h", "T": "m", "min": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_INTERVALS = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]", "neither": "({}, {})"}


def disguised(file: bytes) -> bytes:
    """An Arrow file with pandas' types renamed, as pyarrow garbles categories of types that it knows."""
    # The schema holds a name between its length and a zero.
    for name in b"\x0d\0\0\0pandas.period\0", b"\x0f\0\0\0pandas.interval\0":
        file = file.replace(name, name.upper())
    return file


def unwrapped(series: pl.Series) -> pl.Series:
    """Periods and intervals as text, any other extension as what it wraps, and the rest as they are."""
    if not isinstance(dtype := series.dtype, pl.BaseExtension):
        return series
    kind, stored = dtype.ext_name().lower(), series.ext.storage()
    if kind not in ("pandas.period", "pandas.interval"):
        return stored.cast(pl.Boolean) if kind == "arrow.bool8" else stored
    details, stored = json.loads(dtype.ext_metadata() or ""), stored.alias("")
    distinct = stored.drop_nulls().unique().sort()
    if kind == "pandas.period":
        texts = _periods(distinct.to_numpy(), details["freq"])
    else:
        texts = [_INTERVALS[details["closed"]].format(*ends.values()) for ends in distinct]
    return pl.Series(series.name, texts, pl.String).gather(stored.rank("dense") - 1)


def _periods(counts: np.ndarray, frequency: str) -> list[str]:
    """Each period is stored as a count of its units since 1970."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit == "Q":
        return [f"{1970 + count // 4}Q{count % 4 + 1}" for count in counts]
    if unit == "W":
        last_days = (7 * counts - 4 + _WEEKDAYS.index(anchor)).astype("M8[D]")
        return [f"{last - np.timedelta64(6, 'D')}/{last}" for last in last_days]
    unit = _UNITS.get(unit, unit)
    times = np.busday_offset(np.datetime64(0, "D"), counts) if unit == "B" else counts.astype(f"M8[{unit}]")
    return [str(time).replace("T", " ") + ":00" * (unit == "h") for time in times]
