"""What a call of an op with loops promises: its items' independence, its memory, and its errors."""

import os
import pickle
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_equal
from support import assert_close, normal

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.generator import generate
from symkern.symbolic.definitions.definition import blueprint_of


@sk.jit
@sk.define("()->(),()", outputs=("power", "steps"))
def power(x):
    return sy.while_loop(lambda s: s[0] < 10, lambda s: (s[0] * x, s[1] + 1), (1, 0), max_steps=100)


def test_each_item_stops_by_itself():
    x = np.array([2, 3, 1e200])
    assert_equal(power.vjp((x,), (1.0, None)), ([32, 27, 1],))
    assert_equal(power.jvp((x,), (1.0,)), (([16, 27, 1e200], [4, 3, 1]), ([32, 27, 1], None)))
    assert_equal(power.hvp((x,), (1.0,), (1.0, None)), ([48, 18, 0],))
    assert_equal(tuple(power.definition.evaluate(x)), tuple(power(x)))


def test_an_item_that_reaches_max_steps_is_bad():
    last = 10 ** (1 / 99.5)
    assert power(last).steps == 100
    with pytest.warns(RuntimeWarning, match="item 1"):
        assert_equal(tuple(power([2, 10 ** (1 / 100.5)])), ([16, np.nan], [4, -(2**63)]))
    with pytest.warns(RuntimeWarning, match="item 1"):
        assert_equal(power.vjp(([2, 1],), (1.0, None)), ([32, np.nan],))
    assert "max_steps" in power.explain(1.0)


@sk.jit
@sk.define("(),(T),()->(),(T)", integer=["count"])
def ragged(w, u, count):
    def step(level, y):
        return level / 2 + w * y, sp.sqrt(level)

    return sy.scan(step, 1, u.applyfunc(sp.log), length=count)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_neither_padding_nor_neighbours_show(dtype, rng):
    w, u = rng.uniform(1, 2, 21).astype(dtype), rng.uniform(1, 2, (21, 200)).astype(dtype)
    counts = np.r_[0, 200, rng.integers(200, size=19)]
    is_padding = np.arange(200) >= counts[:, None]

    def results(*inputs):
        return [*ragged.vjp(inputs, (1.0, 1.0), wrt="w")[:1], *ragged(*inputs)]

    expected = results(w, u, counts)
    assert not expected[2][is_padding].any() and expected[1][0] == 1
    for padding in np.nan, np.inf, -1:
        assert_equal(results(w, np.where(is_padding, padding, u), counts), expected)
    for at in range(21):
        assert_equal(results(w[at], u[at], counts[at]), [each[at] for each in expected])


def test_a_length_out_of_range_or_a_bad_step_is_reported_and_explained():
    for count in -1, 3:
        with pytest.warns(RuntimeWarning, match="item 1"):
            final, ys = ragged(1.0, [1, 1], [2, count])
        assert_equal((final, ys), ([0.25, np.nan], [[1, 0.5**0.5], [np.nan] * 2]))
    assert "a scan whose length is" in ragged.explain(1.0, [1, 1], 3)
    inputs = 1.0, [1, 0.1, 1, np.nan], 3  # The NaN in its padding excuses nothing.
    with pytest.warns(RuntimeWarning):
        ragged(*inputs)
    text = ragged.explain(*inputs)
    assert "sqrt(level)" in text and "step 2 of a loop" in text and "sp.sqrt(level)" in text
    assert "u[1] is nan" in ragged.explain(1.0, [1, np.nan, 1], 3)


@sk.jit
@sk.define("(T,2,3),(3)->(T,2,3),()")
def weighed(S, x):
    def step(total, M):
        return total + sy.sum(M * x) ** 2, M * total

    return sy.scan(step, 1, S)[::-1]


def weighed_by_numpy(S, x):
    totals = 1 + (np.einsum("...tij,...j->...t", S, x) ** 2).cumsum(-1)
    before = np.concatenate([np.ones_like(totals[..., :1]), totals[..., :-1]], -1)
    return S * before[..., None, None], totals[..., -1]


def test_stacks_in_any_layout(rng):
    S, x = normal(rng, 19, 4, 2, 3), normal(rng, 19, 3)
    gradient = weighed.vjp((S, x), (S, None))[0]
    for given in S, np.asfortranarray(S), S.repeat(2, axis=1)[:, ::2], S.astype(">f8"):
        for found, right in zip(weighed(given, x), weighed_by_numpy(S, x), strict=True):
            assert_close(found, right)
        assert_equal(weighed.vjp((given, x), (given, None))[0], gradient)
    expected, out = weighed(S, x)[0], np.asfortranarray(S)
    assert_equal(weighed(out, x, out=(out, None))[0], expected)
    assert_equal(weighed(S, x, out=(S, None))[0], expected)
    assert_equal(tuple(weighed(S[:, :0], x)), (S[:, :0], np.ones(19)))
    assert weighed.sizes == ()  # The length is none of its kernel's.


