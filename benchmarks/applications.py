"""Scans, the examples' objectives with their gradients, and the bridges, against the frameworks."""

import sys
from pathlib import Path

import harness  # isort: skip
import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp
import torch
from peers import in_jax

import symkern as sk
from symkern import symbolic as sy

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import covariances
import kalman
import pharmacokinetics
import probit
import quantum_control
import spdnet

rng = np.random.default_rng(0)


def with_gradient(objective, *arrays):
    return in_jax(jax.value_and_grad(objective))(*arrays)


def theophylline():
    op, data, theta = (
        sk.compile(pharmacokinetics.squared_error),
        pharmacokinetics.load(),
        np.array([-2.5, 0.4, -3.2]),
    )

    def ours():
        value, gradients = op.value_and_grad(theta, *data)
        return value, gradients[0]

    def objective(theta, dose, t, observed):
        ke, ka, clearance = jnp.exp(theta)
        states = jax.scipy.linalg.expm(jnp.array([[-ka, 0], [ka, -ke]]) * t[:, None, None])
        return ((dose * ke / clearance * states[:, 1, 0] - observed) ** 2).sum()

    return ours, with_gradient(objective, theta, *data)


def benefits():
    op, data = sk.compile(probit.surprise), probit.load()
    slopes, effects = rng.normal(size=6) / 100, rng.normal(size=51)

    def ours():
        value, gradients = op.value_and_grad(slopes, effects, *data)
        return value, np.concatenate(gradients[:2])

    def objective(theta, X, state, claimed):
        z = (2 * claimed - 1) * (X @ theta[:6] + theta[6:][state])
        return -jax.scipy.special.log_ndtr(z).sum()

    return ours, with_gradient(objective, np.concatenate([slopes, effects]), *data)


def pairs_in_a_table():
    @sk.define("(m,n),(),()->()", integer=["i", "j"], dtypes=["float64"])
    def log_entry(P, i, j):
        return sp.log(P[i, j])

    op, P = sk.compile(log_entry), rng.uniform(0.1, 1, (1000, 1000))
    i, j = rng.integers(0, 1000, (2, 1_000_000))

    def ours():
        value, gradients = op.value_and_grad(P, i, j)
        return value, gradients[0]

    return ours, with_gradient(lambda P, i, j: jnp.log(P[i, j]).sum(), P, i, j)


def hidden_markov():
    """Four states. The gradient is for the emission probabilities."""

    @sk.define("(4),(),(4,4),(4,s)->(4),()", integer=["seen"], dtypes=["float64"])
    def forward(belief, seen, moves, emissions):
        joint = sp.hadamard_product(moves.T * belief, emissions[:, seen])
        return joint / sy.sum(joint), sp.log(sy.sum(joint))

    op, start = sk.scan(forward, carry="belief", sequence="seen"), np.full(4, 0.25)
    moves, emissions = (rng.dirichlet(np.ones(count), 4) for count in (4, 500))
    seen = rng.integers(0, 500, (200, 200))

    def ours():
        value, gradients = op.value_and_grad(start, seen, moves, emissions, wrt="emissions")
        return value, gradients[-1]

    def objective(emissions, moves, seen):
        def step(belief, likelihoods):
            joint = belief @ moves * likelihoods
            total = joint.sum(-1, keepdims=True)
            return joint / total, jnp.log(total)

        return jax.lax.scan(step, jnp.tile(start, (200, 1)), emissions.T[seen.T])[1].sum()

    return ours, with_gradient(objective, emissions, moves, seen)


def nile():
    theta, y = np.log([1.5e4, 1.5e3]), kalman.load()[1]

    def objective(theta, y):
        noise, drift = jnp.exp(theta)

        def step(carry, y):
            x, P = carry[0], carry[1] + drift
            S = P + noise
            return (x + P / S * (y - x), P * noise / S), (
                jnp.log(2 * np.pi * S) + (y - x) ** 2 / S
            ) / 2

        return jax.lax.scan(step, (y[0], noise), y[1:])[1].sum()

    return lambda: kalman.objective(theta, y), with_gradient(objective, theta, y)


