"""Random matrix formulas, each one text that symkern and PyTorch both run.

Every step is well conditioned, so the two agree closely. Compiling takes seconds, so an op holds
many formulas and a failure is not shrunk.
"""

import random
import re
from collections import namedtuple
from functools import partial

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import symkern as sk
from symkern import symbolic as sy
from symkern.symbolic.programs.interpreter import Run

torch = pytest.importorskip("torch")

TOLERANCE = 1e-10
N = 3
SHAPES = {"A": (N, N), "B": (N, N), "x": (N,), "y": (N,), "w": (N,), "t": ()}
INTEGERS = {"k": (), "K": (N,)}
HIGHEST_ORDER, HIGHEST_SPECTRAL_ORDER = 4, 2
SCALAR = ()
REDUCTIONS = ["total", "prod", "amax", "amin", "logsumexp"]
STATISTICS = ["sigmoid", "softplus", "ndtr", "log_ndtr"]
INTO_AN_EXPRESSION = re.compile(r"[)\]]\[([^]]*-|[^]]*:)")

# Both sides run these too. Levels that differ keep eigenvalues apart, as PyTorch's rule needs.
HELPERS = """
def bounded(M):
    return M / sqrt(1 + dot(M, M))

def invertible(M):
    return bounded(M) + 2 * eye(M.shape[0])

def definite(M, levels):
    return bounded(M) @ bounded(M).T / 2 + DiagMatrix(levels)
"""


Case = namedtuple("Case", "text shape label definition")


def count(size):
    return N if size == "n" else size


