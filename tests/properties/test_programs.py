"""Random programs: every kernel agrees with mpmath, and each mode with the others.

Compiling takes seconds, so an op holds many programs and a failure is not shrunk.
"""

import numpy as np
import sympy as sp
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from support import ALL_TOLERANCES, assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy
from symkern.runtime.op import engine_of

PROGRAMS_IN_AN_OP = 6


def bounded(A):
    return A / (1 + sy.norm(A))


def definite(A):
    return bounded(A) * bounded(A).adjoint() + sp.Identity(A.rows)


def invertible(A):
    return bounded(A) + 2 * sp.Identity(A.rows)


# Of two scalars. `re` makes a complex one fit a function of real numbers.
SCALAR_STEPS = [
    lambda x, y: x + y,
    lambda x, y: x * y - 1,
    lambda x, y: x / (2 + abs(y) ** 2),
    lambda x, y: sp.sin(x) * sp.exp(-(abs(y) ** 2)),
    lambda x, y: sp.conjugate(x) * sp.tanh(sp.re(y)),
    lambda x, y: (1 + abs(x) ** 2) ** sp.cos(sp.re(y)),
    lambda x, y: sp.Max(sp.re(x), 0.3 * sp.re(y) + 0.1),
    lambda x, y: sp.atan2(sp.re(x), 2 + sp.erf(sp.re(y))),
    lambda x, y: sp.Piecewise((sp.log(sp.re(x) + 0.9), sp.re(x) > 0.1), (y, True)),
    lambda x, y: sy.stop_gradient(x) * y,
    lambda x, y: sp.loggamma(2 + sp.sinc(sp.re(x))) + y,
]
# Of two matrices, to a scalar.
REDUCTIONS = [
    lambda A, B: sp.Trace(A * B),
    lambda A, B: sy.dot(A, B),
    lambda A, B: A[0, -1] + sy.sum(B[1:, :]),
    lambda A, B: sy.norm(A + sp.Identity(A.rows)),
    lambda A, B: sp.Determinant(invertible(A)),
    lambda A, B: sp.Add(*sy.slogdet(invertible(B))),
    lambda A, B: sy.eigh(definite(A) + sp.OneMatrix(*A.shape))[0][-1],
]
# Of two matrices, a scalar, and a scalar step.
PLAIN_STEPS = [
    lambda A, B, x, f: A * B.T,
    lambda A, B, x, f: A - x * B.adjoint(),
    lambda A, B, x, f: (A * B).T * x + B,
    lambda A, B, x, f: sp.hadamard_product(A, B[::-1, :]),
    lambda A, B, x, f: sy.elementwise(f, A, B.T),
    lambda A, B, x, f: sy.elementwise(f, A, x),
    lambda A, B, x, f: sy.where(sp.re(x) > 0.2, A * A, B),
    lambda A, B, x, f: sp.DiagMatrix(sp.DiagonalOf(A)) * B + A[:, 0] * B[-1, :],
    lambda A, B, x, f: sp.BlockMatrix([[A[1:, :]], [B[:1, :]]]) + A,
    lambda A, B, x, f: sp.KroneckerProduct(A, sp.Matrix([[x, 1]]))[:, : A.cols],
    lambda A, B, x, f: (
        A[0, 1] * B + B[-1, 0] * sp.Identity(A.rows) - A[1, 1] * sp.OneMatrix(*A.shape)
    ),
    lambda A, B, x, f: sy.elementwise(f, A.T[::-1, :], B[1, 0]) / (2 + abs(B[0, 0])),
    lambda A, B, x, f: A[:, :2] * sp.Matrix([[x, B[0, 1]], [1, 0]]) * B[:, -2:].T - A,
    lambda A, B, x, f: (A * B)[:, 1:] * (B.T + A)[1:, :] + sp.Trace(A) * sp.DiagMatrix(B[0, :]),
    lambda A, B, x, f: sy.where(sp.re(A[0, 0]) > 0, A.T, x * B) * sy.stop_gradient(B),
    lambda A, B, x, f: A[:, :2] * sy.constant([[1, 2], [0, -1]]) * A[:2, :] + B,
]
ROUTINE_STEPS = [
    lambda A, B, x, f: sy.expm(bounded(A) * 3),
    lambda A, B, x, f: sy.solve(invertible(A).T, B),
    lambda A, B, x, f: invertible(A).I,
    lambda A, B, x, f: sy.solve_triangular(invertible(A), B, lower=False),
    lambda A, B, x, f: sy.cholesky(definite(A)),
    lambda A, B, x, f: sy.spectral(lambda e: sp.log(e) * x + sp.sqrt(e), definite(A)),
    lambda A, B, x, f: sy.spectral(lambda e: sp.tanh(e * sp.re(x)), A),
]
MATRIX_STEPS = PLAIN_STEPS + ROUTINE_STEPS

