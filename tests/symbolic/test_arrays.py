"""Reductions at their edges, sizes, SymPy's array forms, and what is refused among them."""

from functools import cache

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import compile64, each_kernel
from sympy.tensor.array.expressions import ArraySymbol

import symkern as sk
from symkern import symbolic as sy

INF, NAN = np.inf, np.nan
REDUCTIONS = (sy.max, sy.min, sy.prod, sy.logsumexp, sy.argmax, sy.argmin)

# A reduction, three entries, the value, and the gradient if that is defined.
EDGES = [
    (sy.max, [2, 1, 2], 2, [0.5, 0, 0.5]),
    (sy.max, [-INF, -INF, -INF], -INF, [1 / 3] * 3),
    (sy.max, [1, NAN, 2], NAN, None),
    (sy.min, [1, 1, 1], 1, [1 / 3] * 3),
    (sy.prod, [2, 0, 3], 0, [0, 6, 0]),
    (sy.prod, [0, 0, 3], 0, [0, 0, 0]),
    (sy.logsumexp, [-INF, 5, -INF], 5, [0, 1, 0]),
    (sy.logsumexp, [1000, -INF, 1000], 1000 + np.log(2), [0.5, 0, 0.5]),
    (sy.logsumexp, [-INF, -INF, -INF], -INF, [0, 0, 0]),
    (sy.logsumexp, [1, INF, 2], INF, None),
    (sy.logsumexp, [-INF, NAN, -INF], NAN, None),
    (sy.argmax, [1, 2, 2], 1, None),
    (sy.argmax, [INF, NAN, NAN], 1, None),
    (sy.argmin, [1, -INF, -INF], 1, None),
]


@cache
def reductions():
    outputs = ",".join(["(1+m+n)"] * len(REDUCTIONS))

    @sk.define(f"(m,n)->{outputs}", modes=["vjp", "hvp"])
    def reductions(A):
        return [sy.vstack([f(A[:, 0]), f(A.T, axis=0), f(A.T, axis=1)]) for f in REDUCTIONS]

    return compile64(reductions)


@pytest.mark.parametrize(("reduction", "entries", "value", "gradient"), EDGES)
@pytest.mark.parametrize("place", [0, -1], ids=["whole", "axis"])
def test_edges(reduction, entries, value, gradient, place):
    at, A = REDUCTIONS.index(reduction), np.array(entries, float)[:, None]
    assert_allclose(reductions().definition.evaluate(A)[at][place], value, rtol=1e-15)
    seeds = [np.eye(5)[place] if each is reduction else None for each in REDUCTIONS]
    for op in each_kernel(reductions()):
        assert_allclose(op(A)[at][place], value, rtol=1e-15)
        if gradient:
            assert_allclose(op.vjp((A,), seeds)[0][:, 0], gradient, rtol=1e-15)


def test_the_curvature_of_a_product_with_zeros():
    seeds = [np.eye(5)[0] if each is sy.prod else None for each in REDUCTIONS]
    (found,) = reductions().hvp(([[0.0], [0], [3]],), ([[1.0], [2], [4]],), seeds)
    assert_array_equal(found[:, 0], [6, 3, 0])


def test_no_entries():
    with pytest.raises(sk.ShapeError):
        reductions()(np.ones((0, 2)))
    define = sk.define("(n)->(),(),(),(n)")
    definition = define(lambda x: (sy.sum(x), sy.prod(x), sy.logsumexp(x), sy.cumsum(x)))
    assert definition.evaluate([])[:3] == (0, 1, -INF)


def test_an_input_whose_size_is_a_polynomial():
    @sk.define("(n*n+n),(n)->(n)")
    def affine(theta, x):
        n = x.rows
        return theta[: n * n].reshape(n, n) * x + theta[n * n :]

    op = sk.jit(affine)
    assert list(op([1, 2, 3, 4, 5, 6], [1, -1])) == [4, 5]
    with pytest.raises(sk.ShapeError, match=r"theta.*n\*n\+n\) with n=2"):
        op(np.ones(7), [1, -1])
    with pytest.raises(sk.DefinitionError, match=r"\bn\b"):
        sk.define("(n*n)->()")(lambda theta: sy.sum(theta))


