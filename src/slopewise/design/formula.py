"""Formulas. Formulaic expands the terms; we read each factor's syntax tree and never evaluate its text."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from slopewise.design.expressions import FUNCTIONS, Call, Expression, columns_in
from slopewise.design.recipe import Factor
from slopewise.errors import InputError
from slopewise.table.names import quoted, require_column

_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


@dataclass
class Formula:
    target: Factor | None = None
    # Products of factors. Levels are not yet known, so those of a factor in C() are empty.
    products: list[list[Factor]] = field(default_factory=list)
    categorical: set[str] = field(default_factory=set)
    # Those of them that are categories only inside C(), and numbers elsewhere if they can be.
    twofold: set[str] = field(default_factory=set)
    offsets: list[Expression] = field(default_factory=list)
    intercept: bool = True


def parse_formula(text: str, names: Sequence[str], available: Sequence[str]) -> Formula:
    """A dot stands for the `available` columns other than the target."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    left, tilde, right = re.fullmatch(r"(?:((?:`[^`]*`|[^`~])*)(~))?(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    formula = Formula()

    def terms_of(side: str, dot: Sequence[str]) -> list[Any]:
        parser = DefaultFormulaParser(feature_flags=set())
        try:
            return list(parser.get_terms(side, context={"__formulaic_variables_available__": dot}).root)
        except (FormulaicError, SyntaxError, ValueError, KeyError, RecursionError) as error:
            reason = str(error).splitlines()[0].rstrip(".") + _quoting_hint(text, names)
            raise InputError(f"The formula {quoted(text)} cannot be read: {reason}.") from None

    if tilde and left.strip():
        targets = [factor for term in terms_of(left, ()) for factor in term.factors if factor.expr != "1"]
        if len(targets) != 1:
            raise InputError("A formula has one target before its ~.")
        formula.target = _factor(targets[0], names, formula)
    taken = set(columns_in(formula.target.value)) if formula.target else set()
    # Formulaic reads the target's variables from its own context, which a right side alone lacks.
    terms = terms_of(right, [name for name in available if name not in taken])
    formula.intercept = any(str(term) == "1" for term in terms)
    for term in sorted(terms, key=lambda term: len(term.factors)):
        if str(term) == "1":
            continue
        if len(term.factors) == 1 and term.factors[0].expr.startswith("offset("):
            formula.offsets.append(_read(term.factors[0].expr, names, "offset")[1])
        else:
            formula.products.append([_factor(factor, names, formula) for factor in term.factors])
    bare = {factor.name for product in formula.products for factor in product if factor.levels is None}
    formula.twofold = formula.categorical & bare
    return formula


def _quoting_hint(text: str, names: Sequence[str]) -> str:
    bare = re.sub("`[^`]*`", "", text)
    for name in names:
        is_word = name.replace(".", "_").isidentifier()
        if not is_word and name in bare and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            return f"; to name the column {quoted(name)}, put it in backticks"
    return ""


def _factor(parsed: Any, names: Sequence[str], formula: Formula) -> Factor:
    if parsed.eval_method.value == "lookup":
        name = require_column(parsed.expr, names)
        return Factor(name, name)
    wrapper, value = _read(parsed.expr, names, "C", "factor")
    if wrapper:
        if not isinstance(value, str):
            raise InputError(f"C() takes one column, unlike {quoted(parsed.expr)}.")
        formula.categorical.add(value)
        return Factor(value, value, [])
    return Factor(value if isinstance(value, str) else parsed.expr.replace(" ** ", "**"), value)


def _read(text: str, names: Sequence[str], *wrappers: str) -> tuple[bool, Expression]:
    """Return whether the text is a call of one of `wrappers`, and the expression inside."""
    quoted_names: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        quoted_names[key := f"_quoted_{len(quoted_names)}"] = match[1]
        return key

    def refuse() -> InputError:
        return InputError(
            f"A formula cannot hold {quoted(text)}; it can hold columns, C(), offset(), I() with arithmetic "
            f"and comparisons, and {', '.join(FUNCTIONS)}{_quoting_hint(text, names)}."
        )

    def convert(node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return require_column(quoted_names.get(name, name), names)
            case ast.Attribute() if re.fullmatch(r"[\w.]+", dotted := ast.unparse(node)):
                # R's tables have names such as Sepal.Length.
                return require_column(dotted, names)
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return Call("*", [-1.0, convert(operand)])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
                return Call(_SYMBOLS[type(op)], [convert(left), convert(right)])
            case ast.Call(ast.Name("I"), [argument], []):
                return convert(argument)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []) if (
                name in FUNCTIONS
            ):
                return Call(name, [convert(argument)])
        raise refuse()

    try:
        # R writes powers with a caret.
        tree = ast.parse(re.sub("`([^`]*)`", stand_in, text).replace("^", "**"), mode="eval").body
        match tree:
            case ast.Call(ast.Name(name), [argument], []) if name in wrappers:
                wrapped, value = True, convert(argument)
            case _:
                wrapped, value = False, convert(tree)
    except (SyntaxError, RecursionError, OverflowError):
        raise refuse() from None
    if not list(columns_in(value)):
        raise refuse()
    return wrapped, value
