"""Sums of very many terms in single precision, against NumPy in double."""

from functools import cache

import numpy as np
import pytest
import sympy as sp
from support import assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy

TENTH = float(np.float32(0.1))


def assert_right(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@cache
def sums():
    @sk.define("(m,n),()->(),(),()", dtypes=["float32", "complex64"], modes=["vjp"])
    def sums(X, s):
        return sy.sum(s * X), sy.dot(X, X), sy.norm(X)

    return sk.compile(sums)


@cache
def products():
    @sk.define(
        "(m,n),(n,k),(k,n),(m,k)->(m,k),(m,k),(k,k),(k,m)",
        sizes=[{"m": 2, "n": 300, "k": 3}],
        dtypes=["float32", "complex64"],
        modes=[],
    )
    def products(A, B, C, D):
        return A * B, 2 * A * C.T + D, B.T * B, B.T * A.T

    return sk.compile(products)


@pytest.mark.parametrize("entry", [np.float32(0.1), np.complex64(0.1 + 0.2j)])
@pytest.mark.parametrize(
    "shape", [(3 * 10**7, 1), (1, 10**6), (10**6, 1), (1000, 1000), (500_000, 2), (2, 500_000)]
)
def test_equal_terms(entry, shape):
    X, count, exact = np.broadcast_to(entry, shape), np.prod(shape), complex(entry)
    assert_right(sums()(X, 1), [count * exact, count * exact**2, count**0.5 * abs(exact)])
    _, g_s = sums().vjp((X, 1), (1, None, None), wrt="s")
    assert_right(g_s, count * exact.conjugate())


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("m", "n"), [(0, 3), (1, 64), (3, 65), (130, 1), (2, 20_000)])
def test_each_term_counts_once_on_every_kernel(dtype, m, n, rng):
    X = 1 + normal(rng, 17, m, n, dtype=dtype) / 4
    for op in each_kernel(sums(), dtype):
        found = op(X.astype(dtype), 1)
        assert_right(found, [X.sum((1, 2)), (X * X).sum((1, 2)), np.linalg.norm(X, axis=(1, 2))])
        np.testing.assert_array_equal(op(X[16].astype(dtype), 1), np.array(found)[:, 16])


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("m", "n", "k"), [(2, 300, 3), (5, 256, 1), (1, 257, 17), (7, 1000, 33)])
def test_products_in_runs_on_every_kernel(dtype, m, n, k, rng):
    A, B, C, D = (normal(rng, 3, *x, dtype=dtype) for x in ((m, n), (n, k), (k, n), (m, k)))
    for op in each_kernel(products(), dtype, m=m, n=n, k=k):
        found = op(*(each.astype(dtype) for each in (A, B, C, D)))
        for each, expected in zip(
            found, (A @ B, 2 * A @ C.mT + D, B.mT @ B, B.mT @ A.mT), strict=True
        ):
            assert_close(each, expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("n", "k"), [(3 * 10**7, 1), (10**6, 3), (20_000, 16), (2000, 250)])
def test_products_of_equal_terms(dtype, n, k):
    tenth = np.array(0.1, dtype)
    inputs = (np.broadcast_to(tenth, shape) for shape in ((1, n), (n, k), (k, n), (1, k)))
    exact = n * TENTH**2
    expected = exact, 2 * exact + TENTH, exact, exact
    for found, entry in zip(products()(*inputs), expected, strict=True):
        assert_right(found, entry)


def test_a_trace():
    op = sk.compile(sk.define("(n,n)->()", name="trace", modes=[])(lambda A: sp.Trace(A)))
    assert_right(op(np.broadcast_to(np.float32(0.1), (4000, 4000))), 4000 * TENTH)


@pytest.mark.parametrize(("batch", "steps"), [((), 10**6), ((19,), 65), ((19,), 1000)])
def test_the_gradient_of_a_constant_in_a_scan(batch, steps):
    @sk.define("(),(),()->(),()", dtypes=["float32"])
    def weighted(last, y, weight):
        return y, weight * y + last

    op = sk.scan(weighted, carry="last", sequence="y")
    y = np.full((*batch, steps), 0.1, "f")
    for weight, count in (np.ones(batch, "f"), steps), (np.float32(1), y.size):
        _, (g_last, _, g_weight) = op.value_and_grad(np.zeros(batch, "f"), y, weight)
        assert_right(g_last, 1)
        assert_right(g_weight, count * TENTH)
