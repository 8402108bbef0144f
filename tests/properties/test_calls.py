"""Random calls of one op with known derivatives: any batch, layout, dtype and choice of seeds."""

from functools import cache

import numpy as np
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import assert_close

import symkern as sk

DTYPES = st.sampled_from(["f8", "f8", "f4", ">f8", ">f4", "i4", "u1", "c16", "c8", ">c16"])
BATCHES = mutually_broadcastable_shapes(num_shapes=3, max_dims=3, min_side=0, max_side=4).map(
    lambda shapes: shapes.input_shapes
) | st.integers(1, 70).flatmap(lambda tail: st.tuples(*[st.sampled_from([(), (tail,)])] * 3))


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


LAYOUTS = st.sampled_from(
    [
        np.array,
        lambda array: np.array(array, order="F"),
        lambda array: np.flip(np.flip(array).copy()) if array.ndim else array,
        lambda array: np.stack([array, array], axis=-1)[..., 0],
        unaligned,
    ]
)


@cache
def affine():
    @sk.define("(n,n),(n),()->(n),()", sizes=[{"n": 3}], dtypes=["f4", "f8", "c8", "c16"])
    def affine(A, x, s):
        return A * x * s, sp.Trace(A) + s

    return sk.compile(affine)


def reference(A, x, s):
    y = np.einsum("...ij,...j,...->...i", A, x, s)
    return y, np.broadcast_to(np.einsum("...ii", A) + s, y.shape[:-1])


def draw_array(data, shape, dtype):
    """Small integers, so that every dtype is exact."""
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    real, imaginary = rng.integers(0, 4, (2, *shape))
    values = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return data.draw(LAYOUTS)(np.asarray(values, dtype))


def draw_inputs(data):
    n = data.draw(st.sampled_from([0, 1, 2, 3, 3, 5, 25]))
    shapes = zip(data.draw(BATCHES), [(n, n), (n,), ()], strict=True)
    inputs = [draw_array(data, batch + item, data.draw(DTYPES)) for batch, item in shapes]
    dtype = np.result_type(*inputs)
    return inputs, [each.astype(complex) for each in inputs], dtype if dtype.kind in "fc" else float


def summed_to(shape, array):
    array = array.sum(axis=tuple(range(array.ndim - len(shape))))
    return array.sum(axis=tuple(np.flatnonzero(np.equal(shape, 1))), keepdims=True)


@given(st.data())
def test_value_and_jvp(data):
    inputs, exact, dtype = draw_inputs(data)
    tangents = [
        draw_array(data, x.shape, dtype) if data.draw(st.booleans()) else None for x in inputs
    ]
    (A, x, s), (dA, dx, ds) = (
        exact,
        [0 * z if t is None else t for z, t in zip(exact, tangents, strict=True)],
    )
    dy = reference(dA, x, s)[0] + reference(A, dx, s)[0] + reference(A, x, ds)[0]
    values, moved = affine().jvp(inputs, tangents)
    for found, expected in zip(
        (*values, *moved), (*reference(*exact), dy, reference(dA, x, ds)[1]), strict=True
    ):
        assert found.dtype == dtype
        assert_close(found, expected, 0)
    assert all(map(np.array_equal, inputs, exact))


@given(st.data(), st.sets(st.integers(0, 2)), st.sampled_from(["retain", "replay", None]))
def test_vjp(data, wrt, checkpoint):
    inputs, exact, dtype = draw_inputs(data)
    values = reference(*exact)
    seeds = [draw_array(data, y.shape, dtype) if data.draw(st.booleans()) else None for y in values]
    g, h = (0 * y if seed is None else seed for y, seed in zip(values, seeds, strict=True))
    A, x, s = map(np.conj, exact)
    expected = [
        np.einsum("...i,...j,...->...ij", g, x, s) + np.multiply.outer(h, np.eye(A.shape[-1])),
        np.einsum("...i,...ij,...->...j", g, A, s),
        np.einsum("...i,...ij,...j->...", g, A, x) + h,
    ]
    if checkpoint:
        gradients = affine().linearize(*inputs, checkpoint=checkpoint).vjp(*seeds, wrt=list(wrt))
    else:
        gradients = affine().vjp(inputs, seeds, wrt=list(wrt))
    for at, gradient in enumerate(gradients):
        if at in wrt:
            assert_close(gradient, summed_to(inputs[at].shape, np.asarray(expected[at])), 0)
        else:
            assert gradient is None


@given(st.data(), st.integers(1, 70), st.integers(-4, 4), st.sampled_from([1, -1]))
def test_out_may_overlap_an_input_in_any_way(data, items, shift, step):
    memory = np.array(draw_array(data, (items * 3 + 8,), "f8"))
    x, out = (memory[at : at + items * 3].reshape(items, 3) for at in (4, 4 + shift))
    A = draw_array(data, (3, 3), "f8")
    expected = reference(A, x, 2)[0]
    assert_close(affine()(A, x, 2.0, out=(out[::step], None))[0], expected, 0)