class Writer:
    """Draws texts. A shape is () or a pair of 1, 2 and "n", and n is 3 when they run."""

    def __init__(self, rng, fixed, order):
        self.rng, self.fixed, self.order = rng, fixed, order
        self.bound = []

    def size(self, explicit=False):
        return self.rng.choice([1, 2, 2] if explicit and not self.fixed else [1, 2, "n", "n"])

    def is_explicit(self, shape):
        return self.fixed or "n" not in shape

    def index(self, size):
        return self.rng.randrange(-count(size), count(size))

    def varying_index(self, size):
        """An integer value in [-size, size)."""
        value = self.rng.choice(["k", f"K[{self.index('n')}, 0]", "argmax(y)", "(k - 1) // 2"])
        return value if size == "n" else f"({value} + 1) % {size}"

    def part(self, size):
        """A slice of this size, out of n."""
        options = {1: ["0:1", "1:2", "-1:", "-2:-1"], 2: [":2", "1:3", "-2:", "-3:-1"], "n": [":"]}
        return self.rng.choice(options[size])

    def leaf(self, shape):
        rng = self.rng
        if self.bound and rng.random() < 0.7:
            name, own = rng.choice(self.bound)
            if own == shape:
                return name
            entry = f"{name}[{self.index(own[0])}, {self.index(own[1])}]" if own else name
            return f"({entry} * {self.input(shape)})"
        return self.input(shape)

    def input(self, shape):
        vector, matrix = self.rng.choice("xxy"), self.rng.choice("AAB")
        if shape == SCALAR:
            entries = [f"{vector}[{self.index('n')}, 0]", f"{matrix}[{self.index('n')}, -1]"]
            return self.rng.choice(["t", *entries])
        if shape[1] == 1 and self.rng.random() < 0.8:
            return vector if shape[0] == "n" else f"{vector}[{self.part(shape[0])}, :]"
        if shape == ("n", "n"):
            return matrix
        return f"{matrix}[{self.part(shape[0])}, {self.part(shape[1])}]"

    def draw(self, shape, depth):
        if depth <= 0:
            return self.leaf(shape)

        def sub(*own):
            return self.draw(own, depth - self.rng.choice([1, 1, 2]))

        if self.order < HIGHEST_ORDER and self.rng.random() < 0.3:
            options = self.derivatives(shape, depth, sub)
        elif self.rng.random() < 0.4:
            options = self.arrays(*shape, sub) if shape else self.reductions(sub)
        else:
            options = self.matrices(*shape, sub) if shape else self.scalars(sub)
        return f"({self.rng.choice(list(options))()})"

    def scalars(self, sub):
        j, k, pick = self.size(), self.size(), self.rng.choice
        yield lambda: f"{sub()} {pick('+-*')} {sub()}"
        yield lambda: f"{pick(['sin', 'tanh'])}({sub()})"
        yield lambda: f"{sub()} / (2 + {sub()}**2)"
        yield lambda: f"{sub(j, k)}[{self.index(j)}, {self.index(k)}]"
        yield lambda: f"{sub('n', 'n')}[{self.index('n')}, {self.index('n')}]"
        yield lambda: f"trace({sub(k, k)})"
        yield lambda: f"total({sub(j, k)})"
        yield lambda: f"dot({sub(j, k)}, {sub(j, k)})"
        yield lambda: f"norm(invertible({sub(k, k)}))"
        yield lambda: f"{pick(['det', 'logabsdet'])}(invertible({sub(k, k)}))"
        yield lambda: f"{pick(['sin({})', '2**({})', 'Max({}, 0.1)']).format('x.T @ A @ y')}"

    def matrices(self, m, n, sub):
        k, pick = self.size(), self.rng.choice
        yield lambda: f"{sub(m, k)} @ {sub(k, n)}"
        yield lambda: f"{sub(m, n)} {pick('+-')} {sub(m, n)}"
        yield lambda: f"{sub(n, m)}.T"
        yield lambda: f"{sub()} * {sub(m, n)}"
        yield lambda: f"(x.T @ y) * {sub(m, n)}"
        yield lambda: f"{sub('n', 'n')}[{self.part(m)}, {self.part(n)}]"
        yield lambda: f"solve(invertible({sub(m, m)}), {sub(m, n)})"
        yield lambda: f"elementwise(lambda a, b: a * sin(b + t), {sub(m, n)}, {sub(m, n)})"
        yield lambda: f"elementwise(lambda a: tanh(a * {self.leaf(SCALAR)}), {sub(m, n)})"
        if m == 2:
            yield lambda: f"BlockMatrix([[{sub(1, n)}], [{sub(1, n)}]])"
        if n == 2:
            yield lambda: f"BlockMatrix([[{sub(m, 1)}, {sub(m, 1)}]])"
        if m == "n":
            yield lambda: f"BlockMatrix([[{self.leaf((m, n))}[1:, :]], [{sub(1, n)}]])"
        if self.is_explicit((m, n)):
            rows, columns = range(count(m)), range(count(n))
            entries = [
                [pick([sub, partial(self.leaf, SCALAR), lambda: "1"]) for _ in columns]
                for _ in rows
            ]
            yield lambda: f"Matrix({[[entry() for entry in row] for row in entries]})".replace(
                "'", ""
            )
            yield lambda: f"Matrix({sub(m, n)})"
        if m == n:
            yield lambda: f"DiagMatrix({sub(m, 1)})"
            yield lambda: f"expm(2 * bounded({sub(m, m)}))"
            levels = "w" if m == "n" else f"w[:{m}, :]"
            yield lambda: f"cholesky(definite({sub(m, m)}, {levels}))"
            if self.order <= HIGHEST_SPECTRAL_ORDER:
                f = pick(["log", "sqrt", "lambda e: sin(e * t)"])
                yield lambda: f"spectral({f}, definite({sub(m, m)}, {levels}))"

    def reductions(self, sub):
        j, k, pick, at = self.size(), self.size(), self.rng.choice, self.varying_index
        yield lambda: f"{pick(REDUCTIONS)}({sub(j, k)})"
        yield lambda: f"{sub(j, k)}[{at(j)}, {at(k)}]"
        yield lambda: f"{self.leaf(('n', 'n'))}[{at('n')}, {at('n')}]"
        yield lambda: f"{pick(STATISTICS)}({sub()})"
        yield lambda: f"logaddexp({sub()}, {sub()})"
        yield lambda: f"where({at('n')} > 0, {sub()}, k * {sub()})"
        yield lambda: f"interp({sub()} + 2.1, w, {sub('n', 1)})"

    def arrays(self, m, n, sub):
        k, pick, at = self.size(), self.rng.choice, self.varying_index
        yield lambda: f"cumsum({sub(m, n)}, {pick([0, 1])})"
        yield lambda: f"reshape({sub(n, m)}, {self.input((m, n))}.shape)"
        yield lambda: f"{pick(['tril', 'triu'])}({sub(m, n)}, {pick([0, 1, -1, 'k'])})"
        yield lambda: f"{pick(STATISTICS)}({sub(m, n)})"
        yield lambda: f"elementwise(lambda a, b: a * sin(b), {sub(m, 1)}, {sub(1, n)})"
        if m == 1:
            yield lambda: f"{pick(REDUCTIONS)}({sub(k, n)}, 0).T"
        if n == 1:
            yield lambda: f"{pick(REDUCTIONS)}({sub(m, k)}, 1)"
            yield lambda: f"column({sub(m, k)}, {at(k)})"
        if m == 2:
            yield lambda: f"vstack([{sub(1, n)}, {sub(1, n)}])"
        if n == 2:
            yield lambda: f"hstack([{sub(m, 1)}, {sub(m, 1)}])"
        if m == "n":
            yield lambda: f"rows({pick([sub(m, n), self.leaf((m, n))])}, K)"

    def body(self, shape, depth, orders, variable=None):
        """A subformula that will be differentiated so many more times."""
        before = self.bound, self.order
        self.bound, self.order = self.bound + [variable] * bool(variable), self.order + orders
        text = self.draw(shape, depth - 1)
        if variable:  # Else too many would be linear in it, or constant.
            text = f"sin({self.draw(SCALAR, 0)} + total({variable[0]})) * {text}"
        self.bound, self.order = before
        return text

    def derivatives(self, shape, depth, sub):
        z, pick = f"z{len(self.bound)}", self.rng.choice
        other = pick([SCALAR, (self.size(), 1), (self.size(), self.size())])

        def f(of, to, orders=1):
            return f"lambda {z}: {self.body(to, depth, orders, (z, of))}, {sub(*of)}"

        yield lambda: f"grad({f(shape, SCALAR)})"
        yield lambda: f"jvp({f(other, shape)}, {sub(*other)})[1]"
        yield lambda: f"vjp({f(shape, other)}, {sub(*other)})[1]"
        if shape and self.is_explicit(shape):
            m, n = shape
            yield lambda: f"jacobian({f(pick([(n, 1), (1, n)]), (m, 1))})"
            yield lambda: f"jacobian({f((2, 2), (2, 2))})[-{count(m)}:, :{count(n)}]"
            if m == n and self.order + 2 <= HIGHEST_ORDER:
                yield lambda: f"hessian({f((m, 1), SCALAR, 2)})"
        if self.bound:
            return
        # SymPy's own routines act on an input. The lambda only shows PyTorch where it is used.
        i, j = self.index("n"), self.index("n")
        yield lambda: f"diff(lambda t: t * {self.body(shape, depth, 1)}, t)"
        yield lambda: f"diff(lambda x: x[{i}, 0] * {self.body(shape, depth, 1)}, x, ({i}, 0))"
        yield lambda: f"diff(lambda A: A[{j}, {i}] * {self.body(shape, depth, 1)}, A, ({i}, {j}))"
        yield lambda: f"subs(lambda t: t * {sub(*shape)}, t, {sub()})"
        yield lambda: f"subs(lambda x: x[{i}, 0] * {sub(*shape)}, x, {pick(['2 * x', 'A @ y'])})"
        if shape == ("n", "n"):
            yield lambda: f"diff(lambda A: trace(A) * {self.body(SCALAR, depth, 1)}, A)"
        if self.fixed and shape and shape[1] == "n":
            yield lambda: f"matrix_jacobian(lambda x: {self.body((shape[0], 1), depth, 1)}, x)"


