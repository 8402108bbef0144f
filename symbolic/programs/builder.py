"""Records assignments, checking their shapes and sharing repeated ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.custom import WithRule
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.programs.program import Program, Statement
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape, SizeMap, resize
from symkern.symbolic.programs.simplification import simplified
from symkern.symbolic.programs.values import ANY_SOURCE, ZERO, Literal, Value, Variable

_LONGEST_NAME = 20
_COMMUTATIVE = (scalars.ADD, scalars.MULTIPLY)


class Builder:
    """A Program under construction."""

    def __init__(self) -> None:
        self.inputs: list[Variable] = []
        self.statements: list[Statement] = []
        self.requirements: dict[sp.Expr, None] = {}
        """Extents that must not be negative, in order of appearance."""
        self._positions: dict[Value, int] = {}
        self._placeholders: dict[Value, int] = {}
        self._known: dict[tuple[Primitive, tuple[Value, ...]], Variable] = {}
        self._naming = ("", 0)

    def add_input(
        self, name: str, shape: Shape, is_complex: bool = False, boolean: bool = False
    ) -> Variable:
        self.inputs.append(Variable(name, shape, 1 << len(self.inputs), boolean, is_complex))
        return self.inputs[-1]

    def copy_input(self, value: Variable, sizes: SizeMap | None = None) -> Variable:
        """An input like a variable of another program."""
        shape = tuple(resize(size, sizes or {}) for size in value.shape)
        return self.add_input(value.name, shape, value.is_complex, value.boolean)

    def placeholder(self, name: str, shape: Shape, is_complex: bool) -> Variable:
        """The argument of a function that is recorded in place. It may depend on any input."""
        variable = Variable(name, shape, ANY_SOURCE, is_complex=is_complex)
        self._placeholders[variable] = len(self.statements) - 1
        return variable

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        """The value of a primitive, recorded unless it is already at hand."""
        if known := self._known.get((primitive, operands)):
            return known
        shape = primitive.result_shape(*(operand.shape for operand in operands))
        is_complex = primitive.result_is_complex(*(operand.is_complex for operand in operands))
        simpler = self.simplified(primitive, operands)
        if simpler is not None and simpler.shape == shape:
            return simpler
        sources = 0
        for operand in operands:
            sources |= operand.sources
        name = self._name(primitive, operands, sources)
        boolean = primitive.boolean or (isinstance(primitive, Window) and operands[0].boolean)
        target = Variable(name, shape, sources, boolean, is_complex)
        self._known[primitive, operands] = target
        if primitive in _COMMUTATIVE:
            self._known[primitive, operands[::-1]] = target
        self._positions[target] = len(self.statements)
        self.statements.append(Statement(target, primitive, operands))
        return target

    def simplified(self, primitive: Primitive, operands: tuple[Value, ...]) -> Value | None:
        return simplified(self, primitive, operands)

    def producer(self, value: Value) -> Statement | None:
        return self.statements[self._positions[value]] if value in self._positions else None

    def operands_of(self, value: Value, *primitives: Primitive) -> tuple[Value, ...]:
        """Those of the statement that made a value, if it applies one of these primitives."""
        producer = self.producer(value)
        return producer.operands if producer and producer.primitive in primitives else ()

    def position(self, value: Value) -> int:
        """That of the last statement which cannot read the value."""
        return self._positions.get(value, self._placeholders.get(value, -1))

    def ancestors(self, values: Iterable[Value], after: int = -1) -> list[Statement]:
        """The statements past a position that the values depend on, in their order."""
        found: set[int] = set()
        pending = list(values)
        while pending:
            position = self._positions.get(pending.pop(), -1)
            if position > after and position not in found:
                found.add(position)
                pending += self.statements[position].operands
        return [self.statements[position] for position in sorted(found)]

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.apply(matrices.Fill(shape), value)

    def fitted(self, value: Value, shape: Shape) -> Value:
        """In this shape, if it can serve for it: a scalar for 1×1 and back, and 0 for any."""
        if (value.shape, shape) == (ONE_BY_ONE, ()):
            return self.apply(Window(Placement(), ()), value)
        if not value.shape and (shape == ONE_BY_ONE or value == ZERO):
            return self.broadcast(value, shape)
        return value

    def as_field(self, value: Value, is_complex: bool) -> Value:
        """The value as a complex one, or its real part."""
        return self.apply(scalars.TO_COMPLEX if is_complex else scalars.REAL_PART, value)

    def fold(self, primitive: Primitive, values: Iterable[Value]) -> Value:
        """Combine one or more values from left to right."""
        return reduce(partial(self.apply, primitive), values)

    def total(self, terms: Sequence[Value]) -> Value:
        return self.fold(scalars.ADD, terms)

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
        values: dict[Value, Value] = dict(zip(program.inputs, operands, strict=True))
        for target, primitive, arguments in program.statements:
            given = lookup(values, arguments)
            if any(new.shape and not old.shape for new, old in zip(given, arguments, strict=True)):
                require_entrywise(target, primitive)
            with self.naming(target.name):
                values[target] = self.apply(primitive.resized(sizes), *given)
        return values

    def call(self, program: Program, *operands: Value) -> list[Value]:
        """The outputs of a program in the same sizes."""
        return lookup(self.inline(program, operands, {}), program.outputs)

    @contextmanager
    def naming(self, name: str, sources: int = 0) -> Iterator[None]:
        """Name the new variables; with `sources`, only those that depend on one of them."""
        outer, self._naming = self._naming, (name, sources)
        try:
            yield
        finally:
            self._naming = outer

    def finish(self, name: str, outputs: Sequence[Value]) -> Program:
        return Program(name, tuple(self.inputs), tuple(self.ancestors(outputs)), tuple(outputs))

    def _name(self, primitive: Primitive, operands: Sequence[Value], sources: int) -> str:
        name, named_sources = self._naming
        if name and (not named_sources or named_sources & sources):
            return name
        label = primitive.label(*(each.name for each in operands if isinstance(each, Variable)))
        return label if len(label) <= _LONGEST_NAME else primitive.name


def require_entrywise(target: Variable, primitive: Primitive) -> None:
    if target.shape or not isinstance(primitive, (Elementwise, WithRule)):
        raise DefinitionError(
            "a function of an entry or an eigenvalue must not mix its argument into a matrix or "
            "a Sum. Use scalar functions, such as sqrt(a**2 + 1) for a norm. For all pairs from "
            "two vectors, apply sy.elementwise to x * sp.OneMatrix(1, m) and "
            "sp.OneMatrix(n, 1) * y.T."
        )


def lookup(values: Mapping[Value, Value], wanted: Sequence[Value]) -> list[Value]:
    """Translate variables by a table. Literals stand for themselves."""
    return [value if isinstance(value, Literal) else values[value] for value in wanted]
