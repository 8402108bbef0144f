"""``sk.Assembly``, against complex steps through the same function in NumPy."""

import pickle
import tracemalloc
from functools import cache

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import TOLERANCE, assert_close, misfit, misfit_in, mixed, several, taken_inputs

import symkern as sk
from symkern import symbolic as sy
from symkern.runtime import patterns


@cache
def energy():
    @sk.define("(a,b),(c),()->()", modes=["vjp", "hvp"])
    def energy(X, y, s):
        return sy.sum(X) ** 2 * y.dot(y) + s**3 * sy.sum(y)

    return sk.compile(energy)


def energy_slopes(X, y, s):
    """Its gradient in each item's own inputs."""
    total, squares = X.sum((-2, -1)), (y**2).sum(-1)
    of_X = (2 * total * squares + 0 * s)[..., None, None] + 0 * X
    return of_X, 2 * total[..., None] ** 2 * y + s[..., None] ** 3, 3 * s**2 * y.sum(-1) + 0 * total


def slopes(function, x):
    columns = [function(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(x))]
    return np.reshape(columns, (len(x), len(function(x)))).T


class Case:
    """Inputs, and the same problem by NumPy's indexing of the flat vector."""

    def __init__(self, inputs, wrt):
        self.inputs, self.wrt, self.positions, self.arrays = inputs, wrt, {}, {}
        numbers = {}
        for at in wrt:
            array, index = (
                getattr(inputs[at], "table", inputs[at]),
                getattr(inputs[at], "index", ...),
            )
            if id(array) not in numbers:
                first = sum(each.size for each in self.arrays.values())
                numbers[id(array)] = first + np.arange(array.size).reshape(array.shape)
                self.arrays[id(array)] = array
            self.positions[at] = np.asarray(numbers[id(array)][index])
        self.x0 = np.concatenate(list(self.arrays.values()), axis=None, dtype=float)

    def at(self, x):
        pairs = enumerate(self.inputs)
        return [
            np.asarray(x[self.positions[at]] if at in self.wrt else np.asarray(each, float))
            for at, each in pairs
        ]

    def residuals(self, x):
        return misfit_in(np, *self.at(x)).ravel()

    def gradient(self, x):
        whole, terms = np.zeros_like(x), energy_slopes(*self.at(x))
        for at in self.wrt:
            np.add.at(whole, np.broadcast_to(self.positions[at], terms[at].shape), terms[at])
        return whole


@st.composite
def cases(draw, dtype):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    a, b, c = draw(st.sampled_from([(2, 3, 3), (2, 3, 3), (1, 1, 1), (2, 11, 11), (0, 2, 2)]))
    batch = draw(st.sampled_from([(), (1,), (0,), (3,), (13,), (2, 3)]))
    tables, inputs = {}, []
    for item in (a, b), (c,), ():
        own = tuple(draw(st.sampled_from([x, x, 1])) for x in batch[draw(st.integers(0, 1)) :])
        shape, split = own + item, draw(st.sampled_from([None, *range(len(own + item) + 1)]))
        if split is None:
            inputs.append(rng.uniform(1, 2, shape).astype(dtype))
            continue
        table = tables.setdefault(
            shape[split:], rng.uniform(1, 2, (4, *shape[split:])).astype(dtype)
        )
        inputs.append(sk.take(table, rng.integers(-3, 3, shape[:split])))
    return Case(inputs, draw(st.permutations(range(3)))[: draw(st.integers(1, 3))])


def assert_matrix(found, expected, kind, dtype="float64"):
    assert type(found) is kind and found.dtype == dtype
    found.check_format(full_check=True)
    assert kind((found.data, found.indices, found.indptr), found.shape).has_canonical_format
    assert_close(found.toarray(), expected, TOLERANCE[dtype])


