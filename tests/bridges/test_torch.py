import copy
import functools
import inspect
import io

import numpy as np
import pytest
from support import (
    assert_close,
    cubes,
    indexed,
    indexed_by,
    indexed_inputs,
    misfit,
    misfit_in,
    mixed,
    mixed_inputs,
    run_script,
    running_product,
    several,
    taken_inputs,
)

import symkern as sk
from symkern._bridges.keys import make_known

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
# PyTorch warns of its own deprecated calls.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def reference(A, x, t, data, gain=2.0):
    y = gain * (torch.linalg.matrix_exp(A * t[..., None, None]) @ x[..., None])[..., 0]
    return y, ((y - data).conj() * (y - data)).real.sum(-1)


def both(rng, dtype="float64"):
    """Our function and PyTorch's, of the inputs that have derivatives; and those."""
    *inputs, data = map(torch.from_numpy, mixed_inputs(rng, dtype))
    function = sk.to_torch(mixed())
    return (
        lambda A, x, t: function(A, x, t, data, gain=0.5)[:2],
        lambda A, x, t: reference(A, x, t, data, 0.5),
        tuple(each.requires_grad_() for each in inputs),
    )


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_values_and_pytorchs_own_checks(dtype, rng):
    ours, theirs, inputs = both(rng, dtype)
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, inputs, check_fwd_over_rev=True)


def scalar(f):
    return lambda *inputs: f(*inputs)[1].sum()


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(scalar(f), (0, 1, 2)),
    "jvp": lambda f: lambda *x: torch.func.jvp(f, x, x),
    "vmap": lambda f: torch.func.vmap(f, (None, 0, None)),
    "vmap of grad": lambda f: torch.func.vmap(torch.func.grad(scalar(f), (0, 2)), (None, 0, None)),
    "grad of vmap": lambda f: torch.func.grad(scalar(torch.func.vmap(f, (None, None, 0)))),
    "jacrev": lambda f: torch.func.jacrev(f, (0, 2)),
    "jacfwd": lambda f: torch.func.jacfwd(f, (1, 2)),
    "hessian": lambda f: torch.func.hessian(scalar(f)),
    "jacrev of jacfwd": lambda f: torch.func.jacrev(torch.func.jacfwd(scalar(f))),
    "jacfwd of jacfwd": lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
    "hvp by double backward": lambda f: lambda *x: torch.autograd.functional.hvp(scalar(f), x, x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, rng):
    ours, theirs, inputs = both(rng)
    torch.testing.assert_close(TRANSFORMS[name](ours)(*inputs), TRANSFORMS[name](theirs)(*inputs))


def test_integers(rng):
    ours, theirs = sk.to_torch(indexed()), indexed_by(torch)
    P, x, k = map(torch.from_numpy, indexed_inputs(rng))
    transforms = [
        lambda f: lambda *x: tuple(f(*x)),
        lambda f: torch.func.grad(lambda *x: f(*x)[0].sum(), (0, 1)),
        lambda f: torch.func.hessian(lambda *x: f(*x)[0].sum()),
        lambda f: lambda P, x, k: tuple(torch.vmap(f, (None, None, 0))(P, x, torch.stack([k, -k]))),
        lambda f: torch.compile(lambda *x: tuple(f(*x)), fullgraph=True, backend="aot_eager"),
    ]
    for transform in transforms:
        torch.testing.assert_close(transform(ours)(P, x, k), transform(theirs)(P, x, k))
    assert ours(P.float(), x.float(), k.long())[0].dtype == torch.float32
    assert not ours(P.requires_grad_(), x, k)[1].requires_grad
    assert torch.autograd.gradcheck(lambda P: ours(P, x, k)[0], P, check_forward_ad=True)
    with pytest.raises(sk.DTypeError, match=r"\bk\b"):
        ours(P, x, 1.0 * k)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(dynamic, rng):
    ours, theirs, inputs = both(rng)
    compiled = torch.compile(scalar(ours), fullgraph=True, backend="aot_eager", dynamic=dynamic)
    found, expected = (torch.autograd.grad(f(*inputs), inputs) for f in (compiled, scalar(theirs)))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["grad", "jvp", "vmap", "jacfwd"])
