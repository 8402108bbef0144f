import pytest
from support import TOLERANCE, assert_close, each_kernel

from symkern.generated import bimap


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 3), (3, 3), (4, 8), (7, 5), (16, 22), (30, 41)])
def test_value_and_gradients_for_a_non_symmetric_X(m, n, shared, dtype, rng):
    shapes = ((m, n) if shared else (37, m, n), (37, n, n), (37, m, m))
    W, X, G = (rng.normal(size=shape).astype(dtype).astype(float) for shape in shapes)
    g_W = G @ W @ X.mT + G.mT @ W @ X
    for op in each_kernel(bimap, dtype, m=m, n=n):
        inputs = W.astype(dtype), X.astype(dtype)
        assert_close(op(*inputs), W @ X @ W.mT, TOLERANCE[dtype])
        gradients = op.vjp(inputs, G)
        assert_close(gradients[0], g_W.sum(axis=0) if shared else g_W, TOLERANCE[dtype])
        assert_close(gradients[1], W.mT @ G @ W, TOLERANCE[dtype])
