"""SymPy's routines on traced values are right or refused, and tracing leaves SymPy as it was."""

import copy
import threading
from functools import cache, reduce

import numpy as np
import pytest
import sympy as sp
from support import compile64

import symkern as sk
from symkern import symbolic as sy
from symkern.symbolic.primitives import exponential, indexing, matrices, scalars
from symkern.symbolic.programs.builder import Builder

s, k = sp.symbols("s k")
ROTATION = sp.Matrix([[sp.cos(s), -sp.sin(s)], [sp.sin(s), sp.cos(s)]])
IN_YEARS = 1 / (1 + sp.exp(-0.5 * (s - 2010)))


@sk.define("(2)->(2)")
def shear(v):
    return sp.Matrix([v[0] + v[1] ** 2, v[1]])


def in_entries_of(y):
    return sp.Matrix([y[0] * y[1]]).jacobian(sp.Matrix(y))[1]


# At x = 1, y = 2, v = (3, 4) and A = [[1, 2], [3, 4]], with the results worked out by hand.
RIGHT = {
    "simplify": (lambda x, **_: sp.simplify((x**2 - 1) / (x - 1)), 2),
    "simplify a matrix": (
        lambda x, **_: sp.simplify(ROTATION.subs(s, x).T * ROTATION.subs(s, x))[0],
        1,
    ),
    "cancel": (lambda x, **_: sp.cancel((x**3 - 1) / (x - 1)), 3),
    "simplify beside a matrix": (lambda y, A, **_: sp.simplify(sp.Matrix(A * y).inv())[0], -1),
    "an immutable matrix": (
        lambda x, y, **_: (x * sp.ImmutableMatrix([y, 1]) * y / (x + y))[1],
        2 / 3,
    ),
    "terms": (lambda x, y, **_: sum(each**2 for each in sp.Add.make_args(x + y + 3)), 14),
    "a constant as a number": (lambda x, **_: int((x + 2) - x) * x, 2),
    "subs at a factor that cancels": (lambda x, y, **_: (x**2 * y / x).subs(x, 0) + y, 2),
    "diff of a kink, expanded": (lambda y, **_: sp.expand((sp.Max(y, 0) ** 3).diff(y, 2)), 12),
    "summation in an input": (lambda x, v, **_: sp.summation((v * x).norm(), (x, 1, 3)), 30),
    "fraction": (lambda x, y, **_: sp.fraction(x / (y + 1))[1], 3),
    "FunctionMatrix": (lambda y, **_: sp.FunctionMatrix(2, 2, sp.Lambda((s, k), k * y))[0, -1], 2),
    "coeff": (lambda x, y, **_: sp.expand((x + y) ** 2).coeff(x), 4),
    "Poly": (lambda x, y, **_: sp.Poly((x + y) ** 3, x).all_coeffs()[2], 12),
    "series": (lambda x, y, **_: sp.series(sp.sin(x * y) / x, x, 0, 3).removeO(), 2 - 8 / 6),
    "limit": (lambda x, y, **_: sp.limit(sp.sin(x * y) / x, x, 0), 2),
    "integrate": (lambda x, y, **_: sp.integrate(x * y + 3 * x**2, x), 2),
    "integrate in a symbol": (lambda x, y, **_: sp.integrate((x + y) * s, (s, 0, y)), 6),
    "integrate in an entry": (lambda v, **_: sp.integrate(v[0] * v[1], (v[0], 0, 1)), 2),
    "integrate beside a matrix": (lambda x, A, **_: sp.integrate(A.det() * x**3, (x, 0, 2)), -8),
    "solve": (lambda x, y, **_: sp.solve(x * y - 3, x)[0], 1.5),
    "solve an equation": (lambda y, v, **_: sp.solve(sp.Eq(s * y, v.norm()), s)[0], 2.5),
    "solve for a norm": (lambda y, v, **_: sp.solve(y * v.norm() - 1, v.norm())[0], 0.5),
    "real parts": (lambda v, **_: sp.Abs(v[0] + sp.I * v[1]) + sp.re(sp.I * v[0]), 5),
    "a copy": (lambda x, A, **_: copy.deepcopy(A).trace() + copy.deepcopy(x * x).diff(x), 7),
    "a decided test": (lambda x, y, **_: x if y**2 >= 0 else y, 1),
    "a polynomial by name": (lambda y, **_: sp.legendre(2, y), 5.5),
    "a pivot that is 0": (
        lambda x, y, **_: sp.Matrix([[x - x, y], [y, x]]).LUsolve(sp.Matrix([y, 5]))[0],
        2,
    ),
    "an explicit inverse": (lambda x, y, **_: sp.Matrix([[x * x, y], [0, x + y]]).inv()[1], -2 / 3),
    "a formula from outside": (lambda y, **_: IN_YEARS.subs(s, 2008 + y), 0.5),
    "NumPy's scalars": (lambda x, y, **_: np.float64(3) * (x + y) / np.float64(2), 4.5),
    "diff in a determinant": (lambda A, **_: sp.diff((A.det() - 1) ** 2, A.det()), -6),
    "diff in a trace": (lambda A, **_: sp.diff(sp.Trace(A) ** 2, sp.Trace(A)), 10),
    "diff in a norm": (lambda y, v, **_: sp.diff(y * v.norm() ** 2, y, v.norm()), 10),
    "diff in a result's entries": (lambda v, **_: in_entries_of(shear(v)), 19),
    "diff in a negated matrix": (lambda v, **_: sp.diff((v + (-v)).dot(v), -v)[1], 4),
    "jacobian of a product": (lambda v, A, **_: (A * v).jacobian(v)[1, 0], 3),
    "the root of a fourth power": (lambda x, **_: sp.diff(sp.sqrt((x - 1) ** 4), x, 2), 2),
    "diff and then simplify": (lambda x, v, **_: sp.factor(sp.diff(v.dot(v) * x**2, x)), 50),
    "diff of a trace": (lambda x, A, **_: sp.expand(sp.diff(sp.Trace(A * x) * x, x)), 10),
    "subs of a matrix": (lambda v, **_: (v[1] ** 2).subs(v, 2 * v), 64),
    "subs of an entry": (lambda y, v, **_: (v.dot(v) + v[1]).subs(v[0], y), 24),
    "subs of a slice": (lambda v, A, **_: (v.dot(v) * v[0]).subs(v[:1], A[:1, 1:]), 40),
    "subs at once": (
        lambda v, **_: (v.dot(v) * v[0]).subs({v[0]: v[1], v[1]: 1}, simultaneous=True),
        68,
    ),
    "subs in turn": (lambda x, y, A, **_: (A * x)[0, 1].subs([(x, y), (y, 5)]), 10),
    "subs of a product": (lambda x, y, **_: (x * y * 3 + 1).subs(x * y, 5), 16),
    "subs and integrate": (lambda x, y, **_: sp.integrate((x * y).subs(x, s), (s, 0, 3)), 9),
}


