"""Rewrites the usual unstable spellings, Program to Program, before it is differentiated.

The table at the end has each pattern, its replacement, and the range that it saves. No
replacement is less accurate than its pattern by more than a few roundings.
"""

from collections.abc import Callable
from itertools import product

import sympy as sp

from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.scalars import (
    ADD,
    DIVIDE,
    ERF,
    ERFC,
    EXP,
    LOG,
    LOG1P,
    MULTIPLY,
    NEGATE,
    POWER,
    SELECT,
    SQRT,
    SUBTRACT,
)
from symkern.symbolic.primitives.special import BETA, BETALN, BINOMIAL
from symkern.symbolic.primitives.stable import (
    LENGTH,
    LOG_ADD_EXP,
    LOG_ERFC,
    LOG_HALF_ERFC,
    LOGISTIC,
)
from symkern.symbolic.primitives.tables import GATHER
from symkern.symbolic.programs.builder import lookup
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import (
    INFINITY,
    ONE,
    ZERO,
    Literal,
    Value,
    equals,
    real_number,
)
from symkern.symbolic.stabilisation.lookups import looked_up_first
from symkern.symbolic.stabilisation.patterns import LENGTHS, Matcher

_SAFE_EXPONENT = Literal(sp.Integer(30))
"""Up to it, an exponential and its square fit float32."""


def stabilised(program: Program) -> Program:
    builder = Matcher()
    values: dict[Value, Value] = {each: builder.copy_input(each) for each in program.inputs}
    readers: dict[Value, list[Primitive | None]] = {each: [None] for each in program.outputs}
    for _, primitive, operands in program.statements:
        for operand in operands:
            readers.setdefault(operand, []).append(primitive)
    for target, primitive, operands in program.statements:
        with builder.naming(target.name, origin=target.origin):
            value = builder.apply(primitive, *lookup(values, operands))
        is_inner_extremum = primitive in _EXTREMA and readers[target] == [primitive]
        with builder.naming("", origin=target.origin):
            values[target] = value if is_inner_extremum else _rewritten(builder, value)
        builder.readers[values[target]] += len(readers[target])
    return builder.finish(program.name, lookup(values, program.outputs))


def _rewritten(builder: Matcher, value: Value) -> Value:
    statement = builder.producer(value)
    if statement is None or (
        (value.is_complex or value.integer) and statement.primitive is not GATHER
    ):
        return value
    for primitives, rule in _TABLE:
        if statement.primitive in primitives and (better := rule(builder, statement)):
            return builder.broadcast(better, value.shape)
    return value


def _scaled(builder: Matcher, scale: sp.Expr, value: Value) -> Value:
    return builder.apply(MULTIPLY, Literal(scale), value)


def _plus_log(builder: Matcher, value: Value, scale: sp.Expr) -> Value:
    logarithm = builder.apply(LOG, Literal(scale))
    return value if equals(logarithm, 0) else builder.apply(ADD, value, logarithm)


def _complement(builder: Matcher, statement: Statement) -> Value | None:
    if not any(map(real_number, statement.operands)):
        return None
    form = builder.affine(statement.target)
    for function, offset, complement, inner_sign, outer_sign in _COMPLEMENTS:
        if (argument := builder.argument_of(form.core, function)) and form.has_offset(offset):
            value = builder.apply(complement, _scaled(builder, sp.Integer(inner_sign), argument))
            return _scaled(builder, outer_sign * form.scale, value)
    return None


# f(x) + offset = ±g(±x), as (f, offset, g, the inner sign, the outer sign).
_COMPLEMENTS = (
    (EXP, -1, scalars.EXPM1, 1, 1),
    (ERF, 1, ERFC, -1, 1),
    (ERF, -1, ERFC, 1, -1),
    (ERFC, -1, ERF, 1, -1),
    (ERFC, -2, ERFC, -1, -1),
    (LOGISTIC, -1, LOGISTIC, -1, -1),
)


def _logistic(builder: Matcher, statement: Statement) -> Value | None:
    numerator, denominator = statement.operands
    if not (found := builder.two_exponentials(denominator)):
        return None
    scale, a, b = found
    weight, own, other = (numerator if b == ZERO else None), b, a
    for factor in builder.factors(numerator):
        if factor.exponent == 1 and (top := builder.argument_of(factor.base, EXP)) in (a, b):
            weight, own, other = (factor.rest(), a, b) if top is a else (factor.rest(), b, a)
    if weight is None:
        return None
    gap = builder.apply(NEGATE, other) if own == ZERO else builder.apply(SUBTRACT, own, other)
    share = builder.apply(LOGISTIC, gap)
    return builder.apply(MULTIPLY, builder.apply(DIVIDE, weight, Literal(scale)), share)


