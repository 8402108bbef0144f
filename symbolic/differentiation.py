"""Forward-mode differentiation: each primitive's jvp rule, applied in program order."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.builder import Builder, lookup
from symkern.symbolic.lowering import Scope
from symkern.symbolic.primitives import elementwise, matrices, scalars
from symkern.symbolic.primitives.base import Linear
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.indexing import Assemble
from symkern.symbolic.program import Program, Statement, needed_for
from symkern.symbolic.values import FALSE, ONE, ZERO, Literal, Value, Variable, symbol_for

Tangents = dict[Value, Value]
"""The tangent of each value that has one. A missing tangent is zero and costs nothing."""


class _Stillness:
    """Where a value comes from a constant branch, so that its tangent is a true zero. An infinite
    slope must not turn that into NaN: sqrt(Max(x, 0)) is flat left of 0."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._conditions: dict[Value, Value] = {}

    def mask(self, operand: Value, slope: Value) -> Value:
        return self._builder.apply(
            scalars.SELECT, self._conditions.get(operand, FALSE), ZERO, slope
        )

    def note(self, statement: Statement, masks: Mapping[int, Value]) -> None:
        """`masks` says, for each operand that contributes, where it is a branch not taken."""
        inherited = [self._conditions.get(statement.operands[at], FALSE) for at in masks]
        branches = sum(not each.boolean for each in statement.operands)
        if masks and (len(masks) < branches or set(inherited) != {FALSE}):
            each = map(partial(self._builder.apply, scalars.OR), masks.values(), inherited)
            self._conditions[statement.target] = self._builder.fold(scalars.AND, each)


def push_forward(builder: Builder, statements: Sequence[Statement], tangents: Tangents) -> None:
    """Record the tangent of each statement's target, and add it to `tangents`."""
    seeds, still = 0, _Stillness(builder)
    for tangent in tangents.values():
        seeds |= tangent.sources
    for statement in statements:
        moving = {
            at: tangents[each] for at, each in enumerate(statement.operands) if each in tangents
        }
        if moving and not statement.target.boolean:
            with builder.naming(f"d_{statement.target.name}", seeds):
                if terms := [
                    each for each in _terms(builder, statement, moving, still) if each != ZERO
                ]:
                    total = builder.total(terms)
                    if not statement.target.is_complex:
                        total = builder.apply(scalars.REAL_PART, total)
                    tangents[statement.target] = builder.broadcast(total, statement.target.shape)


def bind_symbols(builder: Builder, *values: Value) -> tuple[Scope, list[sp.Basic]]:
    """Plain SymPy symbols for a rule to work on, and the scope that reads its result back."""
    symbols = [symbol_for(f"v{at}", value) for at, value in enumerate(values)]
    return Scope(builder, dict(zip(symbols, values, strict=True))), symbols


def _terms(
    builder: Builder, statement: Statement, moving: dict[int, Value], still: _Stillness
) -> list[Value]:
    target, primitive, operands = statement
    if primitive is scalars.CONJUGATE:
        return [builder.apply(primitive, moving[0])]
    if primitive is scalars.SIGN and target.is_complex:
        # The sign is exp(i arg z), which no partial derivative describes.
        turn = _terms(builder, Statement(target, scalars.ARGUMENT, operands), moving, still)[0]
        scope, (sign, angle) = bind_symbols(builder, target, builder.apply(scalars.REAL_PART, turn))
        return [scope.lower(scalars.MULTIPLY(scalars.MULTIPLY(sp.I, sign), angle))]
    if isinstance(primitive, elementwise.Elementwise):
        return _elementwise_terms(builder, statement, primitive, moving, still)
    if isinstance(primitive, WithRule):
        return _custom_terms(builder, operands, primitive, moving)
    if isinstance(primitive, Assemble):
        primitive = Assemble(tuple(primitive.placements[at] for at in moving), primitive.shape)
    if isinstance(primitive, Linear):
        return [builder.apply(primitive, *moving.values())]
    terms = []
    for position, tangent in moving.items():
        scope, symbols = bind_symbols(builder, tangent, target, *operands)
        terms.append(scope.lower(primitive.jvp(position, *symbols)))
    return terms


