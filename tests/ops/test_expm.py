from contextlib import nullcontext

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from hard_matrices import HARD, exact, markov_generator
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ALL_TOLERANCES, TOLERANCE, assert_close, each_kernel, normal

import symkern as sk
from symkern.codegen.routines import exponential
from symkern.generated import expm


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 6, 7, 8, 13, 24, 40])
def test_agrees_with_scipy(n, dtype, rng):
    norms = np.geomspace(1e-3, 6, 19)[:, None, None]
    A = (rng.normal(size=(19, n, n)) / np.sqrt(n) * norms).astype(dtype)
    E = rng.normal(size=A.shape).astype(dtype)
    for op in each_kernel(expm, dtype, n=n):
        (value, tangent), (gradient,) = op.jvp((A,), (E,)), op.vjp((A,), E)
        assert value.dtype == tangent.dtype == gradient.dtype == dtype
        for at, (a, e) in enumerate(zip(A.astype(float), E.astype(float), strict=True)):
            assert_close(value[at], scipy.linalg.expm(a), TOLERANCE[dtype])
            assert_close(tangent[at], scipy.linalg.expm_frechet(a, e)[1], TOLERANCE[dtype])
            assert_close(gradient[at], scipy.linalg.expm_frechet(a.T, e)[1], TOLERANCE[dtype])


def check_alone_and_among_others(A, rng, dtype=None):
    dtype, E = dtype or A.dtype.name, normal(rng, *A.shape, dtype=dtype or A.dtype.name)
    value, tangent = exact(A, E)
    batch = normal(rng, 19, *A.shape, dtype=dtype)
    batch[5], batch[6] = A, np.nan
    for op in each_kernel(expm, dtype, n=len(A)):
        for inputs, at in ((A.astype(dtype), ...), (batch.astype(dtype), 5)):
            found = op(inputs), op.jvp((inputs,), (E,))[1], op.vjp((inputs,), E.conj().T)[0]
            for ours, right in zip(found, (value, tangent, tangent.conj().T), strict=True):
                assert_close(ours[at], right, ALL_TOLERANCES[dtype])


@pytest.mark.parametrize("name", HARD)
def test_hard_matrices(name, rng):
    check_alone_and_among_others(HARD[name], rng)


def rotated(rng, A):
    rotation = np.linalg.qr(rng.normal(size=A.shape)).Q
    return rotation @ A @ rotation.T


# From a generator, a size, and a rough norm.
KINDS = {
    "Markov": lambda rng, n, s: markov_generator(s * 10 ** rng.uniform(-6, 0, (n, n))),
    "triangular": lambda rng, n, s: np.triu(rng.normal(size=(n, n)), 1) * s ** (2 / n) - np.eye(n),
    "rotation": lambda rng, n, s: s * ((A := rng.normal(size=(n, n)) / n) - A.T),
    "decay": lambda rng, n, s: rotated(rng, -np.diag(np.geomspace(min(s, 30) / 3, s, n))),
    "far from normal": lambda rng, n, s: rotated(
        rng, np.diag([min(s, 40)] * (n - 1), 1) - np.eye(n)
    ),
    "square near 0": lambda rng, n, s: rotated(rng, np.diag([min(s, 1e3)], n - 1)),
    "unitary": lambda rng, n, s: 1j * s * rotated(rng, np.diag(rng.normal(size=n))),
}


