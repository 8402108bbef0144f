"""The SVD and its kin inside definitions, above all at repeated and vanishing values."""

import pickle
from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from factorization_oracles import IN_MPMATH, derivative, on_arrays, pinv, spectral_svd, svd
from support import assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy

E = np.arange(1.0, 10).reshape(3, 3)
TURN, OTHER = (scipy.linalg.expm(np.cross(np.eye(3), w)) for w in ([1, 2, 3], [0.3, -1, 0.5]))
CASES = {}


def case(dims, in_mpmath):
    def register(function):
        CASES[function.__name__] = dims, function, in_mpmath
        return function

    return register


def eigh(X):
    return on_arrays(lambda M: tuple(mpmath.eigh(M)))((X + X.T) / 2)


@case("m,n", lambda A: spectral_svd(mpmath.tanh, A))
def squashed(A):
    return sy.spectral_svd(sp.tanh, A)


@case("m,n", lambda A: spectral_svd(lambda x: max(x - 0.5, 0), A))
def shrunk(A):
    return sy.spectral_svd(lambda x: sp.Max(x - 0.5, 0), A)


@case("m,n", lambda A: spectral_svd(mpmath.exp, A))
def grown(A):
    return sy.spectral_svd(sp.exp, A)


@case("m,n", lambda A: IN_MPMATH["polar"](A)[0])
def orthonormal(A):
    return sy.polar(A).U


@case("3,3", lambda A: IN_MPMATH["nearest_rotation"](A[:3, :3]))
def rotation(A):
    return sy.nearest_rotation(A[:3, :3])


@case("n,m", lambda A: pinv(A, 0.1))
def truncated(A):
    return sy.pinv(A, rtol=0.1)


@case("n", lambda A: pinv(A, 0.1) @ A[:, 0] ** 2)
def truncated_fit(A):
    return sy.lstsq(A, A[:, 0].applyfunc(lambda x: x**2), rtol=0.1)


@case("m,n", lambda A: np.outer(svd(A)[0][:, 0], svd(A)[2][0]) * svd(A)[1][0])
def leading_term(A):
    U, s, Vh = sy.svd(A)
    return s[0] * U[:, 0] * Vh[0, :]


@case("n", lambda A: svd(A)[2][-1] / svd(A)[2][-1, -1])
def null_vector(A):
    Vh = sy.svd(A).Vh
    return Vh[-1, :].T / Vh[-1, -1]


@case("3", lambda A: eigh(A[:3, :3])[1][:, 2] * eigh(A[:3, :3])[1][2, 2])
def top_vector(A):
    V = sy.eigh(A[:3, :3]).eigenvectors
    return (V * V[2, 2])[:, 2]


@case("", lambda A: eigh(A[:3, :3])[0][2, 0])
def top_value(A):
    return sy.eigh(A[:3, :3]).eigenvalues[2]


@case("3,3", None)
def logarithm_by_vectors(A):
    values, V = sy.eigh(A[:3, :3])
    return V * sp.DiagMatrix(values.applyfunc(sp.log)) * V.T


@case("3,3", None)
def signed_factors(A):
    U, s, Vh = sy.svd(A[:3, :3], signed=True)
    return sy.hstack(
        s, sp.Matrix([U.det(), Vh.det(), sy.norm(U * sp.DiagMatrix(s) * Vh - A[:3, :3])]), 0 * s
    )


@cache
def compiled():
    outputs = ",".join(f"({dims})" for dims, _, _ in CASES.values())
    options = {"dtypes": ["float64"], "modes": ["jvp", "vjp", "hvp"], "outputs": list(CASES)}
    define = sk.define(f"(m,n)->{outputs}", name="together", **options)
    return sk.compile(define(lambda A: [function(A) for _, function, _ in CASES.values()]))


def modes(kernel, name, A, along, g):
    """The value, the jvp, the vjp and the hvp of one output. The others may be bad."""
    seeds = [g if each == name else None for each in CASES]
    with np.errstate(invalid="ignore"):
        value, slope = (getattr(each, name) for each in kernel.jvp((A,), (along,)))
        return value, slope, kernel.vjp((A,), seeds)[0], kernel.hvp((A,), (along,), seeds)[0]


