"""define, from_sympy, programs, rules of one's own, and what is refused."""

import math
import pickle

import models
import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from support import assert_close, compile64, propagate
from sympy.codegen.ast import Assignment

import symkern as sk
from symkern import symbolic as sy
from symkern.runtime.op import engine_of
from symkern.symbolic import tracing
from symkern.symbolic.definitions.blueprint import Blueprint

x, y = sp.symbols("x y")


def test_programs_are_sympy_assignments():
    definition = propagate().definition
    assert all(isinstance(line, Assignment) for line in definition.program("vjp"))
    assert str(definition.program()).splitlines() == [
        "propagate(A, x, t):",
        "    product = t*A",
        "    expm_product = expm(product)",
        "    output = expm_product*x",
        "    return output",
    ]
    assert "expm_frechet" in str(definition.program("jvp"))
    assert definition._repr_latex_().startswith(r"$$\begin{aligned}")
    with pytest.raises(sk.ParamError, match="unknown mode"):
        definition.program("grad")


def test_programs_grow_with_the_dag():
    short, long = (len(models.scalar_recurrence(steps).program("vjp")) for steps in (50, 500))
    assert long < 11 * short
    assert len(models.matrix_iteration(30).program()) < 200


def test_a_matrix_iteration(rng):
    A = rng.uniform(-0.05, 0.05, (4, 4))
    op = sk.compile(models.matrix_iteration(8), sizes=[], dtypes=["float64"])
    root, tangent = op.jvp((A,), (A.T,))
    assert_close(root, scipy.linalg.sqrtm(np.eye(4) + A))
    assert_close(tangent, scipy.linalg.solve_sylvester(root, root, A.T))


def test_dynamic_symbols_from_mechanics(rng):
    arguments, mass_matrix, forcing = models.cart_pendulum(3)
    op = compile64(sk.from_sympy("pendulum", arguments, mass_matrix.LUsolve(forcing)))
    assert op.signature == "(4),(4),()->(4)"
    inputs = rng.normal(size=4), rng.normal(size=4), 0.5
    M, F = sp.lambdify(list(arguments.values()), (mass_matrix, forcing))(*inputs)
    assert_close(op(*inputs), np.linalg.solve(M, F)[:, 0])
    assert sk.verify(op).ok


def test_expressions_in_the_languages_functions_can_be_pickled():
    X = sp.MatrixSymbol("X", 2, 2)
    written = sy.sum(sy.cholesky(X)) * sy.stop_gradient(X[0, 0]) + sy.expm(X)[1, 1]
    op = compile64(sk.from_sympy("stored", [X], pickle.loads(pickle.dumps(written))))
    value, (gradient,) = op.value_and_grad(np.diag([4.0, 1.0]))
    assert_close(value, 3 * 4 + np.e)
    assert_close(gradient, [[1, 1], [1, 2 + np.e]])


def test_the_forms_of_from_sympys_arguments():
    t = sp.Symbol("t")
    q, M, P = sp.Function("q")(t), sp.MatrixSymbol("M", 2, 2), sp.Matrix(2, 2, sp.symbols("p:4"))
    outputs = (q * q.diff(t) + t, M * sp.Matrix([x, y]), P.T + M.as_explicit())
    op = compile64(sk.from_sympy("forms", [t, q, q.diff(t), [x, y], M, P], outputs))
    assert op.signature == "(),(),(),(2),(2,2),(2,2)->(),(2),(2,2)"
    m, p = np.array([[1, 2], [3, 4]]), np.array([[5, 6], [7, 8]])
    np.testing.assert_equal(op(1, 2, 3, [1, -1], m, p), (7, [-1, -1], p.T + m))


def test_a_rule_of_ones_own_survives_nesting_and_storing():
    @sk.define("(n)->(n)")
    def rounded(v, *, step=1.0):
        return v.applyfunc(lambda entry: step * sp.floor(entry / step))

    @rounded.defjvp
    def straight_through(v, dv, *, step):
        return dv

    outer = sk.define("(k)->()")(lambda v: sy.dot(rounded(2 * v, step=0.5), v))
    stored = sk.Definition(Blueprint.from_recipe(engine_of(compile64(outer)).recipe))
    v = np.array([0.3, 1.4])
    for op in (compile64(outer), compile64(stored)):
        assert_close(op(v), [0.5, 2.5] @ v)
        assert_close(op.vjp((v,), 1.0)[0], 2 * v + [0.5, 2.5])


@pytest.mark.parametrize(
    "rule", [lambda x, dx: dx**2, lambda x, dx: dx + x, lambda x, dx: x / dx, lambda x, dx: x]
)
def test_a_rule_must_be_linear(rule):
    with pytest.raises(sk.DefinitionError, match="not linear"):
        sk.define("()->()")(lambda x: x).defjvp(rule)


