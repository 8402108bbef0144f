"""Tables, which kernels read where they lie, and whose gradients they add term by term."""

import pickle
import tracemalloc
from functools import cache

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal, assert_equal
from support import TOLERANCE, assert_close, compile64, each_kernel

import symkern as sk
from symkern import symbolic as sy

FIXED = {"m": 5, "n": 4}
NAMES = ("P", "x", "t", "T", "i", "j", "K")
REAL = 3


def polyline(t, x):
    """np.interp(t, x, x[::-1]), for a complex step too."""
    right = np.clip(np.searchsorted(x.real, t.real), 1, len(x) - 1)
    (x0, x1), (y0, y1) = x[right - 1 : right + 1], x[::-1][right - 1 : right + 1]
    return (
        y0
        if t.real < x0.real
        else y1
        if t.real > x1.real
        else y0 + (t - x0) * (y1 - y0) / (x1 - x0)
    )


# Of a matrix P, an ascending vector x, a scalar t, a vector of integers T, and indices i, j, K.
# Where there is one function, it is the same text for NumPy.
LOOKUPS = [
    ("()", lambda P, i, j, **_: P[i, j] ** 3),
    ("()", lambda P, x, t, i, j, **_: P[i, i] * P[j, i] * x[j] * x[i] * t + P[0, -1] * x[1]),
    ("()", lambda P, i, j, **_: P.T[j, i] * P[1:, :][j, i] + P[::-1, 1:][i, 0]),
    ("()", lambda P, x, T, i, j, **_: x[T[i]] * P[T[T[j]], T[0]] * T[j]),
    ("(3)", lambda P, x, K, j, **_: x[K] * P[0, j] + P[K, j] * x[j] + P[K, K]),
    ("()", lambda P, i, j, **_: P.reshape(-1, 1)[3 * i + j, 0] ** 2),
    (
        "()",
        lambda P, x, t, i, j, **_: sy.where(t > 1, P[i, j] ** 2, sy.where(i > j, x[i], t * x[j])),
        lambda P, x, t, i, j, **_: P[i, j] ** 2 if t.real > 1 else x[i] if i > j else t * x[j],
    ),
    (
        "()",
        lambda P, t, i, j, **_: P.applyfunc(lambda p: sp.log(p * t))[1:, ::-1].T[j, i],
        lambda P, t, i, j, **_: np.log(P * t)[1:, ::-1].T[j, i],
    ),
    ("()", lambda P, i, j, **_: (2 * P).T.reshape(-1, 1)[3 * i + j, 0] * P[:, j][i]),
    (
        "()",
        lambda P, x, t, i, j, **_: sy.vstack([t, x, P[:, 0]])[i + j],
        lambda P, x, t, i, j, **_: np.r_[t, x, P[:, 0]][i + j],
    ),
    ("()", lambda x, t, **_: sy.interp(t, x, x[::-1]), lambda x, t, **_: polyline(t, x)),
]


@cache
def lookups():
    outputs = ",".join(each[0] for each in LOOKUPS)

    @sk.define(
        f"(m,n),(n),(),(n),(),(),(3)->{outputs}",
        integer=NAMES[REAL:],
        sizes=[FIXED],
        modes=["jvp", "vjp", "hvp"],
    )
    def lookups(P, x, t, T, i, j, K):
        return [each[1](P=P, x=x, t=t, T=T, i=i, j=j, K=K) for each in LOOKUPS]

    return sk.compile(lookups)


def sample(rng, items, shared, dtype="float64", m=5, n=4):
    def shape(name, *own):
        return own if name in shared else (items, *own)

    real = (
        rng.uniform(0.5, 2, shape("P", m, n)),
        rng.uniform(0.2, 0.6, shape("x", n)).cumsum(-1),
        rng.uniform(0.1, 2, shape("t")),
    )
    indices = (shape("T", n), shape("i"), shape("j"), shape("K", 3))
    return [np.asarray(x, dtype) for x in real] + [rng.integers(-4, 4, each) for each in indices]


