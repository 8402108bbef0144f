import functools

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
from symkern.core import isa

jax = pytest.importorskip("jax")
jnp, check_grads = jax.numpy, pytest.importorskip("jax.test_util").check_grads
jax.config.update("jax_num_cpu_devices", 2)
P = jax.sharding.PartitionSpec


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def both(rng, dtype="float64"):
    """Our function and JAX's, of the inputs that have derivatives; and those."""
    *inputs, data = map(jnp.asarray, mixed_inputs(rng, dtype))
    function = sk.to_jax(mixed())

    def theirs(A, x, t):
        B = A * t[..., None, None]
        x = x + 0 * B[..., 0]

        def horner(y, k):  # In a loop, which JAX compiles far sooner than its unrolled steps.
            return x + (B @ y[..., None])[..., 0] / k, None

        y = 0.5 * jax.lax.scan(horner, x, jnp.arange(23.0, 0, -1))[0]
        return y, ((y - data).conj() * (y - data)).real.sum(-1)

    return lambda A, x, t: function(A, x, t, data, gain=0.5)[:2], theirs, tuple(inputs)


def scalar(f):
    return lambda *inputs: f(*inputs)[1].sum()


def in_scan(f):
    def looped(A, x, t):
        return jax.lax.scan(lambda x, t: f(A, x, t), x, t)

    return jax.grad(scalar(looped), (0, 1, 2))


TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: jax.value_and_grad(scalar(f), (0, 1, 2)),
    "jvp": lambda f: lambda *x: jax.jvp(f, x, x),
    "vmap": lambda f: jax.vmap(f, (None, 0, None)),
    "vmap of grad": lambda f: jax.vmap(jax.grad(scalar(f), (0, 2)), (None, 0, None)),
    "jacrev": lambda f: jax.jacrev(lambda *x: f(*x)[1], (0, 2)),
    "jacfwd": lambda f: jax.jacfwd(f, 2),
    "hessian": lambda f: jax.hessian(scalar(f), 2),
    "jacfwd of jacfwd": lambda f: jax.jacfwd(jax.jacfwd(f, 2), 2),
    "jacrev of jacfwd": lambda f: jax.jacrev(jax.jacfwd(scalar(f), 2)),
    "scan": in_scan,
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, dtype, rng):
    ours, theirs, inputs = both(rng, dtype)
    expected = jax.jit(TRANSFORMS[name](theirs))(*inputs)
    for wrap in (jax.jit, lambda f: f):
        jax.tree.map(assert_close, wrap(TRANSFORMS[name](ours))(*inputs), expected)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_jaxs_own_check(dtype, rng):
    ours, _, inputs = both(rng, dtype)
    check_grads(ours, inputs, order=2)


@pytest.mark.parametrize("x64", [True, False])
def test_integers(x64, rng):
    ours, theirs = sk.to_jax(indexed()), indexed_by(jnp)
    transforms = [
        lambda f: f,
        lambda f: jax.grad(lambda *x: f(*x)[0].sum(), (0, 1)),
        lambda f: jax.hessian(lambda *x: f(*x)[0].sum()),
        lambda f: lambda P, x, k: jax.jvp(lambda P: f(P, x, k)[0], (P,), (P,)),
        lambda f: lambda P, x, k: jax.vmap(f, (None, None, 0))(P, x, jnp.stack([k, -k])),
    ]
    with jax.enable_x64(x64):
        P, x, k = map(jnp.asarray, indexed_inputs(rng))
        close = functools.partial(assert_close, tolerance=1e-12 if x64 else 1e-5)
        for transform in transforms:
            jax.tree.map(
                close, *(jax.tree.leaves(jax.jit(transform(f))(P, x, k)) for f in (ours, theirs))
            )
        value, best = ours(P, x, k.at[1].set(4))
        assert best.dtype == jnp.asarray(0).dtype and list(jnp.isnan(value)) == [0, 1, 0, 0, 0]
        with pytest.raises(sk.DTypeError, match=r"\bk\b"):
            ours(P, x, 1.0 * k)


def sharded(f, *in_specs):
    mesh = jax.sharding.Mesh(jax.devices(), "devices")
    return jax.shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=P("devices"), check_vma=True)


def total(f):
    return lambda *inputs: (f(*inputs) ** 2).sum()


def congruence(W, X):
    return W @ X @ W.mT


def twice(f):
    return lambda W, X: jax.lax.scan(lambda X, _: (f(W, X), None), X, length=2)[0]


AROUND_SHARD_MAP = {
    "grad": lambda f: jax.grad(total(f), (0, 1)),
    "jvp": lambda f: lambda *x: jax.jvp(f, x, x),
    "hvp": lambda f: lambda *x: jax.jvp(jax.grad(total(f), (0, 1)), x, x),
    "second jvp": lambda f: lambda *x: jax.jvp(lambda *x: jax.jvp(f, x, x), x, x),
}
INSIDE_SHARD_MAP = {"vmap": lambda f: jax.vmap(f, (None, 0)), "scan": twice}


