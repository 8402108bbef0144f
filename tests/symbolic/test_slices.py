"""Slices mean what NumPy's do, whether or not SymPy clamps them, as it does from 1.15 on."""

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from support import assert_close

import symkern as sk
from symkern import symbolic as sy

n = sp.Symbol("n", integer=True, positive=True)
X = np.arange(25.0).reshape(5, 5) / 20 + np.eye(5)
CASES = {
    "corner": (lambda A: A[:3, :3] * A[:3, :3], X[:3, :3] @ X[:3, :3]),
    "from the end": (lambda A: A[-2:, :-1], X[-2:, :-1]),
    "by its size": (lambda A: sy.expm(A[A.rows - 2 :, :2]), scipy.linalg.expm(X[-2:, :2])),
    "inverse": (lambda A: A[:3, :3].inv(), np.linalg.inv(X[:3, :3])),
    "its shape": (lambda A: A[:3, :3] + sp.Identity(A[:3, :3].rows), X[:3, :3] + np.eye(3)),
    "blocks": (lambda A: sp.BlockMatrix([[A[:2, 2:], A[:2, :2]]]), np.roll(X[:2], -2, axis=1)),
    "twice": (lambda A: A[1:, :][1:, :], X[2:]),
    "entry": (lambda A: A[-2:, :][0, 1], X[-2, 1]),
    "dot": (lambda A: sy.dot(A[:3, 0], A[:3, 1]), X[:3, 0] @ X[:3, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_printed_programs(case):
    function, expected = CASES[case]
    size = n if case == "twice" else sp.Symbol("n")  # For that, SymPy 1.14 needs to know more.
    A = sp.MatrixSymbol("A", size, size)
    given = sk.from_sympy("f", [A], function(A))
    for definition in (given, sk.define(str(given.signature), name="f")(function)):
        assert_close(np.array(definition.evaluate(X), float), expected)
        for mode in ("forward", "jvp", "vjp"):
            program = definition.program(mode)
            assert "Min" not in str(program) and r"\min" not in program.latex()


def test_a_slice_prints_as_one():
    assert "A[:3, 1:]" in str(sk.define("(n,n)->(3,n-1)")(lambda A: A[:3, 1:]).program("forward"))


def test_sizes_at_which_a_clamp_would_act_are_refused():
    A = sp.MatrixSymbol("A", n, n)
    definition = sk.from_sympy("f", [A], A[sp.Min(2, n - 2), 0])
    assert definition.evaluate(X) == X[2, 0]
    with pytest.raises(sk.ShapeError):
        definition.evaluate(X[:3, :3])
