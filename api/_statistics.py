"""Statistics of positive definite matrices, as functions over the built-in ops."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from symkern import ops
from symkern.core.errors import ParamError, ShapeError, SymkernError

_STALLED = 1e-6
"""Below this, a gradient that stops shrinking is rounding noise."""
_MOST_DRIFT = 0.5
"""A spread grows by no more than the mean moves. So it is measured again only after this far."""


def spd_mean(
    X: ArrayLike, weights: ArrayLike | None = None, *, tol: float = 1e-10, max_iter: int = 100
) -> NDArray[Any]:
    """The Karcher mean over the first axis, in the affine-invariant metric.

    It stops when the gradient's norm is at most `tol`, or as small as rounding lets it get, and
    warns if `max_iter` steps do not get there. Other leading axes hold separate means.
    """
    try:
        ops.logeig.validate_inputs(X)
    except SymkernError as error:
        raise type(error)(str(error).replace("logeig", "spd_mean", 1)) from None
    matrices = np.asarray(X)
    if matrices.ndim < 3 or not len(matrices):
        raise ShapeError(
            f"spd_mean: X must have shape (k,...,n,n) with k > 0, got {matrices.shape}"
        )
    if not (isinstance(tol, Real) and tol >= 0 and isinstance(max_iter, Integral) and max_iter > 0):
        raise ParamError(
            f"spd_mean: expected tol >= 0 and max_iter >= 1, got {tol!r} and {max_iter!r}"
        )
    shares = _shares(weights, len(matrices))
    dtype = np.float32 if matrices.dtype.char in "ef" else np.float64
    matrices, shares = matrices[shares > 0].astype(np.float64), shares[shares > 0]

    def average(terms: NDArray[Any]) -> NDArray[Any]:
        return np.tensordot(shares, terms, 1)

    # Gradient descent from the log-Euclidean mean. Along a geodesic the cost's curvature lies
    # between 1 and Σ wᵢ sᵢ coth sᵢ, with s half the spread of a matrix's log-eigenvalues about
    # the mean, and the step suits that range (Bini and Iannazzo 2013).
    mean: NDArray[Any] = ops.expeig(average(ops.logeig(matrices)))
    smallest = drift = np.inf
    for _ in range(max_iter):
        whitened = ops.bimap(ops.invsqrtm(mean), matrices)
        if drift > _MOST_DRIFT:
            values, vectors = ops.eigh(whitened)
            logs = np.log(values)
            measured, drift = np.ptp(logs, axis=-1) / 2, 0.0
            gradient = average(ops.matmul(vectors * logs[..., None, :], vectors.mT))
        else:
            gradient = average(ops.logeig(whitened))
        lengths = np.linalg.norm(gradient, axis=(-2, -1))
        mean[~np.isfinite(lengths)] = np.nan  # Also where rounding has left the domain.
        length = np.max(lengths, initial=0, where=np.isfinite(lengths))
        if length <= tol or smallest <= length < _STALLED:
            break
        smallest = min(smallest, length)
        spreads = np.maximum(measured + drift, _STALLED)
        step = 2 / (1 + average(spreads / np.tanh(spreads)))
        drift += length
        mean = ops.bimap(ops.sqrtm(mean), ops.expeig(step[..., None, None] * gradient))
    else:
        message = f"spd_mean: the gradient's norm is still {length:.1e} after {max_iter} steps"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return np.asarray(mean / 2 + mean.mT / 2, dtype)


def _shares(weights: ArrayLike | None, count: int) -> NDArray[np.float64]:
    given = np.ones(count) if weights is None else np.asarray(weights)
    if given.shape != (count,):
        raise ShapeError(f"spd_mean: weights must have shape ({count},), got {given.shape}")
    if given.dtype.kind not in "fiub" or not (given.min() >= 0 and 0 < given.max() < np.inf):
        raise ParamError("spd_mean: weights must be finite, not negative, and not all 0")
    scaled = given.astype(np.float64) / given.max()
    shares: NDArray[np.float64] = scaled / scaled.sum()
    return shares
