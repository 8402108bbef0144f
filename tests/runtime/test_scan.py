import pickle
import tracemalloc
from functools import cache

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_equal
from support import assert_close, normal, run_script, running_product

import symkern as sk
from symkern import symbolic as sy


@sk.define("(n),(),(n,n),(),(n)->(n),(),(n)", outputs=("x", "s", "seen"), sizes=[{"n": 2}])
def step(x, u, A, s, v, *, gain=0.5):
    moved = (A * x * gain + u * v).applyfunc(sp.sin)
    return moved, s * sp.cos(u) + sy.sum(moved), sy.expm(A) * x * s


@cache
def step_op():
    return sk.compile(step, dtypes=["float64", "complex128"])


@cache
def scanned():
    return sk.scan(step_op(), carry=("x", "s"), sequence=("u", "v"))


def looped_jvp(inputs, tangents, **params):
    """The step's own jvp, which `verify` checks, in a Python loop."""
    (x, u, A, s, v), (dx, du, dA, ds, dv), seen = inputs, tangents, []
    for t in range(u.shape[-1]):
        now = (x, u[..., t], A, s, v[..., t, :]), (dx, du[..., t], dA, ds, dv[..., t, :])
        (x, s, y), (dx, ds, dy) = step_op().jvp(*now, **params)
        seen.append((y, dy))
    y, dy = (np.stack(each, axis=-2) for each in zip(*seen, strict=True))
    return (x, s, y), (dx, ds, dy)


def sample(rng, batches, n, steps=6, dtype="float64"):
    items = [(n,), (steps,), (n, n), (), (steps, n)]
    return [
        normal(rng, *b, *item, dtype=dtype) / (2 + n)
        for b, item in zip(batches, items, strict=True)
    ]


BATCHES = [
    [()] * 5,
    [(19,)] * 5,
    [(), (19,), (), (), ()],
    [(3, 1), (), (5,), (3, 5), (1, 5)],
]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [2, 3, 40])
@pytest.mark.parametrize("batches", BATCHES)
def test_agrees_with_a_loop(batches, n, dtype, rng):
    inputs, tangents = (sample(rng, batches, n, dtype=dtype) for _ in range(2))
    values, moved = looped_jvp(inputs, tangents, gain=0.75)
    for _ in range(2):  # The second call takes a shortcut.
        found = scanned().jvp(inputs, tangents, gain=0.75)
        for ours, expected in zip(
            (*scanned()(*inputs, gain=0.75), *found[0], *found[1]), values * 2 + moved, strict=True
        ):
            assert_close(ours, expected)
        seeds = [normal(rng, *each.shape, dtype=dtype) for each in values]
        gradients = scanned().vjp(inputs, seeds, gain=0.75)
        assert [each.shape for each in gradients] == [each.shape for each in inputs]
        assert_close(sum(map(np.vdot, gradients, tangents)), sum(map(np.vdot, seeds, moved)), 1e-10)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobians_and_absent_seeds(mode, dtype, rng):
    inputs, tangents = (sample(rng, BATCHES[2], 2, dtype=dtype) for _ in range(2))
    for at in range(5):
        alone = [each if position == at else None for position, each in enumerate(tangents)]
        values, moved = looped_jvp(
            inputs, [0 * x if t is None else t for x, t in zip(inputs, alone, strict=True)]
        )
        jacobians = scanned().jacobian(*inputs, wrt=at, mode=mode)
        linear = scanned().linearize(*inputs).jvp(*alone)
        for J, value, expected, found in zip(jacobians, values, moved, linear, strict=True):
            assert_close(J.value, value)
            assert_close(found, expected)
            pushed = J.array @ tangents[at].reshape(-1, J.wrt_size, 1)
            assert_close(pushed.reshape(expected.shape), expected)


def test_no_steps(rng):
    inputs = sample(rng, BATCHES[1], 2, steps=0)
    x, s, seen = scanned()(*inputs)
    assert_equal((x, s, seen.shape), (inputs[0], inputs[3], (19, 0, 2)))
    assert_equal(
        scanned().vjp(inputs, (x, None, None), wrt=["x", "A"])[::2], (x, np.zeros((19, 2, 2)), None)
    )


def test_the_vjp_keeps_only_the_carries(rng, set_threads):
    set_threads(1)
    inputs = sample(rng, BATCHES[0], 2, steps=20_000)
    lanes = scanned().kernel_for(*inputs).lanes
    seeds = 1.0, 1.0, np.ones((20_000, 2))
    scanned().vjp(inputs, seeds, wrt="s")  # It compiles.
    tracemalloc.start()
    try:
        scanned().vjp(inputs, seeds, wrt="A")
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 3 * lanes * 8 + 200_000
    finally:
        tracemalloc.stop()


def test_threads_and_pickling_do_not_show(rng, set_threads):
    inputs, results = sample(rng, [(), (3000,), (), (), ()], 2, steps=30), []
    for count, op in ((1, scanned()), (3, pickle.loads(pickle.dumps(scanned())))):
        set_threads(count)
        results.append(op.vjp(inputs, (1.0, 1.0, 1.0)))
    assert_equal(*results)