@settings(max_examples=settings().max_examples // 5)
@given(
    st.sampled_from(list(KINDS)),
    st.integers(2, 10),
    st.sampled_from([0.5, 2.1, 4.3, 12, 24, 45, 1e3, 1e7]),
    st.booleans(),
    st.integers(0, 999),
)
@example("square near 0", 2, 45, True, 1)
def test_other_matrices_of_hard_kinds(kind, n, norm, single, seed):
    rng = np.random.default_rng(seed)
    A = KINDS[kind](rng, n, min(norm, 1e3) if single else norm)
    rounded = A.astype(A.dtype.char.replace("d", "f").replace("D", "F")) if single else A
    check_alone_and_among_others(rounded.astype(A.dtype), rng, rounded.dtype.name)


@pytest.mark.parametrize("n", [2, 3, 4, 6, 8])
def test_each_small_probability_of_a_chain_keeps_its_digits(n):
    """The characteristic polynomial has one n-fold root, and the entries fall to 1e-39."""
    rates = np.array([1e-5, 0.3, 7])[:, None, None]
    steps = np.arange(n) - np.arange(n)[:, None]
    expected = scipy.stats.poisson.pmf(steps, rates)
    np.testing.assert_allclose(expm(rates * (np.eye(n, k=1) - np.eye(n))), expected, rtol=1e-13)


FLOWS = {
    "generator": lambda rng, n, s: markov_generator(s * 10 ** rng.uniform(-6, 0, (n, n))),
    "compartments": lambda rng, n, s: FLOWS["generator"](rng, n, s).T - 3 * np.eye(n),
    "absorbing": lambda rng, n, s: markov_generator(np.diag([min(s, 600.0)] * (n - 1), 1)),
    "drained": lambda rng, n, s: FLOWS["generator"](rng, n, s) - 500 * np.eye(n),
    "growing": lambda rng, n, s: FLOWS["generator"](rng, n, s) + 9 * np.eye(n),
}


@pytest.mark.parametrize("kind", FLOWS)
@pytest.mark.parametrize("n", [3, 5])
def test_every_entry_of_a_stiff_flow_keeps_its_digits(kind, n, rng):
    """On both sides of each limit of the grid, and whichever way the neighbours go."""
    A = np.stack([FLOWS[kind](rng, n, scale) for scale in (1e4, 1e5, 1e9)])
    batch = np.stack([A[0], 99 * rng.normal(size=(n, n)), A[1], A[2], rng.normal(size=(n, n))])
    for op in each_kernel(expm, n=n):
        for matrix, value in zip(A, op(batch)[[0, 2, 3]], strict=True):
            np.testing.assert_allclose(value, exact(matrix, 0 * matrix, 320)[0], rtol=5e-15)
            np.testing.assert_array_equal(value, op(matrix))


def test_a_result_that_underflows_and_a_huge_cotangent():
    for op in each_kernel(expm, n=2):
        assert not np.any(op.jvp(([[-2e6, -1e6], [-1e6, -2e6]],), (1.0,)))
        assert_close(op.vjp((np.eye(2),), 1e300)[0], np.full((2, 2), np.e * 1e300))


@pytest.mark.parametrize("entry", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("n", [2, 5, 30])
def test_a_non_finite_result_comes_promptly_and_is_reported_for_finite_input(n, entry):
    A = np.stack([np.eye(n)] * 3)
    A[1, 0, 0] = entry
    for op in each_kernel(expm, n=n):
        with pytest.warns(RuntimeWarning, match="invalid") if np.isfinite(entry) else nullcontext():
            value, tangent = op.jvp((A,), (np.ones((n, n)),))
        assert not np.isfinite(value[1]).all()
        assert not np.isfinite(tangent[1]).all()
        assert_close(value[::2], np.e * A[::2])


def test_facts():
    assert expm is sk.ops.expm
    assert expm.signature == "(n,n)->(n,n)"
    assert [size["n"] for size in expm.sizes] == [1, 2, 3, 4, 6, 8]
    assert expm.checkpoint_hint is sk.CheckpointHint.EXPENSIVE_REPLAY
    (A,), (output,) = expm.input_schema, expm.output_schema
    assert (A.name, A.dims, A.differentiable) == ("A", ("n", "n"), True)
    assert (output.dims, output.auxiliary) == (("n", "n"), False)


def test_the_scheme_is_the_taylor_polynomial():
    P, Q, Y, Z, X = (
        np.polynomial.Polynomial([0, B1, B2, B3, 0, 0, B6])
        for B1, B2, B3, B6 in exponential.COMBINATIONS.values()
    )
    Y += P * Q
    coefficients = (1 + (Y + Z + exponential.KAPPA) * Y + X).coef
    np.testing.assert_allclose(coefficients * scipy.special.factorial(range(19)), 1, rtol=5e-15)
