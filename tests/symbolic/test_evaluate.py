"""``definition.evaluate``: the rules of a call. test_language.py has the language's values."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special as special
import sympy as sp
from numpy.testing import assert_equal
from support import ALL_TOLERANCES, assert_close, definite, normal, run_script

import symkern as sk
from symkern import symbolic as sy


@sk.define("(n,n),(n),()->(n),()", outputs=("y", "energy"), dtypes=list(ALL_TOLERANCES), real=["t"])
def flow(A, x, t, *, gain=2.0):
    y = gain * sy.expm(A * t) * x
    return y, sy.auxiliary(sy.norm(y) ** 2)


@pytest.mark.parametrize("dtype", ALL_TOLERANCES)
def test_batches_broadcast_in_every_dtype(dtype, rng):
    A, x = normal(rng, 3, 1, 2, 2, dtype=dtype), normal(rng, 4, 2, dtype=dtype)
    y = (scipy.linalg.expm(A / 2) @ x[..., None])[..., 0]
    for params, gain in ({}, 2), ({"gain": -3}, -3):
        found = flow.evaluate(A.astype(dtype), x.astype(dtype), 0.5, **params)
        assert (found.y.dtype, found.energy.dtype) == (dtype, np.finfo(dtype).dtype)
        assert_close(found.y, gain * y, ALL_TOLERANCES[dtype])
        assert_close(found.energy, (abs(gain * y) ** 2).sum(axis=-1), ALL_TOLERANCES[dtype])


def test_integers_and_empty_arrays():
    y, energy = flow.evaluate([[0]], [3], 1)
    assert (y.dtype, y.tolist(), type(energy), energy) == (float, [6], np.ndarray, 36)
    assert flow.evaluate(np.eye(2), np.ones((0, 2)), 1).y.shape == (0, 2)
    assert_equal(tuple(flow.evaluate(np.ones((0, 0)), [], 1)), ([], 0))


@pytest.mark.parametrize(
    ("inputs", "params", "error", "message"),
    [
        ((np.eye(2), [1, 2]), {}, sk.ShapeError, "expected 3 inputs"),
        ((np.eye(2), [1, 2, 3], 1), {}, sk.ShapeError, "x must have shape"),
        ((np.eye(2), np.ones((3, 2)), [1, 2]), {}, sk.ShapeError, "do not broadcast"),
        ((np.eye(2), [1, 2], 1j), {}, sk.DTypeError, "t must hold real numbers"),
        ((np.eye(2), [1, 2], sp.Symbol("t")), {}, sk.DTypeError, "call the definition itself"),
        ((np.eye(2), [1, 2], 1), {"gian": 1}, sk.ParamError, "Did you mean 'gain'"),
    ],
)
def test_bad_arguments(inputs, params, error, message):
    with pytest.raises(error, match=f"flow: .*{message}"):
        flow.evaluate(*inputs, **params)


def test_a_bad_item_is_nan_and_is_reported_at_the_caller():
    factor = sk.define("(n,n)->(n,n)", name="factor")(lambda X: sy.cholesky(X))
    with pytest.warns(RuntimeWarning, match="invalid value encountered in factor") as caught:
        found = factor.evaluate([[[4.0]], [[-4.0]], [[-1.0]]])
    assert_equal(found.ravel(), [2, np.nan, np.nan])
    assert [each.filename for each in caught] == [__file__]
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        factor.evaluate([[-4.0]])


def test_what_is_reported_and_what_is_quiet():
    f = sk.define("(),()->()")(lambda x, y: sy.where(x > 0, sp.log(x), sp.exp(y) - sp.exp(2 * y)))
    assert_equal(f.evaluate([1, -1, -1], [np.nan, 0, np.nan]), [0, 0, np.nan])
    with pytest.warns(RuntimeWarning):
        assert np.isnan(f.evaluate(-1, 800))  # ∞ - ∞


def test_the_range_is_that_of_the_dtype():
    f = sk.define("()->()")(lambda x: sp.exp(x) / 1e30)
    assert f.evaluate(np.float32(100)) == np.inf
    assert_close(f.evaluate(100), np.exp(100) / 1e30)


EDGES = {
    "1/x": (lambda x: 1 / x,) * 2,
    "log": (lambda x: sp.log(abs(x)), lambda x: np.log(abs(x))),
    "coth": (sp.coth, lambda x: 1 / np.tanh(x)),
    "acot": (sp.acot, lambda x: np.arctan(1 / x)),
    "acsch": (sp.acsch, lambda x: np.arcsinh(1 / x)),
    "erfc": (sp.erfc, special.erfc),
    "floor": (sp.floor, np.floor),
    "logistic": (lambda x: 1 / (1 + sp.exp(-x)), special.expit),
    "softplus": (lambda x: sp.log(1 + sp.exp(x)), lambda x: np.logaddexp(0, x)),
    "log of Φ": (lambda x: sp.log(sp.erfc(-x) / 2), lambda x: special.log_ndtr(x * 2**0.5)),
    "length": (lambda x: sp.sqrt(x**2 + 4), lambda x: np.hypot(x, 2)),
    "Max": (lambda x: sp.Max(x, 1), lambda x: np.maximum(x, 1)),
}


@pytest.mark.parametrize("name", EDGES)
def test_the_edges_of_the_range(name):
    ours, theirs = EDGES[name]
    x = np.array([0, -0.0, 1e-30, 600, -600, 1e300, -1e300, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = theirs(x)
    found = sk.define("()->()")(lambda x: ours(x)).evaluate(x)
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_derivatives_of_matrix_functions_inside_a_definition(rng):
    @sk.define("(n,n),(n,n)->(n,n),(n,n),(n,n),(n,n)")
    def slopes(X, E):
        def along(f):
            return lambda at: sy.jvp(f, at, E)[1]

        cube = along(along(lambda at: sy.spectral(lambda e: e**3, at)))
        return along(sy.expm)(X), sy.grad(sp.det, X), along(sy.cholesky)(X), cube(X)

    X, E = definite(rng, 2, 3, 3)
    frechet, cofactors, d_L, curvature = slopes.evaluate(X, E)
    assert_close(frechet, scipy.linalg.expm_frechet(X, E)[1])
    assert_close(cofactors, np.linalg.det(X) * np.linalg.inv(X).T)
    assert_close(d_L @ np.linalg.cholesky(X).T + np.linalg.cholesky(X) @ d_L.T, E)
    assert_close(curvature, 2 * (X @ E @ E + E @ X @ E + E @ E @ X))


def test_it_needs_no_compiler(tmp_path):
    script = """
        import sys
        import symkern as sk
        print(sk.define("(n)->()")(lambda x: x.dot(x)).evaluate([3, 4]), "Cython" in sys.modules)
    """
    env = {"CC": "no-such-compiler", "PATH": "", "SYMKERN_CACHE_DIR": tmp_path / "cache"}
    assert run_script(script, env=env) == "25.0 False"
    assert not (tmp_path / "cache").exists()
