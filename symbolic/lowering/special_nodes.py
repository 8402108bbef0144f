"""Handlers for those of SymPy's functions that are more than one primitive."""

import sympy as sp

from symkern.symbolic.lowering.scalar_nodes import lower_scalars
from symkern.symbolic.lowering.scope import Scope, Walk, lower_node, unsupported
from symkern.symbolic.primitives import scalars, special
from symkern.symbolic.primitives.scalars import ADD, DIVIDE, MULTIPLY, SUBTRACT
from symkern.symbolic.programs.nodes import Select
from symkern.symbolic.programs.values import ONE, Literal, Value

_0, _1 = sp.S.Zero, sp.S.One
_MOST_FACTORS = 32


@lower_node.register(sp.polygamma)
def _polygamma(node: sp.polygamma, scope: Scope) -> Walk[Value]:
    order, argument = yield from lower_scalars(node, node.args, scope)
    if isinstance(order, Literal) and order.value in scalars.LOW_POLYGAMMA:
        return scope.builder.apply(scalars.LOW_POLYGAMMA[order.value], argument)
    if isinstance(order, Literal) and not (order.value.is_positive and order.value % 1 == 0):
        raise unsupported(node, "Its order is an integer that is not negative.")
    return scope.builder.apply(scalars.POLYGAMMA, order, argument)


@lower_node.register(sp.factorial)
def _factorial(node: sp.factorial, scope: Scope) -> Walk[Value]:
    (n,) = yield from lower_scalars(node, node.args, scope)
    return scope.builder.apply(scalars.GAMMA, scope.builder.apply(ADD, n, ONE))


@lower_node.register(sp.binomial)
@lower_node.register(sp.ff)
@lower_node.register(sp.rf)
def _falling_or_rising(node: sp.Function, scope: Scope) -> Walk[Value]:
    """A few factors are multiplied out, which has derivatives where one of them is 0 too."""
    apply, (x, k) = scope.builder.apply, (yield from lower_scalars(node, node.args, scope))
    step = ADD if isinstance(node, sp.rf) else SUBTRACT
    if isinstance(k, Literal) and k.value in range(_MOST_FACTORS + 1):
        value: Value = ONE
        for at in range(int(k.value)):
            factor = apply(step, x, Literal(sp.Integer(at))) if at else x
            value = apply(MULTIPLY, value, scope.builder.as_real(factor))
            if isinstance(node, sp.binomial):
                value = apply(DIVIDE, value, Literal(sp.Integer(at + 1)))
        return value
    if isinstance(node, sp.ff):
        return apply(special.RISING_FACTORIAL, apply(ADD, apply(SUBTRACT, x, k), ONE), k)
    return apply(scalars.BY_FUNCTION[type(node)], x, k)


@lower_node.register(sp.beta)
def _beta(node: sp.beta, scope: Scope) -> Walk[Value]:
    """One argument stands for both."""
    operands = yield from lower_scalars(node, node.args, scope)
    return scope.builder.apply(special.BETA, operands[0], operands[-1])


@lower_node.register(sp.betainc)
@lower_node.register(sp.betainc_regularized)
def _incomplete_beta(node: sp.Function, scope: Scope) -> Walk[Value]:
    """From one limit to another. In the upper tail both are measured from 1, which does not cancel:
    1 - I(a, b, x) = I(b, a, 1 - x)."""
    a, b, low, high = node.args
    below = special.BETA_DISTRIBUTION
    share = below(a, b, high)
    if not low.is_zero:
        above = (below(b, a, SUBTRACT(_1, each)) for each in (low, high))
        in_tail = scalars.LESS(DIVIDE(a, ADD(a, b)), scalars.MIN(low, high))
        share = Select(in_tail, SUBTRACT(*above), SUBTRACT(share, below(a, b, low)))
    yield from lower_scalars(node, node.args, scope)
    return (yield MULTIPLY(share, special.BETA(a, b)) if isinstance(node, sp.betainc) else share)


@lower_node.register(sp.LambertW)
def _lambert(node: sp.LambertW, scope: Scope) -> Walk[Value]:
    branch = (*node.args, 0)[1]
    if branch not in special.LAMBERT_W:
        raise unsupported(node, "Only the branches 0 and -1 are real.")
    (x,) = yield from lower_scalars(node, node.args[:1], scope)
    return scope.builder.apply(special.LAMBERT_W[branch], x)


@lower_node.register(sp.SingularityFunction)
def _singularity(node: sp.SingularityFunction, scope: Scope) -> Walk[Value]:
    """(x - a)ⁿ from a on, and 0 before. A negative n stands for a derivative of the step."""
    yield from lower_scalars(node, node.args, scope)
    x, a, n = node.args
    distance = SUBTRACT(x, a)
    step = scalars.BY_FUNCTION[sp.Heaviside](distance, _1)
    is_off = scalars.OR(scalars.LESS(distance, _0), scalars.LESS(n, _0))
    return (yield step if n.is_zero else Select(is_off, _0, scalars.POWER(distance, n)))


@lower_node.register(sp.KroneckerDelta)
def _kronecker_delta(node: sp.KroneckerDelta, scope: Scope) -> Walk[Value]:
    """A third argument is the range outside which it is 0."""
    i, j, *ranges = node.args
    yield from lower_scalars(node, (i, j), scope)
    holds = scalars.EQUAL(i, j)
    for first, last in ranges:
        within = scalars.AND(scalars.LESS_EQUAL(first, i), scalars.LESS_EQUAL(i, last))
        holds = scalars.AND(holds, within)
    return (yield Select(holds, _1, _0))
