"""Primitives that read or write a table at places that depend on values.

Each acts entry by entry in its other operands, of which scalars broadcast. As in NumPy, a negative
index counts from the end.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives import scalars
from symkern.symbolic.primitives.base import (
    Number,
    Primitive,
    RealOnly,
    require_matrix,
    require_shapes,
)
from symkern.symbolic.primitives.elementwise import common_shape
from symkern.symbolic.primitives.integers import Range
from symkern.symbolic.primitives.matrices import TRANSPOSE, filled
from symkern.symbolic.programs.shapes import Shape, shape_of
from symkern.symbolic.programs.values import TRUE, Literal, Value


class Lookup(Primitive):
    """It reads a few entries of its first operand."""

    def result_shape(self, *shapes: Shape) -> Shape:
        require_matrix("an index", shapes[0])
        return common_shape("the indices", shapes[1:])


class _Indexed(Primitive):
    """Linear in its first operand. The others are rows and columns."""

    linear = ((0,),)
    index_count = 2

    def result_is_integer(self, *operands: bool) -> bool:
        return operands[0]

    def expansion(self, builder: Any, *operands: Any) -> Any:
        """Kernels move the parts of a complex entry one at a time."""
        if not operands[0].is_complex:
            return None
        real, imaginary = (
            builder.apply(self, builder.apply(part, operands[0]), *operands[1:])
            for part in (scalars.REAL_PART, scalars.IMAGINARY_PART)
        )
        return builder.total([real, builder.apply(scalars.MULTIPLY, Literal(sp.I), imaginary)])


class Gather(Lookup, _Indexed):
    """``table[rows, columns]``, and NaN where an index is out of range."""

    name = "gather"
    failure = "an index is out of range"

    def evaluate(self, *operands: Number) -> Number:
        table, *indices = operands

        def entry(*at: Number) -> Number:
            return table[tuple(map(int, at))] if _holds(at, table.shape) else mpmath.nan

        return np.frompyfunc(entry, 2, 1)(*indices)

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return Scatter(shape_of(operands[0]))(cotangent, *operands[1:])

    def label(self, *names: str) -> str:
        return f"{names[0]}_entry"


@dataclass(frozen=True)
class Scatter(_Indexed):
    """A matrix of zeros with each value added in at its row and column: the adjoint of Gather.
    It is all NaN if an index is out of range."""

    name = "scatter"
    noun = "scattered"
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes[:1], [common_shape("the indices", shapes[1:])])
        return self.shape

    def evaluate(self, *operands: Number) -> Number:
        table = filled(self.shape)
        for value, *at in np.broadcast(*operands):
            if not _holds(at, table.shape):
                return filled(self.shape, mpmath.nan)
            table[tuple(map(int, at))] += value
        return table

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return GATHER(cotangent, *operands[1:])


class Search(Lookup, RealOnly):
    """How many entries of an ascending column are not above a value, by bisection."""

    name = "search"
    noun = "position"

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes[:1], [(*shapes[0][:1], sp.S.One)])
        return super().result_shape(*shapes)

    def result_is_integer(self, *operands: bool) -> bool:
        return True

    def evaluate(self, *operands: Number) -> Number:
        position = np.frompyfunc(partial(bisect.bisect_right, operands[0][:, 0]), 1, 1)
        return np.frompyfunc(mpmath.mpf, 1, 1)(position(operands[1]))


def is_inside(builder: Any, table: Value, *indices: Value) -> Value:
    """The condition that a row and a column are in range."""
    tests: list[Value] = []
    for at, size in zip(indices, table.shape, strict=True):
        is_only = size == 1 and at is builder.count(0)  # The column of a vector.
        if not (is_only or is_every_index(builder.producer, at, size)):
            tests.append(builder.apply(scalars.LESS_EQUAL, builder.count(-size), at))
            tests.append(builder.apply(scalars.LESS, at, builder.count(size)))
    inside: Value = builder.fold(scalars.AND, [TRUE, *tests])
    return inside


def is_every_index(producer: Callable[[Value], Any], index: Value, size: sp.Expr) -> bool:
    """Whether it is the indices along an axis in their order, as for a colon."""
    statement = producer(index)
    if statement and statement.primitive is TRANSPOSE:
        statement = producer(statement.operands[0])
    return bool(statement and statement.primitive == Range(size))


def _holds(indices: Any, shape: tuple[int, ...]) -> bool:
    return all(-size <= at < size for at, size in zip(indices, shape, strict=True))


GATHER, SEARCH = Gather(), Search()
