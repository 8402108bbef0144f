from functools import cache
from itertools import permutations

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from numpy.testing import assert_array_equal
from support import TOLERANCE, assert_close, each_kernel, several

import symkern as sk
from symkern import symbolic as sy
from symkern.generated import bimap, expm
from symkern.runtime.op import engine_of

MODES = ["auto", "forward", "reverse"]


@pytest.mark.parametrize("mode", MODES)
def test_agrees_with_scipy(mode, rng):
    A = rng.normal(size=(2, 5, 3, 3))
    units = np.eye(9).reshape(9, 3, 3)
    columns = [[scipy.linalg.expm_frechet(a, e)[1] for e in units] for a in A.reshape(-1, 3, 3)]
    for op in each_kernel(expm, n=3):
        jacobian = op.jacobian(A, mode=mode)
        assert_close(jacobian.array, np.reshape(columns, (2, 5, 9, 9)).mT)
        assert_close(jacobian.value, scipy.linalg.expm(A))


@pytest.mark.parametrize("mode", MODES)
def test_columns_side_by_side_and_one_block_for_each_item(mode, rng):
    W, X = rng.normal(size=(2, 3)), rng.normal(size=(11, 3, 3))
    both = bimap.jacobian(W, X, wrt=["X", "W"], mode=mode)
    assert (both.output_size, both.wrt_size) == (4, 15)
    assert_close(both.array[..., :9], np.broadcast_to(np.kron(W, W), (11, 4, 9)))
    by_W = np.einsum("ia,kl,nbl->nikab", np.eye(2), W, X) + np.einsum(
        "ka,ij,njb->nikab", np.eye(2), W, X
    )
    assert_close(both.array[..., 9:], by_W.reshape(11, 4, 6))


@pytest.mark.parametrize("mode", MODES)
def test_one_for_each_output(mode):
    scaled, energy, total = several().jacobian([1, 2], np.e, [3, 4], mode=mode)
    assert_close(scaled.array, 2 * np.eye(2))
    assert_close(energy.array, [[6, 16]])
    assert total is None


@pytest.mark.parametrize(("dtype", "own", "other"), [("f8", "f64", "f32"), ("f4", "f32", "f64")])
def test_views_and_bytes(dtype, own, other, rng):
    jacobian = expm.jacobian(rng.normal(size=(3, 2, 2)).astype(dtype))
    assert jacobian.dtype == dtype
    assert jacobian.array.flags.c_contiguous
    assert np.asarray(jacobian) is jacobian.array
    flat = getattr(jacobian, f"as_{own}")()
    assert np.shares_memory(flat, jacobian.array)
    assert_array_equal(np.frombuffer(jacobian.bytes, dtype), flat)
    with pytest.raises(sk.DTypeError, match=f"not float{other[1:]}"):
        getattr(jacobian, f"as_{other}")()


@cache
def model():
    """Entries, a product, a branch, data, a parameter and an auxiliary output."""

    @sk.define("(3),(2,2),(),(2)->(2),(),()", nondiff=["data"])
    def model(x, A, t, data, *, gain=2.0):
        bent = sp.Piecewise((sp.log(t), t > 1), (t - 1, True))
        y = A * sp.Matrix([sp.sqrt(x[0]), gain * x[1] * bent]) - data
        return y, sy.auxiliary(x[2]), sp.sin(x[2]) * t

    return sk.compile(model)


def model_jacobians(x, A, t, data):
    """By hand: for each input, the block of the first output and that of the last."""
    bent, slope = np.where(t > 1, [np.log(abs(t)), 1 / t], [t - 1, np.ones_like(t)])
    zero, inner = np.zeros_like(t), np.stack([np.sqrt(x[:, 0]), 2 * x[:, 1] * bent], axis=-1)
    by_x = [A[..., 0] / (2 * inner[:, :1]), A[..., 1] * 2 * bent[:, None], 0 * A[..., 0]]
    return {
        "x": (np.stack(by_x, axis=-1), np.stack([zero, zero, np.cos(x[:, 2]) * t], -1)[:, None]),
        "A": (np.kron(np.eye(2), inner[:, None]), np.zeros((len(t), 1, 4))),
        "t": (A[..., 1:] * (2 * x[:, 1] * slope)[:, None, None], np.sin(x[:, 2, None, None])),
    }


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shared", [(), (0,), (1, 3), (0, 1, 2)])
def test_written_out_whole_for_any_inputs_in_any_order(shared, dtype, rng):
    whole = [rng.uniform(0.5, 1.5, (37, *shape)) for shape in ((3,), (2, 2), (), (2,))]
    for at in shared:
        whole[at][:] = whole[at][0]
    inputs = [(each[0] if at in shared else each).astype(dtype) for at, each in enumerate(whole)]
    blocks = model_jacobians(*whole)
    assert engine_of(model()).kernels.with_jacobians
    for wrt in (names for count in (1, 2, 3) for names in permutations(blocks, count)):
        for _ in range(2):  # The driver repeats the second call on its own.
            first, auxiliary, last = model().jacobian(*inputs, wrt=wrt)
            for at, jacobian in enumerate((first, last)):
                expected = np.concatenate([blocks[name][at] for name in wrt], axis=-1)
                assert_close(jacobian.array, expected, TOLERANCE[dtype])
            assert_close(first.value, model()(*inputs)[0], TOLERANCE[dtype])
            assert auxiliary is None


@pytest.mark.parametrize("mode", MODES)
def test_an_infinite_slope_stays_out_of_the_other_columns(mode):
    jacobian = model().jacobian([0.0, 1, 1], np.ones((2, 2)), 0.5, [0, 0], mode=mode)[0]
    assert_array_equal(jacobian.array, [[np.inf, -1, 0]] * 2)


def test_an_item_outside_the_domain_is_reported():
    with pytest.warns(RuntimeWarning, match="invalid value encountered in model"):
        jacobian = model().jacobian([[-1.0, 1, 1], [1, 1, 1]], np.eye(2), 0.5, [0, 0])[0]
    assert np.isnan(jacobian.array[0, 0, 0])
    assert_array_equal(jacobian.array[1], [[0.5, 0, 0], [0, -1, 0]])


def test_scalar_code_around_a_factorization_is_written_out(rng):
    @sk.define("(3),(2)->(2)", dtypes=["float64"])
    def accelerations(q, force):
        coupling = sp.cos(q[0] - q[1]) * sp.exp(-(q[2] ** 2))
        mass = sp.Matrix([[3 + sp.sin(q[0]) * q[2], coupling], [coupling, 2 + q[1] ** 2]])
        return sy.solve(mass, sp.Matrix([force[0] * sp.sin(q[1]), force[1] * q[0] * q[2] ** 3]))

    op = sk.compile(accelerations)
    assert engine_of(op).kernels.with_jacobians
    sk.verify(op).raise_on_failure()


def test_a_real_output_of_a_complex_op_gets_a_real_block_and_nothing_beyond_it():
    define = sk.define("(),()->(),()", name="beside", dtypes=["complex128"], real=["t"])
    op, room = sk.compile(define(lambda z, t: (z * z * t, t**2))), np.ones((3, 1, 1))
    of_z, _ = op.jacobian([1 + 1j, 2], 3.0, mode="reverse", out=(None, room[:2]))
    assert_close(of_z.array.ravel(), [6 + 6j, 12])
    assert_close(room.ravel(), [0, 0, 1])
