"""Reads and writes the entries of a Plan's values, and loops over them."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch

import sympy as sp

from symkern.codegen.emit.routines import Routines
from symkern.codegen.emit.scalars import literal, scalar, splat, zero
from symkern.codegen.emit.variables import BLOCK, CALL, COUNTERS, STATUS, Variables
from symkern.codegen.passes.strides import Strides
from symkern.codegen.plan import Plan
from symkern.codegen.routines.base import External
from symkern.codegen.steps import Load, WhereNeeded, vector_count
from symkern.codegen.tree.nodes import (
    Assign,
    Block,
    Cast,
    Conditional,
    Entry,
    Expression,
    For,
    Local,
    Node,
    Symbol,
    call,
    infix,
    sum_of,
)
from symkern.core.manifest import SPECIAL_PREFIX
from symkern.symbolic.primitives import matrices
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Position, Triangle, Window
from symkern.symbolic.primitives.integers import Count, Range
from symkern.symbolic.primitives.scalars import MULTIPLY
from symkern.symbolic.primitives.special import FromScipy
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Literal, Value

ORIGIN = (sp.S.Zero, sp.S.Zero)


class Entries:
    def __init__(self, plan: Plan, routines: Routines, variables: Variables) -> None:
        self.plan, self.routines = plan, routines
        self.locals, self.index = variables.locals, variables.index
        self.counters = variables.counters
        loaded = (x.target for x in plan.fusion.steps if isinstance(x.primitive, Load))
        self.streamed = set(() if plan.target.in_lanes or plan.is_callee else loaded)
        """The matrices that the next item's follow in memory."""
        self.packed: int | None = None
        """If set, so many sources and all results are contiguous scalars."""

    def place(self, value: Value, at: Position = ORIGIN) -> Expression:
        """An entry of a value that has a home."""
        if value not in self.plan.memory.slots:
            return self.locals[value]
        offset = at[0] * value.shape[1] + at[1] if value.shape else 0
        return Entry(self.locals[value], self.index(offset))

    def entry(self, value: Value, at: Position = ORIGIN) -> Expression:
        if isinstance(value, Literal):
            return literal(value)
        if strides := self.plan.tables.strides.get(value):
            function = for_type_of(value, "table_entry")
            return call(function, self.table(strides.buffer), self.index(strides.locate(at)))
        at = at if value.shape else ORIGIN  # A scalar is the same at every entry of a loop.
        inlined = self.plan.fusion.inlined.get(value)
        return self._computed(inlined, at) if inlined else self.place(value, at)

    def _computed(self, step: Statement, at: Position) -> Expression:
        """An entry of an elementwise step or of a view."""
        target, primitive, operands = step
        if isinstance(primitive, Elementwise):
            return self._scalar(primitive, operands, [self.entry(each, at) for each in operands])
        if isinstance(primitive, Window):
            return self.entry(operands[0], primitive.placement.locate(*at))
        row, column = map(self.index, at)
        if isinstance(primitive, Count):
            return call(
                "whole", row if isinstance(primitive, Range) else self.index(primitive.extent)
            )
        if isinstance(primitive, Triangle):
            entry, half = self.entry(operands[0], at), Literal(sp.Float(primitive.diagonal))
            inside = infix(row, ">=" if primitive.lower else "<=", column)
            kept = Conditional(inside, entry, zero(target))
            if primitive.diagonal == 1:
                return kept
            scaled = scalar(MULTIPLY, (half, operands[0]), (literal(half), entry))
            return Conditional(infix(row, "==", column), scaled, kept)
        entry = self.entry(operands[0], at[::-1])
        if isinstance(primitive, matrices.Identity) and row != column:
            return Conditional(infix(row, "==", column), entry, zero(target))
        return entry

    def _scalar(
        self, primitive: Elementwise, operands: Sequence[Value], entries: Sequence[Expression]
    ) -> Expression:
        if isinstance(primitive, WhereNeeded):
            value = self._scalar(primitive.inner, operands[:-1], entries[:-1])
            return Conditional(call("any_lane", entries[-1]), value, splat(0))
        if isinstance(primitive, FromScipy):
            routine = External(self.plan.target, SPECIAL_PREFIX + primitive.name, "")
            caller = "of_order" if primitive.has_integer_order else f"of_{len(entries)}"
            return call(f"scipy_{caller}", Symbol(self.routines.function(routine)), *entries)
        return scalar(primitive, operands, entries)

    def assign(self, step: Statement, at: Position) -> Node:
        return Assign(self.place(step.target, at), self._computed(step, at))

    def clear(self, value: Value) -> Node:
        if value.shape:
            return call("clear", self.vectors(value), self.index(vector_count(value)))
        return Assign(self.place(value), zero(value))

    # Matrices in memory

    def strides(self, matrix: Value) -> Strides:
        strides = self.plan.fusion.strides(matrix)
        assert strides is not None, "fusion gives memory to what is read through a pointer"
        return strides

    def start(self, strides: Strides) -> Expression:
        return sum_of(self.locals[strides.buffer], self.index(strides.offset))

    def pointer(self, matrix: Value) -> Expression:
        """Where a contiguous matrix starts."""
        return self.start(self.strides(matrix))

    def vectors(self, matrix: Value) -> Expression:
        """The same start, for code that sees every entry as vectors."""
        start = self.pointer(matrix)
        return Cast("vec*", start) if matrix.is_complex or matrix.integer else start

    def table(self, matrix: Value) -> Expression:
        """The Table of a matrix that is no view."""
        sizes = map(self.index, matrix.shape)
        if matrix not in self.plan.tables.strides:
            return call(for_type_of(matrix, "lane_table"), self.locals[matrix], *sizes)
        origin = self.plan.fusion.inlined[matrix].primitive
        if isinstance(origin, matrices.Constant):
            return call("constant_table", Symbol(self.routines.constant(origin.entries)), *sizes)
        assert isinstance(origin, Load)
        # A loop of a linear stage repeats its step, and so looks the same entries up again.
        function = "input_table" if origin.stage == "forward" and self.counters else "source_table"
        source = call(for_type_of(matrix, function), CALL, origin.position, BLOCK, *sizes)
        return Local(self.locals[matrix].name, "Table", source)

    # Loops

    def loops(
        self, extents: Sequence[sp.Expr], body: Callable[..., Block], depth: int = 0
    ) -> Block:
        """Nested loops around ``body(*indices)``. An extent of 1 needs none."""
        if not extents:
            return body()
        counter = sp.S.Zero if extents[0] == 1 else COUNTERS[depth]
        inner = self.loops(extents[1:], partial(body, counter), depth + 1)
        if counter == 0:
            return inner
        return [For(self.index(counter), self.index(extents[0]), inner)]

    def each_entry(self, shape: Shape, statement: Callable[[Position], Node]) -> Block:
        return self.loops(shape, lambda *at: [statement(at or ORIGIN)])

    def lower_triangle(self, shape: Shape, body: Callable[[Position], Block]) -> Block:
        return self.loops(shape[:1], lambda i: self.loops([i + 1], lambda j: body((i, j)), depth=1))


@singledispatch
def step_statements(primitive: Primitive, step: Statement, code: Entries) -> Block:
    """For a step that is not elementwise. Each family of steps registers its own."""
    raise NotImplementedError(f"no code for the primitive {primitive.name}")


def for_type_of(value: Value, function: str) -> str:
    return f"integer_{function}" if value.integer else function


def added(total: Expression, term: Expression, like: Value) -> Node:
    if like.is_complex or like.integer:
        return Assign(total, call("integer_add" if like.integer else "plus", total, term))
    return Assign(total, term, "+=")


def reported(status: Expression) -> Node:
    return Assign(STATUS, status, "|=")
