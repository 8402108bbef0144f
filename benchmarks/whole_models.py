"""Models whose time is not in small matrix functions: long vectors, shared matrices, Hessians."""

import harness  # isort: skip
import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp
from pyriemann.geometry.mean import mean_riemann
from speed import definite, normal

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
    """A point's log-density, up to a constant. Each Q is a precision's Cholesky factor."""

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


@sk.jit
@sk.define("(d),(m,d)->()", nondiff=["x"])
def log_partition(x, W):
    return sy.logsumexp(W * x)


def softmax_regression(classes, d):
    points, W = rng.normal(size=(1000, d)), normal(rng, classes, d)

    def ours():
        value, (_, gradient) = log_partition.value_and_grad(points, W)
        return value.sum(), gradient

    in_jax = jax_gradient(lambda W: jax.nn.logsumexp(points @ W.T, axis=1).sum(), W)
    return {"symkern": ours, "JAX": in_jax}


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


def many_times(n):
    """The value and the vjp. The rival is given the matrices Q t, so that it can share nothing."""
    rates, t = rng.uniform(size=(n, n)) / n * 2, rng.exponential(size=256)
    Q, G = rates - np.diag(rates.sum(1)), rng.normal(size=(len(t), n, n))
    A, rival = Q * t[:, None, None], "`expm` of each"

    def summed():
        return np.tensordot(t, sk.ops.expm.vjp((A,), G)[0], 1)

    return (
        {"symkern": lambda: transitions(Q, t), rival: lambda: sk.ops.expm(A)},
        {"symkern": lambda: transitions.vjp((Q, t), G, wrt="Q")[0], rival: summed},
    )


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
    (A, G, E), op = normal(rng, 3, 4096, 4, 4), sk.ops.expm
    return {"symkern": lambda: op.hvp((A,), (E,), G), "our vjp": lambda: op.vjp((A,), G)}


def karcher_mean(n):
    """Both to pyRiemann's default tolerance."""
    X = definite(rng, 20, n)
    return {"symkern": lambda: sk.spd_mean(X, tol=1e-8), "pyRiemann": lambda: mean_riemann(X)}


def row(title, calls, are_the_same=True):
    if are_the_same:
        harness.require_agreement(calls, 1e-8)
    (_, ours), (peer, theirs) = harness.race(calls).items()
    harness.print_row(title, f"{1e6 * ours:,.0f}", f"**{theirs / ours:.2f}×** {peer}")


if __name__ == "__main__":
    harness.print_header("work", "symkern, µs", "ratio")
    for d, k in (10, 25), (64, 100):
        row(f"Gaussian mixture's gradient, d = {d}, k = {k}", gaussian_mixture(d, k))
    for classes, d in (10, 10), (10, 784):
        row(f"softmax regression's gradient, {classes}×{d}", softmax_regression(classes, d))
    for n in 2500, 1_280_000:
        row(f"`logsumexp`'s gradient, one vector of {n:,}", long_logsumexp(n))
    row("gradient through 100 RK4 steps, one state of 1,000", long_state(1000))
    for n in 20, 61:
        values, gradients = many_times(n)
        row(f"`expm(Q*t)`, one Q and 256 t, n = {n}", values)
        row("its vjp", gradients)
    row("`hessian` of a neo-Hookean energy, 4,096 items", neo_hookean())
    row("`hvp` of `expm`, 4,096 of 4×4", expm_hvp(), are_the_same=False)
    row("`spd_mean`, 20 of 128×128", karcher_mean(128))
