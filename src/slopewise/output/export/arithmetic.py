"""Floating-point arithmetic as SQL that cannot raise. _a and _b stand for the arguments.

Databases raise on the log of a negative number or a division by zero, and some on overflow and underflow
too. Not all can hold an infinity, so INFINITE plays its part: 1 / (1 + exp(1000)) is 0, as in `predict`.
NULL plays that of NaN.
"""

import math

INFINITE = 1e307

_I = "1e307"
_A_INFINITE, _B_INFINITE = f"ABS(_a) >= {_I}", f"ABS(_b) >= {_I}"
_A_SIZE, _B_SIZE = "LN(NULLIF(ABS(_a), 0))", "LN(NULLIF(ABS(_b), 0))"
# The log of a size just short of INFINITE.
_EDGE = 706.8


def _logarithm(formula: str, pole: int = 0) -> str:
    return f"CASE WHEN _a >= {_I} THEN {_I} WHEN _a > {pole} THEN {formula} WHEN _a = {pole} THEN -{_I} END"


def _sum(sign: str) -> str:
    infinities = f"SIGN(_a) {sign} SIGN(_b)"
    return (
        f"CASE WHEN {_A_INFINITE} AND {_B_INFINITE} THEN NULLIF({infinities}, 0) * {_I} "
        f"WHEN {_A_INFINITE} OR {_B_INFINITE} THEN "
        f"SIGN(CASE WHEN {_A_INFINITE} THEN _a + 0 * SIGN(_b) ELSE 0 * _a {sign} _b END) * {_I} "
        f"ELSE _a {sign} _b END"
    )


def _scaling(size: str, formula: str) -> str:
    return (
        f"WHEN {_A_INFINITE} OR {_B_INFINITE} OR {size} > {_EDGE} "
        f"THEN NULLIF(SIGN(_a) * SIGN(_b), 0) * {_I} WHEN {size} < -{_EDGE} THEN 0e0 ELSE {formula} END"
    )


def _comparison(sign: str) -> str:
    return f"CAST(CASE WHEN _a {sign} _b THEN 1 WHEN NOT (_a {sign} _b) THEN 0 END AS DOUBLE)"


OPERATIONS = {
    "log": _logarithm("LN(_a)"),
    "log2": _logarithm(f"LN(_a) / {math.log(2)}e0"),
    "log10": _logarithm(f"LN(_a) / {math.log(10)}e0"),
    # The ratio undoes the rounding of 1 + a.
    "log1p": _logarithm("CASE WHEN 1 + _a = 1 THEN _a ELSE LN(1 + _a) * (_a / ((1 + _a) - 1)) END", -1),
    "exp": f"CASE WHEN _a > {_EDGE} THEN {_I} WHEN _a < -745 THEN 0e0 ELSE EXP(_a) END",
    "sqrt": f"CASE WHEN _a >= {_I} THEN {_I} WHEN _a >= 0 THEN SQRT(_a) END",
    "abs": "ABS(_a)",
    "floor": "FLOOR(_a)",
    "sin": f"CASE WHEN ABS(_a) < {_I} THEN SIN(_a) END",
    "cos": f"CASE WHEN ABS(_a) < {_I} THEN COS(_a) END",
    "+": _sum("+"),
    "-": _sum("-"),
    "*": "CASE " + _scaling(f"{_A_SIZE} + {_B_SIZE}", "_a * _b"),
    "/": (
        f"CASE WHEN _b = 0 THEN NULLIF(SIGN(_a), 0) * {_I} "
        f"WHEN {_B_INFINITE} THEN CASE WHEN ABS(_a) < {_I} THEN 0e0 END "
        + _scaling(f"{_A_SIZE} - {_B_SIZE}", "_a / NULLIF(_b, 0)")
    ),
    "**": (
        "CASE WHEN _a IS NULL OR _b IS NULL THEN NULL WHEN _b = 0 THEN 1e0 "
        f"WHEN _a < 0 AND _a > -{_I} AND _b <> FLOOR(_b) THEN NULL "
        f"WHEN _a = 0 OR {_A_INFINITE} OR {_B_SIZE} + LN(NULLIF(ABS({_A_SIZE}), 0)) > {math.log(_EDGE):.4f} "
        "THEN CASE WHEN SIGN(ABS(_a) - 1) <> SIGN(_b) THEN 0e0 "
        f"WHEN _a < 0 AND _b = FLOOR(_b) THEN POWER(CAST(-1 AS DOUBLE), _b) * {_I} ELSE {_I} END "
        "ELSE POWER(_a, _b) END"
    ),
    **{sign: _comparison(sign) for sign in ("<", "<=", ">", ">=")},
    "==": _comparison("="),
    "!=": _comparison("<>"),
}

# exp(-745) is the least double above zero.
SIGMOID = (
    "CASE WHEN _a < -745 THEN 0e0 WHEN _a < 0 THEN EXP(_a) / (1 + EXP(_a)) "
    "WHEN _a > 745 THEN 1e0 ELSE 1 / (1 + EXP(-_a)) END"
)
SILU = "CASE WHEN _a < -700 OR ABS(_a) < 1e-300 THEN 0e0 WHEN _a > 700 THEN _a ELSE _a / (1 + EXP(-_a)) END"
EXP_OF_GAP = "CASE WHEN _a - _b < -700 THEN 0e0 ELSE EXP(_a - _b) END"
# _a is made safe to multiply by its weights: _b and _c are its least and greatest safe sizes, and it is
# finite up to _d. Beyond _c a probability is long since 0 or 1, but an amount would be wrong.
WITHIN_RANGE = "CASE WHEN ABS(_a) < _b THEN 0e0 WHEN ABS(_a) <= _c THEN _a END"
HELD_IN_RANGE = WITHIN_RANGE.replace("END", "WHEN ABS(_a) <= _d THEN SIGN(_a) * _c END")