def test_the_spellings_that_refusals_recommend():
    @sk.define("(n),()->(),(),(),(),()", integer=["k"])
    def spelt(x, k):
        f, n = x.dot(x), x.rows
        replaced = f.subs(x, sy.where(sp.Eq(sy.arange(n), k), 0, x))
        wrapped = sp.Sum(i * x[(i - 1) % n], (i, 0, n - 1))
        window = sy.sum(x[k + sy.arange(2)])
        return sp.diff(f, x)[k], replaced, (x[k] ** 2).subs(x[k], 3), wrapped, window

    assert spelt.evaluate([1, 2, 5], 1) == (4, 26, 9, 5, 7)


def test_a_polyline_is_verified_at_ascending_knots():
    @sk.define("(),(n),(n)->()", domain={"xs": "ascending"}, modes=["vjp"])
    def polyline(x, xs, ys):
        return sy.interp(x, xs, ys)

    sk.verify(compile64(polyline), reference=np.interp).raise_on_failure()


x, y = sp.symbols("x y", real=True)
i, j, k, n = sp.symbols("i j k n", integer=True)
v, M = sp.IndexedBase("v", shape=(n,)), sp.IndexedBase("M", shape=(2, 2))
K, u, S = sp.IndexedBase("K", shape=(n,)), sp.IndexedBase("u"), ArraySymbol("S", (2, 2))
SQUARE = [[1, 2], [3, 4]]

# Arguments, outputs, a point, and the results worked out by hand. k and K are integers.
FORMS = {
    "IndexedBase": ([v, M], v[1] * M[1, 0] + v[n - 1], ([1, 2, 5], SQUARE), 11),
    "Indexed entries": ([u[0], u[1]], u[0] - 2 * u[1], (1, 3), -5),
    "a list of Indexed entries": ([[u[0], u[1]]], u[0] - 2 * u[1], ([1, 3],), -5),
    "ArraySymbol": ([S], S[0, 1] * S[1, 1], (SQUARE,), 8),
    "an Array argument": ([sp.Array([x, y])], x - y, ([5, 3],), 2),
    "an Array": ([x, y], sp.Array([[x, y], [1, x * y]]), (2, 3), [[2, 3], [1, 6]]),
    "derive_by_array": ([x, y], sp.derive_by_array(x * y**2, [x, y]), (2, 3), [9, 12]),
    "an object array": ([x, y], np.array([[x, y, 1]]), (2, 3), [[2, 3, 1]]),
    "unlike outputs": ([x, y], [x, sp.Matrix([[x, y], [y, 1]])], (2, 3), (2, [[2, 3], [3, 1]])),
    "an equation of 1×1 matrices": (
        [w := sp.MatrixSymbol("w", 2, 1), x],
        sy.where(sp.Eq(w.T * w, sp.Identity(1)), x, 2 * x),
        ([0, 1], 3),
        3,
    ),
    "an index": ([v, k], v[k] + v[k - 1], ([1, 2, 5], 0), 6),
    "indices in a Sum": ([v, K], sp.Sum(i * v[K[i]], (i, 0, n - 1)), ([1, 2, 5], [0, 2, 2]), 15),
    "neighbours in a Sum": ([v], sp.Sum(v[i + 1] * v[i], (i, 0, n - 2)), ([1, 2, 5],), 12),
    "a Sum in a Product": (
        [v],
        sp.Product(sp.Sum(v[j], (j, 0, i)), (i, 0, n - 1)),
        ([1, 2, 5],),
        24,
    ),
    "no neighbours": ([v], sp.Sum(v[i] * v[i - 1], (i, 1, n - 1)), ([3],), 0),
    "no pairs": ([v], sp.Sum(v[i] * v[j], (j, 0, i - 1), (i, 0, n - 1)), ([3],), 0),
    "no terms": ([v], sp.Sum(v[i], (i, 0, n - 1)), ([],), 0),
    "pairs": ([v], sp.Sum(v[i] * v[j], (j, i + 1, n - 1), (i, 0, n - 1)), ([1, 2, 5],), 17),
    "a series": ([x], sp.Sum(x**i / sp.factorial(i), (i, 0, 3)), (3,), 13),
    "DiracDelta": ([x], (sp.Max(x, 0) ** 2).diff(x, 2), (3,), 2),
    "the slope of a step": ([x], (x * sp.floor(x) + sp.sign(x)).diff(x), (2.5,), 2),
    "the slope of a remainder": ([x], (sp.Mod(x, 2) ** 2).diff(x), (3.5,), 3),
    "the slope of Abs": ([z := sp.Symbol("z")], (sp.Abs(z) * z).diff(z), (-3,), 6),
}


