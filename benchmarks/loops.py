"""Whole models with loops: value and gradient on one core, against each one's specialists."""

import os
import tempfile
import time
from functools import cache, partial

import harness  # isort: skip
import diffrax
import heyoka
import jax
import jax.numpy as jnp
import models
import numpy as np
import optimistix
import sympy as sp
from peers import in_jax

import symkern as sk
from symkern import symbolic as sy

rng = np.random.default_rng(0)


def with_gradient(objective, *arrays, count=1):
    both = jax.value_and_grad(objective, tuple(range(count)))
    return in_jax(lambda *given: jax.tree.leaves(both(*given)))(*arrays)


def value_and_grad(op, *inputs, count=1):
    def call():
        value, gradients = op.value_and_grad(*inputs, wrt=list(range(count)))
        return value, *gradients[:count]

    return call


def hidden_markov(by_columns=False):
    """The gradient is for both matrices. A symbol's probabilities are a row, or else a column."""

    @sk.jit
    @sk.define(f"(n,n),({'n,s' if by_columns else 's,n'}),(n),(T)->()", integer=["seen"])
    def likelihood(moves, emissions, start, seen):
        def step(belief, symbol):
            chances = emissions[:, symbol] if by_columns else emissions[symbol, :].T
            joint = sp.hadamard_product(moves.T * belief, chances)
            total = sy.sum(joint)
            return joint * (1 / total), sp.log(total)

        return sy.sum(sy.scan(step, start, seen)[1])

    def objective(moves, emissions, start, seen, looks_up_first):
        def step(belief, x):
            joint = belief @ moves * (x if looks_up_first else emissions[x])
            total = joint.sum(-1, keepdims=True)
            return joint * (1 / total), jnp.log(total)

        emissions = emissions.T if by_columns else emissions
        xs = emissions[seen.T] if looks_up_first else seen.T
        return jax.lax.scan(step, jnp.tile(start, (len(seen), 1)), xs)[1].sum()

    moves, emissions = (rng.dirichlet(np.ones(count), 8) for count in (8, 500))
    emissions = emissions if by_columns else emissions.T.copy()
    inputs = moves, emissions, np.full(8, 1 / 8), rng.integers(0, 500, (400, 100))
    return {"symkern": value_and_grad(likelihood, *inputs, count=2)} | {
        name: with_gradient(partial(objective, looks_up_first=first), *inputs, count=2)
        for name, first in {"JAX": True, "JAX, looking up in each step": False}.items()
    }


def kepler():
    @sk.jit
    @sk.define("(),()->()")
    def anomaly(mean, e):
        return sy.root(lambda u: u - e * sp.sin(u) - mean, mean + e * sp.sin(mean))

    def by_optimistix(mean, e):
        solver, guess = optimistix.Newton(rtol=1e-10, atol=1e-10), mean + e * jnp.sin(mean)
        return optimistix.root_find(lambda u, _: u - e * jnp.sin(u) - mean, solver, guess).value

    def by_custom_root(mean, e):
        """On whole arrays, which is quicker than under vmap."""

        def solve(f, guess):
            def newton(state):
                step = f(state[0]) / (1 - e * jnp.cos(state[0]))
                return state[0] - step, abs(step).max()

            return jax.lax.while_loop(lambda state: state[1] > 1e-8, newton, (guess, 1.0))[0]

        def residual(u):
            return u - e * jnp.sin(u) - mean

        guess = mean + e * jnp.sin(mean)
        return jax.lax.custom_root(residual, guess, solve, lambda g, y: y / g(jnp.ones_like(y)))

    inputs = rng.uniform(0, 2 * np.pi, 100_000), rng.uniform(0, 0.9, 100_000)
    peers = {"Optimistix": jax.vmap(by_optimistix), "`custom_root`": by_custom_root}
    return {"symkern": value_and_grad(anomaly, *inputs, count=2)} | {
        name: with_gradient(lambda *given, f=f: f(*given).sum(), *inputs, count=2)
        for name, f in peers.items()
    }


# Saturable elimination. Each subject has its own parameters, and 4 to 12 samples within a day.
SUBJECTS, SAMPLES, ACCURACY = 1000, 12, 1e-6
THETA = np.log([1.2, 8.0, 10.0]) + 0.3 * rng.normal(size=(SUBJECTS, 3))
DOSE, COUNT = rng.uniform(50, 150, SUBJECTS), rng.integers(5, SAMPLES + 2, SUBJECTS)
TAKEN = np.arange(SAMPLES + 1) < COUNT[:, None]
TIMES = (rng.uniform(0.2, 3.8, TAKEN.shape) * TAKEN * (np.arange(SAMPLES + 1) > 0)).cumsum(1)
SEEN = rng.uniform(0, 60, TAKEN.shape)


def in_symkern(tolerance):
    @sk.jit
    @sk.define("(3),(),(T),(T),()->()", integer=["count"], nondiff=["dose", "times", "seen"])
    def misfit(theta, dose, times, seen, count):
        ka, vmax, km = (sp.exp(each) for each in theta)

        def rates(t, y):
            return sp.Matrix([-ka * y[0], ka * y[0] - vmax * y[1] / (km + y[1])])

        amounts = sy.odeint(rates, sp.Matrix([dose, 0]), times, rtol=tolerance, atol=tolerance)
        pairs = amounts[:, 1], seen
        return sy.scan(lambda s, x: (s + (x[0] - x[1]) ** 2, None), 0, pairs, length=count)[0]

    return value_and_grad(misfit, THETA, DOSE, TIMES, SEEN, COUNT)


