"""Takes the small real matrices of a loop apart, so that their entries stay in registers.

Each step of a loop waits for the one before, so a trip through memory costs its whole latency.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import sympy as sp

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import Value

_MOST_ENTRIES = 8
_FOLDS = {matrices.SUM: scalars.ADD, matrices.LARGEST_ENTRY: scalars.MAX, matrices.ANY: scalars.OR}


class Splitter:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._conditions: dict[Value, list[Value]] = {}

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        """As the builder's, but entry by entry where that pays."""
        builder, whole = self._builder, self._builder.apply(primitive, *operands)
        if primitive in _FOLDS and _is_small(operands[0]):
            return self._in_pairs(_FOLDS[primitive], self.entries(operands[0]))
        if primitive is matrices.MATMUL and _is_small(whole) and _is_few(operands[0].shape[1]):
            return self._product(operands[0], operands[1], whole.shape)
        if not (isinstance(primitive, Elementwise) and _is_small(whole)):
            return whole
        columns = (self.entries(x) if x.shape else [x] * entry_count(whole.shape) for x in operands)
        entries = [builder.apply(primitive, *each) for each in zip(*columns, strict=True)]
        if not whole.boolean:
            return self.joined(entries, whole.shape)
        self._conditions[whole] = entries
        return whole

    def _in_pairs(self, primitive: Primitive, values: Sequence[Value]) -> Value:
        if not (half := len(values) // 2):
            return values[0]
        halves = (self._in_pairs(primitive, each) for each in (values[:half], values[half:]))
        return self._builder.apply(primitive, *halves)

    def _product(self, left: Value, right: Value, shape: Shape) -> Value:
        A, B = (
            np.reshape(np.array(self.entries(x)), tuple(map(int, x.shape))) for x in (left, right)
        )
        times = partial(self._builder.apply, scalars.MULTIPLY)
        entries = [
            self._builder.total(list(map(times, row, column))) for row in A for column in B.T
        ]
        return self.joined(entries, shape)

    def entries(self, matrix: Value) -> list[Value]:
        if matrix in self._conditions:
            return self._conditions[matrix]
        return [self._builder.apply(Window(at, ()), matrix) for at in places(matrix.shape)]

    def pieces(self, value: Value) -> list[Value]:
        """Its entries if it is split, and else itself."""
        return self.entries(value) if is_split(value) else [value]

    def joined(self, pieces: Sequence[Value], shape: Shape) -> Value:
        if pieces[0].shape == shape:
            return pieces[0]
        return self._builder.apply(Assemble(places(shape), shape), *pieces)


def is_split(value: Value) -> bool:
    return _is_small(value) and not value.boolean


def _is_small(value: Value) -> bool:
    is_real = not (value.is_complex or value.integer)
    return bool(value.shape) and is_real and _is_few(entry_count(value.shape))


def _is_few(count: sp.Expr) -> bool:
    return bool(count.is_Integer and 0 < count <= _MOST_ENTRIES)


def places(shape: Shape) -> tuple[Placement, ...]:
    """Of the entries, row by row."""
    return tuple(Placement((sp.Integer(i), sp.Integer(j))) for i, j in np.ndindex(*map(int, shape)))