def tracking():
    """Constant velocity in a plane. The gradient is for the transition matrix."""
    F, Q, R, y = (
        np.eye(4) + np.eye(4, k=2),
        0.1 * np.eye(4),
        np.eye(2),
        rng.normal(size=(1000, 100, 2)),
    )

    @sk.define("(4),(4,4),(2),(4,4)->(4),(4,4),()", dtypes=["float64"])
    def update(x, P, y, F):
        x, P = F * x, F * P * F.T + sy.constant(Q)
        S, surprise = P[:2, :2] + sy.constant(R), y - x[:2]
        inverse = S.I
        gain = P[:, :2] * inverse
        cost = sy.slogdet(S).logabsdet + surprise.dot(inverse * surprise)
        return x + gain * surprise, P - gain * P[:2, :], cost / 2

    op = sk.scan(update, carry=("x", "P"), sequence="y")

    def ours():
        value, gradients = op.value_and_grad(np.zeros(4), np.eye(4), y, F, wrt="F")
        return value, gradients[3]

    def objective(F, y):
        def step(carry, y):
            x, P = F @ carry[0], F @ carry[1] @ F.T + Q
            (a, b), (c, d) = P[:2, :2] + R
            inverse, surprise = jnp.array([[d, -b], [-c, a]]) / (a * d - b * c), y - x[:2]
            gain = P[:, :2] @ inverse
            cost = jnp.log(a * d - b * c) + surprise @ inverse @ surprise
            return (x + gain @ surprise, P - gain @ P[:2]), cost / 2

        return jax.vmap(lambda P, y: jax.lax.scan(step, (jnp.zeros(4), P), y)[1])(starts, y).sum()

    starts = np.broadcast_to(
        np.eye(4), (len(y), 4, 4)
    )  # Each sequence has a covariance of its own.
    return ours, with_gradient(objective, F, y)


def karcher_cost():
    X, mean = covariances.load("train")[0], np.eye(12) / 50
    op = sk.compile(
        sk.define("(n,n),(n,n)->()", name="cost", dtypes=["float64"])(
            lambda M, X: sk.ops.spd_distance.definition(M, X) ** 2
        )
    )

    def ours():
        value, gradients = op.value_and_grad(mean, X, wrt="M")
        return value, gradients[0]

    def objective(mean, X):
        whitening = jnp.linalg.inv(jnp.linalg.cholesky(mean))
        return (jnp.log(jnp.linalg.eigvalsh(whitening @ X @ whitening.T)) ** 2).sum()

    return ours, with_gradient(objective, mean, X)


def grape_in_parts(pulses):
    """The slices are a batch, which fills the lanes. Only their product is a scan."""
    example = quantum_control

    @sk.jit
    @sk.define("(4)->(4,4)", real=["u"], dtypes=["complex128"])
    def propagator(u):
        return sy.expm(-sp.I * example.DURATION / example.SLICES * example.hamiltonian(u))

    followed_by = sk.define("(4,4),(4,4)->(4,4)", dtypes=["complex128"])(lambda U, V: V * U)
    chain = sk.scan(followed_by, carry="U", sequence="V")

    def objective():
        each = propagator.linearize(pulses.reshape(example.SLICES, -1))
        gate = chain.linearize(np.eye(4), each.value)
        overlap = np.vdot(example.CNOT, gate.value) / 4
        _, g_each = gate.vjp(-overlap / 2 * example.CNOT, wrt="V")
        return 1 - abs(overlap) ** 2, each.vjp(g_each)[0].ravel()

    return objective


