"""The functions that definitions use beside SymPy's own.

They also work outside a definition, on plain SymPy symbols, for ``from_sympy``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.differentiation import matrix_functions  # noqa: F401 (it lowers OnEigenvalues)
from symkern.symbolic.primitives import hermitian, matrices, scalars, systems
from symkern.symbolic.primitives.base import require_square
from symkern.symbolic.primitives.exponential import EXPM
from symkern.symbolic.programs.nodes import OnEigenvalues, Select
from symkern.symbolic.programs.shapes import ONE_BY_ONE, shape_of
from symkern.symbolic.tracing import (
    Mask,
    Stack,
    abstracted,
    entry_by_entry,
    record,
    record_scalar,
    to_sympy,
)


@dataclass(frozen=True)
class Auxiliary:
    expression: Any


def auxiliary(expression: Any) -> Auxiliary:
    """Mark a returned value as an output that has no derivative."""
    return Auxiliary(expression)


def flag(name: str, given: Any) -> bool:
    if not isinstance(given, (bool, np.bool_)):
        raise DefinitionError(f"{name} is True or False, got {given!r}")
    return bool(given)


def expm(A: Any) -> sp.MatrixExpr:
    """The matrix exponential."""
    return record(EXPM(to_sympy(A)))


def solve(A: Any, B: Any) -> sp.MatrixExpr:
    """The X with A X = B."""
    return record(systems.SOLVE(to_sympy(A), to_sympy(B)))


def solve_triangular(A: Any, B: Any, lower: bool = True) -> sp.MatrixExpr:
    """The X with A X = B, from one triangle of A."""
    return record(systems.SolveTriangular(flag("lower", lower))(to_sympy(A), to_sympy(B)))


class SignedLogarithm(NamedTuple):
    sign: sp.Expr
    logabsdet: sp.Expr


def slogdet(A: Any) -> SignedLogarithm:
    """The determinant's sign and the logarithm of its magnitude: 0 and -∞ if it is 0."""
    parts = (systems.DETERMINANT_SIGN, systems.LOG_ABS_DETERMINANT)
    return SignedLogarithm(*(record_scalar(part(to_sympy(A))) for part in parts))


def hermitian_part(caller: str, X: Any) -> sp.MatrixExpr:
    X = to_sympy(X)
    require_square(caller, shape_of(X))
    # Halved first, since the sum could overflow.
    halves = (scalars.MULTIPLY(sp.S.Half, each) for each in (X, matrices.adjoint(X)))
    return scalars.ADD(*halves)


def cholesky(X: Any) -> sp.MatrixExpr:
    """The lower triangular L with L Lᴴ = (X + Xᴴ)/2."""
    return record(hermitian.CHOLESKY(hermitian_part("cholesky", X)))


class Eigendecomposition(NamedTuple):
    eigenvalues: sp.MatrixExpr
    eigenvectors: sp.MatrixExpr


def eigh(X: Any) -> Eigendecomposition:
    """Of (X + Xᴴ)/2. The eigenvalues ascend, and each column's largest entry is positive."""
    X = hermitian_part("eigh", X)
    return Eigendecomposition(record(hermitian.EIGENVALUES(X)), record(hermitian.EIGENVECTORS(X)))


def spectral(f: Callable[[sp.Expr], Any], X: Any) -> sp.MatrixExpr:
    """V f(Λ) Vᴴ for (X + Xᴴ)/2 = V Λ Vᴴ. Its derivatives exist at repeated eigenvalues too."""
    function = abstracted(f, "eigenvalue", (), [sp.S.Zero])
    return record(OnEigenvalues(function, hermitian_part("spectral", X)))


def norm(A: Any) -> sp.Expr:
    """The Euclidean or Frobenius norm, with derivative 0 at 0."""
    A = to_sympy(A)
    return record(matrices.NORM(A)) if A.is_Matrix else abs(A)


def _tested(test: Callable[[sp.Expr], sp.Basic], x: Any) -> Any:
    def condition(entry: sp.Expr) -> sp.Basic:
        """On a mark that is 0 or 1, since SymPy's logic does not allow for NaN."""
        return sp.Ne(record(Select(test(entry), sp.S.One, sp.S.Zero)), 0)

    x = to_sympy(x)
    if shape_of(x) == ONE_BY_ONE:
        return condition(x[0, 0])
    return Mask(condition, (x,)) if x.is_Matrix else condition(x)


def isnan(x: Any) -> Any:
    """The condition that x is NaN. For a matrix, one for each entry, which `where` takes."""
    return _tested(lambda entry: scalars.NOT_EQUAL(entry, entry), x)


def isfinite(x: Any) -> Any:
    """The condition that x is neither NaN nor infinite, in the same way."""
    return _tested(lambda entry: scalars.LESS(scalars.ABS(entry), sp.oo), x)


def where(condition: Any, A: Any, B: Any) -> sp.Expr:
    """A if a condition holds, else B. The other has no effect, even if it is NaN."""
    if isinstance(condition, (sp.Eq, sp.Ne)) and shape_of(condition.lhs) not in ((), ONE_BY_ONE):
        condition = Mask(condition.func, condition.args)
    if isinstance(mask := condition, Mask):
        return entry_by_entry(lambda a, b, *xs: where(mask.test(*xs), a, b), A, B, *mask.operands)
    condition, A, B = map(to_sympy, (condition, A, B))
    return entry_by_entry(lambda a, b: record(Select(condition, a, b)), A, B)


def stop_gradient(x: Any) -> Any:
    """The value of x, with derivative 0."""
    if isinstance(x, Stack):
        return Stack(stop_gradient(x.rows), x.item)
    return record(scalars.STOP_GRADIENT(to_sympy(x)))


def constant(array: Any) -> Any:
    """A fixed array of numbers as a scalar, a column, a matrix or a stack."""
    entries = np.asarray(array)
    if entries.dtype.kind not in "biufc" or entries.ndim > 3 or np.ma.isMaskedArray(array):
        raise DefinitionError(
            "constant takes a scalar, a vector, a matrix or a stack, "
            f"got {type(array).__name__} of {entries.dtype} with shape {entries.shape}"
        )
    if entries.ndim == 3:
        rows = constant(entries.reshape(len(entries), math.prod(entries.shape[1:])))
        return Stack(rows, tuple(map(sp.Integer, entries.shape[1:])))
    if entries.dtype.kind == "c":
        return constant(entries.real) + sp.I * constant(entries.imag)
    if not entries.ndim:
        return sp.Float(float(entries))
    shape = tuple(map(sp.Integer, (*entries.shape, 1)[:2]))
    numbers = entries if entries.dtype.kind in "iu" else entries.astype(float)
    return record(matrices.Constant(shape, tuple(numbers.ravel().tolist()))())