@given(st.data(), st.sampled_from(list(TOLERANCE)))
def test_any_mixture_of_inputs(data, dtype):
    case, tolerance = data.draw(cases(dtype)), TOLERANCE[dtype]
    problem = sk.Assembly(misfit(), *case.inputs, wrt=case.wrt)
    assert_array_equal(problem.x0, case.x0.astype(dtype), strict=True)
    for found, array in zip(problem.split(problem.x0), case.arrays.values(), strict=True):
        assert_array_equal(found, array, strict=True)

    x = problem.x0 + 0.25
    r, J = case.residuals(x.astype(float)), slopes(case.residuals, x.astype(float))
    assert_close(problem.value(x), r, tolerance)
    assert_matrix(problem.jacobian(x), J, scipy.sparse.csr_array, dtype)
    cost, gradient, matrix = problem.normal_equations(x)
    assert_close(cost, r @ r / 2, tolerance)
    assert_close(gradient, J.T @ r, tolerance)
    assert_matrix(matrix, J.T @ J, scipy.sparse.csc_array, dtype)

    problem, wide = sk.Assembly(energy(), *case.inputs, wrt=case.wrt), x.astype(float)
    (X, y, s), (value, gradient) = case.at(wide), problem.value_and_grad(x)
    assert_close(value, np.sum(X.sum((-2, -1)) ** 2 * (y**2).sum(-1) + s**3 * y.sum(-1)), tolerance)
    assert_close(gradient, case.gradient(wide), tolerance)
    assert_matrix(problem.hessian(x), slopes(case.gradient, wide), scipy.sparse.csc_array, dtype)


def small_problem(rng, op=None):
    table, cells, picks, s = taken_inputs(rng)
    case = Case([sk.take(table, cells), sk.take(table, picks), s], [0, 1])
    return case, sk.Assembly(op or misfit(), *case.inputs, wrt=["X", "y"])


def test_which_arrays_count_once():
    base, index = np.ones((4, 6)), np.array([[0, 1]])
    rows, same = base[:, :3].tolist(), np.ones(())

    def size(*inputs, wrt=("X", "y")):
        return sk.Assembly(misfit(), *inputs, wrt=wrt).x0.size

    assert size(sk.take(base[:, :3], index), sk.take(base[:, :3], 0), 1) == 12
    assert size(sk.take(base[:, :3], index), sk.take(base[:, 3:], 0), 1) == 24
    assert size(sk.take(rows, index), sk.take(rows, 0), 1) == 12
    assert size(base, sk.take(base, 0), 1) == 24
    assert size(base, base, same, wrt=None) == 49


def test_the_other_inputs_are_live_and_the_unknowns_are_not(rng):
    table, cells, picks, s = taken_inputs(rng)
    rows, x, given = table.copy(), table.ravel().copy(), cells.copy()
    problem = sk.Assembly(misfit(), sk.take(table, cells), sk.take(rows, picks), s, wrt="X", gain=3)
    problem.normal_equations(x)
    table[:], cells[:], picks[:] = 0, 99, picks[::-1].copy()
    rows += 1
    s += 1
    problem.x0[:] = 0

    def residuals(x):
        return misfit_in(np, x.reshape(4, 3)[given], rows[picks], s, gain=3).ravel()

    assert_array_equal(problem.x0, x)
    assert_close(problem.value(x), residuals(x))
    assert_close(problem.normal_equations(x)[1], residuals(x) @ slopes(residuals, x))
    picks[3] = 4
    with pytest.raises(
        sk.ShapeError, match="the index of y is out of range: it is 4 at position 3"
    ):
        problem.normal_equations(x)


def test_lists_and_copies_stay_live_but_keep_their_shapes():
    y, index = np.zeros(2), [0, 0]
    problem = sk.Assembly(sk.ops.maximum, [1.0, 1.0], sk.take(y, index), wrt=0)
    problem, y, index = pickle.loads(pickle.dumps((problem, y, index)))
    y[1], index[0] = 5, 1
    assert_array_equal(problem.value(problem.x0), [5, 1])
    index.pop()
    with pytest.raises(sk.ShapeError, match=r"had the shape \(2,\), and now has \(1,\)"):
        problem.jacobian(problem.x0)


