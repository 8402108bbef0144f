"""A call with the layouts of an earlier one skips the checks, and must not differ from it."""

import numpy as np
import pytest
from numpy.testing import assert_equal
from support import several

import symkern as sk
from symkern.generated import bimap, det, scale

CALLS = [
    lambda W, X, x: bimap(W, X),
    lambda W, X, x: bimap.jvp((W, X), (None, X[0])),
    lambda W, X, x: bimap.vjp((W, X), x),
    lambda W, X, x: bimap.vjp((W, X), X[:, :2, :2], wrt=["X"]),
    lambda W, X, x: bimap.hvp((W, X), (W, None), x),
    lambda W, X, x: bimap.jacobian(W, X, wrt=[1, 0]).array,
    lambda W, X, x: det.jacobian(X + 1j).array,
    lambda W, X, x: det.value_and_grad(X),
    lambda W, X, x: scale(X.astype("f2"), scale=x),
    lambda W, X, x: several().jvp((W, abs(x), W), (None, 2, None), gain=x),
]


@pytest.mark.parametrize("call", CALLS)
def test_other_values_in_the_same_layouts(call, rng):
    arguments = [
        (rng.normal(size=(2, 3)), rng.normal(size=(11, 3, 3)), rng.normal()) for _ in range(3)
    ]
    repeated = [call(*each) for each in arguments]
    for each, found in zip(arguments, repeated, strict=True):
        for op in (bimap, det, scale, several()):
            op._set_up(op._engine.recipe, op._engine.kernels)  # Forgets the jobs.
        assert_equal(found, call(*each))


def test_a_repeated_call_skips_python(monkeypatch):
    A = np.eye(3)
    det.vjp((A,), 1.0)
    monkeypatch.delattr(type(det._checker), "inputs")
    assert_equal(det.vjp((2 * A,), 0.5), [2 * A])


def test_converted_arguments_share_a_job_only_if_they_compute_alike():
    x = np.ones(2, "f")
    for _ in range(2):
        assert sk.ops.maximum(x, True).dtype == "f"
        assert sk.ops.maximum(x, [2.0, 0]).dtype == "d"
        assert sk.ops.maximum(np.float32(1), 2.0).dtype == "f"
        assert sk.ops.maximum(np.float32(1), np.array(2.0)).dtype == "d"
        assert_equal(sk.ops.matmul.vjp(([[2]], [[3]]), 1, wrt=range(1)), (3, None))
        assert_equal(sk.ops.matmul.vjp(([[2]], [[3]]), 1, wrt=range(1, 2)), (None, 2))


def test_one_array_in_two_places_is_not_remembered_as_one():
    A = np.eye(2)
    sk.ops.matmul(A, A)
    assert_equal(sk.ops.matmul(2 * A, 3 * A), 6 * A)


def test_faults_are_found_every_time():
    A = np.zeros((2, 2))
    det.vjp((A,), 1.0, wrt=0), scale(A, scale=2.0)
    for _ in range(2):
        with pytest.warns(RuntimeWarning) as caught:
            sk.ops.inv(A)
        assert caught[0].filename == __file__
        for call in (
            lambda: det.vjp((A,), 1.0, wrt=False),
            lambda: scale(A, scal=2.0),
            lambda: scale(A, scale=2j),
        ):
            with pytest.raises(sk.ParamError):
                call()
