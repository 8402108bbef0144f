"""The SVD and its kin, QR, least squares, roots, logarithms and matrix equations."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
from factorization_oracles import IN_MPMATH, IN_SCIPY, as_tuple, derivative
from numpy.testing import assert_allclose, assert_equal
from support import TOLERANCE, assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy

E = np.arange(1.0, 10).reshape(3, 3)
SHAPES = [(1, 1), (2, 2), (3, 3), (4, 4), (5, 2), (2, 5), (1, 4)]
LARGE = [(8, 8), (12, 7), (17, 30), (64, 64)]


def sample(name, rng, m, n, dtype="float64", batch=()):
    """Well conditioned, and as exact in the dtype as the others."""

    def general(*shape):
        return normal(rng, *batch, *shape, dtype=dtype)

    def exponential(size):
        return scipy.linalg.expm(general(size, size) / np.sqrt(2 * size))

    inputs = {
        "lstsq": lambda: (np.eye(m, n) * 3 + general(m, n) / np.sqrt(m + n), general(m, 2)),
        "pinv": lambda: (np.eye(m, n) * 3 + general(m, n) / np.sqrt(m + n),),
        "nearest_rotation": lambda: (general(m, m),),
        "logm": lambda: (exponential(m),),
        "principal_sqrtm": lambda: (exponential(m),),
        "solve_sylvester": lambda: (exponential(m), exponential(n), general(m, n)),
        "solve_continuous_lyapunov": lambda: (exponential(m), general(m, m)),
        "solve_discrete_lyapunov": lambda: (exponential(m) * 4, general(m, m)),  # Unstable.
    }.get(name, lambda: (general(m, n),))()
    return [each.astype(dtype).astype(each.dtype) for each in inputs]


def kernels(name, inputs, dtype="float64"):
    op = sk.ops.get(name)
    pairs = zip(op.input_schema, inputs, strict=True)
    sizes = (zip(slot.dims[::-1], np.shape(x)[::-1], strict=False) for slot, x in pairs)
    return each_kernel(op, dtype, **{dim: size for each in sizes for dim, size in each})


def assert_all_close(found, expected, tolerance=1e-12):
    for ours, theirs in zip(as_tuple(found), as_tuple(expected), strict=True):
        assert_close(ours, theirs, tolerance)


def pairing(left, right):
    return sum(np.vdot(*each).real for each in zip(as_tuple(left), as_tuple(right), strict=True))


def check_first_order(op, inputs, tangents, expected, rng, tolerance, dtype="float64"):
    """The jvp, and the vjp through it."""
    inputs, tangents = ([np.asarray(x, dtype) for x in each] for each in (inputs, tangents))
    assert_all_close(op.jvp(inputs, tangents)[1], expected, tolerance)
    seeds = [rng.normal(size=x.shape) / (abs(x).max() or 1) for x in expected]
    gradients = op.vjp(inputs, seeds if len(seeds) > 1 else seeds[0])
    bound = tolerance * sum(each.size for each in seeds)
    assert pairing(gradients, tangents) == pytest.approx(pairing(seeds, expected), abs=bound)


@pytest.mark.parametrize("name", IN_SCIPY)
def test_values_against_scipy_and_derivatives_against_mpmath(name, rng):
    for shape in SHAPES:
        inputs = sample(name, rng, *shape, "float32")
        tangents = [normal(rng, *x.shape, dtype="float32") for x in inputs]
        expected = derivative(IN_MPMATH[name], inputs, tangents)
        for dtype, tolerance in TOLERANCE.items():
            for op in kernels(name, inputs, dtype):
                found = op(*(x.astype(dtype) for x in inputs))
                assert_all_close(found, IN_SCIPY[name](*inputs), tolerance)
                check_first_order(op, inputs, tangents, expected, rng, 5 * tolerance, dtype)


@pytest.mark.parametrize("shape", LARGE)
@pytest.mark.parametrize("name", IN_SCIPY)
def test_large_matrices(name, shape, rng):
    """mpmath would take minutes, so the derivatives are differences of SciPy's values."""
    inputs = sample(name, rng, *shape)
    tangents = [normal(rng, *x.shape) / len(x) for x in inputs]
    ends = [
        as_tuple(IN_SCIPY[name](*(x + h * dx for x, dx in zip(inputs, tangents, strict=True))))
        for h in (1e-5, -1e-5)
    ]
    slopes = [(ahead - behind) / 2e-5 for ahead, behind in zip(*ends, strict=True)]
    for op in kernels(name, inputs):
        assert_all_close(op(*inputs), IN_SCIPY[name](*inputs), 1e-11)
        check_first_order(op, inputs, tangents, slopes, rng, 1e-6)


