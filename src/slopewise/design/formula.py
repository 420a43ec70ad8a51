"""Formulas. We read each factor's syntax tree and never evaluate its text. Formulaic expands the terms.

Both parsers see only stand-ins for names, so no name can be taken for a number, a keyword or an operator.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from slopewise.design.expressions import FUNCTIONS, Call, Expression, columns_in
from slopewise.design.recipe import Factor
from slopewise.errors import InputError
from slopewise.table.names import Finder, quoted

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
_NUMBER, _LETTER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", r"(?:[a-zA-Z0-9_.]|[^\x00-\x7f\s])"
# A number, a lone dot or a function's name, or else a column's name. R's tables have such as Sepal.Length.
_TOKEN = re.compile(rf"(?:{_NUMBER}|\.)(?!{_LETTER})|[\w.]+(?=\s*\()|(?P<name>`[^`]*`|{_LETTER}+)")
_LITERAL = re.compile(r"True|TRUE|False|FALSE|\d+(_\d+)+")
_OFFSET = "offset()"
_WRAPPERS = {"C": "C", "factor": "C", "offset": _OFFSET}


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
    reader, formula = _Reader(text, names), Formula(intercept=False)
    left, _, right = reader.with_stand_ins(text).rpartition("~")
    if left.strip():
        formula.target = reader.target(left)
    taken = set(columns_in(formula.target.value)) if formula.target else set()
    for term in sorted(reader.terms(right, [name for name in available if name not in taken]), key=len):
        if not term:
            formula.intercept = True
        elif not any(factor.name == _OFFSET for factor in term):
            formula.products.append(term)
        elif len(term) == 1:
            formula.offsets.append(term[0].value)
        else:
            raise reader.unreadable("offset() cannot be part of an interaction")
    factors = [factor for product in formula.products for factor in product]
    formula.categorical = {f.name for f in (*factors, formula.target) if f and f.levels is not None}
    formula.twofold = formula.categorical & {
        f.name for f in factors if f.levels is None and f.name == f.value
    }
    return formula


class _Reader:
    """Keeps what each stand-in stands for."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.columns = text, Finder(names)
        # Names as they were typed.
        self.typed: dict[str, str] = {}
        self.factors: dict[str, Factor] = {}
        # By what it computes, so that one factor in two spellings is one.
        self.stand_in_of: dict[tuple[str, str], str] = {}

    def with_stand_ins(self, text: str) -> str:
        def stand_in(match: re.Match[str]) -> str:
            if match.lastgroup != "name":
                return match[0]
            if _LITERAL.fullmatch(match[0]) and match[0] not in self.columns:
                return match[0].title()
            self.typed[key := f"_name{len(self.typed)}_"] = match[0]
            return key

        return _TOKEN.sub(stand_in, text)

    def target(self, side: str) -> Factor:
        if (factor := self.factors.get(self._with_factors(side).strip("() \t\n"))) is None:
            raise self.unreadable("it takes one target before its ~, with any arithmetic inside I()")
        return factor

    def terms(self, side: str, dot: Sequence[str]) -> list[list[Factor]]:
        """That of the intercept has no factors."""
        if "%" in side:
            raise self.unreadable("% has no meaning here; for a %in% b, write a:b")
        side = self._with_factors(side)
        if re.search(r"\((?:[^()]|\([^()]*\))*(?:\b0|-\s*1)\b", side):
            raise self.unreadable("0 and - 1 must stand outside any parentheses")
        summands = [summand.strip() for summand in side.split("+")]
        if all(summand in self.factors for summand in summands):
            # A plain sum is spared formulaic's import, which takes as long as the rest of a small fit.
            return [[], *([self.factors[key]] for key in dict.fromkeys(summands))]
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        context = {"__formulaic_variables_available__": [self._keep("", Factor(name, name)) for name in dot]}
        try:
            terms = DefaultFormulaParser(feature_flags=set()).get_terms(side, context=context).root
        except (FormulaicError, SyntaxError, ValueError, KeyError, RecursionError) as error:
            raise self.unreadable(str(error).splitlines()[0].rstrip(".")) from None
        keys = [[] if str(term) == "1" else [factor.expr for factor in term.factors] for term in terms]
        for key in (key for term in keys for key in term if key not in self.factors):
            raise self._refusal(key)
        return [[self.factors[key] for key in term] for term in keys]

    def unreadable(self, reason: str) -> InputError:
        reason = self._as_typed(reason) + self._quoting_hint()
        return InputError(f"The formula {quoted(self.text)} cannot be read: {reason}.")

    def _with_factors(self, side: str) -> str:
        """With a stand-in for each whole factor: a name, or a call up to its closing parenthesis."""
        done = ""
        while found := re.search(r"_name\d+_|[\w.]+\s*\(", side):
            end, depth = found.end(), int(found[0].endswith("("))
            while depth and end < len(side):
                depth, end = depth + (side[end] == "(") - (side[end] == ")"), end + 1
            done, side = done + side[: found.start()] + self._read(side[found.start() : end]), side[end:]
        return done + side

    def _read(self, text: str) -> str:
        try:
            # R writes powers with a caret.
            tree = inside = ast.parse(text.replace("^", "**"), mode="eval").body
            wrapper = ""
            match tree:
                case ast.Call(ast.Name(name), [argument], []) if name in _WRAPPERS:
                    wrapper, inside = _WRAPPERS[name], argument
            value = self._expression(inside)
            name = self._as_typed(ast.unparse(tree)).replace(" ** ", " ^ " if "^" in text else "**")
        except (SyntaxError, RecursionError, OverflowError):
            raise self._refusal(text) from None
        if not list(columns_in(value)):
            raise self._refusal(text)
        if wrapper == "C":
            if not isinstance(value, str):
                raise InputError(f"C() takes one column, unlike {quoted(name)}.")
            return self._keep(wrapper, Factor(value, value, []))
        return self._keep(wrapper, Factor(wrapper or (value if isinstance(value, str) else name), value))

    def _keep(self, wrapper: str, factor: Factor) -> str:
        key = self.stand_in_of.setdefault((wrapper, repr(factor.value)), f"_factor{len(self.factors)}_")
        self.factors.setdefault(key, factor)
        return key

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name) if name in self.typed:
                return self._column(self.typed[name].strip("`"))
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return Call("*", [-1.0, self._expression(operand)])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
                return Call(_SYMBOLS[type(op)], [self._expression(left), self._expression(right)])
            case ast.Call(ast.Name("I"), [argument], []):
                return self._expression(argument)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []) if (
                name in FUNCTIONS
            ):
                return Call(name, [self._expression(argument)])
        raise SyntaxError

    def _column(self, name: str) -> str:
        if self.columns.find(name) is None and self._quoting_hint():
            raise self.unreadable(f"there is no column {quoted(name)}")
        return self.columns.require(name)

    def _refusal(self, text: str) -> InputError:
        return InputError(
            f"A formula cannot hold {quoted(self._as_typed(text))}; it can hold columns, C(), offset(), I() "
            f"with arithmetic and comparisons, and {', '.join(FUNCTIONS)}{self._quoting_hint()}."
        )

    def _as_typed(self, text: str) -> str:
        def typed(match: re.Match[str]) -> str:
            return (
                self.factors[match[0]].name
                if match[0] in self.factors
                else self.typed.get(match[0], match[0])
            )

        return re.sub(r"_(?:name|factor)\d+_", typed, text)

    def _quoting_hint(self) -> str:
        bare = re.sub("`[^`]*`", "", self.text)
        for name in self.columns.names:
            is_word = name.replace(".", "_").isidentifier()
            if not is_word and name in bare and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
                return f"; to name the column {quoted(name)}, put it in backticks"
        return ""
