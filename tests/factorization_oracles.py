"""The factorizations and matrix functions in SciPy and in mpmath, with symkern's conventions."""

import mpmath
import numpy as np
import scipy.linalg


def with_positive_peaks(U, s, Vh):
    peaks = U[abs(U).argmax(axis=0), range(len(s))]
    return U * (abs(peaks) / peaks), s, Vh * (peaks / abs(peaks))[:, None]


def with_positive_pivots(Q, R):
    phases = R.diagonal() / abs(R.diagonal())
    return Q * phases, R / phases[:, None]


def rotation(U, Vh, determinant):
    return U * ([1] * (len(U) - 1) + [determinant(U @ Vh)]) @ Vh


IN_SCIPY = {
    "svd": lambda A: with_positive_peaks(*scipy.linalg.svd(A, full_matrices=False)),
    "svdvals": scipy.linalg.svdvals,
    "polar": scipy.linalg.polar,
    "nearest_rotation": lambda A: rotation(*scipy.linalg.svd(A)[::2], scipy.linalg.det),
    "qr": lambda A: with_positive_pivots(*scipy.linalg.qr(A, mode="economic")),
    "lstsq": lambda A, B: scipy.linalg.lstsq(A, B, cond=1e-13)[0],
    "pinv": scipy.linalg.pinv,
    "logm": scipy.linalg.logm,
    "principal_sqrtm": scipy.linalg.sqrtm,
    "solve_sylvester": scipy.linalg.solve_sylvester,
    "solve_continuous_lyapunov": scipy.linalg.solve_continuous_lyapunov,
    "solve_discrete_lyapunov": scipy.linalg.solve_discrete_lyapunov,
}


def on_arrays(function):
    def array(result):
        is_matrix = isinstance(result, mpmath.matrix)
        return np.array(result.tolist(), dtype=object) if is_matrix else result

    def call(*arrays):
        results = function(*(mpmath.matrix(each.tolist()) for each in arrays))
        return tuple(map(array, results)) if isinstance(results, tuple) else array(results)

    return call


def svd(A):
    U, s, Vh = on_arrays(mpmath.svd)(A)
    return with_positive_peaks(U, s[:, 0], Vh)


def spectral_svd(f, A):
    U, s, Vh = svd(A)
    return U * [f(each) for each in s] @ Vh


def polar(A):
    U = spectral_svd(lambda _: 1, A)
    return U, U.conj().T @ A


def qr(A):
    """By Gram and Schmidt, which has digits to spare here."""
    Q = A[:, : min(A.shape)].copy()
    for j in range(Q.shape[1]):
        Q[:, j] -= Q[:, :j] @ (Q[:, :j].conj().T @ Q[:, j]) if j else 0
        Q[:, j] /= mpmath.norm(Q[:, j])
    return Q, Q.conj().T @ A


def pinv(A, cut=1e-9):
    largest = svd(A)[1][0]
    return spectral_svd(lambda x: 1 / x if x > cut * largest else 0, A).conj().T


def by_kronecker(K, Q):
    return on_arrays(mpmath.lu_solve)(K, Q.reshape(-1, 1)).reshape(Q.shape)


def sylvester(A, B, Q):
    return by_kronecker(np.kron(A, np.eye(len(B))) + np.kron(np.eye(len(A)), B.T), Q)


def by_eigenvectors(f, A):
    values, V = on_arrays(lambda M: mpmath.eig(M)[:2])(A)
    return V * [f(each) for each in values] @ on_arrays(mpmath.inverse)(V)


IN_MPMATH = {
    "svd": svd,
    "svdvals": lambda A: svd(A)[1],
    "polar": polar,
    "nearest_rotation": lambda A: rotation(*svd(A)[::2], on_arrays(mpmath.det)),
    "qr": qr,
    "lstsq": lambda A, B: pinv(A) @ B,
    "pinv": pinv,
    "logm": lambda A: by_eigenvectors(mpmath.log, A),
    "principal_sqrtm": lambda A: by_eigenvectors(mpmath.sqrt, A),
    "solve_sylvester": sylvester,
    "solve_continuous_lyapunov": lambda A, Q: sylvester(A, A.conj().T, Q),
    "solve_discrete_lyapunov": lambda A, Q: by_kronecker(np.eye(Q.size) - np.kron(A, A.conj()), Q),
}


def as_tuple(results):
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def derivative(f, inputs, *directions):
    """Of each result, along one direction or two, by central differences at 70 digits."""
    with mpmath.workdps(70):
        step, totals = mpmath.mpf(10) ** -20, 0
        for signs in np.array(list(np.ndindex((2,) * len(directions)))) * 2 - 1:
            moved = [
                sum(
                    (step * int(sign) * d[at] for sign, d in zip(signs, directions, strict=True)), x
                )
                for at, x in enumerate(map(np.asarray, inputs))
            ]
            results = np.array([*as_tuple(f(*moved)), None], dtype=object)[:-1]
            totals = totals + int(signs.prod()) * results
        found = [np.array(each / (2 * step) ** len(directions), complex) for each in totals]
    is_complex = any(map(np.iscomplexobj, inputs))
    return found if is_complex else [each.real for each in found]
