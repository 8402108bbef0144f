"""What the derivatives of eigenvectors and of singular vectors have in common.

The vectors of a repeated value have no derivative. That must spoil every result which uses them,
even with a factor of 0, and no other.
"""

from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.base import Number, Primitive, require_matrix, require_shapes
from symkern.symbolic.primitives.columns import COLUMN_SUMS
from symkern.symbolic.primitives.indexing import BY_COLUMN, BY_ROW, Window
from symkern.symbolic.primitives.matrices import EPSILON, MATMUL, TRANSPOSE, Identity, Size
from symkern.symbolic.primitives.scalars import (
    AND,
    CONJUGATE,
    DIVIDE,
    IMAGINARY_PART,
    LESS,
    MULTIPLY,
    REAL_PART,
    SELECT,
    SQRT,
)
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import Literal

_0, _1 = sp.S.Zero, sp.S.One


class UsedInPart(Primitive):
    """Its transpose depends on which entries of its result reach an output at all."""

    def transpose_used(self, used: sp.Expr, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        raise NotImplementedError


class _Marked(Primitive):
    """From a matrix, and a condition for each of its entries."""

    def result_shape(self, *shapes: Shape) -> Shape:
        require_shapes(self.name, shapes, [require_matrix(self.name, shapes[0])] * 2)
        return shapes[0]

    def label(self, *names: str) -> str:
        return names[0]


class Undefined(_Marked, UsedInPart):
    """A tangent, with NaN where the condition holds."""

    name = "undefined"
    linear = ((0,),)

    def evaluate(self, *operands: Number) -> Number:
        return np.where(operands[1], mpmath.nan, operands[0])

    def expansion(self, builder: Any, *operands: Any) -> Any:
        return builder.apply(SELECT, operands[1], Literal(sp.nan), operands[0])

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return cotangent

    def transpose_used(self, used: sp.Expr, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(cotangent, AND(operands[1], used))


class MovingWhere(_Marked):
    """The matrix, with a derivative only where the condition holds."""

    name = "moving_where"

    def evaluate(self, *operands: Number) -> Number:
        return operands[0]

    def expansion(self, builder: Any, *operands: Any) -> Any:
        return operands[0]

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return SELECT(operands[1], tangent, _0)


class Projections(UsedInPart):
    """uⱼᴴ E vⱼ for each column j, from U, E and V."""

    name = "projections"
    linear = ((1,),)

    def result_shape(self, *shapes: Shape) -> Shape:
        left, middle, right = (require_matrix(self.name, each) for each in shapes)
        if (left, right) != ((middle[0], left[1]), (middle[1], left[1])):
            raise DefinitionError(f"{self.name} needs an m×k, an m×n and an n×k matrix")
        return left[1], _1

    @staticmethod
    def _formula(apply: Callable[..., Any], U: Any, E: Any, V: Any) -> Any:
        return apply(COLUMN_SUMS, apply(MULTIPLY, apply(CONJUGATE, U), apply(MATMUL, E, V)))

    def evaluate(self, *operands: Number) -> Number:
        return self._formula(lambda primitive, *given: primitive.evaluate(*given), *operands)

    def expansion(self, builder: Any, *operands: Any) -> Any:
        return self._formula(builder.apply, *operands)

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        moved = *operands[:position], tangent, *operands[position + 1 :]
        return self(*moved) if position == 1 else self._formula(lambda f, *x: f(*x), *moved)

    # Σ gⱼ uⱼᴴ E vⱼ = ⟨Ū diag(g) Vᵀ, E⟩
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        U, _, V = operands
        return MATMUL(MULTIPLY(CONJUGATE(U), by_column(cotangent, U)), TRANSPOSE(V))

    # The vectors of unused values then stay out of the next derivative.
    def transpose_used(self, used: sp.Expr, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        marks = SELECT(used, _1, _0)
        U, V = (MOVING_WHERE(x, LESS(_0, by_column(marks, x))) for x in operands[::2])
        return self.transpose(1, cotangent, U, operands[1], V)


UNDEFINED, MOVING_WHERE, PROJECTIONS = Undefined(), MovingWhere(), Projections()


def tie_width(scale: sp.Expr) -> sp.Expr:
    """ε^⅞ of a scale: 90 roundings, or 7 in float32. It leaves room for those that made the matrix,
    and a derivative that divides by so small a gap would have two digits."""
    return MULTIPLY(DIVIDE(EPSILON(), SQRT(SQRT(SQRT(EPSILON())))), scale)


def by_column(entries: sp.Expr, like: sp.Expr) -> sp.Expr:
    """A vector's entry j, all down column j."""
    return Window(BY_COLUMN, like.shape)(entries)


def pairs_of(entries: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Two square matrices, which at (i, j) have a vector's entry j and its entry i."""
    square = entries.rows, entries.rows
    return Window(BY_COLUMN, square)(entries), Window(BY_ROW, square)(entries)


def on_diagonal(size: sp.Expr) -> sp.Expr:
    return LESS(_0, Identity(size)(_1))


def quotient_unless(condition: sp.Expr, numerator: sp.Expr, denominator: sp.Expr) -> sp.Expr:
    """0 where the condition holds."""
    return DIVIDE(numerator, SELECT(condition, sp.oo, denominator))


def repeated_columns(ties: sp.Expr, vectors: sp.Expr) -> sp.Expr:
    """The condition that a vector's value ties with another than itself."""
    return LESS(_1, by_column(COLUMN_SUMS(SELECT(ties, _1, _0)), vectors))


def phase_rates(peaks: sp.Expr, vectors: sp.Expr, moved: sp.Expr) -> sp.Expr:
    """i times the rate at which each column's peak leaves the real axis, if it moves so."""
    drifts, heights = (
        COLUMN_SUMS(SELECT(peaks, part, _0)) for part in (IMAGINARY_PART(moved), REAL_PART(vectors))
    )
    return MULTIPLY(sp.I, DIVIDE(drifts, heights))


def peak_phases(vectors: Number) -> Number:
    """In mpmath: the factors that make each column's largest entry real and positive."""
    peaks = vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])]
    return np.abs(peaks) / peaks


def is_tall(vectors: sp.Expr) -> sp.Expr:
    """The condition that orthonormal columns do not span their space."""
    return LESS(Size(vectors.cols)(), Size(vectors.rows)())
