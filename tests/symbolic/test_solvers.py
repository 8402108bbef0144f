"""Roots, fixed points and ODEs at their hard points, against SciPy and closed forms."""

from functools import cache

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import sympy as sp
from numpy.testing import assert_allclose, assert_equal
from pyriemann.geometry.mean import mean_riemann
from support import assert_close, definite

import symkern as sk
from symkern import symbolic as sy

EQUATIONS = {
    "kepler": lambda u, m: u - sp.sin(u) / 2 - m,
    "cycling": lambda u, m: u**3 - 2 * u + m,
    "square": lambda u, m: u**2 - m,
    "logarithm": lambda u, m: sp.log(u) - m,
    "arctangent": lambda u, m: sp.atan(u - m),
    "steep": lambda u, m: sp.sqrt(u) - m,
    "pole": lambda u, m: sp.tan(u) - m,
    "noisy": lambda u, m: sp.exp(u) * 3 - m,
    "far": lambda u, m: sp.tanh(u - 2**20) - m,
}


@sk.jit
@sk.define("(),(),()->()", integer=["which"])
def solved(m, guess, which):
    return sy.root(
        lambda u: sp.Piecewise(
            *((f(u, m), sp.Eq(which, at)) for at, f in enumerate(EQUATIONS.values()))
        ),
        guess,
    )


def root_and_slope(name, m, guess, dtype="float64"):
    inputs = *np.array([m, guess], dtype), list(EQUATIONS).index(name)
    value, (slope, to_guess, _) = solved.value_and_grad(*inputs)
    assert to_guess == 0
    return value, slope


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "m", "guess", "root", "slope"),
    [
        ("kepler", 0, 0, 0, 2),
        ("cycling", 2, -1, -1.7692923542386314, -1 / (3 * 1.7692923542386314**2 - 2)),
        ("square", 2.0**-100, 1, 2.0**-50, 2.0**49),
        ("square", 2.0**60, 1, 2.0**30, 2.0**-31),
        ("logarithm", -3, 10, np.exp(-3), np.exp(-3)),  # The first steps leave the domain.
        ("arctangent", 1, 30, 1, 1),  # Without damping, the steps grow.
        ("pole", 1, 1.570796, np.pi / 4, 0.5),
        ("far", 0, 2**20 + 2, 2**20, 1),  # Every step is short against the guess.
        ("noisy", 3 * np.e, -2, 1, 1 / (3 * np.e)),  # The first step is far too long.
        ("steep", 2, 1e-36, 4, 4),
    ],
)
def test_roots(name, m, guess, root, slope, dtype):
    assert_allclose(root_and_slope(name, m, guess, dtype), (root, slope), 8 * np.finfo(dtype).eps)


def test_a_root_within_the_noise_of_zero():
    m = 3 + 2.0**-51 * np.arange(-40, 40)
    assert_allclose(solved(m, 0.5, list(EQUATIONS).index("noisy")), np.log(m / 3), atol=1e-15)


@pytest.mark.parametrize(
    ("name", "m", "guess"), [("square", -1, 1), ("square", 2, 0), ("steep", 2, 0)]
)
def test_no_root_is_a_bad_item(name, m, guess):
    which = list(EQUATIONS).index(name)
    with pytest.warns(RuntimeWarning, match="item 1"):
        found = solved([4, m], [3, guess], which)
    assert_equal(found, [solved(4, 3, which), np.nan])
    assert "It stems from sy.root, which" in solved.explain(m, guess, which)


def test_where_newton_cycles_there_is_the_root_or_a_bad_item():
    with np.errstate(invalid="ignore"):
        found = solved(2, np.linspace(-3, 3, 601), list(EQUATIONS).index("cycling"))
    assert_allclose(found[~np.isnan(found)], -1.7692923542386314, rtol=1e-15)
    assert np.isnan(solved(np.nan, 0, 0))  # Quietly.


@sk.jit
@sk.define("(n,n),(n),(n)->(n)")
def settled(A, b, guess):
    return sy.fixed_point(lambda x: A * x + b, guess)


