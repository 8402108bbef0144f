from functools import cache

import numpy as np
import pytest
import scipy.optimize
import sympy as sp
from numpy.testing import assert_equal
from support import assert_close, several

import symkern as sk
from symkern import symbolic as sy
from symkern.runtime.op import engine_of


@cache
def loss():
    @sk.define("(n),()->()", modes=["vjp", "hvp"], dtypes=["float64"])
    def loss(x, w):
        """Rosenbrock's function, times w²."""
        steps = sy.elementwise(lambda a, b: 100 * (b - a**2) ** 2 + (1 - a) ** 2, x[:-1], x[1:])
        return w**2 * sy.sum(steps)

    return sk.compile(loss)


@pytest.fixture
def x(rng):
    return rng.normal(size=5)


@pytest.mark.parametrize("items", [1, 13, 50_000])
def test_a_shared_input(items, x, rng):
    w, direction = rng.normal(size=items), rng.normal(size=5)
    value, (g_x, g_w) = loss().value_and_grad(x, w)
    assert_close(value, w @ w * scipy.optimize.rosen(x))
    assert_close(g_x, w @ w * scipy.optimize.rosen_der(x))
    assert_close(g_w, 2 * w * scipy.optimize.rosen(x))
    assert_close(loss().hessian(x, w), w @ w * scipy.optimize.rosen_hess(x))
    h_x, h_w = loss().hvp((x, w), (direction, None), 1.0)
    assert_close(h_x, w @ w * scipy.optimize.rosen_hess_prod(x, direction))
    assert_close(h_w, 2 * w * (scipy.optimize.rosen_der(x) @ direction))


def test_a_block_for_each_item(x):
    blocks = loss().hessian(x, [1.0, 3.0], wrt=["w", "x"])
    assert blocks.shape == (2, 6, 6)
    assert_close(blocks[1, 1:, 1:], 9 * scipy.optimize.rosen_hess(x))
    assert_close(blocks[1, 0], [2 * scipy.optimize.rosen(x), *6 * scipy.optimize.rosen_der(x)])
    assert_close(blocks, blocks.mT)


def test_the_thread_count_does_not_show(x, rng, set_threads):
    w, results = rng.normal(size=100_000), []
    for count in (1, 3):
        set_threads(count)
        results.append((loss().hessian(x, w), loss().value_and_grad(x, w)))
    assert_equal(*results)


def test_absent_seeds_and_empty_batches(x):
    assert_equal(loss().hvp((x, 2.0), (None, None), 1.0), (0 * x, 0))
    assert_equal(loss().hvp((x, 2.0), (x, 1.0), None, wrt="w"), (None, 0))
    assert_equal(loss().value_and_grad(x, []), (0, (0 * x, [])))
    assert_equal(loss().hessian(x, []), np.zeros((5, 5)))


def test_an_auxiliary_output_does_not_count():
    value, (gradient,) = sk.ops.slogdet.value_and_grad(np.diag([2.0, -4]))
    assert_close(value, np.log(8))
    assert_close(gradient, np.diag([0.5, -0.25]))


def test_errors_say_what_to_do():
    with pytest.raises(sk.BuildError, match=r"without the mode 'hvp'.*sk\.compile"):
        several().hvp(([1], 1, [1]), ([1], 1, None), (1, 1, None))
    for method in (sk.ops.expm.value_and_grad, sk.ops.expm.hessian):
        with pytest.raises(sk.ShapeError, match="one scalar output"):
            method(np.eye(2))
    with pytest.raises(sk.DTypeError, match="complex A has no Hessian"):
        sk.ops.det.hessian(1j * np.eye(2))
    with pytest.raises(sk.DefinitionError, match="unknown name 'third'"):
        sk.define("()->()", modes=["third"])(lambda x: sp.sin(x))


def test_an_absent_cotangent_is_a_true_zero():
    @sk.define("(),(2,2)->(),(),(2,2)", modes=["hvp"], dtypes=["float64"])
    def singular(x, X):
        return x**2 + sp.Trace(X**3), sp.sqrt(x), sy.eigh(X).eigenvectors

    identity = np.eye(2)
    assert_equal(
        sk.compile(singular).hvp((0, identity), (1, identity), (1, None, None)), (2, 6 * identity)
    )


@pytest.mark.parametrize("n", [2, 3])
def test_a_hessian_that_is_written_out_whole(rng, n):
    """With C the cofactors and J the determinant, J's own is (Cᵢⱼ Cₖₗ - Cᵢₗ Cₖⱼ)/J."""

    @sk.jit
    @sk.define(f"({n},{n}),(),()->(),()", nondiff=["weight"])
    def energy(F, weight, s, *, gain=1.0):
        return sy.auxiliary(s), gain * weight * s**2 * F.det()

    F, weight, s = np.eye(n) + rng.normal(size=(11, n, n)) / 5, *rng.uniform(1, 2, (2, 11))
    J, flat = np.linalg.det(F), n * n
    C = J[:, None, None] * np.linalg.inv(F).mT
    own = np.einsum("bij,bkl->bijkl", C, C) - np.einsum("bil,bkj->bijkl", C, C)
    expected = np.empty((11, 1 + flat, 1 + flat))
    expected[:, 0, 0] = 2 * J
    expected[:, 0, 1:] = expected[:, 1:, 0] = 2 * s[:, None] * C.reshape(11, flat)
    expected[:, 1:, 1:] = (s**2 / J)[:, None, None] * own.reshape(11, flat, flat)

    weighted = weight[:, None, None] * expected
    assert_close(energy.hessian(F, weight, s, wrt=["s", "F"]), weighted)
    assert_close(energy.hessian(F, weight, s, gain=3), 3 * weighted[:, 1:, 1:])
    assert_close(energy.hessian(F[0], weight, s[0], wrt=["s", "F"]), weight.sum() * expected[0])
    assert [each.entry.order for each in engine_of(energy).kernels.with_jacobians] == [2]
