import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from numpy.testing import assert_array_equal
from support import ALL_TOLERANCES, TOLERANCE, assert_close, definite, each_kernel, normal

import symkern as sk
from symkern.generated import cholesky, det, eigh, eigvalsh, inv, slogdet, solve, solve_triangular

SIZES = [1, 2, 3, 4, 5, 8, 17, 33, 64]


def invertible(rng, *shape, dtype):
    product = np.linalg.qr(normal(rng, *shape, dtype=dtype)).Q @ definite(rng, *shape) / 2
    return product.astype(dtype).astype(product.dtype)


def lower_solution(L, B):
    return np.linalg.solve(np.tril(L), B)


# The first input, whether there is a second, and the reference.
AGAINST_NUMPY = {
    "expm": (lambda *arguments, dtype: normal(*arguments, dtype=dtype) / 8, 1, scipy.linalg.expm),
    "matmul": (normal, 2, np.matmul),
    "solve": (invertible, 2, np.linalg.solve),
    "solve_triangular": (definite, 2, lower_solution),
    "inv": (invertible, 1, np.linalg.inv),
    "det": (invertible, 1, np.linalg.det),
    "slogdet": (invertible, 1, np.linalg.slogdet),
    "cholesky": (definite, 1, np.linalg.cholesky),
    "eigvalsh": (definite, 1, np.linalg.eigvalsh),
}


@pytest.mark.parametrize("dtype", ALL_TOLERANCES)
@pytest.mark.parametrize("name", AGAINST_NUMPY)
def test_agrees_with_numpy(name, dtype, rng):
    sample, count, reference = AGAINST_NUMPY[name]
    for n in SIZES:
        inputs = [sample(rng, 9, n, n, dtype=dtype), normal(rng, 9, n, n, dtype=dtype)][:count]
        for op in each_kernel(sk.ops.get(name), dtype, n=n):
            found = op(*(each.astype(dtype) for each in inputs))
            assert_close(np.array(found), reference(*inputs), ALL_TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", ALL_TOLERANCES)
@pytest.mark.parametrize("n", SIZES)
def test_eigh_and_its_conventions(n, dtype, rng):
    X = normal(rng, 9, n, n, dtype=dtype)
    X[0], X[1], X[2] = np.eye(n), 1, np.diag(np.arange(n) % 2 + 1.0)
    for op in each_kernel(eigh, dtype, n=n):
        values, vectors = op(X.astype(dtype))
        assert (values.dtype, vectors.dtype) == (np.finfo(dtype).dtype, dtype)
        assert (np.diff(values) >= 0).all()
        rebuilt = vectors * values[:, None] @ vectors.conj().mT
        assert_close(rebuilt, (X + X.conj().mT) / 2, 4 * ALL_TOLERANCES[dtype])
        assert_close(vectors.conj().mT @ vectors, 0 * X + np.eye(n), ALL_TOLERANCES[dtype])
        peaks = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], axis=1)[3:]
        assert (peaks.real > 0).all() and (peaks.imag == 0).all()


@pytest.mark.parametrize("dtype", ALL_TOLERANCES)
@pytest.mark.parametrize("n", [3, 10, 20, 33])
def test_eigh_converges_on_graded_and_rank_deficient_matrices(n, dtype, rng):
    smallest = np.log10(np.finfo(dtype).tiny) / 2
    grades = 10.0 ** (rng.uniform(smallest, 0, (60, 1)) * np.linspace(0, 1, n))
    grades[20:40], grades[40:] = grades[20:40, ::-1], rng.permuted(grades[40:], axis=1)
    graded = definite(rng, 60, n, n, dtype=dtype) * grades[:, None] * grades[..., None]
    columns = rng.integers(-1, 2, (20, n, 1))
    X = np.concatenate([graded, columns * columns.mT, np.ones((1, n, n))]).astype(dtype)
    for op in each_kernel(eigh, dtype, n=n):
        values, vectors = op(X)
        assert_close(vectors * values[:, None] @ vectors.conj().mT, X, ALL_TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", ALL_TOLERANCES)
@pytest.mark.parametrize("n", [3, 5, 8])
def test_eigh_with_couplings_of_every_size(n, dtype, rng):
    """Between equal diagonal entries no coupling is negligible, and their products underflow."""
    couplings = 10 ** rng.uniform(np.log10(np.finfo(dtype).tiny), 0, (5000, n, 1))
    couplings[rng.random(couplings.shape) < 0.4] = 1
    X = couplings * np.eye(n, k=1)
    X = (X + X.mT + rng.integers(0, 2, couplings.shape) * np.eye(n)).astype(dtype)
    rounding = 20 * n * np.finfo(dtype).eps
    for op in each_kernel(eigh, dtype, n=n):
        values, vectors = op(X)
        assert_close(vectors * values[:, None] @ vectors.conj().mT, X, rounding)
        assert_close(vectors @ vectors.conj().mT, np.broadcast_to(np.eye(n), X.shape), rounding)


def test_the_eigenvalues_gradient_is_finite_at_the_identity():
    for op in each_kernel(eigh, n=3):
        assert_close(op.vjp((np.eye(3),), (np.ones(3), None))[0], np.eye(3))


def exact_cofactors(A):
    def minor(i, j):
        rest = np.delete(np.delete(A, i, 0), j, 1)
        return float(sp.Matrix(rest.tolist()).to_DM().det() if len(rest) else 1) * (-1) ** (i + j)

    return np.array([[minor(i, j) for j in range(len(A))] for i in range(len(A))])


@pytest.mark.parametrize("defect", [1, 2])
@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 10])
def test_the_gradient_of_det_at_singular_matrices(n, defect, rng):
    rank = max(n - defect, 0)
    product = rng.integers(-3, 4, (n, rank)) @ rng.integers(-3, 4, (rank, n))
    zero_column = rng.integers(-3, 4, (n, n)) * (np.arange(n) >= defect)
    for A in (product, zero_column, zero_column.T):
        # An entry of the gradient is a sum of terms up to this size, which may cancel.
        size = np.prod(np.linalg.svd(A, compute_uv=False)[: n - 1].clip(1))
        for op in each_kernel(det, n=n):
            assert np.abs(op.vjp((A,), 1.0)[0] - exact_cofactors(A)).max() <= 1e-13 * size


