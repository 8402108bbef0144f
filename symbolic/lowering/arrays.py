"""What NumPy does to arrays, in terms of the primitives."""

from itertools import accumulate

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.columns import BELOW_FIRST_ROW, RECURRENCE
from symkern.symbolic.primitives.indexing import Assemble, Placement, Regroup, Window
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import ONE_BY_ONE, Shape, describe_shape, entry_count
from symkern.symbolic.programs.values import ONE, Value

_0, _1 = sp.S.Zero, sp.S.One


def broadcast_shape(what: str, *shapes: Shape) -> Shape:
    """A row or a column repeats."""
    matrices = list(dict.fromkeys(filter(None, shapes)))
    sides = [set(side) - {_1} or {_1} for side in zip(*matrices, strict=True)]
    if any(len(side) > 1 for side in sides):
        found = " and ".join(map(describe_shape, matrices))
        raise DefinitionError(f"mismatched shapes in {what}: {found}")
    return tuple(size for (size,) in sides)


def spread(builder: Builder, value: Value, *, shape: Shape) -> Value:
    """A row or a column, repeated to fill this shape. A scalar stays one."""
    if value.shape in ((), shape):
        return value
    down, right = (_0 if size == 1 else _1 for size in value.shape)
    return builder.apply(Window(Placement((_0, _0), (down, _0), (_0, right)), shape), value)


def reshaped(builder: Builder, value: Value, *, shape: Shape) -> Value:
    matrix = builder.broadcast(value, value.shape or ONE_BY_ONE)
    if matrix.shape == shape:
        return matrix
    if 1 in shape and matrix.shape == shape[::-1]:
        return builder.apply(TRANSPOSE, matrix)
    return builder.apply(Regroup(matrix.shape, (0, 1), shape), matrix)


def flattened(builder: Builder, value: Value) -> Value:
    return reshaped(builder, value, shape=(entry_count(value.shape), _1))


def joined_shape(shapes: list[Shape], axis: int) -> Shape:
    """Of matrices one after another along an axis. A scalar counts as 1×1."""
    shapes = [each or ONE_BY_ONE for each in shapes]
    if len(across := {each[1 - axis] for each in shapes}) != 1:
        found = " and ".join(map(describe_shape, shapes)) or "nothing"
        problem = ("on top of each other", "beside each other. sy.vstack joins vectors")[axis]
        raise DefinitionError(f"cannot put {found} {problem}")
    return (sp.Add(*(each[axis] for each in shapes)), *across)[:: -1 if axis else 1]


def joined(builder: Builder, *pieces: Value, axis: int) -> Value:
    shapes = [each.shape or ONE_BY_ONE for each in pieces]
    starts = accumulate((each[axis] for each in shapes[:-1]), initial=_0)
    placements = tuple(Placement((_0, at) if axis else (at, _0)) for at in starts)
    return builder.apply(Assemble(placements, joined_shape(shapes, axis)), *pieces)


def running_sums(builder: Builder, matrix: Value) -> Value:
    """Down each column."""
    rows, columns = matrix.shape
    terms = builder.apply(Assemble((BELOW_FIRST_ROW,), (rows + 1, columns)), matrix)
    sums = builder.apply(RECURRENCE, builder.broadcast(ONE, matrix.shape), terms)
    return builder.apply(Window(BELOW_FIRST_ROW, matrix.shape), sums)


def column_products(builder: Builder, matrix: Value) -> Value:
    rows, columns = matrix.shape
    ones = builder.broadcast(ONE, (_1, columns))
    starts = builder.apply(Assemble((Placement(),), (rows + 1, columns)), ones)
    last_row = Window(Placement((rows, _0)).transposed(), (columns, _1))
    return builder.apply(last_row, builder.apply(RECURRENCE, matrix, starts))


def product_of_entries(builder: Builder, matrix: Value) -> Value:
    return builder.fitted(column_products(builder, flattened(builder, matrix)), ())
