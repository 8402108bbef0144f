"""The files of an export, and the commands that write, print and verify them."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from exporting import COMPILERS, STRICT, Exported, assert_no_warnings, run
from support import ROOT, assert_close

import symkern as sk
from symkern._cli.main import main
from symkern.symbolic import ops

SOURCE = """
import sympy as sp
import symkern as sk

@sk.define("(n)->()")
def length(v):
    return v.norm()

@sk.jit
@sk.define("()->()", dtypes=["float32"])
def cube(x):
    return x**3
"""


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"{missing} is not installed")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exported_model.py").write_text(SOURCE)
    return "exported_model.py"


@needs(*(compiler for compiler, *_ in COMPILERS))
@pytest.mark.parametrize("name", ["expm", "so3_log", "solve_discrete_lyapunov"])
def test_no_compiler_warns_when_it_optimises(name, tmp_path):
    sizes = ["--size", "n=2"] * (name != "so3_log")
    assert main(["export", name, *sizes, "-o", str(tmp_path)]) == 0
    assert_no_warnings(tmp_path / f"{name}.c", "-O2", "-c", "-o", tmp_path / "code.o")


def test_it_holds_what_it_uses_and_needs_only_libm(tmp_path):
    assert main(["export", "expm", "logm", "maximum", "--size", "n=2", "-o", str(tmp_path)]) == 0
    assert not re.search("twofold|sk_ints|sk_table|schur", (tmp_path / "maximum.c").read_text())
    trigamma = sk.define("()->()", name="trigamma")(lambda x: sp.polygamma(1, x))
    assert "long double" not in Exported(trigamma, tmp_path).source
    for name in "expm", "logm":
        run("gcc", "-fno-pic", "-fno-stack-protector", "-c", f"{name}.c", cwd=tmp_path)
        symbols = [line.split()[-2:] for line in run("nm", f"{name}.o", cwd=tmp_path).splitlines()]
        public = {f"{name}{end}" for end in ("", "_jvp", "_vjp", "_jacobian")}
        assert {x for kind, x in symbols if kind not in "trU"} == public  # So it has no variable.
        outside = {x for kind, x in symbols if kind == "U"}
        assert outside <= {
            "exp",
            "log",
            "log1p",
            "pow",
            "sqrt",
            "hypot",
            "atan2",
            "memcpy",
            "floor",
            "ceil",
            "log2",
        }


PROGRAM = r"""
#include <stdio.h>
#include "det.h"
#include "expm.h"
#include "expm3.h"
int main(void) {
    const double A[] = {0, 1, -2, 0.5, 0, 0, 0, 0, 3};
    double small[4], large[9], first, second;
    if (expm(A, small) | expm3(A, large) | det(small, &first)) return 1;
    second = large[8];
    printf("%.17g %.17g\n", first, second);
    return 0;
}
"""


@needs("g++")
def test_several_ops_link_into_a_program_in_cpp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "expm", "det", "--size", "n=2", "-o", "."]) == 0
    assert main(["export", "expm", "--size", "n=3", "--name", "expm3", "-o", "."]) == 0
    (tmp_path / "main.cpp").write_text(PROGRAM)
    run("gcc", "-c", "expm.c", "expm3.c")
    run("g++", *STRICT, "main.cpp", "det.c", "expm.o", "expm3.o")
    assert_close(np.array(run("./a.out").split(), float), np.exp([0.5, 3]))


@needs("arm-none-eabi-gcc")
def test_for_a_bare_arm_core(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["export", "expm", "svd", "--size", "m=3,n=3", "--dtype", "float32", "-o", "."]) == 0
    )
    core = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
    link = ["-nostartfiles", "-Wl,--entry=expm_vjp", "-lm", "-o", "firmware"]
    run("arm-none-eabi-gcc", "-std=c99", *STRICT, *core, "expm.c", "svd.c", *link)
    symbols = run("arm-none-eabi-nm", "firmware")
    assert "svd_jacobian" in symbols and "malloc" not in symbols and " U " not in symbols


STACK = r"""
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "expm.h"
static char stack[1 << 20] __attribute__((aligned(4096)));
static double A[25] = {-900, 900, 0, 0, 0, 1, 3}, value[25], blocks[625];
static void *work(void *runs) { return runs && expm_jacobian(A, value, blocks) ? runs : NULL; }
static long used(void *runs) {
    pthread_attr_t attributes;
    pthread_t thread;
    long untouched = 0;
    memset(stack, 0x5a, sizeof stack);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    pthread_create(&thread, &attributes, work, runs);
    pthread_join(thread, NULL);
    while (stack[untouched] == 0x5a) untouched++;
    return (long)sizeof stack - untouched;
}
int main(void) { work(A); used(NULL); printf("%ld\n", used(A) - used(NULL)); }
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_header_tells_the_stack_use(level, tmp_path, monkeypatch):
    """Measured by painting a thread's stack."""
    monkeypatch.chdir(tmp_path)
    assert main(["export", "expm", "--size", "n=5", "-o", "."]) == 0
    (tmp_path / "main.c").write_text(STACK)
    run("gcc", level, "main.c", "expm.c", "-pthread", "-lm")
    stated = int(re.findall(r"up to about (\d+) bytes", (tmp_path / "expm.h").read_text())[-1])
    assert stated / 2 < int(run("./a.out")) <= stated


