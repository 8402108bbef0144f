"""The affine-invariant geometry of positive definite matrices.

Its formulas have the form P^½ f(P^-½ X P^-½) P^½. Any factor of P serves in place of P^½, and
Cholesky's is cheaper and more accurate. Pennec, Fillard and Ayache (2006) give the formulas.
"""

import sympy as sp
from sympy import Expr, MatrixExpr

from symkern import symbolic as sy
from symkern.symbolic.ops.spd import of_definite, spd_op


def _whitened(L: MatrixExpr, X: MatrixExpr) -> MatrixExpr:
    """L⁻¹ X L⁻ᴴ, for the Hermitian part of X."""
    return sy.solve_triangular(L, sy.solve_triangular(L, X).H)


def _relative(P: MatrixExpr, X: MatrixExpr) -> tuple[MatrixExpr, Expr, MatrixExpr]:
    """L, r and M with P = L Lᴴ and X = r² L M Lᴴ. r takes the scale, so M cannot overflow."""
    ratio = sy.where(sp.Eq(sy.norm(P), 0), 1, sp.sqrt(sy.norm(X)) / sp.sqrt(sy.norm(P)))
    L, r = sy.cholesky(P), sy.stop_gradient(ratio)
    return L, r, _whitened(r * L, X)


@spd_op("(n,n),(n,n)->()", "A", "B")
def spd_distance(A: MatrixExpr, B: MatrixExpr) -> Expr:
    """The length of the geodesic from A to B: the norm of log(A^-½ B A^-½)."""
    L, r, M = _relative(A, B)
    # For near matrices, start from their difference, which is exactly 0 for equal ones.
    difference = _whitened(L, B - A)
    near = sy.norm(difference) < 0.5

    def logarithm(x: Expr) -> Expr:
        return sy.where(near, sy.log1p(x), sp.log(x) + 2 * sp.log(r))

    return sy.norm(sy.spectral(logarithm, sy.where(near, difference, M)))


@spd_op("(n,n),(n,n),()->(n,n)", "A", "B")
def spd_geodesic(A: MatrixExpr, B: MatrixExpr, t: Expr) -> MatrixExpr:
    """The point at t on the geodesic from A, at 0, to B, at 1."""
    L, r, M = _relative(A, B)
    factor = r**t * L
    return factor * of_definite(lambda x: x**t, M) * factor.H


@spd_op("(n,n),(n,n),(n,n)->(n,n)", "P", "Q")
def spd_transport(P: MatrixExpr, Q: MatrixExpr, S: MatrixExpr) -> MatrixExpr:
    """The tangent S carried from P to Q: E S Eᵀ, with E = (Q P⁻¹)^½."""
    L, r, M = _relative(P, Q)
    E = sy.solve_triangular(L.H, of_definite(sp.sqrt, M) * (r * L).H, lower=False).H
    return E * S * E.H


@spd_op("(n,n),(n,n)->(n,n)", "P", "X")
def spd_log_map(P: MatrixExpr, X: MatrixExpr) -> MatrixExpr:
    """The tangent at P that leads to X: P^½ log(P^-½ X P^-½) P^½."""
    L, r, M = _relative(P, X)
    return L * sy.spectral(lambda x: sp.log(x) + 2 * sp.log(r), M) * L.H


@spd_op("(n,n),(n,n)->(n,n)", "P")
def spd_exp_map(P: MatrixExpr, S: MatrixExpr) -> MatrixExpr:
    """Where the tangent S leads from P: P^½ exp(P^-½ S P^-½) P^½."""
    L = sy.cholesky(P)
    return L * sy.spectral(sp.exp, _whitened(L, S)) * L.H