def _log_of_function(builder: Matcher, statement: Statement) -> Value | None:
    (argument,) = statement.operands
    if statement.primitive is LOG1P:
        argument = builder.apply(ADD, argument, ONE)
    if (found := builder.two_exponentials(argument)) and found[0] > 0:
        return _plus_log(builder, builder.apply(LOG_ADD_EXP, *found[1:]), found[0])
    core, scale, offset = builder.affine(_rewritten(builder, argument))
    if offset or scale <= 0:
        return None
    if x := builder.argument_of(core, EXP):
        return _plus_log(builder, x, scale)
    if x := builder.argument_of(core, ERFC):
        if equals(Literal(scale), 0.5):  # The normal distribution function, which tends to 1.
            return builder.apply(LOG_HALF_ERFC, x)
        return _plus_log(builder, builder.apply(LOG_ERFC, x), scale)
    if x := builder.argument_of(core, LOGISTIC):
        softplus = builder.apply(LOG_ADD_EXP, builder.apply(NEGATE, x), ZERO)
        return _plus_log(builder, builder.apply(NEGATE, softplus), scale)
    return None


def _log_of_gammas(builder: Matcher, statement: Statement) -> Value | None:
    apply, producer = builder.apply, builder.producer(*statement.operands)
    if not producer or producer.primitive not in (scalars.GAMMA, BETA, BINOMIAL):
        return None
    _, function, shapes = producer
    if function is BINOMIAL:  # C(n, k) = 1/((n + 1) B(n - k + 1, k + 1))
        n, k = shapes
        shapes = (apply(ADD, apply(SUBTRACT, n, k), ONE), apply(ADD, k, ONE))
        logarithm = apply(SUBTRACT, apply(NEGATE, apply(LOG1P, n)), apply(BETALN, *shapes))
        shapes = (apply(SUBTRACT, n, k), k)  # At either end it is exactly 0 as written.
    else:
        logarithm = apply(BETALN if function is BETA else scalars.LOG_GAMMA, *shapes)
    are_positive = builder.fold(scalars.AND, (apply(scalars.LESS, ZERO, each) for each in shapes))
    return apply(SELECT, are_positive, logarithm, statement.target)


def _beside_one(builder: Matcher, statement: Statement) -> Value | None:
    """The x of log(1 + x). No other sum is regrouped to find it, which could cancel."""
    (argument,) = statement.operands
    if statement.primitive is LOG1P:
        return argument
    terms = builder.operands_of(argument, ADD)
    for one, other in zip(terms, terms[::-1], strict=True):
        if equals(one, 1):
            return other
    if (parts := builder.operands_of(argument, SUBTRACT)) and equals(parts[0], 1):
        return builder.apply(NEGATE, parts[1])
    return None


def _log_one_plus(builder: Matcher, statement: Statement) -> Value | None:
    x = _beside_one(builder, statement)
    return builder.apply(LOG1P, x) if x else None


def _shifted(builder: Matcher, total: Value, upwards: bool = True) -> tuple[Value, Value] | None:
    """s and Σ wᵢ exp(aᵢ - s), for a sum of exponentials. Any s serves, so it has no derivative.
    It is the largest aᵢ, or 0 where that is safe."""
    apply = builder.apply
    if not (terms := builder.exponentials(total, not total.shape)):
        return None
    size = apply(scalars.ABS, terms.largest) if upwards else terms.largest
    is_large = apply(
        scalars.AND, apply(scalars.LESS, _SAFE_EXPONENT, size), apply(scalars.LESS, size, INFINITY)
    )
    shift = apply(scalars.STOP_GRADIENT, apply(SELECT, is_large, terms.largest, ZERO))
    return shift, terms.shifted(shift)


def _log_sum_exp(builder: Matcher, statement: Statement) -> Value | None:
    apply, beside_one = builder.apply, _beside_one(builder, statement)
    if not (found := _shifted(builder, beside_one or statement.operands[0], not beside_one)):
        return None
    shift, total = found
    if not beside_one:
        return apply(ADD, shift, apply(LOG, total))
    far = apply(LOG, apply(ADD, total, apply(EXP, apply(SUBTRACT, ZERO, shift))))
    is_shifted = apply(scalars.NOT_EQUAL, shift, ZERO)
    return apply(SELECT, is_shifted, apply(ADD, shift, far), apply(LOG1P, total))


def _log_softmax(builder: Matcher, statement: Statement) -> Value | None:
    parts = builder.operands_of(statement.operands[0], DIVIDE)
    if not (parts and (below := _shifted(builder, parts[1]))):
        return None
    above = _shifted(builder, parts[0]) or (ZERO, parts[0])
    logarithm = builder.apply(LOG, builder.apply(DIVIDE, above[1], below[1]))
    return builder.apply(ADD, builder.apply(SUBTRACT, above[0], below[0]), logarithm)


def _exp_of_log(builder: Matcher, statement: Statement) -> Value | None:
    core, scale, offset = builder.affine(*statement.operands)
    x = None if offset else builder.argument_of(core, LOG)
    return builder.apply(POWER, x, Literal(scale)) if x else None


