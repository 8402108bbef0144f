"""Integer values, against Python's own."""

import itertools
from functools import cache

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal
from support import assert_close, each_kernel

import symkern as sk
from symkern import symbolic as sy

NOT_AN_INTEGER = -(2**63)
NUMBERS = [0, 1, -1, 2, -7, 12, 2**24 + 1, -(2**31), 2**53 + 1, 2**63 - 1, 1 - 2**63]

# Where there is one function, it is the same text for Python.
ARITHMETIC = [
    (lambda a, b: a + b,),
    (lambda a, b: a - b,),
    (lambda a, b: a * b,),
    (lambda a, b: a // b,),
    (lambda a, b: a % b,),
    (lambda a, b: -abs(a),),
    (lambda a, b: a**3,),
    (lambda a, b: a // 3 + a % 2,),
    (lambda a, b: sp.ceiling(a / 4), lambda a, b: -(-a // 4)),
    (sp.Max, max),
    (sp.Min, min),
    (lambda a, b: sy.where(sp.Eq(a - 1, 2**53), a, b), lambda a, b: a if a - 1 == 2**53 else b),
]


@cache
def arithmetic():
    outputs = ",".join(["()"] * (len(ARITHMETIC) + 1))

    @sk.define(f"(),(),()->{outputs}", integer=["a", "b"], modes=["jvp", "vjp"])
    def arithmetic(a, b, x):
        return x * a / 2 * (-1) ** b, *(each[0](a, b) for each in ARITHMETIC)

    return sk.compile(arithmetic)


def in_python(f, a, b):
    try:
        result = f(a, b)
    except ZeroDivisionError:
        return NOT_AN_INTEGER
    return result if abs(result) < 2**63 else NOT_AN_INTEGER


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_is_exact_or_reported(dtype):
    pairs = list(itertools.product(NUMBERS, repeat=2))
    expected = np.array([[in_python(each[-1], *pair) for pair in pairs] for each in ARITHMETIC])
    inputs = *np.array(pairs).T, np.ones((), dtype)
    for run in (*each_kernel(arithmetic(), dtype), arithmetic().definition.evaluate):
        with pytest.warns(RuntimeWarning, match="item 0"):
            half, *found = run(*inputs)
        assert_array_equal(found, expected, strict=True)
        assert half.dtype == dtype
        np.testing.assert_allclose(half, [a / (-2 if b % 2 else 2) for a, b in pairs], rtol=2e-7)
        is_fine = (expected != NOT_AN_INTEGER).all(axis=0)
        run(inputs[0][is_fine], inputs[1][is_fine], inputs[2])
        with pytest.warns(RuntimeWarning, match="item 1"):
            run([1, 2**21], 1, inputs[2])


def test_integers_have_no_derivatives():
    op = arithmetic()
    assert [slot.is_integer for slot in op.input_schema] == [True, True, False]
    assert [slot.differentiable for slot in op.output_schema][:2] == [True, False]
    assert op.jvp((3, 2, 1.0), (None, None, 1.0))[1][:2] == (1.5, None)
    assert op.value_and_grad([3, 5], 2, 1.0) == (4, (None, None, 4))
    with pytest.raises(sk.ParamError, match="a"):
        op.vjp((3, 2, 1.0), (1.0, *[None] * len(ARITHMETIC)), wrt="a")


@pytest.mark.parametrize("given", [3.0, [1.0], np.float32([1]), 1j, "3", 2**64, [1, 2**70]])
def test_an_integer_input_takes_nothing_else(given):
    for run in (arithmetic(), arithmetic().definition.evaluate):
        with pytest.raises(sk.DTypeError, match=r"\ba\b"):
            run(given, 1, 1.0)


def test_an_integer_result_goes_into_an_int64_array():
    out = [None, np.zeros(4, int)[::2], *[None] * (len(ARITHMETIC) - 1)]
    arithmetic()([1, 2], 5, np.float32(1), out=out)
    assert list(out[1]) == [6, 7]
    out[1] = np.zeros(2)
    with pytest.raises(sk.DTypeError, match="int64"):
        arithmetic()([1, 2], 5, 1.0, out=out)


def test_an_output_may_be_declared_an_integer():
    def step(state, x):
        return sy.where(x > state, 1, 0)

    with pytest.raises(sk.ShapeError, match="Name that output in `integer`"):
        sk.scan(sk.jit(sk.define("(),()->()", integer="state")(step)), carry="state", sequence="x")
    with pytest.raises(sk.DefinitionError, match="the output level must be an integer"):
        sk.define("()->()", outputs=["level"], integer="level")(lambda x: x)
    with pytest.raises(sk.DefinitionError, match="unknown name 'z'"):
        sk.define("(n),()->()", integer="z")(lambda x, k: x[k])
    declared = sk.define("(),()->()", outputs=["state"], integer="state")(step)
    assert_array_equal(declared.evaluate([0, 1], 0.5), np.array([1, 0]), strict=True)


def test_constants_and_rounded_reals_are_exact_in_single_precision():
    days = np.array([20240101, -(2**62) - 1, 2])

    @sk.define("(),(3),(),()->(),(),(),()", integer=["k", "j", "output0"], modes=["vjp"])
    def mixed(t, x, k, j):
        day, switch = sy.constant(days)[k], sp.Matrix([sp.sqrt(-t), t, x[0]])[k + 1]
        picked = x[sp.floor(t) - 123 + k] * x[sy.constant(days)[-1] - k] * switch
        return (sp.floor(t) * 1000003 + k) % 97, day + k, sy.where(sp.Eq(day, j), t, 0), picked

    inputs = np.float32(123.5), np.float32([2, 3, 5]), [0, 0, 1], [20240101, 20240100, 0]
    op = sk.jit(mixed)
    for run in (op, mixed.evaluate):
        assert [list(each) for each in run(*inputs)] == [
            [(123 * 1000003 + k) % 97 for k in inputs[2]],
            [20240101, 20240101, -(2**62)],
            [123.5, 0, 0],
            [1235, 1235, 18],
        ]
    assert op.vjp(inputs, (None, None, None, 1.0))[0] == 20
    with pytest.warns(RuntimeWarning):
        assert op(*inputs[:2], 3, 0)[1] == NOT_AN_INTEGER


def test_a_rule_beside_integers():
    @sk.define("(n),()->(),()", integer=["k"])
    def rounded(x, k):
        return sp.floor(x[k]), sy.argmax(x)

    @rounded.defjvp
    def straight_through(x, k, dx, dk):
        return dx[k], None

    @sk.define("(n),()->()", integer=["k"])
    def product(x, k):
        value, best = rounded(x, k + 1)
        return value * x[best]

    total, (gradient, _) = sk.jit(product).value_and_grad([1.5, 2.5, 7], 0)
    assert (total, list(gradient)) == (14, [0, 7, 2])


def test_complex_tables(rng):
    @sk.define("(n),(m)->(m),(n)", integer=["K"], dtypes=["complex128"])
    def picked(z, K):
        return z[K] * z[K[0]], sy.cumsum(z) * sy.prod(z)

    z, g = rng.normal(size=(2, 3, 2)) @ [1, 1j]
    op = sk.jit(picked)
    expected = z[[1, -1, 1]] * z[1], z.cumsum() * z.prod()
    assert_close(op(z, [1, -1, 1]), expected)
    J = np.array([[0, 2 * z[1], 0], [0, z[2], z[1]], [0, 2 * z[1], 0]])
    assert_close(op.vjp((z, [1, -1, 1]), (g, None))[0], J.conj().T @ g)