def test_transforms_inside_compile(name, rng):
    ours, theirs, inputs = both(rng)
    inputs = [each.detach() for each in inputs]
    torch.compiler.reset()
    compiled = torch.compile(TRANSFORMS[name](ours), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), TRANSFORMS[name](theirs)(*inputs))


class Layer(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.function = sk.to_torch(op)

    def forward(self, A):
        return self.function(A)


def traced_and_saved(module, A):
    torch.jit.save(torch.jit.trace(module, A), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


RECORDERS = {
    "make_fx": lambda module, A: make_fx(module)(A),
    "make_fx before dispatch": lambda module, A: make_fx(module, pre_dispatch=True)(A),
    "export": lambda module, A: torch.export.export(module, (A,)).module(),
}
if hasattr(torch.jit, "trace"):  # PyTorch 2.16 no longer has it.
    RECORDERS["trace"] = lambda module, A: torch.jit.trace(module.function, A, check_trace=False)
    RECORDERS["saved trace"] = traced_and_saved


def gradients_of_two_calls(f, A, B):
    return torch.autograd.grad((f(A) + f(B)).sum(), (A, B))


def dual(f, A, B):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(A.detach(), B))).tangent


USES = (
    gradients_of_two_calls,
    dual,
    lambda f, A, B: torch.func.functionalize(lambda A: f(A.clone().add_(B)))(A),
    lambda f, A, B: torch.autograd.functional.hvp(lambda A: f(A).sum(), A, B),
    lambda f, A, B: torch.func.jvp(f, (A,), (B,)),
    lambda f, A, B: torch.func.vmap(torch.func.grad(lambda A: f(A).sum()))(torch.stack([A, B])),
)


def matrices(rng, count):
    return [torch.from_numpy(each).requires_grad_() for each in rng.normal(size=(count, 3, 3))]


@pytest.mark.parametrize("name", RECORDERS)
def test_a_recorded_call_has_every_derivative_when_replayed(name, rng):
    example, A, B = matrices(rng, 3)
    replay = RECORDERS[name](Layer(sk.ops.expm), example)
    for use in USES:
        torch.testing.assert_close(use(replay, A, B), use(torch.linalg.matrix_exp, A, B))


def test_checkpointing_keeps_no_state(rng):
    checkpointed = functools.partial(checkpoint, Layer(sk.ops.expm), use_reentrant=False)
    A, B = matrices(rng, 2)
    assert checkpointed(A).grad_fn.call.kept is None
    found, expected = (gradients_of_two_calls(f, A, B) for f in (checkpointed, torch.matrix_exp))
    torch.testing.assert_close(found, expected)


def test_modules_and_graphs_travel_to_another_process(tmp_path):
    modules = [torch.nn.Identity() for _ in range(3)]
    for module, op in zip(modules, (sk.ops.expm, cubes(), running_product()), strict=True):
        module.forward = sk.to_torch(op)
    torch.save(copy.deepcopy(modules), tmp_path / "modules")
    exported = torch.export.export(Layer(cubes()), (torch.ones(2).double(),))
    torch.export.save(exported, tmp_path / "graph.pt2")
    script = """
        import torch, symkern as sk
        sk.to_torch(sk.ops.scale)
        graph, x = torch.export.load("graph.pt2").module(), torch.tensor([2.0, 3]).double()
        try:
            graph(x)
        except sk.ParamError as error:
            print("the op cubes" in str(error) and "does not know" in str(error))
        expm, cubes, product = torch.load("modules", weights_only=False)
        print(*map(float, (expm(torch.zeros(1, 1)), cubes(x), product(5.0, x)[0], graph(x))))
    """
    assert run_script(script, cwd=tmp_path).split() == ["True", "1.0", "35.0", "30.0", "35.0"]


# PyTorch hides this warning of its own, which works only while it is not an error.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_opcheck(rng):
    sk.to_torch(mixed())
    key = make_known(mixed())
    tensors = [torch.from_numpy(each).requires_grad_() for each in mixed_inputs(rng)]
    torch.library.opcheck(torch.ops.symkern.run, (tensors, key, [2.0], "forward", [], [], []))


