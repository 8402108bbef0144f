"""Records assignments, sharing repeated ones and skipping those that do nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Window
from symkern.symbolic.program import Program, Statement, needed_for
from symkern.symbolic.shapes import Shape, SizeMap, resize
from symkern.symbolic.values import (
    FALSE,
    MINUS_ONE,
    ONE,
    TRUE,
    ZERO,
    Literal,
    Value,
    Variable,
    complex_literal,
)

_LONGEST_NAME = 20
CONSTANT_DIGITS = 60
"""Irrational constants are folded to more digits than verification works with."""


class Builder:
    """A Program under construction."""

    def __init__(self, limit: int | None = None) -> None:
        self.inputs: list[Variable] = []
        self.statements: list[Statement] = []
        self.requirements: dict[sp.Expr, None] = {}
        """Extents that must not be negative, in order of appearance."""
        self._limit = limit
        self._producers: dict[Value, Statement] = {}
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

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        """The value of a primitive, recorded unless it is already at hand."""
        if known := self._known.get((primitive, operands)):
            return known
        shape = primitive.result_shape(*(operand.shape for operand in operands))
        is_complex = primitive.result_is_complex(*(operand.is_complex for operand in operands))
        simpler = self._simplify(primitive, operands)
        if simpler is not None and simpler.shape == shape:
            return simpler
        if len(self.statements) == self._limit:
            raise DefinitionError(
                f"the program has more than {self._limit:,} operations, which is the limit. "
                "Split it into several ops, or keep matrices symbolic instead of explicit."
            )
        sources = 0
        for operand in operands:
            sources |= operand.sources
        name = self._name(primitive, operands, sources)
        boolean = primitive.boolean or (isinstance(primitive, Window) and operands[0].boolean)
        target = Variable(name, shape, sources, boolean, is_complex)
        self._known[primitive, operands] = target
        self._producers[target] = Statement(target, primitive, operands)
        self.statements.append(self._producers[target])
        return target

    def producer(self, value: Value) -> Statement | None:
        return self._producers.get(value)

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

    def require(self, margin: sp.Expr, problem: str) -> None:
        """Note that an extent must not be negative, for calls to check if it is not yet known."""
        if margin.is_negative:
            raise DefinitionError(problem)
        if not margin.is_nonnegative:
            self.requirements[margin] = None

    def inline(
        self, program: Program, operands: Sequence[Value], sizes: SizeMap
    ) -> dict[Value, Value]:
        """Record another program's statements here. Returns what became of its variables."""
        values: dict[Value, Value] = dict(zip(program.inputs, operands, strict=True))
        for target, primitive, arguments in program.statements:
            with self.naming(target.name):
                values[target] = self.apply(primitive.resized(sizes), *lookup(values, arguments))
        return values

    @contextmanager
    def naming(self, name: str, sources: int = 0) -> Iterator[None]:
        """Name the new variables; with `sources`, only those that depend on one of them."""
        outer, self._naming = self._naming, (name, sources)
        try:
            yield
        finally:
            self._naming = outer

    def finish(self, name: str, outputs: Sequence[Value]) -> Program:
        statements = needed_for(outputs, self.statements)
        return Program(name, tuple(self.inputs), tuple(statements), tuple(outputs))

    def _name(self, primitive: Primitive, operands: Sequence[Value], sources: int) -> str:
        name, named_sources = self._naming
        if name and (not named_sources or named_sources & sources):
            return name
        label = primitive.label(*(each.name for each in operands if isinstance(each, Variable)))
        return label if len(label) <= _LONGEST_NAME else primitive.name

    def _simplify(self, primitive: Primitive, operands: tuple[Value, ...]) -> Value | None:
        """An equal value that is cheaper. Each rewrite holds for NaN and infinity too."""
        first = self.producer(operands[0]) if operands else None
        if primitive is scalars.TO_COMPLEX:
            return operands[0] if operands[0].is_complex else None
        if primitive in (scalars.REAL_PART, scalars.CONJUGATE) and not operands[0].is_complex:
            return operands[0]
        if primitive is scalars.IMAGINARY_PART and not operands[0].is_complex:
            return self.broadcast(ZERO, operands[0].shape)
        if primitive in (matrices.TRANSPOSE, scalars.CONJUGATE, scalars.NEGATE, scalars.NOT):
            if first and first.primitive == primitive:
                return first.operands[0]
        elif primitive is scalars.SELECT:
            if first and first.primitive is scalars.NOT:
                return self.apply(primitive, *first.operands, operands[2], operands[1])
            if operands[0] in (TRUE, FALSE):
                return operands[1 if operands[0] == TRUE else 2]
        elif primitive is scalars.ADD:
            second = self.producer(operands[1])
            if second and second.primitive is scalars.NEGATE:
                return self.apply(scalars.SUBTRACT, operands[0], *second.operands)
        elif primitive is scalars.POWER:
            if operands[1] in (ZERO, ONE):
                return ONE if operands[1] == ZERO else operands[0]
        elif primitive in (scalars.MULTIPLY, scalars.AND, scalars.OR):
            for one, other in (operands, operands[::-1]):
                if one == _NEUTRAL[primitive]:
                    return other
                if one == MINUS_ONE:
                    return self.apply(scalars.NEGATE, other)
                if one in (TRUE, FALSE):
                    return one
        elif isinstance(primitive, matrices.Size) and primitive.extent.is_Integer:
            return Literal(primitive.extent)
        return _fold(primitive, operands) if isinstance(primitive, Elementwise) else None


_NEUTRAL: dict[Primitive, Literal] = {scalars.MULTIPLY: ONE, scalars.AND: TRUE, scalars.OR: FALSE}


def lookup(values: Mapping[Value, Value], wanted: Sequence[Value]) -> list[Value]:
    """Translate variables by a table. Literals stand for themselves."""
    return [value if isinstance(value, Literal) else values[value] for value in wanted]


def _fold(primitive: Elementwise, operands: Sequence[Value]) -> Literal | None:
    """The result for literal operands, if it is a finite number or a truth value."""
    numbers = [operand.value for operand in operands if isinstance(operand, Literal)]
    if len(numbers) < len(operands) or sp.nan in numbers:
        return None
    # SymPy would round the result to the precision of a Float operand.
    exact = [sp.Float(each, CONSTANT_DIGITS) if each.is_Float else each for each in numbers]
    value = primitive.formula_for(*exact)
    if primitive.boolean:
        return Literal(value) if value in (sp.true, sp.false) else None
    if any(operand.is_complex for operand in operands):
        return complex_literal(value, CONSTANT_DIGITS)
    if not value.is_Rational:
        value = value.evalf(CONSTANT_DIGITS)
    return Literal(value) if value.is_Rational or value.is_Float else None
