"""The language's functions that NumPy has for arrays. `axis` is None, 0 or 1."""

from numbers import Integral
from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.language.functions import isfinite, isnan, stop_gradient, where
from symkern.symbolic.language.loops import total
from symkern.symbolic.lowering import arrays
from symkern.symbolic.primitives import columns, matrices, scalars
from symkern.symbolic.primitives.base import require_matrix
from symkern.symbolic.primitives.indexing import Triangle
from symkern.symbolic.primitives.integers import Range
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import entry_count, extent, shape_of
from symkern.symbolic.programs.values import ZERO, Value
from symkern.symbolic.tracing import (
    Stack,
    applied,
    as_array,
    elementwise,
    record,
    reshape,
    to_sympy,
)
from symkern.symbolic.tracing.context import STACK_HINT

Axis = int | None


def _lines(A: Any, axis: Axis) -> sp.Expr:
    """With the entries that an axis runs over down each column. None leaves it as it is."""
    A = as_array(A)
    if axis is None:
        return A if A.is_Matrix else reshape(A, 1)
    if not isinstance(axis, Integral) or isinstance(axis, bool) or axis not in (0, 1):
        raise DefinitionError(
            f"axis is None, 0 or 1, got {axis!r}. The last axis of a matrix is 1. A vector is a "
            "column, and so runs along axis 0."
        )
    if not A.is_Matrix:
        raise DefinitionError("a scalar has no axis. The larger of two scalars is sp.Max(a, b).")
    return record(matrices.TRANSPOSE(A)) if axis else A


def _kept(reduced: sp.Expr, axis: Axis) -> sp.Expr:
    """A reduction of ``_lines(A, axis)``, to broadcast against those."""
    return reduced if axis is None else reduced.T


def _negated(A: sp.Expr) -> sp.Expr:
    return record(scalars.NEGATE(A))


def sum(A: Any, axis: Axis = None) -> sp.Expr:
    """The sum of all entries, or a vector of the sums along an axis."""
    if isinstance(A, Stack):
        if axis not in (None, 0):
            raise DefinitionError(f"a stack is summed along axis 0, or whole. {STACK_HINT}")
        return total(A) if axis == 0 else sum(total(A))
    if axis is None and not (A := as_array(A)).is_Matrix:
        return A
    return record((matrices.SUM if axis is None else columns.COLUMN_SUMS)(_lines(A, axis)))


def prod(A: Any, axis: Axis = None) -> sp.Expr:
    """The product of the entries. Its derivatives are right with zeros among them."""
    lines = _lines(A, axis)
    if axis is None:
        return applied(arrays.product_of_entries, (), lines)
    return applied(arrays.column_products, (shape_of(lines)[1], sp.S.One), lines)


def cumsum(A: Any, axis: Axis = None) -> sp.MatrixExpr:
    """The running sums along an axis, or a vector of those over all entries, row by row."""
    lines = reshape(A, -1) if axis is None else _lines(A, axis)
    return _lines(applied(arrays.running_sums, shape_of(lines), lines), axis)


def _largest(lines: sp.Expr, axis: Axis) -> sp.Expr:
    return record((matrices.LARGEST_ENTRY if axis is None else columns.COLUMN_MAXIMA)(lines))


def max(A: Any, axis: Axis = None) -> sp.Expr:
    """The largest entry. NaN propagates, and the entries that tie share the derivative equally."""

    def nonempty(builder: Builder, lines: Value) -> Value:
        count = entry_count(lines.shape) if axis is None else lines.shape[0]
        builder.require(count - 1, "there is no largest or smallest of no entries")
        return lines

    lines = _lines(A, axis)
    return _largest(applied(nonempty, shape_of(lines), lines), axis)


def min(A: Any, axis: Axis = None) -> sp.Expr:
    """The smallest entry, by the rules of `max`."""
    return _negated(max(_negated(as_array(A)), axis))


def argmax(A: Any, axis: Axis = None) -> sp.Expr:
    """Where the first largest entry or NaN is, as an integer. With no axis, counted row by row."""
    lines, along = (reshape(A, -1), None) if axis is None else (_lines(A, axis), 0)

    def candidate(entry: sp.Expr, best: sp.Expr, position: sp.Expr) -> sp.Expr:
        return where(sp.Eq(entry, best), position, where(isnan(entry), position, lines.rows))

    best = _kept(max(lines, along), along)
    return min(elementwise(candidate, lines, best, arange(lines.rows)), along)


def argmin(A: Any, axis: Axis = None) -> sp.Expr:
    """Where the first smallest entry or NaN is, as `argmax` counts."""
    return argmax(_negated(as_array(A)), axis)


def logsumexp(A: Any, axis: Axis = None) -> sp.Expr:
    """log Σ exp(a), without overflow. Of terms that are all -∞, it is -∞ with derivative 0."""
    lines, along = _lines(A, axis), None if axis is None else 0
    largest = _largest(lines, along)
    shift = stop_gradient(where(isfinite(largest), largest, 0))
    gaps = elementwise(lambda a, s: a - s, lines, _kept(shift, along))
    # The largest terms are 1. Left out of the sum, they do not round the others away.
    ones = elementwise(lambda gap: where(sp.Eq(gap, 0), 1, 0), gaps)
    others = sum(elementwise(lambda gap, one: sp.exp(gap) - one, gaps, ones), along)

    def joined(top: sp.Expr, shift: sp.Expr, count: sp.Expr, rest: sp.Expr) -> sp.Expr:
        excess = scalars.ADD(rest, scalars.SUBTRACT(count, sp.S.One))
        return where(sp.Eq(top, -sp.oo), -sp.oo, shift + scalars.LOG1P(excess))

    return elementwise(joined, largest, shift, sum(ones, along), others)


def arange(start: Any, stop: Any = None) -> sp.MatrixExpr:
    """The vector of the integers from `start`, or from 0, up to `stop`. Both are sizes."""
    start, stop = map(to_sympy, (0, start) if stop is None else (start, stop))
    count = extent(stop - start)

    def arange(builder: Builder, _: Value) -> Value:
        builder.require(count, "arange runs backwards")
        indices = builder.apply(Range(count))
        return (
            builder.apply(scalars.ADD, indices, builder.count(extent(start))) if start else indices
        )

    # The operand only tells SymPy which symbols the size is in.
    return applied(arange, (count, sp.S.One), sp.ZeroMatrix(stop - start, 1))


def _triangle(A: Any, k: Any, lower: bool) -> sp.MatrixExpr:
    A, k = as_array(A), to_sympy(k)
    shape = require_matrix("a triangle", shape_of(A))

    def triangle(builder: Builder, matrix: Value, offset: Value) -> Value:
        if k == 0 and not matrix.integer:
            return builder.apply(Triangle(lower), matrix)
        rows, columns = (builder.apply(Range(size)) for size in shape)
        diagonal = builder.apply(scalars.ADD, rows, builder.as_index(offset, "the diagonal k"))
        sides = (builder.apply(matrices.TRANSPOSE, columns), diagonal)[:: 1 if lower else -1]
        kept = builder.apply(
            scalars.LESS_EQUAL, *(arrays.spread(builder, x, shape=shape) for x in sides)
        )
        return builder.apply(scalars.SELECT, kept, matrix, ZERO)

    return applied(triangle, shape, A, k)


def tril(A: Any, k: Any = 0) -> sp.MatrixExpr:
    """With zeros above the k-th diagonal."""
    return _triangle(A, k, lower=True)


def triu(A: Any, k: Any = 0) -> sp.MatrixExpr:
    """With zeros below the k-th diagonal."""
    return _triangle(A, k, lower=False)