@pytest.mark.parametrize("rank", [0, 1, 2, 3, 4])
def test_the_hessian_of_det_at_any_rank(rank, rng):
    A = rng.integers(-3, 4, (4, rank)) @ rng.integers(-3, 4, (rank, 4)) / 10
    entries = sp.Matrix(4, 4, sp.symbols("a:16"))
    exact = sp.hessian(entries.det("laplace"), list(entries)).xreplace(
        dict(zip(entries, A.flat, strict=True))
    )
    for op in each_kernel(det, n=4):
        np.testing.assert_allclose(op.hessian(A), np.array(exact, float), rtol=0, atol=1e-14)


def test_a_singular_matrix_is_valid_for_the_determinant():
    for op in each_kernel(slogdet, n=2):
        assert op([[1, 2], [2, 4]]) == (0, -np.inf)
    assert det(np.ones((3, 3))) == 0
    assert det(np.zeros((0, 0))) == 1


def test_only_a_complex_sign_has_a_derivative():
    assert slogdet.output_schema[0].auxiliary
    assert slogdet.jvp((np.eye(2),), (np.eye(2),))[1] == (None, 2)
    assert slogdet.jvp((np.eye(2) + 0j,), (1j * np.eye(2),))[1] == (2j, 0)


@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e170), ("float32", 1e30)])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n", [2, 4, 6])
def test_scale_alone_overflows_nothing(n, sign, dtype, scale, rng):
    scale, tolerance = scale**sign, TOLERANCE[dtype]
    A, B = definite(rng, n, n), normal(rng, n, n)
    scaled, right = (scale * A).astype(dtype), (scale * B).astype(dtype)
    cases = [
        (solve, (scaled, right), np.linalg.solve(A, B)),
        (solve_triangular, (scaled, right), lower_solution(A, B)),
        (inv, (scaled,), np.linalg.inv(A) / scale),
        (cholesky, (scaled,), np.linalg.cholesky(A) * np.sqrt(scale)),
        (eigvalsh, (scaled,), np.linalg.eigvalsh(A) * scale),
        (slogdet, (scaled,), (1, np.linalg.slogdet(A)[1] + n * np.log(scale))),
    ]
    for op, inputs, expected in cases:
        for pinned in each_kernel(op, dtype, n=n):
            assert_close(np.array(pinned(*inputs)), expected, tolerance)
            assert np.isfinite(pinned.jvp(inputs, inputs)[1][-1]).all()


