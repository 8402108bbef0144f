"""Complex values, from one table of expressions and in the rules of a call."""

from functools import cache, partial
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from exporting import Exported
from numpy.testing import assert_array_equal
from support import ALL_TOLERANCES, assert_close, definite, each_kernel, normal
from sympy import I
from sympy.codegen import cfunctions

import symkern as sk
from symkern import symbolic as sy
from symkern.generated import expm, scale

COMPLEX = ("complex64", "complex128")
SAME_NAME = "exp log sqrt sin cos tan sinh cosh tanh conjugate sign"
FUNCTIONS = {
    **{getattr(sp, name): getattr(np, name) for name in SAME_NAME.split()},
    **{
        getattr(sp, f"a{x}"): getattr(np, f"arc{x}")
        for x in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{getattr(cfunctions, x): getattr(np, x) for x in ["expm1", "log1p", "exp2", "log2", "log10"]},
    sp.re: np.real,
    sp.im: np.imag,
    sp.arg: np.angle,
    sp.Abs: np.abs,
    sp.sec: lambda z: 1 / np.cos(z),
    sp.acsc: lambda z: np.arcsin(1 / z),
    sp.asech: lambda z: np.arccosh(1 / z),
    sp.sinc: lambda z: np.sinc(z / np.pi),
    (lambda z: z**z + z**-3 / (2 + I * z)): lambda z: z**z + z**-3 / (2 + 1j * z),
    (lambda z: sp.Piecewise((z, sp.re(z) > 0), (2, True))): lambda z: np.where(z.real > 0, z, 2),
}


def hermitian(A):
    return (A + A.conj().T) / 2


# Of a complex matrix A, a real matrix R, a complex vector x and a real t.
MATRICES = [
    ("(n,n)", lambda A, R, x, t: A.H * A - R * A.T, lambda A, R, x, t: A.conj().T @ A - R @ A.T),
    ("(n,n)", lambda A, R, x, t: R * R + t * (A * R), lambda A, R, x, t: R @ R + t * A @ R),
    (
        "()",
        lambda A, R, x, t: x.H * A * x + sp.Trace(A),
        lambda A, R, x, t: x.conj() @ A @ x + A.trace(),
    ),
    (
        "()",
        lambda A, R, x, t: sy.norm(A) + sp.im(sy.sum(A)),
        lambda A, R, x, t: np.linalg.norm(A) + A.sum().imag,
    ),
    (
        "(2)",
        lambda A, R, x, t: sp.Matrix([x[1], t]) + sy.constant([1j, 2]),
        lambda A, R, x, t: [x[1] + 1j, t + 2],
    ),
    (
        "(n,n)",
        lambda A, R, x, t: sy.expm(-I * t * A),
        lambda A, R, x, t: scipy.linalg.expm(-1j * t * A),
    ),
    (
        "(n)",
        lambda A, R, x, t: sy.solve(R, x) + A.H.I * x,
        lambda A, R, x, t: np.linalg.solve(R, x) + np.linalg.solve(A.conj().T, x),
    ),
    (
        "(n,n)",
        lambda A, R, x, t: sy.spectral(sp.log, R),
        lambda A, R, x, t: scipy.linalg.logm(hermitian(R)),
    ),
    (
        "(n,n)",
        lambda A, R, x, t: sy.spectral(sp.sqrt, A),
        lambda A, R, x, t: scipy.linalg.sqrtm(hermitian(A)),
    ),
    (
        "(n,n)",
        lambda A, R, x, t: sy.spectral(lambda e: sp.exp(x[0] * e), A),
        lambda A, R, x, t: scipy.linalg.expm(x[0] * hermitian(A)),
    ),
    (
        "(n,n)",
        lambda A, R, x, t: sk.ops.logeig.definition(A),
        lambda A, R, x, t: scipy.linalg.logm(hermitian(A)),
    ),
]


@cache
def scalar_op():
    outputs = ",".join(["()"] * len(FUNCTIONS))
    define = sk.define(
        f"()->{outputs}", name="functions", dtypes=COMPLEX, modes=["jvp", "vjp", "hvp"]
    )
    return sk.compile(define(lambda z: [f(z) for f in FUNCTIONS]))


@cache
def matrix_op():
    @sk.define(
        f"(n,n),(n,n),(n),()->{','.join(row[0] for row in MATRICES)}",
        sizes=[{"n": 3}],
        dtypes=COMPLEX,
        real=("R", "t"),
        domain={"A": "spd", "R": "spd"},
    )
    def matrices(A, R, x, t):
        return [ours(A, R, x, t) for _, ours, _ in MATRICES]

    return sk.compile(matrices)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_scalar_values(dtype, rng):
    z = normal(rng, 99, dtype=dtype)
    for found, f in zip(scalar_op()(z.astype(dtype)), FUNCTIONS.values(), strict=True):
        assert found.dtype.kind == f(z).dtype.kind
        assert_close(found, f(z), ALL_TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", COMPLEX)
def test_matrix_values(dtype, rng):
    A = definite(rng, 3, 3, dtype=dtype) + normal(rng, 3, 3, dtype=dtype) / 8
    inputs = [A, definite(rng, 3, 3), normal(rng, 3, dtype=dtype), np.float64(0.5)]
    cast = [
        each.astype(dtype if each.dtype.kind == "c" else np.finfo(dtype).dtype) for each in inputs
    ]
    kernels = each_kernel(matrix_op(), dtype, n=3)
    assert len(kernels) == 3
    for op in kernels:
        for found, (_, _, reference) in zip(op(*cast), MATRICES, strict=True):
            assert_close(found, reference(*inputs), ALL_TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_tables_as_c(dtype, tmp_path):
    assert Exported(scalar_op().definition, tmp_path, dtype).verify() == ["forward", "jvp", "vjp"]
    assert Exported(matrix_op().definition, tmp_path, dtype, n=3).verify()


@pytest.mark.parametrize("build", [scalar_op, matrix_op])
def test_derivatives(build):
    sk.verify(build()).raise_on_failure()
    stored = sk.Op(build()._folder).definition
    assert str(stored.program("vjp")) == str(build().definition.program("vjp"))
    assert stored.program("jvp").latex()


@cache
def evolve():
    @sk.define("(),(n,n)->(n,n)", dtypes=["float64", "complex128"], real=["t"])
    def evolve(t, H):
        return sy.expm(-I * t * H)

    return sk.compile(evolve)


def test_a_real_input_gets_a_real_gradient(rng):
    t, H, G = rng.uniform(size=20), definite(rng, 3, 3, dtype="D"), normal(rng, 20, 3, 3, dtype="D")
    U = scipy.linalg.expm(-1j * t[:, None, None] * H)
    g_t, g_H = evolve().vjp((t, H), G)
    assert (g_t.dtype, g_H.dtype) == ("float64", "complex128")
    assert_close(g_t, (G.conj() * (-1j * H @ U)).sum(axis=(1, 2)).real)
    pulled = [
        1j * s * scipy.linalg.expm_frechet(1j * s * H, g)[1] for s, g in zip(t, G, strict=True)
    ]
    assert_close(g_H, sum(pulled))
    for mode in ("forward", "reverse"):
        J = evolve().jacobian(t, H, wrt="t", mode=mode)
        assert_close(J.array, (-1j * H @ U).reshape(20, 9, 1))
    assert [slot.is_real for slot in evolve().input_schema] == [True, False]


def test_real_inputs_run_in_the_complex_dtype_if_the_op_needs_that():
    assert evolve().dtypes == (np.complex128,)
    assert_close(evolve()(np.pi, [[1]]), [[-1]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: evolve()(1j, [[1]]),
        lambda: evolve().jvp((1, [[1]]), (1j, None)),
        lambda: expm.jvp(([[1]],), ([[1j]],)),
        lambda: sk.ops.eigvalsh.vjp(([[1j]],), [1j]),
        lambda: sk.ops.logeig([[1j]]),
    ],
)
def test_a_complex_value_is_never_cut_to_its_real_part(call):
    with pytest.raises(sk.DTypeError, match="must hold real numbers"):
        call()


def test_only_a_holomorphic_op_has_a_jacobian(rng):
    A = normal(rng, 5, 2, 2, dtype="D")
    expected = -np.einsum("bik,blj->bijkl", *[np.linalg.inv(A)] * 2).reshape(5, 4, 4)
    for mode in ("forward", "reverse"):
        assert_close(sk.ops.inv.jacobian(A, mode=mode).array, expected)
    with pytest.raises(sk.DTypeError, match="cholesky is not holomorphic in the complex X"):
        sk.ops.cholesky.jacobian(A)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_layouts_and_dtypes(dtype, rng):
    A = normal(rng, 21, 3, 3, dtype=dtype).astype(dtype)
    for layout in (np.asfortranarray, lambda x: x.astype(x.dtype.newbyteorder())):
        assert_array_equal(expm(layout(A), out=layout(0 * A)), expm(A))
    assert_array_equal(sk.ops.matmul(A, np.eye(3, dtype="i1")), A)
    assert scale(1j, scale=2) == 2j
    assert scale(A).dtype == dtype


def test_a_real_op_can_be_built_for_complex_dtypes(rng):
    gram = sk.define("(2,2)->(2,2)", name="gram")(lambda A: A.H * A)
    A = normal(rng, 2, 2, dtype="D")
    op = sk.compile(gram, dtypes=["complex128"], modes=["forward"])
    assert_close(op(A), A.conj().T @ A)
    with pytest.raises(sk.DefinitionError, match="stored without a program for real inputs"):
        sk.compile(sk.Op(op._folder), dtypes=["float64"])


def ladder(m, x, y):
    impedance = 0
    for stage in range(12):
        impedance = 1 / (y + m.j * x * (stage + 1) + impedance)
    return m.re(impedance)


# SymPy's own real forms of these cancel, take other branches, or grow exponentially.
REAL_THROUGH_COMPLEX = [
    (lambda m, x, y: m.re(m.asinh(m.j * y + x)), (0.5, 4)),
    (lambda m, x, y: x * abs(m.sqrt((m.j * y) ** 2 + 1)), (0.5, 4)),
    (lambda m, x, y: m.re((x + m.j * y) ** 50), (0.6875, 0.71875)),
    (lambda m, x, y: m.re(m.cot(x + m.j * y)), (2**-20, 2**-21)),
    (lambda m, x, y: m.re(m.tanh(x + m.j * y)) * y, (50, 1)),
    (lambda m, x, y: m.arg(x + m.j) * y, (-2, 3)),
    (lambda m, x, y: m.re(m.exp(m.j * y * m.sqrt(x))), (-2, 0.5)),
    (lambda m, x, y: m.im(m.j + m.sqrt(-m.sqrt(x)) * m.log(y)), (2, -3)),
    (ladder, (0.75, 1)),
]


def test_complex_scalars_inside_a_real_op():
    in_sympy = SimpleNamespace(**vars(sp), j=I)
    functions, points = zip(*REAL_THROUGH_COMPLEX, strict=True)
    op = sk.compile(
        sk.define("({0}),({0})->({0})".format(len(points)))(
            lambda x, y: sp.Matrix([f(in_sympy, x[at], y[at]) for at, f in enumerate(functions)])
        )
    )
    for dtype, tolerance in (("float32", 1e-4), ("float64", 1e-13)):
        inputs = tuple(np.array(points, dtype).T)
        found = np.array([op(*inputs), *op.vjp(inputs, 1.0)])
        assert found.dtype == dtype
        for (f, point), own in zip(REAL_THROUGH_COMPLEX, found.T, strict=True):
            with mpmath.workdps(50):
                orders = ((0, 0), (1, 0), (0, 1))
                expected = [float(mpmath.diff(partial(f, mpmath), point, n)) for n in orders]
            assert abs(own - expected).max() <= tolerance * max(map(abs, expected))


def test_complex_scalars_beside_the_routines_of_a_real_op(rng):
    @sk.define("(n,n),()->(n,n)", dtypes=["float64"])
    def damped(A, w):
        return sy.solve(sy.expm(A), A) * abs(1 / (1 + I * w))

    A = normal(rng, 3, 3)
    unit = scipy.linalg.expm(-A) @ A
    for op in each_kernel(sk.compile(damped)):
        assert_close(op(A, 0.75), 0.8 * unit)
        assert_close(op.vjp((A, 0.75), 1.0)[1], -0.75 * 0.8**3 * unit.sum())


def test_the_parts_of_a_real_function_outside_its_domain():
    parts = sk.jit(sk.define("()->(),()")(lambda x: (sp.im(sp.log(x)), sp.im(2 * sp.sqrt(x)))))
    assert_close(parts(-4.0), (np.pi, 4))
    unknown = sk.jit(sk.define("()->()")(lambda x: sp.im(sp.asin(x))))
    assert unknown(0.5) == 0
    with pytest.warns(RuntimeWarning, match="invalid value"):
        assert np.isnan(unknown(4.0))


def test_a_rule_that_calls_its_own_definition_is_traced_again():
    growth = sk.define("()->()", name="growth")(lambda x: sp.exp(x))
    growth.defjvp(lambda x, dx: 2 * growth(x) * dx)  # Doubled, to tell it from the derived one.
    z = 0.3 + 0.4j
    value, slope = sk.compile(growth, dtypes=["complex128"], modes=["jvp"]).jvp((z,), (1.0,))
    assert_close(value, np.exp(z))
    assert_close(slope, 2 * np.exp(z))


def test_a_rule_that_has_changed_is_not_traced_again():
    factor = 2
    same = sk.define("()->()", name="same")(lambda x: x)
    same.defjvp(lambda x, dx: factor * dx)
    factor = 3
    with pytest.raises(sk.DefinitionError, match="the rule of same has changed"):
        sk.compile(same, dtypes=["complex128"])


def test_a_function_that_has_changed_is_not_traced_again():
    factor = 2
    times = sk.define("()->()")(lambda x: factor * x)
    factor = 3
    with pytest.raises(sk.DefinitionError, match="has changed since it was defined"):
        sk.compile(times, dtypes=["complex128"])


@pytest.mark.parametrize(
    "f", [sp.floor, sp.erf, lambda z: sp.Max(z, 1), lambda z: sy.where(z > 0, 1, 0)]
)
def test_a_function_of_real_numbers_is_refused(f):
    with pytest.raises(sk.DefinitionError, match="needs real operands"):
        sk.define("()->()", dtypes=COMPLEX)(lambda z: f(z))