def in_diffrax(tolerance, forward):
    def rates(t, y, parameters):
        ka, vmax, km = parameters
        return jnp.stack([-ka * y[0], ka * y[0] - vmax * y[1] / (km + y[1])])

    def misfit(theta, dose, times, seen, taken):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            diffrax.Tsit5(),
            *(0.0, times[-1], None, jnp.stack([dose, 0]), jnp.exp(theta)),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            adjoint=diffrax.ForwardMode() if forward else diffrax.RecursiveCheckpointAdjoint(256),
            max_steps=256,
        )
        total = (taken * (solution.ys[:, 1] - seen) ** 2).sum()
        return total, total

    def whole(*inputs):
        gradients, values = jax.vmap((jax.jacfwd if forward else jax.grad)(misfit, has_aux=True))(
            *inputs
        )
        return values.sum(), gradients

    return in_jax(whole)(THETA, DOSE, TIMES, SEEN, TAKEN)


def in_heyoka(tolerance, width):
    """With its variational equations, and its dense output at the samples."""
    gut, blood = heyoka.make_vars("gut", "blood")
    ka, vmax, km = (heyoka.par[at] for at in range(3))
    system = [(gut, -ka * gut), (blood, ka * gut - vmax * blood / (km + blood))]
    system = heyoka.var_ode_sys(system, heyoka.var_args.params)
    solver = heyoka.taylor_adaptive_batch(
        system, np.zeros((2, width)), tol=tolerance, compact_mode=False
    )
    # A grid must rise strictly.
    grid = (TIMES + 1e-9 * (~TAKEN).cumsum(1)).T
    parts = [np.arange(at, at + width) % SUBJECTS for at in range(0, SUBJECTS, width)]
    grids = [grid[:, each].copy() for each in parts]

    def call():
        parameters, states = np.exp(THETA), []
        for subjects, times in zip(parts, grids, strict=True):
            solver.set_time(0.0)
            solver.state[:] = 0
            solver.state[0], solver.pars[:] = DOSE[subjects], parameters[subjects].T
            states.append(solver.propagate_grid(times)[1])
        states = np.concatenate(states, axis=-1)[..., :SUBJECTS]
        residuals = TAKEN.T * (states[:, 1] - SEEN.T)
        return (residuals**2).sum(), 2 * np.einsum(
            "ts,tps->sp", residuals, states[:, 5:]
        ) * parameters

    return call


@cache
def exact():
    return in_heyoka(1e-16, 8)()


def accurate(prepare):
    """At the loosest tolerance, in steps of √10, that gives value and gradient to ACCURACY."""
    for tolerance in np.logspace(-4, -12, 17).tolist():
        pairs = zip((call := prepare(tolerance))(), exact(), strict=True)
        if all(np.abs(x - right).max() <= ACCURACY * np.abs(right).max() for x, right in pairs):
            return call
    raise AssertionError(f"{prepare} is not accurate at any tolerance")


def against_diffrax():
    ways = {"Diffrax, forward mode": True, "Diffrax, reverse mode": False}
    peers = {name: partial(in_diffrax, forward=forward) for name, forward in ways.items()}
    return {name: accurate(each) for name, each in {"symkern": in_symkern, **peers}.items()}


def against_heyoka():
    peers = {f"heyoka, batches of {x}": partial(in_heyoka, width=x) for x in (8, 16, 32)}
    return {name: accurate(each) for name, each in {"symkern": in_symkern, **peers}.items()}


CASES = {
    "hidden Markov model, 8 states, 500 symbols, 400 × 100 steps": (hidden_markov, 1e-9),
    "the same, with a column for each symbol": (partial(hidden_markov, by_columns=True), 1e-9),
    "Kepler's equation, 100,000 items": (kepler, 1e-9),
    "1,000 saturable-elimination ODEs with ragged times": (against_diffrax, 2 * ACCURACY),
    "the same, against heyoka": (against_heyoka, 2 * ACCURACY),
}


def arm_compile_seconds():
    """From the Python text to a float64 op with its jvp and vjp, in an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYMKERN_CACHE_DIR"] = folder
        start = time.perf_counter()
        sk.compile(models.arm_motion(), dtypes=["float64"])
        return time.perf_counter() - start


def main():
    harness.print_header("value and gradient", "symkern, µs", "rival, µs", "ratio")
    for title, (prepare, tolerance) in CASES.items():
        harness.require_agreement(calls := prepare(), tolerance)
        seconds = harness.race(calls)
        ours, *peers = (1e6 * each for each in seconds.values())
        ratio = harness.ratio_cells(seconds, 1)[1]
        harness.print_row(title, f"{ours:,.0f}", f"{min(peers):,.0f}", ratio)
    print(f"\nRunge-Kutta over a seven-joint arm compiles in {arm_compile_seconds():.0f} s.")


if __name__ == "__main__":
    main()
