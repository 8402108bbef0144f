"""Handlers for SymPy's scalar and Boolean nodes."""

from collections.abc import Iterable
from functools import partial, reduce

import sympy as sp
from sympy.codegen import cfunctions
from sympy.core.relational import Relational
from sympy.functions.elementary.miscellaneous import MinMaxBase
from sympy.logic.boolalg import BooleanAtom, BooleanFunction

from symkern.symbolic.lowering.regrouping import (
    EXACT_IN_FLOAT32,
    regrouped_factors,
    regrouped_terms,
)
from symkern.symbolic.lowering.scope import (
    Scope,
    Walk,
    constant,
    lower_all,
    lower_node,
    unsupported,
)
from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.continuation import has_branch_point
from symkern.symbolic.programs.nodes import Select, describe
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import ONE_BY_ONE
from symkern.symbolic.programs.values import (
    CONSTANT_DIGITS,
    FALSE,
    ONE,
    ZERO,
    Literal,
    Value,
    equals,
)


def matrix_hint(function: type) -> str:
    """How to spell a scalar function of a matrix, which SymPy would take in another sense."""
    name = {sp.Pow: "sqrt"}.get(function, function.__name__)
    whole = {sp.exp: "sy.expm(A) for the matrix exponential", sp.Abs: "sy.norm(A) for the norm"}
    whole |= dict.fromkeys((sp.Pow, sp.log), f"sy.spectral(sp.{name}, A) for a symmetric matrix")
    entrywise = f"sy.elementwise(sp.{name}, A) to act on each entry"
    if issubclass(function, (Relational, BooleanFunction, sp.Piecewise)):
        return "Choose between matrices with sy.where, or entry by entry with sy.elementwise."
    return (
        f"Write {whole[function]}, or {entrywise}." if function in whole else f"Write {entrywise}."
    )


def lower_scalars(parent: sp.Basic, nodes: Iterable[sp.Basic], scope: Scope) -> Walk[list[Value]]:
    """The values of a scalar function's arguments. A 1×1 matrix serves for a scalar."""
    values = []
    for node in nodes:
        value = yield node
        if node.is_Matrix:
            if value.shape != ONE_BY_ONE:
                hint = f"{describe(node)} is a matrix. {matrix_hint(type(parent))}"
                raise unsupported(parent, hint)
            value = scope.builder.fitted(value, ())
        if value.boolean:
            raise unsupported(parent, "A condition is not a number: use Piecewise.")
        values.append(value)
    return values


def conditions(parent: sp.Basic, nodes: Iterable[sp.Basic]) -> Walk[list[Value]]:
    values = yield from lower_all(nodes)
    if not all(value.boolean for value in values):
        raise unsupported(parent, "A condition is a relation such as x > 0 or Ne(x, 0).")
    return values


@lower_node.register(sp.Number)
@lower_node.register(BooleanAtom)
def _number(node: sp.Basic, scope: Scope) -> Value:
    return Literal(node)


@lower_node.register(sp.NumberSymbol)
def _named_number(node: sp.NumberSymbol, scope: Scope) -> Value:
    return Literal(node.evalf(CONSTANT_DIGITS))


@lower_node.register(type(sp.I))
def _imaginary_unit(node: sp.Basic, scope: Scope) -> Value:
    return Literal(node)


@lower_node.register(type(sp.zoo))
def _complex_infinity(node: sp.Basic, scope: Scope) -> Value:
    raise unsupported(node, "SymPy gives this complex infinity for a division by zero or log(0).")


@lower_node.register(sp.Add)
def _add(node: sp.Add, scope: Scope) -> Walk[Value]:
    values = yield from lower_scalars(node, regrouped_terms(node.args), scope)
    terms = [each for each in values if not equals(each, 0)]
    if any(equals(each, 0) and each != ZERO for each in values):  # Adding 0.0 makes a real.
        terms = list(map(scope.builder.as_real, terms))
    # A negated term goes last, where it becomes a subtraction.
    if len(terms) > 2 and all(scope.builder.operands_of(x, scalars.NEGATE) for x in terms[:2]):
        terms.sort(key=lambda term: bool(scope.builder.operands_of(term, scalars.NEGATE)))
    return scope.builder.total(terms or [ZERO])


