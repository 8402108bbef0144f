"""Special functions where they are hard: each value and slope to its own digits, against mpmath."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import each_kernel

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.generator import generate
from symkern.symbolic.definitions.definition import blueprint_of

INF, NAN = np.inf, np.nan


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(p)) + 1)


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def spherical(cylindrical, order):
    return lambda x: mp.sqrt(mp.pi / (2 * x)) * cylindrical(order + 0.5, x)


# A function of x, the same in mpmath, and the points.
TAILS = {
    "sigmoid": (sy.sigmoid, lambda x: 1 / (1 + mp.exp(-x)), [-700, -40, 0, 40, 80]),
    "softplus": (sy.softplus, lambda x: mp.log1p(mp.exp(x)), [-700, -40, 0, 40, 1e5]),
    "logaddexp": (
        lambda x: sy.logaddexp(x, -1000),
        lambda x: mp.log(mp.exp(x) + mp.exp(-1000)),
        [-1030, -1000, 3, 1e4],
    ),
    "logsumexp": (
        lambda x: sy.logsumexp(sp.Matrix([0, x, 2 * x])),
        lambda x: mp.log(1 + mp.exp(x) + mp.exp(2 * x)),
        [-60, 0, 1e4],
    ),
    "ndtr": (sy.ndtr, mp.ncdf, [-30, -10, 0, 8]),
    "log_ndtr": (sy.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-1e6, -200, -20, -1, 0, 6, 12]),
    "ndtri": (sy.ndtri, ndtri, [1e-300, 1e-20, 0.25, 1 - 2**-20]),
    "erfinv": (sp.erfinv, mp.erfinv, [1e-30, -0.5, 1 - 2**-20]),
    "betaln of two": (lambda x: sy.betaln(x, 2 * x), lambda x: log_beta(x, 2 * x), [1e-9, 17, 1e8]),
    "betaln of one": (lambda x: sy.betaln(x, 2.5), lambda x: log_beta(x, 2.5), [15, 17, 1e8, 1e15]),
    "betaln beside": (lambda x: sy.betaln(1e8, x), lambda x: log_beta(1e8, x), [1e-3, 1, 40, 1e8]),
    "beta": (lambda x: sp.beta(x, 3), lambda x: mp.beta(x, 3), [-3.5, 1e-9, 200, 1e8]),
    "binomial": (lambda x: sp.binomial(x, 2.5), lambda x: mp.binomial(x, 2.5), [-0.25, 40, 1e8]),
    "binomial in k": (lambda x: sp.binomial(5, x), lambda x: mp.binomial(5, x), [-1, 2, 6, 7.25]),
    "many factors": (lambda x: sp.binomial(x, 40), lambda x: mp.binomial(x, 40), [-3, 0, 1, 39]),
    "rf": (lambda x: sp.rf(x, 0.5), lambda x: mp.rf(x, 0.5), [-2.25, -0.25, 0, 1e-9, 1e8]),
    "i0e": (sy.i0e, scaled_bessel(0), [-1e6, 1e-3, 39, 41, 1e12]),
    "i1e": (sy.i1e, scaled_bessel(1), [-1e6, 1e-9, 39, 41, 1e12]),
    "LambertW": (sp.LambertW, mp.lambertw, [-0.36, -0.25, 1e-30, 1, 1e300]),
    "lower LambertW": (
        lambda x: sp.LambertW(x, -1),
        lambda x: mp.lambertw(x, -1),
        [-0.36, -0.25, -1e-300],
    ),
    "Ei": (sp.Ei, mp.ei, [-60, -1e-9, 1e-9, 60]),
    "besselj": (lambda x: sp.besselj(1, x), lambda x: mp.besselj(1, x), [-3, 1e-9, 100]),
    "besselk": (lambda x: sp.besselk(1.25, x), lambda x: mp.besselk(1.25, x), [1e-9, 60, 600]),
    "jn": (lambda x: sp.jn(2, x), spherical(mp.besselj, 2), [1e-9, 0.5, 100]),
    "yn": (lambda x: sp.yn(1, x), spherical(mp.bessely, 1), [1e-9, 100]),
    "polygamma 2": (lambda x: sp.polygamma(2, x), lambda x: mp.psi(2, x), [-2.25, 1e-6, 1e8]),
    "polygamma 40": (lambda x: sp.polygamma(40, x), lambda x: mp.psi(40, x), [-2.25, 20, 300]),
    "polygamma 300": (lambda x: sp.polygamma(300, x), lambda x: mp.psi(300, x), [110, 500]),
    "lowergamma": (
        lambda x: sp.lowergamma(150.25, x),
        lambda x: mp.gammainc(150.25, 0, x),
        [0.5, 1.5, 150],
    ),
    "uppergamma": (
        lambda x: sp.uppergamma(50.25, x),
        lambda x: mp.gammainc(50.25, x),
        [40, 200, 950],
    ),
    "uppergamma at 0": (lambda x: sp.uppergamma(0, x), mp.e1, [1e-9, 0.75, 60]),
    "betainc": (
        lambda x: sp.betainc_regularized(2.5, 30, x, 1),
        lambda x: mp.betainc(30, 2.5, 0, 1 - x, regularized=True),
        [0.01, 0.5, 0.875],
    ),
}

# A function of x and y, a point, its value, and its gradient if that is defined.
EDGES = [
    (sy.logaddexp, (-INF, -INF), -INF, (0, 0)),
    (sy.logaddexp, (-INF, 2), 2, (0, 1)),
    (sy.logaddexp, (NAN, -INF), NAN, None),
    (sy.logaddexp, (INF, INF), INF, None),
    (sy.xlogy, (0, 0), 0, (0, 0)),
    (sy.xlogy, (0, 1), 0, (0, 0)),
    (sy.xlogy, (0, NAN), NAN, None),
    (lambda x, y: sy.grad(lambda at: sy.xlogy(x, at), y), (0, 1e-200), 0, (1e200, 0)),
    (lambda x, y: sy.grad(sy.ndtr, x) + sy.grad(sy.log_ndtr, y), (-INF, INF), 0, (0, 0)),
    (lambda x, y: sy.ndtr((sp.oo - x) / y), (1, 2), 1, (0, 0)),
    (lambda x, y: sy.interp(x, [0, 1, 2], [-INF, 0, INF]), (0.5, 0), -INF, None),
    (lambda x, y: sy.interp(x, [0, 1, 2], [-INF, y, INF]), (1, 3), 3, (0, 1)),
    (lambda x, y: sy.interp(x, [-INF, 0, 1], [0, y, 2]), (-1, 3), 3, (0, 1)),
    (lambda x, y: sy.log_ndtr(x) + sy.ndtr(y), (INF, -INF), 0, (0, 0)),
    (lambda x, y: sy.log_ndtr(x), (-INF, 0), -INF, None),
    (lambda x, y: sy.softplus(x) + sy.sigmoid(y), (-INF, INF), 1, (0, 0)),
    (lambda x, y: sy.ndtri(x), (0, 0), -INF, None),
    (lambda x, y: sy.i0e(x) + sy.i1e(y), (0, 0), 1, (0, 0.5)),
    (lambda x, y: sp.LambertW(x) + sp.jn(1, y), (0, 0), 0, (1, 1 / 3)),
    (lambda x, y: sp.binomial(x, 2), (1, 0), 0, (0.5, 0)),
    (lambda x, y: sy.where(sy.isnan(x), y, x * y), (NAN, 3), 3, (0, 1)),
    (lambda x, y: sy.where(sy.isfinite(x), x * y, 0), (-INF, 3), 0, (0, 0)),
]
OUTSIDE = [
    (sy.ndtri, 1.5),
    (sp.erfinv, -2),
    (sp.LambertW, -0.5),
    (lambda x: sp.besselk(1, x), -1),
    (lambda x: sp.lowergamma(2.5, x), -1),
    (lambda x: sy.xlogy(2, x), -1),
]


@cache
def specials():
    """Each function has entries of its own, so that the others' points stay harmless."""
    ones = [case[0] for case in (*TAILS.values(), *OUTSIDE)]

    @sk.define(f"({len(ones)}),({len(EDGES)},2)->({len(ones)}),({len(EDGES)})", modes=["vjp"])
    def specials(x, pairs):
        edges = [case[0](pairs[at, 0], pairs[at, 1]) for at, case in enumerate(EDGES)]
        return sp.Matrix([f(x[at]) for at, f in enumerate(ones)]), sp.Matrix(edges)

    return sk.compile(specials)


