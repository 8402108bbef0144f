"""sy.grad and its kin, and SymPy's diff, against PyTorch and closed forms."""

from dataclasses import replace
from functools import cache

import mpmath
import numpy as np
import pytest
import sympy as sp
from support import TOLERANCE, assert_close, compile64, definite, each_kernel

import symkern as sk
from symkern import symbolic as sy
from symkern.symbolic.definitions import serialisation
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.definition import blueprint_of
from symkern.symbolic.lowering.closures import Closure
from symkern.symbolic.primitives import elementwise, scalars
from symkern.symbolic.primitives.nested import Call, Place
from symkern.symbolic.programs.builder import Builder
from symkern.symbolic.programs.nesting import result
from symkern.symbolic.programs.values import Literal
from symkern.symbolic.tracing.calculus import jvp, vjp

MODES = ("forward", "jvp", "vjp", "hvp")


@sk.define("(n)->(n)")
def rounded(v):
    return v.applyfunc(sp.floor)


@rounded.defjvp
def _(v, dv):
    return sp.hadamard_product(v, dv)


def sinc(x):
    return sy.removable(lambda t: sp.sin(t) / t, x)


@sk.define("(n)->(n)")
def force(v):
    return -sy.grad(lambda w: w.dot(w) ** 2, v)


def explicit(v):
    return sp.Matrix([v[0] * v[1], sp.sin(v[0]), 7])


V, M, T = np.array([3.0, 4.0]), np.array([[1.0, 2.0], [3.0, 5.0]]), 0.5
C, S = np.cos(3), np.sin(3)
# Of a vector v, a matrix A and a scalar t, with the results at V, M and T worked out by hand.
BY_HAND = {
    "grad": (lambda v, A, t: sy.grad(lambda w: t * w.T * A * w, v), T * (M + M.T) @ V),
    "grad at a computed point": (lambda v, A, t: sy.grad(sp.sin, 6 * t), C),
    "grad at a number": (lambda v, A, t: sy.grad(lambda a: t * a**2, 3), 3),
    "grad of a constant": (lambda v, A, t: sy.grad(lambda w: t, A), 0 * M),
    "the argument is not what it captures": (lambda v, A, t: sy.grad(lambda w: w.dot(v), v), V),
    "nested derivatives stay apart": (
        lambda v, A, t: sy.grad(lambda a: a * sy.grad(lambda b: a + b, t), t),
        1,
    ),
    "a fourth derivative": (
        lambda v, A, t: sy.hessian(lambda a: sy.hessian(lambda b: b**5, a), t)[0, 0],
        60,
    ),
    "jvp": (lambda v, A, t: sp.Add(*(x[1] for x in sy.jvp(explicit, v, v))), S + 3 * C),
    "vjp": (lambda v, A, t: sy.vjp(lambda B: B * v, A, v)[1], np.outer(V, V)),
    "the value of a vjp": (lambda v, A, t: sy.vjp(lambda B: B * v, A, v)[0], M @ V),
    "jacobian by columns": (lambda v, A, t: sy.jacobian(explicit, v), [[4, 3], [C, 0], [0, 0]]),
    "jacobian by rows": (lambda v, A, t: sy.jacobian(lambda B: B * v, A), np.kron(np.eye(2), V)),
    "jacobian of a matrix": (
        lambda v, A, t: sy.jacobian(lambda B: A * B, A),
        np.kron(M, np.eye(2)),
    ),
    "jacobian at a list": (
        lambda v, A, t: sy.jacobian(lambda w: [w[0] * w[1], w[1]], [2 * t, v[0]]).inv(),
        [[1 / 3, -1 / 3], [0, 1]],
    ),
    "hessian": (lambda v, A, t: sy.hessian(sp.det, A), np.fliplr(np.diag([1, -1, -1, 1]))),
    "in elementwise": (lambda v, A, t: v.applyfunc(lambda a: sy.grad(sp.log, a)), 1 / V),
    "in a nested definition": (lambda v, A, t: sy.jvp(force, v, v)[1], -300 * V),
    "through a rule": (lambda v, A, t: sy.grad(lambda w: sy.sum(rounded(w)), v), V),
    "twice through a rule": (
        lambda v, A, t: sy.hessian(lambda w: rounded(w)[1], v),
        np.diag([0, 1]),
    ),
    "through removable": (lambda v, A, t: sy.hessian(sinc, t - 0.5)[0, 0], -1 / 3),
    "stop_gradient": (lambda v, A, t: sy.grad(lambda a: a * sy.stop_gradient(a), t), T),
    "a stable spelling": (lambda v, A, t: sy.grad(lambda a: sp.log(1 + sp.exp(a)), 1600 * t), 1),
    "a length with a captured leg": (
        lambda v, A, t: sy.grad(lambda a: sp.sqrt(a**2 + (v[0] - 3) ** 2), t - 0.5),
        0,
    ),
    "a zero in the tangent": (
        lambda v, A, t: sy.jvp(lambda w: (-w[0]) ** w[1], v, [1, 0])[1],
        108,
    ),
    "diff of a dot": (lambda v, A, t: sp.diff(v[0] ** 2 + v.dot(v) + v.norm(), v[0]), 12.6),
    "diff of a matrix": (lambda v, A, t: sp.diff(A * t**3, t, 2), 3 * M),
    "diff in a matrix": (lambda v, A, t: sp.Trace(A.T * A).diff(A), 2 * M),
    "diff in a transpose": (lambda v, A, t: sp.diff((A * v)[0], A.T), [[3, 0], [4, 0]]),
    "diff in an entry of a slice": (lambda v, A, t: sp.diff(A.det(), A[1:, :].T[0]), -2),
    "diff through expm": (
        lambda v, A, t: sp.diff(sy.expm(sp.DiagMatrix(v) * t)[0, 0], t),
        3 * np.exp(1.5),
    ),
    "diff through spectral": (
        lambda v, A, t: sp.diff(sy.spectral(lambda a: a**2, A.T * A * t), t),
        M.T @ M @ M.T @ M,
    ),
    "diff through removable": (lambda v, A, t: sp.diff(sinc(t - 0.5), t, 2), -1 / 3),
    "Matrix.jacobian": (lambda v, A, t: sp.Matrix(A * v).jacobian(sp.Matrix(v)), M),
    "Matrix.jacobian of a definition": (
        lambda v, A, t: sp.Matrix(force(v)).jacobian(sp.Matrix(v)),
        -100 * np.eye(2) - 8 * np.outer(V, V),
    ),
    "sp.hessian": (lambda v, A, t: sp.hessian(v.T * A * v, list(v)), M + M.T),
}


