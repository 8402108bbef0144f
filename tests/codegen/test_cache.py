import os
import platform
import pty
import subprocess
import sys
from contextlib import closing, redirect_stderr
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from support import assert_close, compile64, run_script

import symkern as sk
from symkern import core
from symkern import symbolic as sy
from symkern.codegen import binaries, cache, compiler, packaging, toolchain

COMPILE = """
import symkern as sk
print(sk.compile(sk.define("()->()", name="f", dtypes=["float64"])(lambda x: 2 * x))(21))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path / "a caché"))
    return tmp_path / "a caché"


def times(factor, **options):
    return sk.define("()->()", name="f", dtypes=["float64"], **options)(lambda x: factor * x)


def test_a_cached_op_needs_no_translation_or_compiler(monkeypatch):
    sk.compile(times(2))
    monkeypatch.delattr(compiler, "generate")
    monkeypatch.delattr(toolchain, "translate")
    monkeypatch.delattr(toolchain.Toolchain, "check")
    assert sk.compile(times(2))(21) == 42


def test_the_key_covers_all_that_shapes_the_binary(monkeypatch):
    ops = [sk.compile(times(2)), sk.compile(times(3)), sk.compile(times(2), dtypes=["float32"])]
    monkeypatch.setenv("CFLAGS", "-O1")
    ops.append(sk.compile(times(2)))
    monkeypatch.setattr(core, "VERSION", "99")
    ops.append(sk.compile(times(2)))
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.17"))
    ops.append(sk.compile(times(2)))
    assert [op(np.float32(1)) for op in ops] == [2, 3, 2, 2, 2, 2]
    assert len(cache.entries()) == len(ops)


def test_flags_that_give_up_ieee_arithmetic_are_dropped():
    script = """
        import numpy as np, sympy as sp, symkern as sk
        op = sk.jit(sk.define("()->()")(lambda x: sp.Max(x, 0)))
        print(op(np.nan), np.float64(1e-310) * 1.0 > 0)
    """
    flags = {"CFLAGS": "-Ofast -ffinite-math-only", "LDFLAGS": "-ffast-math"}
    assert run_script(script, env=flags) == "nan True"


def test_a_replaced_compiler_gets_its_own_precompiled_header(tmp_path):
    compiler = tmp_path / "cc"
    compiler.touch(0o755)
    tools = toolchain.Toolchain((str(compiler),), ())
    with closing(binaries.Workshop(tools, None)) as workshop:
        before = workshop._output(toolchain.PRELUDE, ())
        os.utime(compiler, (0, 0))
        assert workshop._output(toolchain.PRELUDE, ()) != before


def test_macos_variables_are_flags_and_part_of_the_key(folder, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setenv("ARCHFLAGS", "-arch arm64")
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "12.0")
    monkeypatch.setattr(toolchain.shutil, "which", str)
    tools = toolchain.Toolchain.from_environment()
    assert tools.user_flags[:3] == ("-arch", "arm64", "-mmacosx-version-min=12.0")
    assert tools.user_flags in tools.identity()
    monkeypatch.setenv("ARCHFLAGS", "-arch arm64 -arch x86_64")
    with pytest.raises(sk.BuildError, match=r"ARCHFLAGS.*only for the architecture.*arm64"):
        packaging.write_package([times(2)], folder)
    assert toolchain.Toolchain.from_environment() == tools  # The cache serves this machine alone.


def test_sizes_are_added_to_a_built_in_op(rng):
    op = sk.compile(sk.ops.expm, sizes=[{"n": 26}], dtypes=["float64"], modes=["forward"])
    A = rng.normal(size=(9, 26, 26)) / 5
    assert op.kernel_for(A).kind == op.kernel_for(np.eye(4)).kind == "fixed"
    assert_close(op(A), scipy.linalg.expm(A))
    assert sk.compile(sk.ops.expm, sizes=[{"n": 4}]) is sk.ops.expm


def test_eight_processes_at_once():
    command = [sys.executable, "-c", COMPILE]
    builders = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [builder.communicate(timeout=300)[0] for builder in builders] == ["42.0\n"] * 8
    assert len(cache.entries()) == 1


def test_a_killed_builder(tmp_path, monkeypatch):
    """Its compiler kills it once, and is the real one from then on."""
    wrapper = tmp_path / "cc"
    wrapper.write_text('#!/bin/sh\nmkdir "$0.once" && kill -9 $PPID && exit\nexec cc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    assert subprocess.run([sys.executable, "-c", COMPILE]).returncode == -9
    assert run_script(COMPILE) == "42.0"
    assert len(cache.entries()) == 1


@pytest.mark.parametrize("pattern", ["*.so", "manifest.json"])
def test_a_truncated_file_is_rebuilt(pattern, folder):
    sk.compile(times(2))
    (path,) = folder.rglob(pattern)
    os.truncate(path, 100)
    assert sk.compile(times(2))(21) == 42


def determinant(factor):
    options = {"name": "f", "dtypes": ["float64"], "modes": ["forward"]}
    return sk.define("(n,n)->()", **options)(lambda A: factor * A.det())


def test_shared_routines_are_compiled_once_unless_damaged(folder, monkeypatch):
    compiled, compile = [], toolchain.Toolchain.compile

    def recording(self, source, *rest):
        compiled.append(source.stem)
        compile(self, source, *rest)

    sk.compile(determinant(2))
    monkeypatch.setattr(toolchain.Toolchain, "compile", recording)
    sk.compile(determinant(3))
    assert sorted(compiled) == ["f_real_blas", "f_real_lanes"]

    (path,) = folder.glob("systems_routines_real_lanes-*.o")
    os.truncate(path, 100)
    op = sk.compile(determinant(4))
    assert sorted(compiled[2:]) == ["f_real_blas", "f_real_lanes", "systems_routines_real_lanes"]

    for path in folder.glob("*.o"):  # A module holds what it calls.
        path.unlink()
    assert_close(sk.compile(determinant(4))(np.diag([2.0, 3.0])), op(np.diag([1.0, 6.0])))
    assert_close(op(np.diag([1.0, 6.0])), 24)


def test_translation_in_other_processes(monkeypatch, tmp_path):
    monkeypatch.setattr(binaries, "_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(binaries, "core_count", lambda: 2)
    monkeypatch.delattr(toolchain, "translate")
    assert sk.compile(times(2))(21) == 42

    (tmp_path / "wrong.pyx").write_text("cdef nothing x\n")
    with pytest.raises(sk.BuildError, match=r"(?s)Cython failed.*'nothing' is not a type"):
        toolchain.translate_apart([tmp_path / "wrong.pyx"])


def test_a_long_compile_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(cache, "_PATIENCE", 0)
    sk.compile(times(2))
    assert capsys.readouterr() == ("", "")

    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with open(terminal, "w") as stream, open(screen, "rb", 0) as shown, redirect_stderr(stream):
        sk.compile(times(3))
        os.set_blocking(screen, False)
        assert b"Compiling f" in shown.read(4096)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CC", "no-such-compiler", "no C compiler: 'no-such-compiler'.*Install GCC or Clang"),
        ("CC", "false", "C compiler false failed.*check CC"),
        ("CFLAGS", "'", "variable CFLAGS"),
        ("SYMKERN_CACHE_DIR", Path(__file__, "below a file"), "cannot write.*SYMKERN_CACHE_DIR"),
    ],
)
def test_a_failure_names_its_cause_and_cure(variable, value, message, monkeypatch):
    monkeypatch.setenv(variable, str(value))
    with pytest.raises(sk.BuildError, match=message):
        sk.compile(times(2))
    assert not cache.entries()


def test_clearing_spares_other_files_and_loaded_ops(folder):
    op = compile64(sk.define("(2,2)->(2,2)")(lambda A: sy.expm(A)))
    assert_close(op(np.zeros((2, 2))), np.eye(2))
    (folder / "notes").mkdir()
    assert len(cache.clear()) == 1
    assert [path.name for path in folder.iterdir() if path.is_dir()] == ["notes"]
    assert_close(op(np.zeros((9, 2, 2)))[8], np.eye(2))


def test_compile_takes_only_definitions_and_ops():
    with pytest.raises(sk.DefinitionError, match=r"got function.*sk\.define"):
        sk.compile(lambda x: x)