def turned_far(n, rng, dtype="float64"):
    """With eigenvalues on both sides of the imaginary axis, which takes the Schur form."""
    K = normal(rng, n, n, dtype=dtype)
    K -= K.conj().T
    return scipy.linalg.expm(
        2.6 * K / np.linalg.norm(K, 2) + normal(rng, n, n, dtype=dtype) / (5 * n)
    )


@pytest.mark.parametrize("n", [2, 3, 4, 5, 11, 40])
@pytest.mark.parametrize("name", list(IN_SCIPY)[-5:])
def test_eigenvalues_all_around_the_plane(name, n, rng):
    inputs = [1.5 * turned_far(n, rng), *sample(name, rng, n, 3)[1:]]
    tangents = [normal(rng, *x.shape) for x in inputs]
    slopes = derivative(IN_MPMATH[name], inputs, tangents) if n < 6 else None
    for dtype, tolerance in TOLERANCE.items():
        for op in kernels(name, inputs, dtype):
            found = op(*(x.astype(dtype) for x in inputs))
            assert_close(found, IN_SCIPY[name](*inputs).real, 10 * tolerance)
            if slopes:
                check_first_order(op, inputs, tangents, slopes, rng, 10 * tolerance, dtype)


DEGREES = {"svd": (0, 1, 0), "svdvals": 1, "polar": (0, 1), "qr": (0, 1), "principal_sqrtm": 0.5}
DEGREES |= {"pinv": -1, "solve_sylvester": 0, "solve_continuous_lyapunov": 0}
DEGREES |= {"lstsq": 0, "nearest_rotation": 0}


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", 1e170), ("float64", 1e-170), ("float32", 1e30), ("float32", 1e-30)],
)
@pytest.mark.parametrize("name", [*DEGREES, "logm"])
def test_scale_alone_changes_nothing(name, dtype, scale, rng):
    for shape in (3, 3), (5, 2):
        inputs = sample(name, rng, *shape)
        tangents = [normal(rng, *x.shape) for x in inputs]
        factors = scale ** np.atleast_1d(DEGREES.get(name, 0.0))
        values, slopes = (
            [x * factor for x, factor in zip(as_tuple(each), factors, strict=True)]
            for each in sk.ops.get(name).jvp(inputs, tangents)
        )
        values[0] += np.log(scale) * np.eye(shape[0]) if name == "logm" else 0
        inputs, tangents = (
            [(scale * x).astype(dtype) for x in each] for each in (inputs, tangents)
        )
        for op in kernels(name, inputs, dtype):
            assert_all_close(op(*inputs), values, TOLERANCE[dtype])
            assert_all_close(op.jvp(inputs, tangents)[1], slopes, 5 * TOLERANCE[dtype])