def test_a_large_op_takes_a_workspace(tmp_path, rng):
    f, A = Exported(ops.expm, tmp_path, n=40), rng.normal(size=(40, 40))
    assert "int expm(const double *A, double *output, void *workspace);" in f.header
    assert int(re.search(r"#define expm_WORKSPACE_BYTES (\d+)", f.header)[1]) > 65536
    assert max(map(int, re.findall(r"up to about (\d+) bytes", f.header))) < 8192
    assert_close(f(A)[0], scipy.linalg.expm(A))


TEXT = 'a */ b /* c ??/\n\\\n#error "d" *\\\n/ \0 \u202e \ud800 {{ e }} sk_exp é'


@pytest.mark.parametrize(
    ("name", "stem", "function"),
    [
        ("sin", "sin", "op_sin"),
        ("y0", "y0", "op_y0"),
        ("class", "class", "op_class"),
        ("main", "main", "op_main"),
        ("math", "op_math", "math"),
        ("sk_forward", "sk_forward", "op_sk_forward"),
        ("../*/ τ", "tau", "tau"),
    ],
)
def test_names_and_docstrings_stay_text(name, stem, function, tmp_path):
    words = [
        "int",
        "sinf",
        "I",
        "call",
        "sk_exp",
        "M_PI",
        "x */ y",
        "new",
        "int64_t",
        "errno",
        "block",
    ]
    symbols = list(map(sp.Symbol, words))
    total = sum(at * sp.sin(each) for at, each in enumerate(symbols, 1))
    definition = sk.from_sympy(
        name, symbols, (total, total**2), description=TEXT, output_names=["sin", "this"]
    )
    f = Exported(definition, tmp_path, "float32")
    assert f.path.name == f"{stem}.c" and f.entry_points["forward"].name == function
    assert_no_warnings(f.path, "-fsyntax-only", f"-I{tmp_path}", "-D_GNU_SOURCE")
    assert '#error "d"' in f.header and "{{ e }} sk_exp é" in f.header
    assert_close(f(*[0.5] * len(words))[0], 66 * np.sin(0.5), 1e-6)


def test_only_what_needs_scipy_is_refused(tmp_path):
    definition = sk.define("()->()", name="wave")(lambda x: sp.besselj(1, x) + sp.polygamma(2, x))
    with pytest.raises(sk.DefinitionError, match=r"SciPy for besselj \(scipy\.special\.jv\)"):
        Exported(definition, tmp_path)
    assert not list(tmp_path.iterdir())


def test_fast_math_is_refused(tmp_path):
    assert main(["export", "maximum", "-o", str(tmp_path)]) == 0
    with pytest.raises(AssertionError, match="without -ffast-math"):
        run("gcc", "-Ofast", "-fsyntax-only", tmp_path / "maximum.c")


