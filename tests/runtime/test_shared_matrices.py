"""Matrices that multiply vectors, shared by the batch or not, against formulas in NumPy."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from support import TOLERANCE, assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy
from symkern.runtime.op import engine_of

DTYPES = ["float32", "float64"]


@cache
def mixture():
    @sk.define("(d),(k,d),(k,d,d)->()", sizes=[{"d": 10}], modes=["jvp", "vjp", "hvp"])
    def mixture(x, means, factors):
        def component(mean, Q):
            whitened = Q * (x - mean)
            volume = sy.sum(sy.elementwise(sp.log, sp.DiagonalOf(Q)))
            return volume - sy.dot(whitened, whitened) / 2

        return sy.logsumexp(sy.map(component, means, factors))

    return sk.compile(mixture)


def mixture_in_numpy(x, means, Q):
    """The value and the gradients of each item. It takes a complex step too."""
    gaps, diagonals = x[:, None] - means, np.diagonal(Q, axis1=-2, axis2=-1)
    whitened = (Q @ gaps[..., None])[..., 0]
    logs = np.log(diagonals).sum(-1) - (whitened**2).sum(-1) / 2
    top = logs.real.max(-1, keepdims=True)
    total = np.exp(logs - top).sum(-1, keepdims=True)
    shares = (np.exp(logs - top) / total)[..., None]
    g_means = shares * (Q.mT @ whitened[..., None])[..., 0]
    own = np.eye(x.shape[-1]) / diagonals[..., None] - whitened[..., None] * gaps[..., None, :]
    return (top + np.log(total))[:, 0], (-g_means.sum(1), g_means, shares[..., None] * own)


def mixture_inputs(rng, items, k, d, dtype):
    Q = (np.eye(d) + normal(rng, k, d, d) / (8 + d)).astype(dtype).astype(float)
    return normal(rng, items, d, dtype=dtype) / 4, normal(rng, k, d, dtype=dtype) / 4, Q


def as_dtype(arrays, dtype):
    return tuple(each.astype(dtype) for each in arrays)


# A rest beyond squares and panels, fewer columns than lanes, and more steps than a memo holds.
@pytest.mark.parametrize(("k", "d"), [(3, 10), (2, 70), (4, 1), (2, 3), (20_000, 2)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_shared_stack_gives_summed_derivatives(rng, dtype, k, d):
    inputs, tolerance = mixture_inputs(rng, 37, k, d, dtype), 3 * TOLERANCE[dtype]
    tangents = [normal(rng, *each.shape, dtype=dtype) for each in inputs]
    value, gradients = mixture_in_numpy(*inputs)
    moved = mixture_in_numpy(*(x + 1e-30j * v for x, v in zip(inputs, tangents, strict=True)))
    given, seeds = as_dtype(inputs, dtype), as_dtype(tangents, dtype)

    def summed(g_x, g_means, g_Q):
        return g_x, g_means.sum(0), g_Q.sum(0)

    for op in each_kernel(mixture(), dtype, d=d):
        own = op.vjp(given, 1.0)
        assert_close(op(*given), value, tolerance)
        assert_close(op.jvp(given, seeds)[1], 1e30 * moved[0].imag, tolerance)
        for each, right in zip(own, summed(*gradients), strict=True):
            assert_close(each, right, tolerance)
        for each, right in zip(op.hvp(given, seeds, 1.0), summed(*moved[1]), strict=True):
            assert_close(each, 1e30 * right.imag, 3 * tolerance)


@pytest.mark.parametrize("d", [10, 19])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sharing_does_not_show_in_an_items_bits(rng, dtype, d):
    x, means, Q = inputs = as_dtype(mixture_inputs(rng, 37, 3, d, dtype), dtype)
    copies = np.tile(Q, (37, 1, 1, 1))
    _, (_, _, g_Q) = mixture_in_numpy(*as_dtype(inputs, float))
    for op in each_kernel(mixture(), dtype, d=d):
        assert (op(x, means, Q) == op(x, means, copies)).all()
        gradients = op.vjp((x, means, copies), 1.0)
        assert (op.vjp(inputs, 1.0)[0] == gradients[0]).all()
        assert_close(gradients[2], g_Q, TOLERANCE[dtype])


def test_what_a_loop_recalls_follows_its_input(rng):
    x, means, Q = mixture_inputs(rng, 40, 3, 10, "float64")
    mixture()(x, means, Q)
    Q *= 2
    assert_close(mixture()(x, means, Q), mixture_in_numpy(x, means, Q)[0])
    Q[2, 9, 9] = -1
    with pytest.warns(RuntimeWarning):
        assert np.isnan(mixture()(x, means, Q)).all()


@cache
def layer():
    @sk.define("(d),(m,d),(m),()->()", sizes=[{"d": 40, "m": 33}])
    def layer(x, W, b, gate):
        """The matrix on each side, with a sum and a scale that fold into its products."""
        hidden = sy.elementwise(sp.tanh, W * x + b)
        return sy.where(gate > 0, sy.sum(3 * (hidden.T * W)), 0)

    return sk.compile(layer)


def layer_in_numpy(x, W, b):
    hidden = np.tanh(x @ W.T + b)
    g_sum = 3 * W.sum(1) * (1 - hidden**2)
    return 3 * (hidden @ W).sum(1), g_sum.T @ x + 3 * hidden.sum(0)[:, None]


@pytest.mark.parametrize(("m", "d"), [(33, 40), (5, 300), (13, 2)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_item_outside_the_branch_adds_nothing_to_a_shared_matrix(rng, dtype, m, d):
    x, W, b = (normal(rng, *shape, dtype=dtype) / 8 for shape in ((50, d), (m, d), (m,)))
    gate = np.where(np.arange(50) % 3, 1, -1)
    value, gradient = layer_in_numpy(x[gate > 0], W, b)
    x[[0, 33], 1] = np.nan, np.inf
    given = as_dtype((x, W, b, gate), dtype)
    for op in each_kernel(layer(), dtype, d=d, m=m):
        assert_close(op(*given)[gate > 0], value, TOLERANCE[dtype])
        for checkpoint in "retain", "replay":
            found = op.linearize(*given, checkpoint=checkpoint).vjp(1.0, wrt="W")[1]
            assert_close(found, gradient, TOLERANCE[dtype])


def test_a_large_matrix_enters_the_lanes_only_if_it_is_shared():
    x, W, b = np.ones((64, 40)), np.ones((33, 40)), np.ones(33)
    if engine_of(layer()).kernels.available[0].info.isa == "baseline":
        pytest.skip("two lanes gain too little")
    assert layer().kernel_for(x, W, b, 1.0).lanes > 1
    assert layer().kernel_for(x, np.tile(W, (64, 1, 1)), b, 1.0).lanes == 1


@cache
def transitions():
    define = sk.define("(n,n),()->(n,n)", dtypes=["float64", "complex128"], real=["t"], name="P")
    return sk.compile(define(lambda Q, t: sy.expm(Q * t)))


@pytest.mark.parametrize("scale", [1, 2.0**-1000, 2.0**1000])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [1, 9, 20])
def test_exponentials_of_multiples_of_one_matrix(rng, n, dtype, scale):
    Q, t = normal(rng, n, n, dtype=dtype) / n, np.array([0, 1e-6, -0.3, 1, 2.5, 9, 100, 3, -7])
    Q, G = Q - Q.conj().T - np.eye(n) / 100, normal(rng, len(t), n, n, dtype=dtype)
    values = [scipy.linalg.expm(Q * each) for each in t]
    pulled = (scipy.linalg.expm_frechet(Q.conj().T * s, g)[1] for s, g in zip(t, G, strict=True))
    gradient = np.tensordot(t, list(pulled), 1)
    for op in each_kernel(transitions(), dtype):
        assert_close(op(Q * scale, t / scale), values)
        assert_close(op.vjp((Q * scale, t / scale), G, wrt="Q")[0] * scale, gradient)
        assert (op(0 * Q, 1e300) == np.eye(n)).all()