def grape(in_parts=False):
    example, pulses = quantum_control, rng.normal(size=400)

    def objective(pulses):
        H = example.DRIFT + jnp.tensordot(pulses.reshape(100, 4), np.array(example.CONTROLS), 1)
        each = jax.scipy.linalg.expm(-1j * example.DURATION / 100 * H)
        gate = jax.lax.scan(lambda U, V: (V @ U, None), jnp.eye(4, dtype=complex), each)[0]
        return 1 - abs(jnp.vdot(example.CNOT, gate) / 4) ** 2

    ours = grape_in_parts(pulses) if in_parts else lambda: example.objective(pulses)
    return ours, with_gradient(objective, pulses)


def expm_in_torch():
    A, G = map(torch.from_numpy, rng.normal(size=(2, 4096, 4, 4)) / 2)
    A.requires_grad_()
    functions = sk.to_torch(sk.ops.expm), torch.linalg.matrix_exp
    return [lambda f=f: torch.autograd.grad(f(A), A, G) for f in functions]


def expm_in_jax():
    arrays = rng.normal(size=(2, 4096, 4, 4)) / 2
    functions = sk.to_jax(sk.ops.expm), jax.scipy.linalg.expm
    return [with_gradient(lambda A, G, f=f: (f(A) * G).sum(), *arrays) for f in functions]


def one_call_in_jax():
    return [in_jax(f)(np.ones((4, 4))) for f in (sk.to_jax(sk.ops.scale), lambda x: x * 1.0)]


def spdnet_step():
    """The rival's gradients are not finite, so no step is applied to the weights on either side."""

    def spectral(f):
        def function(X, **params):
            values, vectors = torch.linalg.eigh(X)
            return vectors * f(values, **params)[..., None, :] @ vectors.mT

        return function

    rival = lambda W, X: W @ X @ W.T, spectral(lambda x, eps: x.clamp(eps)), spectral(torch.log)
    data, steps = tuple(map(torch.from_numpy, covariances.load("train"))), []
    for layers in (spdnet.LAYERS, rival):
        torch.manual_seed(0)
        net = spdnet.SPDNet(layers)
        copies = [each.detach().clone() for each in net.parameters()]
        for each in copies:
            each.grad = torch.ones_like(each)
        optimiser = torch.optim.Adam(copies, lr=1e-2)
        optimiser.zero_grad = net.zero_grad
        steps.append(lambda net=net, optimiser=optimiser: spdnet.train_step(net, optimiser, *data))
    return steps


CASES = {
    "pharmacokinetics": (theophylline, "JAX"),
    "probit regression, 51 group effects": (benefits, "JAX"),
    "`log(P[i, j])`, a million pairs in a 1,000×1,000 table": (pairs_in_a_table, "JAX"),
    "hidden Markov model, 500 symbols, 200 × 200 steps": (hidden_markov, "JAX"),
    "scalar Kalman filter, 99 steps": (nile, "JAX"),
    "4-state Kalman filter, 1,000 × 100 steps": (tracking, "JAX"),
    "Karcher cost, 270 matrices of 12×12": (karcher_cost, "JAX"),
    "quantum control, one definition": (grape, "JAX"),
    "the same, with the slices as a batch and `sk.scan`": (lambda: grape(in_parts=True), "JAX"),
    "`to_torch(expm)`, 4,096 of 4×4": (expm_in_torch, "PyTorch"),
    "`to_jax(expm)`, 4,096 of 4×4": (expm_in_jax, "JAX"),
    "`to_jax`, one small call, value only": (one_call_in_jax, "a bare jitted call"),
    "SPDNet, a training step": (spdnet_step, "`torch.linalg.eigh`"),
}


def main():
    harness.print_header("value and gradient", "symkern, µs", "rival, µs", "ratio")
    for title, (prepare, rival) in CASES.items():
        calls = dict(zip(("symkern", rival), prepare(), strict=True))
        harness.require_agreement(calls)
        ours, theirs = (1e6 * each for each in harness.race(calls).values())
        harness.print_row(
            title, f"{ours:,.0f}", f"{theirs:,.0f}", f"**{theirs / ours:.1f}×** {rival}"
        )


if __name__ == "__main__":
    main()
