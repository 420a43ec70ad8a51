"""What differs between databases. SQLGlot knows most of it, and `_HABITS` holds the rest."""

from __future__ import annotations

import csv
import math
import re
from dataclasses import dataclass, replace
from functools import cache

import sqlglot
from sqlglot import exp

from slopewise.errors import InputError
from slopewise.findings import listing
from slopewise.output.export.levels import INNER_SPACES, TYPOGRAPHY
from slopewise.output.export.walk import refuse_unwritable
from slopewise.table.base import CellType, Label
from slopewise.table.names import quoted
from slopewise.table.spelling.rules import MISSING, MISSING_AMONG_VALUES, PADDING


@dataclass(frozen=True)
class Habits:
    """Templates in the database's own SQL, where _a is a column. None means the common one will do."""

    # Since 1970-01-01.
    microseconds: str
    # NULL in place of NaN.
    number: str | None = None
    # Without padding, and compared letter by letter.
    text: str | None = None
    # Whether a date is ISO. Left alone, databases take 13/01/24 for the year 13, or 20240305 for seconds.
    is_iso: str | None = None
    # Whether it is a date such as 20240305.
    is_digits: str | None = None
    # Whether text holds one of `_ODD`, a tab or a line break.
    is_odd: str | None = None
    # Whether the cell is text, and not a number that only prints like it. None if that cannot be asked.
    is_text: str | None = None
    greatest: str = "GREATEST"
    # Stops the planner pasting a step's expressions into every use of them, which multiplies the work.
    fence: str = ""
    max_columns: float = math.inf