@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e170), ("float32", 1e30)])
def test_a_determinant_whose_partial_products_overflow(dtype, scale):
    diagonal = np.array([scale, scale, 1 / scale, 3 / scale])
    for op in each_kernel(det, dtype, n=4):
        A = np.diag(diagonal).astype(dtype)
        assert_close(op(A), 3, TOLERANCE[dtype])
        assert_close(np.diag(op.vjp((A,), 1)[0]) * diagonal, [3] * 4, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize("op", [solve, solve_triangular, inv, cholesky], ids=lambda op: op.name)
def test_a_bad_item_spoils_only_itself(op, n, dtype, rng):
    inputs = [definite(rng, 21, n, n, dtype=dtype).astype(dtype) for _ in range(op.num_inputs)]
    for pinned in each_kernel(op, dtype, n=n):
        expected, spoilt = pinned(*inputs), [each.copy() for each in inputs]
        spoilt[0][3, -1] = spoilt[0][3, :, -1] = 0
        with pytest.warns(RuntimeWarning, match=f"invalid value encountered in {op.name}"):
            found = pinned(*spoilt)
        assert np.isnan(found[3]).all()
        assert_array_equal(np.delete(found, 3, 0), np.delete(expected, 3, 0))
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
            pinned.vjp(spoilt, expected)


@pytest.mark.parametrize("entry", [np.nan, np.inf])
@pytest.mark.parametrize("name", [*AGAINST_NUMPY, "logeig", "sqrtm", "reeig", "spd_distance"])
def test_a_non_finite_entry_gives_a_non_finite_result_quietly(name, entry):
    A = np.stack([np.eye(3)] * 2)
    A[0, 1, 1] = entry
    for op in each_kernel(sk.ops.get(name), n=3):
        found = op(A, *[np.eye(3)] * (op.num_inputs - 1))
        first, second = found if op.num_outputs == 1 else found[1]
        assert not np.isfinite(first).all() and np.isfinite(second).all()


def test_solve_triangular_reads_one_triangle():
    L = [[2, np.nan], [1, 1]]
    assert_array_equal(solve_triangular(L, [[2], [3]]), [[1], [2]])
    assert solve_triangular.vjp((L, [[2], [3]]), 1.0)[0][0, 1] == 0


@pytest.mark.parametrize("name", [x for x in sk.ops.names() if x[:3] not in ("so3", "se3")])
def test_empty_matrices(name):
    op = sk.ops.get(name)
    inputs = [np.ones((2,) + (0,) * len(slot.dims)) for slot in op.input_schema]
    values, _ = op.jvp(inputs, inputs)
    gradients = op.vjp(inputs, values)
    assert [each.shape for each in gradients] == [each.shape for each in inputs]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_tiny_determinants_keep_their_range_and_their_zeros(rng, n, dtype):
    """Exact products, with rows and columns so scaled that a minor leaves the range."""
    integers, top = rng.integers(-3, 4, (400, n, n)), np.finfo(dtype).maxexp * 3 // 4
    exponents = np.array(
        [rng.permutation([top, top, -top, -top][1 - n // 3 :][:n]) for _ in integers]
    )
    exponents[:100], exponents[100:200] = 0, exponents[100:200] // 4
    rows = np.ldexp(integers, exponents[:, :, None]).astype(dtype)
    exact = np.array([float(sp.Matrix(each).det()) for each in integers])
    for op in each_kernel(sk.ops.det, dtype, n=n):
        found = np.ldexp(op(rows.mT).astype(float), -exponents.sum(1))
        assert_close(found, exact, TOLERANCE[dtype])
        repeated = rng.normal(size=(40, n, n)).astype(dtype)
        repeated[:20, 0], repeated[20:, -1] = repeated[:20, -1], repeated[20:, -2]
        assert op.kernel_for(repeated).lanes == 1 or not op(repeated).any()  # LAPACK rounds.


def test_a_tiny_determinant_is_as_accurate_as_its_condition_allows(rng):
    """Near rank 1, where an expansion in plainly rounded minors keeps no digit."""
    u, v, noise = (rng.normal(size=(30, *shape)) for shape in ((3, 1), (1, 3), (3, 3)))
    A = u * v + 1e-9 * noise
    exact = [float(sp.Matrix(each).applyfunc(sp.Rational).det()) for each in A]
    np.testing.assert_allclose(sk.ops.det(A), exact, rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_any_entry_that_is_not_finite_spoils_a_tiny_factorization(n, bad):
    A = np.where(np.eye(n * n).reshape(-1, n, n), bad, np.eye(n))
    results = [op(A) for op in (sk.ops.det, sk.ops.inv, sk.ops.cholesky)]
    results += sk.ops.solve.vjp((A, np.ones((n * n, n, 1))), np.ones((n, 1)))
    assert all(np.isnan(each).all() for each in results)


def test_each_cofactor_of_a_tiny_matrix_has_its_own_digits():
    pairs = np.array([[[1e-160, 1e160], [1e-161, 1]], [[1, 1e17], [0.7, 1]]])
    assert_array_equal(det.vjp((pairs,), 1.0)[0], pairs[:, ::-1, ::-1] * [[1, -1], [-1, 1]])
    A = np.array([[1, 1e17, 2], [0.7, 1, 3e-9], [5, 1e-30, 1]])
    exact = sp.Matrix(A).applyfunc(sp.Rational).cofactor_matrix()
    np.testing.assert_allclose(det.vjp((A,), 1.0)[0], np.array(exact, float), rtol=1e-15)
    assert not det.vjp((np.full((3, 3), 1e200),), 1.0)[0].any()