def test_nondiff_and_auxiliary_hold_inside_another_definition():
    inner = sk.define("(),()->(),()", nondiff=["b"])(lambda a, b: (a * b, sy.auxiliary(a)))
    op = compile64(sk.define("()->()")(lambda x: sum(inner(x, x))))
    assert op.jvp((3.0,), (1.0,)) == (12, 3)


def test_indexing_is_checked_when_the_size_is_known():
    op = compile64(sk.define("(n)->()", name="third")(lambda v: v[2]))
    with pytest.raises(sk.ShapeError, match="third: its indexing needs n - 3 >= 0, got n=2"):
        op([1, 2])


REFUSED = [
    (lambda A, B, t: sp.exp(A), r"sy\.expm"),
    (lambda A, B, t: sp.sqrt(A), r"sy\.elementwise"),
    (lambda A, B, t: sp.Abs(A), r"sy\.norm"),
    (lambda A, B, t: sp.sin(A), r"sy\.elementwise\(sp\.sin"),
    (lambda A, B, t: np.eye(2) * A, r"sy\.constant"),
    (lambda A, B, t: A @ np.eye(2), r"sy\.constant"),
    (lambda A, B, t: A if t > 0 else -A, "Piecewise"),
    (lambda A, B, t: math.sin(t) * A, r"sp\.sin"),
    (lambda A, B, t: B * A, "cannot multiply a n×m matrix by a n×n matrix"),
    (lambda A, B, t: A + B, "mismatched shapes"),
    (lambda A, B, t: A + t, r"sp\.Identity"),
    (lambda A, B, t: sy.expm(B), "square"),
    (lambda A, B, t: B, r"\(n,n\) in the signature, got a n×m matrix"),
    (lambda A, B, t: (A, A), "1 outputs, got 2"),
    (lambda A, B, t: None, "got NoneType"),
    (lambda A, B, t: sp.airyai(t) * A, r"airyai\(t\)"),
    (lambda A, B, t: sp.exp(sp.I * t) * A, "complex"),
    (lambda A, B, t: y * A, "free symbol y"),
    (lambda A, B, t: sum(A) * A, "cannot loop"),
    (lambda A, B, t: sy.removable(lambda s: 1 / s, t) * A, "not removable"),
    (lambda A, B, t: sy.removable(lambda s: abs(s) / s, t) * A, "not removable"),
    (lambda A, B: A, "3 inputs, but the function takes 2"),
    (lambda A, B, t, *, out=1.0: A, "reserved"),
    (lambda A, B, t, *, gain: A, "default"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_what_is_outside_the_language(function, message):
    with pytest.raises(sk.DefinitionError, match=f"^refused: .*{message}"):
        sk.define("(n,n),(n,m),()->(n,n)", name="refused")(function)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": []}, "Did you mean 'sizes'"),
        ({"sizes": [{"m": 2}]}, "such as {'n': 4}"),
        ({"sizes": [{"n": 0}]}, "positive integers"),
        ({"dtypes": ["int32"]}, "'int32' in dtypes"),
        ({"modes": ["grad"]}, "'grad' in modes"),
        ({"nondiff": ["w"]}, "'w' in nondiff"),
        ({"domain": {"v": "spd"}}, "square"),
        ({"domain": {"v": (2, 1)}}, r"pair \(low, high\)"),
        ({"outputs": ["a", "b"]}, "1 different names"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sk.DefinitionError, match=message):
        sk.define("(n)->(n)", **options)(lambda v: v)


@pytest.mark.parametrize("signature", ["n->n", "(n)->(m)", "(a,b,c,d)->()", "(n+1)->()", "(n)", 3])
def test_bad_signatures(signature):
    with pytest.raises(sk.DefinitionError, match="signature"):
        sk.define(signature)


@pytest.mark.parametrize(
    ("arguments", "output", "message"),
    [
        ({x, y}, x, "set, which has no order"),
        ([x], x + y, "free symbol y"),
        ([x, x], x, "twice"),
        ([x + 1], x, "made of symbols"),
        ([x], sp.exp(sp.I * x), "complex"),
        ([x], "x", "got str"),
    ],
)
def test_what_from_sympy_refuses(arguments, output, message):
    with pytest.raises(sk.DefinitionError, match=message):
        sk.from_sympy("refused", arguments, output)


def test_a_program_past_the_limit_is_refused():
    def endless(A):
        while True:
            A = A * A

    with pytest.raises(
        sk.DefinitionError, match=f"more than {tracing.MAX_OPERATIONS:,} operations"
    ):
        sk.define("(n,n)->(n,n)")(endless)
