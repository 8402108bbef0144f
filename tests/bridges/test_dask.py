import numpy as np
import pytest
from support import (
    assert_close,
    cubes,
    indexed,
    indexed_by,
    indexed_inputs,
    misfit,
    misfit_in,
    mixed,
    normal,
    run_script,
    running_product,
    taken_inputs,
)

import symkern as sk
from symkern.runtime import threads
from symkern.runtime.engine import Engine

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")
pytest.importorskip("distributed")


def refuse_to_compute(*_, **__):
    raise AssertionError("it should have stayed lazy")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_every_mode_stays_lazy_and_agrees(dtype, rng):
    A, x, data = (normal(rng, *shape, dtype=dtype) / 2 for shape in ((2, 2), (7, 1, 2), (2,)))
    eager = A, x, rng.uniform(size=5), data
    lazy = A, da.from_array(x, (3, 1, 1)), da.from_array(eager[2], 2), da.from_array(data)
    G, op = normal(rng, 7, 5, 2, dtype=dtype), mixed()
    calls = [
        lambda inputs, G: op(*inputs, gain=0.5),
        lambda inputs, G: op.jvp(inputs, (None, G, 1.0, None))[1],
        lambda inputs, G: op.vjp(inputs, (G, 1.0, None)),
        lambda inputs, G: op.vjp(eager, (G, None, None), wrt="t"),
        lambda inputs, G: op.hvp(inputs, (A, None, None, None), (G, None, None)),
        lambda inputs, G: running_product().vjp((0.5, G.real), (1.0, G.real)),
    ]
    for call in calls:
        with dask.config.set(scheduler=refuse_to_compute):
            results = call(lazy, da.from_array(G, (4, 5, 2)))
        for found, expected in zip(results, call(eager, G), strict=True):
            if expected is None:
                assert found is None
            else:
                assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
                assert_close(found.compute(), expected)


def test_integers(rng):
    P, x, k = indexed_inputs(rng)
    lazy = P, x, da.from_array(k, 2)
    for found, expected in zip(indexed()(*lazy), indexed_by(np)(P, x, k), strict=True):
        assert found.dtype == expected.dtype
        assert_close(found.compute(), expected)
    expected, at = np.zeros_like(P), (k, x.argmax(-1))
    np.add.at(expected, at, x[range(5), k] * np.cos(P[at] * x[range(5), k]))
    assert_close(indexed().value_and_grad(*lazy)[1][0].compute(), expected)
    with pytest.raises(sk.DTypeError, match=r"\bk\b"):
        indexed()(P, x, da.ones(5))


def test_one_item_and_weak_scalars():
    assert_close(sk.ops.expm(da.zeros((2, 2), chunks=1)).compute(), np.eye(2))
    assert sk.ops.maximum(da.ones(3, dtype="f4"), 2.0).compute().dtype == "f4"


def test_errors_come_before_any_computing():
    A = da.ones((4, 2, 2), chunks=2)
    for call, error in [
        (lambda: sk.ops.expm(A[:, :1]), sk.ShapeError),
        (lambda: sk.ops.expm(A[A[:, 0, 0] > 0]), sk.ShapeError),
        (lambda: sk.ops.expm.vjp((A,), np.ones(3)), sk.ShapeError),
        (lambda: sk.ops.scale(A, factor=2), sk.ParamError),
        (lambda: sk.ops.expm.jacobian(A), sk.DTypeError),
    ]:
        with dask.config.set(scheduler=refuse_to_compute), pytest.raises(error):
            call()


def test_a_task_starts_no_threads(set_threads, monkeypatch):
    set_threads(8)
    seen, limit = [], threads.get_num_threads
    monkeypatch.setattr(Engine, "thread_limit", lambda _: seen.append(limit()) or seen[-1])
    sk.ops.expm(da.ones((50_001, 5, 5))).compute()
    assert seen == [1] and limit() == 8


def test_on_worker_processes_with_more_data_than_their_memory():
    """The op is defined in a session that the workers cannot import, as in a notebook."""
    script = """
        import dask.array as da, numpy as np, symkern as sk
        from distributed import Client, LocalCluster
        define = sk.define("(4,4),(4,4)->()", dtypes=["f8"])
        op = sk.compile(define(lambda W, X: sk.symbolic.dot(W, X * X)))
        X = da.random.default_rng(0).random((8_000_000, 4, 4), chunks=(100_000, 4, 4))
        options = dict(host="127.0.0.1", n_workers=2, threads_per_worker=1, memory_limit="700MB")
        with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster):
            gradient = op.vjp((np.eye(4), X), 1.0, wrt="W")[0].compute()
        print(X.nbytes, *gradient[0, :2] / len(X))
    """
    size, diagonal, other = map(float, run_script(script).split())
    assert size > 1e9
    assert_close([diagonal, other], [1 / 3 + 3 / 4, 1], 1e-3)


def test_an_op_that_builds_on_demand(rng):
    x = rng.normal(size=(12, 2))
    (gradient,) = cubes().vjp((da.from_array(x, (3, 2)),), 1.0)
    for scheduler in "threads", "processes":
        assert_close(gradient.compute(scheduler=scheduler, num_workers=2), 3 * x**2)


def test_a_warning_says_that_it_counts_within_a_chunk():
    X = np.ones((20, 1, 1))
    X[17] = -1
    with pytest.warns(RuntimeWarning, match="first at item 7 of a chunk"):
        sk.ops.cholesky(da.from_array(X, 10)).compute(scheduler="synchronous")


def test_taken_inputs(rng):
    table, cells, picks, s = taken_inputs(rng)
    move, seeds = rng.normal(size=table.shape), rng.normal(size=(7, 2))
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = sk.take(table, da.from_array(cells, 3)), sk.take(da.from_array(table, 2), picks), s
        value, tangent = (each[0] for each in misfit().jvp(lazy, (move, move, None)))
        of_cells, of_picks, _ = misfit().vjp(lazy, (seeds, None))
    moved = table + 1e-30j * move
    expected = misfit_in(np, moved[cells], moved[picks], s)
    assert_close(value.compute(), expected.real)
    assert_close(tangent.compute(), 1e30 * expected.imag)
    assert_close(
        np.vdot((of_cells + of_picks).compute(), move), 1e30 * np.vdot(seeds, expected).imag
    )

    with pytest.raises(sk.ShapeError, match="out of range: it is 9"):
        misfit()(sk.take(table, da.full((7, 2), 9)), table[0], s)[0].compute()
    with pytest.raises(sk.ShapeError, match="must fit in one item"):
        misfit()(table, table[0], sk.take(table, da.from_array(picks)))
    with pytest.raises(sk.ShapeError, match="no further axes"):
        misfit().jvp(lazy, (move[None, None], None, None))