@pytest.mark.parametrize(
    "A",
    [
        np.eye(6, k=1) * 2,  # The series ends, but that of its derivative is twice as long.
        0.95 * scipy.linalg.expm(0.1 * (np.eye(6, k=1) - np.eye(6, k=-1))),
        np.zeros((6, 6)),
    ],
)
def test_fixed_points_have_two_derivatives_from_any_guess(A, rng):
    (b, g), dA, inverse = (
        rng.normal(size=(2, 6)),
        rng.normal(size=(6, 6)),
        np.linalg.inv(np.eye(6) - A),
    )
    x, h = inverse @ b, inverse.T @ g
    for guess in 0 * x, x:
        assert_close(settled.vjp((A, b, guess), g)[0], np.outer(h, x))
        assert_close(settled(A, b, guess), x)
        second = np.outer(inverse.T @ dA.T @ h, x) + np.outer(h, inverse @ dA @ x)
        assert_close(settled.hvp((A, b, guess), (dA, None, None), g)[0], second)


def test_an_iteration_that_diverges_is_a_bad_item():
    for factor in -1, 1.001, 10:
        with pytest.warns(RuntimeWarning, match="settled"):
            assert np.isnan(settled(factor * np.eye(6), np.ones(6), np.zeros(6))).all()


def test_neither_a_drift_nor_a_huge_guess_passes_for_convergence():
    assert_close(settled(np.eye(6) / 2, np.ones(6), np.full(6, 1e30)), np.full(6, 2.0))
    assert_allclose(settled(np.eye(6) * 0.9, np.zeros(6), np.ones(6)), 0, atol=1e-30)
    with pytest.warns(RuntimeWarning, match="settled"):
        assert np.isnan(settled(np.eye(6), np.ones(6), np.full(6, 1e10))).all()


def test_the_mean_of_a_stack(rng):
    mean = sk.jit(sk.define("(k,n,n),(k)->(n,n)")(lambda X, weights: sy.spd_mean(X, weights)))

    def by_pyriemann(X, weights):
        return mean_riemann(X, tol=1e-14, maxiter=500, sample_weight=weights)

    weights, dw, dX, G = *rng.uniform(size=(2, 5)), definite(rng, 5, 3, 3), rng.normal(size=(3, 3))
    for X in definite(rng, 5, 3, 3) ** 3, np.array([np.eye(3)] * 5):
        g_X, g_weights = mean.vjp((X, weights), G)
        assert_close(mean(X, weights), by_pyriemann(X, weights), 1e-11)
        ahead, behind = (by_pyriemann(X + h * dX, weights + h * dw) for h in (1e-4, -1e-4))
        slope = np.vdot(G, ahead - behind) / 2e-4
        assert np.vdot(g_X, dX) + g_weights @ dw == pytest.approx(slope, rel=1e-6)
    assert_close(mean(dX, weights * 1.7e308), mean(dX, weights))
    with pytest.warns(RuntimeWarning):
        assert np.isnan(mean(X, weights - 0.5)).all()


# Each has three states and one parameter, so that they share a kernel.
def problems(m):
    return {
        "cosine": lambda t, y, p: [m.cos(p * t), 0, 0],
        "decay": lambda t, y, p: [-p * y[0], y[0] - 20 * y[1], 1 - y[2]],
        "predators": lambda t, y, p: [p * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1], 0],
        "lorenz": lambda t, y, p: [
            10 * (y[1] - y[0]),
            y[0] * (p - y[2]) - y[1],
            y[0] * y[1] - 8 * y[2] / 3,
        ],
        "van der Pol": lambda t, y, p: [y[1], p * (1 - y[0] ** 2) * y[1] - y[0], 0],
        "robertson": lambda t, y, p: [
            1e4 * y[1] * y[2] - p * y[0],
            p * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2,
            3e7 * y[1] ** 2,
        ],
        "prothero": lambda t, y, p: [-p * (y[0] - m.sin(t)) + m.cos(t), 0, 0],
        "overflowing": lambda t, y, p: [-m.exp(p * y[0]) + 1, -(y[1] ** 9), 0],
        "forced": lambda t, y, p: [p * m.sin(t), 0, 0],
        "root of t": lambda t, y, p: [p * m.sqrt(t), 0, 0],
        "switched on": lambda t, y, p: [p * (1 + m.sign(t - 1)), 0, 0],
        "blowing up": lambda t, y, p: [p * y[0] ** 2, 0, 0],
    }


