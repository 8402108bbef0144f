"""What each library's jvp gives where a factorization's derivative is hard: the docs' table."""

import warnings
from functools import partial

import harness  # isort: skip
import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp
import torch
from factorizations import nearest_rotation, polar

import symkern as sk
from symkern import symbolic as sy

E, I3 = np.arange(1.0, 10).reshape(3, 3), np.eye(3)
Q = np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3
SKEW = E - E.T


def leading_term(xp, A):
    U, s, Vh = xp.linalg.svd(A)
    return s[0] * U[:, :1] * Vh[:1]


def log_by_vectors(xp, X):
    values, V = xp.linalg.eigh(X)
    return V * xp.log(values) @ V.T


def in_symkern(function):
    return sk.jit(sk.define("(3,3)->(3,3)")(function))


def our_leading_term(A):
    U, s, Vh = sy.svd(A)
    return s[0] * U[:, 0] * Vh[0, :]


def our_log_by_vectors(X):
    values, V = sy.eigh(X)
    return V * sp.DiagMatrix(values.applyfunc(sp.log)) * V.T


def log_slope(values, along):
    """By Daleckii and Krein's formula, at Q diag(values) Qᵀ."""
    a, b = np.meshgrid(values, values)
    slopes = np.where(a == b, 1 / a, np.log(a / b) / np.where(a == b, 1, a - b))
    return Q @ (slopes * (Q.T @ along @ Q)) @ Q.T


def rotation_slope(values):
    return SKEW / (np.add.outer(values, values) + I3)


TIED, ROTATION = np.array([1.44, 0.81, 0.81]), (sk.ops.nearest_rotation, nearest_rotation)
POLAR, GRADED = (sk.ops.polar, polar), np.array([3.0, 2, 1])
# Our op and the peers' formula, the point, the direction, and the closed form of the derivative.
POINTS = {
    "`polar` at 2I": (*POLAR, 2 * I3, E, SKEW / 4),
    "`polar` at a rotation": (*POLAR, Q, Q @ E, Q @ SKEW / 2),
    "`polar` at 1e-170·diag(3, 2, 1)": (
        *POLAR,
        1e-170 * GRADED * I3,
        1e-170 * E,
        rotation_slope(GRADED),
    ),
    "`nearest_rotation` at diag(1, 1, 0)": (
        *ROTATION,
        [1, 1, 0] * I3,
        E,
        rotation_slope([1, 1, 0]),
    ),
    "σ₁u₁v₁ᵀ at diag(3, 0, 0)": (
        *(in_symkern(our_leading_term), leading_term, [3, 0, 0] * I3, E),
        [[1, 2, 3], [4, 0, 0], [7, 0, 0]],
    ),
    "V log(Λ) Vᵀ by `eigh`, at a double eigenvalue": (
        *(in_symkern(our_log_by_vectors), log_by_vectors, Q * TIED @ Q.T, E + E.T),
        log_slope(TIED, E + E.T),
    ),
}


def verdict(tangents, right):
    found = np.asarray(tangents[0] if isinstance(tangents, tuple) else tangents)
    error = abs(found - right).max() / abs(np.array(right)).max()
    return "right" if error < 1e-12 else f"{error:.0%} off" if np.isfinite(error) else "not finite"


def main():
    harness.print_header("derivative", "symkern", "PyTorch", "JAX")
    for title, (op, formula, A, along, right) in POINTS.items():
        with warnings.catch_warnings(action="ignore"):
            found = [
                op.jvp((A,), (along,)),
                torch.func.jvp(partial(formula, torch), (torch.tensor(A),), (torch.tensor(along),)),
                jax.jvp(partial(formula, jnp), (A,), (along,)),
            ]
        harness.print_row(title, *(verdict(each[1], right) for each in found))


if __name__ == "__main__":
    main()
