"""What is written is what runs: formulas that SymPy would rewrite, or that overflow as written.

Each is one text. mpmath evaluates it with hundreds of digits, and differentiates it numerically.
"""

from functools import cache
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import sympy as sp
from support import assert_close, compile64, each_kernel

import symkern as sk
from symkern import symbolic as sy

MODES = ("forward", "jvp", "vjp", "hvp")
FUNCTIONS = ("exp", "log", "sqrt", "erf", "erfc", "tanh", "cosh", "atan", "cos", "atan2", "floor")
IN_SYMPY = {name: getattr(sp, name) for name in (*FUNCTIONS, "loggamma", "Heaviside", "simplify")}
IN_MPMATH = {name: getattr(mpmath, name) for name in (*FUNCTIONS, "loggamma")} | {
    "Heaviside": lambda x: mpmath.mpf(x > 0),
    "simplify": lambda x: x,
}


class Case(NamedTuple):
    text: str
    points: list
    """Values of x, or pairs of x and y."""
    single: list = ()
    """The same for float32."""
    orders: int = 2
    """How many derivatives in x are right to a relative tolerance."""


CASES = [
    # SymPy's rewriting
    Case("1/(1 + exp(-0.72*(x - 1000)))", [1003, 200, 1900], [1003]),
    Case("1/(1 + exp(-0.5*(x - 2010)))", [2010, 1990], [2010], orders=1),
    Case("y/(1 + exp(-0.3*(x - 300)))", [(303, 2)], [(303, 2)]),
    Case("exp(-0.25*(x + y - 4000))", [(1990, 2011)], [(1990, 2011)]),
    Case("exp(x - 1000.0)*y", [(1001, 3)], [(1001, 3)]),
    Case("(y/x)**6", [(3.8e-100, 3.4e-100)], [(3.8e-10, 3.4e-10)]),
    Case("(3.4e-10/x)**12 - (3.4e-10/x)**6", [3e-10], [3e-10]),
    Case("(x*y)**4", [(1e100, 1e-100)], [(1e12, 1e-12)]),
    Case("floor((x - 1)/3)", [13, 1e6], [13], orders=0),
    Case("floor((2*x + y)/6)", [(1, 4), (8, 2)], [(1, 4)], orders=0),
    Case("0.1*(x - y)", [(1e9 + 1, 1e9)], [(1e7 + 1, 1e7)], orders=1),
    Case("simplify(Heaviside(x)*(1 - exp(-x*(y + 3))))", [(90, 7), (1e-20, 7)], [(9, 7)], orders=0),
    Case("simplify(1/(2 + exp(-x)))", [750, 1], [95], orders=0),
    Case("sqrt(exp(-0.5*(x - 2010)))", [2011], [2011]),
    Case("exp(-0.5*(x - 2010))/(exp(-0.5*(x - 2010)) + exp(-0.5*(y - 2010)))", [(2011, 2012)]),
    Case("0.3*erfc(-x) + 0.7*erfc(-y)", [(-9, -8)], [(-5, -4)]),
    Case("((x - 1e9)/3)**2", [1e9 + 1e-3]),
    Case("(x - 1e9)/7 + y", [(1e9 + 1e-3, 1e-5)], orders=1),
    # The slope of a quotient underflows, and its product with the tangent does not
    Case("log(1/(2 + cosh(x)))", [400], [60], orders=1),
    Case("log((2 + cosh(x))**-1.5)", [300], [45], orders=1),
    # The stabilised spellings
    Case("1/(1 + exp(-x))", [-750, -400, 1, 50, 750], [-90, -60, 30]),
    Case("exp(x)/(1 + exp(x))", [-750, 50, 400, 750], [30, 95]),
    Case("exp(x)/(exp(x) + exp(y))", [(800, 801), (-800, -850)], [(100, 101)]),
    Case("1 - 1/(1 + exp(-x))", [50], [30]),
    Case("log(1/(1 + exp(-x)))", [-750, 50], [-95, 30]),
    Case("log(1 + exp(x))", [-400, 0, 400, 750], [-50, 50, 95]),
    Case("log(1 + exp(2.5*(x - 1)))", [9, 756], [9]),
    Case("log(1 + exp(-3*x))/3", [-300, 20], [-40]),
    Case("log(exp(x) + exp(y))", [(800, 801), (-800, -800), (0, -50)], [(100, 101)]),
    Case("log(exp(x) + exp(y) + exp(2*x - y))", [(800, 801), (-800, -801), (1, 2)], [(100, 101)]),
    Case("log(0.25*exp(-x**2) + y*exp(-(x - 1)**2))", [(40, 0.75), (40, 0)], [(12, 0.75)], 1),
    Case("log(0.5*exp(x) + y*exp(-x))", [(-900, 0)], [(-110, 0)], orders=1),
    Case("log(exp(x)/(exp(x) + 2*exp(y) + exp(2*x - y)))", [(400, 401), (-1000, -999)], [(60, 61)]),
    Case("log(1 + y*exp(x))", [(800, 2), (-60, 2)], [(100, 2)], orders=1),
    Case("log(exp(x) + exp(y) + 1)", [(-50, -60)], [(-20, -30)]),
    Case("log(1 + x)", [1e-20, -0.5], [1e-12]),
    Case("log(1 - x*y)", [(1e-20, 3)], [(1e-12, 3)]),
    Case("exp(2*x) - 1", [1e-20], [1e-12]),
    Case("2.5*(1 - exp(-x*y))", [(1e-20, 3)], [(1e-12, 3)]),
    Case("log(erfc(-x/sqrt(2))/2)", [-9, -7, -40, -1e5, 0, 9], [-9, -20, 3]),
    Case("log(erfc(x))", [30, 4.9, 5.1, -2, 1e-9], [12]),
    Case("log(0.5*(1 + erf(x)))", [-30, 1], [-12]),
    Case("1 - erf(x)", [9], [5]),
    Case("sqrt(x**2 + y**2)", [(3e200, 4e200), (3e-200, 4e-200)], [(3e19, 4e19), (3e-25, 4e-25)]),
    Case("(x*x + 4*y*y + 1)**0.5", [(3e200, 2e200)], [(3e19, 2e19)]),
    Case("x/sqrt(x**2 + y**2)", [(3e200, 4e200)], [(3e19, 4e19)], orders=1),
    Case("exp(-sqrt(x**2 + y**2)**2)", [(0, 0)], [(0, 0)]),
    # Saturation
    Case("exp(-exp(x))", [1, 400, 720], [50, 90]),
    Case("y*exp(-2*exp(-3*x))", [(-240, 2), (-236.4, 2)], [(-30, 2)]),
    Case("tanh(x)", [750, 300, -20], [95]),
    Case("y/(1 + y*exp(x))", [(750, 2)], [(95, 2)]),
    Case("atan(exp(x)) + 1/cosh(x)", [760], [110]),
    # What SymPy simplified for the better
    Case("log(exp(x))", [1000], [1000]),
    Case("exp(1000*x)/exp(995*x)", [1.3], [1.3]),
    Case("y*x*sqrt(x)", [(4, 2)], [(4, 2)]),
]


