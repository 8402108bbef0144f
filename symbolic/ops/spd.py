"""Layers of networks on symmetric positive definite matrices."""

from sympy import MatrixExpr

from symkern.symbolic.frontend import define


@define("(m,n),(n,n)->(m,m)", sizes=[{"m": 2, "n": 3}, {"m": 3, "n": 3}, {"m": 4, "n": 8}])
def bimap(W: MatrixExpr, X: MatrixExpr) -> MatrixExpr:
    """The bilinear map W X Wᵀ. X need not be symmetric."""
    return W * X * W.T
