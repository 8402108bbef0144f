"""What saves compile time changes nothing else."""

import numpy as np
import pytest
import sympy as sp

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen import toolchain, translation
from symkern.codegen.emit.modules import emit_libraries
from symkern.codegen.emit.templating import declarations_for
from symkern.codegen.generator import generate
from symkern.core.interface import MODES, KernelRequest
from symkern.symbolic.definitions.definition import blueprint_of


def test_the_passes_that_cython_skips_would_not_change_its_output(tmp_path, monkeypatch):
    def everything(A, x):
        solved = sy.solve(sy.expm(A), sy.cholesky(A) * x)
        return sy.spectral(sp.log, A) * solved * sp.det(A) * sy.norm(x)

    definitions = [
        sk.define("(n,n),(n)->(n)", modes=MODES, sizes=[{"n": 3}], dtypes=["float64"])(everything),
        sk.define("(),()->()", name="short")(lambda x, y: sp.Piecewise((x, x > y), (y**3, True))),
    ]
    modules = [
        module for each in map(blueprint_of, definitions) for module in generate(each, each.options)
    ]
    sources = []
    for code in (*modules, *emit_libraries(modules)):
        sources.append(source := tmp_path / code.name / f"{code.name}.pyx")
        source.parent.mkdir()
        source.write_text(code.source, encoding="utf-8")
        source.with_name("lanes.pxd").write_text(declarations_for(code.source), encoding="utf-8")

    def translated():
        toolchain.translate(sources)
        return [source.with_suffix(".c").read_text("utf-8") for source in sources]

    quickly = translated()
    for source in sources:
        source.with_suffix(".c").unlink()
    monkeypatch.setattr(translation, "KNOWN_RELEASES", ())
    whole = translated()
    assert list(map(translation.kernels_only, whole)) == quickly
    assert not any("Python.h" in text for text in quickly)
    needy = whole[0].replace("sk_kernel *kernel_table(void) {", "PyObject *kernel_table(void) {")
    assert translation.kernels_only(needy) == needy


def test_with_an_unknown_release_cythons_whole_output_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(translation, "KNOWN_RELEASES", ())
    op = sk.jit(sk.define("(5,5)->()")(lambda A: A.det()))
    assert op(2 * np.eye(5)) == 32


def test_clang_is_not_given_the_light_flags():
    flags = ("-O2", "-g0")
    assert toolchain.Toolchain(("cc",), ("-D__clang__",)).lightened(flags) == flags
    assert toolchain.Toolchain(("cc",), ("-U__clang__",)).lightened(flags)[0] == "-O1"


def long_formula(A):
    total = sy.spectral(sp.log, A)[0, 0]
    for _ in range(1000):
        total = sp.sin(total) * A[0, 1] + A[1, 1]
    return total * A


@pytest.mark.parametrize(
    ("function", "leans"),
    [
        (lambda A: A * sy.spectral(sp.log, A), True),
        (lambda A: A * A, False),
        (long_formula, False),
    ],
)
def test_only_code_that_leans_on_routines_is_compiled_lightly(function, leans):
    definition = sk.define("(3,3)->(3,3)", name="example")(function)
    (module,) = generate(
        blueprint_of(definition), KernelRequest("float64", {}, ("forward",), False)
    )
    assert module.is_light is leans
    assert ("_shared_product" in module.source) is leans
