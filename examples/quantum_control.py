"""Finds pulses that make a CNOT gate of two coupled qubits, by GRAPE (Khaneja and others 2005)."""

import time

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
import sympy as sp

import symkern as sk
from symkern import symbolic as sy

SLICES, DURATION = 100, 4.0
ONE, X, Y, Z = (
    np.eye(2),
    np.array([[0, 1], [1, 0]]),
    np.array([[0, -1j], [1j, 0]]),
    np.diag([1, -1]),
)
DRIFT = np.kron(Z, Z) / 2
CONTROLS = [np.kron(X, ONE), np.kron(Y, ONE), np.kron(ONE, X), np.kron(ONE, Y)]
CNOT = np.eye(4)[[0, 1, 3, 2]]


@sk.define("(4)->(4,4)", real=["u"], dtypes=["complex128"])
def propagator(u):
    """Over one slice, with these amplitudes of the controls."""
    H = sum(
        (each * sy.constant(C) for each, C in zip(u, CONTROLS, strict=True)), sy.constant(DRIFT)
    )
    return sy.expm(-sp.I * DURATION / SLICES * H)


@sk.define("(4,4),(4,4)->(4,4)", dtypes=["complex128"])
def followed_by(U, V):
    return V * U


def build():
    return sk.compile(propagator), sk.scan(followed_by, carry="U", sequence="V")


def objective(pulses, slices, chain):
    """The infidelity and its gradient. The slices are one batch; only their product is a scan."""
    each = slices.linearize(pulses.reshape(SLICES, -1))
    gate = chain.linearize(np.eye(4), each.value)
    overlap = np.vdot(CNOT, gate.value) / 4
    _, g_each = gate.vjp(-overlap / 2 * CNOT, wrt="V")
    return 1 - abs(overlap) ** 2, each.vjp(g_each)[0].ravel()


def main():
    ops, guess = build(), np.random.default_rng(0).normal(0, 0.5, SLICES * len(CONTROLS))
    start = time.perf_counter()
    result = scipy.optimize.minimize(objective, guess, ops, "L-BFGS-B", jac=True, tol=1e-13)
    print(f"Optimised in {1e3 * (time.perf_counter() - start):.0f} ms and {result.nit} steps")
    print(f"The infidelity is {result.fun:.1e}")

    figure, axes = plt.subplots()
    pulses = result.x.reshape(SLICES, -1)
    axes.step(np.linspace(0, DURATION, SLICES), pulses, label=["X₁", "Y₁", "X₂", "Y₂"])
    axes.set(xlabel="time", ylabel="amplitude")
    axes.legend()
    figure.savefig("quantum_control.png")
    print("The plot is in quantum_control.png")
    return pulses


if __name__ == "__main__":
    main()