@pytest.mark.parametrize("name", IN_SCIPY)
def test_an_item_does_not_depend_on_its_neighbours(name, rng):
    inputs = sample(name, rng, 4, 4, batch=(19,))
    inputs[0][1::4], inputs[0][2, 1, 1], inputs[0][6, 0, 0] = 3 * np.eye(4), np.nan, np.inf
    inputs[0][3] = np.diag([3, 3, 3, 1e-15]) + np.eye(4, k=1)
    inputs[0][7], inputs[0][12] = 2 * np.eye(4)[[1, 2, 0, 3]], 2 * turned_far(4, rng)
    for op in kernels(name, inputs):
        with np.errstate(invalid="ignore"):
            together = as_tuple(op(*inputs))
        assert all(np.isnan(each[[2, 6]]).all() for each in together)
        for at in range(19):
            with np.errstate(invalid="ignore"):
                alone = as_tuple(op(*(x[at] for x in inputs)))
            assert_equal([x.tobytes() for x in alone], [x[at].tobytes() for x in together])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize(
    "name", ["svd", "svdvals", "polar", "qr", "lstsq", "pinv", "solve_sylvester"]
)
def test_an_empty_side(name, shape):
    (m, n), A = shape, np.ones(shape)
    inputs = {"lstsq": (A, np.ones((m, 2))), "solve_sylvester": (np.eye(m), np.eye(n), A)}.get(
        name, (A,)
    )
    for op in kernels(name, inputs):
        values, slopes = op.jvp(inputs, inputs)
        assert tuple(x.shape for x in as_tuple(values)) == op.output_shapes(*map(np.shape, inputs))
        assert not any(
            x.any() for x in (*as_tuple(values), *as_tuple(slopes), *op.vjp(inputs, values))
        )


def of_rank(rank, m, n, rng):
    return rng.integers(-4, 5, (m, rank)), rng.integers(-4, 5, (rank, n))


@pytest.mark.parametrize("shape", [(3, 3), (8, 8), (6, 3), (3, 6), (20, 20)])
def test_factors_stay_orthonormal_at_deficient_rank(shape, rng):
    k = min(shape)
    A = np.array([np.matmul(*of_rank(rank, *shape, rng)) for rank in range(k)] * 3, float)
    A[k : 2 * k, 0], A[2 * k :, :, 1] = 0, 0
    for op in kernels("svd", [A]):
        U, s, Vh = op(A)
        assert_close(U * s[:, None] @ Vh, A, 1e-14)
        assert_close(s, np.linalg.svdvals(A), 1e-14)
        assert_allclose([U.mT @ U - np.eye(k), Vh @ Vh.mT - np.eye(k)], 0, atol=1e-14)
    for op in kernels("qr", [A]):
        Q, R = op(A)
        assert_close(Q @ R, A, 1e-14)
        assert_allclose(Q.mT @ Q - np.eye(k), 0, atol=1e-14)
        assert (R.diagonal(0, 1, 2) >= 0).all() and not np.tril(R, -1).any()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (6, 6)])
def test_the_sweeps_end_only_when_all_pairs_are_orthogonal(shape, dtype, rng):
    """On sparse and graded matrices, and on nearly orthogonal ones with two equal values."""
    size, eps = (20_000, *shape), np.finfo(dtype).eps
    sparse = rng.normal(size=size) * eps ** rng.random(size) * (rng.random(size) < 0.6)
    turns, nudge = np.linalg.qr(rng.normal(size=size)).Q, np.zeros(size)
    nudge[..., -1] = turns[..., -1] + turns[..., 1] * eps ** rng.uniform(0.5, 1, (size[0], 1))
    A = np.concatenate([sparse, turns + nudge]).astype(dtype)
    U, s, Vh = sk.ops.svd(A)
    assert abs(U.mT @ U - np.eye(shape[1])).max() < 20 * eps
    assert (abs(U * s[:, None] @ Vh - A).max(axis=(1, 2)) <= 20 * eps * s[:, 0]).all()


@pytest.mark.parametrize("shape", [(4, 4), (6, 3), (3, 6)])
@pytest.mark.parametrize("name", ["lstsq", "pinv"])
def test_derivatives_hold_the_rank_constant(name, shape, rng):
    inputs = [np.matmul(*of_rank(2, *shape, rng)) * 1.0, *sample(name, rng, *shape)[1:]]
    tangents = [normal(rng, *x.shape) for x in inputs]
    expected = derivative(IN_MPMATH[name], inputs, tangents)
    for op in kernels(name, inputs):
        assert_close(op(*inputs), IN_SCIPY[name](*inputs))
        check_first_order(op, inputs, tangents, expected, rng, 1e-12)


