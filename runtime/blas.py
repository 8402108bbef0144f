"""SciPy's BLAS and LAPACK. They are slow to import, and small matrices do not need them."""

from functools import cache
from importlib import import_module

from symkern.core.interface import is_single


def routine(name: str, dtype: str) -> object:
    """The capsule of a routine, from its name in double precision."""
    blas, lapack = (
        import_module(f"scipy.linalg.cython_{library}").__pyx_capi__
        for library in ("blas", "lapack")
    )
    name = {"d": "s", "z": "c"}[name[0]] + name[1:] if is_single(dtype) else name
    return blas.get(name) or lapack[name]


@cache
def takes_32_bit_integers() -> bool:
    """As kernels pass. From 1.18 on, SciPy can be built for `int64_t` instead."""
    # A capsule's name is the signature of its routine.
    return '"void (int *, int *, ' in repr(routine("dgetrf", "float64"))