def formula(text, namespace):
    return eval(f"lambda x, y: {text}", dict(namespace))


@cache
def all_cases(route):
    formulas = [formula(case.text, IN_SYMPY) for case in CASES]
    if route == "define":
        signature = "(),()->" + ",".join(["()"] * len(CASES))
        return sk.compile(
            sk.define(signature, modes=MODES)(lambda x, y: [f(x, y) for f in formulas])
        )
    x, y = sp.symbols("x y", real=True)
    outputs = tuple(f(x, y) for f in formulas)
    return sk.compile(sk.from_sympy("formulas", [x, y], outputs, modes=MODES))


@cache
def exact(text, x, y, order):
    with mpmath.workdps(450):
        f, step = formula(text, IN_MPMATH), mpmath.mpf(10) ** -40 * (abs(x) or 1)
        return float(mpmath.diff(lambda at: f(at, mpmath.mpf(y)), mpmath.mpf(x), order, h=step))


@pytest.mark.parametrize("route", ["define", "from_sympy"])
@pytest.mark.parametrize("at", range(len(CASES)), ids=[case.text for case in CASES])
def test_values_and_derivatives(route, at):
    op, case = all_cases(route), CASES[at]
    for dtype, points, tolerance in (("f8", case.points, 2e-13), ("f4", case.single, 1e-5)):
        for point in points:
            inputs = tuple(np.array((*np.ravel(point), 1)[:2], dtype))
            cotangents = tuple(1.0 if each == at else None for each in range(len(CASES)))
            with np.errstate(invalid="ignore"):  # The other formulas are outside their domains.
                value, tangent = (each[at] for each in op.jvp(inputs, (1.0, None)))
                gradient = op.vjp(inputs, cotangents)[0]
                curvature = op.hvp(inputs, (1.0, None), cotangents)[0]
            for order, found in ((0, value), (1, tangent), (1, gradient), (2, curvature)):
                if order <= case.orders:
                    expected = exact(case.text, *map(float, inputs), order)
                    tiny = 10 * float(np.finfo(dtype).tiny)
                    assert float(found) == pytest.approx(expected, rel=tolerance, abs=tiny), (
                        point,
                        order,
                    )


