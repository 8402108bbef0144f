"""`spectral` of any function, at eigenvalues that are equal, near, and far apart."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from support import assert_close

import symkern as sk
from symkern import symbolic as sy

FUNCTIONS = [
    lambda x, t: sp.tanh(t * x) + sp.erf(x),
    lambda x, t: x * sp.log(x**2 + 1) / (t + sp.exp(x)),
    lambda x, t: sy.log1p(sp.exp(x)) + sy.expm1(-x) + t**x,
    lambda x, t: x**3 - (x**2 + t) ** sp.Rational(-3, 2) + x**21 / 1000,
    lambda x, t: sp.Min(abs(x), 2 * x + t, 1) + sp.floor(x),
    lambda x, t: sp.Piecewise((sp.sqrt(x), x > 1), (x * t, True)),
    lambda x, t: sy.removable(lambda s: sy.expm1(s) / s, x),
    lambda x, t: t,
]


@cache
def functions():
    outputs = ",".join(["(3,3)"] * len(FUNCTIONS))

    @sk.define(f"(3,3),()->{outputs}", dtypes=["float64"], domain={"t": "positive"})
    def functions(X, t):
        return [sy.spectral(lambda x, f=f: f(x, t), X) for f in FUNCTIONS]

    return sk.compile(functions)


@pytest.mark.parametrize("centre", [-1.25, 1e-3, 0.7, 1.5])
def test_derivatives_at_every_gap(centre):
    at = [
        (np.diag([centre, centre + gap, -0.4]), 0.75) for gap in (0, 1e-15, 1e-10, 1e-5, 0.02, 0.6)
    ]
    report = sk.verify(functions(), at=at)
    report.raise_on_failure()
    assert max(row.error for row in report.rows) < 1e-13


def test_across_a_kink():
    tangent = functions().jvp((np.diag([-(2.0**-40), 3 * 2.0**-40, 0.5]), 5), (1, None))[1][4]
    assert_close(tangent[0, 1], 1 / (4 * 2.0**-40) + 0.5, 1e-15)


def test_a_pole_at_zero_is_outside_the_domain():
    op = sk.compile(
        sk.define("(2,2)->(2,2)", modes=["forward"])(lambda X: sy.spectral(lambda x: 1 / x, X))
    )
    with pytest.warns(RuntimeWarning):
        assert np.isnan(op(np.diag([0, 1]))).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X: sy.spectral(X, sp.log), "takes a function"),
        (lambda X: sy.spectral(sp.log, X[:, :1]), "square"),
        (lambda X: sy.spectral(lambda x: x > 0, X), "one number"),
        (lambda X: sy.spectral(sp.zeta, X), "zeta"),
        (lambda X: sy.solve(X, X[:1, :]), "equally many rows"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(sk.DefinitionError, match=message):
        sk.define("(2,2)->(2,2)")(function)


def test_a_real_function_may_have_complex_values_inside():
    root = sk.define("(2,2)->(2,2)")(lambda X: sy.spectral(lambda a: abs(a + sp.I), X))
    X, E = np.array([[2.0, 1], [1, 3]]), np.array([[0.5, -1], [-1, 2]])
    expected = scipy.linalg.sqrtm(X @ X + np.eye(2))
    value, tangent = sk.jit(root).jvp((X,), (E,))
    assert_close(value, expected)
    assert_close(tangent, scipy.linalg.solve_sylvester(expected, expected, X @ E + E @ X))
