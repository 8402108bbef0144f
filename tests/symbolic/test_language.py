"""One table of expressions, run in every mode on every kind of kernel.

Values are compared with NumPy and SciPy. `sk.verify` then ties the derivatives to those values.
"""

import re
from functools import cache
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.special as special
import sympy as sp
from exporting import Exported
from support import TOLERANCE, assert_close, each_kernel
from sympy.codegen import cfunctions

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.generator import generate
from symkern.runtime.op import engine_of
from symkern.symbolic.definitions.definition import blueprint_of

MODES = ("forward", "jvp", "vjp", "hvp")
HALF = sp.Rational(1, 2)
KNOTS = np.array([0.25, 0.375, 0.5, 0.75])
i, j = sp.symbols("i j")

# Functions of x and y, both in (0.1, 0.9).
SCALARS = {
    "arithmetic": (lambda x, y: (x - 3 * y) / (2 + x * y) - x / 7,) * 2,
    "integer powers": (lambda x, y: x**2 - y**5 + x**-3 + (x - 1) ** 21,) * 2,
    "half powers": (lambda x, y: x ** (3 * HALF) + 1 / sp.sqrt(y), lambda x, y: x**1.5 + y**-0.5),
    "real powers": (lambda x, y: x**y + 2**x + y**0.3,) * 2,
    "sqrt": (lambda x, y: sp.sqrt(x) + sp.cbrt(y), lambda x, y: np.sqrt(x) + np.cbrt(y)),
    "constants": (
        lambda x, y: sp.pi * x + sp.sqrt(2) * sp.E,
        lambda x, y: np.pi * x + 2**0.5 * np.e,
    ),
    **{
        ours.__name__: (lambda x, y, f=ours: f(x - y), lambda x, y, f=theirs: f(x - y))
        for ours, theirs in [
            (sp.exp, np.exp),
            (sy.expm1, np.expm1),
            (cfunctions.exp2, np.exp2),
            (sy.log1p, np.log1p),
            (sp.sin, np.sin),
            (sp.cos, np.cos),
            (sp.tan, np.tan),
            (sp.asin, np.arcsin),
            (sp.acos, np.arccos),
            (sp.atan, np.arctan),
            (sp.acot, lambda x: np.arctan(1 / x)),
            (sp.sinh, np.sinh),
            (sp.cosh, np.cosh),
            (sp.tanh, np.tanh),
            (sp.sech, lambda x: 1 / np.cosh(x)),
            (sp.asinh, np.arcsinh),
            (sp.atanh, np.arctanh),
            (sp.erf, special.erf),
            (sp.erfc, special.erfc),
            (sp.Abs, np.abs),
            (sp.sign, np.sign),
            (sp.Heaviside, lambda x: np.heaviside(x, 0.5)),
            (sp.re, np.real),
            (sp.conjugate, np.conj),
            (sp.erfinv, special.erfinv),
            (sy.sigmoid, special.expit),
            (sy.softplus, lambda x: np.logaddexp(x, 0)),
            (sy.ndtr, special.ndtr),
            (sy.log_ndtr, special.log_ndtr),
            (sy.i0e, special.i0e),
            (sy.i1e, special.i1e),
        ]
    },
    **{
        ours.__name__: (lambda x, y, f=ours: f(1 + x + y), lambda x, y, f=theirs: f(1 + x + y))
        for ours, theirs in [
            (sp.log, np.log),
            (cfunctions.log2, np.log2),
            (cfunctions.log10, np.log10),
            (sp.cot, lambda x: 1 / np.tan(x)),
            (sp.csc, lambda x: 1 / np.sin(x)),
            (sp.asec, lambda x: np.arccos(1 / x)),
            (sp.acsc, lambda x: np.arcsin(1 / x)),
            (sp.coth, lambda x: 1 / np.tanh(x)),
            (sp.csch, lambda x: 1 / np.sinh(x)),
            (sp.acosh, np.arccosh),
            (sp.acoth, lambda x: np.arctanh(1 / x)),
            (sp.acsch, lambda x: np.arcsinh(1 / x)),
            (sp.loggamma, special.gammaln),
            (sp.factorial, special.factorial),
            (sp.Ei, special.expi),
        ]
    },
    "sec": (lambda x, y: sp.sec(x), lambda x, y: 1 / np.cos(x)),
    "asech": (lambda x, y: sp.asech(x), lambda x, y: np.arccosh(1 / x)),
    "gamma": (
        lambda x, y: sp.gamma(x - 2) + sp.gamma(4 * y),
        lambda x, y: special.gamma(x - 2) + special.gamma(4 * y),
    ),
    "sinc": (lambda x, y: sp.sinc(4 * (x - y)), lambda x, y: np.sinc(4 * (x - y) / np.pi)),
    "atan2": (lambda x, y: sp.atan2(x - HALF, y - HALF), lambda x, y: np.arctan2(x - 0.5, y - 0.5)),
    "hypot": (cfunctions.hypot, np.hypot),
    "floor": (lambda x, y: y * sp.floor(8 * x - 4), lambda x, y: y * np.floor(8 * x - 4)),
    "ceiling": (lambda x, y: y * sp.ceiling(8 * x - 4), lambda x, y: y * np.ceil(8 * x - 4)),
    "Mod": (
        lambda x, y: sp.Mod(4 * x - 2, y) + sp.Mod(x, -y),
        lambda x, y: (4 * x - 2) % y + x % -y,
    ),
    "Max": (lambda x, y: sp.Max(x, y, HALF), lambda x, y: np.maximum(np.maximum(x, y), 0.5)),
    "Min": (lambda x, y: sp.Min(x**2, y), lambda x, y: np.minimum(x**2, y)),
    "Piecewise": (
        lambda x, y: sp.Piecewise(
            (sp.log(x - y), (x > y) & sp.Ne(x, 2)), (y**2, (y < HALF) | ~(x <= y / 2)), (x, True)
        ),
        lambda x, y: np.select([x > y, (y < 0.5) | (x > y / 2)], [np.log(np.abs(x - y)), y**2], x),
    ),
    "Xor": (
        lambda x, y: sp.Piecewise((x, sp.Xor(x > HALF, y > HALF)), (-y, True)),
        lambda x, y: np.where((x > 0.5) ^ (y > 0.5), x, -y),
    ),
    "where": (
        lambda x, y: sy.where(x >= y, sp.sqrt(x - y), y),
        lambda x, y: np.where(x >= y, np.abs(x - y) ** 0.5, y),
    ),
    "stop_gradient": (lambda x, y: x * sy.stop_gradient(x * y), lambda x, y: x * x * y),
    "removable": (
        lambda x, y: sy.removable(lambda t: sp.sin(t) / t, 20 * (x - y)),
        lambda x, y: np.sinc(20 * (x - y) / np.pi),
    ),
    **{
        ours.__name__: (
            lambda x, y, f=ours, n=n: f(n, 4 * x),
            lambda x, y, f=theirs, n=n: f(n, 4 * x),
        )
        for ours, theirs, n in [
            (sp.besselj, special.jv, 2),
            (sp.bessely, special.yv, 0.75),
            (sp.besseli, special.iv, 1),
            (sp.besselk, special.kv, 0),
            (sp.jn, special.spherical_jn, 2),
            (sp.yn, special.spherical_yn, 1),
            (sp.polygamma, special.polygamma, 3),
            (sp.expint, special.expn, 2),
            (sp.lowergamma, lambda a, x: special.gammainc(a, x) * special.gamma(a), 2.25),
            (sp.uppergamma, lambda a, x: special.gammaincc(a, x) * special.gamma(a), 0.75),
        ]
    },
    **{
        ours.__name__: (lambda x, y, f=ours: f(2 + x, y), lambda x, y, f=theirs: f(2 + x, y))
        for ours, theirs in [
            (sy.logaddexp, np.logaddexp),
            (sy.betaln, special.betaln),
            (sy.xlogy, special.xlogy),
            (sp.beta, special.beta),
            (sp.binomial, special.binom),
            (sp.rf, special.poch),
            (sp.ff, lambda x, k: special.poch(x - k + 1, k)),
        ]
    },
    "few factors": (
        lambda x, y: sp.binomial(x, 3) + sp.ff(y, 2, evaluate=False),
        lambda x, y: special.binom(x, 3) + y * (y - 1),
    ),
    "ndtri": (lambda x, y: sy.ndtri(x), lambda x, y: special.ndtri(x)),
    "erfcinv": (lambda x, y: sp.erfcinv(x + y), lambda x, y: special.erfcinv(x + y)),
    "LambertW": (
        lambda x, y: sp.LambertW(4 * x - 0.7) + sp.LambertW(-y / 3, -1),
        lambda x, y: (special.lambertw(4 * x - 0.7) + special.lambertw(-y / 3, -1)).real,
    ),
    "betainc": (
        lambda x, y: sp.betainc(2.5, 3, x, y),
        lambda x, y: (
            (special.betainc(2.5, 3, y) - special.betainc(2.5, 3, x)) * special.beta(2.5, 3)
        ),
    ),
    "SingularityFunction": (
        lambda x, y: sp.SingularityFunction(x, y, 2) + sp.SingularityFunction(y, HALF, 0),
        lambda x, y: np.maximum(x - y, 0) ** 2 + (y >= 0.5),
    ),
    "KroneckerDelta": (
        lambda x, y: x * sp.KroneckerDelta(sp.floor(2 * x), sp.floor(2 * y)),
        lambda x, y: x * (np.floor(2 * x) == np.floor(2 * y)),
    ),
    "other constants": (
        lambda x, y: sp.zeta(3) * x + sp.EulerGamma * y + sp.besselj(0, 1),
        lambda x, y: special.zeta(3) * x + np.euler_gamma * y + special.j0(1),
    ),
    "isnan": (
        lambda x, y: sy.where(sy.isnan(x), y, x) + sy.where(sy.isfinite(y), y * y, x),
        lambda x, y: x + y * y,
    ),
    "interp": (
        lambda x, y: y * sy.interp(x, KNOTS, KNOTS**2),
        lambda x, y: y * np.interp(x, KNOTS, KNOTS**2),
    ),
}