def item_of(inputs, at):
    ranks = (2, 1, 0, 1, 0, 0, 1)
    return [x[at] if np.ndim(x) > rank else x for x, rank in zip(inputs, ranks, strict=False)]


def in_numpy(item, tangents=(0, 0, 0)):
    """The outputs end to end, with their tangents as imaginary parts."""
    moved = [
        np.complex128(x) + 1e-30j * np.float64(v) for x, v in zip(item, tangents, strict=False)
    ]
    named = dict(zip(NAMES, [*moved, *item[REAL:]], strict=True))
    results = np.hstack([each[-1](**named) for each in LOOKUPS])
    return results.real + 1e30j * results.imag


def gradients_in_numpy(inputs, seeds):
    gradients = [np.zeros(x.shape) for x in inputs[:REAL]]
    for at, seed in enumerate(seeds):
        item = item_of(inputs, at)
        for position, gradient in enumerate(gradients):
            for entry in np.ndindex(item[position].shape):
                units = [np.zeros(np.shape(x)) for x in item[:REAL]]
                units[position][entry] = 1
                place = (at, *entry)[-gradient.ndim :] if gradient.ndim else ()
                gradient[place] += in_numpy(item, units).imag @ seed
    return gradients


def as_seeds(op, inputs, columns):
    outputs = op(*inputs)
    parts = np.split(columns, np.cumsum([y[0].size for y in outputs[:-1]]), axis=1)
    return [part.reshape(y.shape) for part, y in zip(parts, outputs, strict=True)]


SHARINGS = [(), ("P", "x", "T"), ("P", "i", "j"), ("x", "t", "K")]
COLUMNS = len(LOOKUPS) + 2


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shared", SHARINGS)
def test_every_mode_agrees_with_numpy(shared, dtype, rng):
    items, tolerance = 19, TOLERANCE[dtype]
    inputs, tangents = (sample(rng, items, shared, dtype) for _ in range(2))
    tangents[REAL:] = [None] * 4
    expected = np.array(
        [in_numpy(item_of(inputs, at), item_of(tangents[:REAL], at)) for at in range(items)]
    )
    columns = rng.normal(size=(items, COLUMNS)).astype(dtype)
    gradients = gradients_in_numpy(inputs, columns)
    kernels = each_kernel(lookups(), dtype, **FIXED)
    assert len(kernels) == 3
    for op in kernels:
        seeds, retained = as_seeds(op, inputs, columns), op.linearize(*inputs, checkpoint="retain")
        for values, moved in (op.jvp(inputs, tangents), (retained.value, retained.jvp(*tangents))):
            assert_close(np.column_stack(values), expected.real, tolerance)
            assert_close(np.column_stack(moved), expected.imag, tolerance)
        dirty = [np.full_like(x, 7, order="F") for x in inputs[:REAL]] + [None] * 4
        for found in (
            op.vjp(inputs, seeds),
            retained.vjp(*seeds),
            op.vjp(inputs, seeds, out=dirty),
        ):
            assert found[REAL:] == (None,) * 4
            for ours, right in zip(found, gradients, strict=False):
                assert_close(ours, right, tolerance)


@pytest.mark.parametrize("shared", SHARINGS)
def test_jacobians_and_second_derivatives_agree_with_numpy(shared, rng):
    inputs, tangents = (sample(rng, 3, shared) for _ in range(2))
    tangents[REAL:] = [None] * 4
    columns = rng.normal(size=(3, COLUMNS))

    def at_step(h):
        moved = [x + h * v for x, v in zip(inputs[:REAL], tangents, strict=False)]
        return gradients_in_numpy(moved + inputs[REAL:], columns)

    differences = [(a - b) / 2e-6 for a, b in zip(at_step(1e-6), at_step(-1e-6), strict=True)]
    units = np.eye(20).reshape(20, 5, 4)
    slopes = [[in_numpy(item_of(inputs, at), (u, 0, 0)).imag for u in units] for at in range(3)]
    for op in each_kernel(lookups(), **FIXED):
        found = op.hvp(inputs, tangents, as_seeds(op, inputs, columns))
        for ours, right in zip(found, differences, strict=False):
            assert_close(ours, right, 1e-7)
        for mode in ("forward", "reverse"):
            blocks = [each.array for each in op.jacobian(*inputs, mode=mode)]
            assert_close(np.concatenate(blocks, axis=1).mT, slopes)


