"""Models whose time is not in small matrix functions: `python whole_models.py [MODEL ...]`."""

import sys
import tempfile
from functools import partial

import harness  # isort: skip
import exports
import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp
import user_ops
from pyriemann.geometry.mean import mean_riemann
from speed import calls_for, definite, normal

import symkern as sk
from symkern import symbolic as sy

rng = np.random.default_rng(0)


def jax_gradient(function, *arguments):
    """The value, and the gradients in all arguments."""
    compiled = jax.jit(jax.value_and_grad(function, range(len(arguments))))
    given = list(map(jnp.asarray, arguments))
    return lambda: jax.tree.leaves(jax.block_until_ready(compiled(*given)))


@sk.jit
@sk.define("(d),(k),(k,d),(k,d,d)->()", nondiff=["x"])
def mixture(x, log_weights, means, factors):
    """A point's log-density, up to a constant. Each precision matrix is Qᵀ Q for a triangular Q."""

    def component(log_weight, mean, Q):
        whitened = Q * (x - mean)
        return (
            log_weight
            + sy.sum(sy.elementwise(sp.log, sp.DiagonalOf(Q)))
            - sy.dot(whitened, whitened) / 2
        )

    return sy.logsumexp(sy.map(component, log_weights, means, factors))


def gaussian_mixture(d, k):
    points = rng.normal(size=(1000, d))
    factors = np.tril(normal(rng, k, d, d), -1) + np.eye(d)
    theta = rng.normal(size=k), rng.normal(size=(k, d)), factors

    def in_jax(log_weights, means, Q):
        whitened = jnp.einsum("kij,knj->kni", Q, points - means[:, None])
        constants = log_weights + jnp.log(jnp.diagonal(Q, axis1=1, axis2=2)).sum(1)
        return jax.nn.logsumexp(constants[:, None] - (whitened**2).sum(2) / 2, axis=0).sum()

    def ours():
        value, (_, *gradients) = mixture.value_and_grad(points, *theta)
        return value.sum(), *gradients

    return {"symkern": ours, "JAX": jax_gradient(in_jax, *theta)}


def our_gradient(op, *arguments):
    def call():
        value, gradients = op.value_and_grad(*arguments)
        return value, *gradients

    return call


@sk.jit
@sk.define("(n)->()")
def logsumexp(x):
    return sy.logsumexp(x)


def long_logsumexp(n):
    x = rng.normal(size=n)
    return {"symkern": our_gradient(logsumexp, x), "JAX": jax_gradient(jax.nn.logsumexp, x)}


def runge_kutta_step(rates, y, h=0.01):
    k1 = rates(y)
    k2 = rates(y + h / 2 * k1)
    k3 = rates(y + h / 2 * k2)
    k4 = rates(y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@sk.jit
@sk.define("(n),()->()")
def lorenz_96(start, forcing):
    def rolled(y, by):
        return sy.vstack(y[-by:], y[:-by])

    def rates(y):
        return (
            sp.hadamard_product(rolled(y, -1) - rolled(y, 2), rolled(y, 1))
            - y
            + forcing * sp.OneMatrix(*y.shape)
        )

    end = sy.scan(lambda y, _: (runge_kutta_step(rates, y), None), start, length=100)[0]
    return sy.dot(end, end)


def long_state(n):
    def in_jax(start, forcing):
        def rates(y):
            return (jnp.roll(y, -1) - jnp.roll(y, 2)) * jnp.roll(y, 1) - y + forcing

        end = jax.lax.scan(lambda y, _: (runge_kutta_step(rates, y), None), start, length=100)[0]
        return end @ end

    arguments = rng.normal(size=n), 8.0
    return {"symkern": our_gradient(lorenz_96, *arguments), "JAX": jax_gradient(in_jax, *arguments)}


@sk.jit
@sk.define("(n,n),()->(n,n)")
def transitions(Q, t):
    return sy.expm(Q * t)


def many_times(n, mode):
    """Against the same exponentials, of matrices that are multiplied out beforehand."""
    rates, t = rng.uniform(size=(n, n)) / n * 2, rng.exponential(size=256)
    Q, G = rates - np.diag(rates.sum(1)), rng.normal(size=(len(t), n, n))

    @sk.jit
    @sk.define("(n,n),()->(n,n)")
    def apart(Q, t):
        return sy.expm(sy.stop_gradient(Q * t) + (Q * t - sy.stop_gradient(Q * t)))

    A = Q * t[:, None, None]
    if mode == "value":
        return {"symkern": lambda: transitions(Q, t), "`expm`": lambda: sk.ops.expm(A)}
    return {
        "symkern": lambda: transitions.vjp((Q, t), G),
        "`expm`": lambda: sk.ops.expm.vjp((A,), G),
    }


def arm_jacobian(folder):
    definition, for_casadi, _, _ = exports.arm(rng)
    op, inputs = sk.jit(definition), [rng.normal(size=(user_ops.ITEMS, 7)) for _ in range(3)]

    def ours():
        jacobian = op.jacobian(*inputs, wrt=None)
        return jacobian.value, jacobian.array

    peer = user_ops.in_casadi(for_casadi, np.column_stack(inputs), 21, folder)
    return {"symkern": ours, "CasADi": peer}


@sk.jit
@sk.define("(3,3)->()")
def energy(F):
    log_J = sp.log(F.det())
    return (sp.Trace(F.T * F) - 3) / 2 - log_J + 2 * log_J**2


@sk.jit
@sk.define("(3,3)->(3,3)")
def stress(F):
    f = sp.Matrix(F)
    cofactors = sp.Matrix.hstack(*(f[:, at - 2].cross(f[:, at - 1]) for at in range(3)))
    J = f[:, 0].dot(cofactors[:, 0])
    return f + (4 * sp.log(J) - 1) / J * cofactors


def neo_hookean():
    F = np.eye(3) + rng.normal(size=(4096, 3, 3)) / 10
    return {"symkern": lambda: energy.hessian(F), "its stress": lambda: stress.jacobian(F).array}


def expm_hvp():
    A, G, E = normal(rng, 3, 4096, 4, 4)
    op = sk.jit(sk.ops.expm.definition)
    return {"symkern": lambda: op.hvp((A,), (E,), G), "our vjp": lambda: sk.ops.expm.vjp((A,), G)}


def karcher_mean(n):
    X = definite(rng, 20, n)
    return {"symkern": lambda: sk.spd_mean(X), "pyRiemann": lambda: mean_riemann(X, tol=1e-12)}


def cases(folder):
    yield "gmm", partial(gaussian_mixture, 10, 25)
    yield "gmm64", partial(gaussian_mixture, 64, 100)
    for n in 2500, 1_280_000:
        yield f"lse{n}", partial(long_logsumexp, n)
    yield "rk4", partial(long_state, 1000)
    for n in 20, 61:
        for mode in "value", "vjp":
            yield f"Qt{n}{mode}", partial(many_times, n, mode)
    yield "arm", partial(arm_jacobian, folder)
    yield "neo", neo_hookean
    yield "hvp", expm_hvp
    yield "expm1", lambda: next(calls_for("expm", (1,), 4096))
    yield "solve384", lambda: next(calls_for("solve", (384,), 1))
    yield "mean", partial(karcher_mean, 128)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for title, prepare in cases(folder):
            if any(x in title for x in sys.argv[1:] or [""]):
                try:
                    calls = prepare()
                    if title != "hvp" and not title.endswith("vjp"):
                        harness.require_agreement(calls)
                    harness.print_row(title, *harness.ratio_cells(harness.race(calls, 1), 1000))
                except Exception as e:
                    print(title, repr(e)[:400])