def run(output, at, points, dtype="float64"):
    """The values and gradients of one function, from each kernel."""
    inputs = [np.full((len(points), len(TAILS) + len(OUTSIDE)), 0.25, dtype)]
    inputs[0][:, list(TAILS).index("lower LambertW")] = -0.25
    inputs.append(np.full((len(points), len(EDGES), 2), 0.25, dtype))
    inputs[output][:, at] = points
    for op in each_kernel(specials(), dtype):
        yield op(*inputs)[output][:, at], op.vjp(inputs, (1.0, 1.0))[output][:, at]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
@pytest.mark.parametrize("name", TAILS)
def test_tails(name, dtype, tolerance):
    _, exact, points = TAILS[name]
    with mp.workdps(90), np.errstate(all="ignore"):
        held = [mp.mpf(float(x)) for x in np.array(points, dtype) if np.isfinite(x)]
        held = [x for x in held if x or 0 in points]
        expected = [(exact(x), mp.diff(exact, x, h=(abs(x) or 1) * mp.mpf("1e-30"))) for x in held]
        expected, tiny = np.array(expected, float).T.astype(dtype), np.finfo(dtype).tiny
        for found in run(0, list(TAILS).index(name), held, dtype):
            assert_allclose(found, expected, rtol=tolerance, atol=tiny)