@cache
def by_hand():
    shapes = (",".join(map(str, np.shape(expected))) for _, expected in BY_HAND.values())
    signature = "(2),(2,2),()->" + ",".join(f"({each})" for each in shapes)
    definition = sk.define(signature, modes=["forward"])(
        lambda v, A, t: [f(v, A, t) for f, _ in BY_HAND.values()]
    )
    blueprint = blueprint_of(definition)
    return sk.compile(sk.Definition(Blueprint.from_recipe(blueprint.recipe(blueprint.options))))


@pytest.mark.parametrize("name", BY_HAND)
def test_against_closed_forms(name):
    for dtype, tolerance in TOLERANCE.items():
        results = by_hand()(*(np.array(each, dtype) for each in (V, M, T)))
        assert_close(results[list(BY_HAND).index(name)], BY_HAND[name][1], tolerance)


def test_on_plain_symbols():
    t, v, A = sp.Symbol("t"), sp.MatrixSymbol("v", 2, 1), sp.MatrixSymbol("A", 2, 2)
    outputs = (
        sy.grad(lambda w: t * sy.dot(w, w), v),
        sp.diff(sy.norm(v), v[0]),
        sp.diff(sy.expm(sp.DiagMatrix(v) * t)[0, 0], t),
        sp.diff(sy.spectral(lambda a: a**2, A.T * A * t), t),
        sp.diff(sinc(t), t).subs(t, 6 * t),
    )
    expected = (V, 0.6, 3 * np.exp(1.5), M.T @ M @ M.T @ M, C / 3 - S / 9)
    op = compile64(sk.from_sympy("plain", [v, A, t], outputs, modes=["forward"]))
    for found, right in zip(op(V, M, T), expected, strict=True):
        assert_close(found, right)