def matrix(*values, rows=3):
    return np.eye(rows, 3) @ (TURN * values @ OTHER)


SMOOTH = ["squashed", "shrunk", "grown", "orthonormal", "rotation"]
POINTS = [
    *((name, A, 2) for name in SMOOTH for A in (np.eye(3), TURN, matrix(2, 1 + 1e-9, 1))),
    *((name, A, 2) for name in SMOOTH[:4] for A in (matrix(2, 1, 1, rows=5), np.eye(3, 4))),
    *((name, matrix(1, 0, 0, rows=rows), 2) for name in SMOOTH[:2] for rows in (3, 4)),
    ("squashed", np.zeros((4, 3)), 2),
    *(("rotation", A, 2) for A in (matrix(1, 1, 0), matrix(2, 2, -1), np.diag([1.0, 1, 0]))),
    *((name, matrix(2, 2, 0.1, rows=4), 2) for name in ("truncated", "truncated_fit")),
    ("truncated", matrix(2, 0, 0), 2),
    *(("leading_term", A, 1) for A in (np.diag([3.0, 0, 0]), matrix(3, 1, 1, rows=4))),
    ("null_vector", matrix(2, 2, 0, rows=6), 1),
    *(("top_vector", A, 1) for A in (np.diag([1.0, 1, 3]), TURN * [0, 0, 3] @ TURN.T)),
    ("top_value", TURN * [1, 1, 3] @ TURN.T, 2),
]


@pytest.mark.parametrize(("name", "A", "order"), POINTS)
def test_derivatives_exist_where_those_of_the_vectors_do_not(name, A, order, rng):
    first, second = normal(rng, 2, *A.shape)
    (slope,), (curvature,) = (
        derivative(CASES[name][2], [A], *x) for x in ([[first]], [[first], [second]])
    )
    g = rng.normal(size=slope.shape)
    for kernel in each_kernel(compiled()):
        _, pushed, pulled, bent = modes(kernel, name, A, first, g)
        assert_close(pushed, slope)
        assert np.vdot(pulled, first) == pytest.approx(np.vdot(g, slope), 1e-11)
        if order == 2:
            assert np.vdot(bent, second) == pytest.approx(np.vdot(g, curvature), 1e-9, 1e-11)
        else:
            assert np.isnan(bent).any()


@pytest.mark.parametrize(
    ("name", "A"),
    [
        ("logarithm_by_vectors", TURN * [1.44, 0.81, 0.81] @ TURN.T),
        ("logarithm_by_vectors", np.eye(3)),  # There the vectors' cotangent is 0.
        ("leading_term", matrix(2, 2, 1)),
        ("grown", matrix(2, 1, 0, rows=4)),
        ("grown", matrix(2, 0, 0)),
    ],
)
def test_where_there_is_none_it_is_nan(name, A):
    for kernel in each_kernel(compiled()):
        value, *derivatives = modes(kernel, name, A, np.ones(A.shape), np.ones(A.shape))
        assert np.isfinite(value).all() and all(np.isnan(each).any() for each in derivatives)


@pytest.mark.parametrize("scale", [1e170, 1e-170])
def test_derivatives_of_functions_at_any_scale(scale):
    A = scale * matrix(2, 1, 0.01)
    value, slope, *_ = modes(compiled(), "truncated", A, A, E)
    assert_close(np.array([value, -slope]), [np.linalg.pinv(A, 0.1)] * 2)
    bent = (
        modes(compiled(), "orthonormal", c * matrix(3, 2, 1), c * E, E.T)[3] * c for c in (scale, 1)
    )
    assert_close(*bent)


def test_an_op_knows_unused_vectors_by_their_cotangents():
    X, g = np.diag([1.0, 1, 3]), np.outer([1, 1, 1], [0, 0, 1])
    assert_close(
        sk.ops.eigh.vjp((X,), (None, g))[0], np.array([[0, 0, 1], [0, 0, 1], [1, 1, 0]]) / 4
    )
    with pytest.warns(RuntimeWarning):
        sk.ops.eigh.vjp((X,), (None, g.T))
    assert "equal to rounding" in sk.ops.eigh.explain(X, mode="vjp")
    assert "equal to rounding" in sk.ops.svd.explain(X, mode="jvp")