def symkern_names():
    names = "expm solve cholesky spectral elementwise norm dot grad jvp vjp jacobian hessian"
    names += " prod logsumexp cumsum argmax tril triu hstack vstack logaddexp interp where"
    return {
        **{name: getattr(sy, name) for name in (*names.split(), *STATISTICS)},
        "amax": sy.max,
        "amin": sy.min,
        "reshape": lambda M, shape: sy.hstack([M]).reshape(*shape),
        "column": lambda M, k: M[:, k],
        "rows": lambda M, K: M[K, :],
        **{name: getattr(sp, name) for name in ["sin", "tanh", "log", "sqrt", "Max", "Matrix"]},
        "BlockMatrix": sp.BlockMatrix,
        "DiagMatrix": sp.DiagMatrix,
        "eye": sp.Identity,
        "trace": sp.Trace,
        "total": sy.sum,
        "det": sp.Determinant,
        "logabsdet": lambda M: sy.slogdet(M)[1],
        "diff": lambda f, x, at=None: sp.diff(f(x), x[at] if at else x),
        "subs": lambda f, x, new: f(x).subs(x, new),
        "matrix_jacobian": lambda f, x: sp.Matrix(f(x)).jacobian(sp.Matrix(x)),
    }


def tensor(value):
    return torch.as_tensor(value, dtype=torch.float64)


