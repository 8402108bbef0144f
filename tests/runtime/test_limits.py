"""Memory, and inputs at the limits of what can be addressed."""

import threading
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from support import assert_close, compile64, cubes, run_script, running_product

import symkern as sk
from symkern import symbolic as sy
from symkern.generated import det, expm, maximum
from symkern.runtime import memory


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


def huge(*shape, dtype=float):
    return np.broadcast_to(np.ones((), dtype), shape)


def test_what_cannot_fit_is_refused_at_once():
    A, column, row = np.eye(4), huge(10**10, 1), huge(10**10)
    for call in (
        lambda: expm.jacobian(huge(2000, 2000)),
        lambda: sk.ops.det.hessian(huge(2000, 2000)),
        lambda: sk.ops.det(huge(10**6, 10**6)),
        lambda: expm(huge(10**6, 10**6)),
        lambda: expm(huge(10**12, 4, 4)),
        lambda: sk.ops.matmul(huge(1, 2**31), huge(2**31, 1)),
        lambda: sk.ops.eigvalsh(huge(40_000, 40_000)),
        # Copies of arguments.
        lambda: expm.linearize(huge(10**12, 4, 4)),
        lambda: cubes().linearize(huge(10**12, 2)),
        lambda: running_product().linearize(1.0, huge(10**12)),
        lambda: expm.jvp((A,), (huge(10**12, 4, 4, dtype="f2"),)),
        lambda: expm.vjp((A,), np.broadcast_to(A, (10**12, 4, 4)), out=A),
        # Counts beyond 64 bits.
        lambda: maximum.jvp((column, row), (1.0, 1.0)),
        lambda: maximum.hvp((1.0, 1.0), (column, None), row),
        lambda: expm.vjp((huge(10**6, 10**6),), huge(10**10, 1, 1)),
        lambda: expm.jacobian(huge(0, 10**5, 10**5)),
        lambda: det.hessian(huge(0, 10**5, 10**5)),
        lambda: running_product().vjp((1.0, huge(2**59)), (1.0, None), wrt=0),
    ):
        with pytest.raises(sk.ShapeError, match="too large"):
            call()


def test_results_that_fit_only_one_at_a_time_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "_physical_bytes", lambda: 10**6)
    x = np.ones(99_991)
    assert maximum(x, x).shape == x.shape
    with pytest.raises(MemoryError, match="the set of results is too large"):
        maximum.jvp((x, x), (x, x))


def test_a_batch_has_as_many_axes_as_numpy_allows(rng):
    A, E, ones = rng.normal(size=(2, 1, 2, 2)), rng.normal(size=(3, 2, 2)), (1,) * 60
    for call in (
        lambda A: expm.jvp((A,), (E,))[1],
        lambda A: expm.vjp((A,), E)[0],
        lambda A: expm.hvp((A,), (E,), 1.0)[0],
        lambda A: expm.linearize(A).jvp(E),
        lambda A: sk.ops.matmul.jacobian(A, E).array,
        lambda A: det.hessian(A),
        lambda A: running_product().vjp((E[..., 0], A), (1.0, 1.0))[1],
    ):
        found, expected = call(A.reshape(2, *ones, 1, 2, 2)), call(A)
        assert found.shape == (2, *ones, *expected.shape[1:])
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)
    with pytest.raises(sk.ShapeError, match="do not broadcast"):
        maximum(np.ones((*ones, 2)), np.ones(3))
    with pytest.raises(sk.ShapeError, match="maximum: a result needs 65 axes, and NumPy allows 64"):
        maximum.jacobian(np.ones((1,) * 63), 1.0)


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
