"""The built-in ops. They take the same road to kernels as a user's definitions."""

from symkern.symbolic.ops import factorizations, rotations
from symkern.symbolic.ops.elementwise import maximum, minimum, scale
from symkern.symbolic.ops.factorizations import (
    logm,
    lstsq,
    nearest_rotation,
    pinv,
    polar,
    principal_sqrtm,
    qr,
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_sylvester,
    svd,
    svdvals,
)
from symkern.symbolic.ops.geometry import (
    spd_distance,
    spd_exp_map,
    spd_geodesic,
    spd_log_map,
    spd_transport,
)
from symkern.symbolic.ops.linalg import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    expm,
    inv,
    matmul,
    slogdet,
    solve,
    solve_triangular,
)
from symkern.symbolic.ops.rotations import se3_exp, se3_log, so3_exp, so3_log
from symkern.symbolic.ops.spd import (
    bimap,
    expeig,
    invsqrtm,
    logeig,
    powm,
    reeig,
    spd_batch_norm,
    sqrtm,
)

__all__ = [
    "bimap",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expeig",
    "expm",
    "inv",
    "invsqrtm",
    "logeig",
    "logm",
    "lstsq",
    "matmul",
    "maximum",
    "minimum",
    "nearest_rotation",
    "pinv",
    "polar",
    "powm",
    "principal_sqrtm",
    "qr",
    "reeig",
    "scale",
    "se3_exp",
    "se3_log",
    "slogdet",
    "so3_exp",
    "so3_log",
    "solve",
    "solve_continuous_lyapunov",
    "solve_discrete_lyapunov",
    "solve_sylvester",
    "solve_triangular",
    "spd_batch_norm",
    "spd_distance",
    "spd_exp_map",
    "spd_geodesic",
    "spd_log_map",
    "spd_transport",
    "sqrtm",
    "svd",
    "svdvals",
]

__deferred__ = [name for name in __all__ if name in vars(factorizations) | vars(rotations)]
"""Their complex and hvp kernels are built at their first use, which keeps an install short."""