def fresh(x):
    """The same value, as a variable that is told apart from x's other uses."""
    return x.clone() if x.requires_grad else x.clone().requires_grad_()


def pulled(y, x, g):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y, x, g.reshape(y.shape), create_graph=True, materialize_grads=True)[
        0
    ]


def torch_vjp(f, x, g):
    y = f(x := fresh(x))
    return y, pulled(y, x, g)


def torch_jvp(f, x, v):
    y = f(x := fresh(x))
    g = fresh(torch.zeros_like(y))
    return y, pulled(pulled(y, x, g), g, v)


def torch_grad(f, x):
    return torch_vjp(f, x, tensor(1))[1]


def torch_jacobian(f, x):
    y = f(x := fresh(x))
    return torch.stack([pulled(y, x, g).ravel() for g in tensor(np.eye(y.numel()))])


def torch_diff(f, x, at=None):
    if x.ndim and not at:
        return torch_grad(f, x)
    unit = torch.zeros_like(x)
    unit[at or ()] = 1
    return torch_jvp(f, x, unit)[1]


def torch_spectral(f, X):
    values, vectors = torch.linalg.eigh((X + X.T) / 2)
    return vectors * f(values) @ vectors.T


def torch_matrix(rows):
    if torch.is_tensor(rows):
        return rows
    return torch.stack([torch.stack([tensor(each).reshape(()) for each in row]) for row in rows])


def torch_reduction(f):
    return lambda M, axis=None: f(M.ravel(), 0) if axis is None else f(M, axis)[:, None]


def torch_interp(x, xs, ys):
    xs, ys, x = xs.ravel(), ys.ravel(), x.reshape(())
    right = min(max(int((xs <= x).sum()), 1), N - 1)
    share = ((x - xs[right - 1]) / (xs[right] - xs[right - 1])).clamp(0, 1)
    return torch.lerp(ys[right - 1], ys[right], share)


