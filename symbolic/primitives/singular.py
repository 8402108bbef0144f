"""The thin singular value decomposition A = U diag(s) Vᴴ."""

from dataclasses import dataclass
from functools import lru_cache

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import Number, Thin
from symkern.symbolic.primitives.columns import COLUMN_MAXIMA
from symkern.symbolic.primitives.matrices import (
    LARGEST_ENTRY,
    MATMUL,
    Size,
    adjoint,
    filled,
    from_mpmath,
    is_finite,
)
from symkern.symbolic.primitives.scalars import (
    ABS,
    ADD,
    AND,
    EQUAL,
    LESS_EQUAL,
    MULTIPLY,
    NOT,
    OR,
    REAL_PART,
    SQRT,
    SUBTRACT,
)
from symkern.symbolic.primitives.vectors import (
    PROJECTIONS,
    UNDEFINED,
    by_column,
    is_tall,
    pairs_of,
    peak_phases,
    phase_rates,
    quotient_unless,
    repeated_columns,
    tie_width,
)
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import ComplexMatrixSymbol


def decomposition(matrix: Number) -> tuple[Number, Number, Number]:
    """In mpmath: U, s as a column, and Vᴴ."""
    return _decomposed(tuple(matrix.flat), *matrix.shape, mpmath.mp.prec)


@lru_cache(maxsize=32)
def _decomposed(
    entries: tuple[Number, ...], m: int, n: int, precision: int
) -> tuple[Number, Number, Number]:
    matrix, k = np.array(entries, dtype=object).reshape(m, n), min(m, n)
    if not k or not is_finite(matrix):
        return filled((m, k), mpmath.nan), filled((k, 1), mpmath.nan), filled((k, n), mpmath.nan)
    tall = matrix.T if m < n else matrix
    U, s, Vh = map(from_mpmath, mpmath.svd(mpmath.matrix(tall.tolist())))
    U, Vh = (Vh.T, U.T) if m < n else (U, Vh)
    phases = peak_phases(U)
    return U * phases, s, Vh / phases[:, None]


def factors_of(A: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """U, s and V."""
    return LEFT_VECTORS(A), SINGULAR_VALUES(A), adjoint(RIGHT_VECTORS(A))


def rounding_of(A: sp.Expr) -> sp.Expr:
    """Singular values that differ by no more are equal to rounding."""
    width = tie_width(LARGEST_ENTRY(SINGULAR_VALUES(A)))
    return MULTIPLY(SQRT(Size(4 * (A.rows + A.cols))()), width)


@dataclass(frozen=True)
class SingularValues(Thin):
    name = "singular_values"
    real_valued = True
    alone: bool = False
    """Whether the vectors are not asked for, which spares most of the work on a large matrix."""

    def thin_shape(self, m: sp.Expr, k: sp.Expr, n: sp.Expr) -> Shape:
        return k, sp.S.One

    def evaluate(self, *operands: Number) -> Number:
        return decomposition(operands[0])[1]

    # dσⱼ = Re uⱼᴴ dA vⱼ. Giles, Collected matrix derivative results (2008), section 3.2.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        U, _, V = factors_of(operands[0])
        return PROJECTIONS(U, tangent, V)


class LeftVectors(Thin):
    name = "left_vectors"

    def thin_shape(self, m: sp.Expr, k: sp.Expr, n: sp.Expr) -> Shape:
        return m, k

    def evaluate(self, *operands: Number) -> Number:
        return decomposition(operands[0])[0]

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return _tangents(operands[0], tangent)[0]


class RightVectors(Thin):
    """Vᴴ"""

    name = "right_vectors"

    def thin_shape(self, m: sp.Expr, k: sp.Expr, n: sp.Expr) -> Shape:
        return k, n

    def evaluate(self, *operands: Number) -> Number:
        return decomposition(operands[0])[2]

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return adjoint(_tangents(operands[0], tangent)[1])


# With P = Uᴴ dA V, let H and S be its Hermitian and skew parts over σⱼ - σᵢ and σⱼ + σᵢ. Then
# dU = U (H + S) + (dA V - U P) Σ⁻¹ and dV = V (H - S) + (dAᴴ U - V Pᴴ) Σ⁻¹.
# Townsend, Differentiating the singular value decomposition (2016), without its squares.
def _tangents(A: sp.Expr, dA: sp.Expr) -> list[sp.Expr]:
    (U, s, V), rounding = factors_of(A), rounding_of(A)
    P, is_complex = MATMUL(adjoint(U), MATMUL(dA, V)), isinstance(A, ComplexMatrixSymbol)
    gaps, sums = SUBTRACT(*pairs_of(s)), ADD(*pairs_of(s))
    ties = LESS_EQUAL(ABS(gaps), rounding)
    H = quotient_unless(ties, ADD(P, adjoint(P)), ADD(gaps, gaps))
    S = quotient_unless(LESS_EQUAL(sums, rounding), SUBTRACT(P, adjoint(P)), ADD(sums, sums))

    def is_zero(W: sp.Expr) -> sp.Expr:
        return LESS_EQUAL(by_column(s, W), rounding)

    def moved(W: sp.Expr, K: sp.Expr, image: sp.Expr, projected: sp.Expr) -> sp.Expr:
        if W.rows == W.cols:
            return MATMUL(W, K)
        rest, is_none = SUBTRACT(image, MATMUL(W, projected)), OR(NOT(is_tall(W)), is_zero(W))
        return ADD(MATMUL(W, K), quotient_unless(is_none, rest, by_column(s, W)))

    dU = moved(U, ADD(H, S), MATMUL(dA, V), P)
    dV = moved(V, SUBTRACT(H, S), MATMUL(adjoint(dA), U), adjoint(P))
    if is_complex:  # Both turn by the phase that keeps U's largest entries real.
        peaks = EQUAL(REAL_PART(U), by_column(COLUMN_MAXIMA(REAL_PART(U)), U))
        rates = phase_rates(peaks, U, dU)
        dU, dV = (SUBTRACT(dW, MULTIPLY(W, by_column(rates, W))) for dW, W in ((dU, U), (dV, V)))
    # The value 0 leaves the longer vector free, and for a square matrix a phase between the two.
    free = NOT(is_tall(V)) if is_complex else is_tall(U), is_tall(V)
    return [
        UNDEFINED(dW, OR(repeated_columns(ties, W), AND(is_zero(W), is_free)))
        for dW, W, is_free in zip((dU, dV), (U, V), free, strict=True)
    ]


SINGULAR_VALUES, LEFT_VECTORS, RIGHT_VECTORS = SingularValues(), LeftVectors(), RightVectors()
