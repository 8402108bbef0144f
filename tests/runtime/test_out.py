"""`out=` in every call that takes it. Each call is made twice, since the second skips Python."""

import numpy as np
import pytest
from numpy.testing import assert_equal
from support import assert_close, running_product, several

import symkern as sk
from symkern.generated import bimap, det, expm, matmul

VIEWS = {
    "packed": lambda shape, dtype: np.full(shape, np.nan, dtype),
    "transposed": lambda shape, dtype: np.full(shape[::-1], np.nan, dtype).T,
    "reversed": lambda shape, dtype: np.full((*shape, 2), np.nan, dtype)[::-1, ..., 1],
    "swapped": lambda shape, dtype: np.full(shape, np.nan, np.dtype(dtype).newbyteorder()),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_gradients_and_their_sums_in_any_layout(view, dtype, rng):
    for _ in range(2):
        A, B, G = (rng.normal(size=x).astype(dtype) for x in ((2, 3), (19, 3, 4), (19, 2, 4)))
        out = view(A.shape, dtype), view(B.shape, dtype)
        found = matmul.vjp((A, B), G, out=out)
        assert found[0] is out[0] and found[1] is out[1]
        assert_equal(out, matmul.vjp((A, B), G))
        assert_close(out[0], (G @ B.conj().mT).sum(0), 1e-5)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(("n", "unit"), [(2, 1), (5, 1), (3, 1j)])
def test_jacobians_in_any_layout(view, mode, n, unit, rng):
    for _ in range(2):
        A = unit * rng.normal(size=(11, n, n)) + np.eye(n)
        out = view((11, 1, n * n), A.dtype)
        found = det.jacobian(A, mode=mode, out=out)
        assert found.array is out
        cofactors = np.linalg.det(A)[:, None, None] * np.linalg.inv(A).mT
        assert_close(out, cofactors.reshape(out.shape))
        assert_close(found.value, np.linalg.det(A))


def test_an_earlier_jacobian_is_filled_again():
    x, weights = np.array([1.0, 2]), np.array([3.0, 4])
    for op, inputs in (several(), (1.5, weights)), (running_product(), ([2.0, 3, 4],)):
        earlier = op.jacobian(x, *inputs)
        for factor in 2, 3:
            op.jacobian(factor * x, *inputs, out=earlier)
            for found, expected in zip(earlier[:2], op.jacobian(factor * x, *inputs), strict=False):
                assert_equal((found.array, found.value), (expected.array, expected.value))


def test_a_gradient_of_zero_is_written_too():
    for _ in range(2):
        out = np.ones((3, 3))
        assert expm.vjp((np.eye(3),), None, out=out)[0] is out
        assert_equal(out, 0)
        out = np.ones((2, 3)), None
        bimap.vjp((np.ones((2, 3)), np.ones((0, 3, 3))), 1.0, out=out)
        assert_equal(out[0], 0)


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_a_repeat_may_overlap_where_the_first_call_did_not(shift, rng):
    A, G = rng.normal(size=(2, 3000, 3, 3))
    calls = [
        lambda x, out: expm(x, out=out),
        lambda x, out: expm.vjp((x,), G, out=out)[0],
        lambda x, out: expm.vjp((G,), x, out=out)[0],
        lambda x, out: det.jacobian(x, out=out.reshape(-1, 1, 9)).array,
    ]
    for call in calls:
        expected = call(A, np.empty_like(A))
        for _ in range(2):
            both = np.concatenate([A[:1], A, A[:1]])
            assert_equal(call(both[1:-1], both[shift : shift + len(A)]), expected)


def test_what_is_refused_stays_so_after_a_good_call():
    A, read_only = np.eye(3), np.zeros((3, 3))
    read_only.flags.writeable = False
    calls = [
        lambda out: expm(A, out=out),
        lambda out: expm.vjp((A,), A, out=out),
        lambda out: det.jacobian(A, out=out.reshape(1, -1)),
    ]
    for call in calls * 2:
        call(np.zeros((3, 3)))
        for out, error, text in (
            (read_only, sk.ParamError, "read-only"),
            (np.zeros((3, 4)), sk.ShapeError, "must have shape"),
            (np.zeros((3, 3), "f"), sk.DTypeError, "must be float64"),
            (np.ma.zeros((3, 3)), sk.DTypeError, "plain NumPy array"),
        ):
            with pytest.raises(error, match=text):
                call(out)


def test_gradients_may_interleave_but_not_share_memory():
    A, both = np.eye(2), np.zeros((2, 4))
    for _ in range(2):
        matmul.vjp((A, 2 * A), A, out=(both[:, :2], both[:, 2:]))
        assert_equal(both, np.hstack([2 * A, A]))
        with pytest.raises(sk.ParamError, match="share memory"):
            matmul.vjp((A, A), A, out=(both[:, :2], both[:, 1:3]))
        with pytest.raises(sk.ParamError, match="out for B must be None"):
            matmul.vjp((A, A), A, wrt="A", out=(None, both[:, :2]))
        with pytest.raises(sk.ShapeError, match="2 out arrays"):
            matmul.vjp((A, A), A, out=both[:, :2])


def test_a_repeat_skips_python(monkeypatch):
    A, out, J = np.eye(3), np.zeros((3, 3)), np.zeros((9, 9))
    for _ in range(2):
        expm(A, out=out), expm.vjp((A,), A, out=out), expm.jacobian(A, out=J)
        monkeypatch.delattr(type(expm._checker), "inputs", raising=False)
    assert_close(J, np.e * np.eye(9))


def test_a_call_that_has_no_out_says_so():
    with pytest.raises(sk.ParamError, match="only a call, vjp and jacobian take out"):
        matmul.jvp((np.eye(2),) * 2, (1.0, None), out=np.eye(2))


@pytest.mark.parametrize("batch", [(), (3,)])
def test_unwanted_outputs_that_share_a_place_spoil_no_other(rng, batch):
    @sk.jit
    @sk.define("(n,n)->(n,n),(n,n),(n,n)")
    def products(A):
        square, gram = A * A, A.T * A
        return square, gram, square * gram

    A, unwanted = rng.normal(size=(2, *batch, 40, 40))
    assert_close(products(A, out=(unwanted, unwanted, None))[2], A @ A @ A.mT @ A)