def test_complex_values():
    @sk.define("(2)->(2),(2,2)", dtypes=["complex128"])
    def derivatives(z):
        return sy.grad(lambda w: w.norm() ** 2, z), sy.jacobian(lambda w: w * w[0], z)

    z = np.array([1 + 2j, 3 - 1j])
    gradient, jacobian = sk.compile(derivatives)(z)
    assert_close(gradient, 2 * z)
    assert_close(jacobian, [[2 * z[0], 0], [z[1], z[0]]])


def energies(F, det, log_det, log_norm_squared):
    return (F.T @ F).trace() + (det(F) - 1) ** 2, log_det(F) ** 2, log_norm_squared(F.T @ F)


@cache
def stresses():
    def ours(F):
        return energies(
            F, sp.det, lambda F: sy.slogdet(F)[1], lambda C: sy.spectral(sp.log, C).norm() ** 2
        )

    @sk.define("(n,n)->(n,n),(n,n),(n,n)", sizes=[{"n": 3}], domain={"F": "spd"})
    def stresses(F):
        return [sy.grad(lambda G, at=at: ours(G)[at], F) for at in range(3)]

    return compile64(stresses)


def test_stiffness_at_rest_is_that_of_linear_elasticity():
    identity = np.eye(3)
    same, volume, swapped = (
        np.einsum(f"{pairs}->ijkl", identity, identity) for pairs in ("ik,jl", "ij,kl", "il,jk")
    )
    expected = (2 * same + 2 * volume, 2 * volume, 4 * (same + swapped))
    F, units = np.stack([identity] * 9), np.eye(9).reshape(9, 3, 3)
    for op in each_kernel(stresses(), n=3):
        for at, right in enumerate(expected):
            cotangents = tuple(units if each == at else None for each in range(3))
            assert_close(op.jvp((F,), (units,))[1][at], right.reshape(9, 3, 3))
            assert_close(op.vjp((F,), cotangents)[0], right.reshape(9, 3, 3))


def test_stiffness_against_pytorch(rng):
    torch = pytest.importorskip("torch")
    F = definite(rng, 3, 3) + rng.normal(size=(3, 3)) / 5

    def theirs(F):
        def log_norm_squared(C):
            return (torch.linalg.eigvalsh(C).log() ** 2).sum()

        return energies(F, torch.det, lambda F: torch.slogdet(F)[1], log_norm_squared)

    for at, found in enumerate(stresses().jacobian(F)):
        expected = torch.autograd.functional.hessian(
            lambda G, at=at: theirs(G)[at], torch.tensor(F)
        )
        assert_close(np.reshape(found, (3, 3, 3, 3)), expected.numpy(), 1e-11)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_third_derivatives_of_det_and_expm(n, rng):
    torch = pytest.importorskip("torch")
    A, G, E = rng.normal(size=(3, n, n))
    for at, f in enumerate((torch.det, lambda B: torch.matrix_exp(B).trace())):
        B = torch.tensor(A, requires_grad=True)
        value = f(B)
        for direction in (G, E, None):
            (gradient,) = torch.autograd.grad(value, B, create_graph=True, materialize_grads=True)
            value = (gradient * torch.tensor(A if direction is None else direction)).sum()
        cotangents = tuple(G if each == at else None for each in range(2))
        found = third_order().hvp((A,), (E,), cotangents)[0]
        np.testing.assert_allclose(found, gradient.detach().numpy(), rtol=1e-9, atol=1e-9)


@cache
def third_order():
    @sk.define("(n,n)->(n,n),(n,n)", modes=["hvp"])
    def gradients(A):
        return sy.grad(sp.det, A), sy.grad(lambda B: sy.expm(B).trace(), A)

    return compile64(gradients)


