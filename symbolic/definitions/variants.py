"""A definition's program for one field, and the same with a derivative rule of its own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.core.interface import Interface, Slot
from symkern.core.signature import Dim, format_dims
from symkern.symbolic.differentiation.tangents import require_linear
from symkern.symbolic.language.functions import Auxiliary
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.nested import Nested, Result
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.shapes import describe_shape, from_dim, from_dims, size_symbol
from symkern.symbolic.programs.values import Value
from symkern.symbolic.tracing import Stack, Trace, as_declared, traced
from symkern.symbolic.tracing.bodies import lowered
from symkern.symbolic.tracing.stack import fits


class Variant(NamedTuple):
    """A definition as traced for real inputs, or for complex ones."""

    interface: Interface
    forward: Program


def needs_complex_dtype(program: Program) -> bool:
    """Whether a complex value is an output, or enters a matrix operation."""
    operands = (
        operand
        for _, primitive, operands in program.every_statement()
        if not isinstance(primitive, (Elementwise, WithRule, Nested))
        for operand in operands
    )
    stacked = (
        x.target
        for x in program.every_statement()
        if x.target.shape and isinstance(x.primitive, Result)
    )
    return any(value.is_complex for value in (*program.outputs, *operands, *stacked))


def declared_input(
    trace: Trace, name: str, dims: tuple[Dim, ...], is_complex: bool, integer: bool
) -> Any:
    """An input, as the user's function gets it."""
    return as_declared(trace.argument(name, from_dims(dims), is_complex, integer), dims, {})


def lower_outputs(trace: Trace, returned: Sequence[Any], slots: Sequence[Slot]) -> list[Value]:
    """Record what a function returned, and check it against the signature."""
    if len(returned) != len(slots):
        raise DefinitionError(f"the signature has {len(slots)} outputs, got {len(returned)}")
    values = []
    for expression, slot in zip(returned, slots, strict=True):
        expected = from_dims(slot.dims)
        plain = expression.expression if isinstance(expression, Auxiliary) else expression
        value = trace.builder.fitted(lowered(trace, plain), expected)
        axes = plain.shape if isinstance(plain, Stack) else value.shape
        if not fits(axes, list(map(from_dim, slot.dims))) or value.boolean:
            found = "a condition (use Piecewise)" if value.boolean else describe_shape(axes)
            found += ". Return its .T." * (value.shape[::-1] == expected != value.shape)
            raise DefinitionError(
                f"{slot.name} is {format_dims(slot.dims)} in the signature, got {found}"
            )
        values.append(value)
    return values


def as_outputs(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, (tuple, list, sp.Tuple)) else (returned,)


def with_rule(variant: Variant, rule: Callable[..., Any], owner: object) -> Variant:
    interface = variant.interface

    def record_rule(trace: Trace) -> tuple[Program, tuple[str, ...]]:
        def arguments(prefix: str) -> list[Any]:
            return [
                declared_input(
                    trace, prefix + x.name, x.dims, not x.is_real, x.is_integer and not prefix
                )
                for x in interface.inputs
            ]

        trace.rule_of, inputs = owner, arguments("")
        params = {name: trace.argument(name, ()) for name in interface.params}
        returned = rule(*inputs, *arguments("d_"), **params)
        if returned is None and any(slot.differentiable for slot in interface.outputs):
            raise DefinitionError("the rule returns nothing. For a derivative of 0, return 0.")
        tangents = [0 if each is None else each for each in as_outputs(returned)]
        program = trace.finish(interface.name, lower_outputs(trace, tangents, interface.outputs))
        try:
            require_linear(program, program.inputs[-len(inputs) :])
        except DefinitionError:
            trace.retrace()  # SymPy may cancel what is not linear.
            raise
        return program, (*interface.requirements, *map(str, trace.builder.requirements))

    program, margins = traced(record_rule)
    requirements = tuple(dict.fromkeys(margins))
    if requirements != interface.requirements and _calls_itself_at_other_sizes(program):
        raise DefinitionError(
            f"the rule needs {requirements[-1]} >= 0, so it can call {interface.name} only at its "
            "own sizes. Call a copy of that function under another name."
        )
    return carrying(
        variant._replace(interface=interface._replace(requirements=requirements)), program
    )


def _calls_itself_at_other_sizes(rule: Program) -> bool:
    return any(
        size != size_symbol(name)
        for _, primitive, _ in rule.every_statement()
        if isinstance(primitive, WithRule) and primitive.rule is None
        for name, size in primitive.sizes
    )


def carrying(variant: Variant, rule: Program | None) -> Variant:
    """With each output's derivative from a rule, or with None from the one that is being traced."""
    (interface, plain), builder = variant, Builder()
    operands = list(map(builder.copy_input, plain.inputs))
    sizes = tuple((name, size_symbol(name)) for name in interface.signature.size_names)
    outputs = [
        builder.apply(WithRule(rule, at, sizes), each, *operands)
        for at, each in enumerate(builder.call(plain, *operands))
    ]
    return Variant(interface, builder.finish(interface.name, outputs))