WEIGHTS = np.array([[1.0, -2.0, 0.5], [0.25, 3.0, -1.0]])


@sk.define("(k,k),(k)->(k)")
def twice_applied(M, v, *, shift=1.0):
    return M * (M * v) + shift * v


def shifted(A):
    """Far from singular."""
    return A + 8 * (np.eye if isinstance(A, np.ndarray) else sp.Identity)(A.shape[0])


def along_each_axis(ours, theirs):
    """Of all of B, and down its columns and along its rows."""
    return (
        "(1+m+n)",
        lambda B, **_: sy.vstack([ours(B), ours(B, axis=0), ours(B, axis=1)]),
        lambda B, **_: np.hstack([theirs(B), theirs(B, axis=0), theirs(B, axis=1)]),
    )


# Functions of A (n,n), B (n,m), x (n), u (3), a scalar t, and the integers k and K (m), which lie
# in [-3, 3). Each comes with the signature of its result.
MATRICES = {
    "sums": (
        "(n,n)",
        lambda A, t, **_: A - 2 * A.T + -A / t,
        lambda A, t, **_: A - 2 * A.T - A / t,
    ),
    "products": ("(m,m)", lambda A, B, **_: B.T * A @ A.H * B, lambda A, B, **_: B.T @ A @ A.T @ B),
    "chain": ("(n)", lambda A, B, x, **_: A * B * B.T * x, lambda A, B, x, **_: A @ B @ B.T @ x),
    "scaled product": (
        "(n,m)",
        lambda A, B, t, **_: B - t * (A * B),
        lambda A, B, t, **_: B - t * A @ B,
    ),
    "outer product": ("(n,n)", lambda x, **_: x * x.T, lambda x, **_: np.outer(x, x)),
    "powers": (
        "(n,n)",
        lambda A, **_: A**5 + A**0,
        lambda A, n, **_: A @ A @ A @ A @ A + np.eye(n),
    ),
    "Trace": (
        "()",
        lambda A, B, n, **_: sp.Trace(A * A) / n + sp.trace(B.T * B),
        lambda A, B, n, **_: np.trace(A @ A) / n + (B**2).sum(),
    ),
    "Identity": (
        "(n,n)",
        lambda A, t, n, **_: (sp.Identity(n) * t - A) * A,
        lambda A, t, n, **_: (t * np.eye(n) - A) @ A,
    ),
    "ones and zeros": (
        "(n,m)",
        lambda B, t, n, m, **_: t * sp.OneMatrix(n, m) + sp.ZeroMatrix(n, m) + B,
        lambda B, t, **_: t + B,
    ),
    "expm": (
        "(n)",
        lambda A, x, t, **_: sy.expm(A * t) * x,
        lambda A, x, t, **_: scipy.linalg.expm(A * t) @ x,
    ),
    "quadratic form": ("()", lambda A, x, **_: x.T * A * x, lambda A, x, **_: x @ A @ x),
    "1×1 as a scalar": (
        "()",
        lambda x, **_: sp.exp(-x.T * x / 9) + sp.sqrt(x.T * x)[0],
        lambda x, **_: np.exp(-x @ x / 9) + (x @ x) ** 0.5,
    ),
    "steps of a 1×1": (
        "()",
        lambda x, **_: sp.floor(x.T * x) + sp.Heaviside(x.T * x - 2) + sp.re(x.T * x),
        lambda x, **_: np.floor(x @ x) + (x @ x > 2) + x @ x,
    ),
    "dot": (
        "()",
        lambda A, x, **_: x.dot(A * x) + sy.dot(A, A.T),
        lambda A, x, **_: x @ A @ x + (A * A.T).sum(),
    ),
    "cross": ("(3)", lambda u, x, **_: u.cross(x[:3]), lambda u, x, **_: np.cross(u, x[:3])),
    "norm": (
        "()",
        lambda B, x, **_: x.norm() + sy.norm(B.T),
        lambda B, x, **_: np.linalg.norm(x) + np.linalg.norm(B),
    ),
    "sum": ("()", lambda B, x, **_: sy.sum(B) * sy.sum(x), lambda B, x, **_: B.sum() * x.sum()),
    "entries": (
        "()",
        lambda A, x, n, **_: A[0, 1] * x[-1] + A[n - 1, -2] * x[1:, :][-1, 0],
        lambda A, x, **_: (A[0, 1] + A[-1, -2]) * x[-1],
    ),
    "an entry as a factor": (
        "(n,n)",
        lambda A, x, n, **_: x[1] * A + A[0, 2] * sp.Identity(n) + A[1, 0] * sp.OneMatrix(n, n),
        lambda A, x, n, **_: x[1] * A + A[0, 2] * np.eye(n) + A[1, 0],
    ),
    "slices": (
        "(n-1,2)",
        lambda A, B, **_: A[1:, :] * B[:, :2] + A[:-1, -2:],
        lambda A, B, **_: A[1:] @ B[:, :2] + A[:-1, -2:],
    ),
    "rows and columns": (
        "(n)",
        lambda A, x, **_: A[1, :].T + A[:, 0] + x[::-1],
        lambda A, x, **_: A[1] + A[:, 0] + x[::-1],
    ),
    "stepped slice": ("(2)", lambda u, **_: u[::2], lambda u, **_: u[::2]),
    "applyfunc": (
        "(n,m)",
        lambda B, t, **_: B.applyfunc(lambda b: sp.sin(b * t)),
        lambda B, t, **_: np.sin(B * t),
    ),
    "elementwise": (
        "(n,n)",
        lambda A, t, **_: sy.elementwise(lambda a, b, c: sp.Max(a, b) * c, A, A * A, t),
        lambda A, t, **_: np.maximum(A, A @ A) * t,
    ),
    "hadamard_product": (
        "(n,n)",
        lambda A, **_: sp.hadamard_product(A, A.T, A),
        lambda A, **_: A * A.T * A,
    ),
    "DiagMatrix": (
        "(n,m)",
        lambda B, x, **_: sp.DiagMatrix(x) * B,
        lambda B, x, **_: np.diag(x) @ B,
    ),
    "DiagonalOf": ("(n)", lambda A, **_: sp.DiagonalOf(A * A), lambda A, **_: np.diag(A @ A)),
    "BlockMatrix": (
        "(n+m,n+m)",
        lambda A, B, m, **_: sp.BlockMatrix([[A, B], [B.T, sp.Identity(m)]]) ** 2,
        lambda A, B, m, **_: np.linalg.matrix_power(np.block([[A, B], [B.T, np.eye(m)]]), 2),
    ),
    "KroneckerProduct": (
        "(n*n,n*m)",
        lambda A, B, **_: sp.KroneckerProduct(A, B),
        lambda A, B, **_: np.kron(A, B),
    ),
    "where": (
        "(n,n)",
        lambda A, t, **_: sy.where(t > 1, A * A * sp.log(t - 1), A.T),
        lambda A, t, **_: A @ A * np.log(t - 1) if t > 1 else A.T,
    ),
    "explicit": (
        "(2)",
        lambda u, t, **_: sp.Matrix([[t, 0, 1], [u[0], t**2, 2]]) * u + sp.Matrix([1, t]),
        lambda u, t, **_: np.array([[t, 0, 1], [u[0], t**2, 2]]) @ u + [1, t],
    ),
    "explicit algebra": (
        "(3)",
        lambda u, t, **_: sp.Matrix(u).cross(sp.Matrix([t, 1, 0])) / sp.Matrix(u).norm(),
        lambda u, t, **_: np.cross(u, [t, 1, 0]) / np.linalg.norm(u),
    ),
    "constant": ("(2)", lambda u, **_: sy.constant(WEIGHTS) * u, lambda u, **_: WEIGHTS @ u),
    "Sum": (
        "()",
        lambda A, x, n, **_: sp.Sum(sp.sin(A[i, j] + x[j]) * x[i], (i, 0, n - 1), (j, 1, n - 1)),
        lambda A, x, **_: x @ np.sin(A + x)[:, 1:].sum(axis=1),
    ),
    "nested definition": (
        "(n)",
        lambda A, x, t, **_: twice_applied(A.T, x, shift=t),
        lambda A, x, t, **_: A.T @ A.T @ x + t * x,
    ),
    "stop_gradient": (
        "(n,n)",
        lambda A, **_: sy.stop_gradient(A * A) * A,
        lambda A, **_: A @ A @ A,
    ),
    "solve": (
        "(n,m)",
        lambda A, B, **_: sy.solve(shifted(A), B) + shifted(A).T.I * B,
        lambda A, B, **_: np.linalg.solve(shifted(A), B) + np.linalg.solve(shifted(A).T, B),
    ),
    "solve_triangular": (
        "(n)",
        lambda A, x, **_: sy.solve_triangular(shifted(A), x, lower=False),
        lambda A, x, **_: scipy.linalg.solve_triangular(shifted(A), x),
    ),
    "Determinant": (
        "()",
        lambda A, **_: sp.Determinant(A.T) + sp.det(A) * sp.Mul(*sy.slogdet(shifted(A))),
        lambda A, **_: np.linalg.det(A) * (1 + np.prod(np.linalg.slogdet(shifted(A)))),
    ),
    "negative power": (
        "(n,n)",
        lambda A, **_: shifted(A) ** -2,
        lambda A, **_: np.linalg.matrix_power(shifted(A), -2),
    ),
    "cholesky": (
        "(n,n)",
        lambda A, **_: sy.cholesky(shifted(A)),
        lambda A, **_: np.linalg.cholesky(shifted(A + A.T) / 2 + 4 * np.eye(len(A))),
    ),
    "eigh": (
        "(n)",
        lambda A, x, **_: (
            sy.eigh(A).eigenvalues + sy.eigh(A).eigenvectors.applyfunc(lambda v: v**2) * x
        ),
        lambda A, x, **_: (parts := np.linalg.eigh(A + A.T))[0] / 2 + parts[1] ** 2 @ x,
    ),
    "spectral": (
        "(n,n)",
        lambda A, t, **_: sy.spectral(lambda e: sp.cos(t * e) + e * sp.Trace(A), A),
        lambda A, t, **_: scipy.linalg.cosm(t * (A + A.T) / 2) + (A + A.T) / 2 * A.trace(),
    ),
    **{
        f"{ours.__name__} along axes": along_each_axis(ours, theirs)
        for ours, theirs in [
            (sy.sum, np.sum),
            (sy.prod, np.prod),
            (sy.max, np.max),
            (sy.min, np.min),
            (sy.argmax, np.argmax),
            (sy.argmin, np.argmin),
            (sy.logsumexp, special.logsumexp),
        ]
    },
    "cumsum": (
        "(n,m)",
        lambda B, n, m, **_: sy.cumsum(B, 0) + 2 * sy.cumsum(B, 1) + sy.cumsum(B).reshape(n, m),
        lambda B, **_: B.cumsum(0) + 2 * B.cumsum(1) + B.cumsum().reshape(B.shape),
    ),
    "reshape": (
        "(m,n)",
        lambda B, n, m, **_: B.reshape(m, n) + B.T.reshape(-1, 1).reshape(m, n),
        lambda B, n, m, **_: B.reshape(m, n) + B.T,
    ),
    "stacks": (
        "(2*n,m+1)",
        lambda B, x, **_: sy.vstack([sy.hstack([B, x]), x.row_join(B)]),
        lambda B, x, **_: np.vstack([np.c_[B, x], np.c_[x, B]]),
    ),
    "normalized": (
        "(n+3)",
        lambda x, u, **_: x.col_join(u).normalized() * len(u),
        lambda x, u, **_: 3 * np.r_[x, u] / np.linalg.norm(np.r_[x, u]),
    ),
    "triangles": (
        "(n,m)",
        lambda B, k, **_: sy.tril(B) + 2 * sy.triu(B, 1) + 4 * sy.tril(B, k),
        lambda B, k, **_: np.tril(B) + 2 * np.triu(B, 1) + 4 * np.tril(B, k),
    ),
    "broadcasts": (
        "(n,m)",
        lambda B, x, m, **_: sy.elementwise(lambda b, a, at: b * a**at, B, x, sy.arange(m).T),
        lambda B, x, m, **_: B * x[:, None] ** np.arange(m),
    ),
    "a vector and a scalar": (
        "(m)",
        lambda B, k, K, t, **_: t - B.row(k).T + B.col(0)[(K + 1) % 3] - sy.max(B),
        lambda B, k, K, t, **_: t - B[k] + B[(K + 1) % 3, 0] - B.max(),
    ),
    "masks": (
        "(n,m)",
        lambda B, x, k, K, n, **_: sy.where(
            (k > 0) & (x > B) | ~(k >= sy.arange(n)) ^ sp.Eq(K.T, 1), B, sy.where(sy.isnan(x), 0, x)
        ),
        lambda B, x, k, K, n, **_: np.where(
            (k > 0) & (x[:, None] > B) | (k < np.arange(n))[:, None] ^ (K == 1), B, x[:, None]
        ),
    ),
    "Product": (
        "()",
        lambda x, n, **_: sp.Product(x[i] + i, (i, 0, n - 1)),
        lambda x, n, **_: np.prod(x + np.arange(n)),
    ),
    "triangular Sum": (
        "()",
        lambda A, n, **_: sp.Sum((i - j) * A[i, j] ** 2, (j, 0, i), (i, 0, n - 1)),
        lambda A, n, **_: (np.tril(np.subtract.outer(range(n), range(n))) * A**2).sum(),
    ),
    "indexed entries": (
        "()",
        lambda A, x, k, K, n, **_: x[k] * sp.exp(A[K[0], (k + 5) % n]) + A[sy.argmax(x), 1] * k,
        lambda A, x, k, K, n, **_: x[k] * np.exp(A[K[0], (k + 5) % n]) + A[x.argmax(), 1] * k,
    ),
    "indexed lines": (
        "(n)",
        lambda A, B, k, K, **_: B[:, k] * B[k, k] + (A * A)[K[k], :].T,
        lambda A, B, k, K, **_: B[:, k] * B[k, k] + (A @ A)[K[k]],
    ),
    "vectors of indices": (
        "(m)",
        lambda B, x, K, m, **_: x[K] * x[0] + B[K, sy.arange(m)],
        lambda B, x, K, m, **_: x[K] * x[0] + B[K, np.arange(m)],
    ),
    "integer arithmetic": (
        "()",
        lambda k, K, n, **_: (7 * k - n) // 2 + K[1] * k % 3 + abs(k) ** 2 + sp.Max(k, sy.sum(K)),
        lambda k, K, n, **_: (7 * k - n) // 2 + K[1] * k % 3 + abs(k) ** 2 + max(k, K.sum()),
    ),
    "integer reductions": (
        "(m)",
        lambda K, k, **_: sy.where(k < sy.min(K), K * sy.prod(K), sy.cumsum(K)),
        lambda K, k, **_: K * K.prod() if k < K.min() else K.cumsum(),
    ),
    "interp": (
        "(n,m)",
        lambda B, x, t, n, **_: sy.interp(B, t * (sy.arange(n) - sp.OneMatrix(n, 1)), x),
        lambda B, x, t, n, **_: np.interp(B, t * (np.arange(n) - 1), x),
    ),
    "an input": ("(n,m)", lambda B, **_: B, lambda B, **_: B),
    "a number": ("()", lambda **_: 3, lambda **_: 3),
}