@pytest.mark.parametrize("at", range(len(EDGES)))
@np.errstate(invalid="ignore")
def test_edges(at):
    _, point, value, gradient = EDGES[at]
    for values, gradients in run(1, at, [point]):
        assert_array_equal(values, [value])
        if gradient:
            assert_allclose(gradients, [gradient], rtol=1e-15)


@pytest.mark.parametrize("at", range(len(OUTSIDE)))
def test_outside_a_domain(at):
    with pytest.warns(RuntimeWarning, match=r"item 1\b"):
        for found in run(0, len(TAILS) + at, [0.25, OUTSIDE[at][1]]):
            assert_array_equal(np.isnan(found), [[False, True]] * 2)


def test_the_common_ones_call_nothing_item_by_item():
    vectorised = (sy.sigmoid, sy.softplus, sy.ndtr, sy.log_ndtr, lambda x: sy.logaddexp(x, 2 * x))

    def calls_scipy(*functions):
        define = sk.define("(n)->()", modes=["vjp", "hvp"])
        blueprint = blueprint_of(
            define(lambda x: sy.logsumexp(sy.vstack([f(x) for f in functions])))
        )
        modules = generate(blueprint, blueprint.options)
        return any(kernel.blas for module in modules for kernel in module.kernels)

    assert calls_scipy(sy.ndtri) and not calls_scipy(*vectorised)


def test_an_order_may_be_data():
    @sk.define("(),(),()->(),(),()", integer=["k"], nondiff=["a"], modes=["vjp"])
    def of_order(x, k, a):
        return sp.polygamma(k, x), sp.jn(k, x), sp.uppergamma(a, x)

    def exact(x, k, a):
        return mp.psi(k, x), spherical(mp.besselj, k)(x), mp.gammainc(a, x)

    op, orders = sk.compile(of_order, dtypes=["float64"]), [0, 1, 25, 2, 7]
    inputs = 2.5, orders, np.add(orders, 0.25)
    expected = [exact(mp.mpf(2.5), k, k + 0.25) for k in orders]
    assert_allclose(np.transpose(op(*inputs)), np.array(expected, float), rtol=1e-12)
    slopes = op.vjp((np.full(5, 2.5), *inputs[1:]), (1.0, None, None))[0]
    assert_allclose(slopes, [float(mp.psi(k + 1, 2.5)) for k in orders], rtol=1e-12)
    with pytest.warns(RuntimeWarning):
        assert np.isnan(op(2.5, -1, -1.5)).all()