@cache
def at_zero():
    @sk.define("(n),()->(),(),(),(),(),(),(),(),()", modes=MODES, sizes=[{"n": 2}])
    def lengths(v, k):
        r = v.norm()
        return (
            sp.sqrt(v.dot(v)),
            (v[0] ** 2 + v[1] ** 2) ** 0.5,
            sp.sqrt(v.T * v),
            sp.sqrt(sy.sum(sy.elementwise(lambda a: sp.Max(a - 1, 0) ** 2, v)) / v.rows),
            sy.norm(v) ** 2,
            -sp.exp(-(sy.norm(v) ** 2)),
            k * r * r / 3,
            (r / k) ** 2 * 9,
            abs(v[0]) ** 2 + sp.Matrix([v[1], 0]).norm() ** 2,
        )

    return compile64(lengths)


@pytest.mark.parametrize("output", range(9))
def test_a_length_and_its_square_at_zero(output):
    inputs, direction = (np.zeros(2), 3.0), np.array([1.0, -2.0])
    cotangents = tuple(1.0 if at == output else None for at in range(9))
    for op in each_kernel(at_zero(), n=2):
        assert op.jvp(inputs, (direction, None))[1][output] == 0
        assert list(op.vjp(inputs, cotangents)[0]) == [0, 0]
    if output >= 4:
        assert_close(at_zero().hvp(inputs, (direction, None), cotangents)[0], 2 * direction)


def test_whole_vectors_far_from_one():
    @sk.define("(2),(2)->(),(),(),()", modes=MODES)
    def reductions(v, w):
        exponentials = v.applyfunc(sp.exp)
        return (
            sp.Matrix(v).norm(),
            sp.sqrt(v.dot(v)),
            sp.log(sy.sum(exponentials)),
            sp.log(w.dot(exponentials)),
        )

    op, weights = sk.compile(reductions), np.float32([0.25, 0.75])
    large = np.float32([3e19, 4e19])
    assert_close(op(large, weights)[:2], [5e19, 5e19], 1e-6)
    assert_close(op.vjp((large, weights), (1.0, 1.0, None, None))[0], [1.2, 1.6], 1e-6)
    for shift in (-1000, 0, 1000):
        v = np.log([1.0, 3.0]) + shift
        assert_close(op(v, weights)[2:], np.log([4, 2.5]) + shift)
        assert_close(op.vjp((v, weights), (None, None, None, 1.0))[0], [0.1, 0.9])
        bend = op.hvp((v, weights), ([1.0, 0.0], None), (None, None, 1.0, None))[0]
        assert_close(bend, [3 / 16, -3 / 16])
    assert op([-np.inf, -np.inf], weights)[2] == -np.inf
    assert op([100.0, -700.0], [0.0, 1.0])[3] == pytest.approx(-700, rel=1e-15)


@cache
def guarded():
    @sk.define("(),()->(),(),(),(),(),(),(),()")
    def guarded(x, y):
        return (
            sy.where(sp.Eq(x, x), x, 0),
            sy.where(abs(x) < sp.oo, x, 0),
            sp.Piecewise((0, sp.Ne(x, x)), (1, (x < 0) | (x >= 0)), (2, True)),
            sp.cos(sp.atan2(y, x)),
            sp.log(x, 2, evaluate=False),
            x**y,
            sp.sqrt(x) + y,
            y * x * (y + 1) / x + x * sp.sqrt(x),
        )

    return compile64(guarded)


def test_guards_and_angles_stay_as_written():
    with np.errstate(invalid="ignore"):
        assert guarded()(np.nan, 1.0)[:3] == (0, 0, 0)
        assert guarded()(np.inf, 1.0)[1:3] == (0, 1)
    assert guarded()(0.0, 0.0)[3] == 1
    assert guarded()(8.0, 0.0)[4] == 3


def test_a_zero_tangent_is_none():
    with np.errstate(invalid="ignore"):
        assert guarded().jvp((-3.0, 2.0), (1.0, 0.0))[1][5] == -6
        assert np.isnan(guarded().jvp((-3.0, 2.0), (1.0, 1e-300))[1][5])
        assert guarded().jvp((0.0, 2.0), (0.0, 1.0))[1][6] == 1
    roots = compile64(sk.define("(n)->(n)")(lambda v: (2 * v).applyfunc(sp.sqrt)))
    for op in each_kernel(roots):
        assert list(op.jvp(([0.0, 2.0],), ([0.0, 1.0],))[1]) == [0, 0.5]


