import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pyriemann.geometry import base, distance, geodesic, mean, tangentspace
from support import TOLERANCE, assert_close, definite, each_kernel, normal

import symkern as sk
from symkern.generated import logeig, reeig, spd_distance


def batch_norm(X, M, G):
    T = base.sqrtm(G) @ base.invsqrtm(M)
    return T @ X @ T.T


AGAINST_PYRIEMANN = {
    "logeig": base.logm,
    "expeig": base.expm,
    "sqrtm": base.sqrtm,
    "invsqrtm": base.invsqrtm,
    "powm": lambda X: base.powm(X, -0.7),
    "reeig": lambda X: (V := np.linalg.eigh(X))[1] * np.maximum(V[0], 2) @ V[1].T,
    "spd_distance": distance.distance_riemann,
    "spd_geodesic": geodesic.geodesic_riemann,
    "spd_transport": lambda P, Q, S: tangentspace.transport_riemann(S, P, Q),
    "spd_log_map": lambda P, X: tangentspace.log_map_riemann(X, P, C12=True),
    "spd_exp_map": lambda P, S: tangentspace.exp_map_riemann(S, P, Cm12=True),
    "spd_batch_norm": batch_norm,
}
HOMOGENEOUS = {"sqrtm": 0.5, "invsqrtm": -0.5, "powm": -0.7, "spd_batch_norm": 1, "spd_exp_map": 1}
PARAMS = {"powm": {"p": -0.7}, "reeig": {"eps": 2}}


def sample(op, rng, n, dtype="float64"):
    return [definite(rng, n, n, dtype=dtype) if slot.dims else 0.25 for slot in op.input_schema]


def cast(inputs, dtype):
    return [np.asarray(each, dtype) for each in inputs]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", AGAINST_PYRIEMANN)
def test_agrees_with_pyriemann(name, dtype, rng):
    for n in (1, 2, 3, 4, 5, 8, 22, 64):
        inputs = sample(sk.ops.get(name), rng, n, dtype)
        for op in each_kernel(sk.ops.get(name), dtype, n=n):
            found = op(*cast(inputs, dtype), **PARAMS.get(name, {}))
            assert_close(found, AGAINST_PYRIEMANN[name](*inputs), TOLERANCE[dtype])


FUNCTIONS = {
    "logeig": mpmath.log,
    "expeig": mpmath.exp,
    "sqrtm": mpmath.sqrt,
    "invsqrtm": lambda x: 1 / mpmath.sqrt(x),
    "powm": lambda x: x ** mpmath.mpf(-0.7),
    "reeig": lambda x: max(x, 2),
}


def slope(f, a, b):
    with mpmath.workdps(200):
        a, b = mpmath.mpf(float(a)), mpmath.mpf(float(b))
        a, b = a * (1 + mpmath.mpf(1e-60)), b * (1 - mpmath.mpf(1e-60))
        return float((f(a) - f(b)) / (a - b))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 4e-15), ("float32", 2e-6)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_divided_difference_at_every_gap(name, dtype, tolerance):
    """At a diagonal matrix, the derivative along a matrix of ones is made of them."""
    centres = [0.01, 2, 5] if name == "expeig" else [1e-12, 2, 1e12]
    gaps = [0, *np.geomspace(1e-16, 0.9, 17)]
    pairs = np.array(
        [[x * (1 - g), x * (1 + 3 * g)] for x, g in itertools.product(centres, gaps)], dtype
    )
    expected = [[[slope(FUNCTIONS[name], a, b) for a in pair] for b in pair] for pair in pairs]
    for op in each_kernel(sk.ops.get(name), dtype, n=2):
        X = pairs[:, None] * np.eye(2, dtype=dtype)
        found = op.jvp((X,), (np.ones((2, 2)),), **PARAMS.get(name, {}))[1]
        np.testing.assert_allclose(found, expected, rtol=tolerance)


def exact_function(f, X):
    values, vectors = mpmath.eigsy(X)
    return vectors * mpmath.diag(values.apply(f)) * vectors.T


@pytest.mark.parametrize("gap", [0, 1e-14, 1e-9, 1e-5, 2e-3, 0.1])
@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"reeig"}))
def test_two_derivatives_at_clustered_eigenvalues(name, gap, rng):
    """The derivative of the gradient is the mixed second derivative, by symmetry."""
    rotation = np.linalg.qr(normal(rng, 4, 4)).Q
    X = rotation * [1.5, 1.5 + gap, 1.5 + 3 * gap, 3] @ rotation.T
    X, E, G = (each + each.T for each in (X / 2, *normal(rng, 2, 4, 4)))
    with mpmath.workdps(90):
        h, (x, e, g) = mpmath.mpf(1e-25), (mpmath.matrix(each.tolist()) for each in (X, E, G))
        at = {
            (s, t): exact_function(FUNCTIONS[name], x + h * (s * e + t * g))
            for s, t in [(0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1)]
        }
        first = (at[0, 1] - at[0, -1]) / (2 * h)
        second = (at[1, 1] - at[1, -1] - at[-1, 1] + at[-1, -1]) / (4 * h * h)
    for op in each_kernel(sk.ops.get(name), n=4):
        params = PARAMS.get(name, {})
        assert_close(op.vjp((X,), G, **params)[0], np.array(first.tolist(), float), 1e-14)
        assert_close(op.hvp((X,), (E,), G, **params)[0], np.array(second.tolist(), float))


def test_at_the_identity():
    G = np.arange(9.0).reshape(3, 3)
    assert_array_equal(logeig(np.eye(3)), np.zeros((3, 3)))
    assert_array_equal(logeig.vjp((np.eye(3),), G)[0], (G + G.T) / 2)
    assert_array_equal(reeig.vjp((np.eye(3),), G, eps=1)[0], (G + G.T) / 4)


