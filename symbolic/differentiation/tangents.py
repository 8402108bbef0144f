"""Forward-mode differentiation: each primitive's jvp rule, applied in program order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial, reduce
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.differentiation.dependence import on_paths_to
from symkern.symbolic.differentiation.loops import tangents_of
from symkern.symbolic.differentiation.true_zeros import ConstantBranches, ZeroSeeds, saturated
from symkern.symbolic.lowering import Scope, bind_symbols
from symkern.symbolic.primitives import elementwise, matrices, scalars
from symkern.symbolic.primitives.base import Linear, Primitive
from symkern.symbolic.primitives.custom import Implicit, WithRule
from symkern.symbolic.primitives.indexing import Assemble
from symkern.symbolic.primitives.nested import Nested, Place, Result
from symkern.symbolic.programs.builder import Builder, lookup
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.values import ONE, ZERO, Literal, Origin, Value, Variable

Tangents = dict[Value, Value]
"""The tangent of each value that has one. A missing tangent is zero and costs nothing."""


class Use(StrEnum):
    """What will become of the tangents."""

    LINEAR = "linear"
    """They may be transposed, or differentiated in the seeds."""
    CONSTANT_SEEDS = "constant seeds"
    """They may be differentiated in the rest. A seed that is 0 counts as none."""
    FINAL = "final"
    """They are results. The same then holds for a tangent that enters a loop's step."""


def push_forward(
    builder: Builder, statements: Sequence[Statement], tangents: Tangents, use: Use = Use.LINEAR
) -> None:
    """Record the tangent of each statement's target, and add it to `tangents`."""
    seeds = reduce(int.__or__, (tangent.sources for tangent in tangents.values()), 0)
    rules = _Rules(builder, ZeroSeeds(builder, {} if use is Use.LINEAR else tangents))
    in_body = partial(push_forward, use=use if use is Use.FINAL else Use.LINEAR)
    of_results: dict[Value, dict[Place, Value]] = {}
    for statement in statements:
        target, primitive, operands = statement
        moving = {at: tangents[each] for at, each in enumerate(operands) if each in tangents}
        if target.boolean or target.integer:
            continue
        origin = Origin(target.origin.place, target.origin.derivative_of or primitive.name)
        if isinstance(primitive, Result):
            if tangent := of_results.get(operands[0], {}).get(primitive.place):
                tangents[target] = tangent
        elif moving and isinstance(primitive, Nested):
            with builder.naming("", origin=origin):
                of_results[target] = tangents_of(builder, statement, moving, in_body, use)
        elif moving:
            with builder.naming(f"d_{target.name}", seeds, origin):
                if terms := [each for each in rules.terms(statement, moving) if each != ZERO]:
                    total = builder.total(terms)
                    if not target.is_complex:
                        total = builder.apply(scalars.REAL_PART, total)
                    tangents[target] = builder.broadcast(total, target.shape)
        if use is not Use.LINEAR and (target in tangents or target in of_results):
            with builder.naming(f"d_{target.name}", seeds, origin):
                rules.zero_seeds.note(statement, tangents.get(target, ZERO))


class _Rules:
    def __init__(self, builder: Builder, zero_seeds: ZeroSeeds) -> None:
        self.zero_seeds = zero_seeds
        self._builder, self._branches = builder, ConstantBranches(builder)

    def terms(self, statement: Statement, moving: dict[int, Value]) -> list[Value]:
        """What the operands' tangents each add to the target's."""
        builder, (target, primitive, operands) = self._builder, statement
        if primitive is scalars.CONJUGATE:
            return [builder.apply(primitive, moving[0])]
        if primitive is scalars.SIGN and target.is_complex:
            # The sign is exp(i arg z), which no partial derivative describes.
            (turn,) = self.terms(Statement(target, scalars.ARGUMENT, operands), moving)
            scope, (sign, angle) = bind_symbols(builder, target, builder.as_field(turn, False))
            return [scope.lower(scalars.MULTIPLY(scalars.MULTIPLY(sp.I, sign), angle))]
        if isinstance(primitive, elementwise.Elementwise):
            return self._elementwise_terms(statement, primitive, moving)
        if isinstance(primitive, WithRule):
            return _custom_terms(builder, statement, primitive, moving)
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
        self, statement: Statement, primitive: elementwise.Elementwise, moving: dict[int, Value]
    ) -> list[Value]:
        apply, operands = self._builder.apply, statement.operands
        scope = Scope(
            self._builder, primitive.bind(operands) | {elementwise.result: statement.target}
        )
        partials = primitive.partials(len(operands), any(each.is_complex for each in operands))
        terms: defaultdict[Value, list[Value]] = defaultdict(list)
        masks = {}
        for position, tangent in moving.items():
            if (partial := partials[position]) is None:
                raise DefinitionError(
                    f"{primitive.name} has no derivative in its order or shape, and that depends "
                    "on an input. List that in `nondiff` or `integer`, or use sy.stop_gradient."
                )
            slope, unless, factor = map(scope.lower, partial)
            if slope == ZERO:
                continue
            masks[position] = unless
            flat = saturated(self._builder, statement, position, slope if factor == ONE else factor)
            if not (primitive.linear or isinstance(slope, Literal)):
                slope = self._branches.mask(operands[position], slope)
            term = apply(scalars.MULTIPLY, slope, tangent)
            term = apply(scalars.SELECT, apply(scalars.OR, unless, flat), ZERO, term)
            moves = self.zero_seeds.moves(statement, position)
            terms[factor].append(apply(scalars.SELECT, moves, term, ZERO))
        self._branches.note(statement, masks)
        return [apply(scalars.MULTIPLY, self._builder.total(x), at) for at, x in terms.items()]