FIXED = {"n": 4, "m": 3}
GROUPS = 3
FROM_SCIPY = """
    besseli besselj besselk bessely beta betainc betaln binomial Ei erfcinv erfinv expint
    FallingFactorial i0e i1e jn lowergamma ndtri RisingFactorial uppergamma yn
"""
INPUTS = "(n,n),(n,m),(n),(3),(),(),(m)"
SHAPES = {"A": (4, 4), "B": (4, 3), "x": (4,), "u": (3,), "t": (), "k": (), "K": (3,)}


def matrix_inputs(rng, *batch, dtype="float64"):
    inputs = {key: rng.normal(size=batch + shape).astype(dtype) for key, shape in SHAPES.items()}
    inputs["t"] = rng.uniform(0.5, 1.5, batch).astype(dtype)
    return inputs | {key: rng.integers(-3, 3, batch + SHAPES[key]) for key in "kK"}


def in_double(inputs, at=()):
    return {key: x[at] if key in "kK" else x[at].astype(float) for key, x in inputs.items()}


def group_of(table, name):
    """Expressions share ops, since each op takes seconds to compile."""
    names = list(table)[list(table).index(name) % GROUPS :: GROUPS]
    return tuple(names), names.index(name)


@cache
def scalar_definition(names):
    """Each function of scalars, and then of matrices entry by entry."""
    outputs = ",".join(["()"] * len(names) + ["(n,n)"] * len(names))
    domain = dict.fromkeys("xyXY", (0.1, 0.9))

    @sk.define(f"(),(),(n,n),(n,n)->{outputs}", sizes=[{"n": 2}], domain=domain, modes=MODES)
    def scalars(x, y, X, Y):
        functions = [SCALARS[name][0] for name in names]
        return [f(x, y) for f in functions] + [sy.elementwise(f, X, Y) for f in functions]

    return scalars


