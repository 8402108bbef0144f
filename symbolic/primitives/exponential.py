"""The matrix exponential and its Fréchet derivative."""

import mpmath
import numpy as np
import sympy as sp

from symkern.symbolic.primitives.base import Number, OfSquare
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.matrices import NORM, filled, is_finite, multiplied
from symkern.symbolic.primitives.scalars import DIVIDE, MULTIPLY, STOP_GRADIENT
from symkern.symbolic.programs.nodes import Select

_EXTRA_HALVINGS = 6

_Jet = list[Number]
"""A matrix, and its tangent if it has one."""


def _times(left: _Jet, right: _Jet) -> _Jet:
    value = [multiplied(left[0], right[0])]
    return value + [multiplied(np.hstack(left), np.vstack(right[::-1])) for _ in left[1:]]


def _exponential(jet: _Jet) -> Number:
    """exp(A), or its derivative along E: Taylor's series and squaring, with digits to spare.

    mpmath's own would need the block matrix [[A, E], [0, A]], and take ten times as long.
    """
    if not jet[0].size or not all(map(is_finite, jet)):
        return filled(jet[0].shape, mpmath.nan)
    halvings = max(mpmath.mag(np.abs(jet[0]).sum(axis=0).max()), 0) + _EXTRA_HALVINGS
    with mpmath.extraprec(2 * halvings + 10):
        coefficients = [mpmath.mpf(1)]
        while (
            mpmath.ldexp(coefficients[-1], -_EXTRA_HALVINGS * (len(coefficients) - 2)) > mpmath.eps
        ):
            coefficients.append(coefficients[-1] / len(coefficients))
        identity = [np.eye(len(each), dtype=object) * (at == 0) for at, each in enumerate(jet)]
        powers = [identity, [each * mpmath.ldexp(1, -halvings) for each in jet]]
        while len(powers) ** 2 <= len(coefficients):
            powers.append(_times(powers[-1], powers[1]))
        stride, total = powers.pop(), [filled(each.shape) for each in jet]
        for start in reversed(range(0, len(coefficients), len(powers))):  # Horner's rule in blocks
            total = _times(total, stride)
            for power, coefficient in zip(powers, coefficients[start:], strict=False):
                total = [old + new * coefficient for old, new in zip(total, power, strict=True)]
        for _ in range(halvings):
            total = _times(total, total)
    return +total[-1]


def blocks(n: sp.Expr) -> tuple[Placement, ...]:
    """Where X, Y and Z lie in [[X, Y], [0, Z]]."""
    return Placement(), Placement((sp.S.Zero, n)), Placement((n, n))


class Expm(OfSquare):
    name = "expm"

    def evaluate(self, *operands: Number) -> Number:
        return _exponential(list(operands))

    # d exp(A) = L(A, dA). Higham, Functions of Matrices (2008), section 10.2.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return EXPM_FRECHET(operands[0], tangent)


class ExpmFrechet(OfSquare):
    """L(A, E) = ∫₀¹ exp((1 - s)A) E exp(sA) ds."""

    name = "expm_frechet"
    arity = 2
    linear = ((1,),)

    def evaluate(self, *operands: Number) -> Number:
        return _exponential(list(operands))

    # L(A, E) is the upper right block of exp([[A, E], [0, A]]), so differentiate that along
    # [[dA, 0], [0, dA]]. E goes in at norm 1, where it does not affect the scaling.
    def jvp(self, position: int, tangent: sp.Expr, result: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        matrix, direction = operands
        if position == 1:
            return self(matrix, tangent)
        size = matrix.rows
        first, corner, last = blocks(size)
        norm = NORM(STOP_GRADIENT(direction))
        scale = Select(sp.Eq(norm, 0), sp.S.One, norm)
        unit = DIVIDE(direction, scale)
        whole = Assemble((first, corner, last), (2 * size,) * 2)(matrix, unit, matrix)
        along = Assemble((first, last), (2 * size,) * 2)(tangent, tangent)
        return MULTIPLY(Window(corner, (size, size))(self(whole, along)), scale)

    # The adjoint is L(Aᵀ, G) = L(A, Gᵀ)ᵀ. The second form reuses the work done for exp(A).
    def transpose(self, position: int, cotangent: sp.Expr, *operands: sp.Expr) -> sp.Expr:
        return sp.Transpose(self(operands[0], cotangent.T))


EXPM, EXPM_FRECHET = Expm(), ExpmFrechet()