@pytest.mark.parametrize(
    ("around", "inside"),
    [*((x, None) for x in AROUND_SHARD_MAP), *(("grad", x) for x in INSIDE_SHARD_MAP)],
)
def test_shard_map_with_a_shared_and_a_sharded_input(around, inside, rng):
    W, X = rng.normal(size=(2, 2)), rng.normal(size=(4, 2, 2))
    X += X.mT
    around, inside = AROUND_SHARD_MAP[around], INSIDE_SHARD_MAP.get(inside, lambda f: f)
    ours = sharded(inside(sk.to_jax(sk.ops.bimap)), P(), P("devices"))
    expected = jax.jit(around(inside(congruence)))(W, X)
    jax.tree.map(assert_close, jax.jit(around(ours))(W, X), expected)


@pytest.mark.parametrize("around", ["grad", "hvp"])
def test_a_batch_that_is_split_along_an_explicit_axis(around, rng):
    W, X = rng.normal(size=(2, 2)), rng.normal(size=(4, 2, 2))
    X, around = X + X.mT, AROUND_SHARD_MAP[around]
    expected = jax.jit(around(twice(congruence)))(W, X)
    with jax.set_mesh(jax.make_mesh((2,), ("devices",), (jax.sharding.AxisType.Explicit,))):
        found = jax.jit(around(twice(sk.to_jax(sk.ops.bimap))))(W, jax.device_put(X, P("devices")))
    jax.tree.map(assert_close, found, expected)
    assert jax.tree.leaves(found)[-1].sharding.spec[0] == "devices"


def test_symbolic_shapes_are_refused():
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 2, 2"), float)
    with pytest.raises(sk.ShapeError, match="needs fixed shapes"):
        jax.export.export(jax.jit(sk.to_jax(sk.ops.expm)))(argument)


def test_shard_map_of_a_scan_op_and_of_a_parameter_that_varies():
    product, scale = sk.to_jax(running_product()), sk.to_jax(sk.ops.scale)
    x = jnp.array([[2.0, 3], [5, 7]])
    products = sharded(lambda p, x: product(p, x)[0], P(), P("devices"))
    d_p, d_x = jax.jit(jax.grad(lambda *x: products(*x).sum(), (0, 1)))(1.0, x)
    assert d_p == 2 * 3 + 5 * 7 and (d_x == x[:, ::-1]).all()
    scaled = sharded(lambda p, by: scale(p, scale=by[0])[None], P(), P("devices"))
    assert jax.jit(jax.grad(lambda p: scaled(p, x[0]).sum()))(1.0) == 2 + 3


def test_a_scan_and_a_gradient_summed_over_many_segments(rng):
    check_grads(sk.to_jax(running_product()), (0.5, rng.normal(size=(2, 4))), order=1)
    W, X = rng.normal(size=(2, 3)), rng.normal(size=(100_000, 3, 3))
    found = jax.jit(jax.grad(lambda W: sk.to_jax(sk.ops.bimap)(W, X).sum()))(W)
    assert_close(found, sk.ops.bimap.vjp((W, X), 1.0)[0])
    assert not jax.grad(lambda W: sk.to_jax(sk.ops.bimap)(W, X[:0]).sum())(W).any()


def test_without_x64():
    with jax.enable_x64(False):
        gradient = jax.grad(lambda X: sk.to_jax(sk.ops.logeig)(X).trace())(2 * jnp.eye(3))
        assert gradient.dtype == sk.to_jax(sk.ops.maximum)(1, 2).dtype == np.float32
        assert_close(gradient, np.eye(3) / 2, 1e-6)
        with pytest.raises(sk.DTypeError, match="jax_enable_x64"):
            sk.to_jax(mixed())(1j * jnp.eye(2), jnp.ones(2), 1.0, jnp.ones(2))


def test_a_parameter_may_be_traced_but_has_no_derivative():
    scale = sk.to_jax(sk.ops.scale)
    assert_close(jax.jit(jax.vmap(lambda s: scale(2.0, scale=s)))(jnp.arange(3.0)), [0, 2, 4])
    with pytest.raises(sk.ParamError, match="scale has no derivative"):
        jax.grad(lambda s: scale(2.0, scale=s))(1.0)


def test_a_jitted_function_does_not_enter_python():
    program = (
        jax.jit(jax.grad(lambda A: sk.to_jax(sk.ops.expm)(A).sum())).lower(jnp.eye(2)).as_text()
    )
    assert "@symkern" in program and "callback" not in program