def test_small_eigenvalues_tie_only_within_their_own_errors(rng):
    graded = np.diag([1, 2e-20, 1e-20])
    assert_close(sk.ops.eigh.jvp((graded,), (1e-20 * E,))[1][1][:, 0], [0, -7, 0])
    X = normal(rng, 200, 5, 5)
    X[:, 1::2], X[:, :, 1::2] = 0, 0
    with pytest.warns(RuntimeWarning):
        slopes = sk.ops.eigh.jvp((X + 1e-9 * np.eye(5),), (np.ones((5, 5)),))[1][1]
    assert (np.isnan(slopes).all(axis=1).sum(axis=1) == 2).all()


@pytest.mark.parametrize("values", [(3, 2, 1), (3, 2, -1), (1, 1, 0)])
def test_a_signed_svd_has_rotations(values):
    found = modes(compiled(), "signed_factors", matrix(*values), E, E)[0]
    assert_close(found[:, :2].T, [values, [1, 1, 0]])


def test_a_materials_stiffness_at_rest_comes_from_its_energy():
    @sk.jit
    @sk.define("(3,3)->(3,3)")
    def stress(F):
        return sy.grad(lambda F: sy.norm(F - sy.nearest_rotation(F)) ** 2, F)

    transposing = np.eye(9).reshape(9, 3, 3).mT.reshape(9, 9)
    assert_close(stress.jacobian(np.eye(3)).array, np.eye(9) + transposing)


def test_plain_symbols_and_min_in_a_signature(rng):
    m, n = sp.symbols("m n")
    A = sp.MatrixSymbol("A", m, n)
    s, R = sy.svdvals(A), sy.qr(sy.qr(A).R).R
    outputs = s / s.rows, R, sy.pinv(A), sy.logm(A.T * A + sp.Identity(n))
    definition = pickle.loads(pickle.dumps(sk.jit(sk.from_sympy("thin", [A], outputs)))).definition
    assert definition.signature == "(m,n)->(min(m,n)),(min(m,n),n),(n,m),(n,n)"
    X = normal(rng, 2, 3)
    found = definition.evaluate(X)
    assert_close(found[0], np.linalg.svdvals(X) / 2)
    assert_close(found[2], np.linalg.pinv(X))
    assert_close(found[3], scipy.linalg.logm(X.T @ X + np.eye(3)))


def test_slices_along_the_min_of_a_size_and_a_number(rng):
    parts = sk.define("(m,3)->(3),(3)")(lambda A: (sy.svdvals(A)[:3], sy.svd(A).Vh[-1, :].T))
    A = normal(rng, 5, 3)
    s, v = parts.evaluate(A)
    assert_close(s, np.linalg.svdvals(A))
    assert np.linalg.norm(A @ v) == pytest.approx(s[-1])
    with pytest.raises(sk.ShapeError, match=r"needs min\(3, m\) - 3 >= 0"):
        parts.evaluate(A[:2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda A, x: sy.svd(x[0]), "svd needs a matrix"),
        (lambda A, x: sy.svd(A, signed=True), r"\(n,n\) in .* got a m×n"),
        (lambda A, x: sy.svd(A, signed=1), "signed is True or False"),
        (lambda A, x: sy.svd(x * x.T * sp.I, signed=True), "is real, got a complex"),
        (lambda A, x: sy.nearest_rotation(A), "needs a square matrix"),
        (lambda A, x: sy.nearest_rotation(x * x.T * sp.I), "needs a real matrix"),
        (lambda A, x: sy.lstsq(A, x), "lstsq: B is"),
        (lambda A, x: sy.pinv(A, rtol=-1), "rtol is a fixed number that is not negative"),
        (lambda A, x: sy.solve_discrete_lyapunov(x * x.T, A), "solve_discrete_lyapunov needs"),
        (lambda A, x: sy.so3_exp(x), r"so3_exp: w is \(3\)"),
        (lambda A, x: sy.svdvals(A), r"is \(n\) in the signature, got a min\(m, n\)×1"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(sk.DefinitionError, match=message):
        sk.define("(m,n),(n)->(n)")(function)
