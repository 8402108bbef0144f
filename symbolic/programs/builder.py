"""Builds a Program: its inputs, its statements, and those of other programs that it calls."""

from collections.abc import Mapping, Sequence

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import Implicit, WithRule
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.primitives.nested import Nested
from symkern.symbolic.primitives.tables import Lookup
from symkern.symbolic.programs.integer_typing import IntegerTyping
from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.recording import Recording
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape, SizeMap, resize
from symkern.symbolic.programs.simplification import simplified
from symkern.symbolic.programs.values import ZERO, Literal, Value, Variable


class Builder(IntegerTyping):
    """A Program under construction."""

    simplified = simplified

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Variable] = []
        self.requirements: dict[sp.Expr, None] = {}
        """Extents that must not be negative, in order of appearance."""

    def add_input(
        self,
        name: str,
        shape: Shape,
        is_complex: bool = False,
        boolean: bool = False,
        integer: bool = False,
    ) -> Variable:
        sources = 1 << len(self.inputs)
        self.inputs.append(Variable(name, shape, sources, boolean, is_complex, integer=integer))
        return self.inputs[-1]

    def copy_input(self, value: Variable, sizes: SizeMap | None = None) -> Variable:
        """An input like a variable of another program."""
        shape = tuple(resize(size, sizes or {}) for size in value.shape)
        return self.add_input(value.name, shape, value.is_complex, value.boolean, value.integer)

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        if not isinstance(primitive, Nested):
            return super().apply(primitive, *operands)
        typed = map(self.converted, operands, primitive.operand_models())
        return Recording.apply(self, primitive, *typed)

    def converted(self, value: Value, model: Variable) -> Value:
        """As the kind of number that a body's input is."""
        if model.boolean:
            return value
        if value.is_complex and not model.is_complex:
            raise DefinitionError(f"{model.name} is real, got a complex value")
        if model.integer:
            return self.as_index(value, model.name)
        return self.as_field(self.as_real(value), model.is_complex)

    def fitted(self, value: Value, shape: Shape) -> Value:
        """In this shape, if it can serve for it: a scalar for 1×1 and back, and 0 for any."""
        if (value.shape, shape) == (ONE_BY_ONE, ()):
            return self.apply(Window(Placement(), ()), value)
        if not value.shape and (shape == ONE_BY_ONE or value == ZERO):
            return self.broadcast(value, shape)
        return value

    def require(self, margin: sp.Expr, problem: str) -> None:
        """Note that an extent must not be negative, for calls to check if it is not yet known."""
        if margin.is_negative:
            raise DefinitionError(problem)
        if not margin.is_nonnegative:
            self.requirements[margin] = None

    def inline(
        self, program: Program, operands: Sequence[Value], sizes: SizeMap
    ) -> dict[Value, Value]:
        """Record another program's statements here. Returns what became of its variables.

        A matrix may stand for a scalar input, to apply the program to each of its entries.
        """
        values: dict[Value, Value] = {
            own: self.as_index(x, f"the argument {own.name}") if own.integer else self.as_real(x)
            for own, x in zip(program.inputs, operands, strict=True)
        }
        for target, primitive, arguments in program.statements:
            given = lookup(values, arguments)
            if any(new.shape and not old.shape for new, old in zip(given, arguments, strict=True)):
                require_entrywise(target, primitive)
            with self.naming(target.name, origin=target.origin):
                values[target] = self.apply(primitive.resized(sizes), *given)
        return values

    def call(self, program: Program, *operands: Value) -> list[Value]:
        """The outputs of a program in the same sizes."""
        return lookup(self.inline(program, operands, {}), program.outputs)

    def finish(self, name: str, outputs: Sequence[Value]) -> Program:
        return Program(name, tuple(self.inputs), tuple(self.ancestors(outputs)), tuple(outputs))


def is_entrywise(target: Variable, primitive: Primitive) -> bool:
    """Whether a step on scalars works on matrices too, entry by entry."""
    return (
        not target.shape
        and type(primitive) is not Implicit
        and isinstance(primitive, (Elementwise, WithRule, Lookup))
    )


def require_entrywise(target: Variable, primitive: Primitive) -> None:
    if not is_entrywise(target, primitive):
        raise DefinitionError(
            "a function of an eigenvalue must not mix its argument into a matrix, a Sum or a loop. "
            "Use scalar functions, such as sqrt(a**2 + 1) for a norm."
        )


def lookup(values: Mapping[Value, Value], wanted: Sequence[Value]) -> list[Value]:
    """Translate variables by a table. Literals stand for themselves."""
    return [value if isinstance(value, Literal) else values[value] for value in wanted]
