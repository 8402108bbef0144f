import numpy as np
import pytest
from support import assert_close, cubes, mixed, mixed_inputs, run_script, running_product, several

import symkern as sk

jax = pytest.importorskip("jax")
jnp, check_grads = jax.numpy, pytest.importorskip("jax.test_util").check_grads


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
        terms = [x[..., None] + 0 * B[..., :1]]
        for k in range(1, 24):
            terms.append(B @ terms[-1] / k)
        y = 0.5 * sum(terms)[..., 0]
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
