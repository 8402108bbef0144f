"""Entries and slices, by NumPy's conventions, with bounds checked as early as sizes allow."""

from typing import Any, NamedTuple

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.arrays import broadcast_shape, flattened, spread
from symkern.symbolic.primitives.indexing import Placement, Window
from symkern.symbolic.primitives.integers import Range
from symkern.symbolic.primitives.matrices import TRANSPOSE
from symkern.symbolic.primitives.tables import GATHER
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import describe_shape, extent
from symkern.symbolic.programs.values import Value


class _Range(NamedTuple):
    start: sp.Expr
    step: sp.Expr
    length: sp.Expr


def take(builder: Builder, matrix: Value, rows: Any, columns: Any) -> Value:
    """``matrix[rows, columns]``: a scalar for two scalar indices, else a matrix. An index is a
    slice, an extent or a recorded Value."""
    if isinstance(rows, Value) or isinstance(columns, Value):
        return _look_up(builder, matrix, rows, columns)
    problem = f"[{_spell(rows)}, {_spell(columns)}] is outside {describe_shape(matrix.shape)}"
    down, right = (
        _resolve(builder, key, size, problem)
        for key, size in zip((rows, columns), matrix.shape, strict=True)
    )
    origin = (down.start, right.start)
    if not isinstance(rows, slice) and not isinstance(columns, slice):
        return builder.apply(Window(Placement(origin), ()), matrix)
    placement = Placement(origin, (down.step, sp.S.Zero), (sp.S.Zero, right.step))
    return builder.apply(Window(placement, (down.length, right.length)), matrix)


def _look_up(builder: Builder, matrix: Value, *keys: Any) -> Value:
    """Beside a slice, a vector of indices picks rows or columns. Two such pick pairs."""
    slices = [key if isinstance(key, slice) else slice(None) for key in keys]
    if slices != [slice(None)] * 2:
        matrix = take(builder, matrix, *slices)
    indices = []
    for axis, (key, size) in enumerate(zip(keys, matrix.shape, strict=True)):
        if isinstance(key, slice):
            key = builder.apply(Range(size))
        elif not isinstance(key, Value):
            key = builder.count(_resolve(builder, key, size, f"the index {key} is outside").start)
        if key.shape and any(isinstance(each, slice) for each in keys):
            if 1 not in key.shape:
                raise DefinitionError("beside a slice, an index is an integer or a vector of them")
            key = (
                builder.apply(TRANSPOSE, flattened(builder, key))
                if axis
                else flattened(builder, key)
            )
        indices.append(builder.as_index(key))
    shape = broadcast_shape("the indices", *(each.shape for each in indices))
    return builder.apply(GATHER, matrix, *(spread(builder, x, shape=shape) for x in indices))


def _resolve(builder: Builder, key: Any, size: sp.Expr, problem: str) -> _Range:
    if not isinstance(key, slice):
        index = from_start(key, size)
        builder.require(index, problem)
        builder.require(size - 1 - index, problem)
        return _Range(index, sp.S.One, sp.S.One)

    bounds = [None if bound is None else extent(bound) for bound in (key.start, key.stop, key.step)]
    start, stop, step = bounds
    if size.is_Integer and all(bound is None or bound.is_Integer for bound in bounds):
        indices = range(size)[slice(*bounds)]
        return _Range(*map(sp.Integer, (max(indices.start, 0), indices.step, len(indices))))
    if step == -1 and start in (None, -1, size - 1) and stop in (None, -size - 1):
        return _Range(size - 1, step, size)
    if step not in (None, 1):
        raise DefinitionError(f"the slice {_spell(key)} has a step, which needs an integer size")
    start = sp.S.Zero if start is None else from_start(start, size)
    stop = size if stop is None else from_start(stop, size)
    for margin in (start, stop - start, size - stop):
        builder.require(margin, problem)
    return _Range(start, sp.S.One, stop - start)


def from_start(index: Any, size: sp.Expr) -> sp.Expr:
    index = extent(index)
    return size + index if index != 0 and index.is_nonpositive else index


def _spell(key: Any) -> str:
    if not isinstance(key, slice):
        return str(key)
    bounds = ("" if bound is None else str(bound) for bound in (key.start, key.stop, key.step))
    return ":".join(bounds).removesuffix(":")
