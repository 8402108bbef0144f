"""Functions of general matrices."""

from sympy import MatrixExpr

from symkern import symbolic as sy
from symkern.symbolic.frontend import define


@define("(n,n)->(n,n)", sizes=[{"n": n} for n in (2, 3, 4, 6, 8)])
def expm(A: MatrixExpr) -> MatrixExpr:
    """The matrix exponential."""
    return sy.expm(A)