TORCH_NAMES = {
    **{name: torch_reduction(getattr(torch, name)) for name in REDUCTIONS[1:]},
    **{name: getattr(torch, name) for name in ("cumsum", "argmax", "hstack", "vstack", "reshape")},
    **{name: getattr(torch, name) for name in ("sigmoid", "logaddexp", "where")},
    **{name: getattr(torch.special, name) for name in ("ndtr", "log_ndtr")},
    "softplus": lambda a: torch.logaddexp(a, tensor(0)),
    "tril": lambda M, k: torch.tril(M, int(k)),
    "triu": lambda M, k: torch.triu(M, int(k)),
    "column": lambda M, k: M[:, k][:, None],
    "rows": lambda M, K: M[K.ravel()],
    "interp": torch_interp,
    **{name: getattr(torch, name) for name in ["sin", "tanh", "log", "sqrt", "trace"]},
    **{name: getattr(torch.linalg, name) for name in ("solve", "det", "norm")},
    "expm": lambda M: torch.linalg.matrix_exp(M.contiguous()),
    "cholesky": lambda X: torch.linalg.cholesky((X + X.T) / 2),
    "spectral": torch_spectral,
    "elementwise": lambda f, *matrices: f(*matrices),
    "dot": lambda a, b: (a * b).sum(),
    "grad": torch_grad,
    "jvp": torch_jvp,
    "vjp": torch_vjp,
    "jacobian": torch_jacobian,
    "hessian": lambda f, x: torch_jacobian(partial(torch_grad, f), x),
    "Max": lambda a, b: torch.maximum(a, tensor(b)),
    "Matrix": torch_matrix,
    "BlockMatrix": lambda rows: torch.vstack([torch.hstack(row) for row in rows]),
    "DiagMatrix": lambda v: torch.diag(v.ravel()),
    "eye": lambda n: tensor(np.eye(n)),
    "total": torch_reduction(torch.sum),
    "logabsdet": lambda M: torch.linalg.slogdet(M)[1],
    "diff": torch_diff,
    "subs": lambda f, x, new: f(new.reshape(x.shape)),
    "matrix_jacobian": torch_jacobian,
}


def run(text, names, inputs):
    names = names | dict(zip(SHAPES | INTEGERS, inputs, strict=True))
    exec(HELPERS, names)
    return eval(text, names)


def signature(shapes, fixed):
    outputs = ",".join(f"({','.join(map(str, shape))})" for shape in shapes)
    return f"(n,n),(n,n),(n),(n),(n),(),(),(n)->{outputs}".replace("n", str(N) if fixed else "n")


def by_define(text, shape, fixed):
    @sk.define(signature([shape], fixed), integer=list(INTEGERS))
    def formula(A, B, x, y, w, t, k, K):
        return run(text, symkern_names(), (A, B, x, y, w, t, k, K))

    return formula


def by_from_sympy(text, shape, fixed):
    n = N if fixed else sp.Symbol("n", integer=True, positive=True)
    arguments = [sp.MatrixSymbol(name, n, n if name.isupper() else 1) for name in "ABxyw"]
    arguments += [
        sp.Symbol("t", real=True),
        sp.Symbol("k", integer=True),
        sp.MatrixSymbol("K", n, 1),
    ]
    expression = run(text, symkern_names(), arguments)
    return sk.from_sympy("formula", arguments, expression, integer=list(INTEGERS))


def is_plain(text):
    """Whether SymPy alone makes the right expression of it.

    Outside a definition, it misreads a negative index into anything but a symbol, and cannot
    slice a slice of symbolic size. Nor has it NumPy's indexing by values.
    """
    routines = ("grad(", "jvp(", "vjp(", "jacobian(", "hessian(", "diff(", "subs(", "x.T @")
    routines += ("reshape(", "column(", "rows(", "argmax(", "K[", "[k", "(k ", ", k]")
    return not any(each in text for each in routines) and not INTO_AN_EXPRESSION.search(text)


def expected_results(text, inputs, tangents, cotangent):
    leaves = [tensor(x).requires_grad_() for x in inputs[: len(SHAPES)]]
    arguments = [*leaves, *map(torch.as_tensor, inputs[len(SHAPES) :])]
    y = run(text, TORCH_NAMES, [x[:, None] if x.ndim == 1 else x for x in arguments])
    y, g = y.reshape(cotangent.shape), tensor(cotangent).requires_grad_()
    gradients = [pulled(y, x, g) for x in leaves]
    along = sum((each * tensor(v)).sum() for each, v in zip(gradients, tangents, strict=False))
    jvp, *hvp = (pulled(along, each, tensor(1)) for each in (g, *leaves))
    return {"value": [y], "jvp": [jvp], "vjp": gradients, "hvp": hvp}


