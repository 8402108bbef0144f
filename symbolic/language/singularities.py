"""Removable singularities: a long series near the point, the function itself further out."""

from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from typing import Any

import mpmath
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.differentiation.tangents import derivative
from symkern.symbolic.lowering import Scope
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.programs import nodes
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.values import CONSTANT_DIGITS, ONE, ZERO, Literal, Value
from symkern.symbolic.stabilisation.rewrites import stabilised
from symkern.symbolic.tracing import builds_on_symbols, to_sympy

_TERMS = 20
_DOUBLE_BITS = 53
_REFERENCE_BITS = 1000
_EXPONENTS = range(-40, 21)
"""The radii tried are these powers of two, so that scaling by one is exact."""
_DERIVATIVES = 3
"""The radius suits the value and the first two derivatives."""

_offset = sp.Dummy("offset", real=True)


@builds_on_symbols
def removable(f: Callable[[sp.Expr], Any], x: Any, at: Any = 0) -> sp.Expr:
    """``f(x)``, with the singularity at a point replaced by its series.

    Value and derivatives are accurate at and near the point. A pole or a jump is refused.
    """
    x, at = to_sympy(x), to_sympy(at)
    if x.is_Matrix:
        raise DefinitionError("removable takes a scalar. For a matrix, call it in sy.elementwise.")
    if not (at.is_number and at.is_real):
        raise DefinitionError(f"removable needs a real number as its point, got {at}")
    variable = sp.Dummy("x", real=True)
    function = to_sympy(f(variable))
    if function.is_Matrix or function.free_symbols - {variable}:
        raise DefinitionError(
            f"removable needs a scalar function of one variable, got {nodes.describe(function)}"
        )
    for call in function.atoms(nodes.ScalarCall):
        raise DefinitionError(
            f"removable needs a series, which SymPy cannot find through {call.args[0]}. "
            "Spell that out in SymPy's own functions."
        )
    exact = {each: sp.Rational(each) for each in sp.Tuple(function, at).atoms(sp.Float)}
    shifted = function.xreplace(exact).xreplace({variable: _offset + at.xreplace(exact)})
    coefficients, radius = _expansion(shifted)

    def joined(builder: Builder, value: Value, order: int) -> Value:
        """The function, or with order 1 its slope."""
        scope, apply = Scope(builder, {variable: value}), builder.apply
        # In units of the radius, the coefficients fit float32 whatever the function's scale.
        step = apply(scalars.MULTIPLY, scope.lower(variable - at), Literal(1 / radius))
        scaled = [
            each * radius ** (power - order) * power**order
            for power, each in enumerate(coefficients)
        ]
        near = apply(scalars.LESS, apply(scalars.BY_FUNCTION[sp.Abs], step), ONE)
        series = _polynomial(builder, scaled[order:], step)
        direct = _slope(builder, function, variable, value) if order else scope.lower(function)
        return apply(scalars.SELECT, near, series, direct)

    def build(builder: Builder, value: Value) -> Value:
        if value.is_complex:
            raise DefinitionError("removable needs a real argument, and got a complex one")
        # As f′(x) dx, each tangent costs one product and not a pass through the series.
        rule = Builder()
        point, tangent = rule.add_input("x", ()), rule.add_input("d_x", ())
        change = rule.apply(scalars.MULTIPLY, joined(rule, point, 1), tangent)
        ruled = WithRule(rule.finish("removable", [change]), 0, (), exact=True)
        return builder.apply(ruled, joined(builder, value, 0), value)

    return nodes.call("removable", build, (), x)


def _polynomial(builder: Builder, coefficients: list[sp.Expr], x: Value) -> Value:
    """Horner's rule in x⁴ on cubics, which do not wait for each other."""

    def horner(terms: list[Value], at: Value) -> Value:
        total: Value = ZERO
        for term in reversed(terms):
            moved = [builder.apply(scalars.MULTIPLY, total, at)] if total != ZERO else []
            total = builder.total(moved + [term] * (term != ZERO) or [ZERO])
        return total

    terms: list[Value] = [
        Literal(each.evalf(CONSTANT_DIGITS)) if each else ZERO for each in coefficients
    ]
    cubics = [horner(terms[start : start + 4], x) for start in range(0, len(terms), 4)]
    return horner(cubics, builder.apply(scalars.POWER, x, Literal(sp.Integer(4))))


