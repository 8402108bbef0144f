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


def hamiltonian(amplitudes):
    terms = (each * sy.constant(C) for each, C in zip(amplitudes, CONTROLS, strict=True))
    return sum(terms, sy.constant(DRIFT))


@sk.jit
@sk.define("(T,4)->()", real=["pulses"], dtypes=["complex128"])
def infidelity(pulses):
    """Of the gate that these amplitudes make, with a row for each slice of time."""

    def through_slice(gate, amplitudes):
        return sy.expm(-sp.I * DURATION / pulses.rows * hamiltonian(amplitudes)) * gate, None

    gate, _ = sy.scan(through_slice, sp.eye(4), pulses)
    return 1 - abs(sy.dot(sy.constant(CNOT), gate) / 4) ** 2


def objective(pulses):
    value, (gradient,) = infidelity.value_and_grad(pulses.reshape(SLICES, -1))
    return value, gradient.ravel()


def main():
    guess = np.random.default_rng(0).normal(0, 0.5, SLICES * len(CONTROLS))
    objective(guess)  # It compiles.
    start = time.perf_counter()
    result = scipy.optimize.minimize(objective, guess, method="L-BFGS-B", jac=True, tol=1e-13)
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
