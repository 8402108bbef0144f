"""The table of scalar primitives: formula, derivative and domain.

A primitive with no `rule` takes its derivative from SymPy's ``fdiff``. One with no
`complex_rule` takes real operands only.
"""

from typing import Any

import sympy as sp
from sympy.codegen import cfunctions

from symkern.symbolic.primitives.elementwise import (
    Elementwise,
    Extremum,
    Partial,
    Promotion,
    result,
    x,
    y,
    z,
)
from symkern.symbolic.programs.nodes import Select

BY_FUNCTION: dict[type, Elementwise] = {}
"""The primitive for each SymPy class that maps to one directly."""


def _function(function: Any, arity: int = 1, name: str = "", **rules: Any) -> Elementwise:
    formula = function(*(x, y)[:arity])
    BY_FUNCTION[function] = Elementwise(name or function.__name__.lower(), formula, arity, **rules)
    return BY_FUNCTION[function]


def _arithmetic(name: str, formula: sp.Basic, arity: int = 1, **rules: Any) -> Elementwise:
    """One rule serves real and complex operands."""
    return Elementwise(name, formula, arity, complex_rule=rules["rule"], **rules)


def _analytic(function: Any, slope: sp.Expr | None = None, **rules: Any) -> Elementwise:
    """A function that extends to complex operands, where its derivative is `slope`."""
    return _function(function, complex_rule=(slope or function(x).fdiff(),), **rules)


def _condition(name: str, function: Any, arity: int = 2, **rules: Any) -> Elementwise:
    return _function(function, arity, name, noun="condition", boolean=True, **rules)


def _partial_function(function: Any, outside: sp.Basic, slope: sp.Expr) -> Elementwise:
    """For a slope that is finite outside the domain too, where it would pass for a result."""
    return _analytic(function, slope, outside=outside, rule=(Select(outside, sp.nan, slope),))


ADD = _arithmetic("add", x + y, 2, rule=(1, 1), linear=((0, 1),), noun="total")
SUBTRACT = _arithmetic("subtract", x - y, 2, rule=(1, -1), linear=((0, 1),), noun="difference")
NEGATE = _arithmetic("negate", -x, rule=(-1,), linear=((0,),))
MULTIPLY = _arithmetic("multiply", x * y, 2, rule=(y, x), linear=((0,), (1,)), noun="product")
# (dx - result·dy)/y. The slope of 1/y underflows long before its product with a large dy does.
DIVIDE = _arithmetic(
    "divide",
    x / y,
    2,
    rule=(Partial(sp.S.One, factor=1 / y), Partial(-result, factor=1 / y)),
    outside=sp.Eq(x, 0) & sp.Eq(y, 0),
    linear=((0,),),
    levels_off=True,
    noun="quotient",
)
# x⁰ and 0ʸ are constant, but the formulas give 0·∞ there. A negative power is a quotient.
_is_inverse = sp.Lt(sp.re(y, evaluate=False), 0, evaluate=False)
# At y = 0 the slope in x is 0, but its own slope in y is 1/x.
_at_exponent_0 = Select(abs(1 / x) < sp.oo, DIVIDE(y * result, x), sp.S.Zero)
POWER = _arithmetic(
    "power",
    x**y,
    2,
    rule=(
        Partial(
            Select(_is_inverse, y * result, Select(sp.Eq(y, 0), _at_exponent_0, y * x ** (y - 1))),
            factor=Select(_is_inverse, 1 / x, sp.S.One),
        ),
        Select(sp.Eq(result, 0), sp.S.Zero, result * sp.log(x)),
    ),
    outside=(x < 0) & (sp.floor(y) < y),
    grows=True,
    levels_off=True,
    noun="power",
)
SQRT = _arithmetic("sqrt", sp.sqrt(x), rule=(sp.S.Half / result,), outside=x < 0)
# Stored programs have it in place of `length`.
ROOT_OF_SQUARES = _arithmetic(
    "root_of_squares",
    sp.sqrt(x),
    rule=(Partial(sp.S.Half / result, unless=sp.Eq(x, 0)),),
    noun="length",
)