def test_small_values_and_small_residuals_keep_their_digits(rng):
    A = normal(rng, 4, 4) * 10.0 ** -np.arange(0, 80, 20)
    assert np.prod(sk.ops.svdvals(A)) == pytest.approx(abs(np.linalg.det(A)), rel=1e-13, abs=0)
    for degree in 14, 30:  # By QR, and by the SVD.
        A, b = np.vander(t := np.linspace(0, 1, 40), degree), np.exp(t)[:, None]
        assert_close(A @ sk.ops.lstsq(A, b), b, 1e-13)


PI, LN2 = np.pi, np.log(2)
HARD = [
    ("polar", 2 * np.eye(3), E, np.eye(3), (E - E.T) / 4),
    ("nearest_rotation", np.diag([1, 1, 0]), E, np.eye(3), [[0, -1, -4], [1, 0, -2], [4, 2, 0]]),
    (
        "nearest_rotation",
        np.diag([3, 2, -1]),
        E,
        np.eye(3),
        [[0, -0.4, -2], [0.4, 0, -2], [2, 2, 0]],
    ),
    ("qr", np.eye(2), [[1, 2], [3, 4]], np.eye(2), [[0, -3], [3, 0]]),
    ("qr", [[3, 1, 2], [4, 2, 1]], np.zeros((2, 3)), [[0.6, -0.8], [0.8, 0.6]], np.zeros((2, 2))),
    (
        "logm",
        [[0, -2], [2, 0]],
        [[1, 0], [0, 0]],
        [[LN2, -PI / 2], [PI / 2, LN2]],
        [[PI / 8, 0.25], [-0.25, -PI / 8]],
    ),
    ("logm", np.eye(3) + 1e-20 * np.eye(3, k=-1), E, 1e-20 * np.eye(3, k=-1), E),
    ("logm", [[1, 0], [1e9, 1]], [[0, 0], [1, 0]], [[0, 0], [1e9, 0]], [[0, 0], [1, 0]]),
    (
        "logm",
        np.diag([1e100, 1e-100]),
        np.diag([1e100, 1e-100]),
        np.diag([100, -100]) * np.log(10),
        np.eye(2),
    ),
    (
        "principal_sqrtm",
        [[4, 1], [0, 4]],
        [[0, 0], [1, 0]],
        [[2, 0.25], [0, 2]],
        np.array([[-8, 1], [128, -8]]) / 512,
    ),
]


@pytest.mark.parametrize(("name", "A", "along", "value", "slope"), HARD)
def test_hard_points(name, A, along, value, slope):
    for op in kernels(name, [A]):
        found = [as_tuple(each)[0] for each in op.jvp((A,), (along,))]
        assert_all_close(found, [value, slope], 1e-13)


def test_hard_points_of_other_ops():
    A = [[0, 2, 0], [2, 0, 0], [0, 0, 5]]
    assert_close(sk.ops.svdvals.vjp((A,), 1.0)[0], np.sign(A))
    A, b = [[1, 2], [2, 4], [3, 6]], [[1], [0], [1]]
    found = sk.ops.lstsq.jvp((A, b), ([[0, 1], [0, 2], [0, 3]], None))
    assert_all_close(found, [np.array([[2], [4]]) / 35, np.array([[-8], [-6]]) / 175])
    found = sk.ops.solve_discrete_lyapunov([[0.5, 1], [0, 0.5]], np.eye(2))
    assert_close(found, np.array([[116, 24], [24, 36]]) / 27)
    found = sk.ops.solve_continuous_lyapunov([[-1, 1], [0, -1]], -np.eye(2))
    assert_close(found, [[0.75, 0.25], [0.25, 0.5]])


@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_roots_of_permutations_and_of_defective_matrices(n, rng):
    S, cycle = np.eye(n) + np.triu(normal(rng, n, n), 1).T, np.roll(np.eye(n | 1), 1, axis=0)
    jordan = 2 * np.eye(n) + np.eye(n, k=1)
    for A in cycle, jordan.T, S @ jordan @ np.linalg.inv(S):
        for op in kernels("principal_sqrtm", [A]):
            assert_close(op(A) @ op(A), A, 1e-13)
            assert np.linalg.eigvals(op(A)).real.min() > 0
        assert_close(scipy.linalg.expm(sk.ops.logm(A)), A)


