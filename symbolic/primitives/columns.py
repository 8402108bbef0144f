"""Primitives that run down each column of a matrix."""

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import (
    Linear,
    Number,
    Primitive,
    RealOnly,
    require_matrix,
    require_shapes,
)
from symkern.symbolic.primitives.indexing import BY_COLUMN, Assemble, Placement, Window
from symkern.symbolic.primitives.matrices import LARGEST_ENTRY, SUM
from symkern.symbolic.primitives.scalars import DIVIDE, EQUAL, MULTIPLY, SELECT
from symkern.symbolic.programs.shapes import Shape, shape_of

_0, _1 = sp.S.Zero, sp.S.One
BELOW_FIRST_ROW = Placement((_1, _0))


class ColumnReduction(Primitive):
    """A vector with an entry for each column."""

    of_one: Primitive
    """The same reduction of a whole matrix."""

    def result_shape(self, *shapes: Shape) -> Shape:
        return (require_matrix(self.name, *shapes)[1], _1)

    def evaluate(self, *operands: Number) -> Number:
        return np.array(list(map(self.of_one.evaluate, operands[0].T)), dtype=object)[:, None]


class ColumnSums(ColumnReduction, Linear):
    name = "column_sums"
    noun = "sums"
    of_one = SUM

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return Window(BY_COLUMN, shape_of(operands[0]))(cotangent)


class ColumnMaxima(ColumnReduction, RealOnly):
    name = "column_maxima"
    noun = "maxima"
    of_one = LARGEST_ENTRY

    # The entries that tie share the derivative equally.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        ties = EQUAL(operands[0], Window(BY_COLUMN, shape_of(operands[0]))(result))
        moved, count = (COLUMN_SUMS(SELECT(ties, each, _0)) for each in (tangent, _1))
        return DIVIDE(moved, count)


class Recurrence(Primitive):
    """y₀ = b₀ and yᵢ₊₁ = aᵢ yᵢ + bᵢ₊₁, from a and b. Running sums and products are such, and so
    are all their derivatives, which therefore divide by nothing."""

    name = "recurrence"
    noun = "running"
    linear = ((1,),)

    def result_shape(self, *shapes: Shape) -> Shape:
        rows, columns = require_matrix(self.name, shapes[0])
        require_shapes(self.name, shapes[1:], [(rows + 1, columns)])
        return shapes[1]

    def evaluate(self, *operands: Number) -> Number:
        running = operands[1] + mpmath.mpf(0)
        for row, factors in enumerate(operands[0]):
            running[row + 1] += factors * running[row]
        return running

    # dyᵢ₊₁ = aᵢ dyᵢ + daᵢ yᵢ + dbᵢ₊₁
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        if position == 0:
            terms = MULTIPLY(tangent, Window(Placement(), shape_of(tangent))(result))
            tangent = Assemble((BELOW_FIRST_ROW,), shape_of(result))(terms)
        return self(operands[0], tangent)

    # hᵢ = aᵢ hᵢ₊₁ + gᵢ: the same, from the last row upwards.
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return _upside_down(self(_upside_down(operands[0]), _upside_down(cotangent)))


def _upside_down(matrix: sp.Expr) -> sp.Expr:
    shape = shape_of(matrix)
    return Window(Placement((shape[0] - 1, _0), (-_1, _0)), shape)(matrix)


COLUMN_SUMS, COLUMN_MAXIMA, RECURRENCE = ColumnSums(), ColumnMaxima(), Recurrence()