def test_the_gradient_of_a_shared_table_does_not_depend_on_the_threads(rng, set_threads):
    inputs = sample(rng, 200_000, ("P", "x", "T"))
    seeds = as_seeds(lookups(), inputs, rng.normal(size=(200_000, COLUMNS)))
    results = []
    for threads in (1, 2, 7):
        set_threads(threads)
        results.append(lookups().vjp(inputs, seeds))
    assert_equal(results[1:], results[:1] * 2)

    (P, *_, i, j, _), expected = inputs, np.zeros((5, 4))
    np.add.at(expected, (i, j), 3 * P[i, j] ** 2 * seeds[0])
    assert_close(lookups().vjp(inputs, [seeds[0]] + [None] * (len(LOOKUPS) - 1))[0], expected)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_the_workspace_does_not_grow_with_a_shared_table(dtype, rng, set_threads):
    set_threads(1)
    inputs = sample(rng, 100, ("P", "x", "T"), dtype, m=30, n=100_003)
    lookups()(*sample(rng, 100, ("P", "x", "T"), dtype))  # Loads the module.
    tracemalloc.start()
    try:
        values, _ = lookups().jvp(inputs, inputs[:REAL] + [None] * 4)
        lookups().vjp(inputs, values, wrt="t")
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()
    assert_close(np.column_stack(values)[7], in_numpy(item_of(inputs, 7)).real, TOLERANCE[dtype])


@pytest.mark.parametrize("index", [5, -6, 2**31, 2**32, 2**61, 2**63 - 1, -(2**63), -(2**63) + 1])
@pytest.mark.parametrize("shared", SHARINGS[:2])
@pytest.mark.parametrize("name", ["i", "j"])
def test_an_index_out_of_range_spoils_its_item_alone(name, shared, index, rng):
    good = sample(rng, 19, shared)
    bad, others = [x.copy() for x in good], np.arange(19) != 11
    bad[NAMES.index(name)][11] = index
    for op in each_kernel(lookups(), **FIXED):
        seeds = as_seeds(op, good, np.ones((19, COLUMNS)))
        tangents = good[:REAL] + [None] * 4
        with pytest.warns(RuntimeWarning, match=r"item 11\b"):
            values, moved = op.jvp(bad, tangents)
        assert np.isnan(values[0][11]) and np.isnan(moved[0][11])
        for found, alone in zip((values, moved), op.jvp(good, tangents), strict=True):
            assert_array_equal(np.column_stack(found)[others], np.column_stack(alone)[others])

        with pytest.warns(RuntimeWarning):
            g_P, *_ = op.vjp(bad, seeds)
        assert np.isnan(g_P if shared else g_P[11]).all()
        if not shared:
            assert_array_equal(g_P[others], op.vjp(good, seeds)[0][others])
        if abs(index) == 2**31:  # Also through a slice, a reshape and a stack.
            for at in (7, 8, 9):
                with pytest.warns(RuntimeWarning):
                    gradients = op.vjp(bad, [x if i == at else None for i, x in enumerate(seeds)])
                assert any(np.isnan(each).any() for each in gradients[:REAL])
        with pytest.warns(RuntimeWarning):
            assert np.isnan(op.hvp(bad, tangents, seeds)[0]).any()


def test_explain_names_the_index(rng):
    inputs = sample(rng, 19, ("P", "x", "T"))
    inputs[4][11] = 5
    text = lookups().explain(*inputs)
    assert "item 11" in text and "an index is out of range" in text


