"""The mean of positive definite matrices."""

from typing import Any

import sympy as sp

from symkern.core.errors import DefinitionError
from symkern.symbolic.language import arrays, loops
from symkern.symbolic.language.functions import cholesky, eigh, solve_triangular, spectral
from symkern.symbolic.programs.shapes import describe_shape, shape_of
from symkern.symbolic.solvers.common import at_most, below, checked, detached
from symkern.symbolic.solvers.roots import fixed_point
from symkern.symbolic.tracing import Stack, as_array, record
from symkern.symbolic.tracing.stack import axes_of


def spd_mean(
    X: Stack, weights: Any = None, *, tol: float | None = None, max_steps: Any = 1000
) -> sp.MatrixExpr:
    """The Karcher mean of a stack, in the affine-invariant metric, with derivatives in the matrices
    and in the weights. Those are a vector, not negative and not all 0, and only their ratios count.
    """
    if not isinstance(X, Stack) or X.shape[1] != X.shape[2]:
        found = describe_shape(axes_of(X)) if isinstance(X, (Stack, sp.Basic)) else type(X).__name__
        raise DefinitionError(f"spd_mean needs a stack of square matrices, (k,n,n), got {found}")
    weights = record(sp.OneMatrix(X.shape[0], 1) if weights is None else as_array(weights))
    if shape_of(weights) != (X.shape[0], 1):
        found = describe_shape(shape_of(weights))
        raise DefinitionError(f"spd_mean needs a vector of {X.shape[0]} weights, got {found}")
    least, scaled = arrays.min(weights), weights / detached(arrays.max(weights))
    shares = checked(scaled / arrays.sum(scaled), at_most(0, least), below(least, 0))

    def average(f: Any, zero: Any) -> Any:
        return loops.scan(lambda total, x: (total + x[0] * f(x[1]), None), zero, (shares, X))[0]

    def seen_from(L: sp.MatrixExpr, A: sp.MatrixExpr) -> sp.MatrixExpr:
        return solve_triangular(L, solve_triangular(L, A).T)

    # Gradient descent from the log-Euclidean mean. Along a geodesic the cost's curvature lies
    # between 1 and Σ wᵢ sᵢ coth sᵢ, with s half the spread of a matrix's log-eigenvalues about
    # the mean, and the step suits that range (Bini and Iannazzo 2013).
    zeros = sp.ZeroMatrix(*X.item)
    guess = spectral(sp.exp, average(lambda A: spectral(sp.log, A), zeros))

    def curvature(A: sp.MatrixExpr) -> sp.Expr:
        values = eigh(seen_from(cholesky(guess), A)).eigenvalues
        spread = sp.Max(sp.log(values[-1] / values[0]) / 2, 1e-3)
        return spread / sp.tanh(spread)

    rate = detached(2 / (1 + average(curvature, 0.0)))

    def descend(M: sp.MatrixExpr) -> sp.MatrixExpr:
        L = cholesky(M)
        gradient = average(lambda A: spectral(sp.log, seen_from(L, A)), zeros)
        moved = L * spectral(sp.exp, rate * gradient) * L.T
        return (moved + moved.T) / 2

    return fixed_point(descend, guess, tol=tol, max_steps=max_steps)
