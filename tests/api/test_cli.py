import json

import numpy as np
import pytest
from support import python

import symkern as sk
from symkern._cli.main import main

SOURCE = '''
import symkern as sk

@sk.define("(2)->()", dtypes=["float64"])
def length(v):
    """The length of v."""
    return v.norm()

@sk.define("()->()", dtypes=["float64"])
def wrong(x):
    return x * x

wrong.defjvp(lambda x, dx: x * dx)
'''


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("cli")
    (root / "cli_definitions.py").write_text(SOURCE)
    assert main(["build", str(root / "cli_definitions.py"), "-o", str(root / "cli_kernels")]) == 0
    return root


@pytest.fixture(params=["cli_definitions.py", "cli_kernels"])
def source(request, project):
    return str(project / request.param)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(arguments) == status
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


def test_list(run, source):
    assert [op["name"] for op in run("list", "--json")["ops"]] == sk.ops.names()
    assert "The length of v." in run("list", source)


def test_info(run):
    (op,) = run("info", "bimap", "--json")["ops"]
    assert op["in_use"] == sk.ops.bimap.kernel_for(np.eye(2), np.eye(2)).isa
    assert "baseline" in op["full"] + op["general"]
    assert op["vector_functions"] == op["lacking"] == []
    assert f"threads: {sk.get_num_threads()}" in run("info", "bimap")


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("text", "length.vjp(v, g_output):"),
        ("latex", r"\begin{aligned}"),
        ("dot", 'label="length";'),
        ("pyx", "cdef int vjp("),
    ],
)
def test_show(form, expected, run, source):
    arguments = ("show", source, "length", "--mode", "vjp", "--format", form)
    assert expected in run(*arguments)
    assert expected in run(*arguments, "--json")["ops"][0]["text"]


def test_show_draws_a_built_in_op(run):
    drawing = run("show", "maximum", "--format", "dot")
    assert f'label="{sk.ops.maximum.dot_label}";' in drawing
    assert '"a" -> "output";' in drawing


def test_verify(run, source):
    assert "checks pass" in run("verify", f"{source}:length")
    summary = run("verify", f"{source}:length", "--summary", "--dtype", "float64").splitlines()
    assert [line.split()[1] for line in summary if "float64" in line] == ["forward", "jvp", "vjp"]
    assert "FAILED" in run("verify", f"{source}:wrong", "--summary", status=1)
    report = run("verify", source, "--json", status=1)
    assert {op["name"]: op["ok"] for op in report["ops"]} == {"length": True, "wrong": False}


def test_bench(run, source, set_threads):
    rows = run("bench", source, "length", "--batch", "16", "--json")["rows"]
    assert [row["mode"] for row in rows] == ["forward", "jvp", "vjp"]
    assert "n=5" in run("bench", "expm", "--size", "n=5", "--batch", "16")
    rows = run("bench", "det", "--size", "n=2", "--batch", "16", "--json")["rows"]
    assert [row["mode"] for row in rows if row["kind"] == "fixed"] == list(sk.ops.det.modes)


def test_cache(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path))
    sk.compile(sk.define("()->()", name="cached", dtypes=["float64"])(lambda x: x))
    assert [entry["name"] for entry in run("cache", "--json")["entries"]] == ["cached"]
    assert run("cache", "clear").startswith("Removed 1 op")
    assert run("cache", "--json")["entries"] == []


def test_build_with_no_source_rebuilds_the_built_in_ops(run):
    assert sorted(op["name"] for op in run("build", "--json")["ops"]) == sk.ops.names()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["show", "expn"], "Did you mean 'expm'"),
        (["show", "expm", "--format", "png"], "invalid choice"),
        (["build", "missing.py", "-o", "out"], "not a file"),
        (["build", __file__], "-o DIR"),
        (["bench", "expm", "--size", "4"], "such as m=4,n=8"),
        (["verify", "expm", "--size", "k=4"], "such as"),
    ],
)
def test_a_wrong_call_has_status_2(arguments, message):
    finished = python("-m", "symkern", *arguments, check=False)
    assert finished.returncode == 2
    assert message in finished.stderr