@pytest.mark.parametrize("name", FORMS)
def test_sympys_forms(name):
    arguments, outputs, point, expected = FORMS[name]
    integer = [each for each in (k, K) if each in arguments]
    found = sk.from_sympy("form", arguments, outputs, integer=integer).evaluate(*point)
    assert isinstance(found, tuple) or found.shape == np.shape(expected)
    np.testing.assert_equal(tuple(found) if isinstance(found, tuple) else found, expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, x, **_: x[t], r"must be an integer.*integer=\[.*sp.floor"),
        (lambda k, x, **_: x[k / 2], "divide with //"),
        (lambda k, x, **_: sy.sum(x[:k]), "To stop at an integer"),
        (lambda k, x, **_: sy.sum(x.reshape(k, -1)), "size"),
        (lambda k, x, **_: sp.Sum(x[i], (i, 0, k)), "To stop at k"),
        (lambda k, x, **_: sum(x[at] for at in range(k)), "To stop at an input"),
        (lambda k, t, **_: [t, 2 * t][k], "sp.Matrix"),
        (lambda k, **_: np.array([1.5, 2.5])[k], "sy.constant"),
        (lambda k, t, **_: sy.where(k == 1, t, 0), r"sp\.Eq"),
        (lambda k, t, **_: t if t != k % 2 else 0, r"sp\.Ne"),
        (lambda x, **_: sy.sum(x > 0), r"sy.where\(condition, 1, 0\)"),
        (lambda x, **_: sp.Piecewise((1, x > 0), (0, True)), "only in sy.where"),
        (lambda x, **_: sy.sum(x * x), "hadamard_product"),
        (lambda A, x, k, **_: sy.sum(sy.xlogy(x, A[k, :])), "a row meets a column"),
        (lambda x, **_: sy.sum(sy.where(x > x.T, 1, 0)), "a row meets a column"),
        (lambda x, **_: sy.sum(sy.hstack([0, x])), "sy.vstack"),
        (lambda x, **_: sy.softmax(x)[0], "sy.logsumexp"),
        (lambda t, x, **_: x[round(t)], r"sp\.floor"),
        (lambda x, **_: sy.sum(x[:, None]), r"its \.T"),
        (lambda x, **_: np.sum(x), r"sy\.sum"),
        (lambda k, x, **_: sp.diff(x.dot(x), x[k]), r"sp.diff\(f, x\)\[k\]"),
        (lambda k, A, **_: sp.diff(A.norm(), A[:, k])[0], "whose index is a value"),
        (lambda k, x, **_: sy.sum(x).subs(x[k], 0), "whose index is a value"),
        (lambda k, x, **_: (x[2] * x[k]).subs(x[k], 0), "whose index is a value"),
        (lambda x, **_: sy.sum(x.reshape(-1, 2)), r"\(2\*k\)"),
        (lambda x, **_: sp.Sum(x[i - 1], (i, 0, x.rows - 1)), "modulo"),
        (lambda t, **_: sy.max(t, 0), r"sp\.Max"),
        (lambda x, **_: len(x), r"\.rows"),
        (lambda A, **_: sy.sum(A, axis=2), "axis is None, 0 or 1"),
        (lambda A, **_: sy.sum(A.reshape(4, 2)), "cannot reshape"),
        (lambda A, x, **_: sy.sum(sy.hstack([A, x])), "beside"),
        (lambda A, x, **_: sy.sum(sy.logaddexp(A, x)), "mismatched shapes"),
        (lambda A, x, t, **_: sy.interp(t, x, A[:, 0]), "two vectors of one size"),
        (lambda t, **_: sy.interp(t, [2, 1], [0, 1]), "ascend"),
        (lambda t, **_: sp.besselj(t, 2), "nondiff"),
        (lambda t, **_: sp.lowergamma(t, 2), "nondiff"),
        (lambda t, **_: sp.polygamma(1.5, t), "order is an integer"),
        (lambda t, **_: sp.LambertW(t, 2), "branches 0 and -1"),
        (lambda t, **_: sp.Sum(t**i, (i, 0, sp.oo)), "no end"),
        (lambda t, **_: sp.Array([[[t]]]), "two axes"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(sk.DefinitionError, match=message):
        define = sk.define("(),(),(n),(2,3)->()", integer=["k"])
        define(lambda t, k, x, A: function(t=t, k=k, x=x, A=A))