@lower_node.register(sp.Mul)
def _multiply(node: sp.Mul, scope: Scope) -> Walk[Value]:
    """SymPy writes x/y as x·y⁻¹. Dividing is exact more often: floor(x/49) needs that."""
    builder = scope.builder
    above, below, negative = [], [], False
    for factor in regrouped_factors(node.args):
        if factor.is_Number and factor.is_negative:
            factor, negative = -factor, not negative
        if factor.is_Rational and _is_worth_dividing(factor):
            above.append(sp.Integer(factor.p))
            below.append(sp.Integer(factor.q))
        elif factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative:
            below.append(sp.Pow(factor.base, -factor.exp, evaluate=False))
        else:
            above.append(factor)
    factors = yield from lower_scalars(node, above, scope)
    if any(equals(each, 0) for each in factors):
        return ZERO
    value = builder.fold(scalars.MULTIPLY, factors or [ONE])
    # One division at a time: the product of the divisors could overflow.
    value = builder.fold(scalars.DIVIDE, [value, *(yield from lower_scalars(node, below, scope))])
    return builder.apply(scalars.NEGATE, value) if negative else value


def _is_worth_dividing(ratio: sp.Rational) -> bool:
    return bool(ratio.q.bit_count() > 1 and max(ratio.p, ratio.q) < EXACT_IN_FLOAT32)


@lower_node.register(sp.Pow)
def _power(node: sp.Pow, scope: Scope) -> Walk[Value]:
    if node.base is sp.E:
        return (yield scalars.EXP(node.exp))
    base, exponent = yield from lower_scalars(node, node.args, scope)
    if isinstance(base, Literal) and base.value.is_negative and node.exp.is_Number and node.exp % 1:
        base = scope.builder.apply(scalars.TO_COMPLEX, base)
    if equals(exponent, -1):
        return scope.builder.apply(scalars.DIVIDE, ONE, base)
    if equals(exponent, 0.5):
        return scope.builder.apply(scalars.SQRT, base)
    return scope.builder.apply(scalars.POWER, base, exponent)


@lower_node.register(sp.Function)
@lower_node.register(MinMaxBase)
def _function(node: sp.Function, scope: Scope) -> Walk[Value]:
    if type(node) not in scalars.BY_FUNCTION:
        return constant(node, _no_kernel(node))
    operands = yield from lower_scalars(node, node.args, scope)
    return scope.builder.apply(scalars.BY_FUNCTION[type(node)], *operands)


def _no_kernel(node: sp.Function) -> str:
    if isinstance(node, sp.meijerg):
        return "SymPy gives it for a derivative in a shape argument, which has no kernel."
    return (
        f"symkern has no kernel for {type(node).__name__}. Spell it in the functions of "
        "docs/language.md: .rewrite(...) or sp.expand_func may do that."
    )


def has_kernel(kind: type) -> bool:
    """Whether a node of this class can be recorded as it is written."""
    handler = lower_node.dispatch(kind)
    return kind in scalars.BY_FUNCTION or handler not in (_function, lower_node.dispatch(object))


@lower_node.register(sp.DiracDelta)
def _slope_of_step(node: sp.DiracDelta, scope: Scope) -> Value:
    """SymPy's ``diff`` gives it for a step, whose derivative is 0 everywhere by convention."""
    return ZERO


@lower_node.register(sp.log)
def _logarithm(node: sp.log, scope: Scope) -> Walk[Value]:
    """A second argument is the base."""
    arguments = yield from lower_scalars(node, node.args, scope)
    logarithms = (scope.builder.apply(scalars.LOG, each) for each in arguments)
    return scope.builder.fold(scalars.DIVIDE, logarithms)


@lower_node.register(sp.transpose)
@lower_node.register(sp.UnevaluatedExpr)
def _unchanged(node: sp.Expr, scope: Scope) -> Walk[Value]:
    return (yield node.args[0])


