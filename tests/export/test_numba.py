"""Ops inside ``numba.njit``, against formulas written out in NumPy."""

import sys
from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy as sp
from numpy.testing import assert_array_equal
from support import assert_close, running_product

import symkern as sk

numba = pytest.importorskip("numba")


@cache
def form():
    @sk.jit
    @sk.define("(n,n),(n),()->(n),()", sizes=[{"n": 2}], outputs=("y", "entry"), integer=["k"])
    def form(A, x, k, *, gain=2.0):
        return gain * A * x, x[k] ** 3

    return form


@pytest.fixture(params=[2, 3], ids=["fixed", "general"])
def item(request, rng):
    return rng.normal(size=(request.param,) * 2), rng.normal(size=request.param)


@cache
def every_mode():
    value, jvp, vjp, jacobian, hvp = (
        sk.to_numba(form(), mode) for mode in ("forward", "jvp", "vjp", "jacobian", "hvp")
    )

    @numba.njit
    def calls(A, x):
        return (
            value(A, x, 1, gain=3),
            jvp((A, x, 1), (None, x, None))[1],
            vjp((A, x, -1), (x, 1.0)),
            vjp((A, x, 0), (1, None), wrt="x"),
            jacobian(A, x, 0, wrt=["x", "A"]),
            hvp((A, x, 1), (A, x, None), (None, 1.0), wrt=(1,)),
        )

    return calls


def test_every_mode(item):
    (A, x), unit = item, np.eye(len(item[1]))
    value, tangent, gradients, alone, matrices, second = every_mode()(A, x)
    assert_close(value.y, 3 * A @ x)
    assert_close(value.entry, x[1] ** 3)
    assert_close(np.append(*tangent), np.append(2 * A @ x, 3 * x[1] ** 3))
    assert_close(gradients[0], 2 * np.outer(x, x))
    assert_close(gradients[1], 2 * x @ A + 3 * x[-1] ** 2 * unit[-1])
    assert gradients[2] is alone[0] is second[0] is None
    assert_close(alone[1], 2 * A.sum(0))
    assert_close(matrices.y.array, 2 * np.hstack([A, np.kron(unit, x)]))
    assert_close(matrices.y.value, 2 * A @ x)
    assert_close(matrices.entry.array, [np.append(3 * x[0] ** 2 * unit[0], 0 * A)])
    assert_close(second[1], 6 * x[1] ** 2 * unit[1])


def test_no_python_runs_and_a_bad_item_is_nan(item):
    every_mode()(*item)
    calls, events = every_mode(), []
    sys.setprofile(
        lambda frame, event, _: events.append(frame.f_code.co_filename) if event == "call" else None
    )
    calls(*item)
    sys.setprofile(None)
    assert not [each for each in events if "symkern" in each or "bridges" in each]
    with pytest.raises(sk.ShapeError, match=r"form: x must have shape \(n\)"):
        calls(item[0], np.ones(5))
    assert np.isnan(calls(np.ones((1, 1)), np.ones(1))[0].entry)


def test_dtypes_and_layouts_follow_the_rules_of_a_call(rng):
    expm, A = sk.to_numba(sk.ops.expm, sizes=[]), rng.integers(-2, 3, (6, 3))
    for given, dtype, tolerance in [
        (A[::2], float, 1e-12),
        (A[:3].T.astype("f4"), "f4", 1e-5),
        (1j * A[3:], complex, 1e-12),
    ]:
        found = expm(given)
        assert found.dtype == dtype
        assert_close(
            found, scipy.linalg.expm(given.astype(np.result_type(given, float))), tolerance
        )
    with pytest.raises(sk.ShapeError, match="one item, with 2 axes"):
        expm(np.ones((2, 2, 2)))


def test_out(rng):
    product, jacobian = (
        sk.to_numba(sk.ops.matmul, sizes=[]),
        sk.to_numba(sk.ops.matmul, "jacobian", sizes=[]),
    )

    @numba.njit
    def calls(A, B, spaced):
        J = jacobian(A, B, wrt=1)
        again = jacobian(2 * A, B, wrt=1, out=J)
        product(A, B, out=spaced)
        return again, product(A, B, out=B), product(A, A, out=np.empty((2, 2)))

    (A, B), spaced = rng.normal(size=(2, 2, 2)), np.zeros((2, 4))[:, ::2]
    expected = A @ B
    J, in_place, fresh = calls(A, B, spaced)
    assert_close(J.array, 2 * np.kron(A, np.eye(2)))
    assert_close(np.array([J.value / 2, B, in_place, spaced]), [expected] * 4)
    assert_close(fresh, A @ A)
    with pytest.raises(sk.ShapeError, match=r"out for output must have shape \(m,k\)"):
        calls(A, B, np.zeros((3, 4))[:, ::2])


def test_scalar_objectives_with_scipy_and_awkward_names():
    define = sk.define("(2),()->()", name="call")
    op = sk.jit(
        define(lambda x, primals, *, tangents=1.0: tangents * sp.besselj(0, x[0]) * x[1] * primals)
    )
    value_and_grad, hessian = sk.to_numba(op, "value_and_grad"), sk.to_numba(op, "hessian")

    @numba.njit
    def calls(x):
        return value_and_grad(x, 3.0, tangents=2.0), hessian(x, 3.0, wrt=(1, 0))

    (value, (g_x, g_s)), H = calls(np.array([0.5, 4.0]))
    J, slope, bend = (scipy.special.jvp(0, 0.5, order) for order in range(3))
    assert_close([value, *g_x, g_s], [24 * J, 24 * slope, 6 * J, 8 * J])
    assert_close(H, [[0, 4 * slope, J], [4 * slope, 12 * bend, 3 * slope], [J, 3 * slope, 0]])


def test_a_scan_of_any_length():
    total, (g_start, _) = sk.to_numba(running_product(), "value_and_grad")(
        0.5, np.array([2.0, 3.0, 4.0])
    )
    products = np.array([0.5, 1, 3])
    assert_close([total, g_start], [np.sin(products).sum(), 2 * products @ np.cos(products)])


def test_an_unsigned_index_does_not_wrap():
    op = sk.jit(sk.define("(3),(),(2)->(),(2)", integer=["k", "K"])(lambda w, k, K: (w[k], w[K])))
    indices = np.array([2, 2**64 - 1], np.uint64)
    one, both = sk.to_numba(op)(np.array([10.0, 20, 30]), indices[1], indices)
    assert_array_equal([one, *both], [np.nan, 30, np.nan])


def test_wrong_calls():
    value, inputs = sk.to_numba(form()), (np.eye(2), np.ones(2), 1)
    with pytest.raises(sk.ParamError, match="the parameter gain must be a real scalar"):
        value(*inputs, gain=1j)
    with pytest.raises(sk.ParamError, match="out for y is read-only"):
        value(*inputs, out=(np.broadcast_to(0.0, 2), None))
    with pytest.raises(sk.ParamError, match="unknown mode 'reverse'"):
        sk.to_numba(form(), "reverse")
    with pytest.raises(sk.ShapeError, match="need one scalar output"):
        sk.to_numba(form(), "hessian")
    with pytest.raises(sk.DTypeError, match="k must hold integers"):
        sk.to_numba(form())(np.eye(2), np.ones(2), 1.0)
    with pytest.raises(numba.TypingError, match="wrt must be written out"):
        sk.to_numba(form(), "jacobian")(np.eye(2), np.ones(2), 1, wrt=0)
