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
    isnan,
    isfinite,
    where,
)
from symkern.symbolic.language.singularities import removable
from symkern.symbolic.tracing import dot, elementwise, hstack, reshape, vstack
from symkern.symbolic.language.arrays import arange, argmax, argmin, cumsum, logsumexp, max, min, prod, sum, tril, triu
from symkern.symbolic.language.statistics import betaln, i0e, i1e, interp, log_ndtr, logaddexp, ndtr, ndtri, sigmoid, softplus, xlogy

__all__ = [
    "arange",
    "argmax",
    "argmin",
    "auxiliary",
    "betaln",
    "cholesky",
    "constant",
    "cumsum",
    "dot",
    "eigh",
    "elementwise",
    "expm",
    "expm1",
    "grad",
    "hessian",
    "hstack",
    "i0e",
    "i1e",
    "interp",
    "isfinite",
    "isnan",
    "jacobian",
    "jvp",
    "log1p",
    "log_ndtr",
    "logaddexp",
    "logsumexp",
    "max",
    "min",
    "ndtr",
    "ndtri",
    "norm",
    "prod",
    "removable",
    "reshape",
    "sigmoid",
    "slogdet",
    "softplus",
    "solve",
    "solve_triangular",
    "spectral",
    "stop_gradient",
    "sum",
    "tril",
    "triu",
    "vjp",
    "vstack",
    "where",
    "xlogy",
]
