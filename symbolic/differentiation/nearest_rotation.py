"""The rotation R that is nearest to a square matrix A, with derivatives of every order.

S = Rᵀ A is symmetric. Its eigenvalues are A's singular values, the last with det A's sign.
"""

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.lowering.scope import bind_symbols
from symkern.symbolic.primitives.base import Number, OfSquare
from symkern.symbolic.primitives.integers import Count, Range
from symkern.symbolic.primitives.matrices import MATMUL, TRANSPOSE
from symkern.symbolic.primitives.scalars import (
    ADD,
    DIVIDE,
    EQUAL,
    LESS_EQUAL,
    MULTIPLY,
    SELECT,
    SUBTRACT,
)
from symkern.symbolic.primitives.singular import factors_of, rounding_of
from symkern.symbolic.primitives.systems import DETERMINANT_SIGN
from symkern.symbolic.primitives.vectors import by_column, on_diagonal, pairs_of
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.interpreter import evaluated
from symkern.symbolic.programs.values import Value


def _signs(A: sp.Expr) -> sp.Expr:
    """Ones, but for the last, which is det(U Vᵀ)."""
    U, _, V = factors_of(A)
    is_last = EQUAL(Range(A.rows)(), Count(A.rows - 1)())
    return SELECT(is_last, DETERMINANT_SIGN(MATMUL(U, TRANSPOSE(V))), sp.S.One)


class _FromSvd(OfSquare):
    def formula(self, *operands: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def result_is_complex(self, *operands: bool) -> bool:
        if any(operands):
            raise DefinitionError("nearest_rotation needs a real matrix. For a complex one, polar.")
        return False

    def expansion(self, builder: Builder, *operands: Value) -> Value:
        scope, symbols = bind_symbols(builder, *operands)
        return scope.lower(self.formula(*symbols))

    def evaluate(self, *operands: Number) -> Number:
        return evaluated(self.expansion, operands)


class NearestRotation(_FromSvd):
    name = "nearest_rotation"
    noun = "rotation"

    def formula(self, *operands: sp.Expr) -> sp.Expr:
        U, _, V = factors_of(*operands)
        return MATMUL(MULTIPLY(U, by_column(_signs(*operands), U)), TRANSPOSE(V))

    # With dR = R Ω, dS = Rᵀ dA - Ω S, and that must stay symmetric.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return MATMUL(result, SPIN(operands[0], MATMUL(TRANSPOSE(result), tangent)))


class Spin(_FromSvd):
    """The skew Ω with Ω S + S Ω = K - Kᵀ, from A and K."""

    name = "spin"
    arity = 2
    linear = ((1,),)

    def formula(self, *operands: sp.Expr) -> sp.Expr:
        A, K = operands
        _, s, V = factors_of(A)
        sums = ADD(*pairs_of(MULTIPLY(s, _signs(A))))
        sums = SELECT(LESS_EQUAL(sums, rounding_of(A)), sp.nan, sums)
        sums = SELECT(on_diagonal(A.rows), sp.oo, sums)
        C = MATMUL(TRANSPOSE(V), MATMUL(K, V))
        return MATMUL(MATMUL(V, DIVIDE(SUBTRACT(C, TRANSPOSE(C)), sums)), TRANSPOSE(V))

    # dΩ S + S dΩ = -Ω dS - dS Ω, which is K - Kᵀ for K = -Ω dS.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        A = operands[0]
        if position == 1:
            return self(A, tangent)
        turned, S = (MATMUL(TRANSPOSE(NEAREST_ROTATION(A)), each) for each in (tangent, A))
        return self(A, MATMUL(result, SUBTRACT(MATMUL(self(A, turned), S), turned)))

    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return self(operands[0], cotangent)


NEAREST_ROTATION, SPIN = NearestRotation(), Spin()
