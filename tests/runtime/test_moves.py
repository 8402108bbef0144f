"""Items on their way into a kernel and out of it, at every size that takes a way of its own."""

from itertools import product

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal
from support import TOLERANCE, assert_close, each_kernel

import symkern as sk
from symkern import symbolic as sy
from symkern.core import isa
from symkern.generated import bimap, matmul
from symkern.runtime.op import engine_of

LEVELS = [level.name for level in isa.usable()]


@pytest.mark.parametrize("level", LEVELS)
def test_every_size_into_lanes_and_back(level, monkeypatch):
    """A constant size and a run-time one are moved by different code."""
    monkeypatch.setenv("SYMKERN_ISA", level)
    monkeypatch.setenv("CFLAGS", "-march=native" if len(LEVELS) > 1 else "")  # It widens nothing.
    sizes = [{"n": n} for n in (2, 3, 4, 6)]
    reverse = sk.define("(n)->(n)", sizes=sizes, modes=["forward"])(lambda x: x[::-1, :])
    op = sk.compile(reverse)
    for dtype, n, gap in product(TOLERANCE, range(1, 38), (0, 1)):
        x = np.arange(35 * (n + gap), dtype=dtype).reshape(35, -1)[:, :n]
        for pinned in each_kernel(op, dtype, n=n):
            out = np.full((35, n + gap), -1, dtype)
            pinned(x, out=out[:, :n])
            assert_array_equal(out, np.hstack([x[:, ::-1], np.full((35, gap), -1)]))


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_products_of_every_width(dtype, rng):
    for op, n in product(each_kernel(matmul, dtype), range(1, 86)):
        m, k = rng.integers(1, 20, 2)
        A, B, G = (rng.normal(size=(3, *shape)).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
        exact = [each.astype(float) for each in (A, B, G)]
        value, tangent = op.jvp((A, B), (A, B))
        for found, expected in zip(
            (value, tangent / 2, *op.vjp((A, B), G)),
            (*[exact[0] @ exact[1]] * 2, exact[2] @ exact[1].mT, exact[0].mT @ exact[2]),
            strict=True,
        ):
            assert_close(found, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", ["solve", "solve_triangular"])
def test_systems_of_every_width(name, dtype, rng):
    shapes = [*((rng.integers(1, 20), k) for k in range(1, 86)), (256, 17), (257, 17), (9, 257)]
    read = np.tril if name == "solve_triangular" else np.asarray
    for op, (n, k) in product(each_kernel(sk.ops.get(name), dtype), shapes):
        A = (rng.normal(size=(2, n, n)) / np.sqrt(n) + 4 * np.eye(n)).astype(dtype)
        A = rng.permutation(A, axis=1) if name == "solve" else A
        B, exact = rng.normal(size=(2, n, k)).astype(dtype), read(A.astype(float))
        assert_close(op(A, B), np.linalg.solve(exact, B), TOLERANCE[dtype])
        assert_close(op.vjp((A, B), B)[1], np.linalg.solve(exact.mT, B), TOLERANCE[dtype])


def test_an_output_may_be_an_input_that_is_read_in_place(rng):
    A, B = rng.normal(size=(2, 5, 20, 20))
    for op, at in product(each_kernel(matmul), range(2)):
        inputs = [A.copy(), B.copy()]
        assert_close(op(*inputs, out=inputs[at]), A @ B)


def test_an_overwritten_input_still_serves_the_later_outputs(rng):
    @sk.define("(n,n),(n,n)->(n,n),(n,n),()", dtypes=["float64"], modes=["forward"])
    def passing_on(A, B):
        return A * B, A, B[0, 0]

    A, B = rng.normal(size=(2, 3, 12, 12))
    for op in each_kernel(sk.compile(passing_on)):
        inputs = A.copy(), B.copy()
        found = op(*inputs, out=(*inputs, None))
        for each, expected in zip(found, (A @ B, A, B[:, 0, 0]), strict=True):
            assert_close(each, expected)


def test_what_is_retained_does_not_point_into_a_staging_area(rng):
    W, X, G = (np.asfortranarray(rng.normal(size=(9, 20, 20))) for _ in range(3))
    for op in each_kernel(bimap):
        g_W, g_X = op.linearize(W, X, checkpoint="retain").vjp(G)
        assert_close(g_W, G @ W @ X.mT + G.mT @ W @ X)
        assert_close(g_X, W.mT @ G @ W)


def test_joined_stages_for_every_choice_of_operands(rng):
    @sk.define("(),(),()->(),(),()", nondiff=["data"], dtypes=["float64"])
    def short(x, data, y, *, gain=2.0):
        return gain * x * y, sy.auxiliary(data), sp.sin(x) * data

    op = sk.compile(short)
    assert engine_of(op).kernels.available[0].entry.joined
    x, data, y, first, last = rng.normal(size=(5, 100))
    for one, other, spread in product((first, None, 0.5), (last, None), (y, y[::-1])):
        u, v = (np.zeros(100) + (0 if each is None else each) for each in (one, other))
        moved = op.jvp((x, data, spread), (one, None, other))[1]
        assert_close(moved[::2], [2 * (u * spread + x * v), np.cos(x) * data * u])
        gradients = {0: 2 * spread * u + np.cos(x) * data * v, 2: 2 * x * u}
        for wrt in ([0], [2], [0, 2]):
            found = op.vjp((x, data, spread), (one, None, other), wrt=wrt)
            assert_close([found[at] for at in wrt], [gradients[at] for at in wrt])
