"""Reproducibility, threads, bad items and memory."""

import multiprocessing
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from support import TOLERANCE, assert_close, each_kernel, run_script, several

import symkern as sk
from symkern.generated import bimap, expm


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_an_item_does_not_depend_on_its_neighbours(dtype, rng):
    A, E = rng.normal(size=(2, 4, 4)).astype(dtype)
    for op in each_kernel(expm, dtype, n=4):
        expected = [*op.jvp((A,), (E,)), *op.vjp((A,), E)]
        for length in range(1, 35):
            scales = rng.choice([0, 1e-9, 1, 9, 1e4, np.nan, np.inf], (length, 1, 1))
            batch, at = (scales * rng.normal(size=(length, 4, 4))).astype(dtype), length // 2
            batch[at] = A
            with np.errstate(invalid="ignore"):  # The largest finite neighbours overflow.
                found = [*op.jvp((batch,), (E,)), *op.vjp((batch,), E)]
            assert_array_equal([each[at] for each in found], expected)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shared", [(4, 8), (3, 1, 4, 8), (9001, 4, 8)])
def test_the_thread_count_does_not_show(shared, dtype, rng, set_threads):
    shapes = (shared, (3, 9001, 8, 8), (3, 9001, 4, 4))
    W, X, G = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    results = []
    for count in (1, 2, 7):
        set_threads(count)
        results.append((bimap(W, X), *bimap.vjp((W, X), G)))
    assert_equal(results[1], results[0])
    assert_equal(results[2], results[0])


def test_a_float32_sum_over_a_million_items_stays_accurate(rng):
    W, X = rng.uniform(size=(2, 3)).astype("f4"), rng.uniform(size=(10**6, 3, 3)).astype("f4")
    total = X.sum(axis=0, dtype=float)
    assert_close(bimap.vjp((W, X), 1.0, wrt="W")[0], np.ones((2, 2)) @ W @ (total + total.T), 1e-6)


@pytest.mark.parametrize("where", [0, 299_999])
def test_a_bad_item_is_reported_as_numpy_would(where, set_threads):
    set_threads(4)
    x, s = np.ones(8), np.full(300_000, np.e)
    s[where] = -1
    with pytest.warns(RuntimeWarning, match="invalid value encountered in several") as caught:
        scaled = several()(x, s, x).scaled
    assert [each.filename for each in caught] == [__file__]
    assert np.isnan(scaled[where]).all()
    assert (np.delete(scaled, where, axis=0) == 2).all()
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        several().vjp((x, s, x), (1.0, None, None))
    with np.errstate(invalid="ignore"):
        several()(x, s, x)


def test_nan_passes_quietly():
    assert np.isnan(several()([1.0], np.nan, [1.0]).scaled).all()


def test_calls_from_several_python_threads(rng):
    batches = rng.normal(size=(16, 5000, 3, 3))
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(expm, batches)), expm(batches))


def test_after_fork(rng, set_threads):
    set_threads(2)
    A = rng.normal(size=(50_000, 3, 3))
    expected = expm(A)
    with (
        warnings.catch_warnings(action="ignore"),
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        assert_array_equal(pool.apply_async(expm, (A,)).get(timeout=60), expected)


def test_ctrl_c_stops_a_long_call():
    """Left alone, the call would take hours."""
    script = """
        import os, signal, threading, numpy as np, symkern as sk
        A = np.eye(8)
        cotangents = np.broadcast_to(A, (10**10, 8, 8))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            sk.ops.expm.vjp((A,), cotangents)
        except KeyboardInterrupt:
            print("stopped", round(sk.ops.expm(A)[0, 0], 3))
    """
    assert run_script(script) == "stopped 2.718"


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_the_workspace_does_not_grow_with_the_batch(layout, set_threads):
    set_threads(2)
    A = layout(np.ones((400_000, 4, 4)))
    tracemalloc.start()
    try:
        (gradient,) = expm.vjp((A,), A)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert gradient.nbytes <= peak < gradient.nbytes + 500_000


def test_thread_settings(set_threads):
    set_threads(3)
    assert sk.get_num_threads() == 3
    for bad in (0, 1.5, True, "2"):
        with pytest.raises(sk.ParamError, match="positive integer"):
            sk.set_num_threads(bad)
    script = "import symkern; print(symkern.get_num_threads())"
    assert run_script(script, env={"SYMKERN_NUM_THREADS": 5}) == "5"
