"""Loops in every mode, against the same loops in Python under PyTorch's autograd."""

from collections import namedtuple
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from exporting import Exported
from support import assert_close, each_kernel, normal

import symkern as sk
from symkern import symbolic as sy
from symkern.symbolic.programs.drawing import to_dot

torch = pytest.importorskip("torch")

INPUTS = {"a": "", "x": "n", "A": "n,n", "u": "T", "U": "T,n", "S": "T,n,n", "k": "", "seen": "T"}
CASES = {}
State = namedtuple("State", ["level", "trend"])


def case(dims, in_torch):
    def register(function):
        CASES[function.__name__] = dims, function, in_torch
        return function

    return register


def looped(step, carry, xs, length=None, reverse=False):
    """sy.scan for PyTorch, with one y."""
    ys = [torch.zeros_like(step(carry, xs[0])[1])] * len(xs)
    for at in range(len(xs) if length is None else length)[:: -1 if reverse else 1]:
        carry, ys[at] = step(carry, xs[at])
    return carry, torch.stack(ys)


def smoothing(m, v):
    def step(state, y):
        level = state.level + v.a * m.sin(y - state.level) + state.trend
        return State(level, (level - state.level) / 2), level * y

    return step


@case("T", lambda v: looped(smoothing(torch, v), State(0, v.x[0]), v.u)[1])
def named_carries(v):
    return sy.scan(smoothing(sp, v), State(0, v.x[0]), v.u)[1]


@case("n", lambda v: looped(lambda z, M: (torch.tanh(M @ z + v.x), v.a), v.x, v.S, None, True)[0])
def backwards_over_a_stack(v):
    return sy.scan(lambda z, M: ((M * z + v.x).applyfunc(sp.tanh), None), v.x, v.S, reverse=True)[0]


@case("T,n", lambda v: looped(lambda z, r: (v.A @ z + r, z * r), v.x, v.U, v.k)[1])
def ragged_rows(v):
    return sy.scan(lambda z, r: (v.A * z + r, z.multiply_elementwise(r)), v.x, v.U, length=v.k)[1]


