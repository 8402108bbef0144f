"""How numbers, indices and scalar primitives are written in Cython."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import sympy as sp

from symkern.codegen.emit.templating import TEMPLATES
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.elementwise import Elementwise, Extremum
from symkern.symbolic.values import Literal, Value

_SUM, _PRODUCT, _ATOM = range(3)
_OPERATORS = {
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
}
# A primitive that is not listed here has a function of its own name in lanes.pxd.
_FUNCTIONS = {
    "abs": "absolute({0})",
    "ceiling": "ceil({0})",
    "and": "both({0}, {1})",
    "or": "either({0}, {1})",
    "not": "opposite({0})",
    "max": "larger({0}, {1})",
    "min": "smaller({0}, {1})",
    "power": "real_power({0}, {1})",
    "root_of_squares": "sqrt({0})",
    "restrict": "select({1}, {0}, splat(NAN))",
    **{
        name: f"(splat(1) / {inverse}({{0}}))"
        for name, inverse in zip(
            ("cot", "sec", "csc", "coth", "sech", "csch"),
            ("tan", "cos", "sin", "tanh", "cosh", "sinh"),
            strict=True,
        )
    },
    **{
        name: f"{inverse}(splat(1) / ({{0}}))"
        for name, inverse in zip(
            ("acot", "asec", "acsc", "acoth", "asech", "acsch"),
            ("atan", "acos", "asin", "atanh", "acosh", "asinh"),
            strict=True,
        )
    },
}
_LARGEST_MULTIPLIED_POWER = 16
"""Beyond it, repeated multiplication loses more digits than pow does."""

_CYTHON_WORDS = """
    DEF ELIF ELSE IF NULL Py_ssize_t api bint by cdef char cimport complex const cpdef cppclass
    ctypedef cython double enum exec extern float fused gil include inline int long max min new
    noexcept nogil object packed print ptrdiff_t public range readonly short signed size_t sizeof
    struct typeof union unsigned void volatile
    Kernel EVERY_BLOCK VALUE block call i j k l row_total scratch status
"""


@cache
def reserved_names() -> frozenset[str]:
    """What a variable must not be called. Routines start with an underscore, variables never."""
    declared = re.findall(r'(\w+) "', (TEMPLATES / "lanes.pxd").read_text(encoding="utf-8"))
    return frozenset((*declared, *_CYTHON_WORDS.split(), "INFINITY", "NAN", "Call", "Set", "Stage"))


class Code(NamedTuple):
    """An expression, and how tightly it binds."""

    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def number(value: float) -> str:
    """Valid in C and in Cython."""
    if math.isfinite(value):
        return repr(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def literal(value: Literal) -> Code:
    if value.boolean:
        return Code("EVERYWHERE" if value.value else "NOWHERE")
    return Code(f"splat({number(float(value.value))})")


def index(polynomial: sp.Expr | int, names: Mapping[str, str]) -> str:
    """An integer polynomial, with each size under the name that it has in the code."""
    if isinstance(polynomial, int) or polynomial.is_Integer:
        return str(int(polynomial))
    return _polynomial(polynomial, tuple(names.items()))


@lru_cache(maxsize=4096)
def _polynomial(polynomial: sp.Expr, renamed: tuple[tuple[str, str], ...]) -> str:
    names, terms = dict(renamed), []
    for term in sp.expand(polynomial).as_ordered_terms():
        coefficient, monomial = term.as_coeff_Mul()
        powers = (factor.as_base_exp() for factor in monomial.as_ordered_factors() if factor != 1)
        factors = [names.get(base.name, base.name) for base, power in powers for _ in range(power)]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        terms.append(f"{'-' if coefficient < 0 else '+'} {' * '.join(factors)}")
    return " ".join(terms).removeprefix("+ ")


def scalar(primitive: Elementwise, operands: Sequence[Value], codes: Sequence[Code]) -> Code:
    """A scalar primitive, applied to operands that have been spelt."""
    if primitive.name in _OPERATORS:
        sign, precedence = _OPERATORS[primitive.name]
        # Floating-point arithmetic is not associative, so the right side keeps its brackets.
        return Code(
            f"{codes[0].within(precedence)} {sign} {codes[1].within(precedence + 1)}", precedence
        )
    if primitive is scalars.NEGATE:
        return Code(f"-{codes[0].within(_ATOM)}", _PRODUCT)
    if primitive is scalars.POWER and isinstance(operands[1], Literal):
        exponent = float(operands[1].value)
        for base, multiple in ((codes[0].text, exponent), (f"sqrt({codes[0].text})", 2 * exponent)):
            if multiple.is_integer() and abs(multiple) <= _LARGEST_MULTIPLIED_POWER:
                return Code(f"integer_power({base}, {int(multiple)})")
    if isinstance(primitive, Extremum) and len(codes) != 2:
        if len(codes) == 1:
            return codes[0]
        middle = len(codes) // 2
        codes = [scalar(primitive, operands, half) for half in (codes[:middle], codes[middle:])]
    texts = [code.text for code in codes]
    if primitive.name in _FUNCTIONS:
        return Code(_FUNCTIONS[primitive.name].format(*texts))
    return Code(f"{primitive.name}({', '.join(texts)})")
