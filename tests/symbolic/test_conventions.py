"""Expressions on which differentiation or code generation commonly goes wrong."""

import itertools
from functools import cache

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, compile64, each_kernel

import symkern as sk
from symkern import symbolic as sy

x, y, z = sp.symbols("x y z")
NAN = np.nan

# An expression, a point (x, y, z), its value, and its gradient if that is defined.
CASES = [
    (sp.Piecewise((sp.log(x), x > 2), (2 * x, True)), (0, 0, 0), 0, (2, 0, 0)),
    (sp.Piecewise((sp.log(x), x > 2), (2 * x, True)), (-1, 0, 0), -2, (2, 0, 0)),
    (sp.Piecewise((1 / x, y < -1), (x, y <= 1), (1 / x, True)), (0, 1, 0), 0, (1, 0, 0)),
    (sp.Piecewise((y * sp.sqrt(x), x > 0), (y, True)), (-4, 3, 0), 3, (0, 1, 0)),
    (x**y, (0, 2, 0), 0, (0, 0, 0)),
    (x**y, (0, 1, 0), 0, (1, 0, 0)),
    (sp.Max(x, y, z), (1, 1, 1), 1, (1 / 3,) * 3),
    (sp.Min(x, y, z), (1, 2, 1), 1, (0.5, 0, 0.5)),
    (sp.Max(x, 2), (NAN, 0, 0), NAN, None),
    (sp.Max(2, y), (0, NAN, 0), NAN, None),
    (sp.sign(x), (NAN, 0, 0), NAN, None),
    (sp.Heaviside(x), (NAN, 0, 0), NAN, None),
    (y * sp.Heaviside(x - z), (2, 1, 3), 0, (0, 0, 0)),
    (sp.Heaviside(x), (0, 0, 0), 0.5, (0, 0, 0)),
    (sp.Abs(x), (1, 0, 0), 1, (1, 0, 0)),
    (sp.Abs(x), (0, 0, 0), 0, (0, 0, 0)),
    (sp.Matrix([x, y, z]).norm(), (0, 0, 0), 0, (0, 0, 0)),
    (sy.norm(sp.Matrix([x, y, z])), (0, 0, 0), 0, (0, 0, 0)),
    (sy.norm(sp.Matrix([x, y, z])), (3e200, 4e200, 0), 5e200, (0.6, 0.8, 0)),
    (sp.tanh(x), (20, 0, 0), 1, (1.6993417021166355e-17, 0, 0)),
    (sp.sinc(x), (0, 0, 0), 1, (0, 0, 0)),
    (sp.sinc(x), (1e-9, 0, 0), 1, (-1e-9 / 3, 0, 0)),
    (sp.Mod(x, 10), (-1, 0, 0), 9, (1, 0, 0)),
    (-2 * sp.Mod(x, y), (5, 3, 0), -4, (-2, 2, 0)),
    (sp.floor(x / 49), (49, 0, 0), 1, (0, 0, 0)),
    (x / y, (1e200, 1e200, 0), 1, (1e-200, -1e-200, 0)),
    (x / 2 + sp.Rational(1, 3), (1, 0, 0), 5 / 6, (0.5, 0, 0)),
    (10**25 * x, (2, 0, 0), 2e25, (1e25, 0, 0)),
    (sp.exp(x), (1000, 0, 0), np.inf, None),
    (sp.log(x), (0, 0, 0), -np.inf, (np.inf, 0, 0)),
]


@cache
def cases_op():
    """Each case has inputs of its own, so that the others' points stay harmless."""
    inputs = [sp.symbols(f"x{at} y{at} z{at}") for at in range(len(CASES))]
    renamed = (
        case[0].xreplace(dict(zip((x, y, z), own, strict=True)))
        for case, own in zip(CASES, inputs, strict=True)
    )
    return compile64(sk.from_sympy("cases", inputs, tuple(renamed)))


@pytest.mark.parametrize("at", range(len(CASES)), ids=[f"{each[0]} at {each[1]}" for each in CASES])
def test_value_and_gradient(at):
    _, _, value, gradient = CASES[at]
    for mode in ("forward", "reverse"):
        jacobian = cases_op().jacobian(*(case[1] for case in CASES), wrt=at, mode=mode)[at]
        assert_allclose(jacobian.value, value, rtol=1e-15)
        # A unit tangent's zeros times an infinite derivative are NaN.
        if gradient is not None and (mode == "reverse" or np.isfinite(gradient).all()):
            assert_allclose(jacobian.array[0], gradient, rtol=1e-14)


def test_a_piecewise_with_no_default_is_nan_elsewhere():
    op = compile64(sk.from_sympy("positive_part", [x], sp.Piecewise((x, x > 0))))
    with pytest.warns(RuntimeWarning, match="positive_part"):
        assert_array_equal(op.jvp(([-1, 2],), (1,)), [[NAN, 2], [NAN, 1]])