LESS = _condition("less", sp.Lt)
LESS_EQUAL = _condition("less_equal", sp.Le)
EQUAL = _condition("equal", sp.Eq, complex_rule=())
NOT_EQUAL = _condition("not_equal", sp.Ne, complex_rule=())
AND = _condition("and", sp.And)
OR = _condition("or", sp.Or)
NOT = _condition("not", sp.Not, 1)

SELECT = _arithmetic(
    "select",
    Select(x, y, z),
    3,
    rule=(0, Partial(sp.S.One, unless=~x), Partial(sp.S.One, unless=x)),
    linear=((1, 2),),
    noun="chosen",
)
# The last piece of a Piecewise with no default: x where y holds, and outside the domain
# where z does. Neither holds for NaN.
RESTRICT = _arithmetic(
    "restrict",
    Select(y, x, sp.nan),
    3,
    rule=(Select(y, sp.S.One, sp.nan), 0, 0),
    outside=z,
    linear=((0,),),
    noun="restricted",
)
STOP_GRADIENT = _arithmetic("stop_gradient", x, rule=(0,), noun="held")
# The same, for what a solver chooses and its result does not depend on, such as a step size.
DETACH = _arithmetic("detach", x, rule=(0,), noun="detached")
STOPS = (STOP_GRADIENT, DETACH)

# A real result's tangent is the real part of what its rule gives: d Im z = Re(-i dz).
_REAL_OF_COMPLEX: dict[str, Any] = {"real_valued": True, "holomorphic": False}
REAL_PART = _function(sp.re, complex_rule=(1,), linear=((0,),), **_REAL_OF_COMPLEX)
IMAGINARY_PART = _function(sp.im, complex_rule=(-sp.I,), linear=((0,),), **_REAL_OF_COMPLEX)
ARGUMENT = _function(
    sp.arg, rule=(0,), complex_rule=(Partial(-sp.I / x, unless=sp.Eq(x, 0)),), **_REAL_OF_COMPLEX
)
# It has no partial derivative, and is applied to the tangent itself.
CONJUGATE = _function(sp.conjugate, complex_rule=(), linear=((0,),), holomorphic=False)
TO_COMPLEX = Promotion("to_complex", x, rule=(1,), linear=((0,),))

MAX = BY_FUNCTION[sp.Max] = Extremum("max", sp.Max, noun="largest")
MIN = BY_FUNCTION[sp.Min] = Extremum("min", sp.Min, noun="smallest")

EXP, _, EXPM1 = (
    _analytic(each, grows=True, levels_off=True)
    for each in (sp.exp, cfunctions.exp2, cfunctions.expm1)
)
for _periodic in (sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc):
    _analytic(_periodic)
for _growing in (sp.sinh, sp.cosh):
    _analytic(_growing, grows=True)
for _bounded in (sp.atan, sp.acot, sp.sech, sp.csch):
    _analytic(_bounded, levels_off=True)
# They flatten faster than any operand's slope grows, as that of (∞ - mean)/scale does.
ERF, ERFC = (
    _function(each, rule=(Partial(each(x).fdiff(), unless=sp.Eq(abs(x), sp.oo)),), levels_off=True)
    for each in (sp.erf, sp.erfc)
)

# SymPy's 1 - tanh² cancels to 0 from |x| = 19, and 1/cosh² has a slope of 0·∞ from 710.
for _ratio, _slope in ((sp.tanh, sp.sech(x) ** 2), (sp.coth, -(sp.csch(x) ** 2))):
    _analytic(_ratio, _slope, rule=(_slope,), levels_off=True)

LOG = _partial_function(sp.log, x < 0, 1 / x)
_partial_function(cfunctions.log2, x < 0, 1 / (x * sp.log(2)))
_partial_function(cfunctions.log10, x < 0, 1 / (x * sp.log(10)))
LOG1P = _partial_function(cfunctions.log1p, x < -1, 1 / (1 + x))

