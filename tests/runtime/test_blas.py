"""With a SciPy whose BLAS takes 64-bit integers."""

import ctypes
import importlib
import re

import numpy as np
import pytest
from support import assert_close, compile64, definite

import symkern as sk
from symkern.runtime import scipy_routines
from symkern.runtime.op import engine_of


@pytest.fixture(autouse=True)
def _wide_integers(monkeypatch):
    """The capsules get the signatures of such a build, and a routine that computes nothing."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    new_capsule, names = prototype(("PyCapsule_New", ctypes.pythonapi)), []
    for library in ("blas", "lapack"):
        module, capsules = importlib.import_module(f"scipy.linalg.cython_{library}"), {}
        for name, capsule in module.__pyx_capi__.items():
            names.append(re.sub(r"\bint\b", "int64_t", repr(capsule).split('"')[1]).encode())
            capsules[name] = new_capsule(ctypes.CDLL(None).getpid, names[-1], None)
        monkeypatch.setattr(module, "__pyx_capi__", capsules)
    scipy_routines.takes_32_bit_integers.cache_clear()
    yield
    scipy_routines.takes_32_bit_integers.cache_clear()


def test_large_matrices_run_in_lanes(rng):
    solve, eigvalsh = (
        sk.Op(engine_of(sk.ops.get(x)).kernels.folder) for x in ("solve", "eigvalsh")
    )
    A, B = definite(rng, 100, 100), rng.normal(size=(100, 2))
    assert solve.kernel_for(A, B).lanes > 1
    assert_close(solve(A, B), np.linalg.solve(A, B))
    assert_close(solve.vjp((A, B), B)[1], np.linalg.solve(A.T, B))
    assert_close(eigvalsh(A), np.linalg.eigvalsh(A))
    assert sk.verify(solve, sizes=[{"n": 2, "k": 1}], dtypes=["float64"]).ok


def test_a_large_fixed_size_runs_on_the_general_kernel(rng):
    op, A = sk.jit(sk.define("(n,n)->(n,n)")(lambda A: A * A)), rng.normal(size=(100, 100))
    assert_close(op(A), A @ A)
    assert op.kernel_for(A).kind == "general"


def test_an_op_with_no_kernel_in_lanes_is_refused():
    op = compile64(sk.define("(100,100)->(100,100)", name="square", modes=[])(lambda A: A * A))
    with pytest.raises(sk.BuildError, match=r"square needs BLAS with 32-bit .* name the sizes"):
        op(np.eye(100))