def test_an_objective_is_summed_over_time_and_a_bad_step_is_reported():
    @sk.define("(),(),()->(),()", nondiff=["count"], dtypes=["float64"])
    def weighted(count, y, w):
        return sy.auxiliary(count + 1), w * count * sp.log(y)

    op = sk.scan(weighted, carry="count", sequence="y")
    value, (g_count, g_y, g_w) = op.value_and_grad(1, [np.e, np.e], 2.0)
    assert (value, g_count, g_w, op.signature) == (6, None, 3, "(),(T),()->(),(T)")
    assert_close(g_y, [2 / np.e, 4 / np.e])
    with pytest.warns(RuntimeWarning, match="scan_weighted"):
        assert_equal(op(1, [[1, -1], [1, 1]], 1)[1], [[0, np.nan], [0, 0]])


@pytest.mark.parametrize(
    ("carry", "sequence", "error", "message"),
    [
        ("x", (), sk.ParamError, "at least one"),
        ("x", "x", sk.ParamError, "at most once"),
        ("xx", "u", sk.ParamError, "Did you mean 'x'"),
        (("s", "x"), "u", sk.ShapeError, r"x is real \(n\) and s is real \(\)"),
        (("x", "s", "v", "A"), "u", sk.ShapeError, "4 carries need as many outputs"),
    ],
)
def test_bad_arguments(carry, sequence, error, message):
    with pytest.raises(error, match=message):
        sk.scan(step_op(), carry=carry, sequence=sequence)


def test_unequal_lengths_are_refused(rng):
    x, u, A, s, v = sample(rng, BATCHES[0], 2)
    with pytest.raises(sk.ShapeError, match=r"v must have shape \(...,T,n\) with T=6"):
        scanned()(x, u, A, s, v[1:])


def test_second_derivatives_and_the_definition():
    op, x = running_product(), np.array([0.5, 2.0, 3.0])
    curvature = np.zeros((3, 3))  # Of sin 1 + sin x₀ + sin(x₀ x₁).
    curvature[:2, :2] = -np.sin(1) * np.outer([2, 0.5], [2, 0.5]) + np.cos(1) * (1 - np.eye(2))
    curvature[0, 0] -= np.sin(0.5)
    assert_close(op.hessian(1.0, x, wrt="x"), curvature)
    squared = sk.define("(T)->()")(lambda v: op.definition(2, v)[0] ** 2)
    assert squared.evaluate(x) == 36


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_a_step_from_a_package_needs_no_compiler(dtype, tolerance):
    """The steps take B to P B, with P the inverse of the product. It has degree -70 in S."""
    script = f"""
        import sys, numpy as np, symkern as sk
        op = sk.scan(sk.ops.solve, carry="B", sequence="A")
        rng = np.random.default_rng(0)
        S = (np.eye(2) - rng.uniform(size=(19, 70, 2, 2)) / 50).astype("{dtype}")
        B = rng.uniform(size=(19, 2, 1)).astype("{dtype}")
        P = np.linalg.inv([np.linalg.multi_dot(list(each)) for each in S.astype(float)])
        (g_S, g_B), (value, tangent) = op.vjp((S, B), 1.0), op.jvp((S, B), (S, B))
        for found, right in [
            (value, P @ B),
            (tangent, -69 * P @ B),
            (g_B, P.mT @ np.ones((2, 1))),
            ((g_S * S).sum((1, 2, 3)), -70 * (P @ B).sum((1, 2))),
            (op.jacobian(S, B, wrt="B").array, P),
        ]:
            np.testing.assert_allclose(found, right, rtol={tolerance})
        print("sympy" in sys.modules)
    """
    assert run_script(script, env={"CC": "false"}) == "False"


@pytest.mark.parametrize("is_stepwise", [True, False])
def test_taken_sequences_and_their_assembly(is_stepwise, rng):
    """Words pick the matrices of a product, and several sequences start from one B."""
    step = sk.ops.solve if is_stepwise else sk.ops.solve.definition
    op = sk.scan(step, carry=1, sequence=0)
    S, B, index = (
        rng.uniform(size=(3, 2, 2)),
        rng.normal(size=(4, 2, 1)),
        rng.integers(0, 3, (9, 5)),
    )
    S += 2 * np.eye(2)

    def product(x):
        S, B = x[:12].reshape(3, 2, 2), x[12:].reshape(4, 2, 1)[index[:, 0]]
        for column in index.T:
            B = np.linalg.solve(S[column], B)
        return B.ravel()

    x, inputs = np.append(S, B), (sk.take(S, index), sk.take(B, index[:, 0]))
    J = np.transpose([product(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(20)])
    assert_close(op.jvp(inputs, (S, B))[1].ravel(), J @ x)
    assert_close(np.append(*op.vjp(inputs, 1.0)), J.sum(0))
    assert_close(op.jacobian(*inputs).array, op.jacobian(*map(np.asarray, inputs)).array)
    assert_close(op(sk.take(S, index[0]), B), op(S[index[0]], B))
    assert_close(sk.Assembly(op, *inputs, wrt=None).normal_equations(x)[2].toarray(), J.T @ J)


def test_derivatives_pass_through_a_nondiff_carry():
    total = sk.define("(),()->(),()", nondiff=["k"], dtypes=["float64"])(lambda k, a: (k + a, k**2))
    op = sk.scan(total, carry="k", sequence="a")
    assert_equal(op.jvp((1, [1, 2, 3]), (5, 1))[1], (3, [0, 4, 16]))
    assert_equal(op.vjp((1, [1, 2, 3]), (None, 1)), (None, [12, 8, 0]))
