"""A model with loops and factorizations, through take, Assembly and Numba, against PyTorch."""

from functools import cache

import pytest
import sympy as sp
from support import assert_close

import symkern as sk
from symkern import symbolic as sy

torch = pytest.importorskip("torch")


@cache
def model():
    @sk.jit
    @sk.define("(2),(2)->()")
    def model(a, b):
        anomaly = sy.root(lambda u: u - b[0] * sp.sin(u) / 3 - a[0], a[0])
        level, _ = sy.scan(lambda c, x: (sp.sin(c * x) + b[1], c), anomaly, a)
        grown = sy.while_loop(lambda c: c < 4, lambda c: c * (1.5 + b[1]), level, max_steps=50)
        A = sp.Matrix([[grown, a[1]], [b[0], level]])
        return sy.svdvals(A)[1] * sy.expm(A / 4)[0, 1]

    return model


def in_torch(item):
    a, b, level = item[:2], item[2:], item[0]
    for _ in range(8):
        level = level - (level - b[0] * level.sin() / 3 - a[0]) / (1 - b[0] * level.cos() / 3)
    for x in a:
        level = (level * x).sin() + b[1]
    grown = level
    while grown < 4:
        grown = grown * (1.5 + b[1])
    A = torch.stack([grown, a[1], b[0], level]).reshape(2, 2)
    return torch.linalg.svdvals(A)[1] * torch.matrix_exp(A / 4)[0, 1]


def derivatives(function, x):
    """Its value, its Jacobian, and the Hessian of its sum."""
    x, functional = torch.tensor(x.ravel()), torch.autograd.functional
    hessian = functional.hessian(lambda x: function(x).sum(), x)
    return function(x).numpy(), functional.jacobian(function, x).numpy(), hessian.numpy()


def test_taken_and_assembled(rng):
    table, pairs = rng.uniform(0.3, 1, (5, 2)), rng.integers(0, 4, (11, 2))
    pairs[0] = 1
    r, J, H = derivatives(
        lambda x: torch.stack([in_torch(x.reshape(5, 2)[pair].ravel()) for pair in pairs]), table
    )
    op, inputs = model(), tuple(sk.take(table, index) for index in pairs.T)
    V = rng.normal(size=table.shape)
    assert_close(op.jvp(inputs, (V, V))[1], J @ V.ravel())
    assert_close(sum(op.vjp(inputs, r)).ravel(), r @ J)
    assert_close(sum(op.hvp(inputs, (V, V), 1.0)).ravel(), H @ V.ravel())

    problem, x = sk.Assembly(op, *inputs, wrt=None), table.ravel()
    assert_close(problem.value(x), r)
    assert_close(problem.jacobian(x).toarray(), J)
    assert_close(problem.normal_equations(x)[2].toarray(), J.T @ J)
    assert_close(problem.hessian(x).toarray(), H)


def test_in_numba(rng):
    numba = pytest.importorskip("numba")
    jacobian, hessian = (sk.to_numba(model(), mode) for mode in ("jacobian", "hessian"))
    both = numba.njit(lambda a, b: (jacobian(a, b, wrt=(0, 1)), hessian(a, b, wrt=(0, 1))))
    item = rng.uniform(0.3, 1, (2, 2))
    (value, gradient, H), (first, second) = derivatives(in_torch, item), both(*item)
    assert_close(first.value, value)
    assert_close(first.array.ravel(), gradient)
    assert_close(second, H)
