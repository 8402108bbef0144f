"""Helpers and example ops that several test files share."""

import os
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
import sympy as sp

import symkern as sk
from symkern import symbolic as sy
from symkern.runtime.op import engine_of, pinned

ROOT = Path(__file__).parent.parent
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
ALL_TOLERANCES = TOLERANCE | {"complex64": 2e-5, "complex128": 1e-12}


def normal(rng, *shape, dtype="float64"):
    """Values that the dtype holds exactly, in double precision."""
    real, imaginary = rng.normal(size=(2, *shape))
    values = (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
    return values.astype(np.promote_types(dtype, float))


def definite(rng, *shape, dtype="float64"):
    """Hermitian, with eigenvalues between about 1 and 9."""
    factor = normal(rng, *shape, dtype=dtype)
    X = (factor @ factor.conj().mT / max(shape[-1], 1) + np.eye(shape[-1])).astype(dtype)
    return ((X + X.conj().mT) / 2).astype(factor.dtype)


def assert_close(found, expected, tolerance=1e-12):
    """Relative to the largest expected entry, or to 1 where all are 0."""
    expected = np.asarray(expected, dtype=complex if np.iscomplexobj(expected) else float)
    assert np.shape(found) == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def each_kernel(op, dtype="float64", **sizes):
    """The op, pinned in turn to each kernel that can run these sizes."""
    kernels = [
        kernel
        for kernel in engine_of(op).kernels.available
        if kernel.binary.dtype == dtype and kernel.entry.sizes in (None, sizes)
    ]
    assert kernels
    return [pinned(op, kernel) for kernel in kernels]


def python(*arguments, env=None, cwd=None, check=True):
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not (check and finished.returncode), finished.stdout + finished.stderr
    return finished


def run_script(code, **options):
    """What a script prints in a fresh interpreter."""
    return python("-c", textwrap.dedent(code), **options).stdout.strip()


def compile64(definition):
    """One dtype, where the test is not about dtypes."""
    return sk.compile(definition, dtypes=["float64"])


@cache
def propagate():
    @sk.define("(n,n),(n),()->(n)", sizes=[{"n": 4}])
    def propagate(A, x, t):
        """State of x' = A x after time t."""
        return sy.expm(A * t) * x

    return sk.compile(propagate)


@cache
def several():
    """Several outputs, one auxiliary; an input that is data; a parameter; a domain."""

    @sk.define(
        "(n),(),(n)->(n),(),()",
        outputs=("scaled", "energy", "total"),
        nondiff=("weights",),
        domain={"s": "positive"},
    )
    def several(x, s, weights, *, gain=2.0):
        return (
            gain * sp.log(s) * x,
            sy.dot(x, sp.hadamard_product(weights, x)),
            sy.auxiliary(sy.sum(x)),
        )

    return sk.compile(several)


@cache
def mixed():
    """For the bridges: real and complex, several outputs, data, a parameter, and every mode."""

    @sk.define(
        "(n,n),(n),(),(n)->(n),(),()",
        outputs=("y", "energy", "largest"),
        dtypes=["float32", "float64", "complex128"],
        real=["t"],
        nondiff=["data"],
        modes=["jvp", "vjp", "hvp"],
    )
    def mixed(A, x, t, data, *, gain=2.0):
        y = gain * sy.expm(A * t) * x
        return y, sy.norm(y - data) ** 2, sy.auxiliary(sp.Max(t, 0))

    return sk.compile(mixed)


def mixed_inputs(rng, dtype="float64"):
    """A is shared by the batch, and x and t broadcast against each other."""
    A, x, data = (normal(rng, *shape, dtype=dtype) / 2 for shape in ((2, 2), (3, 1, 2), (2,)))
    return A, x, rng.uniform(size=2), data


@cache
def indexed():
    """For the bridges: a table, an integer input, and an integer result."""

    @sk.define("(m,n),(n),()->(),()", integer=["k"], modes=["jvp", "vjp", "hvp"])
    def indexed(P, x, k):
        return sp.sin(P[k, sy.argmax(x)] * x[k]), sy.argmax(x) + k

    return sk.compile(indexed)


def indexed_inputs(rng):
    return rng.normal(size=(4, 3)), rng.normal(size=(5, 3)), np.array([0, 2, -1, 2, 1], "i4")


def indexed_by(xp):
    """`indexed` for a batch of five, in the namespace of NumPy, PyTorch or JAX."""
    return lambda P, x, k: (xp.sin(P[k, x.argmax(-1)] * x[xp.arange(5), k]), x.argmax(-1) + k)


@cache
def misfit():
    """For indexed inputs: an item of each rank, and a kernel that writes whole Jacobians."""

    @sk.define("(a,b),(c),()->(2),()", sizes=[{"a": 2, "b": 3, "c": 3}], name="misfit")
    def definition(X, y, s, *, gain=2.0):
        squares = sy.sum(sy.elementwise(lambda entry: entry**2, X))
        residual = [gain * squares * sy.sum(y), s * sy.sum(X) + sp.sqrt(s) * y.dot(y)]
        return sp.Matrix(residual), sy.auxiliary(squares)

    return sk.compile(definition)


def misfit_in(xp, X, y, s, gain=2.0):
    """Its first output, in the namespace of NumPy, PyTorch or JAX."""
    first = gain * (X**2).sum((-2, -1)) * y.sum(-1) + 0 * s
    return xp.stack([first, s * X.sum((-2, -1)) + xp.sqrt(s) * (y**2).sum(-1)], -1)


def taken_inputs(rng):
    """A table, an index that makes matrices of its rows, one that picks rows, and scalars."""
    cells, picks = rng.integers(-4, 4, (7, 2)), rng.integers(0, 4, 7, np.uint8)
    return rng.normal(size=(4, 3)), cells, picks, rng.uniform(1, 2, 7)


@cache
def running_product():
    step = sk.define("(),()->(),()", name="times")(lambda p, x: (p * x, sp.sin(p)))
    return sk.scan(step, carry="p", sequence="x")


def cubes():
    """A fresh jit op. It retains, so that a backward pass reads what the forward one left."""
    define = sk.define("(n)->()", name="cubes", checkpoint_hint="expensive_replay")
    return sk.jit(define(lambda x: sy.sum(sy.elementwise(lambda entry: entry**3, x))))