def test_a_shared_stack_and_its_gradient_stay_out_of_the_lanes(rng, set_threads):
    set_threads(1)
    S, x = normal(rng, 20_000, 2, 3), normal(rng, 16, 3)
    weighed.vjp((S[:2], x), (None, 1.0))
    tracemalloc.start()
    try:
        gradient = weighed.vjp((S, x), (None, 1.0), wrt="S")[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    tape = len(S) * weighed.kernel_for(S, x).lanes * 8
    assert peak < tape + 2 * S.nbytes + 100_000  # The gradient, and its partial sum.
    slopes = 2 * np.einsum("tij,bj,bk->tk", S, x, x)
    assert_close(gradient, np.stack([slopes] * 2, axis=1))


@sk.jit
@sk.define("(),(T)->()", nondiff=["unused"])
def raised_to(x, unused):
    return sy.scan(lambda a, _: (a * x, None), x, length=unused.rows**2)[0]


@sk.jit
@sk.define("()->()")
def endless(x):
    def spin(b, _):
        return sy.while_loop(lambda a: a < 2, sp.sin, b, max_steps=2**31 - 1), None

    return sy.scan(spin, x, length=3)[0]


def test_a_tape_beyond_memory_is_refused_and_the_value_needs_none():
    with pytest.raises(sk.ShapeError, match="the tape of its loops is too large") as error:
        raised_to.vjp((1.0, np.empty(10**6)), 1.0)
    assert isinstance(error.value, MemoryError)
    assert raised_to.vjp((1.0, np.empty(3)), 1.0)[0] == 10
    tracemalloc.start()
    try:
        assert raised_to(1.0, np.empty(2000)) == 1 and tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_loop(threads, set_threads):
    set_threads(threads)
    assert endless(3.0) == 3
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        endless(np.ones(100_000))
    assert time.monotonic() - start < 20  # It would take years.


def source_of(definition):
    blueprint = blueprint_of(definition)
    return "".join(each.source for each in generate(blueprint, blueprint.options))


def test_the_code_does_not_grow_with_the_steps():
    def lines(steps):
        scanned = sk.define("()->()")(
            lambda x: sy.scan(lambda a, _: (sp.sin(a), None), x, length=steps)[0]
        )
        return source_of(scanned).count("\n")

    assert lines(100) == lines(10**9)


def stirred(m, x, y):
    for turn in range(60):
        x, y = x + m.sin(y) / (9 + turn), y - x * x / 99
    return x + m.log(y + 9), y


def test_a_long_definition_is_compiled_once_for_all_its_calls(rng):
    long = sk.define("(),()->(),()")(lambda x, y: stirred(sp, x, y))

    def chain(f, x, y):
        for _ in range(8):
            x, y = f(x / 4, y / 4)
        return x * y

    chained = sk.define("(),()->()", dtypes=["float64"], modes=["vjp"])(
        lambda x, y: chain(long, x, y)
    )
    # For the value and for the vjp: one body, and each call's first function.
    assert source_of(chained).count("sin(") <= 2 * (60 + 8)
    op, (x, y) = sk.compile(chained), rng.uniform(size=(2, 11))
    assert len(pickle.loads(pickle.dumps(chained.program())).bodies) == 1

    def by_numpy(x, y):
        return chain(lambda *given: stirred(np, *given), x, y)

    assert_close(op(x, y), by_numpy(x, y))
    slopes = by_numpy(x + 1e-30j, y).imag / 1e-30, by_numpy(x, y + 1e-30j).imag / 1e-30
    assert_close(np.array(op.vjp((x, y), 1.0)), slopes)
    with pytest.warns(RuntimeWarning, match="item 1"):
        op(0, [0, -400])
    assert "log(" in op.explain(0, -400)


def test_a_spelling_is_stable_across_a_call_that_is_not_inlined():
    long = sk.define("(),()->()")(lambda x, y: sp.exp(stirred(sp, x, y)[1] - 50))

    def total(x):
        return sum(sp.log(1 + long(x, x / turn)) for turn in range(1, 9))

    called = sk.define("()->()")(total)
    assert len(called.program().bodies) == 1
    right = sum(np.exp(stirred(np, 0.5, 0.5 / turn)[1] - 50) for turn in range(1, 9))
    assert called.evaluate(0.5) == pytest.approx(right, rel=1e-12, abs=0)