def test_a_float_is_that_very_double():
    op = compile64(sk.from_sympy("exact", [x], sp.Float(4.347249999999999) * x))
    assert op(1.0) == 4.347249999999999 != 4.34725


def test_gradients_that_sympy_gets_wrong(rng):
    n = sp.Symbol("n")
    A, B, v = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n), sp.MatrixSymbol("v", n, 1)
    outputs = (sp.Trace(A.T * A) + sp.Trace(B.T * B), (v.T * A * v)[0, 0], sp.S.One)
    whole = compile64(sk.from_sympy("forms", [A, B, v], outputs))
    a, b, u = inputs = rng.normal(size=(5, 5)), rng.normal(size=(5, 5)), rng.normal(size=5)
    for op in each_kernel(whole, n=5):
        assert_close(op(*inputs), [(a**2 + b**2).sum(), u @ a @ u, 1])
        gradients = [
            (2 * a, 2 * b, 0 * u),
            (np.outer(u, u), 0 * b, (a + a.T) @ u),
            (0 * a, 0 * b, 0 * u),
        ]
        for at, expected in enumerate(gradients):
            found = op.vjp(inputs, [1.0 if each == at else None for each in range(3)])
            for pair in zip(found, expected, strict=True):
                assert_close(*pair)


def test_a_matrix_branch_that_is_not_taken_has_no_effect():
    @sk.define("(2,2),()->(2,2)")
    def guarded(A, t):
        logarithms = A.applyfunc(lambda a: sp.Piecewise((sp.log(a), a > 0), (a, True)))
        return sy.where(t > 0, sy.expm(A / t) * A, logarithms)

    inputs = np.array([[0.0, -1], [1, 2]]), 0.0
    slopes = [[1, 1], [1, 0.5]]
    assert_array_equal(compile64(guarded).jvp(inputs, (1, 1))[1], slopes)
    np.testing.assert_equal(compile64(guarded).vjp(inputs, 1), (slopes, 0))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 3e-6)])
def test_removable_is_accurate_at_and_near_the_point(dtype, tolerance):
    def functions(m):
        return [
            lambda t: m.sin(m.sqrt(t)) / m.sqrt(t),
            lambda t: (1 - m.cos(m.sqrt(t))) / t,
            lambda t: (m.sqrt(t) - m.sin(m.sqrt(t))) / m.sqrt(t) ** 3,
        ]

    op = sk.compile(sk.from_sympy("so3", [x], tuple(sy.removable(f, x) for f in functions(sp))))
    points = np.array([0, *np.geomspace(1e-30, 8, 40)], dtype)
    with mpmath.workdps(250):
        for f, value, slope in zip(functions(mpmath), *op.jvp((points,), (1,)), strict=True):
            near = [mpmath.mpf(float(point)) + mpmath.mpf("1e-50") for point in points]
            assert_close(value, [f(t) for t in near], tolerance)
            assert_close(slope, [mpmath.diff(f, t, h=t / 10**20) for t in near], tolerance)


def test_removable_elsewhere_than_zero():
    op = compile64(sk.from_sympy("mean", [x], sy.removable(lambda t: sp.log(t) / (t - 1), x, at=1)))
    assert_close(op.jvp(([1, 1 + 2**-40, 3],), (1,))[0], [1, 1 - 2**-41, np.log(3) / 2], 1e-15)
    assert op.vjp((1,), 1) == (-0.5,)


def test_names_and_docstrings_are_data():
    hostile = "\"\"\" \\ \n */ ''' {{ x }} \0"
    symbols = list(
        map(sp.Symbol, ["I", "in", "lambda", "cdef", "exp", "x0", "x_{1}", "τ", hostile])
    )
    definition = sk.from_sympy(f"sum {hostile}", symbols, sp.Add(*symbols), description=hostile)
    op = compile64(definition)
    assert op(*[1] * 9) == 9
    assert (op.name, op.description) == (f"sum {hostile}", hostile)
    assert [slot.name for slot in op.input_schema] == [each.name for each in symbols]


def test_sizes_and_inputs_named_like_the_generated_code(rng):
    @sk.define("(i,block),(block),()->(i)")
    def call(scratch, j, status, *, load=2.0):
        return load * status * scratch * j

    A, v = rng.normal(size=(3, 4)), rng.normal(size=4)
    assert_close(compile64(call)(A, v, 3.0), 6 * A @ v)


def test_the_smallest_of_many():
    symbols = sp.symbols("x:70")
    op = compile64(sk.from_sympy("smallest", symbols, sp.Min(*symbols, evaluate=False)))
    inputs = np.abs(np.arange(70.0) - 65.5)
    assert op(*inputs) == 0.5
    assert_array_equal(op.vjp(list(inputs), 1.0), 0.5 * (inputs == 0.5))
    assert op.vjp(list(inputs), 1.0, wrt=[66])[64:68] == (None, None, 0.5, None)


