"""``sk.jit``. Expected values are worked out by hand, for f(x, w) = w Σ sin xᵢ."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_equal
from support import assert_close, python, run_script

import symkern as sk
from symkern import _generating
from symkern import symbolic as sy
from symkern.runtime.on_demand import MOST_FIXED_SIZES


@sk.define("(n),()->()", sizes=[{"n": 2}])
def waves(x, w, *, explain=1.0):
    return explain * w * sy.sum(sy.elementwise(sp.sin, x))


X = np.array([[0.5, 1, 2], [-1, 0, 3]])
VALUES = 2 * np.sin(X).sum(1)


@pytest.fixture
def builds(monkeypatch):
    """The dtype, the sizes and the last mode of each kernel that is asked for."""
    seen, build = [], _generating.build

    def noted(definition, wanted):
        seen.append((wanted.dtype, wanted.sizes, wanted.modes[-1]))
        return build(definition, wanted)

    monkeypatch.setattr(_generating, "build", noted)
    return seen


def test_each_use_builds_one_kernel(builds):
    op = sk.jit(waves)
    assert isinstance(op, sk.Op) and op.modes == ("forward", "jvp", "vjp", "hvp")
    assert op(np.zeros((0, 3)), 2.0).shape == (0,)
    with pytest.raises(sk.ShapeError):
        op(X, 2.0, out=np.zeros(3))
    assert builds == []

    value, (g_x, g_w) = op.value_and_grad(X, 2.0)
    assert_close([value, g_w], [VALUES.sum(), VALUES.sum() / 2])
    assert_close(g_x, 2 * np.cos(X))
    assert_close(op(X[0], 2.0, explain=3), 3 * VALUES[0])
    assert_close(op.linearize(X, 2.0, checkpoint="retain").vjp(1.0)[0], g_x)
    assert op.kernel_for(X, 2.0).kind == "fixed"
    assert builds == [("float64", {"n": 3}, "vjp")]

    assert_close(op.linearize(X, 2.0, checkpoint="retain").jvp(X, None), (g_x * X).sum(1))
    assert_close(op.hessian(X[0], 2.0), np.diag(-2 * np.sin(X[0])))
    assert_close(op.hvp((X, 2.0), (X, None), 1.0)[0], -2 * np.sin(X) * X)
    assert_close(op.jacobian(X, 2.0).array[:, 0], g_x)
    assert op(X.astype("f"), 2.0).dtype == "f"
    assert [mode for _, _, mode in builds] == ["vjp", "jvp", "hvp", "hvp", "vjp", "forward"]
    assert op.explain(X, 2.0, explain=np.inf).endswith("explain is inf in float64.")

    report = sk.verify(
        op, dtypes=["float64"], reference=lambda x, w, explain: explain * w * np.sin(x).sum()
    )
    assert report.ok
    at_three = [row.mode for row in report.rows if row.size == {"n": 3}]
    assert (at_three.count("vjp"), at_three.count("hvp")) == (3, 3)  # With sk.compile's kernel.


def test_many_sizes_go_to_the_general_kernels(builds):
    op, sizes = sk.jit(waves), [0, *range(3, 5 + MOST_FIXED_SIZES), 100, 2, 3]
    for n in sizes:
        assert_close(op(np.arange(n), 2), 2 * np.sin(np.arange(n)).sum())
    fixed = [{"n": n} for n in range(3, 3 + MOST_FIXED_SIZES)]
    assert [each for _, each, _ in builds] == [None, *fixed, {"n": 2}]
    assert op.sizes == ({"n": 2}, *fixed)
    assert op.kernel_for(np.ones(100), 2).kind == "general"


def test_threads_share_one_build(builds):
    op, barrier = sk.jit(waves), threading.Barrier(6)

    def gradient(items):
        barrier.wait()
        return op.vjp((np.tile(X, (items, 1)), 2.0), 1.0)[0][:2]

    with ThreadPoolExecutor(6) as pool:
        for each in pool.map(gradient, range(1, 7)):
            assert_close(each, 2 * np.cos(X))
    assert len(builds) == 1


def test_a_pickle_builds_nothing_until_it_is_used(tmp_path):
    op = sk.jit(waves)
    op(X, 2.0)
    (tmp_path / "op").write_bytes(pickle.dumps(op))
    script = """
        import pickle, sys
        op = pickle.load(open("op", "rb"))
        print("sympy" in sys.modules, op([0.0, 0, 0], 1), "Cython.Compiler" in sys.modules)
    """
    assert run_script(script, cwd=tmp_path) == "False 0.0 False"


def test_a_pickle_takes_new_sizes_whatever_its_domain():
    domain = {"x": lambda rng, shape: rng.uniform(size=shape)}
    op = sk.jit(sk.define("(n)->()", name="total", domain=domain)(lambda x: sy.sum(x)))
    assert pickle.loads(pickle.dumps(op))(np.ones(11)) == 11


def test_a_later_rule_does_not_change_the_op():
    definition = sk.define("()->()", name="square")(lambda x: x * x)
    op = sk.jit(definition)
    for each in definition, op.definition:
        each.defjvp(lambda x, dx: dx)
    assert op.jvp((3.0,), (1.0,)) == (9, 6)
    assert sk.jit(definition).jvp((3.0,), (1.0,)) == (9, 1)


def test_as_the_step_of_a_scan(builds):
    @sk.jit
    @sk.define("(),()->()", nondiff=["p"])
    def times(p, x):
        return p * x

    op = sk.scan(times, carry="p", sequence="x")
    assert builds == []
    for steps in range(1, 3 + MOST_FIXED_SIZES):
        value, (_, gradient) = op.value_and_grad(1.0, np.full(steps, 2.0))
        assert_equal((value, gradient), (2**steps, np.full(steps, 2 ** (steps - 1))))
    assert_equal(op.jacobian(1.0, [2.0, 3], wrt="x").array, [[3, 2]])
    assert len(builds) == 1
    assert pickle.loads(pickle.dumps(op))(1, [2, 3]) == 6


def test_the_command_line_finds_its_definition(tmp_path):
    source = """
import symkern as sk
@sk.jit
@sk.define("()->()", dtypes=["float64"])
def twice(x):
    return 2 * x
half = sk.define("()->()", name="half", dtypes=["float64"])(lambda x: x / 2)
quick = sk.jit(half)
__all__ = ["twice", "half", "quick"]
"""
    (tmp_path / "mine.py").write_text(source, "utf-8")
    listed = python("-m", "symkern", "list", "mine.py", cwd=tmp_path).stdout
    assert (listed.count("twice"), listed.count("half")) == (1, 1)
    python("-m", "symkern", "build", "mine.py", "-o", "built", cwd=tmp_path)
    assert run_script("import built; print(built.twice(built.half(3)))", cwd=tmp_path) == "3.0"


def test_what_it_refuses():
    with pytest.raises(sk.DefinitionError, match=r"jit takes a Definition.*got function"):
        sk.jit(lambda x: x)
    with pytest.raises(sk.DTypeError, match="no complex dtype"):
        sk.jit(waves)(X + 1j, 2.0)
