"""Shapes, arrays, dtypes and errors."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal
from support import assert_close, compile64, propagate, running_product, several

import symkern as sk
from symkern.generated import bimap, expm, maximum, scale

EYE = np.eye(3)


def unaligned(array):
    raw = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    raw[...] = array
    return raw


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "list": np.ndarray.tolist,
    "Fortran": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "read-only": read_only,
}


@pytest.mark.parametrize("n", [3, 5, 30])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits(layout, n, rng):
    A, E = rng.normal(size=(2, 3, 7, n, n))
    given, seed = LAYOUTS[layout](A), LAYOUTS[layout](E)
    assert_array_equal(expm.jvp((given,), (seed,)), expm.jvp((A,), (E,)))
    assert_array_equal(expm.vjp((given,), seed), expm.vjp((A,), E))
    assert_array_equal(given, A)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_of_any_layout(layout, rng):
    A = rng.normal(size=(3, 7, 4, 4))
    out = LAYOUTS[layout](np.zeros_like(A))
    if layout in ("list", "read-only"):
        with pytest.raises(sk.SymkernError, match=r"expm: .*out"):
            expm(A, out=out)
    else:
        assert expm(A, out=out) is out
        assert_array_equal(out, expm(A))


@pytest.mark.parametrize(
    "view", [lambda B: B[:-1], lambda B: B[1:], lambda B: B[:0:-1], lambda B: B[:-1].mT]
)
def test_out_may_overlap_an_input(view, rng):
    both = rng.normal(size=(3001, 3, 3))
    expected = expm(both[:-1])
    assert_array_equal(expm(both[:-1], out=view(both)), expected)


def test_out_may_hold_a_shared_input(rng):
    X = rng.normal(size=(3000, 3, 3))
    expected = bimap(X[0], X)
    assert_array_equal(bimap(X[0], X, out=X), expected)


def test_batches_broadcast_and_gradients_take_their_inputs_shapes(rng):
    A, x, t = rng.normal(size=(2, 1, 4, 4)), rng.normal(size=(3, 4)), rng.normal(size=(5, 1, 1))
    g = rng.normal(size=(5, 2, 3, 4))
    flow = scipy.linalg.expm(A * t[..., None, None])
    assert_close(propagate()(A, x, t), (flow @ x[..., None])[..., 0])
    g_A, g_x, g_t = propagate().vjp((A, x, t), g)
    assert g_A.shape == A.shape
    assert_close(g_x, (flow.mT @ g[..., None]).sum(axis=(0, 1))[..., 0])
    assert_close(g_t, (g[..., None] * (A @ flow @ x[..., None])).sum((1, 2, 3, 4))[:, None, None])


def test_seeds_broadcast(rng):
    A, E = rng.normal(size=(3, 3)), rng.normal(size=(6, 3, 3))
    value, tangents = expm.jvp((A,), (E,))
    assert value.shape == (3, 3)
    assert_close(tangents, [scipy.linalg.expm_frechet(A, each)[1] for each in E])
    assert_close(expm.vjp((A,), E)[0], scipy.linalg.expm_frechet(A.T, E.sum(axis=0))[1])
    assert_array_equal(expm.vjp((E,), 1.0), expm.vjp((E,), np.ones_like(E)))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 4, 4), (0, 0), (5, 0, 0)])
def test_empty_batches_and_matrices(shape):
    A = np.zeros(shape)
    assert expm(A).shape == expm.jvp((A,), (A,))[1].shape == expm.vjp((A,), A)[0].shape == shape
    assert expm.linearize(A).vjp(A)[0].shape == shape
    assert expm.jacobian(A).array.shape == (*shape[:-2], shape[-1] ** 2, shape[-1] ** 2)


def test_an_empty_sum_is_zero():
    assert_array_equal(bimap(np.ones((2, 0)), np.ones((3, 0, 0))), np.zeros((3, 2, 2)))
    assert_array_equal(bimap.vjp((EYE, np.ones((0, 3, 3))), 1.0)[0], 0 * EYE)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.float32(1), 2.5, "float32"),
        (np.ones(2, "float32"), np.ones(2), "float64"),
        (np.ones(2, "float32"), np.float64(2), "float64"),
        (np.ones(2, "float32"), np.ones(2, "int8"), "float32"),
        (np.ones(2, "float32"), np.ones(2, "int64"), "float64"),
        (np.ones(2, "float16"), 2, "float32"),
        (np.ones(2, "uint8"), np.ones(2, bool), "float64"),
        (-np.ones(2, ">i2"), -3, "float64"),
        (True, 10**30, "float64"),
    ],
)
def test_the_inputs_decide_the_dtype(a, b, expected):
    value, tangent = maximum.jvp((a, b), (np.float64(1), None))
    assert value.dtype == tangent.dtype == maximum.vjp((a, b), np.float64(1))[0].dtype == expected
    assert_array_equal(value, np.maximum(np.asarray(a, float), np.asarray(b, float)))


def test_a_parameter_never_widens():
    assert scale(np.float32(1), scale=np.float64(2)).dtype == "float32"


def test_a_dtype_that_was_not_built():
    double = sk.define("()->()", name="double")(lambda x: 2 * x)
    assert compile64(double)(np.float32(1)).dtype == "float64"
    with pytest.raises(sk.DTypeError, match=r"double: built for float32.*x is float64"):
        sk.compile(double, dtypes=["float32"])(np.ones(2))


def test_several_outputs():
    op, x, weights = several(), np.array([1.0, 2.0]), np.array([3.0, 4.0])
    outputs, tangents = op.jvp((x, np.e, weights), (x, None, None), gain=3)
    assert outputs._fields == tangents._fields == ("scaled", "energy", "total")
    np.testing.assert_equal(outputs, (3 * x, 19, 3))
    np.testing.assert_equal(tangents, (3 * x, 38, None))
    np.testing.assert_equal(
        op.vjp((x, 1.0, weights), (None, 1.0, None)), (2 * x * weights, 0, None)
    )
    np.testing.assert_equal(op.vjp((x, 1.0, weights), (x, 1.0, 5.0), wrt="s"), (None, 10, None))
    out = (np.zeros(2), None, np.zeros(()))
    assert op(x, 1.0, weights, out=out).total is out[2]
    assert [slot.differentiable for slot in op.input_schema] == [True, True, False]
    assert [slot.auxiliary for slot in op.output_schema] == [False, False, True]


def test_none_is_a_true_zero():
    """An infinite derivative times it would be NaN."""
    x = np.ones(2)
    assert_array_equal(several().jvp((x, 0.0, x), (None, None, None))[1].scaled, [0, 0])
    assert_array_equal(several().vjp((x, 0.0, x), (None, 1.0, None))[0], [2, 2])


BAD_CALLS = [
    (lambda: expm(np.ones((2, 3))), sk.ShapeError, r"expm: A must .*\(\.\.\.,n,n\), got \(2, 3\)"),
    (lambda: expm(np.ones(3)), sk.ShapeError, r"expm: A .* got \(3,\)"),
    (lambda: bimap(EYE, np.eye(2)), sk.ShapeError, r"bimap: X .* with n=3, got \(2, 2\)"),
    (lambda: maximum([1, 2], [1, 2, 3]), sk.ShapeError, r"\(2,\) of a, \(3,\) of b"),
    (lambda: expm([[1, 2], [3]]), sk.ShapeError, "A is not a rectangular"),
    (lambda: bimap(EYE), sk.ShapeError, r"expected 2 inputs \(W, X\), got 1"),
    (lambda: expm.jvp(EYE, EYE), sk.ShapeError, "expected a tuple of 1 input"),
    (lambda: expm.jvp((EYE,), ()), sk.ShapeError, "expected 1 tangent"),
    (lambda: expm.vjp((EYE,), np.eye(2)), sk.ShapeError, "cotangent of output must broadcast"),
    (lambda: expm(EYE, out=np.eye(2)), sk.ShapeError, r"out must have shape \(3, 3\)"),
    (lambda: expm.output_shapes((2, 3)), sk.ShapeError, r"got \(2, 3\)"),
    (lambda: expm.output_shapes(3), sk.ShapeError, "tuple of lengths"),
    (lambda: expm.validate_inputs(np.ones(2)), sk.ShapeError, "A must have shape"),
    (lambda: maximum(1j, 1), sk.DTypeError, "maximum: .*complex"),
    (lambda: scale("1"), sk.DTypeError, "x must hold .*<U1"),
    (lambda: scale(None), sk.DTypeError, "got NoneType"),
    (lambda: scale(np.ma.ones(2)), sk.DTypeError, "masked"),
    (lambda: expm(EYE, out=EYE.astype("float32")), sk.DTypeError, "out must be float64"),
    (lambda: scale(1, scael=2), sk.ParamError, "'scael'. Did you mean 'scale'"),
    (lambda: scale.vjp((1,), 1, scael=2), sk.ParamError, "'scael'"),
    (lambda: scale.validate_inputs(1, scael=2), sk.ParamError, "'scael'"),
    (lambda: scale(1, scale=[1, 2]), sk.ParamError, "real scalar, got list"),
    (lambda: bimap.vjp((EYE, EYE), EYE, wrt="Y"), sk.ParamError, "wrt='Y'.*W, X"),
    (lambda: bimap.vjp((EYE, EYE), EYE, wrt=[2]), sk.ParamError, "wrt=2"),
    (lambda: several().jacobian([1], 1, [1], wrt="weights"), sk.ParamError, "nondiff"),
    (lambda: expm.jacobian(EYE, mode="backward"), sk.ParamError, "unknown mode 'backward'"),
    (lambda: expm.linearize(EYE, checkpoint="keep"), sk.ParamError, "unknown checkpoint"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS)
def test_a_bad_call_names_its_cause(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, TypeError if kind is sk.DTypeError else ValueError)


def test_a_mode_that_was_not_built_says_how_to_get_it():
    op = compile64(sk.define("()->()", name="plain", modes=["forward"])(lambda x: x + 1))
    assert not op.supports_autograd
    with pytest.raises(sk.BuildError, match=r"sk.compile\(op, modes=\('forward', 'vjp'\)\)"):
        op.vjp((1.0,), 1.0)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: sk.ops.scale(x[0]), r"write op\.definition\(\.\.\.\)"),
        (lambda x: sk.ops.scale(1, scale=x[0]), r"write op\.definition\(\.\.\.\)"),
        (lambda x: sk.ops.det([[x[0], 1], [1, x[1]]]), r"write op\.definition\(\.\.\.\)"),
        (lambda x: running_product()(1, x)[0], r"write op\.definition\(\.\.\.\)"),
    ],
)
def test_compiled_code_inside_a_definition(function, advice):
    with pytest.raises(sk.DefinitionError, match=f"runs on numbers only.*{advice}"):
        sk.define("(2)->()", name="outer")(function)