def _root_of_squares(builder: Matcher, statement: Statement) -> Value | None:
    total, *exponent = statement.operands
    doubled = 2 * (real_number(*exponent) or 0) if exponent else 1
    if doubled % 2 != 1 or not (legs := builder.squared_legs(total)):
        return None
    length = builder.apply(LENGTH, *legs) if len(legs) > 1 else legs[0]
    power = builder.operands_of(length, POWER)
    is_even_power = power and (real_number(power[1]) or 1) % 2 == 0
    if not (is_even_power or builder.operands_of(length, SQRT, *LENGTHS)):
        length = builder.apply(scalars.ABS, length)
    return builder.apply(POWER, length, Literal(sp.Integer(doubled)))


def _even_power(builder: Matcher, statement: Statement) -> Value | None:
    base, exponent = statement.operands
    half = (real_number(exponent) or 0) / 2
    if half <= 0 or not half.is_integer():
        return None
    square = builder.argument_of(base, SQRT) or builder.square_of_length(base)
    return builder.apply(POWER, square, Literal(sp.Integer(half))) if square else None


def _like_factors(builder: Matcher, statement: Statement) -> Value | None:
    """Only so near the top of a product that no new partial product could overflow."""
    _, primitive, (left, right) = statement
    sign = 1 if primitive is MULTIPLY else -1
    for one, other in product(builder.factors(left), builder.factors(right)):
        if one.base is not other.base or isinstance(one.base, Literal):
            continue
        exponents = one.exponent, sign * other.exponent
        total, cancels = sum(exponents), exponents[0] * exponents[1] < 0
        has_kink = builder.operands_of(one.base, *LENGTHS) or any(x % 1 for x in exponents)
        if (cancels or has_kink) and one.depth + other.depth <= (1 if total else 2):
            power = builder.apply(POWER, one.base, Literal(sp.Rational(total)))
            rest = builder.apply(primitive, one.rest(), other.rest())
            return builder.apply(MULTIPLY, rest, _rewritten(builder, power))
    return None


def _like_exponentials(builder: Matcher, statement: Statement) -> Value | None:
    exponents = [builder.argument_of(each, EXP) for each in statement.operands]
    match [builder.affine(each) for each in exponents if each]:
        case [one, other] if one.core is other.core and not (one.offset or other.offset):
            scale = other.scale if statement.primitive is MULTIPLY else -other.scale
            if one.scale * scale < 0:
                return builder.apply(EXP, _scaled(builder, one.scale + scale, one.core))
    return None


def _nested_extremum(builder: Matcher, statement: Statement) -> Value | None:
    operands = dict.fromkeys(x for _, x in builder.terms(statement.target, statement.primitive))
    if len(operands) <= len(statement.operands):
        return None
    return builder.apply(statement.primitive, *operands)


_EXTREMA = (scalars.MAX, scalars.MIN)
_Rule = Callable[[Matcher, Statement], Value | None]

_TABLE: tuple[tuple[tuple[Primitive, ...], _Rule], ...] = (
    # exp(x) - 1 → expm1(x), 1 + erf(x) → erfc(-x), 1 - σ(x) → σ(-x): wherever they are near 0
    ((ADD, SUBTRACT), _complement),
    # w/(1 + exp(-x)), w exp(x)/(1 + exp(x)) → w σ(x): the derivatives, from |x| = 37
    ((DIVIDE,), _logistic),
    # log(1 + exp(x)), log(exp(x) + exp(y)), log(σ(x)) → logaddexp: from |x| = 37
    # log(erfc(x)) → log_erfc(x): from x = 27; and log(exp(x)) → x: from |x| = 709
    ((LOG, LOG1P), _log_of_function),
    # log of gamma, factorial, beta or binomial → loggamma, betaln: from 171!
    ((LOG,), _log_of_gammas),
    # log(Σ w exp(a)), or of a quotient of such → shifted: from |a| = 355
    ((LOG, LOG1P), _log_sum_exp),
    ((LOG,), _log_softmax),
    # log(1 + x) → log1p(x): for small x
    ((LOG,), _log_one_plus),
    # exp(c log(x)) → x**c: the derivatives at 0
    ((EXP,), _exp_of_log),
    # sqrt(Σ x²) → length: beyond 1e±154, and the derivatives at 0
    ((SQRT, POWER), _root_of_squares),
    # length² → Σ x², and sqrt(x)² → x: the derivatives at 0
    ((POWER,), _even_power),
    # x y/x → y, x sqrt(x) → x**1.5, length·length → Σ x²: value or derivatives at 0
    ((MULTIPLY, DIVIDE), _like_factors),
    # exp(a x)/exp(b x) → exp((a - b) x): from |a x| = 709
    ((MULTIPLY, DIVIDE), _like_exponentials),
    # Max(Max(x, y), z) → Max(x, y, z): equal shares of the derivative at a tie
    (_EXTREMA, _nested_extremum),
    # log(A)[k] → log(A[k]): the gradient, where another entry is 0
    ((GATHER,), looked_up_first),
)
