"""Builds for another C library or CPU than this one."""

import json
import os
import subprocess

import numpy as np
import pytest
import scipy.special
from support import python, run_script

import symkern as sk
from symkern.codegen.toolchain import Toolchain, _macros
from symkern.runtime.op import engine_of

USE = """
    import numpy as np, kernels
    for x in np.ones((9, 2, 2)), np.ones((100, 100)), np.ones((9, 2, 2), "f"):
        print(*(f"{each.flat[0]:.4f}" for each in kernels.functions(x)))
"""
SOURCE = """
import symkern as sk, sympy as sp
from symkern import symbolic as sy

@sk.define("(n,n)->(n,n),(n,n),(n,n)", modes=["forward"])
def functions(A):
    return tuple(sy.elementwise(f, A) for f in (sp.exp, sp.erf, lambda x: sp.atan2(x, 2)))
"""


@pytest.fixture(scope="module")
def old_build(tmp_path_factory):
    """A package built with headers that claim to be glibc 2.17's."""
    root = tmp_path_factory.mktemp("old")
    (root / "definitions.py").write_text(SOURCE)
    (root / "features.h").write_text(
        "#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 17\n"
    )
    flags = {"CFLAGS": f"{os.environ.get('CFLAGS', '')} -I{root}"}
    python("-m", "symkern", "build", "definitions.py", "-o", "kernels", cwd=root, env=flags)
    return root


def reported(root, **env):
    finished = python("-m", "symkern", "info", "kernels", "--json", cwd=root, env=env)
    (op,) = json.loads(finished.stdout)["ops"]
    return op["vector_functions"], op["lacking"]


def line(exp):
    return f"{exp:.4f} {scipy.special.erf(1):.4f} {np.arctan2(1, 2):.4f}"


def test_an_old_build_uses_the_vector_functions_of_the_system_that_runs_it(old_build):
    for binary in old_build.rglob("*.so"):
        assert b"GLIBC_2.35" not in binary.read_bytes()
    assert run_script(USE, cwd=old_build).splitlines() == [line(np.e)] * 3
    assert reported(old_build) == (["atan2", "erf", "exp"], [])


def test_and_goes_lane_by_lane_for_those_that_it_lacks(old_build, tmp_path):
    """This library has only exp, and a wrong one, which shows that it is called."""
    source = "".join(
        f"typedef {real} {real}{size} __attribute__((vector_size({size})));\n"
        f'__attribute__((target("{target}"))) {real}{size}\n'
        f"_ZGV{isa}N{size // width}v_{name}({real}{size} x) {{ return x + 41; }}\n"
        for isa, size, target in (("b", 16, "sse2"), ("d", 32, "avx2"), ("e", 64, "avx512f"))
        for real, width, name in (("double", 8, "exp"), ("float", 4, "expf"))
    )
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libmvec.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    env = {"LD_LIBRARY_PATH": tmp_path}
    assert run_script(USE, cwd=old_build, env=env).splitlines() == [line(42)] * 3
    assert reported(old_build, **env) == (["exp"], ["atan2", "erf"])


def test_native_stands_for_this_cpu_in_the_caches_key(tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nexec cc "$@" -march="$CPU"\n')
    compiler.chmod(0o755)
    toolchain, identities = Toolchain((str(compiler),), ("-march=native",)), []
    for cpu in ("haswell", "znver2", "haswell"):
        monkeypatch.setenv("CPU", cpu)
        _macros.cache_clear()
        identities.append(toolchain.identity())
    assert identities[0] == identities[2] != identities[1]


def test_a_build_for_another_cpu_is_an_error_and_no_crash(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-mxop")  # AMD dropped these instructions with Zen.
    op = sk.compile(sk.define("()->()")(lambda x: x * x + 1), dtypes=["float64"], modes=["forward"])
    with pytest.raises(sk.BuildError, match="CFLAGS named a CPU unlike this one"):
        op(2.0)
    assert not engine_of(op).kernels.is_loadable()  # So a pickle of it is built anew.
