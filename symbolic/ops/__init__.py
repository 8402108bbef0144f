"""The built-in ops. They take the same road to kernels as a user's definitions."""

from symkern.symbolic.ops.elementwise import maximum, minimum, scale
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
    "matmul",
    "maximum",
    "minimum",
    "powm",
    "reeig",
    "scale",
    "slogdet",
    "solve",
    "solve_triangular",
    "spd_batch_norm",
    "spd_distance",
    "spd_exp_map",
    "spd_geodesic",
    "spd_log_map",
    "spd_transport",
    "sqrtm",
]
