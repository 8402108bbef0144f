"""Rotations, rigid motions and quaternions, against SciPy and against series in mpmath."""

from functools import cache

import mpmath
import numpy as np
import pytest
from factorization_oracles import derivative, on_arrays
from numpy.testing import assert_allclose
from scipy.spatial.transform import RigidTransform, Rotation
from support import TOLERANCE, assert_close

import symkern as sk
from symkern import symbolic as sy

ANGLES = [0, 1e-170, 1e-10, 1e-4, 0.3, 1.35, 1.37, 1.99, 2.01, 3, np.pi - 1e-5]


def twist(angle, rng):
    axis = rng.normal(size=3)
    return np.r_[angle * axis / np.linalg.norm(axis), rng.normal(size=3)]


def motion(xi):
    generator = np.zeros((4, 4), object)
    generator[:3, :3], generator[:3, 3] = np.cross(np.eye(3, dtype=object), xi[:3]), xi[3:]
    return on_arrays(mpmath.expm)(generator)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("angle", [*ANGLES, np.pi, 3.99, 4.01, 2 * np.pi, 20])
def test_exponentials_and_logarithms(angle, dtype, rng):
    xi, along = twist(angle, rng).astype(dtype), rng.normal(size=6).astype(dtype)
    T = RigidTransform.from_exp_coords(xi.astype(float)).as_matrix()
    (dT,) = derivative(motion, [xi.astype(float)], [along.astype(float)])
    tolerance = 40 * np.finfo(dtype).eps
    for group, part, block in ("se3", np.s_[:], np.s_[:, :]), ("so3", np.s_[:3], np.s_[:3, :3]):
        exp, log = (sk.ops.get(f"{group}_{each}") for each in ("exp", "log"))
        for found, right in zip(exp.jvp((xi[part],), (along[part],)), (T, dT), strict=True):
            assert_close(found, right[block], tolerance)
        assert_close(exp.jacobian(xi[part]).array @ along[part], dT[block].ravel(), tolerance)
        if angle in ANGLES:
            value, slope = log.jvp((T[block].astype(dtype),), (dT[block].astype(dtype),))
            assert_close(value, xi[part], tolerance)
            assert_close(slope, along[part], tolerance)


def test_hard_points():
    half_turn = sk.ops.so3_log([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
    assert_close(half_turn * np.sign(half_turn[0]), np.pi / 2**0.5 * np.array([1, 1, 0]), 1e-15)
    assert not sk.ops.so3_log((1 + 1e-13) * np.eye(3)).any()
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec([0, 0, 1e-4]).as_matrix(), (1, 2, 3)
    for dtype in TOLERANCE:
        right = 0, 0, 1e-4, 1.0000999991666667, 1.9999499983333333, 3
        assert_allclose(sk.ops.se3_log(T.astype(dtype)), right, 4 * np.finfo(dtype).eps)
    with pytest.warns(RuntimeWarning, match="item 1"):
        assert np.isnan(sk.ops.so3_log([np.eye(3), np.diag([1, 1, -1])])[1]).all()


def test_a_logarithm_has_the_gradient_of_the_nearest_rotations(rng):
    R, g = Rotation.random(20, rng=rng).as_matrix(), rng.normal(size=(20, 3))
    (gradient,) = sk.ops.so3_log.vjp((R,), g)
    assert_close(gradient, sk.ops.nearest_rotation.vjp((R,), gradient)[0])


@cache
def quaternions():
    @sk.define("(4),(4),(3),(3,3)->(4),(3),(4),(4),(3),(3,3),(4)", modes=[], dtypes=["float64"])
    def quaternions(p, q, v, R):
        unary = sy.quat_exp(v), sy.quat_log(q), sy.quat_multiply(p, q), sy.quat_conjugate(q)
        return *unary, sy.quat_rotate(q, v), sy.quat_to_matrix(q), sy.quat_from_matrix(R)

    return sk.compile(quaternions)


@pytest.mark.parametrize("length", [1, 1e-170, 1e170])
def test_quaternions_follow_scipy(length, rng):
    P, Q, v = (
        *(Rotation.from_quat(x) for x in rng.normal(size=(2, 50, 4))),
        rng.normal(size=(50, 3)),
    )
    found = quaternions()(P.as_quat(), length * Q.as_quat(), v, P.as_matrix())
    expected = (
        *(Rotation.from_rotvec(v).as_quat(), Q.as_rotvec(), length * (P * Q).as_quat()),
        *(length * Q.inv().as_quat(), Q.apply(v), Q.as_matrix()),
        Rotation.from_matrix(P.as_matrix()).as_quat(),
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, 1e-14)


def test_derivatives_of_the_quaternion_functions(rng):
    @sk.jit
    @sk.define("(4),(3)->(3),(3,3)")
    def turned(q, w):
        both = sy.quat_multiply(sy.quat_conjugate(q), sy.quat_exp(w))
        again = sy.quat_exp(sy.quat_log(sy.quat_from_matrix(sy.quat_to_matrix(both))))
        return sy.quat_rotate(q, w), sy.quat_to_matrix(again)

    def by_matrices(q, w):
        K = np.cross(np.eye(3, dtype=object), q[:3])
        R = np.eye(3) + 2 * (q[3] * K + K @ K) / (q @ q)
        return R @ w, R.T @ motion(np.r_[w, w])[:3, :3]

    x, first, second = ([rng.normal(size=4), rng.normal(size=3)] for _ in range(3))
    slopes, curvatures = (derivative(by_matrices, x, *each) for each in ([first], [first, second]))
    g = [rng.normal(size=each.shape) for each in slopes]
    for found, right in zip(turned.jvp(x, first)[1], slopes, strict=True):
        assert_close(found, right)
    pairs = (turned.vjp(x, g), first, slopes), (turned.hvp(x, first, g), second, curvatures)
    for found, along, right in pairs:
        assert sum(map(np.vdot, found, along)) == pytest.approx(sum(map(np.vdot, g, right)), 1e-11)


@pytest.mark.parametrize("angle", [0, 1e-8, 1.36, 2, 3.1])
def test_the_logarithm_undoes_the_exponential_to_second_order(angle, rng):
    xi, along, g = twist(angle, rng), *rng.normal(size=(2, 6))
    assert_allclose(round_trip().hvp((xi,), (along,), g)[0], 0, atol=1e-13)


@cache
def round_trip():
    return sk.jit(sk.define("(6)->(6)")(lambda xi: sy.se3_log(sy.se3_exp(xi))))