def test_a_guard_keeps_an_index_in_range():
    @sk.define("(n),()->()", integer=["k"], modes=["vjp"])
    def guarded(x, k):
        K = k + sy.arange(2) * 2**40
        return sy.where((k >= 0) & (k < x.rows), x[k], 0) * sy.sum(sy.where(x.rows > K, x[K], 0))

    for op in each_kernel(compile64(guarded)):
        for x in ([1.0, 2, 3], []):
            total, (gradient, _) = op.value_and_grad(x, [2, 3, 2, 2**62])
            assert (total, list(gradient)) == ((18, [0, 0, 12]) if x else (0, []))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i4", "u4", ">i8", "u8", "?"])
def test_any_integer_array_serves(dtype, rng):
    inputs = sample(rng, 19, ("P",), "float32")
    inputs[REAL:] = [each % 2 for each in inputs[REAL:]]
    others = [np.repeat(each.astype(dtype), 2, axis=-1)[..., ::2] for each in inputs[REAL:]]
    found = lookups()(*inputs[:REAL], *others)
    assert found[0].dtype == "float32"
    assert_equal(found, lookups()(*inputs))


@pytest.mark.parametrize("change", [np.asfortranarray, np.float16, lambda x: x[::-1].copy()[::-1]])
def test_a_table_may_have_any_layout(change, rng):
    inputs = sample(rng, 19, ("P", "x", "T"))
    table = change(inputs[0])
    expected = lookups()(np.array(table, float, order="C"), *inputs[1:])
    assert_equal(lookups()(table, *inputs[1:]), expected)


def test_a_table_that_is_large_enough_to_be_prefetched(rng):
    inputs = sample(rng, 1000, ("P", "x", "T"), m=300, n=200)
    inputs[4:6] = rng.integers(-199, 199, (2, 1000))
    (P, *_, i, j, _), expected = inputs, np.zeros((300, 200))
    np.add.at(expected, (i, j), 3 * P[i, j] ** 2)
    with np.errstate(invalid="ignore"):  # The other outputs' indices may be out of range.
        assert_close(lookups()(*inputs)[0], P[i, j] ** 3)
        assert_close(lookups().vjp(inputs, [1.0] + [None] * (len(LOOKUPS) - 1))[0], expected)
        i[500] = 2**62
        assert list(np.flatnonzero(np.isnan(lookups()(*inputs)[0]))) == [500]


def test_an_op_with_tables_pickles(rng):
    inputs = sample(rng, 3, ("P",))
    assert_equal(pickle.loads(pickle.dumps(lookups()))(*inputs), lookups()(*inputs))


@pytest.mark.parametrize("batch", [(), (11,)])
def test_a_scan_looks_up_and_carries_integers(batch, rng):
    """A hidden Markov model, beside a chain that is seen."""

    @sk.define("(2),(),(),(2,2),(2,s),(s,s)->(2),(),()", integer=["before", "seen"])
    def step(belief, before, seen, moves, emissions, pairs):
        joint = sp.hadamard_product(moves.T * belief, emissions[:, seen])
        return joint / sy.sum(joint), seen, sp.log(sy.sum(joint) * pairs[before, seen])

    def likelihood(moves, emissions, pairs):
        belief, total = np.full((*batch, 2), 0.5), 0
        for before, now in zip([0, *seen.T], seen.T, strict=False):
            joint = belief @ moves * emissions.T[now]
            belief = joint / joint.sum(-1, keepdims=True)
            total += np.log(joint.sum(-1) * pairs[before, now]).sum()
        return total

    op = sk.scan(sk.jit(step), carry=["belief", "before"], sequence="seen")
    seen = rng.integers(0, 6, (*batch, 9), dtype="u1")
    tables = [rng.uniform(0.1, 1, shape) for shape in ((2, 2), (2, 6), (6, 6))]
    assert_array_equal(op([0.5, 0.5], 0, seen, *tables)[1], seen[..., -1].astype(int), strict=True)
    total, gradients = op.value_and_grad([0.5, 0.5], 0, seen, *tables)
    assert_close(total, likelihood(*tables))
    for at, table in enumerate(tables):
        for entry in np.ndindex(table.shape):
            moved = [each + 0j for each in tables]
            moved[at][entry] += 1e-30j
            assert gradients[3 + at][entry] == pytest.approx(1e30 * likelihood(*moved).imag)