def test_each_matrix_is_the_callers_own(rng):
    (_, problem), (_, scalar) = small_problem(rng), small_problem(rng, energy())
    x = problem.x0
    for call in problem.jacobian, scalar.hessian, lambda x: problem.normal_equations(x)[2]:
        first = call(x)
        expected, second = first.toarray(), call(2 * x)
        second.data[::2] = 0
        second.eliminate_zeros()
        assert_array_equal([first.toarray(), call(x).toarray()], [expected, expected])


def test_indices_widen(rng, monkeypatch):
    case, problem = small_problem(rng)
    J = slopes(case.residuals, case.x0)
    matrix = problem.normal_equations(case.x0)[2]
    for limit, dtype in (matrix.nnz, np.int32), (matrix.nnz - 1, np.int64):
        monkeypatch.setattr(patterns, "_LARGEST_SHORT_INDEX", limit)
        found = pickle.loads(pickle.dumps(problem)).normal_equations(case.x0)[2]
        assert found.indices.dtype == found.indptr.dtype == dtype
        assert_matrix(found, J.T @ J, scipy.sparse.csc_array)


def chain(rng, op, items, dtype="float64"):
    """Each item has three neighbouring rows, and one unknown is shared."""
    table = rng.uniform(size=(items + 2, 3)).astype(dtype)
    cells = rng.permutation(items)[:, None] + np.arange(3)
    inputs = sk.take(table, cells[:, :2]), sk.take(table, cells[:, 2]), np.ones((), dtype)
    return Case(inputs, [0, 1, 2]), sk.Assembly(op, *inputs, wrt=None)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_large_problem_on_any_number_of_threads(dtype, rng, set_threads):
    case, problem = chain(np.random.default_rng(1), misfit(), 30_001, dtype)
    _, scalar = chain(np.random.default_rng(1), energy(), 30_001, dtype)
    x, move, found = problem.x0, rng.normal(size=len(case.x0)), []
    for count in 1, 2, 5:
        set_threads(count)
        cost, gradient, matrix = problem.normal_equations(x)
        J, H = problem.jacobian(x), scalar.hessian(x)
        found.append(np.hstack([cost, gradient, matrix.data, J.data, H.data]))
    assert_array_equal(found[1:], [found[0], found[0]])
    assert not (matrix != matrix.T).nnz
    moved, J = case.x0 + 1e-30j * move, J.astype(float)
    assert_close(J @ move, 1e30 * case.residuals(moved).imag, TOLERANCE[dtype])
    assert_close(H @ move, 1e30 * case.gradient(moved).imag, TOLERANCE[dtype])
    assert_close(gradient, J.T @ case.residuals(case.x0), TOLERANCE[dtype])
    assert_close(matrix @ move, J.T @ (J @ move), TOLERANCE[dtype])


def test_the_jacobian_is_never_stored_whole(rng):
    table, index = rng.uniform(size=(5, 3)), rng.integers(0, 5, (200_000, 2))
    problem = sk.Assembly(misfit(), sk.take(table, index), table[0], 1.0, wrt="X")
    problem.normal_equations(problem.x0)
    tracemalloc.start()
    try:
        problem.normal_equations(problem.x0)
        assert tracemalloc.get_traced_memory()[1] < 200_000 * sk.get_num_threads()
    finally:
        tracemalloc.stop()


def test_the_matrices_go_straight_into_solvers(rng):
    """Warnings are errors, so this also shows that none has to be converted."""
    _, problem = chain(rng, misfit(), 20)
    x = problem.x0
    target = problem.value(x + 0.01)
    fit = scipy.optimize.least_squares(
        lambda x: problem.value(x) - target, x, problem.jacobian, loss="huber"
    )
    assert fit.cost < 1e-12
    _, gradient, matrix = problem.normal_equations(x)
    matrix.setdiag(matrix.diagonal() + 1)
    expected = np.linalg.solve(matrix.toarray(), gradient)
    assert_close(scipy.sparse.linalg.splu(matrix).solve(gradient), expected, 1e-9)
    assert_close(scipy.sparse.linalg.spsolve(matrix, gradient), expected, 1e-9)
    assert_close(scipy.sparse.linalg.cg(matrix, gradient, rtol=1e-13)[0], expected, 1e-9)


