"""How numbers, indices and scalar primitives are written in Cython."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import sympy as sp

from symkern.codegen.emit.templating import TEMPLATES
from symkern.codegen.steps import WhereNeeded
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.elementwise import Elementwise, Extremum
from symkern.symbolic.programs.values import Literal, Value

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
}
# For complex operands. One that is not listed has a function complex_<name>.
_COMPLEX_FUNCTIONS = {
    "add": "plus({0}, {1})",
    "subtract": "minus({0}, {1})",
    "multiply": "times({0}, {1})",
    "divide": "over({0}, {1})",
    "negate": "negated({0})",
    "abs": "modulus({0})",
    "equal": "same({0}, {1})",
    "not_equal": "opposite(same({0}, {1}))",
    "root_of_squares": "complex_sqrt({0})",
    "to_complex": "{0}",
    **{name: name + "({0})" for name in ("re", "im", "conjugate")},
}
_RECIPROCALS = {
    "cot": "tan",
    "sec": "cos",
    "csc": "sin",
    "coth": "tanh",
    "sech": "cosh",
    "csch": "sinh",
}
_OF_RECIPROCAL = {f"a{name}": f"a{inverse}" for name, inverse in _RECIPROCALS.items()}
_LARGEST_MULTIPLIED_POWER = 16
"""Beyond it, repeated multiplication loses more digits than pow does."""
_DIVISOR_LIMIT = 2**20
"""Below it, ``over_integer`` rounds as a division does, except near underflow."""

_CYTHON_WORDS = """
    DEF ELIF ELSE IF NULL Py_ssize_t api bint by cdef char cimport complex const cpdef cppclass
    ctypedef cython double enum exec extern float fused gil include inline int long max min new
    noexcept nogil object packed print ptrdiff_t public range readonly short signed size_t sizeof
    struct typeof union unsigned void volatile
    Kernel EVERY_BLOCK VALUE block call i j k l run_total complex_run_total long_sum scratch
    shared status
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
    is_complex: bool = False

    @property
    def as_complex(self) -> str:
        return self.text if self.is_complex else f"as_num({self.text})"

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def entry_type(value: Value) -> str:
    return "num" if value.is_complex else "vec"


def named(text: str, value: Value) -> Code:
    """An atom with the type of a value."""
    return Code(text, is_complex=value.is_complex)


def zero(value: Value) -> str:
    return "as_num(splat(0))" if value.is_complex else "splat(0)"


def number(value: float) -> str:
    """Valid in C and in Cython."""
    if math.isfinite(value):
        return repr(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def literal(value: Literal) -> Code:
    if value.boolean:
        return Code("EVERYWHERE" if value.value else "NOWHERE")
    if value.is_complex:
        real, imaginary = (literal(Literal(part)).text for part in value.value.as_real_imag())
        return named(f"from_parts({real}, {imaginary})", value)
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


def with_long_integers(source: str) -> str:
    """Marks those beyond 32 bits, which Cython would otherwise take for Python's."""
    return re.sub(
        r"(?<![\w.])\d{10,}(?![\w.])", lambda x: x[0] + "LL" * (int(x[0]) >= 2**31), source
    )


def scalar(primitive: Elementwise, operands: Sequence[Value], codes: Sequence[Code]) -> Code:
    """A scalar primitive, applied to operands that have been spelt."""
    if isinstance(primitive, WhereNeeded):
        value = scalar(primitive.inner, operands[:-1], codes[:-1])
        return Code(f"({value.text} if any_lane({codes[-1].text}) else splat(0))")
    if primitive is scalars.TO_COMPLEX or any(code.is_complex for code in codes):
        is_complex = primitive.result_is_complex(*(code.is_complex for code in codes))
        return Code(_complex_scalar(primitive, operands, codes), is_complex=is_complex)
    if primitive is scalars.DIVIDE and (divisor := _small_divisor(operands[1])):
        return Code(f"over_integer({codes[0].text}, {divisor})")
    if primitive.name in _OPERATORS:
        sign, precedence = _OPERATORS[primitive.name]
        # Floating-point arithmetic is not associative, so the right side keeps its brackets.
        return Code(
            f"{codes[0].within(precedence)} {sign} {codes[1].within(precedence + 1)}", precedence
        )
    if primitive is scalars.NEGATE:
        return Code(f"-{codes[0].within(_ATOM)}", _PRODUCT)
    if primitive is scalars.POWER and (power := _multiplied_power(codes[0], operands[1])):
        return Code(power)
    if isinstance(primitive, Extremum) and len(codes) != 2:
        if len(codes) == 1:
            return codes[0]
        middle = len(codes) // 2
        codes = [scalar(primitive, operands, half) for half in (codes[:middle], codes[middle:])]
    texts = [code.text for code in codes]
    if primitive.name in _RECIPROCALS:
        return Code(f"splat(1) / {_RECIPROCALS[primitive.name]}({texts[0]})", _PRODUCT)
    if primitive.name in _OF_RECIPROCAL:
        return Code(f"{_OF_RECIPROCAL[primitive.name]}(splat(1) / {codes[0].within(_ATOM)})")
    if primitive.name in _FUNCTIONS:
        return Code(_FUNCTIONS[primitive.name].format(*texts))
    return Code(f"{primitive.name}({', '.join(texts)})")


def _small_divisor(value: Value) -> int | None:
    """The value, if it suits ``over_integer``. The compiler already handles powers of 2."""
    divisor = float(value.value) if isinstance(value, Literal) else 0.0
    suits = divisor.is_integer() and 0 < divisor < _DIVISOR_LIMIT and int(divisor).bit_count() > 1
    return int(divisor) if suits else None


def _multiplied_power(base: Code, exponent: Value) -> str | None:
    if isinstance(exponent, Literal) and not exponent.is_complex:
        prefix, value = "complex_" * base.is_complex, float(exponent.value)
        for factor, count in ((base.text, value), (f"{prefix}sqrt({base.text})", 2 * value)):
            if count.is_integer() and abs(count) <= _LARGEST_MULTIPLIED_POWER:
                return f"{prefix}integer_power({factor}, {int(count)})"
    return None


def _complex_scalar(
    primitive: Elementwise, operands: Sequence[Value], codes: Sequence[Code]
) -> str:
    name, texts = primitive.name, [code.as_complex for code in codes]
    if primitive is scalars.SELECT:
        return f"choose({codes[0].text}, {texts[1]}, {texts[2]})"
    if primitive is scalars.RESTRICT:
        return f"choose({codes[1].text}, {texts[0]}, from_parts(splat(NAN), splat(NAN)))"
    if primitive is scalars.MULTIPLY:
        real, other = sorted(codes, key=lambda code: code.is_complex)
        if not real.is_complex:
            return f"scaled({other.text}, {real.text})"
    if primitive is scalars.DIVIDE and not codes[1].is_complex:
        return f"divided({texts[0]}, {codes[1].text})"
    if primitive is scalars.POWER and (power := _multiplied_power(codes[0], operands[1])):
        return power
    if name in _RECIPROCALS:
        return f"over(as_num(splat(1)), complex_{_RECIPROCALS[name]}({texts[0]}))"
    if name in _OF_RECIPROCAL:
        return f"complex_{_OF_RECIPROCAL[name]}(over(as_num(splat(1)), {texts[0]}))"
    if name in _COMPLEX_FUNCTIONS:
        return _COMPLEX_FUNCTIONS[name].format(*texts)
    return f"complex_{name}({', '.join(texts)})"
