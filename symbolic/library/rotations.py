"""Rotations and rigid motions in space. Quaternions have their scalar last, and twists their
rotation first, as in SciPy.

Each function of an angle θ is written in θ², where it is smooth at 0. Solà, Deray and Atchuthan,
A micro Lie theory for state estimation in robotics (2018), have the formulas.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy as sp

from symkern.symbolic.language.derivatives import jvp
from symkern.symbolic.language.functions import where
from symkern.symbolic.library.defining import defined, with_tangent
from symkern.symbolic.solvers.common import at_most, below, checked, detached, either, size


def _of_square(square: Any, coefficients: Sequence[Any], reach: Any = None, f: Any = None) -> Any:
    """A series in the square, and from its reach on f(√square). `removable` would take a second to
    find each."""

    def joined(x: Any) -> Any:
        series = reduce(lambda total, each: total * x + each, reversed(coefficients))
        return either(below(x, reach), series, f(sp.sqrt(x))) if f else series

    # Each tangent then costs one product, and not a pass through the series.
    def slope(_: Any, x: Any, dx: Any) -> Any:
        return jvp(joined, x, 1)[1] * dx

    return with_tangent(joined(detached(square)), slope, square)


def _sine_rest(order: int, square: Any) -> Any:
    """cos θ, sin(θ)/θ or (θ - sin θ)/θ³, for the order 0, 1 or 3."""
    f = {0: sp.cos, 1: lambda x: sp.sin(x) / x, 3: lambda x: (1 - sp.sin(x) / x) / x**2}[order]
    return _of_square(square, [(-1) ** j / sp.factorial(2 * j + order) for j in range(13)], 4, f)


def _parts(q: Any) -> tuple[Any, Any]:
    return sp.Matrix(q)[:3, 0], q[3]


def _in_range(q: Any) -> Any:
    """Scaled so that its square cannot overflow or vanish."""
    return sp.Matrix(q / detached(size(q)))


def _hat(w: Any) -> Any:
    return sp.Matrix([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])


@defined("(3)->(4)", real=["w"])
def quat_exp(w: Any) -> Any:
    """The unit quaternion of a rotation vector."""
    w = sp.Matrix(w)
    half = w.dot(w) / 4
    return sp.Matrix([*(_sine_rest(1, half) / 2 * w), _sine_rest(0, half)])


# θ/4 = atan(|v|/(|q| + s)), which unlike atan(|v|/s) is smooth at θ = π too.
@defined("(4)->(3)", real=["q"])
def quat_log(q: Any) -> Any:
    """The shorter rotation vector of a quaternion of any length."""
    q = _in_range(where(q[3] < 0, -q, q))
    v, s = _parts(q)
    tangents = v / (sp.sqrt(q.dot(q)) + s)
    series = [sp.Rational((-1) ** j, 2 * j + 1) for j in range(21)]
    return (
        4 * _of_square(tangents.dot(tangents), series, 0.125, lambda x: sp.atan(x) / x) * tangents
    )


@defined("(4),(4)->(4)", real=["p", "q"])
def quat_multiply(p: Any, q: Any) -> Any:
    """Hamilton's product: the rotation q, and then p."""
    (u, r), (v, s) = _parts(p), _parts(q)
    return sp.Matrix([*(r * v + s * u + u.cross(v)), r * s - u.dot(v)])


@defined("(4)->(4)", real=["q"])
def quat_conjugate(q: Any) -> Any:
    """The inverse rotation."""
    v, s = _parts(q)
    return sp.Matrix([*-v, s])


@defined("(4),(3)->(3)", real=["q", "v"])
def quat_rotate(q: Any, v: Any) -> Any:
    """A vector, rotated by a quaternion of any length."""
    q, v = _in_range(q), sp.Matrix(v)
    u, s = _parts(q)
    across = 2 / q.dot(q) * u.cross(v)
    return v + s * across + u.cross(across)


def _to_matrix(q: Any, square: Any) -> Any:
    v, s = _parts(q)
    return sp.eye(3) + _hat(2 / square * v) * (s * sp.eye(3) + _hat(v))


@defined("(4)->(3,3)", real=["q"])
def quat_to_matrix(q: Any) -> Any:
    """The rotation matrix of a quaternion of any length."""
    q = _in_range(q)
    return _to_matrix(q, q.dot(q))


# K is 4 q qᵀ for a rotation, so its largest column gives q (Shepperd, 1978). For any other matrix,
# its top eigenvector gives the nearest rotation (Bar-Itzhack, 2000). Two steps towards that make
# the value and two derivatives the same whichever column is taken.
@defined("(3,3)->(4)", real=["R"])
def quat_from_matrix(R: Any) -> Any:
    """The unit quaternion of a rotation matrix, with its largest entry positive."""
    R = sp.Matrix(R)
    trace, axis = R.trace(), sp.Matrix([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]])
    K = (R + R.T + (1 - trace) * sp.eye(3)).row_join(axis).col_join(sp.Matrix([[*axis, 1 + trace]]))
    q, pivot = K[:, 0], K[0, 0]
    for at in range(1, 4):
        is_larger = below(pivot, K[at, at])
        q = sp.Matrix([either(is_larger, new, old) for new, old in zip(K[:, at], q, strict=True)])
        pivot = either(is_larger, K[at, at], pivot)
    q, volume = K * (K * q), R[:, 0].dot(R[:, 1].cross(R[:, 2]))
    return q * checked(1 / sp.sqrt(q.dot(q)), below(0, volume), at_most(volume, 0))


@defined("(3)->(3,3)", real=["w"])
def so3_exp(w: Any) -> Any:
    """The rotation matrix of a rotation vector."""
    return _to_matrix(quat_exp(w), sp.S.One)


@defined("(3,3)->(3)", real=["R"])
def so3_log(R: Any) -> Any:
    """The rotation vector of a rotation matrix, with a length of at most π."""
    return quat_log(quat_from_matrix(R))


@defined("(6)->(4,4)", real=["xi"])
def se3_exp(xi: Any) -> Any:
    """The rigid motion of a twist, as a homogeneous matrix."""
    w, v = sp.Matrix(xi)[:3, 0], sp.Matrix(xi)[3:, 0]
    first, second = _sine_rest(1, w.dot(w) / 4) ** 2 / 2, _sine_rest(3, w.dot(w))
    shift = v + first * w.cross(v) + second * w.cross(w.cross(v))
    return sp.Matrix(so3_exp(w)).row_join(shift).col_join(sp.Matrix([[0, 0, 0, 1]]))


@defined("(4,4)->(6)", real=["T"])
def se3_log(T: Any) -> Any:
    """The twist of a rigid motion. It does not read the last row."""
    w, shift = sp.Matrix(so3_log(T[:3, :3])), sp.Matrix(T)[:3, 3]
    # (1 - (θ/2) cot(θ/2))/θ², whose series serves up to θ = π. In θ²/16, float32 holds its terms.
    series = [16**j * abs(sp.bernoulli(2 * j + 2)) / sp.factorial(2 * j + 2) for j in range(31)]
    second = _of_square(w.dot(w) / 16, series)
    return sp.Matrix([*w, *(shift - w.cross(shift) / 2 + second * w.cross(w.cross(shift)))])