def _elementwise_terms(
    builder: Builder,
    statement: Statement,
    primitive: elementwise.Elementwise,
    moving: dict[int, Value],
    still: _Stillness,
) -> list[Value]:
    count = len(statement.operands)
    symbols = dict(zip(primitive.placeholders(count), statement.operands, strict=True))
    scope = Scope(builder, symbols | {elementwise.result: statement.target})
    partials = primitive.partials(count, any(each.is_complex for each in statement.operands))
    terms, masks = [], {}
    for position, tangent in moving.items():
        coefficient, unless = map(scope.lower, partials[position])
        if coefficient != ZERO:
            masks[position] = unless
            if not (primitive.linear or isinstance(coefficient, Literal)):
                coefficient = still.mask(statement.operands[position], coefficient)
            term = builder.apply(scalars.MULTIPLY, coefficient, tangent)
            terms.append(builder.apply(scalars.SELECT, unless, ZERO, term))
    still.note(statement, masks)
    return terms


def _custom_terms(
    builder: Builder, operands: Sequence[Value], primitive: WithRule, moving: dict[int, Value]
) -> list[Value]:
    """A linear rule is its own derivative. Differentiating it in its tangents drops those
    that are zero, and leaves only statements that can be transposed."""
    rule, arguments = primitive.rule, operands[1:]
    seeded = arguments[: len(rule.inputs) - len(arguments)]
    if max(moving) > len(seeded):
        raise DefinitionError(
            f"a parameter of {rule.name} depends on an input, but its defjvp rule has no "
            "derivative for parameters. Make it an input, or pass it through sy.stop_gradient."
        )
    # Fresh variables, so that nothing else is mistaken for them. No live statement reads them.
    origins = [Variable("zero", each.shape, 0, is_complex=each.is_complex) for each in seeded]
    values = builder.inline(rule, [*arguments, *origins], dict(primitive.sizes))
    (output,) = lookup(values, [rule.outputs[primitive.output]])
    tangents: Tangents = {origins[at - 1]: tangent for at, tangent in moving.items() if at}
    push_forward(builder, needed_for([output], builder.statements), tangents)
    return [tangents[output]] if output in tangents else []


def derivative(function: Program, position: int) -> Program:
    """Of a scalar program, with respect to one of its real inputs."""
    builder = Builder()
    inputs = list(map(builder.copy_input, function.inputs))
    (output,) = lookup(builder.inline(function, inputs, {}), function.outputs)
    tangents: Tangents = {inputs[position]: ONE}
    push_forward(builder, list(builder.statements), tangents)
    return builder.finish(function.name, [tangents.get(output, ZERO)])


def not_holomorphic_in(program: Program, outputs: Sequence[Value]) -> list[Variable]:
    """The complex inputs whose tangents may reach the outputs conjugated."""
    moving = {each: each.sources for each in program.inputs if each.is_complex}
    conjugated: dict[Value, int] = {}
    for target, primitive, operands in program.statements:
        if target.boolean or primitive is scalars.STOP_GRADIENT:
            continue
        moving[target] = _union(moving, operands)
        conjugated[target] = _union(conjugated if primitive.holomorphic else moving, operands)
    return [each for each in program.inputs if each.sources & _union(conjugated, outputs)]


def _union(sets: Mapping[Any, int], values: Sequence[Value]) -> int:
    return reduce(int.__or__, (sets.get(value, 0) for value in values), 0)


def require_linear(rule: Program, tangents: Sequence[Variable]) -> None:
    """Refuse a rule that is not linear in its tangents, since it has no transpose."""
    seeds = sum(tangent.sources for tangent in tangents)
    zeros: set[Value] = {ZERO}

    def is_linear(value: Value) -> bool:
        return bool(value.sources & seeds) or value in zeros

    for index, (target, primitive, operands) in enumerate(rule.statements):
        moving = {at for at, operand in enumerate(operands) if operand.sources & seeds}
        if isinstance(primitive, (matrices.Fill, Assemble)) and zeros.issuperset(operands):
            zeros.add(target)
        elif (
            moving
            and not isinstance(primitive, WithRule)
            and not any(
                moving <= set(group) and all(is_linear(operands[at]) for at in group)
                for group in primitive.linear_groups(len(operands))
            )
        ):
            line = rule.assignments[index]
            raise DefinitionError(
                f"the rule is not linear in its tangents at {line.lhs} = {line.rhs}"
            )
    if not all(map(is_linear, rule.outputs)):
        raise DefinitionError("the rule is not linear in its tangents: a result has none in it")