def test_third_derivatives_of_det_at_a_singular_matrix(rng):
    """For 3×3 they are those of the Levi-Civita symbol, at any matrix."""
    op = compile64(sk.define("(3,3)->(9,9)")(lambda A: sy.hessian(sp.det, A)))
    symbol = np.array([[np.cross(a, b) for b in np.eye(3)] for a in np.eye(3)])
    third = np.einsum("ikm,jln->ijklmn", symbol, symbol).reshape(9, 9, 3, 3)
    E, G = rng.normal(size=(3, 3)), rng.normal(size=(9, 9))
    assert_close(op.jvp((np.ones((3, 3)),), (E,))[1], np.einsum("abmn,mn->ab", third, E))
    assert_close(op.vjp((np.ones((3, 3)),), G)[0], np.einsum("abmn,ab->mn", third, G))


def test_high_derivatives_of_loggamma():
    orders = (3, 4, 7, 21)
    op = sk.compile(
        sk.define("()->(),(),(),()", modes=["forward"])(
            lambda x: [sp.diff(sp.loggamma(x), x, 3), *(sp.polygamma(k - 1, x) for k in orders[1:])]
        )
    )
    for dtype, tolerance in (("float64", 1e-14), ("float32", 1e-5)):
        for x in (0.25, 1.5, 40.0):
            expected = [float(mpmath.polygamma(k - 1, x)) for k in orders]
            np.testing.assert_allclose(op(np.array(x, dtype)), expected, rtol=tolerance)
    with np.errstate(invalid="ignore"):
        assert op(-2.25)[1] == pytest.approx(float(mpmath.polygamma(3, -2.25)), rel=1e-14)


@sk.define("(3,3),(3)->(),()", dtypes=["float64", "complex128"], real=["v"])
def every_matrix_primitive(A, v):
    values, vectors = sy.eigh(A)
    parts = (
        sy.expm(A) * A.I * sy.solve(A, sy.cholesky(A)) * sy.solve_triangular(A, vectors),
        sp.KroneckerProduct(A, v)[:3, :] + sp.DiagMatrix(values) + v[0] * sp.Identity(3),
        v[1] * sp.OneMatrix(3, 3) + sy.constant(np.eye(3)) * rounded(v) * v.T,
    )
    scalars = A.det(), *sy.slogdet(A), A.trace(), sp.log(sy.sum(v.applyfunc(sp.exp)))
    return sum(sy.norm(each) for each in parts) + sum(scalars), sy.spectral(sp.exp, A)[0, 1]


def differentiated(program, rule):
    """The derivative in the first input, along a further one."""
    builder = Builder()
    x, *others = map(builder.copy_input, program.inputs)
    like = x if rule is jvp else program.outputs[0]
    seed = builder.add_input("seed", like.shape, like.is_complex)
    return builder.finish("f", [rule(builder, Closure(program, tuple(others)), x, seed)])


def single(program, output, first):
    """One output, with this input first."""
    inputs, builder = program.inputs[first:] + program.inputs[:first], Builder()
    outputs = builder.call(replace(program, inputs=inputs), *map(builder.copy_input, inputs))
    return builder.finish("f", [outputs[output]])


def primitives_reached(program, depth):
    """By every sequence of forward and reverse derivatives."""
    names = {statement.primitive.name for statement in program.statements}
    for rule in (jvp, vjp) if depth else ():
        names |= primitives_reached(differentiated(program, rule), depth - 1)
    return names


WITH_ORDERS = """
    besseli besselj besselk bessely betainc expint ive jn lowergamma polygamma uppergamma yn
"""