def _custom_terms(
    builder: Builder, statement: Statement, primitive: WithRule, moving: dict[int, Value]
) -> list[Value]:
    """A linear rule is its own derivative. Differentiating it in its tangents drops those
    that are zero, and leaves only statements that can be transposed."""
    if primitive.rule is None:  # Within its own rule, a definition has the derived derivative.
        return [moving[0]] if 0 in moving else []
    rule, arguments = primitive.rule, statement.operands[1:]
    solution = [statement.target] if isinstance(primitive, Implicit) else []
    given = len(solution) + len(arguments)
    if not solution:
        rule = _unfolded(rule, rule, sum(each.sources for each in rule.inputs[given:]))
    seeded = arguments[: len(rule.inputs) - given]
    if max(moving) > len(seeded):
        raise DefinitionError(
            f"a parameter of {rule.name} depends on an input, but its defjvp rule has no "
            "derivative for parameters. Make it an input, or pass it through sy.stop_gradient."
        )
    # Fresh variables, so that nothing else is mistaken for them. No live statement reads them.
    origins = [Variable("zero", each.shape, 0, is_complex=each.is_complex) for each in seeded]
    start = len(builder.statements) - 1
    values = builder.inline(rule, [*solution, *arguments, *origins], dict(primitive.sizes))
    (output,) = lookup(values, [rule.outputs[primitive.output]])
    tangents: Tangents = {origins[at - 1]: tangent for at, tangent in moving.items() if at}
    push_forward(builder, builder.ancestors([output], after=start), tangents)
    return [tangents[output]] if output in tangents else []


def _unfolded(program: Program, rule: Program, tangents: int = 0) -> Program:
    """With the rule on its calls of its own definition, for the next derivative. Not on a call that
    reads one of the `tangents`, which would need the rule for this one."""

    def unfold(primitive: Primitive) -> Primitive:
        if type(primitive) is WithRule:
            return replace(primitive, rule=rule) if primitive.rule is None else primitive
        held = {name: x for name, x in vars(primitive).items() if isinstance(x, Program)}
        unfolded = {name: _unfolded(each, rule) for name, each in held.items()}
        return replace(primitive, **unfolded) if held else primitive

    statements = (
        each if each.target.sources & tangents else each._replace(primitive=unfold(each.primitive))
        for each in program.statements
    )
    return replace(program, statements=tuple(statements))


def derivative(function: Program, position: int) -> Program:
    """Of a scalar program, with respect to one of its real inputs."""
    builder = Builder()
    inputs = list(map(builder.copy_input, function.inputs))
    (output,) = builder.call(function, *inputs)
    tangents: Tangents = {inputs[position]: ONE}
    push_forward(builder, list(builder.statements), tangents)
    return builder.finish(function.name, [tangents.get(output, ZERO)])


def not_holomorphic_in(program: Program, outputs: Sequence[Value]) -> list[Variable]:
    """The complex inputs whose tangents may reach the outputs conjugated."""
    moving = {each: each.sources for each in program.inputs if each.is_complex}
    conjugated: dict[Value, int] = {}
    for target, primitive, operands in on_paths_to(outputs, program.statements):
        if target.boolean or target.integer or primitive in scalars.STOPS:
            continue
        moving[target] = _union(moving, operands)
        conjugated[target] = _union(conjugated if _is_holomorphic(primitive) else moving, operands)
        if isinstance(primitive, WithRule) and moving[target]:
            conjugated[target] |= _union(moving, _conjugated_by(primitive, operands[1:]))
    return [each for each in program.inputs if each.sources & _union(conjugated, outputs)]


def _conjugated_by(primitive: WithRule, arguments: Sequence[Value]) -> list[Value]:
    """Those whose tangents its rule conjugates, whatever the steps to its value do."""
    if (rule := primitive.rule) is None:
        return []
    tangents = rule.inputs[isinstance(primitive, Implicit) + len(arguments) :]
    conjugated = not_holomorphic_in(rule, [rule.outputs[primitive.output]])
    return [x for x, tangent in zip(arguments, tangents, strict=False) if tangent in conjugated]


def _is_holomorphic(primitive: Primitive) -> bool:
    if not isinstance(primitive, Nested):
        return primitive.holomorphic
    return not not_holomorphic_in(primitive.body, primitive.body.outputs)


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
        elif moving and isinstance(primitive, Nested):
            carried = {*range(primitive.carries)}
            if not all(is_linear(operands[at]) for at in carried) or primitive.has_test:
                raise DefinitionError(
                    "a loop in a rule that reads a tangent must be a scan that carries only "
                    "tangents. Stack the values in one scan, and pass them as xs to another."
                )
            inner = [primitive.body.inputs[at] for at in moving | carried]
            outputs = (x for x in primitive.body.outputs if not x.boolean)
            require_linear(replace(primitive.body, outputs=tuple(outputs)), inner)
        elif (
            moving
            and not isinstance(primitive, (WithRule, Result))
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