@cache
def results():
    def nested(f):
        # A definition each, since one routine changes how its whole definition is traced.
        return sk.define("(),(),(2),(2,2)->()")(lambda x, y, v, A: f(x=x, y=y, v=v, A=A))

    parts = [nested(f) for f, _ in RIGHT.values()]
    signature = "(),(),(2),(2,2)->" + ",".join(["()"] * len(parts))
    whole = sk.define(signature, modes=["forward"])(
        lambda x, y, v, A: [part(x, y, v, A) for part in parts]
    )
    return dict(zip(RIGHT, compile64(whole)(1, 2, [3, 4], [[1, 2], [3, 4]]), strict=True))


@pytest.mark.parametrize("name", RIGHT)
def test_a_routine_is_right(name):
    assert results()[name] == pytest.approx(RIGHT[name][1], rel=1e-15)


def test_guards_survive_a_second_trace():
    @sk.define("()->(),()", modes=["forward"])
    def guarded(x):
        area = sp.integrate(sp.exp(-s * (x**2 + 1)), (s, 0, sp.oo))
        return sy.where(sp.Eq(x, x), area, 7), sp.Piecewise((x, abs(x) < sp.oo), (8, True))

    np.testing.assert_equal(compile64(guarded)([1, np.nan, np.inf]), ([0.5, 7, 0], [1, 8, 8]))


def test_two_indices_may_name_one_entry():
    @sk.define("(n)->(),()", modes=["forward"])
    def aliased(v):
        return sp.diff(v[1] ** 2, v[-2]), (v[1] ** 2).subs(v[-2], 5)

    assert compile64(aliased)([1, 2, 3]) == (4, 25)
    assert compile64(aliased)([1, 2, 3, 4]) == (0, 4)


@sk.define("()->()")
def of_a_vector(x):
    return sy.norm(sp.Matrix([x, 1]))


def leaking(v):
    seen = []
    sy.elementwise(lambda a: seen.append(a) or a, v)
    return seen[0]