def test_a_factor_that_cancels_is_no_singularity():
    with np.errstate(invalid="ignore"):
        assert [each[7] for each in guarded().jvp((0.0, 2.0), (1.0, None))] == [6, 0]


def test_the_curvature_of_inverse_softplus():
    op = sk.compile(sk.define("()->()")(lambda x: sy.hessian(lambda a: sp.log(sp.exp(a) - 1), x)))
    assert abs(op(400.0)) < 1e-15 and abs(op(np.float32(60))) < 1e-6


def test_a_zero_times_a_pole_is_not_taken_for_zero():
    """The slopes are -½, 1 and -2. NaN is reported, where 0 would pass unnoticed."""

    @sk.define("()->(),(),()")
    def limits(x):
        return sp.cos(sp.sqrt(x)), 1 / (1 / x + sp.exp(x)), sp.acos(1 - x) ** 2

    with np.errstate(invalid="ignore"):
        assert np.isnan(compile64(limits).jvp((0.0,), (1.0,))[1]).all()


def test_the_spellings_that_the_table_of_kinks_recommends():
    @sk.define("(),()->(),()", modes=MODES)
    def smooth(x, c):
        return sp.log(1 + sp.exp(x)), sy.removable(lambda s: sp.acos(s) ** 2, c, at=1)

    op = compile64(smooth)
    assert op.hvp((0.0, 1.0), (1.0, None), (1.0, None))[0] == 0.25
    assert op.vjp((0.0, 1.0), (None, 1.0))[1] == pytest.approx(-2, rel=1e-15)


def test_indices_and_one_by_one_matrices():
    k, same = sp.Symbol("k"), sp.Symbol("k", integer=True, nonnegative=True)

    @sk.define("(n),(k),(3),(2)->(),(),(),(),(),(),(2),(n),(),(),()")
    def picks(x, y, u, w):
        square = x.T * x
        return (
            sp.BlockMatrix([[u], [w]])[-1, 0],
            sp.BlockMatrix([[x], [y]])[-1],
            sp.DiagMatrix(u)[2, -1] + sp.Identity(3)[-1, 2],
            sp.Sum(x[k], (k, 0, x.rows - 1)),
            sp.Sum(x[same], (same, 0, x.rows - 1)),
            x[k],
            sp.BlockMatrix([[u], [w]])[-2:, :],
            square * x,
            sy.where(square > 1, 7, 0),
            sp.Max(square, 1),
            2 ** (w.T * w),
        )

    x = np.array([1.0, 10, 100, 1000])
    found = compile64(picks)(x, [6, 7], [1, 2, 3], [4, 5])
    np.testing.assert_equal(found, (5, 7, 4, 1111, 1111, 100, [4, 5], x @ x * x, 7, x @ x, 2**41))


def test_indexed_bases_are_arguments():
    a, B, k = sp.IndexedBase("a", shape=(3,)), sp.IndexedBase("B", shape=(2, 2)), sp.Symbol("k")
    assert sk.from_sympy("f", a, a[0] + a[1]).signature == "(3)->()"
    op = compile64(sk.from_sympy("f", [a, B], B[1, 0] * sp.Sum(a[k] ** 2, (k, 0, 2))))
    assert op([1, 2, 3], [[1, 2], [3, 4]]) == 42
    with pytest.raises(sk.DefinitionError, match="needs a shape"):
        sk.from_sympy("f", sp.IndexedBase("a"), 1)


def test_a_power_has_its_mixed_derivative_at_exponent_0():
    """By hand: the Hessian of xʸ at y = 0 is [[0, 1/x], [1/x, log² x]]."""
    op = compile64(sk.define("(),()->()", name="power", modes=["vjp", "hvp"])(lambda x, y: x**y))
    x = np.array([1e-200, 0.5, 3, 1e200])
    inputs, ones = (x, 0 * x), np.ones(4)
    np.testing.assert_allclose(op.hvp(inputs, (ones, None), ones), (0 * x, 1 / x), rtol=1e-14)
    expected = (1 / x, np.log(x) ** 2)
    np.testing.assert_allclose(op.hvp(inputs, (None, ones), ones), expected, rtol=1e-14)
    edges = np.array([0, 5e-324, -2, np.inf])
    np.testing.assert_equal(op.vjp((edges, np.zeros(4)), ones, wrt=0)[0], 0)
