"""Linear systems and determinants. All but the triangular solve share an LU factorization."""

from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.primitives.base import (
    FACTORIZATION_COST,
    Number,
    OfSquare,
    Primitive,
    ScalarOfSquare,
    require_square,
)
from symkern.symbolic.primitives.indexing import DIAGONAL, Triangle, Window
from symkern.symbolic.primitives.matrices import (
    ANY,
    MATMUL,
    SUM,
    TRANSPOSE,
    Identity,
    filled,
    is_finite,
)
from symkern.symbolic.primitives.scalars import (
    ADD,
    EQUAL,
    IMAGINARY_PART,
    MULTIPLY,
    NEGATE,
    SUBTRACT,
)
from symkern.symbolic.programs.shapes import Shape, describe_shape
from symkern.symbolic.programs.values import ONE, ComplexMatrixSymbol


def _eliminated(matrix: Number) -> tuple[Number, Number]:
    """Gaussian elimination on the leading square: the rows that it leaves, and the determinant."""
    rows, determinant = matrix.copy(), mpmath.mpf(1)
    for k in range(len(rows)):
        pivot = k + int(np.argmax(np.abs(rows[k:, k])))
        rows[[k, pivot]] = rows[[pivot, k]]
        determinant *= rows[k, k] if pivot == k else -rows[k, k]
        if rows[k, k] != 0:
            rows[k + 1 :] -= np.outer(rows[k + 1 :, k] / rows[k, k], rows[k])
    return rows, determinant


def _determinant(matrix: Number) -> Number:
    return _eliminated(matrix)[1] if is_finite(matrix) else mpmath.nan


def _back_substituted(upper: Number, right: Number) -> Number:
    if not is_finite(np.triu(upper)) or 0 in upper.diagonal():
        return filled(right.shape, mpmath.nan)
    solution = right.copy()
    for k in reversed(range(len(upper))):
        solution[k] = (solution[k] - upper[k, k + 1 :] @ solution[k + 1 :]) / upper[k, k]
    return solution


def _solution(matrix: Number, right: Number) -> Number:
    if not is_finite(matrix):
        return filled(right.shape, mpmath.nan)
    rows, _ = _eliminated(np.hstack([matrix, right]))
    return _back_substituted(rows[:, : len(rows)], rows[:, len(rows) :])


class _System(Primitive):
    """The X with A X = B."""

    cost = FACTORIZATION_COST
    failure = "the matrix is singular"
    linear = ((1,),)

    def result_shape(self, *shapes: Shape) -> Shape:
        matrix, right = require_square(self.name, shapes[0]), shapes[1]
        if not right or right[0] != matrix[0]:
            found = f"{describe_shape(matrix)} and {describe_shape(right)}"
            raise DefinitionError(f"{self.name} needs equally many rows, got {found}")
        return right

    # dX = A⁻¹ (dB - dA X). Giles, Collected matrix derivative results (2008), section 2.3.1.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(operands[0], tangent if position else NEGATE(self._read(tangent) * result))

    def _read(self, matrix: sp.Expr) -> sp.Expr:
        return matrix


class Solve(_System):
    name = "solve"

    def evaluate(self, *operands: Number) -> Number:
        return _solution(*operands)

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(TRANSPOSE(operands[0]), cotangent)

    def fault(self, *operands: sp.Expr) -> sp.Basic:
        return SINGULAR(operands[0])


@dataclass(frozen=True)
class SolveTriangular(_System):
    """It reads one triangle of A."""

    name = "solve_triangular"
    lower: bool

    def evaluate(self, *operands: Number) -> Number:
        matrix, right = operands
        order = slice(None, None, -1 if self.lower else 1)
        return _back_substituted(matrix[order, order], right[order])[order]

    def _read(self, matrix: sp.Expr) -> sp.Expr:
        return Triangle(self.lower)(matrix)

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return SolveTriangular(not self.lower)(TRANSPOSE(operands[0]), cotangent)

    def fault(self, *operands: sp.Expr) -> sp.Basic:
        diagonal = Window(DIAGONAL, (operands[0].rows, sp.S.One))(operands[0])
        return ANY(EQUAL(diagonal, sp.S.Zero))