OUTSIDE = [[[0, 3], [0, 0]], [[1, 1], [1, 1]], -np.eye(2), [[1, 2], [3, 1]], np.zeros((2, 2))]
OUTSIDE += [
    [[-2, -1], [1, 0]],
    [[5, 4, 7], [5, 4, 7], [4, 5, 7]],
    [[1, 0, 0], [1, -1, 0], [1, 2, -1]],
]


@pytest.mark.parametrize(
    ("name", "A"),
    [
        *((name, A) for name in ("logm", "principal_sqrtm") for A in OUTSIDE),
        ("principal_sqrtm", [[2, 0, 1e5], [0, 3, 0], [1e-9, 7, -1e-3]]),
        ("solve_continuous_lyapunov", [[0, 2], [-2, 0]]),
        ("solve_continuous_lyapunov", [[-1, 1], [1, -1]]),
        ("solve_continuous_lyapunov", [[-1, 0, 0], [-1, 1, 0], [-1, -1, 1]]),
        ("solve_discrete_lyapunov", [[0.6, 0.8], [-0.8, 0.6]]),
    ],
)
def test_outside_the_domain_is_a_bad_item(name, A):
    others = [np.eye(len(A))] * (sk.ops.get(name).num_inputs - 1)
    for op in kernels(name, [A, *others]):
        with pytest.warns(RuntimeWarning, match="item 1"):
            found = op([2 * np.eye(len(A)), A], *others)
        assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()
    assert "to rounding" in sk.ops.get(name).explain(A, *others)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("n", [3, 4, 8])
def test_no_exactly_singular_problem_slips_through(n, dtype, rng):
    P = (rng.multinomial(16, np.full(n, 1 / n), (2000, n)) / 16).astype(dtype)
    twice, identity = P[:, [0, *range(n - 1)]], np.eye(n, dtype=dtype)
    problems = {"solve_discrete_lyapunov": (P, identity), "principal_sqrtm": (twice,)}
    for name, inputs in (problems | {"solve_continuous_lyapunov": (P - identity, 0 * P)}).items():
        for op in kernels(name, inputs, dtype):
            with pytest.warns(RuntimeWarning):
                assert np.isnan(op(*inputs)).all()


def test_badly_scaled_problems_that_are_well_posed():
    chain = np.array([[1e8, 0, 0], [-1e8, 1, 0], [0, -1, 1e-8]])
    assert_allclose(sk.ops.principal_sqrtm(chain), scipy.linalg.sqrtm(chain.T).T, 1e-13)
    A, scales = np.array([[0.5, 0.3], [-0.4, 0.6]]), np.array([1, 1e9])
    found = sk.ops.solve_discrete_lyapunov(A * np.outer(scales, 1 / scales), np.diag(scales**2))
    assert_close(
        found / np.outer(scales, scales), scipy.linalg.solve_discrete_lyapunov(A, np.eye(2))
    )


@pytest.mark.parametrize(
    ("name", "singular_values"),
    [("svd", [2, 1, 1]), ("polar", [2, 0, 0]), ("nearest_rotation", [2, 1, -1]), ("qr", [2, 0, 0])],
)
def test_a_derivative_that_does_not_exist_is_reported(name, singular_values, rng):
    turn = scipy.linalg.expm(np.cross(np.eye(3), rng.normal(size=3)))
    A, op = turn * singular_values @ turn, sk.ops.get(name)
    with pytest.warns(RuntimeWarning):
        assert np.isnan(as_tuple(op.jvp((A,), (E,))[1])[0]).any()
    with pytest.warns(RuntimeWarning):
        assert np.isnan(op.vjp((A,), op(A))[0]).any()