def _slope(builder: Builder, function: sp.Expr, variable: sp.Dummy, x: Value) -> Value:
    plain = Builder()
    value = Scope(plain, {variable: plain.add_input("x", ())}).lower(function)
    slope = derivative(stabilised(plain.finish("f", [value])), 0)
    return builder.call(slope, x)[0]


@lru_cache(maxsize=256)
def _expansion(function: sp.Expr) -> tuple[list[sp.Expr], sp.Rational]:
    """The Taylor coefficients of a function of `_offset` at 0, and how far to use them."""
    coefficients = _coefficients(function)
    series = sp.Add(*(each * _offset**order for order, each in enumerate(coefficients)))
    direct, near = (_with_derivatives(each) for each in (function, series))
    errors = [_errors(direct, near, mpmath.ldexp(1, exponent)) for exponent in _EXPONENTS]

    def worst(index: int) -> Any:
        """The series serves up to this radius, and the function from there to a few times it."""
        inside = (series_error for series_error, _ in errors[: index + 1])
        beyond = (direct_error for _, direct_error in errors[index : index + 3])
        return max(*inside, *beyond)

    best = min(range(len(errors)), key=worst)
    if worst(best) > 1e-6:
        raise _not_removable(function, "the two sides do not join smoothly")
    # The series is the quicker, so it serves as far as that adds no error.
    further = takewhile(lambda at: errors[at][0] <= worst(best), range(len(errors))[best:][:3])
    return coefficients, sp.Integer(2) ** _EXPONENTS[max(further)]


def _coefficients(function: sp.Expr) -> list[sp.Expr]:
    """From the right. The search for a radius checks the left side, where it exists."""
    step = sp.Dummy("x", positive=True)
    try:
        series = sp.series(function.xreplace({_offset: step}), step, 0, _TERMS)
        polynomial = sp.Poly(sp.expand(series.removeO()), step)
    except (sp.PolynomialError, sp.PoleError, NotImplementedError, ValueError) as error:
        raise _not_removable(function, "it has a pole or a branch point there") from error
    coefficients: list[sp.Expr] = polynomial.all_coeffs()[::-1]
    if not all(each.is_number and each.evalf().is_real for each in coefficients):
        raise _not_removable(function, "its series is not real and finite")
    return coefficients


def _with_derivatives(function: sp.Expr) -> Callable[[Any], list[Any]]:
    derivatives = [function]
    for _ in range(_DERIVATIVES - 1):
        smooth = derivatives[-1].diff(_offset).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        derivatives.append(smooth)
    evaluate: Callable[[Any], list[Any]] = sp.lambdify(_offset, derivatives, "mpmath")
    return evaluate


def _errors(
    direct: Callable[[Any], list[Any]], near: Callable[[Any], list[Any]], distance: Any
) -> tuple[Any, Any]:
    """The worst errors of the series and of the function, in double precision, on both sides."""
    worst = [mpmath.mpf(0), mpmath.mpf(0)]
    for side in (1, -1):
        # An irrational factor keeps the arithmetic from being exact by luck.
        point = side * distance * mpmath.mpf(0.9876543210987654)
        try:
            with mpmath.workprec(_REFERENCE_BITS):
                exact = direct(point)
            with mpmath.workprec(_DOUBLE_BITS):
                rounded = [near(point), direct(point)]
        except (ArithmeticError, ValueError):
            worst[1] = mpmath.inf
            continue
        if any(abs(mpmath.im(each)) > 1e-30 * abs(each) for each in exact):
            continue  # The function is not real on this side.
        for order, reference in enumerate(exact):
            # A derivative may cross zero, so measure it against the next one's change too.
            scale = max(abs(each) * distance**ahead for ahead, each in enumerate(exact[order:]))
            scale = max(scale, abs(exact[0]) * 1e-30) or 1
            for at, values in enumerate(rounded):
                worst[at] = max(worst[at], abs(values[order] - reference) / scale)
    return worst[0], worst[1]


def _not_removable(function: sp.Expr, reason: str) -> DefinitionError:
    shown = nodes.describe(function.xreplace({_offset: sp.Symbol("x")}))
    return DefinitionError(f"the singularity of {shown} at x = 0 is not removable: {reason}")
