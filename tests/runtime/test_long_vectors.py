"""One long vector, in vectors along it, against NumPy and SciPy."""

from functools import cache

import numpy as np
import pytest
import scipy.special
import sympy as sp
from support import TOLERANCE, assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy


@cache
def summaries():
    @sk.define("(n),(2,n)->(),(),(),(n),()", sizes=[{"n": 200}])
    def summaries(x, A):
        """Reductions that share loops, that read each other, and that read a view."""
        rolled = sy.vstack(x[1:], x[:1])
        centred = sy.elementwise(lambda a: a - sy.sum(x) / x.rows, rolled)
        logarithms = sy.sum(sy.elementwise(sp.log, A))
        return sy.logsumexp(x), sy.max(x), sy.dot(centred, x), centred, logarithms

    return sk.compile(summaries)


@pytest.mark.parametrize("n", [1, 15, 63, 64, 65, 200, 1031])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reductions_and_their_gradients(rng, dtype, n):
    x, A = normal(rng, n, dtype=dtype), rng.uniform(1, 2, (2, n)).astype(dtype)
    centred = np.roll(x, -1) - x.mean()
    logarithms = np.log(A.astype(float)).sum()
    expected = scipy.special.logsumexp(x), x.max(), centred @ x, centred, logarithms
    gradient = scipy.special.softmax(x) + (x == x.max()) + centred + np.roll(x, 1) - x.mean()
    given = x.astype(dtype), A
    given[0].flags.writeable = False
    for op in each_kernel(summaries(), dtype, n=n):
        for found, right in zip(op(*given), expected, strict=True):
            assert_close(found, right, 3 * TOLERANCE[dtype])
        g_x, g_A = op.vjp(given, (1.0, 1.0, 1.0, None, 1.0))
        assert_close(g_x, gradient, TOLERANCE[dtype])
        assert_close(g_A, 1 / A, TOLERANCE[dtype])


@pytest.mark.parametrize("at", [0, 17, 63, 64, 191, 199])
def test_an_extreme_a_nan_and_a_fault_count_wherever_they_lie(at):
    for op in each_kernel(summaries(), n=200):
        x, A = np.full(200, -3.0), np.ones((2, 200))
        x[at] = -2
        assert op(x, A)[1] == -2
        x[at] = np.nan
        assert np.isnan(op(x, A)[:3]).all()
        A[1, at] = -1
        with pytest.warns(RuntimeWarning):
            op(x, A)


def test_one_item_leaves_the_lanes():
    assert summaries().kernel_for(np.ones(200), np.ones((2, 200)))[::2] == ("fixed", 1)
