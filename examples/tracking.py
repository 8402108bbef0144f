"""Tracks turning targets by range and bearing, with an extended Kalman filter.

The filter takes its Jacobians from its own two models. Its noise levels are fitted to synthetic
tracks by the gradient of the likelihood, which passes through those Jacobians.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
import sympy as sp

import symkern as sk
from symkern import symbolic as sy

DT = 0.5
NOISE = np.array([0.2, 0.02, 3.0, 0.01])
"""Standard deviations: of a step's change in speed and in turn rate; of range and of bearing."""
SPREAD = np.array([10.0, 10.0, 1.0, 0.1, 0.02])
"""Those of the first estimate."""


def move(state):
    """The process model: constant speed and turn rate, by the midpoint rule."""
    east, north, speed, heading, rate = state
    midway = heading + rate * DT / 2
    east, north = east + speed * DT * sp.cos(midway), north + speed * DT * sp.sin(midway)
    return sp.Matrix([east, north, speed, heading + rate * DT, rate])


def measure(state):
    """The measurement model: range and bearing from the origin."""
    east, north = state[0], state[1]
    return sp.Matrix([sp.sqrt(east**2 + north**2), sp.atan2(north, east)])


@sk.define(
    "(5),(5,5),(2),(4)->(5),(5,5),(),(2)",
    outputs=("x", "P", "cost", "position"),
    nondiff=["z"],
    dtypes=["float64"],
    domain={"P": "spd", "noise": "positive"},
)
def step(x, P, z, noise):
    """From the estimate x and its covariance P, to those after one more measurement z."""
    Q = sp.diag(0, 0, noise[0] ** 2, 0, noise[1] ** 2)
    R = sp.diag(noise[2] ** 2, noise[3] ** 2)

    F = sy.jacobian(move, x)
    x, P = move(x), F @ P @ F.T + Q

    H, miss = sy.jacobian(measure, x), z - measure(x)
    miss = sp.Matrix([miss[0], sp.Mod(miss[1] + sp.pi, 2 * sp.pi) - sp.pi])  # Bearings wrap.
    S = H @ P @ H.T + R
    K = sy.solve(S, H @ P).T
    kept = sp.Identity(5) - K @ H
    x, P = x + K @ miss, kept @ P @ kept.T + K @ R @ K.T  # Joseph's form keeps P positive.

    cost = (sy.slogdet(2 * sp.pi * S).logabsdet + sy.dot(miss, sy.solve(S, miss))) / 2
    return x, P, cost, sy.auxiliary(x[:2])


def simulate(tracks=100, steps=120):
    """First estimates, and the true positions and their measurements, by track and time."""
    rng, motion = np.random.default_rng(0), sk.compile(sk.define("(5)->(5)")(move))
    around = rng.uniform(-np.pi, np.pi, tracks)
    east, north = 1000 * np.cos(around), 1000 * np.sin(around)
    state = np.column_stack([east, north, np.full(tracks, 10), around + 1, np.zeros(tracks)])
    first, positions = rng.normal(state, SPREAD), np.empty((tracks, steps, 2))
    for at in range(steps):
        state = rng.normal(motion(state), [0, 0, NOISE[0], 0, NOISE[1]])
        positions[:, at] = state[:, :2]
    points = positions @ [1, 1j]
    return first, positions, rng.normal(np.stack([abs(points), np.angle(points)], -1), NOISE[2:])


def objective(log_noise, ekf, first, z):
    """The negative log-likelihood of a measurement, on average over all, and its gradient."""
    noise, count = np.exp(log_noise), z[..., 0].size
    cost, (*_, g_noise) = ekf.value_and_grad(first, np.diag(SPREAD**2), z, noise, wrt="noise")
    return cost / count, g_noise * noise / count


def main():
    ekf, (first, positions, z) = sk.scan(step, carry=("x", "P"), sequence=("z",)), simulate()
    start = time.perf_counter()
    result = scipy.optimize.minimize(
        objective, np.log([1, 0.1, 10, 0.1]), (ekf, first, z), jac=True
    )
    noise = np.exp(result.x)
    print(f"Fitted to {len(z)} tracks in {1e3 * (time.perf_counter() - start):.0f} ms")
    print(f"Noise levels {noise.round(4)}; the true ones are {NOISE}")

    filtered = ekf(first, np.diag(SPREAD**2), z, noise).position
    seen = z[0, :, 0] * np.exp(1j * z[0, :, 1])
    figure, axes = plt.subplots()
    axes.plot(seen.real, seen.imag, ".", label="measured")
    axes.plot(*positions[0].T, label="true")
    axes.plot(*filtered[0].T, label="filtered")
    axes.set(xlabel="east, m", ylabel="north, m", aspect="equal")
    axes.legend()
    figure.savefig("tracking.png")
    print("The plot is in tracking.png")
    return ekf, noise


if __name__ == "__main__":
    main()