def test_export_show_and_verify(model, tmp_path, capsys, monkeypatch):
    folder = tmp_path / "c"
    folder.mkdir()
    (folder / "notes.h").write_bytes(b"\xff mine")
    with monkeypatch.context() as patch:
        patch.setenv("CC", "false")
        for _ in range(2):
            assert main(["export", model, "-o", "c", "--size", "n=3", "--json"]) == 0
            assert json.loads(capsys.readouterr().out)["ops"][1]["files"] == [
                "c/cube.h",
                "c/cube.c",
            ]
    assert sorted(x.name for x in folder.iterdir()) == [
        "cube.c",
        "cube.h",
        "length.c",
        "length.h",
        "notes.h",
    ]
    assert main(["show", model, "length", "--format", "c", "--size", "n=3"]) == 0
    header, source = ((folder / f"length.{kind}").read_text() for kind in "hc")
    assert capsys.readouterr().out == f"{header}\n{source}"
    assert re.search(r"\* +v +in, \[3\]\n", header)

    assert main(["verify", model, "--export", "c"]) == 0
    assert capsys.readouterr().out.count("all 4 checks pass") == 2
    for wrong in ("sqrt(", "1.000001 * sqrt("), ("return status & 1", "return 1"):
        (folder / "length.c").write_text(source.replace(*wrong))
        assert main(["verify", model, "length", "--export", "c"]) == 1
        assert "4 of 4 checks fail" in capsys.readouterr().out
    (tmp_path / "changed.py").write_text(SOURCE.replace('"(n)->()"', '"(n,1)->()"'))
    assert main(["verify", "changed.py", "length", "--export", "c"]) == 1
    assert "has other arguments than length has now" in capsys.readouterr().err


def test_a_users_file_is_not_replaced(model, tmp_path, capsys):
    (tmp_path / "cube.c").write_text("mine")
    assert main(["export", model, "-o", ".", "--size", "n=3"]) == 1
    assert "cube.c was not written by symkern" in capsys.readouterr().err
    assert (tmp_path / "cube.c").read_text() == "mine" and not list(tmp_path.glob("*.h"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export expm", "Add --size n=4"),
        ("export expm --size n=2 --size n=3", "n has two"),
        ("export expm --size n=2,q=3", "no op has the size 'q'"),
        ("export expm --size n=0", "positive integers"),
        ("export expm --size n=100000", "too large"),
        ("export so3_exp --dtype complex128", "has no complex dtype"),
        ("export expm det --size n=2 --name f", "for a single op"),
        ("export twins.py", "would both be exported as f_jvp"),
        ("show expm --size n=2", "go with --format c"),
        ("verify expm --export nowhere", "nowhere has no export of expm"),
    ],
)
def test_wrong_calls(arguments, message, model, tmp_path, capsys):
    twins = "f, g = (sk.define('()->()', name=x)(lambda y: y) for x in ('f', 'f_jvp'))"
    (tmp_path / "twins.py").write_text(f"import symkern as sk\n{twins}")
    assert main([*arguments.split(), *["-o", "c"] * arguments.startswith("export")]) != 0
    assert message in capsys.readouterr().err and not (tmp_path / "c").exists()


def test_the_cart_pole_balances(tmp_path):
    """Near upright the pole obeys linear equations, which SciPy discretises and solves for."""
    folder = shutil.copytree(ROOT / "examples/cart_pole", tmp_path / "example")
    variables = f"SYMKERN={sys.executable} -m symkern", "CFLAGS=-O1 -Werror"
    printed = run("make", "clean", "run", *variables, cwd=folder)
    system = np.zeros((5, 5))
    system[:4] = [[0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, -1.962, 0, 0, 1], [0, 23.544, 0, 0, -2]]
    A, B = np.hsplit(scipy.linalg.expm(0.02 * system)[:4], [4])
    P = scipy.linalg.solve_discrete_are(A, B, np.eye(4), 1)
    gain = np.array(re.search("gain (.*)", printed)[1].split(), float)
    assert_close(gain, (B.T @ P @ A / (1 + B.T @ P @ B))[0], 1e-5)
    assert re.search(r"15.0 s: cart [+-]0.000\d m, pole [+-]0.0000 rad", printed)