def test_a_bad_item_is_reported(rng):
    s = np.ones(5000)
    s[4321] = -1
    problem = sk.Assembly(misfit(), np.ones((2, 3)), np.ones((5000, 3)), s, wrt="y")
    with pytest.warns(RuntimeWarning, match="first at item 4321"):
        cost, gradient, matrix = problem.normal_equations(problem.x0)
    assert np.isnan(cost) and np.isnan(matrix.data).sum() == 9
    assert np.flatnonzero(np.isnan(gradient)).tolist() == [12963, 12964, 12965]
    assert "item 4321" in problem.explain(problem.x0)


def test_products_that_overflow_and_cancel_are_reported():
    """J is [[1, 1], [1, -1]] times 1e200, and r is 0."""
    J = 1e200 * np.array([[[1.0, 1.0]], [[1.0, -1.0]]])
    problem = sk.Assembly(sk.ops.matmul, J, np.zeros((2, 1)), wrt=1)
    with pytest.warns(RuntimeWarning, match="invalid value encountered in matmul"):
        assert np.isnan(problem.normal_equations(problem.x0)[2][0, 1])


def test_real_unknowns_of_a_complex_op():
    define = sk.define("(),()->()", real=["t"], dtypes=["complex128"], name="wave")
    op = sk.jit(define(lambda t, z: sp.re(z * sp.exp(sp.I * t))))
    z, index = np.array([1 + 2j, 3j, 2 - 1j]), np.array([1, 0, 1])
    problem = sk.Assembly(op, sk.take([0.3, 0.5], index), z, wrt="t")
    J = np.eye(2)[index] * -(z * np.exp(1j * problem.x0[index])).imag[:, None]
    assert_matrix(problem.normal_equations(problem.x0)[2], J.T @ J, scipy.sparse.csc_array)
    with pytest.raises(sk.DTypeError, match="real unknowns, but z is complex"):
        sk.Assembly(op, 0.0, z, wrt="z")


def test_wrong_calls(rng):
    case, problem = small_problem(rng)
    for x, error, message in [
        (np.ones(5), sk.ShapeError, r"x must have shape \(12,\), got \(5,\)"),
        (problem.x0 + 0j, sk.DTypeError, "x must hold real numbers"),
        (None, sk.DTypeError, "x must hold numbers"),
    ]:
        for call in problem.value, problem.jacobian, problem.normal_equations, problem.split:
            with pytest.raises(error, match=message):
                call(x)
    with pytest.raises(sk.ShapeError, match="need one scalar output"):
        problem.value_and_grad(problem.x0)
    with pytest.raises(sk.BuildError, match="without the mode 'hvp'"):
        problem.hessian(problem.x0)
    for wrt in [], ["X", 0], "Z":
        with pytest.raises(sk.ParamError, match="wrt"):
            sk.Assembly(misfit(), *case.inputs, wrt=wrt)
    with pytest.raises(sk.ParamError, match=r"expected an op, got Definition"):
        sk.Assembly(mixed().definition, wrt=0)
    with pytest.raises(sk.ShapeError, match="needs one output with a derivative"):
        sk.Assembly(several(), [1.0], 1.0, [1.0], wrt=0)


def test_a_matrix_that_cannot_fit_is_refused_at_once():
    shared = sk.Assembly(misfit(), np.ones((2000, 2000)), [1.0], 1.0, wrt="X")
    with pytest.raises(MemoryError, match="the sparse matrix is too large"):
        shared.normal_equations(shared.x0)
    picked = sk.Assembly(misfit(), [[1.0]], sk.take([1.0], np.zeros(10**6, int)), 1.0, wrt="y")
    with pytest.raises(MemoryError, match="the sparsity pattern is too large"):
        picked.normal_equations(picked.x0)