def test_with_no_compiler_it_warns_and_uses_a_callback(tmp_path):
    script = """
        import warnings, jax, symkern as sk
        with warnings.catch_warnings(record=True) as caught:
            f = sk.to_jax(sk.ops.scale)
        print(jax.jit(jax.grad(lambda x: f(x, scale=3)))(1.0), caught[-1].message)
    """
    printed = run_script(script, env={"CC": "no-such-compiler", "SYMKERN_CACHE_DIR": tmp_path})
    assert printed.startswith("3.0 JAX will call symkern through Python")


def test_an_adapter_that_does_not_compile_gives_one_short_warning(tmp_path, monkeypatch):
    from symkern._bridges import xla

    (header := tmp_path / "xla/ffi/api/c_api.h").parent.mkdir(parents=True)
    header.write_text("/* A later jaxlib, with other names. */")
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: tmp_path)
    monkeypatch.setattr(xla, "adapter", functools.cache(xla.adapter.__wrapped__))
    with pytest.warns(RuntimeWarning, match=r"\A.*cannot be built: .{10,150}\Z") as caught:
        scale = sk.to_jax(sk.ops.scale)
        assert jax.jit(lambda x: sk.to_jax(sk.ops.scale)(scale(x, scale=2), scale=3))(1.0) == 6
    assert [each.filename for each in caught] == [__file__]


def test_programs_and_functions_travel_to_another_process(tmp_path):
    """That one has another thread count and instruction set."""
    start = """
        import pickle, jax, numpy as np, symkern as sk
        from jax.experimental import serialize_executable as executables
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_compilation_cache_dir", "programs")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        W, X = np.eye(2), np.ones((100_000, 2, 2))

        def gradient(f):
            return jax.jit(jax.grad(lambda W, X: f(W, X).sum()))
    """
    first = """
        bimap = sk.to_jax(sk.ops.bimap)
        compiled = gradient(bimap).lower(W, X).compile()
        open("executable", "wb").write(pickle.dumps(executables.serialize(compiled)))
        open("function", "wb").write(pickle.dumps(bimap))
    """
    second = """
        sk.to_jax(sk.ops.scale)
        loaded = executables.deserialize_and_load(*pickle.load(open("executable", "rb")))
        try:
            loaded(W, X).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            print(str(error).splitlines()[0])
        bimap = pickle.load(open("function", "rb"))
        print(set(loaded(W, X).ravel().tolist()))
        events.clear()
        print(set(np.asarray(gradient(bimap)(W, X)).ravel().tolist()))
        print(sum("cache_hits" in x for x in events), sum("cache_misses" in x for x in events))
    """
    run_script(start + first, cwd=tmp_path, env={"SYMKERN_NUM_THREADS": 1})
    elsewhere = {"SYMKERN_NUM_THREADS": 3, "SYMKERN_ISA": isa.usable()[0].name}
    refusal, *rest = run_script(start + second, cwd=tmp_path, env=elsewhere).splitlines()
    assert "the op bimap" in refusal and "does not know" in refusal
    assert rest == ["{400000.0}", "{400000.0}", "1 0"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f(jnp.ones((2, 3))), sk.ShapeError, "A must have shape"),
        (lambda f: f(jnp.eye(2), gain=1), sk.ParamError, "unknown parameter"),
        (lambda f: jax.jacfwd(jax.hessian(f))(jnp.eye(1)), sk.BuildError, "no third derivative"),
        (
            lambda f: jax.hessian(lambda x: sk.to_jax(several())(x, 2, jnp.ones(2))[1])(
                jnp.ones(2)
            ),
            sk.BuildError,
            "without the mode 'hvp'",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(sk.to_jax(sk.ops.expm))


def test_an_op_that_builds_on_demand():
    x, function = jnp.array([0.5, 2.0]), sk.to_jax(cubes())
    assert_close(jax.jit(jax.grad(function))(x), [0.75, 12])
    assert_close(jax.hessian(function)(x), np.diag([3.0, 12]))


def test_taken_inputs(rng):
    table, cells, picks, s = taken_inputs(rng)
    function = sk.to_jax(misfit())

    def ours(table, cells):
        return function(sk.take(table, cells), sk.take(table, picks), s)[0].sum()

    expected = jax.grad(lambda x: misfit_in(jnp, x[cells], x[picks], s).sum())(jnp.asarray(table))
    assert_close(jax.jit(jax.grad(ours))(table, cells), expected)
    for bad in cells + 8, cells + 2**32, np.full((7, 2), 2**64 - 1, np.uint64):
        assert np.isnan(jax.jit(ours)(table.astype(np.uint8), bad))
        assert np.isnan(jax.jit(jax.grad(ours))(table, bad)).any()
    long = np.tile(table, (100, 1))
    for each in jax.jit(ours)(long, cells.astype("i1")), ours(long, cells.astype(">i2")):
        assert_close(each, ours(table, cells))
    with pytest.raises(sk.ShapeError, match="out of range"):
        ours(table, cells + 2**32)
    with pytest.raises(sk.DTypeError, match="must hold integers"):
        jax.jit(ours)(table, cells > 0)
