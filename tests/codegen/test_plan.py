"""What the planner decides, as the generated code shows it."""

import re

import numpy as np
import pytest
import sympy as sp

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.generator import generate
from symkern.symbolic.definitions.definition import blueprint_of
from symkern.symbolic.programs.values import Variable


def kernels_of(signature, function, **options):
    """The first module, without its routines."""
    blueprint = blueprint_of(sk.define(signature, name="example", **options)(function))
    return generate(blueprint, blueprint.options)[0].source.partition("# Routines")[0]


def calls(source, stem):
    return re.findall(rf"^\s+(_\w*{stem}\w*)\(", source, re.MULTILINE)


def test_a_chain_is_ordered():
    source = kernels_of("(8,8),(8,8),(8)->(8)", lambda A, B, x: A * B * x, modes=["forward"])
    assert calls(source, "product") == ["_product_8x8x1"] * 2


def test_transposes_scalings_and_sums_fold_into_a_product():
    source = kernels_of("(3,3),(3,3)->(3,3)", lambda A, B: B + 2 * (A * B).T, modes=["forward"])
    assert calls(source, "product") == ["_add_scaled_product_AT_BT_3x3x3"]


def test_an_exponential_is_computed_once_for_every_mode():
    source = kernels_of("(2,2)->(2,2)", lambda A: sy.expm(A) * sy.expm(A))
    assert calls(source, "expm") == [
        "_expm_2",
        "_expm_2_value",
        "_expm_2_frechet",
        "_expm_2_frechet",
    ]


def test_work_on_one_input_is_skipped_while_that_stays_the_same():
    source = kernels_of("(2,2),(2)->(2)", lambda A, x: sy.expm(A) * x, modes=["forward"])
    assert re.search(r"if changed\(call, block, 0b01\):  # A\n.*load.*\n +_expm_2\(", source)


def test_functions_of_one_matrix_share_its_eigendecomposition():
    sqrtm, invsqrtm = sk.ops.sqrtm.definition, sk.ops.invsqrtm.definition
    source = kernels_of("(3,3)->(3,3),(3)", lambda P: (sqrtm(P) + invsqrtm(P), sy.eigh(P)[0]))
    assert calls(source, "eigh") == ["_eigh_3", "_eigh_ordered"]


def test_one_lu_in_the_forward_stage_serves_every_mode():
    source = kernels_of("(3,3),(3)->(3)", lambda A, b: sy.solve(A, b) * A.det() + A.T.I * b)
    assert calls(source, "lu_3") == calls(source.partition("cdef int jvp")[0], "lu_3") == ["_lu_3"]
    assert re.search(r"if changed\(call, block, 0b01\):  # A\n.*load.*\n +_lu_3\(", source)


def test_a_gradient_alone_leaves_an_exponential_unfinished():
    source = kernels_of("(2,2)->(2,2)", lambda A: sy.expm(A))
    assert re.search(r"if call.wanted & VALUE:\n +_expm_2_value\(", source)


def test_divided_differences_are_computed_for_one_triangle():
    source = kernels_of("(3,3)->(3,3)", lambda X: sy.spectral(sp.log, X))
    assert re.search(r"for j in range\(i \+ 1\):\n( {16}.*\n)*.*log1p", source)


def test_only_a_function_that_one_branch_needs_is_skipped():
    source = kernels_of(
        "(),()->()",
        lambda x, y: sp.exp(y) + sp.Piecewise((sp.sin(x) * sp.exp(y), x > 1), (x, True)),
        modes=["forward"],
    )
    assert set(re.findall(r"(\w+)\(\w\) if any_lane", source)) == {"sin"}


def test_the_slope_between_equal_eigenvalues_takes_no_logarithm():
    source = kernels_of("(3,3)->(3,3)", lambda X: sy.spectral(sp.log, X))
    assert re.search(r"log1p\(\w+\)\s+if any_lane", source)


def test_a_small_integer_divisor_takes_no_division():
    source = kernels_of("()->(),(),()", lambda x: (x / 5, x / 2**21 / 3, 5 / x), modes=["forward"])
    assert set(re.findall(r"over_integer\(\w+, (\d+)\)", source)) == {"5"}


def test_the_code_does_not_depend_on_the_order_of_sets(monkeypatch, rng):
    """Variables hash by address, so a set of them has another order in each run."""

    def nested(x, y):
        inner = sp.Piecewise((sp.exp(x * y), y > 2), (y, True))
        return sp.Piecewise((inner * y, x > 1), (x, True))

    hashes = {}

    def shuffled(variable):
        """The entry keeps the variable alive, so that no other takes its address."""
        return hashes.setdefault(id(variable), (int(rng.integers(2**60)), variable))[0]

    monkeypatch.setattr(Variable, "__hash__", shuffled)
    assert len({kernels_of("(),()->()", nested) for _ in range(12)}) == 1


def test_a_jacobian_takes_no_arithmetic_for_the_zeros_of_its_seeds():
    source = kernels_of("(9),(9)->(9)", lambda x, y: sp.hadamard_product(x, y))
    unrolled = source.partition("their Jacobians")[2]
    assert len(re.findall(r"scratch\[.*\] = [xy]\[\d\]\n", unrolled)) == 18
    assert len(re.findall(r"scratch\[.*\] = splat\(0.0\)\n", unrolled)) == 9 * 18 - 18


def repeatedly(step, x):
    for _ in range(300):
        x = step(x)
    return x


@pytest.mark.parametrize(
    ("signature", "function"),
    [
        ("(40)->(40)", lambda x: 2 * x),
        ("(3,3)->(3,3)", lambda A: sy.expm(A)),
        ("(3,3)->(3,3)", lambda A: repeatedly(lambda B: B * A, A)),
        ("(30)->(30)", lambda x: repeatedly(lambda y: sy.constant(np.tri(30)) * y + x, x)),
    ],
)
def test_a_jacobian_that_is_large_or_gains_little_is_not_written_out(signature, function):
    assert "their Jacobians" not in kernels_of(signature, function)