_SPACES = "".join(space for space in PADDING if space >= " ")
_ENDS = f"^[[:space:]{_SPACES}]+|[[:space:]{_SPACES}]+$"
_ODD = TYPOGRAPHY + INNER_SPACES
# TIMESTAMP would drop a time's zone, and TIMESTAMPTZ would give the session's to a time with none.
_ZONED_OR_NOT = (
    "CASE WHEN CAST(_a AS TEXT) ~ '.*:.*[-+].*' THEN {0}(_a AS TIMESTAMPTZ)) ELSE {0}(_a AS TIMESTAMP)) END"
)
_POSTGRES = Habits(
    _ZONED_OR_NOT.format("EXTRACT(EPOCH FROM CAST") + " * 1000000", fence="OFFSET 0", max_columns=1664
)
_SPARK = Habits("UNIX_MICROS(CAST(_a AS TIMESTAMP))")
_TRINO = Habits(
    "TO_UNIXTIME(WITH_TIMEZONE(CAST(_a AS TIMESTAMP), 'UTC')) * 1e6",
    number="IF(IS_NAN(CAST(_a AS DOUBLE)), NULL, CAST(_a AS DOUBLE))",
)
_HABITS = {
    "sqlite": Habits(
        "ROUND((JULIANDAY(_a) - 2440587.5) * 864e5) * 1e3",
        is_digits="CAST(_a AS NUMERIC) = _a AND CAST(_a AS NUMERIC) BETWEEN 19e6 AND 21e6",
        is_odd=f"_a GLOB '*[{_ODD}' || CHAR(9) || '-' || CHAR(13) || ']*'",
        # A bare CAST would read NA, or an empty cell, as 0.
        number="CASE WHEN CAST(_a AS NUMERIC) = _a THEN CAST(_a AS REAL) END",
        is_text="TYPEOF(_a) = 'text'",
        greatest="MAX",
        fence="LIMIT -1 OFFSET 0",
        max_columns=2000,
    ),
    "duckdb": Habits(
        _ZONED_OR_NOT.format("EPOCH_US(TRY_CAST"),
        number="NULLIF(TRY_CAST(_a AS DOUBLE), CAST('NaN' AS DOUBLE))",
        is_digits="TRY_CAST(CAST(_a AS TEXT) AS DOUBLE) BETWEEN 19e6 AND 21e6",
        is_text="TYPEOF(_a) = 'VARCHAR'",
    ),
    "postgres": replace(_POSTGRES, is_text="CAST(PG_TYPEOF(_a) AS TEXT) ~ '^(text|character)'"),
    "mysql": Habits(
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', _a)",
        number="CASE WHEN CAST(_a AS CHAR) REGEXP '^ *[-+]?[.]?[0-9][-+.0-9eE]* *$' "
        "THEN CAST(_a AS DOUBLE) END",
        text=f"REPLACE(REGEXP_REPLACE(CONVERT(_a USING utf8mb4), '{_ENDS}', ''), '\xa0', ' ') "
        "COLLATE utf8mb4_bin",
        fence="LIMIT 18446744073709551615",
        max_columns=4096,
    ),
    "tsql": Habits(
        "DATEDIFF_BIG(MICROSECOND, '1970-01-01', CAST(_a AS DATETIME2))",
        number="CAST(_a AS FLOAT)",
        text="TRIM(NCHAR(9) + NCHAR(10) + NCHAR(13) + NCHAR(32) + NCHAR(160) FROM CAST(_a AS NVARCHAR(4000)))"
        " COLLATE Latin1_General_100_BIN2",
        is_iso="CONVERT(VARCHAR(40), _a, 126) LIKE '____-__-__%'",
        is_odd=f"_a LIKE N'%[{_ODD}' + NCHAR(9) + '-' + NCHAR(13) + ']%'",
        max_columns=4096,
    ),
    "bigquery": Habits(
        "UNIX_MICROS(CAST(_a AS TIMESTAMP))",
        number="IF(IS_NAN(CAST(_a AS FLOAT64)), NULL, CAST(_a AS FLOAT64))",
        max_columns=10_000,
    ),
    "snowflake": Habits("DATE_PART(EPOCH_MICROSECOND, CAST(_a AS TIMESTAMP_NTZ))"),
    "redshift": replace(_POSTGRES, fence="", max_columns=1600),
    "spark": _SPARK,
    "databricks": _SPARK,
    "trino": _TRINO,
    "athena": _TRINO,
    "clickhouse": Habits(
        "toUnixTimestamp64Micro(toDateTime64(_a, 6, 'UTC'))",
        number="if(isNaN(toFloat64(_a)), NULL, toFloat64(_a))",
        # Its TRIM takes off bytes, which would cut into letters.
        text=f"REPLACE(replaceRegexpAll(toString(_a), '{_ENDS}', ''), '\xa0', ' ')",
    ),
}
DIALECTS = list(_HABITS)
_ALIASES = {"postgresql": "postgres", "sqlserver": "tsql", "mssql": "tsql"}

_NUMBER = "NULLIF(CAST(_a AS DOUBLE), CAST('NaN' AS DOUBLE))"
# By way of text, since some databases hold booleans as 0 and 1 and others refuse to cast them to numbers.
_BOOLEAN = (
    "CAST(CASE WHEN LOWER(TRIM(CAST(_a AS TEXT))) IN ('true', '1', '1.0') THEN 1 "
    "WHEN LOWER(TRIM(CAST(_a AS TEXT))) IN ('false', '0', '0.0') THEN 0 END AS DOUBLE)"
)
_TEXT = f"REPLACE(TRIM(CAST(_a AS TEXT), '{_SPACES}' || CHR(9) || CHR(10) || CHR(13)), '\xa0', ' ')"
_IS_ISO = "CAST(_a AS TEXT) LIKE '____-__-__%'"
_THREE_PLACES = "TRIM(CAST(_a AS TEXT)) LIKE '%.___'"
_DASHED = " || '-' || ".join(f"SUBSTR(CAST(_a AS TEXT), {part})" for part in ("1, 4", "5, 2", "7, 2"))