@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e170), ("float32", 1e30)])
@pytest.mark.parametrize("name", sorted(AGAINST_PYRIEMANN.keys() - {"expeig", "reeig"}))
def test_scale_alone_overflows_nothing(name, dtype, scale, rng):
    op = sk.ops.get(name)
    for factor in (scale, 1 / scale):
        inputs = [each * factor if np.ndim(each) else each for each in sample(op, rng, 3)]
        expected = AGAINST_PYRIEMANN[name](*(np.float64(each) for each in cast(inputs, dtype)))
        for pinned in each_kernel(op, dtype, n=3):
            value, tangent = pinned.jvp(*[cast(inputs, dtype)] * 2, **PARAMS.get(name, {}))
            assert_close(value, expected, TOLERANCE[dtype])
            assert np.isfinite(tangent).all()
            if name in HOMOGENEOUS:  # Euler's theorem
                assert_close(tangent, HOMOGENEOUS[name] * expected, TOLERANCE[dtype])


def test_geometry_between_opposite_scales():
    small, large = 1e-170 * np.eye(2), 1e170 * np.eye(2)
    assert_close(spd_distance(small, large), np.sqrt(2) * 340 * np.log(10))
    assert_close(sk.ops.spd_geodesic(small, large, 0.5), np.eye(2))
    assert_close(sk.ops.spd_transport(small, large, small), large)
    assert_close(sk.ops.spd_log_map(large, small), -340 * np.log(10) * large)


def test_the_distance_of_equal_and_of_near_matrices(rng):
    X = definite(rng, 4, 4)
    near = X + 1e-11 * np.eye(4)
    for op in each_kernel(spd_distance, n=4):
        assert op(X, X) == 0
        assert not np.any(op.vjp((X, X), 1.0))
        assert np.isfinite(op.hvp((X, 2 * X), (X @ X, None), 1.0)).all()
        whitened = np.linalg.eigvals(np.linalg.solve(X, near - X))
        assert_close(op(X, near), np.linalg.norm(np.log1p(whitened)))


@pytest.mark.parametrize("smallest", [-1, 0])
@pytest.mark.parametrize("name", sorted(AGAINST_PYRIEMANN.keys() - {"expeig", "reeig"}))
def test_an_item_that_is_not_definite_is_nan_and_reported(name, smallest, rng):
    op = sk.ops.get(name)
    required = {"spd_batch_norm": [1, 2], "spd_exp_map": [0]}.get(name, [0, 1][: op.num_inputs])
    for at, pinned in itertools.product(required, each_kernel(op, n=3)):
        inputs = sample(op, rng, 3)
        inputs = [np.eye(3) if np.ndim(each) else each for each in inputs]
        inputs[at] = definite(rng, 11, 3, 3)
        inputs[at][4] = np.diag([2, smallest, 1])
        with pytest.warns(RuntimeWarning, match=name):
            found = pinned(*inputs)
        assert np.isnan(found[4]).all() and np.isfinite(np.delete(found, 4, 0)).all()


@pytest.mark.parametrize("spread", [1, 4])
def test_the_karcher_mean(spread, rng):
    X, weights = sk.ops.powm(definite(rng, 12, 5, 5), p=spread), rng.uniform(size=12)
    expected = mean.mean_riemann(X, tol=1e-13, maxiter=500, sample_weight=weights)
    assert_close(sk.spd_mean(X, weights), expected, 1e-8)
    assert_close(sk.spd_mean(np.stack([X, 4 * X], 1), weights), [expected, 4 * expected], 1e-8)
    assert sk.spd_mean(X.astype("f4")).dtype == "f4"
    with pytest.warns(RuntimeWarning, match="after 1 steps"):
        sk.spd_mean(X, max_iter=1)


@pytest.mark.parametrize(
    ("shape", "options", "error"),
    [
        ((2, 2), {}, sk.ShapeError),
        ((0, 2, 2), {}, sk.ShapeError),
        ((3, 2, 4), {}, sk.ShapeError),
        ((3, 1, 1), {"weights": [1, 2]}, sk.ShapeError),
        ((3, 1, 1), {"weights": [1, -1, 1]}, sk.ParamError),
        ((3, 1, 1), {"max_iter": 0}, sk.ParamError),
    ],
)
def test_bad_arguments_of_the_mean(shape, options, error):
    with pytest.raises(error, match="spd_mean"):
        sk.spd_mean(np.ones(shape), **options)


@pytest.mark.parametrize("n", [3, 4, 8])
def test_variables_of_very_different_scales(n, rng):
    """Their covariance's small eigenvalues keep their digits if the large variables come first."""
    scales = np.geomspace(1e6, 1e-6, n)
    X = definite(rng, n, n) * scales * scales[:, None]
    with mpmath.workdps(80):
        expected = exact_function(mpmath.log, mpmath.matrix(X.tolist())).tolist()
    assert_close(logeig(X), np.array(expected, float))


def test_a_mean_that_rounding_takes_out_of_the_domain_is_nan():
    """The mean is near the second, from which the first has a condition number of 1e28."""
    turn = np.array([[0.6, -0.8], [0.8, 0.6]])
    X = np.array([turn @ np.diag([1e7, 1e-7]) @ turn.T, np.diag([1e-7, 1e7])])
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 2, 2))).Q
    with pytest.warns(RuntimeWarning):
        means = sk.spd_mean(turns @ X[:, None] @ turns.mT, [1, 1000], max_iter=3)
    assert np.isnan(means).any()