@cache
def solver(stiff):
    @sk.define("(3),(),(T),()->(T,3)", integer=["which"])
    def solution(y0, p, times, which):
        def rates(t, y):
            every = [f(t, y, p) for f in problems(sp).values()]
            pieces = (
                [(f[row], sp.Eq(which, at)) for at, f in enumerate(every)] for row in range(3)
            )
            return [sp.Piecewise(*each) for each in pieces]

        return sy.odeint(rates, y0, times, stiff=stiff)

    return sk.jit(solution)


def by_scipy(name, y0, p, times, stiff):
    """The solution, and its derivatives in y0 and p from the variational equations."""
    t, *z = sp.symbols("t y:3 p")
    f = sp.Matrix([*problems(sp)[name](t, z[:3], z[3]), 0])
    S = sp.Matrix(4, 4, sp.symbols("s:16"))
    whole = sp.Matrix([*f, *(f.jacobian(z) * S)])
    rates, jacobian = (
        sp.lambdify([t, [*z, *S]], x) for x in (list(whole), whole.jacobian([*z, *S]))
    )
    options = {"method": "LSODA", "jac": jacobian} if stiff else {"method": "DOP853"}
    start, span = np.r_[y0, p, np.eye(4).ravel()], (times[0], times[-1])
    rows = scipy.integrate.solve_ivp(
        rates, span, start, t_eval=times, rtol=1e-12, atol=1e-14, **options
    ).y.T
    return rows[:, :3], rows[:, 4:16].reshape(-1, 3, 4)


@pytest.mark.parametrize(
    ("name", "y0", "p", "times", "stiff"),
    [
        *(("predators", (1, 1, 0), 1.5, np.linspace(0, 10, 7), x) for x in (False, True)),
        *(("decay", (0, 0, 1), 2, (0, 0.1, 3), x) for x in (False, True)),  # It is at rest.
        *(("overflowing", (2, 5, 0), 5, (0, 100), x) for x in (False, True)),
        ("lorenz", (1, 1, 1), 28, (0, 1, 2), False),
        ("van der Pol", (2, 0, 0), 2, (5, 4.9, 4.8), False),
        ("van der Pol", (2, 0, 0), 1000, (0, 1, 500, 750), True),
        ("robertson", (1, 0, 0), 0.04, (0, 0.4, 40, 4e5), True),
        ("prothero", (1, 0, 0), 1e6, (0, 1e-6, 2), True),
    ],
)
def test_odes_and_their_gradients(name, y0, p, times, stiff, rng):
    inputs, g = (y0, p, times, list(problems(sp)).index(name)), rng.normal(size=(len(times), 3))
    rows, slopes = by_scipy(name, y0, p, times, stiff)
    g_y0, g_p, g_times, _ = solver(stiff).vjp(inputs, g)
    assert_close(solver(stiff)(*inputs), rows, 2e-7)
    assert_close(np.r_[g_y0, g_p], np.einsum("ti,tij->j", g, slopes), 2e-6)
    if not stiff:  # In a stiff problem the rates at a computed point are mostly its error.
        rates = np.array([problems(np)[name](t, y, p) for t, y in zip(times, rows, strict=True)])
        assert_allclose(g_times[1:], (g * rates).sum(axis=1)[1:], rtol=1e-5, atol=1e-6)


def test_van_der_pol_through_three_jumps():
    """The sensitivities swell in each, and keep few digits. docs/loops.md says so."""
    inputs = (2, 0, 0), 1000, (0, 3000)
    rows, slopes = by_scipy("van der Pol", *inputs, stiff=True)
    inputs += (list(problems(sp)).index("van der Pol"),)
    assert_close(solver(True)(*inputs), rows, 1e-7)
    assert_close(solver(True).vjp(inputs, [[0, 0, 0], [1, 0, 0]])[1], slopes[1, 0, 3], 5e-3)


