"""The table of scalar primitives: formula, derivative and domain.

A primitive with no `rule` takes its derivative from SymPy's ``fdiff``.
"""

from typing import Any

import sympy as sp
from sympy.codegen import cfunctions

from symkern.symbolic.nodes import Select
from symkern.symbolic.primitives.elementwise import Elementwise, Extremum, Partial, result, x, y, z

BY_NAME: dict[str, Elementwise] = {}
BY_FUNCTION: dict[type, Elementwise] = {}
"""The primitive for each SymPy class that maps to one directly."""


def _primitive(name: str, formula: sp.Basic, arity: int = 1, **rules: Any) -> Elementwise:
    BY_NAME[name] = Elementwise(name, formula, arity, **rules)
    return BY_NAME[name]


def _function(function: Any, arity: int = 1, name: str = "", **rules: Any) -> Elementwise:
    formula = function(*(x, y)[:arity])
    BY_FUNCTION[function] = _primitive(name or function.__name__.lower(), formula, arity, **rules)
    return BY_FUNCTION[function]


def _condition(name: str, function: Any, arity: int = 2) -> Elementwise:
    return _function(function, arity, name, rule=(0,) * arity, noun="condition", boolean=True)


def _partial_function(function: Any, outside: sp.Basic, slope: sp.Expr) -> Elementwise:
    """For a slope that is finite outside the domain too, where it would pass for a result."""
    return _function(function, outside=outside, rule=(Select(outside, sp.nan, slope),))


ADD = _primitive("add", x + y, 2, rule=(1, 1), linear=((0, 1),), noun="total")
SUBTRACT = _primitive("subtract", x - y, 2, rule=(1, -1), linear=((0, 1),), noun="difference")
NEGATE = _primitive("negate", -x, rule=(-1,), linear=((0,),))
MULTIPLY = _primitive("multiply", x * y, 2, rule=(y, x), linear=((0,), (1,)), noun="product")
# -result/y, since the square in -x/y² overflows long before the quotient does.
DIVIDE = _primitive(
    "divide",
    x / y,
    2,
    rule=(1 / y, -result / y),
    outside=sp.Eq(x, 0) & sp.Eq(y, 0),
    linear=((0,),),
    noun="quotient",
)
# x⁰ and 0ʸ are constant, but the formulas give 0·∞ there.
POWER = _primitive(
    "power",
    x**y,
    2,
    rule=(
        Select(sp.Eq(y, 0), sp.S.Zero, y * x ** (y - 1)),
        Select(sp.Eq(result, 0), sp.S.Zero, result * sp.log(x)),
    ),
    outside=(x < 0) & (sp.floor(y) < y),
    noun="power",
)
SQRT = _primitive("sqrt", sp.sqrt(x), rule=(sp.S.Half / result,), outside=x < 0)
# The root of a sum of squares is a norm, whose derivative at 0 is 0 by convention.
ROOT_OF_SQUARES = _primitive(
    "root_of_squares",
    sp.sqrt(x),
    rule=(Partial(sp.S.Half / result, unless=sp.Eq(x, 0)),),
    noun="length",
)

LESS = _condition("less", sp.Lt)
LESS_EQUAL = _condition("less_equal", sp.Le)
EQUAL = _condition("equal", sp.Eq)
NOT_EQUAL = _condition("not_equal", sp.Ne)
AND = _condition("and", sp.And)
OR = _condition("or", sp.Or)
NOT = _condition("not", sp.Not, 1)

SELECT = _primitive(
    "select",
    Select(x, y, z),
    3,
    rule=(0, Partial(sp.S.One, unless=~x), Partial(sp.S.One, unless=x)),
    linear=((1, 2),),
    noun="chosen",
)
# The last piece of a Piecewise with no default: x where y holds, and outside the domain
# where z does. Neither holds for NaN.
RESTRICT = _primitive(
    "restrict",
    Select(y, x, sp.nan),
    3,
    rule=(Select(y, sp.S.One, sp.nan), 0, 0),
    outside=z,
    linear=((0,),),
    noun="restricted",
)
STOP_GRADIENT = _primitive("stop_gradient", x, rule=(0,), noun="held")

BY_NAME["max"] = BY_FUNCTION[sp.Max] = Extremum("max", sp.Max, noun="largest")
BY_NAME["min"] = BY_FUNCTION[sp.Min] = Extremum("min", sp.Min, noun="smallest")

