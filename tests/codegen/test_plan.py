"""What the planner decides, as the generated code shows it."""

import os
import re
from pathlib import Path

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.generator import generate

GOLDEN = Path(__file__).with_name("golden")


def kernels_of(signature, function, **options):
    """The first module, without its primitives."""
    definition = sk.define(signature, name="example", **options)(function)
    return generate(definition, definition._options)[0].source.partition("# Primitives")[0]


def calls(source, stem):
    return re.findall(rf"^\s+(_\w*{stem}\w*)\(", source, re.MULTILINE)


def test_golden_file():
    """After a deliberate change, run with UPDATE_GOLDEN=1 and review the difference."""
    source = kernels_of("(2,2),(2),()->(2)", lambda A, x, t: sy.expm(A * t) * x)
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / "propagate.pyx").write_text(source, encoding="utf-8")
    assert source == (GOLDEN / "propagate.pyx").read_text(encoding="utf-8")


def test_a_chain_is_ordered():
    source = kernels_of("(8,8),(8,8),(8)->(8)", lambda A, B, x: A * B * x, modes=["forward"])
    assert calls(source, "product") == ["_product_8x8x1"] * 2


def test_transposes_scalings_and_sums_fold_into_a_product():
    source = kernels_of("(3,3),(3,3)->(3,3)", lambda A, B: B + 2 * (A * B).T, modes=["forward"])
    assert calls(source, "product") == ["_add_scaled_product_AT_BT_3x3x3"]


def test_an_exponential_is_computed_once_for_every_mode():
    source = kernels_of("(2,2)->(2,2)", lambda A: sy.expm(A) * sy.expm(A))
    assert calls(source, "expm") == ["_expm_2", "_expm_2_frechet", "_expm_2_frechet"]


def test_work_on_one_input_is_skipped_while_that_stays_the_same():
    source = kernels_of("(2,2),(2)->(2)", lambda A, x: sy.expm(A) * x, modes=["forward"])
    assert re.search(r"if changed\(call, block, 0b01\):  # A\n.*load.*\n +_expm_2\(", source)


def test_functions_of_one_matrix_share_its_eigendecomposition():
    sqrtm, invsqrtm = sk.ops.sqrtm.definition, sk.ops.invsqrtm.definition
    source = kernels_of("(3,3)->(3,3),(3)", lambda P: (sqrtm(P) + invsqrtm(P), sy.eigh(P)[0]))
    assert calls(source, "eigh") == ["_eigh", "_eigh_ordered"]


def test_one_lu_in_the_forward_stage_serves_every_mode():
    source = kernels_of("(3,3),(3)->(3)", lambda A, b: sy.solve(A, b) * A.det() + A.T.I * b)
    assert calls(source, "lu_3") == calls(source.partition("cdef int jvp")[0], "lu_3") == ["_lu_3"]
    assert re.search(r"if changed\(call, block, 0b01\):  # A\n.*load.*\n +_lu_3\(", source)
