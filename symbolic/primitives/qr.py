"""The thin factorization A = Q R, in which R's diagonal is real and not negative."""

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import Number, Thin
from symkern.symbolic.primitives.columns import COLUMN_MAXIMA
from symkern.symbolic.primitives.indexing import DIAGONAL, Assemble, Placement, Triangle, Window
from symkern.symbolic.primitives.matrices import (
    EPSILON,
    MATMUL,
    NORM,
    TRANSPOSE,
    Size,
    adjoint,
    filled,
    is_finite,
)
from symkern.symbolic.primitives.scalars import (
    ABS,
    ADD,
    LESS_EQUAL,
    MULTIPLY,
    SELECT,
    SQRT,
    SUBTRACT,
)
from symkern.symbolic.primitives.systems import SolveTriangular
from symkern.symbolic.primitives.vectors import is_tall
from symkern.symbolic.programs.shapes import Shape


def _factors(matrix: Number) -> tuple[Number, Number]:
    """By Givens's rotations."""
    (m, n), k = matrix.shape, min(matrix.shape)
    if not is_finite(matrix):
        return filled((m, k), mpmath.nan), filled((k, n), mpmath.nan)
    rows = np.hstack([matrix, filled((m, m)) + np.eye(m)])
    for j in range(k):
        for i in (i for i in range(j + 1, m) if rows[i, j]):
            a, b = rows[[j, i], j] / NORM.evaluate(rows[[j, i], j])
            rows[[j, i]] = np.array([[a.conjugate(), b.conjugate()], [-b, a]]) @ rows[[j, i]]
            rows[i, j] *= 0
        rows[j] /= mpmath.sign(rows[j, j]) or 1
    return rows[:k, n:].conj().T, rows[:k, :n]


# With X = dA R⁻¹ on the first k columns, Qᴴ X = Qᴴ dQ + dR R⁻¹. The first term is skew and the
# second upper triangular with a real diagonal, which tells them apart.
# Walter, Lehmann and Lamour, On evaluating higher-order derivatives of the QR decomposition (2012).
def _turn(A: sp.Expr, dA: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Qᴴ dQ, and the part of dQ that leaves Q's span. Both are NaN at deficient rank."""
    Q, k = ORTHONORMAL(A), ORTHONORMAL(A).cols
    R = Window(Placement(), (k, k))(TRIANGULAR(A))
    rounding = MULTIPLY(MULTIPLY(sp.Integer(4), SQRT(Size(A.rows)())), EPSILON())
    pivots = Window(DIAGONAL, (k, sp.S.One))(ABS(R))
    is_lost = LESS_EQUAL(pivots, MULTIPLY(rounding, COLUMN_MAXIMA(ABS(R))))
    R = ADD(R, Assemble((DIAGONAL,), (k, k))(SELECT(is_lost, sp.nan, sp.S.Zero)))
    columns = TRANSPOSE(Window(Placement(), Q.shape)(dA))
    X = TRANSPOSE(SolveTriangular(lower=True)(TRANSPOSE(R), columns))
    C = MATMUL(adjoint(Q), X)
    lower = Triangle(lower=True, diagonal=0.5)(C)
    return SUBTRACT(lower, adjoint(lower)), SUBTRACT(X, MATMUL(Q, C))


class Orthonormal(Thin):
    name = "qr_orthonormal"
    noun = "Q"

    def thin_shape(self, m: sp.Expr, k: sp.Expr, n: sp.Expr) -> Shape:
        return m, k

    def evaluate(self, *operands: Number) -> Number:
        return _factors(operands[0])[0]

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        skew, rest = _turn(operands[0], tangent)
        if result.rows == result.cols:
            return MATMUL(result, skew)
        return ADD(MATMUL(result, skew), SELECT(is_tall(result), rest, sp.S.Zero))


class Triangular(Thin):
    name = "qr_triangular"
    noun = "R"

    def thin_shape(self, m: sp.Expr, k: sp.Expr, n: sp.Expr) -> Shape:
        return k, n

    def evaluate(self, *operands: Number) -> Number:
        return _factors(operands[0])[1]

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        projected = MATMUL(adjoint(ORTHONORMAL(operands[0])), tangent)
        turned = MATMUL(_turn(operands[0], tangent)[0], result)
        return Triangle(lower=False)(SUBTRACT(projected, turned))


ORTHONORMAL, TRIANGULAR = Orthonormal(), Triangular()
