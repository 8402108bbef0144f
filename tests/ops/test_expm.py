import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from support import TOLERANCE, assert_close, each_kernel

import symkern as sk
from symkern.codegen import expm_scheme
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


def exact_frechet(A, E):
    """exp([[A, E], [0, A]]) holds exp(A) and its derivative along E."""
    with mpmath.workdps(400):
        blocks = mpmath.expm(mpmath.matrix(np.block([[A, E], [0 * A, A]]).tolist()))
    return np.hsplit(np.array(blocks.tolist(), dtype=float)[: len(A)], 2)


def generator(*rates):
    """Of a birth and death chain."""
    Q = np.diag(rates, 1) + np.diag(rates[::-1], -1) / 7
    return Q - np.diag(Q.sum(axis=1))


HARD = {
    "zero": np.zeros((3, 3)),
    "tiny": 1e-200 * np.arange(9.0).reshape(3, 3),
    "nilpotent": np.diag([6.0, 6.0, 6.0], 1),
    "large nilpotent": np.diag([1e9, 1e9], 1),
    "overscaling (Al-Mohy and Higham 2009)": np.array([[1, 1e17], [0, -1.0]]),
    "hump (Moler and Van Loan 2003)": np.array([[-49.0, 24], [-64, 31]]),
    "stiff Markov chain": generator(1e8, 1e-3, 1.0),
    "stiff decay": np.array([[-1e12, 0], [1e12, -1e-2]]),
    "many turns": np.array([[0, -1e5], [1e5, 0]]),
    "near overflow": np.array([[700.0, 1], [0, 699]]),
    "nearly defective": np.array([[60 + 1e-9, 1e4, 0], [0, 60, 1e4], [0, 0, 60 - 1e-9]]),
    "badly scaled": np.array([[0, 1e-8, 0], [-2e10, -3, 2e10], [200 / 3, 0, -200 / 3]]),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_matrices_alone_and_among_others(name, rng):
    A = HARD[name]
    E = rng.normal(size=A.shape)
    value, tangent = exact_frechet(A, E)
    gradient = exact_frechet(A.T, E)[1]
    batch = rng.normal(size=(19, *A.shape))
    batch[5], batch[6] = A, np.nan
    for op in each_kernel(expm, n=len(A)):
        for inputs, at in ((A, ...), (batch, 5)):
            assert_close(op(inputs)[at], value)
            assert_close(op.jvp((inputs,), (E,))[1][at], tangent)
            assert_close(op.vjp((inputs,), E)[0][at], gradient)


@pytest.mark.parametrize("entry", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("n", [2, 5, 30])
def test_a_non_finite_result_comes_promptly_and_quietly(n, entry):
    A = np.stack([np.eye(n)] * 3)
    A[1, 0, 0] = entry
    for op in each_kernel(expm, n=n):
        value, tangent = op.jvp((A,), (np.ones((n, n)),))
        assert not np.isfinite(value[1]).all()
        assert not np.isfinite(tangent[1]).all()
        assert_close(value[::2], np.e * A[::2])


def test_facts():
    assert expm is sk.ops.expm
    assert expm.signature == "(n,n)->(n,n)"
    assert [size["n"] for size in expm.sizes] == [2, 3, 4, 6, 8]
    assert expm.checkpoint_hint is sk.CheckpointHint.EXPENSIVE_REPLAY
    (A,), (output,) = expm.input_schema, expm.output_schema
    assert (A.name, A.dims, A.differentiable) == ("A", ("n", "n"), True)
    assert (output.dims, output.auxiliary) == (("n", "n"), False)


def test_the_scheme_is_the_taylor_polynomial():
    P, Q, Y, Z, X = (
        np.polynomial.Polynomial([0, B1, B2, B3, 0, 0, B6])
        for B1, B2, B3, B6 in expm_scheme.COMBINATIONS.values()
    )
    Y += P * Q
    coefficients = (1 + (Y + Z + expm_scheme.KAPPA) * Y + X).coef
    np.testing.assert_allclose(coefficients * scipy.special.factorial(range(19)), 1, rtol=5e-15)
