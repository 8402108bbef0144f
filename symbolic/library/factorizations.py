"""The SVD, the functions that it gives, and QR."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp

from symkern.symbolic.differentiation import singular_functions  # noqa: F401 (it lowers the node)
from symkern.symbolic.differentiation.nearest_rotation import NEAREST_ROTATION
from symkern.symbolic.language.arrays import arange
from symkern.symbolic.language.functions import flag, hermitian_part, slogdet, where
from symkern.symbolic.library.defining import defined
from symkern.symbolic.primitives import singular
from symkern.symbolic.primitives.base import require_matrix
from symkern.symbolic.primitives.matrices import MATMUL, adjoint
from symkern.symbolic.primitives.qr import ORTHONORMAL, TRIANGULAR
from symkern.symbolic.programs.nodes import OnSingularValues
from symkern.symbolic.programs.shapes import shape_of
from symkern.symbolic.tracing import abstracted, elementwise, record, to_sympy


def _matrix(caller: str, A: Any) -> sp.MatrixExpr:
    A = to_sympy(A)
    require_matrix(caller, shape_of(A))
    return A


class Svd(NamedTuple):
    U: sp.MatrixExpr
    s: sp.MatrixExpr
    Vh: sp.MatrixExpr


def svd(A: Any, signed: bool = False) -> Svd:
    """The thin A = U diag(s) Vh. s descends, and each column of U has its largest entry positive.

    With `signed`, U and Vh are rotations, and the last value has the determinant's sign.
    """
    if flag("signed", signed):
        return Svd(*_signed_svd(A))
    parts = singular.LEFT_VECTORS, singular.SINGULAR_VALUES, singular.RIGHT_VECTORS
    return Svd(*(record(part(_matrix("svd", A))) for part in parts))


@defined("(n,n)->(n,n),(n),(n,n)", name="svd(signed=True)", real=["A"])
def _signed_svd(A: Any) -> Any:
    U, s, Vh = svd(A)
    left, right = (where(sp.Eq(arange(A.rows), A.rows - 1), slogdet(W).sign, 1) for W in (U, Vh))
    pairs = (U, left.T), (s, left.multiply_elementwise(right)), (Vh, right)
    return tuple(elementwise(lambda entry, sign: entry * sign, *each) for each in pairs)


def svdvals(A: Any) -> sp.MatrixExpr:
    """The descending singular values."""
    return record(singular.SingularValues(alone=True)(_matrix("svdvals", A)))


def spectral_svd(f: Callable[[sp.Expr], Any], A: Any) -> sp.MatrixExpr:
    """U f(Σ) Vᴴ for A = U Σ Vᴴ. Its derivatives exist at repeated singular values too."""
    function = abstracted(f, "singular_value", (), [sp.S.Zero])
    return record(OnSingularValues(function, _matrix("spectral_svd", A)))


class Polar(NamedTuple):
    U: sp.MatrixExpr
    P: sp.MatrixExpr


def polar(A: Any) -> Polar:
    """A = U P, where U's columns or rows are orthonormal, and P is positive semidefinite."""
    A = _matrix("polar", A)
    U = spectral_svd(lambda _: 1, A)
    return Polar(U, record(hermitian_part("polar", MATMUL(adjoint(U), A))))


def nearest_rotation(A: Any) -> sp.MatrixExpr:
    """The orthogonal matrix with determinant 1 that is nearest to a real square one."""
    return record(NEAREST_ROTATION(to_sympy(A)))


class Qr(NamedTuple):
    Q: sp.MatrixExpr
    R: sp.MatrixExpr


def qr(A: Any) -> Qr:
    """The thin A = Q R, in which R's diagonal is real and not negative."""
    return Qr(*(record(part(_matrix("qr", A))) for part in (ORTHONORMAL, TRIANGULAR)))