@pytest.mark.parametrize("stiff", [False, True])
def test_the_ends_and_repeated_times_have_derivatives(stiff):
    inputs, g = ([0, 0, 0], 2, [0.25, 1, 1, 1], 0), np.outer([0, 1, 2, 4], [1, 0, 0])
    slopes = [-7 * np.cos(0.5), *np.cos(2) * g[1:, 0]]
    assert_allclose(solver(stiff).vjp(inputs, g)[2], slopes, rtol=1e-6)
    assert_allclose(solver(stiff)(*inputs)[:, 0], [0, *[0.21493594411073935] * 3], rtol=1e-8)


@pytest.mark.parametrize("stiff", [False, True])
@pytest.mark.parametrize(
    ("name", "p", "integral"),
    [("forced", 0, 1 - np.cos(30)), ("root of t", 1, 20 * 30**0.5), ("switched on", 1, 58)],
)
def test_a_forcing_that_is_zero_or_not_smooth(name, p, integral, stiff):
    inputs = [0, 0, 0], p, [0, 30], list(problems(sp)).index(name)
    slope = solver(stiff).vjp(inputs, [[0, 0, 0], [1, 0, 0]], wrt="p")[1]
    assert_allclose([solver(stiff)(*inputs)[1, 0], slope], [p * integral, integral], rtol=1e-5)


def test_an_ode_with_an_interpolated_control():
    @sk.jit
    @sk.define("(4)->()")
    def area(heights):
        return sy.odeint(lambda t, y: sy.interp(t, sy.arange(4), heights), 0, [0, 3])[1]

    assert_allclose(area([1, 3, 2, 5]), 8, rtol=1e-6)
    assert_allclose(area.vjp((np.zeros(4),), 1.0)[0], [0.5, 1, 1, 0.5], rtol=1e-5)


def test_an_ode_in_single_precision_has_its_tolerance_raised():
    inputs = *(np.float32(each) for each in ([1, 1, 0], 1.5, [0, 5, 10])), 2
    assert_close(solver(False)(*inputs), by_scipy("predators", *inputs[:3], False)[0], 1e-4)
    inputs = (np.float32(each) for each in ([0, 0, 0], 1, [0, 30]))
    which = list(problems(sp)).index("switched on")
    assert solver(False)(*inputs, which)[1, 0] == pytest.approx(58, rel=1e-4)


def test_an_ode_that_blows_up_or_meets_nan():
    which, op = list(problems(sp)).index("blowing up"), solver(False)
    with pytest.warns(RuntimeWarning, match="item 1"):
        good, bad = op([1, 0, 0], [-1, 1], [0, 0.5, 2], which)[..., 0]
    assert_equal(good, op([1, 0, 0], -1, [0, 0.5, 2], which)[:, 0])
    assert_allclose(bad, [1, 2, np.nan], rtol=1e-7)
    assert np.isnan(op([1, 0, 0], np.nan, [0, 1], which)[1, 0])  # Quietly.
    g_p = op.vjp(([1, 0, 0], 1, [0, 0.5, np.nan], which), [[0], [1], [0]] * np.eye(3)[0])[1]
    assert g_p == pytest.approx(2, rel=1e-6)


def test_a_complex_matrix_ode(rng):
    @sk.jit
    @sk.define("(2,2),(2)->(2,2,2)", real=["times"], dtypes=["complex128"])
    def evolved(H, times):
        return sy.odeint(lambda t, U: -sp.I * H * U, sp.eye(2), times)

    H, dH = rng.normal(size=(2, 2, 2)) + 1j * rng.normal(size=(2, 2, 2))
    found = [each[1] for each in evolved.jvp((H, [0, 2]), (dH, None))]
    assert_close(np.array(found), scipy.linalg.expm_frechet(-2j * H, -2j * dH), 1e-7)


def test_verify_follows_a_solvers_tolerance():
    @sk.define("()->()", dtypes=["float64"], modes=["vjp"], domain={"k": "positive"})
    def decay(k):
        return sy.odeint(lambda t, y: -k * y, 1, [0, 1], rtol=1e-6)[1]

    report = sk.verify(op := sk.compile(decay), reference=lambda k: np.exp(-k))
    assert report.ok and {row.mode for row in report.reference} == {"forward", "vjp"}
    assert all(1e-4 <= row.tolerance < 2e-4 for row in report.rows)
    assert not sk.verify(op, reference=lambda k: np.exp(-1.001 * k)).ok
