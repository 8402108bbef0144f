import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal
from support import assert_close, each_kernel, several

import symkern as sk
from symkern.generated import bimap, expm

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
