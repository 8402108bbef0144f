"""What exported functions compute. The tables of the language have their C tests beside them."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from exporting import Exported
from hard_matrices import HARD, exact
from numpy.testing import assert_array_equal
from support import assert_close

import symkern as sk
from symkern import symbolic as sy
from symkern.symbolic import ops

TASKS = ["forward", "jvp", "vjp", "jacobian"]
MISSING = -(2**63)


@pytest.mark.parametrize("name", sk.ops.names())
def test_built_in_ops_as_c(name, tmp_path):
    definition = getattr(ops, name)
    sizes = {x: 3 + (x == "m") for x in "mnk" if x in definition.signature.partition("->")[0]}
    assert Exported(definition, tmp_path, **sizes).verify() == TASKS


@pytest.mark.parametrize(
    ("name", "dtype", "size"),
    [
        ("expm", "complex128", 2),
        ("expm", "float32", 9),
        ("logm", "float32", 2),
        ("eigh", "complex64", 3),
        ("det", "complex128", 1),
    ],
)
def test_other_dtypes_and_sizes_as_c(name, dtype, size, tmp_path):
    exported = Exported(getattr(ops, name), tmp_path, dtype, "-O3 -march=native", n=size)
    assert exported.verify() == TASKS[: 3 if name == "eigh" else 4]


def test_hard_exponentials_under_a_compiler_that_fuses_as_c(tmp_path, rng):
    level = "-O3 -march=native -ffp-contract=fast"
    exported = Exported(ops.expm, tmp_path, level=level, n=3)
    chosen = [A for A in HARD.values() if A.shape == (3, 3) and A.dtype == float]
    assert len(chosen) > 3
    for A in chosen:
        E = rng.normal(size=A.shape)
        for found, right in zip(exported(A, task="jvp", seeds=[E]), exact(A, E), strict=True):
            assert_close(found, right)


def test_a_real_root_that_needs_the_complex_schur_form_as_c(tmp_path):
    A = np.array([[-1, 1e-3, 5], [-1e-3, -1, 2], [0, 0, 1e-4]])
    exported = Exported(ops.principal_sqrtm, tmp_path, level="-O2", n=3)
    assert_close(exported(A)[0], scipy.linalg.sqrtm(A).real, 1e-9)
    assert np.isnan(exported(-np.eye(3), status=1)[0]).all()


@sk.define("(2),(),(2)->(2),(),()", nondiff=["data"], outputs=("y", "root", "total"))
def rules(x, s, data, *, gain=2.0):
    return gain * s * x + data, sp.sqrt(s) * x[0], sy.auxiliary(x[0] + x[1])


@sk.define("(2),(),(2)->(2),(),()", nondiff=["data"], outputs=("y", "root", "total"))
def rules_in_a_loop(x, s, data, *, gain=2.0):
    """Its Jacobian takes a pass for each row."""
    y = sy.scan(lambda y, _: (y + gain * s * x / 4, None), data, length=4)[0]
    return y, sp.sqrt(s) * x[0], sy.auxiliary(x[0] + x[1])


@pytest.mark.parametrize(("definition", "limit"), [(rules, 65536), (rules_in_a_loop, 0)])
def test_null_pointers_and_bad_items_as_c(definition, limit, tmp_path):
    f, inputs = Exported(definition, tmp_path, limit=limit), ([1, 2], 4, [10, 20])
    assert f.entry_points["vjp"].takes_workspace == (not limit)

    def flat(*given, **options):
        return np.concatenate(f(*(given or inputs), **options), axis=None).tolist()

    assert flat(gain=3) == [22, 44, 2, 3]
    assert flat(unwanted=["y", "total"]) == [2]
    assert flat(task="jvp", seeds=[None, 1], unwanted=["y", "root", "total"]) == [2, 4, 0.25]
    assert flat(task="jvp", unwanted=["d_y"]) == [18, 36, 2, 3, 0]
    assert flat(task="vjp", seeds=[None, 1]) == [2, 0, 0.25]
    assert flat(task="vjp", seeds=[[1, 1], 1], unwanted=["g_x"]) == [6.25]
    assert flat(task="vjp") == [0, 0, 0]
    blocks = [8, 0, 0, 8, 2, 4, 2, 0, 0.25]
    assert flat(task="jacobian") == [18, 36, 2, 3, *blocks]
    unwanted = ["y", "root", "total", "d_y_by_x", "d_root_by_s"]
    assert flat(task="jacobian", unwanted=unwanted) == blocks[4:8]

    for task in TASKS:
        assert np.isnan(flat([1, 2], -4, [0, 0], task=task, seeds=[np.ones(2), 1], status=1)).any()
        assert np.isnan(flat([np.nan, 2], 4, [0, 0], task=task, seeds=[np.ones(2), 1])).any()
    assert np.isnan(
        flat([1e308, -1e308], 1e308, [0, 0], task="vjp", seeds=[[9, 9], None], status=1)[2]
    )


@sk.define("(3),(),()->(),(6)", integer=["i", "j"])
def integers(x, i, j):
    return x[j] ** 2, sp.Matrix([i + j, i - j, i * j, i // j, i % j, abs(i)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_integers_as_c(dtype, tmp_path):
    f, x = Exported(integers, tmp_path, dtype), [1, 2, 3]
    for i, j in (7, -2), (-(2**60) - 1, 2), (0, 1):
        entry, results = f(x, i, j)
        assert entry == x[j] ** 2 and results.tolist() == [
            i + j,
            i - j,
            i * j,
            i // j,
            i % j,
            abs(i),
        ]
    assert_array_equal(f(x, 1, -1, task="vjp", seeds=[1])[0], [0, 0, 6])
    assert np.isnan(f(x, 1, 3, status=1)[0]) and np.isnan(f(x, 1, -4, status=1)[0])
    assert np.isnan(f(x, 1, 2**62, task="vjp", seeds=[1], status=1)[0]).all()
    top = 2**63 - 1
    assert f(x, top, 2, status=1)[1].tolist() == [MISSING, top - 2, MISSING, top // 2, 1, top]
    assert f(x, 5, 0, status=1)[1].tolist() == [5, 5, 0, MISSING, MISSING, 5]


def test_loops_keep_their_bounds_as_c(tmp_path):
    @sk.define("(),(2)->(),(),(2,2)", domain={"x": (1.5, 3), "times": "ascending"})
    def loops(x, times):
        grown = sy.while_loop(lambda a: a < 10, lambda a: a * x, 1, max_steps=20)
        decay = sy.odeint(lambda t, y: sp.Matrix([y[1], -x * y[0]]), sp.Matrix([0, 1]), times)
        return grown, sy.root(lambda u: u**3 + u - x, 0), decay

    f = Exported(loops, tmp_path)
    grown, root, decay = f(2, [0, 1])
    assert grown == 16 and root == pytest.approx(1)
    assert_close(decay[1], [np.sin(2**0.5) / 2**0.5, np.cos(2**0.5)], 1e-7)
    assert_close(f(2, [0, 1], task="vjp", seeds=[1, 1])[0], 32.25)
    assert np.isnan(f(1, [0, 1], status=1)[0])
    assert f.verify() == TASKS


def test_called_definitions_rules_and_stiff_equations_as_c(tmp_path):
    @sk.define("()->()")
    def long(x):
        for _ in range(400):
            x += sp.sin(x) / 400
        return x

    steep = sk.define("()->()", name="steep")(lambda x: x**2)
    steep.defjvp(lambda x, dx: 3 * dx)

    @sk.define("()->(),(),()")
    def caller(x):
        decay = sy.odeint(lambda t, y: -1000 * (y - x), 0, sp.Matrix([0, 1]), stiff=True)
        return sum(long(k * x) for k in range(1, 6)), steep(x), decay[1]

    f, values = Exported(caller, tmp_path), np.arange(1, 6) * (0.5 + 1e-30j)
    assert "sk_called" in f.source
    for _ in range(400):
        values += np.sin(values) / 400
    found = np.concatenate(f(0.5, task="jacobian"), axis=None)
    assert_close(found, [values.sum().real, 0.25, 0.5, 1e30 * values.sum().imag, 3, 1], 1e-7)


def test_polygamma_of_any_order_as_c(tmp_path):
    definition = sk.define("(),()->()", name="psi", integer=["n"])(lambda n, x: sp.polygamma(n, x))
    f = Exported(definition, tmp_path)
    for order in 0, 1, 5, 40:
        assert_close(f(order, 2.5)[0], float(mpmath.psi(order, 2.5)))


def test_long_sums_in_single_precision_as_c(tmp_path):
    define = sk.define("(2,n),(n)->(2),(),()", name="long", modes=["forward"])
    definition = define(lambda A, x: (A * x, sy.sum(x), sy.norm(x)))
    f, tenth = Exported(definition, tmp_path, "float32", n=10**6), float(np.float32(0.1))
    found = np.concatenate(f(np.ones((2, 10**6)), np.full(10**6, tenth)), axis=None)
    np.testing.assert_allclose(found, np.array([1e6, 1e6, 1e6, 1e3]) * tenth, rtol=1e-5)