@sk.define("(3,3),()->()", integer=["k"])
def every_array_primitive(A, k):
    sums = sy.cumsum(sy.sum(A, axis=0)) + sy.max(A, axis=1) + A[k // 2, :].T
    return sy.prod(sums) * sy.interp(A[sp.floor(A[0, 0]), 1], sy.arange(3), sums)


@sk.define("(2)->()")
def every_loop(v):
    carry, ys = sy.scan(lambda c, y: (sp.sin(c * y), c), v[0], v)
    grown = sy.while_loop(lambda a: a < 9, lambda a: a * carry, v[1], max_steps=9)
    return sy.root(lambda u: u**3 - grown, 1) * ys[1]


@sk.define("(3,2)->(),()")
def every_factorization(A):
    square = A[:2, :]
    root, rotation = sy.principal_sqrtm(square), sy.nearest_rotation(square)
    parts = *sy.svd(A), *sy.qr(A), rotation, sy.solve_discrete_lyapunov(root, square)
    return sum(each[0, 0] for each in parts), sy.polar(A).U[0, 0]


def test_every_primitive_is_closed_under_jvp_and_transposition():
    reached = primitives_reached(every_array_primitive.program(), 3)
    reached |= primitives_reached(every_loop.program(), 3)
    for output in 0, 1:
        reached |= primitives_reached(single(every_factorization.program(), output, 0), 2)
    builder = Builder()
    call = builder.apply(
        Call(every_loop.program()), builder.copy_input(*every_loop.program().inputs)
    )
    reached |= primitives_reached(builder.finish("f", [result(builder, call, Place("wholes"))]), 2)
    for name, primitive in elementwise.BY_NAME.items():
        builder = Builder()
        x = builder.add_input("x", (), is_complex=name in ("re", "im", "conjugate"))
        test = builder.apply(scalars.NOT_EQUAL, x, builder.add_input("y", (), x.is_complex))
        operands = {
            "select": (test, x, builder.apply(scalars.EXP, x)),
            "restrict": (x, test, test),
        }.get(name, (x, builder.apply(scalars.EXP, x), x)[: primitive.arity])
        if name in WITH_ORDERS.split():
            operands = (*[Literal(sp.Integer(2))] * (primitive.arity - 1), x)
        if not (primitive.boolean or primitive.result_is_integer(False)):
            program = builder.finish("f", [builder.apply(primitive, *operands)])
            reached |= primitives_reached(program, 3)
    for dtype in ("float64", "complex128"):
        program = every_matrix_primitive.program(dtype=dtype)
        for first in (0, 1):
            reached |= primitives_reached(single(program, 0, first), 3 - (dtype != "float64"))
        reached |= primitives_reached(single(program, 1, 0), 2)
        with pytest.raises(sk.DefinitionError, match="up to order 2, and this needs order 3"):
            primitives_reached(single(program, 1, 0), 3)
    known = serialisation._CLASSES | elementwise.BY_NAME
    conditions = {name for name, primitive in known.items() if primitive.boolean}
    # These have no operands, or appear only after differentiation, in the code of kernels.
    assert set(known) - reached - conditions == {
        "size",
        "mirrored",
        "second_differences",
    }


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v, A: sy.grad(lambda w: 2 * w, v), "a gradient needs a function with a scalar"),
        (lambda v, A: sy.hessian(lambda w: 2 * w, A), "a Hessian needs a function with a scalar"),
        (lambda v, A: sy.jvp(sy.norm, v, A)[1], "the tangent must be a n×1 matrix, got a 2×2"),
        (lambda v, A: sy.vjp(sy.norm, v, A)[1], "the cotangent must be a scalar"),
        (lambda v, A: sy.grad(v.norm(), v), "sy.grad or the like takes a function"),
        (lambda v, A: sy.grad(lambda w: w.norm() > 0, v), "a condition has no derivative"),
        (lambda v, A: sy.grad(lambda w: w[0], v), "needs a real function"),
        (lambda v, A: sy.jacobian(sy.norm, A), "not holomorphic"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(sk.DefinitionError, match=message):
        sk.define("(n),(2,2)->()", dtypes=["complex128"])(function)


def test_a_mode_past_the_order_of_spectral_is_refused():
    curvature = sk.define("(2,2)->(4,4)")(
        lambda X: sy.hessian(lambda Y: sy.spectral(sp.exp, Y)[0, 1], X)
    )
    with pytest.raises(sk.DefinitionError, match=r"needs order 3.*`modes`"):
        sk.compile(curvature)
