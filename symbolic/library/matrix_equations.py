"""Sylvester's and Lyapunov's equations, and the roots and logarithms of general matrices."""

from typing import Any

import mpmath
import sympy as sp

from symkern.symbolic.language.functions import constant, solve
from symkern.symbolic.language.loops import iterate, scan
from symkern.symbolic.library.defining import defined
from symkern.symbolic.primitives.base import require_shapes, require_square
from symkern.symbolic.primitives.matrices import adjoint
from symkern.symbolic.primitives.schur import PRINCIPAL_ROOT, Sylvester
from symkern.symbolic.programs.shapes import shape_of
from symkern.symbolic.solvers.common import (
    at_most,
    below,
    checked,
    detached,
    either,
    every,
    is_number,
    unless,
)
from symkern.symbolic.tracing import record, to_sympy


def solve_sylvester(A: Any, B: Any, Q: Any) -> sp.MatrixExpr:
    """The X with A X + X B = Q."""
    return record(Sylvester()(*map(to_sympy, (A, B, Q))))


def _lyapunov(caller: str, discrete: bool, *operands: Any) -> sp.MatrixExpr:
    A, Q = map(to_sympy, operands)
    require_shapes(caller, [shape_of(A), shape_of(Q)], [require_square(caller, shape_of(A))] * 2)
    return record(Sylvester(discrete)(A, adjoint(A), Q))


def solve_continuous_lyapunov(A: Any, Q: Any) -> sp.MatrixExpr:
    """The X with A X + X Aᴴ = Q."""
    return _lyapunov("solve_continuous_lyapunov", False, A, Q)


def solve_discrete_lyapunov(A: Any, Q: Any) -> sp.MatrixExpr:
    """The X with X = A X Aᴴ + Q."""
    return _lyapunov("solve_discrete_lyapunov", True, A, Q)


def principal_sqrtm(A: Any) -> sp.MatrixExpr:
    """The square root whose eigenvalues have positive real parts."""
    return record(PRINCIPAL_ROOT(to_sympy(A)))


_NODES, _REACH = 16, 0.5
"""Gauss's rule below is right to 1e-18 for eigenvalues of W up to this size."""
_MOST_ROOTS = 200
"""Eleven bring any eigenvalue within reach. A matrix that is far from normal takes more."""


# Inverse scaling and squaring: log A = 2ˢ log X for the 2ˢ-th root X. With W = (X + I)⁻¹ (X - I),
# log X = 2 atanh W = ∫ (I - t² W²)⁻¹ W dt over [-1, 1], where Gauss's rule is Padé's approximant.
# Higham, Functions of Matrices (2008), sections 11.3 to 11.5.
@defined("(n,n)->(n,n)")
def logm(A: Any) -> sp.MatrixExpr:
    """The logarithm whose eigenvalues have imaginary parts between -π and π."""
    identity = sp.Identity(A.rows)

    def cayley(X: Any) -> Any:
        return solve(X + identity, X - identity)

    def is_far(state: Any) -> Any:
        # A high power's norm follows the eigenvalues, and not the departure from normality.
        X, W, _ = state
        return every(is_number(X.norm()), unless(at_most((W**16).norm(), _REACH**16)))

    def halved(state: Any) -> Any:
        X = principal_sqrtm(state[0])
        return (X, cayley(X), 2 * state[2]), None

    # By a power of two, which leaves a matrix near the identity as it is.
    typical = either(below(0, A.norm()), A.norm() / sp.sqrt(A.rows), 1)
    exponent = detached(sp.floor(sp.log(typical, 2) + 0.5))
    X = A / 2**exponent
    state, _ = iterate("logm", is_far, halved, (X, cayley(X), 1.0), sp.Integer(_MOST_ROOTS), 0.0)
    W, square = state[1], state[1] * state[1]

    def added(total: Any, rule: Any) -> Any:
        node, weight = rule
        return total + 2 * weight * solve(identity - node**2 * square, W), None

    total, _ = scan(added, 0 * W, _gauss_rule())
    logarithm = state[2] * total + exponent * sp.log(2) * identity
    return checked(logarithm, unless(is_far(state)), sp.false)


def _gauss_rule() -> Any:
    """Its positive nodes, each with its weight."""
    with mpmath.workdps(30):
        nodes, weights = mpmath.gauss_quadrature(_NODES)
    return constant([[float(x), float(w)] for x, w in zip(nodes, weights, strict=True) if x > 0])
