"""Least squares and the pseudo-inverse. Each is A⁺ B, and `times_B` multiplies by that B."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import sympy as sp

from symkern.symbolic.language import arrays
from symkern.symbolic.language.functions import solve_triangular, where
from symkern.symbolic.language.loops import search
from symkern.symbolic.library.defining import defined, with_tangent
from symkern.symbolic.library.factorizations import qr, spectral_svd, svd
from symkern.symbolic.primitives.indexing import Assemble, Placement, Window
from symkern.symbolic.primitives.matrices import LARGEST_ENTRY, Size
from symkern.symbolic.programs.shapes import Smallest
from symkern.symbolic.solvers.common import (
    at_most,
    below,
    checked,
    detached,
    either,
    epsilon,
    every,
    exactly,
    magnitudes,
    tolerance,
    unless,
)
from symkern.symbolic.tracing import elementwise, hstack

Product = Callable[[Any], Any]


def lstsq(A: Any, B: Any, *, rtol: Any = None) -> sp.MatrixExpr:
    """The X of least norm among those that minimise ‖A X - B‖.

    Singular values up to `rtol` times the largest count as 0. By default that is max(m, n)·ε.
    """
    return _lstsq(A, B) if rtol is None else _truncated_lstsq(A, B, rtol=_rtol(rtol))


def pinv(A: Any, *, rtol: Any = None) -> sp.MatrixExpr:
    """The pseudo-inverse, with `rtol` as in `lstsq`."""
    return _pinv(A) if rtol is None else _truncated_pinv(A, rtol=_rtol(rtol))


def _rtol(rtol: Any) -> Any:
    is_symbolic = isinstance(rtol, sp.Basic) and not isinstance(rtol, Real)
    return rtol if is_symbolic else tolerance("rtol", rtol)


@defined("(m,n),(m,k)->(n,k)", name="lstsq")
def _lstsq(A: Any, B: Any) -> Any:
    # The R of [A B] holds Qᴴ B, so Q is never formed.
    R, k = qr(detached(hstack(A, B))).R, Smallest(*A.shape)
    projected = exactly(Window(Placement((sp.S.Zero, A.cols)), (k, B.cols)), R)
    solution = _solution(detached(A), R, projected, lambda M: M * detached(B))
    return with_tangent(solution, _lstsq_tangent, A, B)


@defined("(m,n)->(n,m)", name="pinv")
def _pinv(A: Any) -> Any:
    Q, R = qr(detached(A))
    return with_tangent(_solution(detached(A), R, Q.H, lambda M: M), _pinv_tangent, A)


def _solution(A: Any, R: Any, projected: Any, times_B: Product) -> Any:
    """R⁻¹ Qᴴ B where R shows the columns to be independent, and else by the slower SVD."""
    m, n, k = *(exactly(Size(size)) for size in A.shape), projected.rows
    rtol, square = sp.Max(m, n) * epsilon(), exactly(Window(Placement(), (k, k)), R)
    inverse, X = (solve_triangular(square, x, lower=False) for x in (sp.Identity(k), projected))
    # These bound the two norms, and are quicker.
    bounds = [arrays.sum(magnitudes(each), axis=0).norm() for each in (square, inverse)]
    is_solved = every(at_most(n, m), below(bounds[0] * bounds[1] * rtol, 0.5))
    X = either(is_solved, exactly(Assemble((Placement(),), (A.cols, X.cols)), X), 0)

    # A loop of at most one step, which runs only if some item beside this one needs it.
    def finish(state: Any) -> Any:
        return _by_svd(either(state[1], 0, A), times_B, rtol), sp.true

    return search("lstsq", lambda state: unless(state[1]), finish, (X, is_solved), sp.S.One, 0.0)[0]


def _by_svd(A: Any, times_B: Product, rtol: Any) -> Any:
    U, s, Vh = svd(A)
    cut = rtol * exactly(LARGEST_ENTRY, s)
    return Vh.H * elementwise(lambda x, value: where(value > cut, x / value, 0), times_B(U.H), s)


def _unit_of(A: Any) -> Any:
    return detached(either(below(0, A.norm()), A.norm(), 1))


def _scaled(A: Any, dA: Any, inverse: Any) -> tuple[Any, Any]:
    """dAᴴ and A⁺ᴴ, for A scaled to a norm of 1, so that their products keep in range."""
    norm = _unit_of(A)
    return dA.H / norm, inverse.H * norm


# At constant rank, dX = A⁺ (dB - dA X) + A⁺ A⁺ᴴ dAᴴ (B - A X) + (I - A⁺ A) dAᴴ A⁺ᴴ X.
# Golub and Pereyra, The differentiation of pseudo-inverses (1973), theorem 4.3.
def _lstsq_tangent(X: Any, A: Any, B: Any, dA: Any, dB: Any) -> Any:
    P = _pinv(A)
    dAh, Ph = _scaled(A, dA, P)
    free = dAh * (Ph * X)
    return P * (dB - dA * X + Ph * (dAh * (B - A * X)) - A * free) + free


# The same for B = I, without a matrix of m by m.
def _pinv_tangent(P: Any, A: Any, dA: Any) -> Any:
    dAh, Ph = _scaled(A, dA, P)
    free = (dAh * Ph) * P
    return (P * Ph) * (dAh - (dAh * A) * P) - (P * dA) * P + (free - (P * A) * free)


@defined("(m,n)->(n,m)", name="pinv")
def _truncated_pinv(A: Any, *, rtol: Any = 0) -> Any:
    """The formula above would take the values that are dropped for 0. This one does not."""
    norm = _unit_of(A)  # The slope of 1/σ would leave the range long before σ does.
    s = detached(svd(A / norm).s)
    is_kept = below(rtol * exactly(LARGEST_ENTRY, s), s)
    # In the middle of the gap, where no rounding takes a value across.
    above, under = (exactly(LARGEST_ENTRY, either(is_kept, *x)) for x in ((-s, -sp.oo), (0, s)))
    cut = detached(under / 2 - above / 2)
    inverse = spectral_svd(lambda value: where(value > cut, 1 / value, 0), A / norm).H
    return inverse / checked(norm, at_most(0, rtol), below(rtol, 0))


@defined("(m,n),(m,k)->(n,k)", name="lstsq")
def _truncated_lstsq(A: Any, B: Any, *, rtol: Any = 0) -> Any:
    # A product with the whole inverse leaves a larger residual, so it gives only the derivatives.
    moving = _truncated_pinv(A, rtol=rtol) * B
    return detached(_by_svd(A, lambda M: M * B, rtol)) + (moving - detached(moving))
