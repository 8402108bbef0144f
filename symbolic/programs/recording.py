"""Records assignments, checking their shapes and sharing repeated ones."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.indexing import Window
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import ANY_SOURCE, UNKNOWN, Origin, Value, Variable

_LONGEST_NAME = 20
_COMMUTATIVE = (scalars.ADD, scalars.MULTIPLY)


class Recording:
    """Statements in order, and what made each value."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._positions: dict[Value, int] = {}
        self._placeholders: dict[Value, int] = {}
        self._known: dict[tuple[Primitive, tuple[Value, ...]], Variable] = {}
        self._naming, self._origin = ("", 0), UNKNOWN

    def placeholder(self, name: str, shape: Shape, like: Value, keeps_integers: bool) -> Variable:
        """The argument of a function that is recorded in place. It may depend on any input."""
        integer = keeps_integers and like.integer
        return self.argument_like(Variable(name, shape, 0, False, like.is_complex, integer=integer))

    def argument_like(self, model: Variable) -> Variable:
        variable = replace(model, sources=ANY_SOURCE)
        self._placeholders[variable] = len(self.statements) - 1
        return variable

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        """The value of a primitive, recorded unless it is already at hand."""
        if known := self._known.get((primitive, operands)):
            return known
        shape = primitive.result_shape(*(operand.shape for operand in operands))
        is_complex = primitive.result_is_complex(*(operand.is_complex for operand in operands))
        integer = primitive.result_is_integer(*(operand.integer for operand in operands))
        simpler = self.simplified(primitive, operands)
        if simpler is not None and (simpler.shape, simpler.integer) == (shape, integer):
            return simpler
        sources = 0
        for operand in operands:
            sources |= operand.sources
        name = self._name(primitive, operands, sources)
        boolean = primitive.boolean or (isinstance(primitive, Window) and operands[0].boolean)
        origin = self._new_origin(shape)
        target = Variable(name, shape, sources, boolean, is_complex, origin, integer)
        self._known[primitive, operands] = target
        if primitive in _COMMUTATIVE:
            self._known[primitive, operands[::-1]] = target
        return self.record(target, primitive, operands)

    def record(
        self, target: Variable, primitive: Primitive, operands: tuple[Value, ...]
    ) -> Variable:
        """A statement as it is, unchecked and unshared."""
        self._positions[target] = len(self.statements)
        self.statements.append(Statement(target, primitive, operands))
        return target

    def simplified(self, primitive: Primitive, operands: Sequence[Value]) -> Value | None:
        """An equal value that is cheaper than a new statement, if there is one."""
        raise NotImplementedError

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

    def as_field(self, value: Value, is_complex: bool) -> Value:
        """The value as a complex one, or its real part."""
        return self.apply(scalars.TO_COMPLEX if is_complex else scalars.REAL_PART, value)

    def fold(self, primitive: Primitive, values: Iterable[Value]) -> Value:
        """Combine one or more values from left to right."""
        return reduce(partial(self.apply, primitive), values)

    def total(self, terms: Sequence[Value]) -> Value:
        return self.fold(scalars.ADD, terms)

    @contextmanager
    def naming(self, name: str, sources: int = 0, origin: Origin = UNKNOWN) -> Iterator[None]:
        """Name the new variables; with `sources`, only those that depend on one of them. All get
        the origin, if anything is known of it."""
        outer = self._naming, self._origin
        self._naming, self._origin = (name, sources), origin if any(origin) else self._origin
        try:
            yield
        finally:
            self._naming, self._origin = outer

    def _new_origin(self, shape: Shape) -> Origin:
        return self._origin

    def _name(self, primitive: Primitive, operands: Sequence[Value], sources: int) -> str:
        name, named_sources = self._naming
        if name and (not named_sources or named_sources & sources):
            return name
        label = primitive.label(*(each.name for each in operands if isinstance(each, Variable)))
        return label if len(label) <= _LONGEST_NAME else primitive.name
