"""The matrix exponential and its Fréchet derivative."""

from collections.abc import Sequence

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.nodes import Select
from symkern.symbolic.primitives.base import Measure, Number, Primitive, require_square
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.matrices import NORM, filled, is_finite
from symkern.symbolic.primitives.scalars import DIVIDE, MULTIPLY
from symkern.symbolic.shapes import Shape


def _exponential(matrix: Number) -> Number:
    if not matrix.size or not is_finite(matrix):
        return filled(matrix.shape, mpmath.nan)
    return np.array(mpmath.expm(mpmath.matrix(matrix.tolist())).tolist(), dtype=object)


class Expm(Primitive):
    name = "expm"
    expensive = True

    def result_shape(self, *shapes: Shape) -> Shape:
        return require_square("expm", shapes[0])

    def evaluate(self, measure: Measure, *operands: Number) -> Number:
        return _exponential(operands[0])

    # d exp(A) = L(A, dA). Higham, Functions of Matrices (2008), section 10.2.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return EXPM_FRECHET(operands[0], tangent)


class ExpmFrechet(Primitive):
    """L(A, E) = ∫₀¹ exp((1 - s)A) E exp(sA) ds."""

    name = "expm_frechet"
    expensive = True

    def result_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    # exp([[A, E], [0, A]]) has L(A, E) as its upper right block.
    def evaluate(self, measure: Measure, *operands: Number) -> Number:
        matrix, direction = operands
        size = len(matrix)
        blocks = np.block([[matrix, direction], [filled(matrix.shape), matrix]])
        return _exponential(blocks)[:size, size:]

    # Differentiate that block matrix's exponential along [[dA, 0], [0, dA]]. E goes in at norm 1,
    # so that it does not affect the scaling.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        matrix, direction = operands
        if position == 1:
            return self(matrix, tangent)
        size, zero = matrix.rows, sp.S.Zero
        first, corner, last = map(Placement, ((zero, zero), (zero, size), (size, size)))
        norm = NORM(direction)
        unit = DIVIDE(direction, Select(sp.Eq(norm, 0), sp.S.One, norm))
        blocks = Assemble((first, corner, last), (2 * size,) * 2)(matrix, unit, matrix)
        along = Assemble((first, last), (2 * size,) * 2)(tangent, tangent)
        return MULTIPLY(Window(corner, (size, size))(self(blocks, along)), norm)

    def linear_groups(self, count: int) -> Sequence[tuple[int, ...]]:
        return ((1,),)

    # The adjoint is L(Aᵀ, G) = L(A, Gᵀ)ᵀ. The second form reuses the work done for exp(A).
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return sp.Transpose(self(operands[0], cotangent.T))


EXPM, EXPM_FRECHET = Expm(), ExpmFrechet()