class Inverse(OfSquare):
    name = "inverse"
    node = sp.Inverse

    def evaluate(self, *operands: Number) -> Number:
        return _solution(operands[0], filled(operands[0].shape) + np.eye(len(operands[0])))

    # d A⁻¹ = -A⁻¹ dA A⁻¹
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return NEGATE(result * tangent * result)

    def expansion(self, builder: Any, *operands: Any) -> Any:
        identity = builder.apply(Identity(operands[0].shape[0]), ONE)
        return builder.apply(SOLVE, operands[0], identity)


class Singular(ScalarOfSquare):
    """Whether a finite matrix has a pivot of exactly 0."""

    name = "singular"
    boolean = True

    def evaluate(self, *operands: Number) -> Number:
        return _determinant(operands[0]) == 0


class Determinant(ScalarOfSquare):
    name = "det"
    node = sp.Determinant

    def evaluate(self, *operands: Number) -> Number:
        return _determinant(operands[0])

    # Jacobi's formula, in the form that holds at a singular matrix too.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return SUM(MULTIPLY(COFACTORS(operands[0]), tangent))


class Cofactors(OfSquare):
    name = "cofactors"

    def evaluate(self, *operands: Number) -> Number:
        cofactors = filled(operands[0].shape)
        for row, column in np.ndindex(cofactors.shape):
            minor = np.delete(np.delete(operands[0], row, axis=0), column, axis=1)
            cofactors[row, column] = (-1) ** (row + column) * _determinant(minor)
        return cofactors

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return CofactorsTangent()(operands[0], tangent)


class CofactorsTangent(OfSquare):
    """The derivative of the cofactors of A along E. A formula in A⁻¹ would cancel near a
    singular matrix."""

    name = "cofactors_tangent"
    arity = 2
    linear = ((1,),)

    # The cofactors are polynomials, so a tiny step with digits to spare is exact to rounding.
    def evaluate(self, *operands: Number) -> Number:
        matrix, direction = operands
        sizes = [np.abs(each).max(initial=0) or 1 for each in operands]
        step = mpmath.eps * sizes[0] / sizes[1]
        with mpmath.workprec(3 * mpmath.mp.prec):
            ahead, behind = (COFACTORS.evaluate(matrix + direction * t) for t in (step, -step))
            return (ahead - behind) / (2 * step)

    # It applies the Hessian of the determinant, which is symmetric.
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(operands[0], cotangent)

    # The cofactors C have degree n - 1, so for 3×3, C″[E, H] is C′[H] at E. For any size,
    # Aᵀ C = det(A) I gives Aᵀ C″[E, H] = ⟨C′[E], H⟩ I - Hᵀ C′[E] - Eᵀ C′[H], if A is invertible.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        matrix, direction = operands
        if position == 1:
            return self(matrix, tangent)
        if matrix.rows in (0, 1, 2, 3):
            return self(direction, tangent) if matrix.rows == 3 else sp.S.Zero
        mixed = ADD(
            MATMUL(TRANSPOSE(tangent), result), MATMUL(TRANSPOSE(direction), self(matrix, tangent))
        )
        curvature = Identity(matrix.rows)(SUM(MULTIPLY(result, tangent)))
        return SOLVE(TRANSPOSE(matrix), SUBTRACT(curvature, mixed))


def _log_determinant_tangent(matrix: sp.Expr, tangent: sp.Expr) -> sp.Expr:
    """d log det A = tr(A⁻¹ dA)"""
    return SUM(MULTIPLY(TRANSPOSE(INVERSE(matrix)), tangent))


class LogAbsDeterminant(ScalarOfSquare):
    name = "log_abs_det"
    real_valued = True
    holomorphic = False

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.log(abs(_determinant(operands[0])))

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return _log_determinant_tangent(operands[0], tangent)


class DeterminantSign(ScalarOfSquare):
    name = "det_sign"
    holomorphic = False

    def evaluate(self, *operands: Number) -> Number:
        return mpmath.sign(_determinant(operands[0]))

    # The sign is exp(i Im log det A), which for a real matrix stands still.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        if not isinstance(operands[0], ComplexMatrixSymbol):
            return sp.S.Zero
        return MULTIPLY(
            sp.I * result, IMAGINARY_PART(_log_determinant_tangent(operands[0], tangent))
        )


SOLVE, INVERSE, SINGULAR, COFACTORS = Solve(), Inverse(), Singular(), Cofactors()
DETERMINANT, LOG_ABS_DETERMINANT = Determinant(), LogAbsDeterminant()
DETERMINANT_SIGN = DeterminantSign()
