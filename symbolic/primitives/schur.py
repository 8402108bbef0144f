"""What the Schur form A = Z T Zᴴ gives: the principal square root, and Sylvester's equations."""

from dataclasses import dataclass
from functools import lru_cache

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import (
    FACTORIZATION_COST,
    Number,
    OfSquare,
    Primitive,
    require_shapes,
    require_square,
)
from symkern.symbolic.primitives.matrices import (
    ANY,
    MATMUL,
    NORM,
    TRANSPOSE,
    filled,
    from_mpmath,
    is_finite,
)
from symkern.symbolic.primitives.scalars import ABS, AND, LESS, NEGATE, NOT, NOT_EQUAL, OR
from symkern.symbolic.programs.shapes import Shape

ROUNDINGS = 4, 16
"""The Schur form is that of a matrix this near: in roundings of the norm, plus those of the largest
eigenvalue. A triangular matrix is its own, exactly."""


def _schur(matrix: Number) -> tuple[Number, Number, Number]:
    """Z, T, and the uncertainty of the eigenvalues."""
    return _decomposed(tuple(matrix.flat), len(matrix), mpmath.mp.prec)


@lru_cache(maxsize=32)
def _decomposed(entries: tuple[Number, ...], n: int, precision: int) -> tuple[Number, ...]:
    matrix = np.array(entries, dtype=object).reshape(n, n)
    if not np.tril(matrix, -1).any():
        return filled((n, n)) + np.eye(n), matrix, 0
    if not np.triu(matrix, 1).any():
        return filled((n, n)) + np.eye(n)[::-1], matrix[::-1, ::-1], 0
    with mpmath.workprec(4 * precision):  # A defective eigenvalue keeps only a share of the digits.
        norm = NORM.evaluate(matrix)
        Z, T = map(from_mpmath, mpmath.schur(mpmath.matrix((matrix / norm).tolist())))
    sizes = 1, np.abs(T.diagonal()).max()
    return Z, T * norm, mpmath.fdot(ROUNDINGS, sizes) * mpmath.eps * norm


def _in_field_of(result: Number, *operands: Number) -> Number:
    is_complex = any(isinstance(x, mpmath.mpc) for each in operands for x in each.flat)
    return result if is_complex else np.frompyfunc(mpmath.re, 1, 1)(result)


class _NanOutside(Primitive):
    """Its routine gives NaN throughout for operands outside the domain."""

    def fault(self, *operands: sp.Expr) -> sp.Basic:
        fault = ANY(NOT_EQUAL(self(*operands), self(*operands)))
        excuse = sp.false
        for each in operands:
            excuse = OR(excuse, ANY(NOT(LESS(ABS(each), sp.oo))))
        return AND(fault, NOT(excuse))


class PrincipalRoot(_NanOutside, OfSquare):
    name = "principal_sqrtm"
    failure = "the matrix has an eigenvalue that is 0 or negative, to rounding"

    # Björck and Hammarling, A Schur method for the square root of a matrix (1983).
    def evaluate(self, *operands: Number) -> Number:
        root = filled(operands[0].shape, mpmath.nan)
        if not is_finite(operands[0]):
            return root
        Z, T, noise = _schur(operands[0])
        if any(max(x.real, abs(x.imag)) <= noise for x in T.diagonal()):
            return root
        root = filled(T.shape)
        for j in range(len(T)):
            root[j, j] = mpmath.sqrt(T[j, j])
            for i in reversed(range(j)):
                root[i, j] = (T[i, j] - root[i] @ root[:, j]) / (root[i, i] + root[j, j])
        return _in_field_of(Z @ root @ Z.conj().T, *operands)

    # X² = A gives X dX + dX X = dA.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return Sylvester()(result, result, tangent)


@dataclass(frozen=True)
class Sylvester(_NanOutside):
    """The X with A X + X B = Q, or if it is discrete with X - A X B = Q."""

    name = "sylvester"
    cost = FACTORIZATION_COST
    failure = "the equation is singular, to rounding"
    linear = ((2,),)
    discrete: bool = False

    def result_shape(self, *shapes: Shape) -> Shape:
        left, right = (require_square(self.name, each) for each in shapes[:2])
        require_shapes(self.name, shapes, [left, right, (left[0], right[0])])
        return shapes[2]

    # Bartels and Stewart, Solution of the matrix equation AX + XB = C (1972).
    def evaluate(self, *operands: Number) -> Number:
        A, B, Q = operands
        if not (is_finite(A) and is_finite(B)):
            return filled(Q.shape, mpmath.nan)
        (Z, T, left_noise), (W, S, right_noise) = _schur(A), _schur(B)
        C, Y = Z.conj().T @ Q @ W, filled(Q.shape)
        for j, i in ((j, i) for j in range(len(S)) for i in reversed(range(len(T)))):
            t, s = T[i, i], S[j, j]
            if self.discrete:
                pivot, noise = 1 - t * s, left_noise * abs(s) + right_noise * abs(t)
                known = -(T[i] @ Y @ S[:, j])
            else:
                pivot, noise = t + s, left_noise + right_noise
                known = T[i] @ Y[:, j] + Y[i] @ S[:, j]
            if abs(pivot) <= noise:
                return filled(Q.shape, mpmath.nan)
            Y[i, j] = (C[i, j] - known) / pivot
        return _in_field_of(Z @ Y @ W.conj().T + filled(Q.shape), *operands)

    # The same equation, with the terms in dA or dB on its right side.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        A, B, _ = operands
        if position == 2:
            return self(A, B, tangent)
        term = MATMUL(result, tangent) if position else MATMUL(tangent, result)
        if self.discrete:
            return self(A, B, MATMUL(A, term) if position else MATMUL(term, B))
        return self(A, B, NEGATE(term))

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(TRANSPOSE(operands[0]), TRANSPOSE(operands[1]), cotangent)


PRINCIPAL_ROOT = PrincipalRoot()
