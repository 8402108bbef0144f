"""Looks entries up before a matrix is made of them: f(A).T[i, j] becomes f(A[j, i]).

The other entries then cost nothing, and an infinite slope at one of them cannot spoil a gradient.
"""

import math
from functools import cache

import sympy as sp

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Regroup, Window
from symkern.symbolic.primitives.integers import FLOOR_DIVIDE, Range
from symkern.symbolic.primitives.scalars import ADD, LESS, LESS_EQUAL, MULTIPLY, SELECT, SUBTRACT
from symkern.symbolic.primitives.tables import GATHER, is_inside
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.program import Statement
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape
from symkern.symbolic.programs.values import TRUE, ZERO, Value

_MOST_STEPS, _MOST_READS, _MOST_PIECES = 16, 64, 16


def looked_up_first(builder: Builder, statement: Statement) -> Value | None:
    table, *indices = statement.operands
    entries = _Entries(builder)
    if entries.is_in_place(table) or entries.reads(table, _MOST_STEPS) > _MOST_READS:
        return None
    # A choice or a slice could hide that an index is out of range.
    inside = is_inside(builder, table, *indices)
    entry = entries.entry(table, *indices)
    if table.integer:
        not_an_integer = builder.apply(FLOOR_DIVIDE, builder.count(0), builder.count(0))
        return builder.apply(SELECT, inside, entry, not_an_integer)
    entry = builder.as_field(builder.as_real(entry), table.is_complex)
    return builder.apply(scalars.RESTRICT, entry, inside, builder.apply(scalars.NOT, inside))


class _Entries:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.reads, self.entry = cache(self._reads), cache(self._entry)

    def is_in_place(self, matrix: Value) -> bool:
        """Whether it is an input or a constant, or a view of one with evenly spaced entries."""
        while step := self._builder.producer(matrix):
            if isinstance(step.primitive, Regroup) and step.primitive.is_reshape:
                (source,) = step.operands
                if 1 not in source.shape and self._builder.producer(source):
                    return False
            elif not isinstance(step.primitive, (Window, matrices.Transpose)):
                return isinstance(step.primitive, matrices.Constant)
            (matrix,) = step.operands
        return True

    def _reads(self, value: Value, steps: int) -> float:
        """How many lookups an entry takes. Infinitely many if the matrix is computed anyway."""
        if not (value.shape and (step := self._builder.producer(value))) or self.is_in_place(value):
            return bool(value.shape)
        if not (steps and _gives_single_entries(step)):
            return math.inf
        return sum(self.reads(each, steps - 1) for each in step.operands)

    def _entry(self, value: Value, row: Value, column: Value) -> Value:
        apply, step = self._builder.apply, self._builder.producer(value)
        if not value.shape:
            return value
        if not step or self.is_in_place(value):
            return apply(GATHER, value, row, column)
        _, primitive, operands = step
        if isinstance(primitive, (Elementwise, matrices.Fill)):
            parts = [self.entry(each, row, column) for each in operands]
            return apply(primitive, *parts) if isinstance(primitive, Elementwise) else parts[0]
        if primitive is GATHER:
            found = apply(GATHER, operands[0], *(self.entry(x, row, column) for x in operands[1:]))
            inner = self._builder.producer(found)
            return (inner and looked_up_first(self._builder, inner)) or found
        if primitive is matrices.TRANSPOSE:
            return self.entry(operands[0], column, row)
        row, column = map(self._from_start, (row, column), value.shape)
        if isinstance(primitive, Window):
            sides = zip(*primitive.placement, strict=True)
            return self.entry(*operands, *(self._affine(row, column, *each) for each in sides))
        if isinstance(primitive, Regroup):
            flat = self._affine(row, column, 0, value.shape[1], 1)
            width = self._builder.count(operands[0].shape[1])
            place = apply(FLOOR_DIVIDE, flat, width), apply(scalars.MOD, flat, width)
            return self.entry(*operands, *place)
        if isinstance(primitive, Assemble):
            placed = zip(operands, primitive.placements, strict=True)
            return self._builder.total(
                [self._of_piece(*x, value.shape, row, column) for x in placed]
            )
        return row  # Of a Range.

    def _of_piece(self, piece: Value, placement: Placement, whole: Shape, *at: Value) -> Value:
        """0 elsewhere. One at an edge takes the indices beyond it, so that its gradient is NaN."""
        apply, count = self._builder.apply, self._builder.count
        own: list[Value] = []
        tests: list[Value] = [TRUE]
        sides = zip(at, placement.origin, piece.shape or ONE_BY_ONE, whole, strict=True)
        for index, start, length, size in sides:
            own.append(apply(SUBTRACT, index, count(start)) if start else index)
            if start:
                tests.append(apply(LESS_EQUAL, count(start), index))
            if sp.expand(size - start - length):
                tests.append(apply(LESS, index, count(start + length)))
        return apply(SELECT, self._builder.fold(scalars.AND, tests), self.entry(piece, *own), ZERO)

    def _from_start(self, index: Value, size: sp.Expr) -> Value:
        apply, count = self._builder.apply, self._builder.count
        if size == 1:
            return count(0)
        return apply(SELECT, apply(LESS, index, count(0)), apply(ADD, index, count(size)), index)

    def _affine(self, row: Value, column: Value, start: sp.Expr, *steps: sp.Expr) -> Value:
        apply, count = self._builder.apply, self._builder.count
        terms = [
            index if step == 1 else apply(MULTIPLY, index, count(step))
            for index, step in zip((row, column), steps, strict=True)
            if step
        ]
        return self._builder.total(terms + [count(start)] * bool(start or not terms))


def _gives_single_entries(step: Statement) -> bool:
    _, primitive, operands = step
    if isinstance(primitive, Assemble):
        is_joined = all(each[1:] == Placement()[1:] for each in primitive.placements)
        return is_joined and len(operands) <= _MOST_PIECES and bool(step.variables)
    if isinstance(primitive, Regroup):
        return primitive.is_reshape
    kinds = (Elementwise, Window, Range, matrices.Transpose, matrices.Fill)
    return primitive is GATHER or isinstance(primitive, kinds)
