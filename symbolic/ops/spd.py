"""Layers of networks on symmetric positive definite matrices."""

from collections.abc import Callable

import sympy as sp
from sympy import Expr, MatrixExpr

from symkern import symbolic as sy
from symkern.symbolic.ops.common import SMALL, Decorator, built_in


def spd_op(signature: str, *definite: str) -> Decorator:
    """An op whose named inputs are positive definite."""
    return built_in(signature, sizes=SMALL, domain=dict.fromkeys(definite, "spd"))


def of_definite(f: Callable[[Expr], Expr], X: MatrixExpr) -> MatrixExpr:
    """f(X), for which a matrix that is not positive definite is outside the domain."""
    return sy.spectral(lambda x: sp.Piecewise((f(x), x > 0)), X)


@built_in("(m,n),(n,n)->(m,m)", sizes=[{"m": 2, "n": 3}, {"m": 3, "n": 3}, {"m": 4, "n": 8}])
def bimap(W: MatrixExpr, X: MatrixExpr) -> MatrixExpr:
    """The bilinear map W X Wᵀ. X need not be symmetric."""
    return W * X * W.T


@spd_op("(n,n)->(n,n)")
def reeig(X: MatrixExpr, *, eps: Expr = 1e-4) -> MatrixExpr:
    """X with its eigenvalues raised to at least `eps`."""
    return sy.spectral(lambda x: sp.Max(x, eps), X)


@spd_op("(n,n)->(n,n)", "X")
def logeig(X: MatrixExpr) -> MatrixExpr:
    """The logarithm of a positive definite matrix."""
    return sy.spectral(sp.log, X)


@spd_op("(n,n)->(n,n)")
def expeig(X: MatrixExpr) -> MatrixExpr:
    """The exponential of a symmetric matrix."""
    return sy.spectral(sp.exp, X)


@spd_op("(n,n)->(n,n)", "X")
def sqrtm(X: MatrixExpr) -> MatrixExpr:
    """The square root of a positive definite matrix."""
    return of_definite(sp.sqrt, X)


@spd_op("(n,n)->(n,n)", "X")
def invsqrtm(X: MatrixExpr) -> MatrixExpr:
    """The inverse square root of a positive definite matrix."""
    return of_definite(lambda x: 1 / sp.sqrt(x), X)


@spd_op("(n,n)->(n,n)", "X")
def powm(X: MatrixExpr, *, p: Expr = 1.0) -> MatrixExpr:
    """A positive definite matrix to the power `p`."""
    return of_definite(lambda x: x**p, X)


@spd_op("(n,n),(n,n),(n,n)->(n,n)", "X", "M", "G")
def spd_batch_norm(X: MatrixExpr, M: MatrixExpr, G: MatrixExpr) -> MatrixExpr:
    """X moved from the mean M to the mean G: G^½ M^-½ X M^-½ G^½."""
    return bimap(sqrtm(G) * invsqrtm(M), X)
