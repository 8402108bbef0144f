"""The SVD and its kin, QR, least squares, roots and logarithms, against the fastest library."""

import sys
from functools import partial

import harness  # isort: skip
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import torch
from peers import in_jax, in_torch, plain

import symkern as sk

LIBRARIES = {"NumPy": (np, plain), "PyTorch": (torch, in_torch), "JAX": (jnp, in_jax)}
rng = np.random.default_rng(0)


def svd(xp, A):
    return tuple(xp.linalg.svd(A, full_matrices=False))


def polar(xp, A):
    U, s, Vh = svd(xp, A)
    return U @ Vh, Vh.mT * s[..., None, :] @ Vh


def signed_svd(xp, A):
    U, s, Vh = svd(xp, A)
    signs = xp.concatenate([xp.ones_like(s[..., 1:]), xp.sign(xp.linalg.det(A))[..., None]], -1)
    return U * signs[..., None, :], s * signs, Vh


def nearest_rotation(xp, A):
    U, _, Vh = signed_svd(xp, A)
    return (U @ Vh,)


def turned(U, s, Vh, G):
    """The vjp of U Vh, for a square matrix."""
    K = U.mT @ G @ Vh.mT
    return U @ ((K - K.mT) / (s[..., None] + s[..., None, :])) @ Vh


def polar_vjp(xp, A, G, H):
    U, s, Vh = svd(xp, A)
    H = (H + H.mT) / 2
    return (turned(U, s, Vh, G + A @ H) + U @ Vh @ H,)


def lstsq(xp, A, B):
    if xp is torch:
        return (torch.linalg.lstsq(A, B).solution,)
    if xp is jnp:
        return (jax.vmap(jnp.linalg.lstsq)(A, B)[0],)
    return (np.linalg.pinv(A) @ B,)  # Its lstsq takes no batch.


FORMULAS = {
    "svd": svd,
    "svdvals": lambda xp, A: (xp.linalg.svdvals(A),),
    "polar": polar,
    "nearest_rotation": nearest_rotation,
    "qr": lambda xp, A: tuple(xp.linalg.qr(A)),
    "lstsq": lstsq,
}
BY_HAND = {
    "polar": polar_vjp,
    "nearest_rotation": lambda xp, A, G: (turned(*signed_svd(xp, A), G),),
}
IN_SCIPY = {"logm": scipy.linalg.logm, "principal_sqrtm": scipy.linalg.sqrtm}


def with_signs(name, reference, factors, arrays):
    """The arrays, with the signs by which these factors differ from the reference's."""
    if name not in ("svd", "qr"):
        return arrays
    signs = np.sign((np.asarray(factors[0]) * reference[0]).sum(-2))
    first, *middle, last = map(np.asarray, arrays)
    return first * signs[..., None, :], *middle, last * signs[..., None]


def by_autodiff(xp, formula, count, *arrays):
    inputs, seeds = arrays[:count], arrays[count:]
    if xp is jnp:
        return jax.vjp(partial(formula, jnp), *inputs)[1](seeds)
    inputs = [each.detach().requires_grad_() for each in inputs]
    return torch.autograd.grad(formula(torch, *inputs), inputs, seeds)


def rivals(name, op, inputs):
    """The calls for the value and for the vjp, ours first."""
    outputs = op(*inputs) if op.num_outputs > 1 else (op(*inputs),)
    seeds = tuple(rng.normal(size=each.shape) for each in outputs)
    values = {"symkern": lambda: op(*inputs)}
    vjps = {"symkern": lambda: op.vjp(inputs, seeds if op.num_outputs > 1 else seeds[0])}
    if name in IN_SCIPY:
        values["SciPy"] = partial(IN_SCIPY[name], *inputs)
        harness.require_agreement(values)
        return values, vjps
    for library, (xp, prepare) in LIBRARIES.items():
        values[library] = call = prepare(partial(FORMULAS[name], xp))(*inputs)
        aligned = partial(with_signs, name, outputs, factors := call())
        harness.require_agreement(
            {"symkern": values["symkern"], library: partial(aligned, factors)}
        )
        if xp is not np:
            vjp = partial(by_autodiff, xp, FORMULAS[name], len(inputs))
            vjps[library] = prepare(vjp)(*inputs, *aligned(seeds))
        if name in BY_HAND:
            vjps[f"{library} by hand"] = prepare(partial(BY_HAND[name], xp))(*inputs, *seeds)
    harness.require_agreement(vjps, 1e-7)
    return values, vjps


def sample(name, items, m, n):
    A = rng.normal(size=(items, m, n))
    if name in IN_SCIPY:
        return (scipy.linalg.expm(A / np.sqrt(n)),)
    return (A, rng.normal(size=(items, m, 1))) if name == "lstsq" else (A,)


CASES = [
    *((name, 3, 3, 4096) for name in ("svd", "polar", "nearest_rotation")),
    ("svd", 8, 8, 4096),
    ("qr", 4, 4, 4096),
    ("lstsq", 12, 4, 4096),
    *((name, 4, 4, 4096) for name in IN_SCIPY),
    *((name, 64, 64, 16) for name in (*FORMULAS, *IN_SCIPY)),
]


def main(names):
    harness.print_header("op", "size", "items", "value, ns", "ratio", "vjp, ns", "ratio")
    for name, m, n, items in (each for each in CASES if each[0] in (names or each)):
        values, vjps = rivals(name, sk.ops.get(name), sample(name, items, m, n))
        if name in IN_SCIPY:  # No library has their derivatives.
            seconds = harness.race(values)
            both = harness.race({"vjp": vjps["symkern"], "value": values["symkern"]})
            cells = f"{1e9 * both['vjp'] / items:,.0f}", f"{both['vjp'] / both['value']:.1f} values"
        else:
            seconds, cells = harness.race(values), harness.ratio_cells(harness.race(vjps), items)
        row = f"`{name}`", f"{m}×{n}", f"{items:,}", *harness.ratio_cells(seconds, items), *cells
        harness.print_row(*row)


if __name__ == "__main__":
    main(sys.argv[1:])