@lower_node.register(sp.re)
@lower_node.register(sp.im)
@lower_node.register(sp.conjugate)
@lower_node.register(sp.adjoint)
def _part(node: sp.Expr, scope: Scope) -> Walk[Value]:
    primitive = scalars.BY_FUNCTION.get(type(node), scalars.CONJUGATE)
    apply, value = scope.builder.apply, (yield node.args[0])
    if primitive is scalars.IMAGINARY_PART and may_be_complex_to_sympy(scope.builder, value):
        return apply(scalars.RESTRICT, ZERO, apply(scalars.EQUAL, value, value), FALSE)
    return apply(primitive, value)


def may_be_complex_to_sympy(builder: Builder, value: Value) -> bool:
    """Whether a real value is NaN where SymPy's has an imaginary part, as that of log(x) has."""

    def leaves_the_reals(step: Statement) -> bool:
        if step.primitive in (scalars.DIVIDE, scalars.POWER):
            return has_branch_point(step)
        return isinstance(step.primitive, Elementwise) and step.primitive.outside is not sp.false

    steps = () if value.is_complex else builder.ancestors([value])
    return any(leaves_the_reals(step) for step in steps if not step.target.is_complex)


@lower_node.register(cfunctions.Sqrt)
@lower_node.register(cfunctions.fma)
@lower_node.register(sp.frac)
def _shorthand(node: sp.Function, scope: Scope) -> Walk[Value]:
    if isinstance(node, sp.frac):
        return (yield node.args[0] - sp.floor(node.args[0]))
    return (yield node._eval_expand_func())


@lower_node.register(Relational)
def _relation(node: Relational, scope: Scope) -> Walk[Value]:
    relation = node.reversed if isinstance(node, (sp.Gt, sp.Ge)) else node
    operands = yield from lower_scalars(node, relation.args, scope)
    return scope.builder.apply(scalars.BY_FUNCTION[type(relation)], *operands)


@lower_node.register(BooleanFunction)
def _logic(node: BooleanFunction, scope: Scope) -> Walk[Value]:
    if not isinstance(node, (sp.And, sp.Or, sp.Not)):
        # Over placeholders, since SymPy negates x < y to x >= y, which differs for NaN.
        operands = yield from conditions(node, node.args)
        placeholders = sp.symbols(f"p:{len(operands)}", cls=sp.Dummy)
        rewritten = node.func(*placeholders).to_nnf(simplify=False)
        if isinstance(rewritten, type(node)):
            raise unsupported(node)
        return scope.extended(dict(zip(placeholders, operands, strict=True))).lower(rewritten)
    apply = partial(scope.builder.apply, scalars.BY_FUNCTION[type(node)])
    operands = yield from conditions(node, node.args)
    return apply(*operands) if isinstance(node, sp.Not) else reduce(apply, operands)


@lower_node.register(Select)
def _select(node: Select, scope: Scope) -> Walk[Value]:
    (condition,) = yield from conditions(node, node.args[:1])
    return scope.builder.apply(scalars.SELECT, condition, *(yield from lower_all(node.args[1:])))


@lower_node.register(sp.Piecewise)
def _piecewise(node: sp.Piecewise, scope: Scope) -> Walk[Value]:
    pieces = yield from lower_all(piece.expr for piece in node.args)
    tests = yield from conditions(node, (piece.cond for piece in node.args))
    value = pieces[-1]
    if node.args[-1].cond is not sp.true:
        outside = _refuted(scope.builder, tests[-1])
        value = scope.builder.apply(scalars.RESTRICT, value, tests[-1], outside)
    for test, piece in zip(tests[-2::-1], pieces[-2::-1], strict=True):
        value = scope.builder.apply(scalars.SELECT, test, piece, value)
    return value


def _refuted(builder: Builder, condition: Value) -> Value:
    """Where a condition is false of numbers. Unlike its negation, that is not so for NaN."""
    if operands := builder.operands_of(condition, scalars.LESS):
        return builder.apply(scalars.LESS_EQUAL, *operands[::-1])
    if operands := builder.operands_of(condition, scalars.LESS_EQUAL):
        return builder.apply(scalars.LESS, *operands[::-1])
    for joined, dual in ((scalars.AND, scalars.OR), (scalars.OR, scalars.AND)):
        if operands := builder.operands_of(condition, joined):
            return builder.apply(dual, *(_refuted(builder, each) for each in operands))
    return builder.apply(scalars.NOT, condition)