# 1 - x² loses digits near ±1, where (1 - x)(1 + x) does not; 1 + x² overflows, hypot does not.
_gap = (1 - x) * (1 + x)
_gap_beyond_one = (x - 1) * (x + 1)
_analytic(sp.asin, rule=(1 / sp.sqrt(_gap),), outside=abs(x) > 1)
_analytic(sp.acos, rule=(-1 / sp.sqrt(_gap),), outside=abs(x) > 1)
_analytic(sp.asec, rule=(1 / (abs(x) * sp.sqrt(_gap_beyond_one)),), outside=abs(x) < 1)
_analytic(sp.acsc, rule=(-1 / (abs(x) * sp.sqrt(_gap_beyond_one)),), outside=abs(x) < 1)
_analytic(sp.asinh, rule=(1 / cfunctions.hypot(1, x),))
_acosh_slope = 1 / (sp.sqrt(x - 1) * sp.sqrt(x + 1))
_analytic(sp.acosh, _acosh_slope, rule=(_acosh_slope,), outside=x < 1)
_analytic(sp.acsch, rule=(-1 / (abs(x) * cfunctions.hypot(1, x)),))
_partial_function(sp.atanh, abs(x) > 1, 1 / _gap)
_partial_function(sp.acoth, abs(x) < 1, 1 / _gap)
_analytic(
    sp.asech,
    -1 / (x**2 * sp.sqrt(1 / x - 1) * sp.sqrt(1 / x + 1)),
    rule=(Select((x < 0) | (x > 1), sp.nan, -1 / (x * sp.sqrt(_gap))),),
    outside=(x < 0) | (x > 1),
)

# x/h² as (x/h)/h, which SymPy would merge again, so that the square cannot overflow.
_radius = cfunctions.hypot(x, y)
_function(sp.atan2, 2, rule=(DIVIDE(y / _radius, _radius), DIVIDE(-x / _radius, _radius)))
HYPOT = _function(
    cfunctions.hypot,
    2,
    rule=tuple(Partial(leg / result, unless=sp.Eq(result, 0)) for leg in (x, y)),
)

# (cos x - sinc x)/x cancels near 0. There, use Σ (-1)ᵏ 2k x²ᵏ⁻¹/(2k + 1)!, whose first term
# left out is below 1e-26 for |x| < 1.
_series = sp.S.Zero
for _k in range(12, 0, -1):
    _series = _series * x**2 + sp.Float((-1) ** _k * 2 * _k / sp.factorial(2 * _k + 1), 60)
_sinc_slope = Select(abs(x) < 1, x * _series, (sp.cos(x) - result) / x)
_analytic(sp.sinc, _sinc_slope, rule=(_sinc_slope,))

_negative_integer = (x < 0) & sp.Eq(sp.floor(x), x)
GAMMA = _function(sp.gamma, outside=_negative_integer, grows=True)
LOG_GAMMA = _function(sp.loggamma, outside=x < 0, rule=(Select(x < 0, sp.nan, sp.polygamma(0, x)),))
# For the derivatives of gamma and loggamma.
LOW_POLYGAMMA = {
    order: Elementwise(
        name, sp.polygamma(order, x), outside=_negative_integer, rule=(sp.polygamma(order + 1, x),)
    )
    for order, name in enumerate(("digamma", "trigamma"))
}
POLYGAMMA = _function(
    sp.polygamma,
    2,
    outside=_negative_integer.subs(x, y) | (x < 0) | (sp.floor(x) < x),
    rule=(None, sp.polygamma(x + 1, y)),
)

# Steps have derivative 0 everywhere, in place of SymPy's DiracDelta or unevaluated Derivative.
ABS = _function(sp.Abs, complex_rule=(CONJUGATE(sp.sign(x)),), **_REAL_OF_COMPLEX)
SIGN = _function(sp.sign, rule=(0,), complex_rule=(), holomorphic=False)
FLOOR = _function(sp.floor, rule=(0,))
CEILING = _function(sp.ceiling, rule=(0,))
_function(sp.Heaviside, 2, rule=(0, Select(sp.Eq(x, 0), sp.S.One, sp.S.Zero)))
# x = qy + result for an integer q. Rounding recovers q exactly, where floor(x/y) can miss by 1.
MOD = _function(
    sp.Mod,
    2,
    rule=(1, -sp.floor((x - result) / y + sp.S.Half)),
    outside=sp.Eq(y, 0) & sp.Eq(x, x, evaluate=False),
)