def traced(formulas, fixed):
    for text, shape in formulas:
        for route in [by_define, by_from_sympy][: 1 + is_plain(text)]:
            label = f"{text} {route.__name__}, {fixed=}"
            try:
                yield Case(text, shape, label, route(text, shape, fixed))
            except Exception as error:
                error.add_note(label)
                raise


def draw_inputs(rng):
    inputs = {name: 0.7 * rng.normal(size=shape) for name, shape in SHAPES.items()}
    integers = [np.asarray(rng.integers(-N, N, shape)) for shape in INTEGERS.values()]
    return [*(inputs | {"w": np.arange(1.0, N + 1)}).values(), *integers]


def agree(found, expected):
    ours = np.concatenate([np.ravel(each) for each in found if each is not None]).astype(float)
    right = torch.cat([each.ravel() for each in expected]).detach().numpy()
    scale = 1 + np.abs(right).max()
    return ours.shape == right.shape and np.abs(ours - right).max() <= TOLERANCE * scale


def faults_of(formulas, fixed, order, seed):
    cases = list(traced(formulas, fixed))

    @sk.define(
        signature([case.shape for case in cases], fixed),
        dtypes=["float64"],
        modes=["jvp", "vjp", "hvp"][: 1 + order],
        integer=list(INTEGERS),
    )
    def together(A, B, x, y, w, t, k, K):
        return [case.definition(A, B, x, y, w, t, k, K) for case in cases]

    op, rng = sk.compile(together), np.random.default_rng(seed)
    inputs, tangents = draw_inputs(rng), draw_inputs(rng)[: len(SHAPES)] + [None] * len(INTEGERS)
    values, moved = op.jvp(inputs, tangents)
    for at, case in enumerate(cases):
        seeds = [rng.normal(size=y.shape) if i == at else None for i, y in enumerate(values)]
        found = {"value": [op(*inputs)[at]], "jvp": [moved[at]], "vjp": op.vjp(inputs, seeds)}
        if order == 2:
            found["hvp"] = op.hvp(inputs, tangents, seeds)
        expected = expected_results(case.text, inputs, tangents, seeds[at])
        if wrong := [mode for mode in found if not agree(found[mode], expected[mode])]:
            yield f"{case.label}: {', '.join(wrong)}"


def draw_formulas(seed, fixed, order, number):
    writer = Writer(random.Random(seed), fixed, order)
    shapes = [
        writer.rng.choice([SCALAR, ("n", "n"), (writer.size(), writer.size())])
        for _ in range(number)
    ]
    return [(writer.draw(shape, writer.rng.choice([2, 3])), shape) for shape in shapes]


few_seeds = settings(
    max_examples=max(1, settings().max_examples // 800),
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize(("fixed", "order", "number"), [(True, 1, 8), (False, 2, 3)])
@few_seeds
@given(seed=st.integers(0, 2**32))
def test_kernels_agree_with_pytorch(fixed, order, number, seed):
    faults = list(faults_of(draw_formulas(seed, fixed, order, number), fixed, order, seed))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("fixed", [True, False])
@few_seeds
@given(seed=st.integers(0, 2**32))
def test_traced_values_agree_with_pytorch(fixed, seed):
    """With no compiler, there is time for many more formulas."""
    inputs = [
        x[:, None] if np.ndim(x) == 1 else x for x in draw_inputs(np.random.default_rng(seed))
    ]
    exact, faults = [np.frompyfunc(mpmath.mpf, 1, 1)(np.float64(x)) for x in inputs], []
    for case in traced(draw_formulas(seed, fixed, 0, 100), fixed):
        with mpmath.workdps(30):
            found = Run(case.definition.program(), {"n": N}, exact).outputs
        if not agree(
            found, [run(case.text, TORCH_NAMES, (torch.as_tensor(np.asarray(x)) for x in inputs))]
        ):
            faults.append(case.label)
    assert not faults, "\n".join(faults)
