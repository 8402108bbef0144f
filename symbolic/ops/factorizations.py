"""Factorizations of general matrices, real or complex, and what they solve."""

from functools import partial
from typing import Any

import numpy as np
from sympy import MatrixExpr

from symkern import symbolic as sy
from symkern.core.interface import DTYPES, REAL_DTYPES
from symkern.symbolic.ops.common import SMALL, built_in

Matrices = tuple[MatrixExpr, ...]

_SQUARES = [{"m": n, "n": n} for n in (2, 3, 4)]

_op = partial(built_in, sizes=_SQUARES, dtypes=DTYPES)
_square_op = partial(_op, sizes=SMALL)


def _contraction(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    matrix = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return 0.9 * matrix / np.linalg.norm(matrix, 2)


def _near_identity(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return np.eye(shape[0]) + _contraction(rng, shape)


@_op(
    "(m,n)->(m,min(m,n)),(min(m,n)),(min(m,n),n)",
    outputs=("U", "s", "Vh"),
    sizes=[*_SQUARES, {"m": 8, "n": 8}],
)
def svd(A: MatrixExpr) -> Matrices:
    """The thin A = U diag(s) Vh, with s descending."""
    return sy.svd(A)


@_op("(m,n)->(min(m,n))")
def svdvals(A: MatrixExpr) -> MatrixExpr:
    """The descending singular values."""
    return sy.svdvals(A)


@_op("(m,n)->(m,n),(n,n)", outputs=("U", "P"))
def polar(A: MatrixExpr) -> Matrices:
    """A = U P, where U's columns or rows are orthonormal, and P is positive semidefinite."""
    return sy.polar(A)


@_square_op("(n,n)->(n,n)", dtypes=REAL_DTYPES)
def nearest_rotation(A: MatrixExpr) -> MatrixExpr:
    """The nearest orthogonal matrix with determinant 1."""
    return sy.nearest_rotation(A)


@_op("(m,n)->(m,min(m,n)),(min(m,n),n)", outputs=("Q", "R"))
def qr(A: MatrixExpr) -> Matrices:
    """The thin A = Q R, in which R's diagonal is real and not negative."""
    return sy.qr(A)


@_op("(m,n),(m,k)->(n,k)", sizes=[])
def lstsq(A: MatrixExpr, B: MatrixExpr) -> MatrixExpr:
    """The X of least norm among those that minimise ‖A X - B‖."""
    return sy.lstsq(A, B)


@_op("(m,n)->(n,m)", sizes=[])
def pinv(A: MatrixExpr) -> MatrixExpr:
    """The pseudo-inverse."""
    return sy.pinv(A)


@_square_op("(n,n)->(n,n)", sizes=[], domain={"A": _near_identity})
def logm(A: MatrixExpr) -> MatrixExpr:
    """The principal logarithm."""
    return sy.logm(A)


@_square_op("(n,n)->(n,n)", domain={"A": _near_identity})
def principal_sqrtm(A: MatrixExpr) -> MatrixExpr:
    """The principal square root."""
    return sy.principal_sqrtm(A)


@_op("(m,m),(n,n),(m,n)->(m,n)", sizes=[], domain={"A": _near_identity, "B": _near_identity})
def solve_sylvester(A: MatrixExpr, B: MatrixExpr, Q: MatrixExpr) -> MatrixExpr:
    """The X with A X + X B = Q."""
    return sy.solve_sylvester(A, B, Q)


@_op("(n,n),(n,n)->(n,n)", sizes=[], domain={"A": _near_identity})
def solve_continuous_lyapunov(A: MatrixExpr, Q: MatrixExpr) -> MatrixExpr:
    """The X with A X + X Aᴴ = Q."""
    return sy.solve_continuous_lyapunov(A, Q)


@_op("(n,n),(n,n)->(n,n)", sizes=[], domain={"A": _contraction})
def solve_discrete_lyapunov(A: MatrixExpr, Q: MatrixExpr) -> MatrixExpr:
    """The X with X = A X Aᴴ + Q."""
    return sy.solve_discrete_lyapunov(A, Q)
