"""Rules of one's own: those that call their definition, and which ops a rule reaches."""

import copy

import mpmath
import numpy as np
import pytest
import sympy as sp
from support import assert_close, compile64

import symkern as sk
from symkern import symbolic as sy


def lambert_w():
    """Its value has no slope, so every derivative comes from the rule."""

    @sk.define("()->()")
    def W(x):
        w = sp.log(1 + x)
        for _ in range(6):
            w -= (w - x * sp.exp(-w)) / (1 + w)
        return sy.stop_gradient(w)

    W.defjvp(lambda x, dx: W(x) / (x * (1 + W(x))) * dx)
    return W


def test_a_rule_that_calls_its_own_definition_serves_every_order():
    W = lambert_w()
    both = sk.define("()->(2)", modes=["vjp", "hvp"])(lambda x: sp.Matrix([W(x), sy.grad(W, x)]))
    _, first, second, third = map(float, mpmath.diffs(mpmath.lambertw, 1.5, 3))
    op = compile64(both)
    for each in (op, compile64(sk.Op(op._folder).definition)):
        assert_close(each.vjp((1.5,), np.eye(2)[0])[0], first)
        assert_close(each.hvp((1.5,), (1.0,), np.eye(2)[0])[0], second)
        assert_close(each.hvp((1.5,), (1.0,), np.eye(2)[1])[0], third)


def test_a_rule_may_apply_its_definition_to_matrices_and_to_tangents():
    @sk.define("(n,n)->(n,n)")
    def inverse(A):
        return sy.stop_gradient(A.inv())

    @sk.define("(n,n)->()")
    def doubled_trace(A):
        return 2 * A.trace()

    inverse.defjvp(lambda A, dA: -inverse(A) * dA * inverse(A))
    doubled_trace.defjvp(lambda A, dA: doubled_trace(dA))
    op = compile64(sk.define("(2,2)->()", modes=["hvp"])(lambda A: doubled_trace(inverse(A))))
    A, E = np.array([[2.0, 1], [0.5, 3]]), np.array([[1.0, -2], [4, 0.5]])
    B = np.linalg.inv(A)
    assert_close(op.hvp((A,), (E,), 1.0)[0], 2 * (B @ E @ B @ B + B @ B @ E @ B).T)


def test_a_rule_is_not_dropped_inside_a_function_of_eigenvalues():
    growth = sk.define("()->()")(lambda x: sy.stop_gradient(sp.exp(x)))
    growth.defjvp(lambda x, dx: sy.spectral(growth, x * sp.Identity(2)).trace() / 2 * dx)
    op = sk.jit(growth)
    assert_close(op.vjp((0.7,), 1.0)[0], np.exp(0.7))
    with pytest.raises(sk.DefinitionError, match="must not mix its argument into a matrix"):
        op.hessian(0.7)


def test_a_rule_may_call_a_definition_that_calls_its_own():
    growth = sk.define("()->()", dtypes=["float64", "complex128"])(lambda z: sp.exp(z))
    doubled = sk.define("()->()")(lambda z: 2 * growth(z))  # The rule has it traced again.
    growth.defjvp(lambda z, dz: doubled(z) * dz)
    assert_close(sk.jit(growth).jvp((1j,), (1.0,))[1], 2 * np.exp(1j))


def test_a_rule_whose_indexing_would_go_unchecked_is_refused():
    total = sk.define("(n)->()", name="total")(lambda v: sy.sum(v))
    with pytest.raises(sk.DefinitionError, match="can call total only at its own sizes"):
        total.defjvp(lambda v, dv: total(v[1:, :]) * dv[0])


def test_a_real_ops_rule_may_have_complex_values_inside():
    sine = sk.define("()->()")(lambda x: sy.stop_gradient(sp.sin(x)))
    sine.defjvp(lambda x, dx: sp.re(sp.exp(sp.I * x)) * dx)
    assert_close(sk.jit(sine).vjp((1.0,), 1.0)[0], np.cos(1))


def test_a_rule_without_a_return_is_refused():
    square = sk.define("()->()")(lambda x: x * x)
    with pytest.raises(sk.DefinitionError, match="the rule returns nothing"):
        square.defjvp(lambda x, dx: None)


@pytest.mark.parametrize("build", [compile64, sk.jit])
def test_a_rule_on_an_ops_definition_leaves_the_op_alone(build):
    op = build(sk.define("()->()", name="root", dtypes=["float64"])(lambda x: sp.sqrt(x)))
    op.definition.defjvp(lambda x, dx: dx)
    assert sk.compile(op.definition).vjp((4.0,), 1.0)[0] == 1
    for each in (op, sk.jit(op), sk.compile(op, modes=["vjp"])):
        assert each.vjp((4.0,), 1.0)[0] == 0.25
    assert "at a pole" in op.explain(0.0, mode="vjp")
    assert sk.verify(op)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_an_op_keeps_its_source(duplicate):
    op = duplicate(sk.jit(sk.define("()->()", name="square")(lambda x: x * x)))
    assert sk.compile(op, dtypes=["complex128"], modes=["forward"])(1j) == -1


def test_removable_names_a_call_that_it_cannot_expand():
    sine = sk.define("()->()", name="sine")(lambda x: sp.sin(x))
    with pytest.raises(sk.DefinitionError, match="cannot find through sine"):
        sk.define("()->()")(lambda x: sy.removable(lambda y: sine(y) / y, x))
