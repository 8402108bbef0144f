"""Factorizations of a Hermitian matrix. Each operand, and so each tangent, is Hermitian."""

from dataclasses import dataclass
from functools import lru_cache

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import Number, OfSquare, ScalarOfSquare
from symkern.symbolic.primitives.columns import COLUMN_SUMS
from symkern.symbolic.primitives.indexing import Triangle
from symkern.symbolic.primitives.matrices import (
    MATMUL,
    TRANSPOSE,
    adjoint,
    filled,
    from_mpmath,
    is_finite,
)
from symkern.symbolic.primitives.scalars import ABS, ADD, LESS, LESS_EQUAL, MULTIPLY, SUBTRACT
from symkern.symbolic.primitives.systems import SolveTriangular
from symkern.symbolic.primitives.vectors import (
    PROJECTIONS,
    UNDEFINED,
    by_column,
    pairs_of,
    peak_phases,
    phase_rates,
    quotient_unless,
    repeated_columns,
    tie_width,
)
from symkern.symbolic.programs.shapes import Shape
from symkern.symbolic.programs.values import ComplexMatrixSymbol


class Cholesky(OfSquare):
    name = "cholesky"
    failure = "the matrix is not positive definite"
    holomorphic = False

    def evaluate(self, *operands: Number) -> Number:
        rest, factor = operands[0].copy(), filled(operands[0].shape)
        for k in range(len(rest)):
            if not (is_finite(rest) and rest[k, k].real > 0):
                return filled(rest.shape, mpmath.nan)
            factor[k:, k] = rest[k:, k] / mpmath.sqrt(rest[k, k].real)
            rest -= np.outer(factor[:, k], factor[:, k].conj())
        return factor

    # dL = L Φ(L⁻¹ dX L⁻ᴴ), where Φ keeps the lower triangle and halves the diagonal.
    # Murray, Differentiation of the Cholesky decomposition (2016), equation 6.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        solve = SolveTriangular(lower=True)
        whitened = solve(result, adjoint(solve(result, tangent)))
        return MATMUL(result, Triangle(lower=True, diagonal=0.5)(whitened))

    def fault(self, *operands: sp.Expr) -> sp.Basic:
        return INDEFINITE(operands[0])


class Indefinite(ScalarOfSquare):
    """Whether a finite matrix has no Cholesky factor."""

    name = "indefinite"
    boolean = True

    def evaluate(self, *operands: Number) -> Number:
        return is_finite(operands[0]) and not is_finite(CHOLESKY.evaluate(*operands))


def eigendecomposition(matrix: Number) -> tuple[Number, Number]:
    """In mpmath: the ascending eigenvalues as a column, and the normalised eigenvectors."""
    return _decomposed(tuple(matrix.flat), len(matrix), mpmath.mp.prec)


@lru_cache(maxsize=32)
def _decomposed(entries: tuple[Number, ...], size: int, precision: int) -> tuple[Number, Number]:
    matrix = np.array(entries, dtype=object).reshape(size, size)
    if not size or not is_finite(matrix):
        return filled((size, 1), mpmath.nan), filled((size, size), mpmath.nan)
    values, vectors = map(from_mpmath, mpmath.eigh(mpmath.matrix(matrix.tolist())))
    return values, vectors * peak_phases(vectors)


@dataclass(frozen=True)
class _Eigen(OfSquare):
    holomorphic = False
    ordered: bool = True
    """Otherwise the order and the phases are the kernel's own, which serves a matrix function."""

    def label(self, *names: str) -> str:
        return self.name


class Eigenvalues(_Eigen):
    name = "eigenvalues"
    real_valued = True

    def result_shape(self, *shapes: Shape) -> Shape:
        return (super().result_shape(*shapes)[0], sp.S.One)

    def evaluate(self, *operands: Number) -> Number:
        return eigendecomposition(operands[0])[0]

    # dλ = diag(Vᴴ dX V). Giles, Collected matrix derivative results (2008), section 3.1.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return PROJECTIONS(EIGENVECTORS(*operands), tangent, EIGENVECTORS(*operands))


class Eigenvectors(_Eigen):
    name = "eigenvectors"

    def evaluate(self, *operands: Number) -> Number:
        return eigendecomposition(operands[0])[1]

    # dV = V K, with Kᵢⱼ = (Vᴴ dX V)ᵢⱼ / (λⱼ - λᵢ) off the diagonal (ibid.). A complex column
    # also turns by the phase that keeps its largest entry real.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        (matrix,), gaps = operands, SUBTRACT(*pairs_of(EIGENVALUES(*operands)))
        ties = LESS_EQUAL(ABS(gaps), ADD(*pairs_of(_uncertainties(matrix))))
        rotated = MATMUL(adjoint(result), MATMUL(tangent, result))
        moved = MATMUL(result, quotient_unless(ties, rotated, gaps))
        if isinstance(matrix, ComplexMatrixSymbol):
            rates = phase_rates(LESS(sp.S.Zero, PEAKS(matrix)), result, moved)
            moved = SUBTRACT(moved, MULTIPLY(result, by_column(rates, result)))
        return UNDEFINED(moved, repeated_columns(ties, result))


def _uncertainties(X: sp.Expr) -> sp.Expr:
    """Of each eigenvalue: what rounding X's entries can do to it, and the error that Rayleigh's
    quotient shows. A bound from the norm would tie the small eigenvalues of a graded matrix."""
    V = EIGENVECTORS(X)
    reach = MATMUL(TRANSPOSE(MULTIPLY(ABS(V), ABS(V))), COLUMN_SUMS(ABS(X)))
    error = ABS(SUBTRACT(PROJECTIONS(V, X, V), EIGENVALUES(X)))
    return MULTIPLY(sp.Integer(2), ADD(tie_width(reach), error))


class Peaks(_Eigen):
    """1 at the largest entry of each eigenvector, and 0 elsewhere."""

    name = "peaks"
    real_valued = True

    def evaluate(self, *operands: Number) -> Number:
        magnitudes = np.abs(eigendecomposition(operands[0])[1])
        peaks = filled(magnitudes.shape)
        for column, entries in enumerate(magnitudes.T):
            peaks[entries.argmax(), column] += 1
        return peaks

    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return sp.S.Zero


CHOLESKY, INDEFINITE = Cholesky(), Indefinite()
EIGENVALUES, EIGENVECTORS, PEAKS = Eigenvalues(), Eigenvectors(), Peaks()
