"""Choosing and loading kernels."""

import numpy as np
import pytest
from support import python, run_script

import symkern as sk
from symkern.core import isa


@pytest.mark.parametrize(
    ("shape", "kind", "in_lanes"),
    [
        ((100, 4, 4), "fixed", True),
        ((100, 7, 7), "general", True),
        ((100, 16, 16), "general", True),
        ((100, 64, 64), "general", False),
    ],
)
def test_the_kind_of_kernel(shape, kind, in_lanes):
    level = isa.usable()[-1]
    for dtype in ("float32", "float64"):
        lanes = level.lanes(dtype) if in_lanes else 1
        assert sk.ops.expm.kernel_for(np.zeros(shape, dtype)) == (kind, level.name, lanes)


def test_a_call_imports_nothing_heavy_and_loads_one_module():
    script = """
        import sys, numpy as np, symkern as sk
        from symkern.runtime.loading import load_table
        A = np.eye(4)
        sk.ops.expm.jacobian(A), sk.ops.expm.linearize(A).vjp(A), sk.ops.bimap.description
        heavy = {"sympy", "Cython", "scipy", "jinja2"}
        print(load_table.cache_info().currsize, *heavy & {*sys.modules})
    """
    assert run_script(script, env={"CC": "false"}) == "1"


@pytest.mark.parametrize("level", [level.name for level in isa.usable()])
def test_each_instruction_set(level):
    script = """
        import numpy as np, scipy.linalg, symkern as sk
        from symkern import symbolic as sy
        op = sk.compile(sk.define("(3,3)->(3,3)", dtypes=["float64"])(lambda A: sy.expm(A)))
        A = np.random.default_rng(0).normal(size=(21, 3, 3))
        for each in (op, sk.ops.expm):
            np.testing.assert_allclose(each(A), scipy.linalg.expm(A), atol=1e-12)
        print(op.kernel_for(A).isa, sk.verify(op).ok)
    """
    assert run_script(script, env={"SYMKERN_ISA": level}) == f"{level} True"


def test_an_unknown_instruction_set():
    finished = python("-m", "symkern", "list", env={"SYMKERN_ISA": "sse9"}, check=False)
    assert finished.returncode == 1
    assert "SYMKERN_ISA names the unknown instruction set 'sse9'" in finished.stderr
