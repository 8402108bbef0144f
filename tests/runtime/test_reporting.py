"""A NaN from finite input is reported, and no other is.

∞ − ∞ and 0·∞ make the NaNs here, so no declared domain fault is involved.
"""

from functools import cache

import numpy as np
import pytest
import sympy as sp
from support import compile64, each_kernel, running_product

import symkern as sk
from symkern import symbolic as sy


def reports(call, *arguments, **options):
    """How often a call reports, which must be the same when the driver repeats it."""
    counts = []
    for _ in range(2):
        seen = []
        with np.errstate(all="ignore", invalid="call", call=lambda *_, to=seen: to.append(1)):
            call(*arguments, **options)
        counts.append(len(seen))
    assert counts[0] == counts[1]
    return counts[0]


def ones_but(shape, changes, dtype=float):
    array = np.ones(shape, dtype)
    for index, value in changes.items():
        array[index] = value
    return array


@cache
def difference():
    @sk.define("(),()->()", dtypes=["float32", "float64", "complex128"])
    def difference(x, y, *, shift=0.0):
        return sp.exp(x) - sp.exp(y) + shift

    return sk.compile(difference)


@cache
def wave():
    """Its value is fine at 0, where every derivative is 0/0."""

    @sk.define("(n),()->()", sizes=[{"n": 3}], modes=["jvp", "vjp", "hvp"])
    def wave(x, w):
        return sy.sum(sy.elementwise(lambda entry: sp.cos(sp.sqrt(entry * w)), x))

    return compile64(wave)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("items", [2, 19, 50_001])
def test_each_item_is_judged_by_its_own_inputs(dtype, step, items):
    op = difference()
    calls = (
        op,
        lambda x, y: op.jvp((x, y), (x, y)),
        lambda x, y: op.jacobian(x, y, wrt=[0, 1]),
        lambda x, y: op(x := x.copy(), y, out=x),
    )
    for x, y, expected in (
        ({}, {}, 0),
        ({-1: 800}, {-1: 800}, 1),
        ({-1: np.nan}, {}, 0),
        ({-1: np.inf}, {-1: 800}, 0),
        ({-2: np.nan, -1: 800}, {-1: 800}, 1),
        ({0: 800}, {0: 800, 1: np.nan}, 1),
    ):
        inputs = [np.repeat(ones_but(items, each, dtype), step)[::step] for each in (x, y)]
        assert [reports(call, *inputs) for call in calls] == [expected] * len(calls)


def test_parameters_and_seeds_count_as_input():
    op, x = difference(), np.ones(19)
    assert reports(op, x, x, shift=np.nan) == 0
    assert reports(op.vjp, (x, x), ones_but(19, {3: np.nan})) == 0
    assert reports(op.jvp, (x, x), (np.inf, np.inf)) == 0
    assert reports(op.jvp, (800 * x, x), (0.0, 1.0)) == 1
    with pytest.warns(RuntimeWarning, match="invalid value encountered in difference"):
        assert np.isnan(op(800, 800))


@pytest.mark.parametrize("n", [3, 5, 21])
def test_every_derivative_on_every_kernel(n):
    def derivatives(op, x, w):
        yield lambda: op.jvp((x, w), (1.0, 1.0))
        for wrt in "x", "w":  # The gradient of w is summed over the batch.
            yield lambda wrt=wrt: op.vjp((x, w), 1.0, wrt=wrt)
            yield lambda wrt=wrt: op.hvp((x, w), (1.0, 1.0), 1.0, wrt=wrt)
            yield lambda wrt=wrt: op.hessian(x, w, wrt=wrt)
        for mode in "forward", "reverse":
            yield lambda mode=mode: op.jacobian(x, w, mode=mode)
        for checkpoint in "retain", "replay":
            linearized = op.linearize(x, w, checkpoint=checkpoint)
            yield lambda at=linearized: at.vjp(1.0)
            yield lambda at=linearized: at.jvp(1.0, None)

    for op in each_kernel(wave(), n=n):
        for changes, expected in (
            ({(1, 4, 0): np.nan}, 0),
            ({(1, 4, -1): 0}, 1),
            ({(1, 3, 0): np.nan, (1, 4, 1): 0}, 1),
            ({(1, 4, 0): np.nan, (1, 4, 1): 0}, 0),
        ):
            x = ones_but((2, 5, n), changes)
            for w in 2.0, np.full(5, 2.0):
                assert reports(op, x, w) == 0
                assert {reports(call) for call in derivatives(op, x, w)} == {expected}


@pytest.mark.parametrize("n", [1, 2, 5, 9, 37])
def test_each_entry_is_watched_also_where_it_overwrites_the_input(n):
    @sk.define("(n)->(n)", sizes=[{"n": 2}], modes=[])
    def ratio(x):
        return sy.elementwise(lambda entry: sp.sinh(entry) / sp.cosh(entry), x)

    for op in each_kernel(compile64(ratio), n=n):
        for entry in range(n):
            for value, expected in (800, 1), (np.inf, 0):
                x = ones_but((17, n), {(9, entry): value})
                assert reports(op, x) == expected
                assert reports(lambda op, x: op(x := x.copy(), out=x), op, x) == expected