EARLIER = st.integers(0, 99)
STEP = st.tuples(
    *(st.integers(0, len(table) - 1) for table in (MATRIX_STEPS, REDUCTIONS, SCALAR_STEPS)),
    *[EARLIER] * 3,
)
PROGRAM = st.lists(STEP, min_size=1, max_size=3)


def run(program, matrices, scalars):
    """Each step adds a scalar and a matrix, from the last matrix and any earlier values."""
    for matrix_step, reduction, scalar_step, i, j, k in program:
        f, other = SCALAR_STEPS[scalar_step], matrices[i % len(matrices)]
        reduced = REDUCTIONS[reduction](bounded(matrices[j % len(matrices)]), bounded(other))
        scalars.append(f(reduced / (1 + abs(reduced)), scalars[k % len(scalars)]))
        matrix = MATRIX_STEPS[matrix_step](matrices[-1], other, scalars[-1], f)
        matrices.append(sy.elementwise(lambda entry: entry, matrix))  # Ours, for its slices.
    return matrices[-1]


def _check_guards(op, n, dtype):
    """Shared inputs, absent seeds and unwanted gradients skip work, and change nothing else."""
    rng, real = np.random.default_rng(0), np.finfo(dtype).dtype
    shapes, dtypes = [(19, n, n), (19, n, n), (19,), (19,)], [dtype, real] * 2
    for pinned in each_kernel(op, dtype, n=n):
        shared, present, wanted = rng.uniform(size=(3, 4)) < 0.5
        inputs = [
            (normal(rng, *shape[int(one) :], dtype=own) / 2).astype(own)
            for shape, own, one in zip(shapes, dtypes, shared, strict=True)
        ]
        whole = [np.broadcast_to(x, shape).copy() for x, shape in zip(inputs, shapes, strict=True)]
        values, moved = pinned.jvp(
            inputs, [x if there else None for x, there in zip(whole, present, strict=True)]
        )
        expected = pinned.jvp(whole, [x * there for x, there in zip(whole, present, strict=True)])
        assert_close(np.array([values, moved]), expected, ALL_TOLERANCES[dtype])
        seeds = [y if rng.uniform() < 0.5 else None for y in values]
        everything = pinned.vjp(
            whole, [0 * y if g is None else g for y, g in zip(values, seeds, strict=True)]
        )
        gradients = pinned.linearize(*inputs).vjp(*seeds, wrt=np.flatnonzero(wanted).tolist())
        for at in np.flatnonzero(wanted):
            total = everything[at].sum(axis=0) if shared[at] else everything[at]
            assert_close(gradients[at], total, 10 * ALL_TOLERANCES[dtype])


@settings(
    max_examples=max(2, settings().max_examples // 150),
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    programs=st.lists(
        PROGRAM, min_size=PROGRAMS_IN_AN_OP, max_size=PROGRAMS_IN_AN_OP, unique_by=tuple
    ),
    dtype=st.sampled_from(["float64", "complex128", "float32"]),
    n=st.integers(2, 4),
    second_order=st.booleans(),
)
def test_random_programs(programs, dtype, n, second_order):
    @sk.define(
        "(n,n),(n,n),(),()->" + ",".join(["(n,n)"] * len(programs)),
        sizes=[{"n": n}],
        dtypes=[dtype],
        real=["B", "y"],
        modes=["jvp", "vjp", *["hvp"] * second_order],
    )
    def random(A, B, x, y):
        return [run(program, [B, A], [x, y]) for program in programs]

    note(str(random.program()))
    op = sk.compile(random)
    report = sk.verify(op, sizes=[{"n": n}])
    report.raise_on_failure()
    _check_guards(op, n, dtype)
    assert len({row.kernel for row in report.rows}) == 3


@settings(
    max_examples=max(2, settings().max_examples // 75),
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    order=st.permutations(PLAIN_STEPS),
    scalar_steps=st.permutations(SCALAR_STEPS),
    mode=st.sampled_from(["jvp", "vjp"]),
)
def test_random_jacobians_written_out(order, scalar_steps, mode):
    @sk.define("(2,2),(2,2),()->(2,2)", dtypes=["float64"], modes=[mode])
    def random(A, B, x):
        for step, f in zip(order[:8], scalar_steps, strict=False):
            x = f(sp.Trace(bounded(A)), x)
            A, B = sy.elementwise(lambda entry: entry, step(bounded(A), B, x, f)), A
        return A

    note(str(random.program()))
    op = sk.compile(random)
    assert engine_of(op).kernels.with_jacobians
    sk.verify(op).raise_on_failure()
