"""``sk.take``, against NumPy's own indexing and ``np.add.at``."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import (
    ALL_TOLERANCES,
    assert_close,
    each_kernel,
    indexed,
    misfit,
    misfit_in,
    mixed,
    normal,
    run_script,
    taken_inputs,
)

import symkern as sk
from symkern.ops import det, matmul, maximum
from symkern.runtime.op import engine_of

INDEX_DTYPES = ["i1", "u1", "i2", ">u2", "i4", ">i4", "u4", "i8", ">i8", "u8"]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "spaced": lambda x: x.repeat(2, axis=0)[::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


def scattered(table, index, terms):
    sums = np.zeros(table.shape, np.promote_types(terms.dtype, float))
    np.add.at(sums, index, terms)
    return sums


def in_any_layout(draw, array):
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](array) if array.ndim else array


@st.composite
def taken(draw, rng, shape, dtype):
    """An array of this shape, with any number of its first axes from the index."""
    split, rows = draw(st.integers(0, len(shape))), draw(st.integers(1, 5))
    kind = np.dtype(draw(st.sampled_from(INDEX_DTYPES)))
    index = np.array(rng.integers(-rows * (kind.kind == "i"), rows, shape[:split]), kind)
    table = rng.uniform(1, 2, (rows, *shape[split:])).astype(dtype)
    return sk.take(in_any_layout(draw, table), in_any_layout(draw, index))


@given(st.data(), st.sampled_from(["float32", "float64"]), st.integers(0, 1000))
def test_any_table_and_index_in_every_call(data, dtype, seed):
    rng, draw = np.random.default_rng(seed), data.draw
    a, b, c = draw(st.sampled_from([(2, 3, 3), (1, 1, 1), (3, 11, 20), (0, 2, 2), (2, 0, 0)]))
    op = draw(st.sampled_from(each_kernel(misfit(), dtype, a=a, b=b, c=c)))
    batch = draw(st.sampled_from([(), (1,), (0,), (3,), (37,), (5, 7), (2, 1, 9)]))
    inputs = []
    for item in (a, b), (c,), ():
        own = tuple(draw(st.sampled_from([x, x, 1])) for x in batch[draw(st.integers(0, 1)) :])
        inputs.append(draw(taken(rng, own + item, dtype)))
    arrays = [each.table[each.index] for each in inputs]
    tolerance = ALL_TOLERANCES[dtype]

    value = op(*inputs)[0]
    assert_array_equal(value, op(*arrays)[0], strict=True)
    assert_close(value, misfit_in(np, *(np.asarray(x, float) for x in arrays)), tolerance)
    matrices = (op.jacobian(*each, wrt=[2, 0, 1])[0].array for each in (inputs, arrays))
    assert_array_equal(*matrices, strict=True)

    moves = [in_any_layout(draw, rng.normal(size=each.table.shape)) for each in inputs]
    gathered = [move[each.index] for move, each in zip(moves, inputs, strict=True)]
    tangent = op.jvp(arrays, gathered)[1][0]
    assert_array_equal(op.jvp(inputs, moves)[1][0], tangent, strict=True)

    seeds = rng.uniform(size=value.shape)
    linearized = op.linearize(*inputs, checkpoint=draw(st.sampled_from(["retain", "replay"])))
    assert_close(linearized.jvp(*moves)[0], tangent, tolerance)
    for gradients in op.vjp(inputs, (seeds, None)), linearized.vjp(seeds, None):
        for each, found, terms in zip(
            inputs, gradients, op.vjp(arrays, (seeds, None)), strict=True
        ):
            assert found.dtype == dtype
            assert_close(found, scattered(each.table, each.index, terms), tolerance)


def test_repeated_indices_add_up():
    x = sk.take((10, 20, 30), (2, 0, 2))
    assert_array_equal(maximum(x, 0), [30, 10, 30])
    assert_array_equal(maximum.vjp((x, 0), (1, 2, 4))[0], [2, 0, 5])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_complex_values_and_second_derivatives(dtype, rng):
    tables = [normal(rng, 4, 2, dtype=dtype), normal(rng, 3, 2, dtype=dtype), rng.uniform(size=6)]
    indices = [rng.integers(0, 3, shape) for shape in ((9, 2), 9, 9)]
    moves = [normal(rng, *each.shape, dtype=each.dtype) for each in tables]
    inputs = [*map(sk.take, tables, indices), sk.take(tables[1], 1)]
    gathered = [*(x[index] for x, index in zip(moves, indices, strict=True)), None]
    seeds = normal(rng, 9, 2, dtype=dtype), 1.0, None
    found = mixed().hvp(inputs, [*moves, None], seeds)
    terms = mixed().hvp(list(map(np.asarray, inputs)), gathered, seeds)
    for at in range(3):
        assert_close(found[at], scattered(tables[at], indices[at], terms[at]))


def test_integer_tables_beside_a_table_that_the_kernel_looks_up(rng, set_threads):
    P, rows, labels = (
        rng.normal(size=(300, 3)),
        rng.normal(size=(50, 3)),
        np.array([2, 0, -1], "i2"),
    )
    i, j = rng.integers(0, 50, 200_000), rng.integers(0, 3, 200_000)
    of_P, terms, _ = indexed().vjp((P, rows[i], labels[j]), (1.0, None))
    found = []
    for count in 1, 3:
        set_threads(count)
        found.append(indexed().vjp((P, sk.take(rows, i), sk.take(labels, j)), (1.0, None))[:2])
    for first, second, expected in zip(*found, (of_P, scattered(rows, i, terms)), strict=True):
        assert_array_equal(first, second)
        assert_close(first, expected)


def test_seeds_may_be_taken_or_have_further_axes(rng):
    table, index = rng.normal(size=(5, 2, 2)), rng.integers(0, 5, 9)
    moves, seeds = rng.normal(size=(3, 5, 2, 2)), rng.normal(size=(3, 5))
    x, slopes = sk.take(table, index), np.linalg.inv(table).mT * np.linalg.det(table)[:, None, None]
    along = (slopes * moves).sum((-2, -1))[:, index]
    for _ in range(2):
        assert_close(det.jvp((x,), (moves,))[1], along)
        assert_close(det.jvp((x,), (1.0,))[1], slopes.sum((1, 2))[index])
        assert_close(det.jvp((x,), (sk.take(moves[0], index),))[1], along[0])
        terms = slopes[index] * seeds[0, index, None, None]
        assert_close(det.vjp((x,), sk.take(seeds[0], index))[0], scattered(table, index, terms))
        terms = slopes[index] * seeds[:, index, None, None].sum(0)
        assert_close(det.vjp((x,), seeds[:, index])[0], scattered(table, index, terms))
    with pytest.raises(sk.ShapeError, match=r"must broadcast to its table's shape \(5, 2, 2\)"):
        det.jvp((x,), (table[index],))
    with pytest.raises(sk.ShapeError, match=r"must end in the shape \(2, 2\)"):
        det.jvp((x,), (sk.take(seeds[0], 0),))


@pytest.mark.parametrize("dtype", INDEX_DTYPES)
def test_an_index_is_checked_at_every_call(dtype):
    table, index, out = np.ones((3, 2, 2)), np.zeros((4, 5), dtype), np.full((3, 2, 2), 7.0)
    x = sk.take(table, index)
    calls = [det, det.jacobian, det.linearize, det.validate_inputs, lambda x: det.vjp((x,), None)]
    for call in calls:
        call(x)
    det.vjp((x,), 1.0, out=out.copy())
    limits = np.iinfo(dtype)
    for bad in [3, limits.max] + [-4, limits.min] * (limits.min < 0):
        index[2, 1] = index[3, 0] = bad
        message = rf"det: the index of A is out of range: it is {bad} at position \(2, 1\).* 3 rows"
        for call in [*calls, lambda x: det.vjp((x,), 1.0, out=out)]:
            with pytest.raises(sk.ShapeError, match=message):
                call(x)
    assert (out == 7).all()


def test_an_index_is_checked_though_no_item_uses_it():
    with pytest.raises(sk.ShapeError, match="it is 0 at position 0, and the table has 0 rows"):
        maximum(sk.take(np.empty(0), [0]), np.empty((0, 1)))
    assert maximum.vjp((sk.take([1.0, 2.0], []), 0), 1.0)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("table", "index", "error", "message"),
    [
        ([1.0], [0.0], sk.DTypeError, "the index of a must hold integers, got float64"),
        ([1.0], [True], sk.DTypeError, "flatnonzero"),
        ([1.0], slice(1), sk.DTypeError, "must hold integers"),
        ([1.0], [[0], [0, 0]], sk.ShapeError, "the index of a is not a rectangular array"),
        ([1.0], np.ma.array([0]), sk.DTypeError, "masked"),
        ([[1.0]], (np.zeros(1, int),) * 2, sk.DTypeError, "cannot be a tuple of arrays"),
        (1.0, [0], sk.ShapeError, "no rows to take"),
        (["x"], [0], sk.DTypeError, "the table of a must hold numbers"),
        (sk.take([1.0], [0]), [0], sk.DTypeError, "itself taken"),
    ],
)
def test_what_cannot_be_taken(table, index, error, message):
    with pytest.raises(error, match=message):
        maximum(sk.take(table, index), 0)


def test_inside_a_definition_it_says_what_to_write():
    with pytest.raises(sk.DefinitionError, match=r"write table\[index\]"):
        sk.define("(n),()->()", integer=["k"])(lambda x, k: sk.take(x, k))


@pytest.mark.parametrize("layout", ["C", "Fortran", "spaced", "swapped"])
def test_out_may_be_the_table(layout, rng):
    table, index = LAYOUTS[layout](rng.normal(size=(500, 2, 2))), rng.permutation(500)
    for _ in range(2):
        expected = np.maximum(table[index], -1)
        assert_array_equal(maximum(sk.take(table, index), -1.0, out=table), expected)
        expected = scattered(table, index // 2, det.vjp((table[index // 2],), 1.0)[0])
        det.vjp((sk.take(table, index // 2),), 1.0, out=table)
        assert_close(table, expected)


def test_linearize_keeps_its_own_table_and_index():
    table, index = np.array([1.0, -2.0]), np.array([0, 0, 1])
    linearized = maximum.linearize(sk.take(table, index), 0)
    table[:], index[:] = -1, 5
    assert_array_equal(linearized.vjp(1.0)[0], [2, 0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [3, 300_000])
def test_threads_do_not_show_in_a_gradient(rows, dtype, rng, set_threads):
    """Beside the table, one input is shared and one is broadcast along an axis."""
    table, index = rng.uniform(size=(rows, 3)).astype(dtype), rng.integers(0, rows, (4, 50_001, 2))
    others = rng.uniform(size=3).astype(dtype), rng.uniform(size=(4, 1)).astype(dtype)
    found = []
    for count in 1, 2, 7:
        set_threads(count)
        found.append(misfit().vjp((sk.take(table, index), *others), (1.0, None)))
    terms, *rest = misfit().vjp((table[index].astype(float), *others), (1.0, None))
    for first, *later, right in zip(*found, (scattered(table, index, terms), *rest), strict=True):
        assert_array_equal(later, [first, first])
        assert_close(first, right, ALL_TOLERANCES[dtype])


def test_a_large_table_has_many_threads_and_one_gradient(rng, set_threads):
    set_threads(8)
    table, index = rng.normal(size=(1_000_000, 2, 2)), rng.integers(0, 1_000_000, 1_000_000)
    engine_of(det).jobs.clear()
    tracemalloc.start()
    try:
        (gradient,) = det.vjp((sk.take(table, index),), 1.0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < gradient.nbytes + 2_000_000
    assert [job.useful_threads >= 8 for job in engine_of(det).jobs.values()] == [True]


def test_a_bad_item_is_reported_and_spoils_only_its_rows(rng, set_threads):
    set_threads(2)
    table, index = np.ones((1000, 3)), rng.integers(0, 900, (100_000, 2))
    roots, picks = np.array([1.0, -1.0, np.nan]), np.zeros(100_000, int)
    inputs = table[:2], sk.take(table, index[:, 0]), sk.take(roots, picks)
    clean = misfit().vjp(inputs, (1.0, None))[1]
    picks[[5, 71_234]], index[[5, 71_234], 0] = [2, 1], [998, 999]
    with pytest.warns(RuntimeWarning, match="first at item 71234"):
        gradient = misfit().vjp(inputs, (1.0, None))[1]
    assert np.isnan(gradient[998:]).all() and (gradient[:998] == clean[:998]).sum() >= 3 * 996
    assert "item 71234" in misfit().explain(*inputs)
    picks[71_234] = 0
    assert np.isnan(misfit().vjp(inputs, (1.0, None))[1][998]).all()  # NaN in, so quietly.


@pytest.mark.parametrize(("dtype", "large"), [("float32", 1e30), ("float64", 1e300)])
def test_infinite_gradients_that_cancel_are_reported(dtype, large):
    x, y = sk.take(np.ones((1, 1, 1), dtype), [0, 0]), np.array([[[large]], [[-large]]], dtype)
    with pytest.warns(RuntimeWarning, match="invalid value encountered in matmul"):
        assert np.isnan(matmul.vjp((x, y), large, wrt=0)[0]).all()
    assert np.isnan(matmul.vjp((x, y), np.inf, wrt=0)[0]).all()


def test_ctrl_c_stops_threads_that_wait_for_their_turn():
    script = """
        import os, signal, threading, numpy as np, symkern as sk
        sk.set_num_threads(4)
        A = sk.take(np.zeros((3, 8, 8)), np.broadcast_to(1, 10**11))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            sk.ops.expm.vjp((A,), 1.0)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_script(script) == "stopped"


def test_where_no_kernel_gathers(rng):
    table, cells, picks, s = taken_inputs(rng)
    inputs = pickle.loads(pickle.dumps((sk.take(table, cells), sk.take(table, picks), s)))
    assert_close(
        misfit().definition.evaluate(*inputs)[0], misfit_in(np, table[cells], table[picks], s)
    )
    assert inputs[0].shape == (7, 2, 3) and misfit().kernel_for(*inputs).kind == "fixed"
    matrices = sk.take(rng.normal(size=(4, 2)), cells)
    assert sk.verify(det, sizes=[{"n": 2}], dtypes=["float64"], at=[(matrices,)]).ok
    assert_close(sk.spd_mean(sk.take([np.eye(2), 8 * np.eye(2)], [0, 0, 1])), 2 * np.eye(2), 1e-9)
