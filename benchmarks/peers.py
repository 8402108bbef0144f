"""Each op as an expert would write it in NumPy, SciPy, PyTorch and JAX.

A peer takes NumPy arrays once, and returns the call to time. Converting them is not timed.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import torch


def plain(function):
    return lambda *arrays: lambda: function(*arrays)


def in_torch(function):
    def prepare(*arrays):
        tensors = list(map(torch.from_numpy, arrays))
        return lambda: function(*tensors)

    return prepare


def in_jax(function):
    def prepare(*arrays):
        compiled, arguments = jax.jit(function), list(map(jnp.asarray, arrays))
        return lambda: jax.block_until_ready(compiled(*arguments))

    return prepare


def torch_vjp(function):
    """From the inputs, as ours is. The cotangent comes last."""

    def vjp(*tensors):
        inputs = [each.detach().requires_grad_() for each in tensors[:-1]]
        return torch.autograd.grad(function(*inputs), inputs, tensors[-1])

    return in_torch(vjp)


def jax_vjp(function):
    return in_jax(lambda *arrays: jax.vjp(function, *arrays[:-1])[1](arrays[-1]))


def frameworks(torch_function, jax_function):
    return {
        "value": {"PyTorch": in_torch(torch_function), "JAX": in_jax(jax_function)},
        "vjp": {"PyTorch": torch_vjp(torch_function), "JAX": jax_vjp(jax_function)},
    }


def joined(*tables):
    return {
        mode: {name: peer for table in tables for name, peer in table.get(mode, {}).items()}
        for mode in ("value", "vjp")
    }


def _scipy_expm_vjp(A, G):
    return scipy.linalg.expm_frechet(A.mT, G, compute_expm=False, check_finite=False)


def _jax_expm_in_turn(A):
    """Over a whole batch, JAX evaluates every Padé degree for every matrix."""
    return jax.lax.map(jax.scipy.linalg.expm, A)


def _bimap(W, X):
    return W @ X @ W.T


def _bimap_by_einsum(einsum):
    return lambda W, X: einsum("ij,bjk,lk->bil", W, X, W)


def _numpy_bimap(W, X):
    """The right product is one large matrix product."""
    return W @ (X.reshape(-1, X.shape[-1]) @ W.T).reshape(len(X), -1, len(W))


def _numpy_bimap_vjp(W, X, G):
    GW, GtW = G @ W, G.mT @ W
    gradient = np.tensordot(GW, X, ([0, 2], [0, 2])) + np.tensordot(GtW, X, ([0, 2], [0, 1]))
    return gradient, W.T @ GW


def _renamed(table, suffix):
    return {
        mode: {name + suffix: peer for name, peer in peers.items()} for mode, peers in table.items()
    }


def _logeig_parts(xp, X):
    values, vectors = xp.linalg.eigh(X)
    return values, vectors, xp.log(values)


def _logeig(xp):
    def logeig(X):
        _, vectors, logarithms = _logeig_parts(xp, X)
        return (vectors * logarithms[..., None, :]) @ vectors.mT

    return logeig


def _logeig_vjp(xp):
    """Daleckii and Krein's formula, as SPD networks write their backward pass."""

    def vjp(X, G):
        values, V, logarithms = _logeig_parts(xp, X)
        gaps = values[..., None] - values[..., None, :]
        rises = logarithms[..., None] - logarithms[..., None, :]
        slopes = xp.where(gaps == 0, 1 / values[..., None], rises / xp.where(gaps == 0, 1, gaps))
        return V @ (slopes * (V.mT @ ((G + G.mT) / 2) @ V)) @ V.mT

    return vjp


def _numpy_solve_vjp(A, B, G):
    inverse = np.linalg.inv(A)
    gradient = inverse.mT @ G
    return -gradient @ (inverse @ B).mT, gradient


def _numpy_maximum_vjp(a, b, g):
    share = (0.5 * np.sign(a - b) + 0.5) * g
    return share, g - share


PEERS = {
    "logeig": joined(
        frameworks(_logeig(torch), _logeig(jnp)),
        {
            "value": {"NumPy": plain(_logeig(np))},
            "vjp": {
                "NumPy by hand": plain(_logeig_vjp(np)),
                "PyTorch": in_torch(_logeig_vjp(torch)),
                "JAX by hand": in_jax(_logeig_vjp(jnp)),
            },
        },
    ),
    "solve": joined(
        frameworks(torch.linalg.solve, jnp.linalg.solve),
        {"value": {"NumPy": plain(np.linalg.solve)}, "vjp": {"NumPy": plain(_numpy_solve_vjp)}},
    ),
    "maximum": joined(
        frameworks(torch.maximum, jnp.maximum),
        {"value": {"NumPy": plain(np.maximum)}, "vjp": {"NumPy": plain(_numpy_maximum_vjp)}},
    ),
    "expm": joined(
        frameworks(torch.linalg.matrix_exp, jax.scipy.linalg.expm),
        {
            "value": {"SciPy": plain(scipy.linalg.expm), "JAX map": in_jax(_jax_expm_in_turn)},
            "vjp": {"SciPy": plain(_scipy_expm_vjp), "JAX map": jax_vjp(_jax_expm_in_turn)},
        },
    ),
    "bimap": joined(
        frameworks(_bimap, _bimap),
        _renamed(
            frameworks(_bimap_by_einsum(torch.einsum), _bimap_by_einsum(jnp.einsum)), " einsum"
        ),
        {"value": {"NumPy": plain(_numpy_bimap)}, "vjp": {"NumPy": plain(_numpy_bimap_vjp)}},
    ),
}