MIXED = "must not mix its argument into a matrix"
REFUSED = [
    (lambda t, v, A: sp.integrate(sy.expm(A * t)[0, 0], (t, 0, 1)), "result of a matrix operation"),
    (lambda t, v, A: sp.integrate(v.dot(v), v[0]), "matrix operation"),
    (lambda t, v, A: sp.integrate(sp.Trace(A * t), t), "matrix operation"),
    (lambda t, v, A: sp.series(sy.expm(A * t)[0, 0], t, 0, 3), "result of a matrix operation"),
    (lambda t, v, A: sp.limit((A * t).det() / t, t, 0), "result of a matrix operation"),
    (lambda t, v, A: sp.solve((A * t).det() * t - 1, t)[0], "IndexError"),
    (lambda t, v, A: (v.dot(v) + v[0] ** 2).coeff(v[0], 2), "result of a matrix operation"),
    (lambda t, v, A: sp.diff(sp.sin(t * v[0]), t * v[0]), r"sy\.grad"),
    (lambda t, v, A: sp.diff(A * v, v)[0, 0], r"sy\.jacobian"),
    (lambda t, v, A: sp.Sum(sp.diff(v.norm(), v[k]), (k, 0, 1)), r"sp\.diff\(f, v\)\[k, 0\]"),
    (lambda t, v, A: v.norm().subs(v, A), "cannot substitute a n×n matrix for a n×1"),
    (lambda t, v, A: sp.Integral(sp.exp(sp.sin(t * s)), (s, 0, 1)), "quadrature"),
    (lambda t, v, A: A[:, t][0], "an index must be an integer"),
    (lambda t, v, A: sp.Symbol("t") + t, "assumptions"),
    (lambda t, v, A: t * (t > 0), "A condition is not a number"),
    (lambda t, v, A: sp.polygamma(t, 2), "no derivative in its order"),
    (lambda t, v, A: sy.spectral(lambda a: sy.norm(sp.Matrix([a, 1])), A)[0, 0], MIXED),
    (lambda t, v, A: leaking(v), "used outside that function"),
]


@pytest.mark.parametrize(
    ("function", "in_numpy"),
    [
        (lambda a, v: sy.norm(sp.Matrix([a, 1])), lambda v: np.hypot(v, 1)),
        (
            lambda a, v: sp.Sum((a - v[k]) ** 2, (k, 0, v.rows - 1)),
            lambda v: ((v[:, None] - v) ** 2).sum(axis=1),
        ),
        (lambda a, v: sy.sum(a * v), lambda v: v * v.sum()),
        (lambda a, v: sy.expm(a * sp.Identity(2))[0, 0], np.exp),
        (
            lambda a, v: of_a_vector(a),
            lambda v: np.hypot(v, 1),
        ),
    ],
)
def test_a_function_of_an_entry_may_use_it_in_a_matrix(function, in_numpy):
    definition = sk.define("(n)->(n)")(lambda v: v.applyfunc(lambda a: function(a, v)))
    v = np.array([0.5, -2, 3])
    np.testing.assert_allclose(definition.evaluate(v), in_numpy(v), rtol=1e-14)


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_a_routine_is_refused(function, message):
    with pytest.raises(sk.DefinitionError, match=message):
        sk.define("(),(n),(n,n)->()")(function)


def test_a_result_has_the_sizes_of_plain_symbols():
    n = sp.Symbol("n", integer=True, positive=True)
    A = sp.MatrixSymbol("A", n, n)
    assert sk.from_sympy("f", A, sp.BlockMatrix([[A], [sy.expm(A)]])).signature == "(n,n)->(2*n,n)"


def test_from_sympy_names_the_cause():
    t, x = sp.Symbol("t"), sp.Symbol("x", real=True)
    q, A = sp.Function("q")(t), sp.MatrixSymbol("A", 2, 2)
    with pytest.raises(sk.DefinitionError, match="assumptions"):
        sk.from_sympy("f", x, sp.Symbol("x") + 1)
    with pytest.raises(sk.DefinitionError, match="not among the arguments"):
        sk.from_sympy("f", [t, q], q.diff(t))
    with pytest.raises(sk.DefinitionError, match=r"sy\.grad"):
        sp.Trace(sy.expm(A)).diff(A)