def test_an_infinite_slope_after_a_constant_branch_has_no_effect():
    @sk.define("(),(2,2)->(),(),(2,2)", modes=["jvp", "vjp"])
    def flat(x, X):
        clipped = sp.Piecewise((0, x < 0), (x, True))
        return (
            sp.sqrt(sp.Max(x, 0)),
            sp.cbrt(2 * clipped),
            sy.spectral(lambda e: sp.sqrt(sp.Max(e, 0)), X),
        )

    root, cube_root, matrix = compile64(flat).jvp((-1, np.diag([-2, 4])), (1, 1))[1]
    assert root == cube_root == 0
    assert_close(matrix, [[0, 1 / 3], [1 / 3, 1 / 4]])


def test_an_item_gets_its_branch_whichever_its_neighbours_take():
    """A slow function is skipped only if no lane needs it, under any of its conditions."""

    @sk.define("(),()->()", dtypes=["float64"])
    def pieces(x, y):
        wave = sp.Piecewise((sp.sin(x) / x, x > 1), (sp.exp(x), sp.cos(x) > 0.9), (x, True))
        return wave * sp.Piecewise((sp.sin(x) + sp.log(y), (y > 1) & (x < 0)), (1, True))

    def plain(x, y):
        wave = mpmath.sin(x) / x if x > 1 else mpmath.exp(x) if mpmath.cos(x) > 0.9 else x
        return wave * (mpmath.sin(x) + mpmath.log(y) if y > 1 and x < 0 else 1)

    op, points = sk.compile(pieces), list(itertools.product((-2.0, -0.1, 0.2, 3.0), (-1.0, 2.0)))
    for point in points:
        slopes = [mpmath.diff(plain, point, order) for order in ((1, 0), (0, 1))]
        for other, shared in itertools.product(points, (None, 0, 1)):
            inputs = [
                np.array([theirs] * 40 + [own]) for own, theirs in zip(point, other, strict=True)
            ]
            inputs = [each[-1] if at == shared else each[::-1] for at, each in enumerate(inputs)]
            jacobian, (value, tangent) = op.jacobian(*inputs, wrt=None), op.jvp(inputs, (1.0, 1.0))
            found = [value[0], jacobian.value[0], tangent[0], *jacobian.array[0, 0]]
            assert_close(found, [plain(*point)] * 2 + [sum(slopes), *slopes])


def test_an_entry_gets_its_branch_whichever_the_others_take(rng):
    """The sines are read transposed, so an entry's own condition says nothing about them."""

    def piece(a, sine, b):
        return sp.Piecewise((sp.log(a) * sp.exp(b), a > 0), (sine, True))

    @sk.define("(n,n),()->(n,n)", dtypes=["float64"])
    def pieces(A, b):
        return sy.elementwise(piece, A, A.applyfunc(sp.sin).T, b)

    signs = np.array([[1, 1, -1], [-1, -1, 1], [1, -1, 1]])
    A, G = rng.uniform(0.5, 2, (2, 41, 3, 3)) * signs
    A[20] *= -1
    value = np.where(A > 0, np.log(abs(A)) * np.exp(2), np.sin(A.mT))
    gradient = (A > 0) * G / A * np.exp(2) + ((A <= 0) * G).mT * np.cos(A)
    for op in each_kernel(sk.compile(pieces), n=3):
        assert_close(op(A, 2.0), value)
        assert_close(op.vjp((A, 2.0), G)[0], gradient)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quotient_by_an_integer_is_rounded_as_by_a_division(dtype, rng):
    divisors = (3, 5, 6, 7, 49, 500, 999_983, 2**20 - 1, 2**23 + 1)
    op = sk.compile(sk.from_sympy("quotients", [x], tuple(x / each for each in divisors)))
    limits, count = np.finfo(dtype), 50_000
    anywhere = np.ldexp(
        rng.uniform(-1, 1, count), rng.integers(limits.minexp, limits.maxexp, count)
    )
    special = [0.0, -0.0, np.inf, -np.inf, NAN, limits.max, limits.smallest_subnormal]
    points = np.concatenate([anywhere, np.arange(count), special]).astype(dtype)
    for divisor, found in zip(divisors, op(points), strict=True):
        expected = points / divisor
        underflows = abs(expected) < 2 * divisor * limits.smallest_normal
        assert_array_equal(found[~underflows], expected[~underflows])
        np.testing.assert_array_max_ulp(found[underflows], expected[underflows], 1)
        assert_array_equal(np.signbit(found[points == 0]), np.signbit(points[points == 0]))
