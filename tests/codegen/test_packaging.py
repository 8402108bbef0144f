import ast
import json
import os
import shutil
import subprocess

import pytest
from support import python, run_script

from symkern.core import isa

SOURCE = '''
import symkern as sk
from sibling import FACTOR

print("chatter")

@sk.define("()->()", dtypes=["float64"])
def times(x, *, shift=0.0):
    """Multiplies. \\\\ \\"\\"\\" */"""
    return FACTOR * x + shift

@sk.define("()->()", integer=["k"], dtypes=["float64"])
def square(k):
    return k * k
'''
USE = """
    import sys
    from kernels import square, times
    print(times(5), square(3), *{"sympy", "Cython"} & {*sys.modules})
"""


def build(project, *arguments, **options):
    arguments = arguments or ("source/definitions.py", "-o", "kernels")
    return python("-m", "symkern", "build", *arguments, "--json", cwd=project, **options)


def rebuilt(finished):
    return [op["name"] for op in json.loads(finished.stdout)["ops"] if op["rebuilt"]]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("a prøject")
    (root / "source").mkdir()
    (root / "source/definitions.py").write_text(SOURCE)
    (root / "source/sibling.py").write_text("FACTOR = 2")
    (root / "kernels").mkdir()
    (root / "kernels/notes.txt").write_text("mine")
    finished = build(root)
    assert rebuilt(finished) == ["times", "square"]
    assert "[1/" in finished.stderr
    return root


@pytest.fixture
def project(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved here")


def test_the_package_runs_anywhere_without_sympy_or_a_compiler(project):
    assert run_script(USE, cwd=project, env={"CC": "false"}) == "10.0 9"
    assert run_script(USE, cwd=project, env={"SYMKERN_ISA": "baseline"}) == "10.0 9"
    assert (project / "kernels/notes.txt").read_text() == "mine"


def test_stubs_and_docstrings(project):
    stub = ast.parse((project / "kernels/__init__.pyi").read_text())
    times = next(node for node in stub.body if getattr(node, "name", "") == "_Op_times")
    assert ast.get_docstring(times).startswith('Multiplies. \\ """ */')
    assert [each.arg for each in times.body[1].args.kwonlyargs] == ["out", "shift"]
    square = next(node for node in stub.body if getattr(node, "name", "") == "_Op_square")
    assert "k: _Integers" in (call := ast.unparse(square.body[1])) and "_np.int64]" in call
    assert run_script("import kernels; print(kernels.times.__doc__)", cwd=project).endswith("*/")


def test_only_what_changed_is_rebuilt(project):
    assert rebuilt(build(project / "source", "definitions", "-o", "../kernels")) == []
    (project / "source/sibling.py").write_text("FACTOR = 3")
    assert rebuilt(build(project)) == ["times"]
    assert run_script(USE, cwd=project) == "15.0 9"
    assert len(list(project.glob("kernels/_kernels/times-*"))) == 1
    assert (project / "kernels/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("compiler", "status"), [("false", 1), ("sh -c 'kill -9 $PPID'", -9)])
def test_a_failed_or_killed_build_leaves_the_package_whole(compiler, status, project):
    (project / "source/sibling.py").write_text("FACTOR = 3")
    assert build(project, env={"CC": compiler}, check=False).returncode == status
    assert run_script(USE, cwd=project) == "10.0 9"
    assert rebuilt(build(project)) == ["times"]


def test_somebody_elses_package_is_not_overwritten(project):
    (project / "kernels/__init__.py").write_text("mine = 1")
    assert "not written by symkern" in build(project, check=False).stderr
    assert (project / "kernels/__init__.py").read_text() == "mine = 1"


@pytest.mark.parametrize("pattern", ["_ops.json", "manifest.json"])
def test_a_format_from_the_future(pattern, project):
    for path in project.rglob(pattern):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    stderr = python("-c", "from kernels import times", cwd=project, check=False).stderr
    assert "BuildError" in stderr
    assert "format version 99" in stderr


def test_a_stripped_or_patched_package_loads(project):
    for path in project.rglob("*.so"):
        built = path.stat().st_size
        subprocess.run(["strip", "--strip-all", "--remove-section=.comment", path], check=True)
        assert path.stat().st_size < built
        if path.name.startswith("square"):
            path.write_bytes(path.read_bytes() + bytes(built))
    assert run_script(USE, cwd=project) == "10.0 9"


def test_a_truncated_module_is_an_error_and_no_crash(project):
    """At any length, unless only what is never loaded has been lost."""
    script = """
        import pathlib, kernels, symkern
        paths = list(pathlib.Path().rglob("times*.so"))
        whole = [path.read_bytes() for path in paths]
        for length in [6, 70, *range(200, 10**6, 500)]:
            for path, data in zip(paths, whole):
                path.write_bytes(data[:length])
            try:
                print(length > 10_000, kernels.times(1))
                break
            except symkern.BuildError as error:
                assert "it is truncated" in str(error), error
    """
    assert run_script(script, cwd=project) == "True 2.0"
    for path in project.rglob("square*.so"):
        os.truncate(path, 5000)
    assert "cannot load" in python("-m", "symkern", "info", "kernels", "square", cwd=project).stdout


def test_a_strict_editable_install_has_the_kernels(project):
    (project / "setup.py").write_text(
        "from setuptools import setup\n"
        "from symkern.extension import BuildKernels, Kernels\n"
        "kernels = [Kernels('kernels', 'source/definitions.py')]\n"
        "setup(name='mine', packages=[], ext_modules=kernels, cmdclass={'build_ext': BuildKernels})"
    )
    script = """
        from setuptools import build_meta
        build_meta.build_editable("dist", {"editable_mode": "strict"})
    """
    run_script(script, cwd=project)
    (links,) = project.glob("build/__editable__.mine-*")
    assert run_script(USE, cwd=links) == "10.0 9"
    assert not [*links.rglob("*.lock"), *links.rglob("notes.txt")]


def test_targets(project):
    """A wheel is built for levels that this CPU may lack, and picks one that it has."""
    build(project, env={"SYMKERN_TARGETS": ",".join(level.name for level in isa.LEVELS)})
    script = "import kernels; print(kernels.times.kernel_for(1).isa, kernels.times(1))"
    for level in isa.usable():
        assert (
            run_script(script, cwd=project, env={"SYMKERN_ISA": level.name}) == f"{level.name} 2.0"
        )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "has no definitions"),
        ("\n1 / 0", "line 2): ZeroDivisionError"),
        ("def broken(:", "SyntaxError"),
        ("import symkern as sk\na, b = (sk.define('()->()')(lambda x: x) for _ in 'ab')", "named"),
    ],
)
def test_a_bad_source(source, message, tmp_path):
    (tmp_path / "bad.py").write_text(source)
    finished = build(tmp_path, "bad.py", "-o", "kernels", check=False)
    assert finished.returncode == 1
    assert message in finished.stderr
    assert "Traceback" not in finished.stderr
    assert not (tmp_path / "kernels").exists()