@case("", lambda v: looped(lambda c, y: (c * y + v.a, c), v.a, v.u[1:], v.k // 2, True)[1].sum())
def ragged_and_backwards(v):
    def step(c, y):
        return c * y + v.a, c

    return sy.sum(sy.scan(step, v.a, v.u[1:], length=v.k // 2, reverse=True)[1])


@case(
    "T,n,n",
    lambda v: torch.linalg.solve(v.A + 3 * torch.eye(len(v.A)), v.S.mT) * v.u[:, None, None],
)
def map_with_a_factorization_outside(v):
    return sy.map(lambda M, y: y * sy.solve(v.A + 3 * sp.Identity(v.A.rows), M.T), v.S, v.u)


@case("n,n", lambda v: v.S.sum(0) @ v.S[v.seen[0]] + v.S[-1])
def parts_of_a_stack(v):
    return sy.sum(v.S, axis=0) * v.S[v.seen[0]] + v.S[-1]


def swap(state, _):
    return (state[1].T, state[0] * 2), state[0][0, -1]


@case("n,n", lambda v: looped(swap, (v.A, v.S[0]), range(3))[0][0])
def carries_change_places(v):
    return sy.scan(swap, (v.A, v.S[0]), length=3)[0][0]


def filtered_in_torch(v):
    def step(belief, symbol):
        joint = v.A.exp().T @ belief * v.U[symbol] ** 2
        return joint / joint.sum(), joint.sum().log()

    return looped(step, v.x.exp(), v.seen)[1].sum()


@case("", filtered_in_torch)
def lookups_in_an_input(v):
    def step(belief, symbol):
        row = v.U[symbol, :].T.applyfunc(lambda each: each**2)
        joint = sp.hadamard_product(v.A.applyfunc(sp.exp).T * belief, row)
        return joint / sy.sum(joint), sp.log(sy.sum(joint))

    return sy.sum(sy.scan(step, v.x.applyfunc(sp.exp), v.seen)[1])


@case("", lambda v: ((v.U @ v.A)[v.seen, 0] * v.u.flip(0)).cumsum(0).sin().sum())
def a_counter_and_a_computed_table(v):
    def step(state, symbol):
        at, total = state
        total += (v.U * v.A)[symbol, 0] * v.u[-1 - at]
        return (at + 1, total), sp.sin(total)

    return sy.sum(sy.scan(step, (0, 0), v.seen)[1])


@case("", lambda v: (v.u[:, None] * ((v.U @ v.A)[v.seen, 0] + v.U[v.seen, 1])).sin().sum())
def tables_in_an_inner_loop(v):
    def term(y, symbol):
        return sp.sin(y * ((v.U * v.A)[symbol, 0] + v.U[symbol, 1]))

    return sy.sum(sy.map(lambda y: sy.sum(sy.map(lambda at: term(y, at), v.seen)), v.u))


def grown(start, factor):
    while start < 10:
        start = start * factor
    return start


@case(
    "T", lambda v: looped(lambda c, y: (grown(1 + c.sin() ** 2, 1.5 + y**2), c), v.a, v.u, v.k)[1]
)
def a_while_in_a_ragged_scan(v):
    def step(c, y):
        first = 1 + sp.sin(c) ** 2
        return sy.while_loop(lambda b: b < 10, lambda b: b * (1.5 + y**2), first, max_steps=50), c

    return sy.scan(step, v.a, v.u, length=v.k)[1]


def energy_in_torch(v, z):
    return looped(lambda c, y: (torch.sin(c * y + z @ z), c), v.a, v.u)[0]


def energy(v, z):
    return sy.scan(lambda c, y: (sp.sin(c * y + z.dot(z)), None), v.a, v.u)[0]


@case("n", lambda v: torch.func.grad(lambda z: energy_in_torch(v, z))(v.x))
def the_gradient_of_a_scan(v):
    return sy.grad(lambda z: energy(v, z), v.x)


@case("n,n", lambda v: torch.func.jacrev(lambda z: torch.sin(v.A @ z) * v.a)(v.x))
def a_jacobian_of_symbolic_size(v):
    return sy.jacobian(lambda z: (v.A * z).applyfunc(sp.sin) * v.a, v.x)


@case("n,n", lambda v: torch.func.jacrev(torch.func.grad(lambda z: (v.A @ z).cos().sum()))(v.x))
def a_hessian_of_symbolic_size(v):
    return sy.hessian(lambda z: sy.sum((v.A * z).applyfunc(sp.cos)), v.x)


@case("T", lambda v: (v.u[:, None] * v.x - 1).norm(dim=1))
def an_entry_in_a_matrix_expression(v):
    return v.u.applyfunc(lambda y: sy.norm(y * v.x - 1))


@case("", lambda v: sum(y.log() * v.a for y in v.u if y > 0) + 0 * v.a)
def steps_in_a_branch_not_taken(v):
    logarithms = sy.map(lambda y: sp.log(y) * v.a, v.u)
    return sy.sum(sy.where(v.u > 0, logarithms, 0))


@case("", lambda v: (v.u[:-1] ** 2).sum())
def a_lookup_for_the_next_step(v):
    return sy.sum(sy.scan(lambda c, at: (v.u[at + 1], c * c), v.u[0], sy.arange(v.u.rows - 1))[1])


@case("", lambda v: (v.u * v.a).sin().sum())
def a_carry_that_nothing_reads(v):
    def step(state, y):
        return (state[0] + sp.sin(y * v.a), sp.sqrt(state[1] - 9 - y * v.a)), None

    return sy.scan(step, (0, v.a), v.u)[0][0]


@case("", lambda v: v.u.sum() * v.a.log() if v.a > 0 else v.a)
def a_loop_in_a_branch_not_taken(v):
    total = sy.scan(lambda c, y: (c + y * sp.log(v.a), None), 0, v.u)[0]
    return sp.Piecewise((total, v.a > 0), (v.a, True))


@case("", lambda v: v.u[:1].sum() * v.a.sqrt() if v.a > 0 else 0 * v.a)
def a_loop_without_steps(v):
    count = sy.where(v.a > 0, 1, 0)
    return sy.scan(lambda c, y: (c + y * sp.sqrt(v.a), None), 0, v.u, length=count)[0]


@case("T", lambda v: torch.logaddexp(v.a, v.u))
def a_spelling_that_starts_outside(v):
    return sy.map(lambda y: sp.log(sp.exp(v.a + 800) + sp.exp(y + 800)) - 800, v.u)


def newton(f, z, solve):
    """Far more steps than it takes, so that the derivatives of every order have settled too."""
    for _ in range(12):
        z = z - solve(torch.func.jacrev(f)(z), f(z))
    return z


@case(
    "", lambda v: newton(lambda z: z + z.sin() * v.a.cos() / 2 - v.u[0], v.u[0], lambda d, r: r / d)
)
def a_scalar_root(v):
    return sy.root(lambda z: z + sp.sin(z) * sp.cos(v.a) / 2 - v.u[0], 0)


def contraction(v, z):
    return torch.tanh(v.A @ z) / 4 + v.x


@case("n", lambda v: newton(lambda z: contraction(v, z) - z, v.x, torch.linalg.solve))
def a_vector_root(v):
    return sy.root(lambda z: (v.A * z).applyfunc(sp.tanh) / 4 + v.x - z, v.x)


@case("n,n", lambda v: looped(lambda P, _: (v.A @ P @ v.A.T / 8 + v.S[0], v.a), v.A, range(80))[0])
def a_matrix_fixed_point(v):
    return sy.fixed_point(lambda P: v.A * P * v.A.T / 8 + v.S[0], v.S[0])


def define(names):
    def together(a, x, A, u, U, S, k, seen):
        v = SimpleNamespace(a=a, x=x, A=A, u=u, U=U, S=S, k=k, seen=seen)
        return tuple(CASES[name][1](v) for name in names)

    inputs = ",".join(f"({dims})" for dims in INPUTS.values())
    outputs = ",".join(f"({CASES[name][0]})" for name in names)
    options = {"dtypes": ["float64"], "modes": ["jvp", "vjp", "hvp"], "sizes": [{"n": 2}]}
    return sk.define(f"{inputs}->{outputs}", outputs=names, integer=["k", "seen"], **options)(
        together
    )


@cache
def compiled():
    return sk.compile(define(list(CASES)))


def sample(rng, n, batch=11, steps=5):
    sizes = {"n": n, "T": steps}
    shapes = [[sizes[dim] for dim in dims.split(",") if dim] for dims in INPUTS.values()]
    reals = [normal(rng, batch, *shape) / 2 for shape in shapes[:-2]]
    return [*reals, np.arange(batch) % (steps + 1), rng.integers(steps, size=(batch, steps))]


def by_torch(name, inputs, tangents, cotangent):
    """The value, the jvp, the vjp and the hvp of one item."""
    *reals, k, seen = (torch.tensor(each) for each in inputs)
    reals = [each.requires_grad_() for each in reals]
    value = CASES[name][2](
        SimpleNamespace(**dict(zip(INPUTS, [*reals, int(k), seen], strict=True)))
    )
    g = torch.tensor(cotangent, requires_grad=True)
    anchor = sum((each**2).sum() for each in (*reals, g)) * 0  # So that all have a gradient.
    pulled = torch.autograd.grad((value * g).sum() + anchor**2, reals, create_graph=True)
    along = sum((x * torch.tensor(v)).sum() for x, v in zip(pulled, tangents, strict=False))
    pushed, *second = torch.autograd.grad(along + anchor, [g, *reals])
    return [each.detach().numpy() for each in (value, pushed, *pulled, *second)]


def check(op, name, position, n, rng):
    inputs, tangents = sample(rng, n), [*sample(rng, n)[:-2], None, None]

    def own(results):
        return results[position] if op.num_outputs > 1 else results

    g = normal(rng, *own(op(*inputs)).shape)
    seeds = (
        [g if at == position else None for at in range(op.num_outputs)] if op.num_outputs > 1 else g
    )
    items = ([[x[at] for x in each] for each in (inputs, tangents[:-2])] for at in range(len(g)))
    expected = [by_torch(name, *item, own_g) for item, own_g in zip(items, g, strict=True)]
    for kernel in each_kernel(op, n=n):
        found = [*map(own, kernel.jvp(inputs, tangents)), *kernel.vjp(inputs, seeds)[:-2]]
        found += kernel.hvp(inputs, tangents, seeds)[:-2]
        for ours, theirs in zip(found, zip(*expected, strict=True), strict=True):
            assert_close(ours, np.array(theirs), 1e-11)
        for at in range(6):  # Guards skip the steps of the other inputs.
            alone = [x if position == at else None for position, x in enumerate(tangents)]
            assert_close(kernel.vjp(inputs, seeds, wrt=at)[at], found[2 + at], 1e-14)
            pushed = own(kernel.jvp(inputs, alone)[1])
            assert np.vdot(pushed, g) == pytest.approx(
                np.vdot(found[2 + at], tangents[at]), 1e-10, 1e-12
            )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("n", [2, 3])
def test_every_mode_on_every_kernel(name, n, rng):
    check(compiled(), name, list(CASES).index(name), n, rng)


def test_every_case_as_c(tmp_path, rng):
    exported = Exported(compiled().definition, tmp_path, n=2, T=5)
    inputs, tangents = ([each[3] for each in sample(rng, 2)] for _ in range(2))
    results = exported(*inputs, task="jvp", seeds=tangents[:-2])
    for at, name in enumerate(CASES):
        value, pushed = results[at :: len(CASES)]
        g = normal(rng, *value.shape)
        pulled = exported(*inputs, task="vjp", seeds=[*[None] * at, g])
        expected = by_torch(name, inputs, tangents[:-2], g)
        for found, right in zip([value, pushed, *pulled], expected, strict=False):
            assert_close(found, right, 1e-11)


def counting(a, _):
    return a + 1, None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: sy.scan(counting, v.a), "needs xs or a length"),
        (lambda v: sy.scan(counting, v.a, length=v.k), r"pass xs too, such as sy\.arange"),
        (lambda v: sy.scan(counting, v.a, length=-1), "integer from 0 to"),
        (lambda v: sy.scan(counting, v.a, v.u, length=v.a), "the length must be an integer"),
        (lambda v: sy.scan(counting, v.a, (v.u, v.x)), r"unequal lengths \[T, n\]"),
        (lambda v: sy.scan(counting, v.a, v.a), "and got a scalar"),
        (lambda v: sy.scan(lambda c, y: c + y, v.a, v.u), r"returns a pair \(carry, y\)"),
        (lambda v: sy.scan(lambda c, r: (c + r, None), 0, v.U), "makes it a n×1 matrix"),
        (lambda v: sy.scan(lambda c, y: ((c, y), None), 0, v.u), r"gives \(a value, a value\)"),
        (lambda v: sy.map(lambda y: v.S, v.u), "got a T×n×n stack"),
        (lambda v: sy.map(lambda y: y > 0, v.u), r"sy\.where\(condition, 1, 0\)"),
        (lambda v: sy.map(v.a, v.u), "takes a function"),
        (lambda v: 2 * v.S, r"sy\.map"),
        (lambda v: sy.norm(v.S), r"sy\.map"),
        (lambda v: sy.while_loop(lambda b: b, sp.sin, v.a, max_steps=9), "is one comparison"),
        (
            lambda v: sy.while_loop(lambda b: b > 0, sp.sin, v.a, max_steps=v.k),
            "max_steps is a size",
        ),
        (lambda v: sy.while_loop(lambda b: b != 3, sp.sin, v.a, max_steps=9), r"sp\.Ne"),
        (lambda v: sy.root(lambda z: z[0], v.x), "its function must give that"),
        (lambda v: sy.root(sp.sin, 0, tol=v.a), "tol is a fixed number"),
        (lambda v: sy.odeint(lambda t, y: y, v.a, v.A), "times is a vector"),
        (lambda v: sy.spd_mean(v.A), "a stack of square matrices"),
    ],
)
def test_what_is_refused(function, message, monkeypatch):
    monkeypatch.setitem(CASES, "refused", ("", function, None))
    with pytest.raises(sk.DefinitionError, match=message):
        define(["refused"])


@pytest.mark.parametrize("mode", ["forward", "vjp", "hvp"])
def test_a_program_shows_each_body_once(mode):
    program = define(["a_while_in_a_ragged_scan"]).program(mode)
    text, titles = str(program), list(program.titles.values())
    assert "counted_scan(step, T" in text and "while_loop(step_" in text
    assert [text.count(f"\n{title}(") for title in titles] == [1] * len(titles)
    assert (
        program.latex().count("return") - 1 == to_dot(program, "").count("subgraph") == len(titles)
    )