@cache
def matrix_definition(names):
    outputs = ",".join(MATRICES[name][0] for name in names)

    domain = {"t": (0.5, 1.5), "k": (-3, 3), "K": (-3, 3)}

    @sk.define(
        f"{INPUTS}->{outputs}", sizes=[FIXED], modes=MODES, domain=domain, integer=["k", "K"]
    )
    def matrices(A, B, x, u, t, k, K):
        values = dict(zip(SHAPES, (A, B, x, u, t, k, K), strict=True), n=B.rows, m=B.cols)
        return [MATRICES[name][1](**values) for name in names]

    return matrices


@cache
def scalar_op(names):
    return sk.compile(scalar_definition(names))


@cache
def matrix_op(names):
    return sk.compile(matrix_definition(names))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", SCALARS)
def test_scalar_values(name, dtype, rng):
    names, at = group_of(SCALARS, name)
    X, Y = rng.uniform(0.1, 0.9, (2, 19, 2, 2)).astype(dtype)
    expected = SCALARS[name][1](X.astype(float), Y.astype(float))
    kernels = each_kernel(scalar_op(names), dtype, n=2)
    assert len(kernels) == 3
    for op in kernels:
        outputs = op(X[:, 0, 0], Y[:, 0, 0], X, Y)
        assert_close(outputs[at], expected[:, 0, 0], TOLERANCE[dtype])
        assert_close(outputs[len(names) + at], expected, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", MATRICES)
def test_matrix_values(name, dtype, rng):
    names, at = group_of(MATRICES, name)
    inputs = matrix_inputs(rng, 19, dtype=dtype)
    expected = [MATRICES[name][2](**in_double(inputs, at), **FIXED) for at in range(19)]
    kernels = each_kernel(matrix_op(names), dtype, **FIXED)
    assert len(kernels) == 3
    for op in kernels:
        assert_close(op(*inputs.values())[at], expected, TOLERANCE[dtype])


@pytest.mark.parametrize("group", range(GROUPS))
def test_scalars_as_c(group, tmp_path, rng):
    names = tuple(name for name in SCALARS if name not in FROM_SCIPY.split())[group::GROUPS]
    dtype = "float32" if group == 1 else "float64"
    exported = Exported(scalar_definition(names), tmp_path, dtype, n=2)
    X, Y = rng.uniform(0.1, 0.9, (2, 2, 2)).astype(dtype).astype(float)
    outputs = exported(X[0, 0], Y[0, 0], X, Y)
    for at, name in enumerate(names):
        found, expected = np.append(*outputs[at :: len(names)]), SCALARS[name][1](X, Y)
        assert_close(found, np.append(expected[0, 0], expected), TOLERANCE[dtype])
    assert len(exported.verify()) == 4


@pytest.mark.parametrize("group", range(GROUPS))
def test_matrices_as_c(group, tmp_path, rng):
    names, dtype = tuple(MATRICES)[group::GROUPS], "float32" if group == 1 else "float64"
    exported = Exported(matrix_definition(names), tmp_path, dtype, **FIXED)
    inputs = matrix_inputs(rng, 5, dtype=dtype)
    found = [exported(*in_double(inputs, at).values()) for at in range(5)]
    for name, own in zip(names, zip(*found, strict=True), strict=True):
        expected = [MATRICES[name][2](**in_double(inputs, at), **FIXED) for at in range(5)]
        assert_close(np.array(own), expected, TOLERANCE[dtype])
    assert len(exported.verify()) == 4


@pytest.mark.parametrize("name", SCALARS)
def test_interpreted_scalar_values(name, rng):
    ours, theirs = SCALARS[name]
    define = sk.define("(),(),(n),(n)->(),(n)")
    definition = define(lambda x, y, X, Y: (ours(x, y), sy.elementwise(ours, X, Y)))
    for dtype, tolerance in TOLERANCE.items():
        X, Y = rng.uniform(0.1, 0.9, (2, 4, 3)).astype(dtype)
        expected = theirs(X.astype(float), Y.astype(float))
        scalars, entries = definition.evaluate(X[:, 0], Y[:, 0], X, Y)
        assert_close(scalars, expected[:, 0], tolerance)
        assert_close(entries, expected, tolerance)


@pytest.mark.parametrize("name", MATRICES)
def test_interpreted_matrix_values(name, rng):
    signature, ours, theirs = MATRICES[name]

    @sk.define(f"{INPUTS}->{signature}", integer=["k", "K"])
    def definition(A, B, x, u, t, k, K):
        return ours(A=A, B=B, x=x, u=u, t=t, k=k, K=K, n=B.rows, m=B.cols)

    for t, (dtype, tolerance) in zip((0.75, 1.25), TOLERANCE.items(), strict=True):
        item = matrix_inputs(rng, dtype=dtype) | {"t": np.array(t, dtype)}
        found, expected = definition.evaluate(*item.values()), theirs(**in_double(item), **FIXED)
        assert found.dtype == ("int64" if re.match("arg|integer", name) else dtype)
        assert_close(found, expected, tolerance)


@pytest.mark.parametrize("group", range(GROUPS))
@pytest.mark.parametrize(
    ("table", "build"), [(SCALARS, scalar_op), (MATRICES, matrix_op)], ids=["scalars", "matrices"]
)
def test_derivatives(table, build, group):
    report = sk.verify(build(tuple(table)[group::GROUPS]))
    report.raise_on_failure()
    assert len(report.rows) == 3 * 2 * 4  # kinds of kernel, dtypes, modes
    assert {row.mode for row in report.symbolic} == set(MODES[1:])


@pytest.mark.parametrize("group", range(GROUPS))
@pytest.mark.parametrize(
    ("table", "build"), [(SCALARS, scalar_op), (MATRICES, matrix_op)], ids=["scalars", "matrices"]
)
def test_a_stored_definition_generates_the_same_code(table, build, group):
    op = build(tuple(table)[group::GROUPS])
    stored = sk.Op(op._folder).definition
    # Line by line, since pytest would take many minutes to show how whole modules differ.
    for module in generate(blueprint_of(stored), engine_of(op).options):
        built = Path(op._folder, f"{module.name}.pyx").read_text("utf-8")
        for line, built_line in zip_longest(module.source.splitlines(), built.splitlines()):
            assert line == built_line
    for mode in op.modes:
        assert str(stored.program(mode)) == str(op.definition.program(mode))
        assert stored.program(mode).latex()


@pytest.mark.parametrize("group", range(GROUPS))
def test_each_output_and_input_alone(group, rng):
    """Skipping absent seeds and unwanted gradients leaves the rest as it is."""
    op = matrix_op(tuple(MATRICES)[group::GROUPS])
    inputs = matrix_inputs(rng, 9).values()
    for pinned in each_kernel(op, **FIXED):
        for wrt in range(5):
            forward = pinned.jacobian(*inputs, wrt=wrt, mode="forward")
            reverse = pinned.jacobian(*inputs, wrt=wrt, mode="reverse")
            for by_columns, by_rows in zip(
                filter(None, forward), filter(None, reverse), strict=True
            ):
                assert_close(by_rows.array, by_columns.array)


@pytest.mark.parametrize("group", range(GROUPS))
@pytest.mark.parametrize("shared", [{0}, {1, 3, 6}, {0, 1, 4, 5, 6}, {2, 3, 4, 5}])
def test_shared_inputs_give_the_same_bits(group, shared, rng):
    """What depends on shared inputs alone is computed once, and kept across blocks."""
    op = matrix_op(tuple(MATRICES)[group::GROUPS])
    whole = matrix_inputs(rng, 700).values()
    inputs = [each[0] if at in shared else each for at, each in enumerate(whole)]
    copies = [np.broadcast_to(x, like.shape).copy() for x, like in zip(inputs, whole, strict=True)]
    tangents = [rng.normal(size=each.shape) for each in copies]
    for pinned in each_kernel(op, **FIXED):
        expected = pinned.jvp(copies, tangents)
        np.testing.assert_equal(pinned.jvp(inputs, tangents), expected)
        retained = pinned.linearize(*inputs, checkpoint="retain")
        np.testing.assert_equal((retained.value, retained.jvp(*tangents)), expected)
