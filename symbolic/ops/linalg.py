"""Linear algebra, for real and complex matrices."""

from functools import partial
from typing import Any

import sympy as sp
from sympy import Expr, MatrixExpr

from symkern import symbolic as sy
from symkern.core.interface import DTYPES
from symkern.symbolic.ops.common import SMALL, built_in

_SYSTEMS = [{"n": n, "k": k} for n in (2, 3, 4) for k in (1, n)]

_op = partial(built_in, sizes=SMALL, dtypes=DTYPES)


@_op("(n,n)->(n,n)", sizes=[{"n": n} for n in (1, 2, 3, 4, 6, 8)])
def expm(A: MatrixExpr) -> MatrixExpr:
    """The matrix exponential."""
    return sy.expm(A)


@_op("(m,n),(n,k)->(m,k)", sizes=[{"m": n, "n": n, "k": n} for n in (2, 3, 4)])
def matmul(A: MatrixExpr, B: MatrixExpr) -> MatrixExpr:
    """The matrix product A B."""
    return A * B


@_op("(n,n),(n,k)->(n,k)", sizes=_SYSTEMS, domain={"A": "invertible"})
def solve(A: MatrixExpr, B: MatrixExpr) -> MatrixExpr:
    """The X with A X = B."""
    return sy.solve(A, B)


@_op("(n,n),(n,k)->(n,k)", sizes=_SYSTEMS, domain={"L": "spd"})
def solve_triangular(L: MatrixExpr, B: MatrixExpr) -> MatrixExpr:
    """The X with L X = B, from the lower triangle of L."""
    return sy.solve_triangular(L, B)


@_op("(n,n)->(n,n)", domain={"A": "invertible"})
def inv(A: MatrixExpr) -> MatrixExpr:
    """The inverse."""
    return A.I


@_op("(n,n)->()", domain={"A": "invertible"})
def det(A: MatrixExpr) -> Expr:
    """The determinant. Its gradient is right at a singular matrix too."""
    return sp.Determinant(A)


@_op("(n,n)->(),()", outputs=("sign", "logabsdet"), domain={"A": "invertible"})
def slogdet(A: MatrixExpr) -> tuple[Any, Expr]:
    """The determinant's sign, and the logarithm of its magnitude."""
    sign, logarithm = sy.slogdet(A)
    return sy.auxiliary(sign) if sign.is_real else sign, logarithm


@_op("(n,n)->(n,n)", domain={"X": "spd"})
def cholesky(X: MatrixExpr) -> MatrixExpr:
    """The lower Cholesky factor of the Hermitian part of X."""
    return sy.cholesky(X)


@_op("(n,n)->(n),(n,n)", outputs=("eigenvalues", "eigenvectors"))
def eigh(X: MatrixExpr) -> tuple[MatrixExpr, MatrixExpr]:
    """The ascending eigenvalues of the Hermitian part of X, and its eigenvectors as columns."""
    return sy.eigh(X)


@_op("(n,n)->(n)")
def eigvalsh(X: MatrixExpr) -> MatrixExpr:
    """The ascending eigenvalues of the Hermitian part of X."""
    return sy.eigh(X).eigenvalues
