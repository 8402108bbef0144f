"""The functions that definitions use beside SymPy's own.

They also work outside a definition, on plain SymPy symbols, for ``from_sympy``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.nodes import Select
from symkern.symbolic.primitives import matrices, scalars
from symkern.symbolic.primitives.exponential import EXPM
from symkern.symbolic.shapes import shape_of
from symkern.symbolic.tracing import elementwise, record, to_sympy


@dataclass(frozen=True)
class Auxiliary:
    expression: Any


def auxiliary(expression: Any) -> Auxiliary:
    """Mark a returned value as an output that has no derivative."""
    return Auxiliary(expression)


def expm(A: Any) -> sp.MatrixExpr:
    """The matrix exponential."""
    return record(EXPM(to_sympy(A)))


def sum(A: Any) -> sp.Expr:
    """The sum of all entries."""
    A = to_sympy(A)
    return matrices.SUM(A) if A.is_Matrix else A


def norm(A: Any) -> sp.Expr:
    """The Euclidean or Frobenius norm, with derivative 0 at 0."""
    A = to_sympy(A)
    return matrices.NORM(A) if A.is_Matrix else abs(A)


def where(condition: Any, A: Any, B: Any) -> sp.Expr:
    """A if a scalar condition holds, else B. The other has no effect, even if it is NaN."""
    condition, A, B = map(to_sympy, (condition, A, B))
    shape = scalars.SELECT.result_shape(shape_of(A), shape_of(B))
    if not shape:
        return Select(condition, A, B)
    return elementwise(lambda a, b: Select(condition, a, b), A, B)


def stop_gradient(x: Any) -> sp.Expr:
    """The value of x, with derivative 0."""
    return record(scalars.STOP_GRADIENT(to_sympy(x)))


def constant(array: Any) -> sp.Expr:
    """A fixed array of real numbers as a scalar, a column or a matrix."""
    entries = np.asarray(array)
    if entries.dtype.kind not in "biuf" or entries.ndim > 2 or np.ma.isMaskedArray(array):
        raise DefinitionError(
            "constant takes a real scalar, vector or matrix, "
            f"got {type(array).__name__} of {entries.dtype} with shape {entries.shape}"
        )
    if not entries.ndim:
        return sp.Float(float(entries))
    shape = tuple(map(sp.Integer, (*entries.shape, 1)[:2]))
    return record(matrices.Constant(shape, tuple(entries.astype(float).ravel().tolist()))())
