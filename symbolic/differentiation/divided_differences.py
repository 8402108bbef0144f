"""The divided differences f[a, b] = (f(a) - f(b)) / (a - b) of a scalar program, at every gap.

The plain quotient cancels for near points, and a switch to f′ is wrong across a kink. So each
value carries its slope between a and b, by the chain rule, with a formula for each primitive
that does not subtract near numbers (Kahan and Fateman, Symbolic computation of divided
differences, 1999).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symkern.symbolic.differentiation.tangents import Tangents, push_forward
from symkern.symbolic.lowering import Scope
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Extremum
from symkern.symbolic.primitives.indexing import BY_COLUMN, BY_ROW, MIRRORED, Window
from symkern.symbolic.primitives.matrices import EPSILON
from symkern.symbolic.primitives.scalars import DIVIDE, MULTIPLY
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nodes import Select
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import ONE, ZERO, Literal, Value, Variable

# The formulas are in these: an operand at a and at b, the result at a and at b, and the
# operand's difference, which is its slope times a - b and never u - v.
u, v, fu, fv, delta = sp.symbols("u v fu fv delta")
p, r, first, second = sp.symbols("p r first second")

_LONGEST_SUM = 16
_QUADRATURE_POINTS = 5


def _log_slope(lowest: sp.Expr, difference: sp.Expr) -> sp.Expr:
    """`difference` is that of the logarithms, and serves only if the ratio overflows."""
    ratio = abs(delta) / lowest
    logarithm = Select(sp.Lt(ratio, sp.oo, evaluate=False), log1p(ratio), abs(difference))
    near = ratio < sp.Integer(2) ** -60
    return DIVIDE(Select(near, sp.S.One, logarithm), Select(near, lowest, abs(delta)))


def _decay(exponent: sp.Expr) -> sp.Expr:
    """(1 - e⁻ˣ)/x"""
    return Select(sp.Eq(exponent, 0), sp.S.One, DIVIDE(-expm1(-exponent), exponent))


def _power_slope() -> sp.Expr:
    """Of uᵖ = exp(p log |u|) on one side of 0. Across 0, the quotient does not cancel."""
    logarithmic = _log_slope(sp.Min(abs(u), abs(v)), sp.log(abs(u)) - sp.log(abs(v)))
    larger = Select(abs(fu) < abs(fv), fv, fu)
    factor = MULTIPLY(p * sp.sign(u) * _decay(abs(p) * MULTIPLY(logarithmic, abs(delta))), larger)
    at_zero = Select(sp.Eq(p, 0), sp.S.Zero, p * u ** (p - 1))
    across = Select(sp.Eq(u, v), at_zero, (fu - fv) / delta)
    one_side = sp.sign(u) * sp.sign(v) > 0
    return MULTIPLY(Select(one_side, factor, across), Select(one_side, logarithmic, sp.S.One))


def _kink(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """The slope of max(x, 0) between a and b, and ½ at a tie."""
    width = abs(a) + abs(b)
    return Select(sp.Eq(width, 0), sp.S.Half, (sp.Max(a, 0) + sp.Max(b, 0)) / width)


_OWN_SLOPES = {
    "log": lambda: _log_slope(sp.Min(u, v), fu - fv),
    "log1p": lambda: _log_slope(1 + sp.Min(u, v), fu - fv),
    "exp": lambda: sp.Max(fu, fv) * _decay(abs(delta)),
    "expm1": lambda: sp.exp(sp.Max(u, v)) * _decay(abs(delta)),
    "sqrt": lambda: 1 / (fu + fv),
    "abs": lambda: 2 * _kink(u, v) - 1,
}
"""Of a function of one real operand, with respect to that."""


class _Secant(NamedTuple):
    values: Value
    """A column with the value at each point, or a scalar that is the same at all."""
    slopes: Value = ZERO
    """Between each two points."""


def divided_differences(
    builder: Builder, function: Program, points: Value, arguments: Sequence[Value]
) -> list[Value]:
    """The matrix of f[aᵢ, aⱼ] for a column of points. It is NaN where f is.

    It comes as factors, to apply to a tangent in turn: the slope of 1/√x overflows at a small x
    where its product with an equally small tangent does not.
    """
    rules = _Rules(builder, points)
    given = (_Secant(points, ONE), *map(_Secant, arguments))
    secants: dict[Value, _Secant] = dict(zip(function.inputs, given, strict=True))
    for target, primitive, operands in function.statements:
        secants[target] = rules.apply(primitive, *(secants.get(x) or _Secant(x) for x in operands))
    result = secants.get(function.outputs[0]) or _Secant(function.outputs[0])
    defined = sp.Eq(fu, fu, evaluate=False) & sp.Eq(fv, fv, evaluate=False)
    factors, product = [result.slopes], builder.producer(result.slopes)
    if product and product.primitive is MULTIPLY and all(each.shape for each in product.operands):
        # Factors on opposite sides of 1 are safe to multiply, and others to apply one by one.
        apart = sp.Xor(abs(p) < 1, abs(r) < 1)
        named = dict(zip("pr", product.operands, strict=True))
        formulas = Select(apart, MULTIPLY(p, r), p), Select(apart, sp.S.One, r)
        factors = [rules.lower(each, ZERO, **named) for each in formulas]
    slopes = rules.lower(Select(defined, first, sp.nan), result.values, first=factors[0])
    factors[0] = builder.broadcast(slopes, rules.gaps.shape)
    return [builder.apply(MIRRORED, each) for each in factors]


class _Rules:
    def __init__(self, builder: Builder, points: Value) -> None:
        self._builder = builder
        self.gaps = builder.apply(scalars.SUBTRACT, *self._ends(points))

    def _ends(self, values: Value) -> list[Value]:
        if not values.shape:
            return [values, values]
        square = (values.shape[0],) * 2
        return [self._builder.apply(Window(by, square), values) for by in (BY_ROW, BY_COLUMN)]

    def lower(self, formula: sp.Basic, result: Value, **named: Value) -> Value:
        symbols = dict(zip((fu, fv), self._ends(result), strict=True))
        symbols |= {sp.Symbol(name): value for name, value in named.items()}
        return Scope(self._builder, symbols).lower(formula)

    def apply(self, primitive: Primitive, *operands: _Secant) -> _Secant:
        result = self._builder.apply(primitive, *(each.values for each in operands))
        if result.boolean or not result.shape:
            return _Secant(result)
        return _Secant(result, self._slopes(primitive, result, operands))

    def _slopes(self, primitive: Primitive, result: Value, operands: Sequence[_Secant]) -> Value:
        x, *others = operands
        if primitive.linear_groups(len(operands)) == (tuple(range(len(operands))),):
            return self._builder.apply(primitive, *(each.slopes for each in operands))
        if primitive is scalars.RESTRICT:
            return x.slopes
        if primitive is scalars.SELECT:
            return self._branches(result, *operands)
        if primitive in (MULTIPLY, DIVIDE):
            return self._product(result, x, others[0], primitive is DIVIDE)
        if isinstance(primitive, Extremum):
            return self._extremum(primitive, *operands)
        if not any(each.values.is_complex for each in operands):
            if primitive is scalars.POWER and not others[0].values.shape:
                return self._power(result, x, others[0].values)
            if primitive.name in _OWN_SLOPES:
                return self._chained(_OWN_SLOPES[primitive.name](), result, x)
        return self._by_quadrature(primitive, result, operands)

    def _chained(self, own: sp.Expr, result: Value, x: _Secant, **named: Value) -> Value:
        at_a, at_b = self._ends(x.values)
        difference = self._builder.apply(MULTIPLY, x.slopes, self.gaps)
        slopes = self.lower(own, result, u=at_a, v=at_b, delta=difference, **named)
        if (
            x.slopes.shape and slopes.shape
        ):  # Where the operand is flat, an infinite slope has no effect.
            slopes = self.lower(Select(sp.Eq(p, 0), sp.S.Zero, r), ZERO, p=x.slopes, r=slopes)
        return self._builder.apply(MULTIPLY, slopes, x.slopes)

    def _unless(self, condition: sp.Basic, slopes: sp.Expr, result: Value, **named: Value) -> Value:
        """The plain quotient where the condition holds. In both, `delta` is a - b."""
        formula = Select(condition, (fu - fv) / delta, slopes)
        return self.lower(formula, result, delta=self.gaps, **named)

    def _branches(self, result: Value, test: _Secant, taken: _Secant, other: _Secant) -> Value:
        at_a, at_b = self._ends(test.values)
        named = {"u": at_a, "v": at_b, "first": taken.slopes, "second": other.slopes}
        differ = sp.Xor(u, v) if test.values.shape else sp.false
        return self._unless(differ, Select(u, first, second), result, **named)

    def _product(self, result: Value, x: _Secant, y: _Secant, divided: bool) -> Value:
        """(xy)[a,b] = x[a,b] ȳ + y[a,b] x̄ with means, and (x/y)[a,b] = (x[a,b] - y[a,b] f(b))/y(a).
        Where the two terms cancel, the points are far enough apart for the quotient."""
        terms = []
        for at, (own, other) in enumerate(((x, y), (y, x))):
            if own.values.shape:
                at_a, at_b = self._ends((y if divided else other).values)
                if divided:
                    formula = MULTIPLY(-p / u, fv) if at else p / u
                else:
                    formula = p * (u / 2 + v / 2 if other.values.shape else u)
                terms.append(self.lower(formula, result, p=own.slopes, u=at_a, v=at_b))
        if len(terms) == 1:
            return terms[0]
        cancel = (abs(first) + abs(second)) * abs(delta) > 4 * (abs(fu) + abs(fv))
        return self._unless(cancel, first + second, result, first=terms[0], second=terms[1])

    def _extremum(self, primitive: Extremum, x: _Secant, *rest: _Secant) -> Value:
        """max(x, y) = y + max(x - y, 0)"""
        y = self.apply(primitive, *rest) if len(rest) > 1 else rest[0]
        lead = (x, y) if primitive.formula is sp.Max else (y, x)
        at_a, at_b = self._ends(self._builder.apply(scalars.SUBTRACT, *(z.values for z in lead)))
        shares = ((_kink(p, r), first), (_kink(-p, -r), second))
        formula = sp.Add(*(Select(sp.Eq(share, 0), sp.S.Zero, share * z) for share, z in shares))
        return self.lower(formula, ZERO, p=at_a, r=at_b, first=x.slopes, second=y.slopes)

    def _power(self, result: Value, x: _Secant, exponent: Value) -> Value:
        doubled = 2 * float(exponent.value) if isinstance(exponent, Literal) else 0.5
        if not (doubled.is_integer() and 0 < abs(doubled) <= _LONGEST_SUM):
            return self._chained(_power_slope(), result, x, p=exponent)
        count = int(abs(doubled))
        if count % 2:
            x = self.apply(scalars.SQRT, x)
        if doubled < 0:
            x = self.apply(DIVIDE, _Secant(ONE), x)
        total = sp.S.One  # (uᵏ - vᵏ)/(u - v) = Σ uⁱ vᵏ⁻¹⁻ⁱ
        for power in range(1, count if count % 2 else count // 2):
            total = total * u + v**power
        return self._chained(total, result, x)

    def _by_quadrature(
        self, primitive: Primitive, result: Value, operands: Sequence[_Secant]
    ) -> Value:
        """Gauss's rule for the mean derivative, where it agrees with the quotient within that
        one's rounding error. Elsewhere the quotient is the better of the two."""

        def tangent(fraction: float, direction: Any) -> Value:
            between = {
                each: self.lower(fv + fraction * scalars.SUBTRACT(fu, fv), each.values)
                for each in operands
                if each.values.shape
            }
            points = tuple(between.get(each, each.values) for each in operands)
            target = self._builder.apply(primitive, *points)
            assert isinstance(target, Variable)
            tangents: Tangents = {point: direction(each, point) for each, point in between.items()}
            push_forward(self._builder, [Statement(target, primitive, points)], tangents)
            return tangents.get(target, ZERO)

        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
        mean = self._builder.total(
            [
                self._builder.apply(
                    MULTIPLY,
                    Literal(sp.Float(weight / 2)),
                    tangent(float(node + 1) / 2, lambda each, _: each.slopes),
                )
                for node, weight in zip(nodes, weights, strict=True)
            ]
        )
        # The operands' own rounding errors reach the result through its derivative.
        sensitivity = tangent(0.5, lambda _, point: point)
        noise = 4 * EPSILON() * (abs(fu) + abs(fv) + abs(second))
        agree = (abs(first * delta - (fu - fv)) <= noise) | sp.Eq(delta, 0)
        return self._unless(scalars.NOT(agree), first, result, first=mean, second=sensitivity)