@cache
def together(dtype):
    """One module for the kernels that an install leaves out."""
    names = [each for each in IN_SCIPY if dtype == "float64" or each != "nearest_rotation"]
    outputs = (
        "(m,k),(k),(k,n),(k),(m,n),(n,n),@(m,k),(k,n),(n,2),(n,m),(m,m),(m,m),(m,n),(m,m),(m,m)"
    )
    outputs = outputs.replace("k", "min(m,n)").replace("@", "(m,m)," * (dtype == "float64"))

    @sk.define(f"(m,n),(m,m),(n,n)->{outputs}", dtypes=[dtype], modes=["jvp", "vjp", "hvp"])
    def every_function(A, B, C):
        return [x for name in names for x in as_tuple(getattr(sy, name)(*taken(name, A, B, C)))]

    return names, sk.compile(every_function)


def taken(name, A, B, C):
    on_squares = dict.fromkeys(("nearest_rotation", "logm", "principal_sqrtm"), (B,))
    special = {"lstsq": (A, B[:, :2]), "solve_sylvester": (B, C, A), **on_squares}
    return special.get(name, (B, B.T) if "lyapunov" in name else (A,))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 3)])
def test_second_derivatives_and_complex_values(shape, dtype, rng):
    names, op = together(dtype)
    B, C, A = sample("solve_sylvester", rng, *shape, dtype)
    inputs = A, 3 * (B if shape[0] == shape[1] else turned_far(len(B), rng, dtype)), C
    first, second = ([normal(rng, *x.shape, dtype=dtype) for x in inputs] for _ in range(2))

    def by(oracles):
        return lambda *given: [
            x for name in names for x in as_tuple(oracles[name](*taken(name, *given)))
        ]

    slopes, curvatures = (derivative(by(IN_MPMATH), inputs, *x) for x in ([first], [first, second]))
    seeds = [normal(rng, *x.shape, dtype=dtype) for x in slopes]
    for kernel in each_kernel(op, dtype):
        values, pushed = kernel.jvp(inputs, first)
        assert_all_close(values, by(IN_SCIPY)(*inputs))
        for at, slot in enumerate(op.output_schema):
            g = seeds[at].real if slot.is_real else seeds[at]
            alone = [g if position == at else None for position in range(len(seeds))]
            assert_close(pushed[at], slopes[at], 1e-11)
            found = (
                pairing(kernel.vjp(inputs, alone), first),
                pairing(kernel.hvp(inputs, first, alone), second),
            )
            assert_allclose(found, [pairing(g, each[at]) for each in (slopes, curvatures)], 1e-9)


def test_a_subnormal_complex_entry_leaves_q_unitary():
    A = np.array([[1e-160 + 1e-160j, 0], [1e163, 1]])
    for kernel in each_kernel(together("complex128")[1], "complex128"):
        with np.errstate(invalid="ignore"):
            Q = kernel(A, 2 * np.eye(2), np.eye(2))[6]
        assert_close(abs(Q), [[0, 1], [1, 0]])


def test_complex_and_hvp_kernels_are_built_at_their_first_use(rng):
    A, op = normal(rng, 3, 2, dtype="complex64"), sk.ops.svdvals
    assert_close(op(A.astype("complex64")), np.linalg.svdvals(A), 1e-6)
    assert_close(op.hvp((np.diag([3, 1]),), ([[0, 1], [-1, 0]],), 1.0)[0], [[0, 0.5], [-0.5, 0]])
    report = sk.verify(op, dtypes=["complex64"])
    assert report.ok and {row.mode for row in report.rows} == set(op.modes)


def test_complex_least_squares_has_a_jacobian_in_the_right_side_alone(rng):
    """Its derivative in A has both dA and its conjugate."""
    A, B = (normal(rng, 3, columns, dtype="complex128") for columns in (2, 1))
    assert_close(sk.ops.lstsq.jacobian(A, B, wrt=1).array, np.linalg.pinv(A))
    for op, inputs in (sk.ops.lstsq, (A, B)), (sk.ops.pinv, (A,)):
        with pytest.raises(sk.DTypeError, match="not holomorphic in the complex A"):
            op.jacobian(*inputs)