ORDINARY = [
    lambda t, v, A: (sp.Matrix([[t * t, 1], [-t, v[0] / t]]) ** 2 / (t + 1) + sp.eye(2) * t)[1],
    lambda t, v, A: sp.Matrix([2 * t, 1, v[0]]).cross(sp.Matrix([t, t - 1, 1])).normalized()[0],
    lambda t, v, A: sp.Matrix([[2 * t, 1], [1, t + 1]]).inv().det(),
    lambda t, v, A: sp.Matrix([[2 * t, 1], [1, t + 1]]).LUsolve(sp.Matrix([t * t, 1]))[0],
    lambda t, v, A: sp.Matrix([[2 * t, 1], [1, t + 1]]).solve(sp.Matrix([t * t, 1]))[0],
    lambda t, v, A: sp.trace(sp.Identity(2) * (2 * t) + sp.OneMatrix(2, 2) / (t * t) - A),
    lambda t, v, A: sp.BlockMatrix([[A, sp.Matrix([2 * t, 1])]])[0, -1],
    lambda t, v, A: sp.Sum(sp.sin(t) * v[k] ** 2, (k, 0, 1)) / 2,
    lambda t, v, A: sp.hessian(sp.sin(t * v[0]), [t, v[0]]).subs(t, 2 * t)[1],
    lambda t, v, A: sp.simplify(sp.sin(t) ** 2 + sp.cos(t) ** 2) * sp.Derivative(t**3, t).doit(),
    lambda t, v, A: sp.Matrix.vstack(sp.rot_axis3(2 * t), sp.diag(t + 1, 1, 2)).T.norm(),
    lambda t, v, A: len(f"{t * t} {sp.Matrix([t + 1])!r}") * t,
]


@pytest.mark.parametrize("function", ORDINARY)
def test_ordinary_work_is_traced_once(function):
    """A second trace would leave the definition's other scalars to SymPy's rewriting."""
    runs = []
    sk.define("(),(2),(2,2)->()")(lambda t, v, A: runs.append(t) or function(t, v, A))
    assert len(runs) == 1


def test_sympy_is_as_before_in_other_threads_and_afterwards():
    def state():
        return {each: dict(vars(each)) for each in (sp.Add, sp.Pow, sp.Basic, type(sp.exp))}

    before, seen = state(), []

    def failing(x):
        thread = threading.Thread(target=lambda: seen.append(sp.exp(x + 1)))
        thread.start()
        thread.join()
        seen.append(sp.exp(s) * sp.exp(s))
        raise KeyError("on purpose")

    with pytest.raises(sk.DefinitionError, match="on purpose"):
        sk.define("()->()")(failing)
    assert isinstance(seen[0], sp.exp) and seen[1] == sp.exp(2 * s)
    assert state() == before


def test_nested_extrema_share_a_tie_equally():
    op = compile64(sk.define("(3)->()")(lambda v: sp.Max(sp.Max(v[0], v[1]), v[2])))
    assert op.vjp((np.ones(3),), 3.0)[0].tolist() == [1, 1, 1]


_0, _1, _2, _3 = map(sp.Integer, range(4))
SECOND_ROW = indexing.Placement((_1, _0))


@pytest.mark.parametrize(
    ("primitive", "shapes"),
    [
        (indexing.Assemble((SECOND_ROW,), (_2, _1)), [(_2, _1)]),
        (indexing.Window(SECOND_ROW, (_3, _1)), [(_3, _1)]),
        (indexing.Window(SECOND_ROW, ()), [()]),
        (indexing.Regroup((_2, _2), (0, 1), (_2, _2)), [(_3, _1)]),
        (matrices.Fill((_2, _2)), [(_3, _1)]),
        (matrices.Identity(_2), [(_2, _2)]),
        (exponential.EXPM_FRECHET, [(_2, _2), (_3, _3)]),
        (scalars.LOG, [(), ()]),
    ],
)
def test_the_builder_checks_every_operand(primitive, shapes):
    builder = Builder()
    with pytest.raises(sk.DefinitionError):
        builder.apply(primitive, *(builder.add_input("x", shape) for shape in shapes))


NEWTON_STEP = s - (sp.exp(s) + s - 2) / (sp.exp(s) + 1)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: sp.Piecewise((x / 2, (x > 1) & (x < 9)), (sp.Max(x, 0) + 1, True)),
        lambda x: NEWTON_STEP.subs(s, x),
        lambda x: sp.Piecewise((s / 2, s > 1), (3 * s + 1, True)).subs(s, x),
        lambda x: sp.Matrix([[x, 1], [2, x + 3]]).inv()[0],
        lambda x: sp.legendre(3, x) + sp.Sum(x * k, (k, 1, 2)),
        lambda x: x - sy.grad(lambda a: sp.exp(a * x), x),
    ],
)
def test_a_step_of_a_loop_does_not_walk_the_earlier_ones(step, monkeypatch):
    walked, ancestors = [], Builder.ancestors

    def counted(*arguments, **options):
        walked.append(len(found := ancestors(*arguments, **options)))
        return found

    def walk_of(steps):
        walked.clear()
        sk.define("()->()")(lambda x: reduce(lambda at, _: step(at), range(steps), x))
        return sum(walked)

    monkeypatch.setattr(Builder, "ancestors", counted)
    assert walk_of(60) < 2.5 * walk_of(30)
