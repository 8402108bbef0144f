"""Memory, and inputs at the limits of what can be addressed."""

import threading
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from support import assert_close, compile64, run_script

import symkern as sk
from symkern import symbolic as sy
from symkern.generated import expm


def test_ten_million_items_need_little_beside_their_outputs():
    script = """
        import resource, numpy as np, symkern as sk
        def peak():
            return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        A = np.full((10**7, 4, 4), 0.25, "f4")
        sk.ops.expm(A[:9])
        before, result = peak(), sk.ops.expm(A)
        print(peak() - before - result.nbytes, result[-1].sum() / np.e)
    """
    extra, total = map(float, run_script(script).split())
    assert extra < 32e6
    assert_close(total, 4, 1e-5)


def test_many_calls_leak_nothing():
    A, bad = np.eye(3), np.ones((2, 3))

    def calls(count):
        for _ in range(count):
            expm(A), expm.vjp((A,), A), expm.jvp([A.T], [1]), expm.linearize(A).vjp(A)
            with pytest.raises(sk.ShapeError):
                expm(bad)

    calls(100)
    tracemalloc.start()
    try:
        calls(20_000)
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["expm", "logeig", "det"])
def test_a_big_workspace_is_not_on_the_stack(name):
    op, results = sk.ops.get(name), []
    A = np.broadcast_to(np.eye(20), (64, 20, 20)) + 0
    expected = op.hvp((A,), (A,), 1.0)
    before = threading.stack_size(128 * 1024)
    try:
        thread = threading.Thread(target=lambda: results.append(op.hvp((A,), (A,), 1.0)))
        thread.start()
        thread.join()
    finally:
        threading.stack_size(before)
    np.testing.assert_equal(results, [expected])


@pytest.mark.parametrize("transposed", [False, True])
def test_offsets_past_four_gigabytes(transposed, tmp_path, rng):
    """In a sparse file, of which only the pages in use exist."""
    memory = np.memmap(tmp_path / "sparse", float, "w+", shape=(19, 2**25))
    A, out = memory[:, :16].reshape(19, 4, 4), memory[:, 16:32].reshape(19, 4, 4)
    A[...] = rng.normal(size=A.shape)
    A, out = (A.mT, out.mT) if transposed else (A, out)
    np.testing.assert_array_equal(expm(A, out=out), expm(A.copy()))


def test_what_cannot_fit_is_refused_at_once():
    def huge(*shape):
        return np.broadcast_to(1.0, shape)

    for call in (
        lambda: expm.jacobian(huge(2000, 2000)),
        lambda: sk.ops.det.hessian(huge(2000, 2000)),
        lambda: sk.ops.det(huge(10**6, 10**6)),
        lambda: expm(huge(10**6, 10**6)),
        lambda: expm(huge(10**12, 4, 4)),
        lambda: sk.ops.matmul(huge(1, 2**31), huge(2**31, 1)),
        lambda: sk.ops.eigvalsh(huge(40_000, 40_000)),
    ):
        with pytest.raises(sk.ShapeError, match="too large"):
            call()


@pytest.mark.parametrize(
    ("signature", "n", "function"),
    [
        ("(n,n)->(n,n)", 100_000, lambda A: 2 * A),
        ("(100000,100000)->()", None, lambda A: sy.norm(A)),
        ("(n)->()", 100_000, lambda x: sy.norm(x * x.T)),
        ("(100000,n)->()", None, lambda A: sy.norm(A * A.T)),
        ("(n,n)->()", 400, lambda A: sy.norm(sp.KroneckerProduct(A, A))),
    ],
)
def test_a_huge_matrix_of_fixed_size_is_refused(signature, n, function):
    with pytest.raises(sk.DefinitionError, match=r"huge: .* too large.* 2,147,483,647 entries"):
        sk.compile(sk.define(signature, name="huge", sizes=[{"n": n}] if n else [])(function))


def test_large_fixed_sizes_below_the_limit():
    """The larger one's workspace has offsets beyond 32 bits."""

    @sk.define("(m,n),(m,n)->()", sizes=[{"m": 100_000, "n": 1}, {"m": 46_340, "n": 46_340}])
    def large(A, B):
        return sy.norm(A + B) * sy.norm(A - B)

    op, A = compile64(large), np.ones((100_000, 1))
    assert op.kernel_for(A, A).kind == "fixed"
    assert_close(op(A, 2 * A), 300_000)