class Dialect:
    def __init__(self, name: str) -> None:
        self.name = _ALIASES.get(str(name).lower(), str(name).lower())
        if self.name not in _HABITS:
            known = listing(DIALECTS, len(DIALECTS))
            raise InputError(f"There is no dialect {quoted(str(name))}; the dialects are {known}.")
        self.habits = _HABITS[self.name]
        self._generator = sqlglot.Dialect.get_or_raise(self.name).generator()

    def template(self, common: str) -> str:
        """An expression in PostgreSQL's SQL, which is close to the standard, in this dialect."""
        return _translated(common, self.name)

    def reader(self, cells: CellType) -> str:
        """The template that reads a raw column of this type."""
        kind = cells.kind
        if kind == "text":
            return self.habits.text or self.template(_TEXT)
        if kind == "date":
            days = filled_in(self.template("CAST(_a AS DOUBLE) / 864e8"), a=self.habits.microseconds)
            cases = f"WHEN {self.habits.is_iso or self.template(_IS_ISO)} THEN {days}"
            if self.habits.is_digits:
                cases += f" WHEN {self.habits.is_digits} THEN {filled_in(days, a=self.template(_DASHED))}"
            return f"CASE {cases} END"
        if kind == "boolean":
            return self.template(_BOOLEAN)
        number = self.habits.number or self.template(_NUMBER)
        if "," in (cells.decimal or "") and self.habits.is_text:
            # `predict` takes the text 1.234 for 1234 unless other cells say otherwise, which no row can know.
            grouped = f"{self.template(_THREE_PLACES)} AND ABS({number}) BETWEEN 1 AND 999.9995"
            return f"CASE WHEN {self.habits.is_text} AND {grouped} THEN NULL ELSE {number} END"
        return number

    def is_gap(self) -> str:
        """The template that tells a missing number, boolean or date from one that could not be read."""
        marks = sorted({mark.lower() for mark in MISSING} | MISSING_AMONG_VALUES)
        cell = self.template("LOWER(TRIM(COALESCE(CAST(_a AS TEXT), '')))")
        return f"{cell} IN ({', '.join(map(self.label, marks))})"

    def has_typography(self) -> str:
        """The template that tells text which `predict` might match more loosely than the query can."""
        # Some databases match a pattern against the whole text.
        is_odd = self.habits.is_odd or self.template(rf"_a ~ '.*[{_ODD}\t-\r].*'")
        return f"{is_odd} OR _a LIKE '%  %'"

    def identifier(self, name: str) -> str:
        return self._generator.generate(exp.to_identifier(refuse_unwritable(name, "SQL"), quoted=True))

    def table(self, name: str) -> str:
        """Dots part a schema from its table, except within double quotes."""
        readable = isinstance(name, str) and name and not re.search("[\r\n]", name)
        parts = next(csv.reader([refuse_unwritable(name, "SQL")], delimiter=".")) if readable else [""]
        if not all(parts):
            raise InputError(f"The table must be a name, as in sales or shop.sales, not {quoted(str(name))}.")
        return ".".join(map(self.identifier, parts))

    def label(self, label: Label) -> str:
        if isinstance(label, str):
            text = self._generator.generate(exp.Literal.string(refuse_unwritable(label, "SQL")))
            return f"N{text}" if self.name == "tsql" else text
        if isinstance(label, bool):
            return str(int(label) if self.name == "tsql" else label).upper()
        return literal(label) if isinstance(label, float) else str(label)


def literal(number: float) -> str:
    """Without an exponent, most databases would take it for a decimal and round its products."""
    text = repr(float(number)).removesuffix(".0")
    return text if "e" in text else f"{text}e0"


def filled_in(template: str, **arguments: str) -> str:
    # One pass, so that an argument which itself holds _b is left alone.
    return re.sub(r"\b_([a-d])\b", lambda match: arguments[match[1]], template)


@cache
def _translated(common: str, dialect: str) -> str:
    tree = sqlglot.parse_one(common, read="postgres")
    for division in tree.find_all(exp.Div):
        # Only doubles are divided, so there is no integer division to imitate.
        division.set("typed", sqlglot.Dialect.get_or_raise(dialect).TYPED_DIVISION)
    return tree.sql(dialect)
