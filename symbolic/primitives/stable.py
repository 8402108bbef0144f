"""The functions that take the place of unstable spellings. See stabilisation/rewrites.py.

Each has a rule whose own derivatives neither overflow nor cancel, and kernels compute it from
other primitives.
"""

from collections.abc import Sequence
from functools import partial, reduce

import mpmath
import sympy as sp
from sympy.codegen.cfunctions import hypot, log1p

from symkern.symbolic.primitives.elementwise import Elementwise, Partial, Variadic, result, x, y
from symkern.symbolic.primitives.matrices import EPSILON
from symkern.symbolic.primitives.scalars import (
    ABS,
    DIVIDE,
    EQUAL,
    ERFC,
    MULTIPLY,
    OR,
    SQRT,
    SUBTRACT,
)
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.nodes import Select


def _logistic(argument: sp.Expr) -> sp.Expr:
    return nodes.call("logistic", lambda builder, at: builder.apply(LOGISTIC, at), (), argument)


_decay = sp.exp(-ABS(x))
# σ′(x) = σ(x) σ(-x), where σ(x)(1 - σ(x)) would cancel.
LOGISTIC: Elementwise = Elementwise(
    "logistic",
    1 / (1 + sp.exp(-x)),
    rule=(result * _logistic(-x),),
    kernel=Select(x < 0, _decay, sp.S.One) / (1 + _decay),
    levels_off=True,
)

# Equal infinities have no difference.
_gap = SUBTRACT(x, y)
LOG_ADD_EXP = Elementwise(
    "logaddexp",
    sp.Max(x, y) + log1p(sp.exp(-sp.Abs(x - y, evaluate=False))),
    2,
    rule=(_logistic(_gap), _logistic(-_gap)),
    kernel=sp.Max(x, y) + Select(sp.Eq(x, y), sp.log(2), log1p(sp.exp(-ABS(_gap)))),
    levels_off=True,
)

# erfc x = exp(-x²)/(√π t), with t = x + (1/2)/(x + (2/2)/(x + (3/2)/(x + ...))). Abramowitz and
# Stegun, 7.1.14. From x = 5 on, 20 levels give t and its first derivatives to double precision.
_in_tail, _fraction = x > 5, x
for _level in range(20, 0, -1):
    _fraction = x + DIVIDE(sp.Rational(_level, 2), _fraction)


def _log_of_erfc(name: str, divisor: int, near_one: sp.Basic, below_one: sp.Expr) -> Elementwise:
    """log(erfc(x)/divisor). Where the quotient is `near_one`, it is 1 - `below_one`."""
    tail = -(x**2) - sp.log(divisor * sp.sqrt(sp.pi) * _fraction)
    formula = sp.log(sp.erfc(x) / divisor)
    slope = Select(_in_tail, -2 * _fraction, sp.erfc(x).fdiff() / sp.erfc(x))
    return Elementwise(
        name,
        formula,
        rule=(Partial(slope, unless=sp.Eq(x, -sp.oo)),),
        kernel=Select(_in_tail, tail, Select(near_one, log1p(-below_one), formula)),
        levels_off=True,
    )


LOG_ERFC = _log_of_erfc("log_erfc", 1, x < sp.S.Half, sp.erf(x))
LOG_HALF_ERFC = _log_of_erfc("log_half_erfc", 2, x < 0, ERFC(-x) / 2)


# 0 log y is 0, unless y is NaN. Its slope in y is a quotient, whose own slope does not overflow.
_is_idle = sp.Eq(x, 0) & ((y <= 0) | sp.Eq(y, sp.oo))
_with_log = Select(_is_idle, sp.S.One, y)
XLOGY = Elementwise(
    "xlogy",
    sp.Function("xlogy")(x, y),
    2,
    rule=(sp.log(_with_log), Select((y < 0) & sp.Ne(x, 0), sp.nan, DIVIDE(x, _with_log))),
    outside=(y < 0) & sp.Ne(x, 0),
    kernel=MULTIPLY(x, sp.log(_with_log)),
    exact=lambda x, y: x and x * mpmath.log(y),
)


class Length(Variadic):
    """The root of the sum of the operands' squares, with derivative 0 at 0."""

    def formula_for(self, *operands: sp.Basic) -> sp.Basic:
        return sp.sqrt(sp.Add(*(operand**2 for operand in operands)))

    def partials(self, count: int, is_complex: bool = False) -> Sequence[Partial]:
        at_origin = sp.Eq(result, 0)
        return [Partial(DIVIDE(leg, result), at_origin) for leg in self.placeholders(count)]

    # The slow hypot serves only where the squares overflow, or lose digits by underflow.
    def kernel_formula(self, count: int) -> sp.Basic | None:
        legs = self.placeholders(count)
        squares = sp.Add(*(leg**2 for leg in legs), evaluate=False)
        too_small = EQUAL(MULTIPLY(squares, EPSILON() ** 2), sp.S.Zero)
        careful = reduce(partial(hypot, evaluate=False), legs)
        return Select(OR(too_small, EQUAL(squares, sp.oo)), careful, SQRT(squares))


LENGTH = Length("length", sp.sqrt, noun="length")
