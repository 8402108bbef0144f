"""The functions that definitions use beside SymPy's own: ``from symkern import symbolic as sy``."""

from sympy.codegen.cfunctions import expm1, log1p

from symkern.symbolic import _former_names  # noqa: F401 (old pickles need it)
from symkern.symbolic.language.derivatives import grad, hessian, jacobian, jvp, vjp
from symkern.symbolic.language.functions import (
    auxiliary,
    cholesky,
    constant,
    eigh,
    expm,
    norm,
    slogdet,
    solve,
    solve_triangular,
    spectral,
    stop_gradient,
    sum,
    where,
)
from symkern.symbolic.language.singularities import removable
from symkern.symbolic.tracing import dot, elementwise

__all__ = [
    "auxiliary",
    "cholesky",
    "constant",
    "dot",
    "eigh",
    "elementwise",
    "expm",
    "expm1",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "log1p",
    "norm",
    "removable",
    "slogdet",
    "solve",
    "solve_triangular",
    "spectral",
    "stop_gradient",
    "sum",
    "vjp",
    "where",
]