def test_built_in_ops():
    assert reports(sk.ops.expm, np.diag([800.0, 1])) == 1
    assert reports(sk.ops.eigh.jvp, (np.eye(3),), (np.ones((3, 3)),)) == 1


def test_a_branch_that_is_not_taken_is_quiet():
    @sk.define("()->()")
    def guarded(x):
        return sp.Piecewise((sp.sinh(x) / sp.cosh(x), x < 20), (1, True))

    assert reports(compile64(guarded).value_and_grad, np.array([1.0, 800])) == 0


@pytest.mark.parametrize("items", [2, 300_000])
def test_infinite_gradients_that_cancel_in_a_sum(items):
    g = ones_but(items, {0: 1e300, -1: -1e300})
    assert reports(difference().vjp, (700.0, np.zeros(items)), g) == 1
    assert reports(difference().vjp, (np.full((2, 1), 700.0), np.zeros(items)), g) == 1
    assert reports(difference().vjp, (700.0, np.zeros(items)), g * np.inf) == 0


def test_a_scan_whose_state_overflows():
    @sk.define("(),(),()->(),()")
    def grow(p, x, rate):
        return sp.Piecewise((p * x * rate, x >= 0), (1, True)), sy.auxiliary(x)

    @sk.define("(),()->(),()")
    def weigh(p, x):
        return 1e200 * p, p * x

    op = sk.scan(compile64(grow), carry="p", sequence="x")
    x = ones_but((11, 5), {(9, 0): 1e200, (9, 1): 1e200, (9, 2): 0})
    assert reports(op, 1.0, x, 1.0) == 1
    assert reports(op.vjp, (1.0, x, 1.0), (1.0, None), wrt="rate") == 1
    assert reports(op.jacobian, 1.0, x, 1.0, wrt=["x", "rate"]) == 1
    x[8, 4] = np.nan
    assert reports(op, 1.0, x, 1.0) == 1
    x[9, 4] = -1  # The state starts afresh, and no result has its NaN.
    assert reports(op, 1.0, x, 1.0) == 0
    x[9, 4] = np.inf
    assert reports(op, 1.0, x, 1.0) == 0
    stacked = sk.scan(compile64(weigh), carry="p", sequence="x")
    assert reports(stacked, 1.0, ones_but((11, 5), {(9, 3): 0})) == 1
    assert reports(stacked, 1.0, ones_but((11, 5), {(9, 3): np.nan})) == 0


def warning_of(call, *arguments, **options):
    with pytest.warns(RuntimeWarning) as caught:
        call(*arguments, **options)
    (warning,) = caught
    return str(warning.message)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("first", [0, 5, 8, 70_003, 199_990])
def test_the_warning_gives_the_first_bad_item(first, threads, set_threads):
    set_threads(threads)
    op, x = difference(), ones_but(200_000, {first: 800, first + 2: 800, -1: 800})
    x[:first:1000] = np.nan  # Quiet.
    for call in (
        lambda: op(x, x),
        lambda: op(own := x.copy(), x, out=own),
        lambda: op.jvp((x, x), (1.0, 1.0)),
        lambda: op.value_and_grad(x, x),
        lambda: op.jacobian(x, x),
        lambda: op.linearize(x, x, checkpoint="retain"),
    ) * 2:
        assert f"difference, first at item {first}. op.explain(" in warning_of(call)


@pytest.mark.parametrize("n", [3, 5, 21])
def test_the_index_has_the_axes_of_the_batch(n):
    x, X = ones_but((2, 15, n), {(1, 4, -1): 0, (1, 9, 0): 0}), np.tile(np.eye(n), (2, 15, 1, 1))
    X[1, 4] = X[1, 9] = -1
    for op in each_kernel(wave(), n=n):
        linearized = op.linearize(x, 2.0, checkpoint="retain")
        for call, mode in (
            (lambda op=op: op.vjp((x, 2.0), 1.0), "vjp"),
            (lambda at=linearized: at.vjp(1.0), "vjp"),
            (lambda op=op: op.hessian(x, 2.0, wrt="w"), "hessian"),
        ):
            assert f"item (1, 4). op.explain(*inputs, mode={mode!r})" in warning_of(call)
    assert "item (1, 4)" in warning_of(sk.ops.cholesky, X)
    assert "item (1, 4)" in warning_of(sk.ops.cholesky, X, out=X)
    assert "first at" not in warning_of(sk.ops.cholesky, -np.eye(n))


def test_finding_the_item_changes_no_result(rng):
    X = np.eye(3) * rng.uniform(1, 2, size=(50, 1, 1))
    expected = sk.ops.cholesky.vjp((X,), X)[0]
    X[21] = -np.eye(3)
    with pytest.warns(RuntimeWarning, match="item 21"):
        (found,) = sk.ops.cholesky.vjp((X,), X)
    np.testing.assert_equal(np.delete(found, 21, 0), np.delete(expected, 21, 0))


def test_the_item_of_a_scan_is_a_sequence():
    x = ones_but((11, 3), {(9, 0): 1e200, (9, 1): 1e200, (9, 2): 0})
    for call in running_product(), running_product().jacobian:
        assert "first at item 9." in warning_of(call, 1.0, x)