@pytest.mark.parametrize(("name", "retains"), [("expm", True), ("scale", False)])
def test_no_copies_and_the_hint_decides_what_is_kept(name, retains):
    A = torch.eye(3, dtype=torch.float64, requires_grad=True)
    result = sk.to_torch(sk.ops.get(name))(A.T)
    kept = result.grad_fn.call.kept
    assert (kept is not None) == retains
    if retains:
        assert np.shares_memory(
            inspect.getclosurevars(kept.call).nonlocals["inputs"][0], A.detach().numpy()
        )
    with torch.no_grad():
        A += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


def test_only_the_gradients_that_are_needed_are_computed(monkeypatch):
    from symkern._bridges.flat import FlatRequest

    requests, run = [], FlatRequest.run
    monkeypatch.setattr(
        FlatRequest, "run", lambda self, *rest: requests.append(self) or run(self, *rest)
    )
    sk.to_torch(sk.ops.bimap)(torch.eye(2), torch.eye(2, requires_grad=True)).sum().backward()
    assert [(each.mode, each.wanted) for each in requests] == [("forward", ()), ("vjp", (1,))]


def test_an_unused_output_is_a_true_zero():
    X = torch.eye(3, requires_grad=True)
    sk.to_torch(sk.ops.eigh)(X).eigenvalues.sum().backward()
    assert_close(X.grad.numpy(), np.eye(3))
    assert not sk.to_torch(sk.ops.slogdet)(X).sign.requires_grad


def test_dtypes_and_a_scan():
    maximum = sk.to_torch(sk.ops.maximum)
    assert maximum(torch.ones(2), 2.5).dtype == torch.float32
    assert maximum(torch.zeros(1).double(), [0.1]) == 0.1
    assert maximum(torch.arange(2), 1).dtype == torch.float64
    inputs = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((), (2, 4)))
    assert torch.autograd.gradcheck(
        sk.to_torch(running_product()), tuple(inputs), check_forward_ad=True
    )


def derivative(f, order):
    x = torch.ones((1, 1), requires_grad=True)
    y = f(x)
    for _ in range(order):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f(torch.eye(2, device="meta")), sk.DTypeError, "A is on the device meta"),
        (lambda f: f(torch.ones(2, 3)), sk.ShapeError, "A must have shape"),
        (lambda f: torch.fx.symbolic_trace(lambda A: f(A)), sk.DTypeError, "Use torch.export"),
        (lambda f: f(), sk.ShapeError, "expected 1 inputs"),
        (lambda f: f(torch.eye(2), gain=1), sk.ParamError, "unknown parameter"),
        (lambda f: derivative(f, 3), sk.BuildError, "no third derivative"),
        (
            lambda f: derivative(lambda x: sk.to_torch(several())(x, 2, x)[1], 2),
            sk.BuildError,
            "without the mode 'hvp'",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(sk.to_torch(sk.ops.expm))


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_missing_framework_is_named(name):
    script = f"""
        import sys, symkern as sk
        sys.modules["{name}"] = None
        try:
            sk.to_{name}(sk.ops.expm)
        except ImportError as error:
            print(error)
    """
    assert f"pip install 'symkern[{name}]'" in run_script(script)


def test_an_op_that_builds_on_demand():
    x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    function = sk.to_torch(cubes())
    assert torch.autograd.gradcheck(function, (x,), check_forward_ad=True)
    assert_close(torch.func.hessian(function)(x).detach(), np.diag([3.0, 12]))


def test_taken_inputs(rng):
    table, cells, picks, s = map(torch.from_numpy, taken_inputs(rng))
    function = sk.to_torch(misfit())

    def ours(table, cells):
        return function(sk.take(table, cells), sk.take(table, picks), s)[0].sum()

    table.requires_grad_()
    (expected,) = torch.autograd.grad(
        misfit_in(torch, table[cells], table[picks.long()], s).sum(), table
    )
    for each in ours, torch.compile(ours, backend="aot_eager", fullgraph=True):
        assert_close(torch.autograd.grad(each(table, cells), table)[0], expected)
    assert_close(torch.func.grad(ours)(table.detach(), cells.tolist()), expected)
    with pytest.raises(sk.ShapeError, match="out of range"):
        ours(table, cells + 8)
    with pytest.raises(sk.DTypeError, match="must hold integers"):
        ours(table, cells > 0)
