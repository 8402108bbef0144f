import numpy as np
import pytest
import sympy as sp
from support import compile64, propagate

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.passes import unrolling
from symkern.core.interface import Deferred
from symkern.runtime.kernels import KernelSet
from symkern.runtime.op import engine_of
from symkern.symbolic import ops
from symkern.symbolic.primitives import exponential, matrices
from symkern.symbolic.programs.values import MINUS_ONE


def as_installed(op):
    """Without what is built at its first use, which test_factorizations.py has in two modules."""
    if op.name not in ops.__deferred__:
        return op
    engine, part = engine_of(op), object.__new__(sk.Op)
    options = Deferred(*engine.options).at_once()
    own = (x for x in engine.kernels.available if x.binary.dtype in options.dtypes)
    kernels = [x._replace(modes=options.modes) for x in (*own, *engine.kernels.with_jacobians)]
    vars(part).update(vars(op))
    part._set_up(
        engine.recipe._replace(options=options), KernelSet(op.name, options.modes, kernels)
    )
    return part


@pytest.mark.parametrize("name", sk.ops.names())
def test_every_built_in_kernel(name):
    op = as_installed(sk.ops.get(name))
    report = sk.verify(op)
    report.raise_on_failure()
    checked = {(tuple(row.size.items()), row.dtype, row.mode) for row in report.rows}
    for size in op.sizes:
        for dtype in ("float32", "float64"):
            assert {(tuple(size.items()), dtype, mode) for mode in op.modes} <= checked
    assert len(report.rows) == len(engine_of(op).kernels.available) * len(op.modes)
    assert {row.mode for row in report.symbolic} == set(op.modes[1:])


def fresh_exponential(monkeypatch, tmp_path):
    """In a cache of its own, since a patch does not show in the generator's files."""
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path))
    return compile64(sk.define("(2,2),(2)->(2)", name="applied")(lambda A, x: sy.expm(A) * x))


def test_a_wrong_jvp_rule_is_caught(monkeypatch, tmp_path):
    """exp(A) dA is right only if the two commute. The kernels agree with it, differences do not."""
    monkeypatch.setattr(exponential.Expm, "jvp", lambda _, at, tangent, result, A: result * tangent)
    report = sk.verify(fresh_exponential(monkeypatch, tmp_path))
    assert [(row.mode, row.kernel) for row in report.failures] == [("jvp", "against differences")]
    with pytest.raises(sk.VerificationError, match=r"applied: 1 of \d+ checks fail"):
        report.raise_on_failure()


def test_a_wrong_transpose_is_caught(monkeypatch, tmp_path):
    def forgets_to_transpose(_, position, cotangent, left, right):
        return cotangent * right.T if position == 0 else left * cotangent

    monkeypatch.setattr(matrices.MatMul, "transpose", forgets_to_transpose)
    report = sk.verify(fresh_exponential(monkeypatch, tmp_path))
    assert [(row.mode, row.kernel) for row in report.failures] == [("vjp", "against the jvp")]


def test_a_wrong_kernel_is_caught(monkeypatch, tmp_path):
    monkeypatch.setattr("symkern.codegen.routines.exponential.THETA", 50)
    report = sk.verify(fresh_exponential(monkeypatch, tmp_path), at=[(4 * np.eye(2), np.ones(2))])
    assert {row.mode for row in report.failures} == {"forward", "jvp", "vjp"}
    assert all(row.ok for row in report.symbolic)


def test_a_wrong_jacobian_kernel_is_caught(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMKERN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(unrolling, "ONE", MINUS_ONE)
    report = sk.verify(compile64(sk.define("(),()->()", name="product")(lambda x, y: x * y)))
    assert {row.mode for row in report.failures} == {"jvp", "vjp"}


def test_a_users_wrong_rule_is_caught():
    cube = sk.define("()->()", name="cube")(lambda x: x**3)
    cube.defjvp(lambda x, dx: 3.000001 * x**2 * dx)
    assert not sk.verify(compile64(cube)).ok


def test_chosen_sizes_dtypes_and_points():
    at = [(np.diag([60.0, -1, 0]), np.ones(3), 1.0)]
    report = sk.verify(propagate(), sizes=[{"n": 2}], dtypes=[np.float64], at=at, seed=3)
    assert report.ok
    assert {(row.size["n"], row.dtype) for row in report.rows} == {(2, "float64"), (3, "float64")}
    assert "all" in str(report)


def test_a_kink_is_no_failure():
    assert sk.verify(sk.ops.maximum, at=[(1.0, 1.0)]).ok


def test_an_op_that_cannot_be_sampled_says_what_to_do():
    op = compile64(sk.define("()->()", name="far")(lambda x: sp.sqrt(x - 1000)))
    with pytest.raises(sk.VerificationError, match="Declare a `domain`"):
        sk.verify(op)
    assert sk.verify(op, at=[(1001.0,)]).ok


@pytest.mark.parametrize(
    "options", [{"dtypes": ["int8"]}, {"sizes": [{"k": 2}]}, {"sizes": [{"n": -1}]}]
)
def test_bad_options(options):
    with pytest.raises(sk.ParamError, match="expm"):
        sk.verify(sk.ops.expm, **options)