for _total in (
    *(sp.exp, cfunctions.exp2, cfunctions.expm1, sp.erf, sp.erfc),
    *(sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc, sp.atan, sp.acot),
    *(sp.sinh, sp.cosh, sp.coth, sp.sech, sp.csch),
):
    _function(_total)

# SymPy's 1 - tanh² cancels to 0 from |x| = 19.
_function(sp.tanh, rule=(sp.cosh(x) ** -2,))

_partial_function(sp.log, x < 0, 1 / x)
_partial_function(cfunctions.log2, x < 0, 1 / (x * sp.log(2)))
_partial_function(cfunctions.log10, x < 0, 1 / (x * sp.log(10)))
_partial_function(cfunctions.log1p, x < -1, 1 / (1 + x))

# 1 - x² loses digits near ±1, where (1 - x)(1 + x) does not; 1 + x² overflows, hypot does not.
_gap = (1 - x) * (1 + x)
_gap_beyond_one = (x - 1) * (x + 1)
_function(sp.asin, rule=(1 / sp.sqrt(_gap),), outside=abs(x) > 1)
_function(sp.acos, rule=(-1 / sp.sqrt(_gap),), outside=abs(x) > 1)
_function(sp.asec, rule=(1 / (abs(x) * sp.sqrt(_gap_beyond_one)),), outside=abs(x) < 1)
_function(sp.acsc, rule=(-1 / (abs(x) * sp.sqrt(_gap_beyond_one)),), outside=abs(x) < 1)
_function(sp.asinh, rule=(1 / cfunctions.hypot(1, x),))
_function(sp.acosh, rule=(1 / (sp.sqrt(x - 1) * sp.sqrt(x + 1)),), outside=x < 1)
_function(sp.acsch, rule=(-1 / (abs(x) * cfunctions.hypot(1, x)),))
_partial_function(sp.atanh, abs(x) > 1, 1 / _gap)
_partial_function(sp.acoth, abs(x) < 1, 1 / _gap)
_partial_function(sp.asech, (x < 0) | (x > 1), -1 / (x * sp.sqrt(_gap)))

# x/h² as (x/h)/h, which SymPy would merge again, so that the square cannot overflow.
_radius = cfunctions.hypot(x, y)
_function(sp.atan2, 2, rule=(DIVIDE(y / _radius, _radius), DIVIDE(-x / _radius, _radius)))
_function(
    cfunctions.hypot,
    2,
    rule=tuple(Partial(leg / result, unless=sp.Eq(result, 0)) for leg in (x, y)),
)

# (cos x - sinc x)/x cancels near 0. There, use Σ (-1)ᵏ 2k x²ᵏ⁻¹/(2k + 1)!, whose first term
# left out is below 1e-26 for |x| < 1.
_series = sp.S.Zero
for _k in range(12, 0, -1):
    _series = _series * x**2 + sp.Float((-1) ** _k * 2 * _k / sp.factorial(2 * _k + 1), 60)
_function(sp.sinc, rule=(Select(abs(x) < 1, x * _series, (sp.cos(x) - result) / x),))

_negative_integer = (x < 0) & sp.Eq(sp.floor(x), x)
_function(sp.gamma, outside=_negative_integer)
_partial_function(sp.loggamma, x < 0, sp.polygamma(0, x))
# Only the derivatives of gamma and loggamma use it.
DIGAMMA = _primitive("digamma", sp.polygamma(0, x), outside=_negative_integer)

# Steps have derivative 0 everywhere, in place of SymPy's DiracDelta or unevaluated Derivative.
_function(sp.Abs)
_function(sp.sign, rule=(0,))
_function(sp.floor, rule=(0,))
_function(sp.ceiling, rule=(0,))
_function(sp.Heaviside, 2, rule=(0, Select(sp.Eq(x, 0), sp.S.One, sp.S.Zero)))
# x = qy + result for an integer q. Rounding recovers q exactly, where floor(x/y) can miss by 1.
_function(
    sp.Mod,
    2,
    rule=(1, -sp.floor((x - result) / y + sp.S.Half)),
    outside=sp.Eq(y, 0) & sp.Eq(x, x, evaluate=False),
)
