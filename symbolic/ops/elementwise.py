"""Ops on scalars, which act on whole arrays by broadcasting."""

import sympy as sp

from symkern.core.interface import DTYPES
from symkern.symbolic.ops.common import built_in


@built_in("()->()", dtypes=DTYPES)
def scale(x: sp.Expr, *, scale: sp.Expr = 1.0) -> sp.Expr:
    """Each entry of x times the parameter `scale`."""
    return scale * x


@built_in("(),()->()")
def maximum(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """The larger of a and b. NaN propagates, and a tie splits the derivative equally."""
    return sp.Max(a, b)


@built_in("(),()->()")
def minimum(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """The smaller of a and b. NaN propagates, and a tie splits the derivative equally."""
    return sp.Min(a, b)
