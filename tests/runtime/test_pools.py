"""Memory that is kept between calls. These tests count with glibc."""

import json
import pickle
import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_script

from symkern.generated import maximum

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

PRELUDE = """
        import ctypes, json, resource, numpy as np, symkern as sk

        class Info(ctypes.Structure):
            _fields_ = [(str(at), ctypes.c_int) for at in range(10)]

        libc = ctypes.CDLL(None)
        libc.mallinfo.restype = Info

        def mapped():
            return getattr(libc.mallinfo(), "4")

        def in_use():
            return mapped() + getattr(libc.mallinfo(), "7")
"""


@needs_glibc
def test_repeated_calls_get_no_fresh_pages_in_a_dask_worker():
    """Without the pools, each of these calls faults in 60 pages or more."""
    script = """
        sk.set_num_threads(1)
        x, A = np.ones((4, 25_000)), np.eye(64)
        maximum, expm, faults = sk.ops.maximum, sk.ops.expm, {}
        calls = {
            "a result": lambda: maximum(x, x),
            "two results": lambda: maximum.vjp((x, x), x),
            "copies": lambda: maximum.linearize(x, x).vjp(x),
            "partial sums": lambda: maximum.vjp((x[0], x), x, wrt=0),
            "a workspace": lambda: expm.vjp((A,), A),
        }
        for name, call in calls.items():
            call(), call()
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(50):
                call()
            faults[name] = (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / 50
        print(json.dumps(faults))
    """
    environment = {"MALLOC_TRIM_THRESHOLD_": 65536, "OPENBLAS_NUM_THREADS": 1}
    faults = json.loads(run_script(PRELUDE + script, env=environment))
    assert max(faults.values()) < 5, faults


@needs_glibc
def test_the_allocator_is_left_alone_and_little_is_kept():
    script = """
        sk.ops.maximum(1.0, 2.0)
        before, block = mapped(), np.empty(12 << 20, np.uint8)
        print(mapped() - before >= block.nbytes)  # as glibc does, unless its threshold has risen

        before, kept = in_use(), []
        for count, items in (300, 10_000), (12, 1_000_000), (4, 4_000_000), (1, 9_000_000):
            results = [sk.ops.maximum(np.broadcast_to(1.0, items), 2.0) for _ in range(count)]
            del results
            kept.append(in_use() - before)
        print(max(kept), np._core.multiarray.get_handler_name())
    """
    is_mapped, kept, handler = run_script(PRELUDE + script).split()
    assert (is_mapped, handler) == ("True", "default_allocator")
    assert int(kept) < 65 << 20


def test_results_are_ordinary_arrays(rng):
    live = []
    for items in rng.integers(8_000, 30_000, 200):
        x = rng.normal(size=items)
        live.append((maximum(x, 0.0), np.maximum(x, 0)))
        if len(live) > 5:
            result, expected = live.pop(rng.integers(5))
            assert result.flags.owndata
            assert result.base is None
            assert_array_equal(pickle.loads(pickle.dumps(result)), expected)
            for each in (result, expected):
                each.resize(items // 2 * (items % 4), refcheck=False)
            assert_array_equal(result, expected)
