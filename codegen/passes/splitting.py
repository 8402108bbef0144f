"""Takes the small real matrices of a loop apart, so that their entries stay in registers.

Each step of a loop waits for the one before, so a trip through memory costs its whole latency.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.base import Primitive
from symkern.symbolic.primitives.elementwise import Elementwise
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.shapes import Shape, entry_count
from symkern.symbolic.programs.values import Value, Variable

_MOST_ENTRIES = 4
_FOLDS = {matrices.SUM: scalars.ADD, matrices.LARGEST_ENTRY: scalars.MAX, matrices.ANY: scalars.OR}


class Splitter:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._conditions: dict[Value, list[Value]] = {}

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        """As the builder's, but entry by entry where that pays."""
        builder, whole = self._builder, self._builder.apply(primitive, *operands)
        if primitive in _FOLDS and _is_small(operands[0]):
            return builder.fold(_FOLDS[primitive], self.entries(operands[0]))
        if not (isinstance(primitive, Elementwise) and _is_small(whole)):
            return whole
        columns = (self.entries(x) if x.shape else [x] * entry_count(whole.shape) for x in operands)
        entries = [builder.apply(primitive, *each) for each in zip(*columns, strict=True)]
        if not whole.boolean:
            return self.joined(entries, whole.shape)
        self._conditions[whole] = entries
        return whole

    def entries(self, matrix: Value) -> list[Value]:
        if matrix in self._conditions:
            return self._conditions[matrix]
        return [self._builder.apply(Window(at, ()), matrix) for at in _places(matrix.shape)]

    def pieces(self, value: Value, model: Variable) -> list[Value]:
        """Its entries if values like the model are split, and else itself."""
        return self.entries(value) if _is_small(model) and not model.boolean else [value]

    def joined(self, pieces: Sequence[Value], shape: Shape) -> Value:
        if pieces[0].shape == shape:
            return pieces[0]
        return self._builder.apply(Assemble(tuple(_places(shape)), shape), *pieces)


def _is_small(value: Value) -> bool:
    count = entry_count(value.shape)
    is_few = value.shape and count.is_Integer and 0 < count <= _MOST_ENTRIES
    return bool(is_few) and not (value.is_complex or value.integer)


def _places(shape: Shape) -> list[Placement]:
    return [Placement((sp.Integer(i), sp.Integer(j))) for i, j in np.ndindex(*map(int, shape))]
